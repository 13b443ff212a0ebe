"""Keeps what was taken down out of builds.

`Takedowns` says which uids are excluded from a bundle. A takedown that names a bundle follows it when its name or its
path changes. `screen` finds the built parts that hold an excluded uid, whatever their build keys say: a build that was
under way during a takedown can leave such a part, and so can data that moves to a new bundle.
"""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from prep_assets.backends import concurrently
from prep_assets.config.project import Project
from prep_assets.errors import CorruptError, MissingError
from prep_assets.kinds import kind_named
from prep_assets.store import Store, paths
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import VERSION, BundleId, Cache, PartRecord, Release, Takedown
from prep_assets.store.hashing import fingerprint


def bundle_id(name: str, options: Mapping[str, Any]) -> BundleId:
    return BundleId(name, posixpath.normpath(options["path"]), options["kind"])


def configured_bundles(project: Project) -> dict[str, BundleId]:
    return {name: bundle_id(name, vars(kind.options)) for name, kind in project.bundles.items()}


def released_bundles(release: Release) -> dict[str, BundleId]:
    return {name: bundle_id(name, options) for name, options in release.settings["bundles"].items()}


def known_bundles(project: Project, releases: Iterable[Release]) -> list[BundleId]:
    """List every bundle of these releases, and then today's."""
    past = [bundle for release in releases for bundle in released_bundles(release).values()]
    return list(dict.fromkeys([*past, *configured_bundles(project).values()]))


@dataclass
class _Followed:
    """One takedown of a named bundle. It has a document for each name and path that the bundle has had."""

    documents: list[Takedown]
    named: set[BundleId]
    spared: set[BundleId]

    def recognises(self, bundle: BundleId) -> bool | None:
        """Say whether a bundle is the one that was named, by its path or else its name. None if both are new."""
        if bundle in self.named or bundle in self.spared:
            return bundle in self.named
        for field in ("source", "name"):
            for verdict, others in ((True, self.named), (False, self.spared)):
                if any(getattr(other, field) == getattr(bundle, field) for other in others):
                    return verdict
        return None

    def covers(self, bundle: BundleId, configured: Iterable[BundleId]) -> bool:
        """While the named bundle has left the settings, any new one of its kind may be it, and so is covered."""
        verdict = self.recognises(bundle)
        if verdict is not None:
            return verdict
        return any(each.kind == bundle.kind for each in self.named) and not any(map(self.recognises, configured))


class Takedowns:
    """A store's takedowns, as they were when last refreshed, or those made `until` some time."""

    def __init__(self, project: Project, until: str | None = None) -> None:
        self._project, self._until, self._configured = project, until, configured_bundles(project)
        self._stored: dict[str, Takedown] = {}
        self._followed: list[_Followed] = []
        self.documents: list[Takedown] = []
        self.refresh()

    def refresh(self) -> None:
        """Take in the takedowns that have been stored since. Only those are read."""
        project, stored = self._project, self._project.store.takedowns(self._stored)
        if stored.keys() == self._stored.keys():
            return
        self._stored = stored
        self.documents = [each for each in stored.values() if self._until is None or each.created <= self._until]
        if self.documents and not project.has_settings:  # The newest releases say which bundles there are today.
            for release in {each.dataset: each for each in project.store.releases()}.values():
                self._configured |= released_bundles(release)
        grouped = defaultdict(list)
        for takedown in self.documents:
            if takedown.bundle is not None:
                grouped[takedown.created, fingerprint([takedown.uids, takedown.hashed])].append(takedown)
        self._followed = [self._follow(documents) for documents in grouped.values()]

    def _follow(self, documents: list[Takedown]) -> _Followed:
        named = {_named_by(each) for each in documents if each.source is not None}
        spared = {bundle for each in documents for bundle in each.spared}
        if not named:  # Format 1 recorded only the name.
            known, name = known_bundles(self._project, self._project.store.releases()), str(documents[0].bundle)
            named = {bundle for bundle in known if bundle.name == name} or {BundleId(name, "", "")}
            still_there = set(self._configured.values()) if name in self._configured else set()
            sources = {bundle.source for bundle in named}
            spared = {bundle for bundle in known if bundle in still_there or bundle.source not in sources} - named
        return _Followed(documents, named, spared)

    def covering(self, bundle: BundleId) -> list[Takedown]:
        found = [each for each in self.documents if each.bundle is None and each.kind in (None, bundle.kind)]
        followed = (each for each in self._followed if each.covers(bundle, self._configured.values()))
        return found + [document for each in followed for document in each.documents]

    def excluded(self, bundle: BundleId) -> Exclusions:
        takedowns = self.covering(bundle)
        hashes = [each for takedown in takedowns for each in takedown.hashed]
        if hashes and bundle.kind and kind_named(bundle.kind).uids_are_hashes:
            hashes = []  # Its own reading of each of them is recorded.
        return Exclusions.of((uid for takedown in takedowns for uid in takedown.uids), hashes)

    def excluded_from(self, release: Release) -> dict[str, Exclusions]:
        return {name: self.excluded(bundle) for name, bundle in released_bundles(release).items()}

    def excluded_today(self) -> dict[str, Exclusions]:
        """Return the exclusions of each bundle in the settings."""
        return {name: self.excluded(bundle) for name, bundle in self._configured.items()}

    def watched(self, bundle: BundleId) -> set[tuple[str, int]]:
        """Return the uids, with their data's hashes, that would show a new bundle to hold the data of a named one."""
        configured = self._configured.values()
        unsure = (f for f in self._followed if f.recognises(bundle) is None and not f.covers(bundle, configured))
        return {pair for each in unsure for pair in each.documents[0].data}

    def extend_to(self, bundle: BundleId, found: Set[tuple[str, int]]) -> None:
        """Make the takedowns whose data was found in a bundle cover it."""
        for each in self._followed:
            if not found.isdisjoint(each.documents[0].data):
                self._store_under(each, bundle)

    def record_renamings(self) -> None:
        """Store each takedown under the name and path that its bundle has today, to be followed from there."""
        configured = self._configured.values()
        for each in self._followed:
            stored = {_named_by(document) for document in each.documents}
            for bundle in sorted({*each.named, *(b for b in configured if each.covers(b, configured))} - stored):
                self._store_under(each, bundle)

    def _store_under(self, followed: _Followed, bundle: BundleId) -> None:
        takedown = replace(followed.documents[0], format=VERSION, held_by={}, spared=sorted(followed.spared))
        self._project.store.add_takedown(for_bundle(takedown, bundle))


def for_bundle(takedown: Takedown, bundle: BundleId) -> Takedown:
    return replace(takedown, bundle=bundle.name, source=bundle.source, kind=bundle.kind)


def _named_by(takedown: Takedown) -> BundleId:
    return BundleId(takedown.bundle or "", takedown.source or "", takedown.kind or "")


Data = Set[tuple[str, int]]
"""Uids, each with the hash of its data."""


class Screening(Cache):
    """The part records of a bundle that need not be searched again, while the same things are looked for."""

    watched: str
    """A fingerprint of the data that was looked for, besides the excluded uids."""
    labels: list[str]


class Finding(NamedTuple):
    is_holder: bool
    """Whether it holds any of what was looked for, and would not if it were built again."""
    moved: Data = frozenset()


_CLEAR = Finding(False)


def screen(
    store: Store, bundle: str, records: Collection[str], excluded: Exclusions, watched: Data, *, write: bool
) -> dict[str, Data]:
    """Find the records, by path, that hold an excluded uid or `watched` data. Each comes with what it has of that.

    A record is searched once for the same uids and data.
    """
    if not (excluded or watched):
        return {}
    known = store.load_or_none(paths.bundle(bundle).cache("screening"), Screening)
    is_current = known and (known.exclusions, known.watched) == (excluded.version, fingerprint(sorted(watched)))
    cleared = set(known.labels) if known and is_current else set()
    unknown = [path for path in records if _label(path) not in cleared]
    uids = {uid for uid, _ in watched}
    found = concurrently(lambda path: _search(store, path, excluded, watched, uids), unknown, when=store.root.remote)
    findings = dict(zip(unknown, found, strict=True))
    if write and _CLEAR in found:
        note_cleared(
            store, bundle, (path for path in records if findings.get(path, _CLEAR) == _CLEAR), excluded, watched
        )
    return {path: finding.moved for path, finding in findings.items() if finding and finding.is_holder}


def note_cleared(store: Store, bundle: str, records: Iterable[str], excluded: Exclusions, watched: Data) -> None:
    screening = Screening(fingerprint(sorted(watched)), sorted(map(_label, records)), exclusions=excluded.version)
    store.save(paths.bundle(bundle).cache("screening"), screening)


def _label(record: str) -> str:
    name = paths.parse_record(record)
    return name.label if name else ""


def _search(store: Store, path: str, excluded: Exclusions, watched: Data, uids: Set[str]) -> Finding | None:
    """Search one record. None means that it is damaged, which is for `BundlePlan.check` and `verify` to report."""
    try:
        record = store.load(path, PartRecord)
        if record.exclusions == excluded.version and not watched:
            return _CLEAR
        from prep_assets.store.tables import among  # Arrow is slow to import, and seldom needed here.

        if watched and record.shard:
            rows = store.table(record.shard.rows, ["uid", "content"])
            pairs = {(row["uid"], row["content"]) for row in rows.filter(among(rows["uid"], uids)).to_pylist()}
            if moved := pairs & watched:
                return Finding(True, moved)
        held = store.table(record.tables["uids"], ["uid"])["uid"]
        return Finding(record.exclusions != excluded.version and bool(among(held, excluded).any()))
    except (MissingError, CorruptError):
        return None

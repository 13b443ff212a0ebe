"""Keeps what was taken down out of builds: `Takedowns` says what is excluded from a bundle.

A takedown that names a bundle follows it when its name or its path changes.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec.structs import replace

from prep_assets.config.project import Project
from prep_assets.kinds import kind_named
from prep_assets.store.exclusions import Exclusions, marks_of, times_of_row, whole_of
from prep_assets.store.format import VERSION, BundleId, Mark, NearCopy, Release, Sighting, Takedown, Times

T = TypeVar("T")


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
                grouped[takedown.created, takedown.subject].append(takedown)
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

    def by_name(self, bundle: BundleId) -> list[Takedown]:
        """List the takedowns whose names and `where` hold in a bundle."""
        found = [each for each in self.documents if each.bundle is None and each.kind in (None, bundle.kind)]
        return found + [document for each in self._followed if each.recognises(bundle) for document in each.documents]

    def by_content(self, bundle: BundleId) -> list[Takedown]:
        """List the takedowns whose marks hold in a bundle: all but those that spared it."""
        followed = (each for each in self._followed if each.recognises(bundle) is not False)
        general = [each for each in self.documents if each.bundle is None]
        return general + [document for each in followed for document in each.documents]

    def excluded(self, bundle: BundleId) -> Exclusions:
        excluded = Exclusions.from_takedowns(self.by_name(bundle), self.by_content(bundle))
        if excluded.hashes and bundle.kind and kind_named(bundle.kind).uids_are_hashes:
            excluded.hashes = frozenset()  # Its own reading of each of them is recorded.
        return excluded

    def excluded_from(self, release: Release) -> dict[str, Exclusions]:
        return {name: self.excluded(bundle) for name, bundle in released_bundles(release).items()}

    def excluded_today(self) -> dict[str, Exclusions]:
        """Return the exclusions of each bundle in the settings."""
        return {name: self.excluded(bundle) for name, bundle in self._configured.items()}

    def without_known(self, takedown: Takedown, bundles: Sequence[BundleId] | None) -> Takedown:
        """Return a new takedown for some bundles, or for all, less what the stored ones exclude from each of them."""
        if bundles is None:
            earlier = [[each for each in self.documents if each.bundle is None and each.kind in (None, takedown.kind)]]
        else:
            earlier = list(map(self.by_name, bundles))

        def fresh(values: Callable[[Takedown], Sequence[T]]) -> list[T]:
            known = set.intersection(*({value for each in own for value in values(each)} for own in earlier))
            return [value for value in values(takedown) if value not in known]

        is_known = all(any(each.where == takedown.where for each in own) for own in earlier)
        marks = fresh(lambda each: each.marks)
        return replace(
            takedown,
            uids=fresh(lambda each: each.uids),
            hashed=fresh(lambda each: each.hashed),
            stretches=fresh(lambda each: each.stretches),
            marks=marks,
            where={} if is_known and not marks else takedown.where,
        )

    def identify(self, bundle: BundleId, sightings: Iterable[Sighting]) -> None:
        """Record the content of what builds have sighted: near copies, and names taken down before they landed."""
        excluded, sighted = self.excluded(bundle), list(sightings)
        self._record_near_copies(sighted, excluded)
        found = [each for each in sighted if excluded.is_unidentified(each.uid)]
        for takedown in self.by_name(bundle) if found else ():
            names = Exclusions.from_takedowns([takedown], [])
            marks = [
                mark for each in found for mark in marks_of(each.uid, each.identity, _named_times(names, each.uid))
            ]
            if marks:
                learnt = Takedown(takedown.created, [], takedown.bundle, {}, spared=takedown.spared, is_searched=False)
                learnt = replace(learnt, marks=sorted(set(marks), key=repr))
                self._project.store.add_takedown(learnt if takedown.bundle is None else for_bundle(learnt, bundle))
        if found:
            self.refresh()

    def _record_near_copies(self, sightings: Iterable[Sighting], excluded: Exclusions) -> None:
        """From now on these are known by content, since their cached tokens have been erased."""
        similar, marks = dict[str, NearCopy](), set[Mark]()
        for each in sightings if excluded.sketches else ():
            own = list(marks_of(each.uid, each.identity, [times_of_row(each.uid, {})])) if each.near else []
            if each.near and any(mark.times not in excluded.contents.get(mark.content, ()) for mark in own):
                similar[each.uid] = each.near
                marks.update(own)
        if similar:
            created = max(each.created for each in self.documents if each.sketches)
            learnt = Takedown(
                created, [], None, {}, marks=sorted(marks, key=repr), similar=dict(sorted(similar.items()))
            )
            self._project.store.add_takedown(learnt)
            self.refresh()

    def record_renamings(self) -> None:
        """Store each takedown under the name and path that its bundle has today, to be followed from there."""
        for each in self._followed:
            stored = {_named_by(document) for document in each.documents}
            for bundle in sorted({*each.named, *filter(each.recognises, self._configured.values())} - stored):
                takedown = replace(each.documents[0], format=VERSION, held_by={}, spared=sorted(each.spared))
                self._project.store.add_takedown(for_bundle(takedown, bundle))


def for_bundle(takedown: Takedown, bundle: BundleId) -> Takedown:
    return replace(takedown, bundle=bundle.name, source=bundle.source, kind=bundle.kind)


def _named_by(takedown: Takedown) -> BundleId:
    return BundleId(takedown.bundle or "", takedown.source or "", takedown.kind or "")


def _named_times(names: Exclusions, uid: str) -> list[Times]:
    """List the times of a uid's file that were taken down by name. A uid that is a stretch stands for its own."""
    is_named_stretch = uid in names and whole_of(uid) not in names
    return [times_of_row(uid, {})] if is_named_stretch else names.times(uid)

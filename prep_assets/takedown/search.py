"""Searches a store for uids: which parts met them, and which part records and releases hold their data."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from prep_assets.backends import concurrently
from prep_assets.config.project import Project
from prep_assets.engine.takedowns import Takedowns, released_bundles
from prep_assets.errors import CorruptError, MissingError, abbreviate
from prep_assets.store import Store
from prep_assets.store.exclusions import Exclusions, whole_of
from prep_assets.store.format import BundleId, Contents, File, PartRecord, Release, Shard, decode
from prep_assets.store.inventory import Inventory, ListedRelease
from prep_assets.store.tables import among, from_parquet

Wanted = Mapping[BundleId, Set[str]]
"""The uids to look for in each bundle."""


class PartVersion(NamedTuple):
    """The tables of one version of a part."""

    bundle: str
    part: str
    uids: File
    drops: File
    rows: File | None


@dataclass
class Holders:
    met: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By bundle, the uids that any of its parts met."""
    parts: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By bundle, the parts that met them, or may have."""
    versions: set[PartVersion] = field(default_factory=set)
    """Those that are known to hold their data."""
    records: set[str] = field(default_factory=set)
    """The paths of the part records that hold their data, or may."""
    releases: list[ListedRelease] = field(default_factory=list)
    unreadable: list[ListedRelease] = field(default_factory=list)
    """Releases too damaged to tell."""


class Search:
    """Looks for some uids. Tables are named by their content, so it reads each once, however often it is asked."""

    def __init__(self, store: Store, uids: Iterable[str]) -> None:
        self._store, self.uids = store, Exclusions.of(uids)
        self._hits: dict[File, frozenset[str] | None] = {}

    def including(self, uids: Set[str]) -> "Search":
        return self if self.uids >= uids else Search(self._store, self.uids | uids)

    def stored_in(self, version: PartVersion) -> frozenset[str] | None:
        """Return the uids whose data a part holds. None if its tables are too damaged to tell."""
        found = self._look_in(version.uids)
        return self._look_in(version.rows) if found is None and version.rows else found

    def holders(self, inventory: Inventory, wanted: Wanted) -> Holders:
        holders, by_name = Holders(), dict[str, Set[str]]()
        for bundle, uids in wanted.items():  # A part's record does not say which path its bundle had.
            by_name[bundle.name] = by_name[bundle.name] | uids if bundle.name in by_name else uids

        def look(versions: Iterable[PartVersion], uids: Mapping[str, Set[str]]) -> list[bool | None]:
            versions = list(versions)
            unread = (file for each in versions if each.bundle in uids for file in (each.uids, each.drops))
            inventory.each(self._look_in, {file for file in unread if file not in self._hits})
            return [self._note(each, uids[each.bundle], holders) if each.bundle in uids else False for each in versions]

        records = {path: version_of(record) for path, record in inventory.records.items() if record}
        found = zip(records, look(records.values(), by_name), strict=True)
        holders.records = {path for path, holds in found if holds is not False}
        for listed in (listed for listed in inventory.releases if not listed.removed):
            holding: list[bool | None] = [None]
            contents = inventory.contents(listed)
            if listed.release and contents:
                own = {name: wanted[each] for name, each in released_bundles(listed.release).items() if each in wanted}
                holding = look(versions_in(contents), own)
            if any(holding):
                holders.releases.append(listed)
            elif None in holding:
                holders.unreadable.append(listed)
        return holders

    def _note(self, version: PartVersion, uids: Set[str], holders: Holders) -> bool | None:
        """Add a part to `holders` if it met any of `uids`, and say whether it holds their data."""
        found = self.stored_in(version)
        stored = _reached(found, uids)
        if met := stored | _reached(self._look_in(version.drops), uids):
            holders.met[version.bundle] |= met
        if met or found is None:
            holders.parts[version.bundle].add(version.part)
        if stored:
            holders.versions.add(version)
        return None if found is None else bool(stored)

    def _look_in(self, file: File) -> frozenset[str] | None:
        if self._hits.get(file) is None:  # A damaged file may have been made again since.
            try:
                column = self._store.table(file, ["uid"])["uid"]
                theirs = among(column, self.uids)
                self._hits[file] = frozenset(column.filter(theirs).to_pylist()) if theirs.any() else frozenset()
            except (MissingError, CorruptError):
                self._hits[file] = None
        return self._hits[file]


def _reached(found: frozenset[str] | None, uids: Set[str]) -> set[str]:
    """Return those that were found and are among `uids`, or are stretches of one: those with their file's uid."""
    named = {uid for uid in found or () if uid in uids}
    return named.union(*({uid, whole_of(uid)} for uid in found or () if whole_of(uid) in uids))


def contents_of(store: Store, version: PartVersion, uids: Set[str]) -> set[tuple[str, int]]:
    """Return those of `uids` that a part has rows for, each with the hash of its data."""
    try:
        rows = store.table(version.rows, ["uid", "content"]) if version.rows else None
    except (MissingError, CorruptError):  # The search of its release reports that.
        rows = None
    theirs = rows.filter(among(rows["uid"], uids)).to_pylist() if rows else []
    return {(row["uid"], row["content"]) for row in theirs if row["content"] is not None}


def version_of(record: PartRecord) -> PartVersion:
    rows = record.shard.rows if record.shard else None
    return PartVersion(record.bundle, record.part, record.tables["uids"], record.tables["drops"], rows)


def versions_in(contents: Contents) -> Iterator[PartVersion]:
    for shard in contents.shards:
        tables = contents.bundles[shard.bundle].parts[shard.part]
        yield PartVersion(shard.bundle, shard.part, tables["uids"], tables["drops"], shard.rows)


def taken_down_in(project: Project, release: Release, read: Callable[[File], bytes] | None = None) -> list[str]:
    """List the uids that were taken down and whose data the release holds. With no takedown, no part is read.

    `read` gives the release's files, if they are nearer at hand than in the store.
    """
    excluded = Takedowns(project).excluded_from(release)
    if not any(excluded.values()):
        return []
    get = read or project.store.for_release(release).get
    contents = decode(get(release.contents), Contents, release.contents.path)

    def held_by(shard: Shard) -> list[str]:
        uids = from_parquet(get(contents.bundles[shard.bundle].parts[shard.part]["uids"]), ["uid"])["uid"]
        held: list[str] = uids.filter(among(uids, excluded[shard.bundle])).to_pylist() if len(uids) else []
        return held

    shards = [shard for shard in contents.shards if excluded[shard.bundle]]
    return sorted({uid for held in concurrently(held_by, shards, when=project.store.root.remote) for uid in held})


def describe_held(release: Release, uids: list[str]) -> str:
    return f"Release {release.number} of {release.dataset!r} holds uids that were taken down: {abbreviate(uids)}."

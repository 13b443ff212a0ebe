"""Searches a store for what is taken down: which parts met it, and which part records and releases hold its data."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from prep_assets.engine.identities import released_bundles
from prep_assets.errors import CorruptError, MissingError
from prep_assets.store import Store
from prep_assets.store.exclusions import Exclusions, whole_of
from prep_assets.store.format import Contents, File, PartRecord
from prep_assets.store.inventory import Inventory, ListedRelease
from prep_assets.store.tables import among, from_parquet
from prep_assets.store.takedown_format import BundleId
from prep_assets.store.taken_down import StoredRow, candidate_rows, covered_among

Wanted = Mapping[BundleId, Exclusions]
"""What to look for in each bundle."""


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
    versions: dict[PartVersion, list[StoredRow]] = field(default_factory=dict)
    """Those that are known to hold their data. If the search looks at rows, each comes with those that must go."""
    records: set[str] = field(default_factory=set)
    """The paths of the part records that hold their data, or may."""
    releases: list[ListedRelease] = field(default_factory=list)
    unreadable: list[ListedRelease] = field(default_factory=list)
    """Releases too damaged to tell."""


class Search:
    """Tables are named by their content, so a search reads each once, however often it is asked.

    Every question must be about the names that it was told to `include`, and the rows that it was told to `look_for`.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._uids = store, Exclusions()
        self._hits: dict[File, frozenset[str] | None] = {}
        self._rows_of = Exclusions()
        self._candidates: dict[File, list[StoredRow] | None] = {}

    def include(self, uids: Set[str]) -> None:
        if not self._uids >= uids:
            self._uids, self._hits = Exclusions.of(self._uids | uids), {}

    def look_for(self, excluded: Exclusions) -> None:
        """From now on, look at each part's rows too."""
        self.include(excluded)
        self._rows_of, self._candidates = excluded, {}

    def holders(self, inventory: Inventory, wanted: Wanted) -> Holders:
        holders, by_name = Holders(), defaultdict[str, list[Exclusions]](list)
        for bundle, excluded in wanted.items():  # A part's record does not say which path its bundle had.
            if not any(excluded is each for each in by_name[bundle.name]):
                by_name[bundle.name].append(excluded)

        def look(versions: Iterable[PartVersion], own: Mapping[str, Sequence[Exclusions]]) -> list[bool | None]:
            versions = list(versions)
            inventory.each(self._read, {each for each in versions if each.bundle in own and self._is_unread(each)})
            return [self._note(each, own[each.bundle], holders) if each.bundle in own else False for each in versions]

        records = {path: version_of(record) for path, record in inventory.records.items() if record}
        found = zip(records, look(records.values(), by_name), strict=True)
        holders.records = {path for path, holds in found if holds is not False}
        for listed in (listed for listed in inventory.releases if not listed.removed):
            holding: list[bool | None] = [None]
            contents = inventory.contents(listed)
            if listed.release and contents:
                bundles = released_bundles(listed.release).items()
                holding = look(versions_in(contents), {name: [wanted[b]] for name, b in bundles if b in wanted})
            if any(holding):
                holders.releases.append(listed)
            elif None in holding:
                holders.unreadable.append(listed)
        return holders

    def _note(self, version: PartVersion, wanted: Sequence[Exclusions], holders: Holders) -> bool | None:
        """Add a part to `holders` if it met anything wanted, and say whether it holds its data. None is for damage."""
        named = self._hits[version.uids]
        if named is None and version.rows:
            named = self._look_in(version.rows)
        candidates = self._candidates[version.rows] if self._rows_of and version.rows else []
        rows = sorted({row for each in wanted for row in covered_among(candidates or (), each)})
        stored = _reached(named, wanted) | {row.uid for row in rows}
        met, is_damaged = stored | _reached(self._hits[version.drops], wanted), named is None or candidates is None
        if met:
            holders.met[version.bundle] |= met
        if met or is_damaged:
            holders.parts[version.bundle].add(version.part)
        if stored:
            holders.versions[version] = rows
        return True if stored else None if is_damaged else False

    def _is_unread(self, version: PartVersion) -> bool:
        """A file that was damaged counts as unread, since it may have been made again."""
        lacks_rows = bool(self._rows_of and version.rows and self._candidates.get(version.rows) is None)
        return lacks_rows or self._hits.get(version.uids) is None or self._hits.get(version.drops) is None

    def _read(self, version: PartVersion) -> None:
        if version.uids.path == version.drops.path:
            self._look_in(version.uids, version.drops)
        else:
            self._look_in(version.uids)
            self._look_in(version.drops)
        if self._rows_of and version.rows and self._candidates.get(version.rows) is None:
            try:
                self._candidates[version.rows] = candidate_rows(self._store.get(version.rows), self._rows_of)
            except (MissingError, CorruptError):
                self._candidates[version.rows] = None

    def _look_in(self, *files: File) -> frozenset[str] | None:
        """Search some tables that lie in one file, and return what the first holds."""
        if any(self._hits.get(file) is None for file in files):
            try:
                for file, data in zip(files, self._store.get_all(files), strict=True):
                    column = from_parquet(data, ["uid"])["uid"]
                    theirs = among(column, self._uids)
                    self._hits[file] = frozenset(column.filter(theirs).to_pylist()) if theirs.any() else frozenset()
            except (MissingError, CorruptError):
                self._hits |= dict.fromkeys(files)
        return self._hits[files[0]]


def _reached(found: frozenset[str] | None, wanted: Sequence[Exclusions]) -> set[str]:
    """Return those that were found and are wanted, or are stretches of one: those with their file's uid."""
    named = {uid for uid in found or () if any(uid in each for each in wanted)}
    files = {whole_of(uid) for uid in named} - named
    return named | {file for file in files if any(file in each for each in wanted)}


def rows_named(store: Store, holders: Holders) -> Iterator[StoredRow]:
    """Yield the rows of the uids that `holders` met. A damaged table is for the search of its release to report."""
    met = {bundle: Exclusions.of(uids) for bundle, uids in holders.met.items()}
    for version in holders.versions:
        try:
            rows = candidate_rows(store.get(version.rows), met[version.bundle]) if version.rows else []
        except (MissingError, CorruptError):
            rows = []
        yield from rows


def content_hashes(store: Store, version: PartVersion, uids: Set[str]) -> set[tuple[str, int]]:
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


def versions_of(inventory: Inventory, bundles: Set[str]) -> set[PartVersion]:
    """List every version of every part of some bundles, built or released."""
    versions = {version_of(record) for record in inventory.records.values() if record}
    for _, contents in inventory.kept_releases():
        versions.update(versions_in(contents))
    return {each for each in versions if each.bundle in bundles}

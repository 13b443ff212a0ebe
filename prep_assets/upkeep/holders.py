"""Searches a store for uids: which parts met them, and which part records and releases hold their data."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from prep_assets.errors import CorruptError, MissingError
from prep_assets.format import Contents, File, PartRecord
from prep_assets.store import Store
from prep_assets.tables import among
from prep_assets.upkeep.inventory import Inventory, Listed


class Built(NamedTuple):
    """The tables of one version of a part."""

    bundle: str
    part: str
    uids: File
    drops: File
    rows: File | None


class Hits(NamedTuple):
    stored: set[str] | None
    """The uids whose data it holds. None if its tables are too damaged to tell."""
    dropped: set[str]
    """Those that it dropped, for any reason."""


@dataclass
class Holders:
    met: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By bundle, the uids that any of its parts met."""
    parts: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By bundle, the parts that met them, or may have."""
    records: set[str] = field(default_factory=set)
    """The paths of the part records that hold their data, or may."""
    releases: list[Listed] = field(default_factory=list)
    unreadable: list[Listed] = field(default_factory=list)
    """Releases too damaged to tell."""


def find_holders(inventory: Inventory, uids: Collection[str], bundle: str | None) -> Holders:
    holders, known = Holders(), dict[Built, Hits]()

    def search(versions: list[Built]) -> list[Hits]:
        fresh = [each for each in dict.fromkeys(versions) if each not in known and bundle in (None, each.bundle)]
        for each, hits in zip(fresh, inventory.each(lambda it: _hits(inventory.store, it, uids), fresh), strict=True):
            known[each] = hits
            if met := hits.dropped | (hits.stored or set()):
                holders.met[each.bundle] |= met
            if met or hits.stored is None:
                holders.parts[each.bundle].add(each.part)
        return [known.get(each, Hits(set(), set())) for each in versions]

    records = {path: _version(record) for path, record in inventory.records.items() if record}
    found = zip(records, search(list(records.values())), strict=True)
    holders.records = {path for path, hits in found if hits.stored or hits.stored is None}
    for listed in (listed for listed in inventory.releases if not listed.removed):
        contents = inventory.contents(listed)
        stored = [hits.stored for hits in search(list(_versions(contents)))] if contents else [None]
        if any(stored):
            holders.releases.append(listed)
        elif None in stored:
            holders.unreadable.append(listed)
    return holders


def _version(record: PartRecord) -> Built:
    rows = record.shard.rows if record.shard else None
    return Built(record.bundle, record.part, record.tables["uids"], record.tables["drops"], rows)


def _versions(contents: Contents) -> Iterator[Built]:
    for shard in contents.shards:
        tables = contents.bundles[shard.bundle].parts[shard.part]
        yield Built(shard.bundle, shard.part, tables["uids"], tables["drops"], shard.rows)


def _hits(store: Store, built: Built, uids: Collection[str]) -> Hits:
    def look_in(file: File | None) -> set[str] | None:
        try:
            column = store.table(file, ["uid"])["uid"] if file else None
        except (MissingError, CorruptError):
            return None
        return None if column is None else set(column.filter(among(column, uids)).to_pylist())

    stored = look_in(built.uids)
    return Hits(look_in(built.rows) if stored is None else stored, look_in(built.drops) or set())

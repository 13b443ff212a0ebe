"""Tells by its recordings whether a new bundle is one that has left the settings. Memory follows the part."""

from collections.abc import Collection, Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from prep_assets.engine.identities import released_bundles
from prep_assets.engine.sightings import load_sightings
from prep_assets.errors import CorruptError, MissingError
from prep_assets.store import Store, paths
from prep_assets.store.exclusions import FILE_HASH
from prep_assets.store.format import File
from prep_assets.store.inventory import Inventory
from prep_assets.store.tables import open_parquet, to_numpy
from prep_assets.store.takedown_format import BundleId

Aliases = Collection[BundleId]

_SAMPLE = 4096
"""How many of the new bundle's recordings are looked for: those with the smallest hashes."""
_PARTS_AT_ONCE = 32


def predecessors(
    store: Store, bundle: Aliases, candidates: Collection[Aliases], inventory: Inventory | None
) -> list[BundleId] | None:
    """List the aliases of the candidates that had most of a bundle's recordings. None if it has none to tell by.

    What a takedown kept out of the bundle counts only where a candidate has it, since a purge may have removed it.
    """
    folders = {paths.bundle(each.name).parts for each in chain(bundle, *candidates)}
    inventory = inventory or Inventory(store, [paths.DATASETS, *folders])
    own, theirs = _row_tables(inventory, bundle), [_row_tables(inventory, each) for each in candidates]
    kept_out = [found.identity for each in bundle for found in chain(*load_sightings(store, each.name).values())]
    same, has_recordings = list[BundleId](), False
    for place, column in enumerate(("content", FILE_HASH)):
        sighted = np.array([each[place] for each in kept_out if each[place] is not None], np.uint64)
        sample = np.unique(sighted)[:_SAMPLE]
        for hashes in _hashes(inventory, own, column):
            sample = np.union1d(sample, hashes)[:_SAMPLE]
        if not len(sample):
            continue
        has_recordings = True
        for candidate, tables in zip(candidates, theirs, strict=True):
            is_shared = np.zeros(len(sample), bool)
            for hashes in _hashes(inventory, tables, column):
                is_shared |= np.isin(sample, hashes[hashes <= sample[-1]])
            if is_shared.sum() > (~is_shared & ~np.isin(sample, sighted)).sum():
                same += candidate
    return same if has_recordings else None


def _row_tables(inventory: Inventory, bundle: Aliases) -> list[File]:
    """List the tables of a bundle's built parts, and of the last release that has it."""
    tables = set[File]()
    for record in filter(None, inventory.records.values()):
        sources = [each.source for each in bundle if each.name == record.bundle]
        if record.shard and sources and record.key_inputs.get("source") in (None, *sources):  # Format 1 has none.
            tables.add(record.shard.rows)
    for listed in reversed(inventory.releases):
        released = released_bundles(listed.release) if listed.release and not listed.removed else {}
        names = {name for name, each in released.items() if each in bundle}
        contents = inventory.contents(listed) if names else None
        if contents:
            return list(tables | {shard.rows for shard in contents.shards if shard.bundle in names})
    return list(tables)


def _hashes(inventory: Inventory, tables: list[File], column: str) -> Iterator[NDArray[np.uint64]]:
    def read(table: File) -> NDArray[np.uint64]:
        try:
            file = open_parquet(inventory.store.get(table))
        except (MissingError, CorruptError):  # That is for `verify` to report.
            return np.empty(0, np.uint64)
        if column not in file.schema_arrow.names:
            return np.empty(0, np.uint64)
        return to_numpy(file.read([column], use_threads=False)[column].drop_null())

    for start in range(0, len(tables), _PARTS_AT_ONCE):
        yield from inventory.each(read, tables[start : start + _PARTS_AT_ONCE])

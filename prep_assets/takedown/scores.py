"""Finds the stored rows whose scores have any of the values of a `takedown --where`. No shard has a row's scores."""

from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.config.fields import has_values
from prep_assets.errors import CorruptError, MissingError
from prep_assets.inputs.json import loads
from prep_assets.release.groups import scores_of
from prep_assets.release.index import IndexCache
from prep_assets.release.scores import JoinedScores
from prep_assets.store import Store, paths
from prep_assets.store.exclusions import (
    TAKEN_DOWN,
    TAKEN_DOWN_DETAIL,
    score_tag,
)
from prep_assets.store.format import File
from prep_assets.store.index import SCORES, read_files, read_pieces
from prep_assets.store.inventory import Inventory
from prep_assets.store.tables import among
from prep_assets.store.takedown_format import Where

Scores = dict[File, dict[int, dict[str, Any]]]
"""By a shard's table of rows, and then by the row."""
_Scored = tuple[File, int, dict[str, Any]]


def matching_scores(inventory: Inventory, bundles: Set[str], where: Where) -> Scores:
    found: Scores = defaultdict(dict)
    each_alone = [{name: values} for name, values in where.items()]
    for source in (_last_joined, _in_indexes):
        for file, number, own in source(inventory, bundles, each_alone):
            found[file][number] = own
    for file, number, own in _left_out(inventory, where):
        found[file][number] = found[file].get(number, {}) | own
    return found


def _has_any(scores: pa.ChunkedArray, each_alone: list[Where]) -> NDArray[np.bool_]:
    distinct = scores.drop_null().unique().to_pylist()
    return among(scores, [text for text in distinct if has_values(loads(text), each_alone)])


def _in_indexes(inventory: Inventory, bundles: Set[str], each_alone: list[Where]) -> Iterator[_Scored]:
    """Yield the rows that any release keeps."""
    for _, contents in inventory.kept_releases():
        if not any(summary.scores for name, summary in contents.bundles.items() if name in bundles):
            continue
        pieces = [piece for split in contents.splits.values() for piece in split.pieces]
        with suppress(MissingError, CorruptError):
            for rows in read_pieces(inventory.store, pieces, ["shard", "row", SCORES]):
                for row in rows.filter(_has_any(rows[SCORES], each_alone)).to_pylist():
                    yield contents.shards[row["shard"]].rows, row["row"], loads(row[SCORES])


def _last_joined(inventory: Inventory, bundles: Set[str], each_alone: list[Where]) -> Iterator[_Scored]:
    """Yield the rows of each dataset's last indexing. No release has the scores of those that it dropped.

    The cache numbers segments as that indexing did, so it is applied only to a release that came of it.
    """
    store = inventory.store
    caches = {name: store.load_or_none(paths.dataset(name).index_cache, IndexCache) for name in inventory.datasets}
    for release, contents in inventory.kept_releases():
        cache, files = caches[release.dataset], set(contents.index_files)
        if cache and all(files.issuperset(group.output.files) for group in cache.groups.values()):
            for bundle in cache.scores.keys() & bundles:
                shards = [shard.rows for shard in contents.shards if shard.bundle == bundle]
                with suppress(MissingError, CorruptError):
                    yield from _joined_to(store, shards, cache.scores[bundle], each_alone)


def _joined_to(store: Store, shards: list[File], joined: JoinedScores, each_alone: list[Where]) -> Iterator[_Scored]:
    by_table, uids = [table.groups.values() for table in joined.tables.values()], set[str]()
    for lines in read_files(store, chain.from_iterable(by_table)):
        uids.update(lines["uid"].filter(_has_any(lines["scores"], each_alone)).to_pylist())
    if not uids:
        return
    # All of their lines, since a stretch's own overrides that of its uid.
    known = [
        pa.concat_tables(lines.filter(among(lines["uid"], uids)) for lines in map(store.table, files))
        for files in by_table
    ]
    for shard in shards:
        rows = store.table(shard, ["uid", "segment"])
        scores = scores_of(rows, known)
        for number in np.flatnonzero(_has_any(scores, each_alone)).tolist() if len(rows) else ():
            yield shard, number, loads(scores[number].as_py())


def _left_out(inventory: Inventory, where: Where) -> Iterator[_Scored]:
    """Yield the rows that shards hold and an earlier takedown kept out of an index, with their scores that match."""
    tags = {name: {value: score_tag(name, value) for value in values} for name, values in where.items()}

    def scores_in(detail: str) -> Where:
        found = {name: [value for value, tag in own.items() if tag in detail] for name, own in tags.items()}
        return {name: values for name, values in found.items() if values}

    for _, contents in inventory.kept_releases():
        dropped = defaultdict[tuple[str, str], dict[tuple[str, int], Where]](dict)
        with suppress(MissingError, CorruptError):
            for drops in read_files(inventory.store, contents.drops):
                is_tagged = among(drops["reason"], [TAKEN_DOWN]) & ~among(drops["detail"], [TAKEN_DOWN_DETAIL])
                for row in drops.filter(is_tagged).to_pylist():
                    if scores := scores_in(row["detail"]):
                        dropped[row["bundle"], row["part"]][row["uid"], row["segment"]] = scores
            for shard in contents.shards:
                if own := dropped.get((shard.bundle, shard.part)):
                    rows = inventory.store.table(shard.rows, ["uid", "segment"]).to_pylist()
                    places = ((row["uid"], row["segment"]) for row in rows)
                    yield from ((shard.rows, n, own[place]) for n, place in enumerate(places) if place in own)

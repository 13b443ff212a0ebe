"""Finds the stored rows whose scores have any of the values of a `takedown --where`. No shard has a row's scores."""

from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.config.fields import has_values, may_name_a_score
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
from prep_assets.store.format import Contents, File
from prep_assets.store.index import SCORES, read_files, read_pieces
from prep_assets.store.inventory import Inventory
from prep_assets.store.tables import among
from prep_assets.store.takedown_format import Where
from prep_assets.takedown.search import versions_of

Scores = dict[File, dict[int, list[dict[str, Any]]]]
"""By a shard's table of rows and then by the row, the scores that it has been given. Each set is judged by itself."""
_Scored = tuple[File, int, dict[str, Any]]


def matching_scores(inventory: Inventory, bundles: Set[str], where: Where) -> Scores:
    each_alone = [{name: values} for name, values in where.items()]
    released = {(file, number): own for file, number, own in _in_indexes(inventory, bundles, each_alone)}
    for file, number, own in _left_out(inventory, where):
        released[file, number] = released.get((file, number), {}) | own
    found: Scores = defaultdict(lambda: defaultdict(list))
    for file, number, own in chain(
        ((*place, own) for place, own in released.items()), _last_joined(inventory, bundles, each_alone)
    ):
        found[file][number].append(own)
    return found


def unchecked_datasets(inventory: Inventory, bundles: Set[str], where: Where) -> list[str]:
    """Name the datasets that have dropped rows whose scores `where` may mean, and which the store no longer has."""
    versions = versions_of(inventory, bundles)
    joined = {path for each in _joins(inventory, bundles) for group in each.shards for path in group}
    known = {(each.bundle, each.part) for each in versions if each.rows and each.rows.path in joined}
    found = []
    for listed in inventory.releases:
        if listed.newest and (contents := inventory.contents(listed)):
            scored = [
                name
                for name in contents.bundles.keys() & bundles
                if may_name_a_score(where, contents.bundles[name].scores)
            ]
            with suppress(MissingError, CorruptError):
                if scored and not known.issuperset(_parts_with_drops(inventory.store, contents, scored)):
                    found.append(inventory.dataset_of(listed))
    return found


def _parts_with_drops(store: Store, contents: Contents, bundles: list[str]) -> Iterator[tuple[str, str]]:
    for drops in read_files(store, contents.drops, ["bundle", "part", "reason"]):
        own = drops.filter(among(drops["bundle"], bundles) & ~among(drops["reason"], [TAKEN_DOWN]))
        yield from set(zip(own["bundle"].to_pylist(), own["part"].to_pylist(), strict=True))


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


def _joins(inventory: Inventory, bundles: Set[str]) -> Iterator[JoinedScores]:
    for dataset in inventory.datasets:
        cache = inventory.store.load_or_none(paths.dataset(dataset).index_cache, IndexCache)
        yield from (joined for bundle, joined in cache.scores.items() if bundle in bundles) if cache else ()


def _last_joined(inventory: Inventory, bundles: Set[str], each_alone: list[Where]) -> Iterator[_Scored]:
    """Yield the rows of each dataset's last indexing. No release has the scores of those that it dropped.

    Its lines name rows by uid and segment, so they hold only for the very shards that they were joined to.
    """
    store, stored = (
        inventory.store,
        {each.rows.path: each.rows for each in versions_of(inventory, bundles) if each.rows},
    )
    for joined in _joins(inventory, bundles):
        for shards, *files in zip(
            joined.shards, *(table.groups.values() for table in joined.tables.values()), strict=False
        ):
            with suppress(MissingError, CorruptError):
                known = list(map(store.table, files))
                if any(_has_any(lines["scores"], each_alone).any() for lines in known):
                    for shard in filter(None, map(stored.get, shards)):
                        yield from _rows_with(store, shard, known, each_alone)


def _rows_with(store: Store, shard: File, known: list[pa.Table], each_alone: list[Where]) -> Iterator[_Scored]:
    if len(rows := store.table(shard, ["uid", "segment"])):
        scores = scores_of(rows, known)
        for number in np.flatnonzero(_has_any(scores, each_alone)).tolist():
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

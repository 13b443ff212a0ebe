"""Finds the stored rows whose scores have any of the values of a `takedown --where`.

No shard has a row's scores, so they come from three places: a release's index, for the rows that it keeps; the tags in
its drops, for the rows that an earlier takedown kept out; and a dataset's last indexing, for all other dropped rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.config.fields import has_values, may_name_a_score
from prep_assets.errors import CorruptError, MissingError
from prep_assets.inputs.json import loads
from prep_assets.release.groups import scores_of
from prep_assets.release.index import IndexCache
from prep_assets.store import Store, paths
from prep_assets.store.exclusions import TAKEN_DOWN, TAKEN_DOWN_DETAIL, score_tag
from prep_assets.store.format import Contents, File
from prep_assets.store.index import SCORES, read_files, read_pieces
from prep_assets.store.inventory import Inventory
from prep_assets.store.tables import among
from prep_assets.store.takedown_format import Where
from prep_assets.takedown.search import versions_of

ScoresByRow = dict[File, dict[int, list[dict[str, Any]]]]
"""By a shard's table of rows and then by the row, the scores that it has been given. Each set is judged by itself."""
_Scored = tuple[File, int, dict[str, Any]]


def matching_scores(inventory: Inventory, bundles: Set[str], where: Where) -> ScoresByRow:
    """Collect each set of scores that has a value of `where` in any one of its fields."""
    each_alone = [{name: values} for name, values in where.items()]
    found: ScoresByRow = defaultdict(lambda: defaultdict(list))
    for file, number, scores in _in_indexes(inventory, bundles, each_alone):
        if scores not in found[file][number][-1:]:  # Most releases repeat the one before.
            found[file][number].append(scores)
    for file, number, tagged in _left_out(inventory, where):
        sets = found[file][number]  # Tags give only some scores, so the last that are known supply the rest.
        sets.append(sets[-1] | tagged if sets else tagged)
    for file, number, scores in _last_joined(inventory, bundles, each_alone):
        found[file][number].append(scores)
    return found


def unchecked_datasets(inventory: Inventory, bundles: Set[str], where: Where) -> list[str]:
    """Name the datasets that have dropped rows whose scores `where` may mean, and which the store no longer has."""
    versions = versions_of(inventory, bundles)
    joined = {path for shards, _ in _joined_groups(inventory, bundles) for path in shards}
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
        with suppress(MissingError, CorruptError):
            for rows in read_pieces(inventory.store, contents.pieces, ["shard", "row", SCORES]):
                for row in rows.filter(_has_any(rows[SCORES], each_alone)).to_pylist():
                    yield contents.shards[row["shard"]].rows, row["row"], loads(row[SCORES])


def _joined_groups(inventory: Inventory, bundles: Set[str]) -> Iterator[tuple[list[str], list[pa.Table]]]:
    """Yield each group of each dataset's last indexing: the paths of its tables of rows, and its tables of scores.

    A group whose scores cannot be read is left out.
    """
    store = inventory.store
    for dataset in inventory.datasets:
        cache = store.load_or_none(paths.dataset(dataset).index_cache, IndexCache)
        joins = [joined for bundle, joined in cache.scores.items() if bundle in bundles] if cache else []
        for joined in joins:
            by_table = [table.groups.values() for table in joined.tables.values()]
            for shards, *files in zip(joined.shards, *by_table, strict=False):  # An older cache lists no `shards`.
                with suppress(MissingError, CorruptError):
                    yield shards, list(map(store.table, files))


def _last_joined(inventory: Inventory, bundles: Set[str], each_alone: list[Where]) -> Iterator[_Scored]:
    """Yield the rows of each dataset's last indexing. No release has the scores of those that it dropped.

    Its lines name rows by uid and segment, so they hold only for the very shards that they were joined to.
    """
    stored = {each.rows.path: each.rows for each in versions_of(inventory, bundles) if each.rows}
    for shards, tables in _joined_groups(inventory, bundles):
        if any(_has_any(lines["scores"], each_alone).any() for lines in tables):
            for shard in filter(None, map(stored.get, shards)):
                with suppress(MissingError, CorruptError):  # The search of its release reports that.
                    yield from _rows_with(inventory.store, shard, tables, each_alone)


def _rows_with(store: Store, shard: File, tables: list[pa.Table], each_alone: list[Where]) -> Iterator[_Scored]:
    rows = store.table(shard, ["uid", "segment"])
    if len(rows):
        scores = scores_of(rows, tables)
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

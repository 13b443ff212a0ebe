"""Cuts uids out of a release's contents using the store alone, for when a build cannot or must not run.

Shards that held them are written again without their rows or data. Nothing else is chosen afresh: a cap is not filled
up, and a copy that lost to one of these uids does not come back. A split that loses all of its rows is left out.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from prep_assets import tables
from prep_assets.build.writers import ArrayWriter, ContentFile, TableWriter
from prep_assets.format import Contents, File, Shard, Split, Step, Tally, bundle_folder, dataset_folder
from prep_assets.hashing import NPY_HEADER_BYTES
from prep_assets.kinds import kind_named
from prep_assets.release.accounts import amounts
from prep_assets.release.index import INDEX_DROPS
from prep_assets.store import Store
from prep_assets.tables import among, numbers

_DETAIL = "excluded by a takedown"


class Cut(NamedTuple):
    """What was cut from one shard. Each array has a value for every row that it had."""

    goes: NDArray[np.bool_]
    items: NDArray[np.int64]
    shifts: dict[str, NDArray[np.int64]]
    """How far each column that holds a position has moved down."""


def without(store: Store, dataset: str, contents: Contents, excluded: Mapping[str, frozenset[str]]) -> Contents:
    """`contents` less the uids that are `excluded` from each bundle. Equal to `contents` if it holds none."""
    contents, main = deepcopy(contents), kind_named(contents.kind).arrays_stored[0]
    cuts: dict[int, Cut] = {}
    for number, shard in enumerate(contents.shards):
        if not (uids := excluded[shard.bundle]):
            continue
        stages = contents.bundles[shard.bundle].parts[shard.part]
        if not among(store.table(stages["uids"], ["uid"])["uid"], uids).any():
            continue
        stages |= {name: _cut_stage(store, shard, name, file, uids) for name, file in stages.items()}
        if (goes := among(store.table(shard.rows, ["uid"])["uid"], uids)).any():
            contents.shards[number], cuts[number] = _cut_shard(store, shard, main, goes)
    if cuts:
        _cut_index(store, f"{dataset_folder(dataset)}/index", contents, cuts, excluded)
    return contents


def _cut_stage(store: Store, shard: Shard, name: str, file: File, uids: frozenset[str]) -> File:
    table = store.table(file)
    theirs = among(table["uid"], uids)
    table = _blanked(table, theirs) if name == "drops" else table.filter(~theirs)
    return store.put(f"{bundle_folder(shard.bundle)}/stages", f".{name}.parquet", tables.to_parquet(table))


def _blanked(drops: pa.Table, theirs: NDArray[np.bool_]) -> pa.Table:
    """A drop still counts under its reason, but its detail may quote the uid's metadata."""
    return _replaced(drops, "detail", pc.if_else(theirs, _DETAIL, drops["detail"].combine_chunks()))


def _cut_shard(store: Store, shard: Shard, main: str, goes: NDArray[np.bool_]) -> tuple[Shard, Cut]:
    """The shard with only the data that its other rows span, and where those rows now lie."""
    before = store.table(shard.rows)
    rows, arrays, cut = before.filter(~goes), {}, Cut(goes, numbers(before["item"]), {"row": np.cumsum(goes)})
    with ExitStack() as stack:

        def new_file(suffix: str) -> ContentFile:
            return ContentFile(store, f"{bundle_folder(shard.bundle)}/shards", suffix, stack, 0, recheck=True)

        for name, stored in shard.arrays.items():
            ends = [end if name == main else f"{name}_{end}" for end in ("start", "stop")]
            starts, stops = (numbers(rows[end]) for end in ends)
            firsts, lasts = _runs(starts, stops)
            array = np.ndarray(stored.shape, stored.dtype, store.get(stored.file), NPY_HEADER_BYTES)
            writer = ArrayWriter(name, new_file(".npy"), array)
            for first, last in zip(firsts, lasts, strict=True):
                writer.append(array[first:last])
            arrays[name] = writer.finish()
            shifts = (lasts - np.cumsum(lasts - firsts))[firsts.searchsorted(starts, "right") - 1]
            rows = _replaced(_replaced(rows, ends[0], starts - shifts), ends[1], stops - shifts)
            cut.shifts.update(dict.fromkeys(ends, np.zeros(len(goes), np.int64)))
            cut.shifts[ends[0]][~goes] = shifts
        table = TableWriter(new_file(".rows.parquet"), rows.schema)
        table.append(rows)
        return replace(shard, rows=table.finish(), arrays=arrays), cut


def _runs(starts: NDArray[np.int64], stops: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The starts and stops of the unbroken stretches that the spans cover."""
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(stops[order])
    opens = starts > np.append(-1, reach)[:-1]
    return starts[opens], reach[np.roll(opens, -1)]


def _cut_index(
    store: Store, folder: str, contents: Contents, cuts: dict[int, Cut], excluded: Mapping[str, frozenset[str]]
) -> None:
    drops, visited = [], sum(split.rows for split in contents.splits.values())
    lost: dict[int, set[int]] = {number: set() for number in cuts}
    for name, split in list(contents.splits.items()):
        index, goes = _moved(store.table(split.index), cuts)
        for row in index.select(["shard", "row", "uid", "segment"]).filter(goes).to_pylist():
            shard = contents.shards[row["shard"]]
            lost[row["shard"]].add(row["row"])
            drops.append({**row, "bundle": shard.bundle, "part": shard.part, "split": name})
        if not len(index := index.filter(~goes)):
            del contents.splits[name]
            continue
        file, sums = store.put(folder, ".index.parquet", tables.to_parquet(index)), amounts(index)
        contents.splits[name] = Split(file, len(index), round(sum(each.seconds for each in sums.values()), 6), sums)

    for number, rows in lost.items():
        summary = contents.bundles[contents.shards[number].bundle]
        _count_out(summary.uids, len(set(cuts[number].items[list(rows)])))
        _count_out(summary.segments, len(rows))
    earlier = store.table(contents.drops)
    added = pa.Table.from_pylist([{**drop, "reason": "taken_down", "detail": _DETAIL} for drop in drops], INDEX_DROPS)
    every_drop = pa.concat_tables([_blanked(earlier, _naming(earlier, excluded)), added])
    contents.drops = store.put(folder, ".drops.parquet", tables.to_parquet(every_drop))
    contents.steps.append(Step("takedown", visited, visited - len(drops), len(drops)))
    if contents.leaks:
        leaks = store.table(contents.leaks)
        leaks = leaks.filter(~_naming(leaks, excluded))
        contents.leaks = store.put(folder, ".leaks.parquet", tables.to_parquet(leaks)) if len(leaks) else None


def _naming(table: pa.Table, excluded: Mapping[str, frozenset[str]]) -> NDArray[np.bool_]:
    theirs = np.zeros(len(table), bool)
    for bundle, uids in excluded.items():
        theirs |= among(table["bundle"], {bundle}) & among(table["uid"], uids)
    return theirs


def _moved(index: pa.Table, cuts: dict[int, Cut]) -> tuple[pa.Table, NDArray[np.bool_]]:
    """The index with the rows that stay pointing into the new shards, and which rows go."""
    shards, rows, goes = numbers(index["shard"]), numbers(index["row"]), np.zeros(len(index), bool)
    columns = {column: numbers(index[column]).copy() for column in {n for cut in cuts.values() for n in cut.shifts}}
    for number, cut in cuts.items():
        own = np.flatnonzero(shards == number)
        goes[own] = cut.goes[rows[own]]
        stays = own[~goes[own]]
        for column, shifts in cut.shifts.items():
            columns[column][stays] -= shifts[rows[stays]]
    for column, values in columns.items():
        index = _replaced(index, column, values)
    return index, goes


def _count_out(tally: Tally, count: int) -> None:
    if count:
        tally.kept -= count
        tally.dropped["taken_down"] = tally.dropped.get("taken_down", 0) + count


def _replaced(table: pa.Table, column: str, values: object) -> pa.Table:
    return table.set_column(table.column_names.index(column), column, pa.array(values))

"""Cuts what was taken down out of a release's contents, using the store alone.

Shards that held them are written again without their rows or data, and so are the pieces of the index that point into
those. Nothing is chosen afresh: no cap is filled up, and no row moves. A split that loses all of its rows is left out.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from prep_assets.backends import concurrently
from prep_assets.inputs.json import dumps, loads
from prep_assets.kinds import kind_named
from prep_assets.kinds.audio.labelled import NO_SPEECH, with_labels_of
from prep_assets.records.redact import redacted_facts
from prep_assets.release.accounts import amounts, make_split
from prep_assets.release.gates import recount
from prep_assets.release.leakage import remaining_leaks
from prep_assets.release.pieces import put_piece
from prep_assets.store import Store, paths, tables
from prep_assets.store.exclusions import TAKEN_DOWN, TAKEN_DOWN_DETAIL, Exclusions, overlap
from prep_assets.store.format import Amount, Contents, File, IndexPiece, Shard, Split, StepCounts, Tally
from prep_assets.store.index import INDEX_DROPS, read_files, read_pieces
from prep_assets.store.tables import ROWS, among, to_numpy, view_array
from prep_assets.store.takedown_format import Times
from prep_assets.store.taken_down import StoredRow, covered_rows
from prep_assets.store.writers import ArrayWriter, ContentFile, TableWriter, put_together

_PLACE = ["bundle", "part", "uid", "segment"]
"""The columns of the index's drops and leaks that name a row."""
_NEVER_QUOTE = [TAKEN_DOWN, NO_SPEECH]
"""The reasons of the drops whose details repeat nothing of a uid's metadata."""


class Shortcuts(NamedTuple):
    """What a takedown has already found out, which saves work and changes no result."""

    parts: Mapping[str, Collection[str]]
    """By bundle, the only parts that may have met the uids."""
    rebuilt: Mapping[tuple[File, ...], Shard]
    """By a shard's files, the shard that the same source, code and options gave without the uids."""


class Cut(NamedTuple):
    """What was cut from one shard. Each array has a value for every row that it had."""

    drop_mask: NDArray[np.bool_]
    items: NDArray[np.int64]
    shifts: dict[str, NDArray[np.int64]]
    """How far each column that holds a position has moved down."""


class _Losses:
    """What one part loses: some rows, and the uids that are named or have no other row."""

    def __init__(self, rows: pa.Table, covered: Sequence[StoredRow], named: Exclusions) -> None:
        self.mask = np.zeros(len(rows), bool)
        self.mask[[row.number for row in covered]] = True
        gone, items = rows.filter(self.mask).to_pylist(), to_numpy(rows["item"])
        self.segments = {(row["uid"], row["segment"]) for row in gone if row["uid"] not in named}
        self._named, self._places = named, {(row["item"], row["segment"]) for row in gone}
        self._emptied = np.setdiff1d(items[self.mask], items[~self.mask])
        self._uids = {row.uid for row in covered}
        self._times = defaultdict[int, list[Times]](list)
        for row in covered:
            self._times[int(items[row.number])].append(row.times)

    def of_uids(self, table: pa.Table) -> pa.Table:
        left = table.filter(~among(table["uid"], self._named) & ~np.isin(to_numpy(table["item"]), self._emptied))
        facts = [
            _without_words(facts, self._times[item]) if item in self._times else facts
            for item, facts in zip(left["item"].to_pylist(), left["facts"].to_pylist(), strict=True)
        ]
        return _replaced(left, "facts", facts)

    def of_segments(self, table: pa.Table) -> pa.Table:
        places = zip(table["item"].to_pylist(), table["segment"].to_pylist(), strict=True)
        is_gone = np.fromiter((place in self._places for place in places), bool, len(table))
        is_gone |= np.isin(to_numpy(table["item"]), self._emptied)
        return table.filter(~is_gone & ~among(table["uid"], self._named))

    def of_drops(self, table: pa.Table) -> pa.Table:
        if not len(table):
            return table
        theirs = among(table["uid"], self._named) | among(table["uid"], self._uids)
        return _blanked(table, theirs) if theirs.any() else table


def _without_words(facts: str, gone: Sequence[Times]) -> str:
    """Remove from a uid's facts what its sidecar and its labels say of the times that are `gone`."""
    left = redacted_facts(loads(facts), gone)
    return dumps(with_labels_of(left, lambda stretch: not any(overlap(stretch[:2], each) for each in gone))).decode()


def without(
    store: Store,
    dataset: str,
    contents: Contents,
    excluded: Mapping[str, Exclusions],
    shortcuts: Shortcuts | None = None,
) -> Contents:
    """Return `contents` less the rows that are `excluded` from each bundle."""
    excision = _Excision(store, dataset, contents, excluded, shortcuts.rebuilt if shortcuts else {})
    numbers = [
        number
        for number, shard in enumerate(contents.shards)
        if excluded[shard.bundle] and (shortcuts is None or shard.part in shortcuts.parts.get(shard.bundle, ()))
    ]
    concurrently(excision.cut_part, numbers, when=store.root.remote)
    if excision.cuts:
        excision.cut_index()
    return excision.contents


class _Excision:
    def __init__(
        self,
        store: Store,
        dataset: str,
        contents: Contents,
        excluded: Mapping[str, Exclusions],
        rebuilt: Mapping[tuple[File, ...], Shard],
    ) -> None:
        self._rebuilt = rebuilt
        self._store, self._folder, self._excluded = store, paths.dataset(dataset).index, excluded
        bundles = {
            name: replace(each, parts=dict(each.parts), uids=deepcopy(each.uids), segments=deepcopy(each.segments))
            for name, each in contents.bundles.items()
        }
        self.contents = replace(contents, shards=list(contents.shards), bundles=bundles)
        self.cuts: dict[int, Cut] = {}
        self._lost: dict[int, set[int]] = defaultdict(set)
        """The rows of each shard that were in a split, and no longer are."""
        self._kept: dict[int, set[int]] = defaultdict(set)
        """The items of each cut shard that still have a row in a split."""
        self._gone: dict[tuple[str, str], set[tuple[str, int]]] = {}
        """By bundle and part, the uid and segment of each row that went other than by its name."""
        self._gone_uids: set[str] = set()
        self._drops: list[pa.Table] = []

    def cut_part(self, number: int) -> None:
        store, shard = self._store, self.contents.shards[number]
        excluded, parts = self._excluded[shard.bundle], self.contents.bundles[shard.bundle].parts
        rows_file, stages = store.get(shard.rows), parts[shard.part]
        covered = covered_rows(rows_file, excluded)
        losses = _Losses(tables.from_parquet(rows_file, ["item", "uid", "segment"]), covered, excluded)

        uids, drops = map(tables.from_parquet, store.get_all([stages["uids"], stages["drops"]]))
        before, after = {"drops": drops}, {"drops": losses.of_drops(drops)}
        if covered or among(uids["uid"], excluded).any():
            before |= {"uids": uids, "segments": store.table(stages["segments"])}
            after |= {"uids": losses.of_uids(uids), "segments": losses.of_segments(before["segments"])}
        changed = {name: tables.to_parquet(table) for name, table in after.items() if not table.equals(before[name])}
        parts[shard.part] = _with_tables(store, paths.bundle(shard.bundle).stages, stages, changed)
        if covered:
            self._gone[shard.bundle, shard.part] = losses.segments
            self._gone_uids.update(uid for uid, _ in losses.segments)
            main, rebuilt = kind_named(self.contents.kind).arrays_stored[0], self._rebuilt.get(tuple(shard.files))
            self.contents.shards[number], self.cuts[number] = _cut_shard(store, shard, main, losses.mask, rebuilt)

    def cut_index(self) -> None:
        contents, visited = self.contents, sum(split.rows for split in self.contents.splits.values())
        splits = {name: self._cut_split(name, split) for name, split in contents.splits.items()}
        contents.splits = {name: split for name, split in splits.items() if split.rows}
        for number, rows in self._lost.items():
            summary = contents.bundles[contents.shards[number].bundle]
            _count_out(summary.uids, len(set(self.cuts[number].items[list(rows)].tolist()) - self._kept[number]))
            _count_out(summary.segments, len(rows))
        contents.drops = list(self._cleared(contents.drops, "drops"))
        leaks = list(self._cleared(contents.leaks, "leaks"))
        if leaks != contents.leaks:
            contents.leaks = leaks
            fresh = remaining_leaks(self._store, contents)
            contents.checks = [fresh if check.name == fresh.name else check for check in contents.checks]
        if self._drops:
            contents.drops.append(self._put(pa.concat_tables(self._drops), "drops"))
        removed = sum(map(len, self._drops))
        contents.steps = [*contents.steps, StepCounts("takedown", visited, visited - removed, removed)]
        contents.checks = recount(contents)

    def _cut_split(self, name: str, split: Split) -> Split:
        pieces, changes = list[IndexPiece](), [split.datasets]
        for piece in split.pieces:
            if not self._points_into_a_cut(piece):
                pieces.append(piece)
                continue
            for batch in read_pieces(self._store, [piece]):
                rows, goes = _moved(batch, self.cuts)
                self._note_kept(batch.filter(~goes))
                if goes.any():
                    gone = rows.filter(goes)
                    self._note_drops(name, gone)
                    changes.append({key: Amount(-each.rows, -each.seconds) for key, each in amounts(gone).items()})
                if not goes.all():
                    pieces.append(put_piece(self._store, self._folder, rows.filter(~goes)))
        return split if pieces == split.pieces else make_split(pieces, changes)

    def _points_into_a_cut(self, piece: IndexPiece) -> bool:
        candidates = list(filter(piece.may_hold, self.cuts))
        batches = read_pieces(self._store, [piece], ["shard"]) if candidates else ()
        return any(np.isin(to_numpy(rows["shard"]), candidates).any() for rows in batches)

    def _note_kept(self, rows: pa.Table) -> None:
        shards, numbers = to_numpy(rows["shard"]), to_numpy(rows["row"])
        for number in self.cuts.keys() & np.unique(shards).tolist():
            self._kept[number].update(self.cuts[number].items[numbers[shards == number]].tolist())

    def _note_drops(self, split: str, gone: pa.Table) -> None:
        numbers = gone["shard"].to_pylist()
        for number, row in zip(numbers, gone["row"].to_pylist(), strict=True):
            self._lost[number].add(row)
        shards = [self.contents.shards[number] for number in numbers]
        columns = {"bundle": [each.bundle for each in shards], "part": [each.part for each in shards]}
        columns |= {
            "split": [split] * len(gone),
            "reason": [TAKEN_DOWN] * len(gone),
            "detail": [TAKEN_DOWN_DETAIL] * len(gone),
        }
        self._drops.append(tables.conform({**columns, "uid": gone["uid"], "segment": gone["segment"]}, INDEX_DROPS))

    def _cleared(self, files: list[File], name: str) -> Iterator[File]:
        """Yield these files of drops with the uids' details blanked, or of leaks without the uids."""
        for file in files:
            if not any(self._of_gone_rows(rows).any() for rows in read_files(self._store, [file], _PLACE)):
                yield file
                continue
            for rows in read_files(self._store, [file]):
                theirs = self._of_gone_rows(rows)
                left = _blanked(rows, theirs) if name == "drops" else rows.filter(~theirs)
                if len(left):
                    yield self._put(left, name)

    def _of_gone_rows(self, rows: pa.Table) -> NDArray[np.bool_]:
        """Mark the drops or leaks that are of a row which was taken down."""
        theirs = np.zeros(len(rows), bool)
        for bundle in rows["bundle"].unique().to_pylist():
            theirs |= among(rows["bundle"], [bundle]) & among(rows["uid"], self._excluded[bundle])
        suspects = np.flatnonzero(among(rows["uid"], self._gone_uids) & ~theirs)
        for number, row in zip(suspects, rows.select(_PLACE).take(suspects).to_pylist(), strict=True):
            theirs[number] = (row["uid"], row["segment"]) in self._gone.get((row["bundle"], row["part"]), ())
        return theirs

    def _put(self, rows: pa.Table, name: str) -> File:
        return self._store.put(self._folder, f".{name}.parquet", tables.to_parquet(rows))


def _with_tables(store: Store, folder: str, stages: dict[str, File], changed: Mapping[str, bytes]) -> dict[str, File]:
    """Replace some of a part's tables. A ZIP that has any is replaced whole, or its other members would keep it."""
    members = [name for name, file in stages.items() if file.member]
    files = {name: store.put(folder, f".{name}.parquet", data) for name, data in changed.items() if name not in members}
    if not changed.keys().isdisjoint(members):
        files |= put_together(store, folder, {name: changed.get(name) or store.get(stages[name]) for name in members})
    return stages | files


def _blanked(drops: pa.Table, theirs: NDArray[np.bool_]) -> pa.Table:
    """Blank these drops' details, which may quote a uid's metadata. They still count under their reasons."""
    may_quote = theirs & ~among(drops["reason"], _NEVER_QUOTE)
    return _replaced(drops, "detail", pc.if_else(may_quote, TAKEN_DOWN_DETAIL, drops["detail"].combine_chunks()))


def _moved(index: pa.Table, cuts: dict[int, Cut]) -> tuple[pa.Table, NDArray[np.bool_]]:
    """Point the rows that stay into the new shards, and say which rows go."""
    shards, rows, goes = to_numpy(index["shard"]), to_numpy(index["row"]), np.zeros(len(index), bool)
    met = {number: cuts[number] for number in np.unique(shards).tolist() if number in cuts}
    columns = {name: to_numpy(index[name]).copy() for name in {name for cut in met.values() for name in cut.shifts}}
    for number, cut in met.items():
        own = np.flatnonzero(shards == number)
        goes[own] = cut.drop_mask[rows[own]]
        stays = own[~goes[own]]
        for name, shifts in cut.shifts.items():
            columns[name][stays] -= shifts[rows[stays]]
    for name, values in columns.items():
        index = _replaced(index, name, values)
    return index, goes


def _count_out(tally: Tally, count: int) -> None:
    tally.kept -= count
    tally.dropped[TAKEN_DOWN] = tally.dropped.get(TAKEN_DOWN, 0) + count


def _cut_shard(
    store: Store, shard: Shard, main: str, drop_mask: NDArray[np.bool_], rebuilt: Shard | None = None
) -> tuple[Shard, Cut]:
    """Return the shard with only the data that its other rows span, and say where those rows now lie.

    If `rebuilt` has those rows, its arrays are taken, and none is read or written. A kind may number its items anew.
    """
    before = store.table(shard.rows)
    rows, runs = before.filter(~drop_mask), {}
    rows = rows.cast(pa.schema(ROWS.field(each.name) if each.name == "tags" else each for each in rows.schema))
    cut = Cut(drop_mask, to_numpy(before["item"]), {"row": np.cumsum(drop_mask)})
    for name in shard.arrays:
        ends = _span_columns(name, main)
        starts, stops = (to_numpy(rows[end]) for end in ends)
        firsts, lasts = runs[name] = _covered_spans(starts, stops)
        shifts = (lasts - np.cumsum(lasts - firsts))[firsts.searchsorted(starts, "right") - 1]
        rows = _replaced(_replaced(rows, ends[0], starts - shifts), ends[1], stops - shifts)
        cut.shifts.update(dict.fromkeys(ends, np.zeros(len(drop_mask), np.int64)))
        cut.shifts[ends[0]][~drop_mask] = shifts
    arrays = {}
    if rebuilt and store.table(rebuilt.rows).drop_columns("item").equals(rows.drop_columns("item")):
        arrays = {name: array for name, array in rebuilt.arrays.items() if name in shard.arrays}

    with ExitStack() as stack:

        def new_file(suffix: str) -> ContentFile:
            return ContentFile(store, paths.bundle(shard.bundle).shards, suffix, stack, 0)

        for name, stored in shard.arrays.items():
            if name in arrays:
                continue
            if len(rows):
                array = view_array(stored, store.get(stored.file))
            else:
                array = np.empty((0, *stored.shape[1:]), stored.dtype)
            writer = ArrayWriter(name, new_file(".npy"), array)
            for first, last in zip(*runs[name], strict=True):
                writer.append(array[first:last])
            arrays[name] = writer.finish()
        table = TableWriter(new_file(".rows.parquet"), rows.schema)
        table.append(rows)
        return replace(shard, rows=table.finish(), arrays=arrays), cut


def _covered_spans(starts: NDArray[np.int64], stops: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Find the starts and stops of the unbroken stretches that the spans cover."""
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(stops[order])
    opens = starts > np.append(-1, reach)[:-1]
    return starts[opens], reach[np.roll(opens, -1)]


def _span_columns(array: str, main: str) -> list[str]:
    """Name the columns that give a row's span in an array."""
    return [end if array == main else f"{array}_{end}" for end in ("start", "stop")]


def _replaced(table: pa.Table, column: str, values: object) -> pa.Table:
    field = table.field(column)
    return table.set_column(table.column_names.index(column), field, pa.array(values, field.type))

"""Drives a `UidwiseKind` through a part, and sees that every uid and segment met is either kept or dropped."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from prep_assets.errors import printable
from prep_assets.inputs.json import dumps, loads
from prep_assets.kinds.base import Job, OutputBatch, Record
from prep_assets.kinds.takedowns import TakedownFilter
from prep_assets.kinds.uidwise import Drop, Item, Piece, Segment, UidwiseKind
from prep_assets.records.redact import redacted_facts
from prep_assets.store import tables
from prep_assets.store.exclusions import ALL_OF_IT, FILE_HASH, TAKEN_DOWN, TAKEN_DOWN_DETAIL, stretch_uid
from prep_assets.store.hashing import array_hash
from prep_assets.store.tables import table_of
from prep_assets.store.takedown_format import Times

UIDS_PER_BATCH = 4096
_PLACED = ("item", "uid", "segment", "start", "stop", "duration_s", "meta")
"""The columns of a row that come from its place. The others are those that identify its uid, and the kind's."""
_TAKEN_DOWN = Drop(TAKEN_DOWN, TAKEN_DOWN_DETAIL)

_DropRow = tuple[str, int | None, str, str, str | None]


class Gatherer:
    """Holds each table as tuples in the order of its columns, which are turned into Arrow a batch at a time."""

    def __init__(self, kind: UidwiseKind[Any, Any], job: Job) -> None:
        self._kind, self._job = kind, job
        self._main, *self._others = kind.arrays_stored
        self._row_schema = _row_schema(kind)
        self._placed = [*_PLACED, *_spans(kind)]
        has_stretches = "is_stretch" in kind.extra_columns
        self._drop_schema = tables.DROPS.append(pa.field("stretch", pa.string())) if has_stretches else tables.DROPS
        self._lengths = dict.fromkeys(kind.arrays_stored, 0)
        self._filter = TakedownFilter(kind, job) if job.excluded else None
        self._start_batch()

    def _start_batch(self) -> None:
        self._batch = OutputBatch()
        self._uids: list[tuple[Any, ...]] = []
        self._segments: list[tuple[Any, ...]] = []
        self._drops: list[_DropRow] = []
        self._rows: list[tuple[Any, ...]] = []
        self._row_columns: list[dict[str, Any]] = []
        self._contents: list[int] = []
        self._file_hashes: list[int | None] = []

    def _finish_batch(self) -> OutputBatch:
        batch, given = self._batch, self._row_columns
        batch.uids = table_of(_columns(self._uids, len(tables.UIDS)), tables.UIDS)
        batch.segments = table_of(_columns(self._segments, len(tables.SEGMENTS)), tables.SEGMENTS)
        batch.drops = table_of(
            _columns(self._drops, len(tables.DROPS) + 1)[: len(self._drop_schema)], self._drop_schema
        )
        rows = dict(zip(self._placed, _columns(self._rows, len(self._placed)), strict=True))
        rows |= {"content": self._contents, FILE_HASH: self._file_hashes}
        batch.rows = _rows_table(rows, given, self._kind.name, self._row_schema)
        self._start_batch()
        return batch

    def blocks(self) -> Iterator[OutputBatch]:
        for number, found in enumerate(self._kind.find_uids(self._job)):
            self._batch.seen += 1
            if isinstance(found, Drop):
                self._drop(found.uid, None, _TAKEN_DOWN if self._filter and self._filter.takes_drop(found) else found)
            elif self._filter:
                yield from self._add_filtered(number, found, self._filter)
            else:
                yield from self._add_item(number, found, self._candidates(found))
            if self._batch.seen == UIDS_PER_BATCH:
                yield self._finish_batch()
        self._batch.sightings = self._filter.sightings if self._filter else []
        yield self._finish_batch()

    def _candidates(self, item: Item[Any]) -> Iterable[Segment | Drop]:
        return () if self._job.through == "uids" else self._kind.cut(item)

    def _add_filtered(self, number: int, item: Item[Any], takedowns: TakedownFilter) -> Iterator[OutputBatch]:
        """Add what takedowns leave of a uid."""
        is_gone_by_name = item.uid in self._job.excluded and item.content is not None
        candidates, pieces = [] if is_gone_by_name else list(self._candidates(item)), None
        segments = [each for each in candidates if isinstance(each, Segment)]
        if item.content is not None:
            item.content = _content_hash(item.content)
        elif segments and self._job.through == "shard" and takedowns.needs_content(item.uid):
            pieces = self._held_pieces(item, segments)

        unused = [each.segment for each in candidates if isinstance(each, Drop) and each.segment]
        times, gone, words = takedowns.decide(item, segments, unused)
        self._kind.forget(item, times, [each for each in segments if each not in gone])
        if ALL_OF_IT in times:
            self._drop(item.uid, None, _TAKEN_DOWN)
            return
        if words:
            item.facts = redacted_facts(item.facts, words)
        if gone:
            pieces = None
            candidates = [
                _taken_down(item.uid, each, gone[each]) if isinstance(each, Segment) and each in gone else each
                for each in candidates
            ]
        yield from self._add_item(number, item, candidates, pieces)

    def _held_pieces(self, item: Item[Any], segments: list[Segment]) -> list[Piece | Drop]:
        """Give a uid its `content` by hashing its pieces. Return copies of them, to store if it is not taken down."""
        pieces = list[Piece | Drop]()
        for piece in self._kind.arrays(item, segments):
            if isinstance(piece, Piece):
                piece = Piece({name: array.copy() for name, array in piece.arrays.items()}, piece.rows)
            pieces.append(piece)
        arrays = [array for piece in pieces if isinstance(piece, Piece) for array in piece.arrays.values()]
        item.content = array_hash(arrays) if arrays else None
        return pieces

    def _add_item(
        self,
        number: int,
        item: Item[Any],
        candidates: Iterable[Segment | Drop],
        pieces: Iterable[Piece | Drop] | None = None,
    ) -> Iterator[OutputBatch]:
        """Add a uid to the tables, and yield its arrays. `pieces` are given if the kind has been asked for them."""
        drops_before = len(self._drops)
        segments = self._number(number, item, candidates)
        self._uids.append((number, item.uid, dumps(self._kind.facts_to_store(item, segments))))
        if self._job.through != "uids":
            kept = len(segments)
            if segments and self._job.through == "shard":
                rows_before = len(self._rows)
                yield from self._store(number, item, segments, pieces or self._kind.arrays(item, list(segments)))
                kept = len(self._rows) - rows_before
            if not kept:
                self._drop(item.uid, None, _uid_drop(self._drops[drops_before:]))
        self._batch.labelled.update((model, field) for model, own in item.labelled.items() for field in own)
        for code, message in item.notes.items():
            self._batch.notes.append((code, f"{item.uid}: {message}"))

    def _number(self, number: int, item: Item[Any], candidates: Iterable[Segment | Drop]) -> dict[Segment, int]:
        """Add a uid's segments and their drops to the tables. Return each segment's number among the candidates."""
        segments = {}
        for index, found in enumerate(candidates):
            self._batch.cut += 1
            if isinstance(found, Drop):
                self._drop(item.uid, index, found)
                if found.seconds:
                    self._batch.dropped_s[found.reason] += found.seconds
            else:
                segments[found] = index
                self._segments.append((number, item.uid, index, found.start, found.stop, found.duration_s))
        return segments

    def _store(
        self, number: int, item: Item[Any], segments: dict[Segment, int], pieces: Iterable[Piece | Drop]
    ) -> Iterator[OutputBatch]:
        """Yield a uid's arrays, and add its rows in the order of `segments`, whichever order the pieces come in."""
        given = None if item.content is None else _content_hash(item.content)
        content, rows, waiting, lengths = xxhash.xxh3_64(), {}, segments.copy(), self._lengths
        for piece in pieces:
            if isinstance(piece, Drop):
                for segment in [piece.segment] if piece.segment else list(waiting):
                    self._drop(item.uid, waiting.pop(segment), piece)
                continue
            offset, spans = lengths[self._main], list[int]()
            for name in self._others:
                spans += (lengths[name], lengths[name] + len(piece.arrays.get(name, ())))
            for name, array in piece.arrays.items():
                lengths[name] += len(array)
                if given is None:
                    content.update(np.ascontiguousarray(array).data)
            for segment, start, stop in piece.rows:
                place = (number, item.uid, waiting.pop(segment), offset + start, offset + stop)
                rows[segment] = (*place, segment.duration_s, dumps(segment.meta), *spans)
            yield OutputBatch(arrays=piece.arrays)
        for segment in segments:
            if segment in rows:
                self._rows.append(rows[segment])
                self._row_columns.append(segment.columns)
        self._contents += [content.intdigest() if given is None else given] * len(rows)
        self._file_hashes += [item.file_hash] * len(rows)

    def _drop(self, uid: str, segment: int | None, drop: Drop) -> None:
        self._drops.append((uid, segment, drop.reason, printable(drop.detail), drop.stretch))


def described_again(
    kind: UidwiseKind[Any, Any], records: Mapping[str, Sequence[Record]], uids: pa.Table, rows: pa.Table
) -> Iterator[pa.Table]:
    """Yield a part's stored rows with the fields that `records` give them now, in the batches of `Gatherer`."""
    schema, numbers = _row_schema(kind), tables.to_numpy(rows["item"])
    kept = [name for name in schema.names if name in (*_PLACED, "content", FILE_HASH, *_spans(kind))]
    for batch in np.unique(np.append(tables.to_numpy(uids["item"]), 0) // UIDS_PER_BATCH):
        bounds = np.array([batch, batch + 1]) * UIDS_PER_BATCH
        segments: dict[tuple[int, int], Segment | Drop] = {}
        for stored in uids[slice(*tables.to_numpy(uids["item"]).searchsorted(bounds))].to_pylist():
            item = Item(stored["uid"], None, loads(stored["facts"]), records=records.get(stored["uid"], ()))
            segments |= {(stored["item"], number): found for number, found in enumerate(kind.cut(item))}
        placed = rows[slice(*numbers.searchsorted(bounds))].select(kept).to_pydict()
        own = [segments[place] for place in zip(placed["item"], placed["segment"], strict=True)]
        described = [segment for segment in own if isinstance(segment, Segment)]
        placed["meta"] = [dumps(segment.meta) for segment in described]
        yield _rows_table(placed, [segment.columns for segment in described], kind.name, schema)


def _spans(kind: UidwiseKind[Any, Any]) -> list[str]:
    """Name the columns that give a row's place in each array but the first."""
    return [f"{name}_{end}" for name in kind.arrays_stored[1:] for end in ("start", "stop")]


def _row_schema(kind: UidwiseKind[Any, Any]) -> pa.Schema:
    spans = [(name, pa.int64()) for name in _spans(kind)]
    extras = [(name, pa.type_for_alias(alias)) for name, alias in kind.extra_columns.items()]
    return pa.schema([*tables.ROWS, *spans, *extras])


def _rows_table(
    placed: Mapping[str, Sequence[Any]], given: list[dict[str, Any]], bundle: str, schema: pa.Schema
) -> pa.Table:
    """Make a table of the columns that come from the rows' places, and those that the kind has `given` each row."""
    known = {**placed, "dataset": [each.get("dataset", bundle) for each in given]}
    return table_of(
        [known[name] if name in known else [each.get(name) for each in given] for name in schema.names], schema
    )


def _columns(rows: list[tuple[Any, ...]], count: int) -> list[Sequence[Any]]:
    return list(zip(*rows, strict=True)) or [()] * count


def _content_hash(content: NDArray[Any] | int) -> int:
    return content if isinstance(content, int) else array_hash([content])


def _taken_down(uid: str, segment: Segment, times: Times) -> Drop:
    name = stretch_uid(uid, *times) if segment.columns.get("is_stretch") else None
    return Drop(TAKEN_DOWN, TAKEN_DOWN_DETAIL, stretch=name)


def _uid_drop(segment_drops: list[_DropRow]) -> Drop:
    """Drop a uid that is left with no segment, for the reason that its first segment was."""
    if not segment_drops:
        return Drop("no_segments", "it has no segments to cut")
    _, _, reason, detail, _ = segment_drops[0]
    return Drop(reason, f"no segment is left; the first: {detail}")

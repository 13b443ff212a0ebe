"""Drives a `UidwiseKind` through a part, keeping the books: every uid and segment met is either kept or dropped."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from prep_assets import tables
from prep_assets.inputs.json import dumps, printable
from prep_assets.kinds.base import Block, Job
from prep_assets.kinds.uidwise import Drop, Item, Segment, UidwiseKind

UIDS_PER_BLOCK = 4096


class Gatherer:
    def __init__(self, kind: UidwiseKind[Any, Any], job: Job) -> None:
        self._kind, self._job = kind, job
        self._main, *self._others = kind.arrays_stored
        spans = [(f"{name}_{end}", pa.int64()) for name in self._others for end in ("start", "stop")]
        extras = [(name, pa.type_for_alias(alias)) for name, alias in kind.extra_columns.items()]
        self._row_schema = pa.schema([*tables.ROWS, *spans, *extras])
        self._lengths = dict.fromkeys(kind.arrays_stored, 0)
        self._start_block()

    def _start_block(self) -> None:
        self._block = Block()
        self._uids: list[dict[str, Any]] = []
        self._segments: list[dict[str, Any]] = []
        self._drops: list[dict[str, Any]] = []
        self._rows: list[dict[str, Any]] = []

    def _finish_block(self) -> Block:
        block = self._block
        block.uids = pa.Table.from_pylist(self._uids, tables.UIDS)
        block.segments = pa.Table.from_pylist(self._segments, tables.SEGMENTS)
        block.drops = pa.Table.from_pylist(self._drops, tables.DROPS)
        block.rows = pa.Table.from_pylist(self._rows, self._row_schema)
        self._start_block()
        return block

    def blocks(self) -> Iterator[Block]:
        for number, found in enumerate(self._kind.find_uids(self._job)):
            self._block.seen += 1
            if found.uid in self._job.excluded:
                self._drop(found.uid, None, Drop("taken_down", "excluded by a takedown"))
            elif isinstance(found, Drop):
                self._drop(found.uid, None, found)
            else:
                yield from self._follow(number, found)
            if self._block.seen == UIDS_PER_BLOCK:
                yield self._finish_block()
        yield self._finish_block()

    def _follow(self, number: int, item: Item[Any]) -> Iterator[Block]:
        identity = {"item": number, "uid": item.uid}
        self._uids.append({**identity, "facts": dumps(item.facts).decode()})
        if self._job.through != "uids":
            drops_before = len(self._drops)
            segments = self._cut(identity, item)
            kept = len(segments)
            if segments and self._job.through == "shard":
                rows_before = len(self._rows)
                yield from self._store(identity, item, segments)
                kept = len(self._rows) - rows_before
            if not kept:
                self._drop(item.uid, None, _verdict(self._drops[drops_before:]))
        self._block.notes += [(code, f"{item.uid}: {message}") for code, message in item.notes.items()]

    def _cut(self, identity: dict[str, Any], item: Item[Any]) -> dict[Segment, int]:
        segments = {}
        for index, found in enumerate(self._kind.cut(item)):
            self._block.cut += 1
            if isinstance(found, Drop):
                self._drop(item.uid, index, found)
            else:
                segments[found] = index
                span = {"start": found.start, "stop": found.stop, "duration_s": found.duration_s}
                self._segments.append({**identity, "segment": index, **span})
        return segments

    def _store(self, identity: dict[str, Any], item: Item[Any], segments: dict[Segment, int]) -> Iterator[Block]:
        content = xxhash.xxh3_64(b"" if item.content is None else np.ascontiguousarray(item.content).data)
        rows: dict[int, dict[str, Any]] = {}
        waiting = dict(segments)
        for piece in self._kind.arrays(item, list(segments)):
            if isinstance(piece, Drop):
                for segment in [piece.segment] if piece.segment else list(waiting):
                    self._drop(item.uid, waiting.pop(segment), piece)
                continue
            offset, shared = self._lengths[self._main], {**identity, "dataset": self._kind.name}
            for name in self._others:
                shared[f"{name}_start"] = self._lengths[name]
                shared[f"{name}_stop"] = self._lengths[name] + len(piece.arrays.get(name, ()))
            for name, array in piece.arrays.items():
                self._lengths[name] += len(array)
                if item.content is None:
                    content.update(np.ascontiguousarray(array).data)
            for segment, start, stop in piece.rows:
                index = waiting.pop(segment)
                rows[index] = {
                    **shared,
                    "segment": index,
                    "start": offset + start,
                    "stop": offset + stop,
                    "duration_s": segment.duration_s,
                    "meta": dumps(segment.meta),
                    **segment.columns,
                }
            yield Block(arrays=piece.arrays)
        for index in sorted(rows):
            rows[index]["content"] = content.intdigest()
            self._rows.append(rows[index])

    def _drop(self, uid: str, segment: int | None, drop: Drop) -> None:
        self._drops.append({"uid": uid, "segment": segment, "reason": drop.reason, "detail": printable(drop.detail)})


def _verdict(segment_drops: list[dict[str, Any]]) -> Drop:
    """A uid left with no segment is dropped for the reason that its first segment was."""
    if not segment_drops:
        return Drop("no_segments", "it has no segments to cut")
    return Drop(segment_drops[0]["reason"], f"no segment is left; the first: {segment_drops[0]['detail']}")

"""The three files of each split that existing trainers read."""

import json
from array import array
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.backends import Sink
from prep_assets.backends.base import map_ahead
from prep_assets.inputs.json import loads
from prep_assets.kinds.exporting import ExportFolder, SplitScan
from prep_assets.kinds.tokens.reader import TokensReader
from prep_assets.store.tables import to_numpy

_VERSION = 1
"""Raise this when the same rows give other bytes, so that no earlier file is reused."""
_BUFFER_BYTES = 4 << 20
_MOST_THREADS = 32
_NUMBERS_AT_ONCE = 1 << 16
_NEEDS_ENCODING = "|".join(
    [
        r"[\x7f\x{10000}-\x{10ffff}]",  # `backslashreplace` spells these otherwise than JSON.
        r"\\x",  # It would be taken for one of `backslashreplace`'s escapes.
        r"\\ud",  # Half an emoji, which msgspec refuses.
        r"[0-9]e[-+]?[0-9]+[,}\]]|0\.0000",  # Python spells vast and tiny floats otherwise than msgspec.
    ]
)
"""Matches each stored meta that spaces and escapes alone may not turn into what `json.dumps` writes."""


class _DatasetAndTask(msgspec.Struct, gc=False):
    dataset: Any
    task: Any


_decode_origin = msgspec.json.Decoder(_DatasetAndTask).decode


def export_split(name: str, layout: dict[str, Any], folder: ExportFolder) -> None:
    scan, padding = folder.scan(name), TokensReader(layout).padding
    tokens = ["data", _VERSION, name, layout["dtype"], layout["row_frames"], layout["pad_tokens"]]
    folder.reuse_or_write([tokens, scan.spans_fingerprint()], partial(_write_data, name, scan, padding, folder))
    folder.reuse_or_write(["metas", _VERSION, name, scan.fingerprint()], partial(_write_metas, name, scan, folder))


def _write_data(name: str, scan: SplitScan, padding: NDArray[Any], folder: ExportFolder) -> None:
    step = max(1, _BUFFER_BYTES // padding.nbytes)
    threads = min(folder.workers, _MOST_THREADS)
    # One for each batch in flight. They are used again, since touching fresh memory costs as much as filling it.
    buffers = cycle([np.empty((step, *padding.shape), padding.dtype) for _ in range(threads + 1)])
    batches = (
        (next(buffers), whole, starts[first : first + step], stops[first : first + step])
        for whole, starts, stops in scan.spans()
        for first in range(0, len(starts), step)
    )
    with folder.create(f"data_{name}.bin", dtype=padding.dtype.name, shape=[len(scan), *padding.shape]) as file:
        for rows in map_ahead(lambda batch: _padded(padding, *batch), batches, threads):
            file.write(rows.data)


def _padded(
    padding: NDArray[Any], buffer: NDArray[Any], whole: NDArray[Any], starts: NDArray[Any], stops: NDArray[Any]
) -> NDArray[Any]:
    """Copy spans into padded rows. NumPy, unlike a memoryview, lets other threads run while it copies."""
    rows = buffer[: len(starts)]
    for row, start, stop in zip(rows, starts.tolist(), stops.tolist(), strict=True):
        row[: stop - start] = whole[start:stop]
        row[stop - start :] = padding[stop - start :]
    return rows


def _write_metas(name: str, scan: SplitScan, folder: ExportFolder) -> None:
    numbers: dict[Any, array[int]] = {}
    tasks: dict[Any, Any] = {}
    with folder.create(f"metas_{name}.jsonl", rows=len(scan)) as file:
        first = 0
        for metas in scan.metas():
            lines = []
            for number, (line, origin) in enumerate(_lines(metas), first):
                if origin.dataset not in numbers:
                    numbers[origin.dataset], tasks[origin.dataset] = array("I"), origin.task
                numbers[origin.dataset].append(number)
                lines.append(line)
            file.write(b"\n".join(lines) + b"\n")
            first += len(lines)
    with folder.create(f"info_{name}.json") as file:
        _write_info(file, numbers, tasks)


def _lines(metas: pa.ChunkedArray) -> Iterator[tuple[bytes, _DatasetAndTask]]:
    """Yield each meta as `json.dumps` writes it, with its origin. Most are not decoded whole."""
    import pyarrow.compute as pc  # Slow to import, and readers do without it.

    differing = to_numpy(pc.match_substring_regex(metas, _NEEDS_ENCODING)).tolist()
    for stored, differs in zip(metas.cast(pa.binary()).to_pylist(), differing, strict=True):
        if differs:
            meta = loads(stored)
            yield json.dumps(meta).encode(), _DatasetAndTask(meta["dataset"], meta["task"])
        else:
            spaced = msgspec.json.format(stored, indent=0).decode()
            yield spaced.encode("ascii", "backslashreplace").replace(b"\\x", b"\\u00"), _decode_origin(stored)


def _write_info(file: Sink, numbers: "dict[Any, array[int]]", tasks: dict[Any, Any]) -> None:
    """Write `{dataset: {"idx_list": numbers, "task": task}}` as `json.dumps` would, a few numbers at a time."""
    file.write(b"{")
    for place, (dataset, rows) in enumerate(numbers.items()):
        key = json.dumps({dataset: 0}).removeprefix("{").removesuffix("0}")
        file.write(f'{", " if place else ""}{key}{{"idx_list": ['.encode())
        for first in range(0, len(rows), _NUMBERS_AT_ONCE):
            listed = json.dumps(rows[first : first + _NUMBERS_AT_ONCE].tolist()).strip("[]")
            file.write(f"{', ' if first else ''}{listed}".encode())
        file.write(f'], "task": {json.dumps(tasks[dataset])}}}'.encode())
    file.write(b"}")

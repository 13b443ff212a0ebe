"""One file as a part: every line is a uid, a segment and a row. Which lines stay is decided later, in `arrange`."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets import tables
from prep_assets.inputs.json import dumps, printable
from prep_assets.kinds.base import Block, Job
from prep_assets.kinds.text.keys import Keyed
from prep_assets.kinds.text.uids import uids_of

_ROWS = tables.ROWS.append(pa.field("source", pa.string()))


def blocks(bundle: str, job: Job, read: Iterable[Keyed]) -> Iterator[Block]:
    source, stored = printable(job.part.key), 0
    excluded = pa.array(sorted(job.excluded), pa.string())
    for stretch, keys, valid in read:
        uids, items = uids_of(keys), np.arange(stretch.first, stretch.first + len(keys))
        taken_down = tables.numbers(pc.is_in(uids, excluded))
        kept = np.flatnonzero(valid & ~taken_down)
        block = Block(seen=len(keys), notes=[("lone_cr", f"{source}: a CR with no LF ended a line")] * stretch.lone_crs)
        block.drops = pa.concat_tables(
            [
                _drops(uids, items, taken_down, "taken_down", "was excluded by a takedown"),
                _drops(uids, items, ~valid & ~taken_down, "unreadable", "is not UTF-8"),
            ]
        )
        uids, items = uids.take(kept), items[kept]
        identity = {"item": items, "uid": uids, "segment": np.zeros(len(kept), np.int32)}
        whence = ('"source":', dumps(source).decode(), ',"line":', line_numbers(items), "}")
        block.uids = tables.conform({**identity, "facts": joined("{", *whence)}, tables.UIDS)
        if job.through != "uids":
            block.cut = len(kept)
            block.segments = tables.conform({**identity, "start": items, "stop": items + 1}, tables.SEGMENTS)
        if job.through == "shard":
            lines = stretch.lines.take(kept)
            columns = {
                "start": stored + lines.offsets[:-1],
                "stop": stored + lines.offsets[1:],
                "dataset": pa.repeat(bundle, len(kept)),
                "source": pa.repeat(source, len(kept)),
                "content": keys[kept],
                "meta": joined('{"id":"', uids, '","dataset":', dumps(bundle).decode(), ",", *whence),
            }
            block.rows, block.arrays = tables.conform(identity | columns, _ROWS), {"text": lines.data}
            stored += len(lines.data)
        yield block


def _drops(uids: pa.Array, items: NDArray[Any], goes: NDArray[np.bool_], reason: str, cause: str) -> pa.Table:
    details = joined("line ", line_numbers(items[goes]), f" {cause}")
    columns = {"uid": uids.filter(goes), "reason": pa.repeat(reason, len(details)), "detail": details}
    return tables.conform(columns, tables.DROPS)


def line_numbers(items: Any) -> Any:
    return pc.add(items, 1).cast(pa.string())


def joined(*pieces: Any) -> Any:
    """A string for each row, from columns and constants."""
    return pc.binary_join_element_wise(*pieces, "")

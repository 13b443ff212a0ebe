"""A file as a part, in which every line is a uid, a segment and a row; and `arrange`, which decides what lines stay.

`arrange` sees all of a bundle's files, so it applies the parallel corpus, repeated lines, the cap and the shuffle.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets.errors import printable
from prep_assets.inputs.json import dumps
from prep_assets.kinds.base import Arrangement, Job, OutputBatch, dropping
from prep_assets.kinds.text.choose import CAPPED, IN_PARALLEL, REPEATED, distinct_ranks, place_lines, rank_in_place
from prep_assets.kinds.text.lines import HashedChunk, scan, uids_of
from prep_assets.kinds.text.options import TextOptions
from prep_assets.kinds.text.source import TextFile
from prep_assets.store import tables
from prep_assets.store.exclusions import TAKEN_DOWN, TAKEN_DOWN_DETAIL
from prep_assets.store.hashing import digest

_ROWS = tables.ROWS.append(pa.field("source", pa.string()))


def blocks(bundle: str, job: Job, read: Iterable[HashedChunk]) -> Iterator[OutputBatch]:
    source, stored = printable(job.part.key), 0
    for chunk, keys, valid in read:
        uids, items = uids_of(keys), np.arange(chunk.first, chunk.first + len(keys))
        taken_down = _is_excluded(uids, job.excluded) | np.isin(keys, job.excluded.whole_contents)
        kept = np.flatnonzero(valid & ~taken_down)
        batch = OutputBatch(
            seen=len(keys), notes=[("lone_cr", f"{source}: a CR with no LF ended a line")] * chunk.lone_crs
        )
        batch.drops = pa.concat_tables(
            [
                _drops(uids, items, taken_down, TAKEN_DOWN, f"was {TAKEN_DOWN_DETAIL}"),
                _drops(uids, items, ~valid & ~taken_down, "unreadable", "is not UTF-8"),
            ]
        )
        uids, items = uids.take(kept), items[kept]
        identity = {"item": items, "uid": uids, "segment": np.zeros(len(kept), np.int32)}
        origin = ('"source":', dumps(source).decode(), ',"line":', _line_numbers(items), "}")
        batch.uids = tables.conform({**identity, "facts": _joined("{", *origin)}, tables.UIDS)
        if job.through != "uids":
            batch.cut = len(kept)
            batch.segments = tables.conform({**identity, "start": items, "stop": items + 1}, tables.SEGMENTS)
        if job.through == "shard":
            lines = chunk.lines.take(kept)
            columns = {
                "start": stored + lines.offsets[:-1],
                "stop": stored + lines.offsets[1:],
                "dataset": pa.repeat(bundle, len(kept)),
                "source": pa.repeat(source, len(kept)),
                "content": keys[kept],
                "meta": _joined('{"id":"', uids, '","dataset":', dumps(bundle).decode(), ",", *origin),
            }
            batch.rows, batch.arrays = tables.conform(identity | columns, _ROWS), {"text": lines.data}
            stored += len(lines.data)
        yield batch


def _is_excluded(uids: pa.Array, excluded: frozenset[str]) -> NDArray[np.bool_]:
    """Mark the excluded uids, at a cost that follows the lines however many are excluded."""
    if len(excluded) > len(uids):
        excluded = excluded.intersection(uids.to_pylist())
    return tables.to_numpy(pc.is_in(uids, pa.array(list(excluded), pa.string())))


def _drops(uids: pa.Array, items: NDArray[Any], drop_mask: NDArray[np.bool_], reason: str, cause: str) -> pa.Table:
    details = _joined("line ", _line_numbers(items[drop_mask]), f" {cause}")
    columns = {"uid": uids.filter(drop_mask), "reason": pa.repeat(reason, len(details)), "detail": details}
    return tables.conform(columns, tables.DROPS)


def _line_numbers(items: Any) -> Any:
    return pc.add(items, 1).cast(pa.string())


def _joined(*pieces: Any) -> Any:
    """Concatenate columns and constants into a string for each row."""
    return pc.binary_join_element_wise(*pieces, "")


def arrange(rows: pa.Table, parallel: TextFile | None, options: TextOptions, seed: int) -> Arrangement:
    if "source" not in rows.column_names:  # Every file is empty, so no shard has the kind's own column.
        rows = rows.append_column("source", pa.nulls(0, pa.string()))
    found = scan(parallel, options.skip_invalid)
    known = distinct_ranks(found.keys, seed)
    places = place_lines(rank_in_place(tables.to_numpy(rows["content"]).copy(), seed), known, options.max_sentences)
    shared, repeats, capped = (rows.filter(places == outcome) for outcome in (IN_PARALLEL, REPEATED, CAPPED))
    firsts = rows.select(["source", "item"]).take(pc.index_in(repeats["content"], rows["content"]))

    def dropped(lines: pa.Table, reason: str, *cause: object) -> pa.Table:
        return dropping(lines, reason, _joined("line ", _line_numbers(lines["item"]), *cause))

    drops = [
        dropped(shared, "parallel_duplicate", " is in the parallel corpus"),
        dropped(repeats, "duplicate", " repeats line ", _line_numbers(firsts["item"]), " of ", firsts["source"]),
        dropped(capped, "capped", f" is not in the sample that `max_sentences: {options.max_sentences}` allows"),
    ]
    chosen = np.flatnonzero(places >= 0)
    extras = {"parallel_keys": len(known), "parallel_hash": digest(known.data)}
    return Arrangement({"train": rows.take(chosen[places[chosen].argsort()])}, drops, extras, found.warnings)

"""Reads a few rows of a release, or its drops a batch at a time, since a corpus may have millions of either."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from prep_assets.engine.plan import PartPlan
from prep_assets.loading.stored import StoredSplit
from prep_assets.store import Store, paths, tables
from prep_assets.store.format import Contents, PartRecord
from prep_assets.store.index import read_files

_BATCH_ROWS = 4096


def with_stretch(drop: dict[str, Any]) -> dict[str, Any]:
    """Return a part's own drop, with the key `stretch` only if it is of one."""
    return {key: value for key, value in drop.items() if key != "stretch" or value}


def open_rows(
    store: Store, contents: Contents, split: str, rows: Iterable[int]
) -> Iterator[tuple[int, StoredSplit, int]]:
    """Yield each row's number, a reader of its piece alone, and its number in that reader."""
    whole = contents.splits[split]
    starts = [0, *accumulate(piece.rows for piece in whole.pieces)]
    for number, own in groupby(rows, lambda row: bisect_right(starts, row) - 1):
        piece = whole.pieces[number]
        narrowed = replace(contents, splits={split: replace(whole, pieces=[piece], rows=piece.rows)})
        reader = StoredSplit(store, narrowed, split)
        for row in own:
            yield row, reader, row - starts[number]


def current_record(store: Store, part: PartPlan) -> PartRecord | None:
    """Return the record under a checked part's build key: of its shard, or else of its earlier stages alone."""
    if part.record or part.state == "incomplete":
        return part.record
    return store.load_or_none(paths.bundle(part.bundle).record(part.part.key, part.key, "segments"), PartRecord)


def part_drops(store: Store, records: Iterable[PartRecord]) -> Iterator[pa.Table]:
    """Yield the drops of these parts, in the columns of the index stage's. A part that has none is not read."""
    for record in records:
        if record.uids.dropped or record.segments.dropped:
            for batch in tables.open_parquet(store.get(record.tables["drops"])).iter_batches(_BATCH_ROWS):
                place = {"bundle": record.bundle, "part": record.part, "split": None}
                columns = {name: pa.repeat(pa.scalar(value, pa.string()), len(batch)) for name, value in place.items()}
                yield pa.table(columns | {name: batch[name] for name in batch.schema.names})


def index_drops(store: Store, contents: Contents) -> Iterator[pa.Table]:
    """Yield the rows that a release's index stage left out. If there are none, nothing is read."""
    return read_files(store, contents.drops if index_drop_count(contents) else ())


def index_drop_count(contents: Contents) -> int:
    return sum(step.filtered for step in contents.steps)

"""Reads a release's index and drops, a bounded batch of rows at a time."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa

from prep_assets.store.format import File, IndexPiece
from prep_assets.store.store import Store
from prep_assets.store.tables import DROPS, open_parquet, to_numpy

INDEX_DROPS = pa.schema([("bundle", pa.string()), ("part", pa.string()), ("split", pa.string()), *DROPS])
BATCH_ROWS = 1 << 17
SCORES = "_scores"
"""The column of an index that holds each row's scores, as JSON. It has one only if a bundle has score tables."""
CONTENT = "_content"
"""The name by which a reader asks for the hash of each row's recording. Only shards have it, as `content`."""


def read_files(store: Store, files: Iterable[File], columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Yield the rows of Parquet files in order, each file checked against its hash."""
    for file in files:
        for batch in open_parquet(store.get(file)).iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
            yield pa.Table.from_batches([batch])


def read_pieces(store: Store, pieces: Iterable[IndexPiece], columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Yield the rows of an index in order, with `shard` counting along the release's shards."""
    for piece in pieces:
        for rows in read_files(store, [piece.file], columns):
            yield shift_shards(rows, piece.first_shard)


def added_columns(of_index: Sequence[str], of_shard: Collection[str]) -> list[str]:
    """Name the columns of an index that go into a row's metadata, in place of anything that its shard says."""
    added = [name for name in of_index if name not in (*of_shard, "shard", "row", SCORES, "speaker")]
    return [*added, "dataset"] if "task" in added else added


def shift_shards(rows: pa.Table, by: int) -> pa.Table:
    """Add `by` to the `shard` column, if there is one."""
    if not by or "shard" not in rows.column_names:
        return rows
    shifted = to_numpy(rows["shard"]) + by
    column = pa.Array.from_buffers(pa.int32(), len(rows), [None, pa.py_buffer(shifted)])  # `pa.array` imports pandas.
    return rows.set_column(rows.column_names.index("shard"), "shard", column)

"""The Parquet tables of the store: their columns, and how they become bytes and arrays."""

from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from itertools import accumulate, chain
from mmap import mmap
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from prep_assets.store.exclusions import STRETCH, STRETCH_MARK, Exclusions
from prep_assets.store.format import Array
from prep_assets.store.hashing import NPY_HEADER_BYTES

UIDS = pa.schema(
    {
        "item": pa.int64(),  # Counts the uids met in the part, dropped ones too. Tells copies of a uid apart.
        "uid": pa.string(),
        "facts": pa.string(),  # JSON: what the kind found out, such as the source file and the length.
    }
)
SEGMENTS = pa.schema(
    {
        "item": pa.int64(),
        "uid": pa.string(),
        "segment": pa.int32(),
        "start": pa.int64(),  # In the source, in the kind's unit: frames, samples or lines.
        "stop": pa.int64(),
        "duration_s": pa.float64(),
    }
)
DROPS = pa.schema(
    {
        "uid": pa.string(),
        "segment": pa.int32(),  # Null when the whole uid was dropped.
        "reason": pa.string(),
        "detail": pa.string(),
    }
)
STAGE_TABLES = {"drops": DROPS, "uids": UIDS, "segments": SEGMENTS}
ROWS = pa.schema(
    {
        "item": pa.int64(),
        "uid": pa.string(),
        "segment": pa.int32(),
        "start": pa.int64(),  # Along axis 0 of the shard's first array.
        "stop": pa.int64(),
        "dataset": pa.string(),
        "duration_s": pa.float64(),
        "lang": pa.string(),
        "tags": pa.list_(pa.string()),
        "quality": pa.float64(),
        "original_id": pa.string(),
        "parent_id": pa.string(),
        "content": pa.uint64(),  # A hash of the uid's data, the same on each of its rows.
        "meta": pa.string(),  # JSON: what `meta(i)` returns.
    }
)

PARQUET_OPTIONS: dict[str, Any] = {
    "compression": "zstd",
    "use_dictionary": ["dataset", "lang", "reason", "bundle", "part", "split", "placement"],
    "write_statistics": False,
    "write_page_checksum": True,
}


def conform(columns: dict[str, Any], schema: pa.Schema) -> pa.Table:
    """Make a table of `schema`, with nulls in the columns that are not given."""
    length = len(next(iter(columns.values())))
    return pa.table([columns.get(field.name, pa.nulls(length, field.type)) for field in schema], schema=schema)


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table.combine_chunks(), sink, **PARQUET_OPTIONS)
    return bytes(sink.getvalue())


def open_parquet(data: bytes) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)


def from_parquet(data: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    return open_parquet(data).read(columns, use_threads=False)


def to_numpy(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """View a numeric or boolean column that has no nulls. Unlike Arrow's own method, this imports no pandas."""
    if not len(column):
        return np.empty(0, {"float": "float32"}.get(str(column.type), str(column.type)))
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8())).view(np.bool_)
    return np.from_dlpack(array)


def among(column: pa.ChunkedArray, values: Iterable[str]) -> NDArray[np.bool_]:
    """Mark the rows whose value is one of `values`. A large set costs no more than the column does."""
    has_hashes = isinstance(values, Exclusions) and values.hashes
    if isinstance(values, Set) and (has_hashes or len(values) > len(column)):
        return np.fromiter(map(values.__contains__, column.to_pylist()), bool, len(column))

    import pyarrow.compute as pc  # Slow to import, and readers do without it.

    wanted = pa.array(list(values), pa.string())
    found = pc.is_in(column, wanted)
    if isinstance(values, Exclusions) and values and pc.any(pc.match_substring(column, STRETCH_MARK)).as_py():
        found = pc.or_(found, pc.is_in(pc.replace_substring_regex(column, STRETCH, ""), wanted))
    return to_numpy(found)


def values_of(array: pa.Array) -> tuple[pa.Array, NDArray[np.int64]]:
    """Return the values that are not null, out of their lists if they are in any, and the row of each."""
    owners = np.arange(len(array))
    if pa.types.is_list(array.type):
        array, owners = array.flatten(), to_numpy(array.value_parent_indices())
    return array.drop_null(), owners[to_numpy(array.is_valid())]


_NUMBERS = {pa.int32(): np.int32, pa.int64(): np.int64, pa.uint64(): np.uint64, pa.float64(): np.float64}


def table_of(columns: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    """Make a table of Python values. `pa.array` does that too, but first imports pandas, in every worker."""
    arrays = [_column(values, field.type) for values, field in zip(columns, schema, strict=True)]
    return pa.Table.from_arrays(arrays, schema=schema)


def table_of_rows(rows: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    """Make a table of tuples, each with a value for every column of `schema`."""
    return table_of(list(zip(*rows, strict=True)) or [()] * len(schema), schema)


def _column(values: Sequence[Any], dtype: pa.DataType) -> pa.Array:
    validity = None
    if None in values:
        validity = np.packbits([value is not None for value in values], bitorder="little")
    children = None
    if dtype in _NUMBERS:
        buffers: list[Any] = [np.array(values if validity is None else [each or 0 for each in values], _NUMBERS[dtype])]
    elif pa.types.is_boolean(dtype):
        buffers = [np.packbits(np.array(values, bool), bitorder="little")]
    elif pa.types.is_string(dtype):
        buffers = _text_buffers(values)
    elif pa.types.is_list(dtype):
        lists = [value or () for value in values]
        buffers, children = [_offsets(lists)], [_column(list(chain.from_iterable(lists)), dtype.value_type)]
    else:
        return pa.array(values, dtype)
    wrapped = [None if each is None else pa.py_buffer(each) for each in (validity, *buffers)]
    return pa.Array.from_buffers(dtype, len(values), wrapped, children=children)


def _text_buffers(values: Sequence[Any]) -> list[Any]:
    """Return the offsets and bytes of a column of text. A value may also be None, or encoded already."""
    with suppress(TypeError):
        joined = "".join(values)
        if joined.isascii():  # As ids and tags mostly are. Each value is then as long as its bytes.
            return [_offsets(values), joined.encode()]
    texts = [value.encode() if isinstance(value, str) else value or b"" for value in values]
    return [_offsets(texts), b"".join(texts)]


def _offsets(values: Sequence[Sequence[Any]]) -> Any:
    return np.array([0, *accumulate(map(len, values))], np.int32)


def view_array(array: Array, data: bytes | memoryview | mmap) -> NDArray[Any]:
    """View the bytes of a stored `.npy` file as its array, without a copy."""
    return np.ndarray(array.shape, array.dtype, data, NPY_HEADER_BYTES)

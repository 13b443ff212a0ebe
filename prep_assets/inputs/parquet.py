"""Reads the rows of a Parquet manifest, whatever its columns' types, as values that JSON can hold."""

import base64
import math
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from prep_assets.errors import CorruptError, abbreviate
from prep_assets.inputs.json import NOT_A_TIME, START_KEY, Complain, Found

_ROWS_AT_ONCE = 1024
_BUFFER_BYTES = 1 << 20
"""For each column. By default Arrow holds all of the file that it has read."""
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def parquet_records(file: BinaryIO, name: str, complain: Complain) -> Iterator[Found]:
    """Yield each row without its nulls, which in a table made from JSON usually stand for absent keys."""
    with opened_parquet(file, name) as table:
        records = (record for batch in table.iter_batches(_ROWS_AT_ONCE) for record in records_of(batch))
        for number, record in enumerate(records, 1):
            if record is None:
                complain(f"{name}, row {number} is not UTF-8")
            else:
                yield f"{name}, row {number}", record


@contextmanager
def opened_parquet(file: BinaryIO, name: str) -> Iterator[pq.ParquetFile]:
    """Open a file to be read as a stream. A fault that is met while it is open raises `CorruptError`."""
    try:
        table = pq.ParquetFile(file, pre_buffer=False, buffer_size=_BUFFER_BYTES)
        if twice := [column for column, count in Counter(table.schema_arrow.names).items() if count > 1]:
            raise CorruptError(f"{name} has more than one column {abbreviate(twice)}. Remove or rename the others.")
        yield table
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):
            raise
        raise CorruptError(f"{name} is not a readable Parquet file ({error}). Write it again.") from error


def records_of(batch: pa.RecordBatch) -> list[dict[str, Any] | None]:
    """Convert a batch's rows. One whose text is not UTF-8 becomes None."""
    try:
        columns = list(map(_values, batch.columns))
    except UnicodeDecodeError:
        if len(batch) == 1:
            return [None]
        return [record for row in range(len(batch)) for record in records_of(batch.slice(row, 1))]
    names = batch.schema.names
    for place, column in enumerate(batch.columns):
        if START_KEY.fullmatch(names[place]) and pa.types.is_floating(column.type):
            pairs = zip(columns[place], column.is_valid().to_pylist(), strict=True)
            columns[place] = [NOT_A_TIME if value is None and is_given else value for value, is_given in pairs]
    return [
        {key: value for key, value in zip(names, row, strict=True) if value is not None}
        for row in zip(*columns, strict=True)
    ]


def _values(array: pa.Array) -> list[Any]:
    """Convert a column, from the inside out, so that what is nested is read as a column of its own would be."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return _each(lambda value: str(uuid.UUID(bytes=value)), array.storage)
        return _values(array.storage)
    if pa.types.is_dictionary(kind):
        return _values(array.dictionary_decode())
    if pa.types.is_map(kind):
        entries = pa.list_(pa.struct([kind.key_field.with_name("key"), kind.item_field.with_name("value")]))
        maps = _values(array.cast(entries))
        return [None if pairs is None else {str(pair["key"]): pair["value"] for pair in pairs} for pairs in maps]
    if pa.types.is_struct(kind):
        keys, rows = [field.name for field in kind], zip(*map(_values, array.flatten()), strict=True)
        is_valid = array.is_valid().to_pylist()
        return [dict(zip(keys, row, strict=True)) if valid else None for row, valid in zip(rows, is_valid, strict=True)]
    if isinstance(kind, _LISTS):
        items = iter(_values(array.flatten()))
        return _each(lambda length: [next(items) for _ in range(length)], pc.list_value_length(array))
    if pa.types.is_temporal(kind):  # Python's own types hold neither nanoseconds nor every year.
        return _each(partial(_time, kind), array.view(pa.int64() if kind.bit_width == 64 else pa.int32()))
    if pa.types.is_string(kind) or pa.types.is_integer(kind):
        return array.to_pylist()  # type: ignore[no-any-return]
    return _each(_scalar, array.cast(pa.float64()) if pa.types.is_floating(kind) else array)


def _each(convert: Callable[[Any], Any], array: pa.Array) -> list[Any]:
    return [None if value is None else convert(value) for value in array.to_pylist()]


def _scalar(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, bytes):
        try:
            return value.decode()  # Hive and Impala do not mark their strings as such.
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    return value


def _time(kind: pa.DataType, ticks: int) -> float | str:
    """Convert a duration to seconds, and a date or time to ISO 8601. A time with a zone is given in UTC."""
    if pa.types.is_date(kind):
        return str(np.datetime64(ticks if kind.bit_width == 32 else ticks // 86_400_000, "D"))
    digits = _DIGITS[kind.unit]
    if pa.types.is_duration(kind):
        return float(ticks / 10**digits)
    seconds, rest = divmod(ticks, 10**digits)
    fraction = f".{rest * 10 ** (9 - digits):09}".removesuffix("000") if rest else ""
    text = f"{np.datetime64(seconds, 's')}{fraction}"
    if pa.types.is_time(kind):
        return text.partition("T")[2]
    return f"{text}Z" if kind.tz else text

"""A split's index, in two forms: whole columns for random access, or a few row groups for one pass or a few rows."""

import io
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.loading.cache import ReaderCache, derive
from prep_assets.loading.files import OpenFiles
from prep_assets.store import tables
from prep_assets.store.format import Split
from prep_assets.store.hashing import fingerprint
from prep_assets.store.index import shift_shards

_DECODED_BYTES = 64 << 20
_BATCH_ROWS = 1 << 15
_SPAN_COLUMNS = ("shard", "start", "stop")


class ParquetTable:
    """A Parquet file of which nothing but the footer has been decoded. Threads may share it."""

    def __init__(self, data: memoryview) -> None:
        self.data = pa.py_buffer(data)
        file = tables.open_parquet(self.data)
        self.schema = file.schema_arrow
        self.names = tuple(self.schema.names)
        sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
        self.group_starts = [0, *accumulate(sizes)]

    def group_of(self, row: int) -> int:
        return bisect_right(self.group_starts, row) - 1

    def read(self, name: str, group: int) -> pa.Table:
        return tables.open_parquet(self.data).read_row_group(group, [name], use_threads=False)


class DecodedColumns:
    """Keeps decoded columns or tables: `limit` bytes of them and one more. It starts afresh when it is full."""

    def __init__(self, limit: int) -> None:
        self._limit, self._bytes = limit, 0
        self._kept: dict[Hashable, pa.ChunkedArray | pa.Table] = {}

    def get(self, key: Hashable) -> pa.ChunkedArray | pa.Table | None:
        return self._kept.get(key)

    def add(self, key: Hashable, decoded: pa.ChunkedArray | pa.Table) -> pa.ChunkedArray | pa.Table:
        if self._bytes > self._limit:
            self._kept, self._bytes = {}, 0
        self._kept[key] = decoded
        self._bytes += decoded.get_total_buffer_size()
        return decoded


class SplitIndex(ABC):
    """Says where each row of a split lies, and holds the columns that need no shard. Only what is asked is decoded."""

    def __init__(self, files: OpenFiles, split: Split) -> None:
        self._files, self._pieces = files, split.pieces
        self._piece_starts = [0, *accumulate(piece.rows for piece in split.pieces)]
        self._last_opened = 0, ParquetTable(files.read(split.pieces[0].file))
        self.schema, self.names = self._last_opened[1].schema, self._last_opened[1].names
        self._columns: dict[str, pa.ChunkedArray] = {}
        self.next_shard: dict[int, int] = {}
        """For each shard that the rows decoded so far use, the next that they use. Random access leaves it empty."""

    def __len__(self) -> int:
        return self._piece_starts[-1]

    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Yield some columns of every row, in order, a bounded number of rows at a time."""
        self._files.prefetch(piece.file for piece in self._pieces)
        for number, piece in enumerate(self._pieces):
            file = tables.open_parquet(self._table(number).data)
            for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
                yield shift_shards(pa.Table.from_batches([batch]), piece.first_shard)

    def column(self, name: str) -> pa.ChunkedArray:
        """Return a whole column, which is then kept."""
        if name not in self._columns:
            self._columns[name] = self._join(name)
        return self._columns[name]

    @abstractmethod
    def numbers(self, name: str) -> NDArray[Any]:
        """Return a whole numeric column that has no nulls."""

    @abstractmethod
    def cell(self, name: str, row: int) -> Any: ...

    @abstractmethod
    def span(self, row: int) -> tuple[int, int, int]:
        """Return a row's `shard`, `start` and `stop`."""

    def spans(self, rows: Sequence[int]) -> Iterator[tuple[int, int, int]]:
        return map(self.span, rows)

    @abstractmethod
    def place(self, row: int) -> tuple[int, int]:
        """Return a row's shard, and which of that shard's rows it is."""

    @abstractmethod
    def _join(self, name: str) -> pa.ChunkedArray:
        """Decode a whole column."""

    def _table(self, number: int) -> ParquetTable:
        last, table = self._last_opened
        if number != last:
            table = ParquetTable(self._files.read(self._pieces[number].file))
            self._last_opened = number, table
        return table


class SharedIndex(SplitIndex):
    """Holds whole columns. With a `cache` they are unpacked into it and mapped, so that a machine has one copy."""

    def __init__(self, files: OpenFiles, split: Split, cache: ReaderCache | None) -> None:
        super().__init__(files, split)
        self._cache, self._identity = cache, fingerprint(split.pieces)
        self._numbers: dict[str, NDArray[Any]] = {}
        # Decoded now, so that forked workers share them even if they are not in the cache.
        self._shard, self._start, self._stop = map(self.numbers, _SPAN_COLUMNS)

    def numbers(self, name: str) -> NDArray[Any]:
        if name not in self._numbers:
            dtype = tables.to_numpy(pa.chunked_array([], self.schema.field(name).type)).dtype

            def chunks() -> Iterator[bytes]:
                return (np.asarray(tables.to_numpy(rows[name]), dtype).tobytes() for rows in self.batches([name]))

            self._numbers[name] = np.frombuffer(derive(self._cache, (self._identity, "numbers", name), chunks), dtype)
        return self._numbers[name]

    def cell(self, name: str, row: int) -> Any:
        return self.column(name)[row].as_py()

    def span(self, row: int) -> tuple[int, int, int]:
        return self._shard.item(row), self._start.item(row), self._stop.item(row)

    def spans(self, rows: Sequence[int]) -> Iterator[tuple[int, int, int]]:
        chosen = np.array(rows)
        return zip(self._shard[chosen].tolist(), self._start[chosen].tolist(), self._stop[chosen].tolist(), strict=True)

    def place(self, row: int) -> tuple[int, int]:
        return self._shard.item(row), self.numbers("row").item(row)

    def _join(self, name: str) -> pa.ChunkedArray:
        def chunks() -> Iterator[bytes]:
            sink = io.BytesIO()
            with pa.ipc.new_stream(sink, pa.schema([self.schema.field(name)])) as writer:
                for rows in self.batches([name]):
                    writer.write_table(rows)
                    yield sink.getvalue()
                    sink.seek(0)
                    sink.truncate()
            yield sink.getvalue()

        data = derive(self._cache, (self._identity, "column", name), chunks)
        return pa.ipc.open_stream(pa.py_buffer(data)).read_all()[name]


class LazyIndex(SplitIndex):
    """Decodes a row group at a time, and keeps few. It writes nothing to disk."""

    def __init__(self, files: OpenFiles, split: Split) -> None:
        super().__init__(files, split)
        self._group_starts: dict[int, list[int]] = {}
        self._groups = DecodedColumns(_DECODED_BYTES)
        self._last_integers: dict[str, tuple[NDArray[Any], int]] = {}

    def numbers(self, name: str) -> NDArray[Any]:
        return _as_numpy(self.column(name))

    def cell(self, name: str, row: int) -> Any:
        column, first = self._rows_around(name, row)
        return column[row - first].as_py()

    def span(self, row: int) -> tuple[int, int, int]:
        return self._integer("shard", row), self._integer("start", row), self._integer("stop", row)

    def place(self, row: int) -> tuple[int, int]:
        return self._integer("shard", row), self._integer("row", row)

    def _join(self, name: str) -> pa.ChunkedArray:
        dtype = self.schema.field(name).type
        column = pa.chunked_array([chunk for rows in self.batches([name]) for chunk in rows[name].chunks], dtype)
        if pa.types.is_primitive(dtype) and column.num_chunks > 1:
            column = pa.chunked_array([column.combine_chunks()])
        if name == "shard":
            self._note_shards(column)
        return column

    def _integer(self, name: str, row: int) -> int:
        """Return a cell of an integer column, with no search if it lies in the row group that was used last."""
        last = self._last_integers.get(name)
        if last is None or not 0 <= row - last[1] < len(last[0]):
            column, first = self._rows_around(name, row)
            last = self._last_integers[name] = _as_numpy(column), first
        return int(last[0].item(row - last[1]))

    def _rows_around(self, name: str, row: int) -> tuple[pa.ChunkedArray, int]:
        """Return a stretch of a column that holds `row`, and the row at which it starts."""
        if not 0 <= row < len(self):
            raise IndexError(f"There is no row {row} among {len(self):,}.")
        if name in self._columns:
            return self._columns[name], 0
        number = bisect_right(self._piece_starts, row) - 1
        if number not in self._group_starts:
            first = self._piece_starts[number]
            self._group_starts[number] = [first + start for start in self._table(number).group_starts]
        group = bisect_right(self._group_starts[number], row) - 1
        if (column := self._groups.get((name, number, group))) is None:
            rows = shift_shards(self._table(number).read(name, group), self._pieces[number].first_shard)
            column = self._groups.add((name, number, group), rows[name])
            if name == "shard":
                self._note_shards(column)
        return column, self._group_starts[number][group]

    def _note_shards(self, shards: pa.ChunkedArray) -> None:
        self.next_shard.update(pairwise(np.unique(_as_numpy(shards)).tolist()))


def places_by_shard(rows: pa.Table) -> dict[int, NDArray[np.intp]]:
    """Group one or more rows of an index by their shard, in ascending order. Give each group's places in `rows`."""
    shards = tables.to_numpy(rows["shard"])
    order = np.argsort(shards, kind="stable")
    numbers, starts = np.unique(shards[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(order, starts[1:]), strict=True))


def _as_numpy(column: pa.ChunkedArray) -> NDArray[Any]:
    return tables.to_numpy(column.chunk(0) if column.num_chunks == 1 else column)

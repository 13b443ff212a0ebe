"""One split of a release as it is stored: its index in arrays, its shards mapped and its metadata decoded on demand."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets import tables
from prep_assets.format import Contents
from prep_assets.hashing import NPY_HEADER_BYTES
from prep_assets.inputs.json import loads
from prep_assets.kinds import kind_named
from prep_assets.loading.cache import Cache
from prep_assets.loading.files import OpenFiles
from prep_assets.store import Store

_DECODED_BYTES = 64 << 20


class StoredSplit:
    """`sequential` suits one pass over the split: few shards stay open, each is checked, and the next is read ahead.

    Without a `cache`, nothing from S3 is written to disk.
    """

    def __init__(
        self, store: Store, contents: Contents, split: str, *, sequential: bool = False, cache: Cache | None = None
    ) -> None:
        self._shards, self._main = contents.shards, kind_named(contents.kind).arrays_stored[0]
        self._files = OpenFiles(store, cache, sequential)
        self._index = _Table(self._files.read(contents.splits[split].index))
        self.column_names = self._index.names
        self._columns: dict[str, pa.ChunkedArray] = {}
        self._bytes: dict[int, tuple[memoryview, int]] = {}
        self._metas: dict[tuple[int, int], pa.ChunkedArray] = {}
        self._meta_bytes, self._meta_limit = 0, 0 if sequential else _DECODED_BYTES
        # Decoded now, so that forked workers share them.
        self._shard, self._start, self._stop = map(self.numbers, ("shard", "start", "stop"))
        self._following = dict(pairwise(np.unique(self._shard).tolist())) if sequential else {}

    def __len__(self) -> int:
        return len(self._shard)

    def column(self, name: str) -> pa.ChunkedArray:
        if name not in self._columns:
            column = tables.open_parquet(self._index.data).read([name], use_threads=False)[name]
            is_numeric = pa.types.is_primitive(column.type)
            self._columns[name] = pa.chunked_array([column.combine_chunks()]) if is_numeric else column
        return self._columns[name]

    def numbers(self, name: str) -> NDArray[Any]:
        column = self.column(name)
        return tables.numbers(column.chunk(0) if column.num_chunks == 1 else column)

    def array(self, row: int, name: str | None = None) -> NDArray[Any]:
        whole = self.whole(self._shard.item(row), name)
        if name in (None, self._main):
            return whole[self._start.item(row) : self._stop.item(row)]
        return whole[self._cell(f"{name}_start", row) : self._cell(f"{name}_stop", row)]

    def raw(self, rows: Sequence[int]) -> list[memoryview]:
        chosen, found = np.array(rows), []
        spans = (column[chosen].tolist() for column in (self._shard, self._start, self._stop))
        for shard, start, stop in zip(*spans, strict=True):
            data, step = self._bytes.get(shard) or self._bytes_of(shard)
            found.append(data[start * step : stop * step])
        return found

    def _bytes_of(self, shard: int) -> tuple[memoryview, int]:
        """A shard's first array, and the bytes in each step along it."""
        whole = self.whole(shard)
        found = whole.reshape(-1).view(np.uint8).data, whole.strides[0]
        if self._files.keeps_all(len(self._shards)):
            self._bytes[shard] = found
        return found

    def whole(self, shard: int, name: str | None = None) -> NDArray[Any]:
        array = self._shards[shard].arrays[name or self._main]
        whole = self._files.get(array.file, lambda data: np.ndarray(array.shape, array.dtype, data, NPY_HEADER_BYTES))
        if (following := self._following.pop(shard, None)) is not None:
            self._files.read_ahead(self._shards[following].arrays[self._main].file)
        return whole

    def meta(self, row: int) -> dict[str, Any]:
        """What the shard holds for the row, and the columns that the index stage added."""
        shard, place = self._shard.item(row), self._cell("row", row)
        rows = self._files.get(self._shards[shard].rows, _Table)
        group = bisect_right(rows.group_starts, place) - 1
        if (metas := self._metas.get((shard, group))) is None:
            metas = tables.open_parquet(rows.data).read_row_group(group, ["meta"], use_threads=False)["meta"]
            if self._meta_bytes >= self._meta_limit:
                self._metas, self._meta_bytes = {}, 0
            self._metas[shard, group] = metas
            self._meta_bytes += metas.get_total_buffer_size()
        meta: dict[str, Any] = loads(metas[place - rows.group_starts[group]].as_py() or "{}")
        for name in self.column_names:
            if name not in rows.names and name not in ("shard", "row"):
                meta[name] = self._cell(name, row)
        return meta

    def _cell(self, name: str, row: int) -> Any:
        return self.column(name)[row].as_py()


class _Table:
    """A Parquet file of which nothing but the footer has been decoded."""

    def __init__(self, data: memoryview) -> None:
        self.data = pa.py_buffer(data)
        file = tables.open_parquet(self.data)
        self.names = dict.fromkeys(file.schema_arrow.names).keys()
        sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
        self.group_starts = [0, *accumulate(sizes)]

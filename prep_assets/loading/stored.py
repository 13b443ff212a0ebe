"""One split of a release as it is stored: its index in arrays, its shards mapped and its metadata decoded on demand."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets import tables
from prep_assets.errors import CorruptError, MissingError
from prep_assets.format import Contents
from prep_assets.hashing import NPY_HEADER_BYTES
from prep_assets.inputs.json import loads
from prep_assets.kinds import kind_named
from prep_assets.store import Store


class StoredSplit:
    """`sequential` suits one pass over the split: few shards stay open, and each is checked against its hash."""

    def __init__(self, store: Store, contents: Contents, split: str, *, sequential: bool = False) -> None:
        self._store, self._contents, self._sequential = store, contents, sequential
        self._index = store.table(contents.splits[split].index)
        self._main = kind_named(contents.kind).arrays_stored[0]
        self._numbers = lru_cache(None)(lambda name: tables.numbers(self._index[name]))
        self._open = lru_cache(2 if sequential else 128)(self._open_array)
        self._metas = lru_cache(2 if sequential else 128)(self._read_metas)
        stored = tables.open_parquet(store.get(contents.shards[0].rows)).schema_arrow.names
        self._added = [name for name in self._index.column_names if name not in (*stored, "shard", "row")]

    def __len__(self) -> int:
        return len(self._index)

    def column(self, name: str) -> pa.ChunkedArray:
        return self._index[name]

    def array(self, row: int, name: str | None = None) -> NDArray[Any]:
        prefix = "" if name in (None, self._main) else f"{name}_"
        whole = self.whole(int(self._numbers("shard")[row]), name)
        return whole[self._numbers(f"{prefix}start")[row] : self._numbers(f"{prefix}stop")[row]]

    def whole(self, shard: int, name: str | None = None) -> NDArray[Any]:
        return self._open(shard, name or self._main)

    def meta(self, row: int) -> dict[str, Any]:
        meta: dict[str, Any] = loads(
            self._metas(int(self._numbers("shard")[row]))[self._numbers("row")[row]].as_py() or "{}"
        )
        return meta | {name: self._index[name][row].as_py() for name in self._added}

    def _read_metas(self, shard: int) -> pa.ChunkedArray:
        return self._store.table(self._contents.shards[shard].rows, ["meta"])["meta"]

    def _open_array(self, shard: int, name: str) -> NDArray[Any]:
        array = self._contents.shards[shard].arrays[name]
        location = self._store.root / array.file.path
        if location.remote or self._sequential:
            return np.ndarray(array.shape, array.dtype, self._store.get(array.file), NPY_HEADER_BYTES)
        if (found := location.stat()) is None:
            raise MissingError(f"{location} is missing. Run `prep-assets verify --repair`.")
        if found.size != array.file.size:
            raise CorruptError(f"{location} is cut short. Run `prep-assets verify --repair`.")
        return np.asarray(np.load(str(location), mmap_mode="r"))

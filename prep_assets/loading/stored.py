"""One split of a release as it is stored: its shards mapped, and its index and metadata decoded on demand."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.inputs.json import loads
from prep_assets.kinds import kind_named
from prep_assets.loading.cache import Chunks, ReaderCache, derive
from prep_assets.loading.files import OpenFiles
from prep_assets.loading.index import LazyIndex, SharedIndex, SplitIndex
from prep_assets.loading.metadata import Metadata, Names
from prep_assets.store import Store
from prep_assets.store.format import Contents
from prep_assets.store.hashing import NPY_HEADER_BYTES, fingerprint
from prep_assets.store.index import SCORES, added_columns
from prep_assets.store.tables import view_array

_SMALL_ROWS = 250_000
"""Up to this many rows, each process keeps its own copy of the index's columns, and writes nothing."""
_FEW_ROWS = 10_000
"""Up to this many rows, each process makes its own passes over the metadata, and writes nothing."""


class StoredSplit:
    """Reads a split's rows. A `cache` suits random access to all of them. Without one, nothing is written to disk.

    `sequential` suits one pass over the split: few shards stay open, each is checked, and the next is read ahead.
    `taken_down` is what `taken_down_rows` gave. Those rows keep their numbers here, and a `View` leaves them out.
    """

    def __init__(
        self,
        store: Store,
        contents: Contents,
        split: str,
        *,
        sequential: bool = False,
        cache: ReaderCache | None = None,
        taken_down: Mapping[int, NDArray[np.int64]] = {},
    ) -> None:
        self.shards, self._main = contents.shards, kind_named(contents.kind).arrays_stored[0]
        self.files, self._cache = OpenFiles(store, cache, sequential), cache
        listed = contents.splits[split]
        self.index: SplitIndex
        if cache:
            self.index = SharedIndex(self.files, listed, cache if listed.rows > _SMALL_ROWS else None)
        else:
            self.index = LazyIndex(self.files, listed)
        self._pieces, self.column_names = listed.pieces, self.index.names
        self._metadata = Metadata(self.files, self.shards, cache, sequential)
        self._added_columns: dict[Names, list[str]] = {}
        self._mapped: dict[int, tuple[memoryview, int]] = {}
        """If every shard may stay mapped: for each, the bytes of its first array, and the bytes in a frame of that."""
        self._opened: dict[int, tuple[str, int]] = {}
        """Otherwise: for each that has been opened, and so checked, that array's path and the bytes in a frame."""
        self._next_shard = self.index.next_shard if sequential else {}
        self.taken_down = self._rows_at(taken_down)

    def _rows_at(self, places: Mapping[int, NDArray[np.int64]]) -> NDArray[np.int64]:
        """Turn row numbers within shards into row numbers in the split, in ascending order."""
        if not places:
            return np.empty(0, np.int64)
        shards = self.numbers("shard")
        near = np.flatnonzero(np.isin(shards, list(places)))
        wanted = np.concatenate([(shard << 32) + rows for shard, rows in places.items()])
        return near[np.isin((shards[near].astype(np.int64) << 32) + self.numbers("row")[near], wanted)]

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: str) -> pa.ChunkedArray:
        return self.index.column(name)

    def numbers(self, name: str) -> NDArray[Any]:
        return self.index.numbers(name)

    def cell(self, name: str, row: int) -> Any:
        return self.index.cell(name, row)

    def fields(self, names: Sequence[str]) -> Iterator[pa.Table]:
        from prep_assets.loading.fields import scan_fields  # Slow to import, and most readers do without it.

        return scan_fields(self, names)

    def derived(self, key: str, make: Chunks, *, is_costly: bool = True) -> memoryview:
        """Return what `make` yields, joined. `is_costly` says that it takes a pass over the metadata."""
        is_shared = len(self) > (_FEW_ROWS if is_costly else _SMALL_ROWS)
        return derive(self._cache if is_shared else None, (self._identity, key), make)

    @cached_property
    def _identity(self) -> str:
        """Covers the shards too, since an index can stay the same while their metadata changes."""
        return fingerprint([self._pieces, [(shard.bundle, shard.part, shard.rows) for shard in self.shards]])

    def array(self, row: int, name: str | None = None) -> NDArray[Any]:
        shard, start, stop = self.index.span(row)
        if name not in (None, self._main):
            start, stop = self.cell(f"{name}_start", row), self.cell(f"{name}_stop", row)
        return self.whole(shard, name)[start:stop]

    def raw(self, rows: Sequence[int]) -> list[memoryview]:
        if not self.files.keeps_all(len(self.shards)):
            return self._raw_of_many_shards(list(self.index.spans(rows)))
        found = []
        for shard, start, stop in self.index.spans(rows):
            data, step = self._mapped.get(shard) or self._mapped.setdefault(shard, self._bytes_of(shard))
            found.append(data[start * step : stop * step])
        return found

    def _raw_of_many_shards(self, spans: Sequence[tuple[int, int, int]]) -> list[memoryview]:
        """Copy the spans of shards that are seldom read, all at once, and map the others."""
        wanted = {}
        for number, (shard, start, stop) in enumerate(spans):
            if shard in self._opened:
                path, step = self._opened[shard]
                wanted[number] = path, NPY_HEADER_BYTES + start * step, (stop - start) * step
        copies = self.files.copy_if_seldom_used(wanted)
        return [copies[number] if number in copies else self._map_span(*span) for number, span in enumerate(spans)]

    def _map_span(self, shard: int, start: int, stop: int) -> memoryview:
        data, step = self._bytes_of(shard)
        self._opened[shard] = self.shards[shard].arrays[self._main].file.path, step
        return data[start * step : stop * step]

    def _bytes_of(self, shard: int) -> tuple[memoryview, int]:
        """Return the bytes of a shard's first array, and the bytes in a frame of that."""
        whole = self.whole(shard)
        return whole.reshape(-1).view(np.uint8).data, whole.strides[0]

    def whole(self, shard: int, name: str | None = None) -> NDArray[Any]:
        array = self.shards[shard].arrays[name or self._main]
        whole = self.files.get(array.file, lambda data: view_array(array, data))
        if (following := self._next_shard.pop(shard, None)) is not None:
            self.files.read_ahead(self.shards[following].arrays[self._main].file)
        return whole

    def meta(self, row: int) -> dict[str, Any]:
        """Return what the shard holds for the row, and the columns and scores that the index stage added."""
        return self._completed(row, *self._metadata.read(*self.index.place(row)))

    def metas(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        found = self._metadata.read_many(list(map(self.index.place, rows)))
        return [self._completed(row, *each) for row, each in zip(rows, found, strict=True)]

    def _completed(self, row: int, text: str | bytes | None, names: Names) -> dict[str, Any]:
        meta: dict[str, Any] = loads(text or "{}")
        if names not in self._added_columns:
            self._added_columns[names] = added_columns(self.column_names, names)
        for name in self._added_columns[names]:
            meta[name] = self.cell(name, row)
        if SCORES in self.column_names:
            meta |= loads(self.cell(SCORES, row) or "{}")
        return meta

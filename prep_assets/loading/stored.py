"""One split of a release as it is stored: its shards mapped, and its index and metadata decoded on demand."""

import os
import struct
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from prep_assets.errors import CorruptError
from prep_assets.inputs.json import dumps, loads
from prep_assets.kinds import kind_named
from prep_assets.loading.cache import CacheEntry, Chunks, ReaderCache, checksum_seed, derive, name_for, touch
from prep_assets.loading.files import OpenFiles
from prep_assets.loading.index import DecodedColumns, LazyIndex, ParquetTable, SharedIndex, SplitIndex
from prep_assets.store import Store, tables
from prep_assets.store.format import Contents, Shard
from prep_assets.store.hashing import NPY_HEADER_BYTES, fingerprint
from prep_assets.store.index import SCORES, added_columns

Names = tuple[str, ...]

_SMALL_ROWS = 250_000
"""Up to this many rows, each process keeps its own copy of the index's columns, and writes nothing."""
_FEW_ROWS = 10_000
"""Up to this many rows, each process makes its own passes over the metadata, and writes nothing."""
_DECODED_BYTES = 64 << 20
_DECODINGS = 5
"""Unpacking a shard costs about as much as decoding it this many times. A first batch reads each shard less often."""
_SPARE_S = 3600
"""Metadata evicts no file used this recently. If it did, a split larger than the cache would rewrite it endlessly."""
_RETRY_S = 60
_LOCATOR = struct.Struct("<QQQ")
"""A record's offset, length and checksum. A file of records starts with one of these for each."""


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
        self._metadata = _Metadata(self.files, self.shards, cache, sequential)
        self._added_columns: dict[Names, list[str]] = {}
        self._mapped: dict[int, tuple[memoryview, int]] = {}
        """For each shard that may stay mapped, the bytes of its first array, and the bytes in a frame of that."""
        self._frame_bytes: dict[int, int] = {}
        """The bytes in a frame, for each other shard that has been opened."""
        self._next_shard = self.index.next_shard if sequential else {}
        self.taken_down = self.rows_at(taken_down)

    def rows_at(self, places: Mapping[int, NDArray[np.int64]]) -> NDArray[np.int64]:
        """Return the ascending numbers of the split's rows that are, by shard, these rows of that shard."""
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
        found = []
        for shard, start, stop in self.index.spans(rows):
            if mapped := self._mapped.get(shard):
                data, step = mapped
                found.append(data[start * step : stop * step])
            else:
                found.append(self._read_span(shard, start, stop))
        return found

    def _read_span(self, shard: int, start: int, stop: int) -> memoryview:
        """Return the bytes of a span of a shard's first array."""
        if step := self._frame_bytes.get(shard):
            file = self.shards[shard].arrays[self._main].file
            copied = self.files.read_if_seldom_used(file, NPY_HEADER_BYTES + start * step, (stop - start) * step)
            if copied is not None:
                return copied
        whole = self.whole(shard)
        data, step = whole.reshape(-1).view(np.uint8).data, whole.strides[0]
        if self.files.keeps_all(len(self.shards)):
            self._mapped[shard] = data, step
        else:
            self._frame_bytes[shard] = step
        return data[start * step : stop * step]

    def whole(self, shard: int, name: str | None = None) -> NDArray[Any]:
        array = self.shards[shard].arrays[name or self._main]
        whole = self.files.get(array.file, lambda data: np.ndarray(array.shape, array.dtype, data, NPY_HEADER_BYTES))
        if (following := self._next_shard.pop(shard, None)) is not None:
            self.files.read_ahead(self.shards[following].arrays[self._main].file)
        return whole

    def meta(self, row: int) -> dict[str, Any]:
        """Return what the shard holds for the row, and the columns and scores that the index stage added."""
        text, names = self._metadata.read(*self.index.place(row))
        meta: dict[str, Any] = loads(text or "{}")
        if names not in self._added_columns:
            self._added_columns[names] = added_columns(self.column_names, names)
        for name in self._added_columns[names]:
            meta[name] = self.cell(name, row)
        if SCORES in self.column_names:
            meta |= loads(self.cell(SCORES, row) or "{}")
        return meta


class _Metadata:
    """The JSON that shards hold for their rows, decoded into memory a row group at a time.

    A shard that keeps falling out of that memory is unpacked into the cache as a file of records: the names of the
    shard's columns, and then each row's JSON. A random row is then read without its neighbours.
    """

    def __init__(self, files: OpenFiles, shards: list[Shard], cache: ReaderCache | None, sequential: bool) -> None:
        self._files, self._shards, self._cache = files, shards, cache
        self._groups = DecodedColumns(0 if sequential else _DECODED_BYTES)
        self._decodings = Counter[int]()
        self._unpacked: dict[int, tuple[str, Names]] = {}
        """For each shard that is read from the cache, its entry's name and the names of its columns."""
        self._distinct_names: dict[Names, Names] = {}
        self._retry_at = 0.0

    def read(self, shard: int, place: int) -> tuple[str | bytes | None, Names]:
        """Return a row's JSON, and the names of the columns that its shard has."""
        if self._cache and self._is_due(self._cache, shard):
            found = self._look_up(self._cache, shard, place)
            if found:
                return found
        table = self._files.get(self._shards[shard].rows, ParquetTable)
        group = table.group_of(place)
        if (metas := self._groups.get((shard, group))) is None:
            metas = self._groups.add((shard, group), table.read("meta", group)["meta"])
            self._decodings[shard] += 1
        return metas[place - table.group_starts[group]].as_py(), table.names

    def _is_due(self, cache: ReaderCache, shard: int) -> bool:
        """Return whether a shard has an unpacked copy, or should get one."""
        if shard in self._unpacked or (self._groups.has_overflowed and self._decodings[shard] >= _DECODINGS):
            return True
        return shard not in self._decodings and os.path.exists(cache.path(self._entry_name(shard)))

    def _entry_name(self, shard: int) -> str:
        return name_for(("meta", self._shards[shard].rows.hash))

    def _look_up(self, cache: ReaderCache, shard: int, place: int) -> tuple[bytes, Names] | None:
        if shard not in self._unpacked:
            name = self._entry_name(shard)
            if (header := self._record(cache, name, shard, 0)) is None:
                return None
            touch(cache.path(name))
            columns = tuple(loads(header))
            self._unpacked[shard] = name, self._distinct_names.setdefault(columns, columns)
        name, columns = self._unpacked[shard]
        record = self._record(cache, name, shard, 1 + place)
        return None if record is None else (record, columns)

    def _record(self, cache: ReaderCache, name: str, shard: int, number: int) -> bytes | None:
        """Read a record, unpacking the shard if need be. Return None if the cache cannot hold it."""
        record = _read_record(cache.path(name), checksum_seed(name), number)
        if record is not None or time.monotonic() < self._retry_at:
            return record
        seed = checksum_seed(name)
        entry = CacheEntry(name, partial(self._pack, shard, seed), partial(_record_in, seed, number), spare_s=_SPARE_S)
        if (data := cache.try_map(entry)) is None:
            self._retry_at = time.monotonic() + _RETRY_S
            return None
        return _record_in(seed, number, data)

    def _pack(self, shard: int, seed: int) -> Iterator[bytes]:
        file = tables.open_parquet(pa.py_buffer(self._files.read(self._shards[shard].rows)))
        metas = file.read(["meta"], use_threads=False)["meta"].to_pylist()
        records = [dumps(file.schema_arrow.names), *((meta or "").encode() for meta in metas)]
        offsets = accumulate(map(len, records), initial=len(records) * _LOCATOR.size)
        locators = [
            _LOCATOR.pack(offset, len(record), xxhash.xxh3_64_intdigest(record, seed + number))
            for number, (record, offset) in enumerate(zip(records, offsets, strict=False))
        ]
        yield b"".join([*locators, *records])


def _record_in(seed: int, number: int, data: memoryview) -> bytes:
    """Take a record from a mapped file, and check it."""
    if (number + 1) * _LOCATOR.size <= len(data):
        offset, length, checksum = _LOCATOR.unpack_from(data, number * _LOCATOR.size)
        record = bytes(data[offset : offset + length])
        if xxhash.xxh3_64_intdigest(record, seed + number) == checksum:
            return record
    raise CorruptError("Metadata in the cache is damaged. Choose a `cache_dir` on another disk.")


def _read_record(path: str, seed: int, number: int) -> bytes | None:
    """Read a record, keeping no descriptor or mapping: a release may have more shards than a process may of those."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            offset, length, checksum = _LOCATOR.unpack(os.pread(descriptor, _LOCATOR.size, number * _LOCATOR.size))
            if offset + length > os.lseek(descriptor, 0, os.SEEK_END):
                return None
            record = os.pread(descriptor, length, offset)
        finally:
            os.close(descriptor)
    except (OSError, struct.error):
        return None
    return record if xxhash.xxh3_64_intdigest(record, seed + number) == checksum else None

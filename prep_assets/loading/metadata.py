"""The JSON that shards hold for their rows: decoded into memory or, if that keeps overflowing, read from the cache."""

import os
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from prep_assets.errors import CorruptError
from prep_assets.inputs.json import dumps, loads
from prep_assets.loading.cache import CacheEntry, ReaderCache, checksum_seed, name_for
from prep_assets.loading.files import OpenFiles
from prep_assets.loading.index import DecodedColumns, ParquetTable
from prep_assets.loading.record_file import RecordFile, pack
from prep_assets.loading.scattered import read_ranges
from prep_assets.store import tables
from prep_assets.store.format import Shard

Names = tuple[str, ...]
Found = tuple[str | bytes | None, Names]
"""A row's JSON, and the names of the columns that its shard has."""

_DECODED_BYTES = 64 << 20
_REPEATS = 5
"""Decoding this many row groups that had been decoded before shows that the rows in use do not fit in memory."""
_SPARE_S = 3600
"""Metadata evicts no file used this recently. If it did, a split larger than the cache would rewrite it endlessly."""
_RETRY_S = 60


class _Unpacked(NamedTuple):
    file: RecordFile
    """The names of the shard's columns, and then each row's JSON."""
    names: Names


class Metadata:
    """Reads a row by its shard and its place in that shard.

    Shards are decoded a row group at a time, which suits a small split, a few rows, or one pass in order. Once groups
    fall out of memory and are wanted again, each shard that is read is unpacked into the cache, where a random row is
    read with few of its neighbours.
    """

    def __init__(self, files: OpenFiles, shards: list[Shard], cache: ReaderCache | None, sequential: bool) -> None:
        self._files, self._shards, self._cache = files, shards, cache
        self._groups = DecodedColumns(0 if sequential else _DECODED_BYTES)
        self._decoded: dict[int, set[int]] = {}
        """By shard, the row groups that have ever been decoded."""
        self._repeats = 0
        self._unpacked: dict[int, _Unpacked] = {}
        self._distinct_names: dict[Names, Names] = {}
        self._retry_at = 0.0

    def read(self, shard: int, place: int) -> Found:
        found = self._read_unpacked([(shard, place)])[0] if shard in self._unpacked else None
        return found or self._unpack(shard, place) or self._decode(shard, place)

    def read_many(self, places: Sequence[tuple[int, int]]) -> list[Found]:
        """Read several rows, asking the disk for all those of unpacked shards at once."""
        unpacked = [each for each in places if each[0] in self._unpacked]
        found = dict(zip(unpacked, self._read_unpacked(unpacked), strict=True))
        return [found.get(each) or self.read(*each) for each in places]

    def _read_unpacked(self, places: Sequence[tuple[int, int]]) -> list[Found | None]:
        """Read rows of shards that were unpacked. A row is None if its file has been evicted or damaged since."""
        wanted = [(*self._unpacked[shard], 1 + place) for shard, place in places]
        blocks = read_ranges([file.range_of(number) for file, _, number in wanted])
        found: list[Found | None] = []
        for (file, names, number), block in zip(wanted, blocks, strict=True):
            try:
                found.append((file.from_block(number, block or b""), names))
            except CorruptError:
                found.append(None)
        return found

    def _unpack(self, shard: int, place: int) -> Found | None:
        """Open a shard's unpacked copy, making it if that is due, and read a row. Return None if it gets no copy."""
        is_due = self._repeats >= _REPEATS and time.monotonic() >= self._retry_at
        if not self._cache or (shard in self._decoded and not is_due):
            return None
        name = name_for(("meta blocks", self._shards[shard].rows.hash))
        path, seed = self._cache.path(name), checksum_seed(name)
        if not (is_due or os.path.exists(path)):
            return None

        def opened(data: memoryview) -> tuple[RecordFile, bytes, bytes]:
            file = RecordFile(path, seed, data)
            return file, file.from_whole(0, data), file.from_whole(1 + place, data)

        data = self._cache.try_map(CacheEntry(name, partial(self._pack, shard, seed), opened, spare_s=_SPARE_S))
        if data is None:
            self._retry_at = time.monotonic() + _RETRY_S
            return None
        file, header, record = opened(data)
        names = tuple(loads(header))
        self._unpacked[shard] = _Unpacked(file, self._distinct_names.setdefault(names, names))
        return record, names

    def _pack(self, shard: int, seed: int) -> Iterator[bytes]:
        file = tables.open_parquet(pa.py_buffer(self._files.read(self._shards[shard].rows)))
        metas = file.read(["meta"], use_threads=False)["meta"].to_pylist()
        yield pack([dumps(file.schema_arrow.names), *((meta or "").encode() for meta in metas)], seed)

    def _decode(self, shard: int, place: int) -> Found:
        table = self._files.get(self._shards[shard].rows, ParquetTable)
        group = table.group_of(place)
        if (metas := self._groups.get((shard, group))) is None:
            metas = self._groups.add((shard, group), table.read("meta", group)["meta"])
            decoded = self._decoded.setdefault(shard, set())
            self._repeats += group in decoded
            decoded.add(group)
        return metas[place - table.group_starts[group]].as_py(), table.names

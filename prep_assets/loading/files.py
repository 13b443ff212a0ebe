"""The files of a release that one process has open: mapped from disk or from the cache, or else held in memory."""

import os
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from prep_assets.backends import LocalLocation
from prep_assets.backends.local import map_os_errors
from prep_assets.errors import ConfigError, CorruptError
from prep_assets.loading.cache import CacheEntry, ReaderCache, map_file
from prep_assets.loading.scattered import Range, read_ranges
from prep_assets.store import Store
from prep_assets.store.format import File
from prep_assets.store.hashing import file_digest

T = TypeVar("T")

_MAX_MAPPINGS = 8192
"""Linux allows a process 65,530, and a trainer opens several splits."""
_FILES_PER_SHARD = 3
"""In one pass over a split, and for files in memory: enough for one shard."""
_RECENT_FILES = 256
_SELDOM = 2
"""A file is worth mapping once it has been read more often than this, before `_RECENT_FILES` others were."""
_DOWNLOAD_CHUNK_BYTES = 16 << 20


class OpenFiles:
    """Keeps recently used files open. It holds no descriptor or lock, so a forked worker can use its parent's."""

    def __init__(self, store: Store, cache: ReaderCache | None, sequential: bool) -> None:
        self._store, self._sequential = store, sequential
        self.cache = cache if store.root.remote else None
        """The cache, if files are fetched into it."""
        self._limit = _FILES_PER_SHARD if sequential or (store.root.remote and not cache) else _MAX_MAPPINGS
        self._ahead: dict[File, Future[memoryview]] = {}
        self._open: OrderedDict[File, Any] = OrderedDict()
        self._checked: set[File] = set()
        self._unswept_bytes = 0
        self._folder = None if sequential or store.root.remote else str(store.root)
        self._recent_reads: dict[str, int] = {}

    def get(self, file: File, decode: Callable[[memoryview], T]) -> T:
        """Return what `decode` makes of a file, kept for as long as the file stays open."""
        found: T | None = self._open.pop(file, None)
        if found is None:
            with suppress(KeyError):  # Threads may share this object.
                while len(self._open) >= self._limit:
                    self._open.popitem(last=False)
            found = decode(self._ahead.pop(file).result() if file in self._ahead else self.read(file))
            self._sweep(file.size)
        self._open[file] = found
        return found

    def keeps_all(self, count: int) -> bool:
        """Return whether this many files may stay mapped for good."""
        return not self.cache and count <= self._limit

    def copy_if_seldom_used(self, ranges: Mapping[T, Range]) -> dict[T, memoryview]:
        """Copy ranges of a store on disk, by paths within it. Mapping a file for one read would cost far more.

        A range is left out if its file has been read often lately, or has a fault, which mapping it meets and names.
        """
        if self._folder is None:
            return {}
        seldom = {}
        for key, (path, offset, length) in ranges.items():
            if len(self._recent_reads) > _RECENT_FILES:
                self._recent_reads.clear()
            reads = self._recent_reads[path] = self._recent_reads.get(path, 0) + 1
            if reads <= _SELDOM:
                seldom[key] = f"{self._folder}/{path}", offset, length
        copies = zip(seldom, read_ranges(list(seldom.values())), strict=True)
        return {key: memoryview(data) for key, data in copies if data is not None}

    def prefetch(self, files: Iterable[File]) -> None:
        """Start fetching files into the cache, in this order."""
        if self.cache:
            self.cache.prefetch(map(self._entry, files))

    def read_ahead(self, file: File) -> None:
        """Start reading the file that will be wanted next, and close all but the one in use."""
        while len(self._open) > 1:
            self._open.popitem(last=False)
        if file not in self._open:
            pool = ThreadPoolExecutor(1)
            self._ahead = {file: pool.submit(self.read, file)}
            pool.shutdown(wait=False)

    def read(self, file: File) -> memoryview:
        """Read a file and check its hash. An array on disk is checked only in a sequential pass, which reads it all."""
        location = self._store.root / file.path
        if location.remote and not self.cache:
            return memoryview(self._store.get(file))
        with self._store.explaining_absence(file):
            if self.cache:
                return self._fetch(self.cache, file)
            with map_os_errors(location):
                data = map_file(str(location))
        needs_hash = file not in self._checked and (self._sequential or not file.path.endswith(".npy"))
        self._check(file, data, by_hash=needs_hash)
        if needs_hash:
            self._checked.add(file)
        return data

    def _fetch(self, cache: ReaderCache, file: File) -> memoryview:
        if not cache.fits(file.size):
            raise ConfigError(
                f"{self._store.root / file.path} has {file.size:,} bytes. Raise `cache_size`, which is {cache.size:,}."
            )
        with map_os_errors(LocalLocation(str(cache.folder))):
            return cache.map(self._entry(file))

    def _entry(self, file: File) -> CacheEntry:
        return CacheEntry(file.hash, partial(self._download, file), partial(self._check, file), file.size)

    def _download(self, file: File) -> Iterable[bytes]:
        source = self._store.root / file.path  # Not its `stream`, for whose threads a trainer would wait at exit.
        return source.chunks(_DOWNLOAD_CHUNK_BYTES) if file.size > _DOWNLOAD_CHUNK_BYTES else [source.read()]

    def _check(self, file: File, data: memoryview, *, by_hash: bool = True) -> None:
        """Refuse bytes that are not the file as it was published."""
        if len(data) != file.size:
            fault = "is cut short" if len(data) < file.size else "is too long"
            raise CorruptError(
                f"{self._store.root / file.path} {fault}: {len(data):,} bytes for {file.size:,}. "
                "Run `prep-assets verify --repair`."
            )
        if by_hash and file_digest(file.path, [data]) != file.hash:  # type: ignore[list-item]
            raise CorruptError(f"{self._store.root / file.path} is damaged. Run `prep-assets verify --deep --repair`.")

    def _sweep(self, opened_bytes: int) -> None:
        """Close the files that the cache has evicted, which take up the disk until their last mapping goes."""
        self._unswept_bytes += opened_bytes
        if self.cache and self._unswept_bytes > self.cache.size // 32:
            self._unswept_bytes = 0
            for file in list(self._open):
                if not os.path.exists(self.cache.path(file.hash)):
                    self._open.pop(file, None)

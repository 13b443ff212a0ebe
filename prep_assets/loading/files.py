"""The files of a release that one process has open: mapped from disk or from the cache, or else held in memory."""

from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from prep_assets.errors import MissingError
from prep_assets.format import File
from prep_assets.loading.cache import Cache
from prep_assets.loading.mapping import damaged, is_intact, map_file, wrong_size
from prep_assets.storage.local import translated
from prep_assets.store import Store

T = TypeVar("T")

_MAPPINGS = 8192
"""Linux allows a process 65,530, and a trainer opens several splits."""
_FEW = 3
"""In one pass over a split, and for files in memory: enough for one shard."""


class OpenFiles:
    """Holds no descriptor and no lock, so a forked worker can go on with its parent's."""

    def __init__(self, store: Store, cache: Cache | None, sequential: bool) -> None:
        self._store, self._cache, self._sequential = store, cache, sequential
        self._limit = _FEW if sequential or (store.root.remote and not cache) else _MAPPINGS
        self._ahead: dict[File, Future[memoryview]] = {}
        self._open: OrderedDict[File, Any] = OrderedDict()
        self._checked: set[File] = set()
        self._unswept_bytes = 0

    def get(self, file: File, decode: Callable[[memoryview], T]) -> T:
        """What `decode` makes of a file, kept for as long as the file stays open."""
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
        """Whether this many files may stay mapped for good."""
        return not self._cache and count <= self._limit

    def read_ahead(self, file: File) -> None:
        """Start reading the file that will be wanted next, and close all but the one in use."""
        while len(self._open) > 1:
            self._open.popitem(last=False)
        if file not in self._open:
            pool = ThreadPoolExecutor(1)
            self._ahead = {file: pool.submit(self.read, file)}
            pool.shutdown(wait=False)

    def read(self, file: File) -> memoryview:
        """Checked against its hash, except an array on disk, where that would read a whole shard for one row."""
        location = self._store.root / file.path
        if location.remote and not self._cache:
            return memoryview(self._store.get(file))
        try:
            if self._cache:
                return self._cache.open(file)
            with translated(location):
                data = map_file(str(location))
        except MissingError as error:
            raise MissingError(f"{location} is missing. Run `prep-assets verify --repair`.") from error
        if len(data) != file.size:
            raise wrong_size(location, len(data), file)
        if file not in self._checked and (self._sequential or not file.path.endswith(".npy")):
            if not is_intact(file, data):
                raise damaged(location)
            self._checked.add(file)
        return data

    def _sweep(self, opened_bytes: int) -> None:
        """A file that the cache has evicted takes up the disk until its last mapping goes."""
        self._unswept_bytes += opened_bytes
        if self._cache and self._unswept_bytes > self._cache.size // 32:
            self._unswept_bytes = 0
            for file in list(self._open):
                if not self._cache.holds(file):
                    self._open.pop(file, None)

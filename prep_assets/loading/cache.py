"""The reader's cache: a folder of bounded size that the processes of one machine share.

It holds shards fetched from S3, and what readers work out from a large split, such as its unpacked index. Each is a
`CacheEntry`, and all are treated alike: made once, checked when opened, made again if damaged, and evicted in the order
of their last use.

Processes coordinate through `flock` alone, so one that is killed leaves nothing that blocks the others. A file is
written as `<hash>.part`, which stays locked and reserves its room first, and is renamed to `<hash>.cached` once whole.
The file `lock` holds a count of the bytes reserved, so that the folder is listed only when it may be full.
"""

import fcntl
import os
import re
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import xxhash

from prep_assets.errors import ConfigError, CorruptError, PrepError
from prep_assets.loading.cache_folder import default_folder
from prep_assets.store.hashing import fingerprint

Chunks = Callable[[], Iterable[bytes]]

DEFAULT_SIZE = 20 * 10**9
_VERSION = 1
"""Raise this when the same key would give other bytes."""
_THREADS = 4
_POLL_S = 0.01
_COUNT_BYTES = 8
_DIGEST_BYTES = 16
_FILE_NAME = re.compile(r"[0-9a-f]{32}\.(cached|part)")


class CacheEntry(NamedTuple):
    """A file of the cache, and how to make it."""

    name: str
    """A hash of its bytes, or of what they are made from. So one folder can serve any number of stores and releases."""
    make: Chunks
    check: Callable[[memoryview], object]
    """Raises `CorruptError` if the bytes are not the entry's."""
    size: int = 0
    """If this is known, the entry waits for room. If not, it gives up without, and may take a quarter of the cache."""
    spare_s: float = 0
    """Making room for an entry of unknown size evicts no file that was used this recently."""


class _NoRoomError(Exception):
    """An entry of unknown size has outgrown the room that it may take."""


class ReaderCache:
    """One process's handle on a cache folder. It touches the disk only when it is asked for an entry."""

    def __init__(self, folder: str | os.PathLike[str] | None, size: float) -> None:
        if not (isinstance(size, int | float) and 1 <= size < 2**63):
            raise ConfigError(f"`cache_size` is a number of bytes, such as 50e9, not {size!r}.")
        self.size = int(size)
        self.folder = (Path(folder).expanduser() if folder else default_folder()).absolute()
        self.held: set[str] = set()
        """The names of entries that count as in use whenever this process makes room."""
        self._wanted: deque[CacheEntry] = deque()
        self._threads: list[threading.Thread] = []
        self._has_warned = False

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}.cached"

    def fits(self, size: int) -> bool:
        return size + _COUNT_BYTES <= self.size

    def map(self, entry: CacheEntry) -> memoryview:
        """Map an entry's bytes. If it is absent or damaged, make it, or wait for the process that is doing so."""
        path = self.path(entry.name)
        while True:
            try:
                data = map_file(path)
                entry.check(data)
            except FileNotFoundError:
                pass
            except (CorruptError, PermissionError):
                Path(path).unlink(missing_ok=True)
            else:
                touch(path)
                return data
            if (written := self._write(entry)) is not None:
                return written
            time.sleep(_POLL_S)

    def try_map(self, entry: CacheEntry) -> memoryview | None:
        """Map an entry that only saves work. If the cache cannot hold it, warn once and return None."""
        try:
            return self.map(entry)
        except _NoRoomError:
            fault = f"has no room within {self.size:,} bytes. Raise `cache_size`"
        except OSError as error:
            fault = f"cannot be written ({error.strerror}). Choose another `cache_dir`"
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"Reading is slower and takes more memory, because {self.folder} {fault}.", stacklevel=2)
        return None

    def prefetch(self, entries: Iterable[CacheEntry]) -> None:
        """Make, in the background, the first of `entries` that fill half the cache. Replaces the last such request."""
        room, absent = self.size // 2, []
        for entry in entries:
            room -= entry.size
            if room < 0:
                break
            if not touch(self.path(entry.name)):
                absent.append(entry)
        self._wanted = deque(absent)
        self._threads = [thread for thread in self._threads if thread.is_alive()]  # None is, after a fork.
        while len(self._threads) < min(_THREADS, len(absent)):
            self._threads.append(threading.Thread(target=self._write_wanted, name="prep-assets-prefetch", daemon=True))
            self._threads[-1].start()

    def _write_wanted(self) -> None:
        with suppress(IndexError, OSError, PrepError):  # The read that needs the file meets the error, and reports it.
            while True:
                self._write(self._wanted.popleft())

    def _write(self, entry: CacheEntry) -> memoryview | None:
        """Make an entry. Return None if another process has made it or is doing so, or if there is no room yet."""
        path = Path(self.path(entry.name))
        with self._writing(path, entry.size) as sink:
            if sink is None:
                return None
            for chunk in entry.make():
                if not entry.size:
                    self._grow(sink, len(chunk), entry.spare_s)
                sink.write(chunk)
            sink.truncate()  # A download that was cut short must not pass for one of the reserved size.
            data = map_file(sink.name)
            entry.check(data)
            os.rename(sink.name, path)
            return data

    @contextmanager
    def _writing(self, path: Path, size: int) -> Iterator[BinaryIO | None]:
        """Open the `.part` of a file, to be renamed or else removed. None if another has it, or if it has no room."""
        unfinished, sink = path.with_suffix(".part"), None
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            with self._lock() as lock:
                # In this order, since a write that ends between the two looks is renamed before it is unlocked.
                if not (_is_locked(unfinished) or path.exists()) and (not size or self._reserve(lock, size)):
                    sink = stack.enter_context(unfinished.open("wb"))
                    stack.enter_context(_locked(sink))
                    stack.callback(_remove_unless_renamed, sink)
                    if size:
                        sink.truncate(size)
            yield sink

    def _grow(self, sink: BinaryIO, size: int, spare_s: float) -> None:
        """Reserve `size` more bytes for a file that is being written."""
        if sink.tell() + size > self.size // 4:
            raise _NoRoomError
        with self._lock() as lock:
            if not self._reserve(lock, size, self.size // 32, spare_s):
                raise _NoRoomError
            sink.truncate(sink.tell() + size)

    @contextmanager
    def _lock(self) -> Iterator[int]:
        descriptor = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with _locked(descriptor):
                yield descriptor
        finally:
            os.close(descriptor)

    def _reserve(self, lock: int, size: int, slack: int = 0, spare_s: float = 0) -> bool:
        """Count `size` more bytes as used, if they fit. An eviction frees `slack` more, to put off the next."""
        count = os.pread(lock, _COUNT_BYTES, 0)
        used = int.from_bytes(count) if len(count) == _COUNT_BYTES else self.size
        if used + size > self.size:
            used = self._evict(self.size - size, slack, spare_s)
        fits = used + size <= self.size
        if fits:
            used += size
        os.pwrite(lock, used.to_bytes(_COUNT_BYTES), 0)
        return fits

    def _evict(self, limit: int, slack: int, spare_s: float) -> int:
        """Remove the files used longest ago, if that brings the bytes in use within `limit`. Return those bytes."""
        for name in list(self.held):
            touch(self.path(name))
        writing, cached = self._list()
        used = _COUNT_BYTES + writing + sum(size for _, size, _ in cached)
        if spare_s:
            cached = [each for each in cached if each[0] < time.time_ns() - spare_s * 1e9]
        if used - sum(size for _, size, _ in cached) <= limit < used:
            for _, size, path in sorted(cached):
                if used <= limit - slack:
                    break
                Path(path).unlink(missing_ok=True)
                used -= size
        return used

    def _list(self) -> tuple[int, list[tuple[int, int, str]]]:
        """Remove abandoned writes. Return the bytes of running ones, and each whole file's last use, size and path."""
        while True:
            writing, cached = 0, []
            with suppress(FileNotFoundError):  # A write has just ended, and the listing is stale.
                for name in filter(_FILE_NAME.fullmatch, os.listdir(self.folder) if self.folder.exists() else ()):
                    path = f"{self.folder}/{name}"
                    status = os.stat(path)
                    if name.endswith(".cached"):
                        cached.append((status.st_mtime_ns, status.st_size, path))
                    elif _is_locked(Path(path)):
                        writing += status.st_size
                    else:
                        os.unlink(path)
                return writing, cached


def name_for(key: object) -> str:
    """Name an entry by a key that says what it is made from."""
    return fingerprint((_VERSION, key))


def checksum_seed(name: str) -> int:
    """Return a number from an entry's name, so that no checksum fits the bytes of another entry."""
    return int(name[-15:], 16)


def derive(cache: ReaderCache | None, key: object, make: Chunks) -> memoryview:
    """Return what `make` yields, joined: from the cache if it can hold that, or else in this process's memory."""
    if cache:
        name = name_for(key)
        data = cache.try_map(CacheEntry(name, partial(_with_digest, name, make), partial(_check_digest, name)))
        if data is not None:
            cache.held.add(name)
            return data[:-_DIGEST_BYTES]
    joined = bytearray()
    for chunk in make():
        joined += chunk
    return memoryview(joined).toreadonly()


def _with_digest(name: str, make: Chunks) -> Iterator[bytes]:
    hasher = xxhash.xxh3_128(seed=checksum_seed(name))
    for chunk in make():
        hasher.update(chunk)
        yield chunk
    yield hasher.digest()


def _check_digest(name: str, data: memoryview) -> None:
    if xxhash.xxh3_128_digest(data[:-_DIGEST_BYTES], checksum_seed(name)) != bytes(data[-_DIGEST_BYTES:]):
        raise CorruptError(f"{name}.cached in the cache is damaged. Choose a `cache_dir` on another disk.")


def map_file(path: str) -> memoryview:
    """Map a file read-only, with Arrow: Python's `mmap` would hold a descriptor for as long as any view lives."""
    os.stat(path)  # Arrow's own errors say less.
    with pa.memory_map(path) as file:
        return memoryview(file.read_buffer()).cast("B").toreadonly()


def touch(path: str) -> bool:
    """Mark a file as just used, and say whether it exists."""
    try:
        os.utime(path)
    except PermissionError:  # Another user's copy serves as well.
        pass
    except OSError:
        return False
    return True


def _remove_unless_renamed(sink: BinaryIO) -> None:
    with suppress(FileNotFoundError):
        if os.path.samestat(os.stat(sink.name), os.fstat(sink.fileno())):
            os.unlink(sink.name)


@contextmanager
def _locked(file: BinaryIO | int) -> Iterator[None]:
    fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do: a worker forked meanwhile shares the descriptor.


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False

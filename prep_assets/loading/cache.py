"""A folder of files fetched from S3: bounded in size, checked against their hashes, and shared between processes.

Processes coordinate through `flock` alone, so one that is killed leaves nothing that blocks the others. A download
first reserves its whole size as `<hash>.part`, which it keeps locked, and is renamed to `<hash>.cached` once checked.
"""

import fcntl
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from prep_assets.errors import ConfigError, PrepError
from prep_assets.format import File
from prep_assets.loading.mapping import damaged, is_intact, map_file, wrong_size
from prep_assets.storage import LocalLocation, Location
from prep_assets.storage.local import translated

DEFAULT_SIZE = 20 * 10**9
_THREADS = 4
_POLL_S = 0.01
_CHUNK_BYTES = 16 << 20
_OURS = re.compile(r"[0-9a-f]{32}\.(cached|part)")


class Cache:
    """Files are named by content, so one folder can serve any number of stores and releases."""

    def __init__(self, root: Location, folder: str | os.PathLike[str] | None, size: float) -> None:
        if not (isinstance(size, int | float) and 1 <= size < 2**63):
            raise ConfigError(f"`cache_size` is a number of bytes, such as 50e9, not {size!r}.")
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "prep-assets")
        self.root, self.folder, self.size = root, Path(folder or usual).expanduser().absolute(), int(size)
        self._wanted: deque[File] = deque()
        self._threads: list[threading.Thread] = []

    def open(self, file: File) -> memoryview:
        """A file's checked bytes, mapped. A damaged copy is fetched again."""
        path = self._path(file)
        with translated(LocalLocation(str(self.folder))):
            while True:
                with suppress(FileNotFoundError):
                    if is_intact(file, data := map_file(str(path))):
                        _touch(path)
                        return data
                    path.unlink()
                if (fetched := self._fetch(file)) is not None:
                    return fetched
                time.sleep(_POLL_S)

    def holds(self, file: File) -> bool:
        return self._path(file).exists()

    def prefetch(self, files: Iterable[File]) -> None:
        """Fetch, in the background, the first of `files` that fill half the cache. Replaces the last such request."""
        room, absent = self.size // 2, []
        for file in files:
            if (room := room - file.size) < 0:
                break
            if not _touch(self._path(file)):
                absent.append(file)
        self._wanted = deque(absent)
        self._threads = [thread for thread in self._threads if thread.is_alive()]  # None is, after a fork.
        while len(self._threads) < min(_THREADS, len(absent)):
            self._threads.append(threading.Thread(target=self._fetch_wanted, name="prep-assets-prefetch", daemon=True))
            self._threads[-1].start()

    def _fetch_wanted(self) -> None:
        with suppress(IndexError, OSError, PrepError):  # The read that needs the file meets the error, and reports it.
            while True:
                self._fetch(self._wanted.popleft())

    def _path(self, file: File) -> Path:
        return self.folder / f"{file.hash}.cached"

    def _fetch(self, file: File) -> memoryview | None:
        """None if another has fetched it or is doing so, or if there is no room yet."""
        if file.size > self.size:
            raise ConfigError(
                f"{self.root / file.path} has {file.size:,} bytes. Raise `cache_size`, which is {self.size:,}."
            )
        path = self._path(file)
        partial = path.with_suffix(".part")
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            with (self.folder / "lock").open("ab") as lock, _locked(lock):
                # In this order, since a download that ends between the two looks is renamed before it is unlocked.
                if reserved := not (_is_locked(partial) or path.exists()) and self._make_room(file.size):
                    sink = stack.enter_context(partial.open("wb"))
                    stack.enter_context(_locked(sink))
                    sink.truncate(file.size)
            if reserved:
                try:
                    data = self._download(file, sink)
                    partial.rename(path)
                except BaseException:
                    partial.unlink(missing_ok=True)
                    raise
                return data
        return None

    def _download(self, file: File, sink: BinaryIO) -> memoryview:
        source = self.root / file.path
        for chunk in source.chunks(_CHUNK_BYTES) if file.size > _CHUNK_BYTES else [source.read()]:
            sink.write(chunk)
        sink.flush()
        if sink.tell() != file.size:
            raise wrong_size(source, sink.tell(), file)
        if not is_intact(file, data := map_file(sink.name)):
            raise damaged(source)
        return data

    def _make_room(self, size: int) -> bool:
        """Remove abandoned downloads, then the files used longest ago. False if running downloads take the room."""
        room, cached = self.size - size, []
        for name in filter(_OURS.fullmatch, os.listdir(self.folder)):
            path = self.folder / name
            try:
                status = path.stat()
            except FileNotFoundError:  # A download has just ended, and the listing is stale.
                return self._make_room(size)
            if path.suffix == ".cached":
                cached.append((status.st_mtime_ns, status.st_size, path))
            elif _is_locked(path):
                room -= status.st_size
            else:
                path.unlink(missing_ok=True)
                return self._make_room(size)
        if room < 0:
            return False
        for _, taken, path in sorted(cached, reverse=True):
            if (room := room - taken) < 0:
                path.unlink(missing_ok=True)
        return True


def _touch(path: Path) -> bool:
    """Mark a file as just used, and say whether it exists."""
    try:
        os.utime(path)
    except PermissionError:  # Another user's copy serves as well.
        pass
    except OSError:
        return False
    return True


@contextmanager
def _locked(file: BinaryIO) -> Iterator[None]:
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

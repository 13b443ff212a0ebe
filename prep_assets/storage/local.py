"""Files on a local or network disk: write aside, fsync, then link or rename into place."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, Self

from prep_assets.errors import ChangedError, MissingError, PrepError, StorageError, TransientError
from prep_assets.storage.base import Entry, Location, Sink, Staged, retrying
from prep_assets.storage.direct import DirectWriter
from prep_assets.turns import waiting

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

TEMPORARY_PREFIX = ".prep-assets-tmp-"
_AHEAD_BYTES, _MOST_AHEAD_BYTES = 512 << 10, 1 << 30
_TRANSIENT = {errno.EAGAIN, errno.EBUSY, errno.EIO, errno.ESTALE, errno.ETIMEDOUT}


@dataclass(frozen=True)
class LocalLocation(Location):
    path: str
    remote = False

    def __str__(self) -> str:
        return self.path

    def __truediv__(self, name: str) -> Self:
        return type(self)(os.path.join(self.path, name))

    @property
    def parent(self) -> Self:
        return type(self)(os.path.dirname(self.path))

    def stat(self) -> Entry | None:
        try:
            with translated(self):
                status = os.stat(self.path)
        except MissingError:
            return None
        return _entry(self.name, status) if stat.S_ISREG(status.st_mode) else None

    def files(self, *, recursive: bool = False) -> list[Entry]:
        with translated(self):
            return sorted(_walk(self.path, "", recursive, frozenset()))

    def folders(self) -> list[str]:
        with translated(self):
            return sorted(child.name for child in _children(self.path) if child.is_dir())

    def read(self, version: str | None = None) -> bytes:
        def attempt() -> bytes:
            with self.open(version) as file:
                return file.read()

        return retrying(attempt)

    @contextmanager
    def open(self, version: str | None = None) -> Iterator[BinaryIO]:
        with translated(self), open(self.path, "rb") as file:
            self._expect(version, file)
            try:
                yield file
            except Exception:
                self._expect(version, file)  # A file rewritten under its reader looks corrupt, and is not.
                raise
            self._expect(version, file)

    @contextmanager
    def fetch(self, version: str | None = None) -> Iterator[BinaryIO]:
        with self.open(version) as file:
            with waiting():
                _read_ahead(file.fileno())
            yield file

    def _expect(self, version: str | None, file: BinaryIO) -> None:
        if version is not None and not file.closed and version != _entry("", os.fstat(file.fileno())).version:
            raise ChangedError(f"{self} changed while it was being read. Build again once it has settled.")

    def write(self, data: bytes) -> None:
        def attempt() -> None:
            with self.writer() as sink:
                sink.write(data)

        retrying(attempt)

    def create(self, data: bytes) -> bool:
        def attempt() -> bool:
            with self.parent.stage() as staged:
                staged.write(data)
                return staged.commit_if_absent(self.name) or self.read() == data

        return retrying(attempt)

    @contextmanager
    def stage(self) -> Iterator["_StagedFile"]:
        with translated(self):
            make_folder(self.path)
            staged = _StagedFile(self)
        try:
            yield staged
        finally:
            staged.close()

    @contextmanager
    def writer(self) -> Iterator[Sink]:
        with self.parent.stage() as staged:
            yield staged
            staged.commit(self.name)

    def delete(self) -> None:
        with suppress(MissingError), translated(self):
            os.unlink(self.path)


class _StagedFile(Staged):
    """Where the file system allows, the file has no name until it is committed, so a killed writer leaves nothing."""

    def __init__(self, folder: LocalLocation) -> None:
        self._folder = folder
        self._temporary = os.path.join(folder.path, TEMPORARY_PREFIX + secrets.token_hex(8))
        try:
            self._descriptor = os.open(folder.path, os.O_WRONLY | os.O_TMPFILE, 0o666)
            self._source = f"/proc/self/fd/{self._descriptor}"
        except (AttributeError, OSError):
            self._descriptor = os.open(self._temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            self._source = self._temporary
        self._writer = DirectWriter(self._descriptor)

    def write(self, data: "ReadableBuffer") -> None:
        if (view := memoryview(data)).nbytes:
            try:
                self._writer.write(view.cast("B"))
            except OSError as error:
                raise _ours(error, self._folder) from error

    def commit(self, name: str, head: bytes = b"") -> None:
        with translated(self._folder / name):
            if not self.commit_if_absent(name, head):
                if self._source != self._temporary:
                    self._link(self._temporary)
                os.replace(self._temporary, os.path.join(self._folder.path, name))
                sync_folder(self._folder.path)

    def commit_if_absent(self, name: str, head: bytes = b"") -> bool:
        with translated(self._folder / name):
            self._writer.flush(head)
            os.fsync(self._descriptor)
            try:
                self._link(os.path.join(self._folder.path, name))
            except FileExistsError:
                return False
            sync_folder(self._folder.path)
        return True

    def _link(self, target: str) -> None:
        # Passing any descriptor makes Python call linkat, which alone follows the link under /proc.
        os.link(self._source, target, src_dir_fd=self._descriptor, follow_symlinks=True)

    def close(self) -> None:
        self._writer.close()
        os.close(self._descriptor)
        with suppress(OSError):
            os.unlink(self._temporary)


@contextmanager
def translated(location: Location) -> Iterator[None]:
    """Turn the operating system's errors into ours."""
    try:
        yield
    except OSError as error:
        if error.errno is None:  # Raised by a parser inside the block, not by the disk.
            raise
        raise _ours(error, location) from error
    except UnicodeEncodeError as error:
        if error.encoding == "utf-8":
            raise
        raise StorageError(f"{location}: this locale cannot spell the name. Set PYTHONUTF8=1.") from error


def _ours(error: OSError, location: Location) -> PrepError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return MissingError(f"{location} does not exist. Check the path, or restore the file.")
    if error.errno in _TRANSIENT:
        return TransientError(f"{location}: {error.strerror}. Try again.")
    remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check the path and its rights"
    return StorageError(f"{location}: {error.strerror}. {remedy}, then run this again.")


def make_folder(path: str) -> None:
    if not os.path.isdir(path):
        make_folder(os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path)
        sync_folder(os.path.dirname(path))


def sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _read_ahead(descriptor: int) -> None:
    """Have the kernel read a file in order, before its reader jumps about in it. One call asks for only so much."""
    with suppress(AttributeError, OSError):
        for offset in range(0, min(os.fstat(descriptor).st_size, _MOST_AHEAD_BYTES), _AHEAD_BYTES):
            os.posix_fadvise(descriptor, offset, _AHEAD_BYTES, os.POSIX_FADV_WILLNEED)


def _entry(name: str, status: os.stat_result) -> Entry:
    return Entry(name, status.st_size, f"{status.st_size}:{status.st_mtime_ns}", status.st_mtime, status.st_ctime)


def _children(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as children:
            return list(children)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _walk(path: str, prefix: str, recursive: bool, links_above: frozenset[str]) -> Iterator[Entry]:
    for child in _children(path):
        if child.is_file():
            with suppress(FileNotFoundError):
                yield _entry(prefix + child.name, child.stat())
        elif recursive and child.is_dir():
            link = {os.path.realpath(child.path)} if child.is_symlink() else set()
            if not link & links_above:  # Linked folders are followed, though never in a circle.
                yield from _walk(child.path, f"{prefix}{child.name}/", True, links_above | link)

"""Files on a local or network disk: write aside, fsync, then link or rename into place."""

import errno
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from typing_extensions import Buffer

from prep_assets.backends.base import CONTENT_MARK, Entry, Location, Sink, Staged
from prep_assets.backends.direct_io import BLOCK_BYTES, DirectWriter
from prep_assets.backends.retries import retrying
from prep_assets.errors import ChangedError, DiskFullError, MissingError, PrepError, StorageError, TransientError

TEMPORARY_PREFIX = ".prep-assets-tmp-"
_AHEAD_BYTES, _MAX_AHEAD_BYTES = 512 << 10, 1 << 30
_TRANSIENT = {errno.EAGAIN, errno.EBUSY, errno.EIO, errno.ESTALE, errno.ETIMEDOUT}
_NO_HARD_LINKS = {errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}


class NoHardLinksError(StorageError):
    """The file system cannot create a whole file only if it is absent."""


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
            with map_os_errors(self):
                status = os.stat(self.path)
        except MissingError:
            return None
        return _entry(self.name, self.path, status) if stat.S_ISREG(status.st_mode) else None

    def files(self, *, recursive: bool = False, starting: str = "") -> list[Entry]:
        with map_os_errors(self):
            return sorted(_walk(self.path, "", recursive, frozenset(), starting))

    def folders(self) -> list[str]:
        with map_os_errors(self):
            return sorted(child.name for child in _children(self.path) if child.is_dir())

    def read(self, version: str | None = None) -> bytes:
        def attempt() -> bytes:
            with self.open(version) as file:
                return file.read()

        return retrying(attempt)

    @contextmanager
    def open(self, version: str | None = None) -> Iterator[BinaryIO]:
        with map_os_errors(self), open(self.path, "rb") as file:
            self._check_version(version, file)
            try:
                yield file
            except Exception:
                self._check_version(version, file)  # A file rewritten under its reader looks corrupt, and is not.
                raise
            self._check_version(version, file)

    @contextmanager
    def fetch(self, version: str | None = None) -> Iterator[BinaryIO]:
        with self.open(version) as file:
            _read_ahead(file.fileno())
            yield file

    def _check_version(self, version: str | None, file: BinaryIO) -> None:
        if version is None or file.closed:
            return
        if version.partition(CONTENT_MARK)[0] != _version(os.fstat(file.fileno())):
            raise ChangedError(f"{self} changed while it was being read. Build again once it has stopped changing.")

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
        with map_os_errors(self):
            make_folder(self.path)
            staged = _StagedFile(self)
        try:
            yield staged
        finally:
            staged.close()

    @contextmanager
    def writer(self, most_bytes: int = 0) -> Iterator[Sink]:
        with self.parent.stage() as staged:
            yield staged
            staged.commit(self.name)

    def copy_from(self, source: Self, version: str) -> None:
        temporary = self.parent / (TEMPORARY_PREFIX + secrets.token_hex(8))
        with map_os_errors(self):
            make_folder(self.parent.path)
        try:
            os.link(source.path, temporary.path)
        except OSError:  # Another file system, one with no hard links, or another user's file.
            with self.writer() as sink, source.open(version) as file:
                while chunk := file.read(BLOCK_BYTES):
                    sink.write(chunk)
            return
        try:
            with temporary.open(version), map_os_errors(self):
                os.replace(temporary.path, self.path)
                sync_folder(self.parent.path)
        finally:
            temporary.delete()

    def delete(self) -> None:
        with suppress(MissingError), map_os_errors(self):
            os.unlink(self.path)


class _StagedFile(Staged):
    """A file being written. Where possible it has no name until committed, so a killed writer leaves nothing."""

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

    def write(self, data: Buffer) -> None:
        if (view := memoryview(data)).nbytes:
            try:
                self._writer.write(view.cast("B"))
            except OSError as error:
                raise _storage_error(error, self._folder) from error

    def commit(self, name: str, head: bytes = b"") -> None:
        with map_os_errors(self._folder / name):
            is_unnamed = self._source != self._temporary
            try:
                if self.commit_if_absent(name, head):
                    return
                if is_unnamed:
                    self._link(self._temporary)
            except NoHardLinksError:  # To replace a file, a rename is enough.
                if is_unnamed:
                    with open(self._source, "rb") as source, open(self._temporary, "wb") as copy:
                        shutil.copyfileobj(source, copy)
                        copy.flush()
                        os.fsync(copy.fileno())
            os.replace(self._temporary, os.path.join(self._folder.path, name))
            sync_folder(self._folder.path)

    def commit_if_absent(self, name: str, head: bytes = b"") -> bool:
        with map_os_errors(self._folder / name):
            self._writer.flush(head)
            os.fsync(self._descriptor)
            try:
                self._link(os.path.join(self._folder.path, name))
            except FileExistsError:
                return False
            sync_folder(self._folder.path)
        return True

    def _link(self, target: str) -> None:
        try:
            # Passing any descriptor makes Python call linkat, which alone follows the link under /proc.
            os.link(self._source, target, src_dir_fd=self._descriptor, follow_symlinks=True)
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            raise NoHardLinksError(
                f"{self._folder} is on a file system without hard links, which a store needs to publish safely. "
                "Move the store to another disk. For a mounted bucket, use its s3:// URL."
            ) from error

    def close(self) -> None:
        self._writer.close()
        os.close(self._descriptor)
        with suppress(OSError):
            os.unlink(self._temporary)


@contextmanager
def map_os_errors(location: Location) -> Iterator[None]:
    """Turn the operating system's errors into ours."""
    try:
        yield
    except OSError as error:
        if error.errno is None:  # Raised by a parser inside the block, not by the disk.
            raise
        raise _storage_error(error, location) from error
    except UnicodeEncodeError as error:
        if error.encoding == "utf-8":
            raise
        raise StorageError(f"{location}: this locale cannot spell the name. Set PYTHONUTF8=1.") from error


def _storage_error(error: OSError, location: Location) -> PrepError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return MissingError(f"{location} does not exist. Check the path, or restore the file.")
    if error.errno in _TRANSIENT:
        return TransientError(f"{location}: {error.strerror}. Try again.")
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFullError(f"{location}: {error.strerror}. Free some space, then run this again.")
    return StorageError(f"{location}: {error.strerror}. Check the path and its permissions, then run this again.")


def user_cache(name: str) -> Path:
    """Return the path of a folder in the user's cache. It may not exist yet."""
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), name)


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
        for offset in range(0, min(os.fstat(descriptor).st_size, _MAX_AHEAD_BYTES), _AHEAD_BYTES):
            os.posix_fadvise(descriptor, offset, _AHEAD_BYTES, os.POSIX_FADV_WILLNEED)


def _entry(name: str, path: str, status: os.stat_result) -> Entry:
    change_id = hash((status.st_ino, status.st_ctime_ns))
    return Entry(name, status.st_size, _version(status), status.st_mtime, change_id, path, status.st_ctime)


def _version(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def _children(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as children:
            return list(children)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _walk(path: str, prefix: str, recursive: bool, links_above: frozenset[str], starting: str = "") -> Iterator[Entry]:
    for child in (child for child in _children(path) if child.name.startswith(starting)):
        if child.is_file():
            with suppress(FileNotFoundError):
                yield _entry(prefix + child.name, child.path, child.stat())
        elif recursive and child.is_dir():
            link = {os.path.realpath(child.path)} if child.is_symlink() else set()
            if not link & links_above:  # Linked folders are followed, though never in a circle.
                yield from _walk(child.path, f"{prefix}{child.name}/", True, links_above | link)


_in_use: set[str] = set()


@contextmanager
def scratch_folder(prefix: str = "prep-assets-", parent: str | os.PathLike[str] | None = None) -> Iterator[str]:
    """Make a folder, by default in the temporary folder, and remove it afterwards."""
    folder = tempfile.TemporaryDirectory(prefix=prefix, dir=parent)
    _in_use.add(folder.name)
    try:
        yield folder.name
    finally:
        folder.cleanup()
        _in_use.discard(folder.name)


def remove_scratch_folders() -> None:
    for folder in list(_in_use):
        shutil.rmtree(folder, ignore_errors=True)

"""What every back end promises. `prep_assets_tests/backends` holds both to it."""

import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from typing import BinaryIO, NamedTuple, Protocol, Self, TypeVar

from typing_extensions import Buffer

from prep_assets.backends.retries import ThreadPool

T = TypeVar("T")
R = TypeVar("R")

REQUESTS_AT_ONCE = 10
SMALL_BYTES = 1 << 20
"""An object that takes less time to transfer than to ask for."""
SMALL_REQUESTS_AT_ONCE = 32
IN_MEMORY_BYTES = 96 << 20
"""A larger download, upload or part of an upload goes through the temporary folder."""
_ONE_TRANSFER_BYTES = 32 << 20
CONTENT_MARK = "#"


class Entry(NamedTuple):
    """A file in a listing."""

    name: str
    """Relative to what was listed, with `/` between folders."""
    size: int
    version: str
    """Size and mtime, or the ETag. It is the same on every machine, and in a copy that keeps times."""
    modified: float
    change_id: int = 0
    """On a disk, a hash of inode and ctime. Every write changes it, but so does a copy, a link or a chmod."""
    path: str = ""
    """On a disk, where the file is."""
    changed: float = 0.0
    """When it was last written or, on a disk, copied or linked. Unlike `modified`, no program can set this back."""

    def with_content(self, content_hash: str) -> "Entry":
        """Add the file's hash to its version. A read of that version does not check the hash."""
        return self._replace(version=f"{self.version}{CONTENT_MARK}{content_hash}")


class Sink(Protocol):
    def write(self, data: Buffer, /) -> None: ...


class Staged(ABC):
    """A large file being written, which nobody sees until it is committed. Its name may be chosen at the end."""

    @abstractmethod
    def write(self, data: Buffer) -> None: ...

    @abstractmethod
    def commit(self, name: str, head: bytes = b"") -> None:
        """Overwrite the first bytes with `head`, then make the file durable and visible, replacing any so named."""


class Location(ABC):
    """A file or folder, used much like a `Path`.

    Writes are atomic and durable. Every method raises `MissingError`, `TransientError` (once its retries are spent)
    or `StorageError`, and never the back end's own errors. Given the `version` from a listing, a read raises
    `ChangedError` rather than return the bytes of any other.

    A key on S3 may hold `//`. Listings count that as one slash, as a disk would, and keep the other in the name: the
    key `a//b` is the file `/b` of the folder `a`.
    """

    remote: bool

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def prefix(self) -> str:
        """How the path of all that lies in this folder starts."""
        return f"{str(self).rstrip('/')}/"

    @abstractmethod
    def stat(self) -> Entry | None:
        """Return this file's entry, or None if there is no such file."""

    @abstractmethod
    def files(self, *, recursive: bool = False, starting: str = "") -> list[Entry]:
        """Return the files in this folder whose names start so, in order. A folder that does not exist has none."""

    @abstractmethod
    def folders(self) -> list[str]:
        """Return the names of the folders in this folder, in order."""

    @abstractmethod
    def read(self, version: str | None = None) -> bytes: ...

    @abstractmethod
    def open(self, version: str | None = None) -> AbstractContextManager[BinaryIO]:
        """Open a seekable file that transfers only what is read: for headers, excerpts and long sequential reads."""

    @abstractmethod
    def fetch(self, version: str | None = None) -> AbstractContextManager[BinaryIO]:
        """Open a seekable file that is transferred once, whole: for reading most of it in any order."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Create or replace this file."""

    @abstractmethod
    def create(self, data: bytes) -> bool:
        """Create this file only if it is absent. True if it now holds `data`, false if another writer won."""

    @abstractmethod
    def stage(self) -> AbstractContextManager[Staged]:
        """Start a large file in this folder. Leaving the block without a commit leaves nothing behind."""

    @abstractmethod
    def writer(self, most_bytes: int = 0) -> AbstractContextManager[Sink]:
        """Stream into this file. It is created or replaced when the block ends without an error.

        `most_bytes` is about the most that may be written. Without it, S3 takes no more than 625 GiB.
        """

    @abstractmethod
    def copy_from(self, source: Self, version: str) -> None:
        """Create or replace this file with a version of another: by a hard link, or a copy made by the server."""

    @abstractmethod
    def delete(self) -> None:
        """Remove this file, if it exists."""

    def open_listed(self, entry: Entry) -> AbstractContextManager[BinaryIO]:
        """Open a listed version for reading most of it, in one transfer if it is remote and small."""
        return (self.fetch if self.remote and entry.size <= _ONE_TRANSFER_BYTES else self.open)(entry.version)

    def prefetch(self, entry: Entry) -> AbstractContextManager[None]:
        """Transfer a listed version now. Within the block, the first `read` or `fetch` of it has no wait.

        That call is also the one to raise, if the transfer has failed for good. A `TransientError` is raised here.
        """
        return nullcontext()

    def stream(self, expected_size: int) -> Iterator[bytes]:
        """Yield the whole file in order, as fast as its likely size allows."""
        return self.chunks()

    def chunks(self, size: int = 8 << 20) -> Iterator[bytes]:
        with self.open() as file:
            while chunk := file.read(size):
                yield chunk

    def glob(self, pattern: str, *, folders: bool = False) -> list[str]:
        """Return the files, or folders, below here that match, by relative name. Wildcards skip dot files."""
        first, _, rest = pattern.partition("/")
        if self.remote and rest and not first:
            return self.glob(rest, folders=folders)
        want_folders = folders or bool(rest)
        if rest and not self.remote and not re.search(r"[*?[]", first):
            names = [first]
        else:
            found = self.folders() if want_folders else [entry.name for entry in self.files()]
            names = [name for name in found if _matches(name.lstrip("/"), first)]
        if not rest:
            return names
        return [f"{name}/{below}" for name in names for below in (self / name).glob(rest, folders=folders)]


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or (fnmatchcase(name, pattern) and not name.startswith("."))


def concurrently(
    operation: Callable[[T], R], items: Iterable[T], *, when: bool = True, threads: int = REQUESTS_AT_ONCE
) -> list[R]:
    """Map `operation` over `items` in threads, to hide the latency of many small requests."""
    if not when:
        return [operation(item) for item in items]
    with ThreadPool(threads) as pool:
        return list(pool.map(operation, items))


def map_ahead(operation: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Map `operation` over `items` in order, on threads that keep at most one result each ahead of the consumer."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPool(threads)
    try:
        for item in items:
            pending.append(pool.submit(operation, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.abandon()

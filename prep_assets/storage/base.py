"""What every back end promises. `prep_assets_tests/storage` holds both to it."""

import random
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Protocol, Self, TypeVar

from prep_assets.errors import ChangedError, TransientError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

T = TypeVar("T")
R = TypeVar("R")

ATTEMPTS = 5
FIRST_DELAY_S = 0.2
REQUESTS_AT_ONCE = 10  # The size of the connection pool that dagster-aws gives its clients.


class Entry(NamedTuple):
    """A file in a listing."""

    name: str
    """Relative to what was listed, with `/` between folders."""
    size: int
    version: str
    """Changes when the file does: size and mtime, or the ETag."""
    modified: float
    touched: float = 0.0
    """When it was last written, moved or linked here. Unlike `modified`, a copy cannot preserve it."""


class Sink(Protocol):
    def write(self, data: "ReadableBuffer", /) -> None: ...


class Staged(ABC):
    """A large file being written, which nobody sees until it is committed. Its name may be chosen at the end."""

    @abstractmethod
    def write(self, data: "ReadableBuffer") -> None: ...

    @abstractmethod
    def commit(self, name: str, head: bytes = b"") -> None:
        """Overwrite the first bytes with `head`, then make the file durable and visible, replacing any so named."""


class Location(ABC):
    """A file or folder, used much like a `Path`.

    Writes are atomic and durable. Every method raises `MissingError`, `TransientError` (once its retries are spent)
    or `StorageError`, and never the back end's own errors. Given the `version` from a listing, a read raises
    `ChangedError` rather than return the bytes of any other.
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

    @abstractmethod
    def stat(self) -> Entry | None:
        """This file's entry, or None if there is no such file."""

    @abstractmethod
    def files(self, *, recursive: bool = False) -> list[Entry]:
        """The files in this folder, in name order. A folder that does not exist has none."""

    @abstractmethod
    def folders(self) -> list[str]:
        """The names of the folders in this folder, in order."""

    @abstractmethod
    def read(self, version: str | None = None) -> bytes: ...

    @abstractmethod
    def open(self, version: str | None = None) -> AbstractContextManager[BinaryIO]:
        """A seekable file that transfers only what is read: for headers, excerpts and long sequential reads."""

    @abstractmethod
    def fetch(self, version: str | None = None) -> AbstractContextManager[BinaryIO]:
        """A seekable file that is transferred once, whole: for reading most of it in any order."""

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
    def writer(self) -> AbstractContextManager[Sink]:
        """Stream into this file. It is created or replaced when the block ends without an error."""

    @abstractmethod
    def delete(self) -> None:
        """Remove this file, if it exists."""

    def chunks(self, size: int = 8 << 20) -> Iterator[bytes]:
        with self.open() as file:
            while chunk := file.read(size):
                yield chunk

    def glob(self, pattern: str, *, folders: bool = False) -> list[str]:
        """The files, or folders, below here that match, by relative name. Wildcards skip dot files."""
        first, _, rest = pattern.partition("/")
        want_folders = folders or bool(rest)
        if rest and not re.search(r"[*?[]", first):
            names = [first]
        else:
            found = self.folders() if want_folders else [entry.name for entry in self.files()]
            names = [name for name in found if name == first or (fnmatchcase(name, first) and name[0] != ".")]
        if not rest:
            return names
        return [f"{name}/{below}" for name in names for below in (self / name).glob(rest, folders=folders)]


def retrying(operation: Callable[[], T]) -> T:
    """Run `operation`, and again after a transient error, with exponential backoff and jitter."""
    for attempt in range(ATTEMPTS - 1):
        try:
            return operation()
        except ChangedError:
            raise
        except TransientError:
            time.sleep(FIRST_DELAY_S * 2**attempt * random.uniform(0.5, 1))
    return operation()


def concurrently(operation: Callable[[T], R], items: Iterable[T], *, when: bool = True) -> list[R]:
    """Map `operation` over `items` in threads, to hide the latency of many small requests."""
    if not when:
        return [operation(item) for item in items]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(operation, items))

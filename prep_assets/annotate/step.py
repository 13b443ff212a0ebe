"""What a step is, and what it runs on.

A result is kept by the recording's content, the step's identity, and the rows that it was asked about. So a rename
runs no step, and a moved boundary runs only the steps that look at single stretches, on the stretch that moved.
"""

from __future__ import annotations

import io
import os
import shutil
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, NamedTuple, Self

from prep_assets.backends import Location
from prep_assets.backends.local import TEMPORARY_PREFIX, LocalLocation, map_os_errors
from prep_assets.records.record import Stretch
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.hashing import fingerprint

if TYPE_CHECKING:
    from prep_assets.annotate.sound import Decoding
    from prep_assets.store.encodings import Encoding

WHOLE = Stretch(0.0)

_HELD_BYTES = 8 << 20

Results = Mapping[str, Mapping[Stretch, "Encoding"]]
"""What steps made of one file: by the step's name, and then by the stretch."""


@dataclass(frozen=True)
class SourceFile:
    """A recording's file, or a member of an archive."""

    name: str
    """Unique within its part."""
    uids: tuple[str, ...]
    """The uids that are made from it. A purge of any removes its results."""
    version: str
    """Of `location`, as it was listed."""
    size: int
    location: Location
    """The file, or its archive."""
    open: Callable[[], AbstractContextManager[BinaryIO]] = field(repr=False)
    """Gives its bytes as a seekable file, or raises `ChangedError`. Unless it is a member, this must pickle."""
    is_member: bool = False
    stretches: tuple[Stretch, ...] = ()
    """Those that its records list."""
    content: str = ""
    """The hash of its bytes, once that is known."""
    change_id: int = field(default=0, kw_only=True)
    """Of `location`, as it was listed."""

    def is_taken_down(self, excluded: Exclusions) -> bool:
        """Say whether building drops this file for its `content`, and so needs no result of it."""
        return False

    def detached(self) -> Self:
        """Return this file in a form that can be opened later and by a worker, when its archive has been read past."""
        if not self.is_member:
            return self
        with self.open() as file:
            copy = partial(io.BytesIO, file.read()) if self.size <= _HELD_BYTES else _TemporaryCopy(file)
        return replace(self, open=copy)


class _TemporaryCopy:
    """Opens a copy on disk, which lasts as long as this object does in the process that made it."""

    def __init__(self, file: BinaryIO) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix=TEMPORARY_PREFIX)
        weakref.finalize(self, os.unlink, self._path)
        with map_os_errors(LocalLocation(self._path)), open(descriptor, "wb") as copy:
            shutil.copyfileobj(file, copy)

    def __call__(self) -> AbstractContextManager[BinaryIO]:
        return LocalLocation(self._path).open()


class Row(NamedTuple):
    """One thing that a step is asked about. It is all that the step sees besides the sound, and so keys the result."""

    stretch: Stretch = WHOLE
    fields: Mapping[str, Any] | None = None
    """What the step reads of earlier steps, as JSON-like data."""

    @property
    def key(self) -> str:
        start, end, channels = self.stretch
        return fingerprint([float(start), None if end is None else float(end), channels, self.fields])


class Step(ABC):
    """Workers get a step by pickle, so it loads any model on first use, and keeps it.

    A fault of the sound is a result like any other: an `Encoding` with a `drop`. An error is never kept.
    """

    name: ClassVar[str]
    """Steps that answer different stretches in the same way may share one. Their results are then given together."""
    reads: ClassVar[tuple[str, ...]] = ()
    """The names of the earlier steps whose results `rows` needs."""
    has_version: ClassVar[bool] = True
    """Whether `identity` covers all of the step's code. If not, `build --force` runs the step again."""

    @property
    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that decides a result besides the sound and the row, as JSON-like data."""

    def rows(self, source: SourceFile, earlier: Results) -> list[Row]:
        """List what to ask about a file, each stretch once. By default, that is the whole of it."""
        return [Row()]

    def row_groups(self, source: SourceFile, earlier: Results) -> list[list[Row]]:
        """List the rows of each result that is stored for a file. By default, one result holds all of `rows`."""
        return [self.rows(source, earlier)]

    @abstractmethod
    def run(self, sound: Decoding, rows: Sequence[Row]) -> list[Encoding]:
        """Return a result for each row, in memory that does not grow with the recording's length."""

    @property
    def is_batched(self) -> bool:
        """Whether this is a `BatchedStep` that should run as one. Asked only if there is work."""
        return False


class Prepared(NamedTuple):
    """A recording that is ready for a model."""

    value: Any
    size: int
    """The bytes of memory that it takes."""


class BatchedStep(Step):
    """A step on whole recordings whose model one process may hold, as on a GPU, while workers only `prepare`.

    Each of its results has one row.
    """

    @abstractmethod
    def prepare(self, sound: Decoding, row: Row) -> Prepared:
        """Do the work that needs no model. A recording that is too long to hold in memory goes to `run` instead."""

    @abstractmethod
    def run_batch(self, values: Sequence[Any]) -> list[Encoding]:
        """Return for each prepared value what `run` gives for its recording."""

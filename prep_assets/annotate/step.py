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
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, NamedTuple, Protocol, Self

from prep_assets.backends import Location
from prep_assets.backends.local import TEMPORARY_PREFIX, LocalLocation, map_os_errors
from prep_assets.models.devices import CPU
from prep_assets.records.record import Stretch
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.hashing import fingerprint

if TYPE_CHECKING:
    from prep_assets.annotate.sound import Decoding
    from prep_assets.annotate.spool import Spool
    from prep_assets.audio.stream import Samples
    from prep_assets.store.encodings import Encoding
    from prep_assets.store.takedown_format import Times

WHOLE = Stretch(0.0)

HELD_BYTES = 8 << 20
"""A file that would be costly to read again is held in memory, up to this size."""

Results = Mapping[str, Mapping[Stretch, "Encoding"]]
"""What steps made of one file: by the step's name, and then by the stretch."""
Answers = dict[str, "Encoding"]
"""One step's results for one file, by each row's key."""


class Cutting(Protocol):
    """How a kind would cut one recording, given the results of some of its steps."""

    def is_uncut(self, earlier: Results) -> bool:
        """Say whether it is sound that its records give no stretches and no text."""

    def rows(self, earlier: Results) -> list[Row]:
        """List the rows that it would keep, each with all of its fields."""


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
    cutting: Cutting | None = field(default=None, kw_only=True, compare=False, repr=False)
    """For the steps of `annotate`. Workers do not get it."""

    def times_taken_down(self, excluded: Exclusions) -> Sequence[Times]:
        """List the times that building leaves out. With `ALL_OF_IT` among them, it needs no result of this file."""
        return ()

    def detached(self) -> Self:
        """Return this file in a form that a worker can open later. A member of an archive is copied for that."""
        return self._copied() if self.is_member else self

    def downloaded(self) -> Self:
        """Return this file in a form that a worker can open with no second transfer, unless it is large."""
        return self._copied() if self.location.remote and not self.is_member and self.size <= HELD_BYTES else self

    def _copied(self) -> Self:
        with self.open() as file:
            copy = partial(io.BytesIO, file.read()) if self.size <= HELD_BYTES else _TemporaryCopy(file)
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

    @property
    @abstractmethod
    def name(self) -> str:
        """Steps that answer different stretches in the same way may share one. Their results are given together."""

    @property
    def reads(self) -> tuple[str, ...]:
        """The names of the earlier steps whose results `rows` needs."""
        return ()

    labels_rows: ClassVar[bool] = False
    """Whether its results hold `labels`."""
    cost: ClassVar[float] = 1
    """About how long it takes beside other steps, for telling the time that is left."""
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

    def recall(self, rows: Sequence[Row], earlier: Answers) -> Answers:
        """Return those of some earlier answers that hold for these rows."""
        keys = (row.key for row in rows)
        return {key: earlier[key] for key in keys if key in earlier}

    def listens_to(self, seconds: float) -> bool:
        """Say whether to `run` on a recording of this length. A `PiecewiseStep` that does not is given pieces."""
        return True

    def run(self, sound: Decoding, rows: Sequence[Row]) -> list[Encoding]:
        """Return a result for each row, in memory that does not grow with the recording's length."""
        raise NotImplementedError


class Clip(NamedTuple):
    """A piece of a decoded recording."""

    spool: Spool
    row: Row

    @property
    def seconds(self) -> float:
        start, end, _ = self.row.stretch
        return (self.spool.seconds if end is None else end) - start

    def samples(self, rate: int) -> Samples:
        """Return the mean of its channels."""
        return self.spool.read(self.row.stretch, rate)[:, 0]


class PiecewiseStep(Step):
    """A step that hears pieces of a recording in any order, so that workers share it, and a kill loses few of them."""

    @property
    def device(self) -> str:
        """Where it runs. Anywhere but on the CPU, its pieces are gathered into large batches, across recordings."""
        return CPU

    def listens_to(self, seconds: float) -> bool:
        return False

    def pieces(self, rows: Sequence[Row], seconds: float) -> Sequence[Row]:
        """List what to hear for some rows: by default the rows themselves, and otherwise the pieces of a single one."""
        return rows

    @abstractmethod
    def hear(self, clips: Sequence[Clip], device: str) -> Iterable[Encoding]:
        """Yield a result for each clip. Those that come before an error are kept."""

    def combine(self, row: Row, pieces: Sequence[Encoding], seconds: float) -> Encoding:
        """Make a row's result from those of its pieces. Only a step that overrides `pieces` needs this."""
        raise NotImplementedError

"""A kind's second role: to serve stored rows to trainers. Most of it needs no bundle, which a release outlives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from prep_assets.errors import ConfigError

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

    from prep_assets.codecs.lookup import Playback

_NO_SOUND = "Only rows of `audio`, of `speakers`, and of `tokens` that name their codec can be played."


class RowAccess(Protocol):
    """Some stored rows, one at a time."""

    def array(self, row: int, name: str | None = None) -> NDArray[Any]:
        """Return a read-only view of a row's span of one array, by default the first."""

    def meta(self, row: int) -> dict[str, Any]: ...

    def cell(self, name: str, row: int) -> Any:
        """Return one value of the index."""


class Rows(RowAccess, Protocol):
    """One split of a release, as it is stored."""

    taken_down: NDArray[np.int64]
    """The ascending numbers of the rows that were taken down. No reader is asked for one, or may add one to another."""

    def __len__(self) -> int: ...

    def raw(self, rows: Sequence[int]) -> list[memoryview]:
        """Return the bytes of several rows of the first array, for far less work than `array` of each."""

    def metas(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        """Return the `meta` of several rows. If they are not in memory, the disk is asked for all at once."""

    def whole(self, shard: int, name: str | None = None) -> NDArray[Any]:
        """Return all of one shard's array, for work on many rows by their `shard`, `start` and `stop` columns."""

    def column(self, name: str) -> pa.ChunkedArray:
        """Return a whole column of the index. For a few rows, `cell` costs far less."""

    def fields(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Yield any fields that `where` takes, or `bundle`, for every row in order. It may decode all the metadata."""

    def derived(self, key: str, make: Callable[[], Iterable[bytes]]) -> memoryview:
        """Return what `make` works out from all the rows, joined. For a large split, a machine makes it only once."""


class Sound(NamedTuple):
    samples: NDArray[np.float32]
    """Of shape (frames,), or (frames, 2) for stereo, with full scale at 1."""
    rate: int

    @property
    def channels(self) -> int:
        return self.samples.shape[1] if self.samples.ndim > 1 else 1


class SilentError(ConfigError):
    """A release holds nothing that could be played."""


class LayoutConflictError(ConfigError):
    """Two bundles cannot share a dataset. The message continues "the bundles A and B"."""

    def __init__(self, what: str, ours: Any, theirs: Any, remedy: str = "Give each a dataset of its own.") -> None:
        super().__init__(f"differ in {what} ({ours} and {theirs}). {remedy}")


def expect_equal(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    if key := next((key for key in ours | theirs if ours.get(key) != theirs.get(key)), None):
        raise LayoutConflictError(f"layout: {key}", ours.get(key), theirs.get(key))


class Reader(ABC):
    """Turns stored rows into what a trainer wants. Subclasses take the kind's read options as keywords."""

    mixes_kinds: ClassVar[bool] = False
    """Whether bundles of different kinds that have this reader may share a dataset. It is exported as its first is."""

    def __init__(self, layout: dict[str, Any]) -> None:
        self.layout = layout

    def prepare(self, rows: Rows) -> None:  # noqa: B027
        """Work out what depends on the whole split. Runs on opening it, so that forked workers share the result."""

    @abstractmethod
    def item(self, rows: Rows, row: int, epoch: int) -> dict[str, Any]:
        """Read one example. Anything random in it derives from a seed, `epoch` and the row's identity."""

    @abstractmethod
    def batch(self, rows: Rows, picks: Sequence[tuple[int, int]]) -> dict[str, Any]:
        """Read the examples at each (row, epoch), padded and stacked."""

    @property
    def padded_frames(self) -> int | None:
        """The length to which every batch is padded, unless that is its longest row's."""
        return None

    def padding_to_longest(self) -> Reader:
        """Return a reader like this one that has no `padded_frames`."""
        return self

    def record(self, rows: RowAccess, row: int) -> dict[str, NDArray[Any] | str]:
        """Read a row whole, for Parquet and WebDataset exports. Without this method, a kind has neither.

        Nothing in it is random. Every row has the same keys, and its arrays differ only in their first dimension.
        """
        raise NotImplementedError

    def text(self, rows: RowAccess, row: int, meta: dict[str, Any]) -> str | None:
        """Return the words of a row whose metadata is `meta`, to show and to search."""
        return text if isinstance(text := meta.get("text"), str) else None

    def audio(self, rows: RowAccess, row: int, playback: Playback, seconds: float | None = None) -> Sound:
        """Return the sound of a row, or of its first `seconds`."""
        raise SilentError(_NO_SOUND)

    @property
    def why_silent(self) -> str | None:
        """Why no row of this layout can be played, whichever codecs are at hand. None if they can."""
        return _NO_SOUND if type(self).audio is Reader.audio else None

    @classmethod
    def join_layouts(cls, first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
        """Return the layout of a dataset of two bundles, or raise `LayoutConflictError`."""
        expect_equal(first, second)
        return first


@dataclass(frozen=True)
class Picture:
    """A PNG of panels of one height, one below the other, and the words that label it."""

    png: bytes
    panels: list[str]
    """Each panel's name, from the top."""
    x_axis: tuple[str, str]
    """The values at the left and right edges, with their unit."""
    y_axis: tuple[str, str]
    """The values at the bottom and top of each panel, with their unit."""
    caption: str


class Soundtrack(NamedTuple):
    """How to read a shard's first array as sound: (frames, codebooks) of tokens, with the coarsest codebook first.

    A uid's rows are put together by each segment's `start` in the source, which must count these frames.
    """

    rate_hz: float
    markers: tuple[int, ...] = ()
    """A frame that begins with one of these is no sound, and takes no time."""


class Readable:
    reader: ClassVar[type[Reader]]
    read_defaults: ClassVar[dict[str, Any]] = {}
    """The read options whose defaults for this kind are not those of `reader`."""
    unit: ClassVar[str] = "hours"
    """What users count this kind in: hours, or else a word for its rows."""

    def layout(self) -> dict[str, Any]:
        """Return what readers and exports need to know. `Reader.join_layouts` says which may share a dataset."""
        return {}

    def loader(self) -> dict[str, Any]:
        """Return defaults for the keywords of `DataModule`. A release keeps its first bundle's, in its layout."""
        return {}

    @classmethod
    def preview(cls, layout: dict[str, Any], rows: RowAccess, row: int) -> Picture | str | None:
        """Show one row as a picture or as text, if that tells more than its metadata."""
        return None

    @classmethod
    def soundtrack(cls, layout: dict[str, Any]) -> Soundtrack | None:
        """Describe the rows of this layout for `dedupe: [similar]` and the like. By default they are refused."""
        return None

    uids_are_hashes: ClassVar[bool] = False
    """Whether `uid_for` hashes what a user types, which must then be stored nowhere as it was typed."""

    @classmethod
    def uid_for(cls, text: str) -> str:
        """Return the uid that a user means by `text`, for kinds whose uids derive from something easier to type."""
        return text

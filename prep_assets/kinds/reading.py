"""A kind's second role: to serve stored rows to trainers. A reader needs only the release, and no bundle."""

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
    """Stored rows that can be read one at a time, by their numbers from 0."""

    def array(self, row: int, name: str | None = None) -> NDArray[Any]:
        """Return a row's data, as a read-only view of its shard.

        Args:
            row: The row's number.
            name: One of the kind's `arrays_stored`. By default the first.
        """

    def meta(self, row: int) -> dict[str, Any]:
        """Return a row's `Segment.meta`, with any columns and scores that were added when it was indexed.

        Args:
            row: The row's number.
        """

    def cell(self, name: str, row: int) -> Any:
        """Return one value of the index. This costs less than `meta`.

        Args:
            name: A column, such as `uid`, `duration_s` or one of the kind's `extra_columns`.
            row: The row's number.
        """


class Rows(RowAccess, Protocol):
    """One split of a release, as readers and exports are given it. `len(rows)` is its number of rows.

    Attributes:
        taken_down: The numbers of the rows that were taken down since, in ascending order. A reader is never asked for
            one, and must not serve one as part of another row's example.

    Example:
        for row in range(len(rows)):
            print(rows.cell("uid", row), rows.array(row).shape, rows.meta(row))
    """

    taken_down: NDArray[np.int64]

    def __len__(self) -> int: ...

    def raw(self, rows: Sequence[int]) -> list[memoryview]:
        """Return the bytes of several rows of the first array. This is far faster than calling `array` for each.

        Args:
            rows: The rows' numbers.
        """

    def metas(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        """Return the `meta` of several rows. Those that are not in memory are read from disk together.

        Args:
            rows: The rows' numbers.
        """

    def whole(self, shard: int, name: str | None = None) -> NDArray[Any]:
        """Return a whole array of one shard, to work on many rows at once by their `start` and `stop` columns.

        Args:
            shard: A value of the `shard` column.
            name: One of the kind's `arrays_stored`. By default the first.
        """

    def column(self, name: str) -> pa.ChunkedArray:
        """Return a whole column of the index. For a few rows, `cell` costs far less.

        Args:
            name: The column's name.
        """

    def fields(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Yield tables with some fields of every row, in order. This may decode all of the split's metadata.

        Args:
            names: Any fields that a `where` condition may name, or `bundle`.
        """

    def derived(self, key: str, make: Callable[[], Iterable[bytes]]) -> memoryview:
        """Return bytes that are computed from the whole split. For a large split, each machine computes them once.

        Args:
            key: Names the result in the cache. Change it whenever `make` would give other bytes for the same rows.
            make: Yields the bytes, in pieces.
        """


class Sound(NamedTuple):
    """The sound of a row, as `Reader.audio` returns it.

    Attributes:
        samples: Of shape (frames,), or (frames, 2) for stereo, with full scale at 1.
        rate: Samples a second.
    """

    samples: NDArray[np.float32]
    rate: int

    @property
    def channels(self) -> int:
        """1 for mono, and 2 for stereo."""
        return self.samples.shape[1] if self.samples.ndim > 1 else 1


class SilentError(ConfigError):
    """A release holds nothing that could be played."""


class LayoutConflictError(ConfigError):
    """Two bundles cannot share a dataset. `Reader.join_layouts` raises it.

    Args:
        what: What they differ in. It continues "the bundles A and B differ in".
        ours: The first bundle's value.
        theirs: The second bundle's value.
        remedy: A sentence that says what to do.
    """

    def __init__(self, what: str, ours: Any, theirs: Any, remedy: str = "Give each a dataset of its own.") -> None:
        super().__init__(f"differ in {what} ({ours} and {theirs}). {remedy}")


def expect_equal(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            raise LayoutConflictError(f"layout: {key}", ours.get(key), theirs.get(key))


class Reader(ABC):
    """Turns stored rows into the examples and batches that a trainer wants. A kind names its subclass as `reader`.

    Only `item` and `batch` are required. Keywords that a subclass adds to `__init__` are the kind's read options, which
    users pass to `open_dataset`.

    Args:
        layout: What the kind's `layout` returned when the release was made. It is kept as `self.layout`.

    Attributes:
        mixes_kinds: Whether bundles of different kinds may share a dataset if they all have this reader. The kind of
            the first bundle then exports the dataset.

    Example:
        class SignalsReader(Reader):
            def item(self, rows, row, epoch):
                return {"signal": rows.array(row)}

            def batch(self, rows, picks):
                return {"signal": np.stack([rows.array(row) for row, _ in picks])}
    """

    mixes_kinds: ClassVar[bool] = False

    def __init__(self, layout: dict[str, Any]) -> None:
        self.layout = layout

    def prepare(self, rows: Rows) -> None:  # noqa: B027
        """Compute whatever depends on the whole split. This runs when it is opened, so forked workers share the result.

        Args:
            rows: The split.
        """

    @abstractmethod
    def item(self, rows: Rows, row: int, epoch: int) -> dict[str, Any]:
        """Read one example, as `dataset[i]` returns it.

        Args:
            rows: The split.
            row: The row's number in `rows`.
            epoch: The epoch. Derive anything random from it, a seed and the row's identity, so that a run can resume.
        """

    @abstractmethod
    def batch(self, rows: Rows, picks: Sequence[tuple[int, int]]) -> dict[str, Any]:
        """Read several examples, padded and stacked, as `dataset.batch` returns them.

        Args:
            rows: The split.
            picks: The (row, epoch) of each example.
        """

    @property
    def padded_frames(self) -> int | None:
        """The length to which every batch is padded. None if a batch is padded to its longest row."""
        return None

    def padding_to_longest(self) -> Reader:
        """Return a reader like this one that pads to the longest row. Override it together with `padded_frames`."""
        return self

    def record(self, rows: RowAccess, row: int) -> dict[str, NDArray[Any] | str]:
        """Read all of a row, for Parquet and WebDataset exports. A kind has those formats only if this is overridden.

        Nothing in it may be random. Every row has the same keys, and its arrays differ only in their first dimension.

        Args:
            rows: The stored rows.
            row: The row's number in `rows`.
        """
        raise NotImplementedError

    def text(self, rows: RowAccess, row: int, meta: dict[str, Any]) -> str | None:
        """Return a row's words, to show and to search. By default they are `meta["text"]`.

        Args:
            rows: The stored rows.
            row: The row's number in `rows`.
            meta: The row's metadata.
        """
        text = meta.get("text")
        return text if isinstance(text, str) else None

    def audio(self, rows: RowAccess, row: int, playback: Playback, seconds: float | None = None) -> Sound:
        """Return a row's sound, for `listen` and `browse`. By default, rows cannot be played.

        Args:
            rows: The stored rows.
            row: The row's number in `rows`.
            playback: Loads a codec, for rows that are tokens.
            seconds: How much of the row's start is wanted. None means all of the row.
        """
        raise SilentError(_NO_SOUND)

    @property
    def why_silent(self) -> str | None:
        """Why no row of this layout can be played, whichever codecs are installed. None if rows can be played."""
        return _NO_SOUND if type(self).audio is Reader.audio else None

    @classmethod
    def join_layouts(cls, first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
        """Return the layout of a dataset of two bundles, or raise `LayoutConflictError`. By default they must be equal.

        Args:
            first: The layout of one bundle, or of several that have been joined.
            second: The layout of the next bundle.
        """
        expect_equal(first, second)
        return first


@dataclass(frozen=True)
class Picture:
    """A picture of one row, as `Readable.preview` returns it.

    Attributes:
        png: A PNG of panels of equal height, one below the other.
        panels: Each panel's name, from the top.
        x_axis: The values at the left and right edges, with their unit: `("0 s", "12 s")`.
        y_axis: The values at the bottom and top of each panel, with their unit.
        caption: A sentence that says what is shown.
    """

    png: bytes
    panels: list[str]
    x_axis: tuple[str, str]
    y_axis: tuple[str, str]
    caption: str


class Soundtrack(NamedTuple):
    """Says that a kind's rows are tokens of sound, so that near-duplicates can be found among them.

    The first array must be (frames, codebooks), with the coarsest codebook first. Each `Segment.start` must count
    those frames, since a uid's rows are put together by it.

    Attributes:
        rate_hz: Frames a second.
        markers: Tokens that are not sound. A frame that begins with one is skipped, and takes no time.
    """

    rate_hz: float
    markers: tuple[int, ...] = ()


class Readable:
    """The members of a kind that say how its rows are read and shown. Only `reader` is required.

    Attributes:
        reader: The kind's subclass of `Reader`.
        read_defaults: Defaults for read options, where this kind's differ from those of `reader`.
        unit: What summaries count: `"hours"`, or else a plural for the kind's rows, such as `"lines"`.
        uids_are_hashes: Whether `uid_for` hashes what a user types. The typed text is then never stored.

    Example:
        reader = SignalsReader

        def layout(self):
            return {"window": self.options.window}
    """

    reader: ClassVar[type[Reader]]
    read_defaults: ClassVar[dict[str, Any]] = {}
    unit: ClassVar[str] = "hours"
    uids_are_hashes: ClassVar[bool] = False

    def layout(self) -> dict[str, Any]:
        """Return the JSON-like data that readers and exports need to know, such as a sample rate. A release keeps it.

        Bundles may share a dataset only if `Reader.join_layouts` accepts their layouts.
        """
        return {}

    def loader(self) -> dict[str, Any]:
        """Return defaults for the keywords of `DataModule`. A release keeps those of its first bundle."""
        return {}

    @classmethod
    def preview(cls, layout: dict[str, Any], rows: RowAccess, row: int) -> Picture | str | None:
        """Show a row as a picture or as text, in Dagster, `browse` and data cards. None shows only its metadata.

        Args:
            layout: The release's layout.
            rows: The stored rows.
            row: The row's number in `rows`.
        """
        return None

    @classmethod
    def soundtrack(cls, layout: dict[str, Any]) -> Soundtrack | None:
        """Describe the rows as tokens of sound. With None, settings such as `dedupe: [similar]` are refused.

        Args:
            layout: The layout of the bundle or release.
        """
        return None

    @classmethod
    def uid_for(cls, text: str) -> str:
        """Return the uid that a user means, for a kind whose uids derive from something easier to type.

        Args:
            text: What the user gave to a command such as `explain` or `takedown`: a file's path, say.
        """
        return text

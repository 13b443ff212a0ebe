"""The usual way to write a kind: find uids, cut each into segments, supply their arrays.

This module numbers them, accounts for each one, and gathers them into the batches that the engine stores.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from prep_assets.kinds.base import Job, Kind, OptionsT, OutputBatch, Record

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from prep_assets.store.takedown_format import Times

DataT = TypeVar("DataT")

_START = attrgetter("start")


@dataclass(slots=True)
class Item(Generic[DataT]):
    """A uid that is in."""

    uid: str
    data: DataT
    """Whatever `cut` and `arrays` need. It is not stored."""
    facts: dict[str, Any]
    """Stored in the uids table, and shown by `explain`: the source file, the length."""
    content: NDArray[Any] | int | None = None
    """What makes two uids copies of each other, or its `array_hash`. By default, the arrays that are stored for it."""
    notes: dict[str, str] = field(default_factory=dict)
    """Messages by code, for what users should know though it cost no data. May be added to at any stage."""
    records: Sequence[Record] = ()
    """The uid's own, for a kind that `HasManifests`."""
    file_hash: int | None = None
    """Identifies the file that it is cut from, in a kind that has the column `FILE_HASH`."""
    labelled: Mapping[str, Iterable[str]] = field(default_factory=dict)
    """The fields that models have given its rows, by the model. `cut` may narrow it."""


@dataclass(slots=True, eq=False)
class Segment:
    """One training row."""

    start: int
    """In the source, in the kind's unit."""
    stop: int
    duration_s: float
    meta: dict[str, Any]
    """What `meta(i)` returns. `arrays` may still add to it."""
    columns: dict[str, Any] = field(default_factory=dict)
    """What indexes and filters see without decoding `meta`: `dataset` (by default the bundle's name), `lang`, `tags`,
    `quality`, `original_id`, `parent_id`, and the kind's `extra_columns`."""


@dataclass(slots=True)
class Drop:
    """A uid or a segment that is left out. `format.INVALID_REASONS` lists the reasons that mean bad data."""

    reason: str
    detail: str
    """Names files relative to the bundle, so that the same input gives the same bytes wherever it lies."""
    uid: str = ""
    """Set by `find_uids` only."""
    segment: Segment | None = None
    """The row that it would have been. `arrays` says which it drops. `cut` may, so that takedowns reach its words."""
    stretch: str | None = None
    """The name of the stretch that would have been the row. Set by `cut` only, in a kind that has `is_stretch`."""
    file_hash: int | None = None
    """As an item's. Set by `find_uids` only."""
    seconds: float = 0.0
    """How much sound goes with it, if that is to be counted. Set by `cut` only."""


@dataclass(slots=True)
class Piece:
    """Data to append to a shard, and the rows that lie in it."""

    arrays: dict[str, NDArray[Any]]
    rows: list[tuple[Segment, int, int]]
    """Each with its start and stop in this piece of the first array. Of the other arrays, a row spans the piece."""


class UidwiseKind(Kind[OptionsT], Generic[OptionsT, DataT]):
    extra_columns: Mapping[str, str] = {}
    """Further columns that `arrange` needs, each with the name of its Arrow type."""

    @abstractmethod
    def find_uids(self, job: Job) -> Iterator[Item[DataT] | Drop]:
        """Yield every uid of the part once, in an order that depends on nothing but the input."""

    @abstractmethod
    def cut(self, item: Item[DataT]) -> Iterable[Segment | Drop]:
        """Yield every candidate segment of a uid. No I/O."""

    @abstractmethod
    def arrays(self, item: Item[DataT], segments: list[Segment]) -> Iterable[Piece | Drop]:
        """Yield the data of a uid's segments, each in one piece or one drop. A drop of no segment takes them all."""

    def facts_to_store(self, item: Item[DataT], kept: Collection[Segment]) -> dict[str, Any]:
        """Return a uid's facts, less any words that belong only to other rows than these."""
        return item.facts

    def forget(self, item: Item[DataT], times: Sequence[Times], kept: Sequence[Segment]) -> None:
        """Erase the times that were taken down of a uid, if any, from cached results. `kept` rows stay whole."""

    def blocks(self, job: Job) -> Iterator[OutputBatch]:
        from prep_assets.kinds.gather import Gatherer

        return Gatherer(self, job).blocks()


def covering(name: str, array: NDArray[Any], segments: Sequence[Segment]) -> Iterator[Piece]:
    """Yield the stretches of `array` that `segments` cover. Segments that overlap share their data."""
    rows: list[tuple[Segment, int, int]] = []
    start = stop = 0
    for segment in sorted(segments, key=_START):
        if rows and segment.start > stop:
            yield Piece({name: array[start:stop]}, rows)
            rows = []
        if not rows:
            start = stop = segment.start
        stop = max(stop, segment.stop)
        rows.append((segment, segment.start - start, segment.stop - start))
    if rows:
        yield Piece({name: array[start:stop]}, rows)

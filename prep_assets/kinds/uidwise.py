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
    """One uid that `find_uids` has read, such as a track or a clip. It is passed to `cut` and then to `arrays`.

    Attributes:
        uid: Its name, which is unique in the bundle.
        data: Whatever `cut` and `arrays` need, such as its samples. It is not stored.
        facts: JSON-like data that is stored and that `explain` shows, such as the source file and the length.
        content: An array that is equal for copies of this uid, or its hash. By default, its stored arrays are hashed.
        notes: Warnings that cost no data, as messages by a short code. `cut` and `arrays` may add more.
        records: Its lines of manifests and overlays, in a kind that `HasManifests`.
        file_hash: A hash of the file that it is cut from, in a kind whose `extra_columns` include `file_hash`.
        labelled: The fields that each model has given its rows, by the model's name. `cut` may remove some.

    Example:
        Item("ramp.npy", signal, facts={"samples": len(signal)})
    """

    uid: str
    data: DataT
    facts: dict[str, Any]
    content: NDArray[Any] | int | None = None
    notes: dict[str, str] = field(default_factory=dict)
    records: Sequence[Record] = ()
    file_hash: int | None = None
    labelled: Mapping[str, Iterable[str]] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Segment:
    """One training row, which `cut` makes from an item.

    Attributes:
        start: Where the row starts in its source, in a unit of the kind's choice, such as frames or samples.
        stop: Where the row ends, exclusive.
        duration_s: Its length in seconds.
        meta: The JSON-like data that a dataset's `meta(i)` returns. `arrays` may still add to it.
        columns: Values for the index, where filters find them without decoding `meta`: `dataset` (by default the
            bundle's name), `lang`, `tags`, `quality`, `original_id`, `parent_id`, and the kind's `extra_columns`.

    Example:
        Segment(0, 100, duration_s=1.0, meta={"id": item.uid}, columns={"lang": "en"})
    """

    start: int
    stop: int
    duration_s: float
    meta: dict[str, Any]
    columns: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Drop:
    """A uid or a segment that is left out. Yield one in its place, and it is counted and shown by `explain`.

    Attributes:
        reason: A short code to count it under, such as `too_short`. These codes mean bad data, and count towards
            `max_invalid_fraction`: `unreadable`, `cut_off`, `not_finite`, `missing_file`, `bad_shape`, `bad_type`
            and `bad_value`.
        detail: The cause, for people. It is stored, so name files relative to the bundle, which may be moved.
        uid: The uid that is left out. Only `find_uids` sets it.
        segment: The row that is left out. `arrays` sets it to drop one row and not all. `cut` may set it, so that
            a takedown also finds the words of a row that was never kept.
        stretch: The name of the stretch that is left out, such as `ep1#t=3,5`. Only `cut` sets it, in a kind whose
            `extra_columns` include `is_stretch`.
        file_hash: The same as an item's. Only `find_uids` sets it.
        seconds: How much sound is left out, if that should be counted. Only `cut` sets it.

    Example:
        Drop("bad_shape", "it has two channels; save one", uid="stereo.npy")
    """

    reason: str
    detail: str
    uid: str = ""
    segment: Segment | None = None
    stretch: str | None = None
    file_hash: int | None = None
    seconds: float = 0.0


@dataclass(slots=True)
class Piece:
    """Data to append to a shard, and the rows that lie in it. `covering` makes the usual ones.

    Attributes:
        arrays: The data, by names from the kind's `arrays_stored`. Each is appended along its first axis.
        rows: Each segment, with its start and stop in this piece of the first array. Of any other array, a row gets
            all that this piece holds.

    Example:
        Piece({"signal": samples, "label": np.array([3])}, [(segment, 0, len(samples))])
    """

    arrays: dict[str, NDArray[Any]]
    rows: list[tuple[Segment, int, int]]


class UidwiseKind(Kind[OptionsT], Generic[OptionsT, DataT]):
    """The usual base class of a kind. It works through a part one uid at a time.

    Write `survey`, `find_uids`, `cut` and `arrays`, and set the four class attributes of the example. Numbering,
    accounting, hashing and takedowns are done for you.

    Attributes:
        extra_columns: Further columns of the index, each with the name of its Arrow type: `{"speaker": "string"}`.
            `cut` gives their values in `Segment.columns`.

    Example:
        class Signals(UidwiseKind):
            options_type = Options
            reader = SignalsReader
            code_version = "1"
            arrays_stored = ("signal",)

            def survey(self):
                return Survey([Part(entry.name, {entry.name: entry}) for entry in self.root.files()])

            def find_uids(self, job):
                for name, entry in job.part.inputs.items():
                    signal = np.load(io.BytesIO((self.root / name).read(entry.version)))
                    yield Item(name, signal.astype("<f4"), {"samples": len(signal)})

            def cut(self, item):
                for start in range(0, len(item.data) - 99, 100):
                    yield Segment(start, start + 100, 1.0, {"id": item.uid})

            def arrays(self, item, segments):
                return covering("signal", item.data, segments)
    """

    extra_columns: Mapping[str, str] = {}

    @abstractmethod
    def find_uids(self, job: Job) -> Iterator[Item[DataT] | Drop]:
        """Read a part, and yield an `Item` or a `Drop` for each uid, in an order that depends only on the input.

        Args:
            job: The part to read. Its files are in `job.part.inputs`.
        """

    @abstractmethod
    def cut(self, item: Item[DataT]) -> Iterable[Segment | Drop]:
        """Yield a `Segment` for each row of a uid, and a `Drop` for each candidate that is left out. Do no I/O.

        Args:
            item: What `find_uids` yielded.
        """

    @abstractmethod
    def arrays(self, item: Item[DataT], segments: list[Segment]) -> Iterable[Piece | Drop]:
        """Yield the data of a uid's rows. Every segment must be in exactly one `Piece` or `Drop`.

        A `Drop` that names no segment drops all that have not been yielded yet.

        Args:
            item: What `find_uids` yielded.
            segments: What `cut` yielded, less any that were taken down.
        """

    def facts_to_store(self, item: Item[DataT], kept: Collection[Segment]) -> dict[str, Any]:
        """Return the facts to store for a uid. If they quote its rows, leave out the words of rows that are not kept.

        Args:
            item: The uid. By default, all of its `facts` are stored.
            kept: Its rows that are kept.
        """
        return item.facts

    def forget(self, item: Item[DataT], times: Sequence[Times], kept: Sequence[Segment]) -> None:
        """Erase what was taken down of a uid from any results that the kind has cached. By default, do nothing.

        Args:
            item: The uid. Once a bundle has a takedown, this is called for each of its items.
            times: Each (start, end) in seconds that was taken down, if any. An end of None is the recording's.
            kept: The rows that stay, whose data must stay whole.
        """

    def blocks(self, job: Job) -> Iterator[OutputBatch]:
        """Call `find_uids`, `cut` and `arrays`, and gather what they yield. A subclass leaves this as it is.

        Args:
            job: The part to build.
        """
        from prep_assets.kinds.gather import Gatherer

        return Gatherer(self, job).blocks()


def covering(name: str, array: NDArray[Any], segments: Sequence[Segment]) -> Iterator[Piece]:
    """Yield the pieces of an array that some segments cover, for `arrays` to return. Overlaps are stored once.

    Args:
        name: The first of the kind's `arrays_stored`.
        array: All the data of one uid.
        segments: Rows whose `start` and `stop` count along the first axis of `array`.
    """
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

"""The protocol that every kind meets.

A kind says what its options are, lists its parts, turns a part into uids, segments and arrays, arranges rows into
splits, serves them to trainers and writes its export. It knows nothing of Dagster, commits, build keys or retries.
Most kinds subclass `uidwise.UidwiseKind`, and so deal with one uid at a time.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

from prep_assets.format import Check, Contents
from prep_assets.storage import Entry, Location, Locator, Sink

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray


class Settings(BaseModel):
    """A section of `prep.yaml`. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given or ()


Paths = Annotated[tuple[str, ...], BeforeValidator(_listed)]
"""An option that takes one path, a list of them, or nothing."""


class Options(Settings):
    """A bundle's options. Paths stay as the user wrote them; `Kind.locate` resolves them."""

    kind: str
    path: str


@dataclass(frozen=True)
class Part:
    key: str
    inputs: dict[str, Entry] = field(default_factory=dict)
    """The files that the part is made from, by a name that stays the same when the bundle is moved."""
    listings: tuple[str, ...] = ()
    """Those of `inputs` that `Kind.claims` reads."""
    info: Any = None
    """Anything else that decides its output, as JSON-like data: a song's line in a CSV, say."""
    incomplete: str | None = None
    """For a part that has only half landed, what is missing and what to do about it."""


@dataclass(frozen=True)
class Survey:
    """What a bundle's source holds now. Sensors ask on every tick, so listing must be enough to tell."""

    parts: list[Part]
    """In any order."""
    manifests: dict[str, Entry] = field(default_factory=dict)
    """The files that `Kind.records` reads, by their path as written. Each part depends on its own records alone."""
    index_inputs: dict[str, Entry] = field(default_factory=dict)
    """The files that `Kind.arrange` reads. A change runs the index again and builds no part."""
    warnings: list[str] = field(default_factory=list)
    """Shown before any work starts."""


class Record(NamedTuple):
    """One entry of a manifest. Of several with the same manifest and uid, the last wins, with a warning."""

    manifest: str
    """A name for the file that stays the same when the bundle is moved."""
    uid: str
    fields: dict[str, Any]
    part: str | None = None
    """None sends it to each part whose `Kind.claims` has the uid."""


@dataclass(frozen=True)
class Job:
    """One part to work on."""

    part: Part
    records: list[Record]
    """The part's own, ordered by manifest and uid."""
    excluded: frozenset[str]
    """Uids to drop as `taken_down`, before any of their data or metadata is passed on."""
    through: str = "shard"
    """The last of `format.STAGES` to run."""


@dataclass(slots=True)
class Block:
    """A stretch of a part's output, with the columns of `tables`. Every field is optional, and each is appended."""

    seen: int = 0
    """How many uids were met: each is in `uids`, or in `drops` without a segment, or in both."""
    cut: int = 0
    """How many candidate segments were met: each is in `rows`, or in `drops` with its number."""
    uids: pa.Table | None = None
    segments: pa.Table | None = None
    drops: pa.Table | None = None
    rows: pa.Table | None = None
    """Positions count from the start of the shard, not of this block."""
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Copied before the next block is asked for, so a kind may reuse the memory."""
    notes: list[tuple[str, str]] = field(default_factory=list)
    """(code, message) for what users should know, though it cost no data."""


@dataclass
class Arrangement:
    """A bundle's rows, in the kind's own splits."""

    splits: dict[str, pa.Table]
    """Rows in their final order. Columns that the kind adds, such as a label, go in the index and in `meta(i)`."""
    drops: list[pa.Table] = field(default_factory=list)
    """Rows left out, each table with `reason` and `detail` columns added; see `dropping`."""
    extras: dict[str, Any] = field(default_factory=dict)
    """JSON-like data for the export, kept in `BundleSummary.extras`."""
    warnings: list[str] = field(default_factory=list)


def dropping(rows: pa.Table, reason: str, detail: str | pa.Array) -> pa.Table:
    """`rows` marked as left out of a release."""
    import pyarrow as pa

    details = pa.repeat(detail, len(rows)) if isinstance(detail, str) else detail
    return rows.append_column("reason", pa.repeat(reason, len(rows))).append_column("detail", details)


class Rows(Protocol):
    """One split of a release, as it is stored."""

    def __len__(self) -> int: ...

    def array(self, row: int, name: str | None = None) -> NDArray[Any]:
        """A read-only view of a row's span of one array, by default the first."""

    def raw(self, rows: Sequence[int]) -> list[memoryview]:
        """The bytes of several rows of the first array, for far less work than `array` of each."""

    def whole(self, shard: int, name: str | None = None) -> NDArray[Any]:
        """All of one shard's array, for work on many rows at once with the `shard`, `start` and `stop` columns."""

    def meta(self, row: int) -> dict[str, Any]: ...

    def column(self, name: str) -> pa.ChunkedArray:
        """A column of the index."""


class Reader(ABC):
    """Turns stored rows into what a trainer wants. Subclasses take the kind's read options as keywords."""

    def __init__(self, layout: dict[str, Any]) -> None:
        self.layout = layout

    @abstractmethod
    def item(self, rows: Rows, row: int, epoch: int) -> dict[str, Any]:
        """One example. Anything random in it derives from a seed, `epoch` and the row's identity."""

    @abstractmethod
    def batch(self, rows: Rows, picks: Sequence[tuple[int, int]]) -> dict[str, Any]:
        """The examples at each (row, epoch), padded and stacked."""


class ExportFolder(Protocol):
    def create(self, name: str, **description: Any) -> AbstractContextManager[Sink]:
        """Start a file. `description`, such as its dtype and shape, goes in `layout.json`."""


OptionsT = TypeVar("OptionsT", bound=Options)


class Kind(ABC, Generic[OptionsT]):
    """One bundle, and how to read it. Creating one does no I/O: Dagster's definitions create them all at import."""

    options_type: type[OptionsT]
    reader: ClassVar[type[Reader]]
    code_version: ClassVar[str]
    """Raise this when the same input would give other output. Every part is then rebuilt."""
    arrays_stored: ClassVar[tuple[str, ...]]
    """The arrays that a shard may hold. `start` and `stop` address the first."""
    training_split: ClassVar[str] = "train"
    unit: ClassVar[str] = "hours"
    """What users count this kind in: hours, or else a word for its rows."""
    splits_overlap: ClassVar[bool] = False
    """Whether the kind's own splits share uids by design, which is then no leak."""
    check_names: ClassVar[tuple[str, ...]] = ()
    """The names of what `checks` returns."""

    def __init__(self, name: str, options: OptionsT, seed: int, locate: Locator) -> None:
        self.name, self.options, self.seed, self.locate = name, options, seed, locate
        self.root: Location = locate(options.path)

    # Planning

    @abstractmethod
    def survey(self) -> Survey:
        """List the parts. A source that is not laid out as expected raises `MissingError`, saying what was expected."""

    @abstractmethod
    def recipe(self) -> dict[str, Any]:
        """The options, and the seed if it matters, that decide a part's output. They go into its build key."""

    @abstractmethod
    def layout(self) -> dict[str, Any]:
        """What readers and exports need to know. The bundles of one dataset must agree on it."""

    def loader(self) -> dict[str, Any]:
        """Defaults for the keywords of `DataModule`. A release keeps its first bundle's, in its layout."""
        return {}

    def estimate_bytes(self, part: Part) -> int:
        """About how large the part's shard will be."""
        return sum(entry.size for entry in part.inputs.values())

    # The manifest, for kinds whose survey names any

    def records(self, survey: Survey, warn: Callable[[str], None]) -> Iterable[Record]:
        """Every record of every manifest. A bad one is passed to `warn`, and skipped."""
        return ()

    def claims(self, part: Part) -> Iterable[str]:
        """The uids whose records this part needs, for records that do not name their part."""
        return ()

    def trim(self, record: Record) -> dict[str, Any]:
        """The fields that building uses. The others are never copied into the store."""
        return record.fields

    # Building and indexing

    @abstractmethod
    def blocks(self, job: Job) -> Iterator[Block]:
        """Run a part's stages, reading each input once. An input that cannot be read at all raises."""

    def arrange(self, rows: pa.Table, survey: Survey) -> Arrangement:
        """Assign what spans parts: splits, labels, order, a cap.

        `rows` has the columns of `tables.ROWS` and the kind's own, less `meta`, plus `shard` and `row`. It is in part
        order. Every row must end up in a split or in the drops.
        """
        return Arrangement({self.training_split: rows})

    @classmethod
    def combine(cls, arranged: Mapping[str, Arrangement]) -> None:
        """Assign, in place, what spans the bundles of a dataset, such as labels. Runs once all are arranged."""

    def checks(self, splits: Mapping[str, pa.Table], survey: Survey) -> list[Check]:
        """Test this bundle's rows in the finished splits of a dataset."""
        return []

    # Releases. These are class methods because a release outlives the configuration that made it.

    @classmethod
    @abstractmethod
    def export(cls, contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
        """Write the files that existing trainers read."""

    @classmethod
    def preview(cls, layout: dict[str, Any], rows: Rows, row: int) -> bytes | None:
        """A PNG of one row, if a picture tells more than its metadata."""
        return None

    @classmethod
    def uid_for(cls, text: str) -> str:
        """The uid that a user means by `text`, for kinds whose uids are derived from something easier to type."""
        return text

    # First use. A kind that is a package keeps these in modules of their own, which only `init` and `demo` import.

    @classmethod
    def recognise(cls, folder: Location, spell: Callable[[Location], str]) -> dict[str, dict[str, Any]]:
        """For `init`: the bundles of this kind at or below `folder`, as options by name. `spell` writes a path."""
        return cls._from_module("recognise", "recognise", folder, spell)

    @classmethod
    def write_sample(cls, folder: Path) -> dict[str, Any]:
        """For `demo`: write a small seeded bundle below `folder`; return its `bundles` and `datasets` sections."""
        return cls._from_module("sample", "write_sample", folder)

    @classmethod
    def _from_module(cls, module: str, function: str, *arguments: Any) -> dict[str, Any]:
        name = f"{cls.__module__}.{module}"
        if not (hasattr(import_module(cls.__module__), "__path__") and find_spec(name)):
            return {}
        return dict(getattr(import_module(name), function)(*arguments))

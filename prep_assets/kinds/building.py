"""A kind's first role: to list its parts, and turn each into uids, segments and arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import AfterValidator, BeforeValidator, JsonValue

from prep_assets.backends import Entry, Location, Locator
from prep_assets.inputs.settings import Settings
from prep_assets.records.join import by_uid
from prep_assets.records.schema import default_fields
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import ENCODED, MEASURED, STAGES
from prep_assets.store.takedown_format import NearCopy, Sighting, Where

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

    from prep_assets.annotate.results import PartResults
    from prep_assets.annotate.step import SourceFile, Step
    from prep_assets.records.manifest import Manifest
    from prep_assets.records.record import Record
    from prep_assets.records.schema import Schema


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given or ()


Paths = Annotated[tuple[str, ...], BeforeValidator(_listed)]
"""An option that takes one path, a list of them, or nothing."""


class Options(Settings):
    """A bundle's options. Paths stay as the user wrote them; `Builder.locate` resolves them."""

    kind: str
    """How the bundle is read and cut: `audio`, `tokens`, `tts`, `stems`, `speakers` or `text`. A kind of your own is
    `module:Class`, or the name of its entry point.
    """
    path: str
    """Where the raw data is, on disk or on S3. Each kind says what it expects there."""
    fields: Annotated[dict[str, JsonValue], AfterValidator(default_fields)] = {}
    """Values for every row that lacks them, such as `{speaker: linda, lang: en}`. What differs from row to row, such as
    `id` or `duration`, is refused, and so are `dataset` and `task`.
    """


@dataclass(frozen=True)
class Part:
    key: str
    inputs: dict[str, Entry] = field(default_factory=dict)
    """The files that the part is made from, by a name that stays the same when the bundle is moved."""
    listings: tuple[str, ...] = ()
    """Those of `inputs` that `HasManifests.listed_uids` reads, or that decide what a manifest's names mean."""
    info: Any = None
    """Anything else that decides its output, as JSON-like data: a song's line in a CSV, say."""
    incomplete: str | None = None
    """For a part that has only half landed, what is missing and what to do about it."""

    @property
    def input_bytes(self) -> int:
        return sum(entry.size for entry in self.inputs.values())


@dataclass(frozen=True)
class Survey:
    """What a bundle's source holds now. Sensors ask on every tick, so listing must be enough to tell."""

    parts: list[Part]
    """In any order."""
    manifests: dict[str, Entry] = field(default_factory=dict)
    """The files of `HasManifests.manifests`, by their path as written. Each part depends on its own records alone."""
    index_inputs: dict[str, Entry] = field(default_factory=dict)
    """The files that `Arranger.arrange` reads. A change runs the index again and builds no part."""
    warnings: list[str] = field(default_factory=list)
    """Shown before any work starts."""


@dataclass(frozen=True)
class Job:
    """One part to work on."""

    part: Part
    records: list[Record]
    """The part's own, ordered by source and uid."""
    excluded: Exclusions
    """Uids to drop as `taken_down`, before any of their data or metadata is passed on. Ask it with `in`."""
    through: str = "shard"
    """The last of `format.STAGES` to run."""
    results: PartResults | None = None
    """For a kind that `HasSteps`, what they made of its `sources`."""
    has_values: Callable[[Mapping[str, Any], Where], bool] | None = None
    """Says whether a row with these fields has the values of a `takedown --where`. None if there is no such."""
    find_original: Callable[[Iterable[tuple[int, NDArray[Any]]]], NearCopy | None] | None = None
    """Finds what a `takedown --similar` took down that is like these rows, each with its first frame. None likewise."""


@dataclass(slots=True)
class OutputBatch:
    """A stretch of a part's output, with the columns of `tables`. Every field is optional, and each is appended."""

    seen: int = 0
    """How many uids were met: each is in `uids`, or in `drops` without a segment, or in both."""
    cut: int = 0
    """How many candidate segments were met: each is in `rows`, or in `drops` with its number."""
    uids: pa.Table | None = None
    segments: pa.Table | None = None
    drops: pa.Table | None = None
    rows: pa.Table | None = None
    """Positions count from the start of the shard, not of this batch."""
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Copied before the next batch is asked for, so a kind may reuse the memory."""
    notes: list[tuple[str, str]] = field(default_factory=list)
    """(code, message) for what users should know, though it cost no data."""
    sightings: list[Sighting] = field(default_factory=list)
    """What was left out for a takedown, other than by its name."""
    dropped_s: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By reason, the length of the dropped segments, where the kind gives it."""
    labelled: set[tuple[str, str]] = field(default_factory=set)
    """Each model with a field that it has given."""

    @property
    def holds_only_arrays(self) -> bool:
        has_no_table = self.uids is self.segments is self.drops is self.rows is None
        return has_no_table and not (self.seen or self.cut or self.notes or self.sightings)


OptionsT = TypeVar("OptionsT", bound=Options)


class Builder(ABC, Generic[OptionsT]):
    """One bundle, and how to build it. Creating one does no I/O: Dagster's definitions create them all at import."""

    options_type: type[OptionsT]
    code_version: ClassVar[str]
    """Raise this when the same input would give other output. Every part is then rebuilt."""
    arrays_stored: tuple[str, ...]
    """The arrays that a shard may hold. `start` and `stop` address the first. A bundle may add to its class's."""

    def __init__(self, name: str, options: OptionsT, seed: int, locate: Locator) -> None:
        self.name, self.options, self.seed, self.locate = name, options, seed, locate
        self.root: Location = locate(options.path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle so that a worker first imports the kind as the project did, perhaps from beside `prep.yaml`."""
        return _new_kind, (self.options.kind, self.locate.base), vars(self)

    @abstractmethod
    def survey(self) -> Survey:
        """List the parts. A source that is not laid out as expected raises `MissingError`, saying what was expected."""

    @abstractmethod
    def blocks(self, job: Job) -> Iterator[OutputBatch]:
        """Run a part's stages, reading each input once. An input that cannot be read at all raises."""

    def read_whole(self, part: Part) -> Iterable[tuple[Location, Entry]]:
        """List the inputs that `blocks` will `read` or `fetch`, if its work is quick for their size.

        From S3 they are then transferred together, while the worker computes an earlier part.
        """
        return ()

    def recipe(self) -> dict[str, Any]:
        """Return what decides a part's output, for its build key: by default, the seed and the kind's options."""
        return {"seed": self.seed, **self.options.model_dump(mode="json", exclude={"kind", "path", "fields"})}

    def may_vanish(self, part: str) -> bool:
        """Say whether a part is only a share of files by hash, so that losses are told by counting uids."""
        return False

    def estimate_bytes(self, part: Part) -> int:
        """Say about how large a part's shard will be, for `plan`."""
        return part.input_bytes


class HasManifests(ABC):
    """The role of a `UidwiseKind` whose rows get their fields from records. Its survey names the manifests.

    Its `cut` must read only an item's `uid`, `facts` and `records`. When a field changes that is not among the schema's
    `cutting`, the rows are then described again from the store, and no part is built.
    """

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def manifests(self, survey: Survey) -> list[Manifest]:
        """List the manifests and overlays, in order."""

    def records_by_uid(self, records: list[Record]) -> Mapping[str, Sequence[Record]]:
        """Give each uid of a part the `records` of its item."""
        return by_uid(records)

    def listed_uids(self, part: Part) -> Iterable[str]:
        """List a part's uids, for records that do not name their part."""
        return ()


class HasSteps(ABC):
    """The role of a kind that has costly steps run on its recordings first. Its `recipe` should cover them."""

    @property
    def has_steps(self) -> bool:
        """Whether this bundle's options ask for any. Unlike `steps`, this must do no I/O."""
        return True

    @property
    def annotate(self) -> Mapping[str, str]:
        """The `use` of each step in the bundle's `annotate`, by the step's name. This must do no I/O.

        Such steps may read any field of a row, so a part is then built again when any of its records changes.
        """
        return {}

    @abstractmethod
    def steps(self) -> list[Step]:
        """List the steps, each after those that it reads. `build` counts the files that the first has run on."""

    @abstractmethod
    def sources(self, job: Job) -> Iterable[SourceFile]:
        """Yield each file whose results building will ask for, and none that is taken down."""

    def possible_sources(self, part: Part) -> Iterable[SourceFile]:
        """Yield the files for `plan`, which has none of the part's records."""
        return self.sources(Job(part, [], Exclusions()))


def steps_of(kind: object) -> list[Step]:
    return kind.steps() if isinstance(kind, HasSteps) else []


def stages_of(kind: object) -> tuple[str, ...]:
    """Name a bundle's stages. This does no I/O."""
    if not (isinstance(kind, HasSteps) and kind.has_steps):
        return STAGES
    return (ENCODED, MEASURED, *kind.annotate, *STAGES) if kind.annotate else (ENCODED, *STAGES)


def annotate_of(kind: object) -> Mapping[str, str]:
    return kind.annotate if isinstance(kind, HasSteps) else {}


def is_importable(kind: object) -> bool:
    """Say whether a worker can import a kind. One that a script defines is built in the script's process."""
    return type(kind).__module__ != "__main__"


def _new_kind(name: str, folder: Path) -> object:
    from prep_assets.kinds import load_kind

    return object.__new__(load_kind(name, folder))


MAX_PART_NUMBER = 999_999


def is_number(key: str) -> bool:
    return key.isascii() and key.isdigit() and len(key) < 19


def in_order(keys: Iterable[str]) -> list[str]:
    """Sort keys by number if all are numbers, and otherwise by name."""
    by_name = sorted(keys)
    return sorted(by_name, key=int) if all(map(is_number, by_name)) else by_name

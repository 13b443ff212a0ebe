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
"""The type for an option that takes one path, a list of them, or nothing. The kind always gets a tuple."""


class Options(Settings):
    """The keys that every bundle has, whatever its kind. Each kind adds keys of its own.

    Example:
        class SignalsOptions(Options):  # A pydantic model.
            window: int = 100
    """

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
    """The unit of work: some of a bundle's files, from which one shard is built. In Dagster it is a partition.

    A part is built again when its `inputs` or its `info` change. New data must never move old data to another part.

    Attributes:
        key: The part's name. Keys that are numbers can be chosen by ranges, such as `3-7`.
        inputs: The files that the part is made from, as `root.files()` lists them. Give each a name that stays the
            same when the bundle is moved, such as its path below `root`.
        listings: For a kind that reads manifests, the names of the `inputs` that say which uids the part has, or what
            a manifest's names mean.
        info: Anything else that decides the part's output, as JSON-like data: a song's line in a CSV file, say.
        incomplete: If only some of the part's files have landed, what is missing and what to do about it.

    Example:
        Part(entry.name, {entry.name: entry})
    """

    key: str
    inputs: dict[str, Entry] = field(default_factory=dict)
    listings: tuple[str, ...] = ()
    info: Any = None
    incomplete: str | None = None

    @property
    def input_bytes(self) -> int:
        """The size of all its `inputs`."""
        return sum(entry.size for entry in self.inputs.values())


@dataclass(frozen=True)
class Survey:
    """What a bundle's source holds now. A kind's `survey` returns it.

    Attributes:
        parts: The bundle's parts, in any order.
        manifests: For a kind that reads manifests, their files, by their paths as written. A part depends only on its
            own records in them.
        index_inputs: The files that `arrange` reads, such as a trial list. If one changes, the dataset is indexed
            again, and no part is built.
        warnings: What to tell the user before any work starts.

    Example:
        Survey([Part(entry.name, {entry.name: entry}) for entry in self.root.files()])
    """

    parts: list[Part]
    manifests: dict[str, Entry] = field(default_factory=dict)
    index_inputs: dict[str, Entry] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Job:
    """One part to build, with all that the engine knows about it. A `UidwiseKind` seldom needs more than `part`.

    Attributes:
        part: The part, as `survey` listed it.
        records: For a kind that reads manifests, the part's own records, ordered by source and uid.
        excluded: What has been taken down. If `uid in job.excluded`, drop that uid as `taken_down`, and pass on none
            of its data or metadata.
        through: The last stage to run: `uids`, `segments` or `shard`.
        results: For a kind that has models run on its recordings, what they gave.
        has_values: Says whether a row's fields have the values of a `takedown --where`. It is None if there is no
            such takedown.
        find_original: Takes a uid's rows, each as its first frame's number and its tokens, and returns the recording
            of a `takedown --similar` that they are like, if any. It is None if there is no such takedown.
    """

    part: Part
    records: list[Record]
    excluded: Exclusions
    through: str = "shard"
    results: PartResults | None = None
    has_values: Callable[[Mapping[str, Any], Where], bool] | None = None
    find_original: Callable[[Iterable[tuple[int, NDArray[Any]]]], NearCopy | None] | None = None


@dataclass(slots=True)
class OutputBatch:
    """Some of a part's output, which `blocks` yields. Each field is optional, and is appended to what came before.

    The tables have the columns that `prep_assets.store.tables` lists.

    Attributes:
        seen: How many uids were met. Each is in `uids`, or in `drops` without a segment, or in both.
        cut: How many candidate segments were met. Each is in `rows`, or in `drops` with its number.
        uids: A line for each uid that was read.
        segments: A line for each segment that was cut, with its place in the source.
        drops: A line for each uid or segment that is left out, with the reason.
        rows: A line for each stored row. Its positions count from the start of the shard, not of this batch.
        arrays: Data to append to the shard's arrays. It is copied before the next batch is asked for, so a kind may
            reuse the memory.
        notes: Warnings that cost no data, each as a short code and a message.
        sightings: What was left out for a takedown that did not name it, such as a copy.
        dropped_s: The seconds of the dropped segments by reason, if the kind counts them.
        labelled: Each pair of a model and a field that the model has given to rows.
    """

    seen: int = 0
    cut: int = 0
    uids: pa.Table | None = None
    segments: pa.Table | None = None
    drops: pa.Table | None = None
    rows: pa.Table | None = None
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    notes: list[tuple[str, str]] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    dropped_s: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    labelled: set[tuple[str, str]] = field(default_factory=set)

    @property
    def holds_only_arrays(self) -> bool:
        has_no_table = self.uids is self.segments is self.drops is self.rows is None
        return has_no_table and not (self.seen or self.cut or self.notes or self.sightings)


OptionsT = TypeVar("OptionsT", bound=Options)


class Builder(ABC, Generic[OptionsT]):
    """The role of a kind that lists a bundle's parts and builds each. An instance is one bundle.

    Making one must do no I/O, since Dagster's definitions make them all when they are imported.

    Args:
        name: The bundle's name in `prep.yaml`.
        options: The bundle's keys, checked by `options_type`. Paths in them stay as the user wrote them.
        seed: The project's `seed`, from which anything random must derive.
        locate: Turns a path or an `s3://` URL from the options into a location like `root`.

    Attributes:
        options_type: `Options`, or a subclass with the kind's own keys.
        code_version: Any text. Change it when the same input would give other output, and every part is built again.
        arrays_stored: The names of the arrays that a shard may hold. A row's `start` and `stop` are positions in the
            first. An instance may add to those of its class.
        root: The bundle's `path`, on disk or on S3. `root.files()` lists it, as entries with a `name`, a `size` and a
            `version`, and `(root / entry.name).read(entry.version)` returns a file's bytes. Each argument is an
            attribute too.
    """

    options_type: type[OptionsT]
    code_version: ClassVar[str]
    arrays_stored: tuple[str, ...]

    def __init__(self, name: str, options: OptionsT, seed: int, locate: Locator) -> None:
        self.name, self.options, self.seed, self.locate = name, options, seed, locate
        self.root: Location = locate(options.path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle so that a worker first imports the kind as the project did, perhaps from beside `prep.yaml`."""
        return _new_kind, (self.options.kind, self.locate.base), vars(self)

    @abstractmethod
    def survey(self) -> Survey:
        """List the parts. The sensor calls this on every tick, so list the files and avoid reading them.

        Raises:
            PrepError: If the source is not laid out as expected. Say what was expected.
        """

    @abstractmethod
    def blocks(self, job: Job) -> Iterator[OutputBatch]:
        """Build one part, reading each input once. Raise if an input cannot be read at all: only this part fails.

        Args:
            job: The part to build.
        """

    def read_whole(self, part: Part) -> Iterable[tuple[Location, Entry]]:
        """List the files to fetch ahead from S3, while the worker computes an earlier part. By default, none.

        Name those that `blocks` will `read` or `fetch`, if its work is quick for their size.

        Args:
            part: A part that is about to be built.
        """
        return ()

    def recipe(self) -> dict[str, Any]:
        """Return the settings that decide a part's output, as JSON-like data. If they change, parts are built again.

        By default they are the seed and all of the kind's own options.
        """
        return {"seed": self.seed, **self.options.model_dump(mode="json", exclude={"kind", "path", "fields"})}

    def may_vanish(self, part: str) -> bool:
        """Say whether a part may go without that alone stopping a release. By default, it may not.

        That suits a part which is only a share of the files, by hash. Its uids still count as vanished.

        Args:
            part: The part's key.
        """
        return False

    def estimate_bytes(self, part: Part) -> int:
        """Say about how large a part's shard will be, for `plan`. By default, as large as its inputs.

        Args:
            part: A part that is not built yet.
        """
        return part.input_bytes


class HasManifests(ABC):
    """The role of a `UidwiseKind` whose rows get their fields from records. Its survey names the manifests.

    An edit of a field that is not among the schema's `cutting` builds no part: `cut` is run again on what the store
    keeps of each uid. So `cut` must read only an item's `uid`, `facts` and `records`.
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
    """Say whether a part's key is a whole number that fits in 64 bits."""
    return key.isascii() and key.isdigit() and len(key) < 19


def in_order(keys: Iterable[str]) -> list[str]:
    """Sort keys by number if all are numbers, and otherwise by name."""
    by_name = sorted(keys)
    return sorted(by_name, key=int) if all(map(is_number, by_name)) else by_name

"""The store's on-disk format, shared by writers and readers. `docs/reference/store-format.md` describes it.

Data files are immutable and named by their content. Build keys, times and release numbers live only in the small
JSON documents defined here, each of which carries the format version and its own checksum.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from prep_assets.errors import CorruptError, PrepError
from prep_assets.store.hashing import digest
from prep_assets.store.paths import stem

VERSION = 3
SHARD_VERSION = 1
"""The format in which shards last changed. Build keys cover this, so that a newer format rebuilds nothing."""

STAGES = ("uids", "segments", "shard")
ENCODED, MEASURED = "encoded", "measured"
"""The stages that come before `STAGES` in a kind that encodes files. The steps of `annotate` follow `MEASURED`."""

INVALID_REASONS = frozenset(
    {"unreadable", "cut_off", "not_finite", "missing_file", "bad_shape", "bad_type", "bad_value"}
)
"""The drop reasons that count towards a dataset's `max_invalid_fraction`."""


class File(Struct, frozen=True, omit_defaults=True):
    path: str
    """Relative to the store."""
    size: int
    member: str = ""
    """If the file is a ZIP of a part's stage tables, the one that is meant."""

    @property
    def whole(self) -> "File":
        return File(self.path, self.size) if self.member else self

    @property
    def hash(self) -> str:
        return stem(self.path)


class Array(Struct, frozen=True):
    file: File
    dtype: str
    shape: tuple[int, ...]


class Tally(Struct):
    """Where uids, or segments, went. `seen` is counted apart from the rest, so that `balanced` can be false."""

    seen: int = 0
    kept: int = 0
    dropped: dict[str, int] = {}
    dropped_s: dict[str, float] | UnsetType = UNSET
    """By reason, how much sound the steps of `annotate` have left out."""

    @property
    def balanced(self) -> bool:
        return self.seen == self.kept + sum(self.dropped.values())


def summed_seconds(amounts: Iterable[Mapping[str, float] | UnsetType]) -> dict[str, float] | UnsetType:
    """Add up the `dropped_s` of some tallies."""
    sums = defaultdict[str, float](float)
    for reason, seconds in (pair for each in amounts if each for pair in each.items()):
        sums[reason] += seconds
    return {reason: round(sums[reason], 3) for reason in sorted(sums)} or UNSET


def by_model(labelled: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Group pairs of a model and a field that it gave."""
    return {model: [name for _, name in own] for model, own in groupby(sorted(set(labelled)), itemgetter(0))}


class Note(Struct):
    """Something that users should know and that cost no data, such as mono audio made stereo."""

    count: int
    example: str


class Check(Struct):
    """The result of one test of a dataset, which Dagster shows as an asset check.

    Attributes:
        name: What was tested, such as `no_empty_split`.
        passed: Whether it held.
        detail: What was found, in a sentence for the user.
    """

    name: str
    passed: bool
    detail: str


class Shard(Struct, omit_defaults=True):
    """One part's segments. `start` and `stop` in `rows` address the first array; `<name>_start` and so on, others."""

    bundle: str
    part: str
    rows: File
    arrays: dict[str, Array]
    has_stretches: bool = False
    """Whether any row has `is_stretch` set. The index does not say, and this spares reading every shard to find out."""
    splits: tuple[str, ...] = ()
    """Its kind's own splits that it has rows of, unless all are for training. That split is the empty string."""

    @property
    def files(self) -> list[File]:
        return [self.rows, *(array.file for array in self.arrays.values())]


class Document(Struct, kw_only=True):
    SINCE: ClassVar[int] = 1
    """The first format that had today's fields. An older document is `upgraded` as it is read."""

    format: int = VERSION

    @classmethod
    def upgraded(cls, older: dict[str, Any]) -> dict[str, Any]:
        return older


class Cache(Document, kw_only=True):
    """A document that only saves work: no release names it, and its user can make it again.

    To add one, subclass this and save it at `paths.bundle(name).cache(...)` or `paths.dataset(name).cache(...)`. It
    names each `File` that it holds, at any depth. `gc` keeps those files with it, `verify` checks them, and repair
    removes a cache that is damaged or names a damaged file.
    """

    exclusions: str = ""
    """The `version` of the bundle's exclusions, if neither this nor its files hold anything of those uids.

    A purge keeps a bundle's cache only if this is today's version, and keeps no cache of a dataset.
    """


class InputState(Struct):
    """Fingerprints of a part's input files on disk, by which `engine.replaced` knows them again."""

    change_ids: str
    content: str


def _files_of(tables: Mapping[str, File]) -> Iterable[File]:
    return dict.fromkeys(file.whole for file in tables.values())


class PartRecord(Document):
    """What building a part gave. Stored under the part's build key, and written after every file it names."""

    bundle: str
    part: str
    key: str
    key_inputs: dict[str, str] = field(name="basis")
    """A fingerprint of each thing that the key covers, to tell users which of them changed."""
    tables: dict[str, File]
    """`uids` and `drops`, and `segments` once that stage has run."""
    shard: Shard | None
    """None if only the earlier stages ran."""
    uids: Tally
    segments: Tally
    seconds: float
    notes: dict[str, Note]
    exclusions: str = ""
    """A fingerprint of what was excluded when it was built."""
    sightings: str = ""
    """A fingerprint of the `Sightings` that building it gave, if any."""
    inputs: InputState | None = None
    checked_at: float | None = None
    """When its files were last written or hashed, in seconds since 1970. None in formats 1 and 2."""
    labelled: dict[str, list[str]] | UnsetType = UNSET
    """The fields that models have given its rows, by the model."""

    @property
    def files(self) -> list[File]:
        return [*_files_of(self.tables), *(self.shard.files if self.shard else ())]


class PartFailure(Document):
    """Stored under a build key whose input is bad, so that sensors wait for that input to change."""

    bundle: str
    part: str
    message: str
    inputs: InputState | None = None


class EncodingHeader(Document):
    """The first line of what an encoder made of one file. The array's bytes follow it."""

    path: str
    """Its own, so that a file under the wrong name is not trusted."""
    dtype: str
    shape: tuple[int, ...]
    hash: str
    """Of the array's bytes."""
    fields: dict[str, Any]
    drop: tuple[str, str] | None


class ScoreTable(Struct):
    """How a score table met a bundle's uids when a release was indexed."""

    path: str
    columns: list[str]
    numeric: list[str]
    """The columns that hold numbers alone."""
    ids: int
    unmatched_ids: int
    unscored_uids: int


class Amount(Struct):
    rows: int = 0
    seconds: float = 0.0


class StepCounts(Struct):
    """Rows entering and leaving one step of curation."""

    name: str
    visited: int
    kept: int
    filtered: int


class IndexPiece(Struct):
    """Some consecutive rows of a split's index. Releases share the pieces in which they do not differ."""

    file: File
    rows: int
    first_shard: int
    """What its `shard` column counts from, so that a new shard before its own does not change the file."""
    stop_shard: int | None = None
    """None of its rows lies in this shard or a later one."""

    def shifted(self, by: int) -> "IndexPiece":
        return IndexPiece(self.file, self.rows, self.first_shard + by, self.stop_shard and self.stop_shard + by)

    def may_hold(self, shard: int) -> bool:
        return self.first_shard <= shard and (self.stop_shard is None or shard < self.stop_shard)


class Split(Struct):
    pieces: list[IndexPiece]
    rows: int
    seconds: float
    datasets: dict[str, Amount]
    """By each row's `dataset`, in order of first appearance."""


class BundleSummary(Struct, omit_defaults=True):
    parts: dict[str, dict[str, File]]
    """The stage tables of each part that went in."""
    failed: list[str]
    uids: Tally
    segments: Tally
    notes: dict[str, Note]
    extras: dict[str, Any]
    """What the kind worked out across parts and needs again on export, such as a label table."""
    scores: list[ScoreTable] = []
    labelled: dict[str, list[str]] = {}
    """The fields that are model-labelled, by the model."""


class Contents(Document):
    """Everything that a release holds. Named by its hash: equal inputs give equal contents."""

    SINCE: ClassVar[int] = 2

    kind: str
    layout: dict[str, Any]
    shards: list[Shard]
    """The `shard` column of an index counts along this list."""
    splits: dict[str, Split]
    drops: list[File]
    """Rows that the index stage left out. Earlier drops are in each part's `drops` table."""
    bundles: dict[str, BundleSummary]
    steps: list[StepCounts]
    checks: list[Check]
    leaks: list[File]
    """Training rows that leak from a held-out split and were kept. Their columns are those of `drops`."""

    @classmethod
    def upgraded(cls, older: dict[str, Any]) -> dict[str, Any]:
        """In format 1, a split's index, the drops and the leaks were each one file."""
        for split in older["splits"].values():
            split["pieces"] = [{"file": split.pop("index"), "rows": split["rows"], "first_shard": 0}]
        leaks = [older["leaks"]] if older.get("leaks") else []
        return older | {"format": VERSION, "drops": [older["drops"]], "leaks": leaks}

    def score_counts(self) -> list[dict[str, str | int]]:
        """Describe each score table in a line, for people."""
        return [
            {
                "bundle": name,
                "score table": table.path,
                "ids": table.ids,
                "ids with no uid": table.unmatched_ids,
                "uids with no score": table.unscored_uids,
            }
            for name, bundle in self.bundles.items()
            for table in bundle.scores
        ]

    @property
    def pieces(self) -> list[IndexPiece]:
        """The pieces of every split's index, in order."""
        return [piece for split in self.splits.values() for piece in split.pieces]

    @property
    def index_files(self) -> list[File]:
        return [*(piece.file for piece in self.pieces), *self.drops, *self.leaks]

    @property
    def files(self) -> list[File]:
        parts = (part for bundle in self.bundles.values() for part in bundle.parts.values())
        tables = (file for part in parts for file in _files_of(part))
        shards = (file for shard in self.shards for file in shard.files)
        return [*self.index_files, *tables, *shards]


class SplitMemory(Struct):
    """What a dataset has held out or drawn, in any release so far. It is an input of the index, and no cache."""

    SUFFIX: ClassVar[str] = ".splits.parquet"
    COPY_SUFFIX: ClassVar[str] = ".splits.copy.parquet"

    version: int
    """Counts the releases that added to it."""
    files: list[File]

    @classmethod
    def copies(cls, file: File) -> list[File]:
        return [file, File(file.path.removesuffix(cls.SUFFIX) + cls.COPY_SUFFIX, file.size)]


class Release(Document):
    SINCE: ClassVar[int] = 3

    dataset: str
    number: int
    created: str
    contents: File
    inputs: str
    """A fingerprint of the build keys and settings that it was built from. Empty for a takedown or a rollback."""
    settings: dict[str, Any]
    """The seed, and the options of the dataset and its bundles, as the user wrote them."""
    warnings: list[str] = []
    action: Literal["build", "takedown", "rollback"] = "build"
    """What published it."""
    rollback_to: int | None = None
    """The release that a rollback went back to. A takedown keeps this while the rollback holds."""
    takedowns: list[str] = []
    """The names of the takedowns that it holds nothing of. Readers leave out the rows of any other."""
    split_memory: SplitMemory | None = None
    """None in formats 1 and 2, and in a dataset that has never held anything out."""

    @classmethod
    def upgraded(cls, older: dict[str, Any]) -> dict[str, Any]:
        """Formats 1 and 2 stored the `cause` as it is printed."""
        if "cause" not in older:
            return older
        action, *rest = older.pop("cause").split()
        return older | {"action": action, "rollback_to": int(rest[-1]) if rest else None}

    @property
    def memory_files(self) -> list[File]:
        files = self.split_memory.files if self.split_memory else []
        return [copy for file in files for copy in SplitMemory.copies(file)]

    @property
    def cause(self) -> str:
        """Say for people what published it: `build`, `takedown`, `rollback to N` or `takedown after rollback to N`."""
        if self.rollback_to is None:
            return self.action
        rollback = f"rollback to {self.rollback_to}"
        return rollback if self.action == "rollback" else f"{self.action} after {rollback}"


class UpToDate(Document):
    """What has been found out about the newest release since it was published. It only saves work."""

    release: int
    inputs: str = ""
    """Another `Release.inputs` that gives the same contents, so that a build from those publishes nothing."""
    exclusions: str = ""
    """A fingerprint of the takedowns that it was searched for, and holds nothing of."""


class Tombstone(Document):
    """Stands beside a release whose files were removed on purpose."""

    created: str
    reason: str


class Pulled(Document):
    """Marks a store as a copy of some releases of another."""

    source: str


class Lease(Document):
    purpose: str
    exclusive: bool
    host: str
    process: int
    expires: float


D = TypeVar("D", bound=Document)

_CHECKSUM = b',"checksum":"'


def encode(document: Document) -> bytes:
    body = msgspec.json.encode(document)[:-1]
    return body + _CHECKSUM + digest(body).encode() + b'"}\n'


def decode(data: bytes, expected: type[D], where: object) -> D:
    damaged = f"{where} is damaged. Run `prep-assets verify --repair`."
    body, _, tail = data.rpartition(_CHECKSUM)
    intact = tail == digest(body).encode() + b'"}\n'
    try:
        version = msgspec.json.decode(data, type=Document).format
        if version > VERSION:
            error = PrepError if intact else CorruptError
            raise error(f"{where} has format {version}; this prep-assets reads up to {VERSION}. Upgrade prep-assets.")
        if not intact:
            raise CorruptError(damaged)
        if version < expected.SINCE:
            return msgspec.convert(expected.upgraded(msgspec.json.decode(data)), expected)
        return msgspec.json.decode(data, type=expected)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptError(damaged) from error

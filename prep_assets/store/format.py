"""The store's on-disk format, shared by writers and readers. `docs/store-format.md` describes it in prose.

Data files are immutable and named by their content. Build keys, times and release numbers live only in the small
JSON documents defined here, each of which carries the format version and its own checksum.
"""

from collections.abc import Collection
from typing import Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from prep_assets.errors import CorruptError, PrepError
from prep_assets.store.hashing import digest, fingerprint
from prep_assets.store.paths import stem

VERSION = 3
SHARD_VERSION = 1
"""The format in which shards last changed. Build keys cover this, so that a newer format rebuilds nothing."""

STAGES = ("uids", "segments", "shard")
ENCODED = "encoded"
"""The stage before those, of kinds that encode files."""

INVALID_REASONS = frozenset(
    {"unreadable", "cut_off", "not_finite", "missing_file", "bad_shape", "bad_type", "bad_value"}
)
"""The drop reasons that count towards a dataset's `max_invalid_fraction`."""


class File(Struct, frozen=True):
    path: str
    """Relative to the store."""
    size: int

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

    @property
    def balanced(self) -> bool:
        return self.seen == self.kept + sum(self.dropped.values())


class Note(Struct):
    """Something that users should know and that cost no data, such as mono audio made stereo."""

    count: int
    example: str


class Check(Struct):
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

    @property
    def files(self) -> list[File]:
        return [self.rows, *(array.file for array in self.arrays.values())]


class Document(Struct, kw_only=True):
    format: int = VERSION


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

    @property
    def files(self) -> list[File]:
        return [*self.tables.values(), *(self.shard.files if self.shard else ())]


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


class Contents(Document):
    """Everything that a release holds. Named by its hash: equal inputs give equal contents."""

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
    def index_files(self) -> list[File]:
        return [*(piece.file for split in self.splits.values() for piece in split.pieces), *self.drops, *self.leaks]

    @property
    def files(self) -> list[File]:
        tables = (file for bundle in self.bundles.values() for part in bundle.parts.values() for file in part.values())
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
    """Further `Release.inputs` that it answers, so that a build with those publishes nothing."""
    exclusions: str = ""
    """A fingerprint of the takedowns that it was searched for, and holds nothing of."""


class BundleId(Struct, frozen=True, order=True):
    """One alias of a bundle. Each of these may change while its identity stays: see `store.known_bundles`."""

    name: str
    source: str
    kind: str


class NearCopy(Struct):
    of: str
    """The uid that was named."""
    offset_s: float
    """The time in that one at which this starts."""
    score: float


Times = tuple[float, float | None]
"""A start and an end in a recording, in seconds. None is the recording's own end."""
Identity = tuple[int | None, int | None]
"""What tells a recording under any name: the `content` of its rows and their `file_hash`, where those are known."""
Where = dict[str, list[str]]
"""Fields that a row must all have, each with any of these values."""


class Mark(Struct, frozen=True, array_like=True):
    """A time that was taken down of the recording with this content, under whatever name."""

    uid: str
    """The name that it had then."""
    content: int
    """A row's `content`, or its `file_hash`."""
    times: Times


class Takedown(Document):
    """What stays out of every build from now on."""

    created: str
    uids: list[str]
    bundle: str | None
    """The bundle in which the names and `where` hold. None means every bundle."""
    held_by: dict[str, list[str]]
    """For each bundle, the parts that held any of it. Only those parts' build keys change."""
    kind: str | None = None
    """With no `bundle`, limits it to the bundles of this kind."""
    source: str | None = None
    """The `path` of `bundle`. With that and `kind`, it is the alias by which this refers to the bundle's identity."""
    spared: list[BundleId] = []
    """The bundles that were known to be others than `bundle`. `marks` hold in all but these."""
    hashed: list[int] = []
    """Further uids, each as its `hash64`, since they may be the very text that must go."""
    stretches: list[tuple[str, Times]] = []
    marks: list[Mark] = []
    where: Where = {}
    similar: dict[str, NearCopy] = {}
    """The uids whose `marks` are here because they are near copies."""
    sketches: str = ""
    """The name of the `store.sketches` whose near copies stay out of every bundle."""
    meanings: dict[str, list[str]] = {}
    """What its names meant that are no uids, such as a manifest's ids. After a purge nothing else says so."""
    is_searched: bool = True
    """False if a build found the `marks` of an earlier takedown's names. Then any older part may hold them."""

    @property
    def takes_anything(self) -> bool:
        return bool(self.uids or self.hashed or self.stretches or self.marks or self.where or self.sketches)

    @property
    def subject(self) -> str:
        """Fingerprint what it takes down."""
        return fingerprint(
            [self.uids, self.hashed, self.stretches, self.marks, self.where, *filter(None, [self.sketches])]
        )

    def parts_to_search(self, bundle: str, parts: Collection[str]) -> list[str]:
        """List those of a bundle's parts that may hold any of it, in a release that is older than it."""
        if self.is_searched:
            return [part for part in self.held_by.get(bundle, ()) if part in parts]
        return [] if any(each.name == bundle for each in self.spared) else list(parts)


class Sighting(Struct, frozen=True, array_like=True, omit_defaults=True):
    """What a build left out of one uid for a takedown."""

    uid: str
    identity: Identity
    rows: tuple[Times, ...]
    near: NearCopy | None = None
    """What it sounds like, if that is why it was left out."""
    matched: tuple[tuple[str, Times], ...] = ()
    """The times that have the values of a takedown's `where`, each with the fingerprint of that."""


class Sightings(Document):
    """One part's. They tell which manifest records to redact, and what lies behind a name that was taken down."""

    part: str
    found: list[Sighting]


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
        if version == 1 and expected is Contents:
            return msgspec.convert(_contents_in_pieces(msgspec.json.decode(data)), expected)
        if version <= 2 and expected is Release:
            return msgspec.convert(_release_with_action(msgspec.json.decode(data)), expected)
        if version <= 2 and expected is Takedown:
            return msgspec.convert(_takedown_with_marks(msgspec.json.decode(data)), expected)
        return msgspec.json.decode(data, type=expected)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptError(damaged) from error


def _contents_in_pieces(contents: dict[str, Any]) -> dict[str, Any]:
    """Read contents of format 1, where a split's index, the drops and the leaks were each one file."""
    for split in contents["splits"].values():
        split["pieces"] = [{"file": split.pop("index"), "rows": split["rows"], "first_shard": 0}]
    leaks = [contents["leaks"]] if contents.get("leaks") else []
    return contents | {"format": VERSION, "drops": [contents["drops"]], "leaks": leaks}


def _release_with_action(release: dict[str, Any]) -> dict[str, Any]:
    """Read a release of format 1 or 2, which stored its `cause` as it is printed."""
    if "cause" not in release:
        return release
    action, *rest = release.pop("cause").split()
    return release | {"action": action, "rollback_to": int(rest[-1]) if rest else None}


def _takedown_with_marks(takedown: dict[str, Any]) -> dict[str, Any]:
    """Read a takedown of format 1 or 2. One that named a bundle has `data`: each uid with its content."""
    return takedown | {"marks": [(uid, content, (0.0, None)) for uid, content in takedown.get("data", ())]}

"""The store's on-disk format, shared by writers and readers. `docs/store-format.md` describes it in prose.

Data files are immutable and named by their content. Build keys, times and release numbers live only in the small
JSON documents defined here, each of which carries the format version and its own checksum.
"""

import re
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from prep_assets.errors import CorruptError, PrepError
from prep_assets.hashing import digest

VERSION = 1

STAGES = ("uids", "segments", "shard")

INVALID_REASONS = frozenset({"unreadable", "missing_file", "bad_shape", "bad_type", "bad_value"})
"""The drop reasons that count towards a dataset's `max_invalid_fraction`."""


class File(Struct, frozen=True):
    path: str
    """Relative to the store."""
    size: int

    @property
    def hash(self) -> str:
        return self.path.rpartition("/")[2].partition(".")[0]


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


class Shard(Struct):
    """One part's segments. `start` and `stop` in `rows` address the first array; `<name>_start` and so on, others."""

    bundle: str
    part: str
    rows: File
    arrays: dict[str, Array]

    @property
    def files(self) -> list[File]:
        return [self.rows, *(array.file for array in self.arrays.values())]


class Document(Struct, kw_only=True):
    format: int = VERSION


class PartRecord(Document):
    """What building a part gave. Stored under the part's build key, and written after every file it names."""

    bundle: str
    part: str
    key: str
    basis: dict[str, str]
    """A fingerprint of each thing that the key covers, to tell users which of them changed."""
    tables: dict[str, File]
    """`uids` and `drops`, and `segments` once that stage has run."""
    shard: Shard | None
    """None if only the earlier stages ran."""
    uids: Tally
    segments: Tally
    seconds: float
    notes: dict[str, Note]

    @property
    def files(self) -> list[File]:
        return [*self.tables.values(), *(self.shard.files if self.shard else ())]


class PartFailure(Document):
    """Stored under a build key whose input is bad, so that sensors wait for that input to change."""

    bundle: str
    part: str
    message: str


class ManifestIndex(Document):
    """A bundle's manifest, divided among its parts."""

    key: str
    parts: dict[str, File]
    """Each part's own records. A part with none is absent."""
    records: int
    unmatched: dict[str, int]
    """For each manifest, how many of its records belong to no part."""
    warnings: list[str]
    claims: File
    """The hashes of the uids that each part asked for, kept so that unchanged listings are not read again."""


class Amount(Struct):
    rows: int = 0
    seconds: float = 0.0


class Step(Struct):
    """Rows entering and leaving one step of curation."""

    name: str
    visited: int
    kept: int
    filtered: int


class Split(Struct):
    index: File
    rows: int
    seconds: float
    datasets: dict[str, Amount]
    """By each row's `dataset`, in order of first appearance."""


class BundleSummary(Struct):
    parts: dict[str, dict[str, File]]
    """The stage tables of each part that went in."""
    failed: list[str]
    uids: Tally
    segments: Tally
    notes: dict[str, Note]
    extras: dict[str, Any]
    """What the kind worked out across parts and needs again on export, such as a label table."""


class Contents(Document):
    """Everything that a release holds. Named by its hash: equal inputs give equal contents."""

    kind: str
    layout: dict[str, Any]
    shards: list[Shard]
    """The `shard` column of an index counts along this list."""
    splits: dict[str, Split]
    drops: File
    """Rows that the index stage left out. Earlier drops are in each part's `drops` table."""
    bundles: dict[str, BundleSummary]
    steps: list[Step]
    checks: list[Check]
    leaks: File | None = None
    """Training rows that leak from a held-out split and were kept, if any do. Its columns are those of `drops`."""

    @property
    def index_files(self) -> list[File]:
        return [*(split.index for split in self.splits.values()), self.drops, *filter(None, [self.leaks])]

    @property
    def files(self) -> list[File]:
        tables = (file for bundle in self.bundles.values() for part in bundle.parts.values() for file in part.values())
        shards = (file for shard in self.shards for file in shard.files)
        return [*self.index_files, *tables, *shards]


class Release(Document):
    dataset: str
    number: int
    created: str
    contents: File
    inputs: str
    """A fingerprint of the build keys and settings that were current when this was published."""
    settings: dict[str, Any]
    """The seed, and the options of the dataset and its bundles, as the user wrote them."""
    warnings: list[str] = []
    cause: str = "build"
    """What published it: `build`, `takedown`, or `rollback to N`."""


class Settled(Document):
    """Says that indexing `inputs` gave the contents that `release` already has, so it need not be done again."""

    inputs: str
    release: int


class Takedown(Document):
    """Uids that stay out of every build from now on."""

    created: str
    uids: list[str]
    bundle: str | None
    """None means every bundle."""
    held_by: dict[str, list[str]]
    """For each bundle, the parts that held any of them. Only those parts' build keys change."""


class Tombstone(Document):
    """Stands beside a release whose files were removed on purpose."""

    created: str
    reason: str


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
        return msgspec.json.decode(data, type=expected)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptError(damaged) from error


def slug(name: str) -> str:
    """A file name for any name. Distinct names get distinct slugs, also where letter case is ignored."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        return name
    readable = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:40]
    return f"{readable}~{digest(name.encode('utf-8', 'surrogatepass'))[:12]}"


def bundle_folder(bundle: str) -> str:
    return f"bundles/{slug(bundle)}"


def dataset_folder(dataset: str) -> str:
    return f"datasets/{slug(dataset)}"

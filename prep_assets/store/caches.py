"""The documents of the format that only save work: no release names one, and each can be made again."""

from collections.abc import Container

from msgspec import Struct
from msgspec.structs import replace

from prep_assets.store.format import Amount, Cache, Document, File, Piece, ScoreTable, Tally


class LedgerEntry(Struct, array_like=True):
    uid: str
    version: str
    result: File


class Ledger(Document):
    """Where the result for each file of a part is, while the file keeps its version. Stored under the build key.

    `gc`, `verify`, repair and a purge use only the three members below the fields.
    """

    source: str
    """The bundle's `path`."""
    encoder: str
    entries: dict[str, LedgerEntry]
    """By the file's name."""

    @property
    def files(self) -> list[File]:
        return [entry.result for entry in self.entries.values()]

    def results_of(self, uids: Container[str]) -> list[File]:
        return [entry.result for entry in self.entries.values() if entry.uid in uids]

    def without(self, paths: Container[str]) -> "Ledger":
        """Return this ledger, less the results that have these paths."""
        entries = {name: entry for name, entry in self.entries.items() if entry.result.path not in paths}
        return replace(self, entries=entries)


class ManifestIndex(Cache):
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
    settings: str = ""
    """A fingerprint of the options and code. The next index builds on this one only if they are the same."""
    summaries: list[File] = []
    """For each manifest, the hashes of its uids, and where their lines are. Format 1 has none."""
    excluded: File | None = None
    """The hashes of the uids whose fields were left out, for a takedown."""
    archived: dict[str, str] = {}
    """The error of each part whose listings are archived. Restoring changes no version, so they are tried each time."""

    @property
    def files(self) -> list[File]:
        return [self.claims, *self.summaries, *filter(None, [self.excluded]), *self.parts.values()]


class ScoreCopy(Cache):
    """A score table as it was last read, less the ids that were taken down."""

    key: str
    version: str
    hash: str
    """Of the table's own bytes, at that `version`."""
    files: list[File]
    """Each `id` once, with its `scores` as JSON."""
    ids: int
    columns: list[str]
    numeric: list[str]
    """The columns that hold a number."""
    texts: dict[str, str]
    """For each column that holds anything else, where it first does."""
    warnings: list[str]


class GroupSummary(Struct):
    """What curation needs to know of some consecutive parts, besides their `units`."""

    columns: list[str]
    fields: list[str]
    """Those of the fields that the settings name which any row has."""
    values_seen: list[tuple[bool, str | None]]
    """For each condition, whether its field held a number, and an example of any text."""
    unplaced: dict[str, int]
    """Rows that reach no split, by reason."""


class RoutedPiece(Struct):
    route: int
    split: str
    piece: Piece
    datasets: dict[str, Amount]


class GroupOutput(Struct):
    """Those parts' share of a release. Shards count from their first."""

    pieces: list[RoutedPiece]
    drops: list[File]
    leaks: list[File]
    uids: Tally
    segments: Tally

    @property
    def files(self) -> list[File]:
        return [*(each.piece.file for each in self.pieces), *self.drops, *self.leaks]


class IndexedGroup(Struct):
    units: File
    summary: GroupSummary
    verdicts: str
    """A fingerprint of what curation decided for these parts, of which `output` is the result."""
    output: GroupOutput


class JoinedScores(Struct):
    """What joining a bundle's score tables to its uids gave."""

    groups: dict[str, File]
    """The scores of each group's uids, by a key that covers those uids and the tables."""
    tables: list[ScoreTable]
    warnings: list[str]


class IndexCache(Cache):
    """What the last indexing of a dataset made of each group of parts, by a key that covers their rows and settings."""

    groups: dict[str, IndexedGroup]
    scores: dict[str, JoinedScores] = {}


class MatchCache(Cache):
    """The near-duplicates that the last indexing of a dataset found."""

    shards: list[tuple[str, str]]
    """Each one's part and the path of its keys, in the order that `pairs` counts along."""
    pairs: File

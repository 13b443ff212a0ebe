"""The documents of the format that only save work: no release names one, and each can be made again."""

from collections.abc import Container

from msgspec import Struct
from msgspec.structs import replace

from prep_assets.store.format import Cache, Document, File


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

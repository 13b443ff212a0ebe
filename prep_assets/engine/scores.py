"""A bundle's score tables, as a listing shows them. Only the index reads them, so they are in no build key."""

from dataclasses import dataclass

from prep_assets.backends import Entry, Location
from prep_assets.config.project import Project
from prep_assets.engine.replaced import InputCheck
from prep_assets.store import Store, paths
from prep_assets.store.format import Cache, File
from prep_assets.store.hashing import stream_digest


class ScoreCopy(Cache):
    """A score table as it was last read, less what was taken down."""

    key: str
    version: str
    hash: str
    """Of the table's own bytes, at that `version`."""
    files: list[File]
    """Each id once, with its scores as JSON."""
    columns: list[str]
    numeric: list[str]
    """The columns that hold a number."""
    texts: dict[str, str]
    """For each column that holds anything else, where it first does."""
    warnings: list[str]


@dataclass(frozen=True)
class ScoreSource:
    store: Store
    bundle: str
    written: str
    """Its path, as the settings have it."""
    location: Location
    entry: Entry | None
    """None if there is no such file."""

    @property
    def version(self) -> str | None:
        return self.entry.version if self.entry else None

    @property
    def absence(self) -> str:
        return f"the score table {self.location} is missing. Put it there, or take it out of the bundle's `scores`."

    @property
    def copy_path(self) -> str:
        return paths.bundle(self.bundle).score_copy(str(self.location))

    def stored_copy(self) -> ScoreCopy | None:
        return self.store.load_or_none(self.copy_path, ScoreCopy)

    def content_hash(self) -> str | None:
        """Hash the table. It is read only if the store has no copy of this version."""
        if self.entry is None:
            return None
        copy = self.stored_copy()
        if copy and copy.version == self.entry.version:
            return copy.hash
        with self.location.open(self.entry.version) as file:
            return stream_digest("", file)

    def change(self) -> str | None:
        """Say why the store's copy of the table will not do, if it will not. This reads no table."""
        copy = self.stored_copy()
        if copy and copy.version == self.version:
            return None
        return "is missing" if self.entry is None else "has changed" if copy else "has to be read"


def score_sources(project: Project, bundle: str, check: InputCheck) -> list[ScoreSource]:
    sources = []
    for written in dict.fromkeys(project.scores.get(bundle, ())):
        place = project.bundle(bundle).locate(written)
        entry = place.stat()
        sources.append(ScoreSource(project.store, bundle, written, place, entry and check.with_content(written, entry)))
    return sources

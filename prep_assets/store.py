"""A store: where each document of `format` lives, and checked reads and writes of it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from prep_assets import format
from prep_assets.errors import CorruptError, MissingError, suggest
from prep_assets.format import Contents, D, Document, File, Release, Takedown, Tombstone, dataset_folder
from prep_assets.hashing import digest, file_digest
from prep_assets.storage import Location

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Store:
    root: Location

    def put(self, folder: str, suffix: str, data: bytes) -> File:
        """Store `data` under its hash. A file that is there already is left alone, unless it is damaged."""
        file = File(f"{folder}/{digest(data)}{suffix}", len(data))
        with suppress(MissingError):
            if (self.root / file.path).read() == data:
                return file
        (self.root / file.path).write(data)
        return file

    def get(self, file: File) -> bytes:
        """A file's bytes, checked against the hash in its name."""
        location = self.root / file.path
        try:
            data = location.read()
        except MissingError as error:
            raise MissingError(f"{location} is missing. Run `prep-assets verify --repair`.") from error
        if file_digest(file.path, [data]) != file.hash:
            raise CorruptError(f"{location} is damaged. Run `prep-assets verify --deep --repair`.")
        return data

    def is_intact(self, file: File) -> bool:
        """Whether a file of any size exists and has the hash in its name."""
        try:
            return file_digest(file.path, (self.root / file.path).chunks()) == file.hash
        except MissingError:
            return False

    def files_in(self, folders: Iterable[str]) -> set[File]:
        """What these folders hold now, each file at the size that it has."""
        return {File(f"{folder}/{e.name}", e.size) for folder in folders for e in (self.root / folder).files()}

    def table(self, file: File, columns: Sequence[str] | None = None) -> "pa.Table":
        from prep_assets.tables import from_parquet

        return from_parquet(self.get(file), columns)

    def load(self, path: str, expected: type[D]) -> D:
        return format.decode((self.root / path).read(), expected, self.root / path)

    def recall(self, path: str, expected: type[D]) -> D | None:
        """A document that only saves work, or None if it is absent or damaged."""
        try:
            return self.load(path, expected)
        except (MissingError, CorruptError):
            return None

    def save(self, path: str, document: Document) -> None:
        (self.root / path).write(format.encode(document))

    def release_numbers(self, dataset: str) -> list[int]:
        """Every number ever published, in order, including those whose files have been removed."""
        entries = (self.root / dataset_folder(dataset) / "releases").files()
        return sorted(int(entry.name[:-5]) for entry in entries if re.fullmatch(r"\d+\.json", entry.name))

    def release(self, dataset: str, number: int | None = None) -> Release:
        """One release, by default the newest."""
        if number is None:
            if not (numbers := self.release_numbers(dataset)):
                others = (self.root / "datasets").folders()
                hint = suggest(dataset, others) if others and format.slug(dataset) not in others else ""
                raise MissingError(f"{self.root} has no release of {dataset!r}. {hint or 'Run `prep-assets build`.'}")
            number = numbers[-1]
        try:
            return self.load(release_path(dataset, number), Release)
        except MissingError as error:
            raise MissingError(f"{dataset!r} has no release {number}. See `prep-assets releases`.") from error

    def tombstone(self, dataset: str, number: int) -> Tombstone | None:
        try:
            return self.load(release_path(dataset, number, ".tombstone.json"), Tombstone)
        except MissingError:
            return None

    def contents(self, release: Release) -> Contents:
        if tombstone := self.tombstone(release.dataset, release.number):
            raise MissingError(
                f"Release {release.number} of {release.dataset!r} was removed on {tombstone.created[:10]} "
                f"({tombstone.reason}). Choose another from `prep-assets releases`."
            )
        return format.decode(self.get(release.contents), Contents, self.root / release.contents.path)

    def takedowns(self) -> list[Takedown]:
        """A damaged takedown is an error and never skipped: skipping it would bring its uids back."""
        entries = (self.root / "takedowns").files()
        return [self.load(f"takedowns/{entry.name}", Takedown) for entry in entries if entry.name.endswith(".json")]


def release_path(dataset: str, number: int, suffix: str = ".json") -> str:
    return f"{dataset_folder(dataset)}/releases/{number:06d}{suffix}"

"""Checked reads and writes of a store's files and documents."""

import io
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Self
from zipfile import ZipFile

from msgspec.structs import replace

from prep_assets.backends import Location, concurrently
from prep_assets.backends.base import SMALL_BYTES
from prep_assets.errors import CorruptError, DeniedError, DiskFullError, MissingError, suggest
from prep_assets.store import format, paths
from prep_assets.store.format import Contents, D, Document, File, Release, Tombstone, UpToDate
from prep_assets.store.hashing import file_digest, fingerprint
from prep_assets.store.takedown_format import Takedown

if TYPE_CHECKING:
    import pyarrow as pa

_AFTER_REMOVAL = {
    "gc": "To keep a release that is in use, run `prep-assets pin`.",
    "takedown": "It held uids that were taken down, and cannot be restored.",
}


def _member(archive: bytes, name: str) -> bytes:
    return ZipFile(io.BytesIO(archive)).read(name)


def _holds(location: Location, data: bytes) -> bool:
    try:
        return location.read() == data
    except MissingError:
        return False


class TakedownList(Document):
    """Names every takedown, for readers that may not list the store."""

    paths: list[str]


@dataclass(frozen=True)
class Store:
    root: Location
    reading: Release | None = field(default=None, compare=False, repr=False)
    """The release whose files are being read, and whose removal would explain a missing one."""

    def for_release(self, release: Release) -> Self:
        return type(self)(self.root, release)

    @contextmanager
    def explaining_absence(self, file: File) -> Iterator[None]:
        """Say why a file cannot be found: its release was removed, or else the store needs repair."""
        try:
            yield
        except (MissingError, DeniedError) as error:
            if self.reading:
                with suppress(DeniedError):
                    self.expect_kept(self.reading)
            if isinstance(error, DeniedError):
                raise
            raise MissingError(f"{self.root / file.path} is missing. Run `prep-assets verify --repair`.") from error

    def put(self, folder: str, suffix: str, data: bytes) -> File:
        """Store `data` under its hash. A file that is there already is left alone, unless it is damaged."""
        file = File(f"{folder}/{file_digest(suffix, [data])}{suffix}", len(data))
        location = self.root / file.path
        sends_first = location.remote and len(data) <= SMALL_BYTES  # One request, if it is new.
        if not (location.create(data) if sends_first else _holds(location, data)):
            location.write(data)
        return file

    def get(self, file: File) -> bytes:
        """Read a file, or its `member`, checked against the hash in its name."""
        return self.get_all([file])[0]

    def get_all(self, files: Sequence[File]) -> list[bytes]:
        """Read some files. Members of one cost one read."""
        stored = {file: self._checked(file) for file in {each.whole: None for each in files}}
        return [_member(stored[file.whole], file.member) if file.member else stored[file] for file in files]

    def _checked(self, file: File) -> bytes:
        location = self.root / file.path
        with self.explaining_absence(file):
            data = location.read()
        if file_digest(file.path, [data]) != file.hash:
            raise CorruptError(f"{location} is damaged. Run `prep-assets verify --deep --repair`.")
        return data

    def is_intact(self, file: File) -> bool:
        """Check that a file of any size exists and has the hash in its name."""
        try:
            return file_digest(file.path, (self.root / file.path).stream(file.size)) == file.hash
        except MissingError:
            return False

    def damaged_among(self, files: Iterable[File]) -> list[str]:
        """Hash some files, and list in order the paths of those that are missing or damaged."""
        files = list(files)
        checked = concurrently(self.is_intact, files, when=self.root.remote)
        return sorted(file.path for file, is_intact in zip(files, checked, strict=True) if not is_intact)

    def paths_in(self, folder: str) -> list[str]:
        return [f"{folder}/{entry.name}" for entry in (self.root / folder).files()]

    def files_in(self, folders: Iterable[str]) -> set[File]:
        """List these folders, each file at the size that it has."""
        return set(self.change_times(folders))

    def change_times(self, folders: Iterable[str]) -> dict[File, float]:
        """List these folders, each file with the time at which it last changed."""
        listed = ((folder, entry) for folder in folders for entry in (self.root / folder).files())
        return {File(f"{folder}/{entry.name}", entry.size): entry.changed for folder, entry in listed}

    def unchanged_since_build(self, dataset: str, files: Collection[File]) -> set[File]:
        """Choose those of some files that have not been written to since a build last published a dataset.

        A takedown's release vouches for nothing, since it is published even if it shares a damaged file.
        """
        built, changed = self._last_built(dataset), self.change_times({paths.parent(file.path) for file in files})
        # File times move in ticks, which on S3 are seconds, so a file of the same tick counts as written to.
        return {file for file in files if file in changed and changed[file] < built}

    def _last_built(self, dataset: str) -> float:
        for number in reversed(self.release_numbers(dataset)):
            path = paths.dataset(dataset).release(number)
            release = self.load_or_none(path, Release)
            if release and release.action == "build" and (record := (self.root / path).stat()):
                # The earlier one: file times lag the publisher's clock, and a copy of the record is written anew.
                return min(record.modified, datetime.fromisoformat(release.created).timestamp())
        return 0

    def table(self, file: File, columns: Sequence[str] | None = None) -> "pa.Table":
        from prep_assets.store.tables import from_parquet

        return from_parquet(self.get(file), columns)

    def load(self, path: str, expected: type[D]) -> D:
        return format.decode((self.root / path).read(), expected, self.root / path)

    def load_or_none(self, path: str, expected: type[D]) -> D | None:
        """Load a document that only saves work. It is None if it is absent or damaged."""
        try:
            return self.load(path, expected)
        except (MissingError, CorruptError):
            return None

    def save(self, path: str, document: Document) -> None:
        (self.root / path).write(format.encode(document))

    def save_or_touch(self, path: str, document: Document) -> bool:
        """Save a document whose mere presence says enough. On a full disk it is left empty, and this returns False."""
        try:
            self.save(path, document)
        except DiskFullError:
            (self.root / path).write(b"")
            return False
        return True

    def release_numbers(self, dataset: str) -> list[int]:
        """List every number ever published, in order, including those whose files have been removed."""
        return self.numbers_and_next(dataset)[0]

    def release_records(self, listed: Iterable[str]) -> list[str]:
        """Choose the records of releases among some paths, by dataset and number. Void ones are left out."""
        places: dict[str | None, dict[tuple[str, int], str]] = {"release": {}, "void": {}}
        for path in listed:
            if (role := paths.role_of(path)) in places:
                places[role][paths.owner(path), int(paths.stem(path))] = path
        records = places["release"]
        for place in places["void"].keys() & records.keys():
            release = self.load_or_none(records[place], Release)
            if not release or release.number != place[1]:  # Otherwise its publisher was in time after all.
                del records[place]
        return [records[place] for place in sorted(records)]

    def numbers_and_next(self, dataset: str) -> tuple[list[int], int]:
        """Return the `release_numbers`, and from the same listing the first number that is neither theirs nor void."""
        listed = self.paths_in(paths.dataset(dataset).releases)
        last = max((int(paths.stem(path)) for path in listed if paths.role_of(path) == "release"), default=0)
        return [int(paths.stem(path)) for path in self.release_records(listed)], last + 1

    def release(self, dataset: str, number: int | None = None) -> Release:
        """Load one release, by default the newest."""
        if number is None:
            numbers = self.release_numbers(dataset)
            if not numbers:
                others = (self.root / paths.DATASETS).folders()
                hint = suggest(dataset, others) if others and paths.slug(dataset) not in others else ""
                raise MissingError(f"{self.root} has no release of {dataset!r}. {hint or 'Run `prep-assets build`.'}")
            number = numbers[-1]
        with suppress(MissingError):
            release = self.load(paths.dataset(dataset).release(number), Release)
            if release.number == number:  # Otherwise the number is void.
                return release
        raise MissingError(f"{dataset!r} has no release {number}. See `prep-assets releases`.")

    def noted(self, newest: Release) -> UpToDate:
        """Load what has been noted of the newest release."""
        noted = self.load_or_none(paths.dataset(newest.dataset).up_to_date, UpToDate)
        return noted if noted and noted.release == newest.number else UpToDate(newest.number)

    def note(self, newest: Release, **found: str) -> None:
        """Set some fields of what is `noted` of the newest release."""
        self.save(paths.dataset(newest.dataset).up_to_date, replace(self.noted(newest), format=format.VERSION, **found))

    def tombstone(self, dataset: str, number: int) -> Tombstone | None:
        location = self.root / paths.dataset(dataset).tombstone(number)
        try:
            data = location.read()
        except MissingError:
            return None
        return format.decode(data, Tombstone, location) if data else Tombstone("", "the disk was too full to say why")

    def contents(self, release: Release) -> Contents:
        self.expect_kept(release)
        return self.for_release(release).contents_in(release.contents)

    def expect_kept(self, release: Release) -> None:
        """Refuse a release whose files were removed, and say why they were."""
        if tombstone := self.tombstone(release.dataset, release.number):
            advice = _AFTER_REMOVAL.get(tombstone.reason, "")
            when = f" on {tombstone.created[:10]}" if tombstone.created else ""
            raise MissingError(
                f"Release {release.number} of {release.dataset!r} was removed{when} "
                f"({tombstone.reason}). Choose another from `prep-assets releases`. {advice}".rstrip()
            )

    def contents_in(self, file: File) -> Contents:
        return format.decode(self.get(file), Contents, self.root / file.path)

    def releases(self) -> list[Release]:
        """Load the record of every release of every dataset, oldest first. Damaged ones are left out."""
        folders = (paths.DatasetPaths(f"{paths.DATASETS}/{name}") for name in (self.root / paths.DATASETS).folders())
        listed = self.release_records(path for each in folders for path in self.paths_in(each.releases))
        found = concurrently(lambda path: self.load_or_none(path, Release), listed, when=self.root.remote)
        return sorted(filter(None, found), key=lambda release: release.created)

    def takedown_paths(self) -> list[str]:
        listed = self.paths_in(paths.TAKEDOWNS)
        return [path for path in listed if path.endswith(".json") and path not in paths.KNOWN_BUNDLES]

    def takedowns(self, known: Mapping[str, Takedown] = {}) -> dict[str, Takedown]:
        """Load every takedown that is not `known`, and return all by path. They never change.

        A damaged one is an error, since skipping it would bring its uids back.
        """
        return {path: known.get(path) or self.load(path, Takedown) for path in self.takedown_paths()}

    def add_takedown(self, takedown: Takedown) -> None:
        """Store a takedown twice, since it is the one thing that no build can make again."""
        identity = [takedown.subject, takedown.bundle, takedown.kind, takedown.source]
        first, second = (self.root / path for path in paths.takedown_copies(fingerprint(identity)))
        if not first.stat():
            first.write(format.encode(takedown))
        if not second.stat():
            try:
                second.write(format.encode(takedown))
            except DiskFullError:
                if not (entry := first.stat()):
                    raise
                second.copy_from(first, entry.version)  # A hard link takes no room.
        with suppress(DiskFullError):  # The next build saves it.
            self.save_takedown_list()

    def save_takedown_list(self) -> None:
        """Bring the `TakedownList` up to date. It is read back, since another writer may have saved an older one."""
        while listed := sorted(self.takedown_paths()):
            saved = self.load_or_none(paths.TAKEDOWN_LIST, TakedownList)
            if saved and saved.paths == listed:
                return
            self.save(paths.TAKEDOWN_LIST, TakedownList(listed))

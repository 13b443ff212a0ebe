"""What a store holds, from one listing. Only files that bear our names are in it, so no other is ever touched."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import msgspec

from prep_assets.backends import concurrently
from prep_assets.errors import CorruptError, MissingError
from prep_assets.store import Store, format, paths
from prep_assets.store.format import Cache, Contents, D, File, PartRecord, Release, Tombstone
from prep_assets.store.paths import DatasetPaths, owner

T = TypeVar("T")
R = TypeVar("R")

_FOLDERS = (paths.BUNDLES, paths.DATASETS, paths.TAKEDOWNS, paths.ENCODED)


@dataclass(frozen=True)
class ListedRelease:
    """A release number, and what stands beside it."""

    folder: str
    number: int
    release: Release | None
    """None if its file is damaged."""
    pinned: bool
    removed: bool
    newest: bool

    @property
    def paths(self) -> DatasetPaths:
        return DatasetPaths(self.folder)

    @property
    def path(self) -> str:
        return self.paths.release(self.number)


class ListedCache(NamedTuple):
    """What every `Cache` says, whatever its type."""

    exclusions: str
    files: list[File]


class Inventory:
    def __init__(self, store: Store, folders: Iterable[str] = _FOLDERS) -> None:
        self.store = store
        self.sizes: dict[str, int] = {}
        self.paths: dict[str, list[str]] = {role: [] for role in paths.ROLES}
        for folder in folders:
            for entry in (store.root / folder).files(recursive=True):
                path = f"{folder}/{entry.name}"
                if role := paths.role_of(path):
                    self.sizes[path] = entry.size
                    self.paths[role].append(path)

    def each(self, operation: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return concurrently(operation, items, when=self.store.root.remote)

    def has(self, file: File) -> bool:
        return self.sizes.get(file.path) == file.size

    @cached_property
    def releases(self) -> list[ListedRelease]:
        """List the releases by dataset, oldest first."""
        records = self.store.release_records([*self.paths["release"], *self.paths["void"]])
        places = [(owner(path), int(paths.stem(path)), path) for path in records]
        newest = {folder: number for folder, number, _ in places}

        def describe(place: tuple[str, int, str]) -> ListedRelease:
            folder, number, path = place
            pinned = DatasetPaths(folder).pin(number) in self.sizes
            removed = DatasetPaths(folder).tombstone(number) in self.sizes
            return ListedRelease(
                folder, number, self.store.load_or_none(path, Release), pinned, removed, number == newest[folder]
            )

        return self.each(describe, places)

    @cached_property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(listed.release.dataset for listed in self.releases if listed.release))

    def dataset_of(self, listed: ListedRelease) -> str:
        named = (name for name in self.datasets if paths.dataset(name).folder == listed.folder)
        return listed.release.dataset if listed.release else next(named, listed.folder.partition("/")[2])

    def name_of(self, listed: ListedRelease) -> str:
        return f"{self.dataset_of(listed)} release {listed.number}"

    def by_dataset(self, releases: Iterable[ListedRelease]) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for listed in releases:
            numbers.setdefault(self.dataset_of(listed), []).append(listed.number)
        return numbers

    def tombstone(self, listed: ListedRelease) -> Tombstone | None:
        return self.store.load_or_none(listed.paths.tombstone(listed.number), Tombstone)

    def contents(self, listed: ListedRelease) -> Contents | None:
        """Load a release's contents, or None if they are gone or damaged."""
        try:
            file = listed.release.contents if listed.release else None
            return self.store.contents_in(file) if file else None
        except (MissingError, CorruptError):
            return None

    def kept_releases(self) -> Iterator[tuple[Release, Contents]]:
        """Yield the releases that have not been removed, and that can be read."""
        for listed in self.releases:
            contents = None if listed.removed else self.contents(listed)
            if listed.release and contents:
                yield listed.release, contents

    def load_all(self, role: str, expected: type[D]) -> dict[str, D | None]:
        """Load every document that has a role, by its path. A damaged one is None."""
        listed = self.paths[role]
        return dict(zip(listed, self.each(lambda path: self.store.load_or_none(path, expected), listed), strict=True))

    @cached_property
    def records(self) -> dict[str, PartRecord | None]:
        """Load every part record, under whatever build key."""
        return self.load_all("part", PartRecord)

    @cached_property
    def caches(self) -> dict[str, ListedCache | None]:
        """Load every cache, by its path. A damaged one is None."""
        return dict(zip(self.paths["cache"], self.each(self._load_cache, self.paths["cache"]), strict=True))

    def _load_cache(self, path: str) -> ListedCache | None:
        try:
            data = (self.store.root / path).read()
            cache = format.decode(data, Cache, self.store.root / path)
        except (MissingError, CorruptError):
            return None
        return ListedCache(cache.exclusions, list(_files_in(msgspec.json.decode(data))))


def _files_in(value: Any) -> Iterator[File]:
    """Find every `File` in a document's JSON."""
    if isinstance(value, dict) and value.keys() == {"path", "size"} and isinstance(value["path"], str):
        yield File(**value)
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _files_in(each)

"""What a store holds, from one listing. Only files that bear our names are in it, so no other is ever touched."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from prep_assets.errors import CorruptError, MissingError
from prep_assets.format import Contents, File, PartRecord, Release, Tombstone, dataset_folder, decode
from prep_assets.storage import concurrently
from prep_assets.storage.local import TEMPORARY_PREFIX
from prep_assets.store import Store

T = TypeVar("T")
R = TypeVar("R")

_HASH = "[0-9a-f]{32}"
_ROLES = {
    "data": rf"(bundles/[^/]+/(shards|stages|manifest)|datasets/[^/]+/index)/{_HASH}\.[a-z.]+",
    "failure": rf"bundles/[^/]+/parts/[^/.]+\.{_HASH}\.failed\.json",
    "part": rf"bundles/[^/]+/parts/[^/.]+\.{_HASH}\.\w+\.json",
    "manifest": r"bundles/[^/]+/manifest/index\.json",
    "release": r"datasets/[^/]+/releases/\d+\.json",
    "tombstone": r"datasets/[^/]+/releases/\d+\.tombstone\.json",
    "pin": r"datasets/[^/]+/releases/\d+\.pin",
    "settled": r"datasets/[^/]+/settled\.json",
    "export": rf"datasets/[^/]+/exports/{_HASH}\.json",
    "report": r"datasets/[^/]+/reports/\d+\.html",
    "takedown": rf"takedowns/(copies/)?{_HASH}\.json",
    "temporary": rf".*/{re.escape(TEMPORARY_PREFIX)}\w+",
}
_ROLE = re.compile("|".join(f"(?P<{role}>{pattern})" for role, pattern in _ROLES.items()))


@dataclass(frozen=True)
class Listed:
    """A release number, and what stands beside it."""

    folder: str
    number: int
    release: Release | None
    """None if its file is damaged."""
    pinned: bool
    removed: bool
    newest: bool

    def path(self, suffix: str = ".json") -> str:
        return f"{self.folder}/releases/{self.number:06d}{suffix}"


class Inventory:
    def __init__(self, store: Store, folders: Iterable[str] = ("bundles", "datasets", "takedowns")) -> None:
        self.store = store
        self.sizes: dict[str, int] = {}
        self.paths: dict[str, list[str]] = {role: [] for role in _ROLES}
        for folder in folders:
            for entry in (store.root / folder).files(recursive=True):
                if (found := _ROLE.fullmatch(path := f"{folder}/{entry.name}")) and found.lastgroup:
                    self.sizes[path] = entry.size
                    self.paths[found.lastgroup].append(path)

    def each(self, operation: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return concurrently(operation, items, when=self.store.root.remote)

    def has(self, file: File) -> bool:
        return self.sizes.get(file.path) == file.size

    @cached_property
    def releases(self) -> list[Listed]:
        """By dataset, oldest first."""
        places = sorted((owner(path), int(path.rpartition("/")[2][:-5]), path) for path in self.paths["release"])
        newest = {folder: number for folder, number, _ in places}

        def describe(place: tuple[str, int, str]) -> Listed:
            folder, number, path = place
            pinned, removed = (path[:-5] + suffix in self.sizes for suffix in (".pin", ".tombstone.json"))
            return Listed(folder, number, self.store.recall(path, Release), pinned, removed, number == newest[folder])

        return self.each(describe, places)

    @cached_property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(listed.release.dataset for listed in self.releases if listed.release))

    def dataset_of(self, listed: Listed) -> str:
        named = (name for name in self.datasets if dataset_folder(name) == listed.folder)
        return listed.release.dataset if listed.release else next(named, listed.folder.partition("/")[2])

    def name_of(self, listed: Listed) -> str:
        return f"{self.dataset_of(listed)} release {listed.number}"

    def by_dataset(self, releases: Iterable[Listed]) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for listed in releases:
            numbers.setdefault(self.dataset_of(listed), []).append(listed.number)
        return numbers

    def tombstone(self, listed: Listed) -> Tombstone | None:
        return self.store.recall(listed.path(".tombstone.json"), Tombstone)

    def contents(self, listed: Listed) -> Contents | None:
        """None if they are gone or damaged."""
        try:
            file = listed.release.contents if listed.release else None
            return decode(self.store.get(file), Contents, file.path) if file else None
        except (MissingError, CorruptError):
            return None

    @cached_property
    def records(self) -> dict[str, PartRecord | None]:
        """Every part record by its path, under whatever build key. A damaged one is None."""
        paths = self.paths["part"]
        return dict(zip(paths, self.each(lambda path: self.store.recall(path, PartRecord), paths), strict=True))


def owner(path: str) -> str:
    """The folder of the bundle or dataset that a path lies in."""
    return "/".join(path.split("/")[:2])

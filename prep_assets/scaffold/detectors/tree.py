"""One listing of the folder that `init` was given, which all detectors share."""

import os
import posixpath
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from prep_assets.audio.names import is_hidden
from prep_assets.backends import Entry, Location, Locator
from prep_assets.errors import StorageError
from prep_assets.records.folders import folders_above
from prep_assets.records.splits import held_out_split, is_wrapper


class Tree:
    """Files and folders are named relative to `root`, which is itself "". Hidden and empty folders are absent."""

    def __init__(self, root: Location, entries: dict[str, Entry], project: Path) -> None:
        self.root, self.entries, self._project = root, entries, project
        self.whole = self
        """The tree as it was listed."""
        self.claimed_folders = frozenset[str]()
        """The folders of the corpora that have been found."""
        self._names = sorted(entries)
        self._files, self._folders = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for name in self._names:
            self._files[name.rpartition("/")[0]].append(name)
        self.folders = sorted({above for folder in self._files for above in (*folders_above(folder), folder)})
        for folder in filter(None, self.folders):
            self._folders[folder.rpartition("/")[0]].append(folder)

    @classmethod
    def read(cls, root: Location, project: Path, warn: Callable[[str], None]) -> "Tree":
        """List `root`. Paths will be spelled for a `prep.yaml` in the folder `project`."""
        return cls(root, {name: entry for name, entry in _listing(root, "", warn) if not is_hidden(name)}, project)

    def without(self, names: Collection[str], claimed_folders: Collection[str] = ()) -> "Tree":
        if not names:
            return self
        rest = Tree(self.root, {name: each for name, each in self.entries.items() if name not in names}, self._project)
        rest.whole, rest.claimed_folders = self.whole, self.claimed_folders.union(claimed_folders)
        return rest

    @property
    def locate(self) -> Locator:
        """As the project that `init` writes will have it."""
        return Locator(self._project, reserved=("workspace.yaml", "dagster.yaml", "store"))

    def files_in(self, folder: str) -> list[str]:
        return self._files.get(folder, [])

    def folders_in(self, folder: str) -> list[str]:
        return self._folders.get(folder, [])

    def below(self, folder: str) -> list[str]:
        """Return the files at any depth in a folder."""
        if not folder:
            return self._names
        return self._names[bisect_left(self._names, f"{folder}/") : bisect_left(self._names, f"{folder}0")]

    def at(self, name: str) -> Location:
        """Locate a file or folder. Its name may start with `..`."""
        place = self.root
        while name == ".." or name.startswith("../"):
            place, name = place.parent, name[3:]
        return place / name if name else place

    def spell(self, name: str) -> str:
        """Return a path as `prep.yaml` should have it: relative, unless that climbs far."""
        place = self.at(name)
        relative = os.path.relpath(str(place), self._project)
        return str(place) if place.remote or relative.startswith("../../") else relative

    def held_out_by(self, name: str) -> str | None:
        """Return the last step of a path that is named as held out.

        Folders above the root, such as a home's `dev`, say nothing of the data, and nor does the project's own name.
        A root such as `wav` goes by the name above it.
        """
        steps, top = name.split("/"), self.root
        if str(top) != str(self._project) or not name or is_wrapper(steps[0]):
            while is_wrapper(top.name):
                top = top.parent
            steps.insert(0, top.name)
        return next((step for step in reversed(steps) if held_out_split(step)), None)


def _listing(root: Location, folder: str, warn: Callable[[str], None]) -> list[tuple[str, Entry]]:
    """List everything below a folder. One that may not be read, such as `lost+found`, costs only itself."""
    place = root / folder if folder else root
    prefix = f"{folder}/" if folder else ""
    try:
        return [(prefix + entry.name, entry) for entry in place.files(recursive=True)]
    except StorageError:
        found = [(prefix + entry.name, entry) for entry in place.files()]
    for child in place.folders():
        try:
            found += [] if is_hidden(child) else _listing(root, posixpath.join(folder, child), warn)
        except StorageError as error:
            warn(f"{place / child} was not searched. {error}")
    return found

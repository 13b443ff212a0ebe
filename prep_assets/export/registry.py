"""Notes in a store where its exports are, and finds them again to check them and to remove their folders."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from prep_assets.backends import Location
from prep_assets.backends.local import map_os_errors
from prep_assets.config.project import Project
from prep_assets.errors import PrepError, StorageError, TransientError
from prep_assets.export.folder import LAYOUT, ExportMark, MarkedFolder, PlainFolder, hash_of, read_layout
from prep_assets.export.targets import target_at
from prep_assets.store import Store, paths
from prep_assets.store.format import Document
from prep_assets.store.hashing import fingerprint


class ExportNote(Document):
    """Where a dataset was exported, so that `verify` and `takedown` can find the copy."""

    dataset: str
    target: str
    """Relative to the store, if both are on disk."""
    origin: str
    """A fingerprint of the store's place. A copy of a store must leave the original's exports alone."""
    absolute: str | None = None
    """The target in full. A relative one leads elsewhere when the store is reached through a symlink."""


def origin_of(store: Store) -> str:
    return fingerprint(str(store.root) if store.root.remote else os.path.realpath(str(store.root)))


def note_export(store: Store, dataset: str, target: Location, warn: Callable[[str], None]) -> None:
    where, origin = str(target), origin_of(store)
    if not (store.root.remote or target.remote):
        where = os.path.relpath(where, str(store.root))
    path = paths.dataset(dataset).export_note(fingerprint([str(target), origin]))
    try:
        if not store.load_or_none(path, ExportNote):
            store.save(path, ExportNote(dataset, where, origin, str(target)))
    except TransientError:
        raise
    except StorageError as error:
        if getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        # Whoever may only read the store could copy it by any other means, and no store can know of those copies.
        warn(
            f"{store.root} cannot be written to, so no takedown will find the export in {target}. "
            "Export it again after each takedown."
        )


@dataclass(frozen=True)
class Version:
    """One release's folder in an export."""

    folder: Location
    current: bool
    contents: str | None
    """The hash of the release's contents. None if the folder has no sound `layout.json`."""
    sizes: dict[str, int]
    """Of our files in it or, with no layout to go by, of all."""
    is_leftover: bool = False
    """Whether this stands only for the hidden files that a killed export left beside a whole one."""


@dataclass(frozen=True)
class Export:
    dataset: str
    target: Location
    configured: bool
    """Whether it follows the newest release, and is not a copy that was made once."""

    def current(self) -> Location | None:
        """Find the folder that readers are sent to."""
        return target_at(self.target).current()

    def versions(self) -> list[Version]:
        target = target_at(self.target)
        current = target.current()
        return [
            Version(folder.location, folder.location == current, folder.contents, folder.own_files())
            for folder in target.folders()
        ]

    def folder(self, version: Version) -> MarkedFolder:
        return target_at(self.target).folder_at(version.folder)

    def remove(self, version: Version) -> None:
        """Remove a folder. Readers lose the way to a current one first, so that they never find half of it."""
        target = target_at(self.target, in_place=version.folder == self.target)
        with map_os_errors(self.target), target.lock():
            if version.is_leftover:
                target.folder_at(version.folder).delete_hidden()
                return
            if target.current() == version.folder:
                if not version.current:  # An export has switched back to it since it was listed.
                    return
                target.switch_to(None)
            target.folder_at(version.folder).remove()


def known_exports(project: Project, notes: Iterable[str]) -> tuple[list[Export], list[str]]:
    """List the exports that are this store's to change, and those that it made before it was moved or copied."""
    store, found, elsewhere = project.store, dict[str, Export](), []
    for name, dataset in project.config.datasets.items():
        if dataset.export:
            found[str(project.locate(dataset.export))] = Export(name, project.locate(dataset.export), True)
    locate = replace(project.locate, base=Path() if store.root.remote else Path(str(store.root)))
    for note in filter(None, (store.load_or_none(path, ExportNote) for path in notes)):
        if note.origin == origin_of(store):
            target = locate(note.absolute or note.target)
            found.setdefault(str(target), Export(_dataset_in(target) or note.dataset, target, False))
        else:
            elsewhere.append(str(locate(note.target)))
    return list(found.values()), sorted(set(elsewhere) - found.keys())


def read_mark(target: Location) -> ExportMark | None:
    """Say what an export holds, if it is an ordinary folder."""
    return PlainFolder(target).mark


def _dataset_in(target: Location) -> str | None:
    """Name the dataset in an ordinary folder. Another may have been exported to its path before."""
    try:
        mark = read_mark(target)
    except PrepError:  # Whoever looks into the export meets the fault too, and reports it.
        return None
    return mark.dataset if mark else None


def damage_in(folder: Location, deep: bool) -> Iterator[tuple[Location, str | None]]:
    """Yield each file that an export's folder should have, and what is wrong with it, if anything."""
    layout, sizes = read_layout(folder), {entry.name: entry.size for entry in folder.files()}
    yield folder / LAYOUT, None if layout else "damaged" if LAYOUT in sizes else "missing"
    for name, file in layout["files"].items() if layout else ():
        problem = size_problem(sizes.get(name), file["bytes"])
        if deep and not problem:
            problem = None if hash_of(folder / name) == file["xxh128"] else "damaged"
        yield folder / name, problem


def size_problem(found: int | None, expected: int) -> str | None:
    if found is None:
        return "missing"
    return None if found == expected else f"{found:,} bytes, not {expected:,}"

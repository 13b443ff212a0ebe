"""The three ways in which readers are sent to an export's folder: by a symlink, by `CURRENT` on S3, or in place.

Files that are not ours are never replaced.
"""

import fcntl
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from prep_assets.backends import LocalLocation, Location
from prep_assets.backends.local import make_folder, map_os_errors, sync_folder
from prep_assets.errors import MissingError, PrepError, abbreviate
from prep_assets.export.folder import LAYOUT, PLAIN_LOCK, MarkedFolder, PlainFolder, VersionFolder
from prep_assets.store.format import Release

_CURRENT = "CURRENT"


class ExportTarget(ABC):
    """The place that a user exports to. Its lock, and any folders for releases, are in `home`."""

    _lock_name = "lock"

    def __init__(self, location: Location, home: Location | None = None) -> None:
        self.location, self._home = location, home or location

    @abstractmethod
    def expect_free(self, *, repair: bool) -> None:
        """Raise unless the place is empty or ours. This leaves nothing in it."""

    @abstractmethod
    def folder_for(self, release: Release, format: str, *, repair: bool) -> MarkedFolder:
        """Return the folder that is to hold a release. Raises if that holds something else."""

    @abstractmethod
    def folders(self) -> Sequence[MarkedFolder]:
        """List every folder that has files of ours, finished or not."""

    @abstractmethod
    def current(self) -> Location | None:
        """Find the folder that readers are sent to."""

    @abstractmethod
    def switch_to(self, folder: Location | None) -> None:
        """Send readers to a finished folder, or to none."""

    def folder_at(self, location: Location) -> MarkedFolder:
        return PlainFolder(location) if location == self.location else VersionFolder(location)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other exports and removals out. S3 has no lock."""
        if self.location.remote:
            yield
            return
        make_folder(str(self._home))
        with open(str(self._home / self._lock_name), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


class _InPlace(ExportTarget):
    """An ordinary folder, on disk or on S3, which holds one release after another."""

    _lock_name = PLAIN_LOCK

    def expect_free(self, *, repair: bool) -> None:
        if not self.location.remote and self.location.stat():
            raise PrepError(f"{self.location} is a file, and an export is a folder. Export somewhere else.")
        folder = PlainFolder(self.location)
        names = folder.listing()  # Listed first, since the mark is there before any other file.
        if names and not folder.mark:
            raise PrepError(
                f"{self.location} holds {abbreviate(names, 4)}, and is no earlier export in this form. "
                "Remove it, or export somewhere else."
            )

    def folder_for(self, release: Release, format: str, *, repair: bool) -> MarkedFolder:
        folder = PlainFolder(self.location)
        mark = folder.mark
        if mark and (mark.dataset, mark.export_format) != (release.dataset, format):
            raise PrepError(
                f"{self.location} holds {mark.dataset!r} in the format {mark.export_format}. "
                "Ask for that, remove the folder, or export somewhere else."
            )
        return folder

    def current(self) -> Location | None:
        return self.location if self.folders() else None

    def folders(self) -> Sequence[MarkedFolder]:
        folder = PlainFolder(self.location)
        return [folder] if folder.own_files() else []

    def switch_to(self, folder: Location | None) -> None:
        """Readers are always sent to the only folder."""


class _Symlink(ExportTarget):
    """On disk, a symlink into `.<name>.versions/` beside it."""

    def __init__(self, location: Location) -> None:
        self._link = Path(str(location))
        with suppress(MissingError), map_os_errors(location):  # `expect_free` reports a link that leads nowhere.
            self._link = _own_link(location)
        super().__init__(location, LocalLocation(str(_versions_of(self._link))))

    def expect_free(self, *, repair: bool) -> None:
        link = _own_link(self.location)
        if not link.is_symlink() and link.exists() and (not link.is_dir() or any(link.iterdir())):
            raise PrepError(f"{link} holds files that prep-assets did not write. Move them, or export somewhere else.")

    def folder_for(self, release: Release, format: str, *, repair: bool) -> MarkedFolder:
        return VersionFolder(self._home / release.contents.hash[:16])

    def folders(self) -> Sequence[MarkedFolder]:
        return [VersionFolder(self._home / name) for name in self._home.folders()]

    def current(self) -> Location | None:
        with map_os_errors(self.location):
            return self._home / self._link.readlink().name if self._link.is_symlink() else None

    def switch_to(self, folder: Location | None) -> None:
        link, before = self._link, self._link.resolve()
        if folder is None:
            link.unlink(missing_ok=True)
            return
        if before == Path(str(folder)).resolve():
            return
        new_link = _versions_of(link) / "next"
        new_link.unlink(missing_ok=True)
        new_link.symlink_to(Path(str(folder)).relative_to(link.parent))
        if not link.is_symlink() and link.exists():
            link.rmdir()
        new_link.replace(link)
        sync_folder(str(link.parent))
        # The folder before this one stays, for trainers that have it open over NFS or are between two of its files.
        for old in self.folders():
            has_damaged_layout = LAYOUT in old.entries and not old.layout  # Our files cannot be told from a user's.
            if old.location.name not in (folder.name, before.name) and not has_damaged_layout:
                old.remove()


def _own_link(target: Location) -> Path:
    """Find where our symlink is, or will be, past any of the user's own, which may lead to another disk."""
    link = Path(str(target))
    while link.is_symlink() and Path(os.readlink(link)).parent.name != _versions_of(link).name:
        link = link.parent.resolve() / os.readlink(link)
        link.stat()  # Raises if it leads nowhere, or in a circle.
    return link


def _versions_of(link: Path) -> Path:
    return link.parent / f".{link.name}.versions"


class _Pointer(ExportTarget):
    """On S3, `<export>/<release>/`, with the release's number in the object `<export>/CURRENT`."""

    def _read_pointer(self) -> str | None:
        try:
            return (self._home / _CURRENT).read().decode(errors="replace")
        except MissingError:
            return None

    def expect_free(self, *, repair: bool) -> None:
        number = self._read_pointer()
        if number is not None and not number.isdigit() and not repair:
            raise PrepError(
                f"{self._home / _CURRENT} was not written by prep-assets. Move it, or export somewhere else."
            )

    def folder_for(self, release: Release, format: str, *, repair: bool) -> MarkedFolder:
        folder = VersionFolder(self._home / str(release.number))
        is_ours = folder.contents == release.contents.hash if folder.layout else repair or folder.is_being_written()
        if not is_ours and folder.entries:
            raise PrepError(
                f"{folder.location} holds {abbreviate(list(folder.entries))}, not of this release. "
                "Move them, or export somewhere else."
            )
        return folder

    def current(self) -> Location | None:
        number = self._read_pointer()
        if number is None:
            return None
        return self._home / (number if number.isdigit() else "0")  # No release is 0, so that folder is found missing.

    def folders(self) -> Sequence[MarkedFolder]:
        current, folders = self.current(), (VersionFolder(self._home / name) for name in self._home.folders())
        return [each for each in folders if each.layout or each.location == current or each.is_being_written()]

    def switch_to(self, folder: Location | None) -> None:
        if folder is None:
            (self._home / _CURRENT).delete()
        else:
            (self._home / _CURRENT).write(folder.name.encode())


def is_exported(location: Location, release: Release, format: str) -> bool:
    """Say whether readers of an export get the whole of a release's contents."""
    target = target_at(location)
    current = target.current()
    return current is not None and target.folder_at(current).holds(release, format)


def target_at(location: Location, *, in_place: bool = False) -> ExportTarget:
    """Return the target at a location. It is an ordinary folder if `in_place` is set, or if it is one already."""
    plain = PlainFolder(location)
    if in_place or plain.mark_file.stat() or plain.mark:
        return _InPlace(location)
    return _Pointer(location) if location.remote else _Symlink(location)

"""Switches an export from one release to another as a whole, and notes in the store where exports are.

On disk the export is a symlink to a finished folder. On S3 it is `<export>/<release>/`, named by a `CURRENT` object
that is written last. Files that are not ours are never replaced.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prep_assets.errors import MissingError, PrepError, StorageError, TransientError, some
from prep_assets.format import Document, Release, dataset_folder
from prep_assets.hashing import fingerprint
from prep_assets.release.export_folder import is_exported, read_layout, remove_folder, write_folder
from prep_assets.storage import LocalLocation, Location
from prep_assets.storage.local import make_folder, sync_folder, translated
from prep_assets.store import Store

CURRENT = "CURRENT"
STARTED = ".prep-assets-writing-"
"""On S3, with a release's number: says that the unfinished folder of that number is ours."""


class ExportNote(Document):
    """Where a dataset was exported, so that `verify` and `takedown` can find the copy."""

    dataset: str
    target: str
    """Relative to the store, if both are on disk."""
    origin: str
    """A fingerprint of the store's place. A copy of a store must leave the original's exports alone."""


def export_release(
    store: Store, dataset: str, target: Location, number: int | None = None, *, mend: bool = False
) -> bool:
    """Bring `target` in step with a release, by default the newest. Says whether anything had to change.

    `mend` is for a damaged export that is known to be ours: every file is written again.
    """
    if isinstance(target, LocalLocation):
        with translated(target):
            return _export_to_disk(store, dataset, number, target, mend)
    changed, done = False, None
    while (release := store.release(dataset, number)) != done:  # With no lock, a newer export may have been overtaken.
        changed, done = _export_to_bucket(store, release, target, mend) or changed, release
    return changed


def origin_of(store: Store) -> str:
    return fingerprint(str(store.root) if store.root.remote else os.path.realpath(str(store.root)))


def own_link(target: Location) -> Path:
    """Where our symlink is, or will be, past any of the user's own, which lead to another disk perhaps."""
    link = Path(str(target))
    while link.is_symlink() and Path(os.readlink(link)).parent.name != versions_of(link).name:
        link = link.parent.resolve() / os.readlink(link)
        link.stat()  # Raises if it leads nowhere, or in a circle.
    return link


def versions_of(link: Path) -> Path:
    return link.parent / f".{link.name}.versions"


@contextmanager
def locked(versions: Path) -> Iterator[None]:
    with (versions / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def read_current(target: Location) -> str | None:
    try:
        return (target / CURRENT).read().decode(errors="replace")
    except MissingError:
        return None


def _note(store: Store, dataset: str, target: Location) -> None:
    where, origin = str(target), origin_of(store)
    if not (store.root.remote or target.remote):
        where = os.path.relpath(where, str(store.root))
    path = f"{dataset_folder(dataset)}/exports/{fingerprint([where, origin])}.json"
    try:
        if not store.recall(path, ExportNote):
            store.save(path, ExportNote(dataset, where, origin))
    except TransientError:
        raise
    except StorageError:  # Those who may only read the store can still export from it.
        pass


def _export_to_disk(store: Store, dataset: str, number: int | None, target: Location, mend: bool) -> bool:
    link = own_link(target)
    if not link.is_symlink() and link.exists() and (not link.is_dir() or any(link.iterdir())):
        raise PrepError(f"{link} holds files that prep-assets did not write. Move them, or export somewhere else.")
    _note(store, dataset, target)
    versions = versions_of(link)
    make_folder(str(versions))
    with locked(versions):
        release = store.release(dataset, number)  # Read under the lock, so that an old release never follows a new.
        folder, before = versions / release.contents.hash[:16], link.resolve()
        written = mend or not is_exported(LocalLocation(str(folder)), release)
        if written:
            write_folder(store, release, LocalLocation(str(folder)))
        if before == folder.resolve():
            return written
        (versions / "next").unlink(missing_ok=True)
        (versions / "next").symlink_to(folder.relative_to(link.parent))
        if not link.is_symlink() and link.exists():
            link.rmdir()
        (versions / "next").replace(link)
        sync_folder(str(link.parent))
        # The export before this one stays, for trainers that have it open over NFS or are between two of its files.
        for old in versions.iterdir():
            if old.is_dir() and old.name not in (folder.name, before.name):
                remove_folder(LocalLocation(str(old)))
    return True


def _export_to_bucket(store: Store, release: Release, target: Location, mend: bool) -> bool:
    folder, started = target / str(release.number), target / f"{STARTED}{release.number}"
    current = read_current(target)
    if current is not None and not current.isdigit() and not mend:
        raise PrepError(f"{target / CURRENT} was not written by prep-assets. Move it, or export somewhere else.")
    written = mend or not is_exported(folder, release)
    if written:
        layout = read_layout(folder)
        ours = layout["contents"] == release.contents.hash if layout else mend or started.stat()
        if not ours and (names := [entry.name for entry in folder.files()]):
            raise PrepError(f"{folder} holds {some(names)}, not of this release. Move them, or export somewhere else.")
    _note(store, release.dataset, target)
    if written:
        started.write(b"")
        write_folder(store, release, folder)
    elif current == str(release.number):
        return False
    started.delete()
    (target / CURRENT).write(str(release.number).encode())
    return True

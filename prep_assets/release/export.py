"""Writes a release's classic files and switches to them as a whole.

On disk the export is a symlink to a finished folder. On S3 it is `<export>/<release>/`, named by a `CURRENT` object
that is written last. A folder is finished once it has its `layout.json`. Files that are not ours are never replaced.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from prep_assets.errors import MissingError, PrepError, some
from prep_assets.format import VERSION, Release
from prep_assets.kinds import kind_named
from prep_assets.storage import LocalLocation, Location, Sink
from prep_assets.storage.local import make_folder, sync_folder, translated
from prep_assets.store import Store

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

LAYOUT = "layout.json"
CURRENT = "CURRENT"
_WRITER = "prep-assets"
_BUFFER_BYTES = 1 << 20


def export_release(store: Store, dataset: str, target: Location, number: int | None = None) -> bool:
    """Bring `target` in step with a release, by default the newest. Says whether anything had to change."""
    if isinstance(target, LocalLocation):
        with translated(target):
            return _export_to_disk(store, dataset, number, Path(target.path))
    return _export_to_bucket(store, store.release(dataset, number), target)


def read_layout(folder: Location) -> dict[str, Any] | None:
    """The `layout.json` of a finished export of ours."""
    try:
        layout = json.loads((folder / LAYOUT).read())
    except (MissingError, ValueError):
        return None
    return layout if isinstance(layout, dict) and layout.get("writer") == _WRITER else None


def is_exported(folder: Location, release: Release) -> bool:
    layout = read_layout(folder)
    if not layout or layout.get("contents") != release.contents.hash:
        return False
    sizes = {entry.name: entry.size for entry in folder.files()}
    return all(sizes.get(name) == file["bytes"] for name, file in layout["files"].items())


def _export_to_disk(store: Store, dataset: str, number: int | None, link: Path) -> bool:
    while link.is_symlink() and Path(os.readlink(link)).parent.name != _versions(link).name:
        link = link.parent.resolve() / os.readlink(link)  # The user's own link, to another disk perhaps.
        link.stat()
    if not link.is_symlink() and link.exists() and (not link.is_dir() or any(link.iterdir())):
        raise PrepError(f"{link} holds files that prep-assets did not write. Move them, or export somewhere else.")
    versions = _versions(link)
    make_folder(str(versions))
    with (versions / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        release = store.release(dataset, number)  # Read under the lock, so that an old release never follows a new.
        folder, before = versions / release.contents.hash[:16], link.resolve()
        written = not is_exported(LocalLocation(str(folder)), release)
        if written:
            _write_files(store, release, LocalLocation(str(folder)))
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
                _remove_from_disk(old)
    return True


def _versions(link: Path) -> Path:
    return link.parent / f".{link.name}.versions"


def _remove_from_disk(folder: Path) -> None:
    """Remove what we wrote. Whatever a user put beside it stays, with the `layout.json` that says what was ours."""
    if not (folder / LAYOUT).exists():
        shutil.rmtree(folder)
    elif layout := read_layout(LocalLocation(str(folder))):
        for name in layout["files"]:
            (folder / Path(name).name).unlink(missing_ok=True)
        if os.listdir(folder) == [LAYOUT]:
            shutil.rmtree(folder)


def _export_to_bucket(store: Store, release: Release, target: Location) -> bool:
    folder, started = target / str(release.number), target / f".{_WRITER}-writing-{release.number}"
    current = None
    with suppress(MissingError):
        current = (target / CURRENT).read().decode(errors="replace")
    if current is not None and not current.isdigit():
        raise PrepError(f"{target / CURRENT} was not written by prep-assets. Move it, or export somewhere else.")
    written = not is_exported(folder, release)
    if written:
        ours = (read_layout(folder) or {}).get("contents") == release.contents.hash
        if not ours and not started.stat() and (names := [entry.name for entry in folder.files()]):
            raise PrepError(f"{folder} holds {some(names)}, not of this release. Move them, or export somewhere else.")
        started.write(b"")
        _write_files(store, release, folder)
    if not written and current == str(release.number):
        return False
    started.delete()
    (target / CURRENT).write(str(release.number).encode())
    return True


def _write_files(store: Store, release: Release, location: Location) -> None:
    from prep_assets.loading.stored import StoredSplit

    contents, folder = store.contents(release), _Folder(location)
    splits = {name: StoredSplit(store, contents, name, sequential=True) for name in contents.splits}
    kind_named(contents.kind).export(contents, splits, folder)
    layout = {
        "writer": _WRITER,
        "format": VERSION,
        "dataset": release.dataset,
        "contents": release.contents.hash,
        "kind": contents.kind,
        "layout": contents.layout,
        "files": folder.files,
    }
    (location / LAYOUT).write(json.dumps(layout, indent=2).encode() + b"\n")


class _Folder:
    def __init__(self, location: Location) -> None:
        self._location = location
        self.files: dict[str, dict[str, Any]] = {}

    @contextmanager
    def create(self, name: str, **description: Any) -> Iterator[Sink]:
        if "/" in name or name in (LAYOUT, *self.files):
            raise PrepError(f"An export cannot hold a file named {name!r}. Rename the split or the export's file.")
        with (self._location / name).writer() as sink:
            file = _HashedFile(sink)
            yield file
            file.flush()
        self.files[name] = {**description, "bytes": file.size, "xxh128": file.hasher.hexdigest()}


class _HashedFile:
    def __init__(self, sink: Sink) -> None:
        self._sink, self._small = sink, bytearray()
        self.hasher, self.size = xxhash.xxh3_128(), 0

    def write(self, data: "ReadableBuffer", /) -> None:
        view = memoryview(data)
        self.hasher.update(view)
        self.size += view.nbytes
        if len(self._small) + view.nbytes < _BUFFER_BYTES:
            self._small += view
        else:
            self.flush()
            self._sink.write(view)

    def flush(self) -> None:
        self._sink.write(self._small)
        self._small = bytearray()

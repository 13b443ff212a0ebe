"""One folder of classic files. It is finished once it has its `layout.json`, which says which files are ours."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import xxhash

from prep_assets.errors import MissingError, PrepError
from prep_assets.format import VERSION, Release
from prep_assets.hashing import fingerprint
from prep_assets.kinds import kind_named
from prep_assets.storage import Location, Sink
from prep_assets.storage.local import TEMPORARY_PREFIX
from prep_assets.store import Store

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

LAYOUT = "layout.json"
_WRITER = "prep-assets"
_BUFFER_BYTES = 1 << 20


def read_layout(folder: Location) -> dict[str, Any] | None:
    """The `layout.json` of a finished export of ours, unless it is damaged."""
    try:
        layout = json.loads((folder / LAYOUT).read())
        return layout if isinstance(layout, dict) and layout.pop("checksum", None) == fingerprint(layout) else None
    except (MissingError, ValueError):
        return None


def is_exported(folder: Location, release: Release) -> bool:
    layout = read_layout(folder)
    if not layout or layout["contents"] != release.contents.hash:
        return False
    sizes = {entry.name: entry.size for entry in folder.files()}
    return all(sizes.get(name) == file["bytes"] for name, file in layout["files"].items())


def write_folder(store: Store, release: Release, location: Location) -> None:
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
    (location / LAYOUT).write(json.dumps({**layout, "checksum": fingerprint(layout)}, indent=2).encode() + b"\n")


def remove_folder(folder: Location, *, every_file: bool = False) -> None:
    """Remove what we wrote. Whatever a user put beside it stays, with the `layout.json` that says what was ours.

    If that file is damaged nothing is known to be ours, and nothing is removed unless `every_file` is set.
    """
    names, layout = {entry.name for entry in folder.files(recursive=True)}, read_layout(folder)
    if layout:
        ours = {name for name in names if name in layout["files"] or name.startswith(TEMPORARY_PREFIX)}
    else:
        ours = {name for name in names if "/" not in name and (every_file or LAYOUT not in names)}
    for name in sorted(ours):
        (folder / name).delete()
    if names - ours <= {LAYOUT}:
        (folder / LAYOUT).delete()
        if not folder.remote:
            with suppress(OSError):
                os.rmdir(str(folder))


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

"""Exports a release: fills a folder, reusing what has not changed, and then sends readers to it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import xxhash
from typing_extensions import Buffer

from prep_assets.backends import Location, Sink
from prep_assets.backends.cores import default_workers
from prep_assets.backends.local import map_os_errors
from prep_assets.errors import ConfigError, MissingError, PrepError, StorageError
from prep_assets.export.folder import LAYOUT, ExportMark, Files, MarkedFolder, Stamps
from prep_assets.export.registry import note_export
from prep_assets.export.targets import target_at
from prep_assets.kinds import kind_named
from prep_assets.kinds.exporting import SplitScan
from prep_assets.kinds.reading import Reader, Rows
from prep_assets.store import Store
from prep_assets.store.format import VERSION, Contents, Release
from prep_assets.store.hashing import fingerprint
from prep_assets.store.taken_down import describe_taken_down

_BUFFER_BYTES = 1 << 20
_MOST_EARLIER_FOLDERS = 8
_MOST_GROWTH, _WIDEST_VALUE_BYTES = 8, 8
_NAME_BYTES = 255
"""The longest file name that common file systems take."""


def export_release(
    store: Store,
    dataset: str,
    target: Location,
    number: int | None = None,
    *,
    format: str = "classic",
    plain: bool = False,
    repair: bool = False,
    allow_taken_down: bool = False,
    workers: int | None = None,
    warn: Callable[[str], None] = lambda message: None,
) -> bool:
    """Bring `target` in step with a release, by default the newest. Says whether anything had to change.

    The target is an ordinary folder if it is one already, if `plain` is set, or if `format` is not `classic`.
    `repair` is for a damaged export that is known to be ours: every file is written again. `workers` is the
    number of threads that fill files, by default one a core. `warn` is told what users should know of the files.
    A release that holds rows which have been taken down is refused, unless `allow_taken_down` is set.
    """

    def refuse_taken_down(release: Release) -> None:
        held = None if allow_taken_down else describe_taken_down(store, release, store.contents(release))
        if held:
            raise PrepError(f"{held} Export a release from after the takedown, or add --allow-taken-down to `export`.")

    if format != "classic":
        _expect_records(store.contents(store.release(dataset, number)), format)
    refuse_taken_down(store.release(dataset, number))
    place = target_at(target, in_place=plain or format != "classic")
    changed, done = False, None
    with map_os_errors(target):
        place.expect_free(repair=repair)
        with place.lock():
            # Read under the lock, so that an old release never follows a new. S3 has no lock, so it is read again.
            while (release := store.release(dataset, number)) != done:
                folder = place.folder_for(release, format, repair=repair)
                note_export(store, dataset, target, warn)
                is_current = place.current() == folder.location
                must_write = repair or not folder.is_up_to_date(release, format, is_current=is_current)
                if must_write:
                    refuse_taken_down(release)  # Again, now that the export is noted: a later takedown will find it.
                    writer = FolderWriter(store, release, folder, workers or default_workers())
                    # A folder that follows the newest release in place never outlives its release.
                    lists_recordings = number is not None or folder.location != target
                    try:
                        writer.write(format, warn, afresh=repair, lists_recordings=lists_recordings)
                    finally:
                        if target.remote and folder.location != target and _is_purged(store, release):
                            place.folder_at(folder.location).remove()  # The purge met no lock here, and has passed.
                    if store.release(dataset, number) != release:
                        continue
                    refuse_taken_down(release)
                if must_write or not is_current:
                    place.switch_to(folder.location)
                    changed = True
                done = release
    return changed


def _is_purged(store: Store, release: Release) -> bool:
    tombstone = store.tombstone(release.dataset, release.number)
    return tombstone is not None and tombstone.reason == "takedown"


def _expect_records(contents: Contents, format: str) -> None:
    if kind_named(contents.kind).reader.record is Reader.record:
        raise ConfigError(
            f"The kind {contents.kind!r} cannot be exported as {format}, since its reader has no `record` method. "
            "Use `prep-assets pull` and `open_dataset`, or the classic format."
        )


class FolderWriter:
    """The `ExportFolder` that kinds write to. It takes what it can from earlier folders."""

    def __init__(self, store: Store, release: Release, folder: MarkedFolder, workers: int) -> None:
        self.store, self.release, self.workers = store.for_release(release), release, workers
        self.contents = store.contents(release)
        self.files: Files = {}
        self._folder, self._earlier = folder, folder.earlier()
        self._new: Stamps = {}
        """Of the files that were written or copied. The others are in the folder already."""

    def write(self, format: str, warn: Callable[[str], None], *, afresh: bool, lists_recordings: bool) -> None:
        if afresh:  # The damage may be in earlier folders too, by a link or a copy.
            for earlier in self._earlier:
                earlier.forget_stamps()
            self._earlier = []
        folder, mark = self._folder, ExportMark(self.release.dataset, self.release.number, format, {})
        folder.begin(mark)
        try:
            folder.delete_hidden()
            self._fill(format)
            stamps = folder.stamps | folder.put_in_place(mark, self.files, self._new)
        finally:
            with suppress(PrepError):  # The next export removes them, and a purge does.
                folder.delete_hidden()
        if lists_recordings:
            self._list_recordings()
        else:
            folder.recordings_file.delete()
        mark.stamps = {name: stamps.get(name, "") for name in self.files}
        folder.finish(mark, self._header(), self.files)
        where = f"In the export of {self.release.dataset!r}"
        for name, file in self.files.items():
            if "full_name" in file:
                warn(f"{where}, no file can be named {file['full_name']!r}, so it is {name!r}. Or rename the split.")
            if "warning" in file:
                warn(f"{where}, {name} {file['warning']}")

    def _fill(self, format: str) -> None:
        if format == "classic":
            kind_named(self.contents.kind).export(self.contents, _Splits(self.store, self.contents), self)
        else:
            from prep_assets.export.sharded import write_sharded

            write_sharded(self, format)

    def _list_recordings(self) -> None:
        from prep_assets.export.holdings import write_recordings

        earlier = [each.recordings_file for each in self._earlier[:_MOST_EARLIER_FOLDERS]]
        write_recordings(self.store, self.release, self.contents, self._folder.recordings_file, earlier, self.workers)

    def _header(self) -> dict[str, Any]:
        return {
            "writer": "prep-assets",
            "format": VERSION,
            "dataset": self.release.dataset,
            "contents": self.release.contents.hash,
            "kind": self.contents.kind,
            "layout": self.contents.layout,
        }

    def scan(self, split: str) -> SplitScan:
        from prep_assets.export.scan import StoredScan

        return StoredScan(self.store, self.contents, split, self.workers)

    @contextmanager
    def create(self, name: str, **description: Any) -> Iterator[Sink]:
        if _file_name(name) != name:
            name, description["full_name"] = _file_name(name), name
        self._expect_free(name)
        with self._folder.place_for(name).writer(self._most_bytes(description)) as sink:
            file = _HashedFile(sink)
            yield file
            file.flush()
        self._add(name, {**description, "bytes": file.size, "xxh128": file.hasher.hexdigest()})

    def _most_bytes(self, description: dict[str, Any]) -> int:
        """Say how large a file may get. An array has its shape, with padding, and other files follow the shards."""
        return max(_WIDEST_VALUE_BYTES * math.prod(description.get("shape", ())), self._most_unpadded_bytes)

    @cached_property
    def _most_unpadded_bytes(self) -> int:
        return _MOST_GROWTH * sum(file.size for shard in self.contents.shards for file in shard.files)

    def warn(self, name: str, message: str) -> None:
        self.files[_file_name(name)]["warning"] = message

    def reuse_or_write(self, made_from: Any, write: Callable[[], None]) -> None:
        key, before = fingerprint([self.contents.kind, made_from]), set(self.files)
        if not self.reuse(key):
            write()
            for name in self.files.keys() - before:
                self.files[name]["made_from"] = key

    def reuse(self, made_from: str) -> bool:
        """Take in the files of an earlier export that have this `made_from`, and say whether that could be done."""
        for source in self._earlier[:_MOST_EARLIER_FOLDERS]:
            files = source.reusable(made_from)
            if files and self._take(source, files):
                return True
        return False

    def _take(self, source: MarkedFolder, files: Files) -> bool:
        for name in files:
            self._expect_free(name)
        if source is self._folder:
            self.files.update(files)
            return True
        try:
            for name in files:
                self._folder.place_for(name).copy_from(source.location / name, source.stamps[name])
        except (MissingError, StorageError):  # Removed or changed just now, or moved to an archive's storage class.
            return False
        for name, file in files.items():
            self._add(name, file)
        return True

    def _add(self, name: str, description: dict[str, Any]) -> None:
        self.files[name] = description
        if entry := self._folder.place_for(name).stat():
            self._new[name] = entry.version

    def _expect_free(self, name: str) -> None:
        if "/" in name or name in self.files:
            raise PrepError(f"An export cannot hold a file named {name!r}. Rename the split or the export's file.")


def _file_name(wanted: str) -> str:
    """Return `wanted`, or if it is too long or is that of the layout, its two ends around a hash of it."""
    encoded, mark = wanted.encode(), f"~{fingerprint(wanted)[:12]}"
    if wanted == LAYOUT:
        return wanted.replace(".", f"{mark}.")
    if len(encoded) <= _NAME_BYTES:
        return wanted
    return f"{encoded[:128].decode(errors='ignore')}{mark}~{encoded[-64:].decode(errors='ignore')}"


class _Splits(Mapping[str, Rows]):
    """Opens each split when it is first used. One whose files are reused is never opened."""

    def __init__(self, store: Store, contents: Contents) -> None:
        self._store, self._contents, self._opened = store, contents, dict[str, Rows]()

    def __getitem__(self, name: str) -> Rows:
        from prep_assets.loading.stored import StoredSplit

        if name not in self._contents.splits:
            raise KeyError(name)
        if name not in self._opened:
            self._opened[name] = StoredSplit(self._store, self._contents, name, sequential=True)
        return self._opened[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents.splits)

    def __len__(self) -> int:
        return len(self._contents.splits)


class _HashedFile:
    def __init__(self, sink: Sink) -> None:
        self._sink, self._small = sink, bytearray()
        self.hasher, self.size = xxhash.xxh3_128(), 0

    def write(self, data: Buffer, /) -> None:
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

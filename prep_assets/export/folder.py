"""One folder of an export: which of its files are ours, which are unchanged, and how new ones get their names.

A folder is finished once it has its `layout.json`, which depends only on the release. What depends on history is in the
folder's mark. The mark is saved before any other file, so that a purge finds whatever a killed export left.
"""

import json
import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from msgspec.structs import replace

from prep_assets.backends import Entry, Location, concurrently
from prep_assets.backends.local import TEMPORARY_PREFIX
from prep_assets.errors import MissingError, PrepError, abbreviate
from prep_assets.store import Store
from prep_assets.store.format import Document, Release
from prep_assets.store.hashing import file_digest, fingerprint

LAYOUT, CARD = "layout.json", "README.md"
PLAIN_MARK, PLAIN_LOCK = ".prep-assets-export.json", ".prep-assets-lock"
_RECORDINGS = ".prep-assets-recordings"
_BARRIER = b"This export is unfinished and may lack rows. Run `prep-assets export` again, which removes this file.\n"

Files = dict[str, dict[str, Any]]
"""What `layout.json` says of each file, by name."""
Stamps = dict[str, str]
"""Each file's size and mtime, or its ETag, as it was written. A file that no longer matches is never reused."""


class ExportMark(Document):
    """A hidden file that says which release a folder is for, and which of its files are ours."""

    dataset: str
    release: int
    export_format: str
    stamps: Stamps
    change_ids: dict[str, int] = {}
    """Of the files of an ordinary folder on disk. These spare hashing a file that stays in place."""


class MarkedFolder(ABC):
    """A folder as it was when it was first looked at. To look again, make another."""

    def __init__(self, location: Location, mark_file: Location, recordings_file: Location) -> None:
        self.location, self.mark_file = location, mark_file
        self.recordings_file = recordings_file
        """Lists what the folder holds, for a purge. See `holdings`."""

    @cached_property
    def layout(self) -> dict[str, Any] | None:
        return read_layout(self.location)

    @cached_property
    def mark(self) -> ExportMark | None:
        return Store(self.mark_file.parent).load_or_none(self.mark_file.name, ExportMark)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in self.location.files()}

    @property
    def files(self) -> Files:
        return self.layout["files"] if self.layout else {}

    @property
    def stamps(self) -> Stamps:
        return self.mark.stamps if self.mark else {}

    @property
    def contents(self) -> str | None:
        """The hash of the release's contents, or None if it is not known what the folder holds."""
        return self.layout["contents"] if self.layout else None

    @property
    def hidden_files(self) -> dict[str, int]:
        """The sizes of the files that an export has written, and not yet put in place."""
        return {name: entry.size for name, entry in self.entries.items() if _is_hidden(name)}

    def own_files(self) -> dict[str, int]:
        """List our files with their sizes, including any that a killed export left."""
        names = {LAYOUT, *self._own_names()}
        return {name: entry.size for name, entry in self.entries.items() if name in names or _is_hidden(name)}

    def listing(self) -> list[str]:
        """List the files and folders that are there now, but for our hidden ones."""
        names = [*self.location.folders(), *(entry.name for entry in self.location.files())]
        ours = (PLAIN_MARK, PLAIN_LOCK, _RECORDINGS, "lost+found")
        return [name for name in names if name not in ours and not _is_hidden(name)]

    def holds(self, release: Release, format: str) -> bool:
        """Say whether this is a finished export of the release's contents, with every file at its full size."""
        if not self.layout or self.layout["contents"] != release.contents.hash:
            return False
        return self.layout.get("export_format", "classic") == format and all(map(self._has_full_size, self.files))

    def reusable(self, made_from: str) -> Files:
        """Return the files that have this `made_from`, or none unless all of them have the bytes that were written."""
        files = self._files_by_origin.get(made_from, {})
        return files if all(map(self._is_intact, files)) else {}

    @cached_property
    def _files_by_origin(self) -> dict[str | None, Files]:
        found: dict[str | None, Files] = defaultdict(dict)
        for name, file in self.files.items():
            found[file.get("made_from")][name] = file
        return found

    def _has_full_size(self, name: str) -> bool:
        return name in self.entries and self.entries[name].size == self.files[name]["bytes"]

    def _is_untouched(self, name: str) -> bool:
        return self._has_full_size(name) and self.entries[name].version == self.stamps.get(name)

    def _is_intact(self, name: str) -> bool:
        """Check a file's bytes. An ETag vouches for them, and so does a change id, but size and mtime do not."""
        if not self._is_untouched(name):
            return False
        if self.location.remote or (self.mark and self.mark.change_ids.get(name) == self.entries[name].change_id):
            return True
        try:
            return hash_of(self.location / name) == str(self.files[name]["xxh128"])
        except MissingError:
            return False

    def _save_mark(self, mark: ExportMark) -> None:
        Store(self.mark_file.parent).save(self.mark_file.name, mark)

    def forget_stamps(self) -> None:
        if self.mark:
            self._save_mark(replace(self.mark, stamps=dict.fromkeys(self.stamps, "")))

    def finish(self, mark: ExportMark, header: dict[str, Any], files: Files) -> None:
        """Write `layout.json`, and then the stamps."""
        layout = {**header, "files": files}
        text = json.dumps({**layout, "checksum": fingerprint(layout)}, indent=2)
        (self.location / LAYOUT).write(text.encode() + b"\n")
        self._save_mark(mark)

    def delete_hidden(self) -> None:
        self._delete(entry.name for entry in self.location.files() if _is_hidden(entry.name))

    def remove(self) -> None:
        """Remove our files, and the folder unless a user has put others in it."""
        self._delete(self.own_files().keys() - {LAYOUT})  # The layout goes last, since it may be all that names them.
        self.recordings_file.delete()
        if set(self.listing()) <= {LAYOUT}:
            for name in (LAYOUT, PLAIN_MARK, PLAIN_LOCK):
                (self.location / name).delete()
            if not self.location.remote:
                with suppress(OSError):  # It is a mount point, or a user's link leads to it.
                    os.rmdir(str(self.location))

    def _delete(self, names: Iterable[str]) -> None:
        concurrently(lambda name: (self.location / name).delete(), sorted(names), when=self.location.remote)

    @abstractmethod
    def _own_names(self) -> Collection[str]: ...

    @abstractmethod
    def earlier(self) -> Sequence["MarkedFolder"]:
        """List the folders whose files this one may reuse, newest first."""

    @abstractmethod
    def is_up_to_date(self, release: Release, format: str, *, is_current: bool) -> bool: ...

    @abstractmethod
    def begin(self, mark: ExportMark) -> None:
        """ExportMark the folder as ours, before any file is written for `mark`'s release."""

    @abstractmethod
    def place_for(self, name: str) -> Location:
        """Say where a new file is written."""

    @abstractmethod
    def put_in_place(self, mark: ExportMark, files: Files, new: Stamps) -> Stamps:
        """Give the `new` ones of `files` their names, and return the stamps that they then have."""


class VersionFolder(MarkedFolder):
    """One release's own folder, which readers are sent to only once it is finished.

    Its mark lies beside it, so that the folder holds the same bytes whatever its history.
    """

    def __init__(self, location: Location) -> None:
        home, name = location.parent, location.name
        super().__init__(location, home / f".prep-assets-export-{name}.json", home / f"{_RECORDINGS}-{name}")
        self._old_mark_file = location.parent / f".prep-assets-writing-{location.name}"
        """The empty object with which version 0.1 marked an unfinished folder on S3."""

    def earlier(self) -> Sequence[MarkedFolder]:
        home = self.location.parent
        newest_first = sorted(home.files(), key=lambda entry: entry.modified, reverse=True)
        marks = (re.fullmatch(r"\.prep-assets-export-(\w+)\.json", entry.name) for entry in newest_first)
        return [VersionFolder(home / mark[1]) for mark in marks if mark and mark[1] != self.location.name]

    def is_being_written(self) -> bool:
        """Say whether an export has begun this folder and not finished it. The stamps are saved last."""
        return not self.mark.stamps if self.mark else self._old_mark_file.stat() is not None

    def _own_names(self) -> Collection[str]:
        return self.files if self.layout else self.entries

    def is_up_to_date(self, release: Release, format: str, *, is_current: bool) -> bool:
        # An edit of the current folder reaches the one before through their links, so a switch back looks closer.
        return self.holds(release, format) and (is_current or all(map(self._is_intact, self.files)))

    def begin(self, mark: ExportMark) -> None:
        self._save_mark(mark)
        self._old_mark_file.delete()

    def place_for(self, name: str) -> Location:
        return self.location / name

    def put_in_place(self, mark: ExportMark, files: Files, new: Stamps) -> Stamps:
        return new

    def remove(self) -> None:
        """Remove our files. If a user's are left, so is `layout.json`, which tells that they are not ours."""
        super().remove()
        self.mark_file.delete()
        self._old_mark_file.delete()


class PlainFolder(MarkedFolder):
    """An ordinary folder, which is brought up to date in place. New files wait under hidden names.

    Its mark lists every name that is ours before any file has it, with an empty stamp until then. So no file of a
    user's is replaced or removed.
    """

    def __init__(self, location: Location) -> None:
        super().__init__(location, location / PLAIN_MARK, location / _RECORDINGS)

    @cached_property
    def mark(self) -> ExportMark | None:
        """The mark or, if that is lost, as much of it as the layout tells."""
        saved = super().mark
        if saved or not self.layout or "export_format" not in self.layout:
            return saved
        layout = self.layout
        return ExportMark(layout["dataset"], layout["release"], layout["export_format"], dict.fromkeys(self.files, ""))

    @property
    def contents(self) -> str | None:
        return None if any(map(_is_hidden, self.entries)) else super().contents

    def _own_names(self) -> Collection[str]:
        if not self.mark and PLAIN_MARK in self.entries:
            raise PrepError(f"{self.mark_file} is damaged, so it is not known which files are ours. Remove the folder.")
        return self.stamps

    def earlier(self) -> Sequence[MarkedFolder]:
        return [self]

    def is_up_to_date(self, release: Release, format: str, *, is_current: bool) -> bool:
        if not self.layout or (self.layout["release"], self.contents) != (release.number, release.contents.hash):
            return False
        return all(map(self._is_untouched, self.files))

    def begin(self, mark: ExportMark) -> None:
        self._save_mark(self.mark or mark)

    def place_for(self, name: str) -> Location:
        return self.location / f"{TEMPORARY_PREFIX}{fingerprint(name)}"

    def put_in_place(self, mark: ExportMark, files: Files, new: Stamps) -> Stamps:
        """Put the new files in place, so that no reader takes what a killed export leaves for a whole release.

        The old files go first, so that two releases never mix. Meanwhile the folder has no `layout.json`, a reader that
        lists it meets a barrier, and a reader that goes by the card misses a file.
        """
        folder, before = self.location, self.stamps
        barriers = _barriers([*before, *new]) if mark.export_format != "classic" else []
        claimed = dict.fromkeys([*new, *barriers], "")
        if taken := [entry.name for entry in folder.files() if entry.name in claimed and entry.name not in before]:
            raise PrepError(f"{folder} holds {abbreviate(taken)}, which prep-assets did not write. Move it.")

        def place(name: str) -> None:
            (folder / name).copy_from(self.place_for(name), new[name])

        self._delete([LAYOUT])
        self._save_mark(replace(mark, stamps=before | claimed))
        for name in barriers:
            (folder / name).write(_BARRIER)
        if CARD in new:
            place(CARD)
        rest = [name for name in new if name != CARD]
        staying = {*barriers, *files}.difference(rest)
        self._delete(before.keys() - staying)
        concurrently(place, rest, when=folder.remote)
        self._delete(barriers)
        return {entry.name: entry.version for entry in folder.files() if entry.name in new}

    def finish(self, mark: ExportMark, header: dict[str, Any], files: Files) -> None:
        if not self.location.remote:
            change_ids = {entry.name: entry.change_id for entry in self.location.files() if entry.name in files}
            mark = replace(mark, change_ids=change_ids)
        super().finish(mark, {**header, "export_format": mark.export_format, "release": mark.release}, files)

    def remove(self) -> None:
        """Remove our files. If a user's are left, so is the mark, which tells that they are not ours."""
        super().remove()
        self._delete([LAYOUT])


def _barriers(names: list[str]) -> list[str]:
    """Name a file for each split, which matches any pattern for all of its files, and sorts before them."""
    files = (name for name in names if name != CARD)
    return sorted({f"{name.partition('-')[0]}--unfinished{PurePosixPath(name).suffix}" for name in files})


def _is_hidden(name: str) -> bool:
    return name.startswith(TEMPORARY_PREFIX)


def hash_of(file: Location) -> str:
    """Hash an exported file, as `layout.json` does."""
    return file_digest("", file.chunks())


def read_layout(folder: Location) -> dict[str, Any] | None:
    """Read the `layout.json` of a finished export of ours. It is None if absent or damaged."""
    try:
        layout = json.loads((folder / LAYOUT).read())
        return layout if isinstance(layout, dict) and layout.pop("checksum", None) == fingerprint(layout) else None
    except (MissingError, ValueError):
        return None

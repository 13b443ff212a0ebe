"""Where a token bundle's files lie: which make up each part, and which uids they hold."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from prep_assets.backends import Entry, Location, concurrently
from prep_assets.errors import CorruptError, MissingError, abbreviate
from prep_assets.inputs.json import as_uid, objects
from prep_assets.inputs.keys import value_at
from prep_assets.inputs.npz import Archive
from prep_assets.kinds.base import Part
from prep_assets.kinds.building import MAX_PART_NUMBER
from prep_assets.kinds.tokens.options import Stream, TokensOptions

_FILE = re.compile(r"/*part_([0-9]+)\.npz|/*metas/+part_([0-9]+)\.jsonl", re.IGNORECASE)

NumberedFiles = dict[tuple[int, bool], Entry]
"""A stream's files, by their number and whether they are a listing."""


class _Listed(msgspec.Struct, gc=False):
    id: Annotated[str, msgspec.Meta(min_length=1)]


_decode_listing = msgspec.json.Decoder(_Listed).decode_lines


def numbered_files(folder: Location) -> NumberedFiles:
    files: NumberedFiles = {}
    for entry in folder.files(recursive=True):
        if match := _FILE.fullmatch(entry.name):
            key = int(match[1] or match[2]), match[2] is not None
            if key in files:
                raise CorruptError(f"{folder} has both {files[key].name} and {entry.name}. Remove one of them.")
            if key[0] > MAX_PART_NUMBER:
                raise CorruptError(f"{folder / entry.name}: part numbers end at {MAX_PART_NUMBER:,}. Rename it.")
            files[key] = entry
    return files


def list_parts(root: Location, options: TokensOptions) -> list[Part]:
    streams = options.layout.streams
    folders = [root / stream.folder for stream in streams]
    files = dict(zip(streams, concurrently(numbered_files, folders, when=root.remote), strict=True))
    keys = {number // stream.files_per_part for stream in streams for number, _ in files[stream]}
    if not keys:
        expected = " and ".join(f"{stream.folder}/part_<number>.npz" for stream in streams)
        others = root.folders()
        found = f" Its folders are {abbreviate(others)}." if others else ""
        raise MissingError(f"{root} has no parts: expected {expected}.{found} Check `path` and `layout.streams`.")
    hint, parts = _remedy(files, options.metas), []
    for key in keys:
        inputs, missing = {}, []
        for stream in streams:
            for number in range(key * stream.files_per_part, (key + 1) * stream.files_per_part):
                for is_listing in (False, True) if options.metas else (False,):
                    if entry := files[stream].get((number, is_listing)):
                        inputs[f"{stream.folder}/{entry.name}"] = entry
                    else:
                        name = f"metas/part_{number}.jsonl" if is_listing else f"part_{number}.npz"
                        missing.append(f"{stream.folder}/{name}")
        listings = tuple(name for name in inputs if _is_listing(name) == options.metas)
        incomplete = f"{root} lacks {abbreviate(missing)}. {hint}" if missing else None
        if inputs:
            parts.append(Part(str(key), inputs, listings, incomplete=incomplete))
    return parts


def _remedy(files: dict[Stream, NumberedFiles], metas: bool) -> str:
    counts = {stream: sum(not is_listing for _, is_listing in found) for stream, found in files.items()}
    if metas and not any(is_listing for found in files.values() for _, is_listing in found):
        return "If this bundle has no listings, set `metas: false`."
    parts = [count / stream.files_per_part for stream, count in counts.items()]
    if max(parts) >= 1.5 * min(parts):
        summary = ", ".join(f"{stream.name} has {count}" for stream, count in counts.items())
        return (
            f"Wait for it to land or, since the streams' archives differ in number ({summary}), set `files_per_part`."
        )
    return "Wait for it to land, or copy it again."


def _is_listing(name: str) -> bool:
    return name.lower().endswith(".jsonl")


@dataclass
class StreamFiles:
    stream: Stream
    archives: dict[str, tuple[str, Archive]] = field(default_factory=dict)
    """For each uid, the first archive that has it, after that archive's name."""
    listed: set[str] = field(default_factory=set)
    repeats: Counter[str] = field(default_factory=Counter)
    bad_lines: list[str] = field(default_factory=list)

    def shapes(self) -> Iterator[tuple[int, ...]]:
        for _, archive in dict.fromkeys(self.archives.values()):
            yield from archive.shapes()

    def may_have_bad_line(self, uid: str) -> bool:
        return bool(self.bad_lines) and uid in self.archives and uid not in self.listed

    def lacks(self, uid: str) -> str | None:
        if uid not in self.archives:
            return f"{self.stream.name}'s archive"
        if uid in self.listed:
            return None
        return f"{self.stream.name}'s listing" + (f", where {self.bad_lines[0]}" if self.bad_lines else "")


def open_stream(root: Location, stream: Stream, part: Part, metas: bool, stack: ExitStack) -> StreamFiles:
    opened = StreamFiles(stream)
    names = [name for name, entry in part.inputs.items() if name == f"{stream.folder}/{entry.name}"]
    for name in names:
        if _is_listing(name):
            opened.listed.update(listed_uids(root, part, name, opened.bad_lines))
            continue
        archive = Archive(stack.enter_context((root / name).fetch(part.inputs[name].version)), str(root / name))
        opened.repeats.update([*archive.repeats, *(archive.members.keys() & opened.archives.keys())])
        opened.archives = dict.fromkeys(archive.members, (name, archive)) | opened.archives
    if not metas:
        opened.listed = set(opened.archives)
    elif opened.archives and not opened.listed:
        cause = opened.bad_lines[0] if opened.bad_lines else "it is empty"
        listing = root / next(filter(_is_listing, names))
        raise CorruptError(f"{listing} lists no uid: {cause}. Write a line with an `id` for each array.")
    return opened


def listed_uids(root: Location, part: Part, name: str, bad_lines: list[str]) -> Iterator[str]:
    """Yield the uids that a listing names or, for bundles without listings, that an archive's directory does."""
    location, version = root / name, part.inputs[name].version
    if not _is_listing(name):
        with location.open(version) as file:
            yield from Archive(file, str(location)).members
        return
    with location.fetch(version) as file:
        with suppress(msgspec.DecodeError, UnicodeError):  # A listing that is not in the usual form takes the long way.
            if uids := [line.id for line in _decode_listing(file.read())]:
                yield from uids
                return
        file.seek(0)
        for where, line in objects(file, name, bad_lines.append):
            if uid := uid_of(line):
                yield uid
            else:
                bad_lines.append(f"{where} has no usable `id`")


def uid_of(record: dict[str, object]) -> str | None:
    return as_uid(value_at(record, "id"))

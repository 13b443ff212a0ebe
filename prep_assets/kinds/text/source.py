"""Finds the files of a `text` bundle, and refuses those whose names or first lines show that they hold no sentences."""

import os
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from prep_assets.backends import Entry, Location, Locator, concurrently
from prep_assets.errors import CorruptError, MissingError
from prep_assets.inputs.text import plain_name
from prep_assets.kinds.building import in_order

_ARCHIVES = {".zip", ".tar", ".tgz", ".7z", ".rar", ".lz4", ".lzma", ".br"}
_DOCUMENTS = {".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xml", ".tmx", ".html", ".warc", ".wet"}
_DOCUMENTS |= {".pdf", ".rtf", ".docx", ".xlsx"}
_TABLES = {".csv", ".tsv"}
_LINES_SEEN = 100
_JSON_LINE = re.compile(rb'[\s\[{]*"[^"]*"\s*:|[\s\[\]{},]+$')
_JSON_START = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_EXTRACT = "Extract its text, with one sentence on a line, or leave it out of the pattern."


class TextFile(NamedTuple):
    location: Location
    entry: Entry


def base_of(locate: Locator, path: str) -> tuple[Location, str]:
    """Return the folder that a glob starts from, and the rest of it. A folder stands for all of its files."""
    fixed = re.split(r"[*?[]", path)[0]
    if fixed == path and (path.endswith("/") or not locate(path).stat()):
        return locate(path), "*"
    base = fixed[: fixed.rfind("/") + 1]
    return locate(base or "."), path[len(base) :]


def matching(locate: Locator, path: str) -> dict[str, TextFile]:
    """Return the files that a glob matches, by name below its folder, in reading order."""
    base, pattern = base_of(locate, path)
    names = in_order(base.glob(pattern))
    entries = concurrently(lambda name: (base / name).stat(), names, when=base.remote)
    found = {name: TextFile(base / name, entry) for name, entry in zip(names, entries, strict=True) if entry}
    if not found:
        raise MissingError(f"No file matches {path!r} (looked in {base}). Check the pattern; it is not recursive.")
    return found


def parallel_source(locate: Locator, path: str) -> TextFile:
    entry = locate(path).stat()
    if entry is None:
        raise MissingError(f"The parallel corpus {locate(path)} does not exist, or is not a file. Check the path.")
    return TextFile(locate(path), entry)


def is_same_file(one: Location, other: Location) -> bool:
    if one.remote or other.remote:
        return str(one) == str(other)
    return os.path.realpath(str(one)) == os.path.realpath(str(other))


def _format_of(name: str) -> str:
    return PurePosixPath(plain_name(name)).suffix.lower()


def foreign_format(name: str) -> str | None:
    """Return the ending by which a name says that its file is not lines of text, if it has one."""
    ending = _format_of(name)
    return ending if ending in _ARCHIVES | _DOCUMENTS else None


def table_warnings(name: str) -> list[str]:
    """Warn of a table. It is not refused, since whole pairs of sentences are merged in this way too."""
    if _format_of(name) not in _TABLES:
        return []
    return [f"{name} is named as a table, and is read as lines, with every column and any header."]


def check_name(name: str) -> None:
    """Refuse an input that is named as an archive, or as a file of documents."""
    if ending := foreign_format(name):
        remedy = "Unpack it to plain text, .gz, .zst, .xz or .bz2." if ending in _ARCHIVES else _EXTRACT
        raise CorruptError(f"{name} is in a format that is not read as sentences ({ending}). {remedy}")


def check_head(text: bytes, name: str) -> None:
    """Refuse an input whose first lines show it to be something else than its name says."""
    lines = [line for line in text.split(b"\n", _LINES_SEEN)[:_LINES_SEEN] if line.strip()]
    if text.startswith(b"PAR1\x15"):
        raise CorruptError(f"{name} holds Parquet, and not sentences. {_EXTRACT}")
    if _JSON_START.match(text) and 2 * sum(bool(_JSON_LINE.match(line)) for line in lines) > len(lines):
        raise CorruptError(f"{name} holds JSON documents, and not sentences. {_EXTRACT}")
    if 2 * sum(b"\0" in line for line in lines) > len(lines):
        raise CorruptError(f"{name} is binary, or UTF-16 without a byte order mark. Save it as UTF-8 text.")

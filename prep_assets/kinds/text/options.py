"""The options of a `text` bundle, which are also the flags of `merge-mono`, and the files that they name.

Files of sentences are told from others by their names and first lines, so that no markup is merged as text.
"""

import os
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from pydantic import Field, field_validator

from prep_assets.backends import Entry, Location, Locator, concurrently
from prep_assets.errors import CorruptError, MissingError
from prep_assets.inputs.text import plain_name
from prep_assets.kinds.base import Options
from prep_assets.kinds.building import in_order

_ARCHIVES = {".zip", ".tar", ".tgz", ".7z", ".rar", ".lz4", ".lzma", ".br"}
_DOCUMENTS = {".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xml", ".tmx", ".html", ".warc", ".wet"}
_DOCUMENTS |= {".pdf", ".rtf", ".docx", ".xlsx"}
_TABLES = {".csv", ".tsv"}
_LINES_SEEN = 100
_JSON_LINE = re.compile(rb'[\s\[{]*"[^"]*"\s*:|[\s\[\]{},]+$')
_JSON_START = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_EXTRACT = "Extract its text, with one sentence on a line, or leave it out of the pattern."


class TextOptions(Options):
    """Files of sentences in one language, one on each line. They are merged into one corpus, without duplicates.

    Each file is a part. The project's `seed` shuffles the corpus, and a seed of 0 stands for 347489345. Changing the
    parallel corpus, the cap or the seed builds no part. The bundles of one dataset must agree on `sample_size` and
    `export_name`.
    """

    path: str
    """A glob that is not recursive, such as `mono/*.zst`; a file; or a folder of files. They are plain text, or
    compressed as `.zst`, `.gz`, `.xz` or `.bz2`.
    """
    parallel_corpus: str | None = Field(None, min_length=1)
    """A file with this language's side of a parallel corpus. Lines that it has are left out."""
    max_sentences: int | None = None
    """The most lines to keep, as a uniform sample that the project's `seed` decides. Zero or less means no cap.

    Default: no cap.
    """
    sample_size: int = Field(10_000, ge=0)
    """The lines in the preview, which is exported beside the corpus."""
    skip_invalid: bool = False
    """Leave out lines that are not UTF-8, however many they are. Otherwise a file fails if that is all of its lines, or
    several and over 5% of them, since it is probably in another encoding.
    """
    export_name: str = "mono.zst"
    """The file name of the exported corpus, such as `mono.en.zst`. Its ending chooses the compression, and the preview
    and the statistics are named after it.
    """

    @field_validator("export_name")
    @classmethod
    def _is_a_file_name(cls, name: str) -> str:
        if "/" in name or not name.strip(". ") or name == "layout.json":
            raise ValueError("give a file name with no folder, such as mono.ca.zst")
        return check_output_name(name)


def check_output_name(name: str) -> str:
    if ending := _foreign_format(name):
        raise ValueError(
            f"the corpus is lines of text, and no {ending} file: end its name with .txt, .zst, .gz, .xz or .bz2"
        )
    return name


class OutputNames(NamedTuple):
    corpus: str
    preview: str
    statistics: str

    @classmethod
    def of(cls, corpus: str) -> "OutputNames":
        stem = PurePosixPath(corpus).stem
        return cls(corpus, f"{stem}.sample.txt", f"{stem}.stats.json")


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


def _foreign_format(name: str) -> str | None:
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
    if ending := _foreign_format(name):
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

"""The rule for what no reader knows: a file or a column is used, is ignored by name, or stops the command."""

import glob
import json
import posixpath
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from fnmatch import translate
from typing import BinaryIO

from prep_assets.audio.names import is_audio, tidy
from prep_assets.errors import CorruptError
from prep_assets.inputs.keys import fold_key
from prep_assets.inputs.text import line_batches, utf8_blocks
from prep_assets.records.folders import folders_above
from prep_assets.records.names import leaf_of

SEARCHED_BYTES = 1 << 20
"""How much of a file that nothing reads is searched for the names of recordings."""
_CELL = re.compile(r"""[^|,;\t"'()<>=\[\]{}:~^*@$]+""")


class UnreadError(CorruptError):
    """A file or a column says something of the recordings, and no reader knows what. The message gives the setting."""


class Ignored:
    """A bundle's `ignore`: globs of files, and names of columns. `root` is its `path`, with which a glob may start."""

    def __init__(self, patterns: Iterable[str] = (), root: str = "") -> None:
        written = [tidy(pattern.strip()) for pattern in patterns]
        self._columns, self._root = frozenset(map(fold_key, written)), root
        self._globs = re.compile("|".join(map(translate, written)), re.IGNORECASE) if written else None

    def __bool__(self) -> bool:
        return self._globs is not None

    def has_column(self, column: str) -> bool:
        return fold_key(column) in self._columns or bool(self._globs and self._globs.match(column))

    def has_file(self, path: str) -> bool:
        """Tell whether a glob matches a file or a folder above it: its path from the bundle, or its name alone."""
        if self._globs is None:
            return False
        places = [path, *filter(None, folders_above(path))]
        from_project = tidy(posixpath.join(self._root, path))
        return any(map(self._globs.match, [*places, *map(posixpath.basename, places), from_project]))


def ignore_setting(*patterns: str) -> str:
    return f"`ignore: {json.dumps(patterns, ensure_ascii=False)}`"


def unread_file(label: str, path: str, cause: str) -> UnreadError:
    """Say what to write for a file. `label` is its path from the project, and `path` that from the bundle."""
    return UnreadError(f"{cause}. To read it, {manifest_setting(label)}. {to_leave_out(path)}")


def to_leave_out(path: str) -> str:
    return f"If it is not wanted, give the bundle {ignore_setting(glob.escape(path))}."


def to_leave_out_all(pattern: str) -> str:
    return f"If such files are not wanted, give the bundle {ignore_setting(pattern)}."


def manifest_setting(label: str, columns: str = "[file, speaker, text]", delimiter: str = "|") -> str:
    path, delimiter = (json.dumps(each, ensure_ascii=False) for each in (label, delimiter))
    setting = f"`manifest: {{path: {path}, delimiter: {delimiter}, columns: {columns}}}`"
    return f"name its own columns, as in {setting} (with no `path` if several lists are alike)"


def first_mention(file: BinaryIO, name: str, leaves: Container[str], *, takes_any: bool = False) -> int | None:
    """Return the number of the first line that names a recording. `leaves` has the `leaf_key` of each.

    With `takes_any`, the name of any audio file counts: the members of archives are not listed.
    """
    searched = 0
    with suppress(CorruptError):  # It is no text.
        for first, lines in line_batches(utf8_blocks(file, name), name):
            for number, line in enumerate(lines, first):
                for each in _possible_names(line.decode(errors="replace")):
                    if leaf_key(each) in leaves or (takes_any and is_audio(each)):
                        return number
            searched += sum(map(len, lines))
            if searched > SEARCHED_BYTES:
                break
    return None


def leaf_key(name: str) -> str:
    """Return what all names of one recording have in common, also where a table has lost a number's zeros."""
    leaf = leaf_of(name).casefold()
    return leaf.lstrip("0") if leaf.isdigit() and leaf.strip("0") else leaf


def _possible_names(line: str) -> Iterator[str]:
    """Yield a line's cells, and those of its words that are no prose. A number counts only at the line's start."""
    for place, cell in enumerate(map(str.strip, _CELL.findall(line))):
        words = cell.split()
        if words and not (place and cell.isdigit()):
            yield cell
        if len(words) > 1:
            yield from words[:1] if not place else ()
            yield from (word.rstrip(".") for word in words if not word.rstrip(".!?").isalpha() and not word.isdigit())

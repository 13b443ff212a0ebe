"""Finds folders of monolingual text. Anything doubtful is left alone, since other kinds keep text files too."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from prep_assets.errors import CorruptError
from prep_assets.inputs.text import line_batches, utf8_blocks
from prep_assets.storage import Location

_DEPTH = 3
_LINES_READ = 200
_NAME = re.compile(r".+(\.(?:txt|zst|gz|gzip)|\.(?!md|py|sh|js|ts|rs|go|cc|rb|in|db|xz)[a-z]{2})", re.IGNORECASE)
_PAPERWORK = re.compile(r"(readme|licen[cs]e|copying|notice|changelog|citation|sources)\b|\.", re.IGNORECASE)
_NOT_PROSE = re.compile(r"^\W*[{\[<]|[\t|_\x00]|\w/\w.*\.\w|\.(wav|flac|m4a|mp3|ogg|np[yz])\b")


def recognise(folder: Location, spell: Callable[[Location], str], depth: int = _DEPTH) -> dict[str, dict[str, Any]]:
    """A bundle is a folder with no folders in it, whose files all have names like `*.zst` or `*.ru` and hold prose."""
    children = [name for name in folder.folders() if not name.startswith(".")]
    found: dict[str, dict[str, Any]] = {}
    for child in children if depth else ():
        for name, options in recognise(folder / child, spell, depth - 1).items():
            found[f"{child}_{name}" if name in found else name] = options
    if not children and (pattern := _pattern(folder)):
        found[folder.name] = {"kind": "text", "path": spell(folder / pattern)}
    return found


def _pattern(folder: Location) -> str | None:
    names = [entry.name for entry in folder.files() if not _PAPERWORK.match(entry.name)]
    matches = [match for name in names if (match := _NAME.fullmatch(name))]
    if not names or len(matches) < len(names):
        return None
    endings = {match[1] for match in matches}
    pattern = f"*{endings.pop()}" if len(endings) == 1 else "*"
    if folder.glob(pattern) != names:
        return None
    return pattern if all(_is_prose(folder / name) for name in names[:: 1 + len(names) // 8]) else None


def _is_prose(location: Location) -> bool:
    try:
        head = list(islice(_lines(location), _LINES_READ))
    except (CorruptError, UnicodeDecodeError):
        return False
    return len(head) > 1 and sum(map(_is_sentence, head)) >= 0.7 * len(head)


def _lines(location: Location) -> Iterator[str]:
    with location.open() as file:
        for _, lines in line_batches(utf8_blocks(file, location.name), location.name):
            yield from filter(None, (line.decode().strip() for line in lines))


def _is_sentence(line: str) -> bool:
    """Listings and transcripts are told from sentences by their paths, separators and leading ids."""
    words = line.split() or [""]
    has_id = line.isascii() and re.search(r"\d", words[0]) is not None
    wordy = sum(map(str.isalpha, line)) > 0.4 * len(line) and (len(words) > 1 or not line.isascii())
    return wordy and not has_id and not _NOT_PROSE.search(line)

"""Reads a list with no header, such as `id|text|normalized text`, `path|text|speaker` or `name text`."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import dropwhile, islice
from typing import BinaryIO, NamedTuple

from prep_assets.audio.names import is_audio
from prep_assets.inputs.csv import split_cells
from prep_assets.inputs.json import Complain, Found
from prep_assets.inputs.keys import fold_key
from prep_assets.inputs.languages import language_code
from prep_assets.inputs.text import text_lines
from prep_assets.records.accounting import UnreadError, manifest_setting
from prep_assets.records.columns import is_prose
from prep_assets.records.record import finite_float
from prep_assets.records.splits import split_named

SPACE = " "
_DELIMITERS = "|\t;,"
_LINES_TO_TELL = 200
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_LABEL = re.compile(r"[^\s.,!?。]*[\d_][^\s,!?。]*(?<!\.)")
_LANGUAGE = re.compile(r"[a-z]{2}|[A-Z]{2}|yue|YUE")
"""Other codes of three letters are also names, as `ben` and `mei` are."""
_SENTENCE_END = re.compile(r"[.!?…。！？][\"'”’)]*$")

IsRecording = Callable[[str], bool]


class ListFormat(NamedTuple):
    delimiter: str
    """`SPACE` stands for any run of spaces and tabs. The last column then takes the rest of the line."""
    columns: tuple[str, ...]


def first_lines(file: BinaryIO, name: str) -> list[str]:
    lines = [line for _, line in islice(text_lines(file, name, lambda _: None), _LINES_TO_TELL)]
    file.seek(0)
    return [line for line in lines if line.strip(f"{_DELIMITERS} ")]


def has_header(lines: Sequence[str], is_recording: IsRecording, keys: Collection[str]) -> bool:
    """Tell whether a line with one of `keys` comes before any record. A transcript may be the word "name" too."""
    folded = set(map(fold_key, keys))
    for line in lines:
        cells = [cell.strip(' "') for cell in re.split(f"[{_DELIMITERS}]", line)]
        if cells[0] and fold_key(cells[0]) not in folded and is_recording(cells[0]):
            return False
        if not folded.isdisjoint(map(fold_key, cells)):
            return True
    return False


def is_piped(lines: Sequence[str]) -> bool:
    return 2 * sum("|" in line and not line.startswith("{") for line in lines) > len(lines)


def is_unquoted(lines: Sequence[str], width: int) -> bool:
    """Tell a piped list from a CSV file with bars, whose quoted cells may hold bars and line breaks."""
    below = dropwhile(lambda line: line.count("|") != width - 1, lines)
    return all(line.count("|") == width - 1 or '"' not in line for line in below)


def delimiter_of(lines: Sequence[str], is_recording: IsRecording) -> str:
    """Return what follows the recording's name in most lines."""
    if is_piped(lines):
        return "|"
    counts = {
        delimiter: sum(
            len(cells) > 1 and is_recording(cells[0]) for cells in (_cells(line, delimiter, 2) for line in lines)
        )
        for delimiter in (*_DELIMITERS[1:], SPACE)
    }
    return max(counts, key=lambda delimiter: counts[delimiter])


def list_format(lines: Sequence[str], name: str, delimiter: str, is_recording: IsRecording) -> ListFormat:
    """Tell the columns by what they hold. If that leaves any doubt, raise `UnreadError`."""
    names = [line for line in lines if len(_cells(line, delimiter, 2)) == 1 or (is_audio(line) and is_recording(line))]
    if len(names) >= len(lines) - (len(lines) > 1) and len(names) > len(lines) / 2:  # It may have a title.
        return ListFormat("\n", ("id",))
    rows = [_cells(line, delimiter, 2) for line in lines]
    width = Counter(map(len, rows)).most_common(1)[0][0] if delimiter != "|" else _piped_width(rows)
    place = next((each for each in range(width) if all(is_audio(row[each]) for row in rows[-3:] if row[each:])), 0)
    named = [row for row in rows if row[place:] and is_recording(row[place])] or rows
    top = rows[0]
    if top not in named and len(top) == width > 1 and all(cell.replace("_", "").isalpha() for cell in top):
        raise _doubt(name, f"its header, {delimiter.join(top)!r:.100}, names no `file`", "{file: ..., text: ...}")
    if delimiter in ",;" and 2 * sum(len(row) != width for row in named) >= len(named):
        raise _doubt(name, "its lines have different numbers of cells")
    columns = {each: [row[each] if row[each:] else "" for row in named] for each in range(width) if each != place}
    roles = _roles(columns, is_spaced=delimiter == SPACE)
    if roles is None:
        raise _doubt(name, f"nothing says what the columns of {delimiter.join(named[0])!r:.100} are")
    return ListFormat(delimiter, tuple("id" if each == place else roles[each] for each in range(width)))


def list_records(file: BinaryIO, name: str, format: ListFormat, complain: Complain) -> Iterator[Found]:
    delimiter, columns = format
    shape, has_begun = delimiter.join(columns), False
    for where, line in text_lines(file, name, complain):
        cells = _cells(line, delimiter, len(columns))
        if not any(cells) or (len(cells) < min(len(columns), 2) and not has_begun and not is_audio(line)):
            continue  # An empty row, or a title.
        has_begun = True
        if any(cells[len(columns) :]) or len(cells) < len(columns) - (columns[-1] != "text" or delimiter == SPACE):
            complain(f"{where} is not `{shape}`")
        else:
            yield where, {key: cell for key, cell in zip(columns, cells, strict=False) if cell}


def _roles(columns: dict[int, list[str]], *, is_spaced: bool) -> dict[int, str] | None:
    """Name the columns besides the file's: a text and perhaps its normalized form, a speaker, a language, a split."""
    roles = {place: f"empty {place}" for place, cells in columns.items() if not any(cells)}
    filled = {place: cells for place, cells in columns.items() if place not in roles}
    for first, second in zip(list(filled), list(filled)[1:], strict=False):
        if _is_normalized(filled[first], filled[second]):
            roles |= {first: "text", second: "normalized_text"}
            break
    else:
        texts = [place for place, cells in filled.items() if _is_sentences(cells)]
        texts = texts or [place for place, cells in filled.items() if not _is_labels(cells)]
        if len(texts) > 1:  # A speaker's name may have several words, but it repeats.
            texts = [place for place in texts if 2 * len(set(filled[place])) > len(filled[place])]
        if len(texts) != 1 or (is_spaced and _is_labels([cell.split()[0] for cell in filled[texts[0]] if cell])):
            return None
        roles[texts[0]] = "text"
    labels = {place: set(cells) - {""} for place, cells in filled.items() if place not in roles}
    for place, values in labels.items():
        is_code = all(_LANGUAGE.fullmatch(value) and language_code(value) for value in values)
        if all(map(split_named, values)):
            roles[place] = "split"
        elif is_code:
            roles[place] = "lang"
        elif not any("." in value and finite_float(value) is not None for value in values):
            roles[place] = "speaker"
    return roles if len(set(roles.values())) == len(columns) else None


def _is_normalized(first: list[str], second: list[str]) -> bool:
    """Tell whether two columns have the same words, as they are written and as they are spoken."""
    pairs = [(ours.casefold(), theirs.casefold()) for ours, theirs in zip(first, second, strict=True) if theirs][:20]
    alike = [SequenceMatcher(None, ours[:200], theirs[:200]).ratio() for ours, theirs in pairs]
    return not _is_labels(first) and (1 in alike or 2 * sum(ratio > 0.55 for ratio in alike) > len(alike))


def _is_sentences(cells: list[str]) -> bool:
    return 2 * sum(is_prose(cell) or bool(_SENTENCE_END.search(cell)) for cell in cells) >= len(cells)


def _is_labels(cells: list[str]) -> bool:
    return all(_LABEL.fullmatch(cell) or is_audio(cell) for cell in cells if cell)


def _piped_width(rows: list[list[str]]) -> int:
    """A stray bar in one text adds no column, and a last column may be left out of some lines."""
    counts = Counter(map(len, rows))
    return max(width for width, count in counts.items() if 3 * count >= max(counts.values()))


def _cells(line: str, delimiter: str, count: int) -> list[str]:
    """Split a line. Between bars and tabs, quotes are text, unless they are around the name too, or are doubled."""
    if delimiter == SPACE:
        return line.split(None, count - 1)
    if delimiter in ",;":
        return split_cells(line, delimiter)
    cells = [cell.strip() for cell in line.split(delimiter)]
    quoted = [_QUOTED.fullmatch(cell) for cell in cells]
    return [
        found[1].replace('""', '"') if found and (quoted[0] or '""' in cell) else cell
        for cell, found in zip(cells, quoted, strict=True)
    ]


def _doubt(name: str, cause: str, columns: str = "[file, speaker, text]") -> UnreadError:
    remedy = manifest_setting(name, columns)
    return UnreadError(f"{name} cannot be read: {cause}. Give it a header, such as `id|speaker|text`, or {remedy}.")

"""Reads a list with no header, such as `id|text|normalized text`, `path|text|speaker` or `name text`."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import dropwhile, islice, pairwise, starmap
from typing import BinaryIO, NamedTuple

from prep_assets.audio.names import is_audio
from prep_assets.errors import CorruptError
from prep_assets.inputs.csv import split_cells
from prep_assets.inputs.json import Complain, Found
from prep_assets.inputs.keys import fold_key
from prep_assets.inputs.languages import language_code
from prep_assets.inputs.text import text_lines
from prep_assets.records.accounting import UnreadError, manifest_setting
from prep_assets.records.record import finite_float
from prep_assets.records.splits import split_named
from prep_assets.records.words import is_prose, is_sentence, share_found

SPACE = " "
_DELIMITERS = "|\t;,"
_LINES_TO_TELL = 200
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_LABEL = re.compile(r"[^\s.,!?。]*[\d_][^\s,!?。]*(?<!\.)")
_ABBREVIATION = re.compile(r"\b\w{1,4}\.(?= )")
_LANGUAGE = re.compile(r"[a-z]{2}|[A-Z]{2}|(?i:yue)")
"""Other codes of three letters are also names, as `ben` and `mei` are."""
_COUNTRIES = frozenset({"jp", "cn", "kr"})
"""Bert-VITS2 writes these for languages."""
_NO_SPEAKERS = frozenset({"neutral", "happy", "sad", "angry", "male", "female", "good", "bad", "ok", "true", "false"})
_LEAST_MILLISECONDS = 300

IsRecording = Callable[[str], bool]


class ListFormat(NamedTuple):
    delimiter: str
    """`SPACE` stands for any run of spaces and tabs. After that or a colon, the last column is the rest of the line."""
    columns: tuple[str, ...]
    has_header: bool = False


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
    """Return what sets the recording's name apart in most lines or, failing that, what most lines have."""

    def counts(delimiter: str) -> tuple[int, int]:
        rows = [cells for cells in (_cells(line, delimiter, 2) for line in lines) if len(cells) > 1]
        is_separator = delimiter in _DELIMITERS
        named = sum(any(map(is_recording, cells if is_separator else cells[:1])) for cells in rows)
        return named, len(rows) * is_separator

    return max((*_DELIMITERS, ":", SPACE), key=counts)


def list_format(lines: Sequence[str], name: str, delimiter: str, is_recording: IsRecording) -> ListFormat:
    """Tell the columns by what they hold. If that leaves any doubt, raise `UnreadError`."""
    rows = [_cells(line, delimiter, 2) for line in lines]
    names = sum(len(row) == 1 or (is_audio(line) and is_recording(line)) for row, line in zip(rows, lines, strict=True))
    if names >= len(lines) - 1 and 2 * names > len(lines):  # It may have a title.
        return ListFormat("\n", ("id",))
    width = Counter(map(len, rows)).most_common(1)[0][0] if delimiter != "|" else _piped_width(rows)
    place = max(range(width), key=partial(_names_in, rows, is_recording))
    named = [row for row in rows if row[place:] and is_recording(row[place])] or rows
    top, doubt = rows[0], partial(_doubt, name, delimiter)
    if len(top) == width and not is_recording(top[place]) and all(cell.replace("_", "").isalpha() for cell in top):
        raise doubt(f"its header, {delimiter.join(top)!r:.100}, names no `file`", "{file: ..., text: ...}")
    if delimiter in ",;" and 2 * sum(len(row) != width for row in named) >= len(named):
        raise doubt("its lines have different numbers of cells")
    columns = {each: [row[each] if row[each:] else "" for row in named] for each in range(width) if each != place}
    roles = _roles(columns, delimiter)
    if roles is None:
        raise doubt(f"nothing says what the columns of {delimiter.join(named[0])!r:.100} are")
    return ListFormat(delimiter, tuple("id" if each == place else roles[each] for each in range(width)))


def _names_in(rows: list[list[str]], is_recording: IsRecording, place: int) -> tuple[int, int]:
    """Count a column's audio files, and the different recordings that it names: speaker 1 is not `1.wav`."""
    cells = [row[place] for row in rows if row[place:]]
    return sum(map(is_audio, cells)), sum(map(is_recording, set(cells)))


def list_records(file: BinaryIO, name: str, format: ListFormat, complain: Complain) -> Iterator[Found]:
    delimiter, columns, awaits_header = format
    header = list(map(fold_key, columns))
    may_lack_last = columns[-1] != "text" or delimiter == SPACE
    least = len(columns) - 1 if may_lack_last else len(columns)
    has_begun = False
    for where, line in text_lines(file, name, complain):
        cells = _cells(line, delimiter, len(columns))
        if list(map(fold_key, cells)) == header:
            awaits_header = False
            continue
        if awaits_header or not any(cells) or (not has_begun and len(columns) > 1 and _is_title(cells)):
            continue
        has_begun = True
        if cells[0].endswith('"') and cells[0].count('"') == 1 and len(cells) < len(columns):
            raise CorruptError(f"{where} goes on with the text of the line before it. Put each record on one line.")
        if any(cells[len(columns) :]) or len(cells) < least:
            complain(f"{where} is not `{delimiter.join(columns)}`")
        else:
            yield where, {key: cell for key, cell in zip(columns, cells, strict=False) if cell}


def _is_title(cells: list[str]) -> bool:
    first = cells[0]
    return not any(cells[1:]) and not is_audio(first) and (len(cells) == 1 or " " in first or first == "sep=")


def _roles(columns: dict[int, list[str]], delimiter: str) -> dict[int, str] | None:
    """Name the columns besides the file's: a text and perhaps its normalized form, a speaker, a language, a split."""
    roles = {place: f"empty {place}" for place, cells in columns.items() if not any(cells)}
    filled = {place: cells for place, cells in columns.items() if place not in roles}
    texts = _text_columns(filled)
    if not texts or (delimiter == SPACE and _is_labels([cell.split()[0] for cell in filled[min(texts)] if cell])):
        return None
    for place, cells in filled.items():
        role = texts.get(place) or _label_role([cell for cell in cells if cell], delimiter)
        if role is None or role in roles.values():
            return None
        roles[place] = role
    return roles


def _text_columns(columns: dict[int, list[str]]) -> dict[int, str]:
    for first, second in pairwise(columns):
        if _is_normalized(columns[first], columns[second]):
            return {first: "text", second: "normalized_text"}
    found = [
        place
        for place, cells in columns.items()
        if _is_mostly(cells, lambda cell: is_sentence(cell) or is_prose(cell, 4))
    ]
    found = [place for place in found if not _is_names(columns[place])]
    if not found:  # Short texts are told from a speaker's name only in that the name repeats.
        wordy = [place for place, cells in columns.items() if not _is_labels(cells)]
        found = [place for place in wordy if len(columns) == 1 or 2 * len(set(columns[place])) > len(columns[place])]
    return {found[0]: "text"} if len(found) == 1 else {}


def _label_role(cells: list[str], delimiter: str) -> str | None:
    values = set(cells)
    if all(map(split_named, values)):
        return "split"
    if all(_LANGUAGE.fullmatch(value) and (language_code(value) or value.lower() in _COUNTRIES) for value in values):
        return "lang"
    if any("." in value and finite_float(value) is not None for value in values):
        # Such as a duration. Two of them may be times, and so are refused, as is what may be a spreadsheet's ids.
        return None if all(value.endswith(".0") for value in values) else "number"
    are_lengths = len(values) == len(cells) > 2 and all(
        each.isdecimal() and int(each) > _LEAST_MILLISECONDS for each in values
    )
    is_remark = not _NO_SPEAKERS.isdisjoint(map(str.lower, values)) or (delimiter != "|" and not _is_labels(cells))
    return None if are_lengths or is_remark or any(map(_is_no_name, values)) else "speaker"


def _is_names(cells: list[str]) -> bool:
    return 2 * len(set(cells)) <= len(cells) and all(map(str.istitle, cells))


def _is_no_name(cell: str) -> bool:
    return (is_sentence(cell) or is_prose(cell, 3)) and not cell.istitle()


def _is_normalized(first: list[str], second: list[str]) -> bool:
    """Tell whether two columns have the same words, as they are written and as they are spoken."""
    pairs = [(written, spoken) for written, spoken in zip(first, second, strict=True) if spoken]
    return not _is_labels(first) and 4 * sum(starmap(_is_spoken_form, pairs)) >= 3 * len(pairs)


def _is_spoken_form(written: str, spoken: str) -> bool:
    """A speaker's name may be among the words too, but is far shorter than they are. So is a number."""
    is_as_long = 2 * len(written) > len(spoken) or any(map(str.isdigit, written))
    return is_as_long and share_found(_ABBREVIATION.sub("", written), spoken) > 0.6


def _is_mostly(cells: list[str], test: Callable[[str], bool]) -> bool:
    return 2 * sum(map(test, cells)) >= len(cells)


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
    if delimiter == ":":
        return [cell.strip() for cell in line.split(":", count - 1)]
    if delimiter in ",;":
        return split_cells(line, delimiter)
    cells = [cell.strip() for cell in line.split(delimiter)]
    quoted = [_QUOTED.fullmatch(cell) for cell in cells]
    return [
        found[1].replace('""', '"') if found and (quoted[0] or '""' in cell) else cell
        for cell, found in zip(cells, quoted, strict=True)
    ]


def _doubt(name: str, delimiter: str, cause: str, columns: str = "[file, speaker, text]") -> UnreadError:
    remedy = manifest_setting(name, columns, delimiter)
    return UnreadError(f"{name} cannot be read: {cause}. Give it a header, such as `id|speaker|text`, or {remedy}.")

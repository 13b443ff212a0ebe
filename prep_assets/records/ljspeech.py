"""Reads a table as LJSpeech has it: `id|text|normalized text`, with no header."""

import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import BinaryIO

from prep_assets.errors import CorruptError
from prep_assets.inputs.csv import TableReader
from prep_assets.inputs.json import Complain, Found
from prep_assets.inputs.text import line_batches, utf8_blocks

_LINES_TO_TELL = 20
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_LONGER = 3
_COLUMNS = ("id", "text", "normalized_text")


def is_ljspeech(file: BinaryIO, name: str, keys: Collection[str]) -> bool:
    """Tell whether a table has `|` in most of its first lines, and no header with one of `keys`."""
    lines = [line for _, line in islice(_lines(file, name), _LINES_TO_TELL)]
    file.seek(0)
    piped = [line.decode(errors="replace") for line in lines if b"|" in line and not line.startswith(b"{")]
    if not piped or 2 * len(piped) < len(lines):
        return False
    try:
        table = TableReader(file, name, keys)
        # A transcript may hold a word such as "name", which only looks like a heading.
        if table.delimiter == "|":
            return piped[0].split("|")[0].strip(' "\ufeff') != table.headings[0]
        return any("|" in heading for heading in table.headings)
    except CorruptError:
        return True
    finally:
        file.seek(0)


def ljspeech_records(file: BinaryIO, name: str, complain: Complain) -> Iterator[Found]:
    rows = unlike = 0
    for number, line in _lines(file, name):
        where = f"{name}, line {number}"
        try:
            cells = _cells(line.decode().removeprefix("\ufeff"))
        except UnicodeDecodeError:
            complain(f"{where} is not UTF-8 (save the file as UTF-8)")
            continue
        if len(cells) < 2 or any(cells[len(_COLUMNS) :]):
            complain(f"{where} is neither `id|text` nor `id|text|normalized text`")
            continue
        yield where, (record := {column: cell for column, cell in zip(_COLUMNS, cells, strict=False) if cell})
        rows += 1
        unlike += len(record.get("normalized_text", "")) > _LONGER * len(record.get("text", "")) > 0
    if 2 * unlike > rows:
        raise CorruptError(
            f"{name} has a third column that is far longer than its second, which may be a speaker and not the text. "
            "Add a first line that names the columns, such as `id|speaker|text`."
        )


def _cells(line: str) -> list[str]:
    """Split a line. Quotes are part of the text, unless they are around the id too, or are doubled as in a CSV."""
    cells = [cell.strip() for cell in line.split("|")]
    quoted = [_QUOTED.fullmatch(cell) for cell in cells]
    return [
        found[1].replace('""', '"') if found and (quoted[0] or '""' in cell) else cell
        for cell, found in zip(cells, quoted, strict=True)
    ]


def _lines(file: BinaryIO, name: str) -> Iterator[tuple[int, bytes]]:
    for first, lines in line_batches(utf8_blocks(file, name), name):
        yield from ((number, line) for number, line in enumerate(lines, first) if line.strip(b"| \t\r\n"))

"""Reads CSV files as spreadsheets and scripts save them, and writes them for trainers."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import BinaryIO, NamedTuple

from prep_assets.backends import Sink
from prep_assets.errors import CorruptError, abbreviate
from prep_assets.inputs.keys import fold_key
from prep_assets.inputs.text import line_batches, utf8_blocks

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 20
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_ROWS_PER_WRITE = 4096
_FORMULA = re.compile(r"\s*(?![-+]?[0-9.]+$)[-=+@]")


class Line(NamedTuple):
    number: int
    cells: dict[str, str]
    """By heading, without the spaces around them. A short line's last cells are empty."""
    fault: str | None
    """Why its cells cannot be trusted, and the remedy, worded to follow "line 3"."""


class Table(NamedTuple):
    columns: list[str]
    lines: list[Line]


def column_name(written: str) -> str:
    """Normalize a heading, so that `Mix Path`, `mix-path` and `mix_path` are one column."""
    return re.sub(r"[\s_-]+", "_", written.strip().casefold())


def read_table(data: bytes, name: str, key: str) -> Table:
    """Read a small table whole, with its cells by `column_name`. Its header has the column `key`."""
    reader = TableReader(io.BytesIO(data), name, [key])
    lines = [line._replace(cells={column_name(key): cell for key, cell in line.cells.items()}) for line in reader]
    return Table(list(map(column_name, reader.headings)), lines)


class TableReader:
    """Streams the lines below a header, which is the first line with one of the columns `keys` and sets the delimiter.

    A bad byte or a stray quote costs its own line: reading goes on at the next.
    """

    def __init__(self, file: BinaryIO, name: str, keys: Collection[str], delimiter: str | None = None) -> None:
        self._unread, self._put_back = _numbered_lines(file, name), deque[tuple[int, str]]()
        self.delimiter, self.headings = self._find_header(name, keys, delimiter)
        counts = Counter(map(fold_key, filter(None, self.headings)))
        if twice := sorted({column_name(heading) for heading in self.headings if counts[fold_key(heading)] > 1}):
            raise CorruptError(f"{name} has more than one column {abbreviate(twice)}. Remove or rename the others.")

    def _find_header(self, name: str, keys: Collection[str], given: str | None) -> tuple[str, list[str]]:
        wanted, first = set(map(fold_key, keys)), None
        delimiters = given or "\t" * (".tsv" in name.lower()) + _DELIMITERS
        filled = (found for found in self._unread if found[1].strip(f"{_DELIMITERS} \n"))
        for number, text in islice(filled, _ROWS_ABOVE_HEADER):
            first = first or text.strip()
            for delimiter in delimiters:
                headings = _tidy(_split_line(text, delimiter) or [])
                if wanted.intersection(map(fold_key, headings)):
                    if _BAD_BYTE.search(text):
                        raise CorruptError(f"{name}, line {number} is not UTF-8. Save the file as UTF-8.")
                    return delimiter, headings
        found = f"It starts with {first[:200]!r}" if first else "It is empty"
        raise CorruptError(f"{name} has no header with the column {' or '.join(map(repr, keys))}. {found}.")

    def __iter__(self) -> Iterator[Line]:
        width = len(self.headings)
        while first := self._next_line():
            (number, text), fault = first, None
            if (row := self._row(text)) is None:
                row = text.split(self.delimiter)
                fault = (
                    f"has a stray quote, or a cell of over {csv.field_size_limit():,} characters. "
                    "Close its quote, and double any quote inside a cell"
                )
            cells = _tidy(row)
            if not any(cells) or cells == self.headings:
                continue
            if not all(map(str.isascii, cells)) and any(map(_BAD_BYTE.search, cells)):
                cells = [_BAD_BYTE.sub("\ufffd", cell) for cell in cells]
                fault = "is not UTF-8. Save the file as UTF-8"
            elif not fault and any(cells[width:]):
                fault = "has more cells than the header. Put quotes around a value that holds a comma"
            yield Line(number, dict(zip(self.headings, cells + [""] * width, strict=False)), fault)

    def _next_line(self) -> tuple[int, str] | None:
        return self._put_back.popleft() if self._put_back else next(self._unread, None)

    def _row(self, text: str) -> list[str] | None:
        """Parse the row that starts with this line, taking further lines while a quote is open. None if it is bad."""
        if '"' not in text:
            return text.split(self.delimiter)
        further: list[tuple[int, str]] = []

        def lines() -> Iterator[str]:
            yield text
            while following := self._next_line():
                further.append(following)
                yield following[1]

        row = _parse(lines(), self.delimiter)
        if row is not None and not (further and self._is_bare_row(text) and self._is_bare_row(further[0][1])):
            return row
        self._put_back.extendleft(reversed(further))
        return _split_line(text, self.delimiter) or (text.split("\t") if self._is_bare_row(text) else None)

    def _is_bare_row(self, text: str) -> bool:
        """Tell whether a line is a whole row of a TSV that quotes nothing, as Common Voice's do."""
        return self.delimiter == "\t" and 0 < text.count("\t") == len(self.headings) - 1


def _numbered_lines(file: BinaryIO, name: str) -> Iterator[tuple[int, str]]:
    """Yield each line, ending in LF, with any byte that is not UTF-8 as a surrogate."""
    for first, lines in line_batches(utf8_blocks(file, name), name):
        for number, line in enumerate(lines, first):
            yield number, line.rstrip(b"\r\n").decode(errors="surrogateescape").removeprefix("\ufeff") + "\n"


def _parse(lines: Iterable[str], delimiter: str) -> list[str] | None:
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _split_line(text: str, delimiter: str) -> list[str] | None:
    """Parse one line alone, allowing spaces after a closing quote."""
    return _parse([re.sub(rf'" +(?=[{re.escape(delimiter)}\n])', '"', text)], delimiter)


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split one line of a CSV file. If it has a stray quote, that is text."""
    return _tidy(_split_line(f"{line}\n", delimiter) or line.split(delimiter))


def _tidy(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row]


def write_table(
    sink: Sink, header: Sequence[str], rows: Iterable[Sequence[object]], *, paths: Collection[str] = ()
) -> None:
    """Write UTF-8 with CRLF line ends, quotes only where needed, and floats that read back exactly.

    No cell is one that a spreadsheet would run as a formula. Those in the columns `paths` still name the same files.
    """
    defusers = [_defused_path if name in paths else defused for name in header]
    rest, block = iter(rows), list[Sequence[object]]([list(map(defused, header))])
    while block:
        text = io.StringIO()
        csv.writer(text).writerows(block)
        sink.write(text.getvalue().encode())
        block = [
            [defuse(cell) if isinstance(cell, str) else cell for defuse, cell in zip(defusers, row, strict=True)]
            for row in islice(rest, _ROWS_PER_WRITE)
        ]


def defused(text: str) -> str:
    """Put an apostrophe before a formula. One that has some already gets another, so distinct texts stay distinct."""
    return f"'{text}" if _FORMULA.match(text.lstrip("'")) else text


def _defused_path(path: str) -> str:
    return f"./{path}" if _FORMULA.match(path) else path

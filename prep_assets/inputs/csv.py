"""CSV files as spreadsheets and scripts save them, and as trainers read them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from prep_assets.errors import CorruptError, some
from prep_assets.inputs.text import read_text
from prep_assets.storage import Sink

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 20
_ROWS_PER_WRITE = 4096


class Line(NamedTuple):
    number: int
    cells: dict[str, str]
    """By `column_name`, without the spaces around them. A short line's last cells are empty."""
    overflows: bool
    """Whether it has more cells than the header, so that any of them may be in the wrong column."""


class Table(NamedTuple):
    columns: list[str]
    lines: list[Line]


def column_name(written: str) -> str:
    """The same for `Mix Path`, `mix-path` and `mix_path`."""
    return re.sub(r"[\s_-]+", "_", written.strip().casefold())


def read_table(data: bytes, name: str, key: str) -> Table:
    """The lines below the header, which is the first to have the column `key`. It also shows the delimiter."""
    try:
        text = read_text(data, name)
    except CorruptError:
        text = data.decode("cp1252", "replace")  # What Excel saves as plain "CSV" in the West.
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter, name)
        for _, header in islice(rows, _ROWS_ABOVE_HEADER):
            if column_name(key) in (columns := list(map(column_name, header))):
                if twice := sorted({column for column in columns if column and columns.count(column) > 1}):
                    raise CorruptError(f"{name} has more than one column {some(twice)}. Remove or rename the others.")
                return Table(columns, [_line(number, columns, row) for number, row in rows if row != header])
    found = f"It starts with {text.strip().splitlines()[0][:200]!r}" if text.strip() else "It is empty"
    raise CorruptError(f"{name} has no header with the column {key!r}. {found}.")


def _rows(text: str, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    reader, number = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for row in reader:
            if any(cells := [cell.strip().removeprefix("\ufeff") for cell in row]):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise CorruptError(f"{name}, line {number} is not CSV ({error}). Look for an unclosed quote.") from error


def _line(number: int, columns: list[str], row: list[str]) -> Line:
    return Line(number, dict(zip(columns, row + [""] * len(columns), strict=False)), any(row[len(columns) :]))


def write_table(sink: Sink, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """UTF-8 with CRLF line ends, quotes only where needed, and floats that read back exactly."""
    rest, block = iter(rows), list[Sequence[object]]([header])
    while block:
        text = io.StringIO()
        csv.writer(text).writerows(block)
        sink.write(text.getvalue().encode())
        block = list(islice(rest, _ROWS_PER_WRITE))

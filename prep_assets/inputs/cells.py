"""Gives a CSV manifest's cells the types that the same record would have in JSON."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from prep_assets.inputs.json import NOT_A_TIME, START_KEY, Complain, Notice, check_nesting, dumps, loads
from prep_assets.inputs.keys import fold_key

NUMBER_IN_TEXT = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
"""Text that a condition compares as a number."""

_TEXT_COLUMNS = re.compile(
    "album|artist|audio|caption|file|filename|filepath|id|key|lang|language|lyrics|name|path|sentence|speaker|spk|"
    "text|title|transcript|transcription|uid|utt|wav"
)
"""The last words of headings whose cells are always text: a song may be called `1999`, and begin with `[1]`."""
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})((\.[0-9]+)([eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{1,2})?")
_DECIMAL_COMMA = re.compile(r"-?(0|[1-9][0-9]*),[0-9]+")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}([,.\s'][0-9]{3})+([,.][0-9]+)?")
_CONSTANTS = {"true": True, "false": False, "null": None, "nan": None, "\\n": None}
_NO_REFERENCE = ("null", "nan", "\\n", "na", "n/a", "#n/a", "none")
_TOUCHING_STRINGS = re.compile(r"""['"]\s+['"]""")  # NumPy prints lists without commas, and Python would join these.
_UNKNOWN_ESCAPE = re.compile(r"""\\[^\\'"nrtxuU]""")  # Python would print a warning.


class RowConverter:
    """Converts the rows of one table, in order. `names` gives a heading another name, by which its type is told."""

    def __init__(self, headings: Iterable[str], complain: Complain, names: Mapping[str, str] = {}) -> None:
        self._converters = {heading: _converter_for(names.get(heading, heading)) for heading in headings if heading}
        self._may_be_numbers = [heading for heading, convert in self._converters.items() if convert in (_value, _start)]
        self._complain, self._has_decimal_commas, self._warned = complain, False, set[str]()

    def record(self, cells: Mapping[str, str], where: str) -> dict[str, Any]:
        """Return a row without its empty cells, which stand for absent keys."""
        values = {key: convert(cells[key]) for key, convert in self._converters.items() if cells[key]}
        grouped = [key for key in self._may_be_numbers if _THOUSANDS.fullmatch(cells[key])]
        self.note_decimal_commas(cells)
        for key in grouped:
            if not (_DECIMAL_COMMA if self._has_decimal_commas else _NUMBER).fullmatch(cells[key]):
                values[key] = cells[key]
                self._warn_of_thousands(key, cells[key], where)
        return {key: value for key, value in values.items() if value is not None}

    def note_decimal_commas(self, cells: Mapping[str, str]) -> None:
        """Learn from a row whether a comma is the table's decimal mark, as it must be in `0,5` but not in `1,250`."""
        self._has_decimal_commas = self._has_decimal_commas or any(
            _DECIMAL_COMMA.fullmatch(cells[key]) and not _THOUSANDS.fullmatch(cells[key])
            for key in self._may_be_numbers
        )

    def _warn_of_thousands(self, key: str, cell: str, where: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            self._complain(
                Notice(
                    f"{where}: {cell!r} may have a thousands separator, so such values of {key!r} stay text. "
                    "If they are numbers, save them without one, and with a decimal point"
                )
            )


def _converter_for(heading: str) -> Callable[[str], Any]:
    """Return the function that reads a column's filled cells. It gives None for a cell that stands for no value."""
    if fold_key(heading) in ("originalid", "parentid"):
        return _reference
    if fold_key(heading) == "tags":
        return _collection
    if START_KEY.fullmatch(heading):
        return _start
    words = _WORD.findall(heading)
    return str if words and _TEXT_COLUMNS.fullmatch(words[-1].lower()) else _value


def _reference(cell: str) -> str | None:
    """Read another record's id. A column with gaps is saved by R with `NA`, and by pandas with 12 as `12.0`."""
    if cell.lower() in _NO_REFERENCE:
        return None
    return cell[:-2] if re.fullmatch(r"[0-9]+\.0", cell) else cell


def _start(cell: str) -> Any:
    return NOT_A_TIME if cell.lower() == "nan" else _value(cell)


def _value(cell: str) -> Any:
    if _NUMBER.fullmatch(cell):
        return loads(cell)
    if _DECIMAL_COMMA.fullmatch(cell):
        return float(cell.replace(",", "."))
    return _CONSTANTS[cell.lower()] if cell.lower() in _CONSTANTS else _collection(cell)


def _collection(cell: str) -> Any:
    """Parse a list or an object, as JSON or as pandas prints it. Anything else stays text."""
    if cell[0] + cell[-1] not in ("[]", "{}"):
        return cell
    for parse in (loads, _python_literal):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            check_nesting(value := parse(cell))
            return value
    return cell


def _python_literal(cell: str) -> Any:
    if _TOUCHING_STRINGS.search(cell) or _UNKNOWN_ESCAPE.search(cell):
        return cell
    return loads(dumps(ast.literal_eval(cell)))

"""Ranges of parts, as users write them: `7`, `3-7`, `10-`, `0,5-9`, and for named parts `name` or `first..last`."""

import re
from collections.abc import Collection, Iterable, Sequence

from prep_assets.errors import ConfigError, abbreviate
from prep_assets.kinds.building import MAX_PART_NUMBER, in_order, is_number

_NUMERIC = re.compile(r"(?=.*[0-9])([0-9]*)\s*(?:(-|–|\.\.\.?)\s*([0-9]*))?")
_DOTS = re.compile(r"\.\.\.?")
_DOTS_OR_DASH = re.compile(r"\.\.\.?|[-–]")
_FORMS = "Write 7, 3-7, 10- or 0,5-9, and for named parts a name or first..last."


class PartRange:
    """A range, or a list of them, and the parts of a bundle that it covers. None covers them all.

    Each piece is read by its own syntax: numbers mean numbered parts, whatever other parts there are. A name may hold
    a dash or a comma, so a piece that is one part's name and also a range of others is refused.
    """

    def __init__(self, ranges: str | Sequence[str] | None, keys: Collection[str]) -> None:
        self._keys, self.is_all = keys, ranges is None
        self._numbers: list[tuple[int, int | None]] = []
        self._names: list[tuple[str, str]] = [("", "")] if ranges is None else []
        """Inclusive spans. An empty end is open."""
        self.absent: list[str] = []
        """The parts that a closed range names and the bundle lacks."""
        self.passed_over: dict[str, list[str]] = {}
        """By reason, the parts that a user may expect it to cover and that it does not, such as `p2` in `p1..p10`."""
        if ranges is None:
            return
        for text in [ranges] if isinstance(ranges, str) else ranges:
            for piece in self._pieces(text):
                self._read(piece)
        are_numbered = keys and all(map(is_number, keys))
        if not (self._numbers or (self._names and not are_numbered)):
            raise ConfigError(f"{ranges!r} is not a range of parts. {_FORMS}")
        closed = [range(a, b + 1) for a, b in self._numbers if b is not None and b - a <= MAX_PART_NUMBER]
        missing = {number for span in closed for number in span} - {int(key) for key in keys if is_number(key)}
        self.absent[:0] = map(str, sorted(missing))

    def covers(self, key: str) -> bool:
        if any(_is_within(key, first, last) for first, last in self._numbers):
            return True
        return any(first <= key and (not last or key <= last) for first, last in self._names)

    @property
    def present(self) -> list[str]:
        """The parts that it covers, in order."""
        return [key for key in in_order(self._keys) if self.covers(key)]

    def _pieces(self, text: str) -> list[str]:
        """Split at commas, unless they are part of names."""
        pieces = [piece.strip() for piece in text.split(",") if piece.strip()]
        if not (text in self._keys or self._span_of_parts(text)):
            return pieces
        if "," in text and all(piece in self._keys for piece in pieces):
            raise _ambiguous(text, f"the list {pieces}")
        return [text]

    def _read(self, piece: str) -> None:
        numeric, span = _NUMERIC.fullmatch(piece), self._span_of_parts(piece)
        if piece in self._keys and not is_number(piece):
            if numeric and any(_is_within(key, *_ends_of(numeric)) for key in self._keys):
                span = numeric[1], numeric[3]
            if span:
                raise _ambiguous(piece, "..".join(span))
            self._names.append((piece, piece))
        elif numeric:
            self._add_numbers(piece, *_ends_of(numeric))
        elif span or ".." in piece:
            self._add_names(piece, *(span or map(str.strip, _DOTS.split(piece, maxsplit=1))))
        else:
            self._names.append((piece, piece))
            self.absent.append(piece)

    def _add_numbers(self, piece: str, first: int, last: int | None) -> None:
        if last is None:
            self.passed_over[f"{piece!r} takes only numbered parts"] = [key for key in self._keys if not is_number(key)]
        elif last < first:
            raise ConfigError(f"The range {piece!r} is empty: it runs backwards. Write {last}-{first}.")
        elif last > MAX_PART_NUMBER and str(last) not in self._keys:
            raise ConfigError(f"The range {piece!r} passes the last part number, {MAX_PART_NUMBER:,}. Write {first}-.")
        self._numbers.append((first, last))

    def _add_names(self, piece: str, first: str, last: str) -> None:
        if last and last < first:
            raise ConfigError(f"The range {piece!r} is empty: in name order, {last!r} comes first. List the parts.")
        self._names.append((first, last))
        low, high = _natural(first), _natural(last)
        seeming = (key for key in self._keys if low <= _natural(key) and (not last or _natural(key) <= high))
        self.passed_over[f"{piece!r} runs in name order"] = [key for key in seeming if not self.covers(key)]

    def _span_of_parts(self, text: str) -> tuple[str, str] | None:
        """Read `text` as a span whose ends are parts or open."""
        cuts = ((text[: cut.start()].strip(), text[cut.end() :].strip()) for cut in _DOTS_OR_DASH.finditer(text))
        return next((ends for ends in cuts if any(ends) and all(end in self._keys or not end for end in ends)), None)


def _ends_of(numeric: re.Match[str]) -> tuple[int, int | None]:
    first = int(numeric[1][:19] or 0)
    if not numeric[2]:
        return first, first
    return first, int(numeric[3][:19]) if numeric[3] else None


def _is_within(key: str, first: int, last: int | None) -> bool:
    return is_number(key) and first <= int(key) and (last is None or int(key) <= last)


def _natural(name: str) -> str:
    """Return a key that sorts the numbers in names by their value."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), name)


def _ambiguous(name: str, other: str) -> ConfigError:
    return ConfigError(
        f"{name!r} is both the name of a part and a range of others. Write {name}..{name} for that part, or {other}."
    )


def describe(keys: Iterable[str]) -> str:
    """Format parts as a short text, with runs of numbers as ranges."""
    ordered = in_order(keys)
    if not all(map(is_number, ordered)):
        return abbreviate(ordered)
    runs: list[list[int]] = []
    for number in map(int, ordered):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return abbreviate(str(first) if first == last else f"{first}-{last}" for first, last in runs)

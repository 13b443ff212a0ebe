"""Ranges of parts, as users write them: `7`, `3-7`, `10-`, `0,5-9`, and for named parts `name` or `first..last`."""

import re
from collections.abc import Callable, Collection, Iterable

from prep_assets.errors import ConfigError, some

MAX_PART_NUMBER = 999_999

_NUMERIC = re.compile(r"\s*([0-9]*)\s*(?:(-|–|\.\.\.?)\s*([0-9]*)\s*)?")


def is_number(key: str) -> bool:
    return key.isascii() and key.isdigit() and len(key) < 19


def in_order(keys: Iterable[str]) -> list[str]:
    """Numeric order if every part is numbered, and otherwise name order."""
    by_name = sorted(keys)
    return sorted(by_name, key=int) if all(map(is_number, by_name)) else by_name


def numeric_spans(text: str) -> list[tuple[int, int | None]] | None:
    """Each inclusive (first, last) of a numeric range, or None if `text` is not one."""
    spans = []
    for piece in text.split(","):
        match = _NUMERIC.fullmatch(piece)
        if not match or not (match[1] or match[3]):
            return None
        first, last = int(match[1][:19] or 0), int(match[3][:19]) if match[3] else None
        spans.append((first, last if match[2] else first))
    return spans


class PartRange:
    """A range, read in the light of the parts that a bundle has, since a name may hold a dash or a comma."""

    def __init__(self, text: str | None, keys: Collection[str]) -> None:
        self._keys = keys
        self._required: Iterable[str] = ()
        self.covers: Callable[[str], bool] = lambda key: True
        if text is None:
            return
        if all(map(is_number, keys)):
            self._read_numbers(text)
        else:
            self._read_names(text)

    def _read_numbers(self, text: str) -> None:
        spans = numeric_spans(text)
        if spans is None:
            raise ConfigError(f"{text!r} is not a range of parts. Write 7, 3-7, 10- or 0,5-9.")
        for first, last in spans:
            if last is not None and last < first:
                raise ConfigError(f"The range {text!r} is empty: it runs backwards. Write {last}-{first}.")
            if last is not None and last > MAX_PART_NUMBER and str(last) not in self._keys:
                raise ConfigError(
                    f"The range {text!r} passes the last part number, {MAX_PART_NUMBER:,}. Write {first}-."
                )
        closed = [range(a, b + 1) for a, b in spans if b is not None and b - a <= MAX_PART_NUMBER]
        present = {int(key) for key in self._keys}
        self._required = [str(n) for n in sorted({n for span in closed for n in span} - present)]
        self.covers = lambda key: (
            is_number(key) and any(a <= int(key) <= (int(key) if b is None else b) for a, b in spans)
        )

    def _read_names(self, text: str) -> None:
        first = last = text
        if text not in self._keys:
            cuts = [(text[: cut.start()].strip(), text[cut.end() :].strip()) for cut in re.finditer(r"\.\.\.?|-", text)]
            known = [ends for ends in cuts if any(ends) and all(end in self._keys or not end for end in ends)]
            if known:
                first, last = known[0]
            elif ".." in text:
                first, last = (end.strip() for end in re.split(r"\.\.\.?", text, maxsplit=1))
            else:
                self._required = [text]
        self.covers = lambda key: first <= key and (not last or key <= last)

    @property
    def present(self) -> list[str]:
        """The parts that it covers, in order."""
        return [key for key in in_order(self._keys) if self.covers(key)]

    @property
    def absent(self) -> list[str]:
        """The parts that a closed range names and the bundle lacks."""
        return list(self._required)


def describe(keys: Iterable[str]) -> str:
    """Parts as a short text, with runs of numbers as ranges."""
    ordered = in_order(keys)
    if not all(map(is_number, ordered)):
        return some(ordered)
    runs: list[list[int]] = []
    for number in map(int, ordered):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return some(str(first) if first == last else f"{first}-{last}" for first, last in runs)

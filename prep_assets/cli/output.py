"""Printing. Reports go to stdout, all else to stderr, and users' text is never read as markup or terminal codes."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str) -> str:
    shown = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    print(plain(text))


def warn(text: str) -> None:
    print(plain(f"warning: {text}"), file=sys.stderr)


def complain(text: str) -> None:
    sys.stdout.flush()
    print(plain(f"error: {text}"), file=sys.stderr)


def emit(report: Any) -> None:
    """Print dataclasses, structs and plain data as JSON."""
    print(json.dumps(msgspec.to_builtins(report), indent=2))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Numbers are set to the right, with separators."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    listed = list(rows)
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, heading in enumerate(headings):
        numeric = any(isinstance(row[column], int | float) for row in listed)
        drawn.add_column(Text(plain(heading)), justify="right" if numeric else "left", overflow="fold")
    for row in listed:
        drawn.add_row(*(Text(_cell(value)) for value in row))
    Console(width=None if sys.stdout.isatty() else 200).print(drawn)
    say()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 0.1 or not value else f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else plain("" if value is None else str(value))


def size(count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(count))

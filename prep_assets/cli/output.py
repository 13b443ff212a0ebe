"""Printing. Reports go to stdout, all else to stderr, and users' text is never read as markup or terminal codes."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from prep_assets.errors import one_line


def plain(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return one_line(text).encode(encoding, "backslashreplace").decode(encoding)


def say(*lines: str) -> None:
    """Print each argument as one line, or else an empty line."""
    print("\n".join(map(plain, lines)))


def say_list(heading: str, entries: Iterable[str]) -> None:
    say(heading, *(f"  {entry}" for entry in entries))


def say_fields(fields: Iterable[str]) -> None:
    print("\t".join(map(plain, fields)))


def show_progress(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def warn(*texts: str) -> None:
    for text in texts:
        print(plain(f"warning: {text}"), file=sys.stderr)


def warn_with_list(text: str) -> None:
    """Print a bundle's warning, which may end in an indented list of files."""
    heading, colon, entries = text.partition(":\n  ")
    lines = [f"warning: {heading}:", *entries.split("\n  ")] if colon else [f"warning: {text}"]
    print("\n  ".join(map(plain, lines)), file=sys.stderr)


def complain(message: str) -> None:
    """Print the message of a `PrepError`, whose line breaks are all its own."""
    sys.stdout.flush()
    print("\n".join(map(plain, f"error: {message}".split("\n"))), file=sys.stderr)


def emit(report: Any) -> None:
    """Print dataclasses, structs and plain data as JSON."""
    print(json.dumps(msgspec.to_builtins(report), indent=2))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. Numbers are set to the right, with separators."""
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
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else plain(str(value))


def size(count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(count))


def in_hours(hours: float) -> str:
    return f"{hours:,.{2 if hours >= 0.1 or not hours else 4}f}"

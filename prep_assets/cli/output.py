"""Printing. Reports go to stdout, all else to stderr, and users' text is never read as markup or terminal codes."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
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


def in_columns(rows: Iterable[Sequence[str]], indent: int = 0, left: int = 1) -> list[str]:
    """Return a line for each row. The first `left` columns are set to the left, and the others to the right."""
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    padded = ([cell.ljust(widths[n]) if n < left else cell.rjust(widths[n]) for n, cell in enumerate(r)] for r in cells)
    return [" " * indent + "   ".join(row).rstrip() for row in padded]


def show_progress(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def _flush_reports() -> None:
    """Put what was said so far before a message on stderr. That message is wanted even if a pipe's reader has left."""
    with suppress(BrokenPipeError):
        sys.stdout.flush()


def warn(*texts: str) -> None:
    _flush_reports()
    for text in texts:
        print(plain(f"warning: {text}"), file=sys.stderr)


def warn_with_list(text: str) -> None:
    """Print a bundle's warning, which may end in an indented list of files."""
    _flush_reports()
    heading, colon, entries = text.partition(":\n  ")
    lines = [f"warning: {heading}:", *entries.split("\n  ")] if colon else [f"warning: {text}"]
    print("\n  ".join(map(plain, lines)), file=sys.stderr)


def complain(message: str) -> None:
    """Print the message of a `PrepError`, whose line breaks are all its own."""
    _flush_reports()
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
        return decimal(value)
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else plain(str(value))


def size(count: float) -> str:
    from rich import filesize

    return filesize.decimal(int(count))


def counted(count: int, plural: str) -> str:
    """Return such as `1 row` or `1,000 rows`."""
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def duration(seconds: float) -> str:
    """Return such as `13.0 s`, `10.2 min` or `9.35 h`."""
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:,.2f} h"


def decimal(number: float) -> str:
    """Return a number with two decimal places, or four if it is small."""
    return f"{number:,.2f}" if abs(number) >= 0.1 or not number else f"{number:.4f}"

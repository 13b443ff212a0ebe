"""The Markdown that the pages are made of. A page is a sequence of blocks, of which empty ones are left out."""

import re
from collections.abc import Iterable, Sequence


def page(title: str, origin: str, blocks: Iterable[str]) -> str:
    notice = f"<!-- Generated from {origin}. Edit those, and run `make reference`. -->"
    return "\n\n".join(filter(None, [notice, f"# {title}", *blocks])) + "\n"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Make a table, or nothing if there are no rows."""
    lines = [_line(row) for row in rows]
    return "\n".join([_line(headings), "|" + "---|" * len(headings), *lines]) if lines else ""


def _line(cells: Sequence[str]) -> str:
    escaped = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(escaped)} |"


def code(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def link(text: str, heading: str) -> str:
    """Link to a heading of the same page, by the anchor that GitHub gives it."""
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{text}](#{anchor})"

"""Generates the pages in `docs/reference` from the code. Each page has a module of its name, with a `render`."""

from pathlib import Path

from reference import api, commands, settings

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
PAGES = {"commands.md": commands.render, "settings.md": settings.render, "api.md": api.render}

"""`python -m reference` writes the pages."""

from reference import FOLDER, PAGES

for name, render in PAGES.items():
    (FOLDER / name).write_text(render(), encoding="utf-8", newline="\n")

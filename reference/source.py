"""The package's source, parsed and not imported: Python keeps no docstring of an attribute."""

from functools import cache
from pathlib import Path

import griffe

import prep_assets


@cache
def _modules() -> griffe.ModulesCollection:
    loader = griffe.GriffeLoader(search_paths=[Path(prep_assets.__file__).parents[1]], allow_inspection=False)
    loader.load(prep_assets.__name__, try_relative_path=False)
    return loader.modules_collection


def find(path: str) -> griffe.Object:
    """Return what a dotted path names, where it is defined and not where it is imported."""
    found: griffe.Object | griffe.Alias = _modules()[path]
    return found.final_target if isinstance(found, griffe.Alias) else found


def docstring_of(found: griffe.Object) -> str:
    return found.docstring.value if found.docstring else ""

"""The kinds of bundle, found by name: those built in, those that packages register, and users' own classes."""

import pkgutil
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from prep_assets.errors import ConfigError, suggest
from prep_assets.inputs.settings import import_object
from prep_assets.kinds.base import Kind

NAMES = ("tokens", "tts", "stems", "speakers", "text", "audio")
ENTRY_POINT_GROUP = "prep_assets.kinds"


def kind_named(name: str) -> type[Kind[Any]]:
    """Find a kind by its name. That may come from a store, so `module:Class` must be imported or an entry point."""
    if name in NAMES:
        return _checked(name, pkgutil.resolve_name(f"{__name__}.{name}.kind:{name.title()}"))
    module, is_path, attribute = name.partition(":")
    if module in sys.modules and is_path:
        return _checked(name, vars(sys.modules[module]).get(attribute))

    from importlib.metadata import entry_points  # Slow, and seldom needed.

    registered = entry_points(group=ENTRY_POINT_GROUP)
    for entry in registered:
        if name in (entry.name, entry.value):
            return _checked(name, entry.load())
    if is_path:
        raise ConfigError(f"The kind {name!r} is no entry point, and is not imported. `import {module}` first.")
    hint = suggest(name, [*NAMES, *registered.names])
    raise ConfigError(f"There is no kind {name!r}. {hint} A kind of your own is `module:Class`, or an entry point.")


def load_kind(name: str, folder: Path) -> type[Kind[Any]]:
    """Find a kind that the settings in `folder` name, importing it if it is `module:Class`."""
    if ":" in name:
        import_object(name, folder)
        package = name.partition(":")[0].partition(".")[0]
        beside, used = PathFinder.find_spec(package, [str(folder)]), sys.modules[package].__spec__
        if beside and beside.origin and not (used and used.origin and Path(used.origin).samefile(beside.origin)):
            raise ConfigError(
                f"{beside.origin} is hidden by another module of its name, {sys.modules[package]}. Rename it."
            )
    return kind_named(name)


def _checked(name: str, found: object) -> type[Kind[Any]]:
    if not (isinstance(found, type) and issubclass(found, Kind)):
        raise ConfigError(f"{name} is not a kind. Name a subclass of `Kind` or `UidwiseKind`.")
    missing = [each for each in ("options_type", "reader", "code_version", "arrays_stored") if not hasattr(found, each)]
    missing += sorted(found.__abstractmethods__)
    if missing:
        raise ConfigError(f"The kind {name} lacks {', '.join(missing)}. Define them.")
    return found

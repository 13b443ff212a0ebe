"""One module or package per kind of bundle, each with its class as `KIND`. `base` is the protocol they meet."""

from importlib import import_module
from typing import Any

from prep_assets.errors import ConfigError, suggest
from prep_assets.kinds.base import Kind

NAMES = ("tokens", "tts", "stems", "speakers", "text")


def kind_named(name: str) -> type[Kind[Any]]:
    if name not in NAMES:
        raise ConfigError(f"There is no kind {name!r}. {suggest(name, NAMES)}")
    kind: type[Kind[Any]] = import_module(f"{__name__}.{name}").KIND
    return kind

"""Moved to `registry`."""

from prep_assets.backends import Location
from prep_assets.export.registry import read_mark

__all__ = ["is_plain", "read_mark"]


def is_plain(target: Location) -> bool:
    return read_mark(target) is not None

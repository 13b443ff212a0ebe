"""Finds the files that a glob means."""

import os
import re
from typing import NamedTuple

from prep_assets.errors import MissingError
from prep_assets.ranges import in_order
from prep_assets.storage import Entry, Location, Locator, concurrently


class Source(NamedTuple):
    location: Location
    entry: Entry


def base_of(locate: Locator, path: str) -> tuple[Location, str]:
    """The folder that a glob starts from, and the rest of it. A folder stands for all of its files."""
    fixed = re.split(r"[*?[]", path)[0]
    if fixed == path and (path.endswith("/") or not locate(path).stat()):
        return locate(path), "*"
    base = fixed[: fixed.rfind("/") + 1]
    return locate(base or "."), path[len(base) :]


def matching(locate: Locator, path: str) -> dict[str, Source]:
    """By name below the glob's folder, in the order that they are read."""
    base, pattern = base_of(locate, path)
    names = in_order(base.glob(pattern))
    entries = concurrently(lambda name: (base / name).stat(), names, when=base.remote)
    found = {name: Source(base / name, entry) for name, entry in zip(names, entries, strict=True) if entry}
    if not found:
        raise MissingError(f"No file matches {path!r} (looked in {base}). Check the pattern; it is not recursive.")
    return found


def parallel_source(locate: Locator, path: str) -> Source:
    if (entry := locate(path).stat()) is None:
        raise MissingError(f"The parallel corpus {locate(path)} does not exist, or is not a file. Check the path.")
    return Source(locate(path), entry)


def is_same_file(one: Location, other: Location) -> bool:
    if one.remote or other.remote:
        return str(one) == str(other)
    return os.path.realpath(str(one)) == os.path.realpath(str(other))

"""Reads small ranges of many files at once, so that a batch waits for the disk once and not for each row."""

import os
from collections.abc import Sequence

Range = tuple[str, int, int]
"""A file's path, an offset and a length."""

_AT_ONCE = 64
"""The most files that are open at a time."""


def read_ranges(ranges: Sequence[Range]) -> list[bytes | None]:
    """Return the bytes of each range, or None if its file is too short or cannot be read. No file stays open."""
    return [data for first in range(0, len(ranges), _AT_ONCE) for data in _read(ranges[first : first + _AT_ONCE])]


def _read(ranges: Sequence[Range]) -> list[bytes | None]:
    """Ask the kernel for every range before waiting for any. Asking also keeps it from reading ahead of each."""
    descriptors: dict[str, int] = {}
    announces = len(ranges) > 1 and hasattr(os, "posix_fadvise")
    try:
        for path, offset, length in ranges:
            try:
                if path not in descriptors:
                    descriptors[path] = os.open(path, os.O_RDONLY)
                if announces and length:  # No length would mean the rest of the file.
                    os.posix_fadvise(descriptors[path], offset, length, os.POSIX_FADV_WILLNEED)
            except OSError:
                continue
        return [_read_one(descriptors.get(path), offset, length) for path, offset, length in ranges]
    finally:
        for descriptor in descriptors.values():
            os.close(descriptor)


def _read_one(descriptor: int | None, offset: int, length: int) -> bytes | None:
    if descriptor is None:
        return None
    try:
        data = os.pread(descriptor, length, offset)
    except OSError:
        return None
    return data if len(data) == length else None

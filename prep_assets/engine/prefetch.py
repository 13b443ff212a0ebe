"""What a worker fetches of a part before its turn, and how many parts it may therefore hold."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import accumulate
from operator import call
from typing import Any, TypeVar

from prep_assets.backends import Entry, Location, concurrently
from prep_assets.backends.base import IN_MEMORY_BYTES, SMALL_REQUESTS_AT_ONCE
from prep_assets.kinds.base import Kind, Part

T = TypeVar("T")
Files = list[tuple[Location, Entry]]

WORKER_BYTES = 256 << 20
"""A worker takes no further part once those that it holds come to this."""
_FILE_BYTES = 8 << 10
"""What holding a file costs besides its bytes."""


def files_ahead(kind: Kind[Any], part: Part) -> Files:
    """List a part's first remote inputs, as many as a worker may hold. The kind waits for the rest as it gets there."""
    files = [(place, entry) for place, entry in kind.read_whole(part) if place.remote]
    totals = accumulate(_memory(entry) for _, entry in files)
    return [file for file, total in zip(files, totals, strict=True) if total <= WORKER_BYTES]


def fetch_ahead(files: Files, also: Callable[[], T], stack: ExitStack) -> T:
    """Transfer some files, which last as long as `stack`. Meanwhile call `also`, and return its result."""
    waits: list[Callable[[], Any]] = [partial(stack.enter_context, place.prefetch(entry)) for place, entry in files]
    result: T = concurrently(call, [also, *waits], when=bool(files), threads=SMALL_REQUESTS_AT_ONCE)[0]
    return result


def share_of_worker(kind: Kind[Any], part: Part) -> float:
    """Say how much of a worker a part takes.

    Without `read_whole` it takes all. Its work may be long for its size, and another part must not wait behind that.
    """
    files = list(kind.read_whole(part))
    if not files:
        return 1
    size = sum(_memory(entry) for _, entry in files)
    if not any(place.remote for place, _ in files):
        return max(size / WORKER_BYTES, 1 / 2)
    return max(size / WORKER_BYTES, min(len(files) / SMALL_REQUESTS_AT_ONCE, 1) / 2)


def _memory(entry: Entry) -> int:
    """A large file is on disk, and counts as the largest that is not."""
    return min(entry.size + _FILE_BYTES, IN_MEMORY_BYTES)

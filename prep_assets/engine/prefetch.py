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

WORKER_BYTES = 256 << 20
"""A worker takes no further part once those that it holds come to this."""


def fetch_ahead(kind: Kind[Any], part: Part, also: Callable[[], T], stack: ExitStack) -> T:
    """Transfer a part's inputs, which last as long as `stack`. Meanwhile call `also`, and return its result."""
    files = _ahead(kind, part)
    waits: list[Callable[[], Any]] = [partial(stack.enter_context, place.prefetch(entry)) for place, entry in files]
    result: T = concurrently(call, [also, *waits], when=bool(files), threads=SMALL_REQUESTS_AT_ONCE)[0]
    return result


def share_of_worker(kind: Kind[Any], part: Part) -> float:
    """Say how much of a worker a part takes. With nothing to fetch ahead, one is stored while one is computed."""
    files = _ahead(kind, part)
    if not files:
        return max(max(part.input_bytes, kind.estimate_bytes(part)) / WORKER_BYTES, 1 / 2)
    connections = min(len(files), SMALL_REQUESTS_AT_ONCE) / (2 * SMALL_REQUESTS_AT_ONCE)
    return max(sum(_memory(entry) for _, entry in files) / WORKER_BYTES, connections)


def _ahead(kind: Kind[Any], part: Part) -> list[tuple[Location, Entry]]:
    """List the first remote inputs, as many as a worker may hold. The kind waits for the rest when it gets there."""
    files = [(place, entry) for place, entry in kind.read_whole(part) if place.remote]
    totals = accumulate(_memory(entry) for _, entry in files)
    return [file for file, total in zip(files, totals, strict=True) if total <= WORKER_BYTES]


def _memory(entry: Entry) -> int:
    """Count a tiny file as a page. A large one is on disk, and counts as the largest that is not."""
    return min(max(entry.size, 4096), IN_MEMORY_BYTES)

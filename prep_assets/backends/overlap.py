"""Overlaps the transfers of some pieces of work with the computing of another.

A piece of work is a generator that hands over each wait, as in `data = yield from aside(location.read)`. All else runs
in the caller's thread, one piece at a time, so kinds and users' steps need not be safe for threads. asyncio has this
shape too, but it cannot run in a notebook's thread, nor call a user's code that starts a loop of its own.
"""

from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from prep_assets.backends.retries import ThreadPool

T = TypeVar("T")
R = TypeVar("R")

Overlapping = Generator[Callable[[], Any], Callable[[], Any], R]
"""Yields a function that waits, and is sent one that gives its outcome. Write that with `aside`."""

MOST_AT_ONCE = 8
"""How many pieces of work a process may have begun."""


def aside(wait: Callable[[], T]) -> Overlapping[T]:
    """Call `wait` while other work goes on, and return its result."""
    outcome: Callable[[], T] = yield wait
    return outcome()


def alone(work: Overlapping[R]) -> R:
    """Do a piece of work in this thread, waits and all."""
    try:
        wait = next(work)
        while True:
            wait = work.send(wait)
    except StopIteration as end:
        result: R = end.value
        return result


class Overlap(Generic[T, R]):
    """Pieces of work that take turns, each with a label."""

    def __init__(self) -> None:
        self._threads = ThreadPool(MOST_AT_ONCE)
        self._turns = SimpleQueue[tuple[T, Overlapping[R], Any]]()
        self._begun: set[Overlapping[R]] = set()

    def add(self, label: T, work: Overlapping[R]) -> None:
        """Give a piece of work a turn. Any thread may call this."""
        self._turns.put((label, work, None))

    def collect(self) -> tuple[T, R]:
        """Work until any piece has ended, and return its label and result."""
        while True:
            label, work, outcome = self._turns.get()
            self._begun.add(work)
            try:
                wait = work.send(outcome)
            except StopIteration as end:
                self._begun.remove(work)
                return label, end.value
            self._threads.submit(wait).add_done_callback(partial(self._resume, label, work))

    def _resume(self, label: T, work: Overlapping[R], waited: Future[Any]) -> None:
        self._turns.put((label, work, waited.result))

    def close(self) -> None:
        """Abandon what has begun. Its waits end first, since they use files that it holds open."""
        self._threads.abandon()
        with ExitStack() as stack:
            for work in self._begun:
                stack.callback(work.close)

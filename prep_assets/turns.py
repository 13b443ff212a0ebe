"""Lets the threads of a worker take turns: one computes, while the others wait for a disk or a server.

Threads that all computed at once would fight over the interpreter's lock, and every kind would have to be thread-safe.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_turn = threading.Lock()
_holder: threading.Thread | None = None


@contextmanager
def computing() -> Iterator[None]:
    _take()
    try:
        yield
    finally:
        _give()


@contextmanager
def waiting() -> Iterator[None]:
    """Give up the turn for a while, if this thread has it."""
    if _holder is not threading.current_thread():
        yield
        return
    _give()
    try:
        yield
    finally:
        _take()


def _take() -> None:
    global _holder
    _turn.acquire()
    _holder = threading.current_thread()


def _give() -> None:
    global _holder
    _holder = None
    _turn.release()

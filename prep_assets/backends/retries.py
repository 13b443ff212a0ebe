"""Trying again after a transient error, with capped and jittered backoff.

botocore's own retries do not serve: they count attempts and not time, stop when a client has met many errors, and do
not cover a body that is cut off.
"""

import math
import os
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from itertools import count
from threading import Event
from typing import NamedTuple, TypeVar

from prep_assets.errors import ChangedError, ConfigError, TransientError

T = TypeVar("T")

RETRY_VARIABLE = "PREP_ASSETS_RETRY_S"
ATTEMPTS = 5
"""The fewest attempts that are made, whatever the deadline."""
FIRST_DELAY_S, LONGEST_DELAY_S = 0.2, 20.0


class UnreachableError(TransientError):
    """No connection could be made: the server is down, or the endpoint is wrong."""


class Retry(NamedTuple):
    """How long a request to a server is tried for. The default is for builds, and is well within a lease's life."""

    seconds: float = 60
    if_unreachable: bool = False
    """Whether that holds when no connection can be made, which is more often a wrong setting than an outage."""

    def configured(self) -> "Retry":
        """Return this with the seconds of `RETRY_VARIABLE`, if that is set. A retry of 0 seconds stays as it is."""
        text = os.environ.get(RETRY_VARIABLE) or self.seconds
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan
        if not seconds >= 0:
            raise ConfigError(f"{RETRY_VARIABLE} is {text!r}. Set it to a number of seconds, such as 300.")
        return self._replace(seconds=seconds) if self.seconds else self


BRIEFLY = Retry(0)

_NOTICE_S = 0.1
_abandoned = ContextVar[tuple[Event, ...]]("abandoned", default=())
"""The events that are set when this thread's pool is abandoned, or any pool that it was started from."""


class ThreadPool(ThreadPoolExecutor):
    """Threads that stop retrying once their results are not wanted, as after an error in the block that uses them.

    Ctrl-C reaches only the main thread, which would otherwise wait for as long as the others keep trying.
    """

    def __init__(self, threads: int) -> None:
        self._abandoned = Event()
        super().__init__(threads, initializer=_abandoned.set, initargs=((*_abandoned.get(), self._abandoned),))

    def abandon(self) -> None:
        """Start nothing more, and wait for what is under way."""
        self._abandoned.set()
        self.shutdown(cancel_futures=True)

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error:
            self.abandon()
        self.shutdown()


def _pause(seconds: float) -> bool:
    """Sleep, and say whether this thread's work is still wanted."""
    steps = math.ceil(seconds / _NOTICE_S) if _abandoned.get() else 1
    for _ in range(steps):
        time.sleep(seconds / steps)
        if any(event.is_set() for event in _abandoned.get()):
            return False
    return True


def retrying(operation: Callable[[], T], retry: Retry = BRIEFLY) -> T:
    """Run `operation` until it meets no transient error. The deadline counts from the first error."""
    deadline, delay, attempts = math.inf, FIRST_DELAY_S, count(1)
    while True:
        try:
            return operation()
        except ChangedError:
            raise
        except TransientError as error:
            deadline = min(deadline, time.monotonic() + retry.seconds)
            is_awaited = retry.if_unreachable or not isinstance(error, UnreachableError)
            if next(attempts) >= ATTEMPTS and not (is_awaited and time.monotonic() < deadline):
                raise
            if not _pause(delay * random.SystemRandom().uniform(0.5, 1)):
                raise
        delay = min(2 * delay, LONGEST_DELAY_S)

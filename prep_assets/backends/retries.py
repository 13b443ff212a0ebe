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
"""The fewest, whatever the deadline."""
FIRST_DELAY_S, LONGEST_DELAY_S = 0.2, 20.0


class UnreachableError(TransientError):
    """No connection could be made: the server is down, or the endpoint is wrong."""


class Retry(NamedTuple):
    """How long a request to a server is tried for. The default is for builds, and is well within a lease's life."""

    seconds: float = 60
    if_unreachable: bool = False
    """Whether that holds when no connection can be made, which is more often a wrong setting than an outage."""

    def configured(self) -> "Retry":
        """Return this with the seconds that the environment sets, if it does. What may not wait still does not."""
        text = os.environ.get(RETRY_VARIABLE) or self.seconds
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan
        if not seconds >= 0:
            raise ConfigError(f"{RETRY_VARIABLE} is {text!r}. Set it to a number of seconds, such as 300.")
        return self._replace(seconds=seconds) if self.seconds else self


BRIEFLY = Retry(0)

_stop = ContextVar[Event | None]("stop", default=None)


def thread_pool(threads: int, stop: Event | None = None) -> ThreadPoolExecutor:
    """Make a pool whose threads give up retrying once `stop` is set: by default, that of this thread's own pool.

    Ctrl-C reaches only the main thread, which would otherwise wait for as long as the others keep trying.
    """
    return ThreadPoolExecutor(threads, initializer=_stop.set, initargs=(stop or _stop.get(),))


def retrying(operation: Callable[[], T], retry: Retry = BRIEFLY) -> T:
    """Run `operation` until it meets no transient error. The deadline runs from its first."""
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
            pause_s, stop = delay * random.SystemRandom().uniform(0.5, 1), _stop.get()
            if stop is None:
                time.sleep(pause_s)
            elif stop.wait(pause_s):
                raise
        delay = min(2 * delay, LONGEST_DELAY_S)

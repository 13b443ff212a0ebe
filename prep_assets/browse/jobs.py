"""Work that may outlast a request. It runs once, in the background, and whoever asks is told how far it is."""

import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from prep_assets.errors import PrepError, as_prep_error

K = TypeVar("K")
T = TypeVar("T")

_MOST_KEPT = 4
_MOST_AT_WORK = 2
_PATIENCE_S = 0.5
_ABANDONED_S = 5
"""A job that nobody has asked about for this long ends once another is wanted."""


class UnfinishedError(Exception):
    def __init__(self, progress: "Progress") -> None:
        self.done, self.total = progress.done, progress.total


@dataclass
class Progress:
    done: int = 0
    total: int = 0
    is_unwanted: bool = False

    def advance(self, amount: int) -> None:
        """Count some work, or end the job if its result is no longer wanted."""
        if self.is_unwanted:
            raise UnfinishedError(self)
        self.done += amount


class _Job(threading.Thread, Generic[T]):
    def __init__(self, work: Callable[[Progress], T], turn: threading.Semaphore) -> None:
        super().__init__(daemon=True)
        self._work, self._turn, self.progress, self.asked_at = work, turn, Progress(), 0.0
        self.result: T | PrepError | None = None

    def run(self) -> None:
        try:
            with self._turn:
                self.progress.advance(0)
                self.result = self._work(self.progress)
        except UnfinishedError:
            pass
        except Exception as error:
            self.result = as_prep_error(error)
        del self._work  # It may hold a catalog open.


class Jobs(Generic[K, T]):
    """Runs a job for each key, and keeps the results of the few jobs that were asked for last."""

    def __init__(self) -> None:
        self._lock, self._kept, self._running = threading.Lock(), dict[K, _Job[T]](), weakref.WeakSet[_Job[T]]()
        self._turn = threading.Semaphore(_MOST_AT_WORK)

    def result(self, key: K, work: Callable[[Progress], T]) -> T:
        """Return what `work` gave or gives for this key. Raises `UnfinishedError` if that takes long."""
        with self._lock:
            job = self._kept.pop(key, None)
            if job is None:
                job = _Job(work, self._turn)
                self._running.add(job)
                job.start()
            self._kept[key], job.asked_at = job, time.monotonic()  # The newest is last.
        job.join(_PATIENCE_S)
        self.forget(lambda other: other != key and self._is_spare(other))
        if job.result is None:
            raise UnfinishedError(job.progress)
        if isinstance(job.result, PrepError):
            self.forget(lambda other: other == key)  # The next request tries again.
            raise job.result
        return job.result

    def _is_spare(self, key: K) -> bool:
        if self._kept[key].result is None:
            return time.monotonic() - self._kept[key].asked_at > _ABANDONED_S
        return key in [other for other, job in self._kept.items() if job.result is not None][:-_MOST_KEPT]

    def forget(self, chosen: Callable[[K], bool]) -> None:
        with self._lock:
            for key in list(filter(chosen, self._kept)):
                self._kept.pop(key).progress.is_unwanted = True

    def close(self) -> None:
        self.forget(lambda _: True)
        for job in list(self._running):
            job.join()

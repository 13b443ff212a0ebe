"""Worker processes that never outlive the command that started them.

No library's pool does this job. loky's workers each import everything again, and `multiprocessing`'s run the user's
`__main__`. In both, workers outlive a command that is killed, and one worker's death fails the items of all the others.
"""

import gc
import os
import pickle
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count, islice
from multiprocessing.connection import Connection, Pipe, wait
from operator import attrgetter
from typing import Any, Generic, TypeVar, cast

from prep_assets.backends.cores import default_workers
from prep_assets.backends.forkserver import fork_server
from prep_assets.backends.overlap import MOST_AT_ONCE, Overlap, Overlapping, alone
from prep_assets.errors import UnexpectedError

T = TypeVar("T")
R = TypeVar("R")

_HELD_PER_WORKER = 4
_DIED: Any = object()
"""Stands for the result of a worker that died."""


def preload(modules: Iterable[str]) -> None:
    """Start importing modules for all later workers. Users' own are left out: they may start threads, or be edited."""
    fork_server().preload(name for name in modules if name.partition(".")[0] == "prep_assets")


class _Worker(Generic[T]):
    """A process that applies `function` to each item, and sends back the item's number and result on its `line`."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._server = fork_server()  # First, or a server that is forked now would keep the line open.
        self.line, theirs = Pipe()
        with theirs:  # Closed here, so that the worker's death reads as the end of its line.
            try:
                self._pid = self._server.start(f"{__name__}:_serve", theirs.fileno())
            except (OSError, EOFError) as error:
                raise UnexpectedError(f"A worker could not be started ({error!r}). Try a lower -j.") from error
        self._send(function)
        self._numbers = count()
        self.held: dict[int, tuple[T, float]] = {}
        """The label and the share of each item that has not come back, by its number."""

    @property
    def load(self) -> float:
        return sum(share for _, share in self.held.values())

    def submit(self, label: T, item: Any, share: float) -> None:
        self.held[next(self._numbers)] = label, share
        self._send(item)

    def _send(self, value: Any) -> None:
        with suppress(ConnectionError):  # Reading the line tells of that too.
            self.line.send(value)

    def close(self) -> None:
        self._server.end(self._pid)
        self.line.close()


class _Pool(Generic[T]):
    """Workers that take items until their shares add up to 1. One starts only when an item finds none idle.

    The lane with no name has `count` workers, and any other has one.
    """

    def __init__(self, function: Callable[[Any], Any], count: int) -> None:
        self._function, self._count = function, count
        self._lanes = defaultdict[str, list[_Worker[T]]](list)

    @property
    def busy(self) -> int:
        return sum(len(worker.held) for workers in self._lanes.values() for worker in workers)

    def has_room(self, lane: str = "") -> bool:
        """Say whether a lane should take an item now. It does not grow while a result waits to be collected."""
        workers = self._lanes[lane]
        if not all(worker.held for worker in workers):
            return True
        is_full = not self._may_grow(lane) and all(worker.load >= 1 for worker in workers)
        return not (is_full or wait([worker.line for worker in workers], 0))

    def _may_grow(self, lane: str) -> bool:
        return len(self._lanes[lane]) < (1 if lane else self._count)

    def submit(self, label: T, item: Any, lane: str = "", share: float = 1) -> None:
        workers = self._lanes[lane]
        if self._may_grow(lane) and all(worker.held for worker in workers):
            workers.append(_Worker(self._function))
        min(workers, key=attrgetter("load")).submit(label, item, share)

    def collect(self) -> list[tuple[T, Any]]:
        """Wait for any worker, and return the labels of items that have ended, with their results or `_DIED`."""
        busy = {each.line: (each, workers) for workers in self._lanes.values() for each in workers if each.held}
        ended = []
        for worker, workers in (busy[cast(Connection, line)] for line in wait(busy)):
            try:
                number, result = worker.line.recv()
            except (EOFError, OSError):
                workers.remove(worker)
                worker.close()
                ended += [(label, _DIED) for label, _ in worker.held.values()]
            else:
                ended.append((worker.held.pop(number)[0], result))
        return ended

    def close(self) -> None:
        """End all workers. A later item starts a new one."""
        for workers in self._lanes.values():
            while workers:
                workers.pop().close()


class _ThisProcess(Generic[T]):
    """Stands in for a pool, and works when it collects."""

    def __init__(self, function: Callable[[Any], Overlapping[Any]]) -> None:
        self._function, self._overlap = function, Overlap[tuple[T, float], Any]()
        self._whole: list[tuple[T, Any]] = []
        """An item that overlaps with none. It needs no thread, so Ctrl-C ends it at once."""
        self._shares: list[float] = []

    @property
    def busy(self) -> int:
        return len(self._shares) + len(self._whole)

    def has_room(self, lane: str = "") -> bool:
        return not self._whole and sum(self._shares) < 1

    def submit(self, label: T, item: Any, lane: str = "", share: float = 1) -> None:
        if share < 1:
            self._shares.append(share)
            self._overlap.add((label, share), self._function(item))
        else:
            self._whole.append((label, item))

    def collect(self) -> list[tuple[T, Any]]:
        if not self._shares:
            label, item = self._whole.pop()
            return [(label, alone(self._function(item)))]
        (label, share), result = self._overlap.collect()
        self._shares.remove(share)
        return [(label, result)]

    def close(self) -> None:
        self._overlap.close()


class Workers(Generic[T, R]):
    """Processes that apply `function` to items. With a `count` of one, this process does, when it collects.

    The lane with no name has `count` workers. Any other has one of its own, as for a GPU. A worker takes items until
    their shares add up to 1, and works on one while the others wait: see `overlap`. An item whose worker dies is tried
    once more, with the machine's memory to itself, and if that dies too its result is `killed(item)`.
    """

    def __init__(self, function: Callable[[T], Overlapping[R]], count: int, killed: Callable[[T], R]) -> None:
        self._pool = _ThisProcess[tuple[T, str]](function) if count == 1 else _Pool[tuple[T, str]](function, count)
        self._killed = killed

    @property
    def is_busy(self) -> bool:
        return bool(self._pool.busy)

    def has_room(self, lane: str = "") -> bool:
        return self._pool.has_room(lane)

    def submit(self, item: T, lane: str = "", share: float = 1) -> None:
        self._pool.submit((item, lane), item, lane, max(share, 1 / MOST_AT_ONCE))

    def collect(self) -> list[tuple[T, R]]:
        """Return items that have ended. After a death, return all: the others finish, and the dead run again alone."""
        ended = self._pool.collect()
        if any(result is _DIED for _, result in ended):
            while self._pool.busy:
                ended += self._pool.collect()
        return [(item, self._again(item, lane) if result is _DIED else result) for (item, lane), result in ended]

    def _again(self, item: T, lane: str) -> R:
        self._pool.close()
        self.submit(item, lane)
        result: R = self._pool.collect()[0][1]
        return self._killed(item) if result is _DIED else result

    def close(self) -> None:
        self._pool.close()


@contextmanager
def ordered_map(
    function: Callable[[T], R], items: Iterable[T], workers: int | None, modules: Iterable[str] = ()
) -> Iterator[Iterator[R]]:
    """Map `function` over a stream of `items`, in order. Each worker gets the function once, and an item at a time.

    One worker means this process, and None one for each core. `modules` are imported once for all workers.
    """
    workers = workers or default_workers()
    if workers == 1:
        yield map(function, items)
        return
    preload(modules)
    with closing(_Pool[int](partial(_attempt, function), workers)) as pool:
        yield _in_order(pool, items, workers)


def _in_order(pool: _Pool[int], items: Iterable[Any], workers: int) -> Iterator[Any]:
    """Keep every worker busy, unless a slow item holds back too many results."""
    numbered, done, due = enumerate(items), dict[int, Any](), 0
    while True:
        if len(done) < _HELD_PER_WORKER * workers:
            for number, item in islice(numbered, workers - pool.busy):
                pool.submit(number, item)
        if due in done:
            result = done.pop(due)
            if isinstance(result, Exception):
                raise result
            yield result
            due += 1
        elif pool.busy:
            done.update(pool.collect())
            if any(result is _DIED for result in done.values()):
                raise UnexpectedError("A worker was killed, perhaps for lack of memory. Try a lower -j.")
        else:
            return


def unordered_map(
    function: Callable[[T], Overlapping[R]],
    items: Iterable[T],
    workers: int,
    killed: Callable[[T], R],
    share: Callable[[T], float] = lambda item: 1,
) -> Iterator[tuple[T, R]]:
    """Yield each of a stream of `items` with `function` of it, as it ends. The arguments are those of `Workers`."""
    with closing(Workers(function, workers, killed)) as pool:
        for item in items:
            ended = []
            while not pool.has_room():
                ended += pool.collect()
            pool.submit(item, share=share(item))  # First, since the caller may take its time.
            yield from ended
        while pool.is_busy:
            yield from pool.collect()


def _attempt(function: Callable[[T], R], item: T) -> Overlapping[R | Exception]:
    yield from ()
    try:
        return function(item)
    except Exception as error:
        return error


def _serve(descriptor: int) -> None:
    gc.set_threshold(200_000)  # Records are made by the million, and hold no cycles.
    line, overlap = Connection(descriptor), Overlap[int, Any]()

    def work_on(function: Callable[[Any], Overlapping[R]], pickled: bytes) -> Overlapping[R]:
        """Unpickle in the main thread, since that may import a user's module."""
        return (yield from function(pickle.loads(pickled)))

    def receive(function: Callable[[Any], Overlapping[Any]]) -> None:
        """Take items as they come, so that their sender never waits for this process."""
        with suppress(EOFError, ConnectionError):
            for number in count():
                overlap.add(number, work_on(function, line.recv_bytes()))
        os._exit(1)

    with suppress(EOFError, ConnectionError):
        threading.Thread(target=receive, args=[line.recv()], daemon=True).start()
        while True:
            line.send(overlap.collect())

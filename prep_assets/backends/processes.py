"""Worker processes that never outlive the command that started them.

No library's pool does this job. loky's workers each import everything again, and `multiprocessing`'s run the user's
`__main__`. In both, workers outlive a command that is killed, and one worker's death fails the items of all the others.
"""

import gc
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path, PurePosixPath
from typing import Any, Generic, TypeVar

from prep_assets.backends.forkserver import fork_server
from prep_assets.errors import UnexpectedError

T = TypeVar("T")
R = TypeVar("R")

_HELD_PER_WORKER = 4
_DIED: Any = object()
"""Stands for the result of a worker that died."""
PROCESS = Path("/proc/self")


def preload(modules: Iterable[str]) -> None:
    """Start importing modules for all later workers. Users' own are left out: they may start threads, or be edited."""
    fork_server().preload(name for name in modules if name.partition(".")[0] == "prep_assets")


class _Worker:
    """A process. What is sent to it comes back on its `line` as `function` of it."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._server = fork_server()  # First, or a server that is forked now would keep the line open.
        self.line, theirs = Pipe()
        with theirs:  # Closed here, so that the worker's death reads as the end of its line.
            try:
                self._pid = self._server.start(f"{__name__}:_serve", theirs.fileno())
            except (OSError, EOFError) as error:
                raise UnexpectedError(f"A worker could not be started ({error!r}). Try a lower -j.") from error
        self.send(function)

    def send(self, item: Any) -> None:
        with suppress(ConnectionError):  # Reading the line tells of that too.
            self.line.send(item)

    def close(self) -> None:
        self._server.end(self._pid)
        self.line.close()


class _Pool(Generic[T]):
    """Workers that take an item at a time. One starts only when an item finds none idle."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._idle: list[_Worker] = []
        self._busy: dict[Any, tuple[_Worker, T]] = {}

    @property
    def busy(self) -> int:
        return len(self._busy)

    @property
    def would_grow_needlessly(self) -> bool:
        """Whether no worker is idle only because a result has not been collected."""
        return not self._idle and bool(wait(self._busy, 0))

    def submit(self, label: T, item: Any) -> None:
        worker = self._idle.pop() if self._idle else _Worker(self._function)
        self._busy[worker.line] = worker, label
        worker.send(item)

    def collect(self) -> tuple[T, Any]:
        """Wait for any worker, and return its item's label with its result, or `_DIED`."""
        worker, label = self._busy[wait(self._busy)[0]]
        try:
            result = worker.line.recv()
        except (EOFError, OSError):
            del self._busy[worker.line]
            worker.close()
            return label, _DIED
        self._idle.append(self._busy.pop(worker.line)[0])
        return label, result

    def close(self) -> None:
        """End all workers. A later item starts a new one."""
        while self._idle or self._busy:
            (self._idle.pop() if self._idle else self._busy.popitem()[1][0]).close()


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
    with closing(_Pool[int](partial(_attempt, function))) as pool:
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
            number, result = pool.collect()
            if result is _DIED:
                raise UnexpectedError("A worker was killed, perhaps for lack of memory. Try a lower -j.")
            done[number] = result
        else:
            return


def unordered_map(
    function: Callable[[T], R], items: Iterable[T], workers: int, killed: Callable[[T], R]
) -> Iterator[tuple[T, R]]:
    """Yield each of a stream of `items` with `function` of it, as it ends. One worker means this process.

    An item whose worker dies is tried once more, with the machine's memory to itself, and then gives `killed` of it.
    """
    if workers == 1:
        yield from ((item, function(item)) for item in items)
        return
    with closing(_Pool[T](function)) as pool:
        for item in items:
            ended = _collect(pool, killed) if pool.busy == workers or pool.would_grow_needlessly else []
            pool.submit(item, item)  # First, since the caller may take its time.
            yield from ended
        while pool.busy:
            yield from _collect(pool, killed)


def _collect(pool: _Pool[T], killed: Callable[[T], R]) -> list[tuple[T, R]]:
    """Return an item that has ended. After a death, return all: the others finish, and the dead run again alone."""
    ended = [pool.collect()]
    if ended[0][1] is _DIED:
        ended += [pool.collect() for _ in range(pool.busy)]
    for place, (item, result) in enumerate(ended):
        if result is _DIED:
            pool.close()
            pool.submit(item, item)
            again = pool.collect()[1]
            ended[place] = item, killed(item) if again is _DIED else again
    return ended


def _attempt(function: Callable[[T], R], item: T) -> R | Exception:
    try:
        return function(item)
    except Exception as error:
        return error


def _serve(descriptor: int) -> None:
    gc.set_threshold(200_000)  # Records are made by the million, and hold no cycles.
    line = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        function = line.recv()
        while True:
            line.send(function(line.recv()))


def default_workers() -> int:
    """Count the processors that this process may run on, within the CPU quota of its control groups."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *filter(None, map(_quota, _control_groups()))])


def _control_groups() -> Iterator[Path]:
    """Yield the folders of this process's groups, in cgroup v1 and v2, and of those above, whose quotas bind it too."""
    groups = {}
    for line in _read(PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)
    for line in _read(PROCESS / "mountinfo").splitlines():
        mount, _, file_system = line.partition(" - ")
        root, mount_point = mount.split(" ")[3:5]  # In a container, the root is the container's own group.
        group = groups.get(file_system.partition(" ")[0])
        if group and group.is_relative_to(root):
            below = group.relative_to(root)
            yield from (Path(mount_point, each) for each in (below, *below.parents))


def _quota(group: Path) -> int | None:
    """Return a group's quota in processors, rounded up, if it has one."""
    text = _read(group / "cpu.max") or f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
    quota, _, period = text.partition(" ")
    return math.ceil(int(quota) / int(period)) if quota.isdigit() else None


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""

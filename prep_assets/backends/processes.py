"""Worker processes that never outlive the command that started them.

No library's pool does this job. loky's workers each import everything again, and `multiprocessing`'s run the user's
`__main__`. In both, workers outlive a command that is killed, and one worker's death fails the items of all the others.
"""

import gc
import math
import os
from collections import defaultdict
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
    """Workers that take an item at a time. One starts only when an item finds none idle in its lane."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._idle = defaultdict[str, list[_Worker]](list)
        self._busy: dict[Any, tuple[_Worker, T, str]] = {}

    @property
    def busy(self) -> int:
        return len(self._busy)

    def has_room(self, workers: int, lane: str = "") -> bool:
        """Say whether a lane should take an item now. It does not grow while a result waits to be collected."""
        lines = [line for line, (*_, own) in self._busy.items() if own == lane]
        return len(lines) < workers and bool(self._idle[lane] or not wait(lines, 0))

    def submit(self, label: T, item: Any, lane: str = "") -> None:
        worker = self._idle[lane].pop() if self._idle[lane] else _Worker(self._function)
        self._busy[worker.line] = worker, label, lane
        worker.send(item)

    def collect(self) -> tuple[T, Any]:
        """Wait for any worker, and return its item's label with its result, or `_DIED`."""
        worker, label, lane = self._busy[wait(self._busy)[0]]
        try:
            result = worker.line.recv()
        except (EOFError, OSError):
            del self._busy[worker.line]
            worker.close()
            return label, _DIED
        self._idle[lane].append(self._busy.pop(worker.line)[0])
        return label, result

    def close(self) -> None:
        """End all workers. A later item starts a new one."""
        while self._busy:
            self._busy.popitem()[1][0].close()
        for idle in self._idle.values():
            while idle:
                idle.pop().close()


class Workers(Generic[T, R]):
    """Processes that apply `function` to items. With a `count` of one, this process does, when it collects.

    The lane with no name has `count` workers. Any other has one of its own, as for a GPU. An item whose worker dies is
    tried once more, with the machine's memory to itself, and then gives `killed` of it.
    """

    def __init__(self, function: Callable[[T], R], count: int, killed: Callable[[T], R]) -> None:
        self._function, self._count, self._killed = function, count, killed
        self._pool, self._own = _Pool[tuple[T, str]](function), list[T]()

    @property
    def is_busy(self) -> bool:
        return bool(self._own or self._pool.busy)

    def has_room(self, lane: str = "") -> bool:
        return not self._own if self._count == 1 else self._pool.has_room(1 if lane else self._count, lane)

    def submit(self, item: T, lane: str = "") -> None:
        if self._count == 1:
            self._own.append(item)
        else:
            self._pool.submit((item, lane), item, lane)

    def collect(self) -> list[tuple[T, R]]:
        """Return an item that has ended. After a death, return all: the others finish, and the dead run again alone."""
        if self._own:
            item = self._own.pop()
            return [(item, self._function(item))]
        ended = [self._pool.collect()]
        if ended[0][1] is _DIED:
            ended += [self._pool.collect() for _ in range(self._pool.busy)]
        return [(item, self._again(item, lane) if result is _DIED else result) for (item, lane), result in ended]

    def _again(self, item: T, lane: str) -> R:
        self._pool.close()
        self.submit(item, lane)
        result: R = self._pool.collect()[1]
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
    """Yield each of a stream of `items` with `function` of it, as it ends. The arguments are those of `Workers`."""
    with closing(Workers(function, workers, killed)) as pool:
        for item in items:
            ended = [] if pool.has_room() else pool.collect()
            pool.submit(item)  # First, since the caller may take its time.
            yield from ended
        while pool.is_busy:
            yield from pool.collect()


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

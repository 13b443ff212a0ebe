"""Builds parts in worker processes. Each worker writes its own shards, so only small records come back."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import wait
from typing import Any

from prep_assets.build.part import Task, build_part
from prep_assets.errors import PrepError
from prep_assets.format import PartRecord
from prep_assets.processes import Worker, default_workers
from prep_assets.tables import spare_pandas

Outcome = PartRecord | PrepError

_LANES, _REMOTE_LANES = 3, 2
"""Parts in a worker at once: while one is computed, the others are downloaded, uploaded or fsynced.

On S3 each waits in memory, so there are fewer.
"""


def run_tasks(tasks: Sequence[Task], workers: int | None) -> Iterator[tuple[Task, Outcome]]:
    """Each task with its outcome, as they finish. One worker means this process, and None one for each core."""
    spare_pandas()
    workers = workers or default_workers()
    if min(workers, len(tasks)) <= 1:
        yield from ((task, build_part(task)) for task in tasks)
        return
    waiting = deque(tasks)
    while waiting:
        suspects: list[Task] = []
        yield from _until_a_worker_dies(waiting, min(workers, len(waiting)), suspects)
        for task in suspects:  # Alone in a worker, a part that kills it takes no other with it.
            died: list[Task] = []
            yield from _until_a_worker_dies(deque([task]), 1, died)
            if died:
                yield task, PrepError("Its worker was killed twice, perhaps for lack of memory. Try a lower -j.")


def _until_a_worker_dies(waiting: deque[Task], count: int, suspects: list[Task]) -> Iterator[tuple[Task, Outcome]]:
    """After a death, the other workers finish what they have. The dead one's tasks are added to `suspects`."""
    lanes = _REMOTE_LANES if any(task.store.root.remote or task.kind.root.remote for task in waiting) else _LANES
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(build_part, lanes))) for _ in range(count)]
        idle = deque(worker.lanes[lane] for lane in range(lanes) for worker in workers)
        running: dict[Any, Task] = {}
        while running or (waiting and not suspects):
            while idle and waiting and not suspects:
                lane = idle.popleft()
                running[lane] = waiting.popleft()
                with suppress(ConnectionError):  # Reading the lane tells of that too.
                    lane.send(running[lane])
            ready: Any = wait(running)[0]
            task = running.pop(ready)
            try:
                outcome = ready.recv()
            except (EOFError, OSError):
                suspects.append(task)
            else:
                idle.append(ready)
                yield task, outcome

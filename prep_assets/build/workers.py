"""Builds parts in worker processes. Each worker writes its own shards, so only small records come back."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool

from prep_assets.build.part import Task, build_part
from prep_assets.errors import PrepError
from prep_assets.format import PartRecord
from prep_assets.processes import default_workers, worker_pool

Outcome = PartRecord | PrepError


def run_tasks(tasks: Sequence[Task], workers: int | None) -> Iterator[tuple[Task, Outcome]]:
    """Each task with its outcome, as they finish. One worker means this process, and None one for each core."""
    workers = workers or default_workers()
    if min(workers, len(tasks)) <= 1:
        yield from ((task, build_part(task)) for task in tasks)
        return
    waiting = deque(tasks)
    while waiting:
        suspects: list[Task] = []
        yield from _until_a_worker_dies(waiting, min(workers, len(waiting)), suspects)
        for task in suspects:  # Alone in a pool, a part that kills its worker takes no other with it.
            died: list[Task] = []
            yield from _until_a_worker_dies(deque([task]), 1, died)
            if died:
                yield task, PrepError("Its worker was killed twice, perhaps for lack of memory. Try a lower -j.")


def _until_a_worker_dies(waiting: deque[Task], workers: int, suspects: list[Task]) -> Iterator[tuple[Task, Outcome]]:
    running: dict[Future[Outcome], Task] = {}
    with worker_pool(workers) as pool:
        try:
            while waiting or running:
                while waiting and len(running) < 2 * workers:
                    future = pool.submit(build_part, waiting[0])
                    running[future] = waiting.popleft()
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    outcome = future.result()
                    yield running.pop(future), outcome
        except BrokenProcessPool:
            suspects += running.values()
        finally:
            pool.shutdown(cancel_futures=True)

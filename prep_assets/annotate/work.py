"""Hands the tasks of many recordings to workers: one for each core, and one for each GPU.

A recording is opened only when those that are open leave a worker idle, so few spools exist at once.
"""

import os
import shutil
import tempfile
from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import count, groupby

from prep_assets.annotate.chain import Chain
from prep_assets.annotate.job import Job, Piece, Wanted
from prep_assets.annotate.tasks import Hear, Listen, Outcome, Task, killed, perform
from prep_assets.backends import concurrently
from prep_assets.backends.processes import Workers
from prep_assets.models.devices import CPU, devices_meant

_CPU_BATCH_S = 30
_GPU_BATCH_S, _GPU_BATCH_PIECES = 1200, 256
_MOST_OPEN, _MOST_OPEN_BYTES = 1024, 256 << 20
"""How many recordings, and of what size in all, may wait for a GPU."""
_DECODED_BYTES = 25
"""About what a byte of a compressed recording takes in a spool. Spools are to take half of the free disk at most."""


class Work:
    def __init__(self, chains: Iterator[Chain], workers: int, *, is_remote: bool) -> None:
        self._chains, self._count, self._is_remote = chains, workers, is_remote
        self._workers = Workers(perform, workers, killed)
        self._stack, self._numbers = ExitStack(), count()
        self._jobs: list[Job] = []
        self._ready = defaultdict[str, deque[Task]](deque)
        """By device, the tasks that wait for a worker."""
        self._gathering = defaultdict[tuple[str, str], list[Piece]](list)
        """By device and step, the pieces that are not yet a whole batch."""
        self._owners: dict[Task, list[Piece] | Job] = {}
        self._free_bytes = shutil.disk_usage(tempfile.gettempdir()).free

    @property
    def bytes_under_way(self) -> float:
        return sum(job.share * job.chain.source.size for job in self._jobs)

    def run(self) -> Generator[list[Job]]:
        """Each time that a task has ended, yield the jobs that have ended with it."""
        with self._stack, closing(self._workers):
            while True:
                self._hand_out()
                if self._workers.is_busy:
                    returned = self._workers.collect()
                    self._hand_out_ready()  # First, so that no worker waits while results are stored.
                    self._advance([job for task, outcome in returned for job in self._take_in(task, outcome)])
                elif not self._jobs:
                    return
                ended = [job for job in self._jobs if not job.outstanding]
                for job in ended:
                    self._jobs.remove(job)
                    job.close()
                yield ended

    @cached_property
    def _folder(self) -> str:
        from prep_assets.annotate.spool import spool_folder

        return self._stack.enter_context(spool_folder())

    def _hand_out(self) -> None:
        self._hand_out_ready()
        while self._workers.has_room() and self._may_open() and (chain := next(self._chains, None)):
            self._jobs.append(Job(chain, os.path.join(self._folder, str(next(self._numbers)))))
            self._advance(self._jobs[-1:])
            self._hand_out_ready()
        for device, step in list(self._gathering):  # Rather a small batch than an idle GPU.
            if any(map(self._workers.has_room, devices_meant(device))):
                self._close_batch(device, step)
                self._hand_out_ready()

    def _hand_out_ready(self) -> None:
        for setting, tasks in self._ready.items():
            for device in devices_meant(setting):
                lane = "" if device == CPU else device
                while tasks and self._workers.has_room(lane):
                    task = tasks.popleft()
                    if all(job.error for job in self._jobs_of(task)):
                        self._take_in(task, Outcome())
                        continue
                    if isinstance(task, Hear):
                        task.device = device
                    self._workers.submit(task, lane, task.share)

    def _may_open(self) -> bool:
        size = sum(job.chain.source.size for job in self._jobs)
        if any(job.may_spool for job in self._jobs) and size * _DECODED_BYTES > self._free_bytes / 2:
            return False
        is_gpu_fed = any(len(tasks) > len(devices_meant(device)) for device, tasks in self._ready.items())
        is_full = len(self._jobs) >= _MOST_OPEN or size > _MOST_OPEN_BYTES
        return len(self._jobs) < self._count or not (is_gpu_fed or is_full)

    def _advance(self, jobs: list[Job]) -> None:
        jobs = list(dict.fromkeys(jobs))
        wishes = concurrently(Job.advance, jobs, when=self._is_remote and len(jobs) > 1)
        for job, wanted in zip(jobs, wishes, strict=True):
            job.outstanding += len(wanted)
            for each in wanted:
                self._queue(job, each)
            for device, step in [key for key in self._gathering if key[0] == CPU]:
                self._close_batch(device, step)

    def _queue(self, job: Job, wanted: Wanted) -> None:
        if isinstance(wanted, Listen):
            self._owners[wanted] = job
            self._ready[CPU].append(wanted)
            return
        key = wanted.hearing.step.device, wanted.hearing.step.name
        gathered, most_s = self._gathering[key], _CPU_BATCH_S if key[0] == CPU else _GPU_BATCH_S
        seconds = sum(piece.clip.seconds for piece in gathered) + wanted.clip.seconds
        if gathered and (seconds > most_s or len(gathered) == _GPU_BATCH_PIECES):
            self._close_batch(*key)
        self._gathering[key].append(wanted)

    def _close_batch(self, device: str, step: str) -> None:
        self._ready[device].append(self._batch_of(self._gathering.pop((device, step))))

    def _batch_of(self, pieces: list[Piece]) -> Hear:
        step = pieces[0].hearing.step
        task = Hear(step, [piece.clip for piece in pieces], step.device)
        self._owners[task] = pieces
        return task

    def _jobs_of(self, task: Task) -> list[Job]:
        owner = self._owners[task]
        return [owner] if isinstance(owner, Job) else list(dict.fromkeys(piece.job for piece in owner))

    def _take_in(self, task: Task, outcome: Outcome) -> list[Job]:
        """Give the jobs of a task what it got done, and return them."""
        jobs, owner = self._jobs_of(task), self._owners.pop(task)
        if isinstance(owner, Job):
            assert isinstance(task, Listen)
            owner.listened(task, outcome)
            owner.outstanding -= 1
            return jobs
        for piece, answer in zip(owner, outcome.heard, strict=False):
            piece.hearing.add(piece.clip, answer)
            piece.job.outstanding -= 1
        for job, left in groupby(owner[len(outcome.heard) :], lambda piece: piece.job):
            if outcome.error and len(jobs) > 1:  # Each recording goes alone, to find the one that is to blame.
                again = self._batch_of(list(left))
                self._ready[again.step.device].append(again)
            else:
                job.error = job.error or outcome.error
                job.outstanding -= len(list(left))
        return jobs

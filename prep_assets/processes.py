"""Worker processes that never outlive the command that started them."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def default_workers() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_pool(workers: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(workers, _CONTEXT, _start_worker, (os.getpid(),))


class Worker:
    """A process with a thread for each of its `lanes`. What is sent down a lane comes back as `function` of it."""

    def __init__(self, function: Callable[[Any], Any], lanes: int) -> None:
        pipes = [_CONTEXT.Pipe() for _ in range(lanes)]
        self.lanes: list[Connection] = [ours for ours, _ in pipes]
        self._process = _CONTEXT.Process(target=_serve, args=(os.getpid(), function, [theirs for _, theirs in pipes]))
        self._process.start()
        for _, theirs in pipes:
            theirs.close()  # So that the worker's death reads as the end of its lanes.

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        for lane in self.lanes:
            lane.close()


def _serve(parent: int, function: Callable[[Any], Any], lanes: list[Connection]) -> None:
    def serve(lane: Connection) -> None:
        try:
            while True:
                lane.send(function(lane.recv()))
        finally:
            os._exit(1)

    _start_worker(parent)
    for lane in lanes[1:]:
        threading.Thread(target=serve, args=(lane,), daemon=True).start()
    serve(lanes[0])


def _start_worker(parent: int) -> None:
    """Ctrl-C ends a worker at once and quietly, and so does the death of its parent."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

"""Run a command so that no process below it outlives this one.

`dagster dev` stops its webserver and daemon and returns. Its code server lives on until its runs have finished, and
nothing tells those to stop. Here they are all interrupted, given time to tidy up, and then killed.

No process can act on its own `kill -9`. So a second supervisor, made by `guarded`, runs below the first and watches it.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FrameType
from typing import Self

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_POLL_S = 0.25


class Supervisor(ExitStack):
    """A block in which Ctrl-C, SIGTERM and a hang-up stop the command of `run`, and not this process.

    The command stays in this process's group, so Ctrl-Z and a kill of the group reach all of it.
    """

    def __init__(self, grace_s: float = 10, parent: int | None = None) -> None:
        """With a `parent`, the command is also stopped once that process is gone."""
        super().__init__()
        self._grace_s, self._parent = grace_s, parent
        self._signals: list[int] = []
        self._descendants: set[psutil.Process] = set()
        self._unrelated = set(psutil.Process().children(recursive=True))  # Such as a shell's `> >(tee log)`.

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under `nohup`.
            numbers.append(signal.SIGHUP)
        for number in numbers:
            self.callback(signal.signal, number, signal.signal(number, self._note_signal))
        if sys.platform == "linux":  # Adopt orphans, even those whose parent ends between two polls.
            prctl = ctypes.CDLL(None).prctl
            prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            self.callback(prctl, _PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        return self

    def run(self, command: Sequence[str], *, cwd: Path, env: dict[str, str], pass_fds: Sequence[int]) -> int | None:
        """Wait for a signal or the command's end, then end all below it. Returns its status, or None for a signal."""
        self._child = subprocess.Popen(command, cwd=cwd, env=env, pass_fds=pass_fds)
        try:
            while self._poll() and self._child.returncode is None and not self._signals:
                time.sleep(_POLL_S)
                if self._parent not in (None, os.getppid()):
                    self._signals.append(signal.SIGHUP)
            status = None if self._signals else self._child.wait()
            self._interrupt()
        finally:
            while survivors := self._poll():
                _send(signal.SIGKILL, survivors)
                time.sleep(_POLL_S)
        return status

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        self._signals.append(number)

    def _interrupt(self) -> None:
        """Let the processes end by themselves, until the time is up or a second signal comes."""
        if signal.SIGINT not in self._signals:  # Ctrl-C has reached them, and another would cut their tidying short.
            _send(signal.SIGINT, self._poll())
        deadline = time.monotonic() + self._grace_s
        while self._poll() and time.monotonic() < deadline and len(self._signals) < 2:
            time.sleep(_POLL_S)

    def _poll(self) -> set[psutil.Process]:
        """Find new descendants, reap those that have ended, and return those that are left."""
        self._descendants |= set(psutil.Process().children(recursive=True)) - self._unrelated
        self._child.poll()
        self._descendants = set(filter(self._is_alive, self._descendants))
        return self._descendants

    def _is_alive(self, process: psutil.Process) -> bool:
        if not process.is_running():  # This knows a process id that has been used again.
            return False
        if process.pid == self._child.pid:  # `Popen` reaps that one, to have its status.
            return True
        try:
            process.wait(timeout=0)
        except psutil.TimeoutExpired:
            return True
        return False


def _send(number: int, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def guarded(command: Sequence[str], descriptor: int) -> list[str]:
    """Wrap a command so that it ends with this process, however that ends. It is passed the open file `descriptor`."""
    return [sys.executable, "-P", "-m", __name__, str(os.getpid()), str(descriptor), *command]


def _guard(parent: str, descriptor: str, *command: str) -> int:
    with Supervisor(parent=int(parent)) as supervisor:
        status = supervisor.run(command, cwd=Path.cwd(), env=dict(os.environ), pass_fds=[int(descriptor)]) or 0
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(_guard(*sys.argv[1:]))

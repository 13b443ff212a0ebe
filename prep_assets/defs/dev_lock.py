"""The lock that lets one `prep-assets dev` run for a project, and tells the next what the last one left behind."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec
import psutil

from prep_assets.errors import ConfigError

_STOPPING_S = 20
"""How long the processes of a `dev` that was killed may take to end."""
_SCRATCH_PREFIX = "prep-"


class _Holder(msgspec.Struct):
    """What `dev` writes in the file."""

    pid: int = 0
    port: int = 0
    scratch: str = ""
    lock: str = ""


class DevLock:
    """A lock on a file, which `dev` shares with the processes that it starts. It is held until all have ended."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def is_held(self) -> bool:
        with self._path.open("ab") as file:
            return not _take(file, fcntl.LOCK_SH)

    @contextmanager
    def hold(self, port: int, say: Callable[[str], None], tidy: Callable[[str], None]) -> Iterator[tuple[int, str]]:
        """Yield the lock's descriptor, and a scratch folder.

        `tidy` is called with the folder at the end or, if this process is killed, when the next `dev` starts.
        """
        with self._path.open("ab", buffering=0) as file:
            self._wait_for(file, say)
            last = self._holder()
            # A copy of the project has a copy of this file, and the folder that it names may be in use.
            _clear(file, last.scratch if last.lock == str(self._path) else "", tidy)
            scratch = tempfile.mkdtemp(prefix=_SCRATCH_PREFIX)
            try:
                file.write(msgspec.json.encode(_Holder(os.getpid(), port, scratch, str(self._path))))
                yield file.fileno(), scratch
            finally:
                _clear(file, scratch, tidy)

    def _wait_for(self, file: IO[bytes], say: Callable[[str], None]) -> None:
        deadline, has_said = time.monotonic() + _STOPPING_S, False
        while not _take(file, fcntl.LOCK_EX):
            holder, users = self._holder(), self._users()
            if holder.pid in users:
                raise ConfigError(
                    f"`prep-assets dev` is running for this project already, as process {holder.pid}. "
                    f"Use it at http://127.0.0.1:{holder.port}, or stop it with `kill {holder.pid}`."
                )
            if time.monotonic() > deadline:
                pids = " ".join(map(str, users))
                remedy = f"Stop it with `kill {pids}`." if users else "It is another user's, or on another machine."
                raise ConfigError(f"What an earlier `prep-assets dev` started still holds {self._path}. {remedy}")
            if not has_said:
                say("Waiting for what the last `prep-assets dev` started to stop.")
                has_said = True
            time.sleep(0.25)

    def _holder(self) -> _Holder:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(self._path.read_bytes(), type=_Holder)
        return _Holder()

    def _users(self) -> list[int]:
        """List the other processes that have the file open."""
        path, found = str(self._path.resolve()), []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and any(each.path == path for each in process.open_files()):
                    found.append(process.pid)
        return found


def _clear(file: IO[bytes], scratch: str, tidy: Callable[[str], None]) -> None:
    if Path(scratch).name.startswith(_SCRATCH_PREFIX):
        tidy(scratch)
        shutil.rmtree(scratch, ignore_errors=True)
    file.truncate(0)


def _take(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

"""Starts worker processes safely from a process that has threads, and ends them when that process ends.

Forking copies the locks that other threads hold, so workers are forked by a server that starts none. Unlike that of
`multiprocessing`, it imports no `__main__` and needs no process-wide setting, and its workers follow the caller's
current folder, environment and output.
"""

import atexit
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from prep_assets.backends.malloc import use_one_arena

_OUTPUTS = (1, 2)
_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from {module} import _serve; _serve(int(sys.argv[1]))"


class ForkServer:
    """This process's end of the line to its server. Threads may share it."""

    def __init__(self) -> None:
        self._owner, self._lock = os.getpid(), threading.RLock()
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._pid = self._fork(theirs) if _has_one_thread() else self._spawn(theirs)
        self._line = Connection(os.dup(self._socket.fileno()))
        atexit.register(self.close)

    def _fork(self, theirs: socket.socket) -> int:
        """Become the server, which spares importing everything again."""
        sys.stdout.flush()
        sys.stderr.flush()
        pid = os.fork()
        if not pid:
            self._socket.close()
            _serve(theirs.detach())
        return pid

    def _spawn(self, theirs: socket.socket) -> int:
        descriptor = 4 if theirs.fileno() == 3 else 3
        command = [sys.executable, "-c", _BOOT.format(module=__name__), str(descriptor), *map(str, sys.path)]
        actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), descriptor)]
        return os.posix_spawn(sys.executable, command, os.environ, file_actions=actions, setsigmask=[signal.SIGINT])

    def preload(self, modules: Iterable[str]) -> None:
        """Have modules that start no thread imported for all later workers. This does not wait for it."""
        with self._lock, suppress(ConnectionError):
            self._line.send(("import", list(modules)))

    def start(self, target: str, descriptor: int) -> int:
        """Start a worker that calls `module:function` with a copy of `descriptor`, and return its process id."""
        with self._lock:
            try:
                self._line.send(("start", (target, os.getcwd(), dict(os.environ), sys.path)))
                socket.send_fds(self._socket, [b"."], [*_OUTPUTS, descriptor])
                return int(self._line.recv())
            except BaseException:  # Even Ctrl-C leaves the line in the middle of an exchange.
                self.close()
                raise

    def end(self, pid: int) -> None:
        """Kill a worker, and wait until it is gone."""
        with self._lock:
            try:
                self._line.send(("end", pid))
                self._line.recv()
            except BaseException as error:
                self.close()
                if not isinstance(error, OSError | EOFError):
                    raise

    @property
    def is_usable(self) -> bool:
        """False once the server has ended, and in a fork of the process that started it."""
        if self._owner != os.getpid():
            return False
        with self._lock:
            return not (self._line.closed or self._line.poll())

    def close(self) -> None:
        """End the server and all its workers, and wait until they are gone."""
        if self._owner == os.getpid() and not self._line.closed:
            self._line.close()
            self._socket.close()
            with suppress(OSError):
                os.kill(self._pid, signal.SIGTERM)
                os.waitpid(self._pid, 0)


_server: ForkServer | None = None
_starting = threading.Lock()


def fork_server() -> ForkServer:
    """Return this process's server. It starts soonest if this is first called before any thread has been."""
    global _server
    with _starting:
        if _server is None or not _server.is_usable:
            end_workers()
            _server = ForkServer()
        return _server


def _forget_lock() -> None:
    """A fork copies the lock as it is, and the server itself is forked while it is held."""
    global _starting
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_forget_lock)


def end_workers() -> None:
    if _server:
        _server.close()


def _has_one_thread() -> bool:
    return os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1


def _serve(descriptor: int) -> NoReturn:
    workers: set[int] = set()

    def end(*pids: int) -> None:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        for pid in pids:
            workers.discard(pid)
            os.waitpid(pid, 0)

    def shut_down(*_: Any) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        end(*workers)
        os._exit(0)

    use_one_arena()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, shut_down)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for output in _OUTPUTS:  # Or whoever reads them would wait for this process too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), output)
    line, carrier = Connection(descriptor), socket.socket(fileno=os.dup(descriptor))
    try:
        while True:
            request, argument = line.recv()
            if request == "import":
                for module in argument:
                    with suppress(Exception):  # The worker that needs it meets the fault too, and reports it.
                        import_module(module)
            elif request == "end":
                end(argument)
                line.send(None)
            else:
                descriptors = socket.recv_fds(carrier, 1, len(_OUTPUTS) + 1)[1]
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
                pid = os.fork()
                if not pid:
                    line.close()
                    carrier.close()
                    _work(descriptors, *argument)
                workers.add(pid)
                signal.pthread_sigmask(signal.SIG_SETMASK, [])
                for each in descriptors:
                    os.close(each)
                line.send(pid)
    finally:
        shut_down()


def _work(descriptors: list[int], target: str, folder: str, environment: dict[str, str], path: list[str]) -> NoReturn:
    """Take on the caller's surroundings, and work. Ctrl-C ends a worker at once and quietly."""
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        for output in _OUTPUTS:
            os.dup2(descriptors.pop(0), output)
        os.chdir(folder)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        sys.path[:] = path
        module, _, function = target.partition(":")
        getattr(import_module(module), function)(*descriptors)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)

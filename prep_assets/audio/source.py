"""A file's bytes as decoders and parsers read them, with faults of the data kept apart from all others."""

import _thread
import os
import re
import sys
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple, TypeVar

from prep_assets.backends import Location
from prep_assets.backends.local import map_os_errors

T = TypeVar("T")

_SEARCH_BYTES = 1 << 20
_LONGEST_MATCH = 64


class UnreadableError(Exception):
    """The bytes cannot be decoded. The message gives the cause, and leaves the file for the caller to name."""

    def __init__(self, cause: str, reason: str = "unreadable") -> None:
        super().__init__(cause)
        self.reason = reason
        """Of the drop: `unreadable`, `cut_off`, `not_finite` or `empty`."""


class Recording(NamedTuple):
    """What was one file before it was joined to others. Most files are one recording."""

    spans: Sequence[tuple[int, int]]
    """The start and stop of each run of its bytes."""
    has_length: bool = True
    """False if its header is known to misstate its length, so that it must be decoded to be measured."""


class AudioFile:
    """An open file, read by position. Errors of the storage name it."""

    def __init__(self, file: BinaryIO, location: Location) -> None:
        self._file, self._location = file, location
        with map_os_errors(location):
            self.size = file.seek(0, os.SEEK_END)

    def read(self, start: int, count: int) -> bytes:
        if start >= self.size:  # A damaged header points anywhere.
            return b""
        try:
            self._file.seek(start)
            return self._file.read(count)
        except OSError:
            with map_os_errors(self._location):
                raise

    def search(self, pattern: bytes, start: int) -> Iterator[int]:
        """Yield each position from `start` on at which a short regular expression matches."""
        for first in range(start, self.size, _SEARCH_BYTES):
            matches = re.finditer(pattern, self.read(first, _SEARCH_BYTES + _LONGEST_MATCH), re.DOTALL)
            yield from (first + match.start() for match in matches if match.start() < _SEARCH_BYTES)


class DecoderInput:
    """A recording as a file of its own, for a C decoder to call.

    An exception cannot pass through the decoder, which would take a dropped connection for the end of the sound. So
    it is held here, and `call` raises it once the decoder has returned.
    """

    def __init__(self, file: AudioFile, recording: Recording) -> None:
        self._file, self._spans = file, recording.spans
        self._starts = list(accumulate((stop - start for start, stop in self._spans), initial=0))
        self._position = 0
        self._failure: BaseException | None = None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._starts[-1])[whence]
        if not 0 <= position < 1 << 63:
            return -1
        self._position = position
        return position

    def read(self, size: int) -> bytes:
        data = b""
        try:
            while not self._failure and len(data) < size and self._position < self._starts[-1]:
                span = bisect_right(self._starts, self._position) - 1
                start, stop = self._spans[span]
                start += self._position - self._starts[span]
                more = self._file.read(start, min(size - len(data), stop - start))
                if not more:
                    break
                data += more
                self._position += len(more)
        except BaseException as failure:
            self._failure = failure
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def call(self, decoder: Callable[[], T], errors: tuple[type[Exception], ...]) -> T:
        """Run code that calls the decoder. Its `errors` are the data's fault, unless a read has failed."""
        try:
            return self.away_from_signals(decoder)
        except errors as error:
            cause = getattr(error, "error_string", None) or getattr(error, "strerror", None) or str(error)
            raise UnreadableError(cause.removeprefix("Error : ").rstrip(".")) from error
        finally:
            if self._failure:
                raise self._failure

    def away_from_signals(self, decoder: Callable[[], T]) -> T:
        """Run on another thread than the main one.

        Python raises Ctrl-C in the next code that the main thread enters. That would be the decoder's own callback,
        which swallows it and reports the end of the file.
        """
        if threading.current_thread() is not threading.main_thread() or sys.is_finalizing():
            return decoder()
        outcome, finished = Future[T](), threading.Lock()

        def run() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(decoder())
                except BaseException as error:
                    outcome.set_exception(error)
                finished.release()

        finished.acquire()
        try:
            _thread.start_new_thread(run, ())  # `Thread.start` waits on a condition, which Ctrl-C can leave broken.
            finished.acquire()
        except BaseException as interruption:
            self._failure = interruption  # The decoder's next read ends it. To close it any sooner would crash.
            while not (outcome.cancel() or outcome.done()):
                with suppress(KeyboardInterrupt):
                    finished.acquire()
            raise
        return outcome.result()

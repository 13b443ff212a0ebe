"""What the two decoders share: the open audio that they give, and the file that they read it from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from prep_assets.errors import PrepError, needs_extra
from prep_assets.storage import Location
from prep_assets.storage.local import translated

with needs_extra("audio"):
    import soxr

Samples = NDArray[np.float32]

SETTLING_S = 0.25
"""How much is read around a stretch, so that a decoder or resampler has settled by the time that it gets there."""


class UnreadableError(Exception):
    """The bytes are not sound. The message gives the cause, and leaves the file for the caller to name."""


class Audio(ABC):
    """An open file's first audio stream."""

    rate: int
    channels: int
    frames: int
    """By the header. A damaged file may give fewer."""

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def frames_at(self, rate: int) -> int:
        return round(self.frames * rate / self.rate)

    def read(self, start: int = 0, count: int | None = None, rate: int | None = None) -> Samples:
        """Samples of shape (frames, channels), fewer than `count` if the file ends. Positions count at `rate`."""
        rate = rate or self.rate
        stop = self.frames_at(rate) if count is None else min(start + count, self.frames_at(rate))
        if start >= stop:
            return np.empty((0, self.channels), np.float32)
        if rate == self.rate:
            return self._decode(start, stop)
        # Start where a sample of each rate falls on the same instant, so that stretches agree with the whole.
        margin, period = int(SETTLING_S * rate), rate // math.gcd(rate, self.rate)
        first = max(start - margin, 0) // period * period
        source = self._decode(first * self.rate // rate, min((stop + margin) * self.rate // rate, self.frames))
        resampled: Samples = soxr.resample(source, self.rate, rate)
        return resampled[start - first : stop - first]

    @abstractmethod
    def _decode(self, start: int, stop: int) -> Samples: ...


class Source:
    """A file as a C decoder calls it.

    An exception cannot pass through the decoder, which would take a dropped connection for the end of the sound. So
    it is held here, and raised once the decoder has returned.
    """

    def __init__(self, file: BinaryIO, location: Location) -> None:
        self._file, self._location = file, location
        self._failure: BaseException | None = None
        self.tell = file.tell

    def read(self, size: int) -> bytes:
        return self._held(self._file.read, size) or b""

    def readinto(self, buffer: Any) -> int:
        return self._held(self._file.readinto, buffer) or 0  # type: ignore[attr-defined]

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError):  # A damaged header points anywhere.
            return -1

    def _held(self, operation: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return None if self._failure else operation(argument)
        except (OSError, PrepError, KeyboardInterrupt) as failure:
            self._failure = failure

    @contextmanager
    def decoding(self, *errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            cause = getattr(error, "error_string", None) or getattr(error, "strerror", None) or str(error)
            raise UnreadableError(cause.rstrip(".")) from error
        finally:
            if self._failure:
                with translated(self._location):
                    raise self._failure

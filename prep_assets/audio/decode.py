"""Reads any stretch of an audio file, from disk or S3, in this process: by libsndfile, or else by FFmpeg's libraries."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from prep_assets.errors import PrepError, needs_extra
from prep_assets.storage import Location
from prep_assets.storage.local import translated

with needs_extra("audio"):
    import soundfile
    import soxr

if TYPE_CHECKING:
    import av

Samples = NDArray[np.float32]

_SETTLING_S = 0.25
"""How much is read around a stretch, so that a decoder or resampler has settled by the time that it gets there."""
_BLOCK_FRAMES = 1 << 22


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
        margin, period = int(_SETTLING_S * rate), rate // math.gcd(rate, self.rate)
        first = max(start - margin, 0) // period * period
        source = self._decode(first * self.rate // rate, min((stop + margin) * self.rate // rate, self.frames))
        resampled: Samples = soxr.resample(source, self.rate, rate)
        return resampled[start - first : stop - first]

    @abstractmethod
    def _decode(self, start: int, stop: int) -> Samples: ...


@contextmanager
def open_audio(location: Location, version: str | None = None, *, whole: bool = False) -> Iterator[Audio]:
    """Read a file's header. `whole` says that all of it will be read, so that it is best transferred at once."""
    with ExitStack() as stack:
        source = _Source(stack.enter_context((location.fetch if whole else location.open)(version)), location)
        audio: Audio
        try:
            audio = _Libsndfile(source, stack)
        except UnreadableError:
            audio = _FFmpeg(source, stack)
        yield audio


class _Source:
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


class _Libsndfile(Audio):
    def __init__(self, source: _Source, stack: ExitStack) -> None:
        self._source = source
        with source.decoding(soundfile.SoundFileError):
            self._file = stack.enter_context(soundfile.SoundFile(source, "r"))
        self.rate, self.channels, self.frames = self._file.samplerate, self._file.channels, self._file.frames
        if self.frames >= 1 << 62 or not self._file.seekable():  # As when it was written to a pipe.
            raise UnreadableError("its header gives no length")

    def _decode(self, start: int, stop: int) -> Samples:
        is_pcm16 = self._file.subtype == "PCM_16"  # NumPy converts these faster than libsndfile does.
        with self._source.decoding(soundfile.SoundFileError):
            self._file.seek(start)
            blocks = []  # So that memory follows what the file holds, not what its header claims.
            for first in range(start, stop, _BLOCK_FRAMES):
                count = min(_BLOCK_FRAMES, stop - first)
                blocks.append(self._file.read(count, "int16" if is_pcm16 else "float32", always_2d=True))
                if len(blocks[-1]) < count:
                    break
        samples: Samples = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        return samples * np.float32(2**-15) if is_pcm16 else samples


class _FFmpeg(Audio):
    """MP4 and M4A give an exact length and exact positions. Other containers do not, and are decoded once, whole."""

    def __init__(self, source: _Source, stack: ExitStack) -> None:
        with needs_extra("audio"):
            import av

        self._source, self._errors = source, (av.FFmpegError, ValueError)
        self._whole: Samples | None = None
        source.seek(0)
        with source.decoding(*self._errors):
            # With no protocol allowed, a playlist that is named like audio opens nothing else.
            container = av.open(source, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore")
            self._container = stack.enter_context(container)
            if not container.streams.audio or not container.streams.audio[0].codec_context:
                raise UnreadableError("it has no audio stream")
            self._stream = stream = container.streams.audio[0]
            self.rate, self.channels = stream.rate, stream.channels
            if not (self.rate and self.channels and stream.time_base):
                raise UnreadableError("its header gives no sample rate")
            self._tick, self._origin = stream.time_base * self.rate, max(stream.start_time or 0, 0)
            if "mp4" in container.format.name and stream.duration and self._tick <= 1:
                self.frames = round(stream.duration * self._tick)
            else:
                self._whole = self._joined(list(container.decode(stream)))
                self.frames = len(self._whole)

    def _decode(self, start: int, stop: int) -> Samples:
        if self._whole is not None:
            return self._whole[start:stop]
        frames: list[av.AudioFrame] = []
        first = position = 0
        with self._source.decoding(*self._errors):
            self._container.seek(
                int((start - _SETTLING_S * self.rate) / self._tick) + self._origin, stream=self._stream
            )
            for frame in self._container.decode(self._stream):
                if not frames:
                    first = position = round(((frame.pts or 0) - self._origin) * self._tick)
                frames.append(frame)
                if (position := position + frame.samples) >= stop:
                    break
            return self._joined(frames)[max(start - first, 0) : max(stop - first, 0)]

    def _joined(self, frames: "list[av.AudioFrame]") -> Samples:
        import av

        convert, pieces = av.AudioResampler("flt"), [np.empty((0, self.channels), np.float32)]
        for frame in frames:
            if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                raise UnreadableError("its sample rate or channels change along the way")
            pieces += [each.to_ndarray().reshape(-1, self.channels) for each in convert.resample(frame)]  # type: ignore[misc]
        return np.concatenate(pieces)

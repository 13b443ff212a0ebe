"""The open audio that every decoder gives: ranges and blocks of samples, at any rate."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from prep_assets.audio.names import misnamed_note
from prep_assets.errors import needs_extra

with needs_extra("audio"):
    import soxr

Samples = NDArray[np.float32]

WARM_UP_S = 0.25
"""How much is read around a range of samples, so that a decoder or resampler has warmed up when it gets there."""


class AudioStream(ABC):
    """One audio stream of an open file."""

    rate: int
    channels: int
    frames: int
    """By the header. A damaged file may give fewer."""
    streams = 1
    """How many audio streams the file has."""
    misnamed_format: str | None = None
    """The format that the file holds, if its name says another."""

    def notes(self, path: str) -> dict[str, str]:
        """Return what users should know of the file at `path`, by code."""
        return misnamed_note(path, self.misnamed_format)

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def frames_at(self, rate: int) -> int:
        return round(self.frames * rate / self.rate)

    def read(self, start: int = 0, count: int | None = None, rate: int | None = None) -> Samples:
        """Return samples as (frames, channels), fewer than `count` if the file ends. Positions count at `rate`."""
        rate = rate or self.rate
        stop = self.frames_at(rate) if count is None else min(start + count, self.frames_at(rate))
        if start >= stop:
            return np.empty((0, self.channels), np.float32)
        if rate == self.rate:
            return self._decode(start, stop)
        # Start where a sample of each rate falls on the same instant, so that ranges agree with the whole.
        margin, period = int(WARM_UP_S * rate), rate // math.gcd(rate, self.rate)
        first = max(start - margin, 0) // period * period
        source = self._decode(first * self.rate // rate, min((stop + margin) * self.rate // rate, self.frames))
        resampled: Samples = soxr.resample(source, self.rate, rate)
        return resampled[start - first : stop - first]

    def blocks(self, rate: int) -> Iterator[Samples]:
        """Yield exactly what `read` returns for the whole file, a few minutes at a time."""
        left = self.frames_at(rate)
        if not left:
            return
        decoded = self._decode_blocks(0, self.frames)
        for block in decoded if rate == self.rate else self._resample_blocks(decoded, rate):
            yield block[:left]
            left = max(left - len(block), 0)

    def _resample_blocks(self, blocks: Iterator[Samples], rate: int) -> Iterator[Samples]:
        resampler = soxr.ResampleStream(self.rate, rate, self.channels)
        yield from map(resampler.resample_chunk, blocks)
        yield resampler.resample_chunk(np.empty((0, self.channels), np.float32), last=True)

    def _decode(self, start: int, stop: int) -> Samples:
        blocks = list(self._decode_blocks(start, stop))
        return blocks[0] if len(blocks) == 1 else np.concatenate([np.empty((0, self.channels), np.float32), *blocks])

    @abstractmethod
    def _decode_blocks(self, start: int, stop: int) -> Iterator[Samples]:
        """Yield a range in blocks, so that memory follows what the file holds and not what its header claims."""

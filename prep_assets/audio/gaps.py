"""Keeps sound at the times that its container gives it, by putting silence where the timestamps skip ahead.

Subtitles and manifests count on the container's timeline. Were a gap closed, every word after it would come too early.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from prep_assets.audio.source import UnreadableError
from prep_assets.audio.stream import Samples

TOLERANCE_S = 0.1
"""How far sound may run ahead of its timestamps, which are often rounded, before silence holds it back."""
_MOST_HOURS = 6
"""More silence is taken for a wrong timestamp. A few bytes could otherwise keep the codec busy for years."""
_BLOCK_FRAMES = 1 << 16


class _Gap(NamedTuple):
    position: int
    """How many samples are decoded before it."""
    delay: int
    """The samples of silence in it and in all earlier gaps."""


class Gaps:
    """The gaps of one stream, found by noting each of its frames in turn."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._found = [_Gap(0, 0)]
        self._position = 0
        self._origin: int | None = None

    @property
    def samples(self) -> int:
        return self._found[-1].delay

    def note(self, seconds: float | None, samples: int) -> None:
        """Take in the next frame's timestamp and length."""
        if seconds is not None:
            offset = round(seconds * self._rate) - self._position
            if self._origin is None:
                self._origin = offset
            self._note_delay(offset - self._origin)
        self._position += samples

    def _note_delay(self, delay: int) -> None:
        found, tolerance = self._found, TOLERANCE_S * self._rate
        # Live recordings have frames that are stamped late. If those that follow catch up, no sound was missing.
        while len(found) > 1 and delay - found[-2].delay <= tolerance:
            found.pop()
        if delay - self.samples > tolerance:
            found.append(_Gap(self._position, delay))
        elif len(found) > 1 and delay < self.samples:
            found[-1] = _Gap(found[-1].position, delay)

    def check(self) -> None:
        hours = self.samples / self._rate / 3600
        if hours > _MOST_HOURS:
            raise UnreadableError(f"its timestamps skip {hours:,.1f} hours, which is too much to fill with silence")

    def filled(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        """Yield the stream's samples from its start, with silence in the gaps."""
        waiting = deque(self._found[1:])
        position = delay = 0
        for block in blocks:
            rest = block
            while waiting and waiting[0].position < position + len(rest):
                gap = waiting.popleft()
                before, rest = np.split(rest, [gap.position - position])
                yield before
                for first in range(delay, gap.delay, _BLOCK_FRAMES):
                    yield np.zeros((min(gap.delay - first, _BLOCK_FRAMES), block.shape[1]), np.float32)
                position, delay = gap
            yield rest
            position += len(rest)

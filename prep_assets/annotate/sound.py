"""Decodes a recording once, for all the steps that listen to it, in flat memory."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import Queue
from typing import NamedTuple, TypeVar

import numpy as np

from prep_assets.audio.chunking import chunks
from prep_assets.audio.measure import block_frames
from prep_assets.audio.source import UnreadableError
from prep_assets.audio.stream import AudioStream, Samples
from prep_assets.records.record import Stretch

T = TypeVar("T")

_SHORTFALL_S = 0.1
"""How much less than its header says a whole file may hold: about one frame of a lossy format."""
_LARGEST_SAMPLE = 2.0**32
"""No scale of samples goes beyond this, and what does would overflow inside a model."""
_BLOCKS_AHEAD = 2


class Excerpt(NamedTuple):
    """The next samples of one stretch."""

    number: int
    samples: Samples
    is_last: bool
    """False also for the last samples of a stretch that runs to the end of the recording."""


@dataclass
class Decoding:
    """A recording as one step hears it: once, from start to end."""

    name: str
    """For errors."""
    rate: int
    channels: int
    misnamed_format: str | None
    """The format that the file holds, if its name says another."""
    has_tags: bool
    """Whether the file has any of the embedded tags that `read_tags` gives."""
    blocks: Iterator[Samples]
    """Finite samples of shape (frames, channels), a few seconds at a time."""
    frames: int = 0
    """How many `excerpts` has passed."""

    def excerpts(self, stretches: Sequence[Stretch]) -> Iterator[Excerpt]:
        """Yield the samples of each stretch as they go by, of its own channels. Stretches may overlap."""
        bounds = [
            (round(start * self.rate), None if end is None else round(end * self.rate)) for start, end, _ in stretches
        ]
        waiting = deque(sorted(range(len(bounds)), key=lambda number: bounds[number][0]))
        begun: list[int] = []
        for block in self.blocks:
            first, self.frames = self.frames, self.frames + len(block)
            while waiting and bounds[waiting[0]][0] < self.frames:
                begun.append(waiting.popleft())
            for number in list(begun):
                start, stop = bounds[number]
                is_last = stop is not None and stop <= self.frames
                samples = block[max(start - first, 0) : None if stop is None else stop - first]
                channels = stretches[number].channels
                yield Excerpt(number, samples[:, channels] if channels else samples, is_last)
                if is_last:
                    begun.remove(number)


def listen(
    audio: AudioStream, name: str, listeners: Sequence[Callable[[Decoding], T]], *, has_tags: bool = False
) -> list[T]:
    """Return what each listener makes of a recording. A file that is not whole, finite sound raises `UnreadableError`.

    The first listener runs in this thread and sets the pace. Each other one follows it in a thread of its own.
    """
    queues = [Queue[Samples | None](_BLOCKS_AHEAD) for _ in listeners[1:]]

    def hear(listener: Callable[[Decoding], T], blocks: Iterator[Samples]) -> T:
        return listener(Decoding(name, audio.rate, audio.channels, audio.misnamed_format, has_tags, blocks))

    def shared() -> Iterator[Samples]:
        for block in _checked_blocks(audio):
            for queue in queues:
                queue.put(block)
            yield block

    def follow(listener: Callable[[Decoding], T], queue: Queue[Samples | None]) -> T:
        blocks = _until_none(queue)
        try:
            return hear(listener, blocks)
        finally:
            deque(blocks, 0)  # Or the first listener would wait for this one for ever.

    with ThreadPoolExecutor(len(listeners)) as threads:
        try:
            followers = [threads.submit(follow, *pair) for pair in zip(listeners[1:], queues, strict=True)]
            blocks = shared()
            first = hear(listeners[0], blocks)
            deque(blocks, 0)
        finally:
            for queue in queues:
                queue.put(None)
    return [first, *(follower.result() for follower in followers)]


def _until_none(queue: Queue[Samples | None]) -> Iterator[Samples]:
    while (block := queue.get()) is not None:
        yield block


def _checked_blocks(audio: AudioStream) -> Iterator[Samples]:
    frames = 0
    for block in chunks(audio.blocks(audio.rate), block_frames(audio.rate)):
        is_sound = np.abs(block) <= _LARGEST_SAMPLE
        if not is_sound.all():
            at = (frames + int(is_sound.all(axis=1).argmin())) / audio.rate
            raise UnreadableError(f"it has a sample of {block[~is_sound][0]:g} at {at:.3f} s", "not_finite")
        frames += len(block)
        yield block
    seconds = frames / audio.rate
    if seconds < audio.seconds - _SHORTFALL_S:
        raise UnreadableError(f"it is cut off: it holds {seconds:.3f} of its header's {audio.seconds:.3f} s", "cut_off")
    if not frames:
        raise UnreadableError("it has no samples", "empty")

"""Decoding by FFmpeg's libraries, for what libsndfile cannot read."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

import numpy as np

from prep_assets.audio.source import DecoderInput, UnreadableError
from prep_assets.audio.stream import WARM_UP_S, AudioStream, Samples
from prep_assets.errors import needs_extra

with needs_extra("audio"):
    import av
    from av.container import InputContainer

_ERRORS = (av.FFmpegError, ValueError)
_BLOCK_FRAMES = 1 << 20
_BLOCKS_KEPT = 4
_STATES_DURATION = ("matroska,webm", "wv", "ape", "tta")
"""Formats whose duration is in their header. FFmpeg estimates that of others from the bit rate."""
_DURATION_SLACK_S = 0.5
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
"""Before version 19, PyAV must be told to accept tags that are not UTF-8. From 19 it does, and refuses the option."""


class FFmpeg(AudioStream):
    """Decodes with FFmpeg, in bounded memory.

    Only MP4 and M4A give exact lengths and positions. The rest are decoded once to be measured, and then from their
    start again. The last few blocks are kept, so a short file is decoded once, and reading forward never starts over.
    """

    def __init__(self, source: DecoderInput, stack: ExitStack, number: int) -> None:
        self._source, self._number = source, number
        self._closing = stack.enter_context(ExitStack())
        self._kept: deque[tuple[int, Samples]] = deque(maxlen=_BLOCKS_KEPT)
        self._rewind()
        stream = self._stream
        self.rate, self.channels = stream.rate, stream.channels
        if not (self.rate and self.channels and stream.time_base):
            raise UnreadableError("its header gives no sample rate")
        self._tick, self._origin = stream.time_base * self.rate, max(stream.start_time or 0, 0)
        self._can_seek = bool("mp4" in self._container.format.name and stream.duration and self._tick <= 1)
        self.frames = round((stream.duration or 0) * self._tick) if self._can_seek else self._measure()

    def _rewind(self) -> None:
        self._closing.close()
        self._kept.clear()
        self._container = self._source.call(lambda: self._closing.enter_context(_open(self._source)), _ERRORS)
        streams = self._container.streams.audio
        self.streams = len(streams)
        if self._number >= self.streams or not streams[self._number].codec_context:
            raise UnreadableError(f"it has no audio stream {self._number + 1}" if streams else "it has no audio stream")
        self._stream = streams[self._number]
        if self._stream.codec_context.name == "flac":  # Or a frame that is cut off may pass for a whole one.
            self._stream.codec_context.options = {"err_detect": "crccheck+explode"}
        self._blocks, self._decoded = self._in_blocks(self._container.decode(self._stream)), 0

    def _measure(self) -> int:
        try:
            while self._decode_next():
                pass
        except UnreadableError as error:
            if not error.__cause__:
                raise
            raise UnreadableError(f"it is cut off or damaged ({error})", "cut_off") from error
        container, seconds = self._container, self._decoded / self.rate
        if container.format.name in _STATES_DURATION and len(container.streams) == 1:
            stated = ((container.duration or 0) - max(container.start_time or 0, 0)) / av.time_base
            if seconds < stated - _DURATION_SLACK_S:
                raise UnreadableError(
                    f"it is cut off: it holds {seconds:.3f} of its header's {stated:.3f} s", "cut_off"
                )
        return self._decoded

    def _decode_next(self) -> bool:
        if (block := next(self._blocks, None)) is None:
            return False
        self._kept.append((self._decoded, block))
        self._decoded += len(block)
        return True

    def _decode_blocks(self, start: int, stop: int) -> Iterator[Samples]:
        return self._by_seeking(start, stop) if self._can_seek else self._in_sequence(start, stop)

    def _in_sequence(self, start: int, stop: int) -> Iterator[Samples]:
        while start < stop:
            if self._kept and start < self._kept[0][0]:
                self._rewind()
            while start >= self._decoded:
                if not self._decode_next():
                    return
            first, block = next(each for each in reversed(self._kept) if each[0] <= start)
            yield block[start - first : stop - first]
            start = first + len(block)

    def _by_seeking(self, start: int, stop: int) -> Iterator[Samples]:
        frames = self._container.decode(self._stream)

        def seek() -> av.AudioFrame | None:
            self._container.seek(int((start - WARM_UP_S * self.rate) / self._tick) + self._origin, stream=self._stream)
            return next(frames, None)

        if (head := self._source.call(seek, _ERRORS)) is None:
            return
        position = round(((head.pts or 0) - self._origin) * self._tick)
        for block in self._in_blocks(_covering(chain([head], frames), stop - position)):
            yield block[max(start - position, 0) : max(stop - position, 0)]
            position += len(block)

    def _in_blocks(self, frames: Iterator[av.AudioFrame]) -> Iterator[Samples]:
        while len(block := self._source.call(lambda: self._joined(_covering(frames, _BLOCK_FRAMES)), _ERRORS)):
            yield block

    def _joined(self, frames: Iterator[av.AudioFrame]) -> Samples:
        convert, pieces = av.AudioResampler("flt"), [np.empty((0, self.channels), np.float32)]
        for frame in frames:
            if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                raise UnreadableError("its sample rate or channels change along the way")
            pieces += [each.to_ndarray().reshape(-1, self.channels) for each in convert.resample(frame)]  # type: ignore[misc]
        return np.concatenate(pieces)


def _open(source: DecoderInput) -> InputContainer:
    source.seek(0)
    # With no protocol allowed, a playlist that is named like audio opens nothing else.
    container: InputContainer = av.open(source, "r", options={"protocol_whitelist": "none"}, **_ANY_TAGS)
    return container


def _covering(frames: Iterator[av.AudioFrame], samples: int) -> Iterator[av.AudioFrame]:
    """Yield the next frames, until they hold this many samples."""
    for frame in frames:
        yield frame
        if (samples := samples - frame.samples) <= 0:
            break

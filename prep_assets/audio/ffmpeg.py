"""Decoding by FFmpeg's libraries, for what libsndfile cannot read."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from prep_assets.audio.chunking import chunks
from prep_assets.audio.containers import is_intact
from prep_assets.audio.gaps import Gaps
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
_VORBIS_SLACK = 2048
"""By how many samples FFmpeg may understate a packet of Vorbis, where a short block follows a long one."""
_HAS_TIMELINE = ("mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm", "ogg")
"""Formats whose timestamps are exact enough to show a gap."""
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
"""Before version 19, PyAV must be told to accept tags that are not UTF-8. From 19 it does, and refuses the option."""


class FFmpeg(AudioStream):
    """Decodes with FFmpeg, in bounded memory.

    Only MP4 and M4A without gaps give exact positions. The rest are decoded once to be measured, and then from their
    start again. The last few blocks are kept, so a short file is decoded once, and reading forward never starts over.
    """

    def __init__(self, source: DecoderInput, stack: ExitStack, number: int) -> None:
        self._source, self._number = source, number
        self._closing = stack.enter_context(ExitStack())
        self._kept: deque[tuple[int, Samples]] = deque(maxlen=_BLOCKS_KEPT)
        self._open_stream()
        stream = self._stream
        self.rate, self.channels = stream.rate, stream.channels
        if not (self.rate and self.channels and stream.time_base):
            raise UnreadableError("its header gives no sample rate")
        self._tick, self._origin = stream.time_base * self.rate, max(stream.start_time or 0, 0)
        self._gaps = Gaps(self.rate)
        is_indexed = bool("mp4" in self._container.format.name and stream.duration and self._tick <= 1)
        if is_indexed:
            self.frames = round((stream.duration or 0) * self._tick)
            with suppress(UnreadableError):  # Reading meets the same fault, if it goes that far.
                self._find_gaps_by_index()
        else:
            self.frames = self._measure()
        self._can_seek = is_indexed and not self._gaps.samples
        self._gaps.check()
        if self._gaps.samples:
            self._rewind()

    def _open_stream(self) -> None:
        self._closing.close()
        self._kept.clear()
        self._decoded = 0
        self._container = self._source.call(lambda: self._closing.enter_context(_open(self._source)), _ERRORS)
        streams = self._container.streams.audio
        self.streams = len(streams)
        if self._number >= self.streams or not streams[self._number].codec_context:
            raise UnreadableError(f"it has no audio stream {self._number + 1}" if streams else "it has no audio stream")
        self._stream = streams[self._number]
        if self._stream.codec_context.name == "flac":  # Or a frame that is cut off may pass for a whole one.
            self._stream.codec_context.options = {"err_detect": "crccheck+explode"}

    def _rewind(self) -> None:
        self._open_stream()
        self._blocks = self._in_blocks(self._container.decode(self._stream))
        if self._gaps.samples:
            self._blocks = chunks(self._gaps.filled(self._blocks), _BLOCK_FRAMES)

    def _find_gaps_by_index(self) -> None:
        """Decode all of an MP4 only if its index has too few packets to fill its duration."""
        first = islice(self._container.decode(self._stream), 4)  # The encoder's delay may shorten some.
        packet_samples = self._source.call(lambda: max((frame.samples for frame in first), default=0), _ERRORS)
        try:
            if self._stream.frames * packet_samples < self.frames:
                self._open_stream()
                self._find_gaps()
        finally:
            self._open_stream()  # A decoder that has run keeps some of its state through a seek.

    def _find_gaps(self) -> None:
        """Decode the stream, which has just been opened, to its end."""
        has_timeline = self._container.format.name in _HAS_TIMELINE

        def noted(frame: av.AudioFrame) -> av.AudioFrame:
            self._gaps.note(frame.time if has_timeline else None, frame.samples)
            return frame

        self._blocks = self._in_blocks(map(noted, self._container.decode(self._stream)))
        while self._decode_next():
            pass

    def _measure(self) -> int:
        try:
            self._find_gaps()
        except UnreadableError as error:
            if not error.__cause__:
                raise
            raise UnreadableError(f"it is cut off or damaged ({error})", "cut_off") from error
        container, frames = self._container, self._decoded + self._gaps.samples
        seconds = frames / self.rate
        stated = ((container.duration or 0) - max(container.start_time or 0, 0)) / av.time_base
        is_short = container.format.name in _STATES_DURATION and seconds < stated - _DURATION_SLACK_S
        if is_short and (len(container.streams) == 1 or not self._is_intact()):  # A video may outlast its sound.
            raise UnreadableError(f"it is cut off: it holds {seconds:.3f} of its header's {stated:.3f} s", "cut_off")
        if self._gaps.samples and not self._is_intact():
            lost = self._gaps.samples / self.rate
            raise UnreadableError(f"it is cut off or damaged, and lacks {lost:.3f} s of its sound", "cut_off")
        return frames

    def _is_intact(self) -> bool:
        return self._source.call(lambda: is_intact(self._source), ())

    def _decode_next(self) -> bool:
        block = next(self._blocks, None)
        if block is None:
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

        head = self._source.call(seek, _ERRORS)
        if head is None:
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


def seconds_in_packets(source: DecoderInput) -> float | None:
    """Add up the sound of the first audio stream without decoding it. Return None if FFmpeg cannot."""
    with suppress(UnreadableError):
        return source.call(lambda: _add_up_packets(source), _ERRORS) or None
    return None


def _add_up_packets(source: DecoderInput) -> float:
    with _open(source) as container:
        if not container.streams.audio:
            return 0
        stream = container.streams.audio[0]
        slack = _VORBIS_SLACK if stream.codec_context and stream.codec_context.name == "vorbis" else 0
        ticks = end = 0
        for packet in container.demux(stream):
            start = end if packet.pts is None else packet.pts
            if start - end > slack:
                end = start
            stop = start + (packet.duration or 0)
            ticks += stop - end
            end = stop
        return float(ticks * (stream.time_base or 0))


def _open(source: DecoderInput) -> InputContainer:
    source.seek(0)
    # With no protocol allowed, a playlist that is named like audio opens nothing else.
    container: InputContainer = av.open(source, "r", options={"protocol_whitelist": "none"}, **_ANY_TAGS)
    return container


def _covering(frames: Iterator[av.AudioFrame], samples: int) -> Iterator[av.AudioFrame]:
    """Yield the next frames, until they hold this many samples."""
    for frame in frames:
        yield frame
        samples -= frame.samples
        if samples <= 0:
            break

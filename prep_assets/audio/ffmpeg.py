"""Decoding by FFmpeg's libraries, for what libsndfile cannot read."""

from contextlib import ExitStack

import numpy as np

from prep_assets.audio.stream import SETTLING_S, Audio, Samples, Source, UnreadableError
from prep_assets.errors import needs_extra

with needs_extra("audio"):
    import av

_ERRORS = (av.FFmpegError, ValueError)


class FFmpeg(Audio):
    """MP4 and M4A give an exact length and exact positions. Other containers do not, and are decoded once, whole."""

    def __init__(self, source: Source, stack: ExitStack) -> None:
        self._source = source
        self._whole: Samples | None = None
        source.seek(0)
        with source.decoding(*_ERRORS):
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
        with self._source.decoding(*_ERRORS):
            self._container.seek(int((start - SETTLING_S * self.rate) / self._tick) + self._origin, stream=self._stream)
            for frame in self._container.decode(self._stream):
                if not frames:
                    first = position = round(((frame.pts or 0) - self._origin) * self._tick)
                frames.append(frame)
                if (position := position + frame.samples) >= stop:
                    break
            return self._joined(frames)[max(start - first, 0) : max(stop - first, 0)]

    def _joined(self, frames: list[av.AudioFrame]) -> Samples:
        convert, pieces = av.AudioResampler("flt"), [np.empty((0, self.channels), np.float32)]
        for frame in frames:
            if (frame.sample_rate, frame.layout.nb_channels) != (self.rate, self.channels):
                raise UnreadableError("its sample rate or channels change along the way")
            pieces += [each.to_ndarray().reshape(-1, self.channels) for each in convert.resample(frame)]  # type: ignore[misc]
        return np.concatenate(pieces)

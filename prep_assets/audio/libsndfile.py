"""Decoding by libsndfile, which is tried first. It refuses a file whose length it would get wrong."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np

from prep_assets.audio.gaps import TOLERANCE_S
from prep_assets.audio.source import DecoderInput, UnreadableError
from prep_assets.audio.stream import AudioStream, Samples
from prep_assets.errors import needs_extra

with needs_extra("audio"):
    import soundfile

_ERRORS = (soundfile.SoundFileError,)
_BLOCK_FRAMES = 1 << 22
"""Of mono. It is divided among more channels, so that their blocks take no more memory."""
_OGG_PAGE_FRAMES = 1 << 20
"""The most that one page of Vorbis can hold."""
_MP3_PADDING_S = 0.3
"""The most that a Xing header has a decoder leave out: four frames at the lowest rate."""


class Libsndfile(AudioStream):
    def __init__(self, source: DecoderInput, stack: ExitStack) -> None:
        self._source = source
        self._file, is_guess = source.call(partial(_open, source, stack), _ERRORS)
        self.rate, self.channels, self.frames = self._file.samplerate, self._file.channels, self._file.frames
        if is_guess or self.frames >= 1 << 62 or not self._file.seekable():  # As when it was written to a pipe.
            raise UnreadableError("its header gives no length")
        if self._misjudges_length():
            raise UnreadableError("its header gives another length than its packets have")

    def _misjudges_length(self) -> bool:
        """libsndfile closes the gaps in an Ogg file, and guesses the length of MP3 inside WAV from the first frame."""
        is_wrapped_mp3 = self._file.subtype == "MPEG_LAYER_III" and self._file.format != "MP3"
        if not (is_wrapped_mp3 or self._file.format == "OGG"):
            return False
        from prep_assets.audio.ffmpeg import seconds_in_packets  # Slow to import.

        position = self._source.tell()
        held = seconds_in_packets(self._source)
        self._source.seek(position)
        if held is None:
            return False
        least = self.seconds - TOLERANCE_S
        if held < least:  # Packets are only a hint. The decoders round differently, so none is changed without need.
            return sum(map(len, self.blocks(self.rate))) / self.rate < least
        return is_wrapped_mp3 and held > self.seconds + _MP3_PADDING_S

    def _decode_blocks(self, start: int, stop: int) -> Iterator[Samples]:
        frames = _BLOCK_FRAMES // self.channels
        for first in range(start, stop, frames):
            block = self._source.call(partial(self._block, first, min(first + frames, stop)), _ERRORS)
            yield block
            if len(block) < frames:
                break

    def _block(self, start: int, stop: int) -> Samples:
        is_pcm16 = self._file.subtype == "PCM_16"  # NumPy converts these faster than libsndfile does.
        first = self._seek_before(start)
        samples: Samples = self._file.read(stop - first, "int16" if is_pcm16 else "float32", always_2d=True)
        return samples * np.float32(2**-15) if is_pcm16 else samples[start - first :]

    def _seek_before(self, start: int) -> int:
        """Go to a position from which the samples at `start` come out as they do when the whole file is read."""
        if self._file.format == "MP3":  # A frame keeps some of its bits in those before it.
            start -= self.rate
        elif self._file.subtype == "VORBIS":  # libsndfile misses on a short way forward, and within the last page.
            self._file.seek(0)
            start = min(start, self.frames - _OGG_PAGE_FRAMES)
        return int(self._file.seek(max(start, 0)))


def _open(source: DecoderInput, stack: ExitStack) -> tuple[soundfile.SoundFile, bool]:
    """Return the open file, and whether its length is a guess, as that of an MP3 without a Xing header is."""
    head = source.read(64)
    source.seek(0)
    file = soundfile.SoundFile(source, "r")
    stack.callback(source.away_from_signals, file.close)  # Ctrl-C in the middle of `close` would free it twice.
    return file, file.format == "MP3" and b"Xing" not in head and b"Info" not in head

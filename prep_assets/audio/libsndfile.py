"""Decoding by libsndfile: WAV, FLAC, AIFF, Ogg, most MP3s and the like."""

from contextlib import ExitStack

import numpy as np

from prep_assets.audio.stream import Audio, Samples, Source, UnreadableError
from prep_assets.errors import needs_extra

with needs_extra("audio"):
    import soundfile

_BLOCK_FRAMES = 1 << 22
_OGG_PAGE_FRAMES = 1 << 20
"""The most that one page of Vorbis can hold."""


class Libsndfile(Audio):
    def __init__(self, source: Source, stack: ExitStack) -> None:
        self._source = source
        with source.decoding(soundfile.SoundFileError):
            self._file = stack.enter_context(soundfile.SoundFile(source, "r"))
            is_guess = self._file.format == "MP3" and not _counts_its_frames(source)
        self.rate, self.channels, self.frames = self._file.samplerate, self._file.channels, self._file.frames
        if is_guess or self.frames >= 1 << 62 or not self._file.seekable():  # As when it was written to a pipe.
            raise UnreadableError("its header gives no length")

    def _decode(self, start: int, stop: int) -> Samples:
        blocks = []  # So that memory follows what the file holds, not what its header claims.
        with self._source.decoding(soundfile.SoundFileError):
            for first in range(start, stop, _BLOCK_FRAMES):
                blocks.append(self._block(first, min(first + _BLOCK_FRAMES, stop)))
                if len(blocks[-1]) < _BLOCK_FRAMES:
                    break
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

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


def _counts_its_frames(mp3: Source) -> bool:
    """Whether the first frame is a Xing header. Without one, libsndfile guesses the length and reads no further."""
    position = mp3.tell()
    mp3.seek(0)
    tag = mp3.read(10)
    tag_bytes = 10 + sum(byte << 7 * n for n, byte in enumerate(tag[:5:-1])) if tag.startswith(b"ID3") else 0
    mp3.seek(tag_bytes)
    frame = mp3.read(64)
    mp3.seek(position)
    return b"Xing" in frame or b"Info" in frame

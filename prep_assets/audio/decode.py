"""Reads any range of samples from an audio file, on disk or S3, in this process."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import BinaryIO

from prep_assets.audio.containers import find_recordings, misnamed_format
from prep_assets.audio.libsndfile import Libsndfile
from prep_assets.audio.source import AudioFile, DecoderInput, Recording, UnreadableError
from prep_assets.audio.stream import AudioStream, Samples
from prep_assets.backends import Location

__all__ = ["AudioStream", "Samples", "UnreadableError", "audio_in", "open_audio"]


@contextmanager
def open_audio(location: Location, version: str | None = None, *, stream: int = 0) -> Iterator[AudioStream]:
    """Open one audio stream of a file. Its format is told by its bytes, and files joined end to end are read as one.

    Only a fault of the data raises `UnreadableError`, here or on reading.
    """
    with location.open(version) as opened, audio_in(opened, location, stream) as audio:
        yield audio


@contextmanager
def audio_in(opened: BinaryIO, location: Location, stream: int = 0) -> Iterator[AudioStream]:
    """Open the audio in a seekable file, as `open_audio` does. `location` only names it."""
    file = AudioFile(opened, location)
    misnamed = misnamed_format(file, str(location))
    openers = [partial(_open_recording, file, recording, stream) for recording in find_recordings(file)]
    with ExitStack() as stack:
        audio: AudioStream = _Joined(list(openers)) if len(openers) > 1 else stack.enter_context(openers[0]())
        audio.misnamed_format = misnamed
        yield audio


@contextmanager
def _open_recording(file: AudioFile, recording: Recording, stream: int) -> Iterator[AudioStream]:
    with ExitStack() as stack:
        source = DecoderInput(file, recording)
        audio: AudioStream | None = None
        if recording.has_length and not stream:
            with suppress(UnreadableError):
                audio = Libsndfile(source, stack)
        if audio is None:
            from prep_assets.audio.ffmpeg import FFmpeg  # Slow to import.

            audio = FFmpeg(source, stack, stream)
        yield audio


class _Joined(AudioStream):
    """Recordings that follow each other in one file. Only one is open at a time, since there may be thousands."""

    def __init__(self, openers: list[Callable[[], AbstractContextManager[AudioStream]]]) -> None:
        self._openers, self._lengths = openers, list[int]()
        for opener in openers:
            with opener() as audio:
                if not self._lengths:
                    self.rate, self.channels, self.streams = audio.rate, audio.channels, audio.streams
                elif (audio.rate, audio.channels) != (self.rate, self.channels):
                    raise UnreadableError(
                        f"it joins a recording of {self.channels} channel(s) at {self.rate} Hz to one of "
                        f"{audio.channels} at {audio.rate} Hz"
                    )
                self._lengths.append(audio.frames)
        self.frames = sum(self._lengths)

    def _decode_blocks(self, start: int, stop: int) -> Iterator[Samples]:
        for opener, length in zip(self._openers, self._lengths, strict=True):
            position, end = max(start, 0), min(stop, length)
            if position < end:
                with opener() as audio:
                    for block in audio._decode_blocks(position, end):
                        yield block
                        position += len(block)
                if position < end:  # It ended early, so the next recording would be out of place.
                    return
            start, stop = start - length, stop - length

"""A song's open audio files, and the arrays that a chunk of them becomes."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets.audio.decode import AudioStream, Samples, UnreadableError
from prep_assets.audio.spectrum import spectrogram
from prep_assets.kinds.stems import packed
from prep_assets.kinds.stems.chunks import Chunking
from prep_assets.kinds.stems.options import StemsSettings
from prep_assets.kinds.stems.songs import Song
from prep_assets.kinds.stems.spectrograms import quantise
from prep_assets.kinds.uidwise import Drop, Piece, Segment

_EXCERPT_S = 2
_TOLERANCE_S = 0.1
"""How far a manifest's duration may be from the header's before it is worth a note."""


class Track(NamedTuple):
    name: str
    """For messages."""
    sources: list[tuple[str, AudioStream]]
    """The path and audio of each file or stream, whose sum it is."""


def open_tracks(song: Song, names: Sequence[str], open_stream: Callable[[str, int], AudioStream]) -> list[Track]:
    """Open each stream once, and return the mix and the stems. An `UnreadableError` names the file."""

    @cache
    def source(path: str, stream: int) -> tuple[str, AudioStream]:
        try:
            audio = open_stream(path, stream)
        except UnreadableError as error:
            raise UnreadableError(f"{path} cannot be read as audio: {error}") from error
        if packed.is_packed(path) and audio.streams != len(packed.TRACKS):
            expected = ", ".join(packed.TRACKS)
            raise UnreadableError(f"{path} has {audio.streams} audio stream(s), and needs five: {expected}")
        if not audio.frames:
            raise UnreadableError(f"{path} is empty: it has no samples")
        return path, audio

    def track(name: str, path: str) -> Track:
        if packed.is_packed(path):
            return Track(f"{path} ({name})", [source(path, stream) for stream in packed.streams_of(name)])
        return Track(path, [source(path, 0)])

    mix = track(packed.TRACKS[0], song.paths[0]) if song.paths[0] else None
    stems = list(map(track, names[1:], song.paths[1:]))
    summed = dict.fromkeys(source for stem in stems for source in stem.sources)
    return [mix or Track("the sum of the stems", list(summed)), *stems]


class Tracks:
    """One song's tracks, whose files are open."""

    def __init__(self, song: Song, tracks: list[Track], settings: StemsSettings) -> None:
        self.song, self._tracks, self._settings = song, tracks, settings
        self._files = list(dict.fromkeys(source for track in tracks for source in track.sources))
        self._chunking = Chunking(settings, song.split)
        self._mix_seconds = min(file.seconds for _, file in tracks[0].sources)
        self.duration = song.duration or self._mix_seconds

    def metadata(self) -> dict[str, Any]:
        sources = [
            {"path": path, "seconds": file.seconds, "sample_rate": file.rate, "channels": file.channels}
            for path, file in self._files
        ]
        return {"split": self.song.split, "duration": self.duration, "sources": sources}

    def notes(self) -> dict[str, str]:
        notes, rate, channels = dict[str, str](), self._settings.sample_rate, self._settings.n_channels
        for path, file in self._files:
            notes |= file.notes(path)
            if file.channels != channels:
                notes["channels_converted"] = f"{path} has {file.channels} channel(s), and was given {channels}"
            if file.rate != rate:
                notes["resampled"] = f"{path} is at {file.rate} Hz, and was resampled to {rate}"
        lengths = dict.fromkeys((path, file.frames_at(rate)) for path, file in self._files)
        tolerance = 1 if "resampled" in notes else 0
        if max(length for _, length in lengths) - min(length for _, length in lengths) > tolerance:
            summary = ", ".join(f"{path} {length / rate:.3f} s" for path, length in lengths)
            notes["unequal_lengths"] = f"its tracks differ in length, so chunks end with the shortest: {summary}"
        if not self.song.paths[0]:
            notes["mix_summed"] = "it has no mix, so its stems were summed"
        seconds = self._mix_seconds
        if abs(self.duration - seconds) > _TOLERANCE_S:
            notes["wrong_duration"] = f"the manifest's duration is {self.duration:g} s, and the mix lasts {seconds:g} s"
        return notes

    def excerpt(self) -> NDArray[np.float32] | None:
        """Return the middle of every track, which identifies a copy of the song however its split cuts it."""
        try:
            middles = [
                file.read(max((file.frames - _EXCERPT_S * file.rate) // 2, 0), _EXCERPT_S * file.rate).ravel()
                for _, file in self._files
            ]
        except UnreadableError:
            return None
        excerpt = np.concatenate(middles)
        return excerpt if excerpt.any() else None  # Silence is no sign of a copy.

    def cut(self) -> list[Segment | Drop]:
        shortest = min(file.frames_at(self._settings.sample_rate) for _, file in self._files)
        return list(self._chunking.cut(self.duration, shortest))

    def piece(self, segment: Segment) -> Piece | Drop:
        """Return a chunk's spectrograms. Each track is quantised before all are cut to the shortest."""
        settings, frames = self._settings, self._chunking.frames(segment.stop - segment.start)
        shape = (frames, len(self.song.paths), settings.F, settings.n_channels)
        stored = np.empty(shape, np.uint8 if settings.convert_to_uint else np.float32)
        decibels = np.empty((1, len(self.song.paths), 2), np.float32)

        @cache  # A stem that is summed is also a track of its own.
        def read(file: AudioStream) -> Samples:
            return file.read(segment.start, self._chunking.samples, settings.sample_rate)[:, : settings.n_channels]

        for number, track in enumerate(self._tracks):
            where = f"{track.name}, from {segment.start / settings.sample_rate:.3f} s,"
            try:
                found: NDArray[Any] = self._spectrogram([read(file) for _, file in track.sources])
            except UnreadableError as error:
                return Drop("unreadable", f"{where} cannot be decoded: {error}", segment=segment)
            if len(found) < frames:
                return Drop("unreadable", f"{where} ends before its header says it does", segment=segment)
            if not np.isfinite(found.max()):
                return Drop("bad_value", f"{where} has samples that are NaN or infinite", segment=segment)
            if settings.convert_to_uint:
                found, decibels[0, number, 0], decibels[0, number, 1] = quantise(found)
            stored[:, number] = found[:frames]
        arrays: dict[str, NDArray[Any]] = {"decibels": decibels} if settings.convert_to_uint else {}
        return Piece({"spectrograms": stored, **arrays}, [(segment, 0, frames)])

    def _spectrogram(self, sources: list[Samples]) -> NDArray[np.float32]:
        """Transform the sum of some samples. It is not clipped, and ends with the shortest."""
        settings, length = self._settings, min(map(len, sources))
        with np.errstate(invalid="ignore", over="ignore"):
            if len(sources) > 1:
                sources = [reduce(np.add, (self._with_all_channels(each[:length]) for each in sources))]
            found = spectrogram(sources[0], settings.frame_length, settings.frame_step, settings.F)
        return self._with_all_channels(found)

    def _with_all_channels(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        channels = self._settings.n_channels
        return values if values.shape[-1] == channels else values.take(range(channels), axis=-1, mode="wrap")

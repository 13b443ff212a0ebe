"""A song's open audio files, and the arrays that a chunk of them becomes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.audio.decibels import quantise
from prep_assets.audio.decode import Audio, UnreadableError
from prep_assets.audio.spectrum import spectrogram
from prep_assets.kinds.stems.chunks import Chunking
from prep_assets.kinds.stems.options import StemsSettings
from prep_assets.kinds.stems.songs import Song
from prep_assets.kinds.uidwise import Drop, Piece, Segment

_EXCERPT_S = 2
_TOLERANCE_S = 0.1
"""How far a manifest's duration may be from the header's before it is worth telling."""


class Tracks:
    def __init__(self, song: Song, files: list[Audio], settings: StemsSettings) -> None:
        self.song, self._files, self._settings = song, dict(zip(song.paths, files, strict=True)), settings
        self._chunking = Chunking(settings, song.split)
        self.duration = song.duration or files[0].seconds

    def facts(self) -> dict[str, Any]:
        sources = [
            {"path": path, "seconds": file.seconds, "sample_rate": file.rate, "channels": file.channels}
            for path, file in self._files.items()
        ]
        return {"split": self.song.split, "duration": self.duration, "sources": sources}

    def notes(self) -> dict[str, str]:
        notes, rate, channels = {}, self._settings.sample_rate, self._settings.n_channels
        for path, file in self._files.items():
            if file.channels != channels:
                notes["channels_converted"] = f"{path} has {file.channels} channel(s), and was given {channels}"
            if file.rate != rate:
                notes["resampled"] = f"{path} is at {file.rate} Hz, and was resampled to {rate}"
        lengths = {path: file.frames_at(rate) for path, file in self._files.items()}
        if max(lengths.values()) - min(lengths.values()) > ("resampled" in notes):
            told = ", ".join(f"{path} {length / rate:.3f} s" for path, length in lengths.items())
            notes["unequal_lengths"] = f"its tracks differ in length, so chunks end with the shortest: {told}"
        if abs(self.duration - (seconds := self._files[self.song.paths[0]].seconds)) > _TOLERANCE_S:
            notes["wrong_duration"] = f"the manifest's duration is {self.duration:g} s, and the mix lasts {seconds:g} s"
        return notes

    def excerpt(self) -> NDArray[np.float32] | None:
        """The middle of every track, by which a copy of the song is known though its split cuts it elsewhere."""
        try:
            middles = [
                file.read(max((file.frames - _EXCERPT_S * file.rate) // 2, 0), _EXCERPT_S * file.rate).ravel()
                for file in self._files.values()
            ]
        except UnreadableError:
            return None
        return np.concatenate(middles) if middles[0].any() else None  # Silence is no sign of a copy.

    def cut(self) -> list[Segment | Drop]:
        shortest = min(file.frames_at(self._settings.sample_rate) for file in self._files.values())
        return list(self._chunking.cut(self.duration, shortest))

    def piece(self, segment: Segment) -> Piece | Drop:
        """Each track gets its range of decibels before all are cut to the shortest."""
        settings, frames = self._settings, self._chunking.frames(segment.stop - segment.start)
        shape = (frames, len(self.song.paths), settings.F, settings.n_channels)
        stored = np.empty(shape, np.uint8 if settings.convert_to_uint else np.float32)
        decibels = np.empty((1, len(self.song.paths), 2), np.float32)
        for number, path in enumerate(self.song.paths):
            where = f"{path}, from {segment.start / settings.sample_rate:.3f} s,"
            try:
                found: NDArray[Any] = self._spectrogram(self._files[path], segment.start)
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

    def _spectrogram(self, file: Audio, start: int) -> NDArray[np.float32]:
        settings = self._settings
        samples = file.read(start, self._chunking.samples, settings.sample_rate)[:, : settings.n_channels]
        with np.errstate(invalid="ignore", over="ignore"):
            found = spectrogram(samples, settings.frame_length, settings.frame_step, settings.F)
        if file.channels < settings.n_channels:
            return found.take(range(settings.n_channels), axis=2, mode="wrap")
        return found

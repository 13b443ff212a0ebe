"""Reads the files of a manifest entry: the tokens and the speaker of each turn."""

import posixpath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets.inputs.npz import BadArrayError
from prep_assets.kinds.base import Part, Record
from prep_assets.kinds.tts.embedder import Embedder
from prep_assets.kinds.tts.manifest import key_of, stem_of
from prep_assets.kinds.tts.options import ACOUSTIC_FOLDERS, SEMANTIC_FOLDER, TtsOptions
from prep_assets.kinds.tts.source import Source
from prep_assets.kinds.tts.turns import Named, UnusableError, frames_of, join, seconds_of, speaker_of
from prep_assets.storage import Entry

INLINE_CODES = ("quantization", "quantization_2")
"""The fields that hold each turn's acoustic tokens, for `vocoder_type: NATIVE`."""


class Clip(NamedTuple):
    record: Record
    tokens: NDArray[Any]
    """With markers, and not yet cut to `max_length`."""
    speakers: list[NDArray[np.float32]]
    seconds: float
    sources: list[str]


class ClipReader:
    def __init__(self, source: Source, options: TtsOptions, part: Part, embedder: Embedder | None) -> None:
        self._source, self._options, self._part, self._embedder = source, options, part, embedder

    def read(self, record: Record) -> Clip:
        """Raises `UnusableError` for an entry that must be dropped."""
        options, fields = self._options, record.fields
        beside, key = posixpath.dirname(record.manifest), key_of(record.manifest, record.uid)
        stem = stem_of(key)
        audio_by_stem = {stem: f"{stem}_1.wav" if "name_2" in fields else key}
        if "text_2" in fields:
            audio_by_stem[f"{stem}_2"] = f"{stem}_2.wav"
        turns, speakers, sources = [], [], []
        for (turn, audio), inline in zip(audio_by_stem.items(), INLINE_CODES, strict=False):
            semantic = self._array(posixpath.join(beside, SEMANTIC_FOLDER, f"{turn}.npy"))
            if folder := ACOUSTIC_FOLDERS.get(options.vocoder_type):
                acoustic = self._array(posixpath.join(beside, folder, f"{turn}.npy"))
            else:
                acoustic = _inline(fields, inline)
            turns.append(frames_of(semantic, acoustic, self._part.info["codebooks"], options))
            sources += [semantic.name, acoustic.name]
            if options.has_speakers:
                vector = self._speaker(beside, turn, audio)
                speakers.append(speaker_of(vector, options.speaker_size))
                sources.append(vector.name)
        given = fields.get("duration")
        seconds = sum(map(len, turns)) / options.frame_rate if given in (None, "") else seconds_of(given)
        return Clip(record, join(turns, options.turn_markers), speakers, seconds, sources)

    def _speaker(self, beside: str, turn: str, audio: str) -> Named:
        if self._embedder is None:
            return self._array(f"{self._part.info['vectors'][beside]}/{turn}.npy")
        name = posixpath.join(beside, "audios", audio)
        return self._embedder.embed(name, self._source.at(name), self._entry(name).version)

    def _array(self, name: str) -> Named:
        try:
            return Named(name, self._source.array(name, self._entry(name)))
        except BadArrayError as error:
            raise UnusableError("unreadable", f"{name} cannot be read: {error}") from error

    def _entry(self, name: str) -> Entry:
        if name not in self._part.inputs:
            raise UnusableError("missing_file", f"{name} does not exist")
        return self._part.inputs[name]


def _inline(fields: dict[str, Any], field: str) -> Named:
    if fields.get(field) is None:
        raise UnusableError("bad_value", f"it has no `{field}`, which `vocoder_type: NATIVE` reads")
    try:
        return Named(f"`{field}`", np.array(fields[field]))
    except ValueError as error:
        raise UnusableError("bad_shape", f"the codebooks of `{field}` differ in length") from error

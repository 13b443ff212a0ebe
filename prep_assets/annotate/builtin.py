"""The steps that come with the package: the codec, measuring, and the `tts` kind's speaker embedder."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from prep_assets.annotate.step import WHOLE, BatchedStep, Prepared, Results, Row, SourceFile, Step
from prep_assets.audio.names import extension
from prep_assets.audio.source import UnreadableError
from prep_assets.codecs import CodecOptions, CodecSpec, codec_device, load_codec
from prep_assets.errors import UnexpectedError
from prep_assets.inputs.settings import import_object
from prep_assets.store.encodings import Encoding
from prep_assets.store.hashing import digest

if TYPE_CHECKING:
    from prep_assets.annotate.sound import Decoding
    from prep_assets.audio.stream import Samples

_EMBEDDED_PEAK = 0.95


@dataclass(frozen=True)
class Encode(BatchedStep):
    """Gives the tokens of the whole recording, from the mean of its channels. Rows are cut from those."""

    options: CodecOptions
    """With the revision of `spec`, so that no other's tokens are stored under its identity."""
    spec: CodecSpec
    folder: Path
    """The project's."""

    name = "codec"
    version = 1
    """Raise this when the same bytes would give other tokens or drops. Every file is then encoded again."""

    @property
    def identity(self) -> dict[str, Any]:
        return {**self.spec.identity, "version": self.version}

    @property
    def is_batched(self) -> bool:
        return codec_device(self.options) != "cpu"

    def run(self, sound: Decoding, rows: Sequence[Row]) -> list[Encoding]:
        return [Encoding(load_codec(self.options, self.folder).encode(self._signal(sound)))]

    def prepare(self, sound: Decoding) -> Prepared:
        signal = np.concatenate(list(self._signal(sound)))
        return Prepared(signal, signal.nbytes)

    def run_batch(self, values: Sequence[Any]) -> list[Encoding]:
        return [Encoding(tokens) for tokens in load_codec(self.options, self.folder).encode_batch(values)]

    def _signal(self, sound: Decoding) -> Iterator[Samples]:
        import soxr  # Planning does without the `audio` extra.

        rate, frames = self.spec.sample_rate, 0
        resampler = soxr.ResampleStream(sound.rate, rate, 1, quality="HQ")
        for block in sound.blocks:
            frames += len(block)
            mono = block.mean(axis=1)
            yield mono if rate == sound.rate else resampler.resample_chunk(mono)
        if frames * rate < sound.rate:
            raise UnreadableError("it has no samples", "empty")
        if rate != sound.rate:
            yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


@dataclass(frozen=True)
class Measure(Step):
    """Gives the measured fields of the whole recording, and of each stretch that has any samples."""

    name = "measure"
    version = 1
    """Raise this when the same bytes would give other fields. Every file is then measured again, and none encoded."""

    @property
    def identity(self) -> dict[str, Any]:
        return {"step": self.name, "version": self.version}

    def rows(self, source: SourceFile, earlier: Results) -> list[Row]:
        return [Row(stretch) for stretch in dict.fromkeys([WHOLE, *source.stretches])]

    def run(self, sound: Decoding, rows: Sequence[Row]) -> list[Encoding]:
        from prep_assets.audio.measure import Meter

        meters = defaultdict[int, Meter](lambda: Meter(sound.rate, sound.channels))
        measured = {}
        for number, samples, is_last in sound.excerpts([row.stretch for row in rows]):
            meters[number].add(samples)
            if is_last:
                measured[number] = meters.pop(number).finish()
        measured |= {number: meter.finish() for number, meter in meters.items()}
        own = {
            "source_seconds": sound.frames / sound.rate,
            "source_rate": sound.rate,
            "source_channels": sound.channels,
        }
        return [
            Encoding(fields=(own if row.stretch == WHOLE else {}) | measured.get(number, {}))
            for number, row in enumerate(rows)
        ]


@dataclass(frozen=True)
class EmbedSpeaker(Step):
    """Gives what the user's `function(samples, sample_rate)` returns for each stretch."""

    function: str
    sample_rate: int
    folder: Path
    """The project's, where the function's module may lie."""

    name = "speaker_embedder"
    has_version = False

    @property
    def identity(self) -> dict[str, Any]:
        return {"step": self.name, "function": self.function, "code": self._code, "sample_rate": self.sample_rate}

    @cached_property
    def _code(self) -> str:
        """A hash of the function's module, so that no vector from before an edit is used. This imports nothing."""
        spec, places = None, [*sys.path, str(self.folder)]
        for name in self.function.partition(":")[0].split("."):
            spec = PathFinder.find_spec(name, places)
            places = list(spec.submodule_search_locations or ()) if spec else []
        return digest(Path(spec.origin).read_bytes()) if spec and spec.origin and spec.has_location else ""

    def rows(self, source: SourceFile, earlier: Results) -> list[Row]:
        # The result says whether the file holds another format than its extension does.
        return [Row(stretch, {"extension": extension(source.name)}) for stretch in source.stretches]

    def run(self, sound: Decoding, rows: Sequence[Row]) -> list[Encoding]:
        if sound.rate != self.sample_rate:
            return [
                Encoding(drop=("bad_value", f"is at {sound.rate} Hz, and `sample_rate` is {self.sample_rate}"))
            ] * len(rows)
        heard, vectors = defaultdict[int, list["Samples"]](list), {}
        for number, samples, is_last in sound.excerpts([row.stretch for row in rows]):
            heard[number].append(samples.mean(axis=1))
            if is_last:
                vectors[number] = self._embed(heard.pop(number), sound)
        return [vectors.get(number) or self._embed(heard[number], sound) for number in range(len(rows))]

    def _embed(self, blocks: list[Samples], sound: Decoding) -> Encoding:
        if not sum(map(len, blocks)):
            return Encoding(drop=("too_short", "has no samples"))
        samples = np.concatenate(blocks)
        samples *= _EMBEDDED_PEAK / (np.abs(samples).max() or 1)
        function = import_object(self.function, self.folder)
        try:
            vector = np.asarray(function(samples, sound.rate))
        except Exception as error:
            cause = f"{self.function} raised {error!r} on {sound.name}"
            raise UnexpectedError(f"{cause}. Correct it, and build again.") from error
        if vector.dtype.kind not in "iuf":
            return Encoding(drop=("bad_type", f"gives a speaker vector of {vector.dtype}, not numbers"))
        return Encoding(vector, {"misnamed_format": sound.misnamed_format})

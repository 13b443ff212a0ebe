"""The steps that come with the package: the codec, measuring, and the `tts` kind's speaker embedder."""

from __future__ import annotations

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from prep_assets.annotate.channels import IN_PLACE_OF_MIX, all_of, channels_to_encode, lacking, narrowed
from prep_assets.annotate.step import WHOLE, BatchedStep, Prepared, Results, Row, SourceFile, Step
from prep_assets.audio.names import extension
from prep_assets.audio.source import UnreadableError
from prep_assets.backends.local import TEMPORARY_PREFIX
from prep_assets.codecs import CodecOptions, CodecSpec, codec_device, load_codec
from prep_assets.codecs.spec import Tokens
from prep_assets.errors import UnexpectedError
from prep_assets.inputs.settings import import_object
from prep_assets.records.record import Stretch
from prep_assets.store.encodings import Encoding
from prep_assets.store.hashing import digest

if TYPE_CHECKING:
    from prep_assets.annotate.sound import Decoding
    from prep_assets.audio.measure import Meter
    from prep_assets.audio.stream import Samples

HAS_TAGS = "has_tags"
"""The field of a measured whole recording that says whether its file has embedded tags. Their words are not kept."""

_EMBEDDED_PEAK = 0.95
_SPOOL_BYTES = 8 << 20


@dataclass(frozen=True)
class Encode(BatchedStep):
    """Gives the tokens of the whole recording, from the mean of its channels. Rows are cut from those.

    A stereo codec takes two channels as the left and the right side. Of any other number, both sides get the mean.
    """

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
        return {**self.spec.identity, **self.options.identity, "version": self.version}

    @property
    def is_batched(self) -> bool:
        return codec_device(self.options) != "cpu"

    def run(self, sound: Decoding, rows: Sequence[Row]) -> list[Encoding]:
        (row,) = rows
        codec = load_codec(self.options, self.folder)
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES, prefix=TEMPORARY_PREFIX) as right:
            sides = [codec.encode(_left_side(self._sides(sound, row), right))]
            if right.tell():
                right.seek(0)
                chunks = iter(partial(right.read, _SPOOL_BYTES), b"")
                sides.append(codec.encode(np.frombuffer(chunk, np.float32) for chunk in chunks))
        return [self._side_by_side(sides)]

    def prepare(self, sound: Decoding, row: Row) -> Prepared:
        samples = np.concatenate(list(self._sides(sound, row)))
        return Prepared(list(np.ascontiguousarray(samples.T)), samples.nbytes)

    def run_batch(self, values: Sequence[Any]) -> list[Encoding]:
        signals = [signal for sides in values for signal in sides]
        tokens = iter(load_codec(self.options, self.folder).encode_batch(signals))
        return [self._side_by_side([next(tokens) for _ in sides]) for sides in values]

    def _side_by_side(self, sides: list[Tokens]) -> Encoding:
        return Encoding(np.hstack(sides * (self.options.channels // len(sides))))

    def _sides(self, sound: Decoding, row: Row) -> Iterator[Samples]:
        """Yield blocks at the codec's rate, with a column for each signal to encode."""
        import soxr  # Planning does without the `audio` extra.

        is_pair = self.options.channels == 2 == (len(row.stretch.channels) or sound.channels)
        rate, count = self.spec.sample_rate, 2 if is_pair else 1
        resampler = soxr.ResampleStream(sound.rate, rate, count, quality="HQ")
        for _, samples, _ in sound.excerpts([row.stretch]):
            sides = np.ascontiguousarray(samples) if is_pair else samples.mean(axis=1, keepdims=True)
            yield sides if rate == sound.rate else resampler.resample_chunk(sides)
        if sound.frames * rate < sound.rate:
            raise UnreadableError("it has no samples", "empty")
        if rate != sound.rate:
            yield resampler.resample_chunk(np.empty((0, count), np.float32), last=True)


def _left_side(blocks: Iterable[Samples], right: IO[bytes]) -> Iterator[Samples]:
    """Yield the first column of blocks. Any second one is put aside in `right`, since a model takes one at a time."""
    for block in blocks:
        right.write(block[:, 1:].tobytes())
        yield np.ascontiguousarray(block[:, 0])


@dataclass(frozen=True)
class EncodeChannels(Encode):
    """Gives the tokens of each choice of channels that rows need in place of all. Most recordings have none."""

    reads = ("measure",)

    def row_groups(self, source: SourceFile, earlier: Results) -> list[list[Row]]:
        measured = earlier[Measure.name]
        if measured[WHOLE].drop:
            return []
        count = measured[WHOLE].fields["source_channels"]
        choices = {channels_to_encode(stretch, measured, self.options.channels) for stretch in measured}
        return [[Row(all_of(channels))] for channels in sorted(choices) if channels and not lacking(channels, count)]


@dataclass(frozen=True)
class Measure(Step):
    """Gives the measured fields of the whole recording, and of each stretch that has any samples in its channels."""

    name = "measure"
    version = 3
    """Raise this when the same bytes would give other fields. Every file is then measured again, and none encoded."""

    @property
    def identity(self) -> dict[str, Any]:
        return {"step": self.name, "version": self.version}

    def rows(self, source: SourceFile, earlier: Results) -> list[Row]:
        return [Row(stretch) for stretch in dict.fromkeys([WHOLE, *source.stretches])]

    def run(self, sound: Decoding, rows: Sequence[Row]) -> list[Encoding]:
        from prep_assets.audio.measure import Meter

        asked = [row.stretch._replace(channels=narrowed(row.stretch.channels, sound.channels)) for row in rows]
        stretches = [each for each in dict.fromkeys(asked) if not lacking(each.channels, sound.channels)]
        meters, measured = dict[Stretch, Meter](), {}
        for number, samples, is_last in sound.excerpts(stretches):
            stretch = stretches[number]
            if stretch not in meters:
                meters[stretch] = Meter(sound.rate, samples.shape[1])
            meters[stretch].add(samples)
            if is_last:
                measured[stretch] = _fields_of(stretch, meters.pop(stretch))
        measured |= {stretch: _fields_of(stretch, meter) for stretch, meter in meters.items()}
        own = {
            "source_seconds": sound.frames / sound.rate,
            "source_rate": sound.rate,
            "source_channels": sound.channels,
            HAS_TAGS: sound.has_tags,
        }
        return [
            Encoding(fields=(own if row.stretch == WHOLE else {}) | measured.get(stretch, {}))
            for row, stretch in zip(rows, asked, strict=True)
        ]


def _fields_of(stretch: Stretch, meter: Meter) -> dict[str, Any]:
    fields = meter.finish()
    loudest = meter.in_place_of_mix
    if loudest is not None:
        fields[IN_PLACE_OF_MIX] = stretch.channels[loudest] if stretch.channels else loudest
    return fields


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

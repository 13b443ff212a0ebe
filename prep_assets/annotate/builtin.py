"""The steps that need no entry in `annotate`: the codec, measuring, and the `tts` kind's speaker embedder."""

from __future__ import annotations

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.machinery import PathFinder
from itertools import pairwise
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from prep_assets.annotate.channels import IN_PLACE_OF_MIX, all_of, channels_to_encode, lacking, narrowed
from prep_assets.annotate.labels import cuts_in
from prep_assets.annotate.step import WHOLE, Clip, PiecewiseStep, Results, Row, SourceFile, Step
from prep_assets.audio.names import extension
from prep_assets.audio.source import UnreadableError
from prep_assets.backends import concurrently
from prep_assets.backends.local import TEMPORARY_PREFIX
from prep_assets.codecs import CodecOptions, CodecSpec, codec_device, load_codec
from prep_assets.codecs.spec import Tokens
from prep_assets.errors import UnexpectedError
from prep_assets.inputs.settings import import_object
from prep_assets.models.devices import CPU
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
_PIECE_S, _CONTEXTS_IN_A_PIECE = 300, 8


@dataclass(frozen=True)
class Encode(PiecewiseStep):
    """Gives the tokens of the whole recording, from the mean of its channels. Rows are cut from those.

    A stereo codec takes two channels as the left and the right side. Of any other number, both sides get the mean.
    """

    options: CodecOptions
    """With the revision of `spec`, so that no other's tokens are stored under its identity."""
    spec: CodecSpec
    folder: Path
    """The project's."""
    in_pieces: bool = False
    """Whether workers share a long recording, which costs a spool and some context. On a GPU they always do."""

    name = "codec"
    version = 1
    """Raise this when the same bytes would give other tokens or drops. Every file is then encoded again."""

    @property
    def identity(self) -> dict[str, Any]:
        return {**self.spec.identity, **self.options.identity, "version": self.version}

    @property
    def device(self) -> str:
        return codec_device(self.options)

    def listens_to(self, seconds: float) -> bool:
        is_long = self.in_pieces and len(self.pieces([Row()], seconds)) > 1
        return seconds * self.spec.sample_rate < 1 or (self.device == CPU and not is_long)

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

    def pieces(self, rows: Sequence[Row], seconds: float) -> Sequence[Row]:
        """Divide a long recording, if the model's tokens depend only on the sound near to them."""
        context, rate_hz = self.spec.context_frames, self.spec.rate_hz
        size = max(round(_PIECE_S * rate_hz), _CONTEXTS_IN_A_PIECE * (context or 0))
        count = round(seconds * rate_hz / size)
        if context is None or count < 2:
            return rows
        bounds = [*(number * size / rate_hz for number in range(count)), None]
        return [Row(Stretch(start or 0.0, end, rows[0].stretch.channels)) for start, end in pairwise(bounds)]

    def hear(self, clips: Sequence[Clip], device: str) -> Iterator[Encoding]:
        if len(clips) == 1 and clips[0].row.stretch[:2] == WHOLE[:2]:  # It may be too long to hold.
            placed = replace(self, options=self.options.model_copy(update={"device": device}))
            yield from placed.run(clips[0].spool.decoding(), [clips[0].row])
            return
        codec = load_codec(self.options.model_copy(update={"device": device}), self.folder)
        signals = concurrently(self._signals, clips, when=len(clips) > 1)
        tokens = iter(codec.encode_batch([signal for sides in signals for signal in sides]))
        for clip, sides in zip(clips, signals, strict=True):
            start, stop, _ = self._frames_of(clip.row.stretch)
            yield self._side_by_side([next(tokens)[start:stop] for _ in sides])

    def combine(self, row: Row, pieces: Sequence[Encoding], seconds: float) -> Encoding:
        return Encoding(np.concatenate([piece.array for piece in pieces]))

    def _frames_of(self, piece: Stretch) -> tuple[int, int | None, Stretch]:
        """Return where a piece starts and stops among the frames that are encoded for it, and the stretch of those."""
        context, rate_hz = self.spec.context_frames or 0, self.spec.rate_hz
        first = max(round(piece.start * rate_hz) - context, 0)
        start = round(piece.start * rate_hz) - first
        if piece.end is None:
            return start, None, piece._replace(start=first / rate_hz)
        stop = round(piece.end * rate_hz)
        return start, stop - first, Stretch(first / rate_hz, (stop + context) / rate_hz, piece.channels)

    def _signals(self, clip: Clip) -> list[Samples]:
        spool, stretch = clip.spool, self._frames_of(clip.row.stretch)[2]
        if clip.row.stretch[:2] == WHOLE[:2]:
            samples = np.concatenate(list(self._sides(spool.decoding(), clip.row)))
        else:
            samples = spool.read(stretch, self.spec.sample_rate, is_mixed=not self._is_pair(stretch, spool.channels))
        return list(np.ascontiguousarray(samples.T))

    def _is_pair(self, stretch: Stretch, channels: int) -> bool:
        return self.options.channels == 2 == (len(stretch.channels) or channels)

    def _side_by_side(self, sides: list[Tokens]) -> Encoding:
        return Encoding(np.hstack(sides * (self.options.channels // len(sides))))

    def _sides(self, sound: Decoding, row: Row) -> Iterator[Samples]:
        """Yield blocks at the codec's rate, with a column for each signal to encode."""
        import soxr  # Planning does without the `audio` extra.

        is_pair = self._is_pair(row.stretch, sound.channels)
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
    """Gives further tokens for rows that are made of only some channels. Most recordings have no such rows."""

    reads = ("measure",)
    cost = 0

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
    cost = 0.03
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


@dataclass(frozen=True)
class MeasureCuts(Measure):
    """Measures the stretches that the steps of `annotate` have cut."""

    cutters: tuple[str, ...]

    @property
    def reads(self) -> tuple[str, ...]:
        return self.cutters

    def row_groups(self, source: SourceFile, earlier: Results) -> list[list[Row]]:
        rows = [Row(label.stretch) for label in cuts_in(earlier) or () if not label.drop]
        return [rows] if rows else []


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

"""The four steps that come with the package. Their models and rules are in `prep_assets.speech`."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
from msgspec.structs import replace

from prep_assets.annotate.annotation import Annotation, whole_row
from prep_assets.annotate.labels import Label, cuts_in, result_of
from prep_assets.annotate.options import QualityOptions, SpeakersOptions, TranscriptOptions, UtterancesOptions
from prep_assets.annotate.step import Clip, Results, Row, SourceFile
from prep_assets.errors import ConfigError
from prep_assets.inputs.languages import language_code
from prep_assets.models.devices import CPU, best_device
from prep_assets.records.record import Stretch
from prep_assets.speech import RATE, Signal, dnsmos, pauses, transcripts, turns, voices
from prep_assets.speech.activity import FRAME, FRAME_S, SILERO, speech_probabilities
from prep_assets.speech.pauses import Span
from prep_assets.speech.turns import Phrase
from prep_assets.speech.whisper import WINDOW_S, Whisper, WhisperWeights, Window, find_whisper, load_whisper
from prep_assets.store.encodings import Encoding

_PIECE_FRAMES, _WARM_UP_FRAMES = 9375, 125
"""Five minutes, and four seconds before them."""


def _cut(span: Span, min_s: float) -> Label:
    start, end = (round(each, 3) for each in span)
    cause = f"its {end - start:.2f} s of speech are under `min_s`, {min_s:g}"
    return Label(Stretch(start, end), drop=("too_short", cause) if end - start < min_s else None)


@dataclass(frozen=True)
class Utterances(Annotation[UtterancesOptions]):
    """Cuts a recording at its pauses, and leaves out what is no speech."""

    is_cutter = True
    cost = 0.03
    credit = "Silero VAD"

    @cached_property
    def revisions(self) -> dict[str, Any]:
        return {"version": 1, "weights": SILERO.pinned(self.folder)}

    def pieces(self, rows: Sequence[Row], seconds: float) -> list[Row]:
        size = _PIECE_FRAMES * FRAME_S
        starts = (number * size for number in range(math.ceil(seconds / size)))
        return [Row(Stretch(start, min(start + size, seconds), rows[0].stretch.channels)) for start in starts]

    def hear(self, clips: Sequence[Clip], device: str) -> Iterator[Encoding]:
        for spool, (stretch, _) in clips:
            early = stretch._replace(start=max(stretch.start - _WARM_UP_FRAMES * FRAME_S, 0))
            found = speech_probabilities(Clip(spool, Row(early)).samples(RATE))
            yield Encoding(found[round((stretch.start - early.start) * RATE) // FRAME :])

    def combine(self, row: Row, pieces: Sequence[Encoding], seconds: float) -> Encoding:
        probabilities, options = np.concatenate([piece.array for piece in pieces]), self.options
        spans = pauses.utterances(probabilities, seconds, options.min_s, options.max_s)
        return result_of((_cut(span, options.min_s) for span in spans), are_cuts=True)


@dataclass(frozen=True)
class Speakers(Annotation[SpeakersOptions]):
    """Numbers the voices of a recording, and cuts rows where the voice changes.

    A row is cut only if an earlier step made it and gave it no fields, since those may not hold for each half.

    It compares all rows with each other, so one result is for all of them. The vectors of single rows are not kept.
    """

    min_s: float = field(default=1, kw_only=True)
    """The shortest row that a cut may leave."""

    sets_bounds = True
    cost = 0.15
    credit = "Resemblyzer"

    @cached_property
    def revisions(self) -> dict[str, Any]:
        return {"version": 1, "weights": [each.pinned(self.folder) for each in (voices.RESEMBLYZER, SILERO)]}

    @property
    def device(self) -> str:
        return self.options.device or best_device()

    def rows(self, source: SourceFile, earlier: Results) -> list[Row]:
        cuts = cuts_in(earlier)
        if cuts is None:
            listed = [(row.stretch, False, None) for row in super().rows(source, earlier)]
            return [Row(fields={"rows": listed, "are_cuts": False})] if listed else []
        asked = [(cut.stretch, cut.is_blank, cut.drop) for cut in cuts]
        whole = whole_row(earlier)._replace(fields={"rows": asked, "are_cuts": True, "min_s": self.min_s})
        return [whole] if any(not cut.drop for cut in cuts) else []

    def pieces(self, rows: Sequence[Row], seconds: float) -> list[Row]:
        (whole,) = rows
        assert whole.fields
        heard = (stretch for stretch, _, drop in whole.fields["rows"] if not drop)
        return [Row(stretch._replace(channels=stretch.channels or whole.stretch.channels)) for stretch in heard]

    def hear(self, clips: Sequence[Clip], device: str) -> Iterator[Encoding]:
        """Give each clip's phrases: their times within the recording, and their vectors."""
        sounds = [clip.samples(RATE) for clip in clips]
        likely = [speech_probabilities(sound) for sound in sounds]
        runs = [pauses.speech_runs(each, turns.PAUSE_S) or [(0, len(each) * FRAME_S)] for each in likely]
        signals = [_excerpt(sound, run) for sound, own in zip(sounds, runs, strict=True) for run in own]
        vectors = iter(voices.embed(signals, device))
        for clip, own, probabilities in zip(clips, runs, likely, strict=True):
            phrases = [each for run in own for each in turns.phrases_in(run, next(vectors), probabilities)]
            times = [[clip.row.stretch.start + each for each in phrase[:2]] for phrase in phrases]
            yield Encoding(np.array([phrase.vector for phrase in phrases], np.float16), {"times": times})

    def combine(self, row: Row, pieces: Sequence[Encoding], seconds: float) -> Encoding:
        assert row.fields
        by_row = [list(_phrases_in(piece)) for piece in pieces]
        phrases = [phrase for own in by_row for phrase in own]
        speakers = turns.speakers_of(phrases, self.options.likeness)
        packed = [voices.pack_voice(mean) for mean in turns.means_of(phrases, speakers)]
        names = turns.lasting_numbers(phrases, speakers)
        labels, heard, numbers = [], iter(by_row), iter(speakers)
        for stretch, may_cut, drop in row.fields["rows"]:
            if drop:
                labels.append(Label(stretch, drop=drop))
                continue
            own = next(heard)
            for label, speaker in self._turns(stretch, may_cut, own, list(islice(numbers, len(own)))):
                labels.append(label if label.drop else replace(label, speaker=names[speaker], voice=packed[speaker]))
        return result_of(labels, are_cuts=row.fields["are_cuts"])

    def _turns(self, row: Stretch, may_cut: bool, own: list[Phrase], speakers: list[int]) -> list[tuple[Label, int]]:
        if may_cut and row.end and len(set(speakers)) > 1:
            found = turns.turns_in((row.start, row.end), own, speakers)
            return [(_cut(span, self.min_s), speaker) for span, speaker in found]
        heard = Counter[int]()
        for phrase, speaker in zip(own, speakers, strict=True):
            heard[speaker] += round((phrase.end - phrase.start) * RATE)
        return [(Label(row), heard.most_common(1)[0][0])]


def _excerpt(sound: Signal, span: Span) -> Signal:
    return sound[round(span[0] * RATE) : round(span[1] * RATE)]


def _phrases_in(piece: Encoding) -> Iterator[Phrase]:
    for (start, end), vector in zip(piece.fields["times"], piece.array.astype(np.float32), strict=True):
        yield Phrase(start, end, vector)


@dataclass(frozen=True)
class Transcript(Annotation[TranscriptOptions]):
    """Gives `asr_text`, which becomes the text of a row that has none."""

    cost = 2

    @cached_property
    def _weights(self) -> WhisperWeights:
        return find_whisper(self.options.model, self.options.revision, self.folder)

    @cached_property
    def revisions(self) -> dict[str, Any]:
        return {"version": 1, "weights": [SILERO.pinned(self.folder), self._weights.revision]}

    @property
    def credit(self) -> str:
        return f"{self.options.model} at {self._weights.revision[:12]}"

    @property
    def device(self) -> str:
        return self.options.device or best_device()

    def reading(self, row: Row) -> dict[str, Any] | None:
        own = (row.fields or {}).get("lang")
        language = language_code(own) if isinstance(own, str) else None
        return {"language": language} if language and language != self.options.language else None

    def hear(self, clips: Sequence[Clip], device: str) -> Iterator[Encoding]:
        model = load_whisper(self._weights, device)
        windows = [list(_windows_with_speech(clip, self._language(model, clip.row))) for clip in clips]
        heard = iter(model.transcribe([window for own in windows for window in own]))
        for clip, own in zip(clips, windows, strict=True):
            fields, drop = transcripts.judged([(next(heard), len(window.samples) / RATE) for window in own])
            yield result_of([Label(clip.row.stretch, fields, drop)])

    def _language(self, model: Whisper, row: Row) -> str | None:
        """Return the row's own language if the model knows it, and otherwise the step's."""
        given, own = self.options.language, (row.fields or {}).get("language")
        if given and not model.knows(given):
            raise ConfigError(f"{self.options.model} does not know the language {given!r}. Choose another model.")
        return own if own and model.knows(own) else given


def _windows_with_speech(clip: Clip, language: str | None) -> Iterator[Window]:
    """Divide a row into Whisper's windows. Those with no speech are left out: it would make up words for them."""
    sound, stretch = clip.samples(RATE), clip.row.stretch
    probabilities = speech_probabilities(sound)
    runs = pauses.speech_runs(probabilities)
    for start, end in pauses.windows_at_pauses(probabilities, len(sound) / RATE, WINDOW_S):
        if any(start < last and first < end for first, last in runs):
            earliest = round(max(stretch.start + (start + end - WINDOW_S) / 2, 0))
            around = Clip(clip.spool, Row(Stretch(earliest, earliest + WINDOW_S, stretch.channels)))
            yield Window(_excerpt(sound, (start, end)), language, partial(around.samples, RATE))


@dataclass(frozen=True)
class Quality(Annotation[QualityOptions]):
    credit = "DNSMOS P.835"

    @cached_property
    def revisions(self) -> dict[str, Any]:
        return {"version": 1, "weights": dnsmos.DNSMOS.pinned(self.folder)}

    @property
    def device(self) -> str:
        return self.options.device or CPU

    def hear(self, clips: Sequence[Clip], device: str) -> Iterator[Encoding]:
        for clip in clips:
            samples = clip.samples(RATE)
            yield result_of([Label(clip.row.stretch, dnsmos.scores(samples, device) if len(samples) else {})])

"""The rule that cuts a track into rows. No I/O."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from prep_assets.kinds.tokens.metadata import COPIED_FIELDS, NO_TIMING, TRAILING_FIELDS, Describer, Timing
from prep_assets.kinds.tokens.options import CutOptions
from prep_assets.kinds.uidwise import Drop, Item, Segment
from prep_assets.records.join import Joined, join
from prep_assets.records.names import Target
from prep_assets.records.record import BadStretchError, Record, Stretch, finite_float
from prep_assets.store.hashing import seeded

LEAST_OFFSET_S = 10
CUTTING_FIELDS = ("text", "lyrics", "text_segments", "offset", "duration")
DESCRIBING_FIELDS = (*COPIED_FIELDS, *TRAILING_FIELDS, "lang")

Times = tuple[float, float | None]
"""A start and an end in seconds, as a record gives them."""


class Span(Struct, gc=False):
    """A candidate row, in frames."""

    start: int
    stop: int
    text: str | None
    timing: Timing = NO_TIMING
    times: Times | None = None
    """Of the record's stretch or the text segment that it is cut from. None for a window of the whole track."""
    fields: dict[str, Any] | None = None
    """What is said of this row alone."""


Finish = Callable[[Segment, Record, Span], None]
"""Adds a kind's own fields to a row. It is also given the record that the row is cut by, and its span."""


class Cutter:
    """Cuts the tracks of one bundle."""

    def __init__(self, options: CutOptions, describer: Describer, row_frames: int, seed: int) -> None:
        self._describer, self._rate, self.row_frames, self._seed = describer, describer.rate_hz, row_frames, seed
        self._is_offset = options.has_random_offsets
        self._defaults = options.fields

    def cut(self, item: Item[Any], records: Sequence[Record], finish: Finish | None = None) -> Iterator[Segment | Drop]:
        """Cut a track by its records: the whole, or its stretches in order of time."""
        frames, rate = item.facts["frames"], self._rate
        if not frames:
            yield Drop("too_short", "it has no frames")
            return
        joined = join(item.uid, records, self._defaults, frames / rate, rate)
        spans = [self._spans(item, frames, piece, len(joined.pieces) == 1) for piece in joined.pieces]
        if joined.overlays:
            pairs = zip(joined.pieces, spans, strict=True)
            self._correct([(piece, span) for piece, own in pairs for span in own if isinstance(span, Span)], joined)

        for piece, own in zip(joined.pieces, spans, strict=True):
            track = self._describer.of_track(item.uid, frames, piece.fields)
            for span in own:
                if isinstance(span, Drop) or span.stop <= span.start:
                    yield self._drop(item.uid, frames, piece, span)
                    continue
                fields = (
                    self._describer.of_track(item.uid, frames, piece.fields | span.fields) if span.fields else track
                )
                row = self._describer.row(fields, span.start, span.stop, span.text, span.timing)
                if piece.start is not None and span.times:
                    row.columns["is_stretch"] = True
                if finish:
                    finish(row, piece, span)
                fits = self._least_seconds(span, piece) * rate <= span.stop - span.start <= self.row_frames
                yield row if fits else self._drop(item.uid, frames, piece, span, row)

    def _correct(self, spans: list[tuple[Record, Span]], joined: Joined) -> None:
        """Give single spans what overlays say of them."""
        times = [Stretch(span.start / self._rate, span.stop / self._rate, piece.channels) for piece, span in spans]
        for number, fields in joined.corrections(times, self._rate).items():
            _, span = spans[number]
            span.fields = (span.fields or {}) | fields
            if "text" in fields or "lyrics" in fields:
                span.text = text_in(fields)

    def _drop(self, uid: str, frames: int, piece: Record, span: Span | Drop, row: Segment | None = None) -> Drop:
        name = None if piece.start is None else str(Target(uid, piece.stretch))
        if isinstance(span, Drop):
            return Drop(span.reason, span.detail, stretch=name)
        if span.stop - span.start > self.row_frames:
            return Drop("too_long", self._too_long(span), segment=row, stretch=name)
        least = max(self._least_seconds(span, piece), 1 / self._rate)
        cause = f"frames {span.start} to {span.stop} of {frames} last under {least:g} s"
        return Drop("too_short", cause, segment=row, stretch=name)

    def _least_seconds(self, span: Span, piece: Record) -> float:
        return 1

    def _too_long(self, span: Span) -> str:
        return f"frames {span.start} to {span.stop} are more than layout.row_frames, {self.row_frames}"

    def _spans(self, item: Item[Any], frames: int, piece: Record, is_alone: bool) -> Sequence[Span | Drop]:
        try:
            covered = piece.frames_in(frames, self._rate, is_alone=is_alone)
        except BadStretchError as error:
            return [Drop("bad_segment", str(error))]
        if piece.start and piece.start * self._rate >= 1 and len(covered) == frames:
            unused = f"its `offset` of {piece.start:g} s is not used"
            item.notes["already_cut"] = f"it is as long as its `duration`, so {unused}"
        timed = piece.fields.get("text_segments")
        if timed is None:
            return self._windows(item.uid, piece, covered, piece.stretch[:2] if len(covered) < frames else None)
        if not isinstance(timed, list):
            return [Drop("bad_segment", "text_segments is not a list")]
        if covered.start:
            cause = "it has an `offset` and `text_segments`, whose times may count from either start"
            return [Drop("bad_segment", cause)]
        return [self._timed(segment, frames) for segment in timed]

    def _windows(self, uid: str, piece: Record, covered: range, times: Times | None) -> list[Span]:
        """Cut consecutive windows, with the record's text on the first."""
        text, size, last = text_in(piece.fields), self.row_frames, covered.stop
        second = covered.start + (size if text or piece.is_stretch else self._first_window(uid))
        later = [Span(start, min(start + size, last), None, NO_TIMING, times) for start in range(second, last, size)]
        return [Span(covered.start, min(second, last), text, NO_TIMING, times), *later]

    def _first_window(self, uid: str) -> int:
        """Return the first window's length. Half of the tracks get a shorter one, to vary where rows start."""
        least = round(LEAST_OFFSET_S * self._rate)
        if self._is_offset and least < self.row_frames:
            draw = seeded(self._seed, self._describer.bundle, uid)
            if draw.random() < 0.5:
                return draw.randrange(max(least, 1), self.row_frames)
        return self.row_frames

    def _timed(self, segment: Any, frames: int) -> Span | Drop:
        rate = self._rate
        try:
            start_s, end_s = segment_times(segment)
            vocal_start, vocal_end = segment.get("vocal_start_s"), segment.get("vocal_end_s")
            lines = segment.get("line_start_s") or []
            if not isinstance(lines, list):
                raise TypeError(lines)
            timing = (
                None if vocal_start is None else round(round(_number(vocal_start) * rate) / rate, 2),
                None if vocal_end is None else round(min(round(_number(vocal_end) * rate), frames) / rate, 2),
                [round(_number(line) - start_s, 2) for line in lines if line is not None] or None,
            )
            start, stop = round(start_s * rate), min(round(end_s * rate), frames)
        except KeyError as error:
            return Drop("bad_segment", f"a text segment has no {error}")
        except (TypeError, ValueError, OverflowError):
            return Drop("bad_segment", "a text segment is not an object whose times are numbers")
        if 0 <= end_s < start_s:
            return Drop("bad_segment", f"a text segment ends at {end_s} s, before its start at {start_s} s")
        return Span(start, stop, _text(segment.get("text")), timing, (start_s, end_s))


def segment_times(segment: Any) -> tuple[float, float]:
    """Return the times of one of a record's `text_segments`. Raises `KeyError`, `TypeError` or `ValueError`."""
    return max(_number(segment["start_s"]), 0.0), _number(segment["end_s"])


def text_in(fields: dict[str, Any]) -> str | None:
    return _text(fields.get("text")) or _text(fields.get("lyrics"))


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value and not value.isspace() else None


def _number(value: Any) -> float:
    if type(value) is float:  # A record holds no NaN or infinity: JSON has none.
        return value
    number = finite_float(value)
    if number is None:
        raise ValueError(value)
    return number

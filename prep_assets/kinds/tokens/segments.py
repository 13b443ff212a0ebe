"""The rule that cuts a track into rows, and what each row says of itself. No I/O."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from prep_assets.hashing import seeded
from prep_assets.kinds.columns import record_columns
from prep_assets.kinds.tokens.options import TokensOptions
from prep_assets.kinds.uidwise import Drop, Segment

LEAST_OFFSET_S = 10
COPIED_FIELDS = ("original_id", "parent_id", "artist", "tags")
USED_FIELDS = frozenset(
    {*COPIED_FIELDS, "text", "lyrics", "lang", "text_segments", "s3_filepath", "audio_filepath", "audio_quality"}
)


@dataclass
class Cutter:
    """Cuts one track, of `frames` frames, with its manifest `record`."""

    options: TokensOptions
    seed: int
    bundle: str
    uid: str
    frames: int
    record: dict[str, Any]

    def __post_init__(self) -> None:
        self._rate, self._columns = self.options.layout.rate_hz, record_columns(self.record)
        self._time = _times_at(self._rate)
        self._copied = {key: self.record[key] for key in COPIED_FIELDS if key in self.record}

    def cut(self) -> Iterator[Segment | Drop]:
        timed = self.record.get("text_segments")
        if timed is None:
            yield from self._windows()
        elif isinstance(timed, list):
            yield from map(self._timed, timed)
        else:
            yield Drop("bad_segment", "text_segments is not a list")

    def _windows(self) -> Iterator[Segment | Drop]:
        """Consecutive windows, with the track's text on the first."""
        text = _text(self.record.get("text")) or _text(self.record.get("lyrics"))
        size = self.options.layout.row_frames
        start, stop = 0, size if text else self._first_window()
        while start < self.frames:
            yield self._candidate(start, min(stop, self.frames), text if start == 0 else None)
            start, stop = stop, stop + size

    def _first_window(self) -> int:
        """Half of the tracks without text begin with a shorter window, so that rows do not all start alike."""
        size, least = self.options.layout.row_frames, self._frame(LEAST_OFFSET_S)
        if self.options.random_offset and self.options.task == "default" and least < size:
            draw = seeded(self.seed, self.bundle, self.uid)
            if draw.random() < 0.5:
                return draw.randrange(max(least, 1), size)
        return size

    def _timed(self, segment: Any) -> Segment | Drop:
        try:
            start_s, end_s = max(_number(segment["start_s"]), 0.0), _number(segment["end_s"])
            vocal_start, vocal_end = segment.get("vocal_start_s"), segment.get("vocal_end_s")
            lines = segment.get("line_start_s") or []
            if not isinstance(lines, list):
                raise TypeError(lines)
            timing = (
                None if vocal_start is None else self._time(self._frame(_number(vocal_start))),
                None if vocal_end is None else self._time(min(self._frame(_number(vocal_end)), self.frames)),
                [round(_number(line) - start_s, 2) for line in lines if line is not None] or None,
            )
            start, stop = self._frame(start_s), min(self._frame(end_s), self.frames)
        except KeyError as error:
            return Drop("bad_segment", f"a text segment has no {error}")
        except (TypeError, ValueError, OverflowError):
            return Drop("bad_segment", "a text segment is not an object whose times are numbers")
        if end_s < start_s and end_s >= 0:
            return Drop("bad_segment", f"a text segment ends at {end_s} s, before its start at {start_s} s")
        return self._candidate(start, stop, _text(segment.get("text")), timing)

    def _candidate(
        self, start: int, stop: int, text: str | None, timing: tuple[Any, Any, Any] = (None, None, None)
    ) -> Segment | Drop:
        layout = self.options.layout
        if stop - start < layout.rate_hz:
            return Drop("too_short", f"frames {start} to {stop} of {self.frames} last under 1 s")
        if stop - start > layout.row_frames:
            return Drop("too_long", f"frames {start} to {stop} are more than layout.row_frames, {layout.row_frames}")
        meta = self._meta(start, stop, text, timing)
        columns = {"dataset": meta["dataset"], **self._columns}
        return Segment(start, stop, round(meta["end_s"] - meta["start_s"], 2), meta, columns)

    def _meta(self, start: int, stop: int, text: str | None, timing: tuple[Any, Any, Any]) -> dict[str, Any]:
        """The keys are in the order that trainers' files have always had."""
        record, dataset = self.record, self.bundle
        if text and self.options.task == "default":
            dataset += "_lyrics" if _is_english(record.get("lang")) else "_lyrics_foreign"
        meta = {
            "dataset": dataset,
            "task": self.options.task,
            "id": self.uid,
            "start_s": self._time(start),
            "end_s": self._time(stop),
            "original_duration_s": self._time(self.frames),
            "vocal_start_s": timing[0],
            "vocal_end_s": timing[1],
            "line_start_s": timing[2],
            **self._copied,
            **({"text": text, "text_lang": record.get("lang")} if text else {}),
            "n_tokens": stop - start,
        }
        if "s3_filepath" in record or "audio_filepath" in record:
            meta["s3_filepath"] = record.get("s3_filepath", record.get("audio_filepath"))
        for key in ("audio_quality", *self.options.keep_fields):
            if key in record:
                meta.setdefault(key, record[key])
        return meta

    def _frame(self, seconds: float) -> int:
        return round(seconds * self._rate)


@cache
def _times_at(rate: float) -> Callable[[int], float]:
    """A frame's time, remembered: rounding goes by way of decimal digits, and is slow."""
    return lru_cache(1 << 15)(lambda frame: round(frame / rate, 2))


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value and not value.isspace() else None


def _is_english(lang: Any) -> bool:
    return isinstance(lang, str) and lang.strip()[:3].lower() in ("en", "en-", "en_")


def _number(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError(value)
    return number

"""What each token row says of itself, with its keys in the order that trainers' files have always had."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from prep_assets.inputs.languages import is_english
from prep_assets.kinds.tokens.options import CutOptions
from prep_assets.kinds.uidwise import Segment
from prep_assets.records.schema import filter_columns

COPIED_FIELDS = ("original_id", "parent_id", "artist", "tags")
TRAILING_FIELDS = ("s3_filepath", "audio_filepath", "audio_quality")
LYRICS_ENDINGS = ("_lyrics", "_lyrics_foreign")
"""What follows the bundle's name in the `dataset` of a song that has lyrics: in English, and in any other language."""

Timing = tuple[float | None, float | None, list[float] | None]
"""When the singing starts and ends, and when each line starts."""
NO_TIMING: Timing = (None, None, None)


class TrackFields(NamedTuple):
    """What all rows of one record share."""

    uid: str
    duration_s: float
    lang: Any
    text_label: str
    """The `dataset` of its rows that have a text."""
    copied: dict[str, Any]
    trailing: dict[str, Any]
    columns: dict[str, Any]


def is_speech(meta: dict[str, Any], layout: dict[str, Any]) -> bool:
    """Say whether a stored row may be speech. Unless the row says, one of `audio` may be, and one of `tokens` not."""
    if meta.get("speaker") is not None or meta.get("task") in ("speech", "tts"):
        return True
    has_recordings = "delays" in layout
    # Before format 3, recordings were not measured, and every text was labelled as lyrics.
    has_lyrics = "source_seconds" in meta and meta["dataset"].endswith(LYRICS_ENDINGS)
    return has_recordings and meta.get("task") != "music" and not has_lyrics


class Describer:
    """Writes the metadata of one bundle's rows: `of_track` once for each record, and then `row` for each row."""

    def __init__(self, options: CutOptions, kept: Iterable[str], rate_hz: float, bundle: str) -> None:
        self._task, self._is_music, self.rate_hz, self.bundle = options.task, options.is_music, rate_hz, bundle
        self._kept = ("audio_quality", *kept)

    def of_track(self, uid: str, frames: int, record: dict[str, Any]) -> TrackFields:
        trailing = {}
        if "s3_filepath" in record or "audio_filepath" in record:
            trailing["s3_filepath"] = record.get("s3_filepath", record.get("audio_filepath"))
        for key in self._kept:
            if key in record:
                trailing.setdefault(key, record[key])
        copied = {key: record[key] for key in COPIED_FIELDS if key in record}
        duration_s = round(frames / self.rate_hz, 2)
        lang, label = record.get("lang"), self.bundle
        if self._is_music:
            english, foreign = LYRICS_ENDINGS
            label += english if is_english(lang) else foreign
        return TrackFields(uid, duration_s, lang, label, copied, trailing, filter_columns(record))

    def row(self, track: TrackFields, start: int, stop: int, text: str | None, timing: Timing) -> Segment:
        dataset = track.text_label if text else self.bundle
        start_s, end_s = round(start / self.rate_hz, 2), round(stop / self.rate_hz, 2)
        meta = {
            "dataset": dataset,
            "task": self._task,
            "id": track.uid,
            "start_s": start_s,
            "end_s": end_s,
            "original_duration_s": track.duration_s,
            "vocal_start_s": timing[0],
            "vocal_end_s": timing[1],
            "line_start_s": timing[2],
            **track.copied,
        }
        if text:
            meta["text"], meta["text_lang"] = text, track.lang
        meta["n_tokens"] = stop - start
        for key, value in track.trailing.items():
            meta.setdefault(key, value)
        return Segment(start, stop, round(end_s - start_s, 2), meta, {"dataset": dataset, **track.columns})

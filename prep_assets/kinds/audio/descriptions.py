"""Gathers what is said of a recording outside the tables: by its sidecars, its folder and its own tags."""

from dataclasses import dataclass, field
from typing import Any

from prep_assets.errors import CorruptError
from prep_assets.kinds.audio.contents import PartContents
from prep_assets.kinds.audio.options import AudioOptions
from prep_assets.records.accounting import UnreadError
from prep_assets.records.join import without_unused_words
from prep_assets.records.record import MANIFEST, Record, finite_float
from prep_assets.records.redact import REDACTED
from prep_assets.records.sidecars import has_words_of, lyrics_fields, sidecar_record

_DURATION_SLACK_S = 0.5


@dataclass
class Description:
    fields: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)


def describe(
    part: PartContents,
    uid: str,
    options: AudioOptions,
    tags: dict[str, str],
    *,
    seconds: float,
    fits_a_row: bool,
) -> Description:
    """Return a recording's fields and notes. A bad sidecar raises `CorruptError`, and two texts `UnreadError`."""
    found = Description()
    found.fields = part.sidecar_fields(uid, lambda message: found.notes.update(sidecar=message))
    # An overlay's stretch only names a row. It is in no build key, so nothing here may depend on it.
    records = [each for each in part.records.get(uid, ()) if each.layer == MANIFEST or not each.is_stretch]
    _expect_one_text(uid, found.fields.get("text_segments"), records)
    said = [sidecar_record(uid, found.fields), *records]
    found.notes |= _duration_notes(said, seconds)

    has_words = any(each.fields.get(key) for each in said for key in ("text", "text_segments"))
    speaker = part.speaker_of_folder(uid)
    if speaker and has_words and not (options.is_music or "speaker" in options.fields):
        found.fields.setdefault("speaker", speaker)

    own: dict[str, Any] = {key: value for key, value in tags.items() if not options.ignored.has_column(key)}
    lyrics = own.pop("lyrics", "")
    # A podcast keeps its notes in that tag.
    if lyrics and not (options.is_speech or has_words or any(each.is_stretch for each in said)):
        own |= _of_lyrics(lyrics, found.notes, fits_a_row=fits_a_row)
    # A purge finds words by their row, so the store keeps none that are in no row.
    found.fields = without_unused_words(own | found.fields, records, seconds)
    return found


def _of_lyrics(lyrics: str, notes: dict[str, str], *, fits_a_row: bool) -> dict[str, Any]:
    """Return the fields of embedded lyrics. Nobody asked for them, so unusable ones give a note and not a drop."""
    try:
        words = lyrics_fields(lyrics, "its tag of lyrics")
    except CorruptError as error:
        notes["lyrics_unused"] = str(error)
        return {}
    if "lyrics" in words and not fits_a_row:
        notes["lyrics_unused"] = "its embedded lyrics have no times, and it is longer than a row. Add an .lrc file"
        return {}
    return words


def _expect_one_text(uid: str, cues: Any, records: list[Record]) -> None:
    """Refuse a table's text for a whole recording that is cut by timed text of other words, which would replace it."""
    if not cues:
        return
    for line in records:
        text = line.fields.get("text") or REDACTED
        if line.layer == MANIFEST and not line.is_stretch and text != REDACTED and not has_words_of(cues, text):
            raise UnreadError(
                f"{line.source} and the timed text of {uid} give it different words. Leave out one of them, "
                "by naming its files in the bundle's `ignore`."
            )


def _duration_notes(records: list[Record], seconds: float) -> dict[str, str]:
    if any(record.is_stretch for record in records):
        return {}
    for record in records:
        duration = finite_float(record.fields.get("duration"))
        if duration is not None and abs(duration - seconds) > _DURATION_SLACK_S:
            note = (
                f"its record says {duration:g} s, and all of its {seconds:.2f} s are used. For a stretch, add `offset`"
            )
            return {"duration_differs": note}
    return {}

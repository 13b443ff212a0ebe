"""The keys of records: which name a recording, and how each kind spells and keeps the others. No I/O."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal

from prep_assets.audio.names import tidy
from prep_assets.errors import printable
from prep_assets.inputs.json import Complain, as_uid, dumps
from prep_assets.inputs.keys import KnownKeys, fold_key, value_at
from prep_assets.records.record import finite_float

AUDIO_KEYS = ("audio_filepath", "audio_path", "audio", "file")
"""A path under one of these names the recording, whatever else its line has."""
PATH_KEYS = (
    *AUDIO_KEYS,
    *("path", "file_name", "filename", "file_path", "filepath"),
    *("audio_file", "audio_filename", "wav", "wav_path", "wav_file", "wav_filename", "audio_file_name"),
)
"""Where NeMo, Pheme, audiocraft, Hugging Face, SpeechBrain and others put a record's file. The first one wins."""
ID_KEYS = ("name", "id", "uid", "utt_id", "utterance_id", "utt", "key")
NAME_KEYS = (*PATH_KEYS, *ID_KEYS, "recording_id")
"""A table's header has one of these."""

PLAIN_TEXT_KEYS = ("text", "transcription", "transcript", "sentence", "lyrics")
NORMALIZED_KEYS = ("normalized_text", "text_normalized", "normalized_transcription", "normalized_transcript")
RAW_TEXT_KEYS = ("raw_text", "text_raw", "original_text", "text_original", "orig_text", "raw_transcription")
TEXT_KEYS = (*PLAIN_TEXT_KEYS, *NORMALIZED_KEYS, *RAW_TEXT_KEYS)
LANG_KEYS = ("lang", "language")
SPEAKER_KEYS = ("speaker", "speaker_id", "spk_id", "spk", "client_id", "speaker_name")
COLUMN_KEYS = ("lang", "tags", "audio_quality", "original_id", "parent_id")
"""The keys that `filter_columns` reads."""

_OF_EACH_ROW = ("id", "uid", "offset", "duration", "text_segments", "start_s", "end_s", "dataset", "task")
_SEGMENT_KEYS = KnownKeys(["start_s", "end_s", "vocal_start_s", "vocal_end_s", "line_start_s", "text", "speaker"])


class Schema:
    """How one kind reads a line.

    Args:
        known: The fields that match in any letter case, and with or without spaces, dashes and underscores.
        cutting: Those that decide how a uid is cut. An edit of one builds the uid's part again.
        keeps_all: Whether fields that are not `known` are kept too. If not, they never enter the store.
        aliases: For a field that is text, the keys that may give it. The first that holds any wins.
        is_named_by_id: Whether a line that has both an `id` and a file is named by the id.
        lhotse: Whether each of Lhotse's `cuts` is a record, or each of its `supervisions`.
        bare_value: The field that a value gives if it is no object, as 4.86 does in `{"x.wav": 4.86}`.
        has_uid_for_each_line: Whether a stretch is a uid of its own, so that a later line of a uid always replaces
            an earlier one.
    """

    has_line_for_each_caption = False
    """Whether a manifest's lines that differ in their `caption` add to each other, and do not replace each other."""
    text_needs_all_of_its_sound = False
    """Whether a line's text is only ever that of a row which spans the line. If not, its first row has it."""

    def __init__(
        self,
        known: Iterable[str] = (),
        *,
        cutting: Iterable[str] = (),
        keeps_all: bool = False,
        aliases: Mapping[str, tuple[str, ...]] | None = None,
        is_named_by_id: bool = False,
        lhotse: Literal["cuts", "supervisions"] | None = None,
        bare_value: str | None = None,
        has_uid_for_each_line: bool = False,
    ) -> None:
        self.cutting, self.is_named_by_id = frozenset(cutting), is_named_by_id
        self.lhotse, self.bare_value, self.has_uid_for_each_line = lhotse, bare_value, has_uid_for_each_line
        self._kept, self._keeps_all, self._aliases = self.cutting.union(known), keeps_all, dict(aliases or {})
        self._cutting_keys, self._describing_keys = sorted(self.cutting), sorted(self._kept - self.cutting)
        others = (key for keys in self._aliases.values() for key in keys)
        self._keys = KnownKeys([*self._kept, *others, "offset", "duration"])

    def renamed(self, keys: Iterable[str]) -> dict[str, str]:
        """Give each key that is read the name that it is read under."""
        return {key: key for key in keys}

    def line(self, written: dict[str, Any]) -> dict[str, Any]:
        """Return a line with its keys `renamed`."""
        return written

    def respell(self, written: dict[str, Any], where: str, complain: Complain) -> dict[str, Any] | None:
        """Return a line's fields under their known keys, or None if it is ambiguous, which goes to `complain`."""
        fields = self._keys.respell(written, where, complain)
        if fields is None:
            return None
        for field, keys in self._aliases.items():
            for key in keys:
                if key in fields and (text := as_text(fields[key])):
                    fields[field] = text
                    break
        segments = fields.get("text_segments") if "text_segments" in self._kept else None
        for number, segment in enumerate(segments if isinstance(segments, list) else ()):
            if isinstance(segment, dict):
                fields["text_segments"][number] = _SEGMENT_KEYS.respell(segment, where, complain)
                if fields["text_segments"][number] is None:
                    return None
        return fields

    def kept(self, fields: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the fields that are kept, in order of key: those that decide how a uid is cut, and the others."""
        others = sorted(fields.keys() - self.cutting) if self._keeps_all else self._describing_keys
        return (
            {key: fields[key] for key in self._cutting_keys if key in fields},
            {key: fields[key] for key in others if key in fields},
        )


def first_text(fields: Mapping[str, Any], keys: Iterable[str]) -> str | None:
    """Return the first value of `keys`, in any spelling, that is text or a number."""
    return next(filter(None, (as_text(value_at(fields, key)) for key in keys)), None)


def as_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value if value.strip() else None
    if value is None or isinstance(value, bool):
        return None
    return as_uid(value) or (dumps(value).decode() if isinstance(value, float) else None)


def default_fields(written: dict[str, Any]) -> dict[str, Any]:
    """Check a bundle's `fields`, and give the standard ones their standard keys. Raises `ValueError`."""
    standard = {fold_key(key): key for key in (*COLUMN_KEYS, "artist", "text", "lyrics")}
    standard |= {fold_key(key): keys[0] for keys in (LANG_KEYS, SPEAKER_KEYS) for key in keys}
    fields = {}
    for key, value in written.items():
        name = standard.get(fold_key(key), key)
        if fold_key(key) in map(fold_key, _OF_EACH_ROW):
            raise ValueError(f"`{key}` cannot be the same for every row. Leave it out")
        if name in fields:
            raise ValueError(f"`{key}` and another of these keys both give `{name}`. Remove one")
        if name in ("speaker", "lang") and not as_text(value):
            raise ValueError(f"`{key}` must be text, not {value!r:.60}")
        fields[name] = as_text(value) if name in ("speaker", "lang") else value
    return fields


def name_in(line: Mapping[str, Any], keys: tuple[str, ...]) -> tuple[str, str]:
    """Return the first of `keys` that gives a name, as the line spells it, and the name. Both may be empty."""
    for key in _spelled(tuple(line), keys):
        value = line[key]
        if isinstance(value, dict) and keys is PATH_KEYS:  # As Hugging Face has `audio`.
            value = value.get("path")
        name = as_uid(value)
        if name and not name.isspace():
            return key, name
    return "", ""


@lru_cache(1024)
def _spelled(written: tuple[str, ...], keys: tuple[str, ...]) -> list[str]:
    """Find `keys` among a line's own. The lines of one file mostly have the same."""
    found = ([key] if key in written else [each for each in written if fold_key(each) == fold_key(key)] for key in keys)
    return [each for spellings in found for each in spellings]


def tidy_name(value: Any) -> str:
    """Return a field's value as a path without backslashes or stray spaces, or nothing if it cannot be one."""
    name = (as_uid(value) or "").strip()
    return name and tidy(name)


def filter_columns(fields: dict[str, Any]) -> dict[str, Any]:
    """Return what filters and leakage checks see of a row's fields, whatever types they were saved with."""
    lang, tags, quality = fields.get("lang"), fields.get("tags"), fields.get("audio_quality")
    tags = split_tags(tags) if isinstance(tags, str) else tags
    return {
        "lang": printable(lang) if isinstance(lang, str) else None,
        "tags": [printable(str(tag)) for tag in tags if tag is not None] if isinstance(tags, list) else None,
        "quality": finite_float(value_at(quality, "score") if isinstance(quality, dict) else quality),
        "original_id": as_uid(fields.get("original_id")),
        "parent_id": as_uid(fields.get("parent_id")),
    }


_SEPARATORS = r"[,;|\t\r\n]"
SEVERAL_TAGS = rf"{_SEPARATORS}|^\s*\["
"""A pattern that is found in every string that `split_tags` would take apart."""
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")


def split_tags(text: str) -> list[str]:
    """Split `rock, pop`, `rock;pop`, `rock|pop` or a printed list such as `['rock', 'pop']`. A space splits nothing."""
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
        if not _QUOTED.sub("", text).strip(", \r\n"):
            return _filled(map("".join, _QUOTED.findall(text)))
    return _filled(re.split(_SEPARATORS, text))


def _filled(pieces: Iterable[str]) -> list[str]:
    return [piece for piece in map(str.strip, pieces) if piece]

"""Accounts for each column of a corpus's records: it gives a standard field, is kept or ignored by name, or stops."""

import json
import re
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any, Self

from prep_assets.inputs.json import Complain
from prep_assets.inputs.keys import fold_key
from prep_assets.records.accounting import Ignored, UnreadError, ignore_setting
from prep_assets.records.options import ManifestOptions, TimeUnit, unit_named
from prep_assets.records.record import finite_float
from prep_assets.records.schema import (
    LANG_KEYS,
    NAME_KEYS,
    NORMALIZED_KEYS,
    PLAIN_TEXT_KEYS,
    RAW_TEXT_KEYS,
    SPEAKER_KEYS,
    Schema,
    as_text,
)
from prep_assets.records.splits import REJECTED, split_named, words_of
from prep_assets.records.words import is_prose, is_sentence

STANDARD_FIELDS = ("speaker", "raw_text", "caption", "title", "genre", "split")
"""What rows keep besides the fields of `tokens`."""
LONE_DURATION = "duration without offset"
"""The key for the `duration` of a line that has a `channel` and no `offset`. It cuts only beside other stretches."""

_NAMES = {
    "text": PLAIN_TEXT_KEYS,
    "normalized": NORMALIZED_KEYS,
    "raw": RAW_TEXT_KEYS,
    "split": ("split", "subset", "set", "partition", "data_split", "set_split", "split_name"),
    "channel": ("channel", "channel_selector"),
    "segments": ("segments",),
}
_ROLES = {fold_key(name): role for role, names in _NAMES.items() for name in names}
_UNIT = r"(time)?(s|secs?|seconds|ms|samples?)?"
_ROLES_BY_FORM = {
    "caption": re.compile(r"(captions?|description|prompt)\d*"),
    "start": re.compile(rf"(start|begin|onset){_UNIT}"),
    "end": re.compile(rf"(end|stop){_UNIT}"),
}
_LIKE_TEXT = re.compile(r"\b(texts?|txt|trans\w*|sentences?|lyrics?|captions?|words?|wrd|utterance|subtitles?|said)\b")
_LIKE_TIMES = re.compile(r"\b(start|begin|onset|offset|end|stop|timestamps?|from|to|tmin|tmax|xmin|xmax)\b")
_SHORT_TIMES = frozenset({"t0", "t1", "ts", "te", "st", "et"})
_LIKE_SPLIT = re.compile(r"\b(split|holdout|held out)\b|^(is |in )?(train|test|val|valid|dev|eval)( set)?$")
_HELD_OUT_VALUES = frozenset({"test", "testing", "val", "valid", "validation", "dev", "eval"})
_OF_TEXT = re.compile(r"\b(id|ids|len|length|count|num|type|lang|language|source)\b")
"""Words that make a column such as `sentence_id` be about a text, and not hold one."""
_NO_SPEECH = re.compile(
    r"\b(path|file|filename|url|link|name|title|album|artist|composer|author|genres?|tags?|keywords?|moods?|instruments?"
    r"|accents?|variant|dialect|domain|licen[cs]e|copyright|date|channel)\b"
)
"""Words in the names of columns that hold neither speech nor times, though they may hold several words."""
_SIDES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d(?:[.,]\d+)?)")
LONGEST_WHOLE_SECONDS = 200
"""Whole numbers that lie further apart than this are more likely milliseconds or samples."""
_MOST_REMEMBERED = 4096


class Columns(Schema):
    """The schema of `audio`. `kept` are the further fields that the bundle names. They never stop a command."""

    has_line_for_each_caption = True
    text_needs_all_of_its_sound = True

    def __init__(self, known: Iterable[str], cutting: Iterable[str], kept: Iterable[str], ignored: Ignored) -> None:
        aliases = {"lang": LANG_KEYS, "speaker": SPEAKER_KEYS}
        fields = [*known, *STANDARD_FIELDS, *kept]
        super().__init__(fields, cutting=[*cutting, "split", "channel"], aliases=aliases, lhotse="supervisions")
        self.ignored = ignored
        self.time_unit: TimeUnit | None = None
        self._named = frozenset(map(fold_key, kept))
        self._accounted = frozenset(map(fold_key, [*fields, *cutting, *LANG_KEYS, *SPEAKER_KEYS, *NAME_KEYS]))
        self._path: str | None = None
        self._renames: dict[str, str] = {}
        self._roles: dict[str, str] = {}

    def with_options(self, options: ManifestOptions | None) -> Self:
        """Return the schema for the files that a bundle's `manifest` describes."""
        if options is None:
            return self
        own = copy(self)
        own._renames = {fold_key(theirs): ours for ours, theirs in options.renames.items()}
        own.time_unit, own._path = options.time_unit, options.path
        return own

    def renamed(self, keys: Iterable[str]) -> dict[str, str]:
        """A column that `renames` names displaces any that has the standard name already."""
        names = {key: self._renames.get(fold_key(key)) for key in keys if self._role(key) != "ignored"}
        taken = {fold_key(name) for name in names.values() if name}
        return {key: name or key for key, name in names.items() if name or fold_key(key) not in taken}

    def line(self, written: dict[str, Any]) -> dict[str, Any]:
        if not (self._renames or self.ignored):
            return written
        return {name: written[key] for key, name in self.renamed(written).items()}

    def respell(self, written: dict[str, Any], where: str, complain: Complain) -> dict[str, Any] | None:
        fields = super().respell(written, where, complain)
        if fields is None:
            return None
        by_role: dict[str, dict[str, Any]] = {}
        for key, value in fields.items():
            if value not in (None, "", []):
                by_role.setdefault(self._role(key), {})[key] = value
        by_role.pop("ignored", None)
        standard = self._words(by_role, where) | self._times(by_role, fields, where) | self._split(by_role, where)
        for key, value in by_role.get("unknown", {}).items():
            has_words = not standard.keys().isdisjoint(("text", "caption", "text_segments"))
            self._expect_harmless(key, value, where, has_words=has_words)
        return {key: value for key, value in fields.items() if key not in ("split", "raw_text")} | standard

    def _role(self, key: str) -> str:
        if key not in self._roles:
            folded = fold_key(key.replace(".", "_"))
            by_form = (role for role, pattern in _ROLES_BY_FORM.items() if pattern.fullmatch(folded))
            is_accounted = folded in self._accounted or _NO_SPEECH.search(words_of(key))
            role = _ROLES.get(folded) or next(by_form, "accounted" if is_accounted else "unknown")
            if folded in self._named and role in ("start", "end", "channel", "segments"):
                role = "accounted"  # It is kept as data, and cuts nothing.
            if len(self._roles) >= _MOST_REMEMBERED:
                self._roles.clear()
            self._roles[key] = "ignored" if self.ignored.has_column(key) else role
        return self._roles[key]

    def _words(self, by_role: Mapping[str, dict[str, Any]], where: str) -> dict[str, Any]:
        """Return a line's `text`, `raw_text` and `caption`.

        A normalized text is preferred, since it is what is spoken. A list of texts, as LAION has, gives captions.
        """
        given = by_role.get("text", {})
        listed = [value for value in given.values() if isinstance(value, list)]
        captions = [each for value in (*listed, *by_role.get("caption", {}).values()) for each in captions_in(value)]
        texts = {key: as_text(value) or "" for key, value in given.items() if as_text(value)}
        for key, value in given.items():
            if isinstance(value, dict | list) and not captions_in(value) and fold_key(key) not in self._named:
                raise self._unread(where, key, "which holds neither a text nor a list of texts", "")
        first, *others = sorted(texts, key=lambda key: _NAMES["text"].index(fold_key(key))) or [""]
        for other in others:
            if texts[other].split() != texts[first].split() and fold_key(other) not in self._named:
                raise self._unread(where, other, f"whose words differ from those of `{first}`", "text")
        normalized, raw = (next(map(as_text, by_role.get(role, {}).values()), None) for role in ("normalized", "raw"))
        found = {
            "text": normalized or texts.get(first) or raw,
            "raw_text": raw or (texts.get(first) if normalized else None),
            "caption": one_or_all(captions),
        }
        return {key: value for key, value in found.items() if value}

    def _times(self, by_role: Mapping[str, dict[str, Any]], fields: Mapping[str, Any], where: str) -> dict[str, Any]:
        """Return the `offset`, `duration`, `channel` and `text_segments` that other columns give."""
        found: dict[str, Any] = {}
        if self.time_unit == "milliseconds":
            found = {key: _scaled(fields[key], 1000) for key in ("offset", "duration") if key in fields}
        starts, ends = (self._bound(by_role.get(role, {}), fields, where) for role in ("start", "end"))
        if starts or ends:
            found |= self._stretch(starts, ends, found.get("duration", fields.get("duration")), where)
        for value in by_role.get("channel", {}).values():
            side = _SIDES.get(value.strip().lower(), value) if isinstance(value, str) else value
            found["channel"] = int(side) if isinstance(side, float) and side.is_integer() else side
            if not isinstance(side, str) and fields.get("offset") in (None, "") and "offset" not in found:
                found |= {"offset": 0, "duration": None, LONE_DURATION: found.get("duration", fields.get("duration"))}
        for key, value in by_role.get("segments", {}).items():
            if isinstance(value, list) and all(isinstance(each, dict) and "text" in each for each in value):
                found["text_segments"] = list(filter(None, map(_whisper_segment, value)))
            elif isinstance(value, list):
                raise self._unread(where, key, "which is no list of objects with a `start`, an `end` and a `text`", "")
        return found

    def _bound(self, given: Mapping[str, Any], fields: Mapping[str, Any], where: str) -> tuple[str, Any] | None:
        """Return the column that gives the start or the end, and its value."""
        rivals = list(given) if fields.get("offset") in (None, "") else ["offset", *given]
        if len(rivals) > 1:
            raise self._unread(where, rivals[1], f"beside `{rivals[0]}`", "")
        return next(iter(given.items()), None)

    def _stretch(
        self, start: tuple[str, Any] | None, end: tuple[str, Any] | None, duration: Any, where: str
    ) -> dict[str, Any]:
        """Return the `offset` and `duration` that a start and an end give. Each is a column and its value."""
        bounds = [each for each in (start, end) if each]
        key = bounds[0][0]
        unit = self.time_unit or unit_named(words_of(key).rpartition(" ")[2])
        first, last = (_seconds(each[1], unit) if each else None for each in (start, end))
        if start and not end and duration in (None, ""):
            raise self._unread(where, key, "and neither an `end` nor a `duration`", "offset")
        if start and not isinstance(first, int | float):
            return {"offset": first}
        if not isinstance(last, int | float):
            return {"offset": first or 0, "duration": last if end else duration}
        length = round(last - (first or 0), 9)
        is_whole = end and all(isinstance(value, int) for _, value in bounds)
        is_named_for_samples = unit == "samples" and self.time_unit is None
        if is_named_for_samples or (unit is None and is_whole and length > LONGEST_WHOLE_SECONDS):
            raise UnreadError(
                f"{where} has a `{key}` that may not be in seconds. Write {self._setting('time_unit: samples')}, "
                "or `milliseconds` or `seconds` there. If its recordings are cut out already, "
                f"give the bundle {ignore_setting(*(column for column, _ in bounds))}."
            )
        return {"offset": first or 0, "duration": length}

    def _split(self, by_role: Mapping[str, dict[str, Any]], where: str) -> dict[str, Any]:
        """Return a line's `split` as it is written. A `subset` whose value names no split is passed over."""
        for key, value in by_role.get("split", {}).items():
            is_kept = fold_key(key) in self._named
            if split_of_value(value) or (key == "split" and is_kept):
                return {"split": value}
            if key == "split" and value == "other":  # As Common Voice has it.
                return {"split": REJECTED}
            if not is_kept and fold_key(key) != "subset":
                raise self._unread(where, key, f"whose {value!r:.40} is neither train, dev, val nor test", "")
        return {}

    def _expect_harmless(self, key: str, value: Any, where: str, *, has_words: bool) -> None:
        name, is_number = words_of(key), finite_float(value) is not None
        if _LIKE_SPLIT.search(name) or (isinstance(value, str) and value.lower() in _HELD_OUT_VALUES):
            raise self._unread(where, key, "which looks like a split", "split")
        is_time = is_number or isinstance(value, list) or _CLOCK.fullmatch(str(value))
        if is_time and (_LIKE_TIMES.search(name) or key.lower() in _SHORT_TIMES):
            raise self._unread(where, key, "which looks like a time", "start")
        if not is_number and _holds_text(name, value, has_words=has_words):
            raise self._unread(where, key, "which looks like text", "text")

    def _setting(self, option: str) -> str:
        path = f"path: {json.dumps(self._path, ensure_ascii=False)}, " if self._path else ""
        return f"`manifest: {{{path}{option}}}`"

    def _unread(self, where: str, column: str, cause: str, standard: str) -> UnreadError:
        quoted = json.dumps(column, ensure_ascii=False)
        use = f"If it is the {standard}, write {self._setting(f'columns: {{{standard}: {quoted}}}')}. "
        return UnreadError(
            f"{where} has the column `{column}`, {cause}. {use if standard else ''}To keep it as a field, give the "
            f"bundle `keep_fields: [{quoted}]`. If it is not wanted, give it {ignore_setting(column)}."
        )


def _holds_text(name: str, value: Any, *, has_words: bool) -> bool:
    """Tell by a column's name or its value. If a record has no other words, less will do, and objects are searched."""
    if isinstance(value, list):
        return bool(value) and _holds_text(name, value[0], has_words=has_words)
    if isinstance(value, dict):
        named = ((words_of(key), each) for key, each in value.items() if not has_words)
        return any(_holds_text(key, each, has_words=False) for key, each in named if not _NO_SPEECH.search(key))
    if not isinstance(value, str):
        return False
    is_named_so = _LIKE_TEXT.search(name) and not _OF_TEXT.search(name)
    return bool(is_named_so) or (is_prose(value, 4) if has_words else is_prose(value, 3) or is_sentence(value))


def split_of_value(value: Any) -> str | None:
    return split_named(value.strip()) if isinstance(value, str) else None


def captions_in(value: Any) -> list[str]:
    return [text for text in map(as_text, value if isinstance(value, list) else [value]) if text]


def one_or_all(captions: Iterable[str]) -> str | list[str]:
    distinct = list(dict.fromkeys(captions))
    return distinct[0] if len(distinct) == 1 else distinct


def _whisper_segment(segment: dict[str, Any]) -> dict[str, Any] | None:
    text, speaker = as_text(segment["text"]), as_text(segment.get("speaker"))
    times = {"start_s": segment.get("start"), "end_s": segment.get("end", "")}
    return times | {"text": text.strip()} | ({"speaker": speaker} if speaker else {}) if text else None


def _seconds(value: Any, unit: TimeUnit | None) -> Any:
    """Read a number, or a time such as `01:02.5`. Anything else stays, for its record to be dropped with it."""
    clock = _CLOCK.fullmatch(value) if isinstance(value, str) else None
    if clock:
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    return _scaled(value, 1000 if unit == "milliseconds" else 1)


def _scaled(value: Any, per_second: int) -> Any:
    number = finite_float(value)
    return value if number is None else number / per_second

"""Removes from a record the words of rows that were taken down, so that no copy of it in the store has them. No I/O.

The record keeps its shape, its times and its language. It is cut into the same rows, which are then left out again.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from prep_assets.inputs.keys import fold_key
from prep_assets.records.record import finite_float
from prep_assets.records.schema import LANG_KEYS, SPEAKER_KEYS, TEXT_KEYS
from prep_assets.records.sidecars import sidecar_record
from prep_assets.store.exclusions import ALL_OF_IT, ROUNDING_S
from prep_assets.store.takedown_format import Times, Where

REDACTED = "[taken down]"
_SAME_START_S = 2 * ROUNDING_S
"""A row starts at the frame nearest to its record's time, and an overlay names it to within a frame."""
_SAME_END_S = 0.25
_ROUNDED_DURATION_S = 0.5


def redacted(
    fields: Mapping[str, Any],
    times: Times,
    gone: Sequence[Times],
    where: Sequence[Where] = (),
    *,
    needs_all_of_its_sound: bool = False,
) -> dict[str, Any]:
    """Return the fields of a record at `times`, less what they say of the rows at `gone`.

    If all that the record is about has gone, so does every text in it, except in the fields by which a
    takedown's `where` finds it. Otherwise only the text of those rows goes, since its other rows need the rest.
    With `needs_all_of_its_sound`, the text also goes if any of the record's sound has, since no row can then use it.
    """
    if ALL_OF_IT in gone or any(_is_same(times, each) for each in gone):
        kept = _keys_read_by(where)
        return {key: value if fold_key(key) in kept else _without_text(value) for key, value in fields.items()}

    result, has_segments = dict(fields), isinstance(fields.get("text_segments"), list)
    is_broken = needs_all_of_its_sound and _spans_any(times, fields.get("duration"), gone)
    if has_segments or is_broken or _first_row_is_gone(times, gone):  # Beside segments, no row has the whole's text.
        result |= {key: _without_text(fields[key]) for key in TEXT_KEYS if key in fields}
    if has_segments:
        result["text_segments"] = [_redacted_segment(segment, gone) for segment in fields["text_segments"]]
    return result


def redacted_facts(facts: Mapping[str, Any], gone: Sequence[Times]) -> dict[str, Any]:
    """Return what the store knows of a uid, less what its sidecar says of the rows at `gone`."""
    if "sidecar" not in facts:
        return dict(facts)
    record = sidecar_record("", facts["sidecar"])
    return {**facts, "sidecar": redacted(facts["sidecar"], record.stretch[:2], gone)}


def told_apart(gone: Iterable[Times], kept: Sequence[Times]) -> list[Times]:
    """List the `gone` rows that no `kept` row starts with. Redacting any other would hit a kept row too."""
    longest = [(start, end and end + ROUNDING_S) for start, end in kept]
    within_s = _SAME_START_S + ROUNDING_S
    return [each for each in gone if not any(_first_row_is_gone(row, [each], within_s) for row in longest)]


def _keys_read_by(where: Sequence[Where]) -> set[str]:
    """Fold the keys of a record that cutting it and matching its rows depend on."""
    keys = {key for each in where for name in each for key in (name, name.partition(".")[0])}
    speaker = () if keys.isdisjoint(SPEAKER_KEYS) else SPEAKER_KEYS
    return set(map(fold_key, (*keys, *speaker, *LANG_KEYS)))


def _redacted_segment(segment: Any, gone: Sequence[Times]) -> Any:
    start = finite_float(segment.get("start_s")) if isinstance(segment, dict) else None
    if start is not None and _first_row_is_gone((max(start, 0), finite_float(segment.get("end_s"))), gone):
        return _without_text(segment)
    return segment


def _first_row_is_gone(times: Times, gone: Sequence[Times], within_s: float = _SAME_START_S) -> bool:
    """Say whether the row that would have a record's text has gone. A shorter record that starts with it is another."""
    start, end = times
    starting_with_it = (row_end for row_start, row_end in gone if abs(start - row_start) <= within_s)
    return any(end is None or (row_end is not None and end > row_end - _SAME_END_S) for row_end in starting_with_it)


def _spans_any(times: Times, duration: Any, rows: Sequence[Times]) -> bool:
    """Say whether a record spans a row. With only a `duration`, it may be the first of several stretches."""
    start, end = times[0], times[1] or finite_float(duration) or math.inf
    latest = end + (ROUNDING_S if times[1] else _ROUNDED_DURATION_S)
    bounds = ((first, last or first) for first, last in rows)
    return any(
        start - ROUNDING_S <= first and start < (first + last) / 2 < end and last <= latest for first, last in bounds
    )


def _is_same(first: Times, second: Times) -> bool:
    if first[1] is None or second[1] is None:
        return False
    return abs(first[0] - second[0]) <= _SAME_START_S and abs(first[1] - second[1]) <= _SAME_END_S


def _without_text(value: Any) -> Any:
    """Replace every text in a value, and any table of codes. Numbers stay, also those that are written as text."""
    if isinstance(value, dict):
        return {key: _without_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return REDACTED if any(isinstance(each, list) for each in value) else list(map(_without_text, value))
    is_text = isinstance(value, str) and value.strip() and finite_float(value) is None
    return REDACTED if is_text else value

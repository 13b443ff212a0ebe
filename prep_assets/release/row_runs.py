"""Reduces a group's rows to runs: consecutive rows of one uid that curation cannot tell apart, and so treats alike.

All that a row decides by itself is decided here: its draw under `fractions`, the first condition that it fails, and
its place in the sample that a cap takes. What is left to `curate` is to compare runs with each other.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from prep_assets.config.conditions import ValuesSeen, comparable
from prep_assets.config.fields import (
    IS_STRETCH,
    as_texts,
    column_for,
    family_column,
    first_texts,
    nearest_field,
    times_of,
)
from prep_assets.errors import ConfigError
from prep_assets.inputs.keys import fold_key
from prep_assets.kinds.arranging import VOICE
from prep_assets.records.names import stem_of
from prep_assets.release.accounts import ENTRY_STEP
from prep_assets.release.groups import PartGroup, RoutedRows
from prep_assets.release.rules import Rules
from prep_assets.release.taken_down import IS_TAKEN_DOWN
from prep_assets.release.voices import VOICES, voice_columns
from prep_assets.store.exclusions import FILE_HASH, STRETCH_MARK
from prep_assets.store.hashing import hash64
from prep_assets.store.tables import to_numpy, values_of

STRETCHES = pa.schema(
    {
        "recording": pa.uint64(),  # Null in a row that is no stretch.
        "start_s": pa.float64(),
        "end_s": pa.float64(),
        "is_own_uid": pa.bool_(),  # As in `tts`. Otherwise its uid, content and near copies are the whole recording's.
    }
)
"""Where rows lie in their recordings, so that curation can tell two stretches of one recording apart."""
_STRETCH_UID = rf"(?s)^(?P<file>.*){STRETCH_MARK}(?P<start>\d+\.?\d*),(?P<end>\d+\.?\d*|)$"


class GroupSummary(Struct):
    """What curation needs to know of some consecutive parts, besides their runs."""

    columns: list[str]
    fields: list[str]
    """Those of the fields that the settings name which any row has."""
    values_seen: list[tuple[bool, str | None]]
    """For each condition, whether its field held a number, and an example of any text."""
    unplaced: dict[str, int]
    """Rows that reach no split, by reason."""


def runs_schema(rules: Rules) -> pa.Schema:
    columns = {
        "route": pa.int16(),
        "split": pa.int16(),  # Counts along `rules.splits`.
        "shard": pa.int32(),
        "item": pa.int64(),
        "uid": pa.string(),
        "content": pa.uint64(),
        "rows": pa.int32(),
        "failed": pa.int16(),  # The step of the first condition that it fails.
    }
    columns |= {f"family_{number}": pa.list_(pa.string()) for number in range(1, len(rules.family) + 1)}
    if rules.remembers:
        columns |= {"uid_key": pa.uint64(), "file_key": pa.uint64()}
        if rules.speaker_column:
            columns["speaker_key"] = pa.uint64()
        if rules.config.split_by:
            columns |= {"value_key": pa.uint64(), "value_split": pa.int16()}
    if rules.caps:  # A cap samples rows, so each row is then a run.
        columns |= {"draw": pa.float64(), "duration_s": pa.float64()}
    return pa.schema(columns)


def summarize(
    group: PartGroup, routed: RoutedRows, rules: Rules, taken_down: NDArray[np.bool_] | None
) -> tuple[pa.Table, GroupSummary]:
    """Return a group's runs, and what else curation must know of it. If it has stretches, `STRETCHES` are added.

    If some rows may be `taken_down`, so is the column `IS_TAKEN_DOWN`.
    """
    rows, unplaced = routed.rows, Counter[str]()
    for marked in routed.unplaced:
        unplaced.update({entry["values"]: entry["counts"] for entry in marked["reason"].value_counts().to_pylist()})
    for marked in routed.refused:
        unplaced[ENTRY_STEP] += len(marked)

    failed, seen = np.zeros(len(rows), np.int16), [ValuesSeen() for _ in rules.config.conditions]
    for number, (name, condition) in enumerate(rules.config.conditions):
        passed = condition.passes(name, column_for(rows, name), seen[number])
        failed[~passed & (failed == 0)] = rules.first_condition + number

    offered = [each for each in (rows, *routed.refused) if len(each)]
    summary = GroupSummary(
        columns=offered[0].column_names if offered else [],
        fields=[name for name in rules.config.fields if any(column_for(t, name).null_count < len(t) for t in offered)],
        values_seen=[(each.has_number, each.text) for each in (*seen, *routed.seen)],
        unplaced=dict(unplaced),
    )
    if not len(rows):
        return runs_schema(rules).empty_table(), summary

    families = [family_column(rows, field) for field in rules.family]
    distinguishing = [routed.routes, to_numpy(rows["shard"]), to_numpy(rows["item"]), failed, *map(_codes, families)]
    stretches = find_stretches(rows, rules)
    if stretches is not None:
        distinguishing.append(_number_stretches(stretches))
    if rules.config.split_field:
        distinguishing.append(_codes(column_for(rows, rules.config.split_field)))
    has_voices = rules.parts_voices and VOICE in rows.column_names
    if has_voices:
        distinguishing.append(_codes(rows[VOICE]))
    if taken_down is not None:
        distinguishing.append(taken_down)
    starts = np.arange(len(rows)) if rules.caps else _run_starts(distinguishing)
    firsts = rows.take(starts)
    columns = {name: firsts[name] for name in ("shard", "item", "uid", "content")}
    columns |= {
        "route": routed.routes[starts],
        "rows": np.diff(starts, append=len(rows)),
        "failed": pa.array(failed[starts], mask=failed[starts] == 0),
    }
    columns |= _split_columns(group, firsts, routed.routes[starts], failed[starts] == 0, rules)
    if rules.remembers:
        columns |= key_columns(firsts, rules)
    columns |= {f"family_{number}": as_texts(column.take(starts)) for number, column in enumerate(families, 1)}
    if rules.caps:
        identities = zip(rows["uid"].to_pylist(), rows["segment"].to_pylist(), strict=True)
        draws = _uniform(f"{rules.seed} {group.bundle}/{uid} {segment}" for uid, segment in identities)
        columns |= {"draw": draws, "duration_s": rows["duration_s"]}

    schema = runs_schema(rules)
    if stretches is not None:
        columns |= {name: stretches[name].take(starts) for name in STRETCHES.names}
        schema = pa.schema([*schema, *STRETCHES])
    if has_voices:
        columns |= voice_columns(firsts)
        schema = pa.schema([*schema, *VOICES])
    if taken_down is not None:
        columns[IS_TAKEN_DOWN] = taken_down[starts]
        schema = schema.append(pa.field(IS_TAKEN_DOWN, pa.bool_()))
    return pa.table(columns).select(schema.names).cast(schema), summary


def key_columns(rows: pa.Table, rules: Rules) -> dict[str, Any]:
    """Return the hashes by which a dataset remembers rows, besides their content. Some kinds hash no files."""
    files = rows[FILE_HASH] if FILE_HASH in rows.column_names else pa.nulls(len(rows), pa.uint64())
    columns = {"uid_key": _hashes(rows["uid"].to_pylist()), "file_key": files}
    if rules.speaker_column:
        columns["speaker_key"] = _hashes(f"speaker {name}" for name in rows[rules.speaker_column].to_pylist())
    return columns


def _split_columns(
    group: PartGroup, rows: pa.Table, routes: NDArray[np.int16], passes: NDArray[np.bool_], rules: Rules
) -> dict[str, NDArray[np.integer]]:
    """Number each row's split. Under `fractions` that is drawn for its `split_by`, or for a family that it founds."""
    numbers = [-1 if route.split == rules.divided else rules.splits.index(route.split) for route in group.routes]
    splits = np.array(numbers, np.int16)[routes]
    if not (rules.config.fractions and rules.divided):
        return {"split": splits}
    if rules.config.split_field:
        keys = _split_keys(group.bundle, rows, rules.config.split_field, passes & (splits < 0))
    else:
        keys = _family_keys(rows, rules.config.family)
    names = rules.fraction_order()
    draws = _uniform(f"{rules.seed} {key}" for key in keys)
    places = np.cumsum([rules.config.fractions[name] for name in names])[:-1].searchsorted(draws, "right")
    drawn = np.array([rules.splits.index(name) for name in names], np.int16)[places]
    columns: dict[str, NDArray[np.integer]] = {"split": np.where(splits < 0, drawn, splits)}
    if rules.config.split_field:
        columns |= {"value_key": _hashes(f"value {key}" for key in keys), "value_split": drawn}
    return columns


def _split_keys(bundle: str, rows: pa.Table, field: str, is_needed: NDArray[np.bool_]) -> list[str]:
    """Return each row's value of a field, spelled one way. A row that `is_needed` must have exactly one."""
    column = column_for(rows, field)
    values = first_texts(column).fill_null("")
    distinct = pc.unique(values)
    spellings = [unicodedata.normalize("NFC", value.strip()) for value in distinct.to_pylist()]
    spellings = [comparable(fold_key(field), value) for value in spellings]
    keys = pa.array(spellings, pa.string()).take(pc.index_in(values, distinct))

    lacking = rows["uid"].filter(is_needed & to_numpy(pc.equal(keys, "")))
    if len(lacking):
        hint = nearest_field(field, rows.column_names)
        raise ConfigError(
            f"`split_by`: the bundle {bundle!r} has rows with no {field!r}, such as of {lacking[0].as_py()!r}.{hint} "
            f"Give it in the manifest (`keep_fields` must name a further key), in a score table, or for the whole "
            f"bundle with `fields: {{{field}: VALUE}}`. Or drop them: `where: {{{field}: {{missing: drop}}}}`."
        )
    counts = to_numpy(pc.list_value_length(as_texts(column)).fill_null(0))
    several = rows["uid"].filter(is_needed & (counts > 1))
    if len(several):
        raise ConfigError(
            f"`split_by`: the bundle {bundle!r} has rows with several values of {field!r}, such as of "
            f"{several[0].as_py()!r}, and a row can go to only one split. Split by a field that has one value."
        )
    found: list[str] = keys.to_pylist()
    return found


def _family_keys(rows: pa.Table, family: Sequence[str]) -> list[str]:
    """Return for each row the first of its family fields that is set, or else its uid."""
    keys: list[str] = rows["uid"].to_pylist()
    for field in reversed(family):
        values, owners = values_of(family_column(rows, field).combine_chunks())
        for name, owner in zip(reversed(values.cast(pa.string()).to_pylist()), owners[::-1].tolist(), strict=True):
            keys[owner] = name or keys[owner]
    return keys


def _codes(column: pa.ChunkedArray) -> NDArray[np.int32]:
    """Give equal values equal numbers."""
    if pa.types.is_list(column.type):
        column = pc.binary_join(as_texts(column), "\x1f")
    return to_numpy(column.combine_chunks().dictionary_encode("encode").indices)


def _run_starts(columns: Iterable[NDArray[np.integer]]) -> NDArray[np.intp]:
    differs = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(np.append(True, differs))


def _hashes(names: Iterable[str]) -> NDArray[np.uint64]:
    return np.fromiter(map(hash64, names), np.uint64)


def _uniform(identities: Iterable[str]) -> NDArray[np.float64]:
    return _hashes(identities) / 2.0**64


def find_stretches(rows: pa.Table, rules: Rules) -> pa.Table | None:
    """Return the `STRETCHES` columns of some rows, or None if no row is a stretch or no rows are compared.

    A row is one if its kind says so, or if its uid is like `talk.wav#t=8,10`.
    """
    if rules.compares_rows and IS_STRETCH in rows.column_names and pc.any(rows[IS_STRETCH]).as_py():
        starts, ends = times_of(rows)
        recordings = pc.if_else(pc.and_(rows[IS_STRETCH], starts.is_valid()), rows["content"], None)
        return pa.table([recordings, starts, ends, pa.repeat(False, len(rows))], schema=STRETCHES)
    if not (rules.remembers and pc.any(pc.match_substring(rows["uid"], STRETCH_MARK)).as_py()):
        return None
    parsed = pc.extract_regex(rows["uid"], _STRETCH_UID)
    files, starts, ends = (pc.struct_field(parsed, name) for name in ("file", "start", "end"))
    ends = pc.if_else(pc.equal(ends, ""), "inf", ends)
    distinct = pc.unique(files).drop_null()
    hashes = pa.array(_hashes(map(stem_of, distinct.to_pylist())))
    columns = [hashes.take(pc.index_in(files, distinct)), starts, ends, pa.repeat(True, len(rows))]
    return pa.table(columns, STRETCHES.names).cast(STRETCHES)


def _number_stretches(stretches: pa.Table) -> NDArray[np.int64]:
    """Give each stretch a number of its own, and all other rows the same one."""
    return np.where(to_numpy(stretches["recording"].is_valid()), np.arange(len(stretches)), -1)

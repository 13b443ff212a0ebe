"""Passes over any fields of a split's rows: to filter them, or to tell the sources of a mixture apart.

A field comes from the index if that has it, and otherwise from the scores or the shards. This module is slow to import,
so the others import it when they need it.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets.config.conditions import ALIASES, MATCHING_VERSION, Condition, Scalar, ValuesSeen, with_fallbacks
from prep_assets.config.fields import (
    SCORABLE,
    SPEAKER,
    column_for,
    is_in_meta,
    is_scored,
    may_suggest,
    with_fields,
    with_scores,
)
from prep_assets.errors import ConfigError, abbreviate, suggest
from prep_assets.inputs.json import dumps, loads
from prep_assets.inputs.settings import Origin, validate
from prep_assets.loading.files import OpenFiles
from prep_assets.loading.index import DecodedColumns, places_by_shard
from prep_assets.store import tables
from prep_assets.store.format import Shard
from prep_assets.store.hashing import digest
from prep_assets.store.index import CONTENT, SCORES
from prep_assets.store.tables import ROWS, table_of, values_of

if TYPE_CHECKING:
    from prep_assets.loading.stored import StoredSplit

Conditions = list[tuple[str, Condition]]

_SHARD_FIELDS = ("bundle", "part")
_PLACES = ("shard", "row", "start", "stop")
"""In a view's filter these names mean the index's columns, although `where` looks for them in the metadata."""
_AHEAD = 8
_KEPT_BYTES = 64 << 20
_MEASURES = ("duration_s", "quality")
_NAMES = (*_SHARD_FIELDS, SPEAKER, *(field.name for field in ROWS if field.type == pa.string()))
"""Fields that hold text, though it may be typed as numbers."""
_SHOWN, _COMPARED, _SAMPLED_METAS = 3, 20_000, 16
"""For a warning: the absent values that it names, and the values and rows among which it seeks the nearest."""
_NO_VALUE = "None"
_SEPARATOR = "\0"
_SEVERAL = -1
"""The code of a row that has several values of the field to mix by."""


def scan_fields(stored: "StoredSplit", names: Sequence[str]) -> Iterator[pa.Table]:
    """Yield the fields `names`, a bounded number of rows at a time. Metadata comes as lists of strings."""
    index, shards = stored.index, stored.shards
    labels = [[getattr(shard, name) for shard in shards] for name in _SHARD_FIELDS]
    of_shards = table_of(labels, pa.schema(dict.fromkeys(_SHARD_FIELDS, pa.string())))
    labelled = [name for name in _SHARD_FIELDS if name not in index.names]
    others = with_fallbacks([name for name in names if name not in (*labelled, *_PLACES)])
    scores = [SCORES] if any(name in SCORABLE or name not in index.names for name in others) else []
    in_shards = _ShardFields(stored.files, shards)
    for batch in index.batches([name for name in index.names if name in (*names, *others, *scores, "shard", "row")]):
        rows = in_shards.added_to(with_scores(batch, others), others)
        found = {name: column_for(rows, name) for name in others}
        found |= {name: of_shards[name].take(rows["shard"]) for name in labelled if name in names}
        yield pa.table({name: found[name] if name in found else rows[name] for name in names})


class _ShardFields:
    """Decodes fields a shard at a time, and keeps the latest, since an index may come back to a shard."""

    def __init__(self, files: OpenFiles, shards: list[Shard]) -> None:
        self._files, self._shards = files, shards
        self._kept = DecodedColumns(_KEPT_BYTES)

    def added_to(self, rows: pa.Table, fields: Sequence[str]) -> pa.Table:
        """Add to some rows of the index what their shards hold of the fields that they lack."""
        if not any(is_in_meta(rows, field) or rows[field].null_count for field in fields):
            return rows
        by_shard = places_by_shard(rows)
        numbers, runs = list(by_shard), [rows.take(places) for places in by_shard.values()]
        lacking = [
            tuple(field for field in fields if is_in_meta(run, field) and not is_scored(run, field)) for run in runs
        ]
        needed = [place for place, wanted in enumerate(lacking) if wanted]
        for done, place in enumerate(needed):
            self._files.prefetch(self._shards[numbers[each]].rows for each in needed[done : done + _AHEAD])
            found = self._of_shard(numbers[place], lacking[place]).take(runs[place]["row"])
            for name in found.column_names:
                if name not in runs[place].column_names:
                    runs[place] = runs[place].append_column(name, found[name])
        order = np.concatenate(list(by_shard.values()))
        return pa.concat_tables(runs, promote_options="default").take(np.argsort(order))

    def _of_shard(self, number: int, fields: tuple[str, ...]) -> pa.Table:
        if (found := self._kept.get((number, fields))) is None:
            file = tables.open_parquet(pa.py_buffer(self._files.read(self._shards[number].rows)))
            columns = [name for name in file.schema_arrow.names if name in (*fields, "segment") and name != "meta"]
            found = file.read(columns, use_threads=False)
            if CONTENT in fields:
                found = found.append_column(CONTENT, file.read(["content"], use_threads=False)["content"])
            found = self._kept.add((number, fields), with_fields(found, file, fields))
        return found


# Filtering


def conditions_of(keywords: Mapping[str, Any], schema: pa.Schema) -> Conditions:
    """Turn the keywords of `Dataset.filter` into conditions."""
    conditions = []
    for keyword, typed in keywords.items():
        field, given = ALIASES.get(keyword, keyword), _plain(typed)
        if field in _MEASURES and not isinstance(given, dict):
            if not (isinstance(given, tuple | list) and len(given) == 2):
                raise ConfigError(f"Filter {keyword} by a pair, (lowest, highest), with None for an open end.")
            given = {"min": given[0], "max": given[1]}
        elif _is_range(given) and _may_be_number(field, schema):
            given = {"min": given[0], "max": given[1]}
        conditions.append((field, validate(Condition, given, Origin("filter"), (keyword,))))
    return conditions


def _plain(given: Any) -> Any:
    """Convert NumPy's values to Python's, and a set to a list."""
    if isinstance(given, set | frozenset):
        given = sorted(given)
    if isinstance(given, tuple | list):
        return (tuple if isinstance(given, tuple) else list)(map(_plain, given))
    return given.tolist() if isinstance(given, np.generic | np.ndarray) else given


def _is_range(given: Any) -> bool:
    is_pair = isinstance(given, tuple) and len(given) == 2
    return is_pair and all(end is None or type(end) in (int, float) for end in given)


def _may_be_number(field: str, schema: pa.Schema) -> bool:
    if field not in schema.names:
        return field not in _NAMES
    dtype = schema.field(field).type
    return bool(pa.types.is_integer(dtype) or pa.types.is_floating(dtype))


def passing(stored: "StoredSplit", conditions: Conditions) -> tuple[NDArray[np.int64], list[str | None]]:
    """Return the split's rows that meet every condition, and for each condition a warning, or None.

    A condition gets a warning if it names a field or a value that no row has.
    """
    is_costly = any(field not in (*stored.column_names, *_SHARD_FIELDS) for field, _ in conditions)
    key = f"passing {MATCHING_VERSION} {conditions!r}"
    if len(stored.taken_down):  # The warnings quote other rows.
        key += f" without {digest(stored.taken_down.data)}"
    data = stored.derived(key, lambda: _scan(stored, conditions), is_costly=is_costly)
    count = int.from_bytes(data[-8:], "little")
    return np.frombuffer(data, np.int64, count), loads(bytes(data[8 * count : -8]))


def _scan(stored: "StoredSplit", conditions: Conditions) -> Iterator[bytes]:
    """Yield the rows that pass, then the warnings as JSON, then the count of those rows."""
    first, count, present = 0, 0, set[str]()
    tests = [(field, condition, ValuesSeen()) for field, condition in conditions]
    for rows in stored.fields(sorted({field for field, _ in conditions})):
        masks = [condition.passes(field, rows[field], seen) for field, condition, seen in tests]
        passed = np.flatnonzero(np.all(masks, axis=0)) + first
        yield passed.astype(np.int64).tobytes()
        first, count = first + len(rows), count + len(passed)
        present.update(field for field in rows.column_names if rows[field].null_count < len(rows))
    messages: list[str | None] = []
    for field, condition, seen in tests:
        seen.check(field)
        if field not in present:
            messages.append(_absent_field(stored, field, condition))
        elif unmatched := condition.unmatched(field, seen):
            messages.append(_absent_values(stored, field, unmatched))
        else:
            messages.append(None)
    yield dumps(messages) + count.to_bytes(8, "little")


def _absent_field(stored: "StoredSplit", field: str, condition: Condition) -> str:
    """Refuse a field that no row has, as `where` does, unless it is a column or the condition allows for that."""
    message = f"No row has {field!r} to filter on."
    if field in stored.column_names:
        return message
    sampled = range(0, len(stored), max(1, len(stored) // _SAMPLED_METAS))
    columns = filter(may_suggest, stored.column_names)
    known = [*ALIASES, *_SHARD_FIELDS, *columns, *(key for row in sampled for key in stored.meta(row))]
    message += f" {suggest(field, (name for name in dict.fromkeys(known) if name != field))}"
    if condition.missing == "drop":
        raise ConfigError(message)
    return message


def _absent_values(stored: "StoredSplit", field: str, unmatched: list[Scalar]) -> str:
    """Say which values no row has, and offer the nearest among the first that rows do have."""
    known: dict[str, str] = {}
    first = 0
    for rows in stored.fields([field]):
        served = np.isin(np.arange(first, first + len(rows)), stored.taken_down, invert=True)
        first += len(rows)
        distinct = values_of(rows[field].filter(served).combine_chunks())[0].unique()[:_COMPARED].to_pylist()
        known.update((str(value).casefold(), str(value)) for value in distinct)
        if len(known) >= _COMPARED:
            break
    near = (get_close_matches(str(value).casefold(), known, n=1) for value in islice(unmatched, _SHOWN))
    offered = " or ".join(dict.fromkeys(f"{known[found[0]]!r:.80}" for found in near if found))
    hint = f"Did you mean {offered}?" if offered else f"Rows have {abbreviate(f'{v!r:.40}' for v in known.values())}."
    return f"No row has the {field} {abbreviate(map(repr, unmatched), _SHOWN)}. {hint}"


# Sources of a mixture


def codes_of(
    stored: "StoredSplit", field: str, selected: NDArray[np.int64] | None
) -> tuple[list[str], NDArray[np.int32]]:
    """Return the split's values of a field, as text, and each selected row's place among them."""
    column = ALIASES.get(field, field)
    data = stored.derived(f"codes of {column}", lambda: _codes_then_names(stored, column))
    codes = np.frombuffer(data, np.int32, len(stored))
    names, codes = json.loads(bytes(data[codes.nbytes :])), codes if selected is None else codes[selected]
    if codes.min(initial=0) == _SEVERAL:
        uid = stored.cell("uid", int(codes.argmin() if selected is None else selected[codes.argmin()]))
        raise ConfigError(f"{uid!r} has several values of {field!r}, so it is of no one source. Mix by another field.")
    if names == [_NO_VALUE] and column != "dataset":
        choices = {"bundle", *ALIASES, "dataset", *stored.meta(0)} - {field, column}
        remedy = "A manifest's own keys reach the store by the bundle's `keep_fields`"
        raise ConfigError(f"No row has a {field!r} to mix by. {suggest(field, sorted(choices))} {remedy}.")
    return names, codes


def _codes_then_names(stored: "StoredSplit", column: str) -> Iterator[bytes]:
    places = dict[str, int]()

    def place(value: object) -> int:
        name = str(value) or _NO_VALUE
        return _SEVERAL if _SEPARATOR in name else places.setdefault(name, len(places))

    for rows in stored.fields([column]):
        for values in rows[column].chunks:
            if pa.types.is_list(values.type):
                values = pc.binary_join(values.cast(pa.list_(pa.string())), _SEPARATOR)
            coded = values.dictionary_encode(null_encoding="encode")
            own_places = np.array(list(map(place, coded.dictionary.to_pylist())), np.int32)
            yield own_places[tables.to_numpy(coded.indices)].tobytes()
    yield json.dumps(list(places)).encode()

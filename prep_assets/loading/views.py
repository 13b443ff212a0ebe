"""Turns the keywords of `Dataset.filter` into conditions, and finds the rows that meet them."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.config.conditions import ALIASES, MATCHING_VERSION, Condition, Scalar, ValuesSeen
from prep_assets.errors import ConfigError, abbreviate, suggest
from prep_assets.inputs.json import dumps, loads
from prep_assets.inputs.settings import Origin, validate
from prep_assets.loading.fields import SHARD_FIELDS
from prep_assets.loading.stored import StoredSplit
from prep_assets.store.index import SCORES
from prep_assets.store.tables import ROWS, values_of

Conditions = list[tuple[str, Condition]]

_MEASURES = ("duration_s", "quality")
_NAMES = (*SHARD_FIELDS, "speaker", *(field.name for field in ROWS if field.type == pa.string()))
"""Fields that hold text, though it may be typed as numbers."""
_SHOWN, _COMPARED, _SAMPLED_METAS = 3, 20_000, 16


def conditions_of(keywords: Mapping[str, Any], schema: pa.Schema) -> Conditions:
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
    return bool(pa.types.is_integer(dtype := schema.field(field).type) or pa.types.is_floating(dtype))


def passing(stored: StoredSplit, conditions: Conditions) -> tuple[NDArray[np.int64], list[str | None]]:
    """Return the split's rows that meet every condition, and for each condition a warning of what it names in vain."""
    is_costly = any(field not in (*stored.column_names, *SHARD_FIELDS) for field, _ in conditions)
    key = f"passing {MATCHING_VERSION} {conditions!r}"
    data = stored.derived(key, lambda: _scan(stored, conditions), is_costly=is_costly)
    count = int.from_bytes(data[-8:], "little")
    return np.frombuffer(data, np.int64, count), loads(bytes(data[8 * count : -8]))


def _scan(stored: StoredSplit, conditions: Conditions) -> Iterator[bytes]:
    """Yield the rows that pass, then the warnings as JSON, then the count of those rows."""
    first, count, present = 0, 0, set[str]()
    tests = [(field, condition, ValuesSeen()) for field, condition in conditions]
    for rows in stored.fields(sorted({field for field, _ in conditions})):
        masks = [condition.passes(field, rows[field], seen) for field, condition, seen in tests]
        passed = np.flatnonzero(np.all(masks, axis=0)) + first
        yield passed.astype(np.int64).tobytes()
        first, count = first + len(rows), count + len(passed)
        present.update(field for field in rows.column_names if rows[field].null_count < len(rows))
    doubts: list[str | None] = []
    for field, condition, seen in tests:
        seen.check(field)
        if field not in present:
            doubts.append(_absent_field(stored, field, condition))
        elif unmatched := condition.unmatched(field, seen):
            doubts.append(_absent_values(stored, field, unmatched))
        else:
            doubts.append(None)
    yield dumps(doubts) + count.to_bytes(8, "little")


def _absent_field(stored: StoredSplit, field: str, condition: Condition) -> str:
    """Refuse a field that no row has, as `where` does, unless it is a column or the condition allows for that."""
    message = f"No row has {field!r} to filter on."
    if field in stored.column_names:
        return message
    sampled = range(0, len(stored), max(1, len(stored) // _SAMPLED_METAS))
    columns = (name for name in stored.column_names if name != SCORES)
    known = [*ALIASES, *SHARD_FIELDS, *columns, *(key for row in sampled for key in stored.meta(row))]
    message += f" {suggest(field, (name for name in dict.fromkeys(known) if name != field))}"
    if condition.missing == "drop":
        raise ConfigError(message)
    return message


def _absent_values(stored: StoredSplit, field: str, unmatched: list[Scalar]) -> str:
    """Say which values no row has, and offer the nearest among the first that rows do have."""
    known: dict[str, str] = {}
    for rows in stored.fields([field]):
        distinct = values_of(rows[field].combine_chunks())[0].unique()[:_COMPARED].to_pylist()
        known.update((str(value).casefold(), str(value)) for value in distinct)
        if len(known) >= _COMPARED:
            break
    near = (get_close_matches(str(value).casefold(), known, n=1) for value in islice(unmatched, _SHOWN))
    offered = " or ".join(dict.fromkeys(f"{known[found[0]]!r:.80}" for found in near if found))
    hint = f"Did you mean {offered}?" if offered else f"Rows have {abbreviate(f'{v!r:.40}' for v in known.values())}."
    return f"No row has the {field} {abbreviate(map(repr, unmatched), _SHOWN)}. {hint}"

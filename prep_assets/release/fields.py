"""Loads shards' rows for the index stage: their columns, and any field of their metadata that curation names."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep_assets.errors import ConfigError, suggest
from prep_assets.filters import ALIASES
from prep_assets.format import Shard
from prep_assets.inputs.json import dumps, loads, printable
from prep_assets.storage import concurrently
from prep_assets.store import Store
from prep_assets.tables import numbers, open_parquet

META_PREFIX = "meta:"

_INTERNAL = ("item", "start", "stop", "content", "meta", "shard", "row")
"""Columns that are no business of users. A field of one of these names is the metadata's."""
_OPTIONAL = ("lang", "tags", "quality")
"""Columns that a kind may leave empty, though the metadata has such a field."""
_TEXTS = pa.list_(pa.string())


def load_rows(store: Store, shards: Sequence[Shard], first: int, fields: Sequence[str]) -> pa.Table:
    """The rows of `shards`, which are numbered from `first`. Fields that are no column become `meta:<field>`."""

    def load(numbered: tuple[int, Shard]) -> pa.Table:
        file = open_parquet(store.get(numbered[1].rows))
        table = file.read([name for name in file.schema_arrow.names if name != "meta"], use_threads=False)
        if wanted := [field for field in fields if _is_in_meta(table, field)]:
            metas = [loads(meta or "{}") for meta in file.read(["meta"], use_threads=False)["meta"].to_pylist()]
            for field in wanted:
                values = [_texts(_lookup(meta, field)) for meta in metas]
                table = table.append_column(META_PREFIX + field, pa.array(values, _TEXTS))
        table = table.append_column("shard", pa.array(np.full(len(table), numbered[0], np.int32)))
        return table.append_column("row", pa.array(np.arange(len(table), dtype=np.int32)))

    loaded = concurrently(load, enumerate(shards, first), when=store.root.remote)
    return pa.concat_tables(loaded, promote_options="default")


def _is_in_meta(rows: pa.Table, field: str) -> bool:
    if field in _INTERNAL or field not in rows.column_names:
        return True
    return field in _OPTIONAL and rows[field].null_count == len(rows)


def column_for(rows: pa.Table, field: str) -> pa.ChunkedArray:
    """A field's column, the field as `load_rows` found it in the metadata, or the first of those that each row has."""
    names = [name for name in (field, META_PREFIX + field) if name in rows.column_names and name not in _INTERNAL]
    found = [rows[name] for name in names if rows[name].null_count < len(rows)]
    if len(found) > 1:
        return pc.coalesce(*map(as_texts, found))
    return found[0] if found else pa.chunked_array([pa.nulls(len(rows), _TEXTS)])


def as_texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each value as a list of texts."""
    if pa.types.is_list(column.type):
        return column.cast(_TEXTS)
    values = column.cast(pa.string()).combine_chunks()
    offsets = np.concatenate([[0], numbers(values.is_valid()).cumsum()], dtype=np.int32)
    return pa.chunked_array([pa.ListArray.from_arrays(offsets, values.drop_null(), mask=values.is_null())])


def require(setting: str, field: str, splits: Collection[pa.Table]) -> None:
    """A field that no row has is more likely misspelled than meant."""
    filled = [rows for rows in splits if len(rows)]
    if filled and all(column_for(rows, field).null_count == len(rows) for rows in filled):
        columns = (name for name in filled[0].column_names if not (name in _INTERNAL or name.startswith(META_PREFIX)))
        nearest = suggest(field, (name for name in (*columns, *ALIASES) if ALIASES.get(name, name) != field))
        hint = f" {nearest}" if nearest.endswith("?") else ""
        raise ConfigError(
            f"`{setting}`: no row has {field!r}.{hint} Name a key that `explain --json` shows in a row's `meta`; "
            "a tokens bundle keeps further keys of its manifest with `keep_fields`."
        )


def _lookup(meta: Any, field: str) -> Any:
    """A field by its name, or by a dotted path such as `audio_quality.score`."""
    for name in (field, *(alias for alias, meant in ALIASES.items() if meant == field)):
        if name in meta:
            return meta[name]
    for step in field.split("."):
        meta = meta.get(step) if isinstance(meta, dict) else None
    return meta


def _texts(value: Any) -> list[str] | None:
    """Metadata has no fixed types, so every value becomes a list of texts."""
    if value is None:
        return None
    values = (int(each) if isinstance(each, float) and each.is_integer() else each for each in _as_list(value))
    return [printable(each) if isinstance(each, str) else dumps(each).decode() for each in values if each is not None]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]

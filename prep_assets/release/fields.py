"""Loads shards' rows for the index stage: their columns, and any field of their metadata that curation names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from prep_assets.format import Shard
from prep_assets.inputs.json import dumps, loads, printable
from prep_assets.storage import concurrently
from prep_assets.store import Store
from prep_assets.tables import open_parquet

META_PREFIX = "meta:"


def load_rows(store: Store, shards: Sequence[Shard], first: int, fields: Sequence[str]) -> pa.Table:
    """The rows of `shards`, which are numbered from `first`. Fields that are no column become `meta:<field>`."""

    def load(numbered: tuple[int, Shard]) -> pa.Table:
        file = open_parquet(store.get(numbered[1].rows))
        names = file.schema_arrow.names
        table = file.read([name for name in names if name != "meta"], use_threads=False)
        if wanted := [field for field in fields if field not in names]:
            metas = [loads(meta or "{}") for meta in file.read(["meta"], use_threads=False)["meta"].to_pylist()]
            for field in wanted:
                values = [_texts(lookup(meta, field)) for meta in metas]
                table = table.append_column(META_PREFIX + field, pa.array(values, pa.list_(pa.string())))
        table = table.append_column("shard", pa.array(np.full(len(table), numbered[0], np.int32)))
        return table.append_column("row", pa.array(np.arange(len(table), dtype=np.int32)))

    return pa.concat_tables(concurrently(load, enumerate(shards, first), when=store.root.remote))


def column_for(rows: pa.Table, field: str) -> pa.ChunkedArray:
    return rows[field if field in rows.column_names else META_PREFIX + field]


def lookup(meta: Any, field: str) -> Any:
    """A field by its name, or by a dotted path such as `audio_quality.score`."""
    if field in meta:
        return meta[field]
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

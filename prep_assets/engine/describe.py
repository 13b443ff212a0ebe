"""Gives stored rows their fields without building their part again: no source is read, and no array is written."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from prep_assets.engine.manifest import load_records
from prep_assets.engine.plan import PartPlan
from prep_assets.inputs.json import dumps, loads
from prep_assets.kinds.base import Kind
from prep_assets.kinds.gather import described_again
from prep_assets.kinds.uidwise import UidwiseKind
from prep_assets.records.join import by_uid, with_defaults
from prep_assets.records.schema import filter_columns
from prep_assets.store import Store, paths, tables
from prep_assets.store.columns import table_of
from prep_assets.store.format import PartRecord
from prep_assets.store.writers import ContentFile, TableWriter

_HELD_BYTES = 1 << 20


def with_todays_fields(store: Store, kind: Kind[Any], plan: PartPlan) -> PartRecord:
    """Write a built part's table of rows again, from today's records. The result is what building it would give."""
    record = plan.record
    assert record and record.shard and isinstance(kind, UidwiseKind)
    records = by_uid(load_records(store, plan.bundle, plan.records))
    uids, rows = store.table(record.tables["uids"]), store.table(record.shard.rows)
    with ExitStack() as stack:
        file = ContentFile(store, paths.bundle(plan.bundle).shards, ".rows.parquet", stack, _HELD_BYTES, recheck=True)
        writer = TableWriter(file, tables.ROWS)
        for batch in described_again(kind, records, uids, rows):
            writer.append(batch)
        return replace(record, shard=replace(record.shard, rows=writer.finish()))


def with_bundle_fields(rows: pa.Table, fields: Mapping[str, Any]) -> pa.Table:
    """Fill in a bundle's `fields`, for a kind whose rows have no records to join them with."""
    metas = [dumps(with_defaults(loads(meta), fields)) for meta in rows["meta"].to_pylist()]
    columns = {"meta": metas}
    for name, default in filter_columns(dict(fields)).items():
        if default is not None:
            columns[name] = [default if value is None else value for value in rows[name].to_pylist()]
    filled = table_of(list(columns.values()), pa.schema(map(rows.field, columns)))
    for name in columns:
        rows = rows.set_column(rows.column_names.index(name), rows.field(name), filled[name])
    return rows

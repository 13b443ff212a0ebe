"""Writes what a kind gives for one part into files of the store, and accounts for it."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from operator import methodcaller
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import UNSET
from msgspec.structs import replace
from numpy.typing import NDArray

from prep_assets.backends import concurrently
from prep_assets.backends.base import SMALL_BYTES
from prep_assets.engine.manifest import load_records
from prep_assets.engine.plan import PartPlan
from prep_assets.errors import UnexpectedError, printable
from prep_assets.inputs.json import dumps, loads
from prep_assets.kinds.arranging import OWN_SPLIT
from prep_assets.kinds.base import HasManifests, Kind, OutputBatch
from prep_assets.kinds.gather import described_again
from prep_assets.kinds.uidwise import UidwiseKind
from prep_assets.records.join import with_defaults
from prep_assets.records.schema import filter_columns
from prep_assets.store import Store, paths, tables
from prep_assets.store.format import Note, PartRecord, Shard, Tally, by_model, summed_seconds
from prep_assets.store.tables import table_of
from prep_assets.store.takedown_format import Sighting
from prep_assets.store.writers import ArrayWriter, ContentFile, StageWriter, TableWriter

_REBUILD_BYTES = 128 << 20
"""How much of an array a rebuild holds back, in the hope that it is unchanged."""


class PartOutput:
    """A part's files while they are written. Nobody sees them until they are stored, and `stack` ends them."""

    def __init__(self, store: Store, kind: Kind[Any], plan: PartPlan, through: str, stack: ExitStack) -> None:
        self._store, self._kind, self._plan, self._through, self._stack = store, kind, plan, through, stack
        names = ("drops", "uids") if through == "uids" else tables.STAGE_TABLES
        self._stages = StageWriter(store, plan.bundle, names, stack)
        self._rows = _rows_writer(store, plan.bundle, stack)
        self._arrays: dict[str, ArrayWriter] = {}
        self._counters = _Counters(through)
        self.sightings: list[Sighting] = []

    def append(self, batch: OutputBatch) -> None:
        for name, array in batch.arrays.items():
            self._append_array(name, array)
        if not batch.holds_only_arrays:
            self._append_tables(batch)

    def _append_array(self, name: str, array: NDArray[Any]) -> None:
        if name not in self._arrays:
            hold = _REBUILD_BYTES if self._plan.previous else SMALL_BYTES
            file = ContentFile(self._store, paths.bundle(self._plan.bundle).shards, ".npy", self._stack, hold)
            self._arrays[name] = ArrayWriter(name, file, array)
        self._arrays[name].append(array)

    def _append_tables(self, batch: OutputBatch) -> None:
        fields = self._kind.options.fields
        if batch.rows is not None and fields and not isinstance(self._kind, HasManifests):
            batch.rows = _with_bundle_fields(batch.rows, fields)
        for name, writer in [*self._stages.tables.items(), ("rows", self._rows)]:
            table = getattr(batch, name)
            if table is not None:
                writer.append(table)
        self._counters.add(batch)
        self.sightings += batch.sightings

    def store(self) -> PartRecord:
        """Store the files, and return the record that names them."""
        plan, counters = self._plan, self._counters
        uids, segments = counters.close()
        writers: list[ArrayWriter | StageWriter | TableWriter] = [*self._arrays.values(), self._stages]
        if self._through == "shard":
            writers.append(self._rows)
        # Together, since each waits for an fsync or a request.
        done: dict[object, Any] = dict(zip(writers, concurrently(methodcaller("finish"), writers), strict=True))
        place, shard = (plan.bundle, plan.part.key), None
        if self._rows in done:
            arrays = {name: done[self._arrays[name]] for name in self._kind.arrays_stored if name in self._arrays}
            shard = Shard(*place, done[self._rows], arrays, counters.has_stretches, _listed(counters.splits))
        identity, seconds = (*place, plan.key, plan.key_inputs), round(counters.seconds, 6)
        record = PartRecord(*identity, done[self._stages], shard, uids, segments, seconds, counters.notes)
        return replace(record, labelled=by_model(counters.labelled) or UNSET)


class _Counters:
    """Counts what was kept from the tables themselves, and holds that against what the kind says it met."""

    def __init__(self, through: str) -> None:
        self._kept_table = {"uids": "uids", "segments": "segments", "shard": "rows"}[through]
        self._uids, self._segments = Tally(), Tally()
        self._uid_drops, self._segment_drops = Counter[str](), Counter[str]()
        self.seconds, self.has_stretches = 0.0, False
        self.splits: set[str] = set()
        self.notes: dict[str, Note] = {}
        self.labelled: set[tuple[str, str]] = set()
        self._dropped_s: list[Mapping[str, float]] = []

    def add(self, batch: OutputBatch) -> None:
        self._uids.seen += batch.seen
        self._segments.seen += batch.cut
        self.labelled |= batch.labelled
        self._dropped_s.append(batch.dropped_s)
        if (kept := getattr(batch, self._kept_table)) is not None:
            self._uids.kept += pc.count_distinct(kept["item"]).as_py()
            if self._kept_table != "uids":
                self._segments.kept += len(kept)
                self.seconds += float(tables.to_numpy(kept["duration_s"].drop_null()).sum())
        if batch.rows is not None and "is_stretch" in batch.rows.column_names:
            self.has_stretches |= batch.rows["is_stretch"].null_count < len(batch.rows)
        self.splits |= _splits_of(batch.rows)
        if batch.drops is not None:
            reasons, segment = batch.drops["reason"], batch.drops["segment"]
            self._uid_drops.update(reasons.filter(segment.is_null()).to_pylist())
            self._segment_drops.update(reasons.filter(segment.is_valid()).to_pylist())
        for code, message in batch.notes:
            self.notes.setdefault(code, Note(0, printable(message))).count += 1

    def close(self) -> tuple[Tally, Tally]:
        self._uids.dropped = dict(sorted(self._uid_drops.items()))
        self._segments.dropped = dict(sorted(self._segment_drops.items()))
        self._segments.dropped_s = summed_seconds(self._dropped_s)
        if not (self._uids.balanced and self._segments.balanced):
            raise UnexpectedError(
                f"The kind did not account for every record: {self._uids}, {self._segments}. Fix its code."
            )
        return self._uids, self._segments


def with_todays_fields(store: Store, kind: Kind[Any], plan: PartPlan) -> PartRecord:
    """Write a built part's table of rows again, from today's records. The result is what building it would give."""
    record = plan.record
    assert record and record.shard and isinstance(kind, UidwiseKind) and isinstance(kind, HasManifests)
    records = kind.records_by_uid(load_records(store, plan.bundle, plan.records))
    uids, rows = store.table(record.tables["uids"]), store.table(record.shard.rows)
    with ExitStack() as stack:
        writer = _rows_writer(store, plan.bundle, stack)
        splits: set[str] = set()
        for batch in described_again(kind, records, uids, rows):
            writer.append(batch)
            splits |= _splits_of(batch)
        return replace(record, shard=replace(record.shard, rows=writer.finish(), splits=_listed(splits)))


def _rows_writer(store: Store, bundle: str, stack: ExitStack) -> TableWriter:
    file = ContentFile(store, paths.bundle(bundle).shards, ".rows.parquet", stack, SMALL_BYTES)
    return TableWriter(file, tables.ROWS)


def _splits_of(rows: pa.Table | None) -> set[str]:
    has_splits = rows is not None and OWN_SPLIT in rows.column_names
    return {name or "" for name in pc.unique(rows[OWN_SPLIT]).to_pylist()} if rows and has_splits else set()


def _listed(splits: set[str]) -> tuple[str, ...]:
    return tuple(sorted(splits)) if any(splits) else ()


def _with_bundle_fields(rows: pa.Table, fields: Mapping[str, Any]) -> pa.Table:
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

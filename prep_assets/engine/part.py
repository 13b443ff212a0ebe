"""Runs one part's stages and stores what they give. The record is written last, and is what makes the part built."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import UNSET
from msgspec.structs import replace

from prep_assets.annotate.results import PartResults
from prep_assets.annotate.step import SourceFile
from prep_assets.backends import concurrently
from prep_assets.config.fields import has_values
from prep_assets.engine.manifest import load_records
from prep_assets.engine.originals import find_original
from prep_assets.engine.plan import PartPlan
from prep_assets.engine.replaced import input_state
from prep_assets.engine.sightings import digest_of, save_sightings
from prep_assets.errors import (
    ArchivedError,
    ConfigError,
    CorruptError,
    PrepError,
    StorageError,
    UnexpectedError,
    as_prep_error,
    printable,
)
from prep_assets.inputs.json import dumps, loads
from prep_assets.kinds.arranging import OWN_SPLIT
from prep_assets.kinds.base import HasManifests, HasSteps, Job, Kind, OutputBatch, Part
from prep_assets.kinds.building import steps_of
from prep_assets.kinds.gather import described_again
from prep_assets.kinds.uidwise import UidwiseKind
from prep_assets.records.join import with_defaults
from prep_assets.records.schema import filter_columns
from prep_assets.store import Store, paths, tables
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import InputState, Note, PartFailure, PartRecord, Shard, Tally, by_model, summed_seconds
from prep_assets.store.leases import expect_lease
from prep_assets.store.tables import table_of
from prep_assets.store.takedown_format import Sighting
from prep_assets.store.writers import ArrayWriter, ContentFile, TableWriter

_SMALL_BYTES = 1 << 20
_REBUILD_BYTES = 128 << 20
"""How much of an array a rebuild holds back, in the hope that it is unchanged."""


class DamagedPartError(CorruptError):
    """A stored file of a built part is damaged, which building the part again mends."""


@dataclass(frozen=True)
class Task:
    """All that a worker needs to build one part."""

    store: Store
    kind: Kind[Any]
    plan: PartPlan
    excluded: Exclusions
    through: str = "shard"
    force: bool = False
    """Has the steps hash each file, and run again what they cannot vouch for."""
    lease: str | None = None
    """The path of the lease under which it is built. Nothing is stored once that is lost."""

    @property
    def is_remote(self) -> bool:
        return self.store.root.remote or self.kind.root.remote

    def results(self) -> PartResults | None:
        steps = steps_of(self.kind)
        return PartResults(self.store, steps, self.plan.ledger_paths[0], self.kind.options.path) if steps else None

    def job(self) -> Job:
        records = load_records(self.store, self.plan.bundle, self.plan.records)
        defaults = self.kind.options.fields
        matches = (lambda row, where: has_values({**defaults, **row}, [where])) if self.excluded.where else None
        soundtrack = self.kind.soundtrack(self.kind.layout()) if self.excluded.sketches else None
        find = partial(find_original, self.store, self.excluded.sketches, soundtrack) if soundtrack else None
        return Job(self.plan.part, records, self.excluded, self.through, self.results(), matches, find)

    def sources(self) -> Iterable[SourceFile]:
        return self.kind.sources(self.job()) if isinstance(self.kind, HasSteps) else ()


def build_part(task: Task) -> PartRecord | PrepError:
    """Build a part, and return its record or its error. A fault of the input is stored under the build key."""
    plan = task.plan
    if plan.archived:
        return ArchivedError(plan.archived)
    try:
        record = _run_stages(task)
        task.store.save(plan.record_path(record), record)
        if record.shard and plan.stored and plan.stored != plan.record_path(record):
            (task.store.root / plan.stored).delete()
    except Exception as error:
        return failed(task, as_prep_error(error))
    return record


def refresh_part(task: Task) -> PartRecord | PrepError:
    """Hash a built part's files, give its rows today's fields, and save its record again. Returns that or the error."""
    record = task.plan.record
    assert record
    try:
        if damaged := task.store.damaged_among(record.files):
            raise DamagedPartError(f"{task.store.root / damaged[0]} is damaged")
        if not task.plan.is_described:
            record = with_todays_fields(task.store, task.kind, task.plan)
        if task.lease:
            expect_lease(task.store, task.lease)
        record = replace(record, checked_at=time.time())
        task.store.save(task.plan.record_path(record), record)
    except Exception as error:
        return as_prep_error(error)
    return record


def _input_state(part: Part, results: PartResults | None) -> InputState | None:
    return input_state(part, results.hashes_of(part.inputs) if results else {})


def failed(task: Task, error: PrepError) -> PrepError:
    """Store an error under the part's build key if it is a fault of the input, and return it."""
    if not isinstance(error, StorageError | ConfigError | UnexpectedError):
        plan = task.plan
        with suppress(StorageError):
            inputs = _input_state(plan.part, task.results())
            task.store.save(plan.failure_path, PartFailure(plan.bundle, plan.part.key, printable(str(error)), inputs))
            if plan.is_replaced and plan.stored and plan.stored != plan.failure_path:
                (task.store.root / plan.stored).delete()  # A record would hide the failure, since they share a key.
    return error


def _run_stages(task: Task) -> PartRecord:
    plan, folders = task.plan, paths.bundle(task.plan.bundle)
    job = task.job()
    inputs = _input_state(plan.part, job.results)  # First, so that a file which is replaced meanwhile is noticed later.
    with ExitStack() as stack:

        def table(name: str, schema: Any, folder: str = folders.stages) -> TableWriter:
            file = ContentFile(task.store, folder, f".{name}.parquet", stack, _SMALL_BYTES)
            return TableWriter(file, schema)

        def array_file() -> ContentFile:
            hold = _REBUILD_BYTES if plan.previous else _SMALL_BYTES
            return ContentFile(task.store, folders.shards, ".npy", stack, hold)

        stages = {"drops": table("drops", tables.DROPS), "uids": table("uids", tables.UIDS)}
        if task.through != "uids":
            stages["segments"] = table("segments", tables.SEGMENTS)
        rows, arrays, counters = (
            table("rows", tables.ROWS, folders.shards),
            dict[str, ArrayWriter](),
            _Counters(task.through),
        )
        table_writers = [*stages.items(), ("rows", rows)]
        for batch in task.kind.blocks(job):
            for name, array in batch.arrays.items():
                if name not in arrays:
                    arrays[name] = ArrayWriter(name, array_file(), array)
                arrays[name].append(array)
            if batch.holds_only_arrays:
                continue
            if batch.rows is not None and task.kind.options.fields and not isinstance(task.kind, HasManifests):
                batch.rows = with_bundle_fields(batch.rows, task.kind.options.fields)
            for name, writer in table_writers:
                if (found := getattr(batch, name)) is not None:
                    writer.append(found)
            counters.add(batch)
        uids, segments = counters.close()
        writers: list[ArrayWriter | TableWriter] = [*arrays.values(), *stages.values()]
        if task.through == "shard":
            writers.append(rows)
        if task.lease:
            expect_lease(task.store, task.lease)
        # Together, since each waits for an fsync or a request.
        done: dict[object, Any] = dict(zip(writers, concurrently(methodcaller("finish"), writers), strict=True))
    files = {name: done[writer] for name, writer in stages.items()}
    finished = {name: done[arrays[name]] for name in task.kind.arrays_stored if name in arrays}
    shard = None
    if rows in done:
        shard = Shard(
            plan.bundle, plan.part.key, done[rows], finished, counters.has_stretches, _listed(counters.splits)
        )
    seconds = round(counters.seconds, 6)
    identity = plan.bundle, plan.part.key, plan.key, plan.key_inputs
    sighted = digest_of(counters.sightings)
    if shard and sighted != digest_of(task.excluded.sightings.get(plan.part.key, ())):
        save_sightings(task.store, plan.bundle, plan.part.key, counters.sightings)
    record = PartRecord(*identity, files, shard, uids, segments, seconds, counters.notes)
    record.labelled = by_model(counters.labelled) or UNSET
    return replace(record, exclusions=task.excluded.version, sightings=sighted, inputs=inputs, checked_at=time.time())


class _Counters:
    """Counts what was kept from the tables themselves, and holds that against what the kind says it met."""

    def __init__(self, through: str) -> None:
        self._kept_table = {"uids": "uids", "segments": "segments", "shard": "rows"}[through]
        self._uids, self._segments = Tally(), Tally()
        self._uid_drops, self._segment_drops = Counter[str](), Counter[str]()
        self.seconds, self.has_stretches = 0.0, False
        self.splits: set[str] = set()
        self.notes: dict[str, Note] = {}
        self.sightings: list[Sighting] = []
        self.labelled: set[tuple[str, str]] = set()
        self._dropped_s: list[Mapping[str, float]] = []

    def add(self, batch: OutputBatch) -> None:
        self._uids.seen += batch.seen
        self._segments.seen += batch.cut
        self.sightings += batch.sightings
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


_HELD_BYTES = 1 << 20


def with_todays_fields(store: Store, kind: Kind[Any], plan: PartPlan) -> PartRecord:
    """Write a built part's table of rows again, from today's records. The result is what building it would give."""
    record = plan.record
    assert record and record.shard and isinstance(kind, UidwiseKind) and isinstance(kind, HasManifests)
    records = kind.records_by_uid(load_records(store, plan.bundle, plan.records))
    uids, rows = store.table(record.tables["uids"]), store.table(record.shard.rows)
    with ExitStack() as stack:
        file = ContentFile(store, paths.bundle(plan.bundle).shards, ".rows.parquet", stack, _HELD_BYTES)
        writer = TableWriter(file, tables.ROWS)
        splits: set[str] = set()
        for batch in described_again(kind, records, uids, rows):
            writer.append(batch)
            splits |= _splits_of(batch)
        return replace(record, shard=replace(record.shard, rows=writer.finish(), splits=_listed(splits)))


def _splits_of(rows: pa.Table | None) -> set[str]:
    has_splits = rows is not None and OWN_SPLIT in rows.column_names
    return {name or "" for name in pc.unique(rows[OWN_SPLIT]).to_pylist()} if rows and has_splits else set()


def _listed(splits: set[str]) -> tuple[str, ...]:
    return tuple(sorted(splits)) if any(splits) else ()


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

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
from numpy.typing import NDArray

from prep_assets.annotate.results import PartResults
from prep_assets.annotate.step import SourceFile
from prep_assets.backends import concurrently
from prep_assets.backends.base import SMALL_BYTES
from prep_assets.backends.overlap import Overlapping, aside
from prep_assets.config.fields import has_values
from prep_assets.engine.manifest import load_records
from prep_assets.engine.originals import find_original
from prep_assets.engine.plan import PartPlan
from prep_assets.engine.prefetch import fetch_ahead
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
from prep_assets.kinds.base import HasManifests, HasSteps, Job, Kind, OutputBatch, Part, Record
from prep_assets.kinds.building import steps_of
from prep_assets.kinds.gather import described_again
from prep_assets.kinds.uidwise import UidwiseKind
from prep_assets.records.join import with_defaults
from prep_assets.records.schema import filter_columns
from prep_assets.store import Store, paths, tables
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import (
    File,
    InputState,
    Note,
    PartFailure,
    PartRecord,
    Shard,
    Tally,
    by_model,
    summed_seconds,
)
from prep_assets.store.leases import expect_lease
from prep_assets.store.tables import table_of
from prep_assets.store.takedown_format import Sighting
from prep_assets.store.writers import ArrayWriter, ContentFile, StageWriter, TableWriter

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

    def expect_lease(self) -> None:
        if self.lease:
            expect_lease(self.store, self.lease)

    def results(self) -> PartResults | None:
        steps = steps_of(self.kind)
        return PartResults(self.store, steps, self.plan.ledger_paths[0], self.kind.options.path) if steps else None

    def records(self) -> list[Record]:
        return load_records(self.store, self.plan.bundle, self.plan.records)

    def job(self, records: list[Record]) -> Job:
        defaults = self.kind.options.fields
        matches = (lambda row, where: has_values({**defaults, **row}, [where])) if self.excluded.where else None
        soundtrack = self.kind.soundtrack(self.kind.layout()) if self.excluded.sketches else None
        find = partial(find_original, self.store, self.excluded.sketches, soundtrack) if soundtrack else None
        return Job(self.plan.part, records, self.excluded, self.through, self.results(), matches, find)

    def sources(self) -> Iterable[SourceFile]:
        return self.kind.sources(self.job(self.records())) if isinstance(self.kind, HasSteps) else ()


def build_part(task: Task) -> Overlapping[PartRecord | PrepError]:
    """Build a part, and return its record or its error. A fault of the input is stored under the build key."""
    if task.plan.archived:
        return ArchivedError(task.plan.archived)
    try:
        with ExitStack() as outputs:
            with ExitStack() as inputs:
                records = yield from aside(partial(fetch_ahead, task.kind, task.plan.part, task.records, inputs))
                output = _Output(task, outputs)
                output.run_stages(task.job(records))
            del records
            return (yield from aside(output.store))
    except Exception as error:
        return failed(task, as_prep_error(error))


def refresh_part(task: Task) -> Overlapping[PartRecord | PrepError]:
    """Hash a built part's files, give its rows today's fields, and save its record again. Returns that or the error."""
    record = task.plan.record
    assert record
    try:
        damaged = yield from aside(partial(task.store.damaged_among, record.files))
        if damaged:
            raise DamagedPartError(f"{task.store.root / damaged[0]} is damaged")
        if not task.plan.is_described:
            record = with_todays_fields(task.store, task.kind, task.plan)
        yield from aside(task.expect_lease)
        record = replace(record, checked_at=time.time())
        yield from aside(partial(task.store.save, task.plan.record_path(record), record))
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


class _Output:
    """A part's files while they are written. Nobody sees them until they are stored."""

    def __init__(self, task: Task, stack: ExitStack) -> None:
        self._task, self._stack, self._folder = task, stack, paths.bundle(task.plan.bundle).shards
        names = ("drops", "uids") if task.through == "uids" else tables.STAGE_TABLES
        self._stages = StageWriter(task.store, task.plan.bundle, names, stack)
        self._rows = _rows_writer(task.store, task.plan.bundle, stack)
        self._arrays: dict[str, ArrayWriter] = {}
        self._counters = _Counters(task.through)

    def run_stages(self, job: Job) -> None:
        self._inputs = _input_state(job.part, job.results)  # First, so that a file replaced meanwhile is noticed later.
        for batch in self._task.kind.blocks(job):
            for name, array in batch.arrays.items():
                self._append(name, array)
            if not batch.holds_only_arrays:
                self._append_tables(batch)

    def _append(self, name: str, array: NDArray[Any]) -> None:
        if name not in self._arrays:
            hold = _REBUILD_BYTES if self._task.plan.previous else SMALL_BYTES
            file = ContentFile(self._task.store, self._folder, ".npy", self._stack, hold)
            self._arrays[name] = ArrayWriter(name, file, array)
        self._arrays[name].append(array)

    def _append_tables(self, batch: OutputBatch) -> None:
        kind = self._task.kind
        if batch.rows is not None and kind.options.fields and not isinstance(kind, HasManifests):
            batch.rows = with_bundle_fields(batch.rows, kind.options.fields)
        for name, writer in [*self._stages.tables.items(), ("rows", self._rows)]:
            table = getattr(batch, name)
            if table is not None:
                writer.append(table)
        self._counters.add(batch)

    def store(self) -> PartRecord:
        """Store the files, and then the record."""
        task, plan, counters = self._task, self._task.plan, self._counters
        uids, segments = counters.close()
        task.expect_lease()
        files, shard = self._store_files()
        sighted = digest_of(counters.sightings)
        if shard and sighted != digest_of(task.excluded.sightings.get(plan.part.key, ())):
            save_sightings(task.store, plan.bundle, plan.part.key, counters.sightings)
        identity = plan.bundle, plan.part.key, plan.key, plan.key_inputs
        record = PartRecord(*identity, files, shard, uids, segments, round(counters.seconds, 6), counters.notes)
        record.exclusions, record.sightings = task.excluded.version, sighted
        record.inputs, record.checked_at = self._inputs, time.time()
        record.labelled = by_model(counters.labelled) or UNSET
        task.store.save(plan.record_path(record), record)
        if shard and plan.stored and plan.stored != plan.record_path(record):
            (task.store.root / plan.stored).delete()
        return record

    def _store_files(self) -> tuple[dict[str, File], Shard | None]:
        task, counters = self._task, self._counters
        writers: list[ArrayWriter | StageWriter | TableWriter] = [*self._arrays.values(), self._stages]
        if task.through == "shard":
            writers.append(self._rows)
        # Together, since each waits for an fsync or a request.
        done: dict[object, Any] = dict(zip(writers, concurrently(methodcaller("finish"), writers), strict=True))
        files = done[self._stages]
        if self._rows not in done:
            return files, None
        arrays = {name: done[self._arrays[name]] for name in task.kind.arrays_stored if name in self._arrays}
        splits = _listed(counters.splits)
        return files, Shard(
            task.plan.bundle, task.plan.part.key, done[self._rows], arrays, counters.has_stretches, splits
        )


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

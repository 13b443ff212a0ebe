"""Runs one part's stages and stores what they give. The record is written last, and is what makes the part built."""

import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from prep_assets.annotate.results import PartResults
from prep_assets.annotate.step import SourceFile
from prep_assets.backends.overlap import Overlapping, aside
from prep_assets.config.fields import has_values
from prep_assets.engine.manifest import load_records
from prep_assets.engine.originals import find_original
from prep_assets.engine.output import PartOutput, with_todays_fields
from prep_assets.engine.plan import PartPlan
from prep_assets.engine.prefetch import fetch_ahead, files_ahead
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
from prep_assets.kinds.base import HasSteps, Job, Kind, Part, Record
from prep_assets.kinds.building import steps_of
from prep_assets.store import Store
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import InputState, PartFailure, PartRecord
from prep_assets.store.leases import expect_lease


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

    def job(self, records: list[Record], results: PartResults | None) -> Job:
        defaults = self.kind.options.fields
        matches = (lambda row, where: has_values({**defaults, **row}, [where])) if self.excluded.where else None
        soundtrack = self.kind.soundtrack(self.kind.layout()) if self.excluded.sketches else None
        find = partial(find_original, self.store, self.excluded.sketches, soundtrack) if soundtrack else None
        return Job(self.plan.part, records, self.excluded, self.through, results, matches, find)

    def sources(self) -> Iterable[SourceFile]:
        return self.kind.sources(self.job(self.records(), self.results())) if isinstance(self.kind, HasSteps) else ()


def build_part(task: Task) -> Overlapping[PartRecord | PrepError]:
    """Build a part, and return its record or its error. A fault of the input is stored under the build key."""
    if task.plan.archived:
        return ArchivedError(task.plan.archived)
    try:
        with ExitStack() as outputs:
            output = PartOutput(task.store, task.kind, task.plan, task.through, outputs)
            state = yield from _run_stages(task, output)
            return (yield from aside(partial(_store, task, output, state)))
    except Exception as error:
        return failed(task, as_prep_error(error))


def _run_stages(task: Task, output: PartOutput) -> Overlapping[InputState | None]:
    """Fill `output`, and return what the inputs were before they were read, so that a replacement is noticed later."""
    part, results = task.plan.part, task.results()

    def look_up() -> tuple[list[Record], InputState | None]:
        return task.records(), _input_state(part, results)

    with ExitStack() as inputs:
        records, state = yield from aside(partial(fetch_ahead, files_ahead(task.kind, part), look_up, inputs))
        for batch in task.kind.blocks(task.job(records, results)):
            output.append(batch)
    return state


def _store(task: Task, output: PartOutput, inputs: InputState | None) -> PartRecord:
    task.expect_lease()
    plan, record, sighted = task.plan, output.store(), digest_of(output.sightings)
    if record.shard and sighted != digest_of(task.excluded.sightings.get(plan.part.key, ())):
        save_sightings(task.store, plan.bundle, plan.part.key, output.sightings)
    record = replace(record, exclusions=task.excluded.version, sightings=sighted, inputs=inputs, checked_at=time.time())
    task.store.save(plan.record_path(record), record)
    if record.shard and plan.stored and plan.stored != plan.record_path(record):
        (task.store.root / plan.stored).delete()
    return record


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

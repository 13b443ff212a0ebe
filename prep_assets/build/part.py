"""Runs one part's stages and stores what they give. The record is written last, and is what makes the part built."""

from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

import pyarrow.compute as pc

from prep_assets import tables
from prep_assets.build.manifest import load_records
from prep_assets.build.plan import BundlePlan, PartPlan
from prep_assets.build.writers import ArrayWriter, ContentFile, TableWriter
from prep_assets.errors import ConfigError, PrepError, StorageError
from prep_assets.format import Note, PartFailure, PartRecord, Shard, Tally, bundle_folder
from prep_assets.inputs.json import printable
from prep_assets.kinds.base import Block, Job, Kind
from prep_assets.storage import concurrently
from prep_assets.store import Store
from prep_assets.turns import computing

_SMALL_BYTES = 1 << 20
_REBUILD_BYTES = 128 << 20
"""How much of an array a rebuild holds back, in the hope that it is unchanged."""


@dataclass(frozen=True)
class Task:
    """All that a worker needs to build one part."""

    store: Store
    kind: Kind[Any]
    plan: PartPlan
    excluded: frozenset[str]
    through: str = "shard"
    force: bool = False
    """Also reads back any file that is stored already, and replaces it if it is damaged."""

    @classmethod
    def of(cls, bundle: BundlePlan, key: str, through: str = "shard", force: bool = False) -> "Task":
        return cls(bundle.store, bundle.kind, bundle.parts[key], bundle.excluded, through, force)


def build_part(task: Task) -> PartRecord | PrepError:
    """The part's record, or why it failed. A failure that the input is to blame for is stored under the build key."""
    plan = task.plan
    try:
        record = _run_stages(task)
        task.store.save(plan.record_path(record), record)
        if record.shard and plan.stored and plan.stored != plan.record_path(record):
            (task.store.root / plan.stored).delete()
    except (StorageError, ConfigError) as error:
        return error
    except Exception as error:
        known = error if isinstance(error, PrepError) else PrepError(f"Unexpected {error!r}. Please report this.")
        with suppress(StorageError):
            task.store.save(plan.failure_path, PartFailure(plan.bundle, plan.part.key, printable(str(known))))
        if known is not error:
            known.__cause__ = error
        return known
    return record


def settle(plan: PartPlan, outcome: PartRecord | PrepError) -> None:
    """Bring a part's plan up to date with what building it gave."""
    if isinstance(outcome, PrepError):
        plan.state, plan.record, plan.error = "failed", None, str(outcome)
    elif outcome.shard:
        plan.state, plan.record, plan.error, plan.stored = "built", outcome, None, plan.record_path(outcome)


def _run_stages(task: Task) -> PartRecord:
    plan, folder = task.plan, bundle_folder(task.plan.bundle)
    job = Job(plan.part, load_records(task.store, plan.bundle, plan.records), task.excluded, task.through)
    with ExitStack() as stack:

        def table(name: str, schema: Any, place: str = "stages") -> TableWriter:
            file = ContentFile(task.store, f"{folder}/{place}", f".{name}.parquet", stack, _SMALL_BYTES, recheck=True)
            return TableWriter(file, schema)

        def array_file() -> ContentFile:
            hold = _REBUILD_BYTES if plan.previous else _SMALL_BYTES
            return ContentFile(task.store, f"{folder}/shards", ".npy", stack, hold, recheck=task.force)

        stages = {"drops": table("drops", tables.DROPS), "uids": table("uids", tables.UIDS)}
        if task.through != "uids":
            stages["segments"] = table("segments", tables.SEGMENTS)
        rows, arrays, books = table("rows", tables.ROWS, "shards"), dict[str, ArrayWriter](), _Books(task.through)
        tabled = [*stages.items(), ("rows", rows)]
        with computing():
            for block in task.kind.blocks(job):
                for name, array in block.arrays.items():
                    if name not in arrays:
                        arrays[name] = ArrayWriter(name, array_file(), array)
                    arrays[name].append(array)
                for name, writer in tabled:
                    if (found := getattr(block, name)) is not None:
                        writer.append(found)
                books.enter(block)
        uids, segments = books.close()
        writers = [*arrays.values(), *stages.values(), *([rows] if task.through == "shard" else [])]
        # Together, since each waits for an fsync or a request.
        done: dict[object, Any] = dict(zip(writers, concurrently(methodcaller("finish"), writers), strict=True))
    files = {name: done[writer] for name, writer in stages.items()}
    finished = {name: done[arrays[name]] for name in task.kind.arrays_stored if name in arrays}
    shard = Shard(plan.bundle, plan.part.key, done[rows], finished) if rows in done else None
    seconds = round(books.seconds, 6)
    return PartRecord(
        plan.bundle, plan.part.key, plan.key, plan.basis, files, shard, uids, segments, seconds, books.notes
    )


class _Books:
    """Counts what was kept from the tables themselves, and holds that against what the kind says it met."""

    def __init__(self, through: str) -> None:
        self._kept_table = {"uids": "uids", "segments": "segments", "shard": "rows"}[through]
        self._uids, self._segments = Tally(), Tally()
        self._uid_drops, self._segment_drops = Counter[str](), Counter[str]()
        self.seconds = 0.0
        self.notes: dict[str, Note] = {}

    def enter(self, block: Block) -> None:
        self._uids.seen += block.seen
        self._segments.seen += block.cut
        if (kept := getattr(block, self._kept_table)) is not None:
            self._uids.kept += pc.count_distinct(kept["item"]).as_py()
            if self._kept_table != "uids":
                self._segments.kept += len(kept)
                self.seconds += float(tables.numbers(kept["duration_s"].drop_null()).sum())
        if block.drops is not None:
            reasons, segment = block.drops["reason"], block.drops["segment"]
            self._uid_drops.update(reasons.filter(segment.is_null()).to_pylist())
            self._segment_drops.update(reasons.filter(segment.is_valid()).to_pylist())
        for code, message in block.notes:
            self.notes.setdefault(code, Note(0, printable(message))).count += 1

    def close(self) -> tuple[Tally, Tally]:
        self._uids.dropped = dict(sorted(self._uid_drops.items()))
        self._segments.dropped = dict(sorted(self._segment_drops.items()))
        if not (self._uids.balanced and self._segments.balanced):
            raise PrepError(f"Its kind lost count: uids {self._uids}, segments {self._segments}. Please report this.")
        return self._uids, self._segments

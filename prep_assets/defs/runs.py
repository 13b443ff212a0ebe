"""The runs that sensors and commands ask for, and what Dagster knows of those that came before."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import dagster as dg
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus

from prep_assets.defs.datasets import IF_READY_TAG
from prep_assets.defs.names import EXPORT, INDEX, MANIFEST, asset_key, partition_of, partitions_name
from prep_assets.defs.steps import HEARTBEAT_S, REFUSED_TAG
from prep_assets.format import STAGES
from prep_assets.project import Project

WORK_TAG = ".dagster/prep_assets.work"
"""A fingerprint of what a run was meant to do, by which the sensor knows that it has asked before."""

SILENCE_S = 6 * HEARTBEAT_S
FIRST_WAIT_S, LONGEST_WAIT_S = 30, 6 * 3600
_PUBLISH_LIMIT_S = 12 * 3600  # Unlike a range of parts, an export that is stopped must start again.

_Status = dg.DagsterRunStatus
_UNFINISHED = [status for status in _Status if status not in (_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED)]


@dataclass
class Work:
    """One run of some assets."""

    assets: list[dg.AssetKey]
    tags: dict[str, str] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def on_bundle(cls, bundle: str, span: Sequence[str], *, manifest: bool = False, **options: Any) -> "Work":
        """A stretch of parts, the manifest, or both. `options` are those of `PartsConfig`."""
        work = cls([asset_key(bundle, MANIFEST)] if manifest else [])
        if span:
            work.assets += [asset_key(bundle, stage) for stage in STAGES]
            work.tags["dagster/asset_partition_range_start"] = partition_of(span[0])
            work.tags["dagster/asset_partition_range_end"] = partition_of(span[-1])
            work.config["ops"] = {partitions_name(bundle): {"config": options}}
        return work

    @classmethod
    def on_dataset(cls, project: Project, dataset: str, *, index: bool = True) -> "Work":
        stages = [INDEX] * index + [EXPORT] * bool(project.dataset(dataset).export)
        tags = {IF_READY_TAG: "true", "dagster/max_runtime": str(_PUBLISH_LIMIT_S)}
        return cls([asset_key(dataset, stage) for stage in stages], tags)

    def request(self, tags: dict[str, str], run_key: str | None = None) -> dg.RunRequest:
        config = self.config | logging_from("WARNING")
        return dg.RunRequest(run_key, config, self.tags | tags, asset_selection=self.assets)


def logging_from(level: str) -> dict[str, Any]:
    """Run config that keeps lesser events, several for each part, off the terminal. The UI still has them all."""
    return {"loggers": {"console": {"config": {"log_level": level}}}}


def unfinished_runs(instance: dg.DagsterInstance, tags: dict[str, str] | None = None) -> list[dg.RunRecord]:
    """Including those that have failed and are about to be retried."""
    tags = tags or {}
    running = instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED, tags=tags))
    failed = instance.get_run_records(dg.RunsFilter(tags={**tags, "dagster/will_retry": "true"}), limit=100)
    recent = (record for record in failed if _age(record) < 10 * SILENCE_S)
    return [*running, *(record for record in recent if record.dagster_run.is_complete_and_waiting_to_retry)]


def busy_assets(instance: dg.DagsterInstance, ours: Iterable[dg.AssetKey]) -> set[dg.AssetKey]:
    """Those of `ours` that a run or one of the UI's backfills is working on. Runs that have died are failed first."""
    known, busy = set(ours), set[dg.AssetKey]()
    for record in unfinished_runs(instance):
        run = record.dagster_run
        assets = known.intersection(run.asset_selection or (known if run.job_name == "__ASSET_JOB" else ()))
        if assets and run.status == _Status.STARTED and _age(record) > SILENCE_S:
            instance.report_run_failed(run, f"No sign of life for {SILENCE_S} s: its process or machine has died.")
        busy |= assets
    for backfill in instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED])):
        busy |= known.intersection(backfill.asset_selection or ())
    return busy


def last_facts(instance: dg.DagsterInstance, key: dg.AssetKey) -> dict[str, Any]:
    """The metadata of an asset's newest materialization, and its time as `at`. Nothing, if a later run made none."""
    entry = next((record.asset_entry for record in instance.get_asset_records([key])), None)
    event = entry.last_materialization if entry else None
    if not (entry and event and event.asset_materialization) or entry.last_run_id != event.run_id:
        return {}
    return {name: each.value for name, each in event.asset_materialization.metadata.items()} | {"at": event.timestamp}


class Attempts:
    """The earlier runs of one piece of work, which is evidently still to do."""

    def __init__(self, instance: dg.DagsterInstance, work: str) -> None:
        self._records = instance.get_run_records(dg.RunsFilter(tags={WORK_TAG: work}), limit=16)

    @property
    def crashed(self) -> bool:
        """Whether the last one was killed or hung, and so could not say which part was to blame."""
        runs = [record.dagster_run for record in self._records[:1]]
        return any(run.is_failure and run.tags.get("dagster/failure_reason") != "STEP_FAILURE" for run in runs)

    def objection(self) -> str | None:
        """Why not to try now: never again for bad data, and otherwise after a wait that grows each time."""
        if not self._records:
            return None
        last = self._records[0]
        if refusal := last.dagster_run.tags.get(REFUSED_TAG):
            return f"waiting for other input. {refusal}"
        asked = sum(not record.dagster_run.parent_run_id for record in self._records)
        if (left := min(FIRST_WAIT_S * 2 ** (asked - 1), LONGEST_WAIT_S) - _age(last)) > 0:
            return f"run {last.dagster_run.run_id[:8]} did not finish this; trying again in {left:,.0f} s"
        return None


def _age(record: dg.RunRecord) -> float:
    return time.time() - record.update_timestamp.timestamp()

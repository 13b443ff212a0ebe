"""What the sensor, the commands and a step learn of our runs: which are alive, what they did, and why they failed."""

import json
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import dagster as dg

from prep_assets.defs import internals
from prep_assets.defs.scope import MANIFEST, Scope, part_of
from prep_assets.errors import ConfigError, PrepError

# The UI hides tags that start with ".dagster/". A retry inherits tags, so those about one run start with its id.
HEARTBEAT_TAG = ".dagster/prep_assets.heartbeat"
"""While one of our steps is running: the run's id, and the time in Unix seconds."""
BUILDING_TAG = ".dagster/prep_assets.building"
"""While a step builds parts that its run has not selected: the run's id, and the name of their partitions."""
WORK_TAG = ".dagster/prep_assets.work"
"""A fingerprint of what a run was meant to do, by which the sensor knows that it has asked before."""
BACKFILL_TAG = "prep_assets/backfill"
"""The id of the run of the job `backfill` that asked for this one."""
LIMIT_TAGS = ("dagster/max_runtime", "dagster/max_runtime_seconds")
NO_RETRY = {"dagster/max_retries": "0"}
"""For a run that a command or a step makes itself. Its failure has been reported before Dagster could retry it."""
JUDGED, LASTS = "found in", "lasts"
"""In a failure's metadata: a fingerprint of the settings or inputs that it met, and whether they would fail again."""

HEARTBEAT_S = 10
SILENCE_S = 6 * HEARTBEAT_S
FIRST_WAIT_S, LONGEST_WAIT_S = 30, 6 * 3600
_PROMPT_ATTEMPTS = 2
"""How often work that failed on other settings is retried with no wait. A worker may have another `prep.yaml`."""
_RETRY_GAP_S = 30
"""How long Dagster may take to retry a run. It can promise a retry and never make it."""

_PARTS_BUILT = "parts_built"
_Status, _Event = dg.DagsterRunStatus, dg.DagsterEventType
_LAUNCHED = [_Status.STARTING, _Status.STARTED, _Status.CANCELING]


def _silence_of(run: dg.DagsterRun) -> float | None:
    """Say for how long one of our steps in this run has not been heard from, if one is running."""
    run_id, _, beat = run.tags.get(HEARTBEAT_TAG, "").partition(" ")
    return time.time() - float(beat) if run_id == run.run_id else None


def unfinished_runs(instance: dg.DagsterInstance, tags: dict[str, str] | None = None) -> list[dg.DagsterRun]:
    """List the runs that are queued or under way, and those that have just died and are about to be retried."""
    tags = tags or {}
    running = instance.get_runs(dg.RunsFilter(statuses=[_Status.QUEUED, *_LAUNCHED], tags=tags))
    failed = instance.get_run_records(dg.RunsFilter(statuses=[_Status.FAILURE], tags=tags), limit=100)
    recent = (each.dagster_run for each in failed if each.start_time and _seconds_since_end(each) < _RETRY_GAP_S)
    return [*running, *(run for run in recent if _awaits_retry(instance, run, running))]


def _awaits_retry(instance: dg.DagsterInstance, failed: dg.DagsterRun, running: Sequence[dg.DagsterRun]) -> bool:
    """Say whether a failed run has a retry to come that is not among those that were found `running`.

    Dagster fails the run, tags it `will_retry`, makes the retry, names that in another tag, and only then queues it.
    """
    if retry_id := failed.tags.get("dagster/auto_retry_run_id"):
        retry = instance.get_run_by_id(retry_id)
        return retry is not None and not retry.is_finished and all(run.run_id != retry_id for run in running)
    will_retry = failed.tags.get("dagster/will_retry")
    return will_retry == "true" if will_retry else internals.retries_runs(instance)


def busy_assets(instance: dg.DagsterInstance, scope: Scope) -> set[dg.AssetKey]:
    """Find those of our assets that a run or a backfill of the UI is working on.

    A run in which our step has gone silent is failed, if it holds nothing but our assets. Any other is left alone, and
    holds an asset only until its step ends: it may go on to train for days.
    """
    known, busy = set(scope.keys), set[dg.AssetKey]()
    runs = unfinished_runs(instance)
    planners = set[str | None]()
    if known and any(not run.asset_selection for run in runs):  # The run of a whole job names no assets.
        planners = {record.asset_entry.last_run_id for record in instance.get_asset_records(list(known))}
    for run in runs:
        assets = set(run.asset_selection or ())
        silence = _silence_of(run)
        is_in_our_step = silence is not None
        is_silent = run.status == _Status.STARTED and (silence or 0) > SILENCE_S
        if scope.owns(run):
            busy |= assets
            if is_silent:
                cause = f"No sign of life for {SILENCE_S} s: its process or machine has died."
                internals.end_run(instance, run, cause)
        elif not is_silent and (assets & known or run.run_id in planners):
            busy |= _assets_to_come(instance, run.run_id)
        if is_in_our_step and not is_silent:
            busy.update(_assets_in_step(scope, run))
    return known & busy.union(*internals.assets_in_backfills(instance).values())


def _assets_to_come(instance: dg.DagsterInstance, run_id: str) -> set[dg.AssetKey]:
    """Find the assets that a run has planned, and whose steps have not ended."""
    kinds = {_Event.ASSET_MATERIALIZATION_PLANNED, _Event.STEP_SUCCESS, _Event.STEP_FAILURE, _Event.STEP_SKIPPED}
    records = instance.get_records_for_run(run_id, of_type=kinds).records
    events = [record.event_log_entry.get_dagster_event() for record in records]
    ended = {event.step_key for event in events if not event.is_asset_materialization_planned}
    return {event.asset_key for event in events if event.asset_key and event.step_key not in ended}


def _assets_in_step(scope: Scope, run: dg.DagsterRun) -> Iterator[dg.AssetKey]:
    """Yield the stages of the bundle whose parts a step is building although its run did not select them."""
    for bundle, stage in scope.specs:
        if stage == MANIFEST and run.tags.get(BUILDING_TAG) == f"{run.run_id} {scope.partitions(bundle)}":
            yield from scope.stage_keys(bundle)


def mark_unfinished(instance: dg.DagsterInstance, scope: Scope, run_id: str, assets: Collection[dg.AssetKey]) -> None:
    """Let "From asset failure" take up a run that ended among its parts.

    That button of the UI counts an asset as done if any one partition was materialized, unless a blocking check of
    the asset failed. So this reports such a check.
    """
    run = instance.get_run_by_id(run_id)
    stages = [spec.key for spec in scope.specs.values() if spec.partitions_def and spec.key in assets]
    if not (run and stages) or _PARTS_BUILT in internals.checks_reported(instance, run_id):
        return
    if instance.get_records_for_run(run_id, of_type=_Event.ASSET_MATERIALIZATION, limit=1).records:
        details = {"detail": "The run ended before it had built all of its parts."}
        internals.report_check(
            instance, run, dg.AssetCheckEvaluation(stages[-1], _PARTS_BUILT, False, details, blocking=True)
        )


def mark_killed_runs(instance: dg.DagsterInstance, scope: Scope) -> None:
    """Do `mark_unfinished` for the newest of our runs, in case their steps had no chance to.

    The ids of the runs that have been seen to are kept apart from the runs. Dagster tags a failed run as it retries
    it, and a tag of ours that was written at the same moment would undo that.
    """
    key = scope.storage_key("marked_runs")
    marked = (internals.read_value(instance, key) or "").split()
    ended = instance.get_runs(dg.RunsFilter(statuses=[_Status.FAILURE, _Status.CANCELED]), limit=20)
    ours = [run for run in ended if scope.owns(run)]
    unmarked = [run for run in ours if run.run_id not in marked]
    for run in unmarked:
        mark_unfinished(instance, scope, run.run_id, run.asset_selection or ())
    if unmarked:
        internals.write_value(instance, key, " ".join(run.run_id for run in ours))


def last_metadata(instance: dg.DagsterInstance, key: dg.AssetKey) -> dict[str, Any]:
    """Read an asset's newest materialization, with any later observation laid over it.

    It also gives `data version`, `code version`, the time as `at`, and as `is_last` whether no run has tried since.
    """
    entry = next((record.asset_entry for record in instance.get_asset_records([key])), None)
    event = entry.last_materialization if entry else None
    if not (entry and event and event.asset_materialization):
        return {}
    entries = dict(event.asset_materialization.metadata)
    tags = event.asset_materialization.tags or {}
    versions = {f"{what} version": tags.get(f"dagster/{what}_version") for what in ("data", "code")}
    later = dg.AssetRecordsFilter(key, after_storage_id=entry.last_materialization_storage_id)
    for record in instance.fetch_observations(later, limit=1).records:
        event = record.event_log_entry
        entries |= record.asset_observation.metadata if record.asset_observation else {}
    values = {name: each.value for name, each in entries.items()}
    return values | versions | {"at": event.timestamp, "is_last": entry.last_run_id == event.run_id}


def asset_events(instance: dg.DagsterInstance, run_id: str) -> Iterator[dg.AssetMaterialization | dg.AssetObservation]:
    """Read what a run has reported of its assets, in order."""
    kinds, cursor = {_Event.ASSET_MATERIALIZATION, _Event.ASSET_OBSERVATION}, None
    while (page := instance.get_records_for_run(run_id, cursor, kinds, limit=1000)).records:
        yield from filter(None, (record.asset_materialization or record.asset_observation for record in page.records))
        cursor = page.cursor


@dataclass
class EarlierAttempts:
    """What became of a bundle's parts in the attempts that a step takes up."""

    built: set[str] = field(default_factory=set)
    """These are not forced again."""
    failed: set[str] = field(default_factory=set)
    """Their bad data is not read again, unless somebody asked for this attempt."""

    @classmethod
    def at(cls, context: dg.AssetExecutionContext | dg.OpExecutionContext, key: dg.AssetKey) -> Self:
        """Go back through the runs that were re-executed. One that did all its work is not taken up, but repeated."""
        instance, parent = context.instance, context.run.parent_run_id
        runs = [context.run] if context.retry_number else []
        while parent and (run := instance.get_run_by_id(parent)):
            attempt = [run, *instance.get_runs(dg.RunsFilter(tags={BACKFILL_TAG: parent}))]
            if all(each.is_success for each in attempt):
                break
            runs += attempt
            parent = run.parent_run_id

        earlier, is_automatic = cls(), context.retry_number or "dagster/retry_number" in context.run.tags
        for event in (event for run in runs for event in asset_events(instance, run.run_id)):
            if event.asset_key != key or not event.partition:
                continue
            if "error" not in event.metadata:
                if not event.metadata.get("reused", dg.MetadataValue.bool(True)).value:
                    earlier.built.add(part_of(event.partition))
            elif is_automatic:
                earlier.failed.add(part_of(event.partition))
        return earlier


def errors_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> list[PrepError]:
    """Recover the errors that failed a run."""
    if run.is_success:
        return []
    errors: list[PrepError] = []
    for failure in internals.failures_of(instance, run.run_id):
        wrong_call = failure.metadata.get("exit code") == dg.MetadataValue.int(ConfigError.exit_code)
        errors.append((ConfigError if wrong_call else PrepError)(*str(failure.description).split("\n")))
    fate = "was terminated" if run.status == _Status.CANCELED else "did not finish. Dagster's UI shows its log"
    return errors or [PrepError(f"Run {run.run_id} {fate}.")]


class Attempts:
    """The earlier runs of a piece of work that the sensor finds still undone."""

    def __init__(self, instance: dg.DagsterInstance, work: str) -> None:
        self._instance = instance
        self._records = instance.get_run_records(dg.RunsFilter(tags={WORK_TAG: work}), limit=16)

    @property
    def crashed(self) -> bool:
        """Say whether the last one was killed or hung, and so could not say which part was to blame."""
        runs = [record.dagster_run for record in self._records[:1] if record.start_time]
        return any(run.is_failure and run.tags.get("dagster/failure_reason") != "STEP_FAILURE" for run in runs)

    def skip_reason(self, *today: str) -> str | None:
        """Say why not to try now: never again for bad input, and otherwise after a wait that grows each time.

        `today` fingerprints the settings and inputs. A run that failed on others, such as a typo since fixed, tells
        nothing of these.
        """
        if not self._records:
            return None
        last = self._records[0]
        asked = sum(not record.dagster_run.parent_run_id for record in self._records)
        for failure in internals.failures_of(self._instance, last.dagster_run.run_id):
            judged = failure.metadata.get(JUDGED)
            if judged and judged.value not in today:
                if asked <= _PROMPT_ATTEMPTS:
                    return None
            elif failure.metadata.get(LASTS) == dg.MetadataValue.bool(True):
                return f"waiting for the input or the settings to change. {failure.description}"
        left = min(FIRST_WAIT_S * 2 ** (asked - 1), LONGEST_WAIT_S) - _seconds_since_end(last)
        if left <= 0:
            return None
        causes = " ".join(map(str, errors_of(self._instance, last.dagster_run)))
        return f"trying again in {left:,.0f} s, since run {last.dagster_run.run_id[:8]} did not do this. {causes}"


def _seconds_since_end(record: dg.RunRecord) -> float:
    """Go by `end_time`, in Unix seconds. A record's other times have no zone, and are wrong on some databases."""
    return time.time() - (record.end_time or record.start_time or 0)


def fail_interrupted_runs(home: Path, scratch: str) -> None:
    """Record the end of the runs whose code server had its socket in `scratch`. A shared home may hold others' too."""
    with dg.DagsterInstance.from_config(str(home)) as instance:
        for run in instance.get_runs(dg.RunsFilter(statuses=_LAUNCHED)):
            socket = json.loads(run.tags.get(".dagster/grpc_info", "{}")).get("socket", "")
            if Path(socket).is_relative_to(scratch):
                internals.end_run(instance, run, "`prep-assets dev` was stopped. The next one carries on.")

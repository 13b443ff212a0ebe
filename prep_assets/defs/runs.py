"""The life of our runs: each step's heartbeat and errors, and what the sensor and the commands learn from those.

A step tags its run while it is alive, and when it fails for good. The tags say which runs have died, and which work is
not worth another attempt.
"""

import random
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dagster as dg

from prep_assets.config.project import Project
from prep_assets.defs import internals
from prep_assets.defs.scope import Scope
from prep_assets.errors import ConfigError, PrepError, TransientError, printable

HEARTBEAT_S = 10
HEARTBEAT_TAG = ".dagster/prep_assets.heartbeat"  # The UI hides tags that start like this.
"""While one of our steps is running: the run's id, since a retry inherits tags, and the time in Unix seconds."""
REFUSED_TAG = ".dagster/prep_assets.refused"
"""Why a run failed, if the same input and settings would fail it again. The sensor then waits for others."""
_RETRIES, _FIRST_DELAY_S = 3, 3
WORK_TAG = ".dagster/prep_assets.work"
"""A fingerprint of what a run was meant to do, by which the sensor knows that it has asked before."""
SILENCE_S = 6 * HEARTBEAT_S
FIRST_WAIT_S, LONGEST_WAIT_S = 30, 6 * 3600

_Status = dg.DagsterRunStatus
_UNFINISHED = [status for status in _Status if status not in (_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED)]
_LAUNCHED = [_Status.STARTING, _Status.STARTED, _Status.CANCELING]


@contextmanager
def step_context(
    context: dg.AssetExecutionContext | dg.OpExecutionContext, scope: Scope, lasting: tuple[type[PrepError], ...] = ()
) -> Iterator[Project]:
    """Load the project for a step, and retry a transient error. The errors in `lasting` are not worth another run.

    A `RetryPolicy` would also retry an interrupt, so that Terminate would only restart the step.
    """
    try:
        with _heartbeat(context.instance, context.run.run_id):
            yield scope.load()
    except PrepError as error:
        if will_retry(context, error):
            delay = _FIRST_DELAY_S * 2**context.retry_number * random.SystemRandom().uniform(0.5, 1.5)
            raise dg.RetryRequested(_RETRIES, delay) from error
        if isinstance(error, lasting):
            internals.tag_run(context.instance, context.run.run_id, {REFUSED_TAG: printable(str(error))[:500]})
        raise dg.Failure(printable(str(error)), {"exit code": error.exit_code}, allow_retries=False) from None
    except Exception as error:
        raise dg.Failure(f"Unexpected {error!r}. Please report this.", allow_retries=False) from error


def will_retry(context: dg.AssetExecutionContext | dg.OpExecutionContext, error: Exception) -> bool:
    return isinstance(error, TransientError) and context.retry_number < _RETRIES


def _silence_of(run: dg.DagsterRun) -> float:
    """Say for how long one of our steps in this run has not been heard from. It is 0 if none is running."""
    run_id, _, beat = run.tags.get(HEARTBEAT_TAG, "").partition(" ")
    return time.time() - float(beat) if run_id == run.run_id else 0


@contextmanager
def _heartbeat(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Tag the run with the time now and then, so that the sensor can tell a dead machine from a slow run."""
    done = threading.Event()

    def tag(value: str) -> None:
        with suppress(Exception):  # The database is busy or away, and the next beat may get through.
            internals.tag_run(instance, run_id, {HEARTBEAT_TAG: value})

    def keep_beating() -> None:
        while not done.wait(HEARTBEAT_S):
            tag(f"{run_id} {time.time():.0f}")

    tag(f"{run_id} {time.time():.0f}")
    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        tag("")


def unfinished_runs(instance: dg.DagsterInstance, tags: dict[str, str] | None = None) -> list[dg.DagsterRun]:
    """List the runs under way, and those that have failed and are about to be retried."""
    tags = tags or {}
    running = [
        record.dagster_run for record in instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED, tags=tags))
    ]
    to_retry = dg.RunsFilter(statuses=[_Status.FAILURE], tags={**tags, "dagster/will_retry": "true"})
    failed = instance.get_run_records(to_retry, limit=100)
    recent = (record.dagster_run for record in failed if _seconds_since_end(record) < 10 * SILENCE_S)
    return [*running, *(run for run in recent if "dagster/auto_retry_run_id" not in run.tags)]


def busy_assets(instance: dg.DagsterInstance, ours: Collection[dg.AssetKey]) -> set[dg.AssetKey]:
    """Find those of `ours` that a run or a backfill of the UI is working on.

    A run in which our step has gone silent is failed, if it holds nothing but our assets. Any other is left alone, and
    holds an asset only until its step ends: it may go on to train for days.
    """
    known, busy = set(ours), set[dg.AssetKey]()
    runs = unfinished_runs(instance)
    planners = set[str | None]()
    if known and any(not run.asset_selection for run in runs):  # The run of a whole job names no assets.
        planners = {record.asset_entry.last_run_id for record in instance.get_asset_records(list(known))}
    for run in runs:
        assets = set(run.asset_selection or ())
        is_silent = run.status == _Status.STARTED and _silence_of(run) > SILENCE_S
        if assets and assets <= known:
            busy |= assets
            if is_silent:
                cause = f"No sign of life for {SILENCE_S} s: its process or machine has died."
                internals.fail_run(instance, run, cause)
        elif not is_silent and (assets & known or run.run_id in planners):
            busy |= internals.assets_to_come(instance, run.run_id)
    return known & busy.union(*internals.assets_in_backfills(instance).values())


def last_metadata(instance: dg.DagsterInstance, key: dg.AssetKey) -> dict[str, Any]:
    """Read an asset's newest metadata, with its time as `at`, and as `is_last` whether no run has tried since."""
    entry = next((record.asset_entry for record in instance.get_asset_records([key])), None)
    event = entry.last_materialization if entry else None
    if not (entry and event and event.asset_materialization):
        return {}
    values = {name: each.value for name, each in event.asset_materialization.metadata.items()}
    return values | {"at": event.timestamp, "is_last": entry.last_run_id == event.run_id}


def asset_events(instance: dg.DagsterInstance, run_id: str) -> list[dg.AssetMaterialization | dg.AssetObservation]:
    """Read what a run has reported of its assets, in order."""
    kinds = {dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION}
    records = instance.get_records_for_run(run_id, of_type=kinds).records
    return list(filter(None, (record.asset_materialization or record.asset_observation for record in records)))


def errors_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> list[PrepError]:
    """Recover the errors that failed a run."""
    if run.is_success:
        return []
    errors: list[PrepError] = []
    for failure in internals.failures_of(instance, run.run_id):
        wrong_call = failure.metadata.get("exit code") == dg.MetadataValue.int(ConfigError.exit_code)
        errors.append((ConfigError if wrong_call else PrepError)(*str(failure.description).split("\n")))
    return errors or [PrepError(f"Run {run.run_id} did not finish. Dagster's UI shows its log.")]


class Attempts:
    """The earlier runs of one piece of work, which is evidently still to do."""

    def __init__(self, instance: dg.DagsterInstance, work: str) -> None:
        self._instance = instance
        self._records = instance.get_run_records(dg.RunsFilter(tags={WORK_TAG: work}), limit=16)

    @property
    def crashed(self) -> bool:
        """Say whether the last one was killed or hung, and so could not say which part was to blame."""
        runs = [record.dagster_run for record in self._records[:1]]
        return any(run.is_failure and run.tags.get("dagster/failure_reason") != "STEP_FAILURE" for run in runs)

    def skip_reason(self) -> str | None:
        """Say why not to try now: never again for bad input, and otherwise after a wait that grows each time."""
        if not self._records:
            return None
        last = self._records[0]
        if refusal := last.dagster_run.tags.get(REFUSED_TAG):
            return f"waiting for the input or the settings to change. {refusal}"
        asked = sum(not record.dagster_run.parent_run_id for record in self._records)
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
            if not Path(internals.server_socket(run)).is_relative_to(scratch):
                continue
            if run.status == _Status.CANCELING:  # A failure would be retried.
                internals.cancel_run(instance, run)
            else:
                internals.fail_run(instance, run, "`prep-assets dev` was stopped. The next one carries on.")

"""All that we use of Dagster beyond its public API. Dagster is pinned to a minor version for this module's sake."""

import logging
import signal
import time
from collections.abc import Generator, Iterable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, Self

import dagster as dg
import sqlalchemy
from dagster._core.events import AssetMaterializationPlannedData, StepMaterializationData
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus
from dagster._core.execution.plan.objects import UserFailureData
from dagster._core.remote_origin import (
    GrpcServerCodeLocationOrigin,
    RegisteredCodeLocationOrigin,
    RemoteRepositoryOrigin,
)
from dagster._core.storage.compute_log_manager import CapturedLogContext
from dagster._core.storage.defs_state import DefsStateStorage
from dagster._core.storage.event_log import ConsolidatedSqliteEventLogStorage, SqlPollingEventWatcher
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable
from dagster._core.storage.local_compute_log_manager import LocalComputeLogManager

_DAEMON_SILENCE_S = 90
_RELOAD_LIMIT_S = 45
_OWN_REPOSITORY = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("prep_assets"), "__repository__")


def latest_tag_by_partition(instance: dg.DagsterInstance, key: dg.AssetKey, tag: str) -> dict[str, str]:
    """Read one tag of each partition's newest materialization, in one query."""
    materialized = dg.DagsterEventType.ASSET_MATERIALIZATION
    found = instance.event_log_storage.get_latest_tags_by_partition(key, materialized, [tag])
    return {partition: tags[tag] for partition, tags in found.items()}


def plan_partition(
    instance: dg.DagsterInstance, run: dg.DagsterRun, keys: Iterable[dg.AssetKey], partition: str, step: str = ""
) -> None:
    """Say that a run has yet to materialize a partition of some assets, which therefore goes red if the run fails."""
    for key in keys:
        planned = AssetMaterializationPlannedData(key, partition)
        event = dg.DagsterEvent.build_asset_materialization_planned_event(run.job_name, step, planned)
        instance.report_dagster_event(event, run.run_id)


def report_batch(
    context: dg.AssetExecutionContext | dg.OpExecutionContext, materializations: Sequence[dg.AssetMaterialization]
) -> None:
    """Store materializations of one asset as events of a step, in one write if the storage can do that.

    `log_event` makes a write of each, and Dagster's own batches need a variable that would hold for the whole process.
    """
    run, step, entries = context.run, context.op_def.name, []
    for materialization in materializations:
        event = dg.DagsterEvent(
            dg.DagsterEventType.ASSET_MATERIALIZATION.value,
            run.job_name,
            event_specific_data=StepMaterializationData(materialization),
            message=f"Materialized value {materialization.label}.",
            step_key=step,
        )
        entries.append(
            dg.EventLogEntry(  # type: ignore[no-untyped-call]
                None, logging.DEBUG, "", run.run_id, time.time(), step, run.job_name, event
            )
        )
    try:
        context.instance.event_log_storage.store_event_batch(entries)
    except Exception as error:  # Each storage has errors of its own. An event that is stored twice does no harm.
        context.log.warning(f"The event log refused a batch, so its events are stored one by one: {error!r:.200}")
        for materialization in materializations:
            context.log_event(materialization)


def report_check(instance: dg.DagsterInstance, run: dg.DagsterRun, check: dg.AssetCheckEvaluation) -> None:
    event = dg.DagsterEvent(dg.DagsterEventType.ASSET_CHECK_EVALUATION.value, run.job_name, event_specific_data=check)
    instance.report_dagster_event(event, run.run_id)


def checks_reported(instance: dg.DagsterInstance, run_id: str) -> list[str]:
    """Name the asset checks that a run has results of."""
    records = instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION).records
    return [record.event_log_entry.get_dagster_event().asset_check_evaluation_data.check_name for record in records]


def add_run(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    instance.add_run(run)


def tag_run(instance: dg.DagsterInstance, run_id: str, tags: dict[str, str]) -> None:
    """Add tags to a run. Any that another writer adds at the same moment may be lost: a step uses its `RunTags`."""
    instance.add_run_tags(run_id, tags)


def end_run(instance: dg.DagsterInstance, run: dg.DagsterRun, cause: str) -> None:
    """Record that a run has failed or, since a failure would be retried, that one being terminated is canceled."""
    if run.status == dg.DagsterRunStatus.CANCELING:
        instance.report_run_canceled(run)
    else:
        instance.report_run_failed(run, cause)


def retries_runs(instance: dg.DagsterInstance) -> bool:
    return instance.run_retries_enabled


def place_runs(instance: dg.DagsterInstance) -> None:
    """Give the runs of a command our code location, without which the UI cannot re-execute them."""
    create = instance.create_run_for_job  # `execute_in_process` has no argument for it.
    vars(instance)["create_run_for_job"] = lambda job_def, **options: create(
        job_def, remote_job_origin=_OWN_REPOSITORY.get_job_origin(job_def.name), **options
    )


def loading_instance() -> dg.DagsterInstance | None:
    """Return the instance that the definitions are being loaded for, if their server has one."""
    storage = DefsStateStorage.get()
    return storage._instance if storage and storage.has_instance else None


def assets_of(job: dg.JobDefinition) -> Set[dg.AssetKey]:
    return job.asset_layer.selected_asset_keys


def failures_of(instance: dg.DagsterInstance, run_id: str) -> list[UserFailureData]:
    """Read the description and metadata of each `Failure` that a run's steps raised."""
    records = instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.STEP_FAILURE).records
    failures = (record.event_log_entry.get_dagster_event().step_failure_data for record in records)
    return [failure.user_failure_data for failure in failures if failure.user_failure_data]


def assets_in_backfills(instance: dg.DagsterInstance) -> dict[str, set[dg.AssetKey]]:
    """Find the assets of each of the UI's backfills that is under way, by its id."""
    backfills = instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED]))
    return {backfill.backfill_id: set(backfill.asset_selection or ()) for backfill in backfills}


def daemon_is_running(instance: dg.DagsterInstance) -> bool:
    beat = instance.get_daemon_heartbeats().get("SENSOR")
    return beat is not None and time.time() - beat.timestamp < _DAEMON_SILENCE_S


def sensor_is_running(instance: dg.DagsterInstance, name: str) -> bool:
    """Say whether a sensor that is on by default will tick. A daemon that has just started has stored no state yet."""
    states = instance.all_instigator_state()
    is_on = not states or any(state.instigator_name == name and state.is_running for state in states)
    return is_on and daemon_is_running(instance)


def read_value(instance: dg.DagsterInstance, key: str) -> str | None:
    return instance.daemon_cursor_storage.get_cursor_values({key}).get(key)


def write_value(instance: dg.DagsterInstance, key: str, value: str) -> None:
    instance.daemon_cursor_storage.set_cursor_values({key: value})


def request_reload(context: dg.SensorEvaluationContext) -> None:
    """Ask the sensor's own code server to load the definitions again. Some servers cannot, and say nothing."""
    origin = context.code_location_origin
    if isinstance(origin, GrpcServerCodeLocationOrigin):
        try:
            origin.create_client().reload_code(timeout=_RELOAD_LIMIT_S)
        except dg.DagsterError as error:
            context.log.warning(f"The definitions could not be reloaded: {error}")


class PooledEventLog(ConsolidatedSqliteEventLogStorage):
    """Dagster's SQLite event log with its connections kept open, for the home that `prep-assets` makes.

    A part costs six events. The stock storage makes a new engine for each, and so compiles its SQL and checkpoints its
    database every time, which takes far longer than building a small part.
    """

    @cached_property
    def _engine(self) -> sqlalchemy.Engine:
        url = sqlalchemy.URL.create("sqlite", database=self.get_db_path())  # type: ignore[no-untyped-call]
        engine = sqlalchemy.create_engine(url, connect_args={"timeout": 60}, max_overflow=-1)
        # A power cut may then lose the last events, and the sensor reports those parts again.
        sqlalchemy.event.listen(engine, "connect", lambda opened, _: opened.execute("PRAGMA synchronous = NORMAL"))
        return engine

    @contextmanager
    def index_connection(self) -> Iterator[sqlalchemy.Connection]:
        with self._engine.begin() as connection:
            yield connection

    def run_connection(self, run_id: str | None) -> Any:
        return self.index_connection()

    def store_event_batch(self, events: Sequence[dg.EventLogEntry]) -> None:
        """Store materializations in one transaction, as Dagster does on Postgres."""
        if not (events and all(event.asset_materialization for event in events)):
            super().store_event_batch(events)
            return
        rows, table = [self._event_to_row(event) for event in events], SqlEventLogStorageTable
        with self.index_connection() as connection:
            connection.execute(table.insert(), rows)
            # SQLite has one writer at a time, so the newest ids are those of these rows.
            newest = sqlalchemy.select(table.c.id).order_by(table.c.id.desc()).limit(len(rows))
            ids = sorted(connection.scalars(newest))
            self._store_asset_event_tags(connection, events, ids)
            for position in {row["asset_key"]: position for position, row in enumerate(rows)}.values():
                self._store_asset_event(connection, events[position], ids[position])

    def has_table(self, table_name: str) -> bool:
        return sqlalchemy.inspect(self._engine).has_table(table_name)

    @cached_property
    def _watcher(self) -> SqlPollingEventWatcher:
        """Poll for events. The stock watcher waits for the database's file to change, which it seldom does here."""
        return SqlPollingEventWatcher(self)

    def watch(self, run_id: str, cursor: str | None, callback: Any) -> None:
        self._watcher.watch_run(run_id, cursor, callback)

    def end_watch(self, run_id: str, handler: Any) -> None:
        self._watcher.unwatch_run(run_id, handler)

    def dispose(self) -> None:
        self._watcher.close()
        self._engine.dispose()


class QuietComputeLogs(LocalComputeLogManager):
    """Dagster's capture of what runs print, without the tracebacks that its helper processes print on Ctrl-C.

    It starts `tail` and its watcher with SIGINT blocked, which they inherit. They still end with their run.
    """

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        return cls(inst_data=inst_data, **config_value)

    @contextmanager
    def capture_logs(self, log_key: Sequence[str]) -> Generator[CapturedLogContext, None, None]:
        with ExitStack() as stack:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                context = stack.enter_context(super().capture_logs(log_key))
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            yield context

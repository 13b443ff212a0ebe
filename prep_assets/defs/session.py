"""Dagster as the commands use it: runs in this process, or handed to the deployment that shares its home."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import dagster as dg

from prep_assets.defs.backfill import BACKFILL_TAG, PENDING_TAG, BackfillConfig, backfill, pending, plan_backfill
from prep_assets.defs.factory import build_defs
from prep_assets.defs.names import EXPORT, INDEX, asset_key, part_of
from prep_assets.defs.resources import keep_bundle_list
from prep_assets.defs.runs import Work, logging_from, unfinished_runs
from prep_assets.deployment import Home
from prep_assets.errors import ConfigError, PrepError
from prep_assets.project import Project
from prep_assets.ranges import describe

_NO_RETRY = {"dagster/max_retries": "0"}  # A daemon cannot launch a run that was made in process.
_DAEMON_SILENCE_S = 90
_LAUNCH_LIMIT_S = 300


@dataclass
class Report:
    """What some runs did, read from their events."""

    runs: list[str] = field(default_factory=list)
    deployment: bool = False
    parts: dict[tuple[str, str], str] = field(default_factory=dict)
    """Whether each (bundle, part) was `built`, `reused` or `failed`."""
    causes: dict[tuple[str, str], str] = field(default_factory=dict)
    releases: dict[str, int] = field(default_factory=dict)
    exported: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    """The datasets that were not published, because other parts of theirs are not built."""
    errors: list[PrepError] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        return {fate: list(self.parts.values()).count(fate) for fate in ("built", "reused", "failed")}


class Session:
    def __init__(self, project: Project, home: Home, instance: dg.DagsterInstance, tell: Callable[[str], None]) -> None:
        self._project, self._home, self._instance, self._tell = project, home, instance, tell
        self.report = Report()

    @cached_property
    def _defs(self) -> dg.Definitions:
        return build_defs(self._project.path)

    def has_deployment(self) -> bool:
        if self._home.is_claimed():
            return True
        beat = self._instance.get_daemon_heartbeats().get("SENSOR") if self._home.is_shared else None
        return beat is not None and time.time() - beat.timestamp < _DAEMON_SILENCE_S

    def build(self, config: BackfillConfig, workers: int) -> None:
        """Run a backfill in this process."""
        for number, span in enumerate(plan_backfill(self._instance, self._project, config)):
            self._tell(f"Materializing {config.bundle} part {describe(span)}")
            work = Work.on_bundle(config.bundle, span, manifest=not number, force=config.force, workers=workers)
            self._read_parts(config.bundle, self._execute(work))

    def publish(self, dataset: str) -> None:
        """Index and export in this process, if the dataset's parts are done."""
        self._tell(f"Materializing {dataset}")
        run = self._execute(Work.on_dataset(self._project, dataset))
        made = {event.asset_key: event.metadata for event in self._events(run)}
        if index := made.get(asset_key(dataset, INDEX)):
            self.report.releases[dataset] = int(str(index["release"].value))
        elif run.is_success:
            self.report.waiting.append(dataset)
        if asset_key(dataset, EXPORT) in made:
            self.report.exported.append(dataset)
        self.report.errors += self._errors(run)

    def hand_over(self, config: BackfillConfig) -> None:
        """Have the deployment run a backfill, and wait for it."""
        self._project.bundle(config.bundle)
        job = self._defs.resolve_job_def(backfill.name)
        result = job.execute_in_process(config.model_dump(), self._instance, raise_on_error=False, tags=_NO_RETRY)
        for error in self._errors(result.dagster_run):
            raise error
        self.report.deployment, tags = True, {BACKFILL_TAG: result.run_id}
        self._tell("Handed to the running deployment, which carries on if this command is stopped.")
        deadline, told = time.monotonic() + _LAUNCH_LIMIT_S, 0
        while (unlaunched := result.run_id in pending(self._instance)) | bool(
            left := len(unfinished_runs(self._instance, tags))
        ):
            if not self.has_deployment() or (unlaunched and not left and time.monotonic() > deadline):
                self._instance.add_run_tags(result.run_id, {PENDING_TAG: ""})
                raise PrepError("The deployment, or its `launch_backfills` sensor, has stopped. Run this again.")
            if left != told:
                self._tell(f"Runs left: {(told := left):,}")
            time.sleep(1)
        for run in self._instance.get_runs(dg.RunsFilter(tags=tags), ascending=True):
            self._read_parts(config.bundle, run)

    def _execute(self, work: Work) -> dg.DagsterRun:
        job = self._defs.resolve_implicit_global_asset_job_def()
        config, tags = work.config | logging_from("CRITICAL"), work.tags | _NO_RETRY
        return job.execute_in_process(
            config, self._instance, raise_on_error=False, asset_selection=work.assets, tags=tags
        ).dagster_run

    def _read_parts(self, bundle: str, run: dg.DagsterRun) -> None:
        report, explained = self.report, False
        for event in self._events(run):
            if event.asset_key == asset_key(bundle, "shard") and event.partition:
                place = bundle, part_of(event.partition)
                if "error" in event.metadata:
                    report.parts[place], report.causes[place] = "failed", str(event.metadata["error"].value)
                    explained = True
                elif report.parts.get(place) != "built":  # A retry reuses what the attempt before it built.
                    report.parts[place] = "reused" if event.metadata["reused"].value else "built"
                    report.causes.pop(place, None)
        if not explained and "dagster/auto_retry_run_id" not in run.tags:
            report.errors += self._errors(run)

    def _events(self, run: dg.DagsterRun) -> list[dg.AssetMaterialization | dg.AssetObservation]:
        self.report.runs.append(run.run_id)
        kinds = {dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION}
        records = self._instance.get_records_for_run(run.run_id, of_type=kinds).records
        return [event for record in records if (event := record.asset_materialization or record.asset_observation)]

    def _errors(self, run: dg.DagsterRun) -> list[PrepError]:
        if run.is_success:
            return []
        errors: list[PrepError] = []
        for record in self._instance.get_records_for_run(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE).records:
            if told := record.event_log_entry.get_dagster_event().step_failure_data.user_failure_data:
                wrong_call = told.metadata.get("exit code") == dg.MetadataValue.int(ConfigError.exit_code)
                errors.append((ConfigError if wrong_call else PrepError)(told.description))
        return errors or [PrepError(f"Run {run.run_id} did not finish. `prep-assets dev` shows its log.")]


@contextmanager
def open_session(project: Project, tell: Callable[[str], None]) -> Iterator[Session]:
    """Make the project's home and list of bundles ready. `tell` hears of progress."""
    home = Home(project.path)
    home.prepare()
    keep_bundle_list(project)
    try:
        instance = dg.DagsterInstance.from_config(str(home.path))
    except dg.DagsterInvalidConfigError as error:
        raise ConfigError(f"{error} Mend dagster.yaml.") from error
    with instance:
        yield Session(project, home, instance, tell)

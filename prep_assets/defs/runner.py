"""Describes the runs that sensors and commands ask for, and executes those of a command in its own process."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from prep_assets.config.ranges import describe
from prep_assets.defs.runs import LIMIT_TAGS, NO_RETRY, asset_events, errors_of
from prep_assets.defs.scope import EXPORT, INDEX, MANIFEST, Scope, part_of, partition_of
from prep_assets.errors import ConfigError, PrepError

_PUBLISH_LIMIT_S = 12 * 3600  # Unlike a range of parts, an export that is stopped must start again.


@dataclass
class RunSpec:
    """One run of some assets."""

    scope: Scope
    assets: list[dg.AssetKey] = field(default_factory=list)
    tags: dict[str, str] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    runs_checks: bool = True

    @classmethod
    def on_bundle(
        cls, scope: Scope, bundle: str, span: Sequence[str], *, manifest: bool = False, **options: Any
    ) -> "RunSpec":
        """Describe a run of some parts, the manifest, or both. `options` are those of `PartsConfig`."""
        work = cls(scope, [scope.key(bundle, MANIFEST)] if manifest else [])
        if span:
            work.assets += scope.stage_keys(bundle)
            work.tags["dagster/asset_partition_range_start"] = partition_of(span[0])
            work.tags["dagster/asset_partition_range_end"] = partition_of(span[-1])
            work.config["ops"] = {scope.partitions(bundle): {"config": options}}
        return work

    @classmethod
    def showing_parts(cls, scope: Scope, bundle: str) -> "RunSpec":
        """Describe a run of the manifest that also reports all the parts that are built, and not shown so."""
        config = {"ops": {scope.name(bundle, MANIFEST): {"config": {"show_parts": True}}}}
        return cls(scope, [scope.key(bundle, MANIFEST)], config=config)

    @classmethod
    def on_dataset(cls, scope: Scope, dataset: str, *, index: bool = True, export: bool, **options: Any) -> "RunSpec":
        """Describe a run of the index, the export or both, which builds no part. `options` are for `IndexConfig`."""
        work = cls(scope, tags={LIMIT_TAGS[0]: str(_PUBLISH_LIMIT_S)}, runs_checks=options.get("publish", True))
        if index:
            work.assets.append(scope.key(dataset, INDEX))
            work.config["ops"] = {scope.name(dataset, INDEX): {"config": {"build_parts": False, **options}}}
        if export:
            work.assets.append(scope.key(dataset, EXPORT))
        return work

    def request(self, tags: dict[str, str], run_key: str | None = None) -> dg.RunRequest:
        config = self.config if self.scope.is_guest else self.config | logging_from("WARNING")
        checks = None if self.runs_checks else list[dg.AssetCheckKey]()
        return dg.RunRequest(run_key, config, self.tags | tags, asset_selection=self.assets, asset_check_keys=checks)


def logging_from(level: str) -> dict[str, Any]:
    """Make run config that keeps lesser events, several for each part, off the terminal. The UI still has them all."""
    return {"loggers": {"console": {"config": {"log_level": level}}}}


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
    held: dict[str, str] = field(default_factory=dict)
    """The datasets that a rollback holds, each with what to tell the user."""
    errors: list[PrepError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        return {fate: list(self.parts.values()).count(fate) for fate in ("built", "reused", "failed")}


@dataclass
class Runner:
    instance: dg.DagsterInstance
    scope: Scope
    show_progress: Callable[[str], None]
    report: Report = field(default_factory=Report)

    def build(self, bundle: str, spans: Sequence[Sequence[str]], *, force: bool = False, workers: int = 1) -> None:
        """Run each span of parts, the first with the manifest. Wrong settings raise, and stop the rest."""
        for number, span in enumerate(spans):
            self.show_progress(f"Materializing {bundle} part {describe(span)}")
            work = RunSpec.on_bundle(self.scope, bundle, span, manifest=not number, force=force, workers=workers)
            self.read_parts(bundle, self._execute(work))

    def publish(self, dataset: str, *, allow_removed: bool = False, workers: int = 1) -> None:
        """Run a dataset's index and export."""
        self.show_progress(f"Materializing {dataset}")
        has_export = (dataset, EXPORT) in self.scope.specs
        work = RunSpec.on_dataset(self.scope, dataset, export=has_export, allow_removed=allow_removed, workers=workers)
        run = self._execute(work)
        made = {event.asset_key: event.metadata for event in self._events(run)}
        index = made.get(self.scope.key(dataset, INDEX), {})
        if "inputs" in index:
            self.report.releases[dataset] = int(str(index["release"].value))
            if has_export and self.scope.key(dataset, EXPORT) in made:
                self.report.exported.append(dataset)
                if warnings := made[self.scope.key(dataset, EXPORT)].get("warnings"):
                    self.report.warnings += str(warnings.value).split("\n")
        elif "held" in index:
            self.report.held[dataset] = str(index["held"].value)
        elif run.is_success:
            self.report.waiting.append(dataset)
        self.report.errors += errors_of(self.instance, run)

    def read_parts(self, bundle: str, run: dg.DagsterRun, *, explained: bool = False) -> None:
        """Add a run of a bundle's parts to the report, with its errors unless those are `explained` already."""
        report = self.report
        for event in self._events(run):
            if event.asset_key == self.scope.key(bundle, "shard") and event.partition:
                place = bundle, part_of(event.partition)
                if "error" in event.metadata:
                    report.parts[place], report.causes[place] = "failed", str(event.description)
                    explained = True
                elif report.parts.get(place) != "built":  # A retry reuses what the attempt before it built.
                    report.parts[place] = "reused" if event.metadata["reused"].value else "built"
                    report.causes.pop(place, None)
        if "dagster/auto_retry_run_id" not in run.tags:
            for error in errors_of(self.instance, run):
                if isinstance(error, ConfigError):
                    raise error
                if not explained:
                    report.errors.append(error)

    def _execute(self, work: RunSpec) -> dg.DagsterRun:
        job = self.scope.definitions.resolve_implicit_global_asset_job_def()
        return self.execute(job, work.config | logging_from("CRITICAL"), work.tags, work.assets)

    def execute(
        self, job: dg.JobDefinition, config: dict[str, Any], tags: dict[str, str], assets: list[dg.AssetKey] | None
    ) -> dg.DagsterRun:
        """Execute a job in this process, and return its run whether that succeeded or not. Ctrl-C raises."""
        run_id = str(uuid.uuid4())
        try:
            job.execute_in_process(config, self.instance, asset_selection=assets, tags=tags | NO_RETRY, run_id=run_id)
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except dg.Failure:
            pass  # The run's events say what failed.
        run = self.instance.get_run_by_id(run_id)
        assert run
        return run

    def _events(self, run: dg.DagsterRun) -> Iterator[dg.AssetMaterialization | dg.AssetObservation]:
        self.report.runs.append(run.run_id)
        return asset_events(self.instance, run.run_id)

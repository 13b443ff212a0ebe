"""A bundle's assets: its manifest, and the stages of its parts.

One run takes a range of parts. An output would give the whole range one version and one fate, so the stages report a
materialization for each part instead, and fail at the end if any part did. Only those go red. Dagster has no API for
this, and the tests pin what it relies on.
"""

import time
from collections.abc import Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from prep_assets.annotate.builtin import Encode
from prep_assets.config.project import Project
from prep_assets.config.ranges import describe
from prep_assets.defs import internals, metadata
from prep_assets.defs.partitions import (
    DATA_VERSION_TAG,
    PARTS_PER_RUN,
    manifest_version,
    part_version,
    register,
    source_version,
)
from prep_assets.defs.runs import asset_events, step_context, will_retry
from prep_assets.defs.scope import INDEX, MANIFEST, Scope, part_of, partition_of
from prep_assets.engine.build import build_parts
from prep_assets.engine.plan import PartPlan, code_version
from prep_assets.engine.selection import Planner
from prep_assets.errors import CorruptError, PrepError, TransientError, printable
from prep_assets.kinds.building import steps_of
from prep_assets.store.format import ENCODED, PartRecord
from prep_assets.store.leases import LeaseHandle, lease

_LOG_EVERY_S = 60
_ENCODING_LIMIT_S = 48 * 3600
_LIMIT_TAGS = ("dagster/max_runtime", "dagster/max_runtime_seconds")


class PartsConfig(dg.Config):
    force: bool = Field(False, description="Build every part, whatever its build key.")
    workers: int = Field(1, description="Worker processes. Keep to 1 under Celery, whose workers may start none.")


def manifest_asset(scope: Scope, bundle: str) -> dg.AssetsDefinition:
    @dg.multi_asset(name=scope.name(bundle, MANIFEST), specs=[scope.specs[bundle, MANIFEST]])
    def manifest(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with step_context(context, scope, (CorruptError,)) as project, lease(project.store, "Dagster run"):
            plan = Planner(project).bundle(bundle, check=())
        register(context.instance, scope.partitions(bundle), list(plan.parts))
        for warning in plan.warnings:
            context.log.warning(printable(warning))
        return dg.MaterializeResult(
            data_version=dg.DataVersion(manifest_version(plan)),
            metadata={**metadata.of_manifest(plan), "inputs": source_version(plan)},
        )

    return manifest


def stage_assets(scope: Scope, bundle: str) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=scope.partitions(bundle),
        specs=[scope.specs[bundle, stage] for stage in scope.stages(bundle)],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.multi_run(PARTS_PER_RUN),
    )
    def stages(context: dg.AssetExecutionContext, config: PartsConfig):  # type: ignore[no-untyped-def]
        with step_context(context, scope, (CorruptError,)) as project, lease(project.store, "Dagster run") as held:
            has_codec = any(isinstance(step, Encode) for step in steps_of(project.bundle(bundle)))
            if has_codec and context.run.tags.keys().isdisjoint(_LIMIT_TAGS):
                # Set here, so that it holds whoever launched the run. The monitor reads a run's tags at each look.
                internals.tag_run(context.instance, context.run.run_id, {_LIMIT_TAGS[0]: str(_ENCODING_LIMIT_S)})
            yield from _StageRun(context, scope, project, bundle).events(config, held)

    return stages


class _StageRun:
    """One attempt at a run's parts."""

    def __init__(self, context: dg.AssetExecutionContext, scope: Scope, project: Project, bundle: str) -> None:
        if not (context.has_partition_key or context.has_partition_key_range):
            raise PrepError(f"The run names no part of {bundle!r}. Choose partitions, or launch `backfill`.")
        self._context, self._scope, self._project, self._bundle = context, scope, project, bundle
        self._keys = [part_of(partition) for partition in context.partition_keys]
        self._plan = Planner(project).bundle(bundle, check=self._keys)
        self._stages = scope.stages(bundle)
        self._selected = [stage for stage in self._stages if scope.key(bundle, stage) in context.selected_asset_keys]
        self._last = scope.key(bundle, self._selected[-1])
        self._logged_at = time.monotonic()

    def events(self, config: PartsConfig, lease_handle: LeaseHandle) -> Iterator[Any]:
        """Report each part in every stage up to the last that is selected, since all of those have run."""
        stages, errors = self._stages[: self._stages.index(self._selected[-1]) + 1], dict[str, PrepError]()
        feeds_other_steps = self._feeds_other_steps()
        held_back: list[dg.AssetMaterialization] = []
        for key, outcome, reused in self._outcomes(config, lease_handle):
            if isinstance(outcome, PrepError):
                errors[key] = outcome
                yield from self._failure(key, outcome)
                continue
            events = [self._materialization(stage, self._plan.parts[key], outcome, reused) for stage in stages]
            if feeds_other_steps:
                held_back += events
            else:
                yield from events
        if feeds_other_steps and not errors:
            yield from self._outputs(held_back)
        else:
            yield from held_back
        if errors:
            transient = any(isinstance(error, TransientError) for error in errors.values())
            summary = f"{self._bundle} part {describe(errors)} failed. {next(iter(errors.values()))}"
            error = TransientError(summary) if transient else PrepError(summary)
            if not will_retry(self._context, error):
                # To "From asset failure", one materialized partition means that the asset is done, unless this failed.
                details = {"error": printable(summary)}
                yield dg.AssetCheckEvaluation(self._last, "parts_built", False, details, blocking=True)
            raise error

    def _outcomes(
        self, config: PartsConfig, lease_handle: LeaseHandle
    ) -> Iterator[tuple[str, PartRecord | PrepError, bool]]:
        """Yield each part of the run with its record or its error, and whether the store had that already."""
        plan, reported, due = self._plan, _reported_before(self._context), []
        for key in self._keys:
            part, redo = plan.parts.get(key), config.force and key not in reported
            if part is None:
                yield key, PrepError(f"{plan.kind.root} no longer has this part. Restore its files."), False
            elif part.record and not redo:
                yield key, part.record, True
            elif part.state == "incomplete" or (part.state == "failed" and key in reported):
                yield key, PrepError(part.error), True
            else:
                due.append(part)
        through = "shard" if "shard" in self._selected else "segments"  # Cutting is cheap, and gives `uids` its hours.
        outcomes = build_parts(
            {self._bundle: plan},
            due,
            max(config.workers, 1),
            lease_handle=lease_handle,
            force=config.force,
            through=through,
            on_encoding=self._log_encoding,
        )
        for built, outcome in outcomes:
            yield built.part.key, outcome, False

    def _log_encoding(self, files: int, share: float) -> None:
        if share == 1 or time.monotonic() - self._logged_at > _LOG_EVERY_S:
            self._logged_at = time.monotonic()
            self._context.log.info(f"Encoding files: {files:,} ({share:.0%})")

    def _feeds_other_steps(self) -> bool:
        """Say whether a later step of this run waits for our outputs, without which Dagster would skip it."""
        ours = self._context.op_def.name
        return any(
            dependency.node == ours
            for inputs in self._context.job_def.dependencies.values()
            for source in inputs.values()
            for dependency in source.get_node_dependencies()
        )

    def _outputs(self, events: list[dg.AssetMaterialization]) -> Iterator[Any]:
        """Yield the selected stages as outputs. A range has one for all parts, so each part's own event follows it."""
        selected = self._context.selected_asset_keys
        if len(self._keys) > 1:
            yield from (dg.MaterializeResult(asset_key=self._scope.key(self._bundle, each)) for each in self._selected)
        for event in events:
            if len(self._keys) == 1 and event.asset_key in selected:
                version = dg.DataVersion((event.tags or {})[DATA_VERSION_TAG])
                yield dg.MaterializeResult(asset_key=event.asset_key, metadata=event.metadata, data_version=version)
            else:
                yield event

    def _materialization(self, stage: str, part: PartPlan, record: PartRecord, reused: bool) -> dg.AssetMaterialization:
        """Report a part, with the tags that Dagster would give an output. Without them it shows as stale."""
        parent = (MANIFEST, *self._stages)[self._stages.index(stage)]
        upstream = self._scope.key(self._bundle, parent).to_user_string()
        tags = {
            DATA_VERSION_TAG: part_version(part, stage),
            "dagster/data_version_is_user_provided": "true",
            "dagster/code_version": self._scope.specs[self._bundle, stage].code_version
            or code_version(self._plan.kind),
            f"dagster/input_data_version/{upstream}": manifest_version(self._plan) if parent == MANIFEST else part.key,
            f"dagster/input_event_pointer/{upstream}": "NULL",
        }
        entries = (
            metadata.of_encoded(self._plan, part) if stage == ENCODED else metadata.of_part(self._plan, stage, record)
        )
        entries["reused"] = reused
        key = self._scope.key(self._bundle, stage)
        return dg.AssetMaterialization(key, partition=partition_of(part.part.key), metadata=entries, tags=tags)

    def _failure(self, part: str, error: PrepError) -> Iterator[Any]:
        """Put the cause on the partition's page, and let a backfill go on to an index that may do without the part.

        Both take a materialization: the page shows no observation of a partition that has none, and a backfill stops
        at a partition that it did not materialize. So the failure is reported as one, and the partition is then planned
        again, which leaves it red.
        """
        context, partition, cause = self._context, partition_of(part), {"error": printable(str(error))}
        context.log.error(f"{self._bundle} part {part}: {cause['error']}")
        if not will_retry(context, error):
            is_tolerated = self._backfill_tolerates_failures()
            for key in context.selected_asset_keys:
                event = dg.AssetMaterialization(key, "It failed.", cause, partition, {DATA_VERSION_TAG: "failed"})
                history = dg.AssetRecordsFilter(key, asset_partitions=[partition])
                if is_tolerated:
                    yield event
                elif not context.instance.fetch_materializations(history, limit=1).records:
                    context.instance.report_runless_asset_event(event)
                else:
                    continue
                internals.plan_again(context, key, partition)
        for key in context.selected_asset_keys:
            yield dg.AssetObservation(key, partition=partition, metadata=cause)

    def _backfill_tolerates_failures(self) -> bool:
        """Say whether this run is in a backfill that goes on to an index of this bundle with `max_failed_parts`."""
        if (backfill := self._context.run.tags.get("dagster/backfill")) is None:
            return False
        targets = internals.assets_in_backfills(self._context.instance).get(backfill, set())
        return any(
            dataset.max_failed_parts and self._scope.key(name, INDEX) in targets
            for name, dataset in self._project.config.datasets.items()
            if (name, INDEX) in self._scope.specs and self._bundle in self._project.bundles_of(name)
        )


def _reported_before(context: dg.AssetExecutionContext) -> set[str]:
    """Find the parts that earlier attempts got through. A retry neither forces them nor reads bad data again."""
    runs = [context.run.run_id] if context.retry_number else []
    if "dagster/retry_number" in context.run.tags:
        runs += filter(None, {context.run.parent_run_id, context.run.root_run_id})
    return {
        part_of(event.partition) for run in runs for event in asset_events(context.instance, run) if event.partition
    }

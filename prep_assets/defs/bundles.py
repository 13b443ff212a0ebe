"""A bundle's assets: its manifest, and the stages of its parts.

One run takes a range of parts, reports each as it ends, and fails at the end if any part did. Only those go red.
"""

from collections.abc import Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from prep_assets.defs import internals, metadata
from prep_assets.defs.partitions import (
    DATA_VERSION_TAG,
    PARTS_PER_RUN,
    PartitionStatus,
    manifest_version,
    register,
    source_version,
)
from prep_assets.defs.parts import PartBuilder, UnselectedParts, failure_of
from prep_assets.defs.runs import EarlierAttempts, mark_unfinished
from prep_assets.defs.scope import INDEX, MANIFEST, Scope, part_of, partition_of
from prep_assets.defs.steps import RunningStep, running_step
from prep_assets.engine.plan import BundlePlan
from prep_assets.engine.selection import Planner
from prep_assets.errors import CorruptError, PrepError, printable
from prep_assets.store.leases import BusyError, LeaseHandle, lease

_PARTS_PER_WRITE = 200


class ManifestConfig(dg.Config):
    show_parts: bool = Field(False, description="Also turn green the parts that are built, and not shown so.")


class PartsConfig(dg.Config):
    force: bool = Field(False, description="Build every part, whatever its build key.")
    workers: int = Field(1, description="Worker processes. Keep to 1 under Celery, whose workers may start none.")


def manifest_asset(scope: Scope, bundle: str) -> dg.AssetsDefinition:
    @dg.multi_asset(name=scope.name(bundle, MANIFEST), specs=[scope.specs[bundle, MANIFEST]])
    def manifest(context: dg.AssetExecutionContext, config: ManifestConfig) -> dg.MaterializeResult[None]:
        with running_step(context, scope, (CorruptError,)) as step:
            with lease(step.project.store, "Dagster run"):
                plan = Planner(step.project).bundle(bundle, check=())
                takedowns = plan.store.takedown_paths() if config.show_parts else []
            register(context.instance, scope.partitions(bundle), list(plan.parts))
            damaged = _show_built_parts(step, plan, takedowns) if config.show_parts else []
            for event in UnselectedParts(step).build_in_turn(bundle, damaged):
                context.log_event(event)
        for warning in plan.warnings:
            context.log.warning(printable(warning))
        return dg.MaterializeResult(
            data_version=dg.DataVersion(manifest_version(plan)),
            metadata={**metadata.of_manifest(plan, scope.folder), "inputs": source_version(plan)},
        )

    return manifest


def _show_built_parts(step: RunningStep, plan: BundlePlan, takedowns: list[str]) -> list[str]:
    """Report the parts that the store has and Dagster does not show. Returns those that turn out to be damaged.

    Ranged runs would be slower: each plans the bundle again, and stores six events a part, one at a time.
    `takedowns` are those that the store had when the plan was made.
    """
    green = PartitionStatus.of(step.context.instance, step.scope, plan).green
    unshown = [key for key, part in plan.parts.items() if part.state == "built" and key not in green]
    plan.check(unshown)
    records = ((key, plan.parts[key].record) for key in unshown)
    whole = [(key, record) for key, record in records if record]
    builder = PartBuilder(step, plan)
    for start in range(0, len(whole), _PARTS_PER_WRITE):
        with lease(plan.store, "Dagster run"):  # One for each write, so that a takedown waits for no more.
            if plan.store.takedown_paths() != takedowns:
                raise BusyError(
                    f"A takedown ran while the parts of {plan.kind.name!r} were being shown. Run this again."
                )
            builder.show(dict(whole[start : start + _PARTS_PER_WRITE]))
    return [key for key in unshown if not plan.parts[key].record]


def stage_assets(scope: Scope, bundle: str) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=scope.partitions(bundle),
        specs=[scope.specs[bundle, stage] for stage in scope.stages(bundle)],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.multi_run(PARTS_PER_RUN),
    )
    def stages(context: dg.AssetExecutionContext, config: PartsConfig):  # type: ignore[no-untyped-def]
        try:
            with (
                running_step(context, scope, (CorruptError,)) as step,
                lease(step.project.store, "Dagster run") as held,
            ):
                run = _RangedRun(context, step, bundle)
                run.build(config, held)
        except BaseException as stop:
            if not isinstance(stop, dg.RetryRequested):
                mark_unfinished(context.instance, scope, context.run.run_id, context.selected_asset_keys)
            raise
        yield from run.outputs()

    return stages


class _RangedRun:
    """One attempt at a run's parts. It logs its events, since an interrupt at a `yield` would skip its clean-up."""

    def __init__(self, context: dg.AssetExecutionContext, step: RunningStep, bundle: str) -> None:
        if not (context.has_partition_key or context.has_partition_key_range):
            raise PrepError(f"The run names no part of {bundle!r}. Choose partitions, or launch `backfill`.")
        self._context, self._step, self._scope, self._bundle = context, step, step.scope, bundle
        self._keys = [part_of(partition) for partition in context.partition_keys]
        keys = {stage: self._scope.key(bundle, stage) for stage in self._scope.stages(bundle)}
        self._selected = {stage: key for stage, key in keys.items() if key in context.selected_asset_keys}
        plan = Planner(step.project).bundle(bundle, check=self._keys)
        self._builder = PartBuilder(step, plan, through=list(self._selected)[-1])
        self._held_back: list[dg.AssetMaterialization] = []

    def build(self, config: PartsConfig, held: LeaseHandle) -> None:
        """Report each part in every stage up to the last that is selected, since all of those have run."""
        builder, errors = self._builder, dict[str, PrepError]()
        earlier = EarlierAttempts.at(self._context, self._selected[builder.through])
        report = self._held_back.append if self._feeds_other_steps() else self._context.log_event
        try:
            outcomes = builder.outcomes(self._keys, held, earlier, force=config.force, workers=config.workers)
            for key, result, reused in outcomes:
                if isinstance(result, PrepError):
                    errors[key] = result
                    self._report_failure(key, result)
                else:
                    for event in builder.materializations(key, result, reused):
                        report(event)
            if errors:
                raise failure_of(self._bundle, errors)
        except BaseException:
            for event in self._held_back:
                self._context.log_event(event)
            raise

    def _feeds_other_steps(self) -> bool:
        """Say whether a later step of this run waits for our outputs, without which Dagster would skip it."""
        ours = self._context.op_def.name
        return any(
            dependency.node == ours
            for inputs in self._context.job_def.dependencies.values()
            for source in inputs.values()
            for dependency in source.get_node_dependencies()
        )

    def outputs(self) -> Iterator[Any]:
        """Yield what was held back. A range has one output for all parts, so each part's own event follows it."""
        if self._held_back and len(self._keys) > 1:
            yield from (dg.MaterializeResult(asset_key=key) for key in self._selected.values())
        for event in self._held_back:
            if len(self._keys) == 1 and event.asset_key in self._selected.values():
                version = dg.DataVersion((event.tags or {})[DATA_VERSION_TAG])
                yield dg.MaterializeResult(asset_key=event.asset_key, metadata=event.metadata, data_version=version)
            else:
                yield event

    def _report_failure(self, part: str, error: PrepError) -> None:
        """Have every stage of the part go red when the run fails. Dagster does that only for stages that were planned.

        A backfill stops at a partition that it did not materialize. If its index may do without the part, the failure
        is therefore reported as a materialization first.
        """
        context, partition = self._context, partition_of(part)
        observations = self._builder.failures(part, error)
        if not self._step.will_retry(error):
            planned = set(self._selected.values())
            if self._backfill_tolerates_failures():
                planned, tags = set(), {DATA_VERSION_TAG: "failed"}
                for key in self._selected.values():
                    context.log_event(
                        dg.AssetMaterialization(key, "It failed.", observations[0].metadata, partition, tags)
                    )
            unplanned = [key for key in self._scope.stage_keys(self._bundle) if key not in planned]
            internals.plan_partition(context.instance, context.run, unplanned, partition, context.op_def.name)
        for observation in observations:
            context.log_event(observation)

    def _backfill_tolerates_failures(self) -> bool:
        """Say whether this run is in a backfill that goes on to an index of this bundle with `max_failed_parts`."""
        backfill = self._context.run.tags.get("dagster/backfill")
        if backfill is None:
            return False
        targets = internals.assets_in_backfills(self._context.instance).get(backfill, set())
        project = self._step.project
        return any(
            dataset.max_failed_parts and self._scope.key(name, INDEX) in targets
            for name, dataset in project.config.datasets.items()
            if (name, INDEX) in self._scope.specs and self._bundle in project.bundles_of(name)
        )

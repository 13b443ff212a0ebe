"""Builds parts in a step, and reports each to its partitions.

One step takes many parts. An output would give them all one version and one fate, so each part and stage gets a
materialization instead. Dagster has no API for this, and the tests pin what it relies on.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import dagster as dg

from prep_assets.annotate.builtin import Encode
from prep_assets.annotate.progress import Progress
from prep_assets.config.ranges import describe
from prep_assets.defs import internals, metadata
from prep_assets.defs.partitions import (
    DATA_VERSION_TAG,
    PARTS_PER_RUN,
    data_version,
    manifest_version,
    register,
    source_version,
)
from prep_assets.defs.runs import BUILDING_TAG, NO_RETRY, EarlierAttempts, last_metadata
from prep_assets.defs.scope import MANIFEST, partition_of
from prep_assets.defs.steps import RunningStep
from prep_assets.engine.build import build_parts
from prep_assets.engine.plan import BundlePlan, PartPlan
from prep_assets.engine.selection import Planner
from prep_assets.errors import PrepError, TransientError, printable
from prep_assets.kinds.building import steps_of
from prep_assets.store.format import STAGES, PartRecord
from prep_assets.store.leases import LeaseHandle, lease

Event = dg.AssetMaterialization | dg.AssetObservation

_LOG_EVERY_S = 60


class PartOutcome(NamedTuple):
    part: str
    result: PartRecord | PrepError
    reused: bool
    """Whether the store had that result already."""


@dataclass
class PartBuilder:
    """Builds parts of one bundle, and turns the outcome of each into Dagster's events."""

    step: RunningStep
    plan: BundlePlan
    through: str = "shard"
    """The last stage to report."""
    _logged_at: float = field(default_factory=time.monotonic)

    @property
    def stages(self) -> list[str]:
        stages = self.step.scope.stages(self.plan.kind.name)
        return stages[: stages.index(self.through) + 1]

    def outcomes(
        self, keys: Sequence[str], held: LeaseHandle, earlier: EarlierAttempts, *, force: bool = False, workers: int = 1
    ) -> Iterator[PartOutcome]:
        plan, due = self.plan, []
        if any(isinstance(each, Encode) for each in steps_of(plan.kind)):
            self.step.allow_days()
        for key in keys:
            self.step.stop_if_canceled()
            part = plan.parts.get(key)
            if part is None:
                yield PartOutcome(
                    key, PrepError(f"{plan.kind.root} no longer has this part. Restore its files."), False
                )
            elif part.record and (not force or key in earlier.built):
                yield PartOutcome(key, part.record, True)
            elif part.state == "incomplete" or (part.state == "failed" and key in earlier.failed):
                yield PartOutcome(key, PrepError(part.error), True)
            else:
                due.append(part)
        built = build_parts(
            {plan.kind.name: plan},
            due,
            max(workers, 1),
            lease_handle=held,
            force=force,
            through="shard" if self.through == "shard" else "segments",  # Cutting is cheap, and gives `uids` its hours.
            on_encoding=self._on_encoding,
        )
        for part, result in built:
            yield PartOutcome(part.part.key, result, False)
            self.step.stop_if_canceled()

    def _on_encoding(self, progress: Progress) -> None:
        self.step.stop_if_canceled()
        if progress.share == 1 or time.monotonic() - self._logged_at > _LOG_EVERY_S:
            self._logged_at = time.monotonic()
            self.step.context.log.info(str(progress))

    def materializations(self, key: str, record: PartRecord, reused: bool) -> list[dg.AssetMaterialization]:
        return [self._materialization(stage, self.plan.parts[key], record, reused) for stage in self.stages]

    def show(self, records: dict[str, PartRecord]) -> None:
        """Report parts that were built earlier, with one write for each stage.

        The last stage goes first. If this is cut off, the sensor then sees by `segments` that a part is not all shown.
        """
        self.step.stop_if_canceled()
        by_part = [self.materializations(key, record, reused=True) for key, record in records.items()]
        for stage in reversed(list(zip(*by_part, strict=True))):
            internals.report_batch(self.step.context, stage)

    def _materialization(self, stage: str, part: PartPlan, record: PartRecord, reused: bool) -> dg.AssetMaterialization:
        """Report a part, with the tags that Dagster would give an output. Without them it shows as stale."""
        scope, bundle = self.step.scope, self.plan.kind.name
        parent = (MANIFEST, *self.stages)[self.stages.index(stage)]
        upstream = scope.key(bundle, parent).to_user_string()
        versions = {each: data_version(part, record, each, self.through) for each in self.stages}
        versions[MANIFEST] = manifest_version(self.plan)
        tags = self._tags(stage, versions[stage])
        tags[f"dagster/input_data_version/{upstream}"] = versions[parent]
        tags[f"dagster/input_event_pointer/{upstream}"] = "NULL"
        if stage in STAGES:
            entries = metadata.of_part(self.plan, stage, record, scope.folder)
        else:
            entries = metadata.of_step(self.plan, part, stage, record)
        entries["reused"] = reused
        return dg.AssetMaterialization(scope.key(bundle, stage), None, entries, partition_of(part.part.key), tags)

    def _tags(self, stage: str, version: str) -> dict[str, str]:
        return {
            DATA_VERSION_TAG: version,
            "dagster/data_version_is_user_provided": "true",
            "dagster/code_version": str(self.step.scope.specs[self.plan.kind.name, stage].code_version),
        }

    def manifest_if_new(self) -> Iterator[dg.AssetMaterialization]:
        scope, plan = self.step.scope, self.plan
        key = scope.key(plan.kind.name, MANIFEST)
        shown = last_metadata(self.step.context.instance, key)
        if not shown.get("is_last") or shown.get("inputs") != source_version(plan):
            entries = metadata.of_manifest(plan, scope.folder) | {"inputs": source_version(plan)}
            yield dg.AssetMaterialization(key, metadata=entries, tags=self._tags(MANIFEST, manifest_version(plan)))

    def failures(self, key: str, error: PrepError) -> list[dg.AssetObservation]:
        """Log why a part failed, and return that for the page of each of its partitions."""
        scope, bundle, cause = self.step.scope, self.plan.kind.name, printable(str(error))
        self.step.context.log.error(f"{bundle} part {key}: {cause}")
        entries = {"error": metadata.fitted(cause, scope.folder)}
        return [dg.AssetObservation(asset, cause, entries, partition_of(key)) for asset in scope.stage_keys(bundle)]


def failure_of(bundle: str, errors: dict[str, PrepError]) -> PrepError:
    """Sum up some parts' errors in one, which is transient if any of them is."""
    summary = f"{bundle} part {describe(errors)} failed. {next(iter(errors.values()))}"
    is_transient = any(isinstance(error, TransientError) for error in errors.values())
    return TransientError(summary) if is_transient else PrepError(summary)


@dataclass
class UnselectedParts:
    """Builds parts in a step whose run has not selected their partitions: the index, or the job `backfill`.

    The work stays in the step, since a run that was made inside it could not be terminated and would take a slot.
    """

    step: RunningStep
    force: bool = False
    workers: int = 1
    bundles: dict[str, EarlierAttempts] = field(default_factory=dict)
    """The bundles whose parts this step has reported, each with what was done before this attempt."""
    errors: dict[str, dict[str, PrepError]] = field(default_factory=dict)
    """By bundle and part."""
    failed_keys: dict[str, str] = field(default_factory=dict)
    """The same causes, by build key."""

    def build_in_turn(self, bundle: str, keys: Sequence[str]) -> Iterator[Event]:
        """Plan and build a run's worth at a time, under a lease of its own, so that a takedown waits for no more."""
        project = self.step.project
        for some in (keys[start : start + PARTS_PER_RUN] for start in range(0, len(keys), PARTS_PER_RUN)):
            with lease(project.store, "Dagster run") as held:
                yield from self.build(Planner(project).bundle(bundle, check=some), some, held)

    def build(
        self, plan: BundlePlan, keys: Sequence[str], held: LeaseHandle, *, may_be_landing: frozenset[str] = frozenset()
    ) -> Iterator[Event]:
        """Build some parts of a plan. One that `may_be_landing` is not to blame if it cannot be read."""
        step, bundle, errors = self.step, plan.kind.name, dict[str, PrepError]()
        instance, run_id, builder = step.context.instance, step.context.run.run_id, PartBuilder(step, plan)
        step.scope.expect_bundle(bundle)
        if bundle not in self.bundles:
            self.bundles[bundle] = EarlierAttempts.at(step.context, step.scope.key(bundle, "shard"))
        step.allow_days()
        step.context.log.info(printable(f"Materializing {bundle} part {describe(keys)}"))
        register(instance, step.scope.partitions(bundle), list(plan.parts))
        step.tags.set(BUILDING_TAG, f"{run_id} {step.scope.partitions(bundle)}")
        yield from builder.manifest_if_new()
        earlier = self.bundles[bundle]
        try:
            for key, result, reused in builder.outcomes(keys, held, earlier, force=self.force, workers=self.workers):
                if not isinstance(result, PrepError):
                    yield from builder.materializations(key, result, reused)
                elif key not in may_be_landing:
                    errors[key] = result
                    yield from builder.failures(key, result)
            if errors and step.will_retry(failure_of(bundle, errors)):
                error, errors = failure_of(bundle, errors), {}
                raise error
        finally:
            self._turn_red(plan, errors)

    def done(self) -> None:
        """Let the sensor look at the bundles again."""
        self.step.tags.set(BUILDING_TAG, "")

    def _turn_red(self, plan: BundlePlan, errors: dict[str, PrepError]) -> None:
        """A partition is red only if a run that planned it failed, and this one may succeed. So record one that did."""
        if not errors:
            return
        bundle, context = plan.kind.name, self.step.context
        self.errors.setdefault(bundle, {}).update(errors)
        self.failed_keys |= {plan.parts[key].key: str(error) for key, error in errors.items() if key in plan.parts}
        causes = [f"{bundle} part {key}: {error}" for key, error in errors.items()]
        record = dg.DagsterRun(self.step.scope.name("failed_parts"), tags=NO_RETRY)
        internals.add_run(context.instance, record)
        for key in errors:
            internals.plan_partition(context.instance, record, self.step.scope.stage_keys(bundle), partition_of(key))
        summary = "\n".join([*causes, f"This only records what failed in run {context.run.run_id}."])
        internals.end_run(context.instance, record, printable(summary))

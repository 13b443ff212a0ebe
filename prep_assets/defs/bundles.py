"""A bundle's assets: its manifest, and the three stages of its parts.

One run takes a range of parts. An output would give the whole range one version and one fate, so the stages yield no
outputs: they report a materialization for each part, and fail at the end if any part did. Only those go red. Dagster
has no API for this, and the tests pin what it relies on. Its price is that nothing downstream can share the run.
"""

from collections.abc import Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from prep_assets.build.part import Task, settle
from prep_assets.build.plan import BundlePlan, PartPlan, code_version, plan_bundle
from prep_assets.build.workers import Outcome, run_tasks
from prep_assets.defs import metadata
from prep_assets.defs.names import MANIFEST, asset_key, identifier, part_of, partition_of, partitions_name
from prep_assets.defs.partitions import PARTS_PER_RUN, register
from prep_assets.defs.resources import ProjectResource
from prep_assets.defs.steps import RETRIES, working
from prep_assets.errors import PrepError, TransientError
from prep_assets.format import STAGES
from prep_assets.hashing import fingerprint
from prep_assets.inputs.json import printable
from prep_assets.kinds.base import Kind
from prep_assets.ranges import describe

DATA_VERSION_TAG = "dagster/data_version"

_UPSTREAM = dict(zip(STAGES, (MANIFEST, *STAGES), strict=False))
_DESCRIPTIONS = {
    MANIFEST: "The bundle's parts, and its manifest indexed once so that each part loads only its own records.",
    "uids": "Who is in: each uid of the part, kept or dropped with a reason.",
    "segments": "Where to cut: the training rows of each kept uid.",
    "shard": "The part's rows, as memory-mappable arrays with no padding.",
}


class PartsConfig(dg.Config):
    force: bool = Field(False, description="Build every part, whatever its build key.")
    workers: int = Field(1, description="Worker processes. Keep to 1 under Celery, whose workers may start none.")


def data_version(plan: BundlePlan, stage: str, part: PartPlan | None = None) -> str:
    """The version that Dagster should show, from listings alone.

    The manifest's covers only what all parts share. If it covered the records, one edit would mark every part stale.
    """
    if part is None:
        return fingerprint(plan.kind.recipe())
    return fingerprint(part.stored) if stage == "shard" else part.key


def source_version(plan: BundlePlan) -> str:
    """Changes when the manifest asset has something new to show."""
    return fingerprint([plan.manifest and plan.manifest.key, list(plan.parts), data_version(plan, MANIFEST)])


def manifest_asset(kind: Kind[Any]) -> dg.AssetsDefinition:
    @dg.multi_asset(name=f"{identifier(kind.name)}_manifest", specs=[_spec(kind, MANIFEST)], retry_policy=RETRIES)
    def manifest(context: dg.AssetExecutionContext, prep: ProjectResource) -> dg.MaterializeResult[None]:
        with working(context, prep) as (project, _):
            plan = plan_bundle(project.store, project.bundle(kind.name))
        register(context.instance, kind.name, list(plan.parts))
        for warning in plan.warnings:
            context.log.warning(printable(warning))
        return dg.MaterializeResult(
            data_version=dg.DataVersion(data_version(plan, MANIFEST)),
            metadata={**metadata.of_manifest(plan), "inputs": source_version(plan)},
        )

    return manifest


def stage_assets(kind: Kind[Any]) -> dg.AssetsDefinition:
    partitions = dg.DynamicPartitionsDefinition(name=partitions_name(kind.name))

    @dg.multi_asset(
        name=partitions_name(kind.name),
        specs=[
            _spec(kind, stage, deps=[asset_key(kind.name, _UPSTREAM[stage])], partitions_def=partitions, skippable=True)
            for stage in STAGES
        ],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.multi_run(PARTS_PER_RUN),
        retry_policy=RETRIES,
    )
    def stages(context: dg.AssetExecutionContext, config: PartsConfig, prep: ProjectResource):  # type: ignore[no-untyped-def]
        chosen = [stage for stage in STAGES if asset_key(kind.name, stage) in context.selected_asset_keys]
        with working(context, prep) as (project, _):
            plan, errors = plan_bundle(project.store, project.bundle(kind.name)), dict[str, PrepError]()
            for key, outcome, reused in _outcomes(context, plan, chosen[-1], config):
                if isinstance(outcome, PrepError):
                    errors[key] = outcome
                    yield _failure(context, plan, chosen[-1], key, outcome)
                else:
                    for stage in chosen:
                        facts = {**metadata.of_part(plan, stage, outcome), "reused": reused}
                        yield _materialization(plan, stage, plan.parts[key], facts)
            if errors:
                transient = any(isinstance(error, TransientError) for error in errors.values())
                summary = f"{kind.name} part {describe(errors)} failed. {next(iter(errors.values()))}"
                raise (TransientError if transient else PrepError)(summary)

    return stages


def _spec(kind: Kind[Any], stage: str, **options: Any) -> dg.AssetSpec:
    return dg.AssetSpec(
        asset_key(kind.name, stage),
        description=_DESCRIPTIONS[stage],
        group_name=identifier(kind.name),
        code_version=code_version(kind),
        metadata={"bundle": kind.name, "kind": kind.options.kind},
        **options,
    )


def _outcomes(
    context: dg.AssetExecutionContext, plan: BundlePlan, through: str, config: PartsConfig
) -> Iterator[tuple[str, Outcome, bool]]:
    """Each part of the run with its record or its error, and whether the store had that already."""
    if not (context.has_partition_key or context.has_partition_key_range):
        raise PrepError(f"The run names no part of {plan.kind.name!r}. Choose partitions, or launch `backfill`.")
    keys = [part_of(partition) for partition in context.partition_keys]
    plan.load([key for key in keys if key in plan.parts])
    if any(part.record for part in plan.parts.values()):
        plan.check_files()
    reported, tasks = _reported_before(context), []
    for key in keys:
        part, redo = plan.parts.get(key), config.force and key not in reported
        if part is None:
            yield key, PrepError(f"{plan.kind.root} no longer has this part. Restore its files."), False
        elif part.record and not redo:
            yield key, part.record, True
        elif part.state == "incomplete" or (part.state == "failed" and key in reported):
            yield key, PrepError(part.error), True
        else:
            tasks.append(Task.of(plan, key, through, config.force))
    for task, outcome in run_tasks(tasks, max(config.workers, 1)):
        settle(task.plan, outcome)
        yield task.plan.part.key, outcome, False


def _reported_before(context: dg.AssetExecutionContext) -> set[str]:
    """The parts that earlier attempts at this run got through. A retry neither forces them nor reads bad data again."""
    runs = [context.run.run_id] if context.retry_number else []
    if "dagster/retry_number" in context.run.tags:
        runs += filter(None, {context.run.parent_run_id, context.run.root_run_id})
    kinds = {dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION}
    records = (record for run in runs for record in context.instance.get_records_for_run(run, of_type=kinds).records)
    return {part_of(record.partition_key) for record in records if record.partition_key}


def _materialization(plan: BundlePlan, stage: str, part: PartPlan, facts: dict[str, Any]) -> dg.AssetMaterialization:
    """With the tags that Dagster would give an output, for want of which it shows a part as stale."""
    upstream = asset_key(plan.kind.name, _UPSTREAM[stage]).to_user_string()
    tags = {
        DATA_VERSION_TAG: data_version(plan, stage, part),
        "dagster/data_version_is_user_provided": "true",
        "dagster/code_version": code_version(plan.kind),
        f"dagster/input_data_version/{upstream}": data_version(plan, MANIFEST) if stage == "uids" else part.key,
        f"dagster/input_event_pointer/{upstream}": "NULL",
    }
    key, partition = asset_key(plan.kind.name, stage), partition_of(part.part.key)
    return dg.AssetMaterialization(key, partition=partition, metadata=facts, tags=tags)


def _failure(
    context: dg.AssetExecutionContext, plan: BundlePlan, stage: str, key: str, error: PrepError
) -> dg.AssetObservation:
    """Puts the cause on the partition's own page."""
    cause = printable(str(error))
    context.log.error(f"{plan.kind.name} part {key}: {cause}")
    return dg.AssetObservation(asset_key(plan.kind.name, stage), partition=partition_of(key), metadata={"error": cause})

"""Backfills by range: which runs one takes, the Launchpad job that asks for them, and the sensor that launches them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import dagster as dg
from pydantic import Field

from prep_assets.build.plan import BundlePlan, plan_bundle
from prep_assets.defs.bundles import DATA_VERSION_TAG, data_version
from prep_assets.defs.names import asset_key, part_of, partition_of, partitions_name
from prep_assets.defs.partitions import register, spans
from prep_assets.defs.resources import ProjectResource
from prep_assets.defs.runs import Work, busy_assets, logging_from
from prep_assets.defs.steps import failure
from prep_assets.errors import ConfigError, PrepError
from prep_assets.format import STAGES
from prep_assets.leases import lease
from prep_assets.project import Project
from prep_assets.ranges import PartRange, describe

PENDING_TAG = ".dagster/prep_assets.pending"
"""On a run of the `backfill` job: its bundle, until all the runs that it asked for exist."""
BACKFILL_TAG = "prep_assets/backfill"
"""On each of those runs: the id of the run that asked."""


class BackfillConfig(dg.Config):
    bundle: str = Field(description="The bundle's name in prep.yaml.")
    parts: str = Field(default="", description="Such as 7, 100-250, 10-, 0,5-9 or first..last. Empty means all.")
    failed: bool = Field(default=False, description="Only the parts that failed.")
    missing: bool = Field(default=False, description="Only the parts that are not built, or not shown so.")
    force: bool = Field(default=False, description="Build the parts whatever their build keys.")


@dataclass
class Shown:
    """How Dagster shows a bundle's parts."""

    red: set[str]
    green: set[str]
    """Materialized in every stage, at the version that the store has."""

    @classmethod
    def of(cls, instance: dg.DagsterInstance, plan: BundlePlan) -> "Shown":
        name, partitions = plan.kind.name, [partition_of(key) for key in plan.parts]
        definition = dg.DynamicPartitionsDefinition(name=partitions_name(name))
        statuses = instance.get_status_by_partition(asset_key(name, "shard"), partitions, definition) or {}
        red = {part_of(key) for key, status in statuses.items() if status and status.name == "FAILED"}
        green = {key for key, part in plan.parts.items() if part.state == "built"} - red
        for stage in STAGES:
            tags = instance.event_log_storage.get_latest_tags_by_partition(
                asset_key(name, stage), dg.DagsterEventType.ASSET_MATERIALIZATION, [DATA_VERSION_TAG]
            )
            versions = {part_of(key): found[DATA_VERSION_TAG] for key, found in tags.items()}
            green = {key for key in green if versions.get(key) == data_version(plan, stage, plan.parts[key])}
        return cls(red, green)


def plan_backfill(instance: dg.DagsterInstance, project: Project, config: BackfillConfig) -> list[list[str]]:
    """The parts of each run. A range with no parts is an error; one with none failed or missing is no work."""
    kind = project.bundle(config.bundle)
    with lease(project.store, "backfill"):
        plan = plan_bundle(project.store, kind)
    if not (chosen := PartRange(config.parts.strip() or None, plan.parts).present):
        has = f"Its parts are {describe(plan.parts)}." if plan.parts else "It has none."
        raise ConfigError(f"The range {config.parts!r} is empty: {kind.name!r} has no part in it. {has}")
    quiet = not busy_assets(instance, [asset_key(kind.name, stage) for stage in STAGES])
    order = register(instance, kind.name, list(plan.parts), tidy=quiet and kind.name not in pending(instance).values())
    if not (config.failed or config.missing):
        return spans(order, chosen)
    plan.load(chosen)
    plan.check_files()
    shown = Shown.of(instance, plan)
    failed = shown.red | {key for key in chosen if plan.parts[key].state == "failed"}
    missing = {key for key in chosen if key not in shown.green and plan.parts[key].state in ("built", "stale")}
    wanted = [key for key in chosen if (config.failed and key in failed) or (config.missing and key in missing)]
    return spans(order, wanted, () if config.force else shown.green.intersection(chosen))


def pending(instance: dg.DagsterInstance) -> dict[str, str]:
    """The bundle of each backfill whose runs are yet to be launched, by the id of the run that asked."""
    runs = instance.get_runs(dg.RunsFilter(job_name=backfill.name, statuses=[dg.DagsterRunStatus.SUCCESS]), limit=50)
    return {run.run_id: run.tags[PENDING_TAG] for run in reversed(runs) if run.tags.get(PENDING_TAG)}


def ask_for_runs(context: dg.OpExecutionContext, config: BackfillConfig, prep: ProjectResource) -> dg.Output[None]:
    """Check the range and cut it into runs, for the `launch_backfills` sensor to launch."""
    try:
        found = plan_backfill(context.instance, prep.load(), config)
    except PrepError as error:
        raise failure(error) from None
    context.instance.add_run_tags(context.run_id, {PENDING_TAG: config.bundle})
    ranges = [[span[0], span[-1]] for span in found]
    facts = {"parts": describe(key for span in found for key in span), "ranges": json.dumps(ranges)}
    return dg.Output(None, metadata={**facts, "force": config.force})


_choose_parts = dg.op(name="choose_parts", out=dg.Out(dg.Nothing))(ask_for_runs)


@dg.job(
    description="Materializes a range of a bundle's parts, as a few ranged runs.",
    config=dg.ConfigMapping(
        lambda given: {"ops": {"choose_parts": {"config": given}}, **logging_from("CRITICAL")},
        BackfillConfig.to_config_schema().as_field(),
    ),
)
def backfill() -> None:
    _choose_parts()


@dg.sensor(
    asset_selection=dg.AssetSelection.all(),
    minimum_interval_seconds=5,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Launches the runs that the `backfill` job and `prep-assets backfill` ask for.",
)
def launch_backfills(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
    instance = context.instance
    for run_id, bundle in pending(instance).items():
        (output,) = instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.STEP_OUTPUT).records
        facts = output.event_log_entry.get_dagster_event().step_output_data.metadata
        ranges, tags = json.loads(str(facts["ranges"].value)), {BACKFILL_TAG: run_id}
        launched = sum(not run.parent_run_id for run in instance.get_runs(dg.RunsFilter(tags=tags)))
        if launched >= len(ranges):
            instance.add_run_tags(run_id, {PENDING_TAG: ""})
        elif context.repository_def and asset_key(bundle, "shard") in context.repository_def.assets_defs_by_key:
            for number, ends in enumerate(ranges):
                yield Work.on_bundle(bundle, ends, force=facts["force"].value).request(tags, f"{run_id}/{number}")

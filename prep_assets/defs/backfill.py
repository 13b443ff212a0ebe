"""Backfills by range: which runs one takes, the Launchpad job that asks for them, and the sensor that launches them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import dagster as dg

from prep_assets.config.project import Project
from prep_assets.config.ranges import PartRange, describe
from prep_assets.defs import internals
from prep_assets.defs.partitions import PartitionStatus, register, spans
from prep_assets.defs.runner import Runner, RunSpec, logging_from
from prep_assets.defs.runs import busy_assets, step_context
from prep_assets.defs.scope import Scope
from prep_assets.engine.selection import Planner
from prep_assets.errors import ConfigError, PrepError
from prep_assets.store.leases import lease

JOB, LAUNCHER = "backfill", "launch_backfills"
PENDING_TAG = ".dagster/prep_assets.pending"
"""On a run of the `backfill` job: its bundle, until all the runs that it asked for exist."""
BACKFILL_TAG = "prep_assets/backfill"
"""On each of those runs: the id of the run that asked."""
ABSENT = "absent, though the range names it. Add it, or change the range."

_SCHEMA = {  # YAML reads `7` as a number, so a name or a range cannot be declared as text.
    "bundle": dg.Field(dg.Any, description="The bundle's name in prep.yaml."),
    "parts": dg.Field(dg.Any, "", description="Such as 7, 100-250, 10-, 0,5-9 or first..last. Empty means all."),
    "failed": dg.Field(bool, False, description="Only the parts that failed."),
    "missing": dg.Field(bool, False, description="Only the parts that are not built, or not shown so."),
    "force": dg.Field(bool, False, description="Build the parts whatever their build keys."),
}


@dataclass(frozen=True)
class BackfillConfig:
    bundle: str
    parts: str | list[str] = ""
    failed: bool = False
    missing: bool = False
    force: bool = False


class Backfill(NamedTuple):
    spans: list[list[str]]
    """The parts of each run."""
    absent: list[str]
    """Those that a closed range names and the bundle lacks. They count as failed."""


def plan_backfill(instance: dg.DagsterInstance, scope: Scope, project: Project, config: BackfillConfig) -> Backfill:
    """Cut a backfill into runs. A range with no parts is an error; one with none failed or missing is no work."""
    name = config.bundle
    with lease(project.store, "backfill"):
        plan = Planner(project).bundle(name, check=())
    if (name, "shard") not in scope.specs:
        raise ConfigError(f"The bundle {name!r} is newer than the definitions. Reload them.")
    wanted = PartRange(config.parts or None, plan.parts)
    if not (chosen := wanted.present):
        has = f"Its parts are {describe(plan.parts)}." if plan.parts else "It has none."
        raise ConfigError(f"The range {config.parts!r} is empty: {name!r} has no part in it. {has}")
    is_busy = busy_assets(instance, scope.keys).intersection(scope.key(name, stage) for stage in scope.stages(name))
    is_quiet = not is_busy and name not in pending(instance, scope).values()
    order = register(instance, scope.partitions(name), list(plan.parts), tidy=is_quiet)
    if not (config.failed or config.missing):
        return Backfill(spans(order, chosen), wanted.absent)

    plan.check(chosen)
    status, due = PartitionStatus.of(instance, scope, plan), set[str]()
    if config.failed:
        due |= {key for key in chosen if key in status.red or plan.parts[key].state == "failed"}
    if config.missing:
        due |= {key for key in chosen if key not in status.green and plan.parts[key].state in ("built", "stale")}
    return Backfill(spans(order, due, () if config.force else status.green.intersection(chosen)), wanted.absent)


def pending(instance: dg.DagsterInstance, scope: Scope) -> dict[str, str]:
    """Find the bundle of each backfill whose runs are yet to be launched, by the id of the run that asked."""
    ended = dg.RunsFilter(job_name=scope.name(JOB), statuses=[dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE])
    runs = reversed(instance.get_runs(ended, limit=50))
    return {run.run_id: run.tags[PENDING_TAG] for run in runs if run.tags.get(PENDING_TAG)}


def backfill_job(scope: Scope) -> dg.JobDefinition:
    @dg.op(name=scope.name("choose_parts"), config_schema=_SCHEMA, out=dg.Out(dg.Nothing))
    def choose_parts(context: dg.OpExecutionContext) -> Iterator[dg.Output[None]]:
        """Cut the range into runs, for the sensor to launch. If the sensor is off, execute them here."""
        given, instance, run_id = context.op_config, context.instance, context.run.run_id
        config = BackfillConfig(**given | {"bundle": str(given["bundle"]), "parts": _as_range(given["parts"])})
        internals.tag_run(instance, run_id, {PENDING_TAG: ""})  # A retry inherits it.
        with step_context(context, scope) as project:
            planned = plan_backfill(instance, scope, project, config)
            runner = Runner(instance, scope, context.log.info, {BACKFILL_TAG: run_id}, context.run)
            is_handed_over = internals.sensor_is_running(instance, scope.name(LAUNCHER))
            if not is_handed_over:
                runner.build(config.bundle, planned.spans, force=config.force)
            metadata: dict[str, Any] = {
                "parts": describe(key for span in planned.spans for key in span),
                "ranges": json.dumps([[span[0], span[-1]] for span in planned.spans]),
                "absent": json.dumps(planned.absent),
                "force": config.force,
            }
            yield dg.Output(None, metadata=metadata)
            if is_handed_over:
                internals.tag_run(instance, run_id, {PENDING_TAG: config.bundle})

            problems = [f"{config.bundle} part {part}: {cause}" for (_, part), cause in runner.report.causes.items()]
            problems += (line for error in runner.report.errors for line in str(error).split("\n"))
            if planned.absent:
                problems.insert(0, f"{config.bundle} part {describe(planned.absent)}: {ABSENT}")
            if problems:
                raise PrepError(*problems[:10])

    def to_run_config(given: dict[str, Any]) -> dict[str, Any]:
        return {"ops": {choose_parts.name: {"config": given}}, **logging_from("CRITICAL")}

    @dg.job(
        name=scope.name(JOB),
        description="Materializes a range of a bundle's parts, as a few ranged runs.",
        config=dg.ConfigMapping(to_run_config, _SCHEMA),
        executor_def=dg.in_process_executor,
        logger_defs={"console": dg.colored_console_logger},
    )
    def backfill() -> None:
        choose_parts()

    return backfill


def _as_range(given: Any) -> str | list[str]:
    if isinstance(given, list):
        return list(map(str, given))
    return "" if given is None else str(given).strip()


def chosen_by(instance: dg.DagsterInstance, run_id: str) -> dict[str, Any]:
    """Read what a run of the job chose. It is empty if the run failed before that."""
    outputs = instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.STEP_OUTPUT).records
    entries = outputs[-1].event_log_entry.get_dagster_event().step_output_data.metadata if outputs else {}
    return {name: entry.value for name, entry in entries.items()}


def launch_sensor(scope: Scope) -> dg.SensorDefinition:
    @dg.sensor(
        name=scope.name(LAUNCHER),
        asset_selection=dg.AssetSelection.assets(*scope.keys),
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Launches the runs that the `backfill` job and `prep-assets backfill` ask for.",
    )
    def launch_backfills(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
        instance = context.instance
        for run_id, bundle in pending(instance, scope).items():
            chosen, tags = chosen_by(instance, run_id), {BACKFILL_TAG: run_id}
            ranges = json.loads(chosen.get("ranges", "[]"))
            launched = sum(not run.parent_run_id for run in instance.get_runs(dg.RunsFilter(tags=tags)))
            if launched >= len(ranges):
                internals.tag_run(instance, run_id, {PENDING_TAG: ""})
            elif (bundle, "shard") in scope.specs:
                for number, ends in enumerate(ranges):
                    work = RunSpec.on_bundle(scope, bundle, ends, force=chosen["force"])
                    yield work.request(tags, f"{run_id}/{number}")

    return launch_backfills

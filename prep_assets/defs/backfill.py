"""Backfills by range: which runs one takes, the Launchpad job that asks for them, and the sensor that launches them."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import dagster as dg

from prep_assets.config.project import Project
from prep_assets.config.ranges import PartRange, describe
from prep_assets.defs import internals
from prep_assets.defs.partitions import PartitionStatus, register, spans
from prep_assets.defs.parts import UnselectedParts
from prep_assets.defs.runner import RunSpec, logging_from
from prep_assets.defs.runs import BACKFILL_TAG, EarlierAttempts, busy_assets
from prep_assets.defs.scope import Scope
from prep_assets.defs.steps import running_step
from prep_assets.engine.selection import Planner
from prep_assets.errors import ConfigError, PrepError
from prep_assets.store.leases import lease

JOB, LAUNCHER = "backfill", "launch_backfills"
PENDING_TAG = ".dagster/prep_assets.pending"
"""On a run of the `backfill` job: its bundle, until all the runs that it asked for exist."""
IN_STEP = "this run"
ABSENT = "absent, though the range names it. Add it, or change the range."

_SCHEMA = {  # YAML reads `7` as a number, so a name or a range cannot be declared as text.
    "bundle": dg.Field(dg.Any, description="The bundle's name in prep.yaml."),
    "parts": dg.Field(dg.Any, "", description='Such as "7", 100-250, 10-, 0,5-9 or first..last. Empty means all.'),
    "failed": dg.Field(bool, False, description="Only the parts that failed."),
    "missing": dg.Field(bool, False, description="Only the parts that are not built, or not shown so."),
    "force": dg.Field(bool, False, description="Build the parts whatever their build keys."),
}


@dataclass(frozen=True)
class BackfillConfig:
    bundle: str
    parts: object = ""
    """A range or a list of them, as text or as the Launchpad has parsed it."""
    failed: bool = False
    missing: bool = False
    force: bool = False


class Backfill(NamedTuple):
    spans: list[list[str]]
    """The parts of each run."""
    absent: list[str]
    """The parts that a closed range names and the bundle lacks. They count as failed."""


def plan_backfill(
    instance: dg.DagsterInstance, scope: Scope, project: Project, config: BackfillConfig, done: Collection[str] = ()
) -> Backfill:
    """Cut a backfill, less what is `done`, into runs. A range with no parts is an error, but no work left is none."""
    name = config.bundle
    with lease(project.store, "backfill"):
        plan = Planner(project).bundle(name, check=())
    scope.expect_bundle(name)
    wanted = PartRange(_as_range(config.parts, plan.parts) or None, plan.parts)
    if not (chosen := wanted.present):
        has = f"Its parts are {describe(plan.parts)}." if plan.parts else "It has none."
        raise ConfigError(f"The range {config.parts!r} is empty: {name!r} has no part in it. {has}")
    chosen = [key for key in chosen if key not in done]
    is_busy = busy_assets(instance, scope).intersection(scope.stage_keys(name))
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
    def choose_parts(context: dg.OpExecutionContext):  # type: ignore[no-untyped-def]
        """Cut the range into runs, for the sensor to launch. If the sensor is off, build the parts here."""
        given, instance, run_id = context.op_config, context.instance, context.run.run_id
        config = BackfillConfig(**given | {"bundle": str(given["bundle"])})
        internals.tag_run(instance, run_id, {PENDING_TAG: ""})  # A retry inherits it.
        with running_step(context, scope) as step:
            step.project.bundle(config.bundle)
            scope.expect_bundle(config.bundle)
            done = EarlierAttempts.at(context, scope.key(config.bundle, "shard")).built if config.force else ()
            planned = plan_backfill(instance, scope, step.project, config, done)
            parts = UnselectedParts(step, force=config.force)
            is_handed_over = internals.sensor_is_running(instance, scope.name(LAUNCHER))
            keys = [key for span in planned.spans for key in span]
            if not is_handed_over:
                yield from parts.build_in_turn(config.bundle, keys)
            metadata: dict[str, Any] = {
                "parts": describe(keys),
                "built by": f"runs that the sensor {scope.name(LAUNCHER)} launches" if is_handed_over else IN_STEP,
                "ranges": json.dumps([[span[0], span[-1]] for span in planned.spans]),
                "absent": json.dumps(planned.absent),
                "force": config.force,
            }
            yield dg.Output(None, metadata=metadata)
            if is_handed_over:
                step.tags.set(PENDING_TAG, config.bundle)

            errors = parts.errors.get(config.bundle, {})
            problems = [f"{config.bundle} part {part}: {error}" for part, error in errors.items()]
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


def _as_range(given: object, parts: Collection[str]) -> str | list[str]:
    """Turn what the Launchpad parsed back into text. It reads YAML 1.1, in which `1:3` is 63 and `010` is 8."""
    for number in (each for each in (given if isinstance(given, list) else [given]) if type(each) is int):
        if number >= 60:
            other = f"{number // 60}:{number % 60}" if number < 3600 else "a range with colons"
        elif number >= 8 and f"{number:o}" in parts:
            other = f"0{number:o}"
        else:
            continue
        raise ConfigError(
            f"The Launchpad reads both {number} and {other} as the number {number}. "
            f'Write one part in quotes, as in "{number}", and a range with a dash, as in 1-3.'
        )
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

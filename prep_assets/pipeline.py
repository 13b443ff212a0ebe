"""The whole pipeline without Dagster: plan, build, publish, export. Dagster's assets call the same steps."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from prep_assets.build.plan import BundlePlan, PartPlan, plan_bundle
from prep_assets.errors import ChangedError, ConfigError, PrepError
from prep_assets.leases import Held, lease
from prep_assets.project import Project
from prep_assets.release.export import export_release
from prep_assets.release.publish import Published, publish
from prep_assets.release.selection import Selection, common_kind

_ROUNDS = 3
"""How often a build lists its sources again, when inputs are replaced under it."""


class Observer:
    """Hears how a build is going. This one says nothing."""

    def warn(self, message: str) -> None: ...

    def start(self, parts: int) -> None: ...

    def finish(self, part: PartPlan) -> None: ...


@dataclass
class Plan:
    bundles: dict[str, BundlePlan] = field(default_factory=dict)
    datasets: dict[str, Selection] = field(default_factory=dict)
    parts: list[PartPlan] = field(default_factory=list)
    """Every part that is asked for, once."""
    errors: dict[str, PrepError] = field(default_factory=dict)
    """The bundles that could not be planned. A dataset that uses one is not in `datasets`."""

    @property
    def absent(self) -> set[tuple[str, str]]:
        return {place for selection in self.datasets.values() for place in selection.absent}


@dataclass
class BuildResult:
    plan: Plan
    built: set[tuple[str, str]] = field(default_factory=set)
    published: dict[str, Published] = field(default_factory=dict)
    exported: list[str] = field(default_factory=list)
    errors: list[PrepError] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        done = [(plan.bundle, plan.part.key) in self.built for plan in self.plan.parts if plan.state == "built"]
        failed = len(self.plan.parts) - len(done) + len(self.plan.absent)
        return {"built": sum(done), "reused": len(done) - sum(done), "failed": failed}


def make_plan(project: Project, datasets: Sequence[str], *, write: bool = True) -> Plan:
    """Plan the parts that `datasets` ask for or, in a project that has no dataset yet, all parts."""
    plan = Plan()
    for name in datasets:
        common_kind(project, name)
    wanted = [bundle for name in datasets for bundle in project.bundles_of(name)] if datasets else project.bundles
    for name in dict.fromkeys(wanted):
        try:
            plan.bundles[name] = bundle = plan_bundle(project.store, project.bundles[name], write=write)
            bundle.load()
            bundle.check_files()
        except ConfigError:
            raise
        except PrepError as error:
            plan.bundles.pop(name, None)
            plan.errors[name] = error
    for name in datasets:
        if plan.errors.keys().isdisjoint(project.bundles_of(name)):
            plan.datasets[name] = Selection(project, name, plan.bundles)
    groups: Iterable[Iterable[PartPlan]] = (parts for each in plan.datasets.values() for parts in each.parts.values())
    if not datasets:
        groups = (bundle.parts.values() for bundle in plan.bundles.values())
    plan.parts = list({(part.bundle, part.part.key): part for group in groups for part in group}.values())
    return plan


def build(
    project: Project,
    datasets: Sequence[str] | None = None,
    *,
    workers: int | None = 1,
    force: bool = False,
    allow_removed: bool = False,
    observer: Observer | None = None,
    held: Held | None = None,
    cause: str = "build",
) -> BuildResult:
    """Bring datasets, by default all, up to date. What fails is in the result, and holds up nothing else."""
    names = list(project.config.datasets if datasets is None else datasets)
    with nullcontext(held) if held else lease(project.store, "build") as holding:
        result = _build_parts(project, names, workers, force, observer or Observer())
        result.errors += [PrepError(f"Bundle {name!r}: {error}") for name, error in result.plan.errors.items()]
        for name, selection in result.plan.datasets.items():
            try:
                result.published[name] = publish(
                    selection, holding, allow_removed=allow_removed, force=force, cause=cause
                )
                if (export := selection.config.export) and export_release(project.store, name, project.locate(export)):
                    result.exported.append(name)
            except PrepError as error:
                result.errors.append(error)
    return result


def _build_parts(
    project: Project, datasets: list[str], workers: int | None, force: bool, observer: Observer
) -> BuildResult:
    result, tried = BuildResult(Plan()), dict[str, str | None]()
    for attempt in range(_ROUNDS):
        plan = result.plan = make_plan(project, datasets)
        for warning in (warning for bundle in plan.bundles.values() for warning in bundle.warnings if not attempt):
            observer.warn(warning)
        for part in plan.parts:
            if error := tried.get(part.key):
                part.state, part.record, part.error = "failed", None, error
        due = [part for part in plan.parts if part.state in ("stale", "failed") or (force and part.state == "built")]
        moved = any(isinstance(error, ChangedError) for error in plan.errors.values())
        if due := [part for part in due if part.key not in tried]:
            from prep_assets.build.part import Task, settle
            from prep_assets.build.workers import run_tasks

            observer.start(len(due))
            tasks = [Task.of(plan.bundles[part.bundle], part.part.key, force=force) for part in due]
            for task, outcome in run_tasks(tasks, workers):
                if isinstance(outcome, ConfigError):
                    raise outcome
                settle(task.plan, outcome)
                if isinstance(outcome, ChangedError):
                    moved = True
                else:
                    tried[task.plan.key] = task.plan.error
                    result.built.add((task.plan.bundle, task.plan.part.key))
                observer.finish(task.plan)
        if not moved:
            break
    return result

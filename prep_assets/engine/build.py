"""The one way to build parts, for commands, Dagster's assets and repairs alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain

from prep_assets.engine.plan import BundlePlan, PartPlan
from prep_assets.errors import ConfigError, CorruptError, PrepError
from prep_assets.store.format import PartRecord
from prep_assets.store.leases import BusyError, LeaseHandle


def build_parts(
    bundles: Mapping[str, BundlePlan],
    parts: Iterable[PartPlan],
    workers: int | None,
    *,
    lease_handle: LeaseHandle | None = None,
    force: bool = False,
    through: str = "shard",
    on_encoding: Callable[[int, float], None] | None = None,
) -> Iterator[tuple[PartPlan, PartRecord | PrepError]]:
    """Build `parts`, and yield each as it ends: its plan, brought up to date, and its record or error.

    A part fails alone. Wrong settings and a lost lease are no fault of a part, so they raise, and stop the work.
    Stored files that are damaged are replaced. `force` runs users' own steps again.
    The kinds' steps run first. `on_encoding` is told how many files they have done, and the share of all their work.
    """
    # These import Arrow, which a build with nothing to do does not need.
    from prep_assets.engine.part import Task, build_part
    from prep_assets.engine.workers import run_steps, run_tasks

    tasks, lease = [], lease_handle.path if lease_handle else None
    for part in parts:
        bundle = bundles[part.bundle]
        tasks.append(Task(bundle.store, bundle.kind, part, bundle.excluded, through, force, lease))
    errors = run_steps(tasks, workers, on_encoding)
    failures = [(task, errors[task.plan.key]) for task in tasks if task.plan.key in errors]
    ready = [task for task in tasks if task.plan.key not in errors]
    for task, outcome in chain(failures, run_tasks(build_part, ready, workers)):
        part = task.plan
        if isinstance(outcome, ConfigError | BusyError):
            raise outcome
        if isinstance(outcome, PrepError):
            part.state, part.record, part.error = "failed", None, str(outcome)
        elif outcome.shard:
            part.set_built(outcome)
        yield part, outcome


def describe_parts(
    bundles: Mapping[str, BundlePlan], parts: Iterable[PartPlan], workers: int | None, lease_handle: LeaseHandle
) -> None:
    """Give today's fields to those of `parts` that were built with others. A line that cannot be applied raises.

    A part whose stored files are damaged is built again instead.
    """
    due = [part for part in parts if part.record and not part.is_described]
    if not due:
        return

    from prep_assets.engine.part import DamagedPartError, Task, describe_part
    from prep_assets.engine.workers import run_tasks

    plans = [(bundles[part.bundle], part) for part in due]
    tasks = [Task(each.store, each.kind, part, each.excluded, lease=lease_handle.path) for each, part in plans]
    damage = {}
    for task, outcome in run_tasks(describe_part, tasks, workers):
        if isinstance(outcome, DamagedPartError):
            damage[task.plan.key] = outcome
        elif isinstance(outcome, PrepError):
            raise outcome
        else:
            task.plan.set_built(outcome)
    damaged = [part for part in due if part.key in damage]
    for part, outcome in build_parts(bundles, damaged, workers, lease_handle=lease_handle):
        if isinstance(outcome, PrepError):
            raise CorruptError(
                f"{damage[part.key]}, and {part.name} could not be built again: {outcome}",
                "Mend that, and run `prep-assets verify --deep --repair`.",
            )

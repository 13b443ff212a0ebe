"""The one way to build parts, for commands, Dagster's assets and repairs alike."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from prep_assets.annotate.progress import OnProgress
from prep_assets.engine.identities import configured_bundles
from prep_assets.engine.plan import BundlePlan, PartPlan
from prep_assets.engine.selection import Selection
from prep_assets.engine.sightings import digest_of
from prep_assets.engine.takedowns import Takedowns
from prep_assets.errors import ConfigError, CorruptError, ErasedError, PrepError
from prep_assets.store.format import PartRecord
from prep_assets.store.leases import BusyError, LeaseHandle

_PASSES = 4
_UNSETTLED = "What takedowns keep out of it changed each time that it was built. Build again."


def build_parts(
    bundles: Mapping[str, BundlePlan],
    parts: Iterable[PartPlan],
    workers: int | None,
    *,
    lease_handle: LeaseHandle | None = None,
    force: bool = False,
    through: str = "shard",
    on_encoding: OnProgress | None = None,
) -> Iterator[tuple[PartPlan, PartRecord | PrepError]]:
    """Build `parts`, and yield each as it ends: its plan, brought up to date, and its record or error.

    A part fails alone. Wrong settings and a lost lease are no fault of a part, so they raise, and stop the work.
    Stored files that are damaged are replaced. `force` runs users' own steps again.
    The kinds' steps run first. `on_encoding` is told how far they have come.
    A part that sights something new for a takedown is built again before it is yielded: see `engine.sightings`.
    """
    due, lease = list(parts), lease_handle.path if lease_handle else None
    waiting = set(map(id, due))
    for _ in range(_PASSES):
        sighted, erased = [], []
        for part, outcome in _build_once(bundles, due, workers, lease, force, through, on_encoding):
            before = bundles[part.bundle].excluded.sightings.get(part.part.key, ())
            if isinstance(outcome, PartRecord) and outcome.shard and outcome.sightings != digest_of(before):
                sighted.append(part)
            elif isinstance(outcome, ErasedError):
                erased.append(part)
            elif id(part) in waiting:
                waiting.remove(id(part))
                yield part, outcome
        if not (sighted or erased):
            return
        due, force = [*_follow_takedowns(bundles, {part.bundle for part in sighted}), *erased], False
        for part in sighted:
            if part.record and id(part) in waiting:
                waiting.remove(id(part))
                yield part, part.record
    for part in (part for part in due if id(part) in waiting):
        part.state, part.error = "failed", _UNSETTLED
        yield part, PrepError(_UNSETTLED)


def _build_once(
    bundles: Mapping[str, BundlePlan],
    parts: list[PartPlan],
    workers: int | None,
    lease: str | None,
    force: bool,
    through: str,
    on_encoding: OnProgress | None,
) -> Iterator[tuple[PartPlan, PartRecord | PrepError]]:
    # These import Arrow, which a build with nothing to do does not need.
    from prep_assets.engine.part import Task, build_part
    from prep_assets.engine.workers import run_steps, run_tasks

    tasks = []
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


def _follow_takedowns(bundles: Mapping[str, BundlePlan], names: Iterable[str]) -> list[PartPlan]:
    """Plan some bundles again, after more has become known of their takedowns, and list the parts to build again.

    If a takedown has learnt the content of one of its names, a part of any bundle may turn out to hold a copy.
    """
    were_built = {id(part) for bundle in bundles.values() for part in bundle.parts.values() if part.state == "built"}
    own = {name: bundles[name].excluded.version for name in names}
    changed = [part for name in own for part in bundles[name].follow_takedowns()]
    if any(bundles[name].excluded.version != version for name, version in own.items()):
        changed += [part for bundle in bundles.values() for part in bundle.follow_takedowns()]
    return list({id(part): part for part in changed if id(part) in were_built and not part.record}.values())


def recognise_bundles(selection: Selection, lease_handle: LeaseHandle) -> None:
    """Settle whether a dataset's new bundles are renamed ones, and build again the parts that this changes."""
    names = [name for name in selection.parts if selection.plans[name].may_be_renamed]
    if not names:
        return
    identities, configured = Takedowns(selection.project).identities, configured_bundles(selection.project)
    identities.recognise(configured[name] for name in names)
    identities.save()
    due = _follow_takedowns(selection.plans, names)
    if not due:
        return
    for _, outcome in build_parts(selection.plans, due, selection.workers, lease_handle=lease_handle):
        if isinstance(outcome, PrepError):
            raise outcome


def refresh_parts(
    bundles: Mapping[str, BundlePlan], parts: Iterable[PartPlan], workers: int | None, lease_handle: LeaseHandle
) -> None:
    """Make built parts fit for a release: give them today's fields, and hash the files of any that were touched.

    A line that cannot be applied raises. A part whose stored files are damaged is built again instead.
    """
    due = [part for part in parts if part.record and (part.is_touched or not part.is_described)]
    if not due:
        return

    from prep_assets.engine.part import DamagedPartError, Task, refresh_part
    from prep_assets.engine.workers import run_tasks

    plans = [(bundles[part.bundle], part) for part in due]
    tasks = [Task(each.store, each.kind, part, each.excluded, lease=lease_handle.path) for each, part in plans]
    damage = {}
    for task, outcome in run_tasks(refresh_part, tasks, workers):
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

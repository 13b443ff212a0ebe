"""What `gc`, `verify` and repair do with encoded files, and with the ledgers that list them.

Encoded files are costly to make again, so `gc` keeps any that a build may still want.
"""

from collections.abc import Iterator, Mapping

from prep_assets.annotate.results import Ledger, folder_of
from prep_assets.backends import concurrently
from prep_assets.engine.part import Task
from prep_assets.engine.plan import BundlePlan
from prep_assets.engine.selection import Planner, newest_release
from prep_assets.engine.workers import run_steps
from prep_assets.errors import CorruptError, MissingError
from prep_assets.export.registry import size_problem
from prep_assets.kinds.building import stages_of, steps_of
from prep_assets.release.loss import losses_since
from prep_assets.store import paths
from prep_assets.store.encodings import load_encoding
from prep_assets.store.format import ENCODED
from prep_assets.store.inventory import Inventory
from prep_assets.store.leases import LeaseHandle
from prep_assets.store.paths import owner
from prep_assets.takedown.removal import Removal

Ledgers = Mapping[str, Ledger | None]
"""By path. A damaged one is None."""


def sweep_for_gc(removal: Removal, planner: Planner) -> list[str]:
    """Keep the ledgers of today's parts, and all that a step has made while any part's needs are unknown.

    That part's files may have been renamed, or encoded by a build that was killed. Only reading them would tell.
    Returns the bundles that have such a part. A damaged ledger stays for `verify` to find.
    """
    inventory = removal.inventory
    ledgers, encoders = inventory.load_all("ledger", Ledger), set(map(owner, inventory.paths["encoding"]))
    kept, spared, unfinished = set[str](), set[str](), []
    for name, kind in planner.project.bundles.items():
        if ENCODED not in stages_of(kind):
            continue
        plan = planner.bundle_or_none(name)
        if plan is None:
            kept.update(path for path in ledgers if owner(path) == paths.bundle(name).folder)
            spared.update(encoders)
            continue
        kept.update(path for part in plan.parts.values() for path in part.ledger_paths)
        folders = encoders.intersection(map(folder_of, steps_of(kind)))
        if folders and _has_unknown_needs(planner, ledgers, plan):
            spared.update(folders)
            unfinished.append(name)
    removal.sweep_encodings({path: ledger for path, ledger in ledgers.items() if path in kept}, spared)
    return unfinished


def _has_unknown_needs(planner: Planner, ledgers: Ledgers, plan: BundlePlan) -> bool:
    """Say whether a built part has lost its ledger, or one that is not built has been begun or is in a dataset.

    Needs are also unknown while a dataset waits for files that have vanished, as from a disk that is half mounted.
    """
    name, project = plan.kind.name, planner.project
    selections = [planner.dataset_or_none(each) for each in project.config.datasets if name in project.bundles_of(each)]
    asked = {part.key for selection in selections if selection for part in selection.all_parts}
    wants_all = not selections or None in selections
    for part in plan.parts.values():
        has_ledger = ledgers.get(part.ledger_paths[0]) is not None
        if part.state == "built" and not has_ledger:
            return True
        if part.state != "built" and (has_ledger or wants_all or part.key in asked):
            return True
    losses = (losses_since(each, newest_release(project.store, each.name)) for each in selections if each)
    try:
        return any(loss.is_large for own in losses for loss in own)
    except (MissingError, CorruptError):
        return True


def check_encodings(
    inventory: Inventory, ledgers: list[str], unlisted: list[str], deep: bool
) -> Iterator[tuple[str, str | None, str]]:
    """Yield the path, problem and role of these ledgers and of the files that they list.

    Files that no ledger lists have no known size, so only `deep` checks them.
    """
    store, sizes = inventory.store, {path: inventory.sizes[path] for path in unlisted if deep}
    loaded = inventory.each(lambda path: store.load_or_none(path, Ledger), ledgers)
    for path, ledger in zip(ledgers, loaded, strict=True):
        yield path, None if ledger else "damaged", "ledger"
        sizes |= {file.path: file.size for file in (ledger.files if ledger else ())}

    def problem_with(path: str) -> str | None:
        problem = size_problem(inventory.sizes.get(path), sizes[path])
        if problem and load_encoding(store, path):  # A takedown has erased some of it since the ledger was written.
            return None
        return problem or ("damaged" if deep and not load_encoding(store, path) else None)

    for path, problem in zip(sizes, concurrently(problem_with, sizes, when=deep), strict=True):
        yield path, problem, "encoding"


def repair_encodings(
    inventory: Inventory, planner: Planner, damaged: set[str], lease_handle: LeaseHandle, workers: int | None
) -> list[str]:
    """Remove damaged ledgers and encoded files, and encode again for today's parts that had them. Returns errors."""
    store, affected = inventory.store, set(damaged)
    for path, ledger in inventory.load_all("ledger", Ledger).items():
        if ledger and any(file.path in damaged for file in ledger.files):
            affected.add(path)
            store.save(path, ledger.without(damaged))
    for path in damaged:
        lease_handle.confirm()
        (store.root / path).delete()
    folders, tasks = set(map(owner, affected)), []
    for name in planner.project.bundles:
        plan = planner.bundle_or_none(name) if paths.bundle(name).folder in folders else None
        if plan:
            due = (part for part in plan.parts.values() if part.state == "built" and part.ledger_paths[0] in affected)
            tasks += [Task(store, plan.kind, part, plan.excluded, lease=lease_handle.path) for part in due]
    return [str(error) for error in run_steps(tasks, workers).values()]

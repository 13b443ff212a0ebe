"""Decides what `gc` keeps: the newest and the pinned releases, and whatever the next build would reuse."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

from prep_assets.config.project import Project
from prep_assets.engine.selection import Planner
from prep_assets.export.registry import known_exports
from prep_assets.maintenance.encodings import sweep_for_gc
from prep_assets.store import paths
from prep_assets.store.format import STAGES
from prep_assets.store.inventory import Inventory, ListedRelease
from prep_assets.store.leases import lease
from prep_assets.store.paths import owner
from prep_assets.store.space import keep_reserve
from prep_assets.takedown.removal import Removal


@dataclass
class Collected:
    dry_run: bool
    releases: dict[str, list[int]]
    """Those removed, by dataset."""
    exports: list[str]
    files: int
    bytes: int
    warnings: list[str]


def collect(project: Project, keep: int, *, confirmed: bool, wait_s: float) -> Collected:
    with lease(project.store, "gc", exclusive=True, wait_s=wait_s) if confirmed else nullcontext() as lease_handle:
        inventory, planner = Inventory(project.store), Planner(project, write=False)
        removal = Removal.of(inventory, list(_surplus(inventory, keep)))
        still_published = {
            path
            for path, record in inventory.records.items()
            if record and removal.needed.issuperset(file.path for file in record.files)
        }
        removal.sweep(still_published | set(_reusable(project, planner, inventory)))
        unfinished = sweep_for_gc(removal, planner)
        for export in known_exports(project, inventory.paths["export"])[0]:
            for version in export.versions() if export.configured else ():
                if not version.current and version.contents not in removal.kept_contents:
                    removal.exports.append((export, version))
        if lease_handle:
            removal.carry_out(lease_handle, "gc")
            keep_reserve(project.store)
    warnings = [
        f"all parts of {name!r} are kept, as it cannot be planned: {why}" for name, why in planner.errors.items()
    ]
    warnings += [
        f"all encoded files of {name!r} are kept, as some of its parts are not built or have vanished"
        for name in unfinished
    ]
    folders = [str(version.folder) for _, version in removal.exports]
    releases = inventory.by_dataset(removal.releases)
    return Collected(not confirmed, releases, folders, len(removal.sizes), sum(removal.sizes), warnings)


def _surplus(inventory: Inventory, keep: int) -> Iterator[ListedRelease]:
    by_dataset = defaultdict(list)
    for listed in inventory.releases:
        if not listed.removed:
            by_dataset[listed.folder].append(listed)
    return (listed for releases in by_dataset.values() for listed in releases[:-keep] if not listed.pinned)


def _reusable(project: Project, planner: Planner, inventory: Inventory) -> Iterator[str]:
    """List the documents that the next build would reuse. Under Dagster a part may long precede its release."""
    documents = defaultdict(list)
    for path in (*inventory.paths["part"], *inventory.paths["failure"]):
        documents[owner(path)].append(path)
    owners = {paths.dataset(name).folder for name in project.config.datasets}
    owners |= {paths.bundle(name).folder for name in project.bundles}
    yield from (path for path in inventory.paths["cache"] if owner(path) in owners and not paths.has_key(path))
    yield from planner.keyed_caches()
    comparing = [name for name, dataset in project.config.datasets.items() if dataset.similar_setting]
    compared = {paths.bundle(bundle).folder for name in comparing for bundle in project.bundles_of(name)}
    yield from (path for path in inventory.paths["keys"] if owner(path) in compared)
    for name in project.bundles:
        own = documents[paths.bundle(name).folder]
        plan = planner.bundle_or_none(name)
        if plan is None:
            yield from own
            yield from (path for path in inventory.paths["cache"] if owner(path) == paths.bundle(name).folder)
            continue
        yield from (part.stored for part in plan.parts.values() if part.stored)
        current = {part.key for part in plan.parts.values()}
        names = {path: paths.parse_record(path) for path in own}
        yield from (path for path, name in names.items() if name and name.label in STAGES and name.build_key in current)
        # A stale part's arrays may well come out the same, and then need not be written again.
        yield from (part.previous for part in plan.parts.values() if part.previous and part.state != "built")

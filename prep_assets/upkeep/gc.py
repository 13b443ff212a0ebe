"""Decides what `gc` keeps: the newest and the pinned releases, and whatever the next build would reuse."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

from prep_assets.format import bundle_folder, slug
from prep_assets.leases import lease
from prep_assets.project import Project
from prep_assets.upkeep.exports import known_exports
from prep_assets.upkeep.inventory import Inventory, Listed, owner
from prep_assets.upkeep.plans import Plans
from prep_assets.upkeep.removal import Removal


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
    with lease(project.store, "gc", exclusive=True, wait_s=wait_s) if confirmed else nullcontext() as held:
        inventory, plans = Inventory(project.store), Plans(project, write=False)
        removal = Removal.of(inventory, list(_surplus(inventory, keep)))
        still_published = {
            path
            for path, record in inventory.records.items()
            if record and removal.needed.issuperset(file.path for file in record.files)
        }
        removal.sweep(still_published | set(_reusable(project, plans, inventory)))
        for export in known_exports(project, inventory)[0]:
            for version in export.versions() if export.configured else ():
                if not version.current and version.contents not in removal.kept_contents:
                    removal.exports.append((export, version))
        if held:
            removal.carry_out(held, "gc")
    warnings = [f"all parts of {name!r} are kept, as it cannot be planned: {why}" for name, why in plans.errors.items()]
    folders = [str(version.folder) for _, version in removal.exports]
    releases = inventory.by_dataset(removal.releases)
    return Collected(not confirmed, releases, folders, len(removal.sizes), sum(removal.sizes), warnings)


def _surplus(inventory: Inventory, keep: int) -> Iterator[Listed]:
    by_dataset = defaultdict(list)
    for listed in inventory.releases:
        if not listed.removed:
            by_dataset[listed.folder].append(listed)
    return (listed for releases in by_dataset.values() for listed in releases[:-keep] if not listed.pinned)


def _reusable(project: Project, plans: Plans, inventory: Inventory) -> Iterator[str]:
    """Under Dagster a part may be built long before its release, with no lease held in between."""
    documents = defaultdict(list)
    for path in (*inventory.paths["part"], *inventory.paths["failure"]):
        documents[owner(path)].append(path)
    for name in project.bundles:
        yield f"{bundle_folder(name)}/manifest/index.json"
        own = documents[bundle_folder(name)]
        if (plan := plans.bundle(name)) is None:
            yield from own
            continue
        current = {(slug(key), part.key) for key, part in plan.parts.items()}
        yield from (path for path in own if tuple(path.rpartition("/")[2].split(".")[:2]) in current)
        # A stale part's arrays may well come out the same, and then need not be written again.
        yield from (part.previous for part in plan.parts.values() if part.previous and part.state != "built")

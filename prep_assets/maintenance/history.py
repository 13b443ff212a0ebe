"""A dataset's releases: listing them, pinning one, and publishing an earlier one again."""

from dataclasses import dataclass, field

from prep_assets.config.project import Project
from prep_assets.engine.takedowns import Takedowns
from prep_assets.errors import CorruptError, MissingError, abbreviate
from prep_assets.store import Store, paths
from prep_assets.store.format import File, Release
from prep_assets.store.holds import Hold, end_hold
from prep_assets.store.inventory import Inventory, ListedRelease
from prep_assets.store.leases import lease
from prep_assets.takedown.republish import refresh_export, roll_back


@dataclass
class ReleaseSummary:
    dataset: str
    release: int
    pinned: bool
    state: str = "kept"
    """Or `removed` or `damaged`."""
    created: str | None = None
    cause: str | None = None
    contents: str | None = None
    rows: int | None = None
    hours: float | None = None
    removed_by: str | None = None


@dataclass
class Rollback:
    dataset: str
    to: int
    release: int
    published: bool
    taken_down: bool
    """Whether a takedown made its contents differ."""
    exported: bool = False
    warnings: list[str] = field(default_factory=list)


def list_releases(store: Store, dataset: str | None = None) -> list[ReleaseSummary]:
    inventory = Inventory(store, [paths.dataset(dataset).folder if dataset else paths.DATASETS])

    def describe(listed: ListedRelease) -> ReleaseSummary:
        entry = ReleaseSummary(inventory.dataset_of(listed), listed.number, listed.pinned)
        if release := listed.release:
            entry.created, entry.cause, entry.contents = release.created, release.cause, release.contents.hash
        if listed.removed:
            tombstone = inventory.tombstone(listed)
            entry.state, entry.removed_by = "removed", tombstone.reason if tombstone else None
        elif contents := inventory.contents(listed):
            entry.rows = sum(split.rows for split in contents.splits.values())
            entry.hours = sum(split.seconds for split in contents.splits.values()) / 3600
        else:
            entry.state = "damaged"
        return entry

    return inventory.each(describe, inventory.releases)


def pin(store: Store, release: Release) -> None:
    with lease(store, "pin"):
        store.contents(release)  # Raises if it has been removed.
        (store.root / paths.dataset(release.dataset).pin(release.number)).write(b"")


def unpin(store: Store, dataset: str, number: int) -> bool:
    """Remove a release's pin, and say whether it had one."""
    marker = store.root / paths.dataset(dataset).pin(number)
    was_pinned = marker.stat() is not None
    marker.delete()
    return was_pinned


def rollback(project: Project, old: Release) -> Rollback:
    """Publish an old release again. Builds and sensors then publish nothing until `end_rollback`."""
    store, name = project.store, old.dataset
    with lease(store, "rollback") as lease_handle:
        _expect_whole(store, old)
        release, is_new = roll_back(store, Takedowns(project), old, lease_handle)
        done = Rollback(name, old.number, release.number, is_new, release.contents != old.contents)
        done.warnings += [warning for warning in release.warnings if is_new and warning not in old.warnings]
        done.exported = refresh_export(project, name)
    return done


def end_rollback(store: Store, dataset: str) -> Hold | None:
    """Let the next build publish. Returns the rollback that held the dataset, if one did."""
    with lease(store, "rollback"):
        return end_hold(store, dataset)


def _expect_whole(store: Store, release: Release) -> None:
    """Check the size of each file of a release, and the hash of each that the newest does not vouch for."""
    contents = store.contents(release)
    inventory = Inventory(
        store, [paths.dataset(release.dataset).folder, *(paths.bundle(name).folder for name in contents.bundles)]
    )
    faulty = [file.path for file in contents.files if not inventory.has(file)]
    if not faulty:
        faulty = store.damaged_among(set(contents.files) - _known_intact(store, release.dataset))
    if faulty:
        raise CorruptError(
            f"Release {release.number} of {release.dataset!r} is not whole: {abbreviate(faulty, 3)} is missing or "
            "damaged. Run `prep-assets verify --deep --repair`, or choose another release."
        )


def _known_intact(store: Store, dataset: str) -> set[File]:
    """List the files of the newest release that have not changed since the last build."""
    try:
        return store.unchanged_since_build(dataset, store.contents(store.release(dataset)).files)
    except (MissingError, CorruptError):
        return set()

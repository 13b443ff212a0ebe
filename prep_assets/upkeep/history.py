"""A dataset's releases: listing them, pinning one, and publishing an earlier one again."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from prep_assets.build.plan import excluded_by, takedowns_for
from prep_assets.errors import CorruptError, some
from prep_assets.format import Release, bundle_folder, dataset_folder
from prep_assets.leases import Held, lease
from prep_assets.project import Project
from prep_assets.release.export import export_release
from prep_assets.release.publish import commit, now, put_contents
from prep_assets.store import Store, release_path
from prep_assets.upkeep.excise import without
from prep_assets.upkeep.inventory import Inventory, Listed
from prep_assets.upkeep.plans import Plans, name_of, stale_parts

ROLLBACK = "rollback to"


@dataclass
class Entry:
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


def list_releases(store: Store, dataset: str | None = None) -> list[Entry]:
    inventory = Inventory(store, [dataset_folder(dataset) if dataset else "datasets"])

    def describe(listed: Listed) -> Entry:
        entry = Entry(inventory.dataset_of(listed), listed.number, listed.pinned)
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
        (store.root / release_path(release.dataset, release.number, ".pin")).write(b"")


def unpin(store: Store, dataset: str, number: int) -> bool:
    """Says whether it was pinned."""
    marker = store.root / release_path(dataset, number, ".pin")
    was_pinned = marker.stat() is not None
    marker.delete()
    return was_pinned


def rollback(project: Project, old: Release) -> Rollback:
    """The new release claims to answer today's inputs, which is what makes builds and sensors leave it be."""
    store, name = project.store, old.dataset
    with lease(store, "rollback") as held:
        _expect_whole(store, old)
        selection = Plans(project, write=True).dataset(name)
        inputs = selection.inputs() if selection else store.release(name).inputs
        release, is_new = republish(store, replace(old, inputs=inputs, cause=f"{ROLLBACK} {old.number}"), held)
        done = Rollback(name, old.number, release.number, is_new, release.contents != old.contents)
        done.warnings += [warning for warning in release.warnings if is_new and warning not in old.warnings]
        if selection and (stale := stale_parts(selection)):
            done.warnings.append(
                f"{some(map(name_of, stale))} changed since the last build, so the next build will publish over this."
            )
        done.exported = refresh_export(project, name)
    return done


def republish(store: Store, release: Release, held: Held) -> tuple[Release, bool]:
    """Publish a release's contents again, less every uid that has been taken down. Also says whether that is new."""
    before = store.contents(release)
    excluded = {bundle: excluded_by(takedowns_for(store, bundle)) for bundle in before.bundles}
    after = without(store, release.dataset, before, excluded)
    emptied = [f"a takedown emptied the split {name!r}" for name in before.splits if name not in after.splits]
    file = release.contents if after == before else put_contents(store, release.dataset, after)
    return commit(store, replace(release, created=now(), contents=file, warnings=release.warnings + emptied), held)


def refresh_export(project: Project, dataset: str) -> bool:
    config = project.config.datasets.get(dataset)
    return bool(config and config.export and export_release(project.store, dataset, project.locate(config.export)))


def _expect_whole(store: Store, release: Release) -> None:
    contents = store.contents(release)
    inventory = Inventory(store, [dataset_folder(release.dataset), *map(bundle_folder, contents.bundles)])
    if lacking := [file.path for file in contents.files if not inventory.has(file)]:
        raise CorruptError(
            f"Release {release.number} of {release.dataset!r} is not whole: {some(lacking, 3)} is missing or cut "
            "short. Run `prep-assets verify --repair`, or choose another release."
        )

"""Publishes a stored release again, less what was taken down. Takedowns and rollbacks do this, and need no sources."""

from msgspec.structs import replace

from prep_assets.config.project import Project
from prep_assets.engine.takedowns import Takedowns
from prep_assets.export.writer import export_release
from prep_assets.release.commit import commit, now, put_contents
from prep_assets.store import Store
from prep_assets.store.format import Release
from prep_assets.store.holds import hold_on
from prep_assets.store.leases import LeaseHandle
from prep_assets.takedown.excise import Shortcuts, without


def cut_newest(
    store: Store, takedowns: Takedowns, newest: Release, lease_handle: LeaseHandle, shortcuts: Shortcuts | None = None
) -> tuple[Release, bool]:
    """Publish the newest release less what was taken down, and say whether that is new. A rollback goes on holding."""
    hold = hold_on(store, newest.dataset)
    wanted = _cut(store, takedowns, newest, shortcuts)
    return commit(store, replace(wanted, action="takedown", rollback_to=hold.to if hold else None), lease_handle)


def roll_back(store: Store, takedowns: Takedowns, old: Release, lease_handle: LeaseHandle) -> tuple[Release, bool]:
    """Publish an old release less what was taken down, and say whether that is new. It holds until it is ended."""
    wanted = _cut(store, takedowns, old)
    return commit(store, replace(wanted, action="rollback", rollback_to=old.number), lease_handle)


def _cut(store: Store, takedowns: Takedowns, release: Release, shortcuts: Shortcuts | None = None) -> Release:
    before = store.contents(release)
    after = without(store, release.dataset, before, takedowns.excluded_from(release), shortcuts)
    file = release.contents if after == before else put_contents(store, release.dataset, after)
    emptied = [f"a takedown emptied the split {name!r}" for name in before.splits if name not in after.splits]
    return replace(release, created=now(), contents=file, inputs="", warnings=release.warnings + emptied)


def refresh_export(project: Project, dataset: str, workers: int | None = None) -> bool:
    """Bring the export that the settings name up to date with the newest release, and say whether it changed."""
    config = project.config.datasets.get(dataset)
    if not config or not config.export:
        return False
    target = project.locate(config.export)
    return export_release(project.store, dataset, target, format=config.export_format, workers=workers)

"""Publishes a dataset from its built parts, unless its newest release answers them."""

from dataclasses import dataclass

from msgspec.structs import replace

from prep_assets.engine.build import describe_parts
from prep_assets.engine.selection import Selection, newest_release
from prep_assets.engine.takedowns import Takedowns, configured_bundles
from prep_assets.errors import CorruptError, MissingError
from prep_assets.release.commit import commit, store_index
from prep_assets.store import paths
from prep_assets.store.format import Contents, Release
from prep_assets.store.leases import BusyError, LeaseHandle


@dataclass(frozen=True)
class Published:
    release: Release
    contents: Contents
    is_new: bool


def publish(
    selection: Selection, lease_handle: LeaseHandle, *, allow_removed: bool = False, force: bool = False
) -> Published:
    """Publish the selection's built parts, unless the newest release answers them. A gate raises `BlockedError`."""
    store = selection.project.store
    describe_parts(selection.plans, selection.all_parts, selection.workers, lease_handle)
    newest = newest_release(store, selection.name)
    kept = reuse_release(selection, newest, lease_handle, force=force) if newest else None
    if kept:
        return kept

    wanted, contents = store_index(selection, newest, allow_removed=allow_removed, afresh=force)
    if newest and newest.rollback_to is not None:
        why = "the inputs or settings have changed since, or its files are damaged"
        wanted.warnings.append(f"this replaces release {newest.number}, a {newest.cause}: {why}")
    takedowns = Takedowns(selection.project)
    _expect_same_takedowns(selection, takedowns)
    release, is_new = commit(store, wanted, lease_handle)
    takedowns.refresh()
    try:
        _expect_same_takedowns(selection, takedowns)
    except BusyError:
        from prep_assets.takedown.edits import catch_up

        catch_up(selection.project, takedowns, selection.name)
        raise
    return Published(release, contents, is_new)


def reuse_release(selection: Selection, newest: Release, lease_handle: LeaseHandle, *, force: bool) -> Published | None:
    """Return the newest release if it answers today's inputs. With `force`, only a takedown or a rollback is kept."""
    project, store = selection.project, selection.project.store
    current, is_up_to_date = store.with_noted_inputs(newest), selection.is_up_to_date(newest)
    is_edit = bool(current.source_snapshot) or (newest.action != "build" and not current.settings_hash)
    if project.unmatched(selection.name) or not (is_edit or (is_up_to_date and not force)):
        return None
    contents = _if_whole(selection, newest, deep=force)
    if not contents:
        return None
    if is_up_to_date and (current.settings_hash or not is_edit):
        return Published(newest, contents, is_new=False)

    from prep_assets.takedown import edits  # This imports Arrow, which a build with nothing to do does not need.

    if not current.settings_hash:
        current = edits.infer_inputs(selection, current)
    wanted = edits.as_takedown(current)
    if not is_up_to_date:
        if not edits.is_current(selection, current):
            return None
        wanted = edits.record_inputs(selection, wanted)  # After an upgrade, later builds compare with the new shards.
    wanted = replace(wanted, inputs=selection.inputs())
    release, is_new = edits.republish(project, Takedowns(project), wanted, lease_handle)
    return Published(release, store.contents(release) if is_new else contents, is_new)


def _expect_same_takedowns(selection: Selection, takedowns: Takedowns) -> None:
    bundles = configured_bundles(selection.project)
    if any(
        takedowns.excluded(bundles[name]).version != selection.plans[name].excluded.version for name in selection.parts
    ):
        raise BusyError(f"A takedown ran while {selection.name!r} was being built, which lost its lease. Build again.")


def _if_whole(selection: Selection, release: Release, *, deep: bool) -> Contents | None:
    """Load a release's contents, unless a file that is its own is missing, short or, with `deep`, damaged."""
    store = selection.project.store
    try:
        contents = store.contents(release)
    except (MissingError, CorruptError):
        return None
    files = set(contents.index_files)
    if release.action != "build":
        checked = {file for plan in selection.all_parts if plan.record for file in plan.record.files}
        files = set(contents.files) - checked
    is_whole = store.files_in({paths.parent(file.path) for file in files}) >= files
    return contents if is_whole and (not deep or all(map(store.is_intact, files))) else None

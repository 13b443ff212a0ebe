"""Publishes a dataset from its built parts, unless its newest release is up to date or a rollback holds."""

from contextlib import suppress
from dataclasses import dataclass

from prep_assets.config.project import Project
from prep_assets.engine.build import recognise_bundles, refresh_parts
from prep_assets.engine.identities import configured_bundles
from prep_assets.engine.selection import Selection, newest_release
from prep_assets.engine.takedowns import Takedowns
from prep_assets.errors import BlockedError, CorruptError, MissingError
from prep_assets.release.commit import commit, store_index
from prep_assets.store import paths
from prep_assets.store.format import Contents, Release
from prep_assets.store.hashing import fingerprint
from prep_assets.store.holds import HeldError, Hold, hold_on, mark_hold
from prep_assets.store.leases import BusyError, LeaseHandle
from prep_assets.store.space import keep_reserve


@dataclass(frozen=True)
class Published:
    release: Release
    contents: Contents
    is_new: bool
    hold: Hold | None = None
    """The rollback that kept today's parts from being published."""


def publish(
    selection: Selection, lease_handle: LeaseHandle, *, allow_removed: bool = False, force: bool = False
) -> Published:
    """Publish the selection's built parts, unless that changes nothing or a rollback holds.

    A gate raises `BlockedError`. In every case, a takedown that was cut off is completed.
    """
    project, name = selection.project, selection.name
    keep_reserve(project.store)
    bring_up_to_date(selection, lease_handle)
    while True:
        if hold := hold_on(project.store, name):
            return _keep_rollback(selection, hold, lease_handle)
        try:
            return _publish_parts(selection, lease_handle, allow_removed=allow_removed, force=force)
        except HeldError:  # The dataset was rolled back while it was being indexed.
            continue
        except BlockedError:
            with suppress(MissingError, CorruptError):  # There is no release, or none that can be read.
                _complete_takedowns(project, project.store.release(name), lease_handle)
            raise


def bring_up_to_date(selection: Selection, lease_handle: LeaseHandle) -> None:
    """Give the built parts today's takedowns and fields, without which the gates would judge old ones."""
    recognise_bundles(selection, lease_handle)
    refresh_parts(selection.plans, selection.all_parts, selection.workers, lease_handle)


def _publish_parts(selection: Selection, lease_handle: LeaseHandle, *, allow_removed: bool, force: bool) -> Published:
    store = selection.project.store
    newest = newest_release(store, selection.name)
    if newest and not force and selection.is_up_to_date(newest) and not selection.project.unmatched(selection.name):
        contents = _if_whole(selection, newest)
        if contents:
            return Published(newest, contents, is_new=False)

    wanted, contents = store_index(selection, newest, allow_removed=allow_removed, afresh=force)
    _expect_same_takedowns(selection)
    release, is_new = commit(store, wanted, lease_handle)
    return Published(release, contents, is_new)


def _keep_rollback(selection: Selection, hold: Hold, lease_handle: LeaseHandle) -> Published:
    store = selection.project.store
    mark_hold(store, hold)  # Formats 1 and 2 have no marker.
    newest = newest_release(store, selection.name)
    contents = _if_whole(selection, newest) if newest else None
    if not newest or not contents:
        raise CorruptError(
            f"Release {hold.release} of {hold.dataset!r} is damaged, and {hold.reason}",
            "To keep it, run `prep-assets verify --repair`, or roll back to another release.",
        )
    release, is_new = _complete_takedowns(selection.project, newest, lease_handle)
    contents = store.contents(release) if release != newest else contents
    return Published(release, contents, is_new, hold._replace(release=release.number))


def unchecked_takedowns(project: Project, newest: Release) -> str | None:
    """Fingerprint what is taken down from the newest release, unless that is known to have been cut out of it."""
    excluded = Takedowns(project).excluded_from(newest)
    version = fingerprint({name: each.version for name, each in excluded.items()})
    return version if any(excluded.values()) and version != project.store.noted(newest).exclusions else None


def _complete_takedowns(project: Project, newest: Release, lease_handle: LeaseHandle) -> tuple[Release, bool]:
    """Cut from a release that stays the newest what a takedown recorded and did not get to remove."""
    version = unchecked_takedowns(project, newest)
    if not version:
        return newest, False

    from prep_assets.takedown.republish import cut_newest  # A build with nothing to do does without Arrow.

    release, is_new = cut_newest(project.store, Takedowns(project), newest, lease_handle)
    project.store.note(release, exclusions=version)
    return release, is_new


def _expect_same_takedowns(selection: Selection) -> None:
    bundles, takedowns = configured_bundles(selection.project), Takedowns(selection.project)
    if any(
        takedowns.excluded(bundles[name]).version != selection.plans[name].excluded.version for name in selection.parts
    ):
        raise BusyError(f"A takedown ran while {selection.name!r} was being built, which lost its lease. Build again.")


def _if_whole(selection: Selection, release: Release) -> Contents | None:
    """Load a release's contents, unless a file that is its own is missing or cut short."""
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
    return contents if is_whole else None

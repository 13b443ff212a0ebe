"""Makes a release: its immutable files come first, then the next number, created only if it is still free."""

from datetime import UTC, datetime

from msgspec.structs import replace

from prep_assets.config.ranges import describe
from prep_assets.engine.selection import Selection
from prep_assets.store import Store, format, paths
from prep_assets.store.fencing import announcing
from prep_assets.store.format import Contents, File, Release
from prep_assets.store.holds import HeldError, Hold, hold_of, mark_hold
from prep_assets.store.leases import BusyError, LeaseHandle
from prep_assets.store.split_memory import adds_to, latest_memory, memory_for


def store_index(
    selection: Selection, last: Release | None, *, allow_removed: bool = False, afresh: bool = False
) -> tuple[Release, Contents]:
    """Pass the gates and store the index; `afresh` repairs any damaged file of it. The release has no number."""
    from prep_assets.release.gates import pass_gates  # A build with nothing to do does without Arrow.

    store, name = selection.project.store, selection.name
    draft = pass_gates(selection, last, allow_removed=allow_removed, afresh=afresh)
    contents = draft.contents
    file = put_contents(store, name, contents)
    warnings = [warning for bundle in selection.parts for warning in selection.plans[bundle].warnings] + draft.warnings
    warnings += selection.warnings
    warnings += [
        f"{bundle}: part {describe(summary.failed)} failed and is left out"
        for bundle, summary in contents.bundles.items()
        if summary.failed
    ]
    warnings += [
        f"{bundle}: none of its {summary.uids.seen:,} uids is in the release. Check its `path`, `parts` and drops."
        for bundle, summary in contents.bundles.items()
        if not summary.uids.kept
    ]
    release = Release(name, 0, now(), file, selection.inputs(), selection.settings(), warnings)
    return replace(release, split_memory=draft.split_memory), contents


def put_contents(store: Store, dataset: str, contents: Contents) -> File:
    return store.put(paths.dataset(dataset).index, ".contents.json", format.encode(contents))


def commit(store: Store, wanted: Release, lease_handle: LeaseHandle) -> tuple[Release, bool]:
    """Give `wanted` the next number, unless the newest release will do. Also says whether it is new.

    A build raises `HeldError` while a rollback holds. A takedown must still have the number of the release that it
    was cut from, and follows no other.
    """
    name = wanted.dataset
    while True:
        numbers, free = store.numbers_and_next(name)
        number = max(numbers, default=0)
        newest = store.load_or_none(paths.dataset(name).release(number), Release) if number else None
        hold = hold_of(store, name, number, newest) if number else None
        applied = sorted(map(paths.stem, store.takedown_paths()))
        if hold and wanted.action == "build":
            raise HeldError(f"{name}: {hold.reason}")
        begins_hold = wanted.action == "rollback" and not hold
        is_same = newest and newest.contents == wanted.contents and not adds_to(wanted, newest)
        if newest and is_same and not begins_hold and not store.tombstone(name, number):
            lease_handle.confirm()
            if wanted.inputs:
                store.note(newest, inputs=wanted.inputs)
            return newest, False
        if wanted.action == "takedown" and wanted.number != number:
            raise BusyError(f"Release {number} of {name!r} was published while the one before was cut. Run this again.")
        memory = memory_for(wanted, newest.split_memory if newest else latest_memory(store, name, numbers))
        release = replace(wanted, format=format.VERSION, number=free, takedowns=applied, split_memory=memory)
        with announcing(store, lease_handle.path, name, free):
            lease_handle.confirm()
            is_ours = (store.root / paths.dataset(name).release(free)).create(format.encode(release))
        if is_ours:
            if release.rollback_to:
                mark_hold(store, Hold(name, release.number, release.rollback_to))
            return release, True


def now() -> str:
    return datetime.now(UTC).isoformat()

"""Makes a release: its immutable files come first, then the next number, created only if it is still free."""

from datetime import UTC, datetime

from msgspec.structs import replace

from prep_assets.config.ranges import describe
from prep_assets.engine.selection import Selection
from prep_assets.errors import CorruptError
from prep_assets.store import Store, format, paths
from prep_assets.store.format import Contents, File, Release, UpToDate
from prep_assets.store.leases import LeaseHandle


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
    return replace(release, settings_hash=selection.settings_hash()), contents


def put_contents(store: Store, dataset: str, contents: Contents) -> File:
    return store.put(paths.dataset(dataset).index, ".contents.json", format.encode(contents))


def commit(store: Store, wanted: Release, lease_handle: LeaseHandle, *, always: bool = False) -> tuple[Release, bool]:
    """Give `wanted` the next number: `always`, or unless the newest has its contents. Also says whether it is new."""
    while True:
        number = max(store.release_numbers(wanted.dataset), default=0)
        try:
            newest = store.release(wanted.dataset, number) if number and not always else None
        except CorruptError:
            newest = None
        lease_handle.confirm()
        if newest and newest.contents == wanted.contents and not store.tombstone(newest.dataset, number):
            note_inputs(store, replace(wanted, number=number))
            return newest, False
        release = replace(wanted, format=format.VERSION, number=number + 1)
        if (store.root / paths.dataset(release.dataset).release(release.number)).create(format.encode(release)):
            return release, True


def note_inputs(store: Store, newest: Release) -> None:
    """Record what the newest release answers, for `Store.with_noted_inputs`."""
    noted = UpToDate(newest.inputs, newest.number, newest.settings_hash, newest.source_snapshot)
    store.save(paths.dataset(newest.dataset).up_to_date, noted)


def now() -> str:
    return datetime.now(UTC).isoformat()

"""Publishes a dataset: immutable files first, then the next release number, created only if it is still free."""

from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from prep_assets import format
from prep_assets.errors import BlockedError, CorruptError, MissingError
from prep_assets.format import Check, Contents, File, Release, Settled, dataset_folder
from prep_assets.leases import Held
from prep_assets.ranges import describe
from prep_assets.release.selection import Selection, common_kind, newest_release, settled_path
from prep_assets.store import Store, release_path


@dataclass(frozen=True)
class Published:
    release: Release
    contents: Contents
    is_new: bool


def publish(
    selection: Selection, held: Held, *, allow_removed: bool = False, force: bool = False, cause: str = "build"
) -> Published:
    """The release that answers the selection's built parts, made if need be. Raises `BlockedError` if there is none."""
    store = selection.project.store
    newest = newest_release(store, selection.name)
    if newest and not force and selection.is_settled(newest) and (contents := _if_whole(store, newest)):
        return Published(newest, contents, is_new=False)

    wanted, contents = store_index(selection, newest, allow_removed=allow_removed)
    release, is_new = commit(store, replace(wanted, cause=cause), held)
    return Published(release, contents, is_new)


def store_index(selection: Selection, last: Release | None, *, allow_removed: bool = False) -> tuple[Release, Contents]:
    """Pass the gates and store the index, mending any damaged file of it. The release has no number yet."""
    from prep_assets.release import gates
    from prep_assets.release.index import draft_index
    from prep_assets.tables import spare_pandas

    spare_pandas()
    store, name = selection.project.store, selection.name
    for bundle, plans in selection.parts.items():
        selection.plans[bundle].load([plan.part.key for plan in plans])
    checks = [gates.failed_parts(selection), gates.vanished_parts(selection, last, allow_removed)]
    checks.append(gates.invalid_fraction(selection))
    _stop_at_failure(name, checks, checks)
    if (kind := common_kind(selection.project, name)) is None:
        raise BlockedError(f"{name!r} was not published: no bundle matches it. Check `discover` and the sources.")
    draft = draft_index(selection, kind)
    draft.checks = [checks[-1], gates.empty_splits(selection, draft), gates.counts_reconcile(draft), *draft.checks]
    tolerated = ("leakage",) if selection.config.leakage == "report" else ()
    _stop_at_failure(name, [check for check in draft.checks if check.name not in tolerated], checks[:2] + draft.checks)

    contents = draft.store(store, name)
    file = put_contents(store, name, contents)
    warnings = [warning for bundle in selection.parts for warning in selection.plans[bundle].warnings] + draft.warnings
    warnings += [
        f"{bundle}: part {describe(summary.failed)} failed and is left out"
        for bundle, summary in contents.bundles.items()
        if summary.failed
    ]
    return Release(name, 0, now(), file, selection.inputs(), selection.settings(), warnings), contents


def put_contents(store: Store, dataset: str, contents: Contents) -> File:
    return store.put(f"{dataset_folder(dataset)}/index", ".contents.json", format.encode(contents))


def commit(store: Store, wanted: Release, held: Held, *, always: bool = False) -> tuple[Release, bool]:
    """Give `wanted` the next number: `always`, or unless the newest has its contents. Also says whether it is new."""
    while True:
        number = max(store.release_numbers(wanted.dataset), default=0)
        try:
            newest = store.release(wanted.dataset, number) if number and not always else None
        except CorruptError:
            newest = None
        if newest and newest.contents == wanted.contents and not store.tombstone(newest.dataset, number):
            store.save(settled_path(wanted.dataset), Settled(wanted.inputs, number))
            return newest, False
        held.confirm()
        release = replace(wanted, number=number + 1)
        if (store.root / release_path(release.dataset, release.number)).create(format.encode(release)):
            return release, True


def now() -> str:
    return datetime.now(UTC).isoformat()


def _stop_at_failure(dataset: str, blocking: list[Check], known: list[Check]) -> None:
    if problems := [check.detail for check in blocking if not check.passed]:
        raise BlockedError(f"{dataset!r} was not published. " + "\n".join(problems), known)


def _if_whole(store: Store, release: Release) -> Contents | None:
    """The release's contents, unless indexing again would mend a file that is missing or short."""
    try:
        contents = store.contents(release)
    except (MissingError, CorruptError):
        return None
    found = ((file, (store.root / file.path).stat()) for file in contents.index_files)
    return contents if all(entry and entry.size == file.size for file, entry in found) else None

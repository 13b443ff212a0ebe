"""Copies one release into a small store of its own, such as one on a training node.

A file appears only once its hash is checked, and the release's record comes last. So a pull that is killed leaves no
release to open, and the next one goes on from the files that are there.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress

from msgspec.structs import replace

from prep_assets.backends import Location, concurrently
from prep_assets.backends.base import SMALL_BYTES, SMALL_REQUESTS_AT_ONCE
from prep_assets.backends.local import TEMPORARY_PREFIX
from prep_assets.config.project import Project
from prep_assets.errors import CorruptError, MissingError, PrepError, abbreviate
from prep_assets.export.registry import known_exports, origin_of
from prep_assets.maintenance.follow import Follower, copy_takedowns
from prep_assets.store import Store, paths
from prep_assets.store.format import Contents, File, Pulled, Release
from prep_assets.store.hashing import file_digest
from prep_assets.store.inventory import Inventory, ListedRelease
from prep_assets.store.leases import LeaseHandle, lease
from prep_assets.store.taken_down import describe_taken_down
from prep_assets.takedown.removal import Removal

_WAIT_S = 24 * 3600
"""For another pull into the same folder. The lease of one that has died lapses far sooner."""


class _RefusedError(PrepError):
    """The release holds rows that were taken down."""


@dataclass
class PullReport:
    dataset: str
    release: int
    path: str
    copied: int = 0
    reused: int = 0
    bytes: int = 0
    """Of the files that were copied."""
    removed: list[int] = field(default_factory=list)
    """The copy's other releases that were removed."""
    removed_exports: list[str] = field(default_factory=list)
    """The exports that were made from the copy, and held what was purged."""
    warnings: list[str] = field(default_factory=list)


def pull(
    project: Project,
    release: Release,
    target: Location,
    *,
    deep: bool = False,
    prune: bool = False,
    allow_taken_down: bool = False,
) -> PullReport:
    """Copy a release to `target`, which is new, empty or an earlier pull's.

    `deep` checks the hashes of the files that are there already, and not only their sizes. `prune` removes the copy's
    other releases of the dataset. A release that holds rows which were taken down is refused, unless the copy has it
    already or `allow_taken_down` is set. An earlier copy follows takedowns and purges even if the release is refused.
    """
    source, copy = project.store.for_release(release), Store(target)
    report = PullReport(release.dataset, release.number, str(target))
    path = paths.dataset(release.dataset).release(release.number)

    def read(file: File) -> bytes:
        with suppress(MissingError, CorruptError):
            return copy.get(file)
        return source.get(file)

    def screened() -> Contents:
        contents = source.contents(release)
        is_new = not (allow_taken_down or copy.load_or_none(path, Release))
        if is_new and (held := describe_taken_down(source, release, contents, read)):
            raise _RefusedError(
                f"{held} Pull a release from after the takedown, or add --allow-taken-down. The copy's readers then "
                "still leave those rows out."
            )
        return contents

    _expect_ours(source, copy)
    if not (target / paths.PULLED).stat():
        screened()
    copy.save(paths.PULLED, Pulled(str(source.root)))
    with lease(copy, "pull", exclusive=True, wait_s=_WAIT_S) as lease_handle:
        inventory = Inventory(copy)
        _expect_same_history(source, inventory, release.dataset)
        copy_takedowns(source, copy)
        try:
            takedowns, contents = source.takedown_paths(), screened()
            _fetch(source, inventory, release, contents, report, deep=deep)
            if source.takedown_paths() != takedowns:
                screened()
        except (_RefusedError, MissingError):
            _tidy(project, copy, report, lease_handle, prune=False)
            raise
        lease_handle.confirm()
        copy.save(path, replace(release, split_memory=None))
        _tidy(project, copy, report, lease_handle, prune=prune)
    return report


def _fetch(
    source: Store, inventory: Inventory, release: Release, contents: Contents, report: PullReport, *, deep: bool
) -> None:
    copy = inventory.store

    def fetch(file: File) -> bool:
        is_due = not inventory.has(file) or ((deep or file == release.contents) and not copy.is_intact(file))
        if is_due:
            _copy_checked(source, copy, file)
        return is_due

    files = list(dict.fromkeys([release.contents, *contents.files]))
    small, large = ([file for file in files if (file.size <= SMALL_BYTES) == is_small] for is_small in (True, False))
    were_due = concurrently(fetch, small, threads=SMALL_REQUESTS_AT_ONCE) + concurrently(fetch, large)
    copied = list(compress([*small, *large], were_due))
    report.copied, report.reused = len(copied), len(files) - len(copied)
    report.bytes = sum(file.size for file in copied)


def _expect_ours(source: Store, copy: Store) -> None:
    if not copy.root.remote and copy.root.stat():
        raise PrepError(f"{copy.root} is a file. Pull into a new or empty folder.")
    folders = [name for name in copy.root.folders() if name != "lost+found"]  # First, as the mark precedes them.
    names = [entry.name for entry in copy.root.files() if not entry.name.startswith(TEMPORARY_PREFIX)]
    if origin_of(source) == origin_of(copy):
        raise PrepError(f"{copy.root} is the store that is being read. Pull into another folder.")
    if (names or folders) and paths.PULLED not in names:
        raise PrepError(
            f"{copy.root} holds {abbreviate([*folders, *names], 4)}, and `pull` did not make it. "
            "Pull into a new or empty folder."
        )


def _expect_same_history(source: Store, inventory: Inventory, dataset: str) -> None:
    """Refuse a copy in which a release number means something else than in the source."""
    where = inventory.store.root
    if inventory.paths["part"]:
        raise PrepError(f"Parts have been built in {where}, so it is no longer a copy. Pull into another folder.")
    for listed in _releases_of(inventory, dataset):
        theirs = source.load_or_none(listed.path, Release)
        if listed.release and theirs and theirs.contents != listed.release.contents:
            raise PrepError(
                f"Release {listed.number} of {dataset!r} in {where} is not that of {source.root}, so it came from "
                "another store. Pull into another folder."
            )


def _releases_of(inventory: Inventory, dataset: str) -> list[ListedRelease]:
    return [listed for listed in inventory.releases if listed.folder == paths.dataset(dataset).folder]


def _copy_checked(source: Store, copy: Store, file: File) -> None:
    if paths.role_of(file.path) != "data" or ".." in file.path.split("/"):
        raise CorruptError(f"The release names {file.path!r}, which is no file of a store. Pull another release.")
    with source.explaining_absence(file), (copy.root / file.path).writer(file.size) as sink:

        def chunks() -> Iterator[bytes]:
            for chunk in (source.root / file.path).stream(file.size):
                sink.write(chunk)
                yield chunk

        if file_digest(file.path, chunks()) != file.hash:
            raise CorruptError(f"{source.root / file.path} is damaged. Run `prep-assets verify --deep --repair`.")


def _tidy(project: Project, copy: Store, report: PullReport, lease_handle: LeaseHandle, *, prune: bool) -> None:
    """Remove the releases and exports that must go, with the files that only they need, and warn of the rest."""
    copy_takedowns(project.store, copy)
    inventory = Inventory(copy)
    follower = Follower(project, inventory)
    follower.record()
    exports = follower.purged_exports()
    for export, version in exports.holding:  # First, since their releases tell which they are.
        export.remove(version)
        report.removed_exports.append(str(version.folder))
    report.warnings += [f"The export {each} could not be checked for what was purged." for each in exports.unchecked]

    own, tainted = _releases_of(inventory, report.dataset), dict[str, str]()
    for listed in inventory.releases:
        is_other = listed in own and listed.number != report.release
        if listed in follower.purged_releases or (is_other and (prune or not listed.release)):
            for path in (listed.paths.report(listed.number), listed.paths.pin(listed.number), listed.path):
                (copy.root / path).delete()
            if listed in own:
                report.removed.append(listed.number)
            else:
                report.warnings.append(f"{inventory.name_of(listed)} was purged, and is removed from this copy too.")
            continue
        if listed.release and (held := follower.still_held(listed.release)):
            tainted[listed.release.contents.hash] = held
            report.warnings.append(f"{held} Readers leave them out. Their bytes stay until a purge, or --prune.")
        if is_other and listed.newest and listed.number > report.release:
            report.warnings.append(
                f"The copy also has release {listed.number}, which readers get unless they ask for {report.release}."
            )
    report.warnings += _exports_holding(inventory, tainted)
    removal = Removal.of(Inventory(copy), [])
    removal.sweep(())
    removal.carry_out(lease_handle, "pull")


def _exports_holding(inventory: Inventory, tainted: Mapping[str, str]) -> Iterator[str]:
    """Warn of the exports that were made from these contents of the copy, as a receipt names those of the source."""
    if tainted:
        exports, _ = known_exports(Project.of_store(str(inventory.store.root)), inventory.paths["export"])
        for export in exports:
            with suppress(PrepError):  # `verify` reports one that cannot be read.
                for version in export.versions():
                    if version.contents and version.contents in tainted:
                        yield f"{tainted[version.contents]} So does its export in {version.folder}. Export it again."

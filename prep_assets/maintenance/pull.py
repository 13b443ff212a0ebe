"""Copies one release into a small store of its own, such as one on a training node.

A file appears only once its hash is checked, and the release's record comes last. So a pull that is killed leaves no
release to open, and the next one goes on from the files that are there.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from prep_assets.backends import Location, concurrently
from prep_assets.backends.local import TEMPORARY_PREFIX
from prep_assets.config.project import Project
from prep_assets.errors import CorruptError, MissingError, PrepError, abbreviate
from prep_assets.export.registry import known_exports, origin_of
from prep_assets.store import Store, paths
from prep_assets.store.format import File, Pulled, Release, Takedown
from prep_assets.store.hashing import file_digest
from prep_assets.store.inventory import Inventory, ListedRelease
from prep_assets.store.leases import LeaseHandle, lease
from prep_assets.takedown.removal import Removal
from prep_assets.takedown.search import describe_held, taken_down_in

_WAIT_S = 24 * 3600
"""For another pull into the same folder. The lease of one that has died lapses far sooner."""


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

    `deep` checks the hashes of the files that are there already, and not only their sizes. The copy's other releases
    of the dataset are removed if `prune` is set, or if a takedown has purged them from the source.
    """
    source, copy = project.store.for_release(release), Store(target)
    report, contents = PullReport(release.dataset, release.number, str(target)), source.contents(release)

    def read(file: File) -> bytes:
        with suppress(MissingError, CorruptError):
            return copy.get(file)
        return source.get(file)

    def screen() -> list[str]:
        held = taken_down_in(project, release, read)
        if held and not allow_taken_down:
            remedy = "Pull a release from after the takedown, or add --allow-taken-down."
            raise PrepError(f"{describe_held(release, held)} {remedy}")
        return held

    _expect_ours(source, copy)
    takedowns, held = source.takedowns(), screen()
    copy.save(paths.PULLED, Pulled(str(source.root)))
    with lease(copy, "pull", exclusive=True, wait_s=_WAIT_S) as lease_handle:
        inventory = Inventory(copy)
        _expect_same_history(source, inventory, release.dataset)

        def fetch(file: File) -> bool:
            is_due = not inventory.has(file) or ((deep or file == release.contents) and not copy.is_intact(file))
            if is_due:
                _copy_checked(source, copy, file)
            return is_due

        files = list(dict.fromkeys([release.contents, *contents.files]))
        copied = [file for file, was_due in zip(files, concurrently(fetch, files), strict=True) if was_due]
        report.copied, report.reused = len(copied), len(files) - len(copied)
        report.bytes = sum(file.size for file in copied)
        latest = source.takedowns(takedowns)
        if latest != takedowns:
            held = screen()
        if held:
            report.warnings.append(f"{describe_held(release, held)} So does this copy.")
        for path in inventory.paths["takedown"]:
            if not copy.load_or_none(path, Takedown):
                (target / path).delete()
        for takedown in latest.values():
            copy.add_takedown(takedown)
        lease_handle.confirm()
        copy.save(paths.dataset(release.dataset).release(release.number), replace(release, split_memory=None))
        _tidy(project, inventory, report, read, prune, lease_handle)
    return report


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
    with source.explaining_absence(file), (copy.root / file.path).writer() as sink:

        def chunks() -> Iterator[bytes]:
            for chunk in (source.root / file.path).chunks():
                sink.write(chunk)
                yield chunk

        if file_digest(file.path, chunks()) != file.hash:
            raise CorruptError(f"{source.root / file.path} is damaged. Run `prep-assets verify --deep --repair`.")


def _tidy(
    project: Project,
    inventory: Inventory,
    report: PullReport,
    read: Callable[[File], bytes],
    prune: bool,
    lease_handle: LeaseHandle,
) -> None:
    """Remove the copy's other releases that must go, with the files that only they need, and warn of the rest."""
    copy, dataset = inventory.store, report.dataset
    tainted = _tainted(project, inventory, read)
    report.warnings += _exports_holding(inventory, tainted.values())
    for listed in inventory.releases:
        message = describe_held(*tainted[listed.path]) if listed.path in tainted else None
        if listed.folder != paths.dataset(dataset).folder:
            if message:
                report.warnings.append(f"{message} It is in this copy too. Pull that dataset again, with --prune.")
            continue
        if listed.number == report.release:
            continue
        tombstone = project.store.tombstone(dataset, listed.number)
        if prune or not listed.release or (tombstone and tombstone.reason == "takedown"):
            for path in (listed.paths.report(listed.number), listed.paths.pin(listed.number), listed.path):
                (copy.root / path).delete()
            report.removed.append(listed.number)
            continue
        if message:
            report.warnings.append(f"{message} To remove it from the copy, add --prune.")
        if listed.newest and listed.number > report.release:
            report.warnings.append(
                f"The copy also has release {listed.number}, which readers get unless they ask for {report.release}."
            )
    removal = Removal.of(Inventory(copy), [])
    removal.sweep(())
    removal.carry_out(lease_handle, "pull")


def _tainted(
    project: Project, inventory: Inventory, read: Callable[[File], bytes]
) -> dict[str, tuple[Release, list[str]]]:
    """Find the copy's releases, of any dataset, that hold uids which were taken down."""
    found = {}
    for listed in inventory.releases:
        with suppress(MissingError, CorruptError):  # A damaged one must not stop its own removal.
            held = taken_down_in(project, listed.release, read) if listed.release else []
            if listed.release and held:
                found[listed.path] = listed.release, held
    return found


def _exports_holding(inventory: Inventory, tainted: Iterable[tuple[Release, list[str]]]) -> Iterator[str]:
    """Warn of the exports that were made from these releases of the copy, since the source knows nothing of them."""
    if messages := {release.contents.hash: describe_held(release, held) for release, held in tainted}:
        exports, _ = known_exports(Project.of_store(str(inventory.store.root)), inventory.paths["export"])
        for export in exports:
            with suppress(PrepError):  # `verify` reports one that cannot be read.
                for version in export.versions():
                    if version.contents in messages:
                        yield f"{messages[version.contents]} So does its export in {version.folder}. Remove that."

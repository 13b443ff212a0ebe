"""Takes uids down: records the exclusion, publishes each dataset without them, and says where their bytes remain.

The exclusion is written first. Every later step can be repeated, so a takedown that was cut off is simply run again.
"""

from collections import defaultdict
from contextlib import suppress

from msgspec.structs import replace

from prep_assets.config.project import Project
from prep_assets.engine.build import build_parts, refresh_parts
from prep_assets.engine.screening import note_cleared, unscreened
from prep_assets.engine.selection import Planner, Selection, newest_release
from prep_assets.engine.takedowns import Takedowns
from prep_assets.errors import ConfigError, CorruptError, DiskFullError, MissingError, PrepError, abbreviate
from prep_assets.release.commit import commit, store_index
from prep_assets.store import Store, paths
from prep_assets.store.format import Document, File, Release, Shard
from prep_assets.store.holds import hold_on
from prep_assets.store.inventory import Inventory
from prep_assets.store.leases import LeaseHandle, lease
from prep_assets.store.space import making_room
from prep_assets.store.takedown_format import NearCopy, Where
from prep_assets.takedown.excise import Shortcuts
from prep_assets.takedown.plan import TakedownPlan
from prep_assets.takedown.purge import ResidualCopies
from prep_assets.takedown.removal import Removal
from prep_assets.takedown.republish import cut_newest, refresh_export
from prep_assets.takedown.subjects import Request

_GC_NEEDS_NO_ROOM = "`prep-assets gc --yes` works on a full disk."


class Receipt(Document):
    created: str
    uids: list[str]
    bundle: str | None
    not_found: list[str]
    """The names and values that match nothing. They are kept out all the same, should they land."""
    hints: dict[str, str] = {}
    """For the first of those, a sentence that says what comes nearest."""
    stretches: list[str] = []
    """The rows that went of uids that did not go whole."""
    where: Where = {}
    copies: dict[str, str] = {}
    """Those that went as exact copies, each with the uid that was named."""
    similar: dict[str, NearCopy] = {}
    """Those that went as near copies."""
    rebuilt: list[str] = []
    published: dict[str, int] = {}
    still_held_by: dict[str, list[int]] = {}
    """The releases that hold their bytes, by dataset."""
    still_in_exports: list[str] = []
    purged: dict[str, list[int]] = {}
    purged_exports: list[str] = []
    purged_files: int = 0
    cannot_reach: list[str] = []
    warnings: list[str] = []
    errors: list[str] = []


def preview(project: Project, request: Request) -> Receipt:
    """Find what holds the uids now, and change nothing."""
    inventory = Inventory(project.store)
    plan = TakedownPlan(project, inventory, Takedowns(project), request)
    receipt = _start_receipt(plan)
    _note_remains(receipt, ResidualCopies(project, inventory, plan.holders, plan.in_full()))
    return receipt


def take_down(
    project: Project, request: Request, *, purge: bool, workers: int | None, wait_s: float
) -> tuple[Receipt, str]:
    """Take uids down. Returns the receipt, whose `errors` has what failed, and where it is stored."""
    store = project.store
    with lease(store, "takedown", exclusive=True, wait_s=wait_s) as lease_handle:
        inventory, takedowns = Inventory(store), Takedowns(project)
        try:
            plan = TakedownPlan(project, inventory, takedowns, request, workers, write=True)
        except DiskFullError:  # The keys for near copies need not be kept.
            plan = TakedownPlan(project, inventory, takedowns, request, workers)
        republisher = _Republisher(project, takedowns, plan, lease_handle, workers)
        receipt, datasets = republisher.receipt, _datasets_of(inventory, plan)
        republisher.note_up_to_date(datasets)
        clear = _screened_records(project, inventory, takedowns)
        _record(store, plan)
        takedowns.refresh()
        with suppress(DiskFullError):
            _note_screened(project, takedowns, clear, plan)
        failures = republisher.publish_all(datasets)
        if purge and any(isinstance(error, DiskFullError) for error in failures.values()):
            with suppress(PrepError):  # The purge below says what stopped it.
                _note_purged(receipt, ResidualCopies.search(project, plan).purge_older(lease_handle, takedowns))
            failures = republisher.publish_all(list(failures))
        receipt.errors += [_describe_failure(name, error) for name, error in failures.items()]

        if plan.is_outdated:  # A part that was built again has revealed a recording, which may have copies.
            plan = TakedownPlan(project, Inventory(store), takedowns, request, workers)
            receipt.uids, receipt.copies = sorted({*receipt.uids, *plan.uids}), plan.copies
        remains = ResidualCopies.search(project, plan)
        if purge:
            try:
                _note_purged(receipt, remains.purge(lease_handle, takedowns))
            except PrepError as error:
                receipt.errors.append(f"The purge did not finish. {error}")
            remains = ResidualCopies.search(project, plan)
        # The receipt rests on a fresh search, not on what should have happened.
        _note_remains(receipt, remains)
        receipt.errors += [
            f"{remains.inventory.name_of(listed)} is the newest, and still holds what was taken down. Run this again."
            for listed in remains.holders.releases
            if listed.newest
        ]
        path, stored = paths.receipt(receipt.created), plan.subjects.not_found
        uids = sorted(stored.get(uid, uid) for uid in receipt.uids)
        hints = {stored[name]: hint for name, hint in receipt.hints.items()}
        document = replace(receipt, uids=uids, not_found=sorted(stored.values()), hints=hints)
        try:
            making_room(store, lambda: store.save(path, document))
        except DiskFullError as error:
            receipt.errors.append(f"The takedown is recorded, but its receipt is not stored. {error}")
    return receipt, str(store.root / path)


def _record(store: Store, plan: TakedownPlan) -> None:
    try:
        making_room(store, plan.record)
    except DiskFullError as error:
        raise DiskFullError(f"The takedown is not recorded in full. {error} {_GC_NEEDS_NO_ROOM}") from error


def _describe_failure(dataset: str, error: PrepError) -> str:
    if not isinstance(error, DiskFullError):
        return f"{dataset}: {error}"
    return (
        f"{dataset}: the takedown is recorded, so builds and readers leave the rows out. There was no room to publish "
        f"or export the release without them. {error} {_GC_NEEDS_NO_ROOM}"
    )


def _note_purged(receipt: Receipt, removal: Removal) -> None:
    for name, numbers in removal.inventory.by_dataset(removal.releases).items():
        receipt.purged.setdefault(name, []).extend(numbers)
    receipt.purged_exports += [str(version.folder) for _, version in removal.exports]
    receipt.purged_files += len(removal.sizes)


def _start_receipt(plan: TakedownPlan) -> Receipt:
    subjects = plan.subjects
    return Receipt(
        plan.created,
        sorted(plan.uids | (subjects.named.not_found.keys() & subjects.not_found.keys())),
        plan.request.bundle,
        sorted(subjects.not_found),
        hints=subjects.hints,
        stretches=plan.stretches,
        where=plan.request.where,
        copies=plan.copies,
        similar=plan.similar,
        warnings=list(plan.warnings),
        errors=list(subjects.errors),
    )


def _datasets_of(inventory: Inventory, plan: TakedownPlan) -> list[str]:
    """List the datasets that draw, or drew, on a bundle that met the uids."""
    releases = [listed.release for listed in inventory.releases if listed.release]
    bundles = plan.holders.parts.keys()
    return list(dict.fromkeys(each.dataset for each in releases if bundles & each.settings["bundles"]))


def _screened_records(project: Project, inventory: Inventory, takedowns: Takedowns) -> dict[str, set[str]]:
    """List, for each bundle in the settings, the part records that are known to hold nothing of today's takedowns."""
    built_under = defaultdict[str, dict[str, str]](dict)  # By bundle and path, the version of a record's exclusions.
    for path, record in inventory.records.items():
        if record:
            built_under[record.bundle][path] = record.exclusions
    clear = {}
    for name, excluded in takedowns.excluded_today().items():
        versions = built_under[name]
        unknown = unscreened(project.store, name, versions, excluded)
        clear[name] = versions.keys() - {path for path in unknown if versions[path] != excluded.version}
    return clear


def _note_screened(project: Project, takedowns: Takedowns, clear: dict[str, set[str]], plan: TakedownPlan) -> None:
    """Spare the next plan a search of every part that was `clear`, and that this takedown has just searched."""
    for name, excluded in takedowns.excluded_today().items():
        if excluded and clear[name]:
            note_cleared(project.store, name, clear[name] - plan.holders.records, excluded)


class _Republisher:
    """Publishes each dataset's newest release again, less the uids."""

    def __init__(
        self, project: Project, takedowns: Takedowns, plan: TakedownPlan, lease_handle: LeaseHandle, workers: int | None
    ) -> None:
        self._project, self._store, self._lease_handle, self._workers = project, project.store, lease_handle, workers
        self._takedowns, self._planner = takedowns, Planner(project, workers=workers, takedowns=takedowns)
        self._suspects = plan.holders.parts
        self._rebuilt: dict[tuple[File, ...], Shard] = {}
        self._current_sources: dict[str, str] = {}
        """The sources of each dataset whose newest release was up to date before the takedown."""
        self.receipt = _start_receipt(plan)

    def note_up_to_date(self, datasets: list[str]) -> None:
        """Find the datasets that a build would leave as they are. Call this before the takedown is recorded."""
        planner = Planner(self._project, write=False, workers=self._workers, takedowns=self._takedowns)
        for name in datasets:
            selection = planner.dataset_or_none(name)
            if selection and selection.is_up_to_date(newest_release(self._store, name)):
                self._current_sources[name] = selection.sources()

    def publish_all(self, datasets: list[str]) -> dict[str, PrepError]:
        """Publish and export each dataset, and return what stopped those that failed."""
        failures = {}
        for name in datasets:
            try:
                self._publish_without(name)
                refresh_export(self._project, name, self._workers)
            except PrepError as error:
                failures[name] = error
        return failures

    def _publish_without(self, name: str) -> None:
        newest, selection = self._store.release(name), self._rebuild(name)
        try:
            shortcuts = Shortcuts(self._parts_to_cut(newest), self._rebuilt)
            release, is_new = cut_newest(self._store, self._takedowns, newest, self._lease_handle, shortcuts)
        except (MissingError, CorruptError):
            if not selection or hold_on(self._store, name):
                raise
            wanted, _ = store_index(selection, newest, afresh=True)
            release, is_new = commit(self._store, wanted, self._lease_handle)
            self.receipt.warnings.append(f"{name}: release {newest.number} is damaged, so the dataset was built anew.")
        else:
            self._report_damage(newest, release)
        if is_new:
            self.receipt.published[name] = release.number
            self.receipt.warnings += [f"{name}: {each}" for each in release.warnings if each not in newest.warnings]
        if selection and selection.sources() == self._current_sources.get(name):
            self._store.note(release, inputs=selection.inputs())

    def _parts_to_cut(self, newest: Release) -> dict[str, set[str]]:
        """List the parts that met this takedown, or an earlier one that did not get to publish."""
        since = [each for path, each in self._store.takedowns().items() if paths.stem(path) not in newest.takedowns]
        parts = {}
        for name, bundle in self._store.contents(newest).bundles.items():
            parts[name] = set(self._suspects.get(name, ()))
            for takedown in since:
                parts[name].update(takedown.parts_to_search(name, bundle.parts))
        return parts

    def _rebuild(self, name: str) -> Selection | None:
        """Build the parts that met the uids, if nothing else is due.

        That leaves the next build nothing to do, and their new shards usually spare cutting the old ones.
        """
        selection = self._planner.dataset_or_none(name)
        if not selection:
            return None
        self._mend(selection)
        due = selection.stale_parts
        if any(part.part.key not in self._suspects.get(part.bundle, ()) for part in due):
            return None
        before = [selection.plans[part.bundle].before_takedown(part) for part in due]
        with suppress(ConfigError):  # The next build will say so.
            list(build_parts(selection.plans, due, self._workers, lease_handle=self._lease_handle))
        for part, old in zip(due, before, strict=True):
            if part.record and part.record.shard:
                self.receipt.rebuilt.append(part.name)
                if old:
                    self._rebuilt[tuple(old.files)] = part.record.shard
        return selection if all(part.state == "built" for part in due) else None

    def _mend(self, selection: Selection) -> None:
        """Mend the damaged shards that today's sources still give. One that they do not must not stop a takedown."""
        touched = [part for part in selection.all_parts if part.is_touched and part.is_described]
        with suppress(PrepError):  # `_report_damage` finds it again.
            refresh_parts(selection.plans, touched, self._workers, self._lease_handle)

    def _report_damage(self, before: Release, after: Release) -> None:
        """Fail the takedown, once it has published, if its release shares a damaged file with the one before."""
        store = self._store
        shared = set(store.contents(before).files).intersection(store.contents(after).files)
        if damaged := store.damaged_among(shared - store.unchanged_since_build(after.dataset, shared)):
            self.receipt.errors.append(
                f"{after.dataset}: release {after.number} is without what was taken down, but {abbreviate(damaged, 3)} "
                "is damaged in it. Run `prep-assets verify --deep --repair`."
            )


def _note_remains(receipt: Receipt, remains: ResidualCopies) -> None:
    inventory = remains.inventory
    receipt.still_held_by = inventory.by_dataset(remains.holders.releases)
    receipt.still_in_exports = [str(version.folder) for _, version in remains.exports]
    receipt.cannot_reach = remains.out_of_reach()
    receipt.errors += [
        f"{inventory.name_of(listed)} is too damaged to search. Run `prep-assets verify --deep --repair`, then this."
        for listed in remains.holders.unreadable
    ]

"""Takes uids down: records the exclusion, publishes each dataset without them, and says where their bytes remain.

The exclusion is written first. Every later step can be repeated, so a takedown that was cut off is simply run again.
"""

from collections import defaultdict
from contextlib import suppress

from msgspec.structs import replace

from prep_assets.config.project import Project
from prep_assets.engine.build import build_parts
from prep_assets.engine.planner import Planner
from prep_assets.engine.screening import note_cleared
from prep_assets.engine.selection import Selection
from prep_assets.engine.takedowns import Takedowns, configured_bundles
from prep_assets.errors import ConfigError, CorruptError, MissingError, PrepError
from prep_assets.maintenance.history import refresh_export
from prep_assets.maintenance.inventory import Inventory
from prep_assets.maintenance.takedown.holders import Built, version_of
from prep_assets.maintenance.takedown.order import Order, Request
from prep_assets.maintenance.takedown.purge import ResidualCopies
from prep_assets.release import edits
from prep_assets.release.commit import note_standing
from prep_assets.release.publish import publish
from prep_assets.store import paths
from prep_assets.store.format import ROLLBACK, Document, NearCopy, Release
from prep_assets.store.leases import LeaseHandle, lease


class Receipt(Document):
    created: str
    uids: list[str]
    bundle: str | None
    not_found: list[str]
    """Those that no part has met. They are kept out all the same, should they land."""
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
    order = Order(project, inventory, request)
    receipt = _start_receipt(order)
    _note_remains(receipt, ResidualCopies(project, inventory, order.holders))
    return receipt


def take_down(
    project: Project, request: Request, *, purge: bool, workers: int | None, wait_s: float
) -> tuple[Receipt, str]:
    """Take uids down. Returns the receipt, whose `errors` has what failed, and where it is stored."""
    store = project.store
    with lease(store, "takedown", exclusive=True, wait_s=wait_s) as lease_handle:
        inventory = Inventory(store)
        order = Order(project, inventory, request, workers, write=True)
        editor = _Editor(project, order, lease_handle, workers)
        receipt, datasets = editor.receipt, _datasets_of(inventory, order)
        for name in datasets:
            editor.mark_as_edited(name)
        order.record()
        _note_screened(project, inventory, order)
        for name in datasets:
            try:
                editor.publish_without(name)
                refresh_export(project, name, workers)
            except PrepError as error:
                receipt.errors.append(f"{name}: {error}")

        remains = ResidualCopies.search(project, order)
        if purge:
            try:
                removal = remains.purge(lease_handle)
                receipt.purged = remains.inventory.by_dataset(removal.releases)
                receipt.purged_exports = [str(version.folder) for _, version in removal.exports]
                receipt.purged_files = len(removal.sizes)
            except PrepError as error:
                receipt.errors.append(f"The purge did not finish. {error}")
            remains = ResidualCopies.search(project, order)
        # The receipt rests on a fresh search, not on what should have happened.
        _note_remains(receipt, remains)
        receipt.errors += [
            f"{remains.inventory.name_of(listed)} is the newest, and still holds what was taken down. Run this again."
            for listed in remains.holders.releases
            if listed.newest
        ]
        path, unknown = paths.receipt(receipt.created), set(order.not_found.values())
        store.save(path, replace(receipt, uids=sorted(order.uids | unknown), not_found=sorted(unknown)))
    return receipt, str(store.root / path)


def _start_receipt(order: Order) -> Receipt:
    uids, unknown = sorted(order.uids | order.not_found.keys()), sorted(order.not_found)
    return Receipt(
        order.created, uids, order.bundle, unknown, order.copies, order.similar, warnings=list(order.warnings)
    )


def _datasets_of(inventory: Inventory, order: Order) -> list[str]:
    """List the datasets that draw, or drew, on a bundle that met the uids."""
    releases, bundles = filter(None, (listed.release for listed in inventory.releases)), order.holders.parts.keys()
    return list(dict.fromkeys(each.dataset for each in releases if bundles & each.settings["bundles"]))


def _note_screened(project: Project, inventory: Inventory, order: Order) -> None:
    """Spare the next plan a search of every part that this takedown has just searched."""
    takedowns, records = Takedowns(project), defaultdict[str, dict[str, Built]](dict)
    for path, record in inventory.records.items():
        if record:
            records[record.bundle][path] = version_of(record)
    for name, bundle in configured_bundles(project).items():
        excluded = takedowns.excluded(bundle)
        if bundle in order.wanted and records[name] and order.search.uids >= excluded and not excluded.hashes:
            found = {path: order.search.stored_in(built) for path, built in records[name].items()}
            cleared = (
                path for path, uids in found.items() if uids is not None and not any(uid in excluded for uid in uids)
            )
            note_cleared(project.store, name, cleared, excluded, frozenset())


class _Editor:
    """Publishes each dataset's newest release again, less the uids."""

    def __init__(self, project: Project, order: Order, lease_handle: LeaseHandle, workers: int | None) -> None:
        self._project, self._store, self._lease_handle, self._workers = project, project.store, lease_handle, workers
        self._suspects = order.holders.parts
        self.receipt, self.planner = _start_receipt(order), Planner(project, workers=workers)

    def _newest(self, name: str) -> Release:
        return self._store.as_it_stands(self._store.release(name))

    def mark_as_edited(self, name: str) -> None:
        """Make the newest release an edit, so that a build completes this takedown if it is cut off."""
        with suppress(CorruptError):
            newest = self._newest(name)
            selection = None if newest.context else Planner(self._project, write=False).dataset_or_none(name)
            marked = edits.with_context(selection, newest) if selection else newest
            note_standing(self._store, replace(marked, basis=marked.basis or marked.contents))

    def publish_without(self, name: str) -> None:
        newest = self._newest(name)
        try:
            edit = edits.as_takedown(newest)
            release, is_new = edits.republish(self._project, edit, self._lease_handle, self._suspects)
        except (MissingError, CorruptError):
            if ROLLBACK in newest.cause or not (selection := self._rebuild(name)):
                raise
            published = publish(selection, self._lease_handle, force=True)
            release, is_new = published.release, published.is_new
            self.receipt.warnings.append(f"{name}: release {newest.number} is damaged, so the dataset was built anew.")
        if is_new:
            self.receipt.published[name] = release.number
            self.receipt.warnings += [f"{name}: {each}" for each in release.warnings if each not in newest.warnings]
        if (selection := self._rebuild(name)) and edits.stands(selection, edit := self._newest(name)):
            note_standing(self._store, replace(edit, inputs=selection.inputs()))

    def _rebuild(self, name: str) -> Selection | None:
        """Build the parts that met the uids, if nothing else is due. That leaves the next build nothing to do."""
        selection = self.planner.dataset_or_none(name)
        due = selection.stale_parts if selection else []
        if not selection or any(part.part.key not in self._suspects.get(part.bundle, ()) for part in due):
            return None
        with suppress(ConfigError):  # The next build will say so.
            list(build_parts(selection.plans, due, self._workers, lease_handle=self._lease_handle, force=True))
        self.receipt.rebuilt += [part.name for part in due if part.state == "built"]
        return selection if all(part.state == "built" for part in due) else None


def _note_remains(receipt: Receipt, remains: ResidualCopies) -> None:
    inventory = remains.inventory
    receipt.still_held_by = inventory.by_dataset(remains.holders.releases)
    receipt.still_in_exports = [str(version.folder) for _, version in remains.exports]
    receipt.cannot_reach = remains.out_of_reach()
    receipt.errors += [
        f"{inventory.name_of(listed)} is too damaged to search. Run `prep-assets verify --deep --repair`, then this."
        for listed in remains.holders.unreadable
    ]

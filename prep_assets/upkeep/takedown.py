"""Takes uids down: records the exclusion, publishes each dataset without them, and says where their bytes remain.

The exclusion is written first. Every later step can be repeated, so a takedown that was cut off is simply run again.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from prep_assets.errors import ConfigError, PrepError, suggest
from prep_assets.format import Document, Takedown
from prep_assets.hashing import fingerprint
from prep_assets.leases import Held, lease
from prep_assets.project import Project
from prep_assets.release.publish import now, publish
from prep_assets.release.selection import newest_release
from prep_assets.store import Store
from prep_assets.upkeep.history import ROLLBACK, refresh_export, republish
from prep_assets.upkeep.holders import Holders, find_holders
from prep_assets.upkeep.inventory import Inventory
from prep_assets.upkeep.naming import kinds_by_bundle, readings, with_family
from prep_assets.upkeep.plans import Plans, name_of, rebuild, stale_parts
from prep_assets.upkeep.purge import Remains


class Receipt(Document):
    created: str
    uids: list[str]
    bundle: str | None
    not_found: list[str]
    """Those that no part has met. They are kept out all the same, should they land."""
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


@dataclass(frozen=True)
class Request:
    names: Sequence[str]
    bundle: str | None = None
    family: bool = False


def preview(project: Project, request: Request) -> Receipt:
    """What holds the uids now. Changes nothing."""
    inventory = Inventory(project.store)
    receipt, holders = _identify(project, inventory, request)
    _note_remains(receipt, Remains(project, inventory, holders))
    return receipt


def take_down(
    project: Project, request: Request, *, purge: bool, workers: int | None, wait_s: float
) -> tuple[Receipt, str]:
    """Returns the receipt and where it is stored. What failed after the exclusion was recorded is in its `errors`."""
    store = project.store
    with lease(store, "takedown", exclusive=True, wait_s=wait_s) as held:
        inventory = Inventory(store)
        receipt, holders = _identify(project, inventory, request)
        datasets = _datasets_of(inventory, holders)
        steady = _steady(project, datasets)
        _record(store, receipt, holders)
        plans = Plans(project, write=True)
        for name in datasets:
            try:
                _publish_without(project, name, plans if name in steady else None, held, workers, receipt)
                refresh_export(project, name)
            except PrepError as error:
                receipt.errors.append(f"{name}: {error}")

        remains = Remains.search(project, receipt.uids, request.bundle)
        if purge:
            try:
                removal = remains.purge(held, request.bundle, fresh_manifests=plans.planned)
                receipt.purged = remains.inventory.by_dataset(removal.releases)
                receipt.purged_exports = [str(version.folder) for _, version in removal.exports]
                receipt.purged_files = len(removal.sizes)
            except PrepError as error:
                receipt.errors.append(f"The purge did not finish. {error}")
            # The receipt rests on a fresh search, not on what should have happened.
            remains = Remains.search(project, receipt.uids, request.bundle)
        _note_remains(receipt, remains)
        path = f"takedowns/receipts/{receipt.created[:26].replace(':', '')}.json"
        store.save(path, receipt)
    return receipt, str(store.root / path)


def _identify(project: Project, inventory: Inventory, request: Request) -> tuple[Receipt, Holders]:
    kinds, bundle = kinds_by_bundle(project, inventory), request.bundle
    if bundle is not None and bundle not in kinds:
        raise ConfigError(f"There is no bundle {bundle!r}. {suggest(bundle, kinds)}")
    if not (kinds := {name: kind for name, kind in kinds.items() if bundle in (None, name)}):
        raise ConfigError(f"{project.source.name} has no bundles, so there is nothing to take down.")
    meanings = {name: {kind: readings(name, kind) for kind in set(kinds.values())} for name in request.names}
    searched = {uid for by_kind in meanings.values() for found in by_kind.values() for uid in found}
    holders = find_holders(inventory, searched, bundle)

    uids, unknown = set(), set()
    for name, by_kind in meanings.items():
        # Only a reading that some part has met is recorded: the name may be the very sentence that must go.
        met = {
            next((uid for uid in by_kind[kind] if uid in holders.met.get(each, ())), "") for each, kind in kinds.items()
        }
        uids |= met - {""}
        if not any(met):
            unknown.add(next(iter(by_kind.values()))[0] if len(by_kind) == 1 else name)
    wanted = with_family(project, inventory, uids | unknown, bundle) if request.family else uids | unknown
    if wanted != searched:
        holders = find_holders(inventory, wanted, bundle)
    uids = set().union(*holders.met.values())
    return Receipt(now(), sorted(uids | unknown), bundle, sorted(unknown - uids)), holders


def _datasets_of(inventory: Inventory, holders: Holders) -> list[str]:
    """Those that draw, or drew, on a bundle that met the uids."""
    releases = (listed.release for listed in inventory.releases if listed.release)
    return list(dict.fromkeys(each.dataset for each in releases if holders.parts.keys() & each.settings["bundles"]))


def _steady(project: Project, datasets: list[str]) -> set[str]:
    """Those whose newest release answers today's inputs. Building any other would publish more than the takedown."""
    plans = Plans(project, write=False)
    return {
        name
        for name in datasets
        if (selection := plans.dataset(name))
        and not stale_parts(selection)
        and selection.is_settled(newest_release(project.store, name))
    }


def _record(store: Store, receipt: Receipt, holders: Holders) -> None:
    """Stored twice, since it is the one thing that no build can make again."""
    earlier = [each for each in store.takedowns() if each.bundle in (None, receipt.bundle)]
    if fresh := sorted(set(receipt.uids).difference(*(each.uids for each in earlier))):
        held_by = {bundle: sorted(parts) for bundle, parts in sorted(holders.parts.items())}
        earlier.append(Takedown(receipt.created, fresh, receipt.bundle, held_by))
    for takedown in earlier:
        for folder in ("takedowns", "takedowns/copies"):
            if not (store.root / (path := f"{folder}/{fingerprint([takedown.uids, takedown.bundle])}.json")).stat():
                store.save(path, takedown)


def _publish_without(
    project: Project, name: str, plans: Plans | None, held: Held, workers: int | None, receipt: Receipt
) -> None:
    """From the sources where that is safe, which gives a clean build's bytes, and otherwise from the store alone."""
    store, newest = project.store, project.store.release(name)
    rolled_back = ROLLBACK in newest.cause
    after = f" after {newest.cause[newest.cause.index(ROLLBACK) :]}" if rolled_back else ""
    wanted = replace(newest, cause=f"takedown{after}")
    if selection := plans and plans.dataset(name):
        rebuilt = rebuild(selection.plans, stale_parts(selection), workers)
        receipt.rebuilt += [name_of(part) for part in rebuilt if part.state == "built"]
        if rolled_back:
            wanted = replace(wanted, inputs=selection.inputs())
        elif all(part.state == "built" for part in rebuilt):
            with suppress(PrepError):  # A gate may stop a build. It must not stop a takedown.
                if (published := publish(selection, held, cause="takedown")).is_new:
                    receipt.published[name] = published.release.number
                return
    release, is_new = republish(store, wanted, held)
    if is_new:
        receipt.published[name] = release.number
        receipt.warnings += [f"{name}: {warning}" for warning in release.warnings if warning not in newest.warnings]


def _note_remains(receipt: Receipt, remains: Remains) -> None:
    inventory = remains.inventory
    receipt.still_held_by = inventory.by_dataset(remains.holders.releases)
    receipt.still_in_exports = [str(version.folder) for _, version in remains.exports]
    receipt.cannot_reach = remains.out_of_reach()
    receipt.errors += [
        f"{inventory.name_of(listed)} is too damaged to search. Run `prep-assets verify --deep --repair`, then this."
        for listed in remains.holders.unreadable
    ]

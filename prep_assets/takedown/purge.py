"""Where the bytes of uids that were taken down remain, and the removal of all that is within reach."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

from prep_assets.annotate.labels import erased_answers, has_labels, labels_in
from prep_assets.annotate.results import Ledger, load_answers, save_answers
from prep_assets.annotate.step import Answers
from prep_assets.config.fields import has_values
from prep_assets.config.project import Project
from prep_assets.engine.takedowns import Takedowns
from prep_assets.errors import DiskFullError, PrepError
from prep_assets.export.registry import Export, Version
from prep_assets.store import paths
from prep_assets.store.exclusions import ALL_OF_IT, Exclusions
from prep_assets.store.format import File
from prep_assets.store.hashing import short_hash
from prep_assets.store.inventory import Inventory, ListedRelease
from prep_assets.store.leases import LeaseHandle
from prep_assets.store.paths import owner
from prep_assets.store.purges import Purge, add_purge
from prep_assets.store.takedown_format import Times, Where
from prep_assets.takedown.exports import search_exports
from prep_assets.takedown.plan import TakedownPlan
from prep_assets.takedown.removal import Removal
from prep_assets.takedown.search import Holders

_NEVER_IN_REACH = (
    "readers' caches, and files that running trainers have open",
    "earlier versions of objects and unfinished uploads in a bucket, snapshots and backups",
    "Dagster's events and logs, which may show sample rows",
    "stores that `pull` made, until it is run for them again",
    "exports that were made by someone who could not write to the store",
    "copies of the store, of an export or of a data card that were made by other means",
)


class ResidualCopies:
    """The releases, parts and exports that still hold what was `taken`."""

    def __init__(self, project: Project, inventory: Inventory, holders: Holders, taken: Takedowns) -> None:
        self.project, self.inventory, self.holders, self._taken = project, inventory, holders, taken
        suspects = {listed.path for listed in (*holders.releases, *holders.unreadable)}
        clean = (listed for listed in inventory.releases if not listed.removed and listed.path not in suspects)
        found = search_exports(
            project,
            inventory,
            taken,
            [listed.release for listed in inventory.releases if listed.release],
            clean={listed.release.contents.hash for listed in clean if listed.release},
            holding={listed.release.contents.hash for listed in holders.releases if listed.release},
        )
        self.exports, self._unchecked = found.holding, found.unchecked

    @classmethod
    def search(cls, project: Project, plan: TakedownPlan) -> "ResidualCopies":
        inventory = Inventory(project.store)
        return cls(project, inventory, plan.search.holders(inventory, plan.wanted), plan.in_full())

    def purge(self, lease_handle: LeaseHandle, takedowns: Takedowns) -> Removal:
        """Remove all that holds the uids, and files that nothing names, in which a killed build may have left them.

        Every cache goes too, unless it says that it was made without them.
        """
        if stuck := [listed for listed in self.holders.releases if listed.newest]:
            raise PrepError(
                f"{self.inventory.name_of(stuck[0])} is the newest, and holds the uids. Fix that, then retry."
            )
        removal = self._remove(self.holders.releases, self.exports, lease_handle, takedowns)
        add_purge(self.inventory.store, Purge(self._taken.documents))
        return removal

    def purge_older(self, lease_handle: LeaseHandle, takedowns: Takedowns) -> Removal:
        """Purge all but the newest releases and their exports. On a full disk, this makes room to replace those."""
        releases = [listed for listed in self.holders.releases if not listed.newest]
        exports = [(export, version) for export, version in self.exports if not (export.configured and version.current)]
        return self._remove(releases, exports, lease_handle, takedowns)

    def _remove(
        self,
        releases: list[ListedRelease],
        exports: list[tuple[Export, Version]],
        lease_handle: LeaseHandle,
        takedowns: Takedowns,
    ) -> Removal:
        inventory = self.inventory
        removal = Removal.of(inventory, releases)
        keep = {path for path, record in inventory.records.items() if record} - self.holders.records
        keep.update(inventory.paths["failure"], inventory.paths["keys"])
        excluded = {paths.bundle(name).folder: uids for name, uids in takedowns.excluded_today().items()}
        for path, cache in inventory.caches.items():
            if cache and owner(path) in excluded and cache.exclusions == excluded[owner(path)].version:
                keep.add(path)
        removal.sweep(keep)
        met = {paths.bundle(name).folder: uids for name, uids in self.holders.met.items()}
        _sweep_encodings(removal, excluded, met, lease_handle)
        removal.exports = exports
        removal.carry_out(lease_handle, "takedown")
        return removal

    def out_of_reach(self) -> list[str]:
        bundles = self.project.bundles
        sources = [
            f"the source of {name}, with its manifests{f': {bundles[name].root}' if name in bundles else ''}"
            for name in sorted(self.holders.met)
        ]
        tables = {path for name in self.holders.met for path in self.project.scores.get(name, ())}
        scores = [f"the score table {path}" for path in tables]
        scores += [
            f"the store's copy of {path} for the bundle {name}, if the takedown does not apply to that one"
            for name in self.project.scores.keys() - self.holders.met.keys()
            for path in tables.intersection(self.project.scores[name])
        ]
        exports = [f"the export {where}, which could not be checked" for where in self._unchecked]
        return [*(sources or ["the sources"]), *sorted(scores), *exports, *_NEVER_IN_REACH]


def _sweep_encodings(
    removal: Removal, excluded: dict[str, Exclusions], met: dict[str, set[str]], lease_handle: LeaseHandle
) -> None:
    """Keep the ledgers in these bundles' folders, less all that was made of any file of which something went.

    Tokens stay if just that has been erased from them already. Labels lose it here, so that the other rows keep theirs.
    """
    store, stored = removal.inventory.store, removal.inventory.load_all("ledger", Ledger)
    ledgers = {path: ledger for path, ledger in stored.items() if ledger and owner(path) in excluded}
    taken, named = defaultdict[str, set[Times]](set), defaultdict[str, list[tuple[str, Sequence[Where]]]](list)
    for path, ledger in ledgers.items():
        for entry in ledger.entries.values():
            source = entry.files[0].hash
            times = [
                each for uid in entry.all_uids for each in excluded[owner(path)].times(uid, (None, short_hash(source)))
            ]
            if times or not met.get(owner(path), set()).isdisjoint(entry.all_uids):
                taken[source].update(times or [ALL_OF_IT])
                named[source] += [(uid, excluded[owner(path)].where) for uid in entry.all_uids]

    def still_holds(file: File) -> bool:
        """Erase what went from a file of labels, and say whether the file must be deleted instead."""
        stored = load_answers(store, file.path)
        answers, times = stored.answers if stored else {}, list(taken[file.hash])
        if answers and ALL_OF_IT not in times and all(map(has_labels, answers.values())):
            times += [each for uid, where in named[file.hash] for each in _spoken_by(answers, uid, where)]
            with suppress(DiskFullError):
                left = erased_answers(answers, times)
                if left is not answers:
                    lease_handle.confirm()
                    save_answers(store, file.path, left)
                return False
        return not (answers and all(each.taken_down >= taken[file.hash] for each in answers.values()))

    suspects = {file.path: file for each in ledgers.values() for file in each.files if file.hash in taken}
    gone = set(compress(suspects, removal.inventory.each(still_holds, suspects.values())))
    for path, ledger in ledgers.items():
        if any(file.path in gone for file in ledger.files):
            ledgers[path] = removal.rewrites[path] = ledger.without(gone)
    removal.sweep_encodings(ledgers)


def _spoken_by(answers: Answers, uid: str, where: Sequence[Where]) -> list[Times]:
    """List the times of the voices that takedowns name. Some may be in no row, and so on no takedown's record."""
    voiced = (label for each in answers.values() for label in labels_in(each) if label.voice)
    return [label.stretch[:2] for label in voiced if has_values({"speaker": label.speaker_in(uid)}, where)]

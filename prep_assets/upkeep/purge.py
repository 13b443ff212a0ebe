"""Where the bytes of uids that were taken down remain, and the removal of all that is within reach."""

from collections.abc import Collection

from prep_assets.errors import PrepError
from prep_assets.format import bundle_folder
from prep_assets.leases import Held
from prep_assets.project import Project
from prep_assets.upkeep.exports import Export, Version, known_exports
from prep_assets.upkeep.holders import Holders, find_holders
from prep_assets.upkeep.inventory import Inventory, owner
from prep_assets.upkeep.removal import Removal

_NEVER_IN_REACH = (
    "readers' caches, and files that running trainers have open",
    "earlier versions of objects and unfinished uploads in a bucket, snapshots and backups",
    "Dagster's events and logs, which may show sample rows",
    "copies of the store, of an export or of a data card that were made by other means",
)


class Remains:
    def __init__(self, project: Project, inventory: Inventory, holders: Holders) -> None:
        self.project, self.inventory, self.holders = project, inventory, holders
        self.exports: list[tuple[Export, Version]] = []
        """The folders that hold the uids, or may: one whose release is gone can no longer be checked."""
        exports, self._unchecked = known_exports(project, inventory)
        suspects = {listed.path() for listed in (*holders.releases, *holders.unreadable)}
        ours, clean, touched = set(), set(), set()
        for listed in inventory.releases:
            if release := listed.release:
                ours.add(release.contents.hash)
                if not listed.removed and listed.path() not in suspects:
                    clean.add(release.contents.hash)
                if holders.parts.keys() & release.settings["bundles"]:
                    touched.add(release.dataset)
        for export in exports:
            try:
                versions = [version for version in export.versions() if version.contents not in clean]
            except PrepError:
                self._unchecked.append(str(export.target))
                continue
            for version in versions:
                if export.dataset in touched and (export.configured or version.contents in (*ours, None)):
                    self.exports.append((export, version))
                elif export.dataset in touched or not holders.parts:
                    self._unchecked.append(str(version.folder))

    @classmethod
    def search(cls, project: Project, uids: Collection[str], bundle: str | None) -> "Remains":
        inventory = Inventory(project.store)
        return cls(project, inventory, find_holders(inventory, uids, bundle))

    def purge(self, held: Held, bundle: str | None, fresh_manifests: Collection[str]) -> Removal:
        """Files that nothing names go too, as nobody can say what a killed build left in them.

        So does each manifest index from before the takedown, which the next build would have to make again anyway.
        """
        inventory = self.inventory
        if stuck := [listed for listed in self.holders.releases if listed.newest]:
            raise PrepError(f"{inventory.name_of(stuck[0])} is the newest, and holds the uids. Mend that, then retry.")
        removal = Removal.of(inventory, self.holders.releases)
        fresh = set(map(bundle_folder, fresh_manifests))
        keep = {path for path, record in inventory.records.items() if record} - self.holders.records
        keep.update(inventory.paths["failure"])
        for path in inventory.paths["manifest"]:
            if owner(path) in fresh or (bundle is not None and owner(path) != bundle_folder(bundle)):
                keep.add(path)
        removal.sweep(keep)
        removal.exports = self.exports
        removal.carry_out(held, "takedown")
        return removal

    def out_of_reach(self) -> list[str]:
        bundles = self.project.bundles
        sources = [
            f"the source of {name}, with its manifests{f': {bundles[name].root}' if name in bundles else ''}"
            for name in sorted(self.holders.met)
        ]
        exports = [f"the export {where}, which could not be checked" for where in self._unchecked]
        return [*(sources or ["the sources"]), *exports, *_NEVER_IN_REACH]

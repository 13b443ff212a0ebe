"""Removes releases, and every file that nothing left needs. `gc` and `takedown --purge` differ only in what they keep.

The order makes it safe to stop anywhere: tombstones, then the documents that name files, then the files.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from prep_assets.errors import CorruptError
from prep_assets.format import ManifestIndex, Tombstone
from prep_assets.leases import Held
from prep_assets.release.publish import now
from prep_assets.upkeep.exports import Export, Version
from prep_assets.upkeep.inventory import Inventory, Listed


@dataclass
class Removal:
    inventory: Inventory
    releases: list[Listed]
    documents: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    exports: list[tuple[Export, Version]] = field(default_factory=list)
    kept_contents: set[str] = field(default_factory=set)
    """The hashes of the contents of the releases that stay."""
    needed: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, inventory: Inventory, releases: list[Listed]) -> "Removal":
        """Start with what the other releases need. If that cannot be told, nothing may be removed."""
        removal, going = cls(inventory, releases), {listed.path() for listed in releases}
        for listed in inventory.releases:
            if listed.removed or listed.path() in going:
                leftovers = (listed.path(".pin"), listed.path(".html").replace("/releases/", "/reports/"))
                removal.documents += [path for path in leftovers if path in inventory.sizes]
            elif not listed.release or listed.release.contents.hash not in removal.kept_contents:
                if not listed.release or not (contents := inventory.contents(listed)):
                    raise CorruptError(
                        f"{inventory.name_of(listed)} is damaged, so the files that it needs are unknown, and nothing "
                        "was removed. Run `prep-assets verify --repair`, or let it go with a lower `gc --keep`."
                    )
                removal.kept_contents.add(listed.release.contents.hash)
                removal.needed.update(file.path for file in (listed.release.contents, *contents.files))
        return removal

    def sweep(self, keep: Collection[str]) -> None:
        """Add every part record, failure and manifest index that is not in `keep`, and all that is then unneeded."""
        paths, records = self.inventory.paths, self.inventory.records
        for path in (*paths["part"], *paths["failure"], *paths["manifest"]):
            if path not in keep:
                self.documents.append(path)
            elif record := records.get(path):
                self.needed.update(file.path for file in record.files)
            elif path.endswith("/index.json") and (index := self.inventory.store.recall(path, ManifestIndex)):
                self.needed.update(file.path for file in (index.claims, *index.parts.values()))
        self.data = [path for path in paths["data"] if path not in self.needed] + paths["temporary"]

    @property
    def sizes(self) -> list[int]:
        exported = [size for _, version in self.exports for size in version.sizes.values()]
        return [self.inventory.sizes[path] for path in (*self.documents, *self.data)] + exported

    def carry_out(self, held: Held, reason: str) -> None:
        store = self.inventory.store

        def delete(path: str) -> None:
            held.confirm()
            (store.root / path).delete()

        for listed in self.releases:
            held.confirm()
            store.save(listed.path(".tombstone.json"), Tombstone(now(), reason))
        self.inventory.each(delete, self.documents)
        self.inventory.each(delete, self.data)
        for export, version in self.exports:
            held.confirm()
            export.remove(version)

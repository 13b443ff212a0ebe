"""Removes releases, and every file that nothing left needs. `gc` and `takedown --purge` differ only in what they keep.

The order makes it safe to stop anywhere: tombstones, then the documents that name files, then the files.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

from prep_assets.annotate.results import Ledger
from prep_assets.errors import CorruptError
from prep_assets.export.registry import Export, Version
from prep_assets.release.commit import now
from prep_assets.store.format import Document, Tombstone
from prep_assets.store.inventory import Inventory, ListedRelease
from prep_assets.store.leases import LeaseHandle
from prep_assets.store.paths import owner, sources_of_keys, stem
from prep_assets.store.space import making_room


@dataclass
class Removal:
    inventory: Inventory
    releases: list[ListedRelease]
    documents: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    exports: list[tuple[Export, Version]] = field(default_factory=list)
    kept_contents: set[str] = field(default_factory=set)
    """The hashes of the contents of the releases that stay."""
    needed: set[str] = field(default_factory=set)
    rewrites: dict[str, Document] = field(default_factory=dict)
    """The documents to save again, so that they name no file that goes."""

    @classmethod
    def of(cls, inventory: Inventory, releases: list[ListedRelease]) -> "Removal":
        """Plan to remove `releases`. Raises if it cannot be known which files the other releases need."""
        removal, going = cls(inventory, releases), {listed.path for listed in releases}
        for listed in inventory.releases:
            if listed.removed or listed.path in going:
                leftovers = (listed.paths.pin(listed.number), listed.paths.report(listed.number))
                removal.documents += [path for path in leftovers if path in inventory.sizes]
            elif not listed.release or listed.release.contents.hash not in removal.kept_contents:
                contents = inventory.contents(listed)
                if not listed.release or not contents:
                    raise CorruptError(
                        f"{inventory.name_of(listed)} is damaged, so the files that it needs are unknown, and nothing "
                        "was removed. Run `prep-assets verify --repair`, or let it go with a lower `gc --keep`."
                    )
                removal.kept_contents.add(listed.release.contents.hash)
                removal.needed.update(file.path for file in (listed.release.contents, *contents.files))
            if listed.release and not (listed.removed or listed.path in going):
                removal.needed.update(file.path for file in listed.release.memory_files)
        return removal

    def sweep(self, keep: Collection[str]) -> None:
        """Add every document that only saves work and is not in `keep`, and all the files that are then unneeded.

        Keys for near-duplicates stay only if they are in `keep`, and their shard stays.
        """
        by_role, naming = self.inventory.paths, {**self.inventory.records, **self.inventory.caches}
        for path in (*by_role["part"], *by_role["failure"], *by_role["cache"]):
            if path not in keep:
                self.documents.append(path)
            elif document := naming.get(path):
                self.needed.update(file.path for file in document.files)
        self.data = [path for path in by_role["data"] if path not in self.needed] + by_role["leftover"]
        staying = {(owner(path), stem(path)) for path in self.needed if by_role["keys"]}
        for path in by_role["keys"]:
            if not (path in keep and all((owner(path), source) in staying for source in sources_of_keys(path))):
                self.data.append(path)

    def sweep_encodings(self, ledgers: Mapping[str, Ledger | None], spared: Collection[str] = ()) -> None:
        """Add all ledgers but these, and each encoded file that none of them lists, except in the `spared` folders."""
        by_role = self.inventory.paths
        listed = {file.path for ledger in ledgers.values() if ledger for file in ledger.files}
        self.documents += [path for path in by_role["ledger"] if path not in ledgers]
        self.data += [path for path in by_role["encoding"] if path not in listed and owner(path) not in spared]

    @property
    def sizes(self) -> list[int]:
        exported = [size for _, version in self.exports for size in version.sizes.values()]
        return [self.inventory.sizes[path] for path in (*self.documents, *self.data)] + exported

    def carry_out(self, lease_handle: LeaseHandle, reason: str) -> None:
        store = self.inventory.store

        def delete(path: str) -> None:
            lease_handle.confirm()
            (store.root / path).delete()

        tombstone, left_empty = Tombstone(now(), reason), []
        for listed in self.releases:
            lease_handle.confirm()
            if not store.save_or_touch(listed.paths.tombstone(listed.number), tombstone):
                left_empty.append(listed.paths.tombstone(listed.number))
        for path, document in self.rewrites.items():
            lease_handle.confirm()
            making_room(store, partial(store.save, path, document))
        self.inventory.each(delete, self.documents)
        self.inventory.each(delete, self.data)
        for export, version in self.exports:
            lease_handle.confirm()
            export.remove(version)
        for path in left_empty:
            store.save_or_touch(path, tombstone)

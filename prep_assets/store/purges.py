"""Records what each purge removed, so that a pulled store can remove the same from releases that only it still has."""

from collections.abc import Sequence

from msgspec.structs import replace

from prep_assets.errors import CorruptError
from prep_assets.store import Store, paths
from prep_assets.store.format import Document
from prep_assets.store.hashing import fingerprint
from prep_assets.store.known_bundles import KnownBundle
from prep_assets.store.takedown_format import Takedown


class Purge(Document):
    takedowns: list[Takedown]
    """All that was asked for, whether or not it had been taken down before. Each holds in all but its `spared`."""

    def under_later_names(self, bundles: Sequence[KnownBundle]) -> list[Takedown]:
        """Return the takedowns, each sparing its bundles also under the names and paths that they have had since."""
        known = {alias for takedown in self.takedowns for alias in takedown.spared}

        def extended(takedown: Takedown) -> Takedown:
            spared = set(takedown.spared)
            for bundle in bundles:
                aliases_then = known.intersection(bundle.aliases)
                if aliases_then and aliases_then <= spared:
                    spared.update(bundle.aliases)
            return replace(takedown, spared=sorted(spared))

        return list(map(extended, self.takedowns))


def add_purge(store: Store, purge: Purge) -> None:
    key = fingerprint([(each.subject, each.kind, each.spared) for each in purge.takedowns])
    if store.load_or_none(paths.purge(key), Purge) != purge:
        store.save(paths.purge(key), purge)


def load_purges(store: Store) -> list[Purge]:
    purges = []
    for path in filter(paths.is_purge, store.paths_in(paths.PURGES)):
        try:
            purges.append(store.load(path, Purge))
        except CorruptError as error:
            raise CorruptError(f"{store.root / path} is damaged. Delete it, and run its purge again.") from error
    return purges

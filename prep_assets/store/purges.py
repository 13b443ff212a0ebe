"""Records what each purge removed, so that a pulled store can remove the same from releases that only it still has."""

from prep_assets.errors import CorruptError
from prep_assets.store import Store, paths
from prep_assets.store.format import Document
from prep_assets.store.hashing import fingerprint
from prep_assets.store.takedown_format import Takedown


class Purge(Document):
    takedowns: list[Takedown]
    """All that was asked for, whether or not it had been taken down before."""


def add_purge(store: Store, purge: Purge) -> None:
    key = fingerprint([(each.subject, each.bundle, each.source, each.kind, each.spared) for each in purge.takedowns])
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

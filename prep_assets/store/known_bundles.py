"""The bundles that a store has met, each with every name and path that it has had. See `engine.identities`."""

from contextlib import suppress

from msgspec import Struct

from prep_assets.errors import CorruptError, MissingError
from prep_assets.store import Store, paths
from prep_assets.store.format import Document
from prep_assets.store.takedown_format import BundleId


class KnownBundle(Struct, frozen=True):
    """One bundle's identity. Any of its aliases refers to it."""

    aliases: tuple[BundleId, ...]
    may_be: tuple[BundleId, ...] = ()
    """Those that had left the settings when it came, until its recordings have shown whether it is one of them."""


class KnownBundles(Document):
    bundles: list[KnownBundle]


def load_known_bundles(store: Store) -> list[KnownBundle]:
    """Load either copy. If both are damaged that is an error, since takedowns would lose their bundles."""
    first, second = paths.KNOWN_BUNDLES
    try:
        return store.load(first, KnownBundles).bundles
    except MissingError:
        copy = store.load_or_none(second, KnownBundles)
        return copy.bundles if copy else []
    except CorruptError:
        with suppress(MissingError, CorruptError):
            return store.load(second, KnownBundles).bundles
        raise


def save_known_bundles(store: Store, bundles: list[KnownBundle]) -> None:
    for path in reversed(paths.KNOWN_BUNDLES):
        store.save(path, KnownBundles(bundles))

"""Finds room for a takedown's record on a disk that is full.

Builds keep a small reserve for this. A store that has none, or has spent it, gives up files that only save work.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from prep_assets.errors import DiskFullError
from prep_assets.store import Store, paths
from prep_assets.store.inventory import Inventory

T = TypeVar("T")

_RESERVE_BYTES = 128 << 10


def keep_reserve(store: Store) -> None:
    """Set the reserve aside, if it is not there and there is room."""
    reserve = store.root / paths.RESERVE
    if not store.root.remote and not reserve.stat():
        with suppress(DiskFullError):
            reserve.write(random.Random(0).randbytes(_RESERVE_BYTES))


def making_room(store: Store, write: Callable[[], T]) -> T:
    """Call `write`, and again each time that something can be given up for it. Needs an exclusive lease."""
    spare = _spare_files(store)
    while True:
        try:
            return write()
        except DiskFullError:
            files = next(spare, None)
            if files is None:
                raise
            for path in files:
                (store.root / path).delete()


def _spare_files(store: Store) -> Iterator[list[str]]:
    """Yield groups of files that no release needs and that any build makes again, the cheapest first."""
    yield [paths.RESERVE]
    inventory = Inventory(store)
    yield [path for role in ("leftover", "report", "settled", "failure") for path in inventory.paths[role]]
    for path, cache in sorted(inventory.caches.items(), reverse=True):  # Those of datasets come first.
        yield [path, *(file.path for file in (cache.files if cache else ()) if paths.is_only_cached(file.path))]
    yield inventory.paths["keys"]

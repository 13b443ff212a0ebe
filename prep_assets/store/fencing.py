"""Keeps a publisher that has lost its lease from creating its release, however long it stalls.

A publisher announces the number that it is about to create, and only then confirms its lease. Whoever takes an
exclusive lease first removes the lapsed ones, and then occupies each number that is still announced. So either the
publisher finds its lease gone, or it finds its number taken, or its release was there before the exclusive work began.

An occupied number is void: `Store.release_numbers` skips it. Its file repeats the newest release's, for programs that
read the highest number without this package.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prep_assets.errors import DiskFullError, TransientError
from prep_assets.store import Store, paths


@contextmanager
def announcing(store: Store, lease: str, dataset: str, number: int) -> Iterator[None]:
    """Announce a release. Within the block, confirm the lease and then create the release."""
    intent = store.root / paths.dataset(dataset).intent(lease, number)
    intent.write(b"")
    try:
        yield
    finally:
        with suppress(TransientError):
            intent.delete()


def void_announced_releases(store: Store) -> None:
    """Occupy the numbers that publishers have announced. Call this once no other lease is left."""
    for path in store.paths_in(paths.LEASES):
        if intent := paths.parse_intent(path):
            _void(store, *intent)
            (store.root / path).delete()


def _void(store: Store, folder: paths.DatasetPaths, number: int) -> None:
    record = store.root / folder.release(number)
    if record.stat():
        return
    earlier = store.release_records(store.paths_in(folder.releases))
    copy = (store.root / earlier[-1]).read() if earlier else b""
    (store.root / folder.void(number)).write(b"")
    try:
        record.create(copy)
    except DiskFullError:
        record.create(b"")

"""The catalogs that a server has open. Each is loaded once, in the background, and never outlives a takedown.

Each is a file of the temporary folder that has no name. So nothing else can open it, it goes with the server however
that ends, and no copy of a row's text is left for a purge to miss.
"""

import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import duckdb

from prep_assets.backends.local import scratch_folder
from prep_assets.browse.catalog import Catalog
from prep_assets.browse.fields import MACROS
from prep_assets.browse.jobs import Jobs, Progress
from prep_assets.browse.load import load
from prep_assets.loading.cache import DEFAULT_SIZE, ReaderCache
from prep_assets.maintenance.withheld import Withheld
from prep_assets.store import Store, sql
from prep_assets.store.format import Release


class _Key(NamedTuple):
    store: str
    takedowns: tuple[str, ...]
    dataset: str
    number: int
    contents: str


class Catalogs:
    def __init__(self, db: sql.Database, folder: Path) -> None:
        self._db, self._folder, self._names = db, folder, count()
        self._jobs = Jobs[_Key, Catalog]()
        db.execute(MACROS)

    def get(self, store: Store, release: Release) -> Catalog:
        """Return a release's catalog, as of the takedowns that the store has now. Raises `UnfinishedError`."""
        store.expect_kept(release)
        key = _Key(
            str(store.root), tuple(store.takedown_paths()), release.dataset, release.number, release.contents.hash
        )
        self._jobs.forget(lambda other: other.takedowns != key.takedowns)
        return self._jobs.result(key, partial(self._load, store.for_release(release), release))

    @contextmanager
    def spare_database(self) -> Iterator[sql.Database]:
        """Open an empty database that shares the catalogs' limit on memory."""
        name = f"spare{next(self._names)}"
        try:
            with sql.map_database_errors(), closing(self._db.cursor()) as cursor:
                yield cursor.execute(f"ATTACH ':memory:' AS {name}; USE {name}")
        finally:
            self._detach(name)

    def close(self) -> None:
        self._jobs.close()

    def _load(self, store: Store, release: Release, progress: Progress) -> Catalog:
        contents, name = store.contents(release), f"release{next(self._names)}"
        progress.total = sum(split.rows for split in contents.splits.values())
        catalog = Catalog(store, release, contents, Withheld(store, release, contents), self._db, name)
        quoted = str(self._folder / name).replace("'", "''")
        catalog.query(f"ATTACH '{quoted}' AS {name} (RECOVERY_MODE no_wal_writes)")
        (self._folder / name).unlink()
        weakref.finalize(catalog, self._detach, name)  # Once the last request that uses it has been answered.
        with scratch_folder(parent=self._folder) as fetched:
            load(catalog, ReaderCache(fetched, DEFAULT_SIZE) if store.root.remote else None, progress.advance)
        return catalog

    def _detach(self, name: str) -> None:
        with suppress(duckdb.Error), closing(self._db.cursor()) as cursor:  # The server may have stopped.
            cursor.execute(f"DETACH {name}")


@contextmanager
def open_catalogs() -> Iterator[Catalogs]:
    with scratch_folder() as folder, sql.database() as db, closing(Catalogs(db, Path(folder))) as catalogs:
        yield catalogs

"""The catalogs that a server has open. Each is loaded once, in the background, and never outlives a takedown.

Each is a file of the temporary folder that has no name. So nothing else can open it, it goes with the server however
that ends, and no copy of a row's text is left for a purge to miss.
"""

import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

import duckdb

from prep_assets.backends.local import scratch_folder
from prep_assets.browse.catalog import Catalog
from prep_assets.browse.fields import MACROS
from prep_assets.browse.load import load
from prep_assets.browse.withheld import Withheld
from prep_assets.errors import PrepError, as_prep_error
from prep_assets.loading.cache import DEFAULT_SIZE, ReaderCache
from prep_assets.store import Store, sql
from prep_assets.store.format import Release

_MOST_OPEN = 4
_PATIENCE_S = 0.5
"""How long a request waits for a catalog, before it is told how far the loading is."""


class StillLoading(Exception):
    def __init__(self, loaded: int, total: int) -> None:
        self.loaded, self.total = loaded, total


class _Key(NamedTuple):
    store: str
    takedowns: tuple[str, ...]
    dataset: str
    number: int
    contents: str


@dataclass
class _Loading:
    thread: threading.Thread = field(init=False)
    loaded: int = 0
    total: int = 0
    result: Catalog | PrepError | None = None
    is_unwanted: bool = False

    def advance(self, rows: int) -> None:
        if self.is_unwanted:
            raise StillLoading(0, self.total)
        self.loaded += rows


class Catalogs:
    def __init__(self, db: sql.Database, folder: Path) -> None:
        self._db, self._folder, self._names = db, folder, count()
        self._lock, self._open = threading.Lock(), dict[_Key, _Loading]()
        self._threads = weakref.WeakSet[threading.Thread]()
        db.execute(MACROS)

    def get(self, store: Store, release: Release) -> Catalog:
        """Return a release's catalog, as of the takedowns that the store has now. Raises `StillLoading`."""
        store.expect_kept(release)
        key = _Key(
            str(store.root), tuple(store.takedown_paths()), release.dataset, release.number, release.contents.hash
        )
        with self._lock:
            loading = self._open.pop(key, None) or self._start(store, release)
            self._open[key] = loading  # The newest is last.
            for other in list(self._open):
                if other.takedowns != key.takedowns or len(self._open) > _MOST_OPEN:
                    self._open.pop(other).is_unwanted = True
        loading.thread.join(_PATIENCE_S)
        if isinstance(loading.result, PrepError):
            with self._lock:
                self._open.pop(key, None)  # The next request tries again.
            raise loading.result
        if loading.result is None:
            raise StillLoading(loading.loaded, loading.total)
        return loading.result

    def close(self) -> None:
        with self._lock:
            while self._open:
                self._open.popitem()[1].is_unwanted = True
        for thread in list(self._threads):
            thread.join()

    def _start(self, store: Store, release: Release) -> _Loading:
        loading = _Loading()
        loading.thread = threading.Thread(target=self._load, args=(store, release, loading), daemon=True)
        self._threads.add(loading.thread)
        loading.thread.start()
        return loading

    def _load(self, store: Store, release: Release, loading: _Loading) -> None:
        try:
            store, contents = store.for_release(release), store.contents(release)
            loading.total, name = sum(split.rows for split in contents.splits.values()), f"release{next(self._names)}"
            catalog = Catalog(store, release, contents, Withheld(store, release, contents), self._db, name)
            file = str(self._folder / name).replace("'", "''")
            catalog.query(f"ATTACH '{file}' AS {name} (RECOVERY_MODE no_wal_writes)")
            (self._folder / name).unlink()
            weakref.finalize(catalog, self._detach, name)  # Once the last request that uses it has been answered.
            with scratch_folder(parent=self._folder) as fetched:
                load(catalog, ReaderCache(fetched, DEFAULT_SIZE) if store.root.remote else None, loading.advance)
            loading.result = catalog
        except StillLoading:
            pass
        except Exception as error:
            loading.result = as_prep_error(error)

    def _detach(self, name: str) -> None:
        with suppress(duckdb.Error), closing(self._db.cursor()) as cursor:  # The server may have stopped.
            cursor.execute(f"DETACH {name}")


@contextmanager
def open_catalogs() -> Iterator[Catalogs]:
    with scratch_folder() as folder, sql.database() as db, closing(Catalogs(db, Path(folder))) as catalogs:
        yield catalogs

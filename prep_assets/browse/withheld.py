"""What the page must not show of a release, because it was taken down.

A release's own rows are those that readers get. The page also reaches what no reader does: rows that were dropped, and
the cached tokens of whole recordings. Builds do not screen those as closely, so here every takedown counts, in
whichever bundle it was made, and a doubt counts against showing.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.config.conditions import ALIASES
from prep_assets.config.fields import SPEAKER, has_values
from prep_assets.errors import MissingError
from prep_assets.inputs.keys import fold_key
from prep_assets.maintenance.explain import TAKEN_DOWN_SINCE
from prep_assets.records.schema import SPEAKER_KEYS
from prep_assets.release.accounts import ENTRY_STEP
from prep_assets.store import Store, paths
from prep_assets.store.exclusions import FILE_HASH, TAKEN_DOWN, Exclusions, times_of_row
from prep_assets.store.format import Contents, Release
from prep_assets.store.index import INDEX_DROPS
from prep_assets.store.tables import conform, to_numpy
from prep_assets.store.taken_down import taken_down_rows, uids_taken_down


class WithheldError(MissingError):
    def __init__(self, cause: str = "It was taken down.") -> None:
        super().__init__(cause)


def as_drops(rows: pa.Table) -> pa.Table:
    """Describe rows that have been taken down as `explain` does."""
    columns = {name: rows[name] for name in ("bundle", "part", "split", "uid", "segment")}
    texts = {"reason": TAKEN_DOWN, "detail": TAKEN_DOWN_SINCE}
    return conform(columns | {name: pa.repeat(text, len(rows)) for name, text in texts.items()}, INDEX_DROPS)


class Withheld:
    def __init__(self, store: Store, release: Release, contents: Contents) -> None:
        self._contents = contents
        takedowns = store.takedowns()
        self._all = Exclusions.from_takedowns([*takedowns.values()], [*takedowns.values()])
        self.rows = taken_down_rows(store, release, contents)
        """By shard, the rows that have been taken down since the release."""
        self.uids = uids_taken_down(store, release, contents, self.rows)
        curated_under = release.takedowns if release.action == "build" else ()
        self._unseen_by_curation = [
            each.where for path, each in takedowns.items() if paths.stem(path) not in curated_under
        ]

    def among(self, index: pa.Table) -> NDArray[np.bool_]:
        """Mark those of some rows of the index that have been taken down."""
        shards, places, found = to_numpy(index["shard"]), to_numpy(index["row"]), np.zeros(len(index), bool)
        for shard in self.rows.keys() & set(np.unique(shards).tolist()):
            found |= (shards == shard) & np.isin(places, self.rows[shard])
        return found

    def check_dropped_row(self, drop: Mapping[str, Any], cells: Mapping[str, Any], meta: Mapping[str, Any]) -> None:
        """Refuse a row that the index stage dropped, given its columns and its metadata in its shard."""
        identity, times = (cells["content"], cells.get(FILE_HASH)), times_of_row(cells["uid"], meta)
        if self._all.covers(cells["uid"], identity, times) or has_values({**cells, **meta}, self._all.where):
            raise WithheldError
        # A takedown finds scores only in the index. So only a later curation can know that it covers a dropped row,
        # and not of the rows that a kind or an entry has left out first.
        came_first = drop["split"] is None or any(step.name == ENTRY_STEP for step in self._contents.steps)
        unchecked = {
            _key(name) for where in (self._all.where if came_first else self._unseen_by_curation) for name in where
        }
        tables = self._contents.bundles[drop["bundle"]].scores
        if any(_key(column) in unchecked for table in tables for column in table.columns):
            raise WithheldError("A takedown by value may cover it, by a score that the release does not keep.")

    def check_recording(self, uid: str, identity: tuple[int, int]) -> None:
        """Refuse the cached tokens of a recording, unless it is sure that no takedown has any of its sound."""
        if self._all.times(uid, identity):
            raise WithheldError("Some of this recording was taken down, so only the rows that remain are played.")
        if self._all.where or self._all.sketches:
            raise WithheldError(
                "The store has a takedown by value or by likeness, and sound that is in no row was not checked "
                "against it."
            )


def _key(field: str) -> str:
    """Spell a field so that all that may mean one column of a score table are equal."""
    key = fold_key(ALIASES.get(field, field).partition(".")[0])
    return SPEAKER if key in map(fold_key, SPEAKER_KEYS) else key

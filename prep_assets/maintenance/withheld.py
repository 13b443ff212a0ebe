"""What must not be shown of a release, because it was taken down.

A release's own rows are those that readers get. Commands and the page also reach what no reader does: the details of
drops, the rows that were dropped, and the cached tokens of whole recordings. Builds do not screen those as closely, so
here a takedown counts in every bundle that it does not spare, and a doubt counts against showing.
"""

from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets.config.fields import has_values, may_name_a_score
from prep_assets.engine.identities import released_bundles
from prep_assets.errors import MissingError
from prep_assets.release.accounts import ENTRY_STEP
from prep_assets.store import Store, paths
from prep_assets.store.exclusions import FILE_HASH, TAKEN_DOWN, Exclusions, times_of_row
from prep_assets.store.format import Contents, Release
from prep_assets.store.tables import among, to_numpy
from prep_assets.store.takedown_format import Takedown
from prep_assets.store.taken_down import taken_down_rows

TAKEN_DOWN_SINCE = "taken down since this release was published"
"""The detail of a row that the release still stores, and that is shown as a drop."""
MAY_QUOTE = "the details are withheld, since they may quote what was taken down"


class WithheldError(MissingError):
    def __init__(self, cause: str = "A takedown covers it.") -> None:
        super().__init__(cause)


class Withheld:
    def __init__(self, store: Store, release: Release, contents: Contents) -> None:
        self._store, self._release, self._contents = store, release, contents
        self._excluded, self._touched = cache(self._excluded_from), cache(self._touched_in)

    @cached_property
    def _takedowns(self) -> dict[str, Takedown]:
        return {paths.stem(path): takedown for path, takedown in self._store.takedowns().items()}

    @cached_property
    def rows(self) -> dict[int, NDArray[np.int64]]:
        """By shard, the rows that have been taken down since the release."""
        return taken_down_rows(self._store, self._release, self._contents)

    def among(self, index: pa.Table) -> NDArray[np.bool_]:
        """Mark those of some rows of the index that have been taken down."""
        shards, places, found = to_numpy(index["shard"]), to_numpy(index["row"]), np.zeros(len(index), bool)
        for shard in self.rows.keys() & set(np.unique(shards).tolist()):
            found |= (shards == shard) & np.isin(places, self.rows[shard])
        return found

    def blanked(self, drops: pa.Table) -> pa.Table:
        """Replace the details that may quote what was taken down, as a filter's does when it repeats a row's field."""
        if not (len(drops) and self._takedowns):
            return drops
        quoting = np.zeros(len(drops), bool)
        for bundle in drops["bundle"].unique().to_pylist():
            is_doubted = among(drops["reason"], ["filtered"]) & self._may_be_scored(bundle, is_unplaced=False)
            quoting |= among(drops["bundle"], [bundle]) & (is_doubted | among(drops["uid"], self._touched(bundle)))
        details = pc.if_else(
            quoting & ~among(drops["reason"], [TAKEN_DOWN]), MAY_QUOTE, drops["detail"].combine_chunks()
        )
        return drops.set_column(drops.column_names.index("detail"), "detail", details)

    def check_dropped_row(self, drop: Mapping[str, Any], cells: Mapping[str, Any], meta: Mapping[str, Any]) -> None:
        """Refuse a row that the index stage dropped, given its columns and its metadata in its shard."""
        excluded, identity = self._excluded(drop["bundle"]), (cells["content"], cells.get(FILE_HASH))
        if excluded.covers(cells["uid"], identity, times_of_row(cells["uid"], meta)):
            raise WithheldError
        if has_values({**cells, **meta}, excluded.where):
            raise WithheldError
        if self._may_be_scored(drop["bundle"], is_unplaced=drop["split"] is None):
            raise WithheldError("A takedown by value may cover it, by a score that the release does not keep.")

    def check_recording(self, bundle: str, uid: str, identity: tuple[int, int]) -> None:
        """Refuse the cached tokens of a recording, unless it is sure that no takedown has any of its sound."""
        excluded = self._excluded(bundle)
        if excluded.times(uid, identity):
            raise WithheldError("Some of this recording was taken down, so only the rows that remain are played.")
        if excluded.where or excluded.sketches:
            raise WithheldError(
                "The store has a takedown by value or by likeness, and sound that is in no row was not checked "
                "against it."
            )

    def _reaching(self, bundle: str, but: Iterable[str] = ()) -> list[Takedown]:
        """List the takedowns that do not spare a bundle, `but` for those of some names."""
        alias, left_out = released_bundles(self._release)[bundle], set(but)
        return [each for name, each in self._takedowns.items() if name not in left_out and alias not in each.spared]

    def _excluded_from(self, bundle: str) -> Exclusions:
        takedowns = self._reaching(bundle)
        return Exclusions.from_takedowns(takedowns, takedowns)

    def _touched_in(self, bundle: str) -> Exclusions:
        """Name the uids of which anything has been taken down since the release. It quotes nothing of earlier ones."""
        since = self._reaching(bundle, but=self._release.takedowns)
        named = Exclusions.from_takedowns(since, since)
        uids = {*named.recordings, *named.identified}
        for number, places in self.rows.items():
            shard = self._contents.shards[number]
            if shard.bundle == bundle:
                uids.update(self._store.table(shard.rows, ["uid"])["uid"].take(places).to_pylist())
        return Exclusions.of(uids, named.hashes)

    def _may_be_scored(self, bundle: str, *, is_unplaced: bool) -> bool:
        """Say whether a takedown may cover a dropped row by its score, which the release does not keep.

        A takedown finds a dropped row's scores only while the last indexing is cached, and no release records whether
        it did. So the doubt lasts until a later build has curated the rows. It never ends for the rows that a kind has
        left unplaced or an entry has refused, since those go before curation looks.
        """
        is_screened = not (is_unplaced or any(step.name == ENTRY_STEP for step in self._contents.steps))
        applied = self._release.takedowns if is_screened and self._release.action == "build" else ()
        named = [name for each in self._reaching(bundle, but=applied) for name in each.where]
        return may_name_a_score(named, self._contents.bundles[bundle].scores)

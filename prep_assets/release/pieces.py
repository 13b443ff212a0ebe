"""Applies curation's decisions to a group's rows, and stores its pieces of the index and of the drops."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from prep_assets.config.fields import IS_STRETCH, META_PREFIX
from prep_assets.engine.plan import BundlePlan
from prep_assets.kinds.arranging import VOICE
from prep_assets.kinds.base import dropping
from prep_assets.release import accounts
from prep_assets.release.groups import PartGroup, RoutedRows, failures
from prep_assets.release.rules import LEAKAGE, Rules
from prep_assets.release.taken_down import taken_down_details
from prep_assets.store import Store, tables
from prep_assets.store.exclusions import FILE_HASH, TAKEN_DOWN
from prep_assets.store.format import Amount, File, IndexPiece, Tally
from prep_assets.store.index import INDEX_DROPS, shift_shards
from prep_assets.store.tables import to_numpy

PIECE_ROWS = 1 << 18
_NOT_IN_INDEX = ("item", "content", "original_id", "parent_id", FILE_HASH, IS_STRETCH, VOICE)
_KEPT, _LEAKS = -2, -1
"""The fates of a row besides the step that dropped it."""


class RoutedPiece(Struct):
    route: int
    split: str
    piece: IndexPiece
    datasets: dict[str, Amount]


class GroupOutput(Struct):
    """A group's share of a release. Shards count from its first."""

    pieces: list[RoutedPiece]
    drops: list[File]
    leaks: list[File]
    uids: Tally
    segments: Tally

    @property
    def files(self) -> list[File]:
        return [*(each.piece.file for each in self.pieces), *self.drops, *self.leaks]


class CuratedGroup:
    """A group's rows, each with its split and its fate: kept, kept though it leaks, or dropped by a step."""

    def __init__(
        self, plan: BundlePlan, group: PartGroup, routed: RoutedRows, runs: pa.Table, decisions: pa.Table, rules: Rules
    ) -> None:
        self._plan, self._group, self._routed, self._rules = plan, group, routed, rules
        self._details = decisions["detail"]
        decided, counts = to_numpy(decisions["run"]), to_numpy(runs["rows"])
        fates, places = np.full(len(runs), _KEPT), np.zeros(len(runs), np.int64)
        undropped = np.where(to_numpy(decisions["detail"].is_valid()), _LEAKS, _KEPT)
        fates[decided], places[decided] = to_numpy(pc.coalesce(decisions["step"], undropped)), np.arange(len(decided))
        splits = to_numpy(runs["split"]).copy()
        splits[decided] = to_numpy(pc.coalesce(decisions["split"], splits[decided]))
        self._fates, self._decision_of = fates.repeat(counts), places.repeat(counts)
        self._splits = splits.repeat(counts)
        self._is_kept = self._fates <= _LEAKS

    def split(self, name: str) -> pa.Table:
        """Return the group's rows in a finished split."""
        return self._routed.rows.filter(self._is_kept & (self._splits == self._rules.splits.index(name)))

    def store(self, store: Store, folder: str) -> GroupOutput:
        rows, routes = self._routed.rows, self._routed.routes
        columns = [name for name in rows.column_names if not (name in _NOT_IN_INDEX or name.startswith(META_PREFIX))]
        pieces = []
        for route in range(len(self._group.routes)):
            routed = self._is_kept & (routes == route)
            for split in np.unique(self._splits[routed]).tolist():
                chosen = rows.select(columns).filter(routed & (self._splits == split))
                for part in _slices(chosen):
                    piece, amounts = put_piece(store, folder, part), accounts.amounts(part)
                    pieces.append(RoutedPiece(route, self._rules.splits[split], piece, amounts))

        drops = [marked.append_column("split", pa.nulls(len(marked), pa.string())) for marked in self._routed.unplaced]
        drops += self._routed.refused
        drops += [self._marked(step) for step in np.unique(self._fates[~self._is_kept]).tolist()]
        leaks = [self._marked(_LEAKS)] if (self._fates == _LEAKS).any() else []
        kept = rows.select(["shard", "item", "row"]).filter(self._is_kept) if len(rows) else None
        uids, segments = (accounts.after_index(kept, drops, column) for column in ("item", "row"))
        return GroupOutput(
            pieces, self._put(store, folder, "drops", drops), self._put(store, folder, "leaks", leaks), uids, segments
        )

    def _marked(self, fate: int) -> pa.Table:
        """Return the rows of one fate, with their split, reason and detail."""
        chosen: NDArray[np.bool_] = self._fates == fate
        rows = self._routed.rows.filter(chosen)
        reason = (LEAKAGE if fate == _LEAKS else self._rules.steps[fate]).reason
        if reason == "filtered":
            name, condition = self._rules.config.conditions[fate - self._rules.first_condition]
            details = failures(self._routed.rows, chosen, name, condition)
        elif reason == TAKEN_DOWN:
            details = taken_down_details(rows, self._plan.excluded.where)
        else:
            details = self._details.take(self._decision_of[chosen])
        splits = pa.array(self._rules.splits).take(self._splits[chosen])
        return dropping(rows, reason, details).append_column("split", splits)

    def _put(self, store: Store, folder: str, name: str, marked: list[pa.Table]) -> list[File]:
        parts = pa.array([shard.part for shard in self._group.shards], pa.string())
        described = [INDEX_DROPS.empty_table()]
        for rows in marked:
            columns = {"bundle": pa.repeat(self._group.bundle, len(rows)), "part": parts.take(rows["shard"])}
            columns |= {column: rows[column] for column in ("split", *tables.DROPS.names)}
            if self._rules.config.names_tasks and "task" in rows.column_names:
                columns["detail"] = pc.binary_join_element_wise("task ", rows["task"], ": ", rows["detail"], "")
            described.append(tables.conform(columns, INDEX_DROPS))
        slices = _slices(pa.concat_tables(described))
        return [store.put(folder, f".{name}.parquet", tables.to_parquet(rows)) for rows in slices]


def put_piece(store: Store, folder: str, rows: pa.Table) -> IndexPiece:
    """Store some rows of an index, with `shard` counting from the first that they lie in."""
    shards = to_numpy(rows["shard"])
    first, stop = int(shards.min()), int(shards.max()) + 1
    file = store.put(folder, ".index.parquet", tables.to_parquet(shift_shards(rows, -first)))
    return IndexPiece(file, len(rows), first, stop)


def _slices(rows: pa.Table) -> list[pa.Table]:
    return [rows.slice(start, PIECE_ROWS) for start in range(0, len(rows), PIECE_ROWS)]

"""Finds the uids that had a score in the last release and have none now, which `where` would drop."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep_assets.engine.selection import Selection
from prep_assets.errors import CorruptError, MissingError
from prep_assets.inputs.json import dumps
from prep_assets.release.index import Draft
from prep_assets.release.loss import Loss, is_large, readable_contents
from prep_assets.store import Store, sql
from prep_assets.store.format import Contents, Release, ScoreTable
from prep_assets.store.index import SCORES, read_files, read_pieces
from prep_assets.store.tables import among, to_numpy

_UIDS = pa.schema({"uid": pa.string()})
_KNOWN = _UIDS.append(pa.field("is_stored", pa.bool_()))
_UNSCORED = """
    SELECT count(*) FILTER (is_here), count(*) FILTER (is_here IS NULL)
    FROM (SELECT DISTINCT uid FROM released ANTI JOIN scored USING (uid))
    LEFT JOIN (SELECT DISTINCT uid, true AS is_here FROM known WHERE is_stored) USING (uid)
"""


def lost_scores(selection: Selection, last: Release | None, draft: Draft) -> Iterator[Loss]:
    """Describe each score table that no longer scores some uids of the last release."""
    before = readable_contents(selection, last) if selection.has_scores else None
    if not before:
        return
    for name, summary in before.bundles.items():
        joined = draft.scores.joined.get(name)
        for then in summary.scores:
            if joined and then.path in joined.tables:
                lost = _count_lost(selection, before, draft, name, then)
                scored = max(lost, min(then.ids - then.unmatched_ids, summary.uids.kept))
                if lost:
                    description = f"{name}: {lost:,} of the {scored:,} scores in {then.path} vanished from that table."
                    yield Loss(description, is_large(lost, scored))


def _count_lost(selection: Selection, before: Contents, draft: Draft, bundle: str, then: ScoreTable) -> int:
    """Count the uids that have lost their line. One that has left the bundle may be a newly unscored one, renamed."""
    store, joined = draft.store, draft.scores.joined[bundle]
    today = joined.tables[then.path]
    if not today.counts.unscored_uids:
        return 0
    shards = [
        number
        for number, shard in enumerate(before.shards)
        if shard.bundle == bundle and selection.asks_for(bundle, shard.part)
    ]
    excluded = selection.plans[bundle].excluded
    released = _scored_rows(store, before, draft.contents, shards, then.columns)
    with sql.database() as db:
        sql.load(db, "released", _UIDS, (rows.filter(~among(rows["uid"], excluded)) for rows in released))
        if not db.execute("FROM released LIMIT 1").fetchall():
            return 0
        sql.load(db, "scored", _UIDS, read_files(store, today.groups.values(), _UIDS.names))
        sql.load(db, "known", _KNOWN, read_files(store, joined.known.values(), _KNOWN.names))
        ((here, left),) = db.execute(_UNSCORED).fetchall()
    newly_unscored = today.counts.unscored_uids - then.unscored_uids - here
    return int(here + min(left, max(newly_unscored, 0)))


def _scored_rows(
    store: Store, before: Contents, after: Contents, shards: list[int], columns: list[str]
) -> Iterator[pa.Table]:
    """Yield the rows of some shards that have any of these scores, from the pieces of the index that have changed."""
    unchanged = {piece.file for piece in after.pieces}
    keys = [f"{dumps(column).decode()}:" for column in columns]
    for piece in (piece for piece in before.pieces if piece.file not in unchanged):
        try:
            for rows in read_pieces(store, [piece], ["shard", "uid", SCORES]):
                if SCORES in rows.column_names:
                    scores = rows[SCORES].cast(pa.string()).fill_null("")
                    has_score = np.any([to_numpy(pc.match_substring(scores, key)) for key in keys], axis=0)
                    yield rows.filter(has_score & np.isin(to_numpy(rows["shard"]), shards))
        except (MissingError, CorruptError):  # This build is the repair.
            continue

"""Finds the rows of a dataset's built parts that a takedown covers, so that they reach no split.

Builds leave out nearly all such rows. But they cannot know a value that only a score table gives, and a kind that
is no `UidwiseKind` leaves out only what was named.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.config.fields import fields_of_rows, has_values
from prep_assets.engine.plan import BundlePlan
from prep_assets.inputs.json import loads
from prep_assets.kinds.uidwise import UidwiseKind
from prep_assets.release.groups import PartGroup
from prep_assets.store.exclusions import TAKEN_DOWN_DETAIL, Exclusions, score_tag
from prep_assets.store.index import SCORES
from prep_assets.store.tables import among, open_parquet, to_numpy
from prep_assets.store.takedown_format import Where
from prep_assets.store.taken_down import has_hash

IS_TAKEN_DOWN = "is_taken_down"


def mark_runs(runs: pa.Table, excluded: Exclusions) -> pa.Table:
    """Give runs the column `IS_TAKEN_DOWN`. Those that were marked for their values already have one."""
    found = among(runs["uid"], excluded)
    if excluded.contents:
        found = found | has_hash(runs["content"], excluded.whole_contents)
    if IS_TAKEN_DOWN in runs.column_names:
        found, runs = found | to_numpy(runs[IS_TAKEN_DOWN]), runs.drop_columns([IS_TAKEN_DOWN])
    return runs.append_column(IS_TAKEN_DOWN, pa.array(found))


def rows_with_values(plan: BundlePlan, group: PartGroup, rows: pa.Table) -> NDArray[np.bool_] | None:
    """Mark those of a group's rows that a `takedown --where` covers. None means that there is no such takedown."""
    where = plan.excluded.where
    if not where or not len(rows):
        return None
    scores = rows[SCORES] if SCORES in rows.column_names else pa.chunked_array([pa.nulls(len(rows), pa.string())])
    suspects = np.arange(len(rows))
    if isinstance(plan.kind, UidwiseKind):
        each_alone = [{name: values} for each in where for name, values in each.items()]
        matching = [text for text in scores.drop_null().unique().to_pylist() if has_values(loads(text), each_alone)]
        suspects = np.flatnonzero(among(scores, matching)) if matching else suspects[:0]

    places = defaultdict[int, dict[int, list[int]]](dict)
    shards, numbers = (to_numpy(rows[name])[suspects].tolist() for name in ("shard", "row"))
    for place, shard, number in zip(suspects.tolist(), shards, numbers, strict=True):
        places[shard].setdefault(number, []).append(place)
    found = np.zeros(len(rows), bool)
    for shard, own in places.items():
        for number, fields in enumerate(fields_of_rows(open_parquet(plan.store.get(group.shards[shard].rows)))):
            if number in own:
                scored = loads(scores[own[number][0]].as_py() or "{}")
                found[own[number]] = has_values(fields, where) or has_values(fields | scored, where)
    return found


def taken_down_details(rows: pa.Table, where: Sequence[Where]) -> pa.Array:
    """Give the details of rows that are dropped as taken down, each with a tag for every score that a `where` names.

    A release has no other trace of those rows' scores, and a later purge must find the rows by them.
    """
    named = sorted({(name, value) for each in where for name, values in each.items() for value in values})

    def detail(scores: str | None) -> str:
        own = loads(scores or "{}")
        tags = (score_tag(name, value) for name, value in named if has_values(own, [{name: [value]}]))
        return " ".join([TAKEN_DOWN_DETAIL, *tags])

    scores = rows[SCORES].to_pylist() if SCORES in rows.column_names else [None] * len(rows)
    details = {each: detail(each) for each in set(scores)}
    return pa.array([details[each] for each in scores], pa.string())

"""Carries each part's tallies through the index stage, so that a release accounts for every uid and segment."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.format import INVALID_REASONS, Amount, Note, PartRecord, Step, Tally
from prep_assets.release.identity import codes
from prep_assets.tables import numbers

Keys = Callable[[pa.Table], NDArray[np.int64]]


def total(tallies: Iterable[Tally]) -> Tally:
    summed, dropped = Tally(), Counter[str]()
    for tally in tallies:
        summed.seen += tally.seen
        summed.kept += tally.kept
        dropped.update(tally.dropped)
    summed.dropped = dict(sorted(dropped.items()))
    return summed


def invalid_count(uids: Tally) -> int:
    return sum(count for reason, count in uids.dropped.items() if reason in INVALID_REASONS)


def after_index(built: Tally, kept: Sequence[pa.Table], drops: Sequence[pa.Table], keys: Keys, shards: range) -> Tally:
    """What is in any split is kept. The rest counts under the reason of the drop that took its last row."""

    def within(found: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (found >> 32 >= shards.start) & (found >> 32 < shards.stop)

    counted = np.concatenate([np.empty(0, np.int64), *map(keys, kept)])
    counted = _distinct(counted[within(counted)])
    tally = Tally(built.seen, len(counted), dict(built.dropped))
    for rows in reversed(drops):
        found = keys(rows)
        fresh = np.flatnonzero(within(found) & ~np.isin(found, counted, kind="sort"))
        new, firsts = np.unique(found[fresh], return_index=True)
        for entry in rows["reason"].take(fresh[firsts]).value_counts().to_pylist():
            tally.dropped[entry["values"]] = tally.dropped.get(entry["values"], 0) + entry["counts"]
        counted = np.concatenate([counted, new])
    return total([tally])


def _distinct(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    ordered = np.sort(keys)
    return np.extract(np.diff(ordered, prepend=-1), ordered)


def arranging_steps(splits: Iterable[pa.Table], drops: Iterable[pa.Table]) -> list[Step]:
    """A step for each reason that rows were left out before curation. A kind may make several rows of a stored one."""
    counts = Counter[str]()
    for rows in drops:
        counts.update({entry["values"]: entry["counts"] for entry in rows["reason"].value_counts().to_pylist()})
    left, steps = sum(map(len, splits)) + counts.total(), []
    for reason, count in counts.items():
        steps.append(Step(f"arrange: {reason}", left, left - count, count))
        left -= count
    return steps


def notes_of(records: Iterable[PartRecord]) -> dict[str, Note]:
    notes: dict[str, Note] = {}
    for record in records:
        for code, note in record.notes.items():
            notes.setdefault(code, Note(0, note.example)).count += note.count
    return notes


def amounts(rows: pa.Table) -> dict[str, Amount]:
    """Rows and seconds for each `dataset`, in order of first appearance."""
    if not len(rows):
        return {}
    which = codes(rows["dataset"])
    counts, seconds = np.bincount(which), np.bincount(which, numbers(rows["duration_s"].fill_null(0.0)))
    names = rows["dataset"].unique().to_pylist()
    return {name: Amount(int(counts[n]), round(float(seconds[n]), 6)) for n, name in enumerate(names)}

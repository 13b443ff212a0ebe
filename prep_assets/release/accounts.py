"""Carries each part's tallies through the index stage, so that a release accounts for every uid and segment."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from prep_assets.store.format import (
    INVALID_REASONS,
    Amount,
    IndexPiece,
    Note,
    PartRecord,
    Split,
    StepCounts,
    Tally,
    by_model,
    summed_seconds,
)
from prep_assets.store.tables import to_numpy

ENTRY_STEP = "where of entries"


def total(tallies: Iterable[Tally]) -> Tally:
    tallies = list(tallies)
    summed, dropped = Tally(dropped_s=summed_seconds(tally.dropped_s for tally in tallies)), Counter[str]()
    for tally in tallies:
        summed.seen += tally.seen
        summed.kept += tally.kept
        dropped.update(tally.dropped)
    summed.dropped = dict(sorted(dropped.items()))
    return summed


def invalid_count(uids: Tally) -> int:
    return sum(count for reason, count in uids.dropped.items() if reason in INVALID_REASONS)


def row_keys(rows: pa.Table, column: str) -> NDArray[np.int64]:
    """Number each row's uid (by `item`) or segment (by `row`), so that the same stored one has the same number."""
    packed: NDArray[np.int64] = to_numpy(rows["shard"]).astype(np.int64) << 32 | to_numpy(rows[column])
    return packed


def after_index(kept: pa.Table | None, drops: Sequence[pa.Table], column: str) -> Tally:
    """Count the uids (by `item`) or segments (by `row`) that the index stage met.

    What is in any split is kept. The rest counts under the reason of the drop that took its last row.
    """
    counted = np.empty(0, np.int64) if kept is None else np.unique(row_keys(kept, column))
    kept_count, dropped = len(counted), Counter[str]()
    for rows in reversed(drops):
        found = row_keys(rows, column)
        fresh = np.flatnonzero(~np.isin(found, counted, kind="sort"))
        new, firsts = np.unique(found[fresh], return_index=True)
        reasons = rows["reason"].take(fresh[firsts]).value_counts().to_pylist()
        dropped.update({entry["values"]: entry["counts"] for entry in reasons})
        counted = np.concatenate([counted, new])
    return Tally(0, kept_count, dict(dropped))


def carried_through(built: Iterable[Tally], indexed: Iterable[Tally]) -> Tally:
    """Join the tallies of building and of indexing: what the first kept, the second kept or dropped."""
    return total([*(replace(tally, kept=0) for tally in built), *indexed])


def arranging_steps(placed: int, unplaced: Iterable[Mapping[str, int]]) -> list[StepCounts]:
    """Make a step for each reason that rows were left out before curation, which was given `placed` rows."""
    counts = Counter[str]()
    for each in unplaced:
        counts.update(each)
    left, steps = placed + counts.total(), []
    for reason in sorted(counts, key=lambda reason: (reason == ENTRY_STEP, reason == "not_selected")):
        name = reason if reason == ENTRY_STEP else f"arrange: {reason}"
        steps.append(StepCounts(name, left, left - counts[reason], counts[reason]))
        left -= counts[reason]
    return steps


def notes_of(records: Iterable[PartRecord]) -> dict[str, Note]:
    notes: dict[str, Note] = {}
    for record in records:
        for code, note in record.notes.items():
            notes.setdefault(code, Note(0, note.example)).count += note.count
    return notes


def labelled_in(records: Iterable[PartRecord]) -> dict[str, list[str]]:
    found = (pair for record in records for pair in (record.labelled or {}).items())
    return by_model((model, name) for model, names in found for name in names)


def amounts(rows: pa.Table) -> dict[str, Amount]:
    """Sum the rows and seconds of each `dataset`, in order of first appearance."""
    coded = rows["dataset"].combine_chunks().dictionary_encode()
    which = to_numpy(coded.indices)
    counts, seconds = np.bincount(which), np.bincount(which, to_numpy(rows["duration_s"].fill_null(0.0)))
    return {name: Amount(int(counts[n]), float(seconds[n])) for n, name in enumerate(coded.dictionary.to_pylist())}


def make_split(pieces: list[IndexPiece], amounts_of_pieces: Iterable[Mapping[str, Amount]]) -> Split:
    sums: dict[str, Amount] = {}
    for each in amounts_of_pieces:
        for name, amount in each.items():
            before = sums.get(name, Amount())
            sums[name] = Amount(before.rows + amount.rows, before.seconds + amount.seconds)
    datasets = {name: Amount(amount.rows, round(amount.seconds, 6)) for name, amount in sums.items() if amount.rows}
    seconds = round(sum(amount.seconds for amount in datasets.values()), 6)
    return Split(pieces, sum(piece.rows for piece in pieces), seconds, datasets)

"""Finds training rows that share a uid, content or family with a held-out split.

A uid and its family fields are one pool of names: a cover's `original_id` is the uid of the song it covers.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets.release.fields import column_for
from prep_assets.release.identity import item_keys
from prep_assets.tables import numbers, values_of

LINEAGE = ("original_id", "parent_id")
"""The family fields that are followed from row to row. Others, such as an artist, would soon link a whole corpus."""

_TRAINING = re.compile(r"(tr|train|training)([-_.\d].*)?", re.IGNORECASE)
_HELD_OUT = re.compile(r"(va|val|valid|validation|dev|test|eval|enroll|holdout|held_?out)([-_.\d].*)?", re.IGNORECASE)

Names = tuple[pa.Array, NDArray[np.int64]]
"""The values of a field that are set, and the row of each."""


def named_for_training(splits: Collection[str]) -> list[str]:
    """Those called `train` or the like or, if none is, all that are not called `val`, `test` or the like."""
    return [*filter(_TRAINING.fullmatch, splits)] or [name for name in splits if not _HELD_OUT.fullmatch(name)]


def family_keys(rows: pa.Table, family: Sequence[str]) -> list[str]:
    """For each row, the first of its family fields that is set, or else its uid."""
    keys: list[str] = rows["uid"].to_pylist()
    for field in reversed(family):
        names, owners = _names(rows, field)
        for name, owner in zip(reversed(names.to_pylist()), owners[::-1].tolist(), strict=True):
            keys[owner] = name
    return keys


@dataclass(frozen=True)
class LeakSearch:
    held_out: Mapping[str, pa.Table]
    family: Sequence[str]
    bundles: Callable[[pa.Table], NDArray[np.int64]]
    families_overlap: bool
    """Whether the splits of one bundle share families by design."""
    uids_overlap: bool
    """Whether they also share uids by design. The same content under another uid is still a leak."""

    def run(self, training: pa.Table) -> dict[int, str]:
        """What each uid that leaks shares, and with what, by its `item_keys`."""
        items, details, origins = item_keys(training), dict[int, str](), dict[int, str]()
        for row, what, origin in self._direct(training):
            origins.setdefault(row, origin)
            details.setdefault(int(items[row]), f"shares its {what} with {origin}")
        lineage, fresh = [field for field in self.family if field in LINEAGE], sorted(origins)
        while fresh:
            relatives, fresh = fresh, []
            for row, what, uid, place in _shared(training, training.take(relatives), lineage):
                if row not in origins:
                    origin = origins[row] = origins[relatives[place]]
                    details.setdefault(int(items[row]), f"shares its {what} with {uid}, which is linked to {origin}")
                    fresh.append(row)
        return details

    def _direct(self, training: pa.Table) -> Iterator[tuple[int, str, str]]:
        for split, rows in self.held_out.items():
            if not (len(rows) and len(training)):
                continue
            if not self.families_overlap:
                yield from (
                    (row, what, f"{uid} in {split}") for row, what, uid, _ in _shared(training, rows, self.family)
                )
                continue
            ours, theirs = self.bundles(training), self.bundles(rows)
            for bundle in np.unique(theirs):
                others = rows.filter(theirs == bundle)
                for row, what, uid, _ in _shared(training, others, ()):
                    if not (self.uids_overlap and ours[row] == bundle and training["uid"][row].as_py() == uid):
                        yield row, what, f"{uid} in {split}"
                for row, what, uid, _ in _shared(training, others, self.family) if (ours != bundle).any() else ():
                    if ours[row] != bundle:
                        yield row, what, f"{uid} in {split}"


def _shared(training: pa.Table, others: pa.Table, family: Sequence[str]) -> Iterator[tuple[int, str, str, int]]:
    """For each match: the training row, what it shares, and the uid and row of the first in `others` that has it."""
    labels = {"uid": "uid", **{field: f"family ({field})" for field in family if field != "uid"}}
    pools = [
        {what: (_names(training, field), _names(others, field)) for field, what in labels.items()},
        {"content": (_contents(training), _contents(others))},
    ]
    for pool in pools:
        known = pa.concat_arrays([names for _, (names, _) in pool.values()])
        holders = np.concatenate([owners for _, (_, owners) in pool.values()])
        for what, ((names, owners), _) in pool.items():
            found = pc.index_in(names, known)
            rows, places = owners[numbers(found.is_valid())], holders[numbers(found.drop_null())]
            for row, uid, place in zip(
                rows.tolist(), others["uid"].take(places).to_pylist(), places.tolist(), strict=True
            ):
                yield row, what, uid, place


def _contents(rows: pa.Table) -> Names:
    return values_of(rows["content"].combine_chunks())


def _names(rows: pa.Table, field: str) -> Names:
    values, owners = values_of(column_for(rows, field).combine_chunks())
    values = values.cast(pa.large_string())
    is_set = numbers(pc.binary_length(values)) > 0
    return values.filter(is_set), owners[is_set]

"""Finds training rows that share a uid, content or family with a held-out split.

A uid and its family fields are one pool of names: a cover's `original_id` is the uid of the song it covers.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets.release.fields import column_for
from prep_assets.tables import numbers, values_of


def family_keys(rows: pa.Table, family: Sequence[str]) -> list[str]:
    """For each row, the first of its family fields that is set, or else its uid."""
    keys: list[str] = rows["uid"].to_pylist()
    for field in reversed(family):
        names, owners = _names(rows, field)
        for name, owner in zip(reversed(names.to_pylist()), owners[::-1].tolist(), strict=True):
            keys[owner] = name
    return keys


def find_leaks(
    training: pa.Table,
    held_out: Mapping[str, pa.Table],
    family: Sequence[str],
    bundles: Callable[[pa.Table], NDArray[np.int64]],
    overlap_by_design: bool,
) -> tuple[NDArray[np.bool_], list[str]]:
    """Which training rows leak, and for each of those, with what."""
    found: dict[int, str] = {}
    for split, rows in held_out.items():
        pairs = [(np.ones(len(training), bool), rows)]
        if overlap_by_design:
            pairs = [(bundles(training) != each, rows.filter(bundles(rows) == each)) for each in set(bundles(rows))]
        for compared, others in pairs:
            for row, what, uid in _shared(training, others, family) if compared.any() and len(others) else ():
                if compared[row]:
                    found.setdefault(row, f"shares its {what} with {uid} in {split}")
    leaks = np.zeros(len(training), bool)
    leaks[list(found)] = True
    return leaks, [found[row] for row in sorted(found)]


def _shared(training: pa.Table, others: pa.Table, family: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """Each (training row, field, held-out uid) that match."""
    for fields in (("uid", *family), ("content",)):
        theirs = [_names(others, field) for field in fields]
        pool = pa.concat_arrays([names for names, _ in theirs])
        pool_owners = np.concatenate([owners for _, owners in theirs])
        for field in fields:
            names, owners = _names(training, field)
            places = pc.index_in(names, pool)
            uids = others["uid"].take(pool_owners[numbers(places.drop_null())]).to_pylist()
            what = field if field in ("uid", "content") else f"family ({field})"
            for row, uid in zip(owners[numbers(places.is_valid())].tolist(), uids, strict=True):
                yield row, what, uid


def _names(rows: pa.Table, field: str) -> tuple[pa.Array, NDArray[np.int64]]:
    """The values of a field that are set, and the row of each."""
    values, owners = values_of(column_for(rows, field).combine_chunks())
    if field == "content":
        return values, owners
    values = values.cast(pa.large_string())
    is_set = numbers(pc.binary_length(values)) > 0
    return values.filter(is_set), owners[is_set]

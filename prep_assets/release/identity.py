"""Integer keys for rows and uids, so that millions can be compared as arrays."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.tables import numbers


def item_keys(rows: pa.Table) -> NDArray[np.int64]:
    """The same for all rows of one copy of a uid."""
    return _packed(rows, "item")


def row_keys(rows: pa.Table) -> NDArray[np.int64]:
    return _packed(rows, "row")


def _packed(rows: pa.Table, column: str) -> NDArray[np.int64]:
    keys: NDArray[np.int64] = numbers(rows["shard"]).astype(np.int64) << 32 | numbers(rows[column])
    return keys


def codes(column: pa.ChunkedArray) -> NDArray[np.int64]:
    """Equal values get equal numbers."""
    chunks = column.dictionary_encode().chunks
    return np.concatenate([numbers(chunk.indices) for chunk in chunks], dtype=np.int64)


def first_occurrence(keys: NDArray[Any]) -> NDArray[np.intp]:
    """For each key, the position at which it first stands."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[inverse]

"""Passes over one split of a release in row order, reading and checking its shards ahead on several threads."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from prep_assets.backends.base import map_ahead
from prep_assets.inputs.json import dumps, loads
from prep_assets.kinds import kind_named
from prep_assets.loading.files import OpenFiles
from prep_assets.store import Store
from prep_assets.store.format import Contents, Shard
from prep_assets.store.hashing import fingerprint
from prep_assets.store.index import SCORES, added_columns, read_pieces
from prep_assets.store.tables import open_parquet, to_numpy, view_array

T = TypeVar("T")

_AHEAD_BYTES = 256 << 20
"""Fewer threads read ahead than there are workers, if their shards would come to more than this."""


def threads_for(contents: Contents, workers: int) -> int:
    largest = max((file.size for shard in contents.shards for file in shard.files), default=1)
    return max(1, min(workers, _AHEAD_BYTES // largest))


class StoredScan:
    """The `SplitScan` of a split in a store."""

    def __init__(self, store: Store, contents: Contents, split: str, workers: int) -> None:
        self._store, self._shards, self._split = store, contents.shards, contents.splits[split]
        self._main = kind_named(contents.kind).arrays_stored[0]
        self._files = OpenFiles(store, None, sequential=True)
        self._workers = threads_for(contents, workers)

    def __len__(self) -> int:
        return self._split.rows

    def fingerprint(self) -> str:
        pieces = [piece.file.hash for piece in self._split.pieces]
        return fingerprint([pieces, self._hash_rows(lambda shard: shard, [])])

    def spans_fingerprint(self) -> str:
        def array_hash(shard: Shard) -> str | None:
            array = shard.arrays.get(self._main)  # A shard with no rows has none.
            return array.file.hash if array else None

        return self._hash_rows(array_hash, ["start", "stop"])

    def _hash_rows(self, identify: Callable[[Shard], Any], columns: Sequence[str]) -> str:
        """Hash what identifies each row's shard, and some of its columns, wherever the index is cut into pieces."""
        identities = b"".join(bytes.fromhex(fingerprint(identify(shard))) for shard in self._shards)
        by_shard, hasher = np.frombuffer(identities, "<i8").reshape(-1, 2), xxhash.xxh3_128()
        for rows in read_pieces(self._store, self._split.pieces, ["shard", *columns]):
            values = [by_shard[to_numpy(rows["shard"])], *(to_numpy(rows[name]) for name in columns)]
            hasher.update(np.column_stack(values).astype("<i8").tobytes())
        return hasher.hexdigest()

    def spans(self) -> Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]:
        return self._map_runs(self._read_spans, ["shard", "start", "stop"])

    def _read_spans(self, shard: Shard, rows: pa.Table) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        array = shard.arrays[self._main]
        whole = view_array(array, self._files.read(array.file))
        return whole, to_numpy(rows["start"]), to_numpy(rows["stop"])

    def metas(self) -> Iterator[pa.ChunkedArray]:
        return self._map_runs(partial(read_metas, self._store), None)

    def _map_runs(self, read: Callable[[Shard, pa.Table], T], columns: Sequence[str] | None) -> Iterator[T]:
        return map_ahead(lambda run: read(*run), self._runs(columns), self._workers)

    def _runs(self, columns: Sequence[str] | None) -> Iterator[tuple[Shard, pa.Table]]:
        """Yield each stretch of the index whose rows lie in one shard."""
        for rows in read_pieces(self._store, self._split.pieces, columns):
            shards = to_numpy(rows["shard"])
            firsts = np.flatnonzero(np.diff(shards, prepend=-1)).tolist()
            for first, stop in pairwise([*firsts, len(rows)]):
                yield self._shards[shards[first]], rows.slice(first, stop - first)


def read_metas(store: Store, shard: Shard, rows: pa.Table) -> pa.ChunkedArray:
    """Return the JSON of some rows of the index that lie in one shard, with what the index added."""
    file = open_parquet(store.get(shard.rows))
    metas = file.read(["meta"], use_threads=False)["meta"].take(rows["row"])
    added = added_columns(rows.column_names, file.schema_arrow.names)
    has_scores = SCORES in rows.column_names
    if not (added or has_scores or metas.null_count):
        return metas
    scores = rows[SCORES].to_pylist() if has_scores else [None] * len(rows)
    columns = {name: rows[name].to_pylist() for name in added}
    merged = [
        dumps(
            loads(meta or "{}") | {name: values[row] for name, values in columns.items()} | loads(scores[row] or "{}")
        )
        for row, meta in enumerate(metas.to_pylist())
    ]
    return pa.chunked_array([merged], pa.string())

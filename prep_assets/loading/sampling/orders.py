"""The order in which one source gives its rows on each pass over it: one by one, or bucketed by length.

Shuffles are pure functions of a key. They use no generator, so no release of NumPy can change an order.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.store.hashing import fingerprint, splitmix64

Numbers = NDArray[np.int64]
Key = tuple[Any, ...]
"""JSON-like values, such as (seed, source, epoch)."""

_ROUNDS = 8
JITTER = 0.06
"""Lengths are increased by up to this much before sorting. More varies the batches more, and pads more."""


@dataclass(frozen=True)
class SourceRows:
    """The rows of a view, or those of them that belong to one source of a mixture."""

    rows: Numbers
    shard_of_row: Numbers
    key: Key | None
    """None leaves the rows unshuffled."""
    window: int | None
    """How many shards are shuffled together. None means all."""

    def by_shard(self) -> tuple[Numbers, Numbers]:
        """Return the rows, shard after shard, and the bounds of each shard's run."""
        sizes = np.bincount(self.shard_of_row)
        return self.rows[self.shard_of_row.argsort(kind="stable")], bounds_of(sizes[sizes > 0])


class RowOrder:
    """Orders rows one by one. With a window, each pass shuffles the shards, and then each window's rows."""

    def __init__(self, source: SourceRows) -> None:
        self._key, self._window = source.key, source.window or 1
        whole: tuple[Numbers, Numbers] = source.rows, np.array([0, len(source.rows)])
        self._rows, self._bounds = source.by_shard() if source.window and source.key else whole

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, number: int, places: Numbers) -> Numbers:
        """Return the rows at some places of pass `number`."""
        if self._key is None:
            return self._rows[places]
        runs = permutation(len(self._bounds) - 1, (*self._key, number, "shards"))
        bounds = bounds_of(np.diff(self._bounds)[runs])
        edges = np.append(bounds[:-1][:: self._window], len(self))
        windows, moved = edges.searchsorted(places, "right") - 1, np.empty_like(places)
        for window in np.unique(windows).tolist():
            start, stop, inside = edges[window], edges[window + 1], windows == window
            moved[inside] = start + permuted(places[inside] - start, stop - start, (*self._key, number, window))
        run = bounds.searchsorted(moved, "right") - 1
        return self._rows[self._bounds[runs[run]] + moved - bounds[run]]


class BucketedOrder:
    """Buckets rows into batches: each pass sorts them by jittered length, cuts them, and shuffles the batches.

    The cuts are made once, for the longest row that the jitter could bring to each place. So every pass has the same
    number of batches, which trainers rely on. For the same reason a window keeps its shards from pass to pass.
    """

    def __init__(self, source: SourceRows, lengths: NDArray[np.float64], budget: float) -> None:
        self._key, self._lengths, self._windows = source.key, lengths, [source.rows]
        if source.window and source.key:
            rows, bounds = source.by_shard()
            runs = [rows[bounds[n] : bounds[n + 1]] for n in permutation(len(bounds) - 1, (*source.key, "shards"))]
            self._windows = [np.concatenate(runs[n : n + source.window]) for n in range(0, len(runs), source.window)]
        jitter = JITTER if source.key else 0
        self._cuts = [budget_cuts(np.sort(lengths[rows]), budget, jitter) for rows in self._windows]

    def __len__(self) -> int:
        return sum(len(cuts) - 1 for cuts in self._cuts)

    def batches(self, number: int) -> list[Numbers]:
        """Return every batch of pass `number`."""
        key, batches = self._key and (*self._key, number), list[Numbers]()
        for window in permutation(len(self._windows), (*key, "windows")).tolist() if key else [0]:
            rows = self._windows[window]
            jitter = 1 + JITTER * noise(len(rows), (*key, window, "jitter")) if key else 1
            rows = rows[(self._lengths[rows] * jitter).argsort(kind="stable")]
            cut = [rows[start:stop] for start, stop in pairwise(self._cuts[window])]
            batches += [cut[n] for n in permutation(len(cut), (*key, window))] if key else cut
        return batches


def budget_cuts(ascending: NDArray[np.float64], budget: float, jitter: float) -> list[int]:
    """Return batch bounds, taking as many rows as fit from the longest down. A row over the budget goes alone."""
    ceilings = ascending[ascending.searchsorted(ascending * (1 + jitter), "right") - 1]
    cuts = [len(ascending)]
    while left := cuts[-1]:
        longest = ceilings.item(left - 1)
        count = left if longest * left <= budget else round(budget / longest)
        if count * longest > budget:
            count -= 1
        cuts.append(left - max(1, count))
    return cuts[::-1]


def smallest_cuts(ascending: NDArray[np.float64], count: int) -> list[int]:
    """Return the bounds of `count` batches, under about the smallest budget that allows so few. Some may be empty."""
    budget = max(ascending.max(), ascending.sum() / count)
    while len(cuts := budget_cuts(ascending, budget, 0)) > count + 1:
        budget *= 1 + JITTER
    return cuts + cuts[-1:] * (count + 1 - len(cuts))


def bounds_of(sizes: Numbers | list[int]) -> Numbers:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def noise(count: int, key: Key) -> NDArray[np.float64]:
    """Return numbers spread evenly over [0, 1)."""
    return (_scrambled(np.arange(count, dtype=np.uint64) + _number(key)) >> 11) / 2.0**53


def permutation(count: int, key: Key) -> Numbers:
    return noise(count, key).argsort(kind="stable")


def permuted(places: Numbers, count: int, key: Key) -> Numbers:
    """Return some entries of a permutation of `range(count)`, at a cost that does not depend on `count`.

    A Feistel network shuffles the cells of the smallest square that holds `count`. A place that lands on a cell beyond
    the last goes through again.
    """
    side = np.uint64(np.ceil(np.sqrt(count)))
    salts = _scrambled(np.arange(_ROUNDS, dtype=np.uint64) + _number(key))
    cells, pending = places.astype(np.uint64), np.arange(len(places))
    while len(pending):
        high, low = np.divmod(cells[pending], side)
        for salt in salts:
            high, low = low, (high + (_scrambled(low + salt) >> 1)) % side
        cells[pending] = high * side + low
        pending = pending[cells[pending] >= count]
    return cells.astype(np.int64)


def _number(key: Key) -> np.uint64:
    return np.uint64(int(fingerprint(key)[:16], 16))


def _scrambled(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return splitmix64(values * np.uint64(0x9E3779B97F4A7C15))

"""An epoch's batches for all ranks together, as a pure function of the epoch. A sampler only picks its rank's."""

import heapq
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from prep_assets.loading.sampling.mixture import BatchMixture, DrawnGroup, EpochPlan, RowMixture, SourceCursor, Sources
from prep_assets.loading.sampling.orders import Key, Numbers, bounds_of, budget_cuts, noise, permutation

_RANGE_ROWS = 16384
_POOL_BATCHES = 128
"""How many batches trade rows with each other, to mix their sources."""


class StepRange(NamedTuple):
    """Some consecutive steps. Each has a batch for every rank, in the order of the ranks."""

    rows: Numbers
    passes: Numbers
    """For each row, which pass over its source this is. Without weights, that is the epoch."""
    batch_bounds: Numbers
    left_out: int


class BatchPlan(EpochPlan, Protocol):
    range_steps: int
    """How many steps are worked out together."""

    def step_range(self, epoch: int, first_step: int) -> StepRange: ...


class FixedPlan:
    """Batches of a fixed size. Step n is the nth `size` positions of the epoch, whatever the number of ranks.

    Without `drop_last`, the rest is a step too, or joins the one before if it has no row for some rank.
    """

    def __init__(self, sources: Sources, ranks: int, size: int, drop_last: bool) -> None:
        self._mixture, self._ranks, self._size = RowMixture(sources), ranks, size
        full, rest = divmod(self._mixture.total, size)
        self.steps = full + 1 if not drop_last and rest >= ranks else full
        self._served = full * size if drop_last else self._mixture.total
        self.range_steps = max(1, _RANGE_ROWS // size)

    def step_range(self, epoch: int, first_step: int) -> StepRange:
        last_step = min(first_step + self.range_steps, self.steps)
        edges = np.arange(first_step, last_step + 1) * self._size
        if last_step == self.steps:
            edges[-1] = self._served
        rows, passes = self._mixture.take(epoch, np.arange(edges[0], edges[-1]))
        shares = np.diff(np.diff(edges)[:, None] * np.arange(self._ranks + 1) // self._ranks)
        left_out = self._mixture.total - int(edges[-1]) if last_step == self.steps else 0
        return StepRange(rows, passes, bounds_of(shares.ravel()), left_out)

    def cursors(self, epoch: int, step: int) -> dict[str, SourceCursor]:
        return self._mixture.cursors(epoch, step * self._size)


class EvenPlan:
    """Every row once and in order, in batches of nearly equal size, of which each rank gets as many."""

    def __init__(self, rows: int, ranks: int, size: int) -> None:
        self._rows, self._ranks = rows, ranks
        self.steps = self.range_steps = min(-(-rows // size), rows // ranks)

    def step_range(self, epoch: int, first_step: int) -> StepRange:
        batches = self.steps * self._ranks
        bounds = np.arange(batches + 1) * self._rows // batches
        return StepRange(np.arange(self._rows), np.full(self._rows, epoch), bounds, 0)

    def cursors(self, epoch: int, step: int) -> dict[str, SourceCursor]:
        return {}


class BucketedPlan:
    """Batches under a budget, dealt to the ranks in turn.

    Each is drawn from one source. With a `pooling` key, neighbouring batches then pool their rows and are cut anew by
    length, which mixes the sources and changes neither their shares nor the number of steps.
    """

    def __init__(
        self,
        sources: Sources,
        ranks: int,
        lengths: NDArray[np.float64],
        budget: float,
        pooling: Key | None,
        drop_last: bool,
    ) -> None:
        self._mixture, self._ranks = BatchMixture(sources, lengths, budget, ranks), ranks
        self._lengths, self._budget, self._drop_last = lengths, budget, drop_last
        self.steps, self._pooling = -(-self._mixture.total // ranks), pooling
        if len(sources.rows) == 1:
            self.steps, self._pooling = min(self.steps, self._mixture.rows // ranks), None
        self.range_steps = self.steps

    def step_range(self, epoch: int, first_step: int) -> StepRange:
        drawn = self._mixture.take(epoch)
        rows, slots = _flattened(drawn)
        places, bounds = self._deal(epoch, rows, slots)
        passes = np.array([group.pass_number for group in drawn])[slots[places]]
        return StepRange(rows[places], passes, bounds, len(rows) - len(places))

    def cursors(self, epoch: int, step: int) -> dict[str, SourceCursor]:
        drawn = self._mixture.take(epoch)
        rows, slots = _flattened(drawn)
        places, bounds = self._deal(epoch, rows, slots)
        served, later = np.split(places, [bounds[step * self._ranks]])
        begun = int(slots[served].max(initial=-1)) + 1
        later = np.sort(later[slots[later] < begun])
        unserved = [drawn[slot]._replace(rows=rows[later[slots[later] == slot]]) for slot in np.unique(slots[later])]
        return self._mixture.cursors(epoch, begun, unserved)

    def _deal(self, epoch: int, rows: Numbers, slots: Numbers) -> tuple[Numbers, Numbers]:
        """Return the places in `rows` of the epoch's batches, one after another, and the bounds of each batch."""
        bounds = bounds_of(np.bincount(slots))
        if self._pooling is None:
            batches = _resplit(np.arange(len(rows)), bounds.tolist(), self.steps * self._ranks)
            if not self._drop_last and sum(map(len, batches)) < len(rows):
                self._take_in(np.setdiff1d(np.arange(len(rows)), np.concatenate(batches)), batches, rows)
        else:
            batches = []
            for first in range(0, len(bounds) - 1, _POOL_BATCHES):
                pool, key = bounds[first : first + _POOL_BATCHES + 1], (*self._pooling, epoch, first)
                lengths = self._lengths[rows[pool[0] : pool[-1]]]
                order = np.lexsort((noise(len(lengths), (*key, "ties")), lengths))
                # Cutting sorted rows greedily never needs more batches than they came in, so none is left out.
                cut = _resplit(pool[0] + order, budget_cuts(lengths[order], self._budget, 0), len(pool) - 1)
                batches += [cut[n] for n in permutation(len(cut), key)]
        return np.concatenate(batches), bounds_of([len(batch) for batch in batches])

    def _take_in(self, places: Numbers, batches: list[Numbers], rows: Numbers) -> None:
        """Add rows that are too few for another step to the lightest batches of the last, whatever the budget."""
        last_step = range(len(batches) - self._ranks, len(batches))
        for place in places:
            lightest = min(last_step, key=lambda number: self._lengths[rows[batches[number]]].sum())
            batches[lightest] = np.append(batches[lightest], place)


def _flattened(groups: list[DrawnGroup]) -> tuple[Numbers, Numbers]:
    """Return the groups' rows, and which group each is of."""
    sizes = [len(group.rows) for group in groups]
    return np.concatenate([group.rows for group in groups]), np.repeat(np.arange(len(groups)), sizes)


def _resplit(values: Numbers, bounds: list[int], wanted: int) -> list[Numbers]:
    """Cut `values` at `bounds`, and then split or leave out batches so as to have `wanted`."""
    batches = [values[start:stop] for start, stop in pairwise(bounds)]
    return [
        piece
        for batch, count in zip(batches, _pieces([len(batch) for batch in batches], wanted), strict=True)
        if count
        for piece in (np.array_split(batch, count) if count > 1 else [batch])
    ]


def _pieces(sizes: list[int], wanted: int) -> list[int]:
    """Count the pieces to make of each batch, to have `wanted`: the largest are split, or the smallest left out."""
    pieces = [1] * len(sizes)
    for slot in heapq.nsmallest(len(sizes) - wanted, range(len(sizes)), key=sizes.__getitem__):
        pieces[slot] = 0
    largest = [(-float(size), slot) for slot, size in enumerate(sizes)]
    heapq.heapify(largest)
    for _ in range(wanted - len(sizes)):
        slot = largest[0][1]
        pieces[slot] += 1
        heapq.heapreplace(largest, (-sizes[slot] / pieces[slot], slot))
    return pieces

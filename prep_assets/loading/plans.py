"""An epoch's batches for all ranks together, as a pure function of the epoch. A sampler only picks its rank's."""

import heapq
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from prep_assets.loading.mixture import Mixture
from prep_assets.loading.orders import PackedOrder, RowOrder, Source, bounds_of
from prep_assets.loading.shuffle import Numbers

_STRETCH_ROWS = 16384


class Stretch(NamedTuple):
    """Some consecutive steps. Each has a batch for every rank, in the order of the ranks."""

    rows: Numbers
    passes: Numbers
    """For each row, which pass over its source this is. Without weights, that is the epoch."""
    bounds: Numbers
    """Of the batches."""
    left_out: int


class Plan(Protocol):
    steps: int
    """The same in every epoch."""
    stretch_steps: int

    def stretch(self, epoch: int, first_step: int) -> Stretch: ...


class FixedPlan:
    """Step n is the nth `size` positions of the epoch, whatever the number of ranks."""

    def __init__(
        self, sources: Mapping[str, Source], weights: Mapping[str, float], ranks: int, size: int, drop_last: bool
    ) -> None:
        self._orders = {name: RowOrder(source) for name, source in sources.items()}
        sizes = {name: len(order) for name, order in self._orders.items()}
        self._mixture, self._ranks, self._size = Mixture(sizes, weights, sum(sizes.values())), ranks, size
        full, rest = divmod(self._mixture.total, size)
        self.steps = full + (not drop_last and rest >= ranks)
        self.stretch_steps = max(1, _STRETCH_ROWS // size)

    def stretch(self, epoch: int, first_step: int) -> Stretch:
        last_step = min(first_step + self.stretch_steps, self.steps)
        edges = np.minimum(np.arange(first_step, last_step + 1) * self._size, self._mixture.total)
        positions = np.arange(edges[0], edges[-1])
        rows, passes = np.empty_like(positions), np.empty_like(positions)
        for draw in self._mixture.draws(epoch, positions):
            rows[draw.slots] = self._orders[draw.source].take(draw.number, draw.places)
            passes[draw.slots] = draw.number
        shares = np.diff(np.diff(edges)[:, None] * np.arange(self._ranks + 1) // self._ranks)
        left_out = self._mixture.total - int(edges[-1]) if last_step == self.steps else 0
        return Stretch(rows, passes, bounds_of(shares.ravel()), left_out)


class PackedPlan:
    """Batches under a budget, dealt to the ranks in turn. Each batch is of one source."""

    def __init__(
        self,
        sources: Mapping[str, Source],
        weights: Mapping[str, float],
        ranks: int,
        lengths: NDArray[np.float64],
        budget: float,
    ) -> None:
        self._orders = {name: PackedOrder(source, lengths, budget) for name, source in sources.items()}
        sizes = {name: len(order) for name, order in self._orders.items()}
        rows = sum(len(source.rows) for source in sources.values())
        # Weights are shares of the rows, and sources differ in how many rows their batches hold.
        wanted = {
            name: rows * weight / sum(weights.values()) * sizes[name] / len(sources[name].rows)
            for name, weight in weights.items()
        }
        total = round(sum(wanted.values()))
        self.steps = -(-total // ranks)
        if len(sources) > 1:
            total = self.steps * ranks
        else:
            self.steps = min(self.steps, rows // ranks)
        self._mixture, self._ranks, self.stretch_steps = Mixture(sizes, wanted, total), ranks, self.steps

    def stretch(self, epoch: int, first_step: int) -> Stretch:
        drawn: dict[int, tuple[Numbers, int]] = {}
        for draw in self._mixture.draws(epoch, np.arange(self._mixture.total)):
            batches = self._orders[draw.source].batches(draw.number)
            drawn |= {slot: (batches[n], draw.number) for slot, n in zip(draw.slots.tolist(), draw.places, strict=True)}
        sizes = [len(drawn[slot][0]) for slot in range(len(drawn))]
        dealt = [
            (piece, drawn[slot][1])
            for slot, count in enumerate(_pieces(sizes, self.steps * self._ranks))
            for piece in (np.array_split(drawn[slot][0], count) if count > 1 else [drawn[slot][0]] * count)
        ]
        rows, counts = np.concatenate([piece for piece, _ in dealt]), [len(piece) for piece, _ in dealt]
        passes = np.repeat([number for _, number in dealt], counts)
        return Stretch(rows, passes, bounds_of(counts), sum(sizes) - len(rows))


def _pieces(sizes: list[int], wanted: int) -> list[int]:
    """How many batches to make of each, so as to have `wanted`: the largest are split, or the smallest left out."""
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

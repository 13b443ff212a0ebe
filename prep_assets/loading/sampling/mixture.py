"""Interleaves sources by weight. Passes over a source run on across epochs, so that no row repeats early."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from prep_assets.errors import ConfigError
from prep_assets.loading.sampling.orders import BucketedOrder, Numbers, RowOrder, SourceRows


class DrawnGroup(NamedTuple):
    """What one position of a mixture holds: a row, or a batch, of one pass over one source."""

    source: str
    pass_number: int
    rows: list[int] | Numbers


class SourceCursor(NamedTuple):
    """Where a source stood when the weights last changed."""

    position: int = 0
    """How many rows, or batches, had been drawn from it, over all passes."""
    waiting: tuple[DrawnGroup, ...] = ()
    """Those that had been drawn for a later step. They come first."""


@dataclass(frozen=True)
class Sources:
    """The sources that have a weight, each one's weight in rows, and where each starts."""

    rows: Mapping[str, SourceRows]
    weights: Mapping[str, float]
    cursors: Mapping[str, SourceCursor] = field(default_factory=dict)


class EpochPlan(Protocol):
    """What any sampler needs of its plan."""

    @property
    def steps(self) -> int:
        """The same in every epoch."""

    def cursors(self, epoch: int, step: int) -> dict[str, SourceCursor]:
        """Return where each source stands just before a step."""


class Draw(NamedTuple):
    """Part of one pass over one source, or of its waiting groups if `pass_number` is None."""

    source: str
    pass_number: int | None
    places: Numbers
    slots: Numbers
    """Which of the positions that were asked for these places fill."""


class Mixture:
    """An epoch of `total` positions, each of which holds a row or a batch. `sizes` counts those in each source."""

    def __init__(
        self, sizes: Mapping[str, int], weights: Mapping[str, float], total: int, cursors: Mapping[str, SourceCursor]
    ) -> None:
        self.total, self._sizes, self._cursors = total, sizes, dict.fromkeys(sizes, SourceCursor()) | dict(cursors)
        self.has_several_sources = len(sizes) > 1
        exact = {name: total * weight / sum(weights.values()) for name, weight in weights.items()}
        self._quotas = {name: int(share) for name, share in exact.items()}
        by_remainder = sorted(exact, key=lambda name: self._quotas[name] - exact[name])
        for name in by_remainder[: total - sum(self._quotas.values())]:
            self._quotas[name] += 1
        if starved := [name for name, quota in self._quotas.items() if not quota]:
            raise ConfigError(
                f"The weight of {starved[0]!r} is too small to be drawn once an epoch. Raise it, or use 0."
            )

    def draws(self, epoch: int, positions: Numbers) -> Iterator[Draw]:
        """Yield what fills `positions`. Each source takes its quota, evenly spaced, from what earlier ones left."""
        slots, left = np.arange(len(positions)), self.total
        for name, quota in self._quotas.items():
            before = positions * quota // left
            own = (positions + 1) * quota // left > before
            yield from self._draws_of(name, epoch * quota + before[own], slots[own])
            positions, slots, left = (positions - before)[~own], slots[~own], left - quota

    def _draws_of(self, name: str, counts: Numbers, slots: Numbers) -> Iterator[Draw]:
        position, waiting = self._cursors[name]
        if (early := counts < len(waiting)).any():
            yield Draw(name, None, counts[early], slots[early])
            counts, slots = counts[~early], slots[~early]
        passes, places = np.divmod(position + counts - len(waiting), self._sizes[name])
        for number in np.unique(passes).tolist():
            yield Draw(name, number, places[passes == number], slots[passes == number])

    def _cursors_after(self, epoch: int, drawn: int, unserved: Iterable[DrawnGroup]) -> dict[str, SourceCursor]:
        cursors, left = dict(self._cursors), self.total
        groups = sorted(unserved, key=lambda group: group.pass_number)
        for name, quota in self._quotas.items():
            position, waiting = cursors[name]
            own = drawn * quota // left
            count = epoch * quota + own
            returned = tuple(group for group in groups if group.source == name)
            cursors[name] = SourceCursor(position + max(0, count - len(waiting)), returned + waiting[count:])
            drawn, left = drawn - own, left - quota
        return cursors


class RowMixture(Mixture):
    """A row at each position. An epoch has as many as the sources hold together."""

    def __init__(self, sources: Sources) -> None:
        self._orders = {name: RowOrder(source) for name, source in sources.rows.items()}
        sizes = {name: len(order) for name, order in self._orders.items()}
        super().__init__(sizes, sources.weights, sum(sizes.values()), sources.cursors)

    def take(self, epoch: int, positions: Numbers) -> tuple[Numbers, Numbers]:
        """Return the rows at some positions of an epoch, and which pass over its source each belongs to."""
        rows, passes = np.empty_like(positions), np.empty_like(positions)
        for source, number, places, slots in self.draws(epoch, positions):
            if number is None:
                groups = [self._cursors[source].waiting[place] for place in places]
                rows[slots], passes[slots] = [each.rows[0] for each in groups], [each.pass_number for each in groups]
            else:
                rows[slots], passes[slots] = self._orders[source].take(number, places), number
        return rows, passes

    def spans(self, epoch: int, positions: Numbers, passes: Numbers) -> list[tuple[int, int]]:
        """Return, for each of some ascending positions, the slots from the start of its pass to the start of the next.

        Rows may be served in any order that keeps each within its span, and none then repeats early.
        """
        slots_of = defaultdict[str, list[Numbers]](list)
        for draw in self.draws(epoch, positions):
            slots_of[draw.source].append(draw.slots)
        firsts, stops = np.empty_like(positions), np.empty_like(positions)
        for slots in map(np.concatenate, slots_of.values()):
            _, starts, own = np.unique(passes[slots], return_index=True, return_inverse=True)
            edges = np.array([0, *slots[starts[1:]], len(positions)])
            firsts[slots], stops[slots] = edges[own], edges[own + 1]
        return list(zip(firsts.tolist(), stops.tolist(), strict=True))

    def cursors(self, epoch: int, drawn: int, unserved: Numbers | None = None) -> dict[str, SourceCursor]:
        """Return where each source stands after an epoch's first `drawn` positions, less the `unserved` of them."""
        positions = np.sort(np.empty(0, np.int64) if unserved is None else unserved)
        rows, passes = self.take(epoch, positions)
        draws = self.draws(epoch, positions)
        groups = [
            DrawnGroup(draw.source, passes.item(slot), [rows.item(slot)]) for draw in draws for slot in draw.slots
        ]
        return self._cursors_after(epoch, drawn, groups)


class BatchMixture(Mixture):
    """A batch of one source at each position. With several sources, an epoch has a multiple of `ranks`."""

    def __init__(self, sources: Sources, lengths: NDArray[np.float64], budget: float, ranks: int) -> None:
        self._orders = {name: BucketedOrder(source, lengths, budget) for name, source in sources.rows.items()}
        sizes = {name: len(order) for name, order in self._orders.items()}
        self.rows = sum(len(source.rows) for source in sources.rows.values())
        # Weights are shares of the rows, and sources differ in how many rows their batches hold.
        wanted = {
            name: self.rows * weight / sum(sources.weights.values()) * sizes[name] / len(sources.rows[name].rows)
            for name, weight in sources.weights.items()
        }
        total = round(sum(wanted.values()))
        super().__init__(sizes, wanted, -(-total // ranks) * ranks if len(sizes) > 1 else total, sources.cursors)

    def take(self, epoch: int) -> list[DrawnGroup]:
        """Return every batch of an epoch."""
        drawn: dict[int, DrawnGroup] = {}
        for source, number, places, slots in self.draws(epoch, np.arange(self.total)):
            if number is None:
                groups = [self._cursors[source].waiting[place] for place in places]
            else:
                batches = self._orders[source].batches(number)
                groups = [DrawnGroup(source, number, batches[place]) for place in places]
            drawn.update(zip(slots.tolist(), groups, strict=True))
        return [drawn[slot] for slot in range(self.total)]

    def cursors(self, epoch: int, drawn: int, unserved: Iterable[DrawnGroup]) -> dict[str, SourceCursor]:
        """Return where each source stands after an epoch's first `drawn` batches, less the `unserved` parts of them."""
        return self._cursors_after(epoch, drawn, unserved)

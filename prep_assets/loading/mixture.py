"""Interleaves sources by weight. Passes over a source run on across epochs, so that no row repeats early."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from prep_assets.errors import ConfigError
from prep_assets.loading.shuffle import Numbers


class Draw(NamedTuple):
    """Part of one pass over one source."""

    source: str
    number: int
    """Of the pass."""
    places: Numbers
    """In the pass."""
    slots: Numbers
    """Which of the positions that were asked for these places fill."""


class Mixture:
    """An epoch of `total` positions, each of which holds a row or a batch. `sizes` counts those in each source."""

    def __init__(self, sizes: Mapping[str, int], weights: Mapping[str, float], total: int) -> None:
        self.total, self._sizes = total, sizes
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
        """Each source in turn takes its quota, evenly spaced, from the positions that the earlier ones left."""
        slots, left = np.arange(len(positions)), self.total
        for name, quota in self._quotas.items():
            before = positions * quota // left
            own = (positions + 1) * quota // left > before
            passes, places = np.divmod(epoch * quota + before[own], self._sizes[name])
            for number in np.unique(passes).tolist():
                yield Draw(name, number, places[passes == number], slots[own][passes == number])
            positions, slots, left = (positions - before)[~own], slots[~own], left - quota

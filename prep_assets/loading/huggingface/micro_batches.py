"""The sampler and the dataset of the Trainer's `DataLoader`, which divide each step into micro-batches.

The underlying sampler has a single rank, so a step holds the same rows under any number of processes and any gradient
accumulation. A micro-batch may be left without rows, and is then padding alone.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prep_assets.loading.dataset import Dataset
from prep_assets.loading.sampling.base import Sampler
from prep_assets.loading.torch import as_tensors

_EMPTY_LENGTH = 8


class MicroSampler:
    """Yields an epoch as a rank's micro-batches, `per_step` for each step."""

    def __init__(self, sampler: Sampler[Any, Any, Any], rank: int, ranks: int, per_step: int) -> None:
        self.dataset, self._sampler, self._per_step = sampler.dataset, sampler, per_step
        self._count, self._own = ranks * per_step, range(rank * per_step, (rank + 1) * per_step)
        self._epoch = self._skipped_steps = 0

    def __len__(self) -> int:
        return len(self._sampler) * self._per_step

    def __iter__(self) -> Iterator[list[Any]]:
        start = self._epoch * len(self._sampler)
        steps, self._skipped_steps = range(start + self._skipped_steps, start + len(self._sampler)), 0
        yield from self._sampler.pieces(steps, self._count, self._own)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def skip(self, micro_batches: int) -> None:
        """Start the next iteration after this many, without going through them."""
        self._skipped_steps = micro_batches // self._per_step

    def state_at(self, step: int) -> dict[str, Any]:
        sampler = copy.copy(self._sampler)
        sampler.seek(step)
        return sampler.state_dict()


@dataclass(frozen=True)
class MicroReader:
    """Reads what a `MicroSampler` yields, as flat ids."""

    dataset: Dataset
    block_size: int | None
    joins_blocks: bool
    """Whether blocks stay one sequence, as flash attention needs. Any other would pay for the square of its length."""

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitems__(self, indices: list[Any]) -> dict[str, Any]:
        if indices and self.block_size is None:
            return as_tensors(self.dataset.batch(indices))
        size = self.block_size or _EMPTY_LENGTH
        batch = self.dataset.pack(indices or [[]], size)
        batch.pop("num_items_in_batch", None)  # The trainer gives its own, and only to a model that takes one.
        if not self.joins_blocks:
            batch |= {key: batch[key].reshape(-1, size) for key in ("input_ids", "labels", "position_ids")}
        return as_tensors(batch)

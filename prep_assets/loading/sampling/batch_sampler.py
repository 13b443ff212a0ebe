"""Gives a rank its rows at each step."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt, model_validator

from prep_assets.errors import ConfigError
from prep_assets.loading.dataset import Dataset
from prep_assets.loading.sampling.base import EpochCounts, EpochReport, Sampler, non_negative
from prep_assets.loading.sampling.batch_plans import BatchPlan, BucketedPlan, EvenPlan, FixedPlan, StepRange
from prep_assets.loading.sampling.gaps import Share
from prep_assets.loading.sampling.mixture import Sources
from prep_assets.loading.sampling.orders import smallest_cuts
from prep_assets.loading.sampling.sources import SourceSettings, seconds_of
from prep_assets.loading.view import BudgetedIndex, Index

SIZES = ("global_batch_size", "max_seconds", "max_frames")


class BatchSettings(SourceSettings):
    global_batch_size: PositiveInt | None
    max_seconds: PositiveFloat | None
    max_frames: PositiveInt | None
    drop_last: bool
    mix_batches: bool = False

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if sum(getattr(self, name) is not None for name in SIZES) != 1:
            raise ValueError("give one of `global_batch_size`, `max_seconds` and `max_frames`")
        if self.global_batch_size and self.global_batch_size < self.world_size:
            raise ValueError(
                f"a global batch of {self.global_batch_size} leaves some of {self.world_size} ranks no row"
            )
        return self

    def order_settings(self) -> dict[str, Any]:
        unused = {"world_size", "mix_batches"} if self.global_batch_size else {"drop_last"}
        return self.model_dump(exclude=unused, exclude_defaults=True)

    def lengths(self, dataset: Dataset) -> NDArray[np.float64]:
        return seconds_of(dataset, "Use `max_frames`") if self.max_seconds else dataset.view.frames(np.float64)

    def plan(self, dataset: Dataset, sources: Sources) -> BatchPlan:
        if budget := self.max_seconds or self.max_frames:
            if (
                dataset.read_options.get("pad_to") == "row"
                and dataset.view.frames().min() != dataset.reader.padded_frames
            ):
                raise ConfigError(
                    f'`pad_to="row"` pads every row to {dataset.reader.padded_frames:,} frames, which would take '
                    f"batches over `{'max_seconds' if self.max_seconds else 'max_frames'}`. Leave out `pad_to`, or "
                    "use `global_batch_size` for batches of one shape."
                )
            lengths = self.lengths(dataset)
            if over := int((lengths > budget).sum()):
                message = f"{over:,} rows are longer than the budget of {budget:g}, up to {lengths.max():g}"
                warnings.warn(f"{message}. Each makes a batch of its own.", stacklevel=5)
            pooling = (self.seed if self.shuffle else 0, "pool") if self.mix_batches else None
            plan: BatchPlan = BucketedPlan(sources, self.world_size, lengths, budget, pooling, self.drop_last)
            remedy = "Use fewer ranks"
        else:
            plan = FixedPlan(sources, self.world_size, self.global_batch_size or 0, self.drop_last)
            remedy = "Lower `global_batch_size`, or set `drop_last=False`" if self.drop_last else "Use fewer ranks"
        if not plan.steps:
            raise ConfigError(f"{dataset!r} is too small for one step on {self.world_size} ranks. {remedy}.")
        return plan


class BatchSampler(Sampler[list[Index], BatchSettings, BatchPlan]):
    """Yields the rest of an epoch as this rank's lists of row numbers. The next iteration is the next epoch.

    The order is a pure function of the release, the view, the settings and the step. All ranks take the same number of
    steps, in every epoch. Give one of `global_batch_size`, `max_seconds` and `max_frames`.

    Args:
        dataset: What `open_dataset` gave, or a view of it.
        global_batch_size: Rows in a step, over all ranks. They are the same rows at any `world_size`.
        max_seconds: A budget for each rank's batch, on its longest row times its number of rows. `Dataset.batch` pads
            such a batch to its longest row.
        max_frames: The same budget, in frames.
        seed: Decides the order.
        rank: This process's number, counted over all nodes.
        world_size: The number of ranks, by default 1. In a distributed job, a sampler that shuffles must be given it.
        shuffle: Whether each epoch has an order of its own.
        shard_window: How many shards are shuffled together, for reading from S3. By default all.
        weights: Each source's share. Name every source; 0 leaves one out.
        mix_by: The field whose values are the sources.
        weight_by: Whether the shares are of rows or of hours.
        temperature: In place of `weights`: shares in proportion to size ** (1 / temperature).
        mix_batches: Under a budget, whether a batch may hold rows of several sources.
        drop_last: Whether rows that do not fill a last step are left out.

    Example:
        for rows in BatchSampler(ds, global_batch_size=64, rank=0, world_size=8):
            batch = ds.batch(rows)
    """

    def __init__(
        self,
        dataset: Dataset,
        global_batch_size: int | None = None,
        *,
        max_seconds: float | None = None,
        max_frames: int | None = None,
        seed: int = 0,
        rank: int = 0,
        world_size: int | None = None,
        shuffle: bool = True,
        shard_window: int | None = None,
        weights: Mapping[str, float] | None = None,
        mix_by: str = "dataset",
        weight_by: Literal["rows", "hours"] = "rows",
        temperature: float | None = None,
        mix_batches: bool = False,
        drop_last: bool = True,
    ) -> None:
        given = {
            "global_batch_size": global_batch_size,
            "max_seconds": max_seconds,
            "max_frames": max_frames,
            "seed": seed,
            "world_size": world_size,
            "shuffle": shuffle,
            "shard_window": shard_window,
            "weights": weights,
            "mix_by": mix_by,
            "weight_by": weight_by,
            "temperature": temperature,
            "mix_batches": mix_batches,
            "drop_last": drop_last,
        }
        super().__init__(dataset, BatchSettings, given, rank)
        self._last_range: tuple[tuple[BatchPlan, int, int], StepRange] | None = None

    def _make_plan(self, sources: Sources) -> BatchPlan:
        return self._settings.plan(self._published, sources)

    def _share(self, epoch: int, step: int, rank: int) -> Share:
        offset = step % self._plan.range_steps
        if self._last_range is None or self._last_range[0] != (self._plan, epoch, step - offset):
            self._last_range = None  # Under a budget a range is a whole epoch, and two would double the peak.
            self._last_range = (self._plan, epoch, step - offset), self._plan.step_range(epoch, step - offset)
        rows, passes, bounds, _ = self._last_range[1]
        batch = offset * self._settings.world_size + rank
        own = slice(bounds[batch], bounds[batch + 1])
        index = Index if self._settings.global_batch_size else BudgetedIndex
        return [list(map(index, rows[own].tolist(), passes[own].tolist()))]

    def _dealt(self, blocks: Share) -> list[Share]:
        rows, ranks = [index for block in blocks for index in block], self._settings.world_size
        if self._settings.global_batch_size:
            cuts = [len(rows) * rank // ranks for rank in range(ranks + 1)]
        else:
            rows.sort(key=self._lengths.item)
            cuts = smallest_cuts(self._lengths[rows], ranks)
        return [[rows[start:stop]] for start, stop in pairwise(cuts)]

    @cached_property
    def _lengths(self) -> NDArray[np.float64]:
        return self._settings.lengths(self.dataset)

    def _indices(self, share: Share) -> list[Index]:
        return share[0] if share else []

    def _rows_of(self, indices: list[Index]) -> Iterable[int]:
        return indices

    def batch_reader(self) -> Callable[[list[Index]], dict[str, Any]]:
        return self.dataset.batch

    def report(self, epoch: int = 0) -> EpochReport:
        """Describe an epoch, from the index alone."""
        lengths, drawn = self._settings.lengths(self._published), EpochCounts(self.dataset, self._settings.mix_by)
        left_out, data, padded = 0, 0.0, 0.0
        fixed = self.dataset.reader.padded_frames if self._settings.global_batch_size else None
        for first_step in range(0, len(self), self._plan.range_steps):
            rows, _, bounds, left = self._plan.step_range(non_negative(epoch), first_step)
            served = drawn.add(rows)
            own, sizes = lengths[rows] * served, np.add.reduceat(served, bounds[:-1], dtype=np.int64)
            left_out += left
            data += own.sum()
            padded += fixed * sizes.sum() if fixed else np.maximum.reduceat(own, bounds[:-1]) @ sizes
        padding = float(1 - data / padded) if padded else 0.0
        return EpochReport(
            len(self), drawn.count, left_out, padding, drawn.repeats(), without_context=drawn.without_context
        )


class DividingSampler(BatchSampler):
    """Divides a split among ranks for validation. It evens out its batches, so that no row is left out or repeated."""

    def _make_plan(self, sources: Sources) -> BatchPlan:
        rows, ranks = len(self._published), self._settings.world_size
        if rows < ranks:
            raise ConfigError(f"{self.dataset!r} cannot be divided among {ranks} ranks. Leave out `divide_validation`.")
        return EvenPlan(rows, ranks, self._settings.global_batch_size or rows)

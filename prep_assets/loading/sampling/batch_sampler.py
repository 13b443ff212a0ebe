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
from prep_assets.loading.sampling.base import Sampler, non_negative
from prep_assets.loading.sampling.batch_plans import BatchPlan, BucketedPlan, EvenPlan, FixedPlan, StepRange
from prep_assets.loading.sampling.gaps import Share
from prep_assets.loading.sampling.mixture import Sources
from prep_assets.loading.sampling.orders import smallest_cuts
from prep_assets.loading.sampling.report import EpochCounts, EpochReport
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
    """Chooses this rank's rows at each step, and yields them as lists of row numbers for `Dataset.batch`.

    One loop over it is the rest of an epoch, and the next loop is the next epoch. The order is a pure function of the
    release, the view, the settings and the step. Every rank takes the same number of steps, in every epoch. Without
    weights, each row comes once an epoch or is counted as left out.

    Give exactly one of `global_batch_size`, `max_seconds` and `max_frames`.

    Args:
        dataset: What `open_dataset` returned, or a view of it.
        global_batch_size: The rows in a step over all ranks, at least `world_size`. They are the same rows at any
            world size.
        max_seconds: A budget for each rank's batch, on the seconds of its longest row times its number of rows. Rows
            are bucketed by jittered length, and a row over the budget goes alone. `Dataset.batch` pads these batches
            to their longest row, so `pad_to="row"` is refused if any row is shorter than `row_frames`. Delays, text
            and context come on top of the budget.
        max_frames: The same budget, in frames.
        seed: Decides the order. Give every rank the same.
        rank: This process's number, from 0, counted over all nodes.
        world_size: The number of ranks. By default 1, but in a job of several processes a sampler that shuffles must
            be given it. `world_size=1` there gives each process all rows.
        shuffle: Whether each epoch has a random order of its own. False keeps the release's order, or under a budget
            goes by length.
        shard_window: How many shards to shuffle at a time. By default all. Set it if the split is on S3 and larger
            than the cache, or if random reads from disk are too slow.
        weights: Each source's share of the epoch, such as `{"songs": 1, "covers": 3}`. Name every source; 0 leaves one
            out. An epoch has about as many rows as the sources hold together. A source is used up before any of its
            rows repeats, also across epochs. Shares are met in whole rows, or whole batches under a budget.
        mix_by: The field whose values are the sources: `dataset`, `bundle`, `language`, or any other that has one
            value a row. Rows without it are the source `None`.
        weight_by: Whether the shares are of `"rows"` or of `"hours"`.
        temperature: In place of `weights`, gives shares in proportion to size ** (1 / temperature). 1 keeps the
            sources' sizes, and more evens them out.
        mix_batches: Whether a batch under a budget may hold rows of several sources. If so, every 128 batches pool
            their rows and are cut anew by length, and within a pool a source's next pass may overlap its last. The
            shares and the number of steps stay the same.
        drop_last: Whether rows that do not fill a last step are left out. With False, a short last step is kept or, if
            it has no row for some rank, joins the step before, which may then exceed its size or budget.

    Attributes:
        dataset: As given.

    Raises:
        PrepError: If an argument is wrong, or the rows are too few for one step. The error is also a `ValueError`.

    Example:
        from prep_assets.loading import BatchSampler, open_dataset

        ds = open_dataset("store", "music")
        for rows in BatchSampler(ds, global_batch_size=64, seed=0, rank=0, world_size=8):
            batch = ds.batch(rows)  # this rank's 8 rows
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
        """Describe an epoch over all ranks, without reading any row's arrays.

        Args:
            epoch: The epoch's number. After a change of weights, epochs count from the change.

        Example:
            from prep_assets.loading import BatchSampler, open_dataset

            ds = open_dataset("store", "music").filter(dataset=["songs", "covers"])
            report = BatchSampler(ds, max_seconds=1200, weights={"songs": 1, "covers": 1}).report()
            print(report.padding, report.repeats)
        """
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

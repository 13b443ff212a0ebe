"""Gives a rank its packed blocks at each step."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
from pydantic import PositiveInt, model_validator

from prep_assets.errors import ConfigError
from prep_assets.loading.dataset import Dataset, packing_reader
from prep_assets.loading.sampling.base import EpochCounts, EpochReport, Sampler, non_negative
from prep_assets.loading.sampling.block_plan import BlockPlan
from prep_assets.loading.sampling.gaps import Share
from prep_assets.loading.sampling.mixture import RowMixture, Sources
from prep_assets.loading.sampling.orders import Numbers
from prep_assets.loading.sampling.row_lengths import RowLengths
from prep_assets.loading.sampling.sources import SourceSettings
from prep_assets.loading.view import Index

Blocks = list[list[Index]]


class BlockSettings(SourceSettings):
    block_size: PositiveInt
    global_batch_size: PositiveInt
    drop_last: bool

    @model_validator(mode="after")
    def _serves_every_rank(self) -> Self:
        if self.global_batch_size < self.world_size:
            raise ValueError(
                f"a global batch of {self.global_batch_size} leaves some of {self.world_size} ranks no block"
            )
        return self


@dataclass(frozen=True)
class BlockReport(EpochReport):
    """`padding` is the share of the blocks' positions that belong to no row."""

    truncated: int
    """Rows that were cut to fit a block: songs, and the contexts of other rows."""
    too_long: int = field(default=0, kw_only=True)
    """Those of `left_out` that do not fit a block, and are never cut."""


class BlockSampler(Sampler[Blocks, BlockSettings, BlockPlan]):
    """Yields the rest of an epoch as this rank's blocks for `Dataset.pack`, each a list of row numbers.

    The order is a pure function of the release, the view, the rows' lengths, the settings and the step. Every epoch has
    the same number of steps. Resuming from a state costs the same at any step, while `seek` first packs the epoch up to
    its step.

    Args:
        dataset: Rows of tokens, from `open_dataset`. Its prompts, contexts and delays decide each row's length.
        block_size: The positions in a block. With `audio_offset`, each id takes one.
        global_batch_size: Blocks in a step, over all ranks. They are the same blocks at any `world_size`.
        seed, rank, world_size, shuffle, shard_window, weights, mix_by, weight_by, temperature: As for `BatchSampler`.
        drop_last: False serves every row that fits a block, in every epoch. It makes every prompt first.

    Example:
        for blocks in BlockSampler(ds, block_size=8704, global_batch_size=8):
            batch = ds.pack(blocks, block_size=8704)
    """

    def __init__(
        self,
        dataset: Dataset,
        block_size: int,
        global_batch_size: int,
        *,
        seed: int = 0,
        rank: int = 0,
        world_size: int | None = None,
        shuffle: bool = True,
        shard_window: int | None = None,
        weights: Mapping[str, float] | None = None,
        mix_by: str = "dataset",
        weight_by: Literal["rows", "hours"] = "rows",
        temperature: float | None = None,
        drop_last: bool = True,
    ) -> None:
        given = {
            "block_size": block_size,
            "global_batch_size": global_batch_size,
            "seed": seed,
            "world_size": world_size,
            "shuffle": shuffle,
            "shard_window": shard_window,
            "weights": weights,
            "mix_by": mix_by,
            "weight_by": weight_by,
            "temperature": temperature,
            "drop_last": drop_last,
        }
        super().__init__(dataset, BlockSettings, given, rank)

    @cached_property
    def _lengths(self) -> RowLengths:
        lengths = RowLengths(self.dataset.view.published, packing_reader(self.dataset), self._settings.block_size)
        lengths.warn_of_cut_songs(self.dataset.view)
        return lengths

    @property
    def _may_have_gaps(self) -> bool:
        return True

    def _renumbered(self, planned: Numbers) -> Numbers:
        self._lengths.tell_of_left_out(self._settings.world_size)
        return np.where(self._lengths.are_too_long(planned), -1, super()._renumbered(planned))

    def _make_plan(self, sources: Sources) -> BlockPlan:
        settings, mixture = self._settings, RowMixture(sources)
        if settings.drop_last and mixture.total < settings.global_batch_size:
            raise ConfigError(
                f"{self.dataset!r} is too small for one step of {settings.global_batch_size} blocks. "
                "Lower `global_batch_size`, or set `drop_last=False`."
            )
        key = (settings.seed, "blocks") if settings.shuffle else None
        return BlockPlan(
            mixture, self._lengths, settings.block_size, settings.global_batch_size, key, settings.drop_last
        )

    def _share(self, epoch: int, step: int, rank: int) -> Share:
        numbers = self._plan.numbers(epoch, step)
        return [self._plan.block(epoch, numbers[place]) for place in self._own(len(numbers), rank)]

    def _dealt(self, blocks: Share) -> list[Share]:
        blocks = blocks + [[] for _ in range(len(blocks), self._settings.global_batch_size)]
        ranks = range(self._settings.world_size)
        return [[blocks[number] for number in self._own(len(blocks), rank)] for rank in ranks]

    def _own(self, blocks: int, rank: int) -> range:
        ranks = self._settings.world_size
        return range(blocks * rank // ranks, blocks * (rank + 1) // ranks)

    def _indices(self, share: Share) -> Blocks:
        return share

    def _rows_of(self, indices: Blocks) -> Iterable[int]:
        return chain.from_iterable(indices)

    def batch_reader(self) -> Callable[[Blocks], dict[str, Any]]:
        return partial(self.dataset.pack, block_size=self._settings.block_size)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "packing": self._plan.bookmark(*divmod(self._step - self._origin, len(self)))}

    def _restore(self, plan: BlockPlan, state: Mapping[str, Any]) -> None:
        plan.restore(state["packing"])

    def report(self, epoch: int = 0) -> BlockReport:
        """Describe an epoch. It reads no tokens, but makes every prompt."""
        block_size, drawn = self._settings.block_size, EpochCounts(self.dataset, self._settings.mix_by)
        planned = used = truncated = too_long = 0
        for rows, lengths in self._plan.served(non_negative(epoch)):
            planned += len(rows)
            fits = ~self._lengths.are_too_long(rows)
            too_long += int(np.count_nonzero(self.dataset.view.renumbered(rows[~fits]) >= 0))
            lengths = lengths[fits][drawn.add(rows[fits])]
            used += int(self._lengths.taken(lengths).sum())
            truncated += int((lengths > block_size).sum())
        self._lengths.tell_of_left_out(self._settings.world_size)
        return BlockReport(
            steps=len(self),
            rows=drawn.count,
            left_out=self._plan.rows - planned + too_long,
            padding=1 - used / (self._plan.block_count(epoch) * block_size),
            repeats=drawn.repeats(),
            truncated=truncated,
            too_long=too_long,
            without_context=drawn.without_context,
        )

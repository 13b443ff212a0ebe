"""Gives a rank its packed blocks at each step."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
from pydantic import PositiveInt, model_validator

from prep_assets.errors import ConfigError
from prep_assets.loading.dataset import Dataset, packing_reader
from prep_assets.loading.sampling.base import Sampler, non_negative
from prep_assets.loading.sampling.block_plan import BlockPlan
from prep_assets.loading.sampling.gaps import Share
from prep_assets.loading.sampling.mixture import RowMixture, Sources
from prep_assets.loading.sampling.orders import Numbers
from prep_assets.loading.sampling.report import BlockReport, EpochCounts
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


class BlockSampler(Sampler[Blocks, BlockSettings, BlockPlan]):
    """Chooses which rows share each of this rank's blocks, and yields each step's blocks for `Dataset.pack`.

    A block is a list of row numbers. One loop over the sampler is the rest of an epoch, and the next loop is the next
    epoch. The order is a pure function of the release, the view, the rows' lengths, the settings and the step. It takes
    rows in `BatchSampler`'s order, about 1,024 at a time, packs them by best fit, and shuffles the blocks.

    Every epoch has the same number of steps. If its rows fill too few blocks, the last blocks are divided to make up
    the number. If they fill too many, `drop_last` decides.

    A row that does not fit a block and may not be cut is left out, with a warning that gives the `block_size` that
    would hold it. After a takedown the blocks stay as they were, with padding in place of the rows that went.

    Resuming from a state costs the same at any step, while `seek` must first pack the epoch up to its step. Every rank
    makes the prompts of all ranks' rows once, and keeps 5 bytes for each row.

    Args:
        dataset: Rows of `tokens` or `audio` whose streams have one rate, from `open_dataset`. Its prompts, contexts and
            delays decide each row's length.
        block_size: The positions in a block. With `audio_offset`, each id takes one.
        global_batch_size: The blocks in a step over all ranks, at least `world_size`. They are the same blocks at any
            world size.
        seed: Decides the order. Give every rank the same.
        rank: This process's number, from 0, counted over all nodes.
        world_size: The number of ranks. By default 1, but in a job of several processes a sampler that shuffles must
            be given it.
        shuffle: Whether each epoch has a random order of its own.
        shard_window: How many shards to shuffle at a time. By default all.
        weights: Each source's share, as for `BatchSampler`. Two passes over a source never share a block, so a heavy
            weight on a few dozen rows costs padding.
        mix_by: The field whose values are the sources, as for `BatchSampler`.
        weight_by: Whether the shares are of `"rows"` or of `"hours"`.
        temperature: In place of `weights`, gives shares in proportion to size ** (1 / temperature).
        drop_last: Whether an epoch leaves out the blocks that its steps have no room for. With `shuffle`, those hold
            different rows each epoch. False leaves out no row that fits a block, and first makes every prompt to pack
            all of epoch 0. If a later epoch packs less well, its last steps each have one block more than
            `global_batch_size`, which hardly ever happens under `end_frame` or `audio_offset`. If there are too few
            rows for all the blocks, some are empty.

    Attributes:
        dataset: As given.

    Raises:
        PrepError: If an argument is wrong, or the rows are too few for one step. The error is also a `ValueError`.

    Example:
        from prep_assets.loading import BlockSampler, open_dataset

        ds = open_dataset("store", "music", delays=True, end_frame=True)
        sampler = BlockSampler(ds, block_size=8704, global_batch_size=8, rank=0, world_size=2)
        batch = ds.pack(next(iter(sampler)), block_size=8704)  # this rank's 4 blocks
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
        self._lengths.warn_of_left_out(self._settings.world_size)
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
        """Return the release, the settings and the position, as plain values that are equal on every rank.

        The state also says where the rows that are being packed start, so a resume makes only their prompts.
        """
        return {**super().state_dict(), "packing": self._plan.bookmark(*divmod(self._step - self._origin, len(self)))}

    def _restore(self, plan: BlockPlan, state: Mapping[str, Any]) -> None:
        plan.restore(state["packing"])

    def report(self, epoch: int = 0) -> BlockReport:
        """Describe an epoch over all ranks. It reads no tokens, but makes every prompt.

        Args:
            epoch: The epoch's number. After a change of weights, epochs count from the change.

        Returns:
            An `EpochReport` with two more counts. `truncated` is the rows that lose anything to fit a block.
            `too_long` is those of `left_out` that do not fit a block and may not be cut. `padding` is the share of
            the blocks' positions that belong to no row.

        Example:
            from prep_assets.loading import BlockSampler, open_dataset

            report = BlockSampler(open_dataset("store", "music"), block_size=8704, global_batch_size=8).report()
            print(report.padding, report.truncated, report.too_long)
        """
        block_size, drawn = self._settings.block_size, EpochCounts(self.dataset, self._settings.mix_by)
        planned = used = truncated = too_long = 0
        for rows, lengths in self._plan.served(non_negative(epoch)):
            planned += len(rows)
            fits = ~self._lengths.are_too_long(rows)
            too_long += int(np.count_nonzero(self.dataset.view.renumbered(rows[~fits]) >= 0))
            lengths = lengths[fits][drawn.add(rows[fits])]
            used += int(self._lengths.taken(lengths).sum())
            truncated += int((lengths > block_size).sum())
        self._lengths.warn_of_left_out(self._settings.world_size)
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

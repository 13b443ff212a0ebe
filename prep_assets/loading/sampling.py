"""A sampler's settings, checked, and the plan that follows from them."""

import warnings
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from prep_assets.errors import ConfigError, some, suggest
from prep_assets.kinds.base import Settings
from prep_assets.loading.dataset import Dataset
from prep_assets.loading.orders import Source
from prep_assets.loading.plans import FixedPlan, PackedPlan, Plan

SIZES = ("global_batch_size", "max_seconds", "max_frames")


class Sampling(Settings):
    global_batch_size: PositiveInt | None
    max_seconds: PositiveFloat | None
    max_frames: PositiveInt | None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)]
    world_size: PositiveInt
    shuffle: bool
    shard_window: PositiveInt | None
    weights: dict[str, Annotated[float, Field(ge=0)]] | None
    drop_last: bool

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if sum(getattr(self, name) is not None for name in SIZES) != 1:
            raise ValueError("give one of `global_batch_size`, `max_seconds` and `max_frames`")
        if self.global_batch_size and self.global_batch_size < self.world_size:
            raise ValueError(
                f"a global batch of {self.global_batch_size} leaves some of {self.world_size} ranks no row"
            )
        return self

    def deciding(self) -> dict[str, Any]:
        """What a saved step depends on for its meaning."""
        return self.model_dump(exclude={"world_size"} if self.global_batch_size else {"drop_last"})

    def lengths(self, dataset: Dataset) -> NDArray[np.float64]:
        return dataset._seconds() if self.max_seconds else dataset._frames().astype(np.float64)

    def plan(self, dataset: Dataset) -> Plan:
        if not len(dataset):
            raise ConfigError(f"{dataset!r} has no rows to sample. Loosen the filter.")
        sources = self._sources(dataset)
        weights = {name: self.weights[name] if self.weights else 1.0 for name in sources}
        if budget := self.max_seconds or self.max_frames:
            lengths = self.lengths(dataset)
            if over := int((lengths > budget).sum()):
                told = f"{over:,} rows are longer than the budget of {budget:g}, up to {lengths.max():g}"
                warnings.warn(f"{told}. Each makes a batch of its own.", stacklevel=3)
            plan: Plan = PackedPlan(sources, weights, self.world_size, lengths, budget)
            remedy = "Use fewer ranks"
        else:
            plan = FixedPlan(sources, weights, self.world_size, self.global_batch_size or 0, self.drop_last)
            remedy = "Lower `global_batch_size`, or set `drop_last=False`" if self.drop_last else "Use fewer ranks"
        if not plan.steps:
            raise ConfigError(f"{dataset!r} is too small for one step on {self.world_size} ranks. {remedy}.")
        if self.shuffle:
            self._warn_of_thrashing(dataset, list(sources.values()))
        return plan

    def _warn_of_thrashing(self, dataset: Dataset, sources: list[Source]) -> None:
        if not dataset._cache:
            return
        used = [np.flatnonzero(np.bincount(source.shards)) for source in sources]
        sizes = np.array([sum(file.size for file in shard.files) for shard in dataset._shards])
        whole, room = sizes[np.unique(np.concatenate(used))].sum(), dataset._cache.size
        one_of_each = sum(sizes[shards].mean() for shards in used)
        if whole > room and (self.shard_window or np.inf) * one_of_each > room / 2:
            warnings.warn(
                f"This shuffle reads more shards at a time than the cache of {room:,} bytes holds, so each will be "
                f"fetched many times. Set `shard_window={max(1, int(room / 4 / one_of_each))}`, or raise `cache_size`.",
                stacklevel=4,
            )

    def _sources(self, dataset: Dataset) -> dict[str, Source]:
        shards = dataset._numbers("shard")

        def source(name: str, rows: NDArray[np.int64], own: NDArray[np.int64]) -> Source:
            return Source(rows, own, (self.seed, name) if self.shuffle else None, self.shard_window)

        if self.weights is None:
            return {"": source("", np.arange(len(dataset)), shards)}
        names, codes = dataset._sources()
        rows = {names[code]: np.flatnonzero(codes == code) for code in np.unique(codes)}
        if unknown := [name for name, weight in self.weights.items() if weight and name not in rows]:
            raise ConfigError(f"`weights` names {unknown[0]!r}, which has no rows here. {suggest(unknown[0], rows)}")
        if unnamed := [name for name in rows if name not in self.weights]:
            raise ConfigError(f"`weights` lacks {some(unnamed)}. Give each dataset name a weight; 0 leaves it out.")
        if not any(self.weights.values()):
            raise ConfigError("Every one of `weights` is 0, which leaves no rows to sample.")
        return {name: source(name, rows[name], shards[rows[name]]) for name in sorted(rows) if self.weights[name]}

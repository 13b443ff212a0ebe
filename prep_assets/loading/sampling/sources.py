"""The settings that every sampler has, and the sources and weights that follow from them."""

import warnings
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from prep_assets.errors import ConfigError, abbreviate, suggest
from prep_assets.inputs.settings import Settings
from prep_assets.loading.dataset import Dataset
from prep_assets.loading.sampling.mixture import SourceCursor, Sources
from prep_assets.loading.sampling.orders import Numbers, SourceRows


class SourceSettings(Settings):
    """A field with a default is saved in a state only where it differs, so adding one leaves older states valid."""

    WEIGHTING: ClassVar = ("weights", "weight_by", "temperature")
    """The settings that `reweight` lets differ from a state's."""

    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)]
    world_size: PositiveInt
    shuffle: bool
    shard_window: PositiveInt | None
    weights: dict[str, Annotated[float, Field(ge=0)]] | None
    mix_by: str = "dataset"
    weight_by: Literal["rows", "hours"] = "rows"
    temperature: PositiveFloat | None = None

    @field_validator("weights", mode="before")
    @classmethod
    def _named_by_text(cls, weights: Any) -> Any:
        return {str(name): weight for name, weight in weights.items()} if isinstance(weights, Mapping) else weights

    @model_validator(mode="after")
    def _has_one_weighting(self) -> Self:
        if self.weights is not None and self.temperature:
            raise ValueError("give `weights` or `temperature`, which derives them, and not both")
        if not self.mixes and (self.mix_by, self.weight_by) != ("dataset", "rows"):
            raise ValueError("`mix_by` and `weight_by` need `weights` or `temperature`")
        return self

    @property
    def mixes(self) -> bool:
        return self.weights is not None or self.temperature is not None

    def order_settings(self) -> dict[str, Any]:
        """Return the settings that decide which rows a step has."""
        return self.model_dump(exclude={"world_size"}, exclude_defaults=True)

    def sources(self, dataset: Dataset, cursors: Mapping[str, SourceCursor]) -> Sources:
        if not len(dataset):
            raise ConfigError(f"{dataset!r} has no rows to sample. Loosen the filter.")
        shards = dataset.view.numbers("shard")

        def source(name: str, rows: Numbers, own: Numbers) -> SourceRows:
            return SourceRows(rows, own, (self.seed, name) if self.shuffle else None, self.shard_window)

        if self.mixes:
            names, codes = dataset.view.codes(self.mix_by)
            rows = {names[code]: np.flatnonzero(codes == code) for code in np.unique(codes)}
            weights = self._row_weights(dataset, dict(sorted(rows.items())))
            sources = {name: source(name, rows[name], shards[rows[name]]) for name in weights}
        else:
            sources, weights = {"": source("", np.arange(len(dataset)), shards)}, {"": 1.0}
        if self.shuffle:
            self._warn_of_thrashing(dataset, list(sources.values()))
        return Sources(sources, weights, cursors)

    def _row_weights(self, dataset: Dataset, rows: Mapping[str, Numbers]) -> dict[str, float]:
        """Return each source's share of the rows, in any unit, leaving out those with none."""
        sizes = {name: float(len(own)) for name, own in rows.items()}
        if self.weight_by == "hours":
            seconds = seconds_of(dataset, 'Use `weight_by="rows"`')
            sizes = {name: float(seconds[own].sum(dtype=np.float64)) for name, own in rows.items()}
        if self.temperature:
            largest = max(sizes.values()) or 1
            weights = {name: (size / largest) ** (1 / self.temperature) for name, size in sizes.items()}
        else:
            weights = {name: weight for name, weight in self._checked_weights(rows).items() if weight}
        if silent := [name for name in weights if not sizes[name]]:
            raise ConfigError(f"The rows of {silent[0]!r} last 0 seconds, so it can have no share of the hours.")
        return {name: weight * (len(rows[name]) / sizes[name]) for name, weight in weights.items()}

    def _checked_weights(self, rows: Mapping[str, Numbers]) -> dict[str, float]:
        weights = self.weights or {}
        if unknown := [name for name, weight in weights.items() if weight and name not in rows]:
            raise ConfigError(
                f"`weights` names {unknown[0]!r}, which has no rows here. {suggest(unknown[0], rows)} "
                f"The names are values of {self.mix_by!r}; `mix_by` chooses another field."
            )
        if unnamed := [name for name in rows if name not in weights]:
            raise ConfigError(
                f"`weights` lacks {abbreviate(unnamed)}. Give each {self.mix_by} name a weight; 0 leaves it out."
            )
        if not any(weights.values()):
            raise ConfigError("Every one of `weights` is 0, which leaves no rows to sample.")
        return {name: weights[name] for name in rows}

    def _warn_of_thrashing(self, dataset: Dataset, sources: list[SourceRows]) -> None:
        stored = dataset.view.stored
        if not stored.files.cache:
            return
        used = [np.flatnonzero(np.bincount(source.shard_of_row)) for source in sources]
        sizes = np.array([sum(file.size for file in shard.files) for shard in stored.shards])
        whole, room = sizes[np.unique(np.concatenate(used))].sum(), stored.files.cache.size
        one_of_each = sum(sizes[shards].mean() for shards in used)
        if whole > room and (self.shard_window or np.inf) * one_of_each > room / 2:
            warnings.warn(
                f"This shuffle reads more shards at a time than the cache of {room:,} bytes holds, so each will be "
                f"fetched many times. Set `shard_window={max(1, int(room / 4 / one_of_each))}`, or raise `cache_size`.",
                stacklevel=5,
            )


def seconds_of(dataset: Dataset, remedy: str) -> NDArray[np.float64]:
    seconds = dataset.view.seconds()
    if seconds is None:
        raise ConfigError(f"The rows of {dataset.name!r} have no duration. {remedy}.")
    return seconds

"""Gives a rank its rows at each step, and remembers which step comes next."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from prep_assets.errors import ConfigError
from prep_assets.hashing import digest
from prep_assets.inputs.yaml import YamlFile
from prep_assets.loading.dataset import Dataset, Index
from prep_assets.loading.plans import Stretch
from prep_assets.loading.sampling import Sampling

T = TypeVar("T")

_ORDER_VERSION = 1
"""Raise this when the same settings would give another order. Older states are then refused."""
_PREFETCH_STEPS = 32


class SamplerError(ConfigError, ValueError):
    """A `ValueError` too, as trainers expect of a bad rank."""


@dataclass(frozen=True)
class EpochReport:
    """One epoch, over all ranks."""

    steps: int
    rows: int
    left_out: int
    """Rows that did not fill a last step."""
    padding: float
    """The share of the batches that is padding, with each padded to its longest row."""
    repeats: dict[str, float]
    """For each dataset name, how many times its average row is drawn."""


class BatchSampler:
    """Iterating gives the rest of an epoch as this rank's lists of row numbers. The next iteration is the next epoch.

    The order is a pure function of the release, the view, the settings and the step. All ranks take the same number of
    steps, in every epoch. Give one of:

    - `global_batch_size`: rows in a step, over all ranks, which are the same rows at any `world_size`. `drop_last`
      leaves out a short last step.
    - `max_seconds` or `max_frames`: a budget for each rank's batch, on its longest row times its number of rows.

    `weights` gives each dataset name its share of the rows. `shard_window` shuffles that many shards at a time, for
    reading from S3.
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
        world_size: int = 1,
        shuffle: bool = True,
        shard_window: int | None = None,
        weights: Mapping[str, float] | None = None,
        drop_last: bool = True,
    ) -> None:
        arguments = locals()
        try:
            given = {name: arguments[name] for name in Sampling.model_fields}
            self._settings = YamlFile("BatchSampler", {}, {}).validate(Sampling, given)
            if not 0 <= operator.index(rank) < world_size:
                raise ConfigError(f"`rank` is from 0 to {world_size - 1}, counted over all nodes, not {rank}.")
            self._plan = self._settings.plan(dataset)
        except ConfigError as error:
            raise SamplerError(str(error)) from None
        self.dataset, self._rank = dataset, rank
        self._view = digest(b"all" if dataset._chosen is None else dataset._chosen.astype("<i8").data)
        self._held: tuple[tuple[int, int], Stretch] | None = None
        self._stop: int | None = None
        self.seek(0)

    def __len__(self) -> int:
        """The steps in a whole epoch."""
        return self._plan.steps

    @property
    def step(self) -> int:
        """The next step, counted from the start of epoch 0."""
        return self._step

    @property
    def epoch(self) -> int:
        """The epoch of the next step."""
        return self._step // len(self)

    def indices(self, step: int) -> list[Index]:
        """This rank's rows at any step. It moves nothing."""
        epoch, step = divmod(_counted(step), len(self))
        offset = step % self._plan.stretch_steps
        if self._held is None or self._held[0] != (epoch, step - offset):
            self._held = (epoch, step - offset), self._plan.stretch(epoch, step - offset)
        rows, passes, bounds, _ = self._held[1]
        batch = offset * self._settings.world_size + self._rank
        own = slice(bounds[batch], bounds[batch + 1])
        return list(map(Index, rows[own].tolist(), passes[own].tolist()))

    def __iter__(self) -> Iterator[list[Index]]:
        return self.through(iter)

    def through(self, load: Callable[[Iterator[list[Index]]], Iterable[T]]) -> Iterator[T]:
        """Iterate by way of `load`, which turns each list into a batch, in order, and may work ahead.

        The sampler's step counts the batches that have come out, and not those that `load` has asked for.
        """
        steps = range(self._step, self._stop or (self.epoch + 1) * len(self))
        self._stop, self._restored = None, False
        for batch in load(self._prefetching(map(self.indices, steps))):
            self._step += 1
            yield batch

    def _prefetching(self, batches: Iterator[list[Index]]) -> Iterator[list[Index]]:
        ahead = deque(islice(batches, _PREFETCH_STEPS if self.dataset._cache else 1))
        while ahead:
            self.dataset._prefetch(chain.from_iterable(ahead))
            yield ahead.popleft()
            ahead.extend(islice(batches, 1))

    def seek(self, step: int) -> None:
        """Make `step` the next, without going through those before it."""
        self._step, self._restored = _counted(step), False
        self._stop = None

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, unless a state from within that epoch has just been loaded."""
        start = _counted(epoch) * len(self)
        if not (self._restored and start <= self._step <= start + len(self)):
            self.seek(start)
        self._stop = start + len(self)

    def state_dict(self) -> dict[str, Any]:
        """Plain values, equal on every rank."""
        return {**self._identity(), "epoch": self.epoch, "step": self._step % len(self)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume at the state's next step. A state of other data, or of other settings, is refused."""
        ours = self._identity()
        if missing := [key for key in (*ours, "epoch", "step") if key not in state]:
            raise SamplerError(f"This is not the state of a BatchSampler: it has no {missing[0]!r}.")
        if state["contents"] != ours["contents"]:
            theirs, this = (
                f"release {each['release']} of {each['dataset']!r} ({each['contents'][:8]})" for each in (state, ours)
            )
            remedy = f"Open that one, with `release={state['release']}`, or start a new run"
            raise SamplerError(f"The state is of {theirs}, and this is {this}. {remedy}.")
        saved, present = ({key: each[key] for key in ("split", "view")} | each["settings"] for each in (state, ours))
        for key in [key for key in present if saved.get(key) != present[key]]:
            told = "another filter" if key == "view" else f"{key}={saved.get(key)!r}, not {present[key]!r}"
            raise SamplerError(f"The state was saved with {told}. Use the same to resume, or start a new run.")
        self.seek(state["epoch"] * len(self) + min(state["step"], len(self)))
        self._restored = True

    def _identity(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset.name,
            "release": self.dataset.release,
            "contents": self.dataset._release.contents.hash,
            "split": self.dataset.split,
            "view": self._view,
            "settings": {"order_version": _ORDER_VERSION, **self._settings.deciding()},
        }

    def report(self, epoch: int = 0) -> EpochReport:
        """Worked out from the index alone."""
        lengths, (names, codes) = self._settings.lengths(self.dataset), self.dataset._sources()
        drawn, left_out, data, padded = np.zeros(len(names), np.int64), 0, 0.0, 0.0
        for first_step in range(0, len(self), self._plan.stretch_steps):
            rows, _, bounds, left = self._plan.stretch(_counted(epoch), first_step)
            drawn += np.bincount(codes[rows], minlength=len(names))
            left_out += left
            data += lengths[rows].sum()
            padded += np.maximum.reduceat(lengths[rows], bounds[:-1]) @ np.diff(bounds)
        sizes = np.bincount(codes).tolist()
        repeats = {name: count / size for name, count, size in zip(names, drawn.tolist(), sizes, strict=False) if size}
        return EpochReport(len(self), int(drawn.sum()), left_out, float(1 - data / padded) if padded else 0.0, repeats)


def _counted(number: int) -> int:
    if operator.index(number) < 0:
        raise SamplerError(f"Steps and epochs count from 0, so there is no {number}.")
    return operator.index(number)

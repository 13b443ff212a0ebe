"""What every sampler has: its position in a plan's steps, and how it moves through them and resumes."""

import operator
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice, repeat
from typing import Any, Generic, TypeVar, cast

import numpy as np

from prep_assets.errors import ConfigError
from prep_assets.inputs.settings import Origin, validate
from prep_assets.loading.dataset import Dataset, with_view
from prep_assets.loading.sampling import distributed, gaps
from prep_assets.loading.sampling.gaps import Share
from prep_assets.loading.sampling.mixture import EpochPlan, SourceCursor, Sources
from prep_assets.loading.sampling.orders import Numbers
from prep_assets.loading.sampling.sources import SourceSettings
from prep_assets.loading.sampling.state import check_state, dump_reweighting, load_position

T = TypeVar("T")
StepT = TypeVar("StepT", bound=list[Any])
SettingsT = TypeVar("SettingsT", bound=SourceSettings)
PlanT = TypeVar("PlanT", bound=EpochPlan)

_ORDER_VERSION = 1
"""Raise this when the same settings would give another order. Older states are then refused."""
_PREFETCH_STEPS = 32


class SamplerError(ConfigError, ValueError):
    """A bad argument or state. It is a `ValueError` too, as trainers expect of a bad rank."""


class Sampler(ABC, Generic[StepT, SettingsT, PlanT]):
    """A subclass makes a plan from its sources, picks its rank's share of a step, and says how that is read.

    After a change of weights the plan starts anew from each source's cursor, while the sampler's steps count on.

    Plans, cursors and states are of the rows as published, so a takedown changes none of them. See `gaps`.
    """

    def __init__(self, dataset: Dataset, settings: type[SettingsT], given: Mapping[str, Any], rank: int) -> None:
        self.dataset, self._rank = dataset, rank
        self._assumes_one_process = given["world_size"] is None and given["shuffle"]
        given = {**given, "world_size": 1} if given["world_size"] is None else given
        self._cursors: Mapping[str, SourceCursor] = {}
        self._origin = 0
        """The sampler's step at which the plan starts."""
        with _as_sampler_error():
            self._settings = validate(settings, given, Origin(type(self).__name__))
            ranks = self._settings.world_size
            if not 0 <= operator.index(rank) < ranks:
                raise ConfigError(f"`rank` is from 0 to {ranks - 1}, counted over all nodes, not {rank}.")
            sources = self._settings.sources(self._published, {})
            self._expect_a_row_for_each_rank(sources)
            self._plan = self._make_plan(sources)
        self._view_digest = dataset.view.published.digest()
        self._stop: int | None = None
        self.seek(0)

    @property
    def _published(self) -> Dataset:
        """The dataset that plans are made of. No row is ever served from it."""
        return with_view(self.dataset, self.dataset.view.published)

    def _expect_a_row_for_each_rank(self, sources: Sources) -> None:
        if self.dataset.taken_down:
            left = sum(np.count_nonzero(self.dataset.view.renumbered(each.rows) >= 0) for each in sources.rows.values())
            if left < self._settings.world_size:
                raise ConfigError(
                    f"Takedowns have left {left} rows to sample in {self.dataset!r}, which is too few for "
                    f"{self._settings.world_size} ranks. Use fewer ranks, or another release."
                )

    @abstractmethod
    def _make_plan(self, sources: Sources) -> PlanT:
        """Return a plan. It must take the weights from `sources`, since they may be those of a saved state."""

    @abstractmethod
    def _share(self, epoch: int, step: int, rank: int) -> Share:
        """Return a rank's share of a step of `_plan`, which `load_state_dict` may replace."""

    @abstractmethod
    def _dealt(self, blocks: Share) -> list[Share]:
        """Divide among the ranks what is left of several steps. None of `blocks` is empty."""

    @abstractmethod
    def _indices(self, share: Share) -> StepT:
        """Return a share as it is yielded."""

    @abstractmethod
    def _rows_of(self, indices: StepT) -> Iterable[int]: ...

    @abstractmethod
    def batch_reader(self) -> Callable[[StepT], dict[str, Any]]:
        """Internal: return a picklable function that makes a step's batch, for a loader's workers."""

    @property
    def _may_have_gaps(self) -> bool:
        return bool(self.dataset.taken_down)

    def _renumbered(self, planned: Numbers) -> Numbers:
        """Turn a plan's rows into numbers in the dataset. A row that is not served gets -1."""
        return self.dataset.view.renumbered(planned)

    def __len__(self) -> int:
        """Count the steps in a whole epoch. A takedown does not change the number.

        If a takedown leaves a step fewer rows than there are ranks, its rows join the next step or, at the epoch's end,
        the one before. Every rank then gets one batch fewer, which is larger than usual and may exceed a budget.
        """
        # Lightning's wrapper asks for this first. Its teardown would bury an error that came from iterating.
        distributed.expect_own_division(type(self).__name__, depth=3)
        return self._plan.steps

    @property
    def step(self) -> int:
        """The number of the next step, counted from the start of epoch 0."""
        return self._step

    @property
    def epoch(self) -> int:
        """The epoch of the next step, counted from 0."""
        return self._step // len(self)

    @property
    def is_reweighted(self) -> bool:
        """Whether the weights have changed since the run began, by `load_state_dict` with `reweight`."""
        return bool(self._cursors)

    def indices(self, step: int) -> StepT:
        """Return what this rank would be given first after `seek(step)`, without moving the sampler.

        Args:
            step: The step's number, counted from the start of epoch 0.
        """
        rest = range(non_negative(step), (step // len(self) + 1) * len(self))
        return self._indices(next((share for _, share in self._shares(rest)), []))

    def _shares(self, steps: range) -> Iterator[tuple[int, Share]]:
        """Yield pairs of a count of steps and this rank's share of them. The count is 1 unless steps were joined."""
        if steps and steps[0] < self._origin:
            raise SamplerError(
                f"The weights changed at step {self._origin}. For step {steps[0]}, load an earlier state."
            )
        places = (divmod(step - self._origin, len(self)) for step in steps)
        if not self._may_have_gaps:
            yield from ((1, self._share(*place, self._rank)) for place in places)
            return
        ranks = range(self._settings.world_size)
        planned = ([self._share(*place, rank) for rank in ranks] for place in places)
        for run in gaps.runs(gaps.thinned(shares, self._renumbered) for shares in planned):
            filled = [step.shares for step in run if step.rows] or [run[-1].shares]
            if len(filled) == 1:
                (shares,) = filled
            else:
                shares = self._dealt([block for step in filled for share in step for block in share if block])
            if any(step.has_gaps for step in run):
                gaps.fill_empty_shares(shares)
            yield len(run), shares[self._rank]

    def __iter__(self) -> Iterator[StepT]:
        """Yield this rank's share of each step that is left in the epoch. The next loop is the next epoch."""
        return self.through(iter)

    def through(self, load: Callable[[Iterator[StepT]], Iterable[T]]) -> Iterator[T]:
        """Internal: iterate by way of `load`, which turns each list into a batch, in order, and may work ahead.

        The sampler's step counts the batches that have come out, and not those that `load` has asked for.
        """
        return (batch for batch in self.each_step(load) if batch is not None)

    def each_step(self, load: Callable[[Iterator[StepT]], Iterable[T]]) -> Iterator[T | None]:
        """Internal: iterate as `through` does, but once a step. Steps that were joined give None, then their batch."""
        distributed.expect_own_division(type(self).__name__)
        if self._assumes_one_process:
            distributed.expect_one_process(type(self).__name__)
        steps = range(self._step, self._stop or (self.epoch + 1) * len(self))
        self._stop, self._restored = None, False
        counts = deque[int]()

        def lists() -> Iterator[StepT]:
            for count, share in self._shares(steps):
                counts.append(count)
                yield self._indices(share)

        for batch in load(self._prefetching(lists())):
            count = counts.popleft()
            yield from repeat(None, count - 1)
            self._step += count
            yield batch
        if self._step == steps.start and not counts:  # The rest of the epoch has no row for some rank.
            yield from repeat(None, len(steps))
            self._step += len(steps)

    def pieces(self, steps: range, count: int, own: range) -> Iterator[StepT]:
        """Internal: cut each of `steps` into `count` pieces, and yield the `own` ones.

        This is for a trainer that divides whole steps itself. The sampler stays where it is. No steps are joined, so a
        piece may be empty.
        """

        def each_piece() -> Iterator[StepT]:
            for step in steps:
                planned = self._share(*divmod(step - self._origin, len(self)), self._rank)
                whole = self._indices(gaps.thinned([planned], self._renumbered).shares[0])
                for number in own:
                    yield cast(StepT, whole[len(whole) * number // count : len(whole) * (number + 1) // count])

        return self._prefetching(each_piece())

    def _prefetching(self, batches: Iterator[StepT]) -> Iterator[StepT]:
        view = self.dataset.view
        ahead = deque(islice(batches, _PREFETCH_STEPS if view.stored.files.cache else 1))
        while ahead:
            view.prefetch(chain.from_iterable(map(self._rows_of, ahead)))
            yield ahead.popleft()
            ahead.extend(islice(batches, 1))

    def seek(self, step: int) -> None:
        """Make `step` the next step, without reading the rows before it.

        Args:
            step: The step's number, counted from the start of epoch 0. After a change of weights, the steps before the
                change cannot be reached.
        """
        self._step, self._restored = non_negative(step), False
        self._stop = None

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, unless a state from within that epoch has just been loaded.

        Trainers call this before each epoch. A loop of your own need not.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        start = non_negative(epoch) * len(self)
        if not (self._restored and start <= self._step <= start + len(self)):
            self.seek(start)
        self._stop = start + len(self)

    def state_dict(self) -> dict[str, Any]:
        """Return the release, the settings and the position, as plain values that are equal on every rank."""
        state = {**self._identity(), "epoch": self.epoch, "step": self._step % len(self)}
        if self._cursors:
            state["reweighted"] = dump_reweighting(*divmod(self._step - self._origin, len(self)), self._cursors)
        return state

    def load_state_dict(self, state: Mapping[str, Any], *, reweight: bool = False) -> None:
        """Resume at the next step of a saved state. That costs the same at any step.

        The world size may have changed, except under a budget. Rows may have been taken down since: each step then has
        the rows that it would have had, less those that went.

        Args:
            state: What `state_dict` returned, on any rank.
            reweight: Whether `weights`, `weight_by` and `temperature` may differ from the state's. The new shares hold
                from the next step, and each source goes on from where it stood, even one that had a weight of 0 for a
                while. Both runs must be mixtures by the same field, so start with `temperature=1` if the weights may
                change later. They may change any number of times, and later states resume without `reweight`. The
                length of an epoch may change with them.

        Raises:
            PrepError: If the state is of another release, split, view or settings, or of packed rows that now have
                other lengths. The message names the difference. The error is also a `ValueError`.

        Example:
            from prep_assets.loading import BatchSampler, open_dataset

            ds = open_dataset("store", "music")
            sampler = BatchSampler(ds, global_batch_size=64, rank=0, world_size=8)
            next(iter(sampler))

            resumed = BatchSampler(ds, global_batch_size=64, rank=0, world_size=2)
            resumed.load_state_dict(sampler.state_dict())
            assert resumed.step == 1
        """
        with _as_sampler_error():
            weighting = check_state(state, self._identity(), type(self).__name__, reweight=reweight)
            epoch, step, cursors = load_position(state)
            if weighting:
                earlier = self._make_plan(self._settings.model_copy(update=weighting).sources(self._published, cursors))
                self._restore(earlier, state)
                epoch, step = divmod(epoch * earlier.steps + min(step, earlier.steps), earlier.steps)
                epoch, step, cursors = 0, 0, earlier.cursors(epoch, step)
            is_new = cursors or self._cursors
            plan = self._make_plan(self._settings.sources(self._published, cursors)) if is_new else self._plan
            if not weighting:
                self._restore(plan, state)
            self._plan, self._cursors = plan, cursors
        self.seek(state["epoch"] * len(self) + min(state["step"], len(self)))
        self._origin, self._restored = self._step - (epoch * len(self) + min(step, len(self))), True

    def _restore(self, plan: PlanT, state: Mapping[str, Any]) -> None:
        """Give the plan that a state was saved under whatever the subclass added to that state."""

    def _identity(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset.name,
            "release": self.dataset.release,
            "contents": self.dataset.contents_hash,
            "split": self.dataset.split,
            "view": self._view_digest,
            "settings": {"order_version": _ORDER_VERSION, **self._settings.order_settings()},
        }


@contextmanager
def _as_sampler_error() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise SamplerError(*error.args) from None


def non_negative(number: int) -> int:
    if operator.index(number) < 0:
        raise SamplerError(f"Steps and epochs count from 0, so there is no {number}.")
    return operator.index(number)

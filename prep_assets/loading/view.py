"""Which rows of a split a dataset has, and what samplers may know of them without reading any."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from prep_assets.config.conditions import Condition
from prep_assets.loading.stored import StoredSplit
from prep_assets.store.hashing import digest

ViewStep = tuple[str, Condition] | slice


class Index(int):
    """A row number that also carries an epoch. It is an `int`, so it goes wherever a row number does.

    Samplers yield these, so that a loader's workers know the epoch. Random crops and contexts therefore differ between
    epochs, and are the same after a resume. A plain integer means epoch 0.

    Args:
        row: The row's number in its dataset.
        epoch: Decides what is random in the row, such as its crop or its context.

    Attributes:
        epoch: As given.

    Example:
        from prep_assets.loading import Index, open_dataset

        ds = open_dataset("store", "music")
        as_in_epoch_3 = ds[Index(0, epoch=3)]
    """

    epoch: int

    def __new__(cls, row: int, epoch: int = 0) -> Self:
        index = super().__new__(cls, row)
        index.epoch = epoch
        return index


class BudgetedIndex(Index):
    """A row of a batch that was made to fit a budget, and so must be padded to its longest row and no further."""


class View:
    """All rows of a split as it was published, or those that some filters and slices leave, numbered from 0."""

    def __init__(
        self, stored: StoredSplit, selected: NDArray[np.int64] | None = None, steps: Sequence[ViewStep] = ()
    ) -> None:
        self.stored = stored
        self.selected = selected
        """Each row's number in the split. None stands for all rows."""
        self.steps = steps
        """The conditions and slices that made this view, in order."""
        self.count = len(stored if selected is None else selected)

    @property
    def published(self) -> "View":
        """The same view with the rows that were taken down. Samplers plan by it."""
        return self

    def renumbered(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Turn numbers in `published` into numbers in this view. A row that was taken down gets -1."""
        return rows

    def without(self, taken_down: NDArray[np.int64]) -> "View":
        """Leave out these rows of the split, from this view and from all that are made of it."""
        if self.selected is None:
            places = taken_down
        else:
            places = np.flatnonzero(np.isin(self.selected, taken_down)) if len(taken_down) else taken_down
        return _ThinnedView(self, taken_down, places) if len(places) else self

    def where(self, conditions: Sequence[tuple[str, Condition]]) -> tuple["View", list[str]]:
        """Return a narrower view, and a warning for each condition that names a field or a value that no row has."""
        if not conditions:
            return self, []

        from prep_assets.loading.fields import passing

        steps = [*self.steps, *conditions]
        selected, messages = passing(self.stored, [step for step in steps if not isinstance(step, slice)])
        if self.selected is not None and any(isinstance(step, slice) for step in self.steps):
            selected = self.selected[np.isin(self.selected, selected)]
        return View(self.stored, selected, steps), [message for message in messages[-len(conditions) :] if message]

    def sliced(self, rows: slice) -> "View":
        places = np.arange(*rows.indices(self.count), dtype=np.int64)
        return View(self.stored, self.in_split(places), [*self.steps, rows])

    def after(self, steps: Iterable[ViewStep]) -> "View":
        """Apply the conditions and slices of another view. Conditions in a row share one pass over the split."""
        view, conditions = self, list[tuple[str, Condition]]()
        for step in steps:
            if isinstance(step, slice):
                view, conditions = view.where(conditions)[0].sliced(step), []
            else:
                conditions.append(step)
        return view.where(conditions)[0]

    def digest(self) -> str:
        """Hash which rows the view has, in their order."""
        return digest(b"all" if self.selected is None else self.selected.astype("<i8", copy=False).data)

    def in_split(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Turn numbers in this view into numbers in the split."""
        return rows if self.selected is None else self.selected[rows]

    def select(self, values: NDArray[Any]) -> NDArray[Any]:
        """Keep this view's entries of an array that has one for each row of the split."""
        return values if self.selected is None else values[self.selected]

    def numbers(self, column: str) -> NDArray[Any]:
        """Return a numeric column of the index that has no nulls."""
        return self.select(self.stored.numbers(column))

    def frames(self, dtype: type[np.number[Any]] = np.int64) -> NDArray[Any]:
        """Return each row's length along its first array."""
        frames: NDArray[Any] = np.subtract(self.numbers("stop"), self.numbers("start"), dtype=dtype)
        return frames

    def seconds(self) -> NDArray[np.float64] | None:
        """Return each row's duration, or None if the split's rows have none."""
        return None if self.stored.column("duration_s").null_count else self.numbers("duration_s")

    def codes(self, field: str) -> tuple[list[str], NDArray[np.int32]]:
        """Return the split's values of a field, as text, and each row's place among them."""
        from prep_assets.loading.fields import codes_of

        return codes_of(self.stored, field, self.selected)

    def stored_order(self) -> NDArray[np.intp]:
        """Order the rows so that reading them opens each shard once."""
        return np.lexsort((self.numbers("row"), self.numbers("shard")))

    def prefetch(self, rows: Iterable[int], *, arrays: bool = True) -> None:
        """Start fetching the shards of these rows, in this order. Without `arrays`, fetch their metadata alone."""
        if self.stored.files.cache:
            numbers = self.stored.numbers("shard")[self.in_split(np.fromiter(rows, np.int64))]
            shards = (self.stored.shards[number] for number in dict.fromkeys(numbers.tolist()))
            self.stored.files.prefetch(file for shard in shards for file in (shard.files if arrays else [shard.rows]))


class _ThinnedView(View):
    """A view less the rows that were taken down. The others are numbered from 0, in their order.

    Filters and slices apply to the rows as published. So a takedown moves no row from one slice into another, and a
    sampler's state of a slice still fits it.
    """

    def __init__(self, published: View, taken_down: NDArray[np.int64], places: NDArray[np.int64]) -> None:
        def remaining() -> list[bytes]:
            return [np.delete(published.in_split(np.arange(published.count)), places).tobytes()]

        key = f"remaining {published.digest()} {digest(places.data)}"
        selected = np.frombuffer(published.stored.derived(key, remaining, is_costly=False), np.int64)
        super().__init__(published.stored, selected, published.steps)
        self._published, self._taken_down = published, taken_down
        self._places = places
        """The ascending numbers in `published` of the rows that are left out."""

    @property
    def published(self) -> View:
        return self._published

    def renumbered(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        before = self._places.searchsorted(rows)
        return np.where(self._places.take(before, mode="clip") == rows, -1, rows - before)

    def where(self, conditions: Sequence[tuple[str, Condition]]) -> tuple[View, list[str]]:
        view, messages = self._published.where(conditions)
        return view.without(self._taken_down), messages

    def sliced(self, rows: slice) -> View:
        return self._published.sliced(rows).without(self._taken_down)

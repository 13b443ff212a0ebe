"""A split of a release, opened for training."""

import copy
import inspect
import operator
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets import tables
from prep_assets.errors import ConfigError, suggest
from prep_assets.filters import Condition
from prep_assets.format import Release
from prep_assets.kinds import kind_named
from prep_assets.kinds.base import Reader
from prep_assets.loading.cache import DEFAULT_SIZE, Cache
from prep_assets.loading.stored import StoredSplit
from prep_assets.storage import Locator
from prep_assets.store import Store

if TYPE_CHECKING:
    import pandas as pd

_DESCRIBING = ("uid", "segment", "dataset", "duration_s", "lang", "tags", "quality")


class Index(int):
    """A row number that carries its epoch to a loader's workers. A plain integer means epoch 0."""

    epoch: int

    def __new__(cls, row: int, epoch: int = 0) -> Self:
        index = super().__new__(cls, row)
        index.epoch = epoch
        return index


class Dataset:
    """The rows of one split of one release, or a filtered view of them. Made by `open_dataset`.

    It pickles as a reference to that release, and may be shared with threads and with forked processes.
    """

    def __init__(
        self,
        store: Store,
        release: Release,
        split: str | None,
        cache: Cache | None,
        options: dict[str, Any],
    ) -> None:
        contents = store.contents(release)
        kind = kind_named(contents.kind)
        if split is None:
            split = next((name for name in (kind.training_split, "tr", "train") if name in contents.splits), None)
            split = split or (next(iter(contents.splits)) if len(contents.splits) == 1 else kind.training_split)
        if split not in contents.splits:
            raise ConfigError(f"{release.dataset!r} has no split {split!r}. {suggest(split, contents.splits)}")
        self.name, self.release, self.split, self.splits = release.dataset, release.number, split, [*contents.splits]
        self.kind, self.layout = contents.kind, contents.layout
        self._store, self._release, self._cache, self._options = store, release, cache, options
        self._shards, self._reader = contents.shards, _reader(kind.reader, contents.layout, options)
        self._stored = StoredSplit(store, contents, split, cache=cache)
        self._conditions: list[tuple[str, Condition]] = []
        self._chosen: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self._stored if self._chosen is None else self._chosen)

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        """One example, unpadded. Its arrays may be read-only views of the shard."""
        return self._reader.item(self._stored, self._row(index), getattr(index, "epoch", 0))

    def meta(self, index: SupportsIndex) -> dict[str, Any]:
        return self._stored.meta(self._row(index))

    def batch(self, indices: Iterable[SupportsIndex]) -> dict[str, Any]:
        """Examples in the order given, padded and stacked into new arrays."""
        if not (given := list(indices)):
            raise ConfigError("A batch needs at least one row.")
        rows = list(map(operator.index, given))
        if self._chosen is not None or min(rows) < 0 or max(rows) >= len(self):
            rows = list(map(self._row, rows))
        epochs = [getattr(index, "epoch", 0) for index in given]
        return self._reader.batch(self._stored, list(zip(rows, epochs, strict=True)))

    def filter(self, **conditions: Any) -> Self:
        """A view of the rows that meet every condition, numbered from 0. It shares this one's index and shards.

        `duration` and `quality` take (lowest, highest). `dataset`, `language`, `tags` and the index's other columns
        take a value or a list of values. Each also takes a dict, written as in a dataset's `where`.
        """
        from prep_assets.loading.views import conditions_of

        return self._where(conditions_of(conditions, self._stored.column_names))

    def to_pandas(self, *, meta: bool = True) -> "pd.DataFrame":
        """A line for each row. `meta=False` gives the index's columns alone, and so opens no shard."""
        import pandas as pd

        frame = pa.table({name: self._stored.column(name) for name in _DESCRIBING})
        frame = (frame if self._chosen is None else frame.take(self._chosen)).to_pandas()
        shards = self._numbers("shard")
        for name in ("bundle", "part"):
            frame[name] = np.array([getattr(shard, name) for shard in self._shards], object)[shards]
        if not meta:
            return frame
        as_stored = np.lexsort((self._numbers("row"), shards))
        decoded = pd.DataFrame([self.meta(index) for index in as_stored], index=as_stored)
        return frame.join(decoded.drop(columns=frame.columns, errors="ignore"))

    def __repr__(self) -> str:
        where = "".join(f", {field}: {condition}" for field, condition in self._conditions)
        return f"<Dataset {self.name!r}, release {self.release}, split {self.split!r}{where}: {len(self):,} rows>"

    def __reduce__(self) -> tuple[Any, ...]:
        cache = self._cache and (self._cache.folder, self._cache.size)
        return _reopen, (self._store, self._release, self.split, cache, self._options, self._conditions)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _row(self, index: SupportsIndex) -> int:
        row, count = operator.index(index), len(self)
        if not -count <= row < count:
            raise IndexError(f"There is no row {row} in {self!r}.")
        return row % count if self._chosen is None else int(self._chosen[row])

    def _where(self, conditions: list[tuple[str, Condition]]) -> Self:
        view = copy.copy(self)
        view._conditions = [*self._conditions, *conditions]
        for field, condition in conditions:
            passed = condition.passes(field, self._stored.column(field))
            view._chosen = np.flatnonzero(passed) if view._chosen is None else view._chosen[passed[view._chosen]]
        return view

    # What samplers see

    def _numbers(self, column: str) -> NDArray[Any]:
        return self._viewed(self._stored.numbers(column))

    def _viewed(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self._chosen is None else values[self._chosen]

    def _frames(self) -> NDArray[np.int64]:
        frames: NDArray[np.int64] = self._numbers("stop") - self._numbers("start")
        return frames

    def _seconds(self) -> NDArray[np.float64]:
        if self._stored.column("duration_s").null_count:
            raise ConfigError(f"The rows of {self.name!r} have no duration. Use `max_frames`.")
        return self._numbers("duration_s")

    def _sources(self) -> tuple[list[str], NDArray[Any]]:
        """The split's dataset names, and each row's place among them."""
        coded = self._stored.column("dataset").combine_chunks().dictionary_encode()
        return coded.dictionary.to_pylist(), self._viewed(tables.numbers(coded.indices))

    def _prefetch(self, indices: Iterable[int]) -> None:
        """Start fetching the shards of these rows, in this order."""
        if self._cache:
            shards = self._stored.numbers("shard")[[self._row(index) for index in indices]]
            self._cache.prefetch(file for shard in dict.fromkeys(shards.tolist()) for file in self._shards[shard].files)


def open_dataset(
    store: str | os.PathLike[str],
    name: str,
    split: str | None = None,
    *,
    release: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: float = DEFAULT_SIZE,
    **options: Any,
) -> Dataset:
    """Open a split, by default the training split, of a dataset's newest release or of `release`.

    Shards from S3 are kept in `cache_dir`, up to `cache_size` bytes. Other keywords are the kind's read options.
    """
    opened = Store(Locator()(store))
    cache = Cache(opened.root, cache_dir, cache_size) if opened.root.remote else None
    return Dataset(opened, opened.release(name, release), split, cache, options)


def _reopen(
    store: Store,
    release: Release,
    split: str,
    cache: tuple[str, int] | None,
    options: dict[str, Any],
    conditions: list[tuple[str, Condition]],
) -> Dataset:
    return Dataset(store, release, split, Cache(store.root, *cache) if cache else None, options)._where(conditions)


def _reader(reader: type[Reader], layout: dict[str, Any], options: dict[str, Any]) -> Reader:
    parameters = inspect.signature(reader).parameters.values()
    known = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    if not any(each.kind is each.VAR_KEYWORD for each in parameters) and (unknown := options.keys() - known):
        choices = [*known, "split", "release", "cache_dir", "cache_size"]
        raise ConfigError(f"There is no read option {min(unknown)!r}. {suggest(min(unknown), choices)}")
    return reader(layout, **options)

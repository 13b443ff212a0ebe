"""A split of a release, opened for training."""

import copy
import inspect
import operator
import os
import pickle
import warnings
from collections.abc import Iterable, Mapping, Sequence
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, TypeVar, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.codecs.lookup import Playback
from prep_assets.errors import ConfigError, MissingError, suggest
from prep_assets.kinds import kind_named
from prep_assets.kinds.reading import Reader, Sound
from prep_assets.kinds.tokens.decoding import Decoder
from prep_assets.kinds.tokens.reader import TokensReader
from prep_assets.loading.access import open_release
from prep_assets.loading.cache import DEFAULT_SIZE, ReaderCache
from prep_assets.loading.generation import Generation
from prep_assets.loading.stored import StoredSplit
from prep_assets.loading.view import BudgetedIndex, View, ViewStep
from prep_assets.store import Store
from prep_assets.store.format import Release
from prep_assets.store.taken_down import taken_down_rows

if TYPE_CHECKING:
    import pandas as pd

DatasetT = TypeVar("DatasetT", bound="Dataset")
Places = Mapping[int, NDArray[np.int64]]
"""By shard, some of its rows."""

_OWN_OPTIONS = ("provenance", "allow_taken_down")


def open_dataset(
    store: str | os.PathLike[str],
    name: str,
    split: str | None = None,
    *,
    release: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_size: float = DEFAULT_SIZE,
    s3: Mapping[str, Any] | None = None,
    provenance: bool = False,
    allow_taken_down: bool = False,
    **options: Any,
) -> "Dataset":
    """Open one split of a dataset for reading.

    Args:
        store: The store's folder, or its `s3://` URL.
        name: The dataset.
        split: By default the training split.
        release: A release's number. By default the newest.
        cache_dir: Where shards from S3, and a large split's unpacked index and metadata, are kept.
        cache_size: The most bytes that `cache_dir` may hold.
        s3: The keys that `s3` takes for a store in `prep.yaml`, such as `{"anonymous": True}`.
        provenance: Whether each batch also gets `rows`, `uids` and `datasets`.
        allow_taken_down: Give the release as it is stored. By default, rows that have been taken down since it was
            published are left out, with a warning.
        **options: The kind's read options. `TokensReader` lists those of `tokens` and `audio`.

    Example:
        ds = open_dataset("store", "music", split="val", delays=True)
        batch = ds.batch([3, 1, 4])
    """
    opened, chosen = open_release(store, name, release, s3)
    options |= {"provenance": provenance, "allow_taken_down": allow_taken_down}
    return _opened(opened, chosen, split, ReaderCache(cache_dir, cache_size), options)


def _opened(
    store: Store, release: Release, split: str | None, cache: ReaderCache, options: dict[str, Any]
) -> "Dataset":
    dataset = Dataset(store, release, split, cache, options)
    if dataset.taken_down:
        warnings.warn(
            f"Release {release.number} of {dataset.name!r}, split {dataset.split!r}: {dataset.taken_down:,} of its "
            f"{dataset.view.published.count:,} rows were taken down, and are left out. `allow_taken_down=True` gives "
            "the release as stored.",
            stacklevel=3,
        )
    return dataset


class Dataset(Generation):
    """The rows of one split of one release, or a filtered view of them. Made by `open_dataset`.

    It pickles as a reference to that release, and may be shared with threads and with forked processes.

    Rows that had been taken down when it was opened are not in it, and the others are numbered from 0. Those numbers
    hold for as long as it lives, and in its pickles.

    Attributes:
        name, release, split: What was opened. `splits` names all the splits of the release.
        kind, layout: The kind of the rows, and what it tells readers, such as the rate and the pad tokens.
        contents_hash: Tells this release's rows from those of any other.
        read_options: As given to `open_dataset`.
        view, reader: For samplers: which rows the dataset has, and how the kind reads them. Their members may change.
    """

    def __init__(
        self,
        store: Store,
        release: Release,
        split: str | None,
        cache: ReaderCache,
        options: dict[str, Any],
        taken_down: Places | None = None,
        left_out: NDArray[np.int64] | None = None,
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
        self.contents_hash, self.read_options = release.contents.hash, options
        self._store, self._release, self._cache_settings = store, release, (cache.folder, cache.size)
        self.reader = _open_reader(kind.reader, contents.layout, kind.read_defaults | options)
        if taken_down is None:
            taken_down = {} if options["allow_taken_down"] else taken_down_rows(store, release, contents)
        self._stored = StoredSplit(store.for_release(release), contents, split, cache=cache, taken_down=taken_down)
        self._taken_down = taken_down
        self._left_out = self._stored.taken_down if left_out is None else left_out
        self._refused = frozenset(np.setdiff1d(self._stored.taken_down, self._left_out).tolist())
        """The rows that were taken down after this was pickled. Leaving them out would renumber the others."""
        self.reader.prepare(self._stored)
        self.view = View(self._stored).without(self._left_out)
        self._playbacks: dict[str | None, Playback] = {}

    def __len__(self) -> int:
        return self.view.count

    @property
    def taken_down(self) -> int:
        """How many more rows this would have with `allow_taken_down`."""
        return self.view.published.count - len(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: SupportsIndex | slice) -> dict[str, Any] | Self:
        """Return one example, unpadded, whose arrays may be read-only views of the shard.

        A slice gives a view. Its bounds count the rows as published, so it keeps its rows less any taken down.
        """
        if isinstance(index, slice):
            return with_view(self, self.view.sliced(index))
        return self.reader.item(self._stored, self._row(index), getattr(index, "epoch", 0))

    def meta(self, index: SupportsIndex) -> dict[str, Any]:
        """Return what is known of one row, such as its `id`, its times and its text."""
        return self._stored.meta(self._row(index))

    def audio(self, index: SupportsIndex, *, codec: str | os.PathLike[str] | None = None) -> Sound:
        """Return a row's samples and their rate. Tokens are decoded by the release's codec, at its revision.

        The samples have the shape (frames,), or (frames, 2) if the codec has `channels: 2`.

        Args:
            index: The row.
            codec: Where the codec is now, if not on the hub or at its recorded path from the working folder.
        """
        return self.reader.audio(self._stored, self._row(index), self._playback(codec))

    def decode(self, tokens: Any, *, codec: str | os.PathLike[str] | None = None) -> Sound:
        """Return the samples and the rate of any tokens of the release's codec, such as those that a model generated.

        Args:
            tokens: An array or a tensor of (frames, codebooks), without delays, padding or an end frame.
            codec: As for `audio`.

        Example:
            samples, rate = ds.decode(ds.unflatten(ids))
        """
        if not isinstance(self.reader, TokensReader):
            raise ConfigError(f"Only `tokens` and `audio` have a codec, and {self.name!r} is {self.kind}.")
        return Decoder(self.layout, self._playback(codec)).tokens(tokens)

    def batch(self, indices: Iterable[SupportsIndex]) -> dict[str, Any]:
        """Return examples in the order given, padded and stacked into new arrays.

        Args:
            indices: Row numbers, such as those that a `BatchSampler` yields.
        """
        given = list(indices)
        if not given:
            raise ConfigError("A batch needs at least one row.")
        rows = list(map(operator.index, given))
        if self.view.selected is not None or self._refused or min(rows) < 0 or max(rows) >= len(self):
            rows = list(map(self._row, rows))
        epochs = [getattr(index, "epoch", 0) for index in given]
        reader = self.reader.padding_to_longest() if isinstance(given[0], BudgetedIndex) else self.reader
        batch = reader.batch(self._stored, list(zip(rows, epochs, strict=True)))
        return batch | self._provenance(given)

    def pack(self, blocks: Iterable[Iterable[SupportsIndex]], block_size: int) -> dict[str, Any]:
        """Return a batch in which each block's rows lie end to end, padded to `block_size`. See `BlockSampler`.

        A row that is too long for a block loses the end of its context, and is refused if that is not enough. Only a
        song is cut further. With `audio_offset`, the blocks are joined into one sequence of ids.

        Args:
            blocks: Lists of row numbers, such as `[[3, 1], [4]]`.
            block_size: The positions in each block.
        """
        given = list(blocks)
        if not given or not all(isinstance(block, Iterable) for block in given):
            raise ConfigError("`pack` takes one or more blocks, each a list of rows, such as [[3, 1], [4]].")
        given = list(map(list, given))
        picks = [[(self._row(index), getattr(index, "epoch", 0)) for index in block] for block in given]
        batch = packing_reader(self).pack(self._stored, picks, operator.index(block_size))
        return batch | self._provenance(index for block in given for index in block)

    def filter(self, **conditions: Any) -> Self:
        """Return a view of the rows that meet every condition, numbered from 0. It shares this one's index and shards.

        Args:
            **conditions: Any fields of a dataset's `where`, and `bundle` and `part`. Each takes a value, a list of
                values or a dict, written as in `where`. A number also takes the tuple (lowest, highest). A value that
                no row has gets a warning.

        Example:
            ds.filter(speaker="anna", language=["en", "de"], duration=(2, None))
        """
        from prep_assets.loading.fields import conditions_of

        view, doubts = self.view.where(conditions_of(conditions, self._stored.index.schema))
        for doubt in doubts:
            warnings.warn(f"{self.name!r}, split {self.split!r}: {doubt}", stacklevel=2)
        return with_view(self, view)

    @property
    def without_context(self) -> int:
        """How many of these rows should get a `context` and have no relative in the split to draw it from."""
        return int(np.count_nonzero(lacks_context(self)))

    def to_arrow(self, *, meta: bool = True) -> pa.Table:
        """Return a table with a line for each row.

        Args:
            meta: Whether each key of the metadata gets a column. Without, no shard is opened, which is far quicker.
        """
        from prep_assets.loading.metadata_table import to_arrow

        return to_arrow(self.view, self.meta if meta else None)

    def to_pandas(self, *, meta: bool = True) -> "pd.DataFrame":
        """Return what `to_arrow` does, with the metadata's values as Python's own."""
        from prep_assets.loading.metadata_table import to_pandas

        return to_pandas(self.view, self.meta if meta else None)

    def __repr__(self) -> str:
        steps = "".join(
            f", {step}" if isinstance(step, slice) else f", {step[0]}: {step[1]}" for step in self.view.steps
        )
        lacking = self.without_context
        rows = f"{len(self):,} rows" + (f", {lacking:,} without context" if lacking else "")
        return f"<Dataset {self.name!r}, release {self.release}, split {self.split!r}{steps}: {rows}>"

    def __reduce__(self) -> tuple[Any, ...]:
        check_sendable(self.read_options)
        kind, cache = kind_named(self.kind), self._cache_settings
        # A worker that is being started serves what its parent does, as a forked one would. Any other pickle may be
        # loaded much later, and looks for takedowns again.
        taken_down = self._taken_down if get_spawning_popen() else None
        opened = (kind, self._store, self._release, self.split, cache, self.read_options)
        return _reopen, (*opened, self.view.steps, taken_down, self._left_out)

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def _playback(self, codec: str | os.PathLike[str] | None) -> Playback:
        model = None if codec is None else os.fspath(codec)
        return self._playbacks.setdefault(model, Playback(Path.cwd(), model=model))

    def _row(self, index: SupportsIndex) -> int:
        row, count = operator.index(index), self.view.count
        if not -count <= row < count:
            raise IndexError(f"There is no row {row} in {self!r}.")
        found = row % count if self.view.selected is None else int(self.view.selected[row])
        if found in self._refused:
            raise MissingError(
                f"Row {row} of {self!r} was taken down after the dataset was pickled. Call `open_dataset` again, "
                "which leaves it out."
            )
        return found

    def _provenance(self, indices: Iterable[SupportsIndex]) -> dict[str, Any]:
        """Return the rows' numbers in this view, and their uids and dataset names, if those were asked for."""
        if not self.read_options.get("provenance"):
            return {}
        numbers = [operator.index(index) % len(self) for index in indices]
        rows = list(map(self._row, numbers))
        uids, datasets = ([self._stored.cell(name, row) for row in rows] for name in ("uid", "dataset"))
        return {"rows": np.array(numbers, np.int64), "uids": uids, "datasets": datasets}


def with_view(dataset: DatasetT, view: View) -> DatasetT:
    """Return a dataset like `dataset` that has other rows of its split."""
    other = copy.copy(dataset)
    other.view = view
    return other


def reopened(dataset: Dataset, release: int) -> Dataset:
    """Open the same split of a release, with the same options, filters and slices, and today's takedowns."""
    store, cache = dataset._store, ReaderCache(*dataset._cache_settings)
    other = _opened(store, store.release(dataset.name, release), dataset.split, cache, dataset.read_options)
    return with_view(other, other.view.after(dataset.view.steps))


def lacks_context(dataset: Dataset) -> NDArray[np.bool_]:
    """Mark the rows that `without_context` counts."""
    contexts = dataset.reader.contexts if isinstance(dataset.reader, TokensReader) else None
    return dataset.view.select(contexts.lacking()) if contexts else np.zeros(len(dataset), bool)


def packing_reader(dataset: Dataset) -> TokensReader:
    """Return the dataset's reader, if it is of a kind whose rows can be packed."""
    if not isinstance(dataset.reader, TokensReader):
        raise ConfigError(f"Only rows of tokens can be packed, and {dataset.name!r} is {dataset.kind}. Use `batch`.")
    return dataset.reader


def _reopen(
    _kind: type,  # Unpickling it imports the kind's module, which a name in the store never does.
    store: Store,
    release: Release,
    split: str,
    cache: tuple[str, int],
    options: dict[str, Any],
    steps: Sequence[ViewStep],
    taken_down: Places | None,
    left_out: NDArray[np.int64],
) -> Dataset:
    dataset = Dataset(store, release, split, ReaderCache(*cache), options, taken_down, left_out)
    dataset.view = dataset.view.after(steps)
    return dataset


def _open_reader(reader: type[Reader], layout: dict[str, Any], options: dict[str, Any]) -> Reader:
    """Make a kind's reader with the read options, refusing any that it does not know."""
    options = {name: value for name, value in options.items() if name not in _OWN_OPTIONS}
    parameters = inspect.signature(reader).parameters.values()
    known = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    unknown = options.keys() - known
    if unknown and not any(each.kind is each.VAR_KEYWORD for each in parameters):
        choices = [*known, "split", "release", "cache_dir", "cache_size", "s3", *_OWN_OPTIONS]
        raise ConfigError(f"There is no read option {min(unknown)!r}. {suggest(min(unknown), choices)}")
    return reader(layout, **options)


def check_sendable(options: Mapping[str, Any]) -> None:
    """Refuse a function that does not pickle, but only while `multiprocessing` starts a process: cloudpickle copes."""
    if get_spawning_popen() is None:
        return
    for name, value in options.items():
        try:
            pickle.dumps(value)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ConfigError(
                f"The read option `{name}` cannot be pickled, so it cannot reach a process that starts by forkserver "
                f"or spawn ({error}). Define the function at the top level of a module, in place of a lambda or a "
                "nested function, and bind any arguments with `functools.partial`."
            ) from None

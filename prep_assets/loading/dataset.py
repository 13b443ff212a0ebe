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
RowsByShard = Mapping[int, NDArray[np.int64]]
"""For each shard's number, the numbers of some of its rows."""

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
    """Open one split of a dataset's release for reading. The store is never written.

    If rows have been taken down since the release was published, the dataset leaves them out and warns with their
    count. Takedowns are looked for only here, so restart a running job to apply one.

    Args:
        store: The store's folder, or its `s3://` URL.
        name: The dataset's name in `prep.yaml`.
        split: The split to read. By default, the training split, or the only split if there is just one.
        release: A release's number. By default, the newest. Give it to repeat a run, and pin that release so that `gc`
            keeps it. With a number, a reader on S3 needs only s3:GetObject.
        cache_dir: The folder for shards fetched from S3, and for a large split's unpacked index and metadata. All
            processes of a machine share it. Put it on a local disk, and never give two machines the same one. By
            default it is `~/.cache/prep-assets`, or `prep-assets` in `$XDG_CACHE_HOME`. If that is on a network file
            system, it is `prep-assets-<user id>` in the first local one of `$TMPDIR`, `/var/tmp` and `/tmp`.
        cache_size: The most bytes that `cache_dir` may hold, by default 20 GB. The files used longest ago go first.
            One unpacked file may take a quarter of it.
        s3: The store's profile or server, with the keys that `s3` has in `prep.yaml`, such as `{"anonymous": True}`.
        provenance: Whether each batch also gets `rows`, `uids` and `datasets`, with an entry for each row in order.
        allow_taken_down: Whether to give the release as stored, with the rows that were taken down since.
        **options: The read options of the dataset's kind. Those of `tokens` and `audio` follow; `stems` and `speakers`
            have their own.

    Keyword Args:
        pad_to: `"row"` pads each batch to the bundle's `row_frames`, and `"longest"` to its longest row. The default is
            `"row"` for `tokens`, and `"longest"` for `audio` and under a sampler's budget. A dataset of both kinds has
            the default of its first bundle.
        delays: How many frames to delay each codebook by. By default there are no delays. True is the codec's delays
            for `audio`, and otherwise 0 for the first stream, then 50, 55, 60 and so on. A batch gains `delayed` and
            `loss_mask`.
        tokenizer: A function from a row's text to its ids, such as a Hugging Face tokenizer. A batch gains `text` and
            `text_mask`. Define it at the top level of a module, so that it pickles for loader workers.
        prompt: In place of `tokenizer`, a function from all of a row's metadata to ids. For packing, it must give a row
            the same number of ids every time, on every rank.
        text_length: The length to which `batch` pads prompts, by default 2560. None pads to the longest. A song's
            longer prompt is cut. A longer transcript is refused, as is any longer prompt under `end_frame`.
        text_pad: The id that pads prompts, by default 60001.
        end_frame: Whether a frame of pad tokens follows each row, so that a model learns to stop. By default False. The
            frame is in `loss_mask`, which a batch then has without delays too, and not in `mask` or `lengths`. The
            model's heads need a class for the pad token.
        context: Gives each row a stretch of a related row of its split, as `context`, `context_lengths` and
            `context_mask`. `"parent"` draws from the uid that the row's `parent_id` names, in its own bundle or else in
            any. `"artist"` draws from another track with the same `artist`, or the same first one of a list.
            `"speaker"` draws from another utterance with the same `speaker`, which never overlaps the row in time. To
            use context for one task only, pass a dict: `{"cover": "parent"}`. A row with no related row gets no frames.
            A context is never delayed.
        context_frames: The most frames that a context takes. By default, `row_frames`.
        seed: Decides, with the epoch, which context is drawn. By default 0.
        audio_offset: Gives each row as one stream of ids for a causal language model: its prompt, its context if any, a
            start id, its frames, and an end id. Give the size of the text vocabulary, `len(tokenizer)`. The ids of each
            codebook follow the text's, and a prompt with an id from `audio_offset` up is refused. All streams must have
            one rate. It excludes `delays`, and `pad_to` and `text_length` do not apply.

    Raises:
        PrepError: If the store, dataset, release or split does not exist, or an option is unknown or wrong.

    Example:
        from prep_assets import open_dataset

        ds = open_dataset("store", "music", split="val", delays=True)
        batch = ds.batch([3, 1, 4])
        print(len(ds), batch["tokens"].shape, batch["delayed"].shape)
    """
    opened, chosen = open_release(store, name, release, s3)
    options |= {"provenance": provenance, "allow_taken_down": allow_taken_down}
    return _open_and_warn(opened, chosen, split, ReaderCache(cache_dir, cache_size), options)


def _open_and_warn(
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
    """The rows of one split of one release, or a view of some of them. Get one from `open_dataset`.

    `len(ds)` counts the rows, `ds[i]` reads one, and `ds[a:b]` is a view. A view holds only row numbers, and can be
    sampled, pickled and narrowed again.

    A dataset holds its index in arrays, decodes metadata on demand, and keeps no file descriptors. It pickles as a
    reference to its release, and is safe under threads, fork and spawn.

    Rows that had been taken down when it was opened are not in it, and the others are numbered from 0. Those numbers
    never change: a pickle that is loaded after a later takedown keeps them, and refuses to read the rows that went.

    Attributes:
        name: The dataset's name.
        release: The number of the release.
        split: The name of the split.
        splits: The names of all the release's splits.
        kind: The kind of the rows, such as `"tokens"`.
        layout: What the kind tells readers. For tokens it has `rate_hz`, `row_frames` and `pad_tokens`, among others.
        contents_hash: A hash that tells this release's rows from any other's.
        read_options: The read options that `open_dataset` was given.

    Example:
        from prep_assets import open_dataset

        ds = open_dataset("store", "music")
        tokens, meta = ds[0]["tokens"], ds.meta(0)
        print(len(ds), tokens.shape, meta["id"], ds[:10])
    """

    def __init__(
        self,
        store: Store,
        release: Release,
        split: str | None,
        cache: ReaderCache,
        options: dict[str, Any],
        taken_down: RowsByShard | None = None,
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
        """Internal, for samplers: how the kind reads the rows."""
        if taken_down is None:
            taken_down = {} if options["allow_taken_down"] else taken_down_rows(store, release, contents)
        self._stored = StoredSplit(store.for_release(release), contents, split, cache=cache, taken_down=taken_down)
        self._taken_down = taken_down
        """All the release's rows that had been taken down when this was opened, or unpickled."""
        self._left_out = self._stored.taken_down if left_out is None else left_out
        """The split's rows that had been taken down when this was first opened. They have no number here."""
        self._refused = frozenset(np.setdiff1d(self._stored.taken_down, self._left_out).tolist())
        """The rows that were taken down after this was pickled. Leaving them out would renumber the others."""
        self.reader.prepare(self._stored)
        self.view = View(self._stored).without(self._left_out)
        """Internal, for samplers: which rows of the split this dataset has."""
        self._playbacks: dict[str | None, Playback] = {}

    def __len__(self) -> int:
        """Count the rows, without those that were taken down."""
        return self.view.count

    @property
    def taken_down(self) -> int:
        """How many rows are left out because they were taken down. It is 0 with `allow_taken_down`."""
        return self.view.published.count - len(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: SupportsIndex | slice) -> dict[str, Any] | Self:
        """Return one row, unpadded, or the view of a slice.

        Args:
            index: A row number, which may be negative or an `Index`; or a slice. A slice's bounds count the rows as
                published, so a takedown only removes rows from it, and moves none from one slice into another.

        Returns:
            For a row, a dict whose keys depend on the kind, and whose arrays may be read-only views of the shard.
            Rows of `tokens` and `audio` have `tokens`, of (frames, codebooks), and `text` and `context` if those
            were asked for. With `audio_offset` they also have `input_ids`, `labels` and `attention_mask`. If the
            streams' rates differ, each stream is an array of its own, under its name, in place of `tokens`.
        """
        if isinstance(index, slice):
            return with_view(self, self.view.sliced(index))
        return self.reader.item(self._stored, self._row(index), getattr(index, "epoch", 0))

    def meta(self, index: SupportsIndex) -> dict[str, Any]:
        """Return a row's metadata, such as its `id`, its times, its text and its scores.

        Args:
            index: The row's number.
        """
        return self._stored.meta(self._row(index))

    def audio(self, index: SupportsIndex, *, codec: str | os.PathLike[str] | None = None) -> Sound:
        """Return the sound of a row. Tokens are decoded on the CPU, by the release's codec at its recorded revision.

        It serves rows of `audio`, of `speakers`, and of `tokens` that name their codec. A codec on the hub is
        downloaded if need be.

        Args:
            index: The row's number.
            codec: The codec's folder, if it is no longer at its recorded path from the working folder; or
                `module:Class` for a codec of your own that you have not imported. It must be the same model.

        Returns:
            The samples and their rate. The samples are float32, of (frames,), or of (frames, 2) for stereo.

        Example:
            from prep_assets import open_dataset

            samples, rate = open_dataset("store", "talks").audio(0)
        """
        return self.reader.audio(self._stored, self._row(index), self._playback(codec))

    def decode(self, tokens: Any, *, codec: str | os.PathLike[str] | None = None) -> Sound:
        """Return the sound of any tokens of the release's codec, such as generated ones. It runs on the CPU.

        Args:
            tokens: An array or a tensor of (frames, codebooks), without delays, padding or an end frame.
            codec: As for `audio`.

        Returns:
            The samples and their rate, as `audio` does.

        Example:
            from prep_assets import open_dataset

            ds = open_dataset("store", "talks")
            samples, rate = ds.decode(ds[0]["tokens"][:20])
        """
        if not isinstance(self.reader, TokensReader):
            raise ConfigError(f"Only `tokens` and `audio` have a codec, and {self.name!r} is {self.kind}.")
        return Decoder(self.layout, self._playback(codec)).tokens(tokens)

    def batch(self, indices: Iterable[SupportsIndex]) -> dict[str, Any]:
        """Read some rows in the order given, and pad and stack them into new arrays.

        Args:
            indices: One or more row numbers, such as a list that a `BatchSampler` yields.

        Returns:
            A dict whose keys depend on the kind. For `tokens` and `audio` it has `tokens`, of (rows, frames,
            codebooks), `lengths`, a `mask` that is true at data, and the keys that the read options add. With
            `audio_offset` it instead has `input_ids`, `labels` and `attention_mask`, each of (rows, the longest row).
            `labels` repeats the ids of a row's own frames and its end, and is -100 elsewhere.

        Raises:
            PrepError: If a prompt that may not be cut is longer than `text_length`.

        Example:
            from prep_assets import open_dataset

            batch = open_dataset("store", "music").batch([3, 1, 4])
            assert (batch["mask"].sum(axis=1) == batch["lengths"]).all()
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
        """Read a batch of blocks, in each of which several rows lie end to end. A `BlockSampler` chooses the rows.

        It serves `tokens` and `audio` whose streams have one rate. A row takes, in order: its prompt, its context if
        any, a frame of infer tokens, and its frames with their delays. `text_length` and `pad_to` do not apply.

        A song that is too long for a block loses the end of its prompt, then the end of its context, and only then
        its last frames. Speech, and any row under `end_frame` or `audio_offset`, loses only the end of its context.

        Args:
            blocks: One or more lists of row numbers, such as `[[3, 1], [4]]`.
            block_size: The positions in each block. With `audio_offset`, each id takes one.

        Returns:
            A dict of arrays. `tokens`, of (blocks, `block_size`, codebooks), has the frames, and pad tokens elsewhere.
            `loss_mask`, of the same shape, is true only at each row's own tokens and its end frame.

            Four arrays are of (blocks, `block_size`). `text` has the prompts, and `text_pad` elsewhere. `text_mask` is
            true at the prompts. `segment_ids` is 1, 2 and so on for a block's rows. `position_ids` counts from 0 in
            each row. Both of those are 0 at padding.

            For variable-length attention, `cu_seqlens` has the int32 bounds of the sequences in the flattened batch,
            and `max_seqlen` is the longest. A block's padding is a sequence of its own.

            With `audio_offset`, the blocks are instead joined into one sequence, for `model(**batch)`: `input_ids`,
            `labels` and `position_ids`, each of (1, blocks * `block_size`), and `use_cache=False`. If no block has a
            row, `num_items_in_batch=1` makes the loss 0. Do not add an `attention_mask` or turn the cache on, since
            either lets the rows see each other.

        Raises:
            PrepError: If a row that may not be cut does not fit a block. A `BlockSampler` leaves such rows out.

        Example:
            from prep_assets import open_dataset

            batch = open_dataset("store", "talks").pack([[0, 1], [2]], block_size=1024)
            assert batch["segment_ids"].max(axis=1).tolist() == [2, 1]
        """
        given = list(blocks)
        if not given or not all(isinstance(block, Iterable) for block in given):
            raise ConfigError("`pack` takes one or more blocks, each a list of rows, such as [[3, 1], [4]].")
        given = list(map(list, given))
        picks = [[(self._row(index), getattr(index, "epoch", 0)) for index in block] for block in given]
        batch = packing_reader(self).pack(self._stored, picks, operator.index(block_size))
        return batch | self._provenance(index for block in given for index in block)

    def filter(self, **conditions: Any) -> Self:
        """Return a view of the rows that meet every condition, numbered from 0. No row is copied.

        A field that is not in the index takes a pass over the metadata, whose result is cached for a large split.

        Args:
            **conditions: Any field that a dataset's `where` takes, and `bundle` and `part`. Give each a value, a list
                of values, a condition as a dict such as `{"none": ["live"]}` or, for a number, the tuple (lowest,
                highest), in which None is an open end. Pass a dotted name as `**{"audio_quality.score": (0.5, None)}`.
                A value that no row has gets a warning with the nearest one.

        Raises:
            PrepError: If no row has one of the fields.

        Example:
            from prep_assets import open_dataset

            ds = open_dataset("store", "music")
            english = ds.filter(language="en", duration=(30, None), tags=["rock", "pop"])
            print(len(english), "of", len(ds))
        """
        from prep_assets.loading.fields import conditions_of

        view, messages = self.view.where(conditions_of(conditions, self._stored.index.schema))
        for message in messages:
            warnings.warn(f"{self.name!r}, split {self.split!r}: {message}", stacklevel=2)
        return with_view(self, view)

    @property
    def without_context(self) -> int:
        """How many of these rows should get a `context`, and have no related row in the split to draw it from."""
        return int(np.count_nonzero(lacks_context(self)))

    def to_arrow(self, *, meta: bool = True) -> pa.Table:
        """Return an Arrow table with a line for each row: the index's columns, and the metadata.

        Args:
            meta: Whether each key of the metadata gets a column. A key whose values have no common type becomes text.
                False gives the index's columns alone, which opens no shard and is far quicker.

        Example:
            from prep_assets import open_dataset

            ds = open_dataset("store", "music")
            assert ds[:10].to_arrow()["id"][0].as_py() == ds.meta(0)["id"]
        """
        from prep_assets.loading.metadata_table import to_arrow

        return to_arrow(self.view, self.meta if meta else None)

    def to_pandas(self, *, meta: bool = True) -> "pd.DataFrame":
        """Return the table of `to_arrow` as a pandas `DataFrame`, in which metadata keeps its Python values.

        Args:
            meta: Whether each key of the metadata gets a column. False is far quicker.

        Example:
            from prep_assets import open_dataset

            frame = open_dataset("store", "music").to_pandas(meta=False)
            print(frame.groupby("dataset")["duration_s"].sum())
        """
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
    other = _open_and_warn(store, store.release(dataset.name, release), dataset.split, cache, dataset.read_options)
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
    taken_down: RowsByShard | None,
    left_out: NDArray[np.int64],
) -> Dataset:
    """Make a dataset from its pickle."""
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

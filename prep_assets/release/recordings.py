"""A shard's uids as whole recordings, and their keys for finding near-duplicates, which the store keeps."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets import similar
from prep_assets.backends.processes import ordered_map
from prep_assets.errors import CorruptError
from prep_assets.kinds.reading import Soundtrack
from prep_assets.similar.keys import laid_out
from prep_assets.store import Store, paths
from prep_assets.store.encodings import Encoding, load_encoding, save_encoding
from prep_assets.store.format import Array, File, Shard
from prep_assets.store.hashing import NPY_HEADER_BYTES, fingerprint, stream_digest
from prep_assets.store.tables import to_numpy

_SHARDS_HELD = 256


class TokenShard(NamedTuple):
    """A shard of tokens, with all that it takes to read it as sound."""

    bundle: str
    part: str
    tokens: Array | None
    """None if it has no rows."""
    rows: File
    segments: File
    soundtrack: Soundtrack

    @classmethod
    def of(cls, shard: Shard, main: str, stages: dict[str, File], soundtrack: Soundtrack) -> "TokenShard":
        return cls(shard.bundle, shard.part, shard.arrays.get(main), shard.rows, stages["segments"], soundtrack)

    @property
    def keys_path(self) -> str:
        """Depends on the tokens and where they were cut, so a change of metadata leaves the keys alone."""
        recipe = fingerprint([similar.VERSION, self.soundtrack.markers])
        sources = (self.tokens.file if self.tokens else self.segments).hash, self.segments.hash
        return paths.bundle(self.bundle).keys_file(*sources, recipe)


class Spans(NamedTuple):
    """A shard's rows, by item and then time."""

    items: NDArray[np.int64]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    source_starts: NDArray[np.int64]

    def of_item(self, item: int) -> "Spans":
        first, stop = self.items.searchsorted([item, item + 1])
        return Spans(*(column[first:stop] for column in self))


class Recordings:
    """Reads the recordings of some shards, each by its shard's number and its `item`."""

    def __init__(self, store: Store, shards: Sequence[TokenShard], *, write: bool = True) -> None:
        self.store, self.shards, self._write = store, shards, write
        self._spans = lru_cache(_SHARDS_HELD)(lambda number: _spans_of(store, shards[number]))
        self._uids = lru_cache(1)(lambda number: store.table(shards[number].rows, ["item", "uid"]))

    def store_missing_keys(self, workers: int | None) -> None:
        present = {path for name in {each.bundle for each in self.shards} for path in self._stored_keys(name)}
        missing = list({each.keys_path: each for each in self.shards if each.keys_path not in present}.values())
        workers = workers if len(missing) > 1 else 1
        with ordered_map(partial(_store_keys, self.store), missing, workers, [__name__]) as done:
            list(done)

    def _stored_keys(self, bundle: str) -> list[str]:
        return self.store.paths_in(paths.bundle(bundle).keys)

    def keys(self, number: int) -> similar.Keys:
        """Return a shard's keys in order of `recording`, which is the item. Absent or damaged ones are made again."""
        shard = self.shards[number]
        stored = load_encoding(self.store, shard.keys_path)
        if stored:
            return stored.encoding.array.view(similar.KEY_DTYPE)
        keys = _make_keys(self.store, shard)
        if self._write:
            _save(self.store, shard, keys)
        return keys

    def tokens(self, number: int, item: int) -> similar.Tokens:
        shard = self.shards[number]
        assert shard.tokens
        with (
            self.store.explaining_absence(shard.tokens.file),
            (self.store.root / shard.tokens.file.path).open() as file,
        ):
            return _read(file, shard, self._spans(number).of_item(item))

    def uid(self, number: int, item: int) -> str:
        rows = self._uids(number)
        return str(rows["uid"][rows["item"].index(item).as_py()].as_py())

    def start(self, number: int, item: int) -> int:
        """Return the frame of the source at which a recording's `tokens` start."""
        return int(self._spans(number).of_item(item).source_starts[0])


def _spans_of(store: Store, shard: TokenShard) -> Spans:
    rows = store.table(shard.rows, ["item", "segment", "start", "stop"])
    segments = store.table(shard.segments, ["item", "segment", "start"])
    ours, theirs = (to_numpy(each["item"]) << 32 | to_numpy(each["segment"]) for each in (rows, segments))
    by_name = theirs.argsort()
    source_starts = to_numpy(segments["start"])[by_name[theirs[by_name].searchsorted(ours)]]
    columns = [*(to_numpy(rows[name]) for name in ("item", "start", "stop")), source_starts]
    order = np.lexsort((source_starts, columns[0]))
    return Spans(*(column[order] for column in columns))


def _read(file: BinaryIO, shard: TokenShard, spans: Spans) -> similar.Tokens:
    """Lay the first codebook of one item's rows out in time."""
    assert shard.tokens
    dtype, codebooks = np.dtype(shard.tokens.dtype), int(np.prod(shard.tokens.shape[1:]))
    rows = []
    for place, start, stop in zip(
        spans.source_starts.tolist(), spans.starts.tolist(), spans.stops.tolist(), strict=True
    ):
        file.seek(NPY_HEADER_BYTES + start * codebooks * dtype.itemsize)
        size = (stop - start) * codebooks * dtype.itemsize
        data = file.read(size)
        if len(data) < size:
            raise _damaged(shard.tokens.file)
        rows.append((place, np.frombuffer(data, dtype)[::codebooks].copy()))
    return laid_out(rows, shard.soundtrack.markers)


def _make_keys(store: Store, shard: TokenShard) -> similar.Keys:
    if not shard.tokens:
        return np.empty(0, similar.KEY_DTYPE)
    spans, stored = _spans_of(store, shard), shard.tokens.file
    items = np.unique(spans.items)
    with store.explaining_absence(stored), (store.root / stored.path).fetch() as file:
        if stream_digest(stored.path, file) != stored.hash:
            raise _damaged(stored)
        keys = similar.part_keys(_read(file, shard, spans.of_item(item)) for item in items.tolist())
    keys["recording"] = items[keys["recording"]]
    return keys


def _save(store: Store, shard: TokenShard, keys: similar.Keys) -> None:
    save_encoding(store, shard.keys_path, Encoding(keys.view(np.uint8)))


def _store_keys(store: Store, shard: TokenShard) -> None:
    _save(store, shard, _make_keys(store, shard))


def _damaged(file: File) -> CorruptError:
    return CorruptError(f"{file.path} in the store is damaged. Run `prep-assets verify --deep --repair`.")

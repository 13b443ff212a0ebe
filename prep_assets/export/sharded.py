"""The Parquet and WebDataset exports: a file for each shard's rows in each split, and a card.

A file is named by what it is made from, and not by its place in the release, so no other changes when a part does.
"""

from __future__ import annotations

import io
import json
import re
import tarfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from typing_extensions import Buffer

from prep_assets.backends import Sink
from prep_assets.backends.base import map_ahead
from prep_assets.errors import printable
from prep_assets.export.folder import CARD
from prep_assets.export.scan import read_metas, threads_for
from prep_assets.inputs.json import loads
from prep_assets.inputs.yaml import dump_yaml
from prep_assets.kinds import kind_named
from prep_assets.loading.files import OpenFiles
from prep_assets.loading.index import places_by_shard
from prep_assets.loading.metadata_table import with_scored_quality
from prep_assets.store import Store, paths
from prep_assets.store.format import Contents, Shard
from prep_assets.store.hashing import digest, fingerprint
from prep_assets.store.index import SCORES
from prep_assets.store.tables import ROWS, to_parquet, view_array

if TYPE_CHECKING:
    from prep_assets.export.writer import FolderWriter

_VERSION = 1
"""Raise this when the same rows give other bytes, so that no earlier file is reused."""
_USAGE = {
    "parquet": """\
```python
import datasets, duckdb

rows = datasets.load_dataset("path/to/this/folder")
duckdb.sql("SELECT split, count(*) FROM 'path/to/this/folder/*.parquet' GROUP BY split")
```

Each row has its `uid`, `segment`, `text` and arrays, unpadded. All of its metadata is in `meta`, as JSON.""",
    "webdataset": """\
```python
import glob, webdataset

samples = webdataset.WebDataset(sorted(glob.glob("path/to/this/folder/SPLIT-*.tar")), shardshuffle=False).decode()
```

A sample has an `.npy` for each array, unpadded, and a `.json` with its `uid`, `segment`, `text` and `meta`.""",
}


_FROM_INDEX = ("uid", "segment", "dataset", "duration_s", "lang", "tags", "quality")
_COLUMNS = pa.schema(
    [
        *((name, pa.string()) for name in ("split", "bundle", "part")),
        *map(ROWS.field, _FROM_INDEX),
        *((name, pa.string()) for name in ("text", "meta")),
    ]
)
"""What every record has. Metadata may differ in its keys and types from row to row, so it stays JSON, in `meta`."""

_TAKEN = frozenset(_COLUMNS.names)
Arrays = dict[str, NDArray[Any]]
Batches = Iterable[tuple[pa.Table, list[Arrays]]]
_BATCH_BYTES = 8 << 20
_BATCH_ROWS = 1 << 14


def write_sharded(folder: FolderWriter, format: str) -> None:
    store, contents = folder.store, folder.contents
    extension, encode = ("parquet", _write_parquet) if format == "parquet" else ("tar", _write_tar)
    labels = _labels(name for name, split in contents.splits.items() if split.rows)
    names: dict[str, list[str]] = {label: [] for label in labels.values()}

    def due() -> Iterator[tuple[_ShardGroup, str, str]]:
        seen = Counter[str]()
        for split, label in labels.items():
            for group in _groups_of(store, contents, split):
                rows = group.fingerprint()
                seen[rows] += 1
                key = fingerprint([_VERSION, format, contents.kind, contents.layout, label, rows, seen[rows]])
                part = paths.slug(group.shard.part)
                place = f"{paths.slug(group.shard.bundle)}-{part.zfill(5) if part.isdigit() else part}"
                name = f"{label}-{place}-{key[:16]}.{extension}"
                names[label].append(name)
                if not folder.reuse(key):
                    yield group, name, key

    def write(job: tuple[_ShardGroup, str, str]) -> None:
        group, name, key = job
        with folder.create(name, split=group.split, rows=len(group.index), made_from=key) as file:
            encode(file, _batches_of(store, contents, group), key[:16])

    for _ in map_ahead(write, due(), threads_for(contents, folder.workers)):
        pass
    folder.files = {name: folder.files[name] for own in names.values() for name in own}
    with folder.create(CARD) as file:
        file.write(_card(folder, format, labels, names).encode())
    for split, label in labels.items():
        if split != label:
            folder.warn(names[label][0], f"and any like it hold the split {split!r}, under a name that loaders accept.")


def _labels(splits: Iterable[str]) -> dict[str, str]:
    """Give each split a name that `datasets` accepts, and that starts the files of no other split."""
    labels: dict[str, str] = {}
    names = list(splits)
    for split in sorted(names, key=lambda name: not re.fullmatch(r"\w+", name, re.ASCII)):
        label = re.sub(r"\W", "_", split, flags=re.ASCII)[:64]
        is_taken = label.lower() in ("all", *map(str.lower, labels.values()))
        labels[split] = f"{label}_{fingerprint(split)[:8]}" if is_taken else label
    return {split: labels[split] for split in names}


def _card(folder: FolderWriter, format: str, labels: dict[str, str], names: dict[str, list[str]]) -> str:
    """Return a dataset card, whose header tells `datasets` the files of each split, in order."""
    release, contents = folder.release, folder.contents
    header: dict[str, object] = {"pretty_name": release.dataset}
    if format == "parquet":
        files = [{"split": label, "path": own} for label, own in names.items()]
        header["configs"] = [{"config_name": "default", "data_files": files}]
    splits = ((label, contents.splits[name]) for name, label in labels.items())
    lines = [
        f"---\n{dump_yaml(header)}---\n",
        f"# {_as_text(release.dataset)}\n",
        f"Release {release.number}, of {release.created[:10]}, exported by prep-assets.",
        f"Its contents have the hash `{release.contents.hash}`, and `layout.json` has that of each file.\n",
        "| Split | Rows | Hours |\n|---|--:|--:|",
        *(f"| `{label}` | {each.rows:,} | {each.seconds / 3600:,.2f} |" for label, each in splits),
        *_labelled(contents),
        f"\n{_USAGE[format]}\n",
        f"## Layout\n\n```json\n{json.dumps({'kind': contents.kind, **contents.layout}, indent=2)}\n```\n",
    ]
    return "\n".join(lines)


def _labelled(contents: Contents) -> list[str]:
    rows = [
        f"| {_as_text(name)} | {', '.join(map(_as_text, fields))} | {_as_text(model)} |"
        for name, bundle in contents.bundles.items()
        for model, fields in bundle.labelled.items()
    ]
    heading = "\nThese fields are model-labelled, except where the corpus's own records gave them:\n"
    return [heading, "| Bundle | Fields | Model |\n|---|---|---|", *rows] if rows else []


def _as_text(text: str) -> str:
    """Keep Markdown from reading anything into a name."""
    return re.sub(r"[^\w .,/-]", lambda found: f"&#{ord(found[0])};", text)


@dataclass(frozen=True)
class _ShardGroup:
    """Those rows of one piece of a split's index that lie in one shard, in the split's order."""

    split: str
    shard: Shard
    index: pa.Table

    def fingerprint(self) -> str:
        """Hash all that the rows hold. It does not depend on any other shard, and reads none."""
        return fingerprint([self.split, self.shard, digest(to_parquet(self.index))])


def _groups_of(store: Store, contents: Contents, split: str) -> Iterator[_ShardGroup]:
    for piece in contents.splits[split].pieces:
        if piece.rows:
            index = store.table(piece.file)
            rest = index.drop_columns("shard")
            for number, places in places_by_shard(index).items():
                shard = contents.shards[piece.first_shard + number]
                yield _ShardGroup(split, shard, _with_own_scores(rest.take(places)))


def _with_own_scores(rows: pa.Table) -> pa.Table:
    """Put a scored `quality` in its column. Rows with no scores hash alike, whether or not other rows have any."""
    if SCORES not in rows.column_names:
        return rows
    if rows[SCORES].null_count == len(rows):
        return rows.drop_columns(SCORES)
    return with_scored_quality(rows)


def _batches_of(store: Store, contents: Contents, group: _ShardGroup) -> Iterator[tuple[pa.Table, list[Arrays]]]:
    """Yield some megabytes of rows at a time, from a shard that is checked: their `_COLUMNS`, and each row's arrays."""
    kind = kind_named(contents.kind)
    reader, rows = kind.reader(contents.layout), _GroupRows(store, group, kind.arrays_stored[0])
    first, size, texts, arrays = 0, 0, list[str | None](), list[Arrays]()
    for row in range(len(group.index)):
        record = reader.record(rows, row)
        text = record.pop("text") if isinstance(record.get("text"), str) else rows.meta(row).get("text")
        texts.append(printable(text) if isinstance(text, str) else None)
        arrays.append({_array_name(name): np.asarray(value) for name, value in record.items()})
        size += sum(array.nbytes for array in arrays[-1].values()) + len(texts[-1] or "")
        if size >= _BATCH_BYTES or len(arrays) == _BATCH_ROWS or row + 1 == len(group.index):
            yield _columns(group, rows.metas, first, texts), arrays
            first, size, texts, arrays = row + 1, 0, [], []


def _array_name(name: str) -> str:
    return f"{name}_array" if name in _TAKEN else name


def _columns(group: _ShardGroup, metas: pa.ChunkedArray, first: int, texts: list[str | None]) -> pa.Table:
    count = len(texts)
    place = (pa.repeat(printable(each), count) for each in (group.split, group.shard.bundle, group.shard.part))
    listed = group.index.slice(first, count).select(_FROM_INDEX).columns
    columns = [*place, *listed, pa.array(texts, pa.string()), metas.slice(first, count)]
    return pa.table(columns, names=_COLUMNS.names).cast(_COLUMNS)


class _GroupRows:
    """A group as the `RowAccess` that readers take."""

    def __init__(self, store: Store, group: _ShardGroup, main: str) -> None:
        self._shard, self._index, self._main = group.shard, group.index, main
        self._files, self._arrays = OpenFiles(store, None, sequential=True), Arrays()
        self.metas = read_metas(store, group.shard, group.index)

    def array(self, row: int, name: str | None = None) -> NDArray[Any]:
        name = name or self._main
        if name not in self._arrays:
            array = self._shard.arrays[name]
            self._arrays[name] = view_array(array, self._files.read(array.file))
        prefix = "" if name == self._main else f"{name}_"
        return self._arrays[name][self.cell(f"{prefix}start", row) : self.cell(f"{prefix}stop", row)]

    def meta(self, row: int) -> dict[str, Any]:
        meta: dict[str, Any] = loads(self.metas[row].as_py())
        return meta

    def cell(self, name: str, row: int) -> Any:
        return self._index[name][row].as_py()


def _write_parquet(sink: Sink, batches: Batches, key: str) -> None:
    """Write a row group for each batch. An array of (frames, codebooks) is a list of frames, each a list."""
    with ExitStack() as stack:
        writer = None
        for table, arrays in batches:
            for name in arrays[0]:
                table = table.append_column(name, _lists([each[name] for each in arrays]))
            writer = writer or stack.enter_context(pq.ParquetWriter(SinkFile(sink), table.schema, compression="zstd"))
            writer.write_table(table)


def _lists(arrays: list[NDArray[Any]]) -> pa.Array:
    joined = np.concatenate(arrays)
    values = pa.array(joined.reshape(-1))
    for size in reversed(joined.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return pa.ListArray.from_arrays(pa.array(np.cumsum([0, *map(len, arrays)]), pa.int32()), values)


def _write_tar(sink: Sink, batches: Batches, key: str) -> None:
    """Write a sample for each row. No uid is in a name, where a dot or a slash would join samples or part them."""
    samples = (sample for table, arrays in batches for sample in zip(table.to_pylist(), arrays, strict=True))
    size = 0
    for number, (columns, arrays) in enumerate(samples):
        for extension, data in _members(columns, arrays):
            member = tarfile.TarInfo(f"{key}_{number:06d}.{extension}")
            member.size = len(data)
            for piece in (member.tobuf(), data, bytes(-len(data) % tarfile.BLOCKSIZE)):
                sink.write(piece)
                size += len(piece)
    end = 2 * tarfile.BLOCKSIZE
    sink.write(bytes(end + -(size + end) % tarfile.RECORDSIZE))


def _members(columns: dict[str, Any], arrays: Arrays) -> Iterator[tuple[str, bytes]]:
    yield "json", msgspec.json.encode(columns | {"meta": msgspec.Raw(columns["meta"])})
    for name, array in arrays.items():
        file = io.BytesIO()
        np.save(file, array, allow_pickle=False)
        yield re.sub(r"[^\w-]", "_", name) + ".npy", file.getvalue()


class SinkFile(io.RawIOBase):
    """A sink as the file that Arrow wants."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer, /) -> int:
        self._sink.write(data)
        return memoryview(data).nbytes

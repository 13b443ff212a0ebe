"""Tells whether an export holds what was taken down, from the export alone, since `gc` may have removed its release.

An export lists its recordings in a hidden file, with the hashes that identify them under any name. That decides most
takedowns. One of a time or of a field's value is looked for in the exported rows, if their format has their metadata.
"""

import io
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from prep_assets.backends import Location
from prep_assets.backends.base import map_ahead
from prep_assets.config.fields import has_values, values_in
from prep_assets.errors import CorruptError, MissingError
from prep_assets.export.folder import LAYOUT, MarkedFolder
from prep_assets.export.scan import threads_for
from prep_assets.export.sharded import SinkFile
from prep_assets.inputs.json import loads
from prep_assets.loading.cache import map_file
from prep_assets.loading.index import places_by_shard
from prep_assets.store import Store
from prep_assets.store.exclusions import ALL_OF_IT, FILE_HASH, Exclusions, overlap, times_of_row, whole_of
from prep_assets.store.format import Contents, Release, Shard
from prep_assets.store.hashing import digest, fingerprint
from prep_assets.store.index import read_pieces
from prep_assets.store.tables import PARQUET_OPTIONS, among, conform, open_parquet, to_numpy
from prep_assets.store.takedown_format import Mark, Times
from prep_assets.store.taken_down import has_hash

_RECORDINGS = pa.schema(
    {
        "made_from": pa.string(),
        "bundle": pa.string(),
        "uid": pa.string(),
        "content": pa.uint64(),
        FILE_HASH: pa.uint64(),
    }
)
_RELEASE_KEY = b"contents"
_DAMAGE = (MissingError, CorruptError, pa.ArrowException, OSError, tarfile.TarError, ValueError, KeyError)


class _Row(NamedTuple):
    bundle: str | None
    """None if the format does not say."""
    uid: str
    fields: dict[str, Any]


def write_recordings(
    store: Store, release: Release, contents: Contents, file: Location, earlier: Sequence[Location], workers: int
) -> None:
    """List the recordings that have a row in any split. Only shards that are new since an `earlier` list are read."""
    known = _EarlierList(earlier)

    def shards() -> Iterator[tuple[Shard, NDArray[np.bool_], str, pa.Table | None]]:
        for number, used in sorted(_rows_in_use(store, contents).items()):
            shard = contents.shards[number]
            key = fingerprint([shard.bundle, shard.rows, digest(used.tobytes())])
            yield shard, used, key, known.get(key)

    def recordings_in(job: tuple[Shard, NDArray[np.bool_], str, pa.Table | None]) -> pa.Table:
        shard, used, key, listed = job
        if listed is not None:
            return listed
        table = open_parquet(store.get(shard.rows))
        names = [name for name in ("uid", "content", FILE_HASH) if name in table.schema_arrow.names]
        rows = table.read(names, use_threads=False).take(np.flatnonzero(used))
        rows = rows.group_by(names, use_threads=False).aggregate([])
        labels = {"made_from": pa.repeat(key, len(rows)), "bundle": pa.repeat(shard.bundle, len(rows))}
        return conform(labels | {name: rows[name] for name in names}, _RECORDINGS)

    schema = _RECORDINGS.with_metadata({_RELEASE_KEY: release.contents.hash})
    options = PARQUET_OPTIONS | {"use_dictionary": ["made_from", "bundle"]}
    with file.writer() as sink, pq.ParquetWriter(SinkFile(sink), schema, **options) as writer:
        for rows in map_ahead(recordings_in, shards(), threads_for(contents, workers)):
            writer.write_table(rows, row_group_size=len(rows))


class _EarlierList:
    """The first of some lists that can be read. Each row group is of one shard, and says what it was made from."""

    def __init__(self, files: Sequence[Location]) -> None:
        self._groups: dict[str, int] = {}
        for file in files:
            with suppress(*_DAMAGE):
                self._file = _open_list(file)
                keys = (self._file.read_row_group(group, ["made_from"]) for group in range(self._file.num_row_groups))
                self._groups = {rows["made_from"][0].as_py(): group for group, rows in enumerate(keys)}
                return

    def get(self, key: str) -> pa.Table | None:
        with suppress(*_DAMAGE):
            return self._file.read_row_group(self._groups[key], use_threads=False) if key in self._groups else None
        return None


def _open_list(file: Location) -> pq.ParquetFile:
    return open_parquet(file.read() if file.remote else pa.py_buffer(map_file(str(file))))


def _rows_in_use(store: Store, contents: Contents) -> dict[int, NDArray[np.bool_]]:
    """Mark, by shard, the rows that the index has."""
    used = defaultdict[int, NDArray[np.bool_]](lambda: np.zeros(0, bool))
    pieces = [piece for piece in contents.pieces if piece.rows]
    for batch in read_pieces(store, pieces, ["shard", "row"]):
        rows = to_numpy(batch["row"])
        for number, places in places_by_shard(batch).items():
            own = rows[places]
            if own.max() >= len(used[number]):
                used[number] = np.pad(used[number], (0, own.max() + 1 - len(used[number])))
            used[number][own] = True
    return used


def finished_contents(folder: MarkedFolder) -> str | None:
    """Return the hash of the contents that were exported to a folder in full, even if its layout is damaged."""
    if folder.layout:
        return str(folder.layout["contents"])
    try:
        return _listed_contents(_open_list(folder.recordings_file)) if LAYOUT in folder.entries else None
    except _DAMAGE:
        return None


def _listed_contents(file: pq.ParquetFile) -> str:
    return str(file.schema_arrow.metadata[_RELEASE_KEY].decode())


def holds_any(folder: MarkedFolder, excluded: Mapping[str, Exclusions], marks: Iterable[Mark]) -> bool | None:
    """Say whether a finished export has a row that is `excluded` from its bundle. None if that cannot be told.

    An export that has no list of its recordings is searched for the uids that the takedowns' `marks` name.
    """
    if not any(excluded.values()):
        return False
    suspects = _suspects(folder, excluded)
    for uid, times in (suspects or {}).items():
        if ALL_OF_IT in times or whole_of(uid) != uid:
            return True
    if suspects == {} and not any(each.where for each in excluded.values()):
        return False
    named = defaultdict[str, list[Times]](list)
    for mark in marks:
        named[mark.uid].append(mark.times)
    try:
        found = _search_rows(folder, excluded, named if suspects is None else suspects)
    except _DAMAGE:
        return None
    may_have_another_name = suspects is None and any(each.contents for each in excluded.values())
    return None if found is False and may_have_another_name else found


def _suspects(folder: MarkedFolder, excluded: Mapping[str, Exclusions]) -> dict[str, list[Times]] | None:
    """Return the listed recordings of which anything was taken down, with those times. None if there is no list."""
    suspects = defaultdict[str, list[Times]](list)
    try:
        file = _open_list(folder.recordings_file)
        if _listed_contents(file) != finished_contents(folder):
            return None
        for group in range(file.num_row_groups):
            rows = file.read_row_group(group, use_threads=False)
            own = excluded[rows["bundle"][0].as_py()]
            by_content = (has_hash(rows[name], own.sorted_contents) for name in ("content", FILE_HASH))
            for row in rows.filter(np.any([among(rows["uid"], own.recordings), *by_content], axis=0)).to_pylist():
                for times in own.times(row["uid"], (row["content"], row[FILE_HASH])):
                    if overlap(times, times_of_row(row["uid"], {})):
                        suspects[row["uid"]].append(times)
    except _DAMAGE:
        return None
    return suspects


def _search_rows(
    folder: MarkedFolder, excluded: Mapping[str, Exclusions], suspects: Mapping[str, list[Times]]
) -> bool | None:
    files = [(name, read) for name in folder.files for pattern, read in _READERS if fnmatchcase(name, pattern)]
    is_certain = bool(files)
    unseen = {field for each in excluded.values() for where in each.where for field in where}
    for name, read in files:
        for bundle, uid, fields in read(folder.location / name):
            times = times_of_row(uid, fields)
            own = excluded.values() if bundle is None else [excluded[bundle]]
            verdicts = [each.covers(uid, (None, None), times) or has_values(fields, each.where) for each in own]
            if all(verdicts) or any(overlap(times, each) for each in suspects.get(uid, ())):
                return True
            is_certain &= not any(verdicts)
            # The classic files lack some fields that rows have, such as `lang`.
            unseen = {field for field in unseen if bundle is None and not values_in(fields, field)}
    return False if is_certain and not unseen else None


def _record_row(record: dict[str, Any], meta: dict[str, Any]) -> _Row:
    return _Row(record["bundle"], record["uid"], record | meta | {"uid": record["uid"]})


def _parquet_rows(file: Location) -> Iterator[_Row]:
    columns = ["bundle", "uid", "dataset", "lang", "tags", "meta"]
    for batch in open_parquet(file.read()).iter_batches(columns=columns, use_threads=False):
        for record in batch.to_pylist():
            yield _record_row(record, loads(record.pop("meta")))


def _tar_rows(file: Location) -> Iterator[_Row]:
    with tarfile.open(fileobj=io.BytesIO(file.read())) as archive:
        for member in archive:
            if member.name.endswith(".json") and (opened := archive.extractfile(member)):
                record = loads(opened.read())
                yield _record_row(record, record.pop("meta"))


def _listed_rows(file: Location) -> Iterator[_Row]:
    rest = b""
    for chunk in file.chunks():
        *lines, rest = (rest + chunk).split(b"\n")
        for meta in map(loads, lines):
            yield _Row(None, str(meta["id"]), meta | {"uid": meta["id"]})


_READERS: list[tuple[str, Callable[[Location], Iterator[_Row]]]] = [
    ("*.parquet", _parquet_rows),
    ("*.tar", _tar_rows),
    ("metas_*.jsonl", _listed_rows),
]

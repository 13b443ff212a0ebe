"""What differs between two releases: uids, stretches and hours added, removed and changed, and settings.

The rows of the pieces that the releases do not share go into one table, with a `sign` of -1 for the first release and
+1 for the second. Bundles, splits and shards are numbered there, and no value of a user's is ever in a query's text.

A uid is compared as a whole. One that has stretches is also compared row by row, each row known by its start and end.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from prep_assets.config.fields import IS_STRETCH
from prep_assets.inputs.json import dumps, loads
from prep_assets.release.stretches import stretch_of
from prep_assets.store import Store
from prep_assets.store.exclusions import STRETCH, stretch_uid
from prep_assets.store.format import Contents, File, IndexPiece, Release, Shard
from prep_assets.store.hashing import fingerprint, hash64
from prep_assets.store.index import SCORES, read_files, read_pieces
from prep_assets.store.sql import Database, database, load
from prep_assets.store.tables import ROWS, conform, to_numpy, view_array

Row = dict[str, Any]
OpenDatabase = Callable[[], AbstractContextManager[Database]]

_SIDES = {"added": 1, "removed": -1, "changed": 0}
_SIDE = "(min(sign) + max(sign)) // 2 AS side"
_BATCH_UIDS = 8192
_COPIED = [ROWS.field(name) for name in ("uid", "segment", "dataset", "duration_s")]
_ROWS = pa.schema(
    [
        *((name, pa.int32()) for name in ("sign", "split", "bundle", "file")),
        ("row", pa.int64()),
        *_COPIED,
        ("scores", pa.string()),
        (IS_STRETCH, pa.bool_()),
    ]
)
_HASHES = pa.schema(
    {"file": pa.int32(), "row": pa.int64(), "content": pa.uint64(), "meta": pa.uint64(), "stored_as": pa.string()}
)
_STORED = pa.schema(
    {
        "file": pa.int32(),
        "row": pa.int64(),
        "start_s": pa.float64(),
        "end_s": pa.float64(),
        "meta": pa.string(),
        "content": pa.uint64(),
        "tokens": pa.uint64(),
    }
)

# Gaining a segment is no change of split, nor of data: those differ if a value is on one side only.
_ASPECTS = {
    "data": "details GROUP BY id, content HAVING min(sign) = max(sign)",
    "segments": "in_lasting_tasks GROUP BY id, task, segment, duration_s HAVING sum(sign) <> 0",
    "metadata": "details GROUP BY id, meta HAVING min(sign) = max(sign)",
    "split": "details GROUP BY id, split HAVING min(sign) = max(sign)",
    "task": "details GROUP BY id, task HAVING min(sign) = max(sign)",
    "scores": "details GROUP BY id, scores HAVING min(sign) = max(sign)",
}
_BITS = {aspect: 1 << number for number, aspect in enumerate(_ASPECTS)}


@dataclass
class Change:
    uids: int = 0
    hours: float = 0.0
    """For changed uids, the hours gained."""


@dataclass
class Listing:
    """A list that may be too long for memory, in order of bundle, uid and time. Entries are made as they are read."""

    count: int
    _file: IO[bytes]
    _describe: Callable[[Iterable[Row]], Iterator[Row]]
    _bundles: list[str]

    def __iter__(self) -> Iterator[Row]:
        self._file.seek(0)
        rows = (row for batch in pa.ipc.open_stream(self._file) for row in batch.to_pylist())
        return (entry | {"bundle": self._bundles[entry["bundle"]]} for entry in self._describe(rows))


@dataclass
class Difference:
    uids: dict[str, Listing]
    """By `added`, `removed` and `changed`: each `bundle` and `uid`. A changed one says `what` of `_ASPECTS` did."""
    stretches: dict[str, Listing]
    """As `uids`: each `bundle`, `uid` and `stretch`, which is its name. A changed one lists the `fields` that did."""
    datasets: dict[str, dict[str, Change]]
    """By the rows' `dataset`, and then as `uids`."""
    settings: dict[str, list[Any]]
    """The value in each release, by dotted key."""


@contextmanager
def compare(store: Store, a: Release, b: Release, *, open_database: OpenDatabase = database) -> Iterator[Difference]:
    """Compare two releases. It reads a shard's rows only where a uid has moved in the store."""
    indexes = _Indexes(store, store.contents(a), store.contents(b))
    uids, stretches = {}, {}
    with ExitStack() as files:
        with open_database() as db:
            _load_moved(db, indexes)
            _compare_uids(db, store, indexes)
            _compare_stretches(db, store, indexes)
            datasets = _tally(db)
            for status, side in _SIDES.items():
                for_uids, for_stretches = (files.enter_context(tempfile.TemporaryFile()) for _ in range(2))
                uids[status] = Listing(_write_uids(db, side, for_uids), for_uids, _describe_uids, indexes.bundles)
                count = _write_stretches(db, side, for_stretches)
                stretches[status] = Listing(count, for_stretches, _describe_stretches, indexes.bundles)
        yield Difference(uids, stretches, datasets, _differing_settings(a, b))


class _Placed(NamedTuple):
    sign: int
    split: str
    piece: IndexPiece


class _Indexes:
    """The indexes of two releases, divided into the pieces that they share and those that are one release's own."""

    def __init__(self, store: Store, old: Contents, new: Contents) -> None:
        shards, sides = [*old.shards, *new.shards], {-1: old, 1: new}
        self.bundles = sorted({shard.bundle for shard in shards})
        by_file = {shard.rows: shard for shard in shards}
        self.shards = list(by_file.values())
        """What the `file` column counts along."""
        files = {file: number for number, file in enumerate(by_file)}
        self._store, self._splits = store, sorted({*old.splits, *new.splits})
        bundles = {name: number for number, name in enumerate(self.bundles)}
        self._shards = {
            sign: np.array([(bundles[s.bundle], files[s.rows]) for s in contents.shards], np.int32).reshape(-1, 2)
            for sign, contents in sides.items()
        }
        before, after = (
            [_Placed(sign, name, piece) for name, split in contents.splits.items() for piece in split.pieces]
            for sign, contents in sides.items()
        )
        in_both = {each.piece.file for each in before} & {each.piece.file for each in after}
        self._shards_used = {file: self._read_shards_used(file) for file in in_both}
        common = Counter(map(self._identity, before)) & Counter(map(self._identity, after))
        self.own: list[_Placed] = []
        self.shared: list[_Placed] = []
        for pieces in (before, after):
            left, self.shared = common.copy(), []
            for each in pieces:
                identity = self._identity(each)
                (self.shared if left[identity] > 0 else self.own).append(each)
                left[identity] -= 1

    def _read_shards_used(self, file: File) -> NDArray[np.int32]:
        batches = (to_numpy(rows["shard"]) for rows in read_files(self._store, [file], ["shard"]))
        return np.unique(np.concatenate([np.empty(0, np.int32), *map(np.unique, batches)]))

    def _shards_of(self, placed: _Placed) -> NDArray[np.int32]:
        """Return the bundle and the file of each shard that a piece points into, if its file is in both releases."""
        used = self._shards_used.get(placed.piece.file, np.empty(0, np.int32))
        return self._shards[placed.sign][used + placed.piece.first_shard]

    def _identity(self, placed: _Placed) -> tuple[str, File, str]:
        """Name a piece. The same file holds other rows in another split, or over other shards."""
        return placed.split, placed.piece.file, fingerprint(self._shards_of(placed).tolist())

    def shared_of(self, bundles: set[int]) -> list[_Placed]:
        return [each for each in self.shared if not bundles.isdisjoint(self._shards_of(each)[:, 0].tolist())]

    def rows(self, pieces: Iterable[_Placed]) -> Iterator[pa.Table]:
        names = ["row", *(field.name for field in _COPIED)]
        for sign, split, piece in pieces:
            for rows in read_pieces(self._store, [piece], ["shard", *names, SCORES]):  # It may lack the last.
                bundles, files = self._shards[sign][to_numpy(rows["shard"])].T
                signs, splits = (np.full(len(rows), value, np.int32) for value in (sign, self._splits.index(split)))
                columns = {"sign": signs, "split": splits, "bundle": bundles, "file": files}
                columns |= {name: rows[name] for name in names}
                columns["duration_s"] = pc.fill_null(rows["duration_s"], 0.0)
                if SCORES in rows.column_names:
                    columns["scores"] = rows[SCORES]
                yield conform(columns, _ROWS)

    def mark_stretches(self, rows: pa.Table) -> pa.Table:
        """Fill in which of some `rows` are stretches, from the shards that have any."""
        files, places, marks = to_numpy(rows["file"]), to_numpy(rows["row"]), np.zeros(len(rows), bool)
        for file in np.unique(files).tolist():
            if self.shards[file].has_stretches:
                column = self._store.table(self.shards[file].rows, [IS_STRETCH])[IS_STRETCH]
                marks[files == file] = to_numpy(column.fill_null(False))[places[files == file]]
        return rows.drop_columns(IS_STRETCH).append_column(IS_STRETCH, pa.array(marks))


def _load_moved(db: Database, indexes: _Indexes) -> None:
    """Create `moved`, of the uids whose rows are not the same stored rows, and `moved_rows`, of all their rows.

    A uid `is_cut` if any of its rows is a stretch. A uid of `tts` may be a stretch itself, and then has one row.
    """
    load(db, "own", _ROWS, map(indexes.mark_stretches, indexes.rows(indexes.own)))
    db.execute(f"""
        CREATE TABLE moved AS SELECT bundle, uid, bool_or(is_stretch) AS is_cut,
            bool_or(is_stretch) OR regexp_matches(uid, '{STRETCH}') AS has_stretches
        FROM own GROUP BY bundle, uid
        HAVING sum(sign) <> 0  -- The hashes alone would miss a row of zeros, whose hash is 0.
            OR sum(sign * hash(hash(file, row, split, dataset, duration_s, scores))::HUGEINT) <> 0
    """)
    columns = """
        moved.rowid AS id, split, file, row, segment, dataset, duration_s, hash(scores) AS scores,
        is_cut, has_stretches, if(has_stretches, scores, NULL) AS score_fields
    """
    db.execute(f"CREATE TABLE moved_rows AS SELECT sign, {columns} FROM own JOIN moved USING (bundle, uid)")
    db.execute("DROP TABLE own")
    bundles = {bundle for (bundle,) in db.execute("SELECT DISTINCT bundle FROM moved").fetchall()}
    for rows in indexes.rows(indexes.shared_of(bundles)):  # A uid may have further rows in a piece that is shared.
        db.register("shared", rows)
        db.execute(f"""
            INSERT INTO moved_rows SELECT unnest([-1, 1]), {columns} FROM shared JOIN moved USING (bundle, uid)
        """)


def _compare_uids(db: Database, store: Store, indexes: _Indexes) -> None:
    """Create `sides`, which says which releases have each uid, and `differences`, of the aspects that changed."""
    db.execute(f"CREATE TABLE sides AS SELECT id, {_SIDE} FROM moved_rows GROUP BY id")
    db.execute("CREATE VIEW staying AS SELECT moved_rows.* FROM moved_rows JOIN sides USING (id) WHERE side = 0")
    needed = [number for (number,) in db.execute("SELECT DISTINCT file FROM staying").fetchall()]
    load(
        db,
        "hashes",
        _HASHES,
        (rows for number in needed for rows in _hashes(store, indexes.shards[number].rows, number)),
    )
    db.execute("""
        CREATE TABLE details AS SELECT id, sign, split, segment, duration_s, content, meta, scores,
            if(dataset <> stored_as, dataset, '') AS task  -- An entry's task shows in the name that it gives rows.
        FROM staying JOIN hashes USING (file, row);
        CREATE VIEW in_lasting_tasks AS FROM details SEMI JOIN (
            SELECT id, task FROM details GROUP BY id, task HAVING min(sign) < max(sign)
        ) USING (id, task)
    """)
    db.execute("DROP TABLE hashes")
    db.execute("CREATE TABLE differences (id BIGINT, aspect INTEGER)")
    for aspect, test in _ASPECTS.items():
        db.execute(f"INSERT INTO differences SELECT DISTINCT id, {_BITS[aspect]} FROM {test}")


def _hashes(store: Store, file: File, number: int) -> Iterator[pa.Table]:
    """Yield the hashes of the data and the metadata of each row of a shard."""
    start = 0
    for rows in read_files(store, [file], ["content", "meta", "dataset"]):
        metas = np.array([hash64(meta or "") for meta in rows["meta"].to_pylist()], np.uint64)
        places = {"file": np.full(len(rows), number, np.int32), "row": np.arange(start, start + len(rows))}
        yield pa.table(places | {"content": rows["content"], "meta": metas, "stored_as": rows["dataset"]})
        start += len(rows)


def _compare_stretches(db: Database, store: Store, indexes: _Indexes) -> None:
    """Create `stretches`, of the rows of uids that have any, and `differing`, of those that are not the same.

    A shard's `content` covers all of a recording. So where that has changed, each stretch's own tokens are compared.
    """
    db.execute(f"""
        CREATE VIEW wanted AS SELECT moved_rows.*, is_cut AND aspect IS NOT NULL AS has_new_data FROM moved_rows
        LEFT JOIN (FROM differences WHERE aspect = {_BITS["data"]}) USING (id) WHERE has_stretches
    """)
    needed = db.execute("SELECT file, bool_or(has_new_data) FROM wanted GROUP BY file").fetchall()
    load(db, "stored", _STORED, (_stored_rows(store, indexes.shards[each], each, reads) for each, reads in needed))
    db.execute(f"""
        CREATE TABLE stretches AS
        SELECT id, sign, if(is_cut, start_s, 0) AS start_s, if(is_cut, end_s, 0) AS end_s, split, dataset,
            if(has_new_data, tokens, content) AS tokens, meta, score_fields AS scores
        FROM wanted JOIN stored USING (file, row);
        DROP TABLE stored;
        CREATE TABLE differing AS SELECT id, start_s, end_s, {_SIDE} FROM stretches GROUP BY ALL
        HAVING sum(sign * hash(hash(split, dataset, tokens, meta, scores))::HUGEINT) <> 0
    """)
    for aspect in ("split", "scores"):  # Two stretches that trade these leave their uid with the same set of them.
        db.execute(f"""
            INSERT INTO differences SELECT DISTINCT id, {_BITS[aspect]}
            FROM stretches JOIN differing USING (id, start_s, end_s) WHERE side = 0
            GROUP BY id, start_s, end_s, {aspect} HAVING min(sign) = max(sign)
        """)


def _stored_rows(store: Store, shard: Shard, number: int, reads_tokens: bool) -> pa.Table:
    """Read each row's times and metadata from a shard, and if asked a hash of the row's own tokens."""
    rows = store.table(shard.rows, ["meta", "content", "start", "stop"])
    columns = {"file": np.full(len(rows), number, np.int32), "row": np.arange(len(rows))}
    columns |= {name: rows[name] for name in ("meta", "content")}
    stretches = [stretch_of(loads(meta or "{}")) for meta in rows["meta"].to_pylist()]
    columns["start_s"] = [stretch and stretch.start for stretch in stretches]
    columns["end_s"] = [stretch and stretch.end for stretch in stretches]
    if reads_tokens:
        array = next(iter(shard.arrays.values()))
        tokens = view_array(array, store.get(array.file))
        spans = zip(rows["start"].to_pylist(), rows["stop"].to_pylist(), strict=True)
        columns["tokens"] = [xxhash.xxh3_64_intdigest(tokens[start:stop].data) for start, stop in spans]
    return conform(columns, _STORED)


def _tally(db: Database) -> dict[str, dict[str, Change]]:
    """Create `statuses`, of the uids that differ, with a bit for each aspect that changed, and sum them by dataset."""
    db.execute("""
        CREATE TABLE statuses AS SELECT id, side, 0 AS aspects FROM sides WHERE side <> 0
        UNION ALL SELECT id, 0, bit_or(aspect) FROM differences GROUP BY id
    """)
    datasets: dict[str, dict[str, Change]] = {}
    found = db.execute("""
        SELECT side, dataset, count(*), fsum(seconds) FROM (
            SELECT id, dataset, fsum(sign * duration_s) AS seconds FROM moved_rows GROUP BY id, dataset
        ) JOIN statuses USING (id)
        WHERE dataset IS NOT NULL GROUP BY side, dataset ORDER BY dataset
    """).fetchall()
    for status, wanted in _SIDES.items():
        for side, name, uids, seconds in found:
            if side == wanted:
                hours = round(-seconds if status == "removed" else seconds, 6) / 3600 + 0.0  # Never -0.0.
                datasets.setdefault(name, {each: Change() for each in _SIDES})[status] = Change(uids, hours)
    return datasets


def _write_uids(db: Database, side: int, file: IO[bytes]) -> int:
    query = "SELECT bundle, uid, aspects FROM statuses JOIN moved ON id = moved.rowid WHERE side = ? ORDER BY ALL"
    return _write_stream(db.sql(query, params=[side]).to_arrow_reader(_BATCH_UIDS), file)


def _write_stretches(db: Database, side: int, file: IO[bytes]) -> int:
    """Write the rows of the stretches of one status, and count the stretches. Only changed ones need their fields."""
    compared = "" if side else ", sign, split, dataset, tokens, meta, scores"
    query = f"""
        SELECT bundle, uid, start_s, end_s, is_cut {compared}
        FROM stretches JOIN differing USING (id, start_s, end_s) JOIN moved ON id = moved.rowid
        WHERE side = ? ORDER BY bundle, uid, start_s, end_s
    """
    _write_stream(db.sql(query, params=[side]).to_arrow_reader(_BATCH_UIDS), file)
    ((count,),) = db.execute("SELECT count(*) FROM differing WHERE side = ?", [side]).fetchall()
    return int(count)


def _write_stream(batches: pa.RecordBatchReader, file: IO[bytes]) -> int:
    count = 0
    with pa.ipc.new_stream(file, batches.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        for batch in batches:
            writer.write_batch(batch)
            count += len(batch)
    file.flush()
    return count


def _describe_uids(rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        aspects = row.pop("aspects")
        yield row | {"what": [name for name, bit in _BITS.items() if aspects & bit]} if aspects else row


def _describe_stretches(rows: Iterable[Row]) -> Iterator[Row]:
    for _, group in groupby(rows, itemgetter("bundle", "uid", "start_s", "end_s")):
        first, *others = group
        name = stretch_uid(first["uid"], first["start_s"], first["end_s"]) if first["is_cut"] else first["uid"]
        entry = {"bundle": first["bundle"], "uid": first["uid"], "stretch": name}
        yield entry | {"fields": _changed_fields([first, *others])} if "meta" in first else entry


def _changed_fields(rows: Iterable[Row]) -> list[str]:
    """Name the fields of one stretch that have a value in only one release, or `rows` if only their number differs."""
    values: dict[int, set[tuple[str, bytes]]] = {-1: set(), 1: set()}
    for row in rows:
        fields = loads(row["meta"] or "{}") | loads(row["scores"] or "{}") | {"dataset": row["dataset"]}
        values[row["sign"]].update((name, dumps(value)) for name, value in fields.items())
        values[row["sign"]].update((name, dumps(row[name])) for name in ("split", "tokens"))
    return sorted({name for name, _ in values[-1] ^ values[1]}) or ["rows"]


def _differing_settings(a: Release, b: Release) -> dict[str, list[Any]]:
    old, new = (dict(_flattened(release.settings, "")) for release in (a, b))
    return {key: [old.get(key), new.get(key)] for key in sorted({*old, *new}) if old.get(key) != new.get(key)}


def _flattened(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _flattened(each, f"{key}.{name}" if key else name)
    else:
        yield key, value

"""Finds the uids and texts of an earlier release that the sources no longer have.

A uid has vanished if neither it nor its content is left, nor its file under another name. It is spoiled if it is still
there, and is now dropped as faulty. A text has vanished if no row of its recording has a text at that time, or those
words at another. So a rename, a correction and a moved boundary lose nothing, and what newly lands makes up for
nothing. A stretch counts as a text even if it has no words. The cuts and texts of the steps of `annotate` are not the
sources': they neither vanish nor make up for anything.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from prep_assets.backends.base import map_ahead
from prep_assets.config.fields import IS_STRETCH, TIMES
from prep_assets.errors import CorruptError, MissingError
from prep_assets.inputs.json import loads
from prep_assets.kinds.arranging import HAS_TEXT_BY_STEP, IS_CUT_BY_STEP
from prep_assets.records.names import split_stretch
from prep_assets.records.record import finite_float
from prep_assets.store import Store, sql
from prep_assets.store.exclusions import FILE_HASH, STRETCH, STRETCH_MARK, TAKEN_DOWN, Exclusions, stretch_uid
from prep_assets.store.format import INVALID_REASONS, Contents, File, IndexPiece
from prep_assets.store.hashing import hash64
from prep_assets.store.index import read_pieces
from prep_assets.store.tables import among, conform, open_parquet, table_of_rows, to_numpy

T = TypeVar("T")
Noun = Literal["uids", "spoiled", "texts"]

_ABSENT = ("unlisted", "unmatched", "missing_file")
"""The drops of a uid whose file or line is not there. Under any other reason, the sources still have it."""
_UNREAD = sorted({*INVALID_REASONS, TAKEN_DOWN}.difference(_ABSENT))
"""The drops of a uid whose texts were not looked at."""
_FAULTY = sorted({*INVALID_REASONS, "length_mismatch", "too_short", "too_long"}.difference(_ABSENT))
"""The drops of a uid whose data is there and cannot be used."""
_WITHHELD = ("too_long", TAKEN_DOWN)
"""The drops of a segment that a setting or a takedown keeps out."""
_WORDLESS = ("no_speech", "looping_text")
"""The drops of a listed stretch for which a step found no words. Between a step's own cuts, they are of no stretch."""
_EXAMPLES = 3
_PARTS_AT_ONCE = 4

_TEXTS = pa.schema(
    {IS_STRETCH: pa.bool_(), **dict.fromkeys(TIMES, pa.float64()), "text": pa.uint64(), IS_CUT_BY_STEP: pa.bool_()}
)
_PLACES = pa.schema({"shard": pa.int32(), "row": pa.int32()})
_HASHES = pa.schema({"content": pa.uint64(), FILE_HASH: pa.uint64()})
_CONTENTS = pa.schema([("shard", pa.int32()), ("uid", pa.string()), *_HASHES])
_NAMES = pa.schema({"bundle": pa.string(), "uid": pa.string(), "recording": pa.string()})
"""A `recording` is its uid without any times."""
_ROWS = pa.schema([*_NAMES, *_PLACES, *_HASHES, *_TEXTS])
_DROPS = pa.schema([*_NAMES, ("reason", pa.string()), ("segment", pa.int32()), ("is_new", pa.bool_())])

_UIDS_GONE = """
    CREATE OR REPLACE TABLE nameless AS
    SELECT * FROM released
    ANTI JOIN today USING (bundle, recording)
    ANTI JOIN (FROM drops WHERE is_new AND reason NOT IN (FROM absent)) AS dropped USING (bundle, recording);

    CREATE OR REPLACE TABLE uids AS
    SELECT bundle, uid, min(shard) AS shard, NULL::DOUBLE[] AS times
    FROM nameless ANTI JOIN today USING (content) ANTI JOIN today AS files USING (file_hash) GROUP BY bundle, uid
"""
# What is too short can depend on a bundle's options.
_SPOILED = """
    CREATE OR REPLACE TABLE spoiled AS
    WITH faults AS (
        FROM drops WHERE is_new AND segment IS NULL AND reason IN (FROM faulty)
        AND NOT (reason IN ('too_short', 'too_long') AND bundle IN (FROM reconfigured))
    )
    SELECT bundle, uid, min(shard) AS shard, NULL::DOUBLE[] AS times
    FROM released SEMI JOIN faults USING (bundle, uid) ANTI JOIN today USING (content) GROUP BY bundle, uid
"""
_TEXTS_GONE = """
    CREATE OR REPLACE TABLE texts AS
    WITH unopened AS (FROM drops WHERE is_new AND segment IS NULL AND reason IN (FROM unread)),
    gone AS (
        SELECT * FROM (FROM released WHERE has_text OR is_stretch) AS spoken
        ANTI JOIN today USING (bundle, uid, start_s, end_s, has_text)
        ANTI JOIN unopened USING (bundle, uid)
    ),
    given AS (FROM today WHERE has_text OR is_cut_by_step IS NOT TRUE),
    come AS (SELECT * FROM given ANTI JOIN earlier USING (bundle, uid, start_s, end_s, has_text)),
    copies AS (SELECT DISTINCT unnest([content, file_hash]) AS hash, start_s, end_s, has_text FROM given),
    renamed AS (SELECT *, unnest([content, file_hash]) AS hash FROM nameless),
    replaced AS (
        SELECT gone.shard, gone.row FROM gone JOIN come USING (bundle, recording, text)
        UNION
        SELECT gone.shard, gone.row FROM gone JOIN come USING (bundle, recording)
        WHERE gone.start_s < come.end_s AND come.start_s < gone.end_s AND come.has_text >= gone.has_text
        UNION
        SELECT renamed.shard, renamed.row FROM renamed JOIN copies USING (hash)
        WHERE renamed.start_s < copies.end_s AND copies.start_s < renamed.end_s AND copies.has_text >= renamed.has_text
    ),
    kept_out AS (
        FROM drops WHERE reason IN (FROM withheld)
        UNION ALL
        FROM drops ANTI JOIN (FROM today WHERE is_cut_by_step) AS cut USING (bundle, uid)
        ANTI JOIN (FROM gone WHERE has_text) AS worded USING (bundle, uid) WHERE reason IN (FROM wordless)
    ),
    newly_withheld AS (
        SELECT bundle, uid, sum(if(is_new, 1, -1)) AS segments FROM kept_out
        WHERE segment IS NOT NULL GROUP BY bundle, uid
    )
    SELECT bundle, uid, shard, if(is_stretch, [start_s, end_s], NULL) AS times
    FROM (SELECT * FROM gone ANTI JOIN replaced USING (shard, "row")) AS lost
    LEFT JOIN newly_withheld USING (bundle, uid)
    QUALIFY row_number() OVER (PARTITION BY bundle, uid ORDER BY start_s DESC, shard, "row") > coalesce(segments, 0)
"""


class PartTables(NamedTuple):
    """One version of a part."""

    bundle: str
    """As the settings name it today."""
    rows: File
    drops: File
    may_have_texts: bool


class Gone(NamedTuple):
    """The uids, the spoiled uids or the texts that one bundle has lost."""

    noun: Noun
    bundle: str
    by_shard: dict[int, int]
    """How many were in each shard of the release."""
    examples: list[str]


class Comparison:
    """Holds some parts of a release, by the number of their shards, against some of today's. Each is read once.

    What cannot be read of the release is left out, since the build is then its repair.
    """

    def __init__(self, db: sql.Database, store: Store, contents: Contents, earlier: dict[int, PartTables]) -> None:
        self._db, self._store, self._contents, self._earlier = db, store, contents, earlier

    def load(self, today: Sequence[PartTables], excluded: dict[str, Exclusions], reconfigured: list[str]) -> None:
        """`reconfigured` are the bundles whose options have changed since the release."""

        def earlier_rows(number: int) -> pa.Table:
            part = self._earlier[number]
            rows = self._rows(part, number)
            return rows.filter(~among(rows["uid"], excluded.get(part.bundle, ())))

        db, shards = self._db, list(self._earlier)
        sql.load(db, "earlier_rows", _ROWS, self._each_readable(earlier_rows, shards))
        sql.load(db, "today_rows", _ROWS, self._each(self._rows, today))
        sql.load(db, "new_drops", _DROPS, self._each(lambda part: self._drops(part, True), today))
        old_drops = self._each_readable(lambda part: self._drops(part, False), self._earlier.values())
        sql.load(db, "old_drops", _DROPS, old_drops)
        sql.load(db, "places", _PLACES, _places_in(self._store, self._contents, shards))
        groups = {"absent": _ABSENT, "unread": _UNREAD, "faulty": _FAULTY, "withheld": _WITHHELD, "wordless": _WORDLESS}
        for name, reasons in groups.items():
            sql.load_columns(db, name, reason=pa.array(reasons))
        sql.load_columns(db, "reconfigured", bundle=pa.array(reconfigured, pa.string()))
        db.execute("""
            CREATE VIEW earlier AS SELECT *, text IS NOT NULL AS has_text FROM earlier_rows;
            CREATE VIEW today AS SELECT *, text IS NOT NULL AS has_text FROM today_rows;
            CREATE VIEW released AS SELECT * FROM earlier SEMI JOIN places USING (shard, "row");
            CREATE VIEW drops AS FROM new_drops UNION ALL FROM old_drops
        """)

    def gone(self) -> list[Gone]:
        self._db.execute(_UIDS_GONE)
        self._db.execute(_SPOILED)
        self._db.execute(_TEXTS_GONE)
        return [*self._summarize("uids"), *self._summarize("spoiled"), *self._summarize("texts")]

    def add_copies(self, others: Sequence[PartTables]) -> bool:
        """Add those of today's other parts that hold the uid or the content of what `gone` missed. Says if any did."""

        def contents_of(number: int) -> pa.Table:
            rows = _identities(open_parquet(self._store.get(others[number].rows)))
            return rows.append_column("shard", pa.repeat(number, len(rows)))

        db = self._db
        if not db.execute("FROM nameless LIMIT 1").fetchall():
            return False
        sql.load(db, "others", _CONTENTS, self._each_readable(contents_of, range(len(others))))
        holders = db.execute("""
            SELECT shard FROM others SEMI JOIN nameless USING (content)
            UNION SELECT shard FROM others SEMI JOIN nameless USING (file_hash)
            UNION SELECT shard FROM others SEMI JOIN nameless USING (uid)
        """).fetchall()
        sql.load(db, "held", _ROWS, self._each(self._rows, [others[number] for (number,) in holders]))
        db.execute("INSERT INTO today_rows FROM held")
        return bool(holders)

    def _summarize(self, noun: Noun) -> Iterator[Gone]:
        by_bundle: dict[str, dict[int, int]] = {}
        counts = f"SELECT bundle, shard, count(*) FROM {noun} GROUP BY bundle, shard ORDER BY shard"
        for bundle, shard, count in self._db.execute(counts).fetchall():
            by_bundle.setdefault(bundle, {})[shard] = count
        firsts = f"SELECT uid, times FROM {noun} WHERE bundle = ? ORDER BY uid, times LIMIT {_EXAMPLES}"
        for bundle, by_shard in by_bundle.items():
            examples = [_name(*each) for each in self._db.execute(firsts, [bundle]).fetchall()]
            yield Gone(noun, bundle, by_shard, examples)

    def _rows(self, part: PartTables, shard: int = -1) -> pa.Table:
        file = open_parquet(self._store.get(part.rows))
        rows = _identities(file)
        columns = {
            **_named(part.bundle, rows["uid"]),
            **{name: rows[name] for name in _HASHES.names},
            "shard": pa.repeat(shard, len(rows)),
            "row": np.arange(len(rows)),
        }
        if part.may_have_texts:
            texts = _texts_of(file)
            columns |= {name: texts[name] for name in _TEXTS.names}
        return conform(columns, _ROWS)

    def _drops(self, part: PartTables, is_new: bool) -> pa.Table:
        drops = self._store.table(part.drops, ["uid", "segment", "reason"])
        columns = {"segment": drops["segment"], "reason": drops["reason"], "is_new": pa.repeat(is_new, len(drops))}
        return conform(_named(part.bundle, drops["uid"]) | columns, _DROPS)

    def _each(self, read: Callable[[T], pa.Table], items: Iterable[T]) -> Iterator[pa.Table]:
        return map_ahead(read, items, _PARTS_AT_ONCE) if self._store.root.remote else map(read, items)

    def _each_readable(self, read: Callable[[T], pa.Table], items: Iterable[T]) -> Iterator[pa.Table]:
        def attempt(item: T) -> pa.Table | None:
            try:
                return read(item)
            except (MissingError, CorruptError):
                return None

        return (table for table in self._each(attempt, items) if table is not None)


def count_texts(store: Store, contents: Contents, shards: Sequence[int], enough: float) -> int:
    """Count the texts that a release has in some of its shards, but read no further once there are `enough`."""
    count, is_text = 0, dict[int, NDArray[np.bool_] | None]()
    for places in _places_in(store, contents, shards):
        numbers, rows = to_numpy(places["shard"]), to_numpy(places["row"])
        for number in np.unique(numbers).tolist():
            if number not in is_text:
                is_text[number] = _mark_texts(store, contents.shards[number].rows)
            marks = is_text[number]
            if marks is not None:
                count += int(marks[rows[numbers == number]].sum())
            if count >= enough:
                return count
    return count


def _mark_texts(store: Store, rows: File) -> NDArray[np.bool_] | None:
    try:
        texts = _texts_of(open_parquet(store.get(rows)))
    except (MissingError, CorruptError):
        return None
    return to_numpy(pc.or_(texts[IS_STRETCH], texts["text"].is_valid()))


def _places_in(store: Store, contents: Contents, shards: Sequence[int]) -> Iterator[pa.Table]:
    """Yield the `shard` and `row` of the release's rows in these shards, which are in order."""
    wanted = np.array(shards, np.int32)

    def may_hold_any(piece: IndexPiece) -> bool:
        first = wanted.searchsorted(piece.first_shard)
        return int(first) < len(wanted) and piece.may_hold(wanted[first])

    for piece in filter(may_hold_any, contents.pieces):
        try:
            for places in read_pieces(store, [piece], _PLACES.names):
                yield places.filter(np.isin(to_numpy(places["shard"]), wanted))
        except (MissingError, CorruptError):
            continue


def _identities(file: pq.ParquetFile) -> pa.Table:
    """Return the uid and the `_HASHES` of a shard's rows. Only some kinds hash their files."""
    names = [name for name in ("uid", *_HASHES.names) if name in file.schema_arrow.names]
    rows = file.read(names, use_threads=False)
    return rows if FILE_HASH in names else rows.append_column(FILE_HASH, pa.nulls(len(rows), pa.uint64()))


def _texts_of(file: pq.ParquetFile) -> pa.Table:
    """Return the `_TEXTS` of a shard's rows: where each lies in its recording, and a hash of its text."""
    names = ("uid", "meta", IS_STRETCH, IS_CUT_BY_STEP, HAS_TEXT_BY_STEP)
    rows = file.read([name for name in names if name in file.schema_arrow.names], use_threads=False)
    found: list[tuple[Any, ...]] = []
    for batch in rows.to_batches(1 << 14):
        found += (_text_of(**row) for row in batch.to_pylist())
    return table_of_rows(found, _TEXTS)


def _text_of(uid: str, meta: str, **flags: bool | None) -> tuple[bool, float, float, int | None, bool]:
    fields = loads(meta)
    start, end = (finite_float(fields.get(key)) for key in TIMES)
    stretch = split_stretch(uid).stretch if STRETCH_MARK in uid else None
    if stretch:  # In `tts`, a stretch is a uid.
        start, end = stretch.start, stretch.end
    text = "" if flags.get(HAS_TEXT_BY_STEP) else str(fields.get("text") or "").strip()
    is_cut = bool(flags.get(IS_CUT_BY_STEP))
    is_listed = bool(flags.get(IS_STRETCH) or stretch) and not is_cut
    return is_listed, start or 0.0, end or math.inf, hash64(text) if text else None, is_cut


def _named(bundle: str, uids: pa.ChunkedArray) -> dict[str, Any]:
    has_stretches = pc.any(pc.match_substring(uids, STRETCH_MARK)).as_py()
    recordings = pc.replace_substring_regex(uids, STRETCH, "") if has_stretches else uids
    return {"uid": uids, "recording": recordings, "bundle": pa.repeat(bundle, len(uids))}


def _name(uid: str, times: list[float] | None) -> str:
    return stretch_uid(uid, *times) if times and STRETCH_MARK not in uid else uid

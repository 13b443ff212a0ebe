"""Reads a score table into DuckDB, from its file or from the store's copy, which spares parsing it again."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

import pyarrow as pa
from msgspec.structs import replace

from prep_assets.audio.names import tidy
from prep_assets.config.fields import SPEAKER, has_values
from prep_assets.engine.scores import ScoreCopy, ScoreSource
from prep_assets.errors import CorruptError, MissingError, abbreviate, printable
from prep_assets.inputs.cells import NUMBER_IN_TEXT
from prep_assets.inputs.json import Complain, Notice, dumps
from prep_assets.inputs.keys import fold_key
from prep_assets.records.names import Target, comparable, leaf_of, split_stretch
from prep_assets.records.read import RecordReader
from prep_assets.records.record import MANIFEST, Record
from prep_assets.records.redact import redacted
from prep_assets.records.schema import SPEAKER_KEYS, Schema
from prep_assets.store import paths, sql, tables
from prep_assets.store.exclusions import ALL_OF_IT, Exclusions
from prep_assets.store.hashing import fingerprint
from prep_assets.store.index import BATCH_ROWS, read_files

LAYER = MANIFEST + 1
MAX_COLUMNS = 1000
NAME_A_STRETCH = "To score one stretch, write its `offset` and `duration`."
SPELLED = pa.schema({"name": pa.string(), "stem": pa.string(), "leaf": pa.string()})
"""A name, and the two keys by which `spelled` brings it together with the uids that it may mean."""
LINES = pa.schema(
    [
        ("id", pa.string()),  # The name, with any times and channels. No two lines have the same.
        *SPELLED,  # Null if they all equal the id, as is usual.
        ("start_s", pa.float64()),
        ("end_s", pa.float64()),
        ("channels", pa.list_(pa.int32())),
        ("scores", pa.string()),  # JSON. Null if the store's copy withholds them.
        ("place", pa.string()),
    ]
)
SCORES_SUFFIX = ".scores.parquet"
SCORES_VERSION = 5
"""Raise this when the same table would be read or joined otherwise."""
_LINES_AT_ONCE = 1 << 14
_LOOK_AHEAD = 1000
_STANDARD = frozenset(map(fold_key, ("offset", "duration", *SPEAKER_KEYS)))
_NO_NUMBER = re.compile(r"|-|#?n/?a|none|null|[-+]?(nan|inf|infinity)|#(div/0|value|num)!", re.IGNORECASE)
"""How R, pandas and spreadsheets fill a gap in a column of numbers."""


def spelled(name: str) -> tuple[str, str, str]:
    """Return the `SPELLED` columns of a name that has no times."""
    leaf = leaf_of(name)
    return name, name if leaf == name else comparable(tidy(name)), leaf


class ScoreLines:
    """One table of a bundle, less the lines that name a uid which was taken down.

    A line that has the values of a `takedown --where` keeps those, for the index, and no other text.
    """

    def __init__(self, source: ScoreSource, excluded: Exclusions, *, has_speakers: bool, afresh: bool) -> None:
        if source.entry is None:
            raise MissingError(f"{source.bundle}: {source.absence}")
        self.name, self._source, self._excluded, self._has_speakers = source.written, source, excluded, has_speakers
        self._store, self._folder = source.store, paths.bundle(source.bundle).scores
        self._version, self._hash = source.entry.version, source.content_hash() or ""
        self.key = fingerprint([SCORES_VERSION, self._hash, has_speakers, excluded.version, excluded.redactions])

        self.copy: ScoreCopy | None = None
        """What is known of the table as it is now. None until it is parsed, unless the store has a copy."""
        stored = None if afresh else source.stored_copy()
        if stored and stored.key == self.key and self._store.files_in([self._folder]).issuperset(stored.files):
            self.copy = replace(stored, version=self._version)
            if self.copy != stored:
                self._store.save(source.copy_path, self.copy)

    def load_copy(self, db: sql.Database) -> bool:
        """Fill the table `lines` from the store's copy. Returns False if there is none, or it is damaged."""
        if not self.copy:
            return False
        try:
            _replace_lines(db, read_files(self._store, self.copy.files))
        except (MissingError, CorruptError):
            return False
        return True

    def parse(self, db: sql.Database) -> ScoreCopy:
        """Fill the table `lines` from the user's file. Returns the description of a copy that has no files yet."""
        schema = _ScoreSchema(self.name, SPEAKER_KEYS if self._has_speakers else (SPEAKER,))
        with self._source.location.open(self._version) as file:
            _replace_lines(db, self._batches(schema.read(file)))
        _remove_repeats(db, self.name)
        columns, numeric = sorted(schema.numeric | schema.texts.keys()), sorted(schema.numeric)
        return ScoreCopy(self.key, self._version, self._hash, [], columns, numeric, schema.texts, schema.warnings)

    def save(self, db: sql.Database, parsed: ScoreCopy) -> None:
        """Store the table `lines` as the copy."""
        files = []
        for batch in db.sql("FROM lines ORDER BY id").to_arrow_reader(BATCH_ROWS):
            data = tables.to_parquet(pa.Table.from_batches([batch]))
            files.append(self._store.put(self._folder, SCORES_SUFFIX, data))
        self.copy = replace(parsed, files=files)
        self._store.save(self._source.copy_path, self.copy)

    def _batches(self, records: Iterator[Record]) -> Iterator[pa.Table]:
        lines = map(self._line, records)
        while batch := list(islice(lines, _LINES_AT_ONCE)):
            table = tables.table_of_rows(batch, LINES)
            yield table.filter(~tables.among(table["id"], self._excluded)) if self._excluded else table

    def _line(self, record: Record) -> tuple[Any, ...]:
        id_, place = record.uid, record.where.removeprefix(f"{self.name}, ")
        where = self._excluded.where
        if where and has_values(record.fields, where):
            record.fields = redacted(record.fields, ALL_OF_IT, [ALL_OF_IT], where)
        if record.start is None and leaf_of(id_) == id_:
            return id_, None, None, None, None, None, None, dumps(record.fields), place
        target = split_stretch(id_)
        if record.is_stretch:
            id_ = str(Target(target.uid, record.stretch)) + "".join(f"&channel={each}" for each in record.channels)
        target.locate(record)
        return id_, *spelled(record.uid), record.start, record.end, record.channels, dumps(record.fields), place


class _ScoreSchema(Schema):
    """Takes every column of one table for a score, spelled as it was first met, and notes what each holds."""

    def __init__(self, name: str, speaker_keys: tuple[str, ...]) -> None:
        super().__init__(keeps_all=True, aliases={SPEAKER: speaker_keys})
        self._name = name
        self._ordinary: set[str] = set()
        """The keys met so far that are not `_STANDARD`, and so need no respelling."""
        self._last: tuple[tuple[str, ...], list[tuple[str, str]]] = (), []
        self._by_folded = {SPEAKER: SPEAKER}
        self.numeric: set[str] = set()
        """The columns that hold a number."""
        self.texts: dict[str, str] = {}
        """For each column that holds anything else, where it first does."""
        self.warnings: list[str] = []

    def read(self, file: BinaryIO) -> Iterator[Record]:
        """Yield each line, with sorted keys and no gaps.

        A bad line raises `CorruptError`, since a filter would take a lost score for a missing one.
        """
        records = RecordReader(self._name, self, LAYER, look_ahead=_LOOK_AHEAD).read(file, self._complain)
        head = list(islice(records, _LOOK_AHEAD))
        if not head:
            raise CorruptError(f"{self._name} has no scores. Write it again, or take it out of the bundle's `scores`.")
        for record in head:
            fields = record.fields
            self.numeric.update(column for column, key in self._columns(record) if _is_number(column, fields[key]))
        for record in chain(head, records):
            if record.fault:
                self._complain(f"{record.where} names no stretch: {record.fault}")
            fields, scores = record.fields, {}
            for column, key in self._columns(record):
                if self._is_score(column, fields[key], record.where):
                    scores[column] = fields[key]
            record.fields = scores
            yield record

    def respell(self, written: dict[str, Any], where: str, complain: Complain) -> dict[str, Any] | None:
        if self._ordinary.issuperset(written):
            return written
        for key in written:
            self._by_folded.setdefault(fold_key(key), printable(key))
            if fold_key(key) not in _STANDARD:
                self._ordinary.add(key)
        if len(self._by_folded) > MAX_COLUMNS:
            raise CorruptError(f"{self._name} has over {MAX_COLUMNS:,} columns. Keep those that you filter on.")
        return super().respell(written, where, complain)

    def _columns(self, record: Record) -> list[tuple[str, str]]:
        """List a line's columns in order, each with the key that the line has for it. Most lines have the same."""
        keys = tuple(record.fields)
        if keys != self._last[0]:
            columns = {self._by_folded[fold_key(key)]: key for key in keys}
            if len(columns) < len(keys):
                self._complain(f"{record.where} spells one column in two ways, among {abbreviate(keys)}")
            self._last = keys, sorted(columns.items())
        return self._last[1]

    def _complain(self, message: str) -> None:
        if not isinstance(message, Notice):
            raise CorruptError(f"{message}. Fix or remove that line of the score table.")
        self.warnings.append(str(message))

    def _is_score(self, column: str, value: Any, where: str) -> bool:
        """Say whether a value is more than a gap, and note what its column holds."""
        if _is_number(column, value):
            self.numeric.add(column)
            return True
        if value is None or value == "":
            return False
        if column in self.numeric and isinstance(value, str) and _NO_NUMBER.fullmatch(value.strip()):
            return False
        self.texts.setdefault(column, where)
        return True


def _is_number(column: str, value: Any) -> bool:
    if isinstance(value, str):
        return column != SPEAKER and bool(re.fullmatch(NUMBER_IN_TEXT, value.strip()))
    return type(value) in (int, float)


def _replace_lines(db: sql.Database, batches: Iterator[pa.Table]) -> None:
    db.execute("DROP TABLE IF EXISTS lines")
    sql.load(db, "lines", LINES, batches)


def _remove_repeats(db: sql.Database, name: str) -> None:
    """Keep the first of an id's lines if they are equal, and refuse them if they differ."""
    db.execute("""
        CREATE OR REPLACE TABLE repeated AS
        SELECT id, min(rowid) AS first, min(hash(scores)) <> max(hash(scores)) AS differs
        FROM lines GROUP BY id HAVING count(*) > 1
    """)
    conflict = db.execute("SELECT id, count(*) OVER () FROM repeated WHERE differs ORDER BY id LIMIT 1").fetchone()
    if conflict:
        id_, count = conflict
        firsts = "SELECT arg_min(place, rowid) FROM lines WHERE id = ? GROUP BY scores ORDER BY min(rowid) LIMIT 2"
        (first,), (second,) = db.execute(firsts, [id_]).fetchall()
        raise CorruptError(
            f"{name} gives {count:,} ids more than one score, such as {id_!r:.200} on {first} and {second}. "
            f"Keep one line for each id. {NAME_A_STRETCH}"
        )
    db.execute("DELETE FROM lines USING repeated WHERE lines.id = repeated.id AND lines.rowid <> first")

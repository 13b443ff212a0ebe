"""Finds the fields of rows that `where` and `Dataset.filter` name: among the columns, metadata and scores."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from prep_assets.backends import concurrently
from prep_assets.backends.base import SMALL_REQUESTS_AT_ONCE
from prep_assets.config.conditions import ALIASES, is_any_of
from prep_assets.errors import ConfigError, printable, suggest
from prep_assets.inputs.cells import NUMBER_IN_TEXT
from prep_assets.inputs.json import dumps, loads
from prep_assets.inputs.keys import fold_key, value_at
from prep_assets.kinds.arranging import OWN_SPLIT, VOICE
from prep_assets.records.names import stem_of
from prep_assets.records.schema import SPEAKER_KEYS
from prep_assets.store import Store
from prep_assets.store.exclusions import FILE_HASH, STRETCH_MARK, whole_of
from prep_assets.store.format import ScoreTable, Shard
from prep_assets.store.index import SCORES
from prep_assets.store.tables import ROWS, open_parquet, table_of, to_numpy, values_of
from prep_assets.store.takedown_format import Where

META_PREFIX = "meta:"
_SCORE_PREFIX = f"{META_PREFIX}{SCORES}:"

IS_STRETCH = "is_stretch"
"""A column of shards that is true in the rows of a record with a start or an end."""
SPEAKER = "speaker"
TIMES = ("start_s", "end_s")
"""The keys of metadata that place a row in its recording."""

_INTERNAL = (
    "item",
    "start",
    "stop",
    "content",
    "meta",
    "shard",
    "row",
    FILE_HASH,
    IS_STRETCH,
    OWN_SPLIT,
    SCORES,
    VOICE,
)
"""Columns hidden from users. A field of one of these names is the metadata's."""
_OPTIONAL = ("lang", "tags", "quality")
"""Columns that a kind may leave empty, though the metadata has such a field."""
QUALITY = "quality"
SCORABLE = (QUALITY, SPEAKER)
"""The columns that a score may be named after. A speaker overrides a row's own, and a quality needs rows with none."""
_TEXTS = pa.list_(pa.string())


def load_rows(
    store: Store, shards: Sequence[Shard], fields: Sequence[str], of_stretches: Sequence[str] = ()
) -> pa.Table:
    """Load the rows of `shards`, numbered from 0. Fields that are no column become `meta:<field>`.

    The fields `of_stretches` are looked up only in shards that hold a stretch.
    """

    def load(numbered: tuple[int, Shard]) -> pa.Table:
        file = open_parquet(store.get(numbered[1].rows))
        table = file.read([name for name in file.schema_arrow.names if name != "meta"], use_threads=False)
        has_stretches = IS_STRETCH in table.column_names and pc.any(table[IS_STRETCH]).as_py()
        table = with_fields(table, file, list(dict.fromkeys([*fields, *of_stretches])) if has_stretches else fields)
        table = table.append_column("shard", pa.array(np.full(len(table), numbered[0], np.int32)))
        return table.append_column("row", pa.array(np.arange(len(table), dtype=np.int32)))

    loaded = concurrently(load, enumerate(shards), when=store.root.remote, threads=SMALL_REQUESTS_AT_ONCE)
    return pa.concat_tables(loaded, promote_options="default")


def with_fields(rows: pa.Table, file: pq.ParquetFile, fields: Sequence[str]) -> pa.Table:
    """Add to columns of a shard's `file` each field that is not among them, as `meta:<field>`."""
    wanted = [field for field in fields if is_in_meta(rows, field)]
    if wanted:
        found = _looked_up(file.read(["meta"], use_threads=False)["meta"], wanted)
        for field in wanted:
            rows = rows.append_column(META_PREFIX + field, found[field])
    return rows


def with_scores(rows: pa.Table, fields: Sequence[str]) -> pa.Table:
    """Take `fields` out of the rows' scores, if they have any, for `column_for` to find."""
    wanted = [field for field in fields if field in (*_INTERNAL, *SCORABLE) or field not in rows.column_names]
    if wanted and SCORES in rows.column_names:
        distinct = pc.unique(rows[SCORES])
        found = _looked_up(distinct, wanted).take(pc.index_in(rows[SCORES], distinct))
        for field in wanted:
            rows = rows.append_column(_SCORE_PREFIX + field, found[field])
    return rows


def is_scored(rows: pa.Table, field: str) -> bool:
    """Say whether `with_scores` found all that these rows have of a field. Only a speaker may have two sources."""
    lacking = rows[_SCORE_PREFIX + field].null_count if _SCORE_PREFIX + field in rows.column_names else len(rows)
    return lacking == 0 if field == SPEAKER else lacking < len(rows)


def refuse_shadowing(origins: Mapping[str, str], own_fields: Iterable[str]) -> None:
    """Refuse a score that has the name of a field of every row, or of one of these. `origins` has each one's table."""
    common = filter(is_visible, (*ROWS.names, *ALIASES, "bundle", "part", "task"))
    taken = set(map(fold_key, (*{*common} - {QUALITY}, *own_fields))) - {SPEAKER}
    for column, table in origins.items():
        if fold_key(column) in taken:
            raise ConfigError(
                f"the score table {table} has the column {column!r}, and rows have a field of that name already. "
                "Rename the column, or remove it."
            )


def may_name_a_score(fields: Iterable[str], tables: Iterable[ScoreTable]) -> bool:
    """Say whether any of some fields may mean a column of these tables, however it is spelled."""

    def key(field: str) -> str:
        folded = fold_key(ALIASES.get(field, field).partition(".")[0])
        return SPEAKER if folded in map(fold_key, SPEAKER_KEYS) else folded

    return not set(map(key, fields)).isdisjoint(key(column) for table in tables for column in table.columns)


def _looked_up(objects: pa.Array | pa.ChunkedArray, fields: Sequence[str]) -> pa.Table:
    """Return these fields of a column of JSON objects, as lists of strings."""
    found: list[list[list[str] | None]] = [[] for _ in fields]
    for text in objects.to_pylist():
        parsed = loads(text or "{}")
        for field, values in zip(fields, found, strict=True):
            values.append(texts_of(_lookup(parsed, field)))
    return table_of(found, pa.schema(dict.fromkeys(fields, _TEXTS)))


def is_visible(column: str) -> bool:
    return not (column in _INTERNAL or column.startswith(META_PREFIX))


def is_in_meta(rows: pa.Table, field: str) -> bool:
    if field in _INTERNAL or field not in rows.column_names:
        return True
    return field in _OPTIONAL and rows[field].null_count == len(rows)


def column_for(rows: pa.Table, field: str) -> pa.ChunkedArray:
    """Return a field's values: its column, or for rows without one what was found in the metadata or the scores.

    A score table's speaker overrides a row's own. A row that lacks `speaker_id` or the like has its speaker there.
    """
    places = [field, META_PREFIX + field, _SCORE_PREFIX + field]
    if field in SPEAKER_KEYS:
        speaker = [_SCORE_PREFIX + SPEAKER, SPEAKER, META_PREFIX + SPEAKER]
        places = speaker if field == SPEAKER else places + speaker
    names = [name for name in places if name in rows.column_names and name not in _INTERNAL]
    found = [rows[name] for name in names if rows[name].null_count < len(rows)]
    if len(found) > 1:
        return pc.coalesce(*map(as_texts, found))
    return found[0] if found else pa.chunked_array([pa.nulls(len(rows), _TEXTS)])


def first_texts(column: pa.ChunkedArray) -> pa.Array:
    """Return each row's value as text, or the first of them if it has a list."""
    values, owners = values_of(column.combine_chunks())
    rows, firsts = np.unique(owners, return_index=True)
    places = np.full(len(column), -1)
    places[rows] = firsts
    return values.cast(pa.string()).take(pa.array(places, mask=places < 0))


def times_of(rows: pa.Table) -> tuple[pa.Array, pa.Array]:
    """Return the second at which each row starts and ends, if `TIMES` were loaded. Both are null if it has none."""
    starts, ends = (first_texts(column_for(rows, name)) for name in TIMES)
    is_number = pc.and_(*(pc.match_substring_regex(each, f"^{NUMBER_IN_TEXT}$") for each in (starts, ends)))
    return pc.if_else(is_number, starts, None).cast(pa.float64()), pc.if_else(is_number, ends, None).cast(pa.float64())


def family_column(rows: pa.Table, field: str) -> pa.ChunkedArray:
    """Return the names that a field relates each row by. The file that a stretch is cut from is an original of it."""
    column = column_for(rows, field)
    if field != "original_id" or not pc.any(pc.match_substring(rows["uid"], STRETCH_MARK)).as_py():
        return column
    pairs = zip(rows["uid"].to_pylist(), as_texts(column).to_pylist(), strict=True)
    return pa.chunked_array([pa.array([[*(own or ()), *_file_names(uid)] for uid, own in pairs], _TEXTS)])


def _file_names(uid: str) -> list[str]:
    """Name the file of a stretch with and without its extension, since records of one file may have either."""
    file = whole_of(uid)
    return [] if file == uid else list(dict.fromkeys([stem_of(file), file]))


def as_texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert each value to a list of strings."""
    if pa.types.is_list(column.type):
        return column.cast(_TEXTS)
    values = column.cast(pa.string()).combine_chunks()
    offsets = np.concatenate([[0], to_numpy(values.is_valid()).cumsum()], dtype=np.int32)
    return pa.chunked_array([pa.ListArray.from_arrays(offsets, values.drop_null(), mask=values.is_null())])


def require(setting: str, field: str, present: Collection[str], columns: Collection[str]) -> None:
    """Refuse a field that no row has, which is more likely misspelled than meant. With no rows, any will do."""
    if columns and field not in present:
        raise ConfigError(
            f"`{setting}`: no row has {field!r}.{nearest_field(field, columns)} Name a key that `explain --json` "
            "shows in a row's `meta`; a tokens bundle keeps further keys of its manifest with `keep_fields`."
        )


def nearest_field(field: str, columns: Iterable[str]) -> str:
    """Return a space and a question that offers the column which a user may have meant, or nothing."""
    known = (name for name in (*columns, *ALIASES) if may_suggest(name) and ALIASES.get(name, name) != field)
    nearest = suggest(field, known)
    return f" {nearest}" if nearest.endswith("?") else ""


def may_suggest(column: str) -> bool:
    """Say whether a column is a field to users. One such as `speakers_stop` only places a row in an array."""
    return is_visible(column) and not column.endswith(("_start", "_stop"))


def fields_of_rows(file: pq.ParquetFile) -> Iterator[dict[str, Any]]:
    """Yield all fields of each row of a shard's table: its metadata, and its visible columns."""
    names = ["meta", *filter(is_visible, file.schema_arrow.names)]
    for batch in file.iter_batches(columns=names, use_threads=False):
        for row in batch.to_pylist():
            meta = loads(row.pop("meta"))
            yield row | meta | {"uid": row["uid"]}


def values_in(row: Mapping[str, Any], field: str) -> list[str]:
    """Return what one row has in a field, as text. All the keys that may give a speaker count as one field."""
    names = SPEAKER_KEYS if field in SPEAKER_KEYS else [ALIASES.get(field, field)]
    return [value for name in names for value in texts_of(_lookup(row, name)) or ()]


def has_values(row: Mapping[str, Any], alternatives: Iterable[Where]) -> bool:
    """Say whether one row has all the fields of any of the `alternatives`, each with one of its values."""
    return any(
        all(is_any_of(field, values_in(row, field), wanted) for field, wanted in where.items())
        for where in alternatives
    )


def _lookup(meta: Any, field: str) -> Any:
    """Find a field by its name in any letter case, or by a dotted path such as `audio_quality.score`."""
    names = (field, *(alias for alias, meant in ALIASES.items() if meant == field))
    for name in names:
        if name in meta:
            return meta[name]
    for name in names:
        value = value_at(meta, name)
        if value is not None:
            return value
    for step in field.split("."):
        meta = value_at(meta, step) if isinstance(meta, dict) else None
    return meta


def texts_of(value: Any) -> list[str] | None:
    """Convert a value to a list of strings, since metadata has no fixed types."""
    if value is None:
        return None
    listed = value if isinstance(value, list) else [value]
    values = (int(each) if isinstance(each, float) and each.is_integer() else each for each in listed)
    return [printable(each) if isinstance(each, str) else dumps(each).decode() for each in values if each is not None]

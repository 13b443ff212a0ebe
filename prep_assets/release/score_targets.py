"""Finds the file, and any stretch of it, that each line of a score table means, out of core.

`records` says what a name means. DuckDB only brings each line together with the few uids that it may mean.

Here a `file` is what a line for a whole recording names: a uid, or the file that uids such as `talk.wav#t=8,10` share.
"""

from collections.abc import Iterator
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from prep_assets.errors import CorruptError
from prep_assets.inputs.json import loads
from prep_assets.records.join import targets_in
from prep_assets.records.names import AmbiguousNameError, Names, Target, leaf_of, may_be_one_file, split_stretch
from prep_assets.records.record import Record, Stretch
from prep_assets.release.score_tables import LINES, SPELLED, spelled
from prep_assets.store import sql, tables
from prep_assets.store.index import BATCH_ROWS
from prep_assets.store.tables import table_of_rows

_TARGET = pa.schema([("file", pa.string()), *map(LINES.field, ("start_s", "end_s", "channels"))])
_TARGETS = pa.schema([("id", pa.string()), *_TARGET, ("scores", pa.string()), ("place", pa.string())])
"""The lines that mean something, each with what it means."""
KNOWN = pa.schema([*SPELLED, *_TARGET, ("uid", pa.string()), ("is_stored", pa.bool_())])
"""A name that a group has. It is a uid's file or, if `uid` is null, an id that a manifest gave."""
_NAMES_AT_ONCE = 1 << 17

# Records may name a file of stretches with or without its extension, so such a file goes by its stem.
_UNITE_SPELLINGS = """
    CREATE TABLE cut AS SELECT DISTINCT uid AS owner, stem AS shared FROM known
        WHERE uid IS NOT NULL AND stem IN (SELECT stem FROM known WHERE uid <> file);
    CREATE OR REPLACE TABLE known AS
        SELECT known.* REPLACE (coalesce(shared, file) AS file) FROM known LEFT JOIN cut ON owner = coalesce(uid, file);
"""
# A line whose stem is that of one file, and of nothing else, means that file. `Names` decides for the others.
_PLAIN = """
    CREATE MACRO parent(stem) AS regexp_extract(stem, '([^/]+)/[^/]*$', 1);
    CREATE TABLE plain AS SELECT DISTINCT stem, file FROM known ANTI JOIN (
        SELECT stem FROM known GROUP BY stem HAVING min(hash(file)) <> max(hash(file)) OR count(uid) < count(*)
    ) USING (stem);
"""
_SORT_OUT = """
    CREATE OR REPLACE VIEW spelled AS
        SELECT * REPLACE (coalesce(name, id) AS name, coalesce(stem, id) AS stem, coalesce(leaf, id) AS leaf)
        FROM lines;
    CREATE OR REPLACE TABLE targets AS
        SELECT id, file, start_s, end_s, channels, scores, if(start_s IS NULL, NULL, place) AS place
        FROM spelled JOIN plain USING (stem);
    CREATE OR REPLACE TABLE pending AS FROM spelled ANTI JOIN plain USING (stem) SEMI JOIN known USING (leaf);
    CREATE OR REPLACE TABLE candidates AS
        SELECT DISTINCT name, leaf, file, start_s, end_s, channels, uid IS NULL AS is_id
        FROM known SEMI JOIN pending USING (leaf);
"""
_IN_SHARE = "hash(leaf) % $count = $number"
# `Names` must also know the folders that the lines' paths may lie in, and one file shows each.
_IN_FOLDERS = f"""
    SELECT min(file) FROM known WHERE uid IS NOT NULL AND contains(stem, '/')
    AND parent(stem) IN (SELECT parent(stem) FROM pending WHERE {_IN_SHARE})
    GROUP BY regexp_replace(stem, '[^/]*$', '')
"""
# Of several lines for all of one file, one that has its very name overrules those that differ from it.
_ROUTE = """
    CREATE OR REPLACE TABLE rivals AS FROM targets WHERE start_s IS NULL AND file IN (
        SELECT file FROM targets WHERE start_s IS NULL GROUP BY file HAVING count(*) > 1
    );
    CREATE OR REPLACE TABLE overruled AS
        SELECT rivals.id FROM rivals JOIN rivals AS own USING (file)
        WHERE own.id = file AND rivals.scores IS DISTINCT FROM own.scores;
    CREATE OR REPLACE TABLE routed AS
        SELECT number, uid, targets.* FROM targets JOIN known USING (file)
        WHERE targets.start_s IS NULL AND uid IS NOT NULL AND number >= 0 AND id NOT IN (FROM overruled)
        UNION ALL
        SELECT number, NULL, targets.* FROM targets JOIN (
            SELECT DISTINCT number, file FROM known SEMI JOIN (FROM targets WHERE start_s IS NOT NULL) USING (file)
        ) USING (file) WHERE start_s IS NOT NULL AND number >= 0
        ORDER BY number;
"""
_DIFFERING = """
    SELECT file, list(id), arg_min(lines.place, (lines.scores, id)), arg_max(lines.place, (lines.scores, id))
    FROM rivals JOIN lines USING (id) SEMI JOIN routed USING (id) WHERE lines.scores IS NOT NULL
    GROUP BY file HAVING min(lines.scores) <> max(lines.scores) ORDER BY file
"""


def known_uids(uids: pa.Array, *, is_stored: bool) -> Iterator[pa.Table]:
    for start in range(0, len(uids), BATCH_ROWS):
        own = uids[start : start + BATCH_ROWS]
        columns = dict.fromkeys([*SPELLED.names, "file"], own)
        listed = own.to_pylist()
        if list(map(leaf_of, listed)) != listed:
            files = [split_stretch(uid).uid for uid in listed]
            columns = dict(zip(columns, (*zip(*map(spelled, files), strict=True), files), strict=True))
        yield tables.conform(columns | {"uid": own, "is_stored": pa.repeat(is_stored, len(own))}, KNOWN)


def known_ids(uids: pa.Table) -> pa.Table:
    """List the ids that a manifest gave to some uids and their stretches."""
    found = []
    for row in uids.filter(pc.match_substring(uids["facts"], '"names"')).to_pylist():
        for name, target in targets_in(row["uid"], loads(row["facts"])):
            if target != Target(name):
                found.append((*spelled(name), row["uid"], *(target.stretch or (None, None, None)), None, False))
    return table_of_rows(found, KNOWN)


def prepare_known(db: sql.Database) -> None:
    """Make the table `known` ready for `route_lines`, once all names are in it."""
    if db.execute("FROM known WHERE uid <> file LIMIT 1").fetchall():
        db.execute(_UNITE_SPELLINGS)
    db.execute(_PLAIN)


def _find_targets(db: sql.Database, table: str) -> None:
    """Fill `targets` with the file and the times that each of the `lines` means, if it means any."""
    db.execute(_SORT_OUT)
    ((size,),) = db.execute("SELECT (SELECT count(*) FROM pending) + (SELECT count(*) FROM candidates)").fetchall()
    count = -(-size // _NAMES_AT_ONCE)
    for number in range(count):
        share = {"count": count, "number": number}
        files, ids = [file for (file,) in db.execute(_IN_FOLDERS, share).fetchall()], []
        query = f"SELECT name, file, start_s, end_s, channels, is_id FROM candidates WHERE {_IN_SHARE}"
        for name, file, start, end, channels, is_id in db.execute(query, share).fetchall():
            if is_id:
                ids.append((name, Target(file, None if start is None else Stretch(start, end, tuple(channels)))))
            else:
                files.append(file)
        names, found = Names(files, ids), []
        query = f"SELECT id, name, start_s, end_s, channels, scores, place FROM pending WHERE {_IN_SHARE} ORDER BY id"
        for id_, name, start, end, channels, scores, place in db.execute(query, share).fetchall():
            try:
                target = names.find(name)
            except AmbiguousNameError as error:
                raise CorruptError(f"{table}, {place}: {error}") from None
            if target:
                record = target.locate(Record(name, {}, start, end, tuple(channels or ())))
                found.append((id_, record.uid, record.start, record.end, record.channels, scores, place))
        db.from_arrow(table_of_rows(found, _TARGETS)).insert_into("targets")


def route_lines(db: sql.Database, table: str) -> None:
    """Fill `routed` with what each of the `lines` means, by group. Two spellings of one file must have equal scores.

    Paths such as `x/a.wav` and `y/a.wav` are two files, of which the bundle may lack one. Neither line counts.
    """
    _find_targets(db, table)
    db.execute(_ROUTE)
    undecided = []
    for file, ids, first, second in db.execute(_DIFFERING).fetchall():
        if all(may_be_one_file(one, other) for one, other in combinations(ids, 2)):
            raise CorruptError(f"{table}, {first} and {second} give {file!r:.200} different scores. Keep one line.")
        undecided += ids
    if undecided:
        db.execute("DELETE FROM routed WHERE id IN (SELECT unnest(?))", [undecided])

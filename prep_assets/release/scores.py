"""Gives the lines of score tables to a dataset's uids and rows, out of core, and counts what does not match.

Each group's scores are kept in a file for each table, so a change costs only its own groups.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from prep_assets.backends import concurrently
from prep_assets.config.fields import IS_STRETCH, QUALITY, TIMES, column_for, load_rows, refuse_shadowing, times_of
from prep_assets.engine.scores import ScoreCopy
from prep_assets.engine.selection import Selection
from prep_assets.errors import ConfigError, CorruptError
from prep_assets.inputs.json import dumps, loads
from prep_assets.inputs.keys import fold_key
from prep_assets.records.join import by_row, merged
from prep_assets.records.names import split_stretch
from prep_assets.records.record import Record, Stretch
from prep_assets.release.groups import GroupScores, PartGroup, names_speakers
from prep_assets.release.score_tables import LAYER, NAME_A_STRETCH, SCORES_SUFFIX, SCORES_VERSION, ScoreLines
from prep_assets.release.score_targets import KNOWN, known_ids, known_uids, prepare_known, route_lines
from prep_assets.release.stretches import CHANNEL, channels_in
from prep_assets.store import Store, paths, sql, tables
from prep_assets.store.exclusions import STRETCH_MARK, TAKEN_DOWN, overlap, times_of_row
from prep_assets.store.format import File, PartRecord, ScoreTable
from prep_assets.store.hashing import fingerprint
from prep_assets.store.index import read_files
from prep_assets.store.takedown_format import Times

_SCORED = pa.schema({"uid": pa.string(), "segment": pa.int32(), "scores": pa.string(), "id": pa.string()})
"""The scores of a uid, or of one of its segments, and the line that gave them. Of two for one row, the first counts."""
_RowTimes = dict[tuple[str, int | None], Stretch]
"""When each row of a file lies in it, by uid and segment. A uid that is a stretch itself has no segment."""
_START_KEYS = frozenset(map(fold_key, ("start", "start_time", "start_sec", "start_ms", "begin", "begin_time", "onset")))
_TAKEN_DOWN = -1
"""The group number of the uids that were taken down, or of which a build has left anything out for a takedown."""

_ON_SEVERAL_STRETCHES = """
    SELECT id, count(*) FROM routed JOIN stretches USING (number, uid)
    WHERE start_s IS NULL AND contains(scores, ?) GROUP BY id HAVING count(*) > 1 ORDER BY id LIMIT 1
"""
# After a takedown, a line that scores nothing may be about what went: by its path, or by an id that went with it.
_WITHHOLD = """
    CREATE OR REPLACE TABLE lines AS SELECT * REPLACE (
        CASE WHEN id IN (SELECT id FROM scored) THEN scores
        WHEN id NOT IN (SELECT id FROM targets) AND NOT EXISTS (FROM known WHERE uid IS NULL) THEN scores END AS scores
    ) FROM lines
"""


class JoinedTable(Struct):
    """What joining one score table to a bundle's uids gave."""

    key: str
    groups: dict[str, File]
    """The `_SCORED` of each group in order, by a key that covers its rows and its lines."""
    counts: ScoreTable
    warning: str


class JoinedScores(Struct):
    known: dict[str, File]
    """The `KNOWN` of each group of a bundle, by a key that covers its uids."""
    tables: dict[str, JoinedTable]
    redactions: str = ""
    """A fingerprint of what builds had left out of the bundle for a takedown, other than by name, if anything."""
    shards: list[list[str]] = []
    """For each group, the paths of the tables of rows that were joined. They are no `File`s, so they keep none."""


@dataclass
class Scores:
    joined: dict[str, JoinedScores] = field(default_factory=dict)
    """By bundle, for those that have tables."""
    warnings: list[str] = field(default_factory=list)

    def counts(self, bundle: str) -> list[ScoreTable]:
        return [table.counts for table in self.joined[bundle].tables.values()] if bundle in self.joined else []

    @property
    def columns(self) -> list[str]:
        return [name for bundle in self.joined for table in self.counts(bundle) for name in table.columns]


def join_scores(
    selection: Selection, groups: Sequence[PartGroup], cached: dict[str, JoinedScores], afresh: bool
) -> Scores:
    """Give each group its scores. `cached` is what the last indexing found."""
    scores, store = Scores(), selection.project.store
    has_redacted = False
    for bundle in (name for name in selection.parts if selection.plans[name].scores):
        plan, own = selection.plans[bundle], [group for group in groups if group.bundle == bundle]
        copies, joined = {}, {}
        with ExitStack() as stack:
            join = _BundleJoin(selection, bundle, own, cached.get(bundle) or JoinedScores({}, {}), stack)
            for source in plan.scores:
                lines = ScoreLines(source, plan.excluded, has_speakers=names_speakers(plan.kind), afresh=afresh)
                copies[lines.name], joined[lines.name] = join.run(lines)
        redactions = fingerprint(plan.excluded.redactions) if plan.excluded.redactions else ""
        shards = [[shard.rows.path for shard in group.shards] for group in own]
        scores.joined[bundle] = JoinedScores(join.known, joined, redactions, shards)
        if redactions and not (bundle in cached and cached[bundle].redactions == redactions):
            _keep_only(store, paths.bundle(bundle).scores, (file for each in copies.values() for file in each.files))
            has_redacted = True
        origins = _origins(selection, copies)
        for group, *files in zip(own, *(table.groups.values() for table in joined.values()), strict=True):
            group.scores = GroupScores(files, origins)
        scores.warnings += [f"{bundle}: {warning}" for copy in copies.values() for warning in copy.warnings]
        scores.warnings += [f"{bundle}: {table.warning}" for table in joined.values() if table.warning]
    if has_redacted:
        in_use = (file for group in groups if group.scores for file in group.scores.files)
        _keep_only(store, paths.dataset(selection.name).index, in_use)
    return scores


def _keep_only(store: Store, folder: str, files: Iterable[File]) -> None:
    """Delete a folder's other files of scores. They may have the words, and a purge may have been run already."""
    for file in store.files_in([folder]).difference(files):
        if file.path.endswith(SCORES_SUFFIX) and paths.role_of(file.path) == "data":
            (store.root / file.path).delete()


def _origins(selection: Selection, copies: dict[str, ScoreCopy]) -> dict[str, str]:
    """Return each column's table, once it is known that no column is ambiguous, or unfit for its condition."""
    config, origins, folded = selection.config, dict[str, str](), dict[str, str]()
    conditions = config.conditions + config.entry_conditions
    compared = {fold_key(name) for name, each in conditions if (each.min, each.max) != (None, None)}
    for name, copy in copies.items():
        for column in copy.columns:
            other = folded.setdefault(fold_key(column), name)
            if other != name:
                raise ConfigError(f"the score tables {other} and {name} both have {column!r}. Rename it in one.")
            if fold_key(column) in compared and column in copy.numeric and column in copy.texts:
                raise ConfigError(
                    f"`min` and `max` need numbers, but {column!r} is no number in {copy.texts[column]}. "
                    "Write it with a decimal point and nothing else, or leave it empty."
                )
            if fold_key(column) == QUALITY and column in copy.texts:
                raise ConfigError(f"{column!r} is no number in {copy.texts[column]}. Fix it, or rename the column.")
            origins[column] = name
    refuse_shadowing(origins, ())
    return origins


class _BundleJoin:
    """Joins a bundle's tables to its groups, one table at a time. DuckDB is opened only if something has changed."""

    def __init__(
        self, selection: Selection, bundle: str, groups: list[PartGroup], cached: JoinedScores, stack: ExitStack
    ) -> None:
        self._plan, self._groups, self._cached, self._stack = selection.plans[bundle], groups, cached, stack
        self._store, self._paths = selection.project.store, paths.dataset(selection.name)
        records = {plan.part.key: plan.record for plan in selection.parts[bundle] if plan.record}
        self._records = [[records[shard.part] for shard in group.shards] for group in groups]
        self._keys = [
            fingerprint([SCORES_VERSION, self._plan.excluded.version, [(each.part, each.files) for each in own]])
            for own in self._records
        ]
        self.known = {key: cached.known[key] for key in self._keys if key in cached.known}

    def run(self, lines: ScoreLines) -> tuple[ScoreCopy, JoinedTable]:
        key, cached = fingerprint([lines.key, self._keys]), self._cached.tables.get(lines.name)
        reusable = self._intact(cached.groups) if cached else {}
        if lines.copy and cached and cached.key == key and reusable == cached.groups:
            return lines.copy, cached

        db = self._db
        files = self._score(lines.name, reusable) if lines.load_copy(db) else None
        if files is None:
            parsed = lines.parse(db)
            files = self._score(lines.name, reusable)
            if self._plan.excluded:
                db.execute(_WITHHOLD)
            lines.save(db, parsed)
        assert lines.copy and files is not None
        self._refuse_start_as_score(lines.name, lines.copy.numeric)
        return lines.copy, JoinedTable(key, files, *_count(db, lines.name, lines.copy, self._lines_of_gone_rows()))

    def _lines_of_gone_rows(self) -> list[str]:
        """List the ids of the lines that score nothing, and are about a time that was taken down."""
        excluded, gone = self._plan.excluded, defaultdict[str, list[Times]](list)
        if not excluded:
            return []
        for uid, times in chain(excluded.stretches.items(), *(each.items() for each in excluded.redactions.values())):
            gone[uid] += times
        query = """
            SELECT id, uid, start_s, end_s FROM targets ANTI JOIN scored USING (id)
            JOIN (SELECT uid, file FROM known WHERE number = ? OR uid IN (SELECT unnest(?::VARCHAR[]))) USING (file)
            WHERE start_s IS NOT NULL
        """
        return [
            id_
            for id_, uid, start, end in self._db.execute(query, [_TAKEN_DOWN, list(excluded.stretches)]).fetchall()
            for times in ([times_of_row(uid, {})] if uid in excluded or STRETCH_MARK in uid else gone[uid])
            if overlap((start, end), times)
        ]

    def _refuse_start_as_score(self, table: str, columns: list[str]) -> None:
        """Refuse a line with a column such as `start` for a uid of several stretches. It would score them all."""
        column = next((column for column in columns if fold_key(column) in _START_KEYS), None)
        if column is None:
            return

        def stretches() -> Iterator[pa.Table]:
            for number, group in enumerate(self._groups):
                for rows in read_files(self._store, (shard.rows for shard in group.shards), ["uid", IS_STRETCH]):
                    own_uids = pc.unique(rows["uid"].filter(pc.match_substring(rows["uid"], STRETCH_MARK)))
                    cut = rows["uid"].filter(rows[IS_STRETCH]) if IS_STRETCH in rows.column_names else own_uids
                    yield pa.table({"uid": cut, "number": pa.repeat(number, len(cut))})

        self._db.execute("DROP TABLE IF EXISTS stretches")
        sql.load(self._db, "stretches", pa.schema({"uid": pa.string(), "number": pa.int32()}), stretches())
        for id_, count in self._db.execute(_ON_SEVERAL_STRETCHES, [f"{dumps(column).decode()}:"]).fetchall():
            raise CorruptError(
                f"{table} gives {id_!r:.200} a {column!r}, which names no stretch, so the line would score all "
                f"{count:,} of them. {NAME_A_STRETCH} Or, if {column!r} is a score, rename it."
            )

    def _intact(self, files: dict[str, File]) -> dict[str, File]:
        damaged = set(self._store.damaged_among(files.values()))
        return {key: file for key, file in files.items() if file.path not in damaged}

    @cached_property
    def _db(self) -> sql.Database:
        """Open a database with the table `known`, of all names that the bundle has."""
        db, intact = self._stack.enter_context(sql.database()), self._intact(self.known)

        def numbered() -> Iterator[pa.Table]:
            for number, key in enumerate(self._keys):
                self.known[key] = intact.get(key) or self._put_known(self._records[number])
                for rows in read_files(self._store, [self.known[key]]):
                    yield rows.append_column("number", pa.repeat(number, len(rows)))
            gone = set(self._plan.excluded).union(*self._plan.excluded.redactions.values())
            for rows in known_uids(pa.array(sorted(gone), pa.string()), is_stored=False):
                yield rows.append_column("number", pa.repeat(_TAKEN_DOWN, len(rows)))

        sql.load(db, "known", KNOWN.append(pa.field("number", pa.int32())), numbered())
        prepare_known(db)
        return db

    def _put_known(self, records: list[PartRecord]) -> File:
        def allowed(file: File, *columns: str) -> pa.Table:
            rows = self._store.table(file, ["uid", *columns]).drop_null()
            return rows.filter(~tables.among(rows["uid"], self._plan.excluded))

        def of_part(record: PartRecord) -> list[pa.Table]:
            assert record.shard
            found = list(known_uids(pc.unique(allowed(record.shard.rows)["uid"]), is_stored=True))
            if record.uids.dropped:
                drops = allowed(record.tables["drops"], "reason")
                drops = drops.filter(pc.not_equal(drops["reason"], TAKEN_DOWN))
                found += known_uids(pc.unique(drops["uid"]), is_stored=False)
            return [*found, known_ids(allowed(record.tables["uids"], "facts"))]

        parts = concurrently(of_part, records, when=self._store.root.remote)
        known = pa.concat_tables(rows for found in parts for rows in found)
        return self._store.put(self._paths.cached, ".names.parquet", tables.to_parquet(known))

    def _score(self, table: str, reusable: dict[str, File]) -> dict[str, File] | None:
        """Store each group's share of `lines`, and load them all as `scored`. Returns None if any is withheld."""
        db = self._db
        route_lines(db, table)
        line = "concat_ws('|', uid, id, file, start_s, end_s, channels::VARCHAR, scores)"
        digests = dict(db.execute(f"SELECT number, sum(md5_number_lower({line})) FROM routed GROUP BY 1").fetchall())
        files = {}
        for number, group_key in enumerate(self._keys):
            key = fingerprint([group_key, str(digests.get(number))])
            if key in reusable:
                files[key] = reusable[key]
                continue
            query = "SELECT DISTINCT uid, NULL::INTEGER AS segment, scores, id FROM routed WHERE number = ? AND "
            wholes = db.sql(query + "start_s IS NULL ORDER BY uid, id", params=[number]).to_arrow_table()
            scored = pa.concat_tables([self._score_rows(table, number), wholes.cast(_SCORED)])
            files[key] = self._store.put(self._paths.index, SCORES_SUFFIX, tables.to_parquet(scored))
        db.execute("DROP TABLE IF EXISTS scored")
        schema = pa.schema({"uid": pa.string(), "id": pa.string()})
        sql.load(db, "scored", schema, read_files(self._store, files.values(), schema.names))
        withheld = "FROM scored SEMI JOIN (FROM lines WHERE scores IS NULL) USING (id) LIMIT 1"
        return None if db.execute(withheld).fetchall() else files

    def _score_rows(self, table: str, number: int) -> pa.Table:
        """Return the scores of the rows that a group's lines for stretches name."""
        of_files = "SELECT DISTINCT file FROM routed WHERE number = $1 AND start_s IS NOT NULL"
        query = f"SELECT DISTINCT uid, file FROM known WHERE number = $1 AND file IN ({of_files}) AND uid IS NOT NULL"
        files = dict(self._db.execute(query, [number]).fetchall())
        if not files:
            return _SCORED.empty_table()
        rows, kind = self._timed_rows(number, files), self._plan.kind
        soundtrack = kind.soundtrack(kind.layout())
        query = f"""
            SELECT DISTINCT file, id, start_s, end_s, channels, scores, place FROM routed
            WHERE number = $1 AND file IN ({of_files}) ORDER BY file, id
        """
        scored: list[Any] = []
        for file, own in groupby(self._db.execute(query, [number]).fetchall(), itemgetter(0)):
            lines = []
            for _, id_, start, end, channels, scores, place in own:
                fields, where = loads(scores or "{}"), f"{table}, {place}"
                lines.append(Record(file, fields, start, end, tuple(channels or ()), id=id_, layer=LAYER, where=where))
            scored += _scores_by_row(lines, rows[file], soundtrack.rate_hz if soundtrack else float("inf"))
        return tables.table_of_rows(scored, _SCORED)

    def _timed_rows(self, number: int, files: dict[str, str]) -> dict[str, _RowTimes]:
        """Find when each row of some uids lies in its file. `files` gives each uid its file."""
        found = defaultdict[str, _RowTimes](dict)
        timed = {uid: split_stretch(uid).stretch for uid in files}
        for uid, stretch in timed.items():
            if stretch:
                found[files[uid]][uid, None] = stretch
        if not all(timed.values()):
            rows = load_rows(self._store, self._groups[number].shards, TIMES, [CHANNEL])
            columns = rows["uid"], rows["segment"], *times_of(rows), column_for(rows, CHANNEL)
            for uid, segment, start, end, channels in zip(*(each.to_pylist() for each in columns), strict=True):
                if uid in files and not timed[uid] and start is not None:
                    found[files[uid]][uid, segment] = Stretch(start, end, channels_in(channels))
        return found


def _scores_by_row(
    lines: list[Record], rows: _RowTimes, rate_hz: float
) -> Iterator[tuple[str, int | None, bytes, str]]:
    """Yield the `_SCORED` of the rows of one file that its lines for stretches name."""
    keys, wholes = sorted(rows), [line for line in lines if not line.is_stretch]
    own_uids = {uid: number for number, (uid, segment) in enumerate(keys) if segment is None}
    inexact = (line for line in lines if line.is_stretch and line.id not in own_uids)
    named = by_row(inexact, [rows[key] for key in keys], rate_hz)
    for line in lines:
        if line.id in own_uids:
            named.setdefault(own_uids[line.id], []).append(line)
    for number, key in enumerate(keys):
        own = named.get(number, [])
        for first, second in pairwise(line for line in own if line.fields):
            if first.fields != second.fields:
                raise CorruptError(f"{first.where} and {second.where} give one row different scores. Keep one line.")
        for line in own:
            yield *key, dumps(dict(sorted(merged([*wholes, *own]).items()))), line.id


def _count(db: sql.Database, name: str, copy: ScoreCopy, of_gone_rows: list[str]) -> tuple[ScoreTable, str]:
    """Count a table's ids that score nothing, and the stored uids that it lacks. Also returns a warning of those."""
    gone = """
        SELECT id FROM targets ANTI JOIN (SELECT file FROM known WHERE number >= 0 AND uid IS NOT NULL) USING (file)
        UNION ALL SELECT unnest(?::VARCHAR[])
    """
    lacking = "SELECT DISTINCT uid FROM known ANTI JOIN scored USING (uid) WHERE is_stored"
    db.execute("CREATE OR REPLACE TABLE spare AS SELECT id FROM lines ANTI JOIN scored USING (id)")
    taken_down = db.execute(f"DELETE FROM spare WHERE id IN ({gone})", [of_gone_rows]).fetchall()[0][0]
    ids = db.execute("SELECT count(*) FROM lines").fetchall()[0][0] - taken_down
    ((unscored, uid),) = db.execute(f"SELECT count(*), min(uid) FROM ({lacking})").fetchall()
    ((unmatched, id_),) = db.execute("SELECT count(*), min(id) FROM spare").fetchall()
    phrases = []
    if unmatched:
        where = "of this bundle in the dataset"
        phrases.append(f"{unmatched:,} of its {ids:,} ids match no uid {where}, such as {id_!r:.100}")
    if unscored:
        phrases.append(f"{unscored:,} uids have no score in it, such as {uid!r:.100}")
    warning = f"{name}: {'; '.join(phrases)}." if phrases else ""
    if unmatched and unscored:
        padded = f"FROM ({lacking}) JOIN spare ON ltrim(uid, '0') = ltrim(id, '0') LIMIT 1"
        if db.execute(padded).fetchone():
            warning += " Some differ only in leading zeros: save the ids as text."
        else:
            warning += " Give each uid one line, named as `explain` takes it, in letter case too."
    numeric = [column for column in copy.numeric if column not in copy.texts]
    return ScoreTable(name, copy.columns, numeric, ids, unmatched, unscored), warning

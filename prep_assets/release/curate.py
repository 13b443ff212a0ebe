"""Curation, the same for every kind: compare a dataset's runs of rows, and give each one removed a step and a detail.

DuckDB does the work, and spills to disk. Once splits are settled, `runs` never changes: each step adds to
`dropped`, and sees in `alive` what the earlier ones left.
A run's `position` orders it within its split, and `copy` tells copies of a uid apart. A stretch is a run by itself,
and `stretches` has its times.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from prep_assets.errors import ConfigError
from prep_assets.kinds.arranging import VOICE
from prep_assets.release.families import describe_moves, settle_splits
from prep_assets.release.groups import PartGroup
from prep_assets.release.held_out import HeldOut
from prep_assets.release.leakage import EXAMPLES, failed_check, find_leaks
from prep_assets.release.matches import Matches, later_copies, load_matches
from prep_assets.release.row_runs import STRETCHES, runs_schema
from prep_assets.release.rules import HELD_OUT, LEAKAGE, REPEATS, TAKEDOWN, Rules, StepName, cap_step, dedupe_step
from prep_assets.release.voices import Voices
from prep_assets.store import sql
from prep_assets.store.format import Check, StepCounts
from prep_assets.store.index import BATCH_ROWS
from prep_assets.store.tables import to_numpy

_RUN_BITS, _GROUP_BITS = 28, 20
"""A position is the route's rank, the group's number and the run's number, from the highest bits down."""
_GROUP = f"(position >> {_RUN_BITS}) & {(1 << _GROUP_BITS) - 1}"

_LATER_COPIES = """
    WITH repeated AS (
        SELECT {within}, {match}, min(position) AS first FROM alive GROUP BY ALL HAVING min(copy) <> max(copy)
    )
    SELECT alive.position, concat('same {match} as ', winner.uid, ' ', place)
    FROM alive JOIN repeated USING ({within}, {match})
    JOIN runs AS winner ON winner.position = repeated.first
    JOIN places ON places.shard = winner.copy >> 32
    WHERE alive.copy <> winner.copy AND NOT {unless}
"""
_NEW_STRETCHES = """
    CREATE OR REPLACE TABLE new_stretches AS
    WITH copied AS (
        SELECT split, task, {match} FROM alive LEFT JOIN stretches USING (position)
        WHERE {match} IN (SELECT {match} FROM runs JOIN stretches USING (position) WHERE NOT is_own_uid)
        GROUP BY ALL HAVING min(copy) <> max(copy) AND count(recording) = count(*) AND min(recording) = max(recording)
    ),
    timed AS (FROM alive JOIN stretches USING (position) SEMI JOIN copied USING (split, task, {match}))
    SELECT position FROM timed AS ours ANTI JOIN timed AS theirs
    ON ours.split = theirs.split AND ours.task = theirs.task AND ours.{match} = theirs.{match}
    AND ours.copy <> theirs.copy AND theirs.position < ours.position
    AND ours.start_s < theirs.end_s AND theirs.start_s < ours.end_s
"""
"""Among copies of a recording that are all cut into stretches, the stretches that overlap none of an earlier copy."""


class Curation:
    def __init__(
        self, db: sql.Database, rules: Rules, groups: Sequence[PartGroup], splits_overlap: bool, matches: Matches | None
    ) -> None:
        self._db, self._rules, self._groups, self._splits_overlap = db, rules, groups, splits_overlap
        self._matches, self._has_stretches, self._voices = matches, False, Voices(db)

    def load(self, runs: Iterable[pa.Table]) -> None:
        """Take in the runs of each group in turn, with a column `is_taken_down` added."""
        if self._matches:
            load_matches(self._db, self._matches)
        added = {"position": pa.int64(), "copy": pa.int64(), "bundle": pa.int32(), "is_taken_down": pa.bool_()}
        added["task"] = pa.int32()
        kept = [field for field in runs_schema(self._rules) if field.name not in ("route", "shard", "item")]
        bundles = list(dict.fromkeys(group.bundle for group in self._groups))
        tasks = list(dict.fromkeys(route.task for group in self._groups for route in group.routes))

        timed = STRETCHES.insert(0, pa.field("position", pa.int64()))
        sql.load(self._db, "stretches", timed, [])

        def placed(number: int, table: pa.Table) -> pa.Table:
            group = self._groups[number]
            ranks = np.array([route.rank for route in group.routes], np.int64)[to_numpy(table["route"])]
            positions = (ranks << _GROUP_BITS | number) << _RUN_BITS | np.arange(len(table))
            copies = (to_numpy(table["shard"]).astype(np.int64) + group.first_shard) << 32 | to_numpy(table["item"])
            table = table.append_column("position", pa.array(positions)).append_column("copy", pa.array(copies))
            served = np.array([tasks.index(route.task) for route in group.routes], np.int32)[to_numpy(table["route"])]
            table = table.append_column("task", pa.array(served))
            if VOICE in table.column_names:
                self._voices.add(table)
            if "recording" in table.column_names:
                stretches = table.select(timed.names).filter(table["recording"].is_valid())
                self._db.from_arrow(stretches).insert_into("stretches")
                self._has_stretches = True
            return table.append_column("bundle", pa.repeat(bundles.index(group.bundle), len(table)))

        schema = pa.schema([*kept, *added.items()])
        sql.load(self._db, "runs", schema, (placed(number, table) for number, table in enumerate(runs)))
        places = [f"(bundle {shard.bundle}, part {shard.part})" for group in self._groups for shard in group.shards]
        sql.load_columns(
            self._db, "places", shard=pa.array(range(len(places)), pa.int32()), place=pa.array(places, pa.string())
        )
        self._db.execute("CREATE TABLE reassigned (position BIGINT, split SMALLINT)")
        self._db.execute("CREATE TABLE dropped (position BIGINT, step SMALLINT, detail VARCHAR)")
        self._db.execute("CREATE VIEW alive AS SELECT * FROM runs ANTI JOIN dropped USING (position)")

    def run(self, held_out: HeldOut) -> tuple[list[StepCounts], Check]:
        """Apply each step in turn. Returns what each did, and the leakage check.

        Filters come before matching across bundles, so that a copy which passes is not lost to one which does not.
        Leaks are looked for before it too, since the copy that goes may be the one that a cover names.
        """
        rules = self._rules
        if rules.remembers:
            held_out.load(self._groups, self._has_stretches)
            settle_splits(self._db, rules)
        self._drop(TAKEDOWN, "SELECT position, NULL FROM runs WHERE is_taken_down")
        self._drop(REPEATS, _LATER_COPIES.format(match="uid", within="split, task, bundle", unless="false"))
        self._db.execute("INSERT INTO dropped SELECT position, failed, NULL FROM alive WHERE failed IS NOT NULL")
        if rules.remembers:
            self._drop(HELD_OUT, held_out.held_out_earlier())
        find_leaks(self._db, rules, splits_overlap=self._splits_overlap, has_stretches=self._has_stretches)
        self._voices.find_leaks(rules)
        for match in rules.dedupe:
            if match == "similar":
                assert self._matches
                for query in later_copies(self._db, self._matches):
                    self._drop(dedupe_step(match), query)
            else:
                self._dedupe(match)
        if LEAKAGE in rules.steps:
            query = "SELECT position, leak FROM alive JOIN leaks USING (position) WHERE is_copy OR ?"
            self._drop(LEAKAGE, query, rules.config.leakage == "drop")
        for setting, caps in rules.caps.items():
            for split, cap in caps.items():
                if split in rules.splits:
                    self._cap(setting, rules.splits.index(split), cap)
        self._db.execute(f"""
            CREATE TABLE decisions AS
            SELECT {_GROUP} AS group_number, position & {(1 << _RUN_BITS) - 1} AS run, step, detail, split FROM (
                FROM dropped UNION ALL SELECT position, NULL, leak FROM alive JOIN leaks USING (position)
            ) FULL JOIN reassigned USING (position) ORDER BY group_number, run
        """)
        steps = self._steps()
        return steps, self._leakage_check(steps)

    def moves(self) -> str | None:
        """Describe the rows that an earlier release had in another split, if there are any."""
        return describe_moves(self._db, self._rules) if self._rules.remembers else None

    def decision_digests(self) -> dict[int, str]:
        """Fingerprint the decisions of each group that has any."""
        decision = "concat(run, '|', step, '|', split, '|', detail)"
        query = f"SELECT group_number, bit_xor(md5_number({decision})) FROM decisions GROUP BY 1"
        return {number: f"{digest:x}" for number, digest in self._db.execute(query).fetchall()}

    def decisions(self, group_number: int) -> pa.Table:
        """Return a group's runs that were dropped (`step`), leak (`detail` alone) or left their draw (`split`)."""
        query = "SELECT run, step, detail, split FROM decisions WHERE group_number = ? ORDER BY run"
        return self._db.sql(query, params=[group_number]).to_arrow_table()

    def _drop(self, step: StepName, query: str, *parameters: object) -> None:
        """Drop the runs that a query gives, as positions and details."""
        insert = f"INSERT INTO dropped (step, position, detail) SELECT ?, * FROM ({query})"
        self._db.execute(insert, [self._rules.steps.index(step), *parameters])

    def _dedupe(self, match: str) -> None:
        """Drop every copy but the first, with all of its rows except stretches that no earlier copy has."""
        is_new = "false"
        if self._has_stretches:
            self._db.execute(_NEW_STRETCHES.format(match=match))
            is_new = "alive.position IN (FROM new_stretches)"
        self._drop(dedupe_step(match), _LATER_COPIES.format(match=match, within="split, task", unless=is_new))

    def _cap(self, setting: str, split: int, cap: float) -> None:
        """Take rows in the order of their draws until the next would not fit, and drop the rest."""
        ranked = "SELECT draw, position, duration_s FROM alive WHERE split = ? ORDER BY draw, position"
        total, first_left_out = 0.0, list[object]()
        for batch in self._db.sql(ranked, params=[split]).to_arrow_reader(BATCH_ROWS):
            if setting == "max_hours" and batch["duration_s"].null_count:
                raise ConfigError("`max_hours` needs rows that have a duration. Use `max_rows`.")
            sizes = to_numpy(batch["duration_s"]) / 3600 if setting == "max_hours" else np.ones(len(batch))
            totals = np.append(total, sizes).cumsum()[1:]
            over = np.flatnonzero(totals > cap + 1e-9)
            if len(over):
                first_left_out = [batch[name][over[0]].as_py() for name in ("draw", "position")]
                break
            total = totals[-1]
        if first_left_out:
            detail = f"not in the sample that `{setting}: {cap:.15g}` allows"
            query = "SELECT position, ? FROM alive WHERE split = ? AND (draw, position) >= (?::DOUBLE, ?::BIGINT)"
            self._drop(cap_step(setting), query, detail, split, *first_left_out)

    def _steps(self) -> list[StepCounts]:
        counts = "SELECT step, sum(rows) FROM runs LEFT JOIN dropped USING (position) GROUP BY step"
        filtered = dict(self._db.execute(counts).fetchall())
        left, steps = sum(filtered.values()), []
        # Steps that no setting asks for are listed only if they drop, or they would be in every release.
        unasked = {TAKEDOWN, HELD_OUT} if self._rules.config.leakage == "drop" else {TAKEDOWN, HELD_OUT, LEAKAGE}
        for number, step in enumerate(self._rules.steps):
            count = filtered.get(number, 0)
            if count or step not in unasked:
                steps.append(StepCounts(step.name, left, left - count, count))
            left -= count
        return steps

    def _leakage_check(self, steps: list[StepCounts]) -> Check:
        leaking = f"""
            SELECT title, leak, sum(sum(rows)) OVER () FROM alive JOIN leaks USING (position)
            GROUP BY title, leak ORDER BY min((split, position)) LIMIT {EXAMPLES}
        """
        examples = self._db.execute(leaking).fetchall()
        if examples:
            return failed_check(examples[0][2], (each[:2] for each in examples))
        dropped = sum(step.filtered for step in steps if step.name == LEAKAGE.name)
        if dropped:
            return Check("leakage", True, f"{dropped:,} training rows leaked from a held-out split, and were dropped")
        if len(self._rules.training) in (0, len(self._rules.splits)):
            return Check("leakage", True, "nothing to compare: it takes a training split and a held-out one")
        shared = "a uid, content, sound or family" if self._rules.config.leakage_by else "a uid, content or family"
        return Check("leakage", True, f"no training row shares {shared} with a held-out split")

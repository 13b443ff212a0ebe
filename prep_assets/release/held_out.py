"""Compares a dataset's runs with its memory, so that what was held out never trains.

A run is known again by any of its `keys`. Where its split is drawn, `release.families` keeps it in the one that is
remembered. Where the user placed it in training, it is dropped.

Indexing again with the memory that an index gave must give the same index. So the memory drops only for what no
held-out split has today, and the rest is left to `release.leakage`.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from prep_assets.release.groups import PartGroup
from prep_assets.release.memory import FILE_ROWS, RECORDS, Memory, parse, spell
from prep_assets.release.placements import Placement, SplitSettings
from prep_assets.release.rules import Rules
from prep_assets.store import sql
from prep_assets.store.exclusions import FILE_HASH
from prep_assets.store.format import SplitMemory
from prep_assets.store.tables import table_of_rows, to_numpy

_NUMBERED = RECORDS.set(RECORDS.get_field_index("placement"), pa.field("placement", pa.int32()))
_ROUTES = pa.schema({"shard": pa.int32(), "split": pa.int16(), "placement": pa.int32()})
_WITHHELD = pa.schema({"shard": pa.int32(), "key": pa.uint64()})
_PLACEMENTS = pa.schema(
    {"placement": pa.int32(), "split": pa.int16(), "split_name": pa.string()}
    | dict.fromkeys(("is_held_out", "is_drawn", "holds_out_speakers"), pa.bool_())
)

_ALWAYS = "'-infinity'::DOUBLE AS start_s, 'infinity'::DOUBLE AS end_s"
_WITHIN = "coalesce(start_s, '-infinity'::DOUBLE) AS start_s, coalesce(end_s, 'infinity'::DOUBLE) AS end_s"
_OF_RECORDING = "runs LEFT JOIN (FROM stretches WHERE NOT is_own_uid) USING (position)"

# `pins` has a row for each key of a drawn run that is remembered. The lowest `rank` is the split to keep.
_VIEWS = """
    CREATE VIEW remembered AS FROM stored UNION ALL FROM recalled;
    CREATE VIEW placed_keys AS
        SELECT keys.*, placement, is_held_out, is_drawn FROM keys
        JOIN routes USING (shard, split) JOIN placements USING (placement)
        WHERE label <> 'speaker' OR holds_out_speakers;
    CREATE VIEW drawn AS
        SELECT *, copy >> 32 AS shard FROM runs SEMI JOIN (
            SELECT shard AS drawn_shard, routes.split AS drawn_split FROM routes JOIN placements USING (placement)
            WHERE is_drawn
        ) ON copy >> 32 = drawn_shard AND split = drawn_split;
    CREATE VIEW pins AS
        SELECT position, label, ours.split AS drawn_split, theirs.split,
            (NOT theirs.is_held_out)::INTEGER << 16 | theirs.split AS rank
        FROM placed_keys AS ours JOIN remembered USING (key, start_s, end_s)
        JOIN placements AS theirs ON theirs.placement = remembered.placement
        WHERE ours.is_drawn AND theirs.is_drawn AND theirs.split IS NOT NULL;
"""
_HELD_OUT_EARLIER = """
    WITH today AS (FROM placed_keys SEMI JOIN alive USING (position) WHERE is_held_out),
    gone AS (
        FROM (SELECT remembered.*, split_name FROM remembered JOIN placements USING (placement) WHERE is_held_out)
        ANTI JOIN today USING (key, start_s, end_s)
    )
    SELECT position, min(
        concat('shares its ', label, ' with a row that an earlier release held out in ', split_name)
    )
    FROM keys JOIN gone ON keys.key = gone.key AND keys.start_s < gone.end_s AND gone.start_s < keys.end_s
    SEMI JOIN alive USING (position)
    WHERE label <> 'value' AND split IN ({training})
    GROUP BY position
"""
_RECALL_WITHHELD = f"""
    INSERT INTO recalled SELECT key, {_ALWAYS}, placement
    FROM withheld JOIN routes USING (shard) JOIN placements USING (placement) WHERE is_held_out AND holds_out_speakers
"""
# A value is remembered even if no row of it is published, or a later build could draw it otherwise.
_NEW_RECORDS = """
    WITH today AS (
        SELECT key, start_s, end_s, placement FROM placed_keys
        WHERE label = 'value' OR position NOT IN (SELECT position FROM dropped)
        UNION ALL FROM recalled
    )
    SELECT DISTINCT * FROM today ANTI JOIN stored USING (key, start_s, end_s, placement)
    ORDER BY placement, key, start_s, end_s
"""


class HeldOut:
    """Defines `keys`, `drawn`, `pins` and `remembered`, which has the records whose settings still bind."""

    def __init__(self, db: sql.Database, rules: Rules, settings: SplitSettings, memory: Memory) -> None:
        self._db, self._rules, self._settings, self._memory = db, rules, settings, memory
        self._numbers: dict[Placement, int] = {}

    def load(self, groups: Sequence[PartGroup], has_stretches: bool) -> None:
        shards = [shard for group in groups for shard in group.shards]
        routes = []
        for number, shard in enumerate(shards):
            for split, name in enumerate(self._rules.splits):
                placement = self._settings.placement(name, shard.bundle, shard.part)
                if placement:
                    routes.append((number, split, self._number(placement)))
        sql.load(self._db, "routes", _ROUTES, [table_of_rows(routes, _ROUTES)])
        sql.load(self._db, "stored", _NUMBERED, self._binding(self._memory.read()))
        sql.load(self._db, "recalled", _NUMBERED, self._binding(self._memory.recall()))
        places = {name: number for number, name in enumerate(self._rules.splits)}
        placements = [
            (number, places.get(each.split), each.split, each.is_held_out, each.is_drawn, each.holds_out_speakers)
            for each, number in self._numbers.items()
        ]
        sql.load(self._db, "placements", _PLACEMENTS, [table_of_rows(placements, _PLACEMENTS)])
        sql.load(self._db, "withheld", _WITHHELD, _withheld_keys(groups))
        self._db.execute(_RECALL_WITHHELD)
        self._db.execute(f"CREATE VIEW keys AS {_keys(self._rules, has_stretches)}")
        self._db.execute(_VIEWS)

    def held_out_earlier(self) -> str:
        """Return a query for the `alive` training runs that were held out, as positions and details."""
        training = [self._rules.splits.index(name) for name in self._rules.training]
        return _HELD_OUT_EARLIER.format(training=", ".join(map(str, [-1, *training])))

    def remember(self) -> SplitMemory | None:
        """Store what is new of the runs that were not dropped, and return the memory with it."""
        if not self._rules.remembers:
            return self._memory.stored
        spellings = pa.array(map(spell, self._numbers), pa.string())
        batches = self._db.sql(_NEW_RECORDS).to_arrow_reader(FILE_ROWS)
        return self._memory.extended(
            pa.table([*batch.columns[:-1], spellings.take(batch["placement"]).dictionary_encode()], schema=RECORDS)
            for batch in batches
            if len(batch)
        )

    def _number(self, placement: Placement) -> int:
        return self._numbers.setdefault(placement, len(self._numbers))

    def _binding(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for table in tables:
            for batch in table.to_batches():
                placements = map(parse, batch["placement"].dictionary.to_pylist())
                known = [self._number(each) if self._settings.binds(each) else -1 for each in placements]
                numbers = np.array(known, np.int32)[to_numpy(batch["placement"].indices)]
                yield pa.table([*batch.columns[:-1], numbers], schema=_NUMBERED).filter(numbers >= 0)


def _keys(rules: Rules, has_stretches: bool) -> str:
    """Return a query for the keys of every run, each with a label and the time that it covers."""
    times, runs = (_WITHIN, _OF_RECORDING) if has_stretches and rules.remembers_times else (_ALWAYS, "runs")
    sources = [f"'uid' AS label, uid_key AS key, {times} FROM {runs}", f"'content', content, {times} FROM {runs}"]
    if has_stretches:
        sources.append(f"'recording', recording, {_WITHIN} FROM runs JOIN stretches USING (position) WHERE is_own_uid")
        timed = "stretches" if rules.remembers_times else "(FROM stretches WHERE is_own_uid)"
        times, runs = _WITHIN, f"runs LEFT JOIN {timed} USING (position)"
    sources.append(f"'file', file_key, {times} FROM {runs} WHERE file_key IS NOT NULL")
    if rules.config.split_by:
        sources.append(f"'value', value_key, {_ALWAYS} FROM runs WHERE split < {len(rules.config.fractions or ())}")
    if rules.speaker_column:
        sources.append(f"'speaker', speaker_key, {_ALWAYS} FROM runs")
    return " UNION ALL ".join(f"SELECT position, copy, copy >> 32 AS shard, split, {each}" for each in sources)


def _withheld_keys(groups: Sequence[PartGroup]) -> Iterator[pa.Table]:
    """Yield the content and the file of each row that its kind keeps out of every split for its speaker's sake."""
    for group in groups:
        rows = group.arrangement.withheld if group.arrangement else None
        if rows:
            shards = to_numpy(rows["shard"]) + group.first_shard
            for name in {"content", FILE_HASH}.intersection(rows.column_names):
                yield pa.table([shards, rows[name]], schema=_WITHHELD).drop_null()

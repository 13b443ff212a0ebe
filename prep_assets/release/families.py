"""Settles the split of each run whose split is drawn, by `fractions` or by its kind.

Every run arrives with a split drawn from its own fields. Runs that share their content or a name, be it a uid or a
lineage field, are one family however long the chain. Under `leakage_by: [similar]`, so are near-duplicates.

A family takes the split that the dataset remembers for any of its runs, a held-out one first. A new family takes its
founder's: that of the first run that derives from no other. An ancestor in a later part of the same bundle does not
count as one, so that landing the parts one by one gives what landing them together does.

Under `split_by`, a run follows its value and not its family. A value that is new takes the split in which most of its
runs are remembered, since it may be an old value under another name.
"""

from prep_assets.release.rules import LINEAGE, Rules
from prep_assets.store import sql

_NO_MENTIONS = "SELECT position, bundle, shard, uid, '' AS name FROM drawn WHERE false"
_LINKS = """
    CREATE TABLE links AS
    WITH bearers AS (
        SELECT position, name FROM mentions
        UNION ALL
        SELECT position, uid FROM drawn WHERE uid IN (SELECT unnest([uid, name]) FROM mentions)
    ),
    shared AS (SELECT name, min(position) AS first FROM bearers GROUP BY name HAVING min(position) < max(position))
    SELECT position AS later, first AS earlier FROM bearers JOIN shared USING (name) WHERE position <> first;

    INSERT INTO links
    WITH copied AS (
        SELECT key, start_s, end_s, min(position) AS first FROM placed_keys WHERE is_drawn
        GROUP BY ALL HAVING min(copy) < max(copy) OR min(split) < max(split)
    )
    SELECT position, first FROM placed_keys JOIN copied USING (key, start_s, end_s)
    WHERE is_drawn AND position <> first;

    CREATE TABLE members (position BIGINT, family BIGINT);
"""
_HOOK = "INSERT INTO members SELECT later, min(earlier) FROM links GROUP BY later"
_IS_NESTED = "FROM members SEMI JOIN members AS above ON members.family = above.position LIMIT 1"
_JUMP = """
    CREATE OR REPLACE TABLE members AS
    SELECT members.position, coalesce(above.family, members.family) AS family
    FROM members LEFT JOIN members AS above ON members.family = above.position
"""
_CONTRACT = """
    CREATE OR REPLACE TABLE links AS
    SELECT greatest(one, other) AS later, least(one, other) AS earlier FROM (
        SELECT ours.family AS one, coalesce(theirs.family, earlier) AS other
        FROM links JOIN members AS ours ON ours.position = later
        LEFT JOIN members AS theirs ON theirs.position = earlier
    ) WHERE one <> other
"""
# A run with no relatives matters only if it is remembered in another split than it drew, and is then its own family.
_FOLLOW_FAMILIES = """
    INSERT INTO members SELECT DISTINCT family, family FROM members;
    INSERT INTO members
        SELECT DISTINCT position, position FROM pins ANTI JOIN members USING (position) WHERE split <> drawn_split;
    CREATE TABLE pinned AS
        SELECT position, arg_min(split, rank) AS pin, min(rank) AS rank
        FROM pins SEMI JOIN members USING (position) GROUP BY position;
    CREATE TABLE relatives AS
        SELECT position, family, split, uid, bundle, shard FROM members JOIN drawn USING (position);
    CREATE TABLE derived AS
        SELECT DISTINCT mentions.position, true AS is_derived
        FROM mentions JOIN relatives AS ancestor ON ancestor.uid = mentions.name
        WHERE ancestor.uid <> mentions.uid AND (ancestor.bundle <> mentions.bundle OR ancestor.shard <= mentions.shard);

    CREATE TABLE settled AS
    WITH families AS (
        SELECT family, coalesce(
            arg_min(pin, rank), arg_min(split, (is_derived IS NOT NULL)::HUGEINT << 64 | position)
        ) AS split
        FROM relatives LEFT JOIN derived USING (position) LEFT JOIN pinned USING (position) GROUP BY family
    )
    SELECT position, uid, relatives.split AS drawn_split, pin, families.split
    FROM relatives JOIN families USING (family) LEFT JOIN pinned USING (position);
    DROP TABLE members; DROP TABLE relatives; DROP TABLE derived; DROP TABLE pinned;
"""
# Splits past the `{fractions}` of `fractions` are the kind's own, and no value decides who is in those.
_FOLLOW_VALUES = """
    CREATE TABLE settled AS
    WITH pinned AS (
        SELECT position, arg_min(split, rank) FILTER (label <> 'value') AS pin,
            min(rank) FILTER (label <> 'value') AS rank, arg_min(split, rank) FILTER (label = 'value') AS value_pin
        FROM pins GROUP BY position
    ),
    known AS (
        SELECT position, uid, split, value_key, value_split, pin, rank, value_pin, coalesce(pin, split) AS own_split
        FROM drawn LEFT JOIN pinned USING (position)
    ),
    votes AS (
        SELECT value_key, pin, rank, count(*) AS runs, min(value_pin) AS value_pin FROM known
        WHERE pin < {fractions} OR value_pin IS NOT NULL GROUP BY value_key, pin, rank
    ),
    chosen AS (
        SELECT value_key, coalesce(min(value_pin), arg_min(pin, (-runs, rank))) AS choice FROM votes GROUP BY value_key
    )
    SELECT position, uid, known.split AS drawn_split, pin,
        if(own_split >= {fractions}, own_split, coalesce(choice, value_split)) AS split
    FROM known LEFT JOIN chosen USING (value_key)
"""
_REASSIGN = """
    INSERT INTO reassigned SELECT position, split FROM settled WHERE split <> drawn_split;
    UPDATE runs SET split = reassigned.split FROM reassigned WHERE runs.position = reassigned.position;
    CREATE TABLE moved AS SELECT position, uid, pin, split FROM settled WHERE split <> pin;
    DROP TABLE settled;
"""
_MOVES = """
    SELECT uid, min(pin), min(split), count(*) OVER () FROM moved ANTI JOIN dropped USING (position)
    GROUP BY uid ORDER BY uid LIMIT 3
"""


def settle_splits(db: sql.Database, rules: Rules) -> None:
    """Give each of the `drawn` runs its final split, and add to `reassigned` those for which that is another."""
    if rules.config.split_by:
        db.execute(_FOLLOW_VALUES.format(fractions=len(rules.config.fractions or ())))
    else:
        followed = (number for number, field in enumerate(rules.family, 1) if field in LINEAGE)
        sources = [f"unnest(family_{number}) AS name FROM drawn" for number in followed]
        if rules.config.leakage_by:
            sources.append("pair AS name FROM drawn JOIN similar_copies USING (copy)")
        values = [f"SELECT position, bundle, shard, uid, {source}" for source in sources] or [_NO_MENTIONS]
        db.execute(f"CREATE VIEW mentions AS FROM ({' UNION ALL '.join(values)}) WHERE name <> ''")
        db.execute(_LINKS)
        _find_components(db)
        db.execute(_FOLLOW_FAMILIES)
    db.execute(_REASSIGN)


def describe_moves(db: sql.Database, rules: Rules) -> str | None:
    """Say which uids leave the split that they were first drawn for, and are not dropped."""
    moves = db.execute(_MOVES).fetchall()
    if not moves:
        return None
    examples = "; ".join(f"{uid} from {rules.splits[old]} to {rules.splits[new]}" for uid, old, new, _ in moves)
    cause = f"with their {rules.config.split_by}" if rules.config.split_by else "to stay with their families"
    return (
        f"{moves[0][3]:,} uids of earlier releases join a held-out split {cause}: {examples}. "
        "Evaluate a model on the release that it was trained on."
    )


def _find_components(db: sql.Database) -> None:
    """Fill `members` with the first run that each other one is linked to, in rounds that grow as the logarithm.

    Each round hooks every run to its first neighbour, flattens the trees, and leaves only the links between trees.
    """
    while db.execute("FROM links LIMIT 1").fetchall():
        db.execute(_HOOK)
        while db.execute(_IS_NESTED).fetchall():
            db.execute(_JUMP)
        db.execute(_CONTRACT)

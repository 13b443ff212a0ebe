"""Keeps each family in one split under `fractions`.

Every run arrives with a split drawn from its own fields. Units that share a name, be it a uid or a lineage field, are
one family however long the chain, and all take the split of its founder: the first run that derives from no other.
An ancestor in a later part of the same bundle does not count, since it came after the run was placed. So a relative
that lands later moves nobody, as a rule. Where rows do move, a gate tells.
Under `leakage_by: [similar]`, each pair of near-duplicates shares a name too.
Under `split_by`, no row follows its family.
"""

from prep_assets.release.rules import LINEAGE, Rules
from prep_assets.store import sql

_LINKS = """
    CREATE TABLE links AS
    WITH bearers AS (
        SELECT position, name FROM mentions
        UNION ALL
        SELECT position, uid FROM divided WHERE uid IN (SELECT unnest([uid, name]) FROM mentions)
    ),
    shared AS (SELECT name, min(position) AS first FROM bearers GROUP BY name HAVING min(position) < max(position))
    SELECT position AS later, first AS earlier FROM bearers JOIN shared USING (name) WHERE position <> first;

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
_FOLLOW_FOUNDERS = """
    INSERT INTO members SELECT DISTINCT family, family FROM members;
    CREATE TABLE relatives AS
        SELECT position, family, split, uid, bundle, shard FROM members JOIN divided USING (position);
    CREATE TABLE derived AS
        SELECT DISTINCT mentions.position, true AS is_derived
        FROM mentions JOIN relatives AS ancestor ON ancestor.uid = mentions.name
        WHERE ancestor.uid <> mentions.uid AND (ancestor.bundle <> mentions.bundle OR ancestor.shard <= mentions.shard);
    CREATE TABLE founders AS
        SELECT family, arg_min(split, (is_derived IS NOT NULL)::HUGEINT << 64 | position) AS split
        FROM relatives LEFT JOIN derived USING (position) GROUP BY family;

    INSERT INTO reassigned
        SELECT position, founders.split FROM relatives JOIN founders USING (family)
        WHERE relatives.split <> founders.split;
    UPDATE runs SET split = reassigned.split FROM reassigned WHERE runs.position = reassigned.position;
    DROP TABLE members; DROP TABLE relatives; DROP TABLE derived; DROP TABLE founders;
"""


def unite_families(db: sql.Database, rules: Rules) -> None:
    """Give each of the `runs` its family's split, and list in `reassigned` those for which that is another."""
    db.execute("CREATE TABLE reassigned (position BIGINT, split SMALLINT)")
    followed = (number for number, field in enumerate(rules.family, 1) if field in LINEAGE)
    sources = [f"unnest(family_{number}) AS name FROM divided" for number in followed]
    if rules.config.leakage_by:
        sources.append("pair AS name FROM divided JOIN similar_copies USING (copy)")
    if rules.config.split_by or not (rules.config.fractions and rules.divided and sources):
        return
    db.execute(
        f"CREATE VIEW divided AS SELECT *, copy >> 32 AS shard FROM runs WHERE split < {len(rules.config.fractions)}"
    )
    values = (f"SELECT position, bundle, shard, uid, {source}" for source in sources)
    db.execute(f"CREATE VIEW mentions AS FROM ({' UNION ALL '.join(values)}) WHERE name <> ''")
    db.execute(_LINKS)
    _find_components(db)
    db.execute(_FOLLOW_FOUNDERS)


def _find_components(db: sql.Database) -> None:
    """Fill `members` with the first run that each other one is linked to, in rounds that grow as the logarithm.

    Each round hooks every run to its first neighbour, flattens the trees, and leaves only the links between trees.
    """
    while db.execute("FROM links LIMIT 1").fetchall():
        db.execute(_HOOK)
        while db.execute(_IS_NESTED).fetchall():
            db.execute(_JUMP)
        db.execute(_CONTRACT)

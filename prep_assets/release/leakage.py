"""Finds training rows that share a uid, content, sound or family with a held-out split.

A uid and its family fields are one pool of names: a cover's `original_id` is the uid of the song it covers. Content is
a pool of its own, in which each pair of near-duplicates also has a name. Of several things that a uid shares, the first
is reported: by held-out split, field and row. A copy comes before all else: the same uid, the same content, or the same
seconds of a recording.

Two stretches of one recording are compared by time, in place of the names that the recording gives to both. Links are
not followed into a recording of which some stretches are held out, or its other stretches would all leak through them.
"""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from prep_assets.release.rules import LEAKAGE, LINEAGE, Rules
from prep_assets.release.stretches import StretchNames
from prep_assets.store import Store, sql
from prep_assets.store.format import Check, Contents
from prep_assets.store.index import read_files
from prep_assets.store.tables import among

EXAMPLES = 3

# `stretch` tells apart the stretches of a copy. `whole` is the recording whose uid and content a stretch has.
# `title` is what messages call a run: its uid, or the name that `stretch_uid` gives its stretch.
_PLACED = """
    CREATE MACRO in_name(seconds) AS rtrim(rtrim(printf('%.6f', seconds), '0'), '.');
    CREATE VIEW placed AS
    SELECT *, if(recording IS NULL, -1, position) AS stretch, if(is_own_uid, NULL, recording) AS whole,
        if(whole IS NULL, uid, concat(uid, '#t=', in_name(start_s), ',', in_name(end_s))) AS title
    FROM {rows}
"""
_WITH_STRETCHES = "alive LEFT JOIN stretches USING (position)"
_WITHOUT_STRETCHES = """
    (SELECT *, NULL::UBIGINT AS recording, false AS is_own_uid, 0e0 AS start_s, 0e0 AS end_s FROM alive)
"""

# Where a bundle's own splits share families by design, each held-out bundle is searched twice: for the same uid or
# content in any bundle, and for families in the other bundles.
# Of the recordings that bear a name, two are enough: a stretch is of at most one of them.
_DIRECT = """
    CREATE TABLE hits AS
    WITH known AS (
        SELECT split AS held_out, CASE WHEN $overlap THEN bundle END AS their_bundle, by_family, is_content, name,
            recording AS their_recording, arg_min(title, (field, position, place)) AS partner,
            min(field) AS their_field, bool_or(is_file) AS is_their_file
        FROM names JOIN splits USING (split) JOIN fields USING (field), (VALUES (false), (true)) AS passes(by_family)
        WHERE NOT is_training AND CASE WHEN by_family THEN true ELSE $overlap AND NOT is_family END
        GROUP BY held_out, their_bundle, by_family, is_content, name, recording {first_two}
    )
    SELECT position, names.split, copy, stretch, place, stretch < 0 OR is_followed AS is_followed,
        field = $content OR (field = 0 AND (their_field = 0 OR is_their_file)) OR (is_file AND their_field = 0)
            AS is_copy,
        struct_pack(held_out, their_bundle, by_family, field) AS precedence,
        concat(partner, ' in ', theirs.split_name) AS origin,
        concat('shares its ', label, ' with ', origin, remark) AS leak
    FROM names JOIN splits AS ours USING (split) JOIN fields USING (field) JOIN known USING (is_content, name)
    JOIN splits AS theirs ON theirs.split = held_out
    WHERE ours.is_training AND (recording = their_recording) IS NOT TRUE AND CASE
        WHEN NOT $overlap THEN true
        WHEN by_family THEN bundle <> their_bundle
        ELSE NOT is_family AND NOT ($uids_overlap AND bundle = their_bundle AND title = partner)
    END
"""
_IS_FILE = "is_own_uid IS TRUE AND (starts_with(title, name || '#t=') OR starts_with(title, name || '.'))"
_FIRST_TWO = """
    QUALIFY row_number() OVER (PARTITION BY held_out, is_content, name ORDER BY their_field, partner, recording) <= 2
"""
_OWN_SPANS = """
    SELECT position, split, copy, recording, start_s, end_s, NULL::VARCHAR AS remark
    FROM alive JOIN stretches USING (position)
"""
# An offset is known to within a frame, and times are rounded, so a stretch gives up two frames at each end.
_SPANS_IN_NEAR_COPIES = """
    SELECT position, split, copy, theirs.recording, start_s + seconds_of(frames + 2), end_s + seconds_of(frames - 2),
        concat(' (', likeness(frames, score), ')')
    FROM alive JOIN stretches USING (position) JOIN similar_copies USING (copy) JOIN (
        SELECT DISTINCT copy AS other, recording FROM runs JOIN stretches USING (position) WHERE NOT is_own_uid
    ) AS theirs USING (other)
"""
# `reach` is the latest end among the held-out stretches that start no later, so one look finds any overlap.
_OVERLAPS = """
    CREATE TABLE held AS
        SELECT recording, start_s, end_s, split AS held_out, concat(title, ' in ', split_name) AS origin,
            max(end_s) OVER (PARTITION BY recording ORDER BY start_s) AS reach
        FROM placed JOIN splits USING (split) WHERE recording IS NOT NULL AND NOT is_training;
    CREATE TABLE parted AS
        SELECT spans.* FROM spans JOIN splits USING (split) SEMI JOIN held USING (recording) WHERE is_training;

    INSERT INTO hits
    WITH overlapping AS (
        SELECT parted.*, reach FROM parted ASOF JOIN held
        ON parted.recording = held.recording AND parted.end_s > held.start_s WHERE reach > parted.start_s
    )
    SELECT position, split, copy, position, 0, true, remark IS NULL, (held_out, NULL, true, {field}), origin, printf(
        'shares %.10g to %.10g s with %s%s', round(greatest(ours.start_s, held.start_s), 2),
        round(least(ours.end_s, held.end_s), 2), origin, coalesce(remark, '')
    )
    FROM overlapping AS ours JOIN held ON held.recording = ours.recording AND held.end_s = ours.reach
    WHERE held.start_s < ours.end_s;

    INSERT INTO reached SELECT position FROM parted;
"""
# One file under two names, and cut or encoded differently, shares neither uid nor content with itself.
_SAME_FILE = """
    INSERT INTO hits
    WITH filed AS (
        SELECT position, split, split_name, is_training, copy, stretch, title, file_key,
            coalesce(recording, content) AS known_as,
            if(recording IS NULL, '-infinity'::DOUBLE, start_s) AS start_s,
            if(recording IS NULL, 'infinity'::DOUBLE, end_s) AS end_s
        FROM placed JOIN splits USING (split) WHERE file_key IS NOT NULL
    ),
    renamed AS (
        SELECT file_key FROM filed GROUP BY file_key
        HAVING min(known_as) <> max(known_as) AND min(is_training) <> max(is_training)
    ),
    shared AS (FROM filed SEMI JOIN renamed USING (file_key))
    SELECT ours.position, ours.split, ours.copy, ours.stretch, 0, ours.stretch < 0, true,
        (theirs.split, NULL, true, {field}), concat(theirs.title, ' in ', theirs.split_name) AS origin,
        concat('shares its file with ', theirs.title, ' in ', theirs.split_name)
    FROM shared AS ours JOIN shared AS theirs USING (file_key)
    WHERE ours.is_training AND NOT theirs.is_training AND ours.known_as <> theirs.known_as
        AND ours.start_s < theirs.end_s AND theirs.start_s < ours.end_s
"""
_FROM_HITS = """
    CREATE TABLE found AS
        SELECT split, copy, stretch, arg_min(leak, (NOT is_copy, precedence, position, place, leak)) AS leak,
            bool_or(is_copy) AS is_copy
        FROM hits GROUP BY ALL;
    CREATE TABLE frontier AS
        SELECT position, 0 AS turn, arg_min(origin, (precedence, place, origin)) AS origin
        FROM hits WHERE is_followed GROUP BY position;
    INSERT INTO reached SELECT position FROM frontier;
"""
_RELATIVES = """
    CREATE OR REPLACE TABLE frontier AS
    WITH followed AS (FROM names JOIN fields USING (field) WHERE is_followed),
    known AS (
        SELECT split, is_content, name,
            arg_min({'name': title, 'origin': origin}, (field, turn, position, place)) AS via
        FROM followed JOIN (SELECT position, turn, origin FROM frontier) USING (position) GROUP BY ALL
    )
    SELECT position, split, copy, stretch, min(field) AS turn, arg_min(via.origin, (field, place)) AS origin,
        arg_min(
            concat('shares its ', label, ' with ', via.name, remark, ', which is linked to ', via.origin),
            (field, place)
        ) AS leak
    FROM followed JOIN known USING (split, is_content, name) ANTI JOIN reached USING (position)
    GROUP BY position, split, copy, stretch;

    INSERT INTO found
        SELECT split, copy, stretch, arg_min(leak, (turn, position)), false FROM frontier
        ANTI JOIN found USING (split, copy, stretch) GROUP BY ALL;
    INSERT INTO reached SELECT position FROM frontier;
"""


def find_leaks(db: sql.Database, rules: Rules, *, splits_overlap: bool, has_stretches: bool) -> None:
    """Fill the table `leaks` with the position and name of each `alive` training run that leaks, and what it shares.

    A stretch leaks by itself. Any other run takes the rest of its copy with it.
    """
    db.execute("CREATE TABLE leaks (position BIGINT, title VARCHAR, leak VARCHAR, is_copy BOOLEAN)")
    db.execute("CREATE TABLE reached (position BIGINT)")
    if len(rules.training) in (0, len(rules.splits)):
        return
    db.execute(_PLACED.format(rows=_WITH_STRETCHES if has_stretches else _WITHOUT_STRETCHES))
    _define_names(db, rules)
    uids_overlap = splits_overlap and not rules.config.splits
    parameters = {"overlap": splits_overlap, "uids_overlap": uids_overlap, "content": len(rules.family) + 1}
    db.execute(_DIRECT.format(first_two=_FIRST_TWO if has_stretches else ""), parameters)
    if has_stretches:
        spans = [_OWN_SPANS, _SPANS_IN_NEAR_COPIES] if rules.config.leakage_by else [_OWN_SPANS]
        db.execute(f"CREATE VIEW spans AS {' UNION ALL '.join(spans)}")
        db.execute(_OVERLAPS.format(field=len(rules.family) + 3))
    db.execute(_SAME_FILE.format(field=len(rules.family) + 4))
    db.execute(_FROM_HITS)
    while db.execute("FROM frontier LIMIT 1").fetchall():
        db.execute(_RELATIVES)
    db.execute(
        "INSERT INTO leaks SELECT position, title, leak, is_copy FROM placed JOIN found USING (split, copy, stretch)"
    )


def leaking_rows(store: Store, contents: Contents) -> Iterator[pa.Table]:
    """Yield a release's training rows that leak, whether they were kept or dropped."""
    were_dropped = any(step.name == LEAKAGE.name and step.filtered for step in contents.steps)
    for rows in read_files(store, [*contents.leaks, *(contents.drops if were_dropped else ())]):
        yield rows.filter(among(rows["reason"], [LEAKAGE.reason])).drop_columns("reason")


def failed_check(rows: int, examples: Iterable[tuple[str, str]]) -> Check:
    """Describe leaks that were kept. Each example is a uid or a stretch, and what it shares."""
    listed = "; ".join(f"{uid} {leak}" for uid, leak in examples)
    remedy = "Set `leakage: drop` to take them out of training."
    return Check("leakage", False, f"{rows:,} training rows leak from a held-out split: {listed}. {remedy}")


def remaining_leaks(store: Store, contents: Contents) -> Check:
    """Make the check again, once a takedown has removed training rows that leaked."""
    count, examples, names = 0, dict[tuple[str, str], None](), StretchNames(store, contents)
    for rows in read_files(store, contents.leaks):
        count += len(rows)
        for leak in rows.to_pylist() if len(examples) < EXAMPLES else ():
            examples[names.added_to(leak).get("stretch", leak["uid"]), leak["detail"]] = None
            if len(examples) == EXAMPLES:
                break
    if not count:
        return Check("leakage", True, "the training rows that leaked were taken down")
    return failed_check(count, examples)


def _define_names(db: sql.Database, rules: Rules) -> None:
    """Define `names`, with a row for each value that a run has in a field, and the small tables that describe it.

    A name's `recording` is set where a stretch has the name from its recording. It `is_file` where it names the
    file that a stretch with a uid of its own is cut from, all of which is then a copy of that stretch.
    """
    sql.load_columns(
        db,
        "splits",
        split=pa.array(range(len(rules.splits)), pa.int16()),
        split_name=pa.array(rules.splits),
        is_training=pa.array([name in rules.training for name in rules.splits]),
    )
    content = len(rules.family) + 1
    sql.load_columns(
        db,
        "fields",
        field=pa.array(range(content + 2), pa.int32()),
        label=pa.array(["uid", *(f"family ({field})" for field in rules.family), "content", "sound"]),
        is_family=pa.array([False, *(True for _ in rules.family), False, False]),
        is_followed=pa.array([True, *(field in LINEAGE for field in rules.family), True, True]),
    )
    values = [
        "0 AS field, false AS is_content, 1 AS place, uid AS name, whole AS recording",
        f"{content}, true, 1, content::VARCHAR, whole",
    ]
    lineage = "recording" if rules.parts_recordings else "whole"
    for number, field in enumerate(rules.family, 1):
        recording = lineage if field in LINEAGE else "NULL"
        values.append(f"{number}, false, generate_subscripts(family_{number}, 1), unnest(family_{number}), {recording}")
    sources = [f"{each}, NULL::VARCHAR AS remark FROM placed" for each in values]
    if rules.config.leakage_by:  # Near copies count as one recording, so each is given the same number.
        remark, paired = "concat(' (', likeness(frames, score), ')')", "placed JOIN similar_copies USING (copy)"
        sources.append(f"{content + 1}, true, other, pair, whole * 0, {remark} FROM {paired}")
    shared = "position, split, bundle, copy, stretch, title, is_own_uid"
    selects = " UNION ALL ".join(f"SELECT {shared}, {each}" for each in sources)
    db.execute(f"CREATE VIEW names AS SELECT *, {_IS_FILE} AS is_file FROM ({selects}) WHERE name <> ''")

"""Finds the training rows in a voice that a held-out split has too, under another speaker's label.

The step `speakers` labels each recording by itself, so one person has another label in each. Two speakers who were
both named by the user's records are taken to be two people.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets.config.fields import SPEAKER, column_for, first_texts
from prep_assets.kinds.arranging import VOICE
from prep_assets.release.rules import Rules
from prep_assets.speech.turns import unit
from prep_assets.speech.voices import SIZE, unpack_voice
from prep_assets.store import sql
from prep_assets.store.tables import to_numpy

VOICES = pa.schema({VOICE: pa.string(), "is_named": pa.bool_()})
"""The columns that a run has if voices are compared: its packed vector, and whether a record named its speaker."""
_AT_ONCE = 2048

_HEARD = """
    SELECT voice, bool_or(NOT is_named) AS is_guessed, min(position) AS first
    FROM alive JOIN voices USING (position) JOIN splits USING (split)
    WHERE is_training = ? GROUP BY voice ORDER BY first
"""
# A voice's leak is always dropped with the copies, since `split_by: speaker` promises to keep speakers apart.
_LEAKS = """
    CREATE TABLE voice_leaks AS
    SELECT ours.position, ours.title, printf(
        'has the voice of %s in %s (likeness %.2f)', theirs.title, their_split.split_name, likeness
    ) AS leak, true AS is_copy
    FROM placed AS ours JOIN voices USING (position) JOIN splits USING (split) JOIN same_voices USING (voice)
    JOIN placed AS theirs ON theirs.position = same_voices.first
    JOIN splits AS their_split ON their_split.split = theirs.split
    WHERE splits.is_training AND NOT (is_named AND same_voices.is_theirs_named)
        AND ours.position NOT IN (SELECT position FROM leaks WHERE is_copy)
    QUALIFY row_number() OVER (PARTITION BY ours.position ORDER BY likeness DESC, first) = 1;
    DELETE FROM leaks WHERE position IN (SELECT position FROM voice_leaks);
    INSERT INTO leaks FROM voice_leaks;
"""


def voice_columns(rows: pa.Table) -> dict[str, pa.Array]:
    """Return the `VOICES` of some rows. A speaker that a step labelled is the row's uid, a slash and a number."""
    stems = pc.struct_field(pc.extract_regex(first_texts(column_for(rows, SPEAKER)), r"(?s)^(?P<uid>.*)/\d+$"), "uid")
    return {VOICE: rows[VOICE], "is_named": pc.not_equal(stems, rows["uid"]).fill_null(True)}


class Voices:
    """Holds each distinct vector once, and gives the database its number."""

    def __init__(self, db: sql.Database) -> None:
        self._db, self._numbers = db, dict[str, int]()
        db.execute("CREATE TABLE voices (position BIGINT, voice INTEGER, is_named BOOLEAN)")

    def add(self, runs: pa.Table) -> None:
        runs = runs.filter(runs[VOICE].is_valid())
        coded = runs[VOICE].combine_chunks().dictionary_encode()
        numbers = [self._numbers.setdefault(each, len(self._numbers)) for each in coded.dictionary.to_pylist()]
        voices = pa.array(numbers, pa.int32()).take(coded.indices)
        numbered = pa.table({"position": runs["position"], "voice": voices, "is_named": runs["is_named"]})
        self._db.from_arrow(numbered).insert_into("voices")

    def find_leaks(self, rules: Rules) -> None:
        """Add to the table `leaks`, once `leakage.find_leaks` has made it."""
        if not (self._numbers and rules.training and rules.held_out):
            return
        vectors = np.array([unpack_voice(each) for each in self._numbers]).reshape(-1, SIZE)
        ours, theirs = (self._db.sql(_HEARD, params=[each]).to_arrow_table() for each in (True, False))
        found = []
        for is_named in (False, True):  # A named row may be like a held-out voice that is named, and one that is not.
            others = theirs.filter(pc.not_equal(theirs["is_guessed"], is_named))
            likeness, nearest = _nearest(vectors[to_numpy(ours["voice"])], vectors[to_numpy(others["voice"])])
            same = likeness >= rules.config.voice_likeness
            columns = {"voice": ours["voice"].filter(same), "first": others["first"].take(nearest[same])}
            found.append(
                pa.table(columns | {"likeness": likeness[same], "is_theirs_named": np.full(same.sum(), is_named)})
            )
        sql.load(self._db, "same_voices", found[0].schema, found)
        self._db.execute(_LEAKS)


def _nearest(ours: NDArray[np.uint8], theirs: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """Return for each of our vectors its greatest likeness to any of theirs, and which that is."""
    best, nearest = np.zeros(len(ours), np.float32), np.zeros(len(ours), np.intp)
    for offset in range(0, len(theirs), _AT_ONCE):
        others = unit(theirs[offset : offset + _AT_ONCE].astype(np.float32))
        for first in range(0, len(ours), _AT_ONCE):
            block = slice(first, first + _AT_ONCE)
            alike = unit(ours[block].astype(np.float32)) @ others.T
            is_nearer = alike.max(axis=1) > best[block]
            nearest[block] = np.where(is_nearer, alike.argmax(axis=1) + offset, nearest[block])
            best[block] = np.maximum(best[block], alike.max(axis=1))
    return best, nearest

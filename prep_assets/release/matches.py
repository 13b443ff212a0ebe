"""Finds the near-duplicates among a dataset's shards, building on the last search and giving what a fresh one would.

A common key pairs a recording only with its nearest neighbours in the dataset's order, so a pair's votes depend on the
shards between its two, and on no others. A new shard can only take votes from the pairs that span it, so those are
tried again. One that goes can give votes to any two that it stood between, so all later shards are searched again.

`load_matches` shows the pairs to curation, and `later_copies` chooses which copy stays.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets import similar
from prep_assets.backends.local import scratch_folder
from prep_assets.engine.selection import Selection
from prep_assets.errors import CorruptError, MissingError
from prep_assets.release.recordings import Recordings, TokenShard
from prep_assets.similar.confirm import confirm
from prep_assets.store import paths, sql, tables
from prep_assets.store.format import Cache, File
from prep_assets.store.index import BATCH_ROWS

_PAIR = np.dtype([("earlier", "<i8"), ("later", "<i8"), ("offset", "<i8"), ("score", "<f8")])
"""Two copies, each as `shard << 32 | item`, and the frame of the earlier's source at which the later's starts."""
_ITEM = (1 << 32) - 1
Pairs = NDArray[np.void]


class MatchCache(Cache):
    """The near-duplicates that the last indexing of a dataset found."""

    shards: list[tuple[str, str]]
    """Each one's part and the path of its keys, in the order that `pairs` counts along."""
    pairs: File


class Likeness(NamedTuple):
    offset: int
    """The frame of one recording's source at which the other's starts."""
    score: float


class Matches:
    """The pairs of near-duplicates among some shards."""

    def __init__(self, recordings: Recordings, pairs: Pairs) -> None:
        self._recordings, self.table = recordings, _table(pairs)
        self.rate_hz = recordings.shards[0].soundtrack.rate_hz if recordings.shards else 1.0
        self._tokens = lru_cache(16)(recordings.tokens)

    def compare(self, earlier: int, later: int, about: int) -> Likeness | None:
        """Compare two copies that were not paired, within a frame of the offset `about`."""
        one, other = divmod(earlier, _ITEM + 1), divmod(later, _ITEM + 1)
        shift = self._recordings.start(*one) - self._recordings.start(*other)
        found = confirm(self._tokens(*one), self._tokens(*other), about - shift)
        return found and Likeness(found.offset + shift, found.score)


def match_dataset(selection: Selection, *, afresh: bool) -> Matches:
    """Find all pairs among the built parts, and keep them for the next time. `afresh` searches everything again."""
    store, place = selection.project.store, paths.dataset(selection.name)
    recordings = Recordings(store, list(_token_shards(selection)))
    shards = [(shard.part, shard.keys_path) for shard in recordings.shards]
    cache = None if afresh else store.load_or_none(place.match_cache, MatchCache)
    before, pairs = list[tuple[str, str]](), np.empty(0, _PAIR)
    if cache:
        with suppress(MissingError, CorruptError):
            before, pairs = cache.shards, _pairs(store.table(cache.pairs))
    if before != shards:
        recordings.store_missing_keys(selection.workers)
        is_new, pairs, doubtful = _carry_over(before, shards, pairs)
        pairs = np.concatenate([pairs, np.fromiter(_search(recordings, is_new, doubtful), _PAIR)])
        pairs = pairs[np.lexsort((pairs["earlier"], pairs["later"]))]
        file = store.put(place.index, ".matches.parquet", tables.to_parquet(_table(pairs)))
        store.save(place.match_cache, MatchCache(shards, file))
    return Matches(recordings, pairs)


def _token_shards(selection: Selection) -> Iterator[TokenShard]:
    for name, plans in selection.parts.items():
        kind = selection.plans[name].kind
        soundtrack = kind.soundtrack(kind.layout())
        for record in (plan.record for plan in plans if plan.record):
            assert soundtrack and record.shard
            yield TokenShard.of(record.shard, kind.arrays_stored[0], record.tables, soundtrack)


def _carry_over(
    before: list[tuple[str, str]], shards: list[tuple[str, str]], pairs: Pairs
) -> tuple[NDArray[np.bool_], Pairs, NDArray[np.int64]]:
    """Return which shards to search, the pairs that still hold, renumbered, and the other copies to search for."""
    today, numbers = {shard: number for number, shard in enumerate(shards)}, [-1]
    for shard in before:
        if today.get(shard, -1) <= numbers[-1]:
            break
        numbers.append(today[shard])
    renumbered, is_new = np.array(numbers[1:], np.int64), np.ones(len(shards), bool)
    is_new[renumbered] = False
    pairs = pairs[pairs["later"] >> 32 < len(renumbered)]
    for side in ("earlier", "later"):
        pairs[side] = renumbered[pairs[side] >> 32] << 32 | pairs[side] & _ITEM
    new_before = is_new.cumsum()
    doubtful = np.unique(pairs["later"][new_before[pairs["earlier"] >> 32] < new_before[pairs["later"] >> 32]])
    return is_new, pairs[~(np.isin(pairs["earlier"], doubtful) | np.isin(pairs["later"], doubtful))], doubtful


class _ItemRange(NamedTuple):
    """Consecutive items of one shard, all of which are searched for, or none."""

    shard: int
    first: int
    stop: int
    is_new: bool


class _RangeCorpus:
    """Shows ranges of items to the search as its parts, under names that sort in the dataset's order."""

    def __init__(self, recordings: Recordings, ranges: list[_ItemRange]) -> None:
        self.ranges = {f"{number:012d}": item_range for number, item_range in enumerate(ranges)}
        self._recordings, self._keys = recordings, lru_cache(1)(self._load)

    def _load(self, shard: int) -> tuple[similar.Keys, NDArray[np.uint32]]:
        keys = self._recordings.keys(shard)
        return keys, np.ascontiguousarray(keys["recording"])

    def keys(self, name: str) -> similar.Keys:
        item_range = self.ranges[name]
        keys, items = self._keys(item_range.shard)
        keys = keys[slice(*items.searchsorted(np.array([item_range.first, item_range.stop], np.uint32)))]
        if item_range.first:
            keys = keys.copy()
            keys["recording"] -= item_range.first
        return keys

    def place(self, name: str, number: int) -> tuple[int, int]:
        return self.ranges[name].shard, self.ranges[name].first + number

    def tokens(self, name: str, number: int) -> similar.Tokens:
        return self._recordings.tokens(*self.place(name, number))


def _search(
    recordings: Recordings, is_new: NDArray[np.bool_], doubtful: NDArray[np.int64]
) -> Iterator[tuple[int, int, int, float]]:
    """Yield each pair that has a copy in a new shard or among the `doubtful`."""
    ranges = []
    for shard, is_whole in enumerate(is_new.tolist()):
        items = set((doubtful[slice(*doubtful.searchsorted([shard << 32, shard + 1 << 32]))] & _ITEM).tolist())
        edges = sorted({0, _ITEM, *items, *(item + 1 for item in items)})
        ranges += [_ItemRange(shard, first, stop, is_whole or first in items) for first, stop in pairwise(edges)]
    corpus = _RangeCorpus(recordings, ranges)
    new = [name for name, each in corpus.ranges.items() if each.is_new]
    old = [name for name, each in corpus.ranges.items() if not each.is_new]
    with scratch_folder() as folder:
        for match in similar.find_matches(corpus, new, old, scratch=Path(folder)):
            one, other = corpus.place(*match.first), corpus.place(*match.second)
            offset = match.offset + recordings.start(*one) - recordings.start(*other)
            yield one[0] << 32 | one[1], other[0] << 32 | other[1], offset, match.score


def _table(pairs: Pairs) -> pa.Table:
    return pa.table({name: np.ascontiguousarray(pairs[name]) for name in _PAIR.names or ()})


def _pairs(table: pa.Table) -> Pairs:
    pairs = np.empty(len(table), _PAIR)
    for name in table.column_names:
        pairs[name] = tables.to_numpy(table[name])
    return pairs


_BOTH_WAYS = """
    CREATE MACRO seconds_of(frames) AS frames / {rate_hz!r};
    CREATE MACRO likeness(frames, score) AS printf('offset %+.2f s, score %.2f', seconds_of(frames), score);
    CREATE VIEW similar_copies AS
    SELECT *, concat(chr(31), least(copy, other), ' ', greatest(copy, other)) AS pair FROM (
        SELECT later AS copy, earlier AS other, "offset" AS frames, score FROM pairs
        UNION ALL SELECT earlier, later, -"offset", score FROM pairs
    )
"""
_FIRSTS = """
    CREATE TABLE firsts AS
    SELECT split, task, copy, min(position) AS first, min(uid) AS uid,
        bool_and(is_own_uid IS FALSE) AS is_cut
    FROM alive SEMI JOIN similar_copies USING (copy) LEFT JOIN stretches USING (position) GROUP BY ALL;

    CREATE VIEW rivals AS
    SELECT ours.first AS loser, ours.copy, theirs.first AS winner, other, frames, score
    FROM similar_copies JOIN firsts AS ours USING (copy)
    JOIN firsts AS theirs ON (theirs.split, theirs.task, theirs.copy) = (ours.split, ours.task, other)
    WHERE theirs.first < ours.first;

    CREATE VIEW timed_copies AS
    SELECT first, position, start_s, end_s
    FROM firsts JOIN alive USING (split, task, copy) JOIN stretches USING (position) WHERE is_cut;

    CREATE MACRO similar_to(uid, place, frames, score) AS
        concat('similar to ', uid, ' ', place, ': ', likeness(frames, score));
"""
_BEATEN = """
    SELECT position, similar_to(kept.uid, place, frames, score)
    FROM beaten JOIN firsts AS ours ON ours.first = loser JOIN alive USING (split, task, copy)
    JOIN firsts AS kept ON kept.first = winner JOIN places ON places.shard = kept.copy >> 32
    WHERE NOT (ours.is_cut AND kept.is_cut)
"""
# As in leakage, a stretch gives up two frames at each end.
_OVERLAPPING = """
    SELECT ours.position, arg_min(similar_to(kept.uid, place, frames, score), winner)
    FROM {pairs} JOIN timed_copies AS ours ON ours.first = loser JOIN timed_copies AS theirs ON theirs.first = winner
    JOIN firsts AS kept ON kept.first = winner JOIN places ON places.shard = kept.copy >> 32
    WHERE ours.start_s + seconds_of(frames + 2) < theirs.end_s AND theirs.start_s < ours.end_s + seconds_of(frames - 2)
    GROUP BY ours.position
"""


class _Rival(NamedTuple):
    """An earlier copy in the same split and task, and how a later one lies in it."""

    position: int
    copy: int
    offset: int
    score: float


def load_matches(db: sql.Database, matches: Matches) -> None:
    """Define `similar_copies`, where `copy` starts `frames` into `other`, and only those two bear the name `pair`."""
    sql.load(db, "pairs", matches.table.schema, [matches.table])
    db.execute(_BOTH_WAYS.format(rate_hz=float(matches.rate_hz)))


def later_copies(db: sql.Database, matches: Matches) -> list[str]:
    """Return queries for the position and detail of each `alive` run whose copy matches an earlier one that stays.

    Likeness does not pass along a chain: overlapping excerpts of a long tape are each like the next, and the last has
    nothing of the first. So a copy is dropped only for one that stays and that it matches itself.

    Where both copies are cut into stretches, only those that overlap one of the winner's go. The others stay, so the
    last query, to be run once the first two have been applied, compares them with what is left of any earlier copy.
    """
    db.execute(_FIRSTS)
    beaten: dict[int, _Rival] = {}
    for (position, copy), rows in groupby(_rows(db, "FROM rivals ORDER BY loser, winner"), itemgetter(0, 1)):
        winner = _winner(copy, [_Rival(*row[2:]) for row in rows], beaten, matches)
        if winner:
            beaten[position] = winner
    sql.load_columns(
        db,
        "beaten",
        loser=pa.array(beaten.keys(), pa.int64()),
        winner=pa.array((each.position for each in beaten.values()), pa.int64()),
        frames=pa.array((each.offset for each in beaten.values()), pa.int64()),
        score=pa.array((each.score for each in beaten.values()), pa.float64()),
    )
    return [_BEATEN, _OVERLAPPING.format(pairs="beaten"), _OVERLAPPING.format(pairs="rivals")]


def _winner(copy: int, rivals: list[_Rival], beaten: dict[int, _Rival], matches: Matches) -> _Rival | None:
    """Return the first rival that stays. If none does, try those that beat them: the search may have skipped them."""
    kept = next((each for each in rivals if each.position not in beaten), None)
    if kept:
        return kept
    for above, rival in sorted({beaten[each.position].copy: (beaten[each.position], each) for each in rivals}.values()):
        found = matches.compare(above.copy, copy, above.offset + rival.offset)
        if found:
            return _Rival(above.position, above.copy, *found)
    return None


def _rows(db: sql.Database, query: str) -> Iterator[tuple[int, int, int, int, int, float]]:
    for batch in db.sql(query).to_arrow_reader(BATCH_ROWS):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

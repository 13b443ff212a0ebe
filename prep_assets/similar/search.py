"""The search for copies: keys propose pairs and offsets, and the tokens decide.

Two recordings that share a key vote for the time between them. Copies agree on that time, and chance does not. There
are more keys and votes than memory holds, so both are grouped on disk.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby, islice, pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from prep_assets.similar.confirm import Alignment, confirm
from prep_assets.similar.index import Hits, KeyIndex, entries_of
from prep_assets.similar.keys import KEY_DTYPE, Keys, Tokens, mix, recording_keys

_FILTER_BITS = 26
_OFFSETS_COMPARED = 3

Votes = NDArray[np.void]
"""Of `VOTE_DTYPE`, whose key is a hash of the pair."""
VOTE_DTYPE = np.dtype([("key", "<u4"), ("first", "<u4"), ("second", "<u4"), ("offset", "<i4"), ("frame", "<u4")])

NEIGHBOURS = 8
_LEAST_SPREAD = 8

KeyedArray = NDArray[np.void]
"""With a field `key` of evenly spread 32-bit hashes."""

RUN_RECORDS = 500_000
_RANGES = 4096


class Corpus(Protocol):
    """Parts, by any names that stay the same from one call to the next."""

    def keys(self, part: str, /) -> Keys:
        """Return what `part_keys` gave for the part, less any recordings that should not be matched."""

    def tokens(self, part: str, recording: int, /) -> Tokens:
        """Return one recording's tokens. Asked only for likely copies."""


class RecordingId(NamedTuple):
    part: str
    number: int


class Match(NamedTuple):
    first: RecordingId
    second: RecordingId
    """Sorts after `first`."""
    offset: int
    """The frame of `first` at which `second` starts. Negative if `second` starts earlier."""
    score: float
    """From 0 to 1, which is for equal tokens."""


class Copy(NamedTuple):
    query: int
    """Its place among the queries."""
    recording: RecordingId
    offset: int
    """The frame of the query at which the copy starts."""
    score: float


def find_matches(corpus: Corpus, new: Collection[str], old: Collection[str] = (), *, scratch: Path) -> Iterator[Match]:
    """Yield each pair of copies that has a recording in a `new` part, once, in no useful order.

    A pair shares at least half of the longer one. The decision depends on those two alone, and the votes also on the
    recordings that sort between them, but only for a key that `NEIGHBOURS` of those share. So searching for new parts
    gives just the matches of theirs that a search of all parts gives. A large group of copies is chained together, but
    not paired in every way.

    Memory holds one part's keys and some buffers. The rest goes to nameless files in the folder `scratch`.
    """
    if not new:
        return
    parts, fresh = sorted({*new, *old}), set(new)
    wanted = _key_filter(corpus.keys(part)["key"] for part in new) if len(parts) > len(fresh) else None
    starts = [0]

    def numbered_keys() -> Iterator[Keys]:
        for part in parts:
            keys = corpus.keys(part)
            count = int(keys["recording"].max(initial=0)) + 1
            keys = keys.copy() if wanted is None else _passing(keys, wanted)
            keys["recording"] += starts[-1]
            starts.append(starts[-1] + count)
            yield keys

    def votes() -> Iterator[Votes]:
        for keys in _grouped_by_key(numbered_keys(), scratch):
            yield from _cast_votes(keys, np.repeat([part in fresh for part in parts], np.diff(starts)))

    def recording(number: int) -> RecordingId:
        at = bisect_right(starts, number) - 1
        return RecordingId(parts[at], number - starts[at])

    for batch in _grouped_by_key(votes(), scratch):
        for numbers, offsets in _candidates(batch):
            first, second = map(recording, numbers)
            if found := _best(corpus.tokens(*first), corpus.tokens(*second), offsets, excerpts=False):
                yield Match(first, second, *found)


def find_copies(corpus: Corpus, parts: Iterable[str], queries: Sequence[Tokens]) -> Iterator[Copy]:
    """Yield the recordings that are copies of each query or excerpts of it, itself included, in the order of `parts`.

    Each part's keys are read once, and a query gets the copies that it would get alone. It uses all its keys and no
    cap, so this is more sensitive than `find_matches`. Memory holds one part's keys, and up to 750 bytes for each frame
    of the queries.
    """
    index = KeyIndex([len(each) for each in queries], map(_all_entries, queries))
    wanted = _key_filter(index.keys())
    for part in parts:
        for votes in _votes_for_queries(index, _passing(corpus.keys(part), wanted)):
            for (query, number), offsets in _candidates(_sorted(votes)):
                if found := _best(queries[query], corpus.tokens(part, number), offsets, excerpts=True):
                    yield Copy(query, RecordingId(part, number), *found)


def _all_entries(tokens: Tokens) -> NDArray[np.uint64]:
    keys = recording_keys(tokens, sample=False)
    return entries_of(keys["key"], keys["frame"], most_repeats=1)


def _votes_for_queries(index: KeyIndex, keys: Keys) -> Iterator[Votes]:
    """Yield the votes between the indexed queries and a part's keys, with all those of a recording in one array.

    An array holds about `RUN_RECORDS`, since many queries and many recordings may all be the same sound.
    """
    keys = _sorted(keys)  # They are found several times as fast in order.
    firsts, counts = index.look_up(keys["key"])
    shared = np.flatnonzero(counts)
    shared = shared[np.argsort(keys["recording"][shared])]
    starts = np.flatnonzero(np.diff(keys["recording"][shared], prepend=-1))
    runs = (counts[shared].cumsum() - counts[shared])[starts] // RUN_RECORDS
    for run in np.split(shared, starts[1:][np.diff(runs) > 0]):
        places = np.zeros(counts[run].sum(), KEY_DTYPE)
        places["recording"], places["frame"] = index.places(Hits(firsts[run], counts[run]))
        yield _votes_between(places, keys[run].repeat(counts[run]))


def _key_filter(batches: Iterable[NDArray[np.uint32]]) -> NDArray[np.bool_]:
    """Return a table, by a key's leading bits, that is true for all of these keys and few others."""
    table = np.zeros(2**_FILTER_BITS, bool)
    for keys in batches:
        table[keys >> (32 - _FILTER_BITS)] = True
    return table


def _passing(keys: Keys, key_filter: NDArray[np.bool_]) -> Keys:
    passing: Keys = keys[key_filter[keys["key"] >> (32 - _FILTER_BITS)]]
    return passing


def _candidates(votes: Votes) -> Iterator[tuple[tuple[int, int], list[int]]]:
    for pair, rows in groupby(_count_votes(votes).tolist(), lambda row: row[1:3]):
        yield pair, [row[3] for row in rows]


def _best(first: Tokens, second: Tokens, offsets: list[int], *, excerpts: bool) -> Alignment | None:
    """Return the best of the first few offsets that hold, or else any later one that does.

    Stopping at the first few would let a pair match only after it had lost some votes for wrong offsets.
    """
    found = (confirm(first, second, offset, excerpts=excerpts) for offset in offsets)
    best = max(filter(None, islice(found, _OFFSETS_COMPARED)), key=lambda each: each.score, default=None)
    return best or next(filter(None, found), None)


def _cast_votes(keys: Keys, is_new: NDArray[np.bool_]) -> Iterator[Votes]:
    """Yield the votes of sorted keys, but for those between two old recordings.

    A key pairs each recording with only the `NEIGHBOURS` before it in its list. That bounds the work for a common key,
    and still chains any number of copies together.
    """
    hashes, recordings = np.ascontiguousarray(keys["key"]), keys["recording"]
    later = np.flatnonzero(hashes[1:] == hashes[:-1]) + 1
    for distance in range(1, NEIGHBOURS + 1):
        later = later[later >= distance]
        later = later[hashes[later] == hashes[later - distance]]
        first, second = recordings[later - distance], recordings[later]
        wanted = later[(is_new[first] | is_new[second]) & (first != second)]
        yield _votes_between(keys.take(wanted - distance), keys.take(wanted))


def _votes_between(first: Keys, second: Keys) -> Votes:
    votes = np.empty(len(first), VOTE_DTYPE)
    votes["first"], votes["second"] = first["recording"], second["recording"]
    votes["key"] = mix(_pairs(votes)).astype(np.uint32)
    votes["offset"] = first["frame"].astype(np.int64) - second["frame"]
    votes["frame"] = first["frame"]
    return votes


def _count_votes(votes: Votes) -> Votes:
    """Return a vote for each offset that has enough, by pair and then best first. `votes` are sorted by key.

    An offset also gets the votes of the next, since a trim falls between two frames. It needs two that were cast some
    frames apart: a phrase in common gives several, but all in one place.
    """
    sizes = np.diff(np.flatnonzero(np.diff(votes["key"])) + 1, prepend=0, append=len(votes))
    votes = votes[np.repeat(sizes > 1, sizes)]
    pairs = np.unique(_pairs(votes), return_inverse=True)[1]
    cells = (pairs << 33) + votes["offset"]
    order = np.argsort(cells)
    cells, starts, counts = np.unique(cells[order], return_index=True, return_counts=True)
    frames = votes["frame"][order]
    earliest, latest = np.minimum.reduceat(frames, starts), np.maximum.reduceat(frames, starts)
    joined = np.flatnonzero(np.diff(cells) == 1)
    for values, combine in ((counts, np.add), (earliest, np.minimum), (latest, np.maximum)):
        values[joined] = combine(values[joined], values[joined + 1])
    spread = latest - earliest >= _LEAST_SPREAD
    chosen = order[starts[spread]]
    return votes.take(chosen[np.lexsort((-counts[spread], pairs[chosen]))])


def _pairs(votes: Votes) -> NDArray[np.uint64]:
    pairs: NDArray[np.uint64] = votes["first"].astype(np.uint64) << np.uint64(32) | votes["second"]
    return pairs


def _grouped_by_key(batches: Iterable[KeyedArray], scratch: Path) -> Iterator[KeyedArray]:
    """Yield all records in arrays that are sorted by key, with each key in only one array.

    Records of one key keep their order. Sorted runs go to a nameless file in `scratch`, and are read back a range of
    keys at a time, so an array holds about `RUN_RECORDS`, or 1/4096 of all if that is more.
    """
    with TemporaryFile(dir=scratch) as file:
        bounds, written = [], 0
        for run in _runs(batches):
            dtype = run.dtype
            starts = np.searchsorted(run["key"], np.arange(0, 2**32, 2**32 // _RANGES, dtype=np.uint32))
            bounds.append(written + np.append(starts, len(run)))
            written += len(run)
            file.write(run.data)
        if not written:
            return
        step = max(1, _RANGES * RUN_RECORDS // written)
        for low, high in pairwise([*range(0, _RANGES, step), _RANGES]):
            pieces = bytearray()
            for each in bounds:
                file.seek(each[low] * dtype.itemsize)
                pieces += file.read((each[high] - each[low]) * dtype.itemsize)
            yield _sorted(np.frombuffer(pieces, dtype))


def _runs(batches: Iterable[KeyedArray]) -> Iterator[KeyedArray]:
    pending = bytearray()
    for batch in batches:
        for start in range(0, len(batch), RUN_RECORDS):
            pending += batch[start : start + RUN_RECORDS].tobytes()
            if len(pending) >= RUN_RECORDS * batch.itemsize:
                yield _sorted(np.frombuffer(pending, batch.dtype))
                pending = bytearray()
    if pending:
        yield _sorted(np.frombuffer(pending, batch.dtype))


def _sorted(records: KeyedArray) -> KeyedArray:
    # Sorting keys with their positions attached is several times as fast as a stable argsort.
    packed = records["key"].astype(np.uint64) << np.uint64(32) | np.arange(len(records), dtype=np.uint64)
    packed.sort()
    return records.take(packed.astype(np.uint32))

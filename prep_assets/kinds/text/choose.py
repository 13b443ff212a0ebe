"""Which lines are written, and in what order. No I/O.

A line's rank is its key, scrambled by the seed. The output is the first copy of each key that the parallel corpus
lacks, in order of rank, up to the cap. Rank owes nothing to position, so every such line is as likely as any other to
be chosen, and a new file reorders none of the old lines.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.kinds.text.lines import Keys
from prep_assets.store.hashing import hash64, splitmix64

IN_PARALLEL, REPEATED, CAPPED = -1, -2, -3

_DEFAULT_SEED = 347489345
_AT_ONCE = 1 << 16
_BANDS = 32
"""Ranks are sorted a band at a time, which keeps the working memory to a small share of the keys' own."""


def rank_in_place(keys: Keys, seed: int) -> Keys:
    """Overwrite `keys` with their ranks, and return them. Ranks are equal exactly when keys are."""
    salt = np.uint64(hash64(str(seed or _DEFAULT_SEED)))
    for start in range(0, len(keys), _AT_ONCE):
        chunk = keys[start : start + _AT_ONCE]
        chunk ^= salt
        splitmix64(chunk)
    return keys


def distinct_ranks(keys: bytearray, seed: int) -> Keys:
    """Return the distinct ranks of `keys`, sorted. Overwrites `keys`."""
    ranks = rank_in_place(np.frombuffer(keys, np.uint64), seed)
    ranks.sort()
    return ranks[_run_starts(ranks)]


def place_lines(ranks: Keys, parallel: Keys, cap: int | None) -> NDArray[np.signedinteger[Any]]:
    """Return each line's place in the output, or else `IN_PARALLEL`, `REPEATED` or `CAPPED`.

    `ranks` is in reading order, and `parallel` is from `distinct_ranks`.
    """
    limit = min(cap, len(ranks)) if cap and cap > 0 else len(ranks)
    places: NDArray[Any] = np.full(len(ranks), REPEATED, np.int32 if len(ranks) < 2**31 else np.int64)
    bands = np.empty(len(ranks), np.uint8)
    np.floor_divide(ranks, np.uint64(2**64 // _BANDS), out=bands, casting="unsafe")
    kept = 0
    for band in range(_BANDS):
        lines = np.flatnonzero(bands == band)
        lines = lines[ranks[lines].argsort()]
        ordered = ranks[lines]
        if len(parallel):
            shared = parallel.take(parallel.searchsorted(ordered), mode="clip") == ordered
            places[lines[shared]] = IN_PARALLEL
            lines, ordered = lines[~shared], ordered[~shared]
        firsts = np.minimum.reduceat(lines, np.flatnonzero(_run_starts(ordered)))
        numbers = np.arange(kept, kept + len(firsts))
        places[firsts] = np.where(numbers < limit, numbers, CAPPED)
        kept += len(firsts)
    return places


def _run_starts(ordered: Keys) -> NDArray[np.bool_]:
    starts = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts

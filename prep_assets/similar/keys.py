"""A recording's keys: hashes of a few nearby tokens, of which a copy keeps some."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

VERSION = "6"
"""Changes with the keys or what counts as a match. Stored keys and matches of another version must be made again."""

Tokens = NDArray[np.integer[Any]]
"""Of shape (frames,) or (frames, codebooks). Only the first codebook is read."""
Keys = NDArray[np.void]
"""Of `KEY_DTYPE`."""
KEY_DTYPE = np.dtype([("key", "<u4"), ("recording", "<u4"), ("frame", "<u4")])

FEWEST_TOKENS = 10
"""How many different tokens two copies must have in common."""

# How far a key's second pair starts after its first. Neighbours tend to survive a change together, and the gap keeps a
# common word or chord from making a key alone.
_GAPS = np.arange(3, 32)
_SPAN = int(_GAPS[-1]) + 1
# A trim near the middle of a frame leaves single tokens, and hardly any pair. So there are also keys of three tokens,
# each this far after the last. Only tokens that are rare in the recording make them: the others collide too often.
_STEPS = np.arange(4, 12)
_MOST_OCCURRENCES = 6
_PAIRS, _TRIPLES = 768, 384  # How many keys of each kind a recording keeps.
_BLOCK_FRAMES = 4096
_RUN_FRAMES, _RUN_MARGIN = 4, 5
_GAP = -1
"""No token. Like silence, a run of it makes no keys and counts for little in a score."""


def laid_out(rows: Sequence[tuple[int, Tokens]], markers: Sequence[int] = ()) -> Tokens:
    """Put a recording together from its rows, each with its first frame. Frames that are `markers` are left out."""
    first = min(start for start, _ in rows)
    tokens = np.full(max(start + len(row) for start, row in rows) - first, _GAP, np.int64)
    for start, row in rows:
        tokens[start - first : start - first + len(row)] = first_codebook(row)
    return tokens[~np.isin(tokens, markers)] if markers else tokens


def first_codebook(tokens: Tokens) -> NDArray[np.int64]:
    return np.asarray(tokens if tokens.ndim == 1 else tokens[:, 0], np.int64)


def is_steady(codes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark the frames in or near a run of one token: silence, and the fades around it, which all recordings share."""
    repeats = np.cumsum(np.concatenate([[False], codes[1:] == codes[:-1]]))
    steady = np.zeros(len(codes), bool)
    runs = np.flatnonzero(repeats[_RUN_FRAMES - 1 :] - repeats[: 1 - _RUN_FRAMES] == _RUN_FRAMES - 1)
    near = (runs[:, None] + np.arange(-_RUN_MARGIN, _RUN_FRAMES + _RUN_MARGIN)).ravel()
    steady[near[(near >= 0) & (near < len(codes))]] = True
    return steady


def mix(values: NDArray[np.integer[Any]]) -> NDArray[np.uint64]:
    """Hash integers with SplitMix64."""
    mixed: NDArray[np.uint64] = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


_SALTS = mix(_GAPS).astype(np.uint32)
_TO_SECOND, _TO_THIRD = np.repeat(_STEPS, len(_STEPS)), np.add.outer(_STEPS, _STEPS).ravel()
_TRIPLE_SALTS = mix((_TO_SECOND << 32) + _TO_THIRD)

_Hashes = tuple[NDArray[np.uint64], NDArray[np.intp]]
"""Hashes and their frames. A hash's upper half is its rank, and its lower half is the key."""


def recording_keys(tokens: Tokens, *, sample: bool = True) -> Keys:
    """Return a sample of a recording's distinct keys, each at its first frame, or else every key at every frame.

    The sample is those with the lowest hashes, so that a recording and its copy choose alike wherever they start. Its
    size does not grow with the length, so one count of votes is as telling for a clip as for an hour.
    """
    codes = first_codebook(tokens)
    if len(np.unique(codes)) < FEWEST_TOKENS:
        return np.empty(0, KEY_DTYPE)
    steady = is_steady(codes)
    _, tokens_at, occurrences = np.unique(codes, return_inverse=True, return_counts=True)
    rare = ~steady & (occurrences[tokens_at] <= _MOST_OCCURRENCES)
    all_pairs, all_triples = len(codes) * len(_GAPS), int(rare.sum()) * len(_TO_THIRD)
    pairs = _lowest(partial(_pairs_below, codes, steady), len(codes), all_pairs, _PAIRS if sample else None)
    triples = _lowest(partial(_triples_below, codes, rare), len(codes), all_triples, _TRIPLES if sample else None)
    hashes, frames = map(np.concatenate, zip(pairs, triples, strict=True))
    keys = np.zeros(len(hashes), KEY_DTYPE)
    keys["key"], keys["frame"] = hashes.astype(np.uint32), frames
    return keys


def _lowest(below: Callable[[int, int], _Hashes], length: int, every: int, wanted: int | None) -> _Hashes:
    """Return the `wanted` lowest distinct hashes or, if that is None, all hashes.

    `every` is the most hashes that there can be. `below(start, ceiling)` gives those of one block that rank low enough.
    """
    if not every:
        return np.empty(0, np.uint64), np.empty(0, np.intp)
    if wanted is None:
        return _in_blocks(below, length, 2**32 - 1)
    # Looking only below a ceiling saves sorting them all. Silence and loops need a higher one.
    for margin in (1.5, 6, 24, 96):
        ceiling = min(2**32 - 1, int(2**32 * margin * wanted / every))
        hashes, frames = _in_blocks(below, length, ceiling)
        lowest = np.unique(hashes, return_index=True)[1][:wanted]
        if len(lowest) == wanted or margin * wanted >= every:
            break
    return hashes[lowest], frames[lowest]


def _in_blocks(below: Callable[[int, int], _Hashes], length: int, ceiling: int) -> _Hashes:
    blocks = [below(start, ceiling) for start in range(0, length, _BLOCK_FRAMES)]
    hashes, frames = map(np.concatenate, zip(*blocks, strict=True))
    return hashes, frames


def _triples_below(codes: NDArray[np.int64], rare: NDArray[np.bool_], start: int, ceiling: int) -> _Hashes:
    """Hash three different rare tokens, of which the first is in the block at `start`."""
    block, padding = slice(start, start + _BLOCK_FRAMES + _SPAN), np.zeros(_SPAN, bool)
    tokens, usable = np.append(codes[block], padding), np.append(rare[block], padding)
    starts = np.flatnonzero(usable[:_BLOCK_FRAMES])
    # A rank is a sum of one hash for each token, so that only those that rank low need more work.
    one, two, three = mix(3 * tokens + np.arange(3)[:, None]).astype(np.uint32)
    near = np.arange(_TO_THIRD[-1] + 1)[:, None] + starts
    ranks = one[starts] + two[near][_TO_SECOND] + three[near][_TO_THIRD] + _TRIPLE_SALTS.astype(np.uint32)[:, None]
    low = np.flatnonzero(ranks <= ceiling)
    shapes, first = low // len(starts), starts[low % len(starts)]
    second, third = first + _TO_SECOND[shapes], first + _TO_THIRD[shapes]
    a, b, c = tokens[first], tokens[second], tokens[third]
    kept = usable[second] & usable[third] & (a != b) & (a != c) & (b != c)
    keys = mix(((a << 42) + (b << 21) + c).astype(np.uint64) + _TRIPLE_SALTS[shapes]).astype(np.uint32)
    return (ranks.ravel()[low].astype(np.uint64) << np.uint64(32) | keys)[kept], start + first[kept]


def _pairs_below(codes: NDArray[np.int64], steady: NDArray[np.bool_], start: int, ceiling: int) -> _Hashes:
    """Hash two pairs, of which the first is in the block at `start`, with three different tokens and no silence."""
    count = min(_BLOCK_FRAMES, len(codes) - start)
    block = np.concatenate([codes[start : start + count + _SPAN], np.zeros(_SPAN, np.int64)])
    pairs = mix((block[:-1] << 32) + block[1:])
    ranks = (pairs[:count] >> np.uint64(32)).astype(np.uint32) + _SALTS[:, None]
    ranks += np.lib.stride_tricks.sliding_window_view(pairs.astype(np.uint32), count)[_GAPS[0] : _SPAN]
    low = np.flatnonzero(ranks <= ceiling)
    first = low % count
    second = first + _GAPS[low // count]
    a, b, c, d = block[first], block[first + 1], block[second], block[second + 1]
    repeats = np.sum([a == b, a == c, a == d, b == c, b == d, c == d], axis=0, dtype=np.uint8)
    kept = (repeats <= 1) & (start + second + 1 < len(codes))
    one, two = steady[start + first], steady.take(start + second, mode="clip")
    kept &= ~(one & two | one & (a == b) | two & (c == d))
    keys = (pairs[first] + (pairs[second] >> np.uint64(32))).astype(np.uint32) + _SALTS[low // count]
    return (ranks.ravel()[low].astype(np.uint64) << np.uint64(32) | keys)[kept], start + first[kept]


def part_keys(recordings: Iterable[Tokens]) -> Keys:
    """Return the keys of recordings, which are numbered from 0 in the order given.

    A recording's keys depend on it alone, and lie together, so those of one can be removed by its number. One that is
    too short or too monotonous has none.
    """
    each = [recording_keys(tokens) for tokens in recordings]
    keys = np.frombuffer(bytearray().join(one.data for one in each), KEY_DTYPE)
    keys["recording"] = np.repeat(np.arange(len(each)), [len(one) for one in each])
    return keys

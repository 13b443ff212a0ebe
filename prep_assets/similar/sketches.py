"""Finds copies of recordings whose tokens are gone, by a sketch of each.

A sketch has a hash of 6 bits for each frame's token in the first codebook. One token in 64 has that hash, so no token
can be read back. Keys of four hashes vote for an offset, and the hashes at that offset decide.
"""

from collections.abc import Iterator, Sequence
from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets.similar.confirm import CLEAR_SCORE, FEWEST_STRETCHES, LOWEST_SCORE, confirm
from prep_assets.similar.index import KeyIndex, entries_of
from prep_assets.similar.keys import FEWEST_TOKENS, Tokens, first_codebook, is_steady, mix

Hashes = NDArray[np.uint8]

_BITS = 6
_SHAPES = np.array([[0, 1, 3, 4], [0, 1, 6, 7], [0, 1, 10, 11], [0, 2, 4, 8]])
"""The frames of each key. Neighbours tend to survive a change together, but a trim may leave only every other token."""
_SPAN = int(_SHAPES.max())
_MOST_REPEATS = 8
"""How many of a key's places in one sketch vote, so that a loop costs no more than other sound."""
_FEWEST_VOTES, _FRAMES_PER_VOTE, _OFFSETS_COMPARED = 4, 200, 16
_LEAST_OF_BEST = 0.4
"""How well three quarters of a copy agree, as a share of how well the best quarter does."""
_LEAST_EVIDENCE = 36
"""Luck explains a match with a chance below e to the minus this. A large corpus tries some e^30 offsets."""


class Resemblance(NamedTuple):
    sketch: int
    """Its place in the index."""
    offset: int
    """The frame of the sketch at which the copy starts."""
    score: float


def sketch_of(tokens: Tokens) -> Hashes:
    """Hash a recording's frames. One that is too short or too monotonous to be matched has an empty sketch.

    Sketches outlive their tokens, so they can never be made again. This hash must not change.
    """
    codes = first_codebook(tokens)
    if len(np.unique(codes)) < FEWEST_TOKENS:
        return np.empty(0, np.uint8)
    return (mix(codes) >> np.uint64(64 - _BITS)).astype(np.uint8)


class SketchIndex:
    """Some sketches of one frame rate, in about 32 bytes a frame."""

    def __init__(self, sketches: Sequence[Hashes]) -> None:
        self._sketches = sketches
        self._lengths = np.array([len(each) for each in sketches], np.int64)
        self._index = KeyIndex(self._lengths.tolist(), (_keys(each, _MOST_REPEATS) for each in sketches))

    def find(self, tokens: Tokens) -> Resemblance | None:
        """Find a sketch of which `tokens` are a copy or an excerpt, or which they contain."""
        codes, hashes = first_codebook(tokens), sketch_of(tokens)
        for number, offset in self._candidates(hashes):
            sketch = self._sketches[number]
            found = confirm(sketch, hashes, offset, excerpts=True)
            if found and _is_beyond_luck(sketch, codes, hashes, found.offset):
                return Resemblance(number, *found)
        return None

    def _candidates(self, hashes: Hashes) -> Iterator[tuple[int, int]]:
        """Yield the sketches and offsets that have the most votes, if they have enough."""
        keys, frames = np.divmod(_keys(hashes, 1).astype(np.int64), 1 << 32)
        hits = self._index.look_up(keys)
        numbers, places = self._index.places(hits)
        offsets = places - np.repeat(frames, hits.counts)

        cells, votes = np.unique((numbers << 32) + offsets + len(hashes), return_counts=True)
        joined = np.flatnonzero(np.diff(cells) == 1)  # A trim falls between two frames.
        votes[joined] += votes[joined + 1]
        numbers, offsets = cells >> 32, (cells & 0xFFFFFFFF) - len(hashes)
        lengths = self._lengths[numbers]
        overlaps = np.minimum(lengths, offsets + len(hashes)) - np.maximum(offsets, 0)
        spare = votes - _FEWEST_VOTES - overlaps // _FRAMES_PER_VOTE
        likely = np.flatnonzero((spare >= 0) & (2 * overlaps >= np.minimum(lengths, len(hashes))))
        for best in likely[np.argsort(-spare[likely], kind="stable")[:_OFFSETS_COMPARED]]:
            yield int(numbers[best]), int(offsets[best])


def _keys(hashes: Hashes, most_repeats: int) -> NDArray[np.uint64]:
    """Return a sketch's keys, as `entries_of` packs them. A key needs three different hashes, and no silence."""
    frames = np.flatnonzero(~is_steady(hashes.astype(np.int64))[:-_SPAN])
    a, b, c, d = hashes[frames + _SHAPES.T[:, :, None]].astype(np.int64)
    shapes = np.arange(len(_SHAPES))[:, None]
    keys = shapes << 4 * _BITS | a << 3 * _BITS | b << 2 * _BITS | c << _BITS | d
    is_varied = np.sum([a == b, a == c, a == d, b == c, b == d, c == d], axis=0) <= 1
    return entries_of(keys[is_varied], np.broadcast_to(frames, keys.shape)[is_varied], most_repeats)


def _is_beyond_luck(sketch: Hashes, codes: NDArray[np.int64], hashes: Hashes, offset: int) -> bool:
    """Ask for more than `confirm` does of tokens, since hashes agree by chance more often.

    Each step from one token to another counts once, so held notes and loops are no further evidence.
    """
    frames = np.arange(max(1, 1 - offset), min(len(codes), len(sketch) - offset - 1))
    frames = frames[~is_steady(codes)[frames]]
    exactly, before, after = (sketch[frames + offset + shift] == hashes[frames] for shift in (0, -1, 1))
    agrees = exactly | max(before, after, key=np.count_nonzero)
    steps = np.sort(np.unique((codes[frames - 1] << 32) + codes[frames], return_index=True)[1])
    steps = steps[codes[frames[steps] - 1] != codes[frames[steps]]]
    if min(len(steps), len(np.unique(codes[frames[agrees]]))) < FEWEST_TOKENS:
        return False

    frequencies = np.bincount(sketch[frames + offset], minlength=1 << _BITS) / len(frames)
    once = max(frequencies[hashes[frames[steps]]].mean(), 1 / (1 << _BITS))
    chance = min(2 * once, 0.99)
    if max(_evidence(exactly[steps], once), _evidence(agrees[steps], chance)) < _LEAST_EVIDENCE:
        return False
    shares = [each.mean() for each in np.array_split(agrees[steps], 4)]
    _, low, _, highest = (np.sort(shares) - chance) / (1 - chance)
    score = (agrees[steps].mean() - chance) / (1 - chance)
    if score < LOWEST_SCORE or low < _LEAST_OF_BEST * highest:
        return False
    # A faint copy agrees in many stretches, and a few shared words do not. Chance adds stretches of its own.
    stretches, by_chance = np.count_nonzero(np.diff(frames[agrees]) > 1) + 1, chance * np.count_nonzero(~agrees)
    return bool(score >= CLEAR_SCORE or stretches >= FEWEST_STRETCHES + by_chance + 4 * np.sqrt(by_chance))


def _evidence(agrees: NDArray[np.bool_], chance: float) -> float:
    """Return minus the logarithm of Chernoff's bound on the probability that so many agree by `chance`."""
    share = min(float(agrees.mean()), 1 - 1e-9)
    if share <= chance:
        return 0
    return len(agrees) * (share * log(share / chance) + (1 - share) * log((1 - share) / (1 - chance)))

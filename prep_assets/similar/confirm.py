"""Decides whether two recordings whose keys voted for an offset are the same sound."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets.similar.keys import FEWEST_TOKENS, Tokens, first_codebook, is_steady

LOWEST_SCORE = 0.2
_SECTIONS, _DEVIATIONS = 4, 11
CLEAR_SCORE, FEWEST_STRETCHES = 0.35, 10
_UNRELATED_SHIFTS = np.linspace(0.1, 0.9, 9)[:, None]


class Alignment(NamedTuple):
    offset: int
    """The frame of the first recording at which the second starts."""
    score: float


def confirm(first: Tokens, second: Tokens, offset: int, *, excerpts: bool = False) -> Alignment | None:
    """Return how two recordings align within a frame of `offset`, or None if they are not the same sound.

    They must overlap for half of the longer one or, with `excerpts`, of the shorter. Which comes first changes only the
    offset's sign.
    """
    one, two = first_codebook(first), first_codebook(second)
    if 2 * (min(len(one), len(two) + offset) - max(0, offset)) < (min if excerpts else max)(len(one), len(two)):
        return None
    # Both sides must agree throughout, since silence on one hides what the other says meanwhile. Only one must score:
    # in a long copy, the many stray tokens outweigh the few that a track is made of.
    sides = sorted([(one, two, 1), (two, one, -1)], key=lambda side: (len(side[0]), side[0].tobytes()))
    found: Alignment | None = None
    for weighed, other, sign in sides:
        is_throughout, alignment = _align(weighed, other, sign * offset)
        if not is_throughout:
            return None
        if alignment and not found:
            found = Alignment(sign * alignment.offset, alignment.score)
    return found


def _align(one: NDArray[np.int64], two: NDArray[np.int64], offset: int) -> tuple[bool, Alignment | None]:
    """Return whether the sound of `one` agrees throughout with `two` and, if it also agrees enough, how."""
    frames = np.arange(max(0, offset + 1), min(len(one), len(two) + offset - 1))
    frames = frames[~is_steady(one)[frames]]
    tokens = one[frames]
    # A trim falls between two frames, so a token may show up at the offset or at one beside it.
    offsets = offset + np.array([0, -1, 1])
    others = two[frames - offsets[:, None]]
    equal = tokens == others
    both = [0, 1 + int(equal[2].sum() > equal[1].sum())]
    agrees = equal[both].any(axis=0)
    if len(np.unique(tokens[agrees])) < FEWEST_TOKENS:
        return False, None

    # Each distinct token weighs the same, however often it occurs, so that hiss and drones count for little.
    _, codes, counts = np.unique(tokens, return_inverse=True, return_counts=True)
    weights = 1 / (counts[codes] * len(counts))
    elsewhere = (np.arange(len(tokens)) + (_UNRELATED_SHIFTS * len(tokens)).astype(int)) % len(tokens)
    chance = float(np.mean((tokens == others[both][:, elsewhere]).any(axis=0) @ weights))
    sections = ((np.cumsum(weights) - weights / 2) * _SECTIONS).astype(int)
    shares = np.bincount(sections, weights * agrees) / np.bincount(sections, weights)
    _, low, _, highest, score = (np.append(np.sort(shares), weights @ agrees) - chance) / max(1 - chance, 1e-9)
    # Three sections must agree about as well as the best, so that an intro or a quotation in common is not enough.
    if low < highest / 4:
        return False, None
    if score < LOWEST_SCORE or low < LOWEST_SCORE / 2:
        return True, None
    # Few frames from a small vocabulary can agree by luck.
    if score < _DEVIATIONS * np.sqrt(chance / len(tokens)):
        return True, None
    # A faint copy agrees here and there throughout. One voice that says a few of the same words agrees only in those.
    if score < CLEAR_SCORE and np.count_nonzero(np.diff(frames[agrees]) > 1) + 1 < FEWEST_STRETCHES:
        return True, None
    return True, Alignment(int(offsets[np.argmax(equal @ weights)]), round(float(score), 3))

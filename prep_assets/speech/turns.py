"""The rules that find where the voice changes, and which phrases of a recording share one. No I/O.

Two vectors' likeness is their cosine.
"""

from collections.abc import Iterator, Sequence
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets.speech import Signal
from prep_assets.speech.pauses import Span, quietest, with_margins
from prep_assets.speech.voices import STEP_S, WINDOW_S

Seconds = NDArray[np.float64]

PAUSE_S = 0.1
"""Any longer pause may be a change of speaker."""

_STEPS = round(WINDOW_S / STEP_S)
_CHANGE_BELOW = 0.7
"""Speech is divided where its two sides are less alike than this. A needless cut is joined again."""
_SURE_S, _STRANGER_S = 1.5, 1.0
"""A phrase under `_SURE_S` says little of its voice, and one under `_STRANGER_S` never starts a new speaker."""
_NOISE_S = 0.6
"""The vector of this much speech is half noise."""
_MOST_CLUSTERED = 2000
"""Clustering takes memory by the square, so the other phrases join the nearest of the voices that these give."""
_LESS_FOR_PHRASES = 0.12
"""How much less alike the phrases of a voice are, on average, than its means."""


class Phrase(NamedTuple):
    """Some speech in one voice."""

    start: float
    end: float
    vector: Signal


def unit(vectors: NDArray[Any]) -> Signal:
    scaled: Signal = (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)).astype(np.float32)
    return scaled


def phrases_in(run: Span, vectors: Signal, probabilities: Signal) -> Iterator[Phrase]:
    """Divide speech that has no pause wherever its voice changes. `vectors` are those of its windows."""
    waiting = [(*run, 0, len(vectors))]
    while waiting:
        start, end, first, stop = waiting.pop()
        places = range(first + _STEPS, stop)
        likeness = [_across(vectors[first:stop], place - first) for place in places]
        if min(likeness, default=1) >= _CHANGE_BELOW:
            yield Phrase(start, end, unit(vectors[first:stop].sum(axis=0)))
            continue
        place = places[int(np.argmin(likeness))]
        about = run[0] + place * STEP_S
        change = quietest(probabilities, about - STEP_S, about + STEP_S)
        waiting += [(change, end, place, stop), (start, change, first, place - _STEPS + 1)]


def _across(vectors: Signal, place: int) -> float:
    """Compare the last windows that end before the one at `place` starts with the first from there on."""
    before, after = vectors[: place - _STEPS + 1][-_STEPS:], vectors[place:][:_STEPS]
    return float(unit(before.sum(axis=0)) @ unit(after.sum(axis=0)))


def speakers_of(phrases: Sequence[Phrase], likeness: float) -> list[int]:
    """Number the voice of each of a recording's phrases, from 0 in the order in which they are first heard.

    Two long groups of phrases are one voice if their means have this `likeness`. Short ones are noisy, and need less.
    """
    vectors = np.array([phrase.vector for phrase in phrases])
    seconds = np.array([phrase.end - phrase.start for phrase in phrases])
    longest = np.argsort(-seconds, kind="stable")[: np.clip((seconds >= _SURE_S).sum(), 1, _MOST_CLUSTERED)]
    means, heard_s = _voices(vectors[longest], seconds[longest], likeness)
    numbers = []
    for vector, own_s in zip(vectors, seconds, strict=True):
        alike = means @ vector
        if own_s >= _STRANGER_S and (alike < likeness * _clarity(heard_s) * _clarity(own_s)).all():
            means, heard_s, alike = np.vstack([means, vector]), np.append(heard_s, own_s), np.append(alike, 1)
        numbers.append(int(alike.argmax()))
    in_order = {number: rank for rank, number in enumerate(dict.fromkeys(numbers))}
    return [in_order[number] for number in numbers]


def means_of(phrases: Sequence[Phrase], speakers: Sequence[int]) -> Signal:
    """Return the vector of each voice."""
    sums = np.zeros((max(speakers) + 1, len(phrases[0].vector)))
    np.add.at(sums, list(speakers), [phrase.vector * (phrase.end - phrase.start) for phrase in phrases])
    return unit(sums)


def lasting_numbers(phrases: Sequence[Phrase], speakers: Sequence[int]) -> list[int]:
    """Name each voice by a second in which it speaks: the middle of its longest phrase.

    Counted from 0, a number would pass to another person whenever other settings found or lost an earlier voice. A
    takedown or a filter that names it would then hit that person.
    """
    longest: dict[int, Phrase] = {}
    pairs = zip(phrases, speakers, strict=True)
    for phrase, speaker in sorted(pairs, key=lambda pair: round(pair[0].start - pair[0].end, 3)):
        longest.setdefault(speaker, phrase)
    numbers: dict[int, int] = {}
    for speaker, phrase in longest.items():
        numbers[speaker] = next(n for n in count(int((phrase.start + phrase.end) / 2)) if n not in numbers.values())
    return [numbers[speaker] for speaker in sorted(numbers)]


def _voices(vectors: Signal, seconds: Seconds, likeness: float) -> tuple[Signal, Seconds]:
    """Return the mean of each voice, and how long it is heard. Phrases are grouped first, and then the groups."""
    sums = vectors * seconds[:, None]
    for is_of_groups in (False, True):
        alike = unit(sums) @ unit(sums).T
        alike = alike / np.outer(*[_clarity(seconds)] * 2) if is_of_groups else alike + _LESS_FOR_PHRASES
        labels = _average_linkage(alike, likeness)
        members = labels == np.unique(labels)[:, None]
        sums, seconds = members @ sums, members @ seconds
    return unit(sums), seconds


def _clarity(seconds: Seconds) -> Seconds:
    """Return how alike the mean of so much speech and its voice's true vector can be expected to be."""
    return np.sqrt(seconds / (seconds + _NOISE_S))


def _average_linkage(alike: NDArray[Any], likeness: float) -> NDArray[np.int32]:
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(alike) < 2:
        return np.zeros(len(alike), np.int32)
    distances = (2 - alike[np.triu_indices(len(alike), 1)]).clip(min=0)
    labels: NDArray[np.int32] = fcluster(linkage(distances, "average"), 2 - likeness, "distance")
    return labels


def turns_in(row: Span, phrases: Sequence[Phrase], speakers: Sequence[int]) -> list[tuple[Span, int]]:
    """Cut a row, whose phrases have these speakers, in the pauses at which the voice changes."""
    grouped = groupby(zip(speakers, phrases, strict=True), lambda pair: pair[0])
    turns = [(speaker, [phrase for _, phrase in own]) for speaker, own in grouped]
    spans = with_margins([(own[0].start, own[-1].end) for _, own in turns], row[1])
    spans[0] = row[0], spans[0][1]
    spans[-1] = spans[-1][0], row[1]
    return [(span, speaker) for span, (speaker, _) in zip(spans, turns, strict=True)]

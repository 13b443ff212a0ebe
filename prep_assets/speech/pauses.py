"""The rule that cuts speech at its pauses, given how likely each frame is to be speech. No I/O."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from prep_assets.speech import Signal
from prep_assets.speech.activity import FRAME_S

Span = tuple[float, float]
"""A start and an end, in seconds."""

MARGIN_S = 0.2
"""How much of a pause a row keeps at each end, so that no soft start or ending of a word is lost."""
_SPEECH_ABOVE, _CLEAR_ABOVE = 0.35, 0.98
_LEAST_CLEAR_S = 0.15
"""Instruments often pass for speech for a moment, but seldom clearly for this long."""
_CLEAR_SHARE = 0.4
"""How much of the shortest row must be clear speech."""
_SHORTEST_SPEECH_S = 0.1
_BREATH_S = 0.3
"""Speech that is not clear counts if it is this near to some that is, or lies between two such."""
_LONGEST_PAUSE_S = 1.2
"""Speech on both sides of a longer pause is never one row."""
_SMOOTHED_FRAMES = 3


def speech_runs(probabilities: Signal, pause_s: float = 2 * FRAME_S) -> list[Span]:
    """List the times of what may be speech, split at each pause that lasts more than `pause_s`."""
    edges = np.flatnonzero(np.diff(probabilities >= _SPEECH_ABOVE, prepend=False, append=False))
    groups = _grouped((edges.reshape(-1, 2) * FRAME_S).tolist(), pause_s)
    return [(group[0][0], group[-1][1]) for group in groups if group[-1][1] - group[0][0] >= _SHORTEST_SPEECH_S]


def utterances(probabilities: Signal, seconds: float, min_s: float, max_s: float) -> list[Span]:
    """Cut a recording into rows of at most `max_s`. Speech that stands alone may give one of less than `min_s`."""
    margin, spans = min(MARGIN_S, max_s / 8), list[Span]()
    for group in _grouped(speech_runs(probabilities), _LONGEST_PAUSE_S):
        runs = _without_doubtful_ends(group, probabilities)
        if runs and _clear_seconds(probabilities, runs) >= min(min_s, 1) * _CLEAR_SHARE:
            spans += _divided(runs, probabilities, min_s, max_s - 2 * margin)
    return with_margins(spans, seconds, margin)


def windows_at_pauses(probabilities: Signal, seconds: float, max_s: float) -> list[Span]:
    """Divide all of a sound into spans of at most `max_s`, each cut where speech is least likely."""
    bounds = [0.0]
    while seconds - bounds[-1] > max_s:
        bounds.append(quietest(probabilities, bounds[-1] + max_s / 2, bounds[-1] + max_s - FRAME_S))
    return list(pairwise([*bounds, seconds]))


def with_margins(spans: Sequence[Span], seconds: float, margin: float = MARGIN_S) -> list[Span]:
    """Widen spans, but not past the middle of a pause between two, or the ends of the sound."""
    limits = [0.0, *((end + start) / 2 for (_, end), (start, _) in pairwise(spans)), seconds]
    return [
        (max(start - margin, earliest), min(end + margin, latest))
        for (start, end), earliest, latest in zip(spans, limits, limits[1:], strict=False)
    ]


def quietest(probabilities: Signal, start: float, end: float) -> float:
    """Return the time between `start` and `end` at which speech is least likely."""
    first = min(int(start / FRAME_S), len(probabilities) - 1)
    within = probabilities[first : max(int(end / FRAME_S), first + 1)]
    smoothed = np.convolve(np.pad(within, _SMOOTHED_FRAMES // 2, "edge"), np.ones(_SMOOTHED_FRAMES), "valid")
    return (first + int(smoothed.argmin()) + 0.5) * FRAME_S


def _grouped(runs: Sequence[Span], pause_s: float) -> list[list[Span]]:
    groups: list[list[Span]] = []
    for start, end in runs:
        if not groups or start - groups[-1][-1][1] > pause_s + FRAME_S / 2:
            groups.append([])
        groups[-1].append((start, end))
    return groups


def _clear_seconds(probabilities: Signal, runs: list[Span]) -> float:
    frames = probabilities[round(runs[0][0] / FRAME_S) : round(runs[-1][1] / FRAME_S)]
    return int((frames >= _CLEAR_ABOVE).sum()) * FRAME_S


def _without_doubtful_ends(runs: list[Span], probabilities: Signal) -> list[Span]:
    phrases = _grouped(runs, _BREATH_S)
    clear = [place for place, phrase in enumerate(phrases) if _clear_seconds(probabilities, phrase) >= _LEAST_CLEAR_S]
    return [run for phrase in phrases[clear[0] : clear[-1] + 1] for run in phrase] if clear else []


def _divided(group: list[Span], probabilities: Signal, min_s: float, max_s: float) -> Iterator[Span]:
    """Cut at the longest pause until each piece fits. Only speech that has no pause is cut within."""
    waiting = [group]
    while waiting:
        runs = waiting.pop()
        start, end = runs[0][0], runs[-1][1]
        if end - start <= max_s:
            yield start, end
        elif len(runs) == 1:
            middle = quietest(probabilities, start + (end - start) / 4, end - (end - start) / 4)
            waiting += [[(middle, end)], [(start, middle)]]
        else:
            place = _best_pause(runs, min_s)
            waiting += [runs[place:], runs[:place]]


def _best_pause(runs: list[Span], min_s: float) -> int:
    """Choose the longest pause that leaves no side too short, and of equal ones that nearest to the middle."""

    def merit(place: int) -> tuple[bool, float, float]:
        pause_start, pause_end = runs[place - 1][1], runs[place][0]
        shorter_side = min(pause_start - runs[0][0], runs[-1][1] - pause_end)
        return shorter_side >= min_s, round(pause_end - pause_start, 3), shorter_side

    return max(range(1, len(runs)), key=merit)

"""Infers a codec's frame rate and vocabulary from a sample of its tokens."""

from collections.abc import Iterable, Mapping
from statistics import median
from typing import Any

from numpy.typing import NDArray

from prep_assets.inputs.keys import value_at

_DURATION_KEYS = ("duration", "duration_s", "original_duration_s", "duration_sec", "duration_seconds")
DAC_SHAPE, DAC_RATE_HZ = (9, 1024), 44100 / 512
"""The codebooks and size of DAC at 44.1 kHz, which no other usual codec has. 8 of 1,024 would fit several."""
_USUAL_RATES = (12.5, 44100 / 2048, 25, 40, 24000 / 512, 50, 75, 80, DAC_RATE_HZ, 100, 150)


def duration_of(record: Mapping[str, Any]) -> float | None:
    for key in _DURATION_KEYS:
        try:
            if 0 < (seconds := float(value_at(record, key))) < 1e9:
                return seconds
        except (TypeError, ValueError):
            continue
    return None


def frame_rate(frames: Mapping[str, int], seconds: Mapping[str, float]) -> float | None:
    """Return the rate on which most tracks' frames and durations agree, or None if there is none.

    Padding and rounded durations move it a little, so a usual codec's rate is preferred if it is within 2%.
    """
    tracks = [(count, seconds[uid]) for uid, count in frames.items() if uid in seconds]
    if not tracks:
        return None
    rate = median(count / length for count, length in tracks)
    agreeing = sum(abs(count - rate * length) <= max(2, 0.05 * count) for count, length in tracks)
    if agreeing < 0.8 * len(tracks) or not 1 <= rate <= 1000:
        return None
    usual = min(_USUAL_RATES, key=lambda each: abs(each - rate))
    return usual if abs(usual - rate) <= 0.02 * rate else round(rate, 2)


def is_tokens(array: NDArray[Any]) -> bool:
    return bool(array.size and array.dtype.kind in "iuf" and array.max() < 2**31)


def highest_token(arrays: Iterable[NDArray[Any]]) -> int:
    return max((int(array.max()) for array in arrays), default=0)


def vocabulary(highest: int) -> int:
    """Return the first power of two above a token."""
    return 1 << max(highest, 1).bit_length()

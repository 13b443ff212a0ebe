"""Stored spectrograms, of shape (frames, bins, channels), with NumPy alone.

Magnitudes are kept in eight bits: 256 even steps of decibels, over at most the 100 dB below their peak. Time stretch
and pitch shift keep a spectrogram's shape.
"""

import math

import numpy as np
from numpy.typing import NDArray

_SILENCE = 1e-9
_RANGE = 1e-5
_STEPS = 255.9999


def quantise(magnitudes: NDArray[np.float32]) -> tuple[NDArray[np.uint8], float, float]:
    """Return the codes of finite magnitudes, and the decibels at which their range starts and ends."""
    peak = max(float(magnitudes.max()), _SILENCE)
    floor = max(float(magnitudes.min()), peak * _RANGE, _SILENCE)
    low, high = 20 * math.log10(floor), 20 * math.log10(peak)
    if peak == floor:
        return np.zeros(magnitudes.shape, np.uint8), low, high
    steps = magnitudes * np.float32(1 / floor)
    np.log(steps.clip(1, np.inf, out=steps), out=steps)
    steps *= np.float32(_STEPS / math.log(peak / floor))
    return steps.clip(0, 255, out=steps).astype(np.uint8), low, high  # Rounding can carry the peak to 256.


def restore(
    codes: NDArray[np.uint8], low: float, high: float, out: NDArray[np.float32] | None = None
) -> NDArray[np.float32]:
    """Return each code's magnitude, at the foot of its step."""
    levels = 10 ** ((np.arange(256) * (high - low) / _STEPS + low) / 20)
    return np.take(levels.astype(np.float32), codes, out=out, mode="wrap")


Spectrogram = NDArray[np.float32]


def stretch(spectrogram: Spectrogram, factor: float) -> Spectrogram:
    """Make it longer or shorter about its middle, then cut it or pad it with zeros at both ends."""
    frames = len(spectrogram)
    size = int(np.float32(frames) * np.float32(factor))
    resized, margin = _resized(spectrogram, 0, size), abs(size - frames) // 2
    if size >= frames:
        return resized[margin : margin + frames]
    return np.pad(resized, [(margin, frames - size - margin), (0, 0), (0, 0)])


def shift(spectrogram: Spectrogram, semitones: float) -> Spectrogram:
    """Make it higher or lower, then cut it or pad it with zeros at the top."""
    bins = spectrogram.shape[1]
    size = int(np.float32(bins) * np.float32(2) ** (np.float32(semitones) / np.float32(12)))
    return np.pad(_resized(spectrogram, 1, size)[:, :bins], [(0, 0), (0, max(bins - size, 0)), (0, 0)])


def _resized(spectrogram: Spectrogram, axis: int, size: int) -> Spectrogram:
    """Resize one axis by linear interpolation, keeping the end points."""
    last = spectrogram.shape[axis] - 1
    positions = np.linspace(0, last, size)
    below = positions.astype(np.intp)
    lower, change = spectrogram.take(below, axis), spectrogram.take(np.minimum(below + 1, last), axis)
    change -= lower
    weights = (positions - below).astype(np.float32)
    # Written out along the channels, since NumPy is slow to broadcast over a short last axis.
    change *= weights[:, None, None] if axis == 0 else np.repeat(weights[:, None], spectrogram.shape[2], 1)
    lower += change
    return lower

"""Measures a recording's peak, clipping, silence, loudness and bandwidth, as it is decoded."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.audio.spectrum import magnitudes
from prep_assets.audio.stream import Samples

_FLOOR_DB = -120
_CLIPPED = 0.999
_SILENT_DB = -60
_BANDWIDTH_DB = 80
_KAISER_BETA = 14
"""Keeps the window's leakage over 100 dB down, well below `_BANDWIDTH_DB`."""

# Of ITU-R BS.1770.
_STEP_S, _STEPS_PER_GATE = 0.1, 4
_OFFSET_LU, _ABSOLUTE_GATE_LUFS, _RELATIVE_GATE_LU = -0.691, -70.0, -10
_SHELF_HZ, _SHELF_Q, _SHELF_DB = 1681.974450955533, 0.7071752369554196, 3.999843853973347
_HIGH_PASS_HZ, _HIGH_PASS_Q = 38.13547087602444, 0.5003270373238773


def _step_frames(rate: int) -> int:
    return max(round(rate * _STEP_S), 1)


def block_frames(rate: int) -> int:
    """Return how many samples a `Meter` takes in at a time."""
    return 50 * _step_frames(rate)


class Meter:
    """Measures samples however they arrive. It keeps ten numbers for each second."""

    def __init__(self, rate: int, channels: int) -> None:
        self._rate, self._channels, self._step = rate, channels, _step_frames(rate)
        self._held: Samples = np.empty((0, channels), np.float32)
        self._frames = 0
        self._peak, self._clipped, self._silent = 0.0, 0, 0
        self._filter = _k_weighting(rate)
        self._filter_state = np.zeros((len(self._filter), channels, 2))
        self._energies: list[NDArray[np.float64]] = []
        self._spectrum = np.zeros(self._step // 2 + 1)

    def add(self, samples: Samples) -> None:
        """Add finite samples of shape (frames, channels)."""
        size = block_frames(self._rate)
        self._held = np.concatenate([self._held, samples]) if len(self._held) else samples
        while len(self._held) >= size:
            self._measure(self._held[:size])
            self._held = self._held[size:]

    def _measure(self, block: Samples) -> None:
        import scipy.signal  # Slow to import, and planning does not need it.

        mono = block.mean(axis=1)
        heights = np.abs(block)
        self._peak = max(self._peak, float(heights.max()))
        self._clipped += int(np.count_nonzero(heights >= _CLIPPED))

        starts = np.arange(0, len(block), self._step)
        lengths = np.diff(starts, append=len(block))
        power = np.add.reduceat(np.square(mono, dtype=np.float64), starts) / lengths
        self._silent += int(lengths[power < 10 ** (_SILENT_DB / 10)].sum())

        # The offset, which the high-pass removes, keeps digital silence from decaying into slow subnormal numbers.
        planes = np.add(block.T, 1e-30, dtype=np.float64, order="C")
        weighted, self._filter_state = scipy.signal.sosfilt(self._filter, planes, zi=self._filter_state)
        self._energies.append(np.add.reduceat(np.square(weighted).sum(axis=0), starts))

        window = np.kaiser(self._step if self._frames else min(self._step, len(mono)), _KAISER_BETA).astype(np.float32)
        self._spectrum += np.square(magnitudes(mono, window, self._step, self._step), dtype=np.float64).sum(axis=0)
        self._frames += len(block)

    def finish(self) -> dict[str, Any]:
        """Return the measures, or none if there were no samples. All are finite, for silence too."""
        if len(self._held):
            self._measure(self._held)
        if not self._frames:
            return {}
        heard = np.flatnonzero(self._spectrum > self._spectrum.max() * 10 ** (-_BANDWIDTH_DB / 10))
        return {
            "peak_db": round(20 * math.log10(max(self._peak, 10 ** (_FLOOR_DB / 20))), 2),
            "clipped_share": self._clipped / (self._frames * self._channels),
            "silent_share": self._silent / self._frames,
            "loudness_lufs": round(self._loudness(), 2),
            "bandwidth_hz": round(int(heard.max(initial=0)) * self._rate / self._step),
        }

    def _loudness(self) -> float:
        energies, steps = np.concatenate(self._energies), self._frames // self._step
        if steps < _STEPS_PER_GATE:
            powers = energies.sum(keepdims=True) / self._frames
        else:
            powers = np.convolve(energies[:steps], np.ones(_STEPS_PER_GATE), "valid") / (_STEPS_PER_GATE * self._step)
        powers = powers[powers > 10 ** ((_ABSOLUTE_GATE_LUFS - _OFFSET_LU) / 10)]
        if not len(powers):
            return _ABSOLUTE_GATE_LUFS
        return _OFFSET_LU + 10 * math.log10(powers[powers > powers.mean() * 10 ** (_RELATIVE_GATE_LU / 10)].mean())


def _k_weighting(rate: int) -> NDArray[np.float64]:
    """Return the standard's high-pass and shelf as second-order sections, each if the rate reaches its frequency."""
    sections = [[1.0, 0, 0, 1, 0, 0]]
    if rate > 2 * _HIGH_PASS_HZ:
        k = math.tan(math.pi * _HIGH_PASS_HZ / rate)
        poles = _quadratic(1, k / _HIGH_PASS_Q, k * k)
        sections = [[1, -2, 1, *poles / poles[0]]]
    if rate > 2 * _SHELF_HZ:
        k, gain = math.tan(math.pi * _SHELF_HZ / rate), 10 ** (_SHELF_DB / 20)
        poles = _quadratic(1, k / _SHELF_Q, k * k)
        sections.append([*_quadratic(gain, math.sqrt(gain) * k / _SHELF_Q, k * k) / poles[0], *poles / poles[0]])
    return np.array(sections)


def _quadratic(a: float, b: float, c: float) -> NDArray[np.float64]:
    """Return the bilinear transform of a s^2 + b s + c."""
    return np.array([a + b + c, 2 * (c - a), a - b + c])

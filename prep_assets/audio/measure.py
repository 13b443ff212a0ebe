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
_CANCELLED_DB = -10
"""The sum of channels cancels if its power is this far below that of unrelated ones. Wide stereo is within 3 dB."""
_FAINTEST_DB = -90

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


def _energies_of(block: Samples) -> NDArray[np.float64]:
    """Return the energy of each channel and, last, of their sum. A constant offset has none."""
    planes = np.array([*block.T, block.sum(axis=1)], np.float64)
    energies: NDArray[np.float64] = planes.var(axis=1) * len(block)
    return energies


def _in_place_of_mix(energies: NDArray[np.float64], frames: int) -> int | None:
    """Return the loudest channel if the channels' sum cancels."""
    apart, together = energies[:-1], energies[-1]
    is_audible = apart.max() > frames * 10 ** (_FAINTEST_DB / 10)
    cancels = together < apart.sum() * 10 ** (_CANCELLED_DB / 10)
    return int(apart.argmax()) if is_audible and cancels else None


class Meter:
    """Measures samples however they arrive. It keeps ten numbers for each second.

    Silence and bandwidth are those of the channels' mean or, if that cancels, of the loudest channel.
    """

    def __init__(self, rate: int, channels: int) -> None:
        self._rate, self._channels, self._step = rate, channels, _step_frames(rate)
        self._held: Samples = np.empty((0, channels), np.float32)
        self._frames = 0
        self._peak, self._clipped = 0.0, 0
        self._channel_energies = np.zeros(channels + 1)
        self._filter = _k_weighting(rate)
        self._filter_state = np.zeros((len(self._filter), channels, 2))
        self._energies: list[NDArray[np.float64]] = []
        self._silent, self._spectra = np.zeros(2, int), np.zeros((2, self._step // 2 + 1))
        """Two of each: for the channels' mean, and for the loudest channel where that cancels. `finish` picks one."""

    def add(self, samples: Samples) -> None:
        """Add finite samples of shape (frames, channels)."""
        size = block_frames(self._rate)
        self._held = np.concatenate([self._held, samples]) if len(self._held) else samples
        while len(self._held) >= size:
            self._measure(self._held[:size])
            self._held = self._held[size:]

    def _measure(self, block: Samples) -> None:
        import scipy.signal  # Slow to import, and planning does not need it.

        heights = np.abs(block)
        self._peak = max(self._peak, float(heights.max()))
        self._clipped += int(np.count_nonzero(heights >= _CLIPPED))

        starts = np.arange(0, len(block), self._step)
        # The offset, which the high-pass removes, keeps digital silence from decaying into slow subnormal numbers.
        planes = np.add(block.T, 1e-30, dtype=np.float64, order="C")
        weighted, self._filter_state = scipy.signal.sosfilt(self._filter, planes, zi=self._filter_state)
        self._energies.append(np.add.reduceat(np.square(weighted).sum(axis=0), starts))

        signals = [block.mean(axis=1)]
        if self._channels > 1:
            energies = _energies_of(block)
            self._channel_energies += energies
            loudest = _in_place_of_mix(energies, len(block))
            signals += [] if loudest is None else [block[:, loudest]]
        self._silent += [self._silent_frames(signal, starts) for signal in signals]  # One signal adds to both.
        self._spectra += [self._spectrum(signal) for signal in signals]
        self._frames += len(block)

    def _silent_frames(self, signal: Samples, starts: NDArray[np.int_]) -> int:
        lengths = np.diff(starts, append=len(signal))
        power = np.add.reduceat(np.square(signal, dtype=np.float64), starts) / lengths
        return int(lengths[power < 10 ** (_SILENT_DB / 10)].sum())

    def _spectrum(self, signal: Samples) -> NDArray[np.float64]:
        size = self._step if self._frames else min(self._step, len(signal))
        heights = magnitudes(signal, np.kaiser(size, _KAISER_BETA).astype(np.float32), self._step, self._step)
        spectrum: NDArray[np.float64] = np.square(heights, dtype=np.float64).sum(axis=0)
        return spectrum

    @property
    def in_place_of_mix(self) -> int | None:
        """The loudest channel, if the mean of the channels cancels. Ask after `finish`."""
        return _in_place_of_mix(self._channel_energies, self._frames)

    def finish(self) -> dict[str, Any]:
        """Return the measures, or none if there were no samples. All are finite, for silence too."""
        if len(self._held):
            self._measure(self._held)
        if not self._frames:
            return {}
        signal = 0 if self.in_place_of_mix is None else 1
        spectrum = self._spectra[signal]
        heard = np.flatnonzero(spectrum > spectrum.max() * 10 ** (-_BANDWIDTH_DB / 10))
        return {
            "peak_db": round(20 * math.log10(max(self._peak, 10 ** (_FLOOR_DB / 20))), 2),
            "clipped_share": self._clipped / (self._frames * self._channels),
            "silent_share": int(self._silent[signal]) / self._frames,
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

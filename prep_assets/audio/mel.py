"""Mel spectrograms and MFCCs, on Slaney's scale."""

import math
import warnings
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, field_validator

from prep_assets.audio.spectrum import magnitudes
from prep_assets.errors import ConfigError, needs_extra

with needs_extra("audio"):
    import scipy.fft

_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000, 15, math.log(6.4) / 27

Window = str | tuple[str, float]


class MelSpectrogram(BaseModel):
    """A mel spectrogram, on Slaney's scale and with filters of equal area.

    For a `speakers` dataset, these are keywords of `open_dataset(..., feat_type="melspectrogram")`, and no keys of
    `prep.yaml`. The result is float32, of shape (`n_mels`, frames).
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    window_size: int = Field(512, ge=2)
    """The samples in a window of the Fourier transform."""
    hop_length: int = Field(320, ge=1)
    """The samples from one window to the next."""
    n_mels: int = Field(64, ge=1)
    """The number of mel bands."""
    fmin: float = Field(50, ge=0)
    """The lowest frequency, in Hz."""
    fmax: float | None = Field(None, gt=0)
    """The highest frequency, in Hz.

    Default: half the sample rate.
    """
    window: Window = "hann"
    """The window's shape, as `scipy.signal.get_window` takes it: a name, or a name and a parameter."""
    center: bool = True
    """Pad the signal by half a window at each end, so that each frame is centred on its time."""
    pad_mode: Literal[
        "reflect", "constant", "edge", "symmetric", "wrap", "linear_ramp", "maximum", "mean", "median", "minimum"
    ] = "reflect"
    """How `center` pads, as for `numpy.pad`."""
    power: float = Field(2, gt=0)
    """The exponent of the magnitudes: 2 for power, and 1 for amplitude."""
    to_db: bool = True
    """Convert to decibels."""
    ref: float = 1
    """The value that is 0 dB."""
    amin: float = Field(1e-10, gt=0)
    """Smaller values are raised to this before they are converted to decibels."""
    top_db: float | None = Field(None, ge=0)
    """Raise every value to within this many decibels of the highest."""

    @field_validator("window")
    @classmethod
    def _is_known(cls, window: Window) -> Window:
        _window(window, 8)
        return window

    def model_post_init(self, context: Any) -> None:
        if self.fmax is not None and self.fmin >= self.fmax:
            raise ValueError(f"fmin ({self.fmin:g}) must be below fmax ({self.fmax:g})")

    def __call__(self, signal: NDArray[np.float32], rate: int) -> NDArray[np.float32]:
        if signal.ndim != 1 or signal.dtype.kind != "f" or not len(signal) or not np.isfinite(signal).all():
            raise ConfigError("Features need a mono signal of finite floats, with at least one sample.")
        size = self.window_size
        if self.center:
            signal = np.pad(signal, size // 2, self.pad_mode)
        elif len(signal) < size:
            raise ConfigError(f"{len(signal)} samples do not fill a `window_size` of {size}. Set `center=True`.")
        spectra = magnitudes(signal.astype(np.float32, copy=False), _window(self.window, size), self.hop_length, size)
        spectra **= 2 if self.power == 2 else self.power  # NumPy squares much faster than it raises to 2.0.
        bands = filters(rate, size, self.n_mels, self.fmin, self.fmax or rate // 2) @ spectra.T
        if self.to_db:
            bands = 10 * np.log10(np.maximum(bands, self.amin)) - 10 * math.log10(max(abs(self.ref), self.amin))
            if self.top_db is not None:
                bands = np.maximum(bands, bands.max() - self.top_db)
        return bands


class Mfcc(MelSpectrogram):
    """Mel-frequency cepstral coefficients.

    These are keywords of `open_dataset(..., feat_type="mfcc")`. The result is float32, of shape (`n_mfcc`, frames).
    """

    n_mfcc: int = Field(20, ge=1)
    """The number of coefficients, at most `n_mels`."""
    dct_type: Literal[1, 2, 3, 4] = 2
    """The type of the cosine transform, as for `scipy.fft.dct`."""
    norm: Literal["ortho", "backward", "forward"] | None = "ortho"
    """The scaling of the cosine transform, as for `scipy.fft.dct`."""
    lifter: float = Field(0, ge=0)
    """Above 0, coefficient k is multiplied by sin(pi * (k + 1) / `lifter`)."""

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.n_mfcc > self.n_mels:
            raise ValueError(f"n_mfcc ({self.n_mfcc}) cannot be above n_mels ({self.n_mels})")

    def __call__(self, signal: NDArray[np.float32], rate: int) -> NDArray[np.float32]:
        bands = super().__call__(signal, rate)
        cepstrum: NDArray[np.float32] = scipy.fft.dct(bands, self.dct_type, axis=0, norm=self.norm)[: self.n_mfcc]
        if self.lifter:  # Not the usual 1 + lifter / 2 * sin: existing models were trained on this form.
            cepstrum *= np.sin(np.pi * np.arange(1, self.n_mfcc + 1) / self.lifter)[:, None]
        return cepstrum


@lru_cache(16)
def filters(rate: int, size: int, count: int, fmin: float, fmax: float) -> NDArray[np.float32]:
    """Return triangles of equal area, as (count, bins) weights for an FFT of `size` points."""
    if fmin >= fmax:
        raise ConfigError(f"`fmin` ({fmin:g}) must be below `fmax`, which is {fmax:g} at {rate} Hz.")
    mels = np.linspace(_mel(fmin), _mel(fmax), count + 2)[:, None]
    edges = np.where(mels < _KNEE_MEL, mels * _KNEE_HZ / _KNEE_MEL, _KNEE_HZ * np.exp((mels - _KNEE_MEL) * _LOG_STEP))
    low, middle, high, hertz = edges[:-2], edges[1:-1], edges[2:], np.linspace(0, rate / 2, size // 2 + 1)
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).clip(min=0)
    if empty := int((~triangles.any(axis=1)).sum()):
        message = f"{empty} of {count} mel filters are empty at {rate} Hz. Lower n_mels or fmax, or raise window_size."
        warnings.warn(message, stacklevel=2)
    weights: NDArray[np.float32] = (triangles * 2 / (high - low)).astype(np.float32)
    return weights


def _mel(hertz: float) -> float:
    return hertz * _KNEE_MEL / _KNEE_HZ if hertz < _KNEE_HZ else _KNEE_MEL + math.log(hertz / _KNEE_HZ) / _LOG_STEP


@lru_cache(16)
def _window(name: Window, size: int) -> NDArray[np.float32]:
    from scipy.signal import get_window  # Slow to import.

    return np.asarray(get_window(name, size), np.float32)

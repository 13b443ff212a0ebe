"""Resemblyzer's speaker encoder, which gives each 1.6 s of speech a vector. Those of one voice lie close together."""

import base64
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.errors import needs_extra
from prep_assets.models.devices import CPU, one_thread
from prep_assets.models.weights import Packaged
from prep_assets.speech import RATE, Signal

RESEMBLYZER = Packaged("resemblyzer", "pretrained.pt")

WINDOW_S, STEP_S = 1.6, 0.4
SIZE = 256
_HOP, _BANDS, _LAYERS = 160, 40, 3
_WINDOW, _STEP = round(WINDOW_S * RATE / _HOP), round(STEP_S * RATE / _HOP)
_LEVEL = 10 ** (-26 / 20)
"""The model hears powers, not their logarithms, so each window is brought to one level."""
_AT_ONCE = 32
_AT_ONCE_ON_GPU = 2048


def embed(signals: Sequence[Signal], device: str) -> list[Signal]:
    """Return for each signal a unit vector for every `STEP_S`. One that is shorter than a window is repeated."""
    with needs_extra("speech"):
        import torch

    lstm, linear = _load(device)
    windows = [_windows(signal) for signal in signals]
    # On a CPU no batch spans two signals, so that a vector does not depend on what else was due.
    groups, size = (windows, _AT_ONCE) if device == CPU else ([np.concatenate(windows)], _AT_ONCE_ON_GPU)
    found = []
    with torch.inference_mode(), one_thread():
        for batch in (group[first : first + size] for group in groups for first in range(0, len(group), size)):
            _, (hidden, _) = lstm(torch.from_numpy(batch).to(device))
            found.append(torch.nn.functional.normalize(linear(hidden[-1]).relu()).cpu().numpy())
    return np.split(np.concatenate(found), np.cumsum([len(each) for each in windows])[:-1])


def pack_voice(vector: Signal) -> str:
    """Write a vector as text, with a byte for each number. The model gives none below zero."""
    return base64.b64encode(np.round(vector / (vector.max() or 1) * 255).astype(np.uint8).tobytes()).decode()


def unpack_voice(packed: str) -> NDArray[np.uint8]:
    """Return a vector that points the way of the one that was packed."""
    return np.frombuffer(base64.b64decode(packed), np.uint8)


def _windows(signal: Signal) -> Signal:
    from prep_assets.audio.mel import MelSpectrogram

    features = MelSpectrogram(window_size=400, hop_length=_HOP, n_mels=_BANDS, fmin=0, pad_mode="constant", to_db=False)
    signal = np.resize(signal, max(len(signal), _WINDOW * _HOP))
    bands, windows = features(signal, RATE).T, []
    for first in range(0, len(signal) // _HOP - _WINDOW + 1, _STEP):
        power = np.square(signal[first * _HOP : (first + _WINDOW) * _HOP], dtype=float).mean()
        windows.append(bands[first : first + _WINDOW] * (_LEVEL**2 / max(power, 1e-12)))
    return np.array(windows, np.float32)


@cache
def _load(device: str) -> tuple[Any, Any]:
    import torch

    stored = torch.load(RESEMBLYZER.path, "cpu", weights_only=True)["model_state"]
    layers = {"lstm": torch.nn.LSTM(_BANDS, SIZE, _LAYERS, batch_first=True, device="meta")}
    model = torch.nn.ModuleDict(layers | {"linear": torch.nn.Linear(SIZE, SIZE, device="meta")})
    model.load_state_dict({name: stored[name] for name in model.state_dict()}, assign=True)
    model.to(device)
    return model["lstm"], model["linear"]

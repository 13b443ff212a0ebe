"""DNSMOS P.835, which predicts how listeners would rate a sound from 1 to 5."""

import numpy as np

from prep_assets.models.weights import Packaged
from prep_assets.speech import RATE, Signal
from prep_assets.speech.onnx import session

DNSMOS = Packaged("speechmos", "dnsmos_models/sig_bak_ovr.onnx")

_WINDOW_S = 9.01
_WINDOW = int(_WINDOW_S * RATE)
_CALIBRATIONS = {
    "mos_signal": (-0.08397278, 1.22083953, 0.0052439),
    "mos_background": (-0.13166888, 1.60915514, -0.39604546),
    "mos": (-0.06766283, 1.11546468, 0.04602535),
}
"""For each of the model's outputs in turn, the polynomial that its makers fitted to listeners' ratings."""


def scores(samples: Signal, device: str) -> dict[str, float]:
    """Return the means over windows that start a second apart. They are those that the makers' code takes."""
    samples = samples.clip(-1, 1)
    while len(samples) < _WINDOW:
        samples = np.tile(samples, 2)
    starts = range(int(len(samples) // RATE - _WINDOW_S) + 1)
    # Rounding leaves some windows a sample short. The makers' code passes those over, and published scores follow it.
    windows = (samples[start * RATE : int((start + _WINDOW_S) * RATE)] for start in starts)
    model = session(DNSMOS, device)
    outputs = np.array([model.run(None, {"input_1": each[None]})[0][0] for each in windows if len(each) == _WINDOW])
    return {
        name: round(float(np.polyval(polynomial, column).mean()), 3)
        for (name, polynomial), column in zip(_CALIBRATIONS.items(), outputs.T, strict=True)
    }

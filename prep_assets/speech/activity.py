"""Silero's voice activity detector."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from prep_assets.models.weights import Packaged
from prep_assets.speech import RATE, Signal
from prep_assets.speech.onnx import session

SILERO = Packaged("silero_vad", "data/silero_vad_16k_sequence.onnx")

FRAME = 512
FRAME_S = FRAME / RATE
_OVERLAP = 64
"""The model sees each frame with the end of the one before."""
_FRAMES_AT_ONCE = 512
_LEAST_PEAK, _MOST_GAIN = 0.25, 30
"""The model misses faint speech, so a faint recording is made louder."""


def speech_probabilities(samples: Signal) -> Signal:
    """Return how likely each frame is to be speech. A last one that is not full is filled with zeros."""
    if not len(samples):
        return np.empty(0, np.float32)
    padded = np.pad(samples, (_OVERLAP, -len(samples) % FRAME))
    padded *= np.clip(_LEAST_PEAK / (np.abs(samples).max() or 1), 1, _MOST_GAIN)
    frames = sliding_window_view(padded, _OVERLAP + FRAME)[::FRAME]
    hidden = cell = np.zeros((1, 1, 128), np.float32)
    found = []
    for first in range(0, len(frames), _FRAMES_AT_ONCE):
        given = {"input": frames[first : first + _FRAMES_AT_ONCE].copy(), "h": hidden, "c": cell}
        probabilities, hidden, cell = session(SILERO).run(["speech_probs", "hn", "cn"], given)
        found.append(probabilities.ravel())
    return np.concatenate(found)

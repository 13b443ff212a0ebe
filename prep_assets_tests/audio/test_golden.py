"""The signal processing, against what the tools that it replaces gave."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from prep_assets.audio.mel import MelSpectrogram, Mfcc, filters
from prep_assets.audio.spectrum import spectrogram
from prep_assets.kinds.stems.chunks import starts, to_samples
from prep_assets.kinds.stems.spectrograms import quantise, restore, shift, stretch
from prep_assets_tests.support.site import GOLDEN

STEMS, SPEAKERS = (dict(np.load(GOLDEN / f"{name}.npz")) for name in ("stems", "speakers"))
RECIPE = {"n_mels": 80, "window_size": 400, "hop_length": 160}


def assert_near(ours, theirs, tolerance):
    assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize(("prefix", "samples"), [("", None), ("npot_", 1000)])
def test_spectrograms(prefix, samples):
    length, step, expected = (STEMS[prefix + key] for key in ("frame_length", "frame_step", "spectrogram"))
    assert_near(spectrogram(STEMS["waveform"][:samples], int(length), int(step)), expected, 1e-5 * expected.max())


def test_eight_bit_storage():
    codes, low, high = quantise(STEMS["spectrogram"])
    differences = np.abs(codes.astype(int) - STEMS["uint8"])
    assert differences.max() <= 1 and differences.mean() <= 0.005
    assert_allclose([low, high], [STEMS["min_db"], STEMS["max_db"]], rtol=0, atol=1e-3)
    restored = restore(STEMS["uint8"], float(STEMS["min_db"]), float(STEMS["max_db"]))
    assert_allclose(restored, STEMS["restored"], rtol=1e-5, strict=True)


def test_silence_has_codes_of_zero():
    codes, low, high = quantise(np.zeros((4, 4), np.float32))
    assert (codes.any(), low, high) == (False, -180, -180)


@pytest.mark.parametrize(
    ("warp", "amounts", "results"), [(stretch, "stretch_factors", "stretched"), (shift, "pitch_shifts", "shifted")]
)
def test_augmentation(warp, amounts, results):
    ours = np.stack([warp(STEMS["aug_input"], amount) for amount in STEMS[amounts]])
    assert_near(ours, STEMS[results], 1e-4 * STEMS[results].max())


@pytest.mark.parametrize("count", [1, 2, 5])
def test_chunk_starts(count):
    assert_near(np.array([starts(each, 20, count) for each in STEMS["durations"]]), STEMS[f"starts_n{count}"], 1e-9)
    assert to_samples(0.005, 44_100) == 221


@pytest.mark.parametrize(
    ("key", "features"),
    [
        ("mel_default", MelSpectrogram()),
        ("mel_recipe", MelSpectrogram(**RECIPE)),
        ("mfcc_default", Mfcc()),
        ("mfcc_recipe", Mfcc(**RECIPE)),
        ("mfcc_lifter22", Mfcc(lifter=22)),
    ],
)
def test_features(key, features):
    assert_near(features(SPEAKERS["waveform"], 16_000), SPEAKERS[key], 0.01)


def test_other_options_and_the_filters():
    features = MelSpectrogram(**json.loads(str(SPEAKERS["custom_options"])))
    assert_near(features(SPEAKERS["stereo_waveform"], 22_050), SPEAKERS["mel_custom"], 0.01)
    assert_near(filters(16_000, 400, 80, 50, 8000), SPEAKERS["filters_recipe"], 1e-7)

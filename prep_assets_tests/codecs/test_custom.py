import sys
import uuid

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prep_assets.audio.chunking import windows
from prep_assets.codecs import CodecOptions, load_codec
from prep_assets.errors import ConfigError, UnexpectedError

SOURCE = """
import numpy as np

class Mine:
    version, sample_rate, frame_samples, streams = "1", 8, 2, [("level", 2, 100)]
    def __init__(self, device): ...
    def encode(self, samples):
        sums = np.convolve(samples[::2], [1, 1, 1])[1:-1].astype(int)
        return np.stack([sums, sums * 2], axis=1)
    def decode(self, tokens): return np.repeat(tokens[:, 0], 2) / 1
"""


def mine(folder, change="", **options):
    module = f"codec_{uuid.uuid4().hex}"
    (folder / f"{module}.py").write_text(f"{SOURCE}    {change}\n")
    return load_codec(CodecOptions(model=f"{module}:Mine", **options), folder)


@given(st.lists(st.integers(0, 12), max_size=8), st.integers(1, 7), st.integers(0, 9), st.integers(0, 9))
def test_windows_do_not_depend_on_how_values_arrive(lengths, size, before, after):
    whole = np.arange(sum(lengths))
    found = windows(np.split(whole, np.cumsum(lengths, dtype=int)), size, before, after)
    for first, (values, start, stop) in zip(range(0, len(whole), size), found, strict=True):
        assert values.tolist() == whole[max(first - before, 0) : first + size + after].tolist()
        assert values[start:stop].tolist() == whole[first : first + size].tolist()


def test_a_class_that_states_its_context_is_given_chunks_and_gives_the_same_tokens(tmp_path):
    signal = np.random.default_rng(0).integers(0, 10, 1001).astype(np.float32)
    whole = mine(tmp_path).encode([signal])
    assert whole.shape == (501, 2)
    np.testing.assert_array_equal(mine(tmp_path, "context_frames = 1").encode([signal]), whole)
    np.testing.assert_array_equal(mine(tmp_path, codebooks=1).encode([signal]), whole[:, :1])
    assert (mine(tmp_path, "context_frames = 0").encode([signal]) != whole).any()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ("frame_samples = 0", ConfigError, "frame_samples"),
        ("encode = None", ConfigError, "no method `encode"),
        ("def encode(self, x): return np.zeros((2, 5), int)", UnexpectedError, r"not integers of shape \(5, 2\)"),
        ("def encode(self, x): return np.zeros((5, 2))", UnexpectedError, "float64"),
        ("def encode(self, x): return np.full((5, 2), 100)", UnexpectedError, "the token 100"),
        ("def encode(self, x): return np.full((5, 2), -1)", UnexpectedError, "the token -1"),
        ("def encode(self, x): 1 / 0", UnexpectedError, "ZeroDivisionError"),
        ("def decode(self, x): return np.zeros(9)", UnexpectedError, r"not floats of shape \(10,\)"),
        ("def decode(self, x): return np.full(10, np.nan)", UnexpectedError, "not finite"),
    ],
)
def test_a_class_that_breaks_the_protocol_is_told_how(tmp_path, change, error, message):
    with pytest.raises(error, match=message):
        codec = mine(tmp_path, change)
        codec.decode(codec.encode([np.ones(10, np.float32)]))


def test_padding_is_not_decoded(tmp_path):
    with pytest.raises(ConfigError, match="padding"):
        mine(tmp_path).decode(np.full((3, 2), 100))


def test_the_demo_codec_gives_back_a_tone_at_its_pitch_and_level(tmp_path):
    codec = load_codec(CodecOptions(model="prep_assets.codecs.demo:DemoCodec"), tmp_path)
    tone = 0.2 * np.sin(2 * np.pi * 1000 * np.arange(16_000) / 16_000)
    sound = codec.decode(codec.encode([tone]))
    assert np.abs(np.fft.rfft(sound)).argmax() == pytest.approx(1000, abs=150)
    assert 20 * np.log10(sound.std() / tone.std()) == pytest.approx(0, abs=4)


@pytest.mark.parametrize("is_on_the_path", [True, False])
def test_loading_a_class_leaves_the_import_path_as_it_was(tmp_path, monkeypatch, is_on_the_path):
    if is_on_the_path:
        monkeypatch.syspath_prepend(tmp_path)
    before = list(sys.path)
    mine(tmp_path)
    assert sys.path == before

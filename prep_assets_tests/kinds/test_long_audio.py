"""A long file costs `speakers` little more memory than what is stored of it."""

import numpy as np
import pytest

from prep_assets.audio import ffmpeg, libsndfile
from prep_assets.audio.decode import open_audio
from prep_assets.kinds.speakers.mono import mix_down, peak_of
from prep_assets_tests.kinds.test_speakers import RATE, corpus
from prep_assets_tests.support.audio import noise, sound
from prep_assets_tests.support.memory import peak_bytes


def test_a_long_file_takes_little_more_than_its_size(site, monkeypatch):
    monkeypatch.setattr(libsndfile, "_BLOCK_FRAMES", 1 << 16)
    corpus(site, {"a/v/1.wav": 48_000}).build()  # So that imports are not counted.
    samples = 15_000_000
    corpus(site, {"b/v/1.wav": samples})
    peak, report = peak_bytes(site.build)
    assert report["built"] == 1
    assert peak < 1.75 * 2 * samples


@pytest.mark.parametrize("rate", [RATE, 8000, 22_050])
@pytest.mark.parametrize(("format", "channels"), [("WAV", 1), ("WAV", 2), ("M4A", 2)])
def test_blocks_are_the_whole_file_to_the_bit(site, monkeypatch, format, channels, rate):
    site.put("sound", sound(noise("x", 50_001, channels), RATE, format))
    with open_audio(site.root / "sound") as audio:
        whole = audio.read(rate=rate)
    for decoder in (ffmpeg, libsndfile):
        monkeypatch.setattr(decoder, "_BLOCK_FRAMES", 7000)
    with open_audio(site.root / "sound") as audio:
        blocks = list(audio.blocks(rate))
    assert len(blocks) > 5
    assert np.concatenate(blocks).tobytes() == whole.tobytes()


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        ([0.5, -1], np.int16([16384, -32768])),
        ([0.5, -0.0], np.int16([16384, 0])),
        ([0.5, -0.0, 0.1], np.float32([0.5, -0.0, 0.1])),
        ([0.5, 1], np.float32([0.5, 1])),
    ],
)
def test_samples_are_16_bit_only_if_every_block_is(values, stored):
    mono = mix_down(np.float32([[value]]) for value in values)
    assert (mono.samples.dtype, mono.samples.tobytes()) == (stored.dtype, stored.tobytes())
    assert peak_of(mono.samples) == max(map(abs, values))

import io
import itertools

import av
import numpy as np
import pytest
import soundfile
import soxr

from prep_assets.audio.decode import open_audio
from prep_assets.backends import Locator
from prep_assets.codecs.demo import DemoCodec
from prep_assets_tests.support.encoding import talks
from prep_assets_tests.support.site import Site


def built(site, samples, rate=48_000, cut=None):
    """Build a bundle of the recording `a`, and of another so that there is a release whatever becomes of it."""
    soundfile.write(file := io.BytesIO(), samples, rate, "FLOAT", format="WAV")
    talks(site, "b").put("talks/a.wav", file.getvalue()[:cut])
    site.settings["datasets"]["music"]["max_invalid_fraction"] = 1
    site.build()
    return site


@pytest.fixture
def measure(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())
    return lambda samples, rate=48_000: built(Site(next(folders)), samples, rate).open().meta(0)


def tone(db, seconds, hz=997, rate=48_000):
    return 10 ** (db / 20) * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)


def noise(*shape):
    return np.random.default_rng(0).uniform(-0.5, 0.5, shape).astype(np.float32)


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_tokens_are_those_of_the_whole_resampled_mean(site, rate):
    samples = noise(11 * rate + 7, 2)
    signal = soxr.resample(samples.mean(axis=1), rate, 16_000)
    tokens = DemoCodec().encode(np.pad(signal, (0, -len(signal) % DemoCodec.frame_samples)))
    np.testing.assert_array_equal(built(site, samples, rate).open()[0]["tokens"], tokens)


@pytest.mark.parametrize(
    ("samples", "cut", "reason"),
    [
        (np.zeros(0), None, "empty"),
        (np.array([0, np.nan] * 50), None, "not_finite"),
        (np.array([0, 1e30] * 50), None, "not_finite"),
        (np.zeros(48_000), 50_000, "cut_off"),
    ],
)
def test_a_bad_signal_has_a_reason(site, samples, cut, reason):
    assert [drop["reason"] for drop in built(site, samples, cut=cut).explain("a")["drops"]] == [reason]


def test_peak_clipping_and_silence(measure):
    assert measure(tone(-6, 1))["peak_db"] == pytest.approx(-6, abs=0.01)
    # A sine of twice full scale is beyond it for two thirds of the time.
    fields = measure(np.concatenate([(2 * tone(0, 4.5)).clip(-1, 1), tone(-70, 1.5)]))
    assert (fields["peak_db"], fields["silent_share"]) == (0, 0.25)
    assert fields["clipped_share"] == pytest.approx(0.75 * 2 / 3, abs=0.002)


@pytest.mark.parametrize(("samples", "rate"), [(np.zeros(9000), 8000), (np.ones(8001), 8000), (noise(90), 50)])
def test_the_fields_of_odd_signals_are_finite(measure, samples, rate):
    meta = measure(samples, rate)
    assert meta["id"] == "a" and None not in map(meta.get, ["peak_db", "silent_share", "loudness_lufs", "bandwidth_hz"])


@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000])
def test_a_stereo_tone_has_the_loudness_of_its_level(measure, rate):
    samples = tone(-23, 2, rate=rate)
    assert measure(np.stack([samples, samples], axis=1), rate)["loudness_lufs"] == pytest.approx(-23, abs=0.1)


def test_loudness_agrees_with_ffmpeg(measure):
    levels = np.repeat([1, 0.02, 0, 0.4], 3 * 48_000)[:, None]  # Each of the two gates removes a stretch.
    samples = ((noise(12 * 48_000, 2) * 0.2 + tone(-12, 12, hz=60)[:, None]) * levels).astype(np.float32)
    graph = av.filter.Graph()
    source = graph.add_abuffer(format="flt", sample_rate=48_000, layout="stereo")
    graph.link_nodes(source, graph.add("ebur128", "metadata=1"), graph.add("abuffersink")).configure()
    frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), format="flt", layout="stereo")
    frame.sample_rate, frame.pts = 48_000, 0
    graph.push(frame)
    theirs = float([graph.pull() for _ in range(120)][-1].metadata["lavfi.r128.I"])
    assert measure(samples)["loudness_lufs"] == pytest.approx(theirs, abs=0.1)


def test_bandwidth_tells_a_resampled_track_from_a_full_one(measure):
    assert measure(noise(48_000))["bandwidth_hz"] == 24_000
    assert 7500 < measure(soxr.resample(noise(16_000), 16_000, 48_000))["bandwidth_hz"] <= 8000
    assert measure(tone(-3, 1) + tone(-73, 1, hz=15_000))["bandwidth_hz"] == pytest.approx(15_000, abs=50)


def test_many_channels_are_not_decoded_in_larger_blocks(tmp_path):
    samples = np.random.default_rng(0).integers(-9000, 9000, (600_000, 8), np.int16)
    soundfile.write(tmp_path / "a.wav", samples, 48_000)
    with open_audio(Locator()(tmp_path / "a.wav")) as audio:
        blocks = list(audio.blocks(48_000))
    assert max(block.nbytes for block in blocks) <= 16 << 20
    np.testing.assert_array_equal(np.concatenate(blocks) * 2**15, samples)

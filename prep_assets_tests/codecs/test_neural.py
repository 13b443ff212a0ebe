import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers
from safetensors.torch import load_file, save_file

from prep_assets.codecs import CodecOptions, describe_codec, load_codec, streaming
from prep_assets.codecs.neural import NeuralCodec
from prep_assets.errors import ConfigError
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.codecs import CONFIGS, save_tiny, whole_decode, whole_encode
from prep_assets_tests.support.encoding import talks
from prep_assets_tests.support.site import Site
from prep_assets_tests.support.speech import own


def noise(length):
    return np.random.default_rng(length).uniform(-1, 1, length).astype(np.float32)


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Tiny layers gain nothing from threads, which spin while other tests hold the cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return folder, {name: save_tiny(name, folder / name) for name in CONFIGS}


@pytest.fixture(params=CONFIGS)
def pair(request, saved, monkeypatch):
    """Our codec, with the smallest chunks so that a short signal has many, and the model itself."""
    monkeypatch.setattr(streaming, "_CHUNK_VALUES", 1)
    return load_codec(CodecOptions(model=request.param, device="cpu"), saved[0]), saved[1][request.param]


@pytest.fixture
def mimi(saved, tmp_path):
    """The folder of a Mimi that no test has loaded."""
    return shutil.copytree(saved[0] / "mimi", tmp_path / "mimi")


def load(folder, **options):
    return load_codec(CodecOptions(model=folder.name, **{"device": "cpu"} | options), folder.parent)


@pytest.mark.parametrize("length", [1, 30, 256 * 12, 256 * 12 + 1, 7001])
def test_streamed_tokens_equal_those_of_the_whole_signal(pair, length):
    (codec, model), signal = pair, noise(length)
    tokens = codec.encode(np.split(signal, [0, 5, 700, 701]))
    np.testing.assert_array_equal(tokens, whole_encode(model, signal, codec.spec.frame_samples))
    assert length < 7000 or len(np.unique(tokens, axis=0)) > 100


def test_streamed_sound_equals_that_of_all_the_tokens(pair):
    codec, model = pair
    tokens = np.random.default_rng(0).integers(0, 64, (600, 4))
    sound, expected = codec.decode(tokens), whole_decode(model, tokens)
    assert len(sound) == 600 * codec.spec.frame_samples
    np.testing.assert_allclose(sound[: len(expected)], expected, atol=1e-4 * np.abs(expected).max())


def test_a_batch_gives_each_signal_the_tokens_that_it_gets_alone(pair):
    codec, model = pair
    # Some end just before a chunk does, and some just after.
    signals = [noise(length) for length in (3000, 3300, 25, 3066, 3072, 3078, 31, 24, 3100, 2560, 2566, 700)]
    *found, none, neither = codec.encode_batch([*signals, noise(0), noise(0)])
    for signal, tokens in zip(signals, found, strict=True):
        np.testing.assert_array_equal(tokens, whole_encode(model, signal, codec.spec.frame_samples))
    assert none.shape == neither.shape == (0, 4)


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("count", [1, 3])
def test_fewer_codebooks_are_the_first_ones(saved, name, count):
    codec = load(saved[0] / name, codebooks=count)
    tokens = codec.encode([noise(600)])
    np.testing.assert_array_equal(tokens, whole_encode(saved[1][name], noise(600), codec.spec.frame_samples)[:, :count])
    assert len(codec.decode(tokens)) == 600


@pytest.fixture
def small_device(monkeypatch):
    """Has room for `room` signals at once, and notes each size of batch that it is given."""

    class Device:
        room, sizes = 0, []

    def conv2d(values, *rest, real=torch.conv2d):
        if Device.sizes[-1:] != [len(values)]:
            Device.sizes.append(len(values))
        if len(values) > Device.room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(values, *rest)

    monkeypatch.setattr(torch, "conv2d", conv2d)
    return Device


def test_lack_of_memory_halves_this_batch_and_later_ones(mimi, saved, small_device):
    codec, signals, small_device.room = load(mimi), [noise(600 + 10 * index) for index in range(12)], 4
    for signal, tokens in zip(signals, codec.encode_batch(signals), strict=True):
        np.testing.assert_array_equal(tokens, whole_encode(saved[1]["mimi"], signal, 12))
    codec.encode_batch(signals)
    assert small_device.sizes == [12, 6, 3]


def test_signals_are_batched_by_length(mimi, small_device):
    small_device.room = 32
    load(mimi).encode_batch([noise(length) for length in (100, 1000, 110, 900, 105)])
    assert small_device.sizes == [2, 3]


def test_no_room_for_one_signal_is_explained(mimi, small_device):
    with pytest.raises(ConfigError, match="too little free memory"):
        load(mimi).encode_batch([noise(100), noise(101)])


def test_no_layer_sees_more_of_a_longer_signal(mimi, monkeypatch):
    monkeypatch.setattr(streaming, "_CHUNK_VALUES", 1)
    codec = load(mimi)

    def largest(length):
        sizes = []

        def note(module, inputs, output):
            cached = [layer.keys for layer in output.cache.layers] if hasattr(output, "cache") else []
            sizes.append((sum(each.numel() for each in inputs), sum(each.numel() for each in cached)))

        with torch.nn.modules.module.register_module_forward_hook(note):
            codec.encode([noise(length)])
        return np.max(sizes, axis=0).tolist()

    assert largest(7000) == largest(21_000)


@pytest.mark.parametrize("damage", ["missing", "misshapen", "cut"])
def test_damaged_weights_are_refused(mimi, damage):
    file = mimi / "model.safetensors"
    weights = {key: values.clone() for key, values in load_file(file).items()}
    key = next(key for key in weights if "encoder_transformer" in key and "fc1" in key)
    half = weights.pop(key)[:8]
    save_file(weights | ({key: half} if damage == "misshapen" else {}), file)
    if damage == "cut":
        file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ConfigError, match=r"model\.safetensors (lacks .*fc1|cannot be read)"):
        load(mimi).encode([noise(100)])


def test_a_device_that_is_not_there_is_refused(mimi):
    with pytest.raises(ConfigError, match="cuda:99"):
        load(mimi, device="cuda:99")


def test_a_folder_that_changed_since_it_was_described_is_refused(mimi):
    revision = describe_codec(CodecOptions(model="mimi"), mimi.parent).revision
    save_tiny("mimi", mimi, seed=1)
    with pytest.raises(ConfigError, match=f"not {revision}"):
        load(mimi, revision=revision)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("mimi", {"model_type": "bert"}, "not Mimi, EnCodec or DAC"),
        ("mimi", {"use_causal_conv": False}, "cannot be streamed"),
        ("mimi", {"frame_rate": 100}, "cannot be streamed"),
        ("encodec", {"audio_channels": 2}, "stereo"),
        ("encodec", {"normalize": True}, "normalises"),
        ("dac", {"downsampling_ratios": None}, "is not a codec's"),
    ],
)
def test_a_model_that_rows_cannot_hold_is_refused(saved, tmp_path, name, change, message):
    config = shutil.copytree(saved[0] / name, tmp_path / name) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ConfigError, match=message):
        describe_codec(CodecOptions(model=name), tmp_path)


@pytest.mark.servers
def test_the_real_mimi_gives_the_tokens_and_sound_of_the_whole_signal(real_data, tmp_path):
    samples, rate = soundfile.read(real_data / "recordings/198-209-0000.ogg", dtype="float32")
    signal = soxr.resample(samples, rate, 24_000)  # 14 s, so longer than a chunk and than the attention's window.
    codec = load_codec(CodecOptions(model="kyutai/mimi", device="cpu"), tmp_path)
    assert (codec.spec.rate_hz, codec.spec.streams) == (12.5, (("semantic", 1, 2048), ("acoustic", 7, 2048)))
    model, tokens = transformers.MimiModel.from_pretrained("kyutai/mimi"), codec.encode([signal])
    np.testing.assert_array_equal(tokens, whole_encode(model, signal, 1920)[:, :8])
    np.testing.assert_allclose(codec.decode(tokens[:40]), whole_decode(model, tokens[:40]), atol=1e-4)


@pytest.mark.parametrize("name", ["mimi", "dac", "encodec"])
def test_a_long_recording_that_workers_share_has_the_tokens_of_the_whole(name, tmp_path, monkeypatch):
    monkeypatch.setattr("prep_assets.annotate.builtin._PIECE_S", 1)
    save_tiny(name, tmp_path / "model")
    batches, original, tokens = [], NeuralCodec.encode_batch, []
    monkeypatch.setattr(NeuralCodec, "encode_batch", lambda self, each: batches.extend(each) or original(self, each))
    for steps in ([], [own("Peak")]):
        site = talks(Site(tmp_path / str(len(steps))), "", str(tmp_path / "model"), annotate=steps)
        site.put("talks/a.wav", sound(noise(2400 * 11), 2400))
        site.build()
        tokens.append(site.open()[0]["tokens"])
    np.testing.assert_array_equal(*tokens)
    assert (len(batches) > 1) == (name != "encodec")

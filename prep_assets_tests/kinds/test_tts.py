import json

import numpy as np
import pytest
import soundfile

from prep_assets_tests.support.site import GOLDEN, jsonl, run
from prep_assets_tests.support.tts import ACOUSTIC, SEMANTIC, codes, corpus, npy, put_clip, put_manifest

BATCH_KEYS = ("tts_quantize_input", "tts_quantize_output", "quantize_mask", "semantic_tokens", "quantization_lengths")


def test_the_originals_items_and_batch_are_reproduced_exactly(any_site):
    golden, site = np.load(GOLDEN / "tts.npz"), corpus(any_site, "", max_length=10, speaker_vectors="speakers")
    site.put("g/train.json", str(golden["manifest_json"]).encode())
    for stem in ("a", "b", "c", "d", "d_2"):
        put_clip(site, stem, [golden[f"in_{stem}_{name}"] for name in ("semantic", "acoustic", "speaker")])
    site.build()
    rows = site.open()
    for row in range(4):
        for name in ("speaker", "acoustic", "semantic"):
            np.testing.assert_array_equal(rows[row][name], golden[f"item{row}_{name}"], strict=True)
    batch = rows.batch(range(4))
    assert batch.keys() == {"speaker", "f_names", *BATCH_KEYS}
    assert batch["f_names"] == [site.path(name) for name in golden["out_f_names"]]
    for key in ("speaker", *BATCH_KEYS):
        np.testing.assert_array_equal(batch[key], golden[f"out_{key}"], strict=True)


def test_the_real_demo_builds_from_json_lines_without_durations(site, real_data):
    demo = real_data / "tts/demo"
    corpus(site, "", path=str(demo), metapath=["manifest.json"]).build()
    rows = site.open()
    assert len(rows) == len((demo / "manifest.json").read_text().splitlines())
    assert "speaker" not in rows.batch(range(len(rows)))
    for row, uid in enumerate(site.uids()):
        source = np.load(demo / ACOUSTIC / uid.replace(".wav", ".npy"))
        assert np.array_equal(rows[row]["acoustic"][1:], source.T)
        assert rows.meta(row)["duration"] == source.shape[1] / 50


@pytest.mark.parametrize(
    ("arrays", "reason", "message"),
    [
        ((codes("b", 19)[0], codes("b")[1]), "length_mismatch", "19 frames"),
        ((codes("b", 21)[0], codes("b")[1]), "length_mismatch", "21 frames"),
        ((codes("b")[0], codes("b")[1].T), "bad_shape", "(20, 7)"),
        (codes("b", codebooks=8), "bad_shape", "`codebooks`"),
        ((codes("b")[0] + 1024, codes("b")[1]), "bad_value", "n_semantic_codes"),
        ((codes("b")[0], -codes("b")[1]), "bad_value", "n_codes"),
        ((codes("b")[0] + 0.5, codes("b")[1]), "bad_value", "whole numbers"),
        ((np.array(["x"] * 20), codes("b")[1]), "bad_type", "not integers"),
        ((np.array([{}] * 20), codes("b")[1]), "unreadable", "pickled"),
        (codes("b", 0), "too_short", "no frames"),
    ],
)
def test_a_bad_clip_costs_itself_and_says_why(site, arrays, reason, message):
    put_clip(corpus(site), "b", arrays)
    site.build()
    (drop,) = site.explain("b.wav")["drops"]
    assert (site.uids(), drop["reason"]) == (["a.wav", "c.wav"], reason)
    assert message in drop["detail"]


def test_durations_of_any_spelling_and_missing_files(site):
    durations = {"a.wav": {"duration": "0.5"}, "b.wav": {}, "c.wav": {"duration": "long"}, "gone.wav": {"duration": 1}}
    put_manifest(corpus(site), durations)
    site.build()
    assert [site.open().meta(row)["duration"] for row in range(2)] == [0.5, 0.4]
    assert [site.explain(uid)["drops"][0]["reason"] for uid in ("c.wav", "gone.wav")] == ["bad_value", "missing_file"]


@pytest.mark.parametrize(
    ("data", "message"), [(b"", "empty"), (b"{}", "no usable record"), (b'{"a.wav": ', "train.json")]
)
def test_a_manifest_that_cannot_be_loaded_fails_by_name(site, data, message):
    corpus(site).put("g/train.json", data)
    error = site.run("build", code=1).err
    assert "train.json" in error and message in error


def test_a_missing_folder_says_what_was_expected(site):
    assert "audios-encodec is missing" in corpus(site, vocoder_type="encodec").run("build", code=1).err


def test_manifests_as_people_save_them(site):
    corpus(site).build()
    expected = site.open().batch(range(3))
    records = [{"Audio_Filepath": f"C:\\data\\audios\\{stem}.wav", "duration": 0.4} for stem in "abc"]
    keyed = json.dumps({f"{stem}.wav": {"duration": 0.4} for stem in "abc"}, indent=2)
    for data in (jsonl(records), json.dumps(records).encode(), keyed.replace("\n", "\r\n").encode("utf-8-sig")):
        site.put("g/train.json", data)
        site.build()
        np.testing.assert_equal(site.open().batch(range(3)), expected)


@pytest.mark.parametrize("vocoder", ["ENCODEC", "DAC", "NATIVE"])
def test_other_vocoders(site, vocoder):
    corpus(site, "a", vocoder_type=vocoder)
    acoustic = codes("a", codebooks=4)[1]
    site.put("g/audios-encodec/a.npy", npy(acoustic[None]))
    site.put("g/audios-dac/a.npy", npy(acoustic))
    entries = {"a.wav": {"duration": 0.4} | ({"quantization": acoustic.tolist()} if vocoder == "NATIVE" else {})}
    put_manifest(site, entries)
    site.build()
    assert site.open()[0]["acoustic"].tolist() == [[1025] * 4, *acoustic.T.tolist()]
    assert json.loads(site.exported()["train.json"]) == entries


def test_markers_keep_clear_of_a_larger_vocabulary(site):
    assert "(2049, 2050)" in corpus(site, n_codes=2048).run("build").err
    assert site.open()[0]["acoustic"][0, 0] == 2049
    assert "above 2048" in corpus(site, n_codes=2048, markers=[1025, 1026]).run("build", code=2).err


def test_manifests_keep_their_order_and_each_validation_one_its_own_name(site):
    options = {"metapath": ["train.json", "more.json"], "val_metapath": ["x/dev.json", "x/test.json", "y/dev.json"]}
    corpus(site, "cba", max_dataset_samples=2, **options)
    for manifest, stem in {"more.json": "a", "x/dev.json": "d", "x/test.json": "e", "y/dev.json": "d"}.items():
        put_clip(site, stem, codes(manifest), f"g/{manifest}".rpartition("/")[0])
        put_manifest(site, {f"{stem}.wav": {}}, f"g/{manifest}")
    site.build()
    assert {split: site.uids(split=split) for split in site.open().splits} == {
        "train": ["c.wav", "b.wav", "a.wav"],
        "x_dev": ["x/d.wav"],
        "x_test": ["x/e.wav"],
        "y": ["y/d.wav"],
    }
    assert [drop["reason"] for drop in site.explain("a.wav")["drops"]] == ["capped"]


def test_a_new_clip_builds_one_part(site):
    corpus(site, "abcdefgh", buckets=4).build()
    put_clip(site, "new", codes("new"))
    put_manifest(site, {f"{stem}.wav": {"duration": 0.4} for stem in (*"abcdefgh", "new")})
    assert (site.build()["built"], site.uids()[-1]) == (1, "new.wav")


def test_an_embedder_runs_once_on_each_turns_audio_at_the_right_rate(site):
    site.put("voices.py", b"def embed(samples, rate):\n    return [abs(samples).max(), len(samples)]\n")
    corpus(site, ["v1.0", "v1.0_2", "slow"], speaker_embedder="voices:embed", speaker_size=2)
    put_manifest(site, {"v1.0.wav": {"text_2": "", "name_2": ""}, "slow.wav": {}})
    (audios := site.folder / "g/audios").mkdir()
    for name, samples, rate in (("v1.0_1", 100, 16000), ("v1.0_2", 200, 16000), ("slow", 100, 8000)):
        soundfile.write(audios / f"{name}.wav", np.full(samples, 0.1), rate)
    site.build()
    (audios / "v1.0_1.wav").unlink()
    item = site.open()[0]
    np.testing.assert_allclose(item["speaker"], [[0.95, 100]] * 21 + [[0.95, 200]] * 21, rtol=1e-6)
    assert item["semantic"][0, [0, 21]].tolist() == [1025, 1026]
    assert "8000 Hz" in site.explain("slow.wav")["drops"][0]["detail"]


def test_a_keyed_manifest_of_bare_durations_may_be_named_jsonl(site):
    corpus(site, "a", metapath=["train.jsonl"]).put("g/train.jsonl", b'{"a.wav": 0.4}')
    site.build()
    assert site.uids() == ["a.wav"]


def test_init_recognises_a_corpus(site, monkeypatch):
    corpus(site).put(f"g/{SEMANTIC}/notes.txt", b"")
    put_manifest(site, {"c.wav": {}}, "g/dev.json")
    monkeypatch.chdir(site.folder)
    run("init")
    assert list(run("build", "--json").json["datasets"]["g"]["splits"]) == ["train", "dev"]


def test_init_warns_of_a_manifest_that_it_cannot_read(site, monkeypatch):
    site.put("corpus/audios-speech-tokenizer/semantic/a.npy", npy([1]))
    site.put("corpus/train.json", b'{"a.wav": {"text": "Hello"},}')
    monkeypatch.chdir(site.folder)
    assert "train.json, line 1 is not valid JSON" in " ".join(run("init", "--json").json["warnings"])

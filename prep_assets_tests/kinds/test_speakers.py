import json
import shutil

import numpy as np
import pytest

from prep_assets import PrepError
from prep_assets.loading import Index
from prep_assets_tests.support.audio import noise, sound
from prep_assets_tests.support.site import GOLDEN, run

RATE = 16_000
SPEAKERS = dict(np.load(GOLDEN / "speakers.npz"))
TRIALS = "1 t1/v/1.wav t1/v/2.wav\n0 t1/v/1.wav t2/v/1.wav\n"


def corpus(site, files, root="wav", trials=None, **options):
    """`files` gives each path its bytes, or its length in samples."""
    for path, data in files.items():
        site.put(f"{root}/{path}", data if isinstance(data, bytes) else sound(noise(path, data), RATE))
    if trials:
        site.put("trials.txt", trials.encode())
        options["trials"] = site.path("trials.txt")
    site.settings["bundles"]["vox"] = {"kind": "speakers", "path": site.path(root), "split_ratio": 1, **options}
    site.settings["datasets"]["music"] = {"bundles": ["vox"], "max_invalid_fraction": 1, "export": site.path("out")}
    return site


def with_trials(site, trials=TRIALS):
    files = {"a/v/1.wav": 48_000, "t1/v/1.wav": 1000, "t1/v/2.wav": 60_000, "t2/v/1.wav": 1000, "t2/v/9.wav": 48_000}
    return corpus(site, files, trials=trials)


def reason(site, path):
    (drop,) = site.explain(path)["drops"]
    return drop["reason"]


def test_the_manifests_and_labels_are_the_originals_to_the_letter(any_site):
    files = dict(zip(SPEAKERS["corpus_files"].tolist(), SPEAKERS["corpus_samples"].tolist(), strict=True))
    site = corpus(any_site, files, "wav/data/wav", str(SPEAKERS["corpus_trials"]), split_ratio=0.9, chunk_duration=3)
    site.settings["seed"] = int(SPEAKERS["corpus_seed"])
    site.build()
    root = site.path("wav/data/wav") + "/"
    exported = {name: data.decode().replace(root, "") for name, data in site.exported().items()}
    assert exported["spk_id2label.txt"] == SPEAKERS["corpus_labels"]
    for split in ("train", "dev", "enroll", "test"):
        assert exported[f"{split}.csv"] == SPEAKERS[f"corpus_{split}_csv"]


def test_a_record_holds_the_originals_waveform_and_features(site):
    files = {"t1/v/1.wav": sound(SPEAKERS["pcm"], RATE), "t1/v/2.wav": sound(SPEAKERS["stereo_pcm"], 22_050)}
    corpus(site, {**files, "a/v/1.wav": 48_000}, trials=TRIALS.splitlines()[0])
    assert "mixed sample rates" in site.run("build").err
    custom = json.loads(str(SPEAKERS["custom_options"]))
    for split, key, options, tolerance in (
        ("enroll", "waveform", {}, 1e-6),
        ("test", "stereo_waveform", {}, 1e-6),
        ("enroll", "mel_default", {"feat_type": "melspectrogram"}, 0.01),
        ("enroll", "mfcc_lifter22", {"feat_type": "mfcc", "lifter": 22}, 0.01),
        ("test", "mel_custom", {"feat_type": "melspectrogram", **custom}, 0.01),
    ):
        (record,) = site.open(split=split, **options)
        np.testing.assert_allclose(record["feat"], SPEAKERS[key], rtol=0, atol=tolerance, strict=True)
    assert list(record) == ["id", "duration", "wav", "start", "stop", "spk_id", "feat"]
    assert site.open()[0]["label"] == 0


def test_crops_reach_every_offset_and_a_clip_of_exactly_3_s_is_whole(site):
    corpus(site, {"a/v/exact.wav": 48_000, "a/v/longer.wav": 48_002, "short/v/1.wav": 47_999}).build()
    rows = site.open()
    crops = {rows[row]["id"]: {rows[Index(row, epoch)]["feat"].tobytes() for epoch in range(30)} for row in range(2)}
    assert {id: len(found) for id, found in crops.items()} == {"a-v-exact_0.0_3.0": 1, "a-v-longer_0.0_3.0": 3}
    assert reason(site, "short/v/1.wav") == "too_short"
    assert site.exported()["spk_id2label.txt"] == b"a 0\nshort 1\n"


def test_trial_files_are_read_whole_and_their_speakers_are_held_out(site):
    checks = with_trials(site).build()["datasets"]["music"]["checks"]
    assert next(check for check in checks if check["name"] == "trial_speakers_held_out")["passed"]
    assert site.open(split="test").batch([0, 1])["lengths"].tolist() == [60_000, 1000]
    with pytest.warns(UserWarning, match="read whole"):
        assert site.open(split="test", random_chunk=True).batch([0, 1])["lengths"].tolist() == [48_000, 1000]
    assert reason(site, "t2/v/9.wav") == "unlisted"

    splits = {"train": ["vox", {"bundle": "vox", "split": "test"}]}
    site.settings["datasets"]["music"] = {"splits": splits}
    assert "Trial speakers are trained on: t1 in train" in site.run("build", code=1).err


def test_chunks_are_of_one_length_and_samples_are_stored_once(site):
    corpus(site, {"a/v/1.wav": 48_000}, chunk_duration=0.7).build()
    rows = site.open(random_chunk=False)
    assert [(record["id"][6:], record["start"], len(record["feat"])) for record in rows][2:] == [
        ("1.4_2.1", 22_400, 11_200),
        ("2.1_2.8", 33_600, 11_200),
    ]
    (shard,) = site.folder.glob("store/**/*.npy")
    assert np.array_equal(np.load(shard), noise("a/v/1.wav", 48_000)[:, 0])


def test_files_of_every_format_and_name_are_used_or_accounted_for(site):
    samples = noise("x", 50_000)
    files = {"a/v,1/1.WAV": 48_000, "a/v/1.b.wav": 48_000, "a/v/1.wav": 48_000, "a/v/1.flac": 48_000}
    files |= {"a/v/2.flac": sound(samples, RATE, "FLAC"), "a/v/3.m4a": sound(samples, RATE, "M4A")}
    files |= {"a/v/empty.wav": sound(samples[:0], RATE), "a/v/bad.wav": b"bad", "a/shallow.wav": 48_000}
    corpus(site, {"b/v/1.wav": 48_000}, "vox2")
    message = corpus(site, files, "[vox]", extra_paths=["vox2", "absent"]).run("build").err
    assert "a/shallow.wav" in message and "absent is empty or does not exist" in message
    kept = sorted(uid.partition("_")[0] for uid in site.uids())
    assert kept == ["a-v,1-1", "a-v-1", "a-v-1.b", "a-v-2", "a-v-3", "b-v-1"]
    reasons = [reason(site, f"a/v/{name}.wav") for name in ("1", "empty", "bad")]
    assert reasons == ["duplicate", "unreadable", "unreadable"]
    assert b'"[vox]/a/v,1/1.WAV"' in site.exported()["train.csv"]


def test_a_wrong_folder_says_what_was_expected(site):
    message = (
        corpus(site, {"dev/wav/a/v/1.wav": 48_000, "dev/wav/a/v/2.wav": 1, "demo/1.wav": 48_000}, "vox")
        .run("build", code=1)
        .err
    )
    assert "expected <speaker>/<video>/<utterance>.wav" in message and "vox/dev/wav?" in message


def test_an_empty_training_split_fails(site):
    assert "'train' is empty" in corpus(site, {"a/v/1.wav": 1000}).run("build", code=1).err


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TRIALS.replace("\n", "\r\n\r\n").replace(" ", "\t"),
        "label,enrol,test\n" + TRIALS.replace(" ", ",").replace("/", "\\"),
        TRIALS.replace(" ", "   ").strip(),
    ],
)
def test_a_trial_list_as_people_save_it(site, saved):
    with_trials(site).build()
    site.put("trials.txt", saved.encode())
    assert not site.build()["datasets"]["music"]["published"]


@pytest.mark.parametrize(
    "saved",
    [
        "t1/v/1.wav t1/v/2.wav target\nt1/v/1.wav t2/v/1.wav nontarget\n",
        "t1-v-1 t1-v-2 target\nt1-v-1 t2-v-1 nontarget\n",
        "t1_v_1 t1_v_2 1\nt1_v_1 t2_v_1 0\n",
        "t1/v/1 2 TARGET\nt1/v/1.flac /old/disk/t2/v/1.wav imp\n",
        "wav/t1/v/1.wav wav/t1/v/2.wav\nwav/t1/v/1.wav wav/t2/v/1.wav\n",
        "row,enrol_path,test_path,Remarks\n,t1/v/1.wav,t1/v/2.wav,same room\n2,t1/v/1.wav,t2/v/1.wav,\n",
        "Our trials\ntest;enrol;label;\nt1/v/2.wav;t1/v/1.wav;1;\nt2/v/1.wav;t1/v/1.wav;0;\n",
    ],
)
def test_trial_lists_of_other_toolkits(site, saved):
    with_trials(site, saved).build()
    assert {split: site.open(split=split).batch([0])["id"] for split in ("train", "enroll")} == {
        "train": ["a-v-1_0.0_3.0"],
        "enroll": ["t1-v-1"],
    }
    assert [record["id"] for record in site.open(split="test")] == ["t1-v-2", "t2-v-1"]
    assert site.exported()["spk_id2label.txt"] == b"a 0\n"


@pytest.mark.parametrize(
    "line",
    [
        "1 t1/v/1.wav",
        "t1/v/1.wav target",
        "0 t1/v/1.wav t",
        "#DIV/0!,t1/v/1.wav,a/v/1.wav",
        "0 t1/v/1.wav a",
        "t1-v-1 utt0042 nontarget",
        "0 t1/v/1.wav v/1.wav",
        "0 t1/v/1.wav A/v/1.wav",
        "0 t1/v/1.wav test/a-v-7.wav",
    ],
)
def test_a_trial_whose_speakers_cannot_be_told_stops_the_build_at_its_line(site, line):
    assert "trials.txt, line 3" in with_trials(site, TRIALS + line).run("build", code=1).err


def test_a_speaker_is_held_out_though_enrolled_by_name_or_tried_on_a_missing_id(site):
    message = with_trials(site, "t1 t1-v-2 target\nt1 t2-v-7.1 nontarget\n").run("build", "-j", 1).err
    assert "enrols speakers and not utterances: t1" in message
    assert site.exported()["spk_id2label.txt"] == b"a 0\n"
    assert reason(site, "t2-v-7.1") == "missing_file"


def test_speakers_with_no_folder_for_each_video(site):
    files = dict.fromkeys(("p1/1.wav", "p1/2.wav", "p2/v/1.wav", "t/x.1.wav", "t/x.2.wav"), 48_000)
    corpus(site, files, trials="x.1 t/x.2.wav target").build()
    assert sorted(record["id"] for record in site.open()) == ["p1-1_0.0_3.0", "p1-2_0.0_3.0", "p2-v-1_0.0_3.0"]
    assert [site.open(split=split)[0]["wav"] for split in ("enroll", "test")] == ["wav/t/x.1.wav", "wav/t/x.2.wav"]
    assert len(site.explain("p1/2.wav")["rows"]) == 1


def test_a_speaker_is_held_out_however_an_accent_is_encoded(site):
    files = dict.fromkeys(("a/1.wav", "Zoe\u0301/1.wav", "Rene\u0301/1.wav"), 48_000)
    corpus(site, files, trials="0 Zo\xe9/1.wav Ren\xe9-1").build()
    assert site.exported()["spk_id2label.txt"] == b"a 0\n"


def test_splits_are_not_taken_for_speakers(site):
    corpus(site, {"train/S1/1.wav": 48_000, "test/S2/1.wav": 48_000})
    assert "splits and not speakers: test, train" in site.run("build", code=1).err


def test_a_split_among_speakers_is_refused_and_a_speaker_with_a_like_name_is_not(site):
    corpus(site, {"a/v/1.wav": 48_000, "val_kilmer/v/1.wav": 48_000}).build()
    corpus(site, {"test/S2/1.wav": 48_000})
    assert "splits and not speakers: test" in site.run("build", code=1).err


def test_a_corpus_with_no_readable_file_fails_as_empty(site):
    assert "empty" in corpus(site, {"a/1.wav": b"", "t/1.wav": b""}, trials="1 t/1 t/1").run("build", code=1).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feat_type": "mel"}, "no `feat_type`"),
        ({"feat_type": "mfcc", "lifter": -1}, "lifter"),
        ({"feat_type": "melspectrogram", "n_mel": 80}, "Did you mean 'n_mels'"),
    ],
)
def test_wrong_read_options(site, options, message):
    corpus(site, {"a/v/1.wav": 48_000}).build()
    with pytest.raises(PrepError, match=message):
        site.open(**options)


def test_the_official_trial_list_has_its_missing_audio_listed_at_once_and_dropped(site, real_data):
    trials = (real_data / "voxceleb/meta/voxceleb1_veri_test_fixed.txt").read_text()
    corpus(site, {}, str(real_data / "voxceleb/wav"), trials)
    del site.settings["datasets"]["music"]["max_invalid_fraction"]
    message = site.run("build", "-j", 1, code=1).err
    assert message.index("40 speakers, 4,708 enrol and 4,706 test files") < message.index("uids are invalid")
    assert message.count(": all ") == 40


def test_real_files_build_or_are_dropped_with_their_reason(site, real_data, monkeypatch):
    shutil.copytree(real_data / "voxceleb/wav", site.folder / "vox/wav")
    monkeypatch.chdir(site.folder)
    run("init")
    assert run("build", "--json").json["datasets"]["vox"]["bundles"]["vox"]["uids"]["kept"] == 6

    shutil.copytree(real_data / "audio", site.folder / "odd/a/v")
    report = corpus(site, {}, "odd", chunk_duration=0.5).build()["datasets"]["music"]
    assert report["bundles"]["vox"]["uids"] == {"seen": 6, "kept": 5, "dropped": {"unreadable": 1}}
    assert reason(site, "a/v/test1_empty.wav") == "unreadable"


def test_a_file_that_is_not_what_its_name_says_is_named(site):
    flac = sound(noise("a", 48_000), RATE, "FLAC")
    message = corpus(site, {"a/v/1.wav": flac, "a/v/2.FLAC": flac, "a/v/3.wav": 48_000}).run("build", "-j", 1).err
    assert "misnamed (1), such as a-v-1: a/v/1.wav is not what its name says: it holds FLAC" in message

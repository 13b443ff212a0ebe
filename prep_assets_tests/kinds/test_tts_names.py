"""Which tokens a `tts` row holds, however its record names them."""

import json

import numpy as np
import pytest
import soundfile

from prep_assets_tests.support.site import jsonl
from prep_assets_tests.support.tts import codes, corpus, npy, put_clip

TALK = codes("talk", 500)[0].tolist()
STRETCHES = [{"audio_filepath": "talk.wav", "offset": at, "duration": length} for at, length in ((8, 2), (0, 3))]


def with_clips(site, frames, records, **options):
    corpus(site, "", **options).put("g/train.json", jsonl(records))
    for stem, count in frames.items():
        put_clip(site, stem, codes(stem, count))
    return site


def semantic(site):
    return dict(zip(site.uids(), (item["semantic"][0, 1:].tolist() for item in site.open()), strict=True))


def lengths(site):
    return {uid: len(tokens) for uid, tokens in semantic(site).items()}


def reason(site, uid):
    (drop,) = site.explain(uid)["drops"]
    return drop["reason"]


def test_a_dot_in_an_id_is_no_extension(site):
    with_clips(site, {"take1": 10, "take1.1": 15}, [{"id": f"take1{end}"} for end in ("", ".1", ".2")]).build()
    assert lengths(site) == {"take1": 10, "take1.1": 15}
    assert reason(site, "take1.2") == "missing_file"


def test_one_file_name_in_two_folders_is_two_clips_whenever_their_tokens_land(site):
    records = [{"audio_filepath": f"/corpus/wavs/{speaker}/001.wav"} for speaker in ("p1", "p2")]
    with_clips(site, {"p1/001": 10}, records).build()
    assert lengths(site) == {"p1/001.wav": 10}
    put_clip(site, "p2/001", codes("p2/001", 15))
    site.build()
    assert lengths(site) == {"p1/001.wav": 10, "p2/001.wav": 15}


def test_a_name_that_fits_two_files_and_two_paths_that_fit_one_are_dropped(site):
    records = [{"path": name} for name in ("001", "002", "/a/x.wav", "/b/x.wav")]
    message = with_clips(site, {"p1/001": 10, "p2/001": 11, "p2/002": 12, "x": 13}, records).run("build", "-j", 1).err
    assert lengths(site) == {"p2/002": 12}
    assert "001 (p1/001.npy, p2/001.npy)" in message and "/a/x.wav and /b/x.wav" in message


def test_the_common_manifests_keys(site):
    records = [
        {"path": "dataset/a.mp3", "duration": 0.2, "info_path": None},
        {"file_name": "data/b.flac", "id": "row7"},
        {"audio": {"path": "c.wav", "bytes": None}},
        {"ID": "d", "Duration": 0.25, "Language": "en"},
    ]
    with_clips(site, {"a": 10, "b": 11, "c": 12, "d": 13}, records).build()
    assert lengths(site) == {"a.mp3": 10, "b.flac": 11, "c.wav": 12, "d": 13}
    assert site.open().meta(3).items() >= {"duration": 0.25, "language": "en"}.items()


def test_an_id_beside_a_path_counts_if_it_has_tokens_and_is_no_row_number(site):
    names = (("own", "talk.wav"), ("a", "a.wav"), (1, "2.wav"), (2, "3.wav"))
    with_clips(site, {"own": 10, "a": 11, "1": 12, "2": 13}, [{"id": id, "path": path} for id, path in names]).build()
    assert lengths(site) == {"own": 10, "a": 11, "2.wav": 13}
    assert reason(site, "3.wav") == "missing_file"


def test_a_csv_manifest_of_stretches(site):
    with_clips(site, {"talk": 500}, [], metapath=["m.csv"]).put("g/m.csv", b"File Name;Offset;Duration\ntalk.wav;0,5;1")
    site.build()
    assert semantic(site) == {"talk.wav#t=0.5,1.5": TALK[25:75]}


def test_records_with_an_offset_are_stretches_of_their_file(site):
    times = [{"offset": 9}, {"offset": 0, "duration": 10.04}, {"offset": 9, "duration": 3}, {"offset": "soon"}]
    records = STRETCHES + [{"audio_filepath": "talk.wav", **each} for each in times]
    assert "lists stretches" in with_clips(site, {"talk": 500}, records).run("build", "-j", 1).err
    assert list(semantic(site).items()) == [
        ("talk.wav#t=8,10", TALK[400:]),
        ("talk.wav#t=0,3", TALK[:150]),
        ("talk.wav#t=9,", TALK[450:]),
        ("talk.wav#t=0,10.04", TALK),
    ]
    assert [reason(site, f"talk.wav#t={times}") for times in ("9,12", ",")] == ["bad_value"] * 2
    assert site.open()[0]["path"] == "g/audios/talk.wav"
    exported = json.loads(site.exported()["train.json"])
    assert list(exported) == ["talk.wav#t=8,10", "talk.wav#t=0,3", "talk.wav#t=9,", "talk.wav"]


def test_lhotse_cuts_take_their_own_tokens_or_a_stretch_of_their_recordings(site):
    recording = {"id": "rec", "sources": [{"type": "file", "source": "/wavs/talk.wav"}]}
    cut = {"start": 8, "duration": 1, "recording": recording, "supervisions": [{"text": "Hi"}]}
    records = [{"id": "c1", **cut}, {"id": "c2", **cut}, {"id": "s", "recording_id": "talk", "start": 1, "duration": 1}]
    with_clips(site, {"talk": 500, "c1": 50}, records).build()
    own = codes("c1", 50)[0].tolist()
    assert semantic(site) == {"c1": own, "talk.wav#t=8,9": TALK[400:450], "talk#t=1,2": TALK[50:100]}
    assert site.open().meta(1)["text"] == "Hi"


def test_a_takedown_of_a_file_reaches_its_stretches_present_and_future(site):
    records = [{**each, "text": "SECRET"} for each in STRETCHES] + [{"id": "a"}]
    with_clips(site, {"talk": 500, "a": 10}, records).build()
    site.run("takedown", "talk.wav#t=8,10")
    assert site.uids() == ["talk.wav#t=0,3", "a"]
    receipt = site.run("takedown", "talk.wav", "--purge", "--yes", "--json").json
    assert (site.uids(), receipt["not_found"], receipt["still_held_by"]) == (["a"], [], {})
    assert not [file for file in site.folder.glob("store/**/*") if file.is_file() and b"SECRET" in file.read_bytes()]
    site.put("g/train.json", jsonl([*records, {"audio_filepath": "talk.wav", "offset": 4, "duration": 1}]))
    site.build()
    assert (site.uids(), reason(site, "talk.wav#t=4,5")) == (["a"], "taken_down")


def test_a_stretch_of_two_turns_is_dropped(site):
    with_clips(site, {"talk": 500, "talk_2": 500, "a": 10}, [{**STRETCHES[0], "text_2": "Yes."}, {"id": "a"}]).build()
    assert (site.uids(), reason(site, "talk.wav#t=8,10")) == (["a"], "bad_value")


@pytest.mark.parametrize("records", [STRETCHES, [{"id": "talk"}]], ids=["stretches", "no duration"])
def test_a_frame_rate_that_is_needed_is_not_guessed(site, records):
    with_clips(site, {"talk": 500}, records, vocoder_type="DAC")
    site.put("g/audios-dac/talk.npy", npy(codes("talk", 500)[1]))
    assert "such as `frame_rate: 50`" in site.run("build", "-j", 1, code=2).err
    with_clips(site, {"talk": 500}, records, vocoder_type="DAC", frame_rate=50).build()
    assert len(site.open()) == len(records)


def test_explain_and_a_family_takedown_find_a_files_stretches(site):
    with_clips(site, {"talk": 500, "a": 10}, [*STRETCHES, {"id": "talk.wav", "offset": 20}, {"id": "a"}]).build()
    found = site.explain("talk.wav")
    assert [each["uid"][8:] for each in found["rows"] + found["drops"]] == ["#t=8,10", "#t=0,3", "#t=20,"]
    assert "talk.wav#t=0,3" in site.run("explain", "music", "talk.wav").out
    assert len(site.explain("talk.wav#t=0,3")["rows"]) == 1
    site.run("takedown", "talk.wav#t=0,3", "--family")
    assert site.uids() == ["a"]


def test_fractions_keep_a_files_stretches_together(site):
    records = [
        {"id": file, "offset": at, "duration": 1, "original_id": f"{file}{at}"} for file in "abcdef" for at in range(4)
    ]
    with_clips(site, dict.fromkeys("abcdef", 250), records)
    site.settings["datasets"]["music"]["fractions"] = {"train": 0.5, "val": 0.5}
    site.build()
    train, val = ({uid[0] for uid in site.uids(split=split)} for split in ("train", "val"))
    assert train and val and not train & val


def test_a_stretch_of_a_held_out_file_leaks(site):
    with_clips(site, {"talk": 500, "a": 10}, [STRETCHES[0], {"id": "a"}], val_metapath=["dev.json"])
    site.put("g/dev.json", jsonl([{"recording_id": "talk", "start": 0, "duration": 3}]))
    site.settings["datasets"]["music"]["leakage"] = "drop"
    site.build()
    assert (site.uids(split="train"), reason(site, "talk.wav#t=8,10")) == (["a"], "leakage")


def test_a_takedown_finds_a_name_whose_accents_are_decomposed(site):
    with_clips(site, {"cafe\u0301": 10, "a": 10}, [{"id": "cafe\u0301"}, {"id": "a"}]).build()
    site.run("takedown", "caf\xe9")
    assert site.uids() == ["a"]


def test_an_embedder_hears_only_the_stretch(site):
    site.put("hearing.py", b"def embed(samples, rate):\n    return [len(samples), samples[0]]\n")
    records = [{"id": "talk", "offset": 8, "duration": 2}]
    with_clips(site, {"talk": 500}, records, speaker_embedder="hearing:embed", speaker_size=2)
    (site.folder / "g/audios").mkdir()
    samples = np.repeat([0.5, -0.5], [128_000, 32_000])
    soundfile.write(site.folder / "g/audios/talk.flac", samples, 16_000, format="WAV")
    assert "audios/talk.flac is not what its name says: it holds WAV" in site.run("build", "-j", 1).err
    assert site.open()[0]["speaker"][0].tolist() == pytest.approx([32_000, -0.95])


@pytest.mark.parametrize("times", [{"duration": 3}, {"start": 2, "end": 5}])
def test_tokens_far_longer_than_their_record_says_are_reported(site, times):
    message = with_clips(site, {"talk": 500}, [{"id": "talk", **times}]).run("build", "-j", 1).err
    assert "needs an `offset`" in message


@pytest.mark.parametrize("transposed", [False, True])
def test_the_part_decides_which_axis_is_time(site, transposed):
    frames = {"a": 20, "b": 20, "c": 4, "square": 7, "odd": 30}
    corpus(site, list(frames), buckets=1)
    for stem, count in frames.items():
        first, rest = codes(stem, count)
        put_clip(site, stem, (first[None], (rest.T if transposed != (stem == "odd") else rest)[None]))
    assert ("(frames, codebooks)" in site.run("build", "-j", 1).err) == transposed
    for uid, item in zip(list(frames)[: 4 + transposed], site.open(), strict=True):
        assert np.array_equal(item["acoustic"][1:], codes(uid, frames[uid])[1].T)
    assert transposed or reason(site, "odd.wav") == "bad_shape"


def test_the_first_clips_do_not_decide_for_a_part_that_can_tell(site):
    frames = {f"a{n}": 20 for n in range(9)} | {f"z{n}": 10 + n for n in range(10)} | {"zsquare": 7}
    corpus(site, list(frames), buckets=1)
    for stem, count in frames.items():
        first, rest = codes(stem, count)
        put_clip(site, stem, (first, rest.T if stem[0] == "z" else rest))
    site.build()
    for (stem, count), item in zip(frames.items(), site.open(), strict=True):
        assert np.array_equal(item["acoustic"][1:], codes(stem, count)[1].T)


def test_a_clip_that_is_alone_in_its_part_follows_the_corpus(site):
    corpus(site, ["a", "b", "square"], buckets=16)
    for stem, count in {"a": 20, "b": 30, "square": 7}.items():
        put_clip(site, stem, (codes(stem, count)[0], codes(stem, count)[1].T))
    site.build()
    assert np.array_equal(site.open()[2]["acoustic"][1:], codes("square", 7)[1].T)


def test_streams_at_two_rates_are_refused_by_name(site):
    corpus(site, "ab")
    for stem, seconds in (("a", 1), ("b", 2)):
        put_clip(site, stem, (codes(stem, 50 * seconds)[0], codes(stem, 75 * seconds)[1]))
    assert "1.5 frames for each semantic one, and the `tts` kind needs one rate" in site.run("build", code=1).err


@pytest.mark.parametrize("name", ["talk.wav", "talk", "talk.flac"])
def test_a_takedown_of_a_file_reaches_it_under_any_extension(site, name):
    spelled = [{"id": "talk", "offset": 1, "duration": 1}, {"id": "talk.WAV"}]
    records = [*({**each, "text": "SECRET"} for each in (*STRETCHES, *spelled)), {"id": "talk.1"}]
    with_clips(site, {"talk": 500, "talk.1": 10}, records).build()
    assert len(site.uids()) == 5
    receipt = site.run("takedown", name, "--json", "-j", 1).json
    assert (site.uids(), receipt["not_found"]) == (["talk.1"], [])
    site.run("takedown", name, "--purge", "--yes", "-j", 1)
    assert not [file for file in site.folder.glob("store/**/*") if file.is_file() and b"SECRET" in file.read_bytes()]


def test_a_takedown_keeps_out_later_records_that_omit_the_extension(site):
    records = [*STRETCHES, {"id": "talk", "offset": 0, "duration": 3}, {"id": "a"}]
    with_clips(site, {"talk": 500, "a": 10}, records).build()
    site.run("takedown", "talk.wav#t=0,3", "-j", 1)
    assert site.uids() == ["talk.wav#t=8,10", "a"]
    site.run("takedown", "a.wav", "later.wav", "--future", "-j", 1)
    with_clips(site, {"later": 500}, [*records, {"id": "later", "offset": 1}]).build()
    assert site.uids() == ["talk.wav#t=8,10"]

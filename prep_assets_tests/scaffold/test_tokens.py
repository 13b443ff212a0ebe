"""`init` on the two kinds of tokens, whose frame rate only durations can show."""

import json
from pathlib import Path

import numpy as np
import pytest

from prep_assets import open_dataset
from prep_assets_tests.support.site import jsonl, npz, run
from prep_assets_tests.support.tts import ACOUSTIC, SEMANTIC, npy

SECONDS = {"a": 8, "b": 12, "c": 20}


def stream(project, folder, shape=lambda seconds: (seconds * 25, 2), uids="abc"):
    arrays = {uid: np.random.default_rng(ord(uid)).integers(1024, size=shape(SECONDS[uid])) for uid in uids}
    project.put(f"{folder}/part_0.npz", npz(arrays))


def durations(uids="abc"):
    return jsonl({"id": uid, "Duration": SECONDS[uid]} for uid in uids)


def test_an_unknown_rate_is_left_blank(project):
    stream(project, "songs/codes")
    project.init()
    assert "rate_hz" not in project.bundles["songs"]["layout"]
    assert "Set `layout.rate_hz` for 'songs'" in project.warnings
    assert "rate_hz" in run("build", "-j", 1, code=2).err
    Path("prep.yaml").write_text(project.text.replace("# rate_hz:", "rate_hz: 12.5"))
    assert set(project.build(lambda dataset, row: dataset.meta(row)["original_duration_s"])["songs/tr"]) == {16, 24, 40}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("songs.jsonl", durations()),
        ("songs/codes/metas/part_0.jsonl", durations()),
        ("lists/tracks.csv", "ID,duration\na,8\nb,12\nc,20\n"),
    ],
)
def test_durations_give_the_rate(project, name, content):
    stream(project, "songs/codes", lambda seconds: (int(seconds * 12.5), 8))
    project.put(name, content)
    assert "12.5 fits the frames and durations of 3 tracks" in project.init().guesses
    assert not project.unused and not project.warnings
    assert project.build(lambda dataset, row: dataset.meta(row)["original_duration_s"]) == {"songs/tr": {8, 12, 20}}


def test_the_shape_that_only_dac_has_gives_its_rate(project):
    stream(project, "songs/codes", lambda seconds: (1, 9, seconds * 86))
    assert project.init().bundles["songs"]["layout"]["rate_hz"] == 44100 / 512
    assert "DAC" in project.text
    assert project.build() == {"songs/tr": {"a", "b", "c"}}


def test_durations_that_disagree_give_no_rate(project):
    stream(project, "songs/codes", lambda seconds: (750, 8))
    project.put("songs.jsonl", durations())
    assert "rate_hz" not in project.init().bundles["songs"]["layout"]


def test_streams_get_their_own_rates(project):
    stream(project, "bark/semantic", lambda seconds: (seconds * 50,))
    stream(project, "bark/fine", lambda seconds: (8, seconds * 75))
    assert "fine has 1.5 times the frames of semantic" in project.init().guesses
    Path("prep.yaml").unlink()
    project.put("bark.jsonl", durations())
    assert project.init().build() == {"bark/tr": set("abc")}


@pytest.mark.parametrize(
    ("shape", "codebooks", "is_guess"),
    [(lambda s: (1, 9, 300), 9, True), (lambda s: (32, s * 25), 32, False), (lambda s: (s + 20, 64), 64, False)],
)
def test_time_is_told_from_codebooks(project, shape, codebooks, is_guess):
    stream(project, "songs/codes", shape)
    assert ("time_axis" in project.init().guesses) == is_guess
    project.fill_in_rate().build()
    assert open_dataset("store", "songs")[0]["tokens"].shape[1] == codebooks


@pytest.mark.parametrize("below", ["", "/codes"])
def test_folders_that_are_splits_are_no_streams(project, below):
    stream(project, f"songs/train{below}", uids="ab")
    stream(project, f"songs/test{below}", uids="c")
    assert project.init().fill_in_rate().build() == {"songs/tr": {"a", "b"}, "songs/test": {"c"}}


def test_folders_of_other_tracks_are_no_streams(project):
    stream(project, "songs", uids="ab")
    stream(project, "covers", uids="c")
    assert project.init().fill_in_rate().build() == {"songs/tr": {"a", "b"}, "covers/tr": {"c"}}


def test_a_list_of_training_tracks_is_preferred_to_one_of_all(project):
    stream(project, "songs/codes")
    for name, uids in {"songs": "abc", "train": "ab", "test": "c"}.items():
        project.put(f"{name}.jsonl", durations(uids))
    assert "data/songs.jsonl, data/test.jsonl: " in project.init().unused
    assert project.build() == {"songs/tr": {"a", "b"}}


def test_a_held_out_list_that_cannot_be_applied_keeps_the_bundle_out_of_datasets(project):
    stream(project, "songs/codes")
    project.put("test.jsonl", durations("c"))
    assert "Tracks that data/test.jsonl holds out would be trained on" in project.init().guesses
    assert "Set `manifest`" in project.warnings
    assert project.fill_in_rate().build() == {}


def test_a_manifest_that_cannot_be_read_stops_the_build(project):
    stream(project, "songs/codes")
    project.put("manifests/songs.json", '[{"id": "a"},, ]')
    assert "`build` stops until it can be read" in project.init("data/songs").guesses
    project.fill_in_rate()
    assert "songs.json" in run("build", "-j", 1, code=1).err


def clips(project, folder, manifests, rate=50, highest=1023):
    for name, stems in manifests.items():
        project.put(f"{folder}/{name}", json.dumps({f"{stem}.wav": {"duration": SECONDS[stem]} for stem in stems}))
        for stem in stems:
            project.put(f"{folder}/{SEMANTIC}/{stem}.npy", npy(np.full(SECONDS[stem] * rate, ord(stem))))
            project.put(f"{folder}/{ACOUSTIC}/{stem}.npy", npy(np.full((7, SECONDS[stem] * rate), highest)))


def test_a_speech_corpus_gets_its_rate_and_vocabulary(project):
    clips(project, "g", {"train.json": "ab"}, rate=75, highest=2000)
    assert project.init().bundles["g"].items() >= {"frame_rate": 75, "n_codes": 2048}.items()
    assert project.build() == {"g/train": {"a.wav", "b.wav"}}


def test_a_speech_corpus_without_durations_says_that_its_rate_is_unknown(project):
    clips(project, "g", {"train.json": "a"})
    project.put("g/train.json", jsonl([{"audio_filepath": "a.wav"}]))
    assert "Set `frame_rate`" in project.init().warnings


@pytest.mark.parametrize(
    ("corpora", "expected"),
    [
        ({"g": {"all.json": "ab", "train.json": "a", "test.json": "b"}}, {"g/train": {"a.wav"}, "g/test": {"b.wav"}}),
        ({"g/train": {"m.json": "a"}, "g/test": {"m.json": "b"}}, {"g/train": {"a.wav"}, "g/test": {"b.wav"}}),
        ({"g": {"test.json": "b"}}, {"g/test": {"b.wav"}}),
    ],
)
def test_held_out_speech_is_not_trained_on(project, corpora, expected):
    for folder, manifests in corpora.items():
        clips(project, folder, manifests)
    assert project.init().build() == expected


def test_records_that_mark_themselves_as_held_out_keep_the_bundle_out_of_datasets(project):
    stream(project, "songs/codes")
    project.put("songs.jsonl", jsonl([{"id": "a", "Split": "train"}, {"id": "b", "Split": "test"}]))
    clips(project, "g", {"m.json": "a"})
    project.put("g/m.json", jsonl([{"id": "a", "subset": "dev"}]))
    assert project.init().guesses.count("marks some records as held out") == 2
    assert "Set `manifest`" in project.warnings and "Set `metapath`" in project.warnings
    assert project.datasets == {}


def test_a_table_that_shares_an_id_by_chance_is_no_manifest(project):
    stream(project, "songs/codes")
    project.put("grades.csv", "id,meaning\na,good\nx,bad\ny,worse\n")
    assert "manifest" not in project.init().bundles["songs"]
    assert "grades.csv" in project.unused

"""The built-in steps, on stand-ins for their models: which rows they give, and with which fields."""

import json
from itertools import groupby

import numpy as np
import pytest

from prep_assets.config.project import Project
from prep_assets.speech.whisper import Heard
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.encoding import RATE, talks
from prep_assets_tests.support.recordings import tar
from prep_assets_tests.support.site import Site, jsonl, run
from prep_assets_tests.support.speech import (
    ALL_STEPS,
    TRANSCRIPT,
    WORDS,
    annotated,
    own,
    ran,
    rows_of,
    samples_of,
    talk,
)

pytestmark = pytest.mark.usefixtures("models")

ANN, BOB, CY = "ann: apple birch cedar delta", "bob: ebony fjord grape heron", "cy: igloo jelly koala lemon"
SHOW = [1, ANN, 0.5, "ann: mango newt", 0.5, BOB, 2, "music", 2, ANN, 3]


def test_a_recording_becomes_rows_of_one_voice_with_words_and_scores(site):
    built = annotated(site, show=SHOW).build()
    assert built["annotated"] == {"utterances": 1, "speakers": 1, "transcript": 1, "quality": 1}
    assert rows_of(site, "speaker", "text", "lang", "text_lang") == [
        ("show/1", "apple birch cedar delta mango newt", "en", "en"),
        ("show/5", "ebony fjord grape heron", "en", "en"),
        ("show/1", "apple birch cedar delta", "en", "en"),
    ]
    bounds = [(0.8, 4.7), (4.8, 7.2), (13.8, 16.2)]
    assert np.allclose(rows_of(site, "start_s", "end_s"), bounds, atol=0.06)
    first = rows_of(site)[0]
    assert (first["asr_confidence"], first["mos_background"]) == (0.905, 4)
    assert first.keys().isdisjoint(["asr_text", "char_error_rate", "voice_vector"])
    assert len({each for (each,) in rows_of(site, "loudness_lufs")}) > 1, "rows are measured one by one"
    assert "voice_vector" not in site.open().to_pandas()

    segments = built["datasets"]["music"]["bundles"]["talks"]["segments"]
    assert segments["dropped"] == {"no_speech": 3}
    assert segments["dropped_s"]["no_speech"] + 3600 * built["datasets"]["music"]["hours"]["talks"] == pytest.approx(
        19, abs=0.1
    )


def test_a_row_is_cut_where_the_voice_changes_without_a_pause(site):
    annotated(site, show=[f"{ANN} mango newt", f"{BOB} otter pearl"]).build()
    assert np.allclose(rows_of(site, "start_s", "end_s"), [(0, 3), (3, 6)], atol=0.45)
    assert rows_of(site, "speaker") == [("show/1",), ("show/4",)]


def test_a_users_cut_is_divided_by_voice_only_if_it_has_no_fields(site):
    annotated(site, [own("Every", seconds=5), "speakers"], show=[ANN, 1, BOB]).build()
    assert len(site.open()) == 2
    annotated(site, [own("Every", seconds=5, topic="trees"), "speakers"]).build()
    assert rows_of(site, "topic") == [("trees",)]


def test_min_s_alone_says_how_short_an_utterance_may_be(site):
    annotated(site, [{"use": "utterances", "min_s": 0.5}], show=[1, "ann: apple", 1]).build()
    assert len(site.open()) == 1


def test_rows_keep_to_their_lengths(site):
    steps = [{"use": "utterances", "min_s": 1.5, "max_s": 5}, TRANSCRIPT]
    annotated(site, steps, show=[ANN, 0.3, ANN, 0.8, BOB, 3, "ann: mango newt", 3]).build()
    assert [len(text.split()) for (text,) in rows_of(site, "text")] == [8, 4]
    drops = site.explain("show")["drops"]
    assert [drop["reason"] for drop in drops if "min_s" in drop["detail"]] == ["too_short"]


def test_a_recording_with_no_speech_is_a_drop(site):
    built = annotated(site, show=[ANN], tune=["music", 1], silence=[2]).build()
    assert built["datasets"]["music"]["bundles"]["talks"]["uids"]["dropped"] == {"no_speech": 2}
    assert built["annotated"] == {"utterances": 3, "speakers": 1, "transcript": 1, "quality": 1}
    assert "no speech was found in 4.00 s" in site.run("explain", "music", "tune").out


def test_a_file_that_is_no_audio_is_dropped_as_before(site):
    annotated(site, show=[ANN]).put("talks/noise.wav", b"not audio")
    site.settings["datasets"]["music"]["max_invalid_fraction"] = 1
    assert site.build()["datasets"]["music"]["bundles"]["talks"]["uids"]["dropped"] == {"unreadable": 1}


def test_stretches_texts_and_speakers_of_the_records_win(site, models):
    annotated(site, listed=[ANN, 0.5, BOB], clip=[ANN, 2, BOB], bare=[CY, 2, BOB])
    lines = [
        {"id": "listed", "offset": 0, "duration": 2, "text": "Apple, birch; cedar delta!", "speaker": "Ann"},
        {"id": "listed", "offset": 2.5, "duration": 2, "lang": "German"},
        {"id": "clip", "text": "apple birch cedar delta"},
        {"id": "bare", "speaker": "Host"},
    ]
    site.put("m.jsonl", jsonl(lines))
    site.settings["bundles"]["talks"]["manifest"] = "m.jsonl"
    assert site.build()["annotated"]["utterances"] == 1
    assert rows_of(site, "id", "speaker", "text", "asr_text", "char_error_rate", "lang") == [
        ("bare", "Host", CY[4:], None, None, "en"),
        ("bare", "Host", BOB[5:], None, None, "en"),
        ("clip", "clip/1", ANN[5:], f"{ANN[5:]} {BOB[5:]}", 1.043, "en"),
        ("listed", "Ann", lines[0]["text"], ANN[5:], 0, "en"),
        ("listed", "listed/3", BOB[5:], None, None, "German"),
    ]
    assert models.languages.count("de") == 1


def test_the_duration_of_a_whole_recording_is_no_stretch(site):
    annotated(site, show=[ANN, 2, BOB]).put("talks/metadata.csv", b"file_name,duration,title\nshow.wav,6,News\n")
    site.build()
    assert rows_of(site, "title", "text") == [("News", ANN[5:]), ("News", BOB[5:])]


def test_an_episodes_description_is_not_its_text(site):
    annotated(site, show=[ANN, 2, BOB]).put("talks/show.json", b'{"description": "A show about things"}')
    site.build()
    assert rows_of(site, "text", "caption") == [(each[5:], "A show about things") for each in (ANN, BOB)]


def test_a_description_does_not_override_a_users_transcriber(site):
    echo = own("Peak", field="text", reads="id")
    annotated(site, [echo], show=[ANN, 2, BOB]).put("talks/show.json", b'{"description": "A show"}')
    site.build()
    assert rows_of(site, "text") == [("show",)]
    annotated(site, [own("Every", seconds=3)]).build("--allow-removed")
    assert rows_of(site, "text") == [(None,), (None,)]


@pytest.mark.parametrize(
    ("before", "after"),
    [(ALL_STEPS, ALL_STEPS), (ALL_STEPS[:3], ALL_STEPS), [[own("Peak", field="text", reads="id")]] * 2],
    ids=["the same steps", "another step", "a user's transcriber"],
)
def test_steps_do_not_hide_that_the_records_texts_have_vanished(site, before, after):
    annotated(site, before, a=[1.5, ANN], b=[1.5, BOB], c=[1.5, CY], long=[ANN, 2, BOB, 2] * 35)
    for uid in "abc":
        site.put(f"talks/{uid}.txt", b"Said.")
    site.build()
    for uid in "abc":
        (site.root / f"talks/{uid}.txt").delete()
    refusal = annotated(site, after).run("build", "-j", 1, code=1).err
    assert "3 of the 3 texts and stretches of release 1 vanished" in refusal


def test_cuts_do_not_hide_that_listed_stretches_have_vanished(site):
    annotated(site, a=[ANN, 2, BOB], b=[BOB, 2, CY]).settings["bundles"]["talks"]["manifest"] = "m.jsonl"
    site.put("m.jsonl", jsonl({"id": uid, "offset": 0, "duration": 2} for uid in "ab"))
    site.build()
    site.put("m.jsonl", jsonl({"id": uid} for uid in "ab"))
    assert "2 of the 2 texts and stretches of release 1 vanished" in site.run("build", "-j", 1, code=1).err


@pytest.mark.parametrize("text", [None, "Said."])
def test_listed_stretches_in_which_nobody_speaks_have_vanished_only_if_they_had_texts(site, text):
    stretches = [{"id": "a", "offset": at, "duration": 2} for at in (0, 3, 6)]
    annotated(site, [], a=[ANN, "music", "music", "music"]).settings["bundles"]["talks"]["manifest"] = "m.jsonl"
    site.put("m.jsonl", jsonl(each | {"text": text} for each in stretches))
    site.build()
    assert len(site.open()) == 3
    site.put("m.jsonl", jsonl(stretches))
    site.settings["bundles"]["talks"]["annotate"] = ALL_STEPS
    if text:
        assert "3 of the 3 texts and stretches of release 1 vanished" in site.run("build", "-j", 1, code=1).err
    else:
        site.build()
        assert len(site.open()) == 1


def test_rows_that_other_options_leave_out_have_not_vanished(site):
    annotated(site, ["utterances"], show=[ANN, 2, BOB, 2, CY, 2, f"{ANN} mango newt"]).build()
    annotated(site, [{"use": "utterances", "min_s": 3}]).build()
    assert len(site.open()) == 1


def test_an_overlay_corrects_a_row_that_a_step_cut(site):
    annotated(site, show=SHOW).build()
    start, end = rows_of(site, "start_s", "end_s")[1]
    site.put(
        "fixes.jsonl", jsonl([{"id": f"show#t={start},{end}", "speaker": "Bob", "text": "ebony fjord grape herons"}])
    )
    site.settings["bundles"]["talks"]["overlays"] = ["fixes.jsonl"]
    assert ran(site) == {}
    assert rows_of(site, "speaker", "text", "char_error_rate")[1] == ("Bob", "ebony fjord grape herons", 0.042)


def test_a_sidecar_that_follows_its_member_keeps_it_from_being_cut(site):
    members = {"a.wav": talk(ANN, 2, BOB), "b.wav": talk(CY, 2, BOB), "a.txt": b"Said."}
    annotated(site).put("talks/0.tar", tar(members))
    assert ran(site)["utterances"] == 1
    assert rows_of(site, "text") == [("Said.",), (CY[4:],), (BOB[5:],)]


def test_speech_is_found_in_a_stereo_file_whose_sides_cancel(site):
    samples = samples_of(1, ANN, 2, BOB)
    annotated(site).put("talks/show.wav", sound(np.stack([samples, -samples], axis=1), RATE))
    site.build()
    assert rows_of(site, "text", "channel") == [(ANN[5:], [0]), (BOB[5:], [0])]


def test_a_row_longer_than_the_window_is_heard_whole(site, models):
    phrases = [" ".join(np.random.default_rng(seed).permutation(WORDS)[:4]) for seed in range(28)]
    annotated(site, [TRANSCRIPT], long=[turn for words in phrases for turn in (f"ann: {words}", 0.5)]).build()
    ((text,),) = rows_of(site, "text")
    assert [word for word, _ in groupby(text.split())] == [word for word, _ in groupby(" ".join(phrases).split())]
    windows = models.take()
    assert max(windows) <= 30
    assert sum(windows) == pytest.approx(70, abs=0.2)


@pytest.mark.parametrize(
    ("heard", "reason"),
    [
        (Heard("So I said " + "thank you, " * 9, "en", -1, 20, 0), "looping_text"),
        (Heard("Subtitles by the community", "en", -12, 10, 0.9), "no_speech"),
        (Heard("...", "en", -1, 10, 0), "no_speech"),
    ],
)
def test_loops_and_words_made_up_are_dropped_unless_the_row_has_its_own(site, models, heard, reason):
    models.says = heard
    annotated(site, bare=[ANN], told=[BOB]).put("talks/told.txt", b"Ember.")
    uids = site.build()["datasets"]["music"]["bundles"]["talks"]["uids"]
    assert uids["dropped"] == {reason: 1}
    assert rows_of(site, "text", "asr_text", "char_error_rate") == [("Ember.", "", 1)]
    assert len(models.take("quality")) == 1


def test_no_words_are_asked_for_where_nobody_speaks(site, models):
    annotated(site, [TRANSCRIPT], tune=["music"], show=[ANN]).build()
    assert (site.uids(), len(models.take())) == (["show"], 1)


def test_a_given_language_is_not_detected_and_an_unknown_one_is_refused(site, models):
    annotated(site, [TRANSCRIPT | {"language": "German"}], show=[ANN]).build()
    assert rows_of(site, "lang") == [("de",)]
    annotated(site, [TRANSCRIPT | {"language": "fr"}])
    assert "does not know the language 'fr'" in site.run("build", "-j", 1, code=2).err


def test_fields_of_steps_filter_rows_and_the_cards_say_whose_they_are(site):
    annotated(site, show=SHOW).settings["datasets"]["music"] |= {
        "where": {"mos": {"min": 3}, "lang": "en"},
        "export": "out",
        "export_format": "parquet",
    }
    site.build()
    assert rows_of(site, "mos") == [(3.9,)]
    site.run("report", "music")
    (card,) = (path.read_text() for path in site.folder.glob("store/datasets/music/reports/*.html"))
    assert "Model-labelled by DNSMOS P.835, where no record gives them: mos, mos_background, mos_signal." in card
    readme = site.exported()["README.md"].decode()
    assert "| talks | end_s, speaker, start_s | Resemblyzer |" in readme
    assert "| talks | asr_confidence, lang, text | whisper at " in readme


def by_speaker(site, **options):
    site.settings["datasets"]["music"] = {
        "bundles": ["talks"],
        "fractions": {"tr": 0.5, "val": 0.5},
        "split_by": "speaker",
        **options,
    }
    built = site.build()["datasets"]["music"]
    first_words = [{text.split()[0] for (text,) in rows_of(site, "text", split=name)} for name in ("tr", "val")]
    return first_words, built["bundles"]["talks"]["segments"]["dropped"].get("leakage", 0)


def test_no_training_row_has_a_voice_that_is_held_out_under_another_label(site):
    shows = {"a": [ANN, 2, BOB], "b": [BOB, 2.1, ANN], "c": [ANN, 2.2, CY], "d": [BOB, 2.3, ANN]}
    site.settings["seed"] = 0
    (training, held_out), dropped = by_speaker(annotated(site, **shows))
    assert training and held_out and dropped
    assert not training & held_out
    drops = [drop for uid in shows for drop in site.explain(uid)["drops"] if drop["reason"] == "leakage"]
    assert len(drops) == dropped
    assert "raise `voice_likeness`" in str(site.build()["datasets"])
    assert all("has the voice of" in drop["detail"] and "in val (likeness" in drop["detail"] for drop in drops)


def test_voices_are_compared_only_when_the_split_is_by_speaker(site):
    annotated(site, **{uid: [ANN, 1 + number / 10] for number, uid in enumerate("abcdef")})
    assert by_speaker(site, split_by="uid") == ([{"apple"}, {"apple"}], 0)


def test_speakers_whom_the_records_name_are_taken_to_be_different_people(site):
    shows = {uid: [ANN, 1 + number / 10] for number, uid in enumerate("abcdef")}
    annotated(site, **shows, g=[BOB], h=[CY]).put("m.jsonl", jsonl({"id": uid, "speaker": uid} for uid in "abcdefgh"))
    site.settings["bundles"]["talks"]["manifest"] = "m.jsonl"
    (training, held_out), dropped = by_speaker(site)
    assert "apple" in training & held_out
    assert not dropped


def test_a_higher_likeness_keeps_voices_that_are_only_similar(site, models, monkeypatch):
    def alike(signals, device):
        return [
            (each + 0.2) / np.linalg.norm(each + 0.2, axis=1, keepdims=True) for each in models.embed(signals, device)
        ]

    monkeypatch.setattr("prep_assets.speech.voices.embed", alike)
    annotated(site, a=[ANN], b=[BOB], c=[CY], d=[ANN, 1])
    (training, held_out), _ = by_speaker(site, voice_likeness=0.99)
    assert training and held_out and not training & held_out
    site.settings["datasets"]["music"]["voice_likeness"] = 0.8
    assert "The split 'tr' is empty" in site.run("build", code=1).err


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        (["utterance"], "line 10: bundles.talks.annotate.0: there is no step 'utterance'. Did you mean 'utterances'?"),
        ([{"use": "utterances", "max": 3}], "`utterances` has no option 'max'. Did you mean 'max_s'?"),
        ([{"use": "utterances", "min_s": 40}], "`min_s` is 40, and should be less than `max_s`, 30"),
        ([{"use": "utterances", "max_s": 900}], "must be under a row's length"),
        ([{"use": "utterances", "max_s": "long"}], "annotate.0.max_s: it should be a valid number"),
        ([{"utterances": {"min_s": 2}}], "a mapping such as {use: transcript"),
        (["quality", "Quality"], "`quality` is listed 2 times"),
        ([TRANSCRIPT | {"language": "Klingonese"}], "'Klingonese' is no language"),
        ([TRANSCRIPT | {"model": "no such"}], "'no such' is not a folder in"),
        ([TRANSCRIPT | {"model": "talks"}], "has no config.json"),
        ([TRANSCRIPT | {"model": "other"}], "other is no Whisper"),
    ],
)
def test_wrong_steps_are_refused_with_their_cause(site, steps, said):
    site.put("other/config.json", b'{"model_type": "wav2vec2"}')
    result = annotated(site, steps, show=[ANN]).run("build", code=None)
    assert result.code
    assert said in " ".join(result.err.split())


def test_other_weights_than_the_lock_file_names_are_refused(site):
    annotated(site, ["quality"], show=[ANN]).build()
    lock = site.folder / "codecs.lock"
    (key,) = json.loads(lock.read_text())
    lock.write_text(json.dumps({key: "0" * 40}))
    assert "Install the version of speechmos that the project began with" in site.run("build", code=None).err


def test_without_the_extra_the_error_says_what_to_install(site, monkeypatch):
    monkeypatch.setattr("prep_assets.models.weights.find_spec", lambda name: None)
    assert "pip install '.[speech]'" in annotated(site, [TRANSCRIPT], show=[ANN]).run("build", code=None).err


def test_init_suggests_the_steps_and_writes_them(tmp_path):
    site = Site(tmp_path)
    site.put("raw/show.wav", talk(*SHOW))
    assert "`init --annotate`" in run("init", tmp_path / "raw", "-c", site.config).out
    assert "annotate:" not in site.config.read_text()

    site.config.unlink()
    assert "`init --annotate`" not in run("init", tmp_path / "raw", "--annotate", "-c", site.config).out
    assert list(Project.load(site.config).bundles["raw"].annotate) == [
        "utterances",
        "speakers",
        "transcript",
        "quality",
    ]

    site.config.unlink()
    site.put("raw/show.txt", b"Words.")
    assert "--annotate" not in run("init", tmp_path / "raw", "-c", site.config).out
    (tmp_path / "empty").mkdir()
    assert "none were found" in run("init", tmp_path / "empty", "--annotate", "-c", tmp_path / "b.yaml", code=2).err


@pytest.mark.parametrize(("name", "stops"), [("truth.jsonl", False), ("metadata.jsonl", True), ("test.jsonl", True)])
def test_above_raw_recordings_only_a_corpuss_own_table_stops_the_build(tmp_path, name, stops):
    site = Site(tmp_path)
    site.put("talks/audio/show.wav", talk(*SHOW))
    site.put(f"talks/{name}", jsonl([{"id": "show", "text": "Words."}]))
    assert "lies outside the bundle" in run("init", tmp_path / "talks/audio", "-c", tmp_path / "plain/prep.yaml").out

    said = run("init", tmp_path / "talks/audio", "--annotate", "-c", site.config).out
    assert ("lies outside the bundle" in said) == stops
    bundle = {"kind": "audio", "path": "talks/audio", "annotate": ["utterances"]}
    talks(site, "", **bundle).build(code=int(stops))

"""Takedowns of what steps have labelled: no word or voice of it stays, and no other row is heard again."""

import pytest

from prep_assets.annotate.labels import labels_in
from prep_assets.annotate.results import load_answers
from prep_assets.speech.turns import unit
from prep_assets.store import Store
from prep_assets_tests.support.encoding import results
from prep_assets_tests.support.maintenance import holding
from prep_assets_tests.support.site import jsonl
from prep_assets_tests.support.speech import ALL_STEPS, TRANSCRIPT, annotated, own, ran, rows_of, talk

ANN, BOB = "ann: apple birch cedar delta", "bob: ebony fjord grape heron"
SHOW = [ANN, 2, BOB, 2, "ann: igloo jelly koala lemon", 2, "bob: mango newt otter pearl"]
STEPS = [*ALL_STEPS, own("Peak", field="echo", reads="text")]


@pytest.fixture
def alike(models, monkeypatch):
    """Make all voices pass for one, unless `likeness` is raised."""
    monkeypatch.setattr(
        "prep_assets.speech.voices.embed", lambda *given: [unit(each + 0.08) for each in models.embed(*given)]
    )


def voices(site):
    paths = [f"encoded/{entry.name}" for entry in (site.store / "encoded").files(recursive=True)]
    answers = (each for path in paths for each in load_answers(Store(site.store), path).answers.values())
    return {label.speaker: label.voice.encode() for each in answers for label in labels_in(each) if label.voice}


@pytest.mark.parametrize("is_stale", [False, True], ids=["rebuilt at once", "while other work is due"])
@pytest.mark.parametrize(
    ("subject", "gone", "kept"),
    [
        (["show#t=4.5,5"], [b"ebony"], ["show/1", "show/1", "show/5"]),
        (["--where", "speaker=show/1"], [b"apple", b"igloo"], ["show/5", "show/5"]),
    ],
    ids=["a stretch", "a speaker"],
)
def test_a_purge_leaves_no_word_of_what_went(any_site, models, subject, gone, kept, is_stale):
    site = annotated(any_site, STEPS, show=SHOW)
    site.build()
    site.settings["bundles"]["talks"]["annotate"][2] = TRANSCRIPT | {"language": "de"}  # The first results stay behind.
    site.build()
    gone = [*gone, voices(site)[1]] if "--where" in subject else gone
    assert all(holding(site, [each]) for each in gone)
    if is_stale:
        site.settings["bundles"]["talks"]["parts"] = 7

    models.take()
    site.run("takedown", *subject, "--purge", "--yes", "-j", 1)
    assert holding(site, gone) == []
    assert [speaker for (speaker,) in rows_of(site, "speaker")] == kept
    site.run("verify", "--deep")
    assert ran(site, "--force").keys() <= {"codec"}
    assert models.take() == []

    site.settings["bundles"]["talks"]["annotate"][:3] = [
        {"use": "utterances", "min_s": 1.1},
        {"use": "speakers", "likeness": 0.8},
        TRANSCRIPT | {"language": "en"},
    ]
    site.build()
    assert len(models.take()) == len(kept), "what was taken down was heard again"
    assert [speaker for (speaker,) in rows_of(site, "speaker")] == kept
    assert holding(site, gone) == []


def test_the_gaps_of_a_recording_keep_their_details_when_a_stretch_goes(site, models):
    def gaps():
        return [drop["detail"] for drop in site.explain("show")["drops"] if drop["reason"] == "no_speech"]

    annotated(site, ALL_STEPS, show=SHOW).build()
    before = gaps()
    site.run("takedown", "show#t=4.5,5", "--purge", "--yes", "-j", 1)
    assert before and gaps() == before


def test_the_fields_of_a_users_cuts_are_erased_too(site):
    annotated(site, [own("Every", seconds=8, text="secret words")], show=SHOW, other=[ANN, 7]).build()
    site.run("takedown", "other", "show#t=1,2", "--purge", "--yes", "-j", 1)
    assert [name for name in holding(site, [b"secret"]) if "/releases/" not in name] == [], "only settings may"


def test_a_speaker_who_lands_after_the_takedown_leaves_no_words(site, models):
    annotated(site, STEPS, show=[ANN]).settings["bundles"]["talks"]["manifest"] = "m.jsonl"
    site.put("m.jsonl", jsonl([{"id": "show", "speaker": "Ann"}]))
    site.build()
    site.run("takedown", "--where", "speaker=Bob", "--purge", "--yes", "-j", 1, code=None)
    site.put("talks/new.wav", talk(*SHOW[2:5]))
    lines = [{"id": "new", "offset": at, "duration": 2, "speaker": name} for at, name in ((0, "Bob"), (4, "Ann"))]
    site.put("m.jsonl", jsonl([{"id": "show", "speaker": "Ann"}, *lines]))
    site.build()
    assert [text.split()[0] for (text,) in rows_of(site, "text")] == ["igloo", "apple"]
    assert holding(site, [b"ebony"]) == []


def test_a_bundle_that_the_takedown_spares_keeps_its_words(site, models):
    annotated(site, show=SHOW).put("spared/show.wav", talk(*SHOW))
    site.settings["bundles"]["spared"] = site.settings["bundles"]["talks"] | {"path": "spared"}
    site.settings["datasets"]["others"] = {"bundles": ["spared"]}
    site.build()
    site.run("takedown", "show#t=4.5,5", "--bundle", "talks", "--purge", "--yes", "-j", 1)
    site.build("others", "--force")
    rows = site.open("others")
    assert [rows.meta(row)["text"].split()[0] for row in range(len(rows))] == ["apple", "ebony", "igloo", "mango"]
    site.build()
    assert len(site.open()) == 3


def test_a_speakers_label_passes_to_nobody_else_when_other_options_find_more_rows(site, models):
    show = ["cy: igloo jelly koala", 2, ANN, 2, f"{BOB} mango", 2, ANN, 2, "bob: newt otter pearl"]
    annotated(site, [{"use": "utterances", "min_s": 2.1}, *ALL_STEPS[1:]], show=show).build()
    site.run("takedown", "--where", f"speaker={rows_of(site)[1]['speaker']}", "--purge", "--yes", "-j", 1)
    annotated(site).build()
    assert [text.split()[0] for (text,) in rows_of(site, "text")] == ["igloo", "apple", "apple"]
    assert holding(site, [b"ebony", b"otter"]) == []


@pytest.mark.parametrize("is_stale", [False, True])
def test_a_cue_that_outlasts_the_sound_loses_what_was_heard_in_it(site, models, is_stale):
    cues = "1\n00:00:00,000 --> 00:00:02,000\nOne.\n\n2\n00:00:04,000 --> 00:00:06,400\nTwo.\n"
    annotated(site, show=SHOW[:3]).put("talks/show.srt", cues.encode())
    site.build()
    assert holding(site, [b"ebony"])
    site.settings["bundles"]["talks"]["parts"] = 7 if is_stale else 1
    site.run("takedown", "show#t=4.5,5", "--purge", "--yes", "-j", 1)
    assert holding(site, [b"ebony"]) == []


@pytest.mark.parametrize("is_stale", [False, True])
def test_a_speakers_voice_goes_also_from_a_stretch_that_was_no_row(site, models, is_stale):
    annotated(site, show=[f"{ANN} igloo", 2, f"{BOB} mango", 2, "bob: newt otter pearl"])
    site.settings["bundles"]["talks"]["min_seconds"] = 2.5
    site.build()
    bob = rows_of(site)[1]["speaker"]
    voice = voices(site)[int(bob.rpartition("/")[2])]
    site.settings["bundles"]["talks"]["parts"] = 7 if is_stale else 1
    site.run("takedown", "--where", f"speaker={bob}", "--purge", "--yes", "-j", 1)
    assert holding(site, [voice]) == []
    site.build()
    assert (len(site.open()), holding(site, [voice])) == (1, [])


def test_what_went_is_not_transcribed_again(site, models):
    annotated(site, ["utterances", TRANSCRIPT], show=SHOW).build()
    site.run("takedown", "show#t=4.5,5", "--purge", "--yes", "-j", 1)
    models.take()
    annotated(site, ["utterances", TRANSCRIPT | {"language": "de"}]).build()
    assert len(models.take()) == 3


def test_a_build_that_fails_has_stored_no_voice_of_what_went(site, models, monkeypatch):
    annotated(site, ["utterances", "speakers"], show=SHOW).build()
    bob = voices(site)[5]
    site.run("takedown", "--where", "speaker=show/5", "--purge", "--yes", "-j", 1)
    monkeypatch.setenv("STEP_FAULT", "0")
    annotated(site, ["utterances", {"use": "speakers", "likeness": 0.8}, own("Peak")]).build(code=1)
    assert holding(site, [bob]) == []

    batches = iter([models.embed] * 3)
    monkeypatch.setattr("prep_assets.annotate.work._CPU_BATCH_S", 1)
    monkeypatch.setattr("prep_assets.speech.voices.embed", lambda *given: next(batches, None)(*given))
    annotated(site, ["utterances", {"use": "speakers", "likeness": 0.7}]).build(code=1)
    (checkpoint,) = (each for each in results(site) if each.name.endswith(f".{'0' * 32}.bin"))
    assert checkpoint.read().count(b'"times"') == 2, "of the three rows that were heard, one was Bob's"


def test_of_a_whole_recording_not_even_the_bounds_stay(site, models):
    annotated(site, STEPS, show=SHOW, other=[ANN]).build()
    site.run("takedown", "show", "--purge", "--yes", "-j", 1)
    assert len({each.name.partition(".")[0] for each in results(site)}) == 1


def listed(site, *lines):
    annotated(site, [TRANSCRIPT], show=SHOW).settings["bundles"]["talks"]["manifest"] = "m.jsonl"
    site.put("m.jsonl", jsonl({"id": "show", "offset": start, "duration": length} for start, length in lines))
    site.build()


def test_a_row_that_stays_keeps_its_words_though_it_overlaps_one_that_went(site, models):
    listed(site, (0, 5), (4, 2), (8, 2))
    site.run("takedown", "show#t=1,2", "--yes", "-j", 1)
    models.take()
    site.build("--force")
    assert [text.split()[0] for (text,) in rows_of(site, "text")] == ["ebony", "igloo"]
    assert models.take() == []


def test_no_row_is_published_without_the_words_that_a_takedown_grazed(site, models):
    listed(site, (0, 2.019), (2.1, 4), (8, 2))
    site.run("takedown", "show#t=1.96,5", "--purge", "--yes", "-j", 1)
    site.build("--force")
    assert all(text for (text,) in rows_of(site, "text"))


@pytest.mark.parametrize("change", ["other options", "a rename"])
def test_more_speech_of_a_voice_that_went_stays_out_under_another_label(site, models, change):
    show = [f"{ANN} igloo", 2, f"{BOB} mango newt igloo jelly koala lemon", 2, "bob: newt otter pearl"]
    annotated(site, [{"use": "utterances", "min_s": 2.1}, *ALL_STEPS[1:]], show=show).build()
    site.run("takedown", "--where", f"speaker={rows_of(site)[1]['speaker']}", "--purge", "--yes", "-j", 1)
    if change == "a rename":
        (site.folder / "talks/show.wav").rename(site.folder / "talks/new.wav")
    annotated(site, [{"use": "utterances", "max_s": 4 if change == "other options" else 30}, *ALL_STEPS[1:]])
    for arguments in ([], ["--force"]):
        site.build(*arguments)
        assert [text.split()[0] for (text,) in rows_of(site, "text")] == ["apple"]
        assert holding(site, [b"otter"]) == []


@pytest.mark.parametrize("subject", [["show#t=1,2"], ["--where", "speaker=show/1", "--where", "start_s=0"]])
def test_taking_down_most_of_a_voice_by_more_than_its_label_leaves_the_rest(site, models, subject):
    annotated(site, show=[f"{BOB} mango newt", 2, BOB]).build()
    site.run("takedown", *subject, "-j", 1)
    site.build("--force")
    assert len(site.open()) == 1


@pytest.mark.parametrize("correction", ["likeness", "overlay"])
def test_a_takedown_by_label_spares_a_row_whose_label_was_corrected(site, alike, correction):
    annotated(site, show=[ANN, 2, f"{BOB} mango"], other=[ANN, 3]).build()
    ann, bob = (row for row in rows_of(site) if row["id"] == "show")
    assert ann["speaker"] == bob["speaker"]
    if correction == "likeness":
        annotated(site, ["utterances", {"use": "speakers", "likeness": 0.99}, TRANSCRIPT])
    else:
        site.put("fix.jsonl", jsonl([{"id": f"show#t={ann['start_s']},{ann['end_s']}", "speaker": "Ann"}]))
        site.settings["bundles"]["talks"]["overlays"] = ["fix.jsonl"]
    site.build()

    for arguments in ([], ["--purge", "--yes"]):
        site.run("takedown", "--where", f"speaker={bob['speaker']}", *arguments, "-j", 1)
        site.build("--force")
        assert sorted(rows_of(site, "id", "text")) == [("other", ANN[5:]), ("show", ANN[5:])]
    assert holding(site, [b"ebony"]) == []


def test_a_voice_that_is_mostly_another_persons_stays_when_a_lower_likeness_joins_them(site, alike):
    strict = ["utterances", {"use": "speakers", "likeness": 0.99}, TRANSCRIPT]
    annotated(site, strict, show=[f"{ANN} igloo jelly", 2, BOB]).build()
    site.run("takedown", "--where", "speaker=show/5", "-j", 1)
    annotated(site, ["utterances", {"use": "speakers", "likeness": 0.3}, TRANSCRIPT]).build()
    assert rows_of(site, "speaker") == [("show/1",)]

"""How `explain`, `listen`, `drops`, `diff` and the card take names, and show stretches and speakers."""

import html
import re
import unicodedata

import pytest
import soundfile

from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.recordings import RATE, samples, talks
from prep_assets_tests.support.site import jsonl

MORNING, RAINING, NOON = "show/ep#t=0.4,2.4", "show/ep#t=3.2,5.2", "show/ep#t=6,8"


def turn(offset, speaker="anna", file="show/ep.wav", **fields):
    return {"audio_filepath": file, "offset": offset, "duration": 2, "speaker": speaker, "text": "Hello.", **fields}


def describe(site, *records):
    site.put("m.jsonl", jsonl(records))
    site.build()


@pytest.fixture
def show(site):
    return talks(site, {"show/ep.wav": 9}, manifest="m.jsonl", task="speech")


@pytest.fixture
def episode(show):
    describe(show, turn(0.4), turn(3.2, "ben", id="ben-001"), turn(6))
    return show


def names(entries):
    return [entry["stretch"] for entry in entries]


def error_of(site, name, code=1):
    return site.run("explain", "music", name, code=code).err


def test_every_spelling_of_a_recording_means_its_uid(site):
    composed, apart = (unicodedata.normalize(form, "live/café") for form in ("NFC", "NFD"))
    talks(site, {f"{apart}.wav": 2, "studio/take.wav": 2, "broken/x.wav": b"RIFF"}).build()
    spellings = (apart, composed, f"{composed}.wav", f"rec/{apart}.wav", "D:\\rec\\live\\café.wav", "café")
    assert {site.explain(name)["uid"] for name in spellings} == {apart}
    assert site.explain("/mnt/rec/broken/x.wav")["drops"][0]["uid"] == "broken/x"
    assert "No part" in error_of(site, "rec/studio/café.wav")


def test_two_candidates_are_an_error_that_lists_them(site):
    talks(site, {"live/take.wav": 2, "studio/take.wav": 2}).build()
    assert "may mean live/take, studio/take" in error_of(site, "take.wav", code=2)
    assert "may mean" in site.run("listen", "music", "take", "-o", site.folder / "x.wav", code=2).err


def test_a_stretch_is_named_by_its_times_to_within_a_frame_or_by_its_id(episode):
    assert names(episode.explain("show/ep")["rows"]) == [MORNING, RAINING, NOON]
    for name in (RAINING, "rec\\show\\ep.wav#t=3.22,5.17", "ep#t=3.2", "ben-001"):
        found = episode.explain(name)
        assert (found["uid"], found["stretch"], names(found["rows"])) == ("show/ep", RAINING, [RAINING])
    assert episode.run("explain", "music", "ben-001").out.startswith(f"{RAINING} in release 1")
    assert NOON in episode.run("explain", "music", "ep").out
    assert f"Its rows are {MORNING}, {RAINING}, {NOON}." in error_of(episode, "ep#t=3.3,5.2")


def test_a_stretch_that_is_as_near_to_two_rows_is_an_error(show):
    describe(show, turn(3.2), turn(3.2, duration=3))
    assert f"may mean {RAINING}, show/ep#t=3.2,6.2" in error_of(show, "ep#t=3.2", code=2)


def test_listen_plays_one_stretch(episode):
    file = episode.folder / "heard.wav"
    assert names(episode.run("listen", "music", "ep", "-o", file, "--json").json["rows"]) == [MORNING, RAINING, NOON]
    everything, _ = soundfile.read(file)
    assert f"holds 2 s of {RAINING}" in episode.run("listen", "music", "ben-001", "-o", file).out
    assert soundfile.read(file)[0].tolist() == everything[2 * RATE : 4 * RATE].tolist()


def test_a_dropped_stretch_is_named_whichever_stage_dropped_it(show):
    show.settings["datasets"]["music"]["where"] = {"speaker": "anna"}
    describe(show, turn(0.4), turn(3.2, "ben"), turn(6, duration=0.4, text=None))
    brief = "show/ep#t=6,6.4"
    for name, reason, listing in ((RAINING, "filtered", ["--dataset", "music"]), (brief, "too_short", ["talks"])):
        found = show.explain(name)
        assert (found["rows"], [drop["reason"] for drop in found["drops"]]) == ([], [reason])
        assert show.run("drops", *listing, "--json").json == found["drops"]
        assert f"\t{name}\t" in show.run("drops", *listing).out
        assert reason in show.run("listen", "music", name, "-o", show.folder / "x.wav", code=1).err


def test_a_stretch_of_a_recording_that_went_whole_shows_why(episode):
    episode.run("takedown", "show/ep")
    assert {drop["reason"] for drop in episode.explain(RAINING)["drops"]} == {"taken_down"}


def test_each_stretch_has_its_own_scores(show):
    show.settings["bundles"]["talks"]["scores"] = ["mos.csv"]
    show.put("mos.csv", f'id,mos\nshow/ep,3\n"{RAINING}",1.5\n'.encode())
    describe(show, turn(0.4), turn(3.2))
    assert {each["stretch"]: each["value"] for each in show.explain("ep")["scores"]} == {MORNING: 3, RAINING: 1.5}


def changed(site, a=1, b=2):
    return {each["stretch"]: each["fields"] for each in site.run("diff", a, b, "--json").json["changed_stretches"]}


def test_diff_gives_each_stretch_a_line_and_names_its_fields(show):
    describe(show, turn(0.4), turn(3.2), turn(6))
    describe(show, turn(3.2, "ben", text="Goodbye."), turn(6), turn(7))
    told = show.run("diff", 1, 2, "--json").json
    assert told["removed_stretches"] == [{"bundle": "talks", "uid": "show/ep", "stretch": MORNING}]
    assert names(told["added_stretches"]) == ["show/ep#t=7,9"]
    assert changed(show) == {RAINING: ["speaker", "text"]}
    assert [each["uid"] for each in told["changed"]] == ["show/ep"]
    printed = show.run("diff", 1, 2).out
    assert f"Stretches changed: 1\n  {RAINING} (speaker, text)\n" in printed
    assert f"Stretches removed: 1\n  {MORNING}\n" in printed


def test_diff_names_tokens_only_where_the_sound_changed(episode):
    edited = samples("show/ep.wav", 9)
    edited[4 * RATE : 5 * RATE] //= 8
    episode.put("rec/show/ep.wav", sound(edited, RATE))
    episode.build()
    assert [name for name, fields in changed(episode).items() if "tokens" in fields] == [RAINING]


def test_diff_sees_two_stretches_trade_scores(show):
    show.settings["bundles"]["talks"]["scores"] = ["mos.csv"]
    for first, second in ((1, 2), (2, 1)):
        show.put("mos.csv", f'id,mos\n"{MORNING}",{first}\n"{RAINING}",{second}\n'.encode())
        describe(show, turn(0.4), turn(3.2))
    assert changed(show) == {MORNING: ["mos"], RAINING: ["mos"]}
    assert show.run("diff", 1, 2, "--json").json["changed"][0]["what"] == ["scores"]


def card_of(site):
    site.run("report", "--out", site.folder / "card.html")
    return (site.folder / "card.html").read_text()


def words(page, after, before):
    markup = page.partition(after)[2].partition(before)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def test_the_card_gives_hours_by_speaker_and_names_stretches(show):
    describe(show, turn(0.4), turn(3.2, "<b>ben</b>"), turn(6), turn(7, None))
    page = card_of(show)
    assert words(page, "By speaker", "</section>") == "hours rows anna 0.0011 2 <b>ben</b> 0.0006 1 (none) 0.0006 1"
    assert "<b>ben" not in page and f"<h3>{RAINING} " in page


def test_the_card_shows_the_speakers_of_tokens_that_keep_them_and_only_the_first_twenty(site):
    site.tokens(parts=1, tracks=30, keep_fields=["speaker"])
    site.describe({f"songs-0-{n}": {"speaker": n} for n in range(30)})
    site.build()
    assert "(10 others)" in words(card_of(site), "By speaker", "</section>")


def test_a_stretch_that_leaks_is_named(show):
    splits = {name: {"bundle": "talks", "where": {"speaker": who}} for name, who in (("tr", "anna"), ("val", "ben"))}
    show.settings["datasets"]["music"] = {"splits": splits, "leakage": "report"}
    describe(show, turn(0.4), turn(3.2), turn(4.4, "ben"))
    assert RAINING in names(show.explain("ep")["leaks"]) and names(show.explain(RAINING)["leaks"]) == [RAINING]
    assert RAINING in names(show.explain("ep#t=4.4,6.4")["leaks_into"])
    assert RAINING in words(card_of(show), "First leaks", "</table>")

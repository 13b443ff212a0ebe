"""The funnel and its drops, a recording's timeline and copies, and what differs between releases."""

from itertools import pairwise

import numpy as np
import pytest

from prep_assets.codecs.demo import DemoCodec
from prep_assets_tests.support.browse import TURNS, episodes
from prep_assets_tests.support.maintenance import furnish
from prep_assets_tests.support.recordings import clip, talks, tokens_of
from prep_assets_tests.support.similar import reupload, song, songs
from prep_assets_tests.support.speech import StandIns, annotated, samples_of

KESTREL = "ep1#t=6,8"


def assert_sounds_like(heard, tokens):
    np.testing.assert_allclose(heard, DemoCodec().decode(tokens), atol=1e-4)


@pytest.fixture
def podcast(site, monkeypatch):
    StandIns(monkeypatch)
    annotated(site, ep=["ann: apple birch cedar", "music", "bob: delta ebony fjord grape", 2, "ann: heron igloo"])
    site.settings["datasets"]["music"]["where"] = {"mos": {"min": 1.6}}
    site.build()
    return site


def test_each_bar_of_the_funnel_leads_to_as_many_drops(podcast, client):
    podcast.put("talks/broken.wav", b"RIFF")
    podcast.settings["datasets"]["music"]["max_invalid_fraction"] = 1
    podcast.build()
    (bundle,) = client.ask("funnel")["bundles"]
    stages = {
        each["stage"]: (each["seen"], {r["reason"]: r["count"] for r in each["reasons"]}) for each in bundle["stages"]
    }
    assert stages == {
        "uids": (2, {"unreadable": 1}),
        "cutting": (5, {"no_speech": 2}),
        "curation": (3, {"filtered": 1}),
    }
    assert bundle["kept"]["rows"] == 2
    for stage, (_, reasons) in stages.items():
        for reason, count in reasons.items():
            assert len(client.names("drops", bundle="talks", stage=stage, reason=reason)) == count
    assert client.names("drops", q="BROKEN") == client.names("drops", q="unreadable") == ["broken"]
    assert client.names("drops", bundle="other") == []
    broken = client.item("broken", "drops")
    assert not broken["is_stored"] and "does not hold the sound" in client.error("sound", 404, row=broken["key"])


def test_a_filtered_row_is_read_and_heard(show):
    drop = show.item(KESTREL, "drops", q=KESTREL)
    assert (drop["detail"], drop["speaker"], drop["text"]) == ("mos is 1.5; wanted at least 2", *TURNS[2][2:4])
    assert dict(show.ask("row", row=drop["key"])["fields"])["mos"] == "1.5"
    assert_sounds_like(show.ask("sound", row=drop["key"]), tokens_of("ep1.wav", 9)[150:200])


def test_what_was_taken_for_no_speech_is_heard_from_the_cached_tokens(podcast, client):
    music, _ = client.ask("drops", reason="no_speech")["items"]
    assert music["is_stored"] and 1.5 <= music["start"] < music["end"] <= 4.5
    whole = DemoCodec().encode(
        samples_of("ann: apple birch cedar", "music", "bob: delta ebony fjord grape")[: 640 * 150]
    )
    heard, expected = client.ask("sound", row=music["key"]), DemoCodec().decode(whole[round(music["start"] * 25) :])
    assert len(heard) / DemoCodec.sample_rate == pytest.approx(music["duration"], abs=0.05)
    assert heard.std() == pytest.approx(expected[: len(heard)].std(), rel=0.05)


def test_a_recording_that_gave_no_row_is_heard_as_its_own_release_had_it(site, client):
    talks(site, {"long.wav": 4, "long.txt": "Too long.", "a.wav": 2}, layout={"row_frames": 60}, parts=1).build()
    key = client.item("long", "drops", stage="uids")["key"]
    assert_sounds_like(client.ask("sound", row=key), tokens_of("long.wav", 4))
    talks(site, {"long.wav": 5}, layout={"row_frames": 60}, parts=1).build()
    assert_sounds_like(client.ask("sound", row=key, release=2), tokens_of("long.wav", 5))
    assert_sounds_like(client.ask("sound", row=key, release=1), tokens_of("long.wav", 4))
    site.run("gc", "--keep", 2, "--yes")
    assert "does not hold the sound" in client.error("sound", 404, row=key, release=1)


def test_a_stretch_that_has_no_frames_says_so(site, client):
    episodes(site)
    site.put(
        "m.jsonl", (site.root / "m.jsonl").read() + b'{"audio_filepath": "ep2", "offset": 5.99, "duration": 0.005}\n'
    )
    site.build()
    (drop,) = client.ask("drops", stage="cutting")["items"]
    assert "has no sound" in client.error("sound", 404, row=drop["key"])


def test_a_second_file_of_one_uid_is_not_played_as_the_first(site, client):
    talks(site, {"a.wav": 2, "a.flac": clip("other", format="FLAC")}).build()
    drop = client.item("a", "drops", reason="duplicate")
    assert not drop["is_stored"]
    client.error("sound", 404, row=drop["key"])


def test_a_dropped_line_is_shown_and_a_dropped_voice_heard_whole(site, client, tmp_path_factory):
    furnish(site, "speakers", tmp_path_factory.getbasetemp())
    site.put("lines/a.en", b"Twice.\nOnce.\nTwice.\n")
    site.settings["bundles"]["lines"] = {"kind": "text", "path": "lines/*.en"}
    site.settings["datasets"] = {"music": {"bundles": ["voices"]}, "lines": {"bundles": ["lines"]}}
    site.build()
    assert [each["text"] for each in client.ask("drops", dataset="lines")["items"]] == ["Twice."]
    assert [each["text"] for each in client.ask("rows", dataset="lines", q="once")["items"]] == ["Once."]
    drop = client.ask("drops")["items"][0]
    assert len(client.ask("sound", row=drop["key"])) == pytest.approx(16000 * drop["duration"], abs=1)
    chunks = client.ask("recording", bundle="voices", uid="id001-interview-00002")["items"]
    assert [(each["start"], each["end"]) for each in chunks] == [(0, 3), (3, 6)]


def test_a_recording_has_its_kept_and_dropped_stretches_in_order(podcast, client):
    items = client.ask("recording", bundle="talks", uid="ep")["items"]
    assert [(item.get("reason"), item["text"]) for item in items] == [
        (None, "apple birch cedar"),
        ("no_speech", None),
        (None, "delta ebony fjord grape"),
        ("no_speech", None),
        ("filtered", "heron igloo"),
    ]
    assert items[0]["speaker"] == items[4]["speaker"] != items[2]["speaker"]
    assert all(before["end"] == pytest.approx(after["start"], abs=0.05) for before, after in pairwise(items))


@pytest.mark.parametrize("dedupe", [[], ["similar"]])
def test_near_copies_are_found_whatever_the_settings(site, client, dedupe):
    parts = {"tune": song("tune"), "tuner": song("tuner")}, {"upload": reupload(song("tune"), 50)}
    songs(site, *parts, dedupe=dedupe).build()
    (copy,) = client.ask("copies", bundle="songs", uid="tune")["items"]
    assert (copy["uid"], copy["offset"], copy.get("reason")) == ("upload", 2, "duplicate" if dedupe else None)
    assert [each["offset"] for each in client.ask("copies", bundle="songs", uid="upload")["items"]] == [-2]
    assert client.ask("copies", bundle="songs", uid="tuner")["items"] == []


def test_two_releases_are_compared_down_to_a_row_s_fields(site, show):
    turns = [
        TURNS[0],
        ("ep1", 3.2, "bea", "Is it snowing?", 3.5),
        ("ep1", 6.0, *TURNS[2][2:4], 2),
        ("ep3", 0, "dora", "Hi.", 5),
    ]
    site.put("rec/ep3.wav", clip("ep3", 3))
    site.settings["datasets"]["music"]["max_hours"] = 5
    episodes(site, [*turns, *((*turn[:4], 1) for turn in TURNS[3:])])
    found = {status: show.ask("diff", since=1, status=status) for status in ("added", "removed", "changed")}
    assert {status: [each["uid"] for each in own["items"]] for status, own in found.items()} == {
        "added": ["ep3"],
        "removed": ["ep2"],
        "changed": ["ep1"],
    }
    assert found["added"]["settings"] == [["dataset.max_hours", None, "5.0"]]
    changed, added = show.ask("changes", since=1, bundle="talks", uid="ep1")["rows"]
    assert sorted(changed["fields"]) == [["speaker", "ben", "bea"], ["text", "Is it raining?", "Is it snowing?"]]
    assert (added["name"], added["status"], added["reason"]) == (KESTREL, "added", "filtered")
    assert {row["reason"] for row in show.ask("changes", since=1, bundle="talks", uid="ep2")["rows"]} == {"filtered"}
    assert show.ask("diff", since=2, release=1, status="added")["items"][0]["uid"] == "ep2"

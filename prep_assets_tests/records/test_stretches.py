"""Utterances and speakers, from a manifest line to its row."""

import json
import os
import unicodedata

import numpy as np
import pyarrow.parquet as pq
import pytest

from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.maintenance import unpacked
from prep_assets_tests.support.recordings import RATE, clip, metas, samples, talks, tar
from prep_assets_tests.support.site import Site, jsonl, track
from prep_assets_tests.support.tts import codes, corpus, put_clip

TURNS = [(0.4, "anna", "Good morning."), (3.2, "ben", "Is it raining?"), (6.0, "anna", "Not since noon.")]
SAID = [text for _, _, text in TURNS]


def lines(file="ep.wav", **extra):
    return [
        {"audio_filepath": file, "id": f"utt{n}", "offset": at, "duration": 2.0, "speaker": who, "text": text, **extra}
        for n, (at, who, text) in enumerate(TURNS)
    ]


def episode(site, overlay=None, file="ep.wav", records=None, **options):
    if overlay is not None:
        site.put("fixes.jsonl", jsonl(overlay))
        options["overlays"] = ["fixes.jsonl"]
    site.put("m.jsonl", jsonl(records or lines(file)))
    return talks(site, {file: 9}, manifest="m.jsonl", task="speech", **options)


def column(site, key):
    return [meta.get(key) for meta in metas(site)]


def errors(site):
    report = site.build(code=1)
    return " ".join([*report["errors"], *(failure["error"] for failure in report["failures"])])


@pytest.mark.parametrize(
    "name",
    [
        {"id": "shows/é", "offset": 3.2, "duration": 2},
        {"id": "shows/é", "offset": 3.22, "duration": 1.99},
        {"id": "shows/é", "offset": 3.2},
        {"id": "shows/é#t=3.2,5.2"},
        {"id": "shows/é.wav#t=3.2,5.2"},
        {"id": unicodedata.normalize("NFD", "shows/é#t=3.2,5.2")},
        {"id": "utt1"},
        {"audio_filepath": "rec/shows/é.wav", "offset": 3.2, "duration": 2},
        {"path": "D:\\corpus\\rec\\shows\\é.wav#t=3.2,5.2"},
        {"id": "their-own", "audio_filepath": "shows/é.wav", "offset": 3.2, "duration": 2},
    ],
)
def test_an_overlay_corrects_one_utterance_by_any_of_its_names(site, name):
    episode(site, [name | {"text": "Is it snowing?"}], "shows/é.wav").build()
    assert column(site, "text") == [SAID[0], "Is it snowing?", SAID[2]]
    assert column(site, "start_s") == [0.4, 3.2, 6.0]
    assert column(site, "speaker") == ["anna", "ben", "anna"]


def test_a_later_source_overrides_an_earlier_one_and_a_stretch_its_whole(site):
    episode(site, fields={"speaker": "nobody", "artist": "bundle", "tags": "bundle", "mood": "bundle"})
    site.put("rec/ep.json", b'{"artist": "sidecar", "tags": "sidecar", "text": "All of it."}')
    site.put("m.jsonl", jsonl([*lines(), {"audio_filepath": "ep.wav", "tags": "manifest", "speaker": "host"}]))
    site.put(
        "1.jsonl",
        jsonl([{"id": "utt0", "mood": "1 stretch"}, {"id": "ep", "mood": "1"}, {"id": "utt1", "artist": "1"}]),
    )
    site.put("2.jsonl", jsonl([{"id": "utt2", "mood": "2"}]))
    site.settings["bundles"]["talks"]["overlays"] = ["1.jsonl", "2.jsonl"]
    site.build()
    assert column(site, "text") == SAID
    assert column(site, "speaker") == ["anna", "ben", "anna"]
    assert column(site, "artist") == ["sidecar", "1", "sidecar"]
    assert column(site, "tags") == ["manifest"] * 3
    assert column(site, "mood") == ["1 stretch", "1", "2"]
    site.put("2.jsonl", jsonl([{"id": "ep", "mood": "2"}]))
    site.build()
    assert column(site, "mood") == ["2"] * 3


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"id": "ep", "text": "One for all."}, "gives `text` to all of ep, which has 3 stretch(es)"),
        ({"id": "ep", "transcript": "One for all."}, "gives `text` to all of ep"),
        ({"id": "ep", "duration": 1.5}, "gives `duration` to all of ep"),
        ({"id": "ep", "text_segments": []}, "gives `text_segments` to all of ep"),
        ({"id": "utt0", "text_segments": []}, "gives `text_segments` to one stretch"),
        ({"id": "ep", "offset": 1, "speaker": "x"}, "which is no row. Its rows are ep#t=0.4,2.4, ep#t=3.2,5.2"),
        ({"id": "ep#t=3.2,5.3", "speaker": "x"}, "names ep#t=3.2,5.3, which is no row"),
        ({"id": "ep", "offset": "soon", "speaker": "x"}, "its offset is 'soon'"),
    ],
)
def test_a_line_that_cannot_be_applied_stops_the_build_until_it_is_corrected(site, line, cause, is_built):
    harmless = {"id": "ep", "artist": "them"}
    episode(site, [harmless])
    if is_built:
        site.build()
    site.put("fixes.jsonl", jsonl([harmless | {"id": "utt2"}, line]))
    message = errors(site)
    assert "fixes.jsonl, line 2" in message and cause in message
    site.put("fixes.jsonl", jsonl([harmless]))
    assert "it failed last time" not in site.run("plan").out
    assert site.build()["datasets"]["music"]["release"] == 1
    assert column(site, "text") == SAID


def test_a_line_for_a_uid_with_one_stretch_replaces_its_text(site):
    episode(site, [{"id": "ep", "text": "Corrected."}], records=lines()[1:2]).build()
    assert [(meta["text"], meta["start_s"]) for meta in metas(site)] == [("Corrected.", 3.2)]


def test_two_candidates_are_an_error_that_lists_them(site):
    talks(site, {"a/x.wav": 2, "b/x.wav": 2}, overlays=["fixes.jsonl"]).put("fixes.jsonl", b'{"id": "x", "text": "?"}')
    assert "fixes.jsonl, line 1: 'x' may mean a/x, b/x" in errors(site)


def test_two_sides_of_a_call_are_told_apart_by_their_channel(site):
    sides = [{"path": "ep.wav", "offset": 1, "duration": 2, "channel": n, "text": f"side {n}"} for n in (0, 1)]
    episode(site, [{"id": "ep#t=1,3", "text": "?"}], records=sides)
    site.put("rec/ep.wav", sound(np.hstack([samples("left", 4), samples("right", 4)]), RATE))
    assert "may mean ep#t=1,3 (channel 0), ep#t=1,3 (channel 1)" in errors(site)
    site.put("fixes.jsonl", jsonl([{"id": "ep", "offset": 1, "duration": 2, "channel": 1, "text": "corrected"}]))
    site.build()
    assert (column(site, "text"), column(site, "channel")) == (["side 0", "corrected"], [[0], [1]])


def test_a_manifest_may_spell_one_file_in_several_ways_and_leave_out_an_offset_of_0(site):
    records = [
        {"audio_filepath": "ep.wav", "duration": 2, "text": "a"},
        {"id": "ep#t=3,5", "text": "b"},
        {"path": "/elsewhere/rec/ep.wav", "offset": 6, "duration": 2, "text": "c"},
    ]
    episode(site, records=records).build()
    assert [(m["text"], m["start_s"], m["end_s"]) for m in metas(site)] == [("a", 0, 2), ("b", 3, 5), ("c", 6, 8)]


def test_an_overlay_corrects_one_text_segment_or_window_of_tokens(site):
    site.tokens(parts=0, overlays=["fixes.jsonl"]).land(0, {"timed": track("a", 200), "long": track("b", 500)})
    segments = [{"start_s": 0, "end_s": 3, "text": "one"}, {"start_s": 4, "end_s": 7, "text": "tow"}]
    site.describe({"timed": {"text_segments": segments}})
    site.put("fixes.jsonl", jsonl([{"id": "timed#t=4,7", "text": "two"}, {"id": "x/long.wav#t=12,20", "artist": "z"}]))
    site.build()
    assert [(meta.get("text"), meta.get("artist")) for meta in metas(site)] == [
        (None, None),
        (None, "z"),
        ("one", None),
        ("two", None),
    ]


@pytest.mark.parametrize("name", ["é.wav", "/data/é.flac", "C:\\data\\é", unicodedata.normalize("NFD", "é")])
def test_tokens_are_named_by_the_same_rule(site, name):
    site.tokens(parts=0).land(0, {"é": track("a")})
    site.put("manifests/songs.jsonl", jsonl([{"id": name, "artist": "them"}]))
    site.build()
    assert [(meta["id"], meta["artist"]) for meta in metas(site)] == [("é", "them")]


def test_audio_and_tts_take_a_clip_that_is_cut_already_alike(site):
    record = {"audio_filepath": "a.wav", "offset": 60, "duration": 2, "text": "Hello."}
    corpus(site, "")
    put_clip(site, "a", codes("a", 100))
    site.put("g/train.json", jsonl([record]))
    site.put("m.jsonl", jsonl([record]))
    talks(site, {"a.wav": 2}, manifest="m.jsonl").settings["datasets"]["talks"] = {"bundles": ["talks"]}
    site.build()
    assert len(site.open()[0]["acoustic"]) == 1 + 100
    assert len(site.open("talks")[0]["tokens"]) == 50


def test_the_id_of_a_first_utterance_with_no_offset_names_that_utterance_alone(site):
    first = {"audio_filepath": "ep.wav", "id": "first", "duration": 2, "text": "a"}
    records = [first, {"audio_filepath": "ep.wav", "speaker": "host"}, lines()[1]]
    episode(site, [{"id": "first", "artist": "them"}], records=records, scores=["mos.csv"]).put(
        "mos.csv", b"id,mos\nfirst,4"
    )
    site.build()
    found = [(meta["end_s"], meta["speaker"], meta.get("artist"), meta.get("mos")) for meta in metas(site)]
    assert found == [(2, "host", "them", 4), (5.2, "ben", None, None)]


def test_the_lines_of_one_file_are_joined_in_tts_too(site):
    corpus(site, "", fields={"speaker": "linda"})
    for stem in "ab":
        put_clip(site, stem, codes(stem, 400))
    records = [
        {"path": "a.wav", "duration": 2, "text": "first", "speaker_id": 7},
        {"path": "a.wav", "offset": 3, "duration": 2, "text": "second"},
        {"path": "b.wav", "text": "all", "Speaker": "anna"},
        {"path": "b.wav", "offset": 1, "duration": 1},
    ]
    site.put("g/train.json", jsonl(records))
    site.build()
    rows = site.open()
    assert [(rows.meta(n)["id"], len(rows[n]["acoustic"]) - 1, rows.meta(n)["speaker"]) for n in range(4)] == [
        ("a.wav", 100, "7"),
        ("a.wav#t=3,5", 100, "linda"),
        ("b.wav", 400, "anna"),
        ("b.wav#t=1,2", 50, "anna"),
    ]
    assert "text" not in rows.meta(3)


def test_an_id_in_another_folder_is_another_track(site):
    site.tokens(parts=0).land(0, {"001": track("a"), "002": track("b"), unicodedata.normalize("NFD", "é"): track("c")})
    site.put("manifests/songs.jsonl", jsonl({"id": name, "artist": name} for name in ("001", "b/001", "b/002", "é")))
    assert site.build()["manifests"]["songs"]["unmatched"] == {"manifest": 2}
    assert column(site, "artist") == ["001", "é"]


def test_an_id_that_is_also_another_files_name_needs_its_path(site):
    site.put("m.jsonl", jsonl([{"id": 1, "path": "2.wav"}, {"id": 0, "path": "1.wav"}]))
    talks(site, {"1.wav": 2, "2.wav": 2}, manifest="m.jsonl", overlays=["fixes.jsonl"])
    site.put("fixes.jsonl", b'{"id": 1, "text": "Two."}')
    assert "'1' may mean 1, 2" in errors(site)
    site.put("fixes.jsonl", b'{"id": 1, "path": "2.wav", "text": "Two."}')
    site.build()
    assert column(site, "text") == [None, "Two."]


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_lines_for_one_row_the_last_wins_however_they_name_it(site, order):
    fixes = [{"id": "ep#t=0.4,2.41", "text": "one"}, {"id": "ep", "offset": 0.4, "duration": 2, "text": "two"}][::order]
    episode(site, fixes).build()
    assert column(site, "text")[0] == fixes[-1]["text"]


def test_an_overlay_may_name_a_track_by_times_that_just_miss_its_end(site):
    site.tokens(parts=0, overlays=["fixes.jsonl"]).land(0, {"a": track("a", 100)})
    site.describe({"a": {"lyrics": "old"}})
    site.put("fixes.jsonl", jsonl([{"id": "a", "offset": 0, "duration": 4.07, "lyrics": "new"}]))
    site.build()
    assert column(site, "text") == ["new"]


def test_one_text_is_not_given_to_a_whole_recording_and_its_stretch(site):
    episode(site, [{"id": "ep", "text": "?"}], records=[{"audio_filepath": "ep.wav", "text": "All."}, lines()[0]])
    assert "gives `text` to all of ep" in errors(site)


def test_an_overlays_error_has_its_line_when_the_part_lands_later(site):
    site.tokens(parts=1, overlays=["fixes.jsonl"])
    site.put("fixes.jsonl", jsonl([{"id": "songs-0-0", "artist": "x"}, {"id": "late#t=1,2", "artist": "x"}]))
    site.build()
    site.land(1, {"late": track("late")})
    assert "fixes.jsonl, line 2 names late#t=1,2" in errors(site)


def test_a_manifests_duration_overrides_a_sidecars(site):
    episode(site, records=[{"path": "ep.wav", "duration": 3}]).put("rec/ep.json", b'{"offset": 1, "duration": 2}')
    site.build()
    assert [(meta["start_s"], meta["end_s"]) for meta in metas(site)] == [(1, 4)]


@pytest.mark.parametrize("speaker", [["anna", "ben"], {"name": "anna"}, True])
def test_a_speaker_that_is_no_text_costs_no_row(site, speaker):
    episode(site, records=[lines()[0] | {"speaker": speaker}, lines()[1]]).build()
    assert (len(site.open()), len(site.open().filter(speaker="ben"))) == (2, 1)


def clipped(name="ep.wav"):
    loud = samples(name, 9)
    loud[int(3.5 * RATE) : int(4.5 * RATE)] = 32767
    return sound(loud, RATE)


@pytest.mark.parametrize("source", ["manifest", "sidecar", "tar"])
def test_one_clipped_sentence_costs_one_row(site, source):
    sidecar = json.dumps({"text_segments": [{"start_s": at, "end_s": at + 2, "text": text} for at, _, text in TURNS]})
    if source == "manifest":
        episode(site).put("rec/ep.wav", clipped())
    elif source == "sidecar":
        talks(site, {"ep.wav": clipped(), "ep.json": sidecar})
    else:
        talks(site, {"0.tar": tar({"ep.wav": clipped(), "z.wav": clip("z", 0.5), "ep.json": sidecar.encode()})})
    site.settings["datasets"]["music"]["where"] = {"clipped_share": {"max": 0.001}}
    assert site.build()["encoded"] == 1 + (source == "tar")
    assert column(site, "text") == [SAID[0], SAID[2]]
    assert column(site, "source_seconds") == [9, 9]


def test_a_stretch_is_measured_as_the_same_samples_would_be_alone(site):
    alone = sound(samples("ep.wav", 9)[int(3.2 * RATE) : int(8.7 * RATE)], RATE)
    records = [{"path": "ep.wav", "offset": 3.2, "duration": 5.5}, {"path": "part.wav"}]
    episode(site, records=records).put("rec/part.wav", alone)
    site.build()
    for field in ("peak_db", "loudness_lufs", "silent_share", "bandwidth_hz"):
        stretch, file = column(site, field)
        assert stretch == file


def test_a_dropped_stretch_is_named(site):
    episode(site, records=[*lines(), {"path": "ep.wav", "offset": 8.5, "duration": 0.2}]).build()
    (drop,) = site.explain("ep")["drops"]
    assert (drop["reason"], drop["stretch"]) == ("too_short", "ep#t=8.5,8.7")


@pytest.mark.parametrize("key", ["speaker", "Speaker ID", "spk_id", "spk", "client_id"])
def test_the_speaker_is_text_under_any_of_its_keys(site, key):
    talks(site, {"a.wav": 2, "b.wav": 2, "metadata.csv": f"file_name,text,{key}\na.wav,Hi,19\n"}, parts=1)
    site.put("rec/b.json", json.dumps({key: 26}).encode())
    site.build()
    assert column(site, "speaker") == ["19", "26"]
    assert len(site.open().filter(speaker="26")) == 1
    (index,) = (site.folder / "store").glob("datasets/music/index/*.index.parquet")
    assert pq.read_table(index)["speaker"].to_pylist() == ["19", "26"]


def test_tokens_keep_the_speaker_only_if_asked_and_may_then_be_mixed_with_audio(site):
    talks(site, {"a.wav": 2, "a.json": '{"spk": "anna"}'}).build()
    layout = site.open().layout
    streams = [{key: stream[key] for key in ("name", "codebooks", "size")} for stream in layout["streams"]]
    site.settings["bundles"]["songs"] = songs = {
        "kind": "tokens",
        "path": "songs",
        "metas": False,
        "manifest": "songs.jsonl",
        "codec": {"model": layout["codec"]["model"]},
        "layout": {"rate_hz": layout["rate_hz"], "row_frames": layout["row_frames"], "streams": streams},
    }
    (folder := site.folder / "songs" / streams[0]["name"]).mkdir(parents=True)
    np.savez(folder / "part_0.npz", b=site.open()[0]["tokens"][::-1])
    site.put("songs.jsonl", b'{"id": "b", "speaker_id": 7}')
    site.settings["datasets"]["music"]["bundles"].append("songs")
    site.build()
    assert ["speaker" in meta for meta in metas(site)] == [True, False]
    songs["keep_fields"] = ["speaker"]
    assert site.build()["built"] == 0
    assert column(site, "speaker") == ["anna", "7"]
    assert [len(site.open().filter(speaker=name)) for name in ("anna", "7")] == [1, 1]


def test_a_bundles_fields_fill_what_its_rows_lack(site):
    files = {"a.wav": 2, "b.wav": 2, "b.json": '{"speaker": "ben", "language": "de"}'}
    talks(site, files, fields={"Speaker": "linda", "language": "en", "licence": "CC0"}).build()
    assert column(site, "speaker") == ["linda", "ben"]
    assert column(site, "licence") == ["CC0", "CC0"]
    assert len(site.open().filter(speaker="linda", language="en")) == 1


def test_fields_serve_kinds_without_manifests_too(site):
    site.put("mono/a.txt", b"One line.\nAnother line.\n")
    site.settings["bundles"]["mono"] = bundle = {"kind": "text", "path": "mono", "fields": {"lang": "en", "by": "us"}}
    site.settings["datasets"]["music"] = {"bundles": ["mono"]}
    site.build()
    assert len(site.open().filter(language="English", by="us")) == 2
    bundle["fields"]["by"] = "them"
    site.build()
    assert site.open().meta(0)["by"] == "them"


@pytest.mark.parametrize("fields", [{"offset": 1}, {"id": "x"}, {"spk": "a", "speaker": "b"}, {"speaker": ["a"]}])
def test_fields_that_cannot_hold_for_every_row_are_refused(site, fields):
    assert "bundles.talks.fields" in talks(site, {"a.wav": 2}, fields=fields).run("plan", code=2).err


def described(site, kind, value):
    """A bundle of `kind` in which one row's `tags` come from its manifest, and all rows' `artist` from `fields`."""
    if kind == "tokens":
        site.tokens(parts=2).describe({"songs-0-1": {"tags": value, "unused": value}})
    elif kind == "audio":
        episode(site, [{"id": "utt1", "text": value}], records=[lines()[0] | {"tags": value}, *lines()[1:]])
        site.put("rec/ep.json", b'{"lang": "en"}')
    else:
        corpus(site).put("g/train.json", jsonl([{"id": "a.wav", "text": value, "tags": value}, {"id": "b.wav"}]))
    (bundle,) = site.settings["bundles"].values()
    bundle["fields"] = {"artist": value}
    return site


@pytest.mark.parametrize("kind", ["tokens", "audio", "tts"])
def test_a_field_that_cuts_nothing_builds_no_part_and_gives_the_bytes_of_a_fresh_build(site, tmp_path, kind):
    described(site, kind, "before").build()
    sources = [file for file in site.folder.rglob("*") if file.is_file() and file.suffix in (".wav", ".npz", ".npy")]
    sources += [*site.folder.rglob("metas/*"), *site.folder.glob("rec/*.json")]
    kept = {file: file.stat() for file in sources}
    for value in ("after", "before", "after"):
        described(site, kind, value)
        for file, status in kept.items():  # Writing the project again has touched them.
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
        plan = site.run("plan", "--json").json
        assert (plan["build"], plan["index"]) == (0, ["music"])
        report = site.build()
        assert (report["built"], report["datasets"]["music"]["published"]) == (0, True)
        assert site.open().meta(0)["artist"] == value and len(site.open().filter(tags=value)) == 1
    assert site.run("plan", "--json").json["index"] == []
    fresh = described(Site(tmp_path / "fresh"), kind, "after")
    fresh.build()
    assert site.release_bytes() == fresh.release_bytes()
    site.run("gc", "--yes")
    site.run("verify", "--deep")
    assert site.build()["built"] == 0


def test_a_moved_boundary_builds_the_part_and_encodes_nothing(site):
    episode(site).build()
    site.put("m.jsonl", jsonl([lines()[0] | {"duration": 2.4}, *lines()[1:]]))
    report = site.build()
    assert (report["built"], report["encoded"]) == (1, 0)
    assert column(site, "end_s") == [2.8, 5.2, 8.0]


def test_a_purge_removes_the_words_of_every_earlier_description(site):
    episode(site, [{"id": "utt1", "text": "first secret"}], records=[*lines(), {"path": "other.wav"}], parts=1)
    site.put("rec/other.wav", clip("other"))
    site.build()
    site.put("fixes.jsonl", jsonl([{"id": "utt1", "text": "second secret"}]))
    site.build()
    site.run("takedown", "ep", "--purge", "--yes")
    site.build()
    for file in filter(lambda path: path.is_file(), (site.folder / "store").rglob("*")):
        held = unpacked(file.name, file.read_bytes())
        assert not any(words in held for words in (b"secret", b"Good morning", b"anna")), file


def test_an_edit_that_waits_when_a_takedown_runs_is_still_published(site):
    site.tokens(parts=2).build()
    site.describe({"songs-1-0": {"artist": "them"}})
    site.run("takedown", "songs-0-0", "-j", 1)
    assert site.run("plan", "--json").json["index"] == ["music"]
    site.build()
    assert len(site.open().filter(artist="them")) == 1 and "songs-0-0" not in site.uids()


def test_a_takedown_takes_a_manifests_id_of_a_recording_or_of_a_stretch(site):
    episode(site, records=[*lines(), {"path": "other.wav", "id": "bonus"}]).put("rec/other.wav", clip("other"))
    site.build()
    site.run("takedown", "utt1", "bonus", "-j", 1)
    assert site.uids() == ["ep"] * 2

"""The tokens kind: its rules, and each fault of the script that it replaces."""

import io
import json
import warnings
import zipfile

import numpy as np
import pytest

from prep_assets_tests.support.site import SMALL_LAYOUT, jsonl, npz, track

SEMANTIC, COARSE = track("x")


@pytest.fixture
def songs(site):
    site.tokens(parts=1, tracks=1).settings["datasets"]["music"]["max_invalid_fraction"] = 1
    return site


def outcome(site, arrays=(SEMANTIC, COARSE), **record):
    """What becomes of one track, `x`: the metadata of its rows, and its drops."""
    site.land(1, {"x": arrays})
    site.describe({"x": record})
    site.build()
    report = site.explain("x")
    return [row["meta"] for row in report["rows"]], report["drops"]


def with_token(value, dtype):
    array = COARSE.astype(dtype)
    array[7, 2] = value
    return array


@pytest.mark.parametrize(
    ("coarse", "reason", "message"),
    [
        (with_token(-1, "int16"), "bad_value", "coarse has -1 at frame 7"),
        (with_token(70000, "int64"), "bad_value", "70000"),
        (with_token(65536 + 5, "uint32"), "bad_value", "65541"),
        (with_token(1.9, "float64"), "bad_value", "1.9"),
        (with_token(np.nan, "float32"), "bad_value", "nan"),
        (with_token(2048, ">i2"), "bad_value", "from 0 to 2047"),
        (np.full((100, 3), -3, "int8"), "bad_value", "-3"),
        (COARSE.astype(bool), "bad_type", "bool"),
        (COARSE.astype(object), "unreadable", "pickled"),
        (COARSE[:, :2], "bad_shape", "(100, 2); its `codebooks` setting needs (100, 3)"),
        (COARSE.T, "bad_shape", "time_axis: 1"),
        (np.stack([COARSE] * 2), "bad_shape", "(2, 100, 3)"),
        (COARSE[:97], "length_mismatch", "semantic has 100, coarse has 97"),
        (None, "unmatched", "coarse's archive"),
    ],
)
def test_bad_arrays_cost_their_uid(songs, coarse, reason, message):
    rows, [drop] = outcome(songs, (SEMANTIC, coarse))
    assert not rows
    assert drop["reason"] == reason
    assert message in drop["detail"]


@pytest.mark.parametrize(
    "save",
    [
        *(lambda array, dtype=dtype: array.astype(dtype) for dtype in ("u1", "i1", ">i2", ">u8", "i8", "f2", "f8")),
        np.asfortranarray,
        lambda array: array[None, None],
        lambda array: array.T if array.shape[1] == 1 else array[None],
        lambda array: np.hstack([array, np.full_like(array, -1)]),
        lambda array: array[:, 0] if array.shape[1] == 1 else array,
    ],
)
def test_arrays_of_any_integer_type_and_order_give_the_same_tokens(songs, save):
    outcome(songs, (save(SEMANTIC % 100), save(COARSE % 100)))
    [padded] = songs.open().batch([1])["tokens"]
    assert np.array_equal(padded[:100], np.hstack([SEMANTIC, COARSE]) % 100)
    assert (padded[100:] == [4000, 2048, 2048, 2048]).all()


def test_streams_are_cut_to_the_shortest(songs):
    [row], _ = outcome(songs, (SEMANTIC, COARSE[:98]))
    assert (row["n_tokens"], row["original_duration_s"]) == (98, 3.92)


def test_a_vocabulary_beyond_uint16_is_stored_as_uint32(site):
    streams = [SMALL_LAYOUT["streams"][0], SMALL_LAYOUT["streams"][1] | {"size": 65535}]
    site.tokens(parts=1, layout=SMALL_LAYOUT | {"streams": streams}).build()
    assert site.open()[0]["tokens"].dtype == np.uint32
    assert np.array_equal(site.open()[0]["tokens"], np.hstack(track("songs-0-0")))
    assert json.loads(site.exported()["layout.json"])["files"]["data_tr.bin"]["dtype"] == "uint32"


@pytest.mark.parametrize(
    ("record", "dataset", "text"),
    [
        ({"text": "la"}, "songs_lyrics_foreign", {"text": "la", "text_lang": None}),
        ({"text": "la", "lang": "EN"}, "songs_lyrics", {"text": "la", "text_lang": "EN"}),
        ({"text": "la", "lang": "en-US"}, "songs_lyrics", {"text": "la", "text_lang": "en-US"}),
        ({"text": "la", "lang": "enm"}, "songs_lyrics_foreign", {"text": "la", "text_lang": "enm"}),
        ({"text": None, "lyrics": "la", "lang": "en"}, "songs_lyrics", {"text": "la", "text_lang": "en"}),
        ({"text": " \n", "lang": "en"}, "songs", {}),
        ({"text": "", "text_segments": None}, "songs", {}),
        ({"text": "a\u2028b\ud83d"}, "songs_lyrics_foreign", {"text": "a\u2028b\ud83d", "text_lang": None}),
    ],
)
def test_text_and_language(songs, record, dataset, text):
    [row], _ = outcome(songs, **record)
    assert row["dataset"] == dataset
    assert {key: value for key, value in row.items() if key.startswith("text")} == text


def test_timed_segments(songs):
    segments = [
        {"start_s": 2.3, "end_s": 9, "text": "b", "vocal_end_s": 99, "line_start_s": [2.5, None]},
        {"start_s": -0.04, "end_s": 3, "text": "a", "line_start_s": None},
        {"start_s": 0.10, "end_s": 1.08, "line_start_s": [0.5]},
        {"start_s": 0, "end_s": 0.9},
        {"start_s": 0, "end_s": 13},
        {"end_s": 5},
        {"start_s": "soon", "end_s": 5},
        {"start_s": 5, "end_s": 2},
        None,
    ]
    arrays = track("x", 400)
    rows, drops = outcome(songs, arrays, text_segments=segments)
    keys = ("start_s", "end_s", "vocal_end_s", "line_start_s", "text")
    assert [tuple(map(row.get, keys)) for row in rows] == [
        (2.28, 9.0, 16.0, [0.2], "b"),
        (0.0, 3.0, None, None, "a"),
        (0.08, 1.08, None, [0.4], None),
    ]
    assert [drop["reason"] for drop in drops] == ["too_short", "too_long", *["bad_segment"] * 4]
    for number, (start, stop) in enumerate([(57, 225), (0, 75), (2, 27)], 1):
        assert np.array_equal(songs.open()[number]["tokens"], np.hstack(arrays)[start:stop])


def test_an_empty_list_of_segments_gives_no_rows(songs):
    rows, [drop] = outcome(songs, text="la", text_segments=[])
    assert (rows, drop["reason"]) == ([], "no_segments")


def test_half_of_the_tracks_without_text_start_with_a_random_offset(site):
    site.tokens(parts=0, random_offset=True).land(0, {f"t{n:03}": track("t", 700) for n in range(220)})
    site.describe({f"t{n:03}": {"text": "la"} for n in range(200, 220)})
    site.build()
    rows = site.open()
    metas = [rows.meta(number) for number in range(len(rows))]
    firsts = [meta["n_tokens"] for meta in metas if meta["start_s"] == 0]
    assert set(firsts[200:]) == {300}
    offsets = [frames for frames in firsts[:200] if frames != 300]
    assert 75 < len(offsets) < 125
    assert 250 <= min(offsets) < 255 and 295 < max(offsets) <= 299
    assert sum(meta["n_tokens"] for meta in metas) == 220 * 700
    site.settings["seed"] = 1
    assert site.build()["datasets"]["music"]["published"]


def test_overlays_and_private_fields(songs):
    songs.put("quality.json", b'{"x": {"id": "other", "audio_quality": {"score": NaN}, "artist": "new"}}')
    songs.settings["bundles"]["songs"] |= {"overlays": ["quality.json"], "keep_fields": ["views"]}
    record = {"artist": "old", "views": float("inf"), "private_text": "secret", "audio_filepath": "a.mp3"}
    [row], _ = outcome(songs, s3_filepath=None, **record)
    assert (row["id"], row["artist"]) == ("x", "new")
    assert list(row.items())[-3:] == [("s3_filepath", None), ("audio_quality", {"score": None}), ("views", None)]
    assert not any(b"secret" in (songs.store / entry.name).read() for entry in songs.store.files(recursive=True))


def test_integer_ids_match_as_strings_and_the_last_record_wins(songs):
    songs.land(1, {"12": track("12")})
    songs.put("bundles/songs/coarse/metas/part_1.jsonl", jsonl([{"id": 12}]))
    songs.put("manifests/songs.jsonl", jsonl([{"id": 12, "artist": "a"}, {"id": "12", "artist": "b"}, {"id": "gone"}]))
    result = songs.run("build", "--json")
    assert "'12' is in manifest more than once" in result.err
    assert result.json["manifests"]["songs"]["unmatched"] == {"manifest": 1}
    assert [songs.open().meta(0)[key] for key in ("id", "artist")] == ["12", "b"]
    assert songs.explain("songs-0-0")["drops"][0]["reason"] == "unlisted"


def test_members_are_found_by_exact_name(songs):
    songs.land(1, {"q": track("q"), "q.npy": track("q.npy")})
    songs.build()
    for number, uid in ((1, "q"), (2, "q.npy")):
        assert np.array_equal(songs.open()[number]["tokens"], np.hstack(track(uid)))


def test_the_first_copy_of_a_uid_wins_and_copies_are_never_mixed(songs):
    songs.land(1, {"x": track("first")})
    songs.land(2, {"x": track("third")})
    archive = io.BytesIO((songs.root / "bundles/songs/coarse/part_1.npz").read())
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(archive, "a") as zipped:
        np.save(member := io.BytesIO(), track("second")[1])
        zipped.writestr("x.npy", member.getvalue())
    songs.put("bundles/songs/coarse/part_1.npz", archive.getvalue())
    uids = songs.build()["datasets"]["music"]["bundles"]["songs"]["uids"]
    assert uids == {"seen": 4, "kept": 2, "dropped": {"duplicate": 2}}
    assert np.array_equal(songs.open()[1]["tokens"], np.hstack(track("first")))


def test_a_damaged_member_costs_one_uid(songs):
    songs.land(1, {"x": track("x"), "y": track("y")})
    data = bytearray((songs.root / "bundles/songs/coarse/part_1.npz").read())
    data[300] ^= 1
    songs.put("bundles/songs/coarse/part_1.npz", bytes(data))
    songs.build()
    assert songs.uids() == ["songs-0-0", "y"]
    assert "coarse/part_1.npz cannot be read: it fails its CRC" in songs.explain("x")["drops"][0]["detail"]


@pytest.mark.parametrize("name", ["manifests/songs.jsonl", "bundles/songs/coarse/metas/part_0.jsonl", "quality.json"])
def test_a_file_left_empty_fails_by_name(songs, name):
    songs.put("quality.json", b"{}")
    songs.settings["bundles"]["songs"]["overlays"] = ["quality.json"]
    songs.put(name, b"")
    error = songs.run("build", code=1).err
    assert name in error and "is empty" in error


def test_a_bad_line_in_a_listing_costs_its_uid(songs):
    songs.land(1, {"x": track("x"), "y": track("y")})
    songs.put("bundles/songs/coarse/metas/part_1.jsonl", b'{"id": "x\n{"ID": "y"}')
    songs.build()
    assert songs.uids() == ["songs-0-0", "y"]
    assert "coarse/metas/part_1.jsonl, line 1 is not valid JSON" in songs.explain("x")["drops"][0]["detail"]


def test_files_per_part(site):
    site.tokens(parts=0, metas=False, manifest=None)
    for number, uid in enumerate("abcd"):
        site.put(f"bundles/songs/coarse/part_{number}.npz", npz({uid: track(uid)[1]}, compress=True))
    for number, uids in enumerate(["ab", "cd"]):
        site.put(f"bundles/songs/semantic/part_{number}.npz", npz({uid: track(uid)[0] for uid in uids}))
    assert "set `files_per_part`" in site.run("build", code=1).err
    streams = [SMALL_LAYOUT["streams"][0], SMALL_LAYOUT["streams"][1] | {"files_per_part": 2}]
    site.settings["bundles"]["songs"]["layout"] = SMALL_LAYOUT | {"streams": streams}
    assert site.build()["built"] == 2
    assert site.uids() == list("abcd")


def test_a_bundle_of_transposed_arrays_says_which_setting_to_change(site):
    site.tokens(parts=0).land(0, {"x": (SEMANTIC[:, 0], COARSE.T)})
    assert "set layout.time_axis: 1" in site.run("build", code=1).err
    site.settings["bundles"]["songs"]["layout"] = SMALL_LAYOUT | {"time_axis": 1}
    site.build()
    assert np.array_equal(site.open()[0]["tokens"], np.hstack([SEMANTIC, COARSE]))


def cut_by(site, *records, frames=300):
    """The (start, end, text) of each row of the track `x`, and the reasons of its drops."""
    site.land(1, {"x": track("x", frames)})
    site.put("manifests/songs.jsonl", jsonl([{"id": "songs-0-0"}, *records]))
    site.build()
    report = site.explain("x")
    spans = [(row["meta"]["start_s"], row["meta"]["end_s"], row["meta"].get("text")) for row in report["rows"]]
    return spans, [drop["reason"] for drop in report["drops"]]


def test_records_with_an_offset_are_stretches_of_their_track(songs):
    stretches = [(8, 2, "b"), (0, 3.0, "a"), (11, None, "c"), (11.5, 5, "late"), (-1, 2, "early"), (1, "long", "")]
    records = [{"id": "x", "Offset": at, "duration": length, "text": text} for at, length, text in stretches]
    assert cut_by(songs, *records) == ([(0, 3, "a"), (8, 10, "b"), (11, 12, "c")], ["bad_segment"] * 3)
    assert np.array_equal(songs.open()[2]["tokens"], np.hstack(track("x", 300))[200:250])
    songs.run("takedown", "x", "--purge", "--yes", "-j", 1)
    songs.build()
    assert songs.uids() == ["songs-0-0"]


def test_an_array_that_is_its_stretch_already_is_kept_whole_and_noted(songs):
    record = {"id": "x", "offset": 5, "duration": 12}
    assert cut_by(songs, record) == ([(0, 12, None)], [])
    assert "`offset` of 5 s is not used" in songs.run("build").err
    assert cut_by(songs, record, record | {"offset": 17})[0] == []
    assert cut_by(songs, record | {"duration": 2, "text_segments": [{"start_s": 0, "end_s": 2}]})[0] == []


@pytest.mark.parametrize("name", [{"audio_filepath": "/corpus/a/x.wav"}, {"Path": "x.flac"}, {"utt_id": "x"}])
def test_a_record_with_no_id_is_matched_by_its_path(songs, name):
    assert cut_by(songs, name | {"text": "la"}) == ([(0, 12, "la")], [])


def test_a_track_that_two_paths_may_mean_is_dropped(songs):
    assert cut_by(songs, {"path": "a/x.wav"}, {"path": "b/x.wav"}) == ([], ["bad_value"])

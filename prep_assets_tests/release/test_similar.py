"""`dedupe: [similar]` and `leakage_by: [similar]`."""

import re

import pytest

from prep_assets import similar
from prep_assets.similar import search
from prep_assets.store import Store, paths
from prep_assets_tests.support import tts
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.maintenance import clean_build, furnish
from prep_assets_tests.support.recordings import RATE, samples, talks
from prep_assets_tests.support.similar import kept, planted_leak, reupload, song, songs

TUNE = song("tune")


def why(site, uid, among="drops"):
    (detail,) = {each["detail"] for each in site.explain(uid)[among]}
    return re.sub(r"score [01]\.\d\d", "score S", detail)


def test_the_first_copy_stays_and_turning_that_on_builds_no_part(site):
    songs(site, {"a": reupload(TUNE, 25), "b": song("b")}, {"c": TUNE, "d": reupload(TUNE, 75)}).build()
    shards = site.store.glob("bundles/songs/shards/*")
    assert "leakage_by" not in Store(site.store).release("music").settings["dataset"]
    assert not site.store.glob("bundles/songs/keys/*")
    site.settings["datasets"]["music"]["dedupe"] = ["similar"]
    assert site.run("build", "--json", "-j", 2).json["built"] == 0
    assert site.store.glob("bundles/songs/shards/*") == shards
    assert kept(site) == ["a", "b"]
    assert why(site, "c") == "similar to a (bundle songs, part 0): offset -1.00 s, score S"
    assert why(site, "d") == "similar to a (bundle songs, part 0): offset +2.00 s, score S"


def test_offsets_count_in_the_source_whatever_was_cut_out(site):
    songs(site, {"a": song("long", 1000)}, {"b": reupload(song("long", 1000), 100)}, dedupe="similar")
    spans = {"a": [(2, 12), (10, 20), (24, 36)], "b": [(1, 9), (12, 22), (22, 33)]}
    site.describe(
        {uid: {"text_segments": [{"start_s": a, "end_s": b} for a, b in each]} for uid, each in spans.items()}
    )
    site.build()
    assert "offset +4.00 s" in why(site, "b")


def test_a_copy_goes_only_for_one_that_it_is_like_and_that_stays(site):
    tape = song("tape", 1000)
    songs(site, {f"at{n}": reupload(tape, n, n + 500, 0) for n in (0, 200, 400)}, dedupe="similar").build()
    assert kept(site) == ["at0", "at400"]


def test_of_more_copies_than_a_key_pairs_up_one_stays(site, monkeypatch):
    monkeypatch.setattr(search, "NEIGHBOURS", 2)
    songs(site, {f"copy{n}": reupload(TUNE, 5 * n, changed=0) for n in range(8)}, dedupe="similar").build()
    assert kept(site) == ["copy0"]
    assert why(site, "copy7") == "similar to copy0 (bundle songs, part 0): offset +1.40 s, score S"


def test_no_copy_is_lost_to_one_that_a_filter_or_an_exact_match_drops(site):
    songs(site, {"a": TUNE, "b": reupload(TUNE, 10), "c": reupload(TUNE, 20)}, bundle="later")
    songs(
        site,
        {"b": song("b")},
        bundle="first",
        dedupe=["similar", "uid"],
        where={"lang": {"none": "fr", "missing": "keep"}},
    )
    site.describe({"a": {"lang": "fr"}}, "later")
    site.build()
    assert kept(site) == ["b", "c"]


@pytest.mark.parametrize("apart", ["split", "task"])
def test_copies_in_different_splits_or_tasks_both_stay(site, apart):
    first, second = ({"bundle": "songs", "parts": part} for part in "01")
    splits = {"tr": first, "val": second} if apart == "split" else {"tr": [first, second | {"task": "covers"}]}
    songs(site, {"a": TUNE}, {"b": reupload(TUNE)}, splits=splits, dedupe="similar").build()
    assert [uid for split in splits for uid in kept(site, split)] == ["a", "b"]
    assert not site.explain("a")["leaks"]


def test_a_leak_is_explained_with_its_offset(site, tmp_path):
    planted_leak(site).describe({"other": {"original_id": "tune"}})
    site.build()
    leak = "shares its sound with upload in val (offset -2.00 s, score"
    assert leak in site.run("explain", "music", "tune").out
    assert leak in site.run("explain", "music", "upload").out
    assert {row["uid"] for row in site.explain("upload")["leaks_into"]} == {"tune", "other"}
    assert not site.explain("held")["leaks_into"]
    assert why(site, "other", "leaks").endswith("with tune, which is linked to upload in val")
    site.run("report", "music", "--out", tmp_path / "card.html")
    assert f"tune {leak}" in (tmp_path / "card.html").read_text()


def test_a_leak_is_dropped_or_stops_the_release(site, tmp_path):
    assert "offset -2.00 s" in planted_leak(site, leakage="fail").run("build", "-j", 1, code=1).err
    site.settings["datasets"]["music"]["leakage"] = "drop"
    site.build()
    assert (kept(site, "tr"), kept(site, "val")) == (["other"], ["held", "upload"])
    site.run("report", "music", "--out", tmp_path / "card.html")
    assert "upload in val (offset -2.00 s" in (tmp_path / "card.html").read_text()


def test_a_copy_of_a_cover_of_a_held_out_song_leaks(site):
    planted_leak(site).land(0, {"cover": song("cover"), "rip": reupload(song("cover"), 25)})
    site.describe({"cover": {"original_id": "held"}})
    site.build()
    expected = "shares its sound with cover (offset +1.00 s, score S), which is linked to held in val"
    assert why(site, "rip", "leaks") == expected


def test_under_fractions_copies_that_land_later_join_their_originals(site):
    originals = {f"song{n}": song(f"song{n}", 400) for n in range(12)}
    songs(site, originals, fractions={"tr": 0.5, "val": 0.5}, leakage_by="similar", leakage="fail", family=[]).build()
    before = {split: kept(site, split) for split in ("tr", "val")}
    # With one seed, all uploads would have a fifth of their tokens in common.
    site.land(1, {f"up-{uid}": reupload(each, 9, seed=n) for n, (uid, each) in enumerate(originals.items())})
    site.build()
    for split, uids in before.items():
        assert kept(site, split) == [*uids, *(f"up-{uid}" for uid in uids)]


def test_a_new_part_costs_its_own_keys_and_search(site, monkeypatch):
    songs(site, {"a": TUNE}, {"b": reupload(TUNE)}, {"c": song("c")}, dedupe="similar").build()
    calls, make, find = [], similar.part_keys, similar.find_matches
    monkeypatch.setattr(similar, "part_keys", lambda each: calls.append("keys") or make(each))
    monkeypatch.setattr(
        similar, "find_matches", lambda c, new, *a, **k: calls.append(len(new)) or find(c, new, *a, **k)
    )
    site.describe({"a": {"text": "New words."}})
    assert site.build()["built"] == 1
    assert calls == []
    site.land(3, {"d": reupload(song("c"), 10)})
    site.build()
    assert (calls, kept(site)) == (["keys", 1], ["a", "c"])


def test_parts_that_come_change_and_go_give_what_a_clean_build_does(site, monkeypatch, tmp_path):
    """With so short a reach, a part between two copies decides whether they are paired."""
    monkeypatch.setattr(search, "NEIGHBOURS", 1)
    songs(site, {"a": song("a"), "b": TUNE}, dedupe="similar").land(2, {"y": reupload(TUNE, 30), "z": song("a")})
    for tracks in (None, {"between": song("a")}, {"between": song("other")}):
        if tracks:
            site.land(1, tracks)
        site.build()
        clean = clean_build(site, tmp_path / "clean")
        assert site.release_bytes() == clean.release_bytes()
        assert len({(each.store / paths.dataset("music").match_cache).read() for each in (site, clean)}) == 1


def test_clips_of_speech_are_compared_without_their_markers(site):
    tts.corpus(site, "abc").settings["datasets"]["music"]["dedupe"] = "similar"
    semantic, acoustic = tts.codes("a", 300)
    tts.put_clip(site, "a", (semantic, acoustic))
    tts.put_clip(site, "c", (semantic[50:], acoustic[::-1, 50:]))
    site.build()
    assert len(kept(site)) == 2
    assert re.search(r"similar to [ac]\.wav .*offset [-+]1\.00 s", site.run("drops", "--dataset", "music").out)


def test_a_recording_and_its_trimmed_copy_are_found_among_parts_that_are_empty(site):
    whole = samples("whole", 20)
    talks(
        site, {"a.wav": sound(whole, RATE, "WAV"), "b.flac": sound(whole[RATE:], RATE, "FLAC"), "c.wav": b"?"}, parts=8
    )
    site.settings["datasets"]["music"]["dedupe"] = "similar"
    site.build()
    assert len(kept(site)) == 1
    assert re.search(r"similar to [ab] .*offset [-+]1\.00 s", site.run("drops", "--dataset", "music").out)


def test_a_kind_without_tokens_is_refused_by_name_before_any_work(site, tmp_path_factory):
    furnish(site, "text", tmp_path_factory.getbasetemp())
    site.settings["datasets"]["music"]["leakage_by"] = ["similar"]
    assert re.search("leakage_by.*is of the kind text", site.run("build", code=2).err)
    assert not site.store.glob("bundles/*/shards/*")

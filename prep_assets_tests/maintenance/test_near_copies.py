"""`takedown --similar`, and the upkeep of the keys and matches that find near-duplicates."""

import numpy as np
import pytest

from prep_assets.codecs.demo import DemoCodec
from prep_assets.store import Store
from prep_assets.takedown import sound_search
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.encoding import RATE, talks
from prep_assets_tests.support.maintenance import clean_build, files_of, flip, furnish, holding, traces_of
from prep_assets_tests.support.similar import kept, planted_leak, reupload, song, songs
from prep_assets_tests.support.site import Site
from prep_assets_tests.support.tts import codes, corpus, put_clip, put_manifest

TUNE = song("tune")


def keys(site):
    return site.store.glob("bundles/*/keys/*")


def test_near_copies_go_from_bundles_and_datasets_that_never_looked_for_them(site):
    songs(site, {"tune": TUNE, "rip": song("another sound")}, bundles="songs")
    songs(site, {"rip": reupload(TUNE, 50), "own": song("own")}, bundle="uploads")
    site.settings["datasets"]["uploads"] = {"bundles": "uploads"}
    site.build()
    before = files_of(site.store)
    preview = site.run("takedown", "tune", "--bundle", "songs", "--similar", "--purge", code=2)
    assert "Near copies among them: rip (of tune: offset +2.00 s, score 0." in preview.out
    assert files_of(site.store) == before

    assert list(site.run("takedown", "tune", "--bundle", "songs", "--similar", "-j", 1, "--json").json["similar"]) == [
        "rip"
    ]
    site.build("--force")
    assert (kept(site), kept(site, dataset="uploads")) == (["rip"], ["own"])
    purge = site.run("takedown", "tune", "--bundle", "songs", "--purge", "--yes", "--json").json
    assert (purge["similar"]["rip"]["offset_s"], purge["purged"], keys(site)) == (2, {"music": [1], "uploads": [1]}, [])
    assert "has no tokens" not in site.run("takedown", "tune", "--similar", "-j", 1).err


def test_a_copy_that_was_dropped_as_a_duplicate_does_not_take_the_place_of_its_original(any_site):
    site = songs(any_site, {"tune": TUNE}, {"rip": reupload(TUNE, 7)}, {"own": song("own")}, dedupe="similar")
    site.build()
    before = keys(site)
    site.run("takedown", "tune", "--similar", "--purge", "--yes", "-j", 1)
    assert len(keys(site)) == 1 and keys(site)[0] in before
    assert not site.store.glob("datasets/*/index/*.matches.parquet")
    site.land(3, {"new": song("new")})
    site.build()
    assert kept(site) == ["own", "new"]


def test_a_leak_goes_with_its_original_and_so_does_a_later_copy(site):
    planted_leak(site).build()
    site.run("takedown", "tune", "--similar", "-j", 1)
    assert (kept(site, "tr"), kept(site, "val")) == (["other"], ["held"])
    site.land(0, {"other": song("other"), "late": reupload(TUNE, 3)})
    site.build()
    assert kept(site, "tr") == ["other"]
    assert list(site.run("takedown", "tune", "--similar", "-j", 1, "--json").json["similar"]) == ["late", "upload"]


def test_a_copy_that_lands_after_a_purge_is_never_stored(any_site):
    site = songs(any_site, {"tune": TUNE, "own": song("own")}, bundles="*")
    site.build()
    site.run("takedown", "tune", "--bundle", "songs", "--similar", "--purge", "--yes", "-j", 1)
    site.run("gc", "--keep", 1, "--yes")
    rip = reupload(TUNE, 50)
    songs(site, {"rip": rip, "excerpt": reupload(TUNE, 100, 220), "new": song("new")}, bundle="uploads")
    site.describe({"rip": {"text": "zebra-secret"}}, "uploads")
    site.build()
    assert kept(site) == ["own", "new"]
    assert "taken_down" in str(site.explain("rip"))
    first_codebook = [TUNE[0].astype(dtype).tobytes()[:64] for dtype in ("<u2", "<i8")]
    traces = [*traces_of("tune"), *first_codebook, np.hstack(rip).astype("<u2").tobytes()[:64], b"zebra-secret"]
    assert not holding(site, traces)
    assert site.build()["built"] == 0


def test_a_quieter_trimmed_recording_is_kept_out_under_every_name_and_its_tokens_are_erased(site):
    rng = np.random.default_rng(0)
    loudness = np.repeat(10 ** rng.uniform(-2, -0.6, 200), DemoCodec.frame_samples)
    speech = rng.normal(size=len(loudness)) * loudness
    talks(site, "a").put("talks/talk.wav", sound(speech, RATE))
    site.build()
    site.run("takedown", "talk", "--similar", "--purge", "--yes", "-j", 1)
    copy = 0.97 * speech[10 * DemoCodec.frame_samples :]
    for name in ("rip", "same"):
        site.put(f"talks/{name}.wav", sound(copy, RATE, subtype="FLOAT"))
    site.build()
    assert kept(site) == ["a"]
    tokens = DemoCodec().encode(copy.astype(np.float32))
    assert not holding(site, [tokens.astype(dtype).tobytes()[:64] for dtype in ("<u2", "<i4", "<i8")])
    site.put("talks/third.wav", sound(copy, RATE, subtype="FLOAT"))
    site.build("--force")
    assert kept(site) == ["a"]


def test_a_trimmed_clip_of_speech_tokens_is_kept_out(site):
    corpus(site, "abc")
    semantic, acoustic = codes("talk", 200)
    put_clip(site, "talk", (semantic, acoustic))
    entries = {f"{stem}.wav": {"duration": 0.4} for stem in "abc"}
    put_manifest(site, entries | {"talk.wav": {"duration": 4}})
    site.build()
    site.run("takedown", "talk.wav", "--similar", "--purge", "--yes", "-j", 1)
    put_clip(site, "rip", (semantic[20:], acoustic[:, 20:]))
    put_clip(site, "new", codes("new", 180))
    put_manifest(site, entries | {"rip.wav": {"duration": 3.6}, "new.wav": {"duration": 3.6}})
    site.build()
    assert sorted(kept(site)) == ["a.wav", "b.wav", "c.wav", "new.wav"]


def test_no_chain_leads_through_a_medley_however_often_the_takedown_is_run(site):
    medley = tuple(map(np.concatenate, zip(TUNE, song("own"), strict=True)))
    songs(site, {"tune": TUNE, "medley": medley, "own": song("own")}, bundles="*").build()
    for _ in range(2):
        assert list(site.run("takedown", "tune", "--similar", "-j", 1, "--json").json["similar"]) == ["medley"]
    site.land(1, {"again": reupload(song("own"))})
    site.build()
    assert kept(site) == ["own", "again"]


def albums(site, **dataset):
    """Five tracks with copies in any part, and a medley of the last and the first."""
    tracks = {name: song(name) for name in "abcde"}
    copies = {f"{name}-rip": reupload(tracks[name], 7) for name in "abde"}
    medley = tuple(map(np.concatenate, zip(tracks["d"], tracks["a"], strict=True)))
    first = {name: tracks.pop(name) for name in "ab"} | {"medley": medley, "a-rip": copies.pop("a-rip")}
    songs(site, first, tracks, copies | {"clip": reupload(song("b"), 100, 220)}, bundles="*", **dataset).build()
    return site


@pytest.mark.parametrize("frames_at_once", [600, sound_search.FRAMES_AT_ONCE])
@pytest.mark.parametrize("dataset", [{}, {"dedupe": "similar"}])
def test_a_list_takes_what_its_uids_take_one_at_a_time(site, tmp_path, monkeypatch, dataset, frames_at_once):
    monkeypatch.setattr(sound_search, "FRAMES_AT_ONCE", frames_at_once)
    singly, expected = albums(Site(tmp_path / "singly"), **dataset), {}
    for uid in "abcd":
        expected = singly.run("takedown", uid, "--similar", "-j", 1, "--json").json["similar"] | expected
    assert sorted(expected) == ["a-rip", "b-rip", "clip", "d-rip", "medley"]
    assert albums(site, **dataset).run("takedown", *"abcd", "--similar", "-j", 1, "--json").json["similar"] == expected
    for each in (site, singly):
        each.land(3, {"late": reupload(song("c"), 9), "new": song("new")})
        each.build()
    assert kept(site) == kept(singly) == ["e", *([] if dataset else ["e-rip"]), "new"]


def test_a_list_reads_the_keys_of_each_part_once(site, monkeypatch):
    albums(site, dedupe="similar")
    reads, read = [], type(site.store).read
    monkeypatch.setattr(type(site.store), "read", lambda path, *given: reads.append(str(path)) or read(path, *given))
    assert "d-rip" in site.run("takedown", *"abcd", "--similar", "--purge", code=2).out
    assert sum("/keys/" in path for path in reads) == len(keys(site)) == 3


def test_a_copy_of_two_uids_is_put_down_to_the_first_wherever_its_versions_lie(site):
    songs(site, {"a": song("a"), "b": song("b"), "rip": reupload(song("b"), changed=0)}, bundles="*").build()
    site.land(0, {"a": song("a"), "b": song("b")})
    site.land(1, {"rip": reupload(song("a"), changed=0)})
    site.build()
    assert site.run("takedown", "a", "b", "--similar", "-j", 1, "--json").json["similar"]["rip"]["of"] == "a"


@pytest.mark.parametrize("lost", ["original", "copy", "copy and keys"])
def test_a_damaged_shard_hides_no_dropped_copy_in_the_others(site, lost):
    parts = {"a": song("a")}, {"a-rip": reupload(song("a"))}, {"b": song("b")}, {"b-rip": reupload(song("b"))}
    songs(site, *parts, dedupe="similar").build()
    store = Store(site.store)
    shard = store.contents(store.release("music")).shards[0 if lost == "original" else 1]
    (site.store / shard.arrays["tokens"].file.path).delete()
    for path in keys(site) if "keys" in lost else ():
        (site.store / path).delete()
    assert "b-rip (of b" in site.run("takedown", "a", "b", "--purge", code=2).out


def test_the_near_copies_of_a_stretch_go_and_the_rest_of_its_recording_stays(site):
    verse, chorus = song("verse", 300), song("chorus", 300)
    tune = tuple(map(np.concatenate, zip(verse, chorus, chorus, strict=True)))
    songs(site, {"tune": tune, "of-verse": reupload(verse, 7), "of-chorus": reupload(chorus, 7)}).build()
    receipt = site.run("takedown", "tune#t=12,24", "--similar", "-j", 1, "--json").json
    assert {uid: copy["offset_s"] for uid, copy in receipt["similar"].items()} == {"of-chorus": 12.28}
    site.land(1, {"later": reupload(chorus, 9)})
    site.build("--force")
    assert sorted(site.uids()) == ["of-verse", "tune", "tune"]


def test_a_takedown_says_of_what_it_finds_no_near_copies(site):
    songs(site, {"tune": TUNE, "own": song("own")}, bundles="*").describe({"tune": {"lang": "sv"}})
    site.build()
    assert "no tokens of later" in site.run("takedown", "later", "--similar", "--future", "-j", 1).err
    assert "one that lands later" in site.run("takedown", "--where", "lang=sv", "--similar", "-j", 1).err
    site.land(1, {"rip": reupload(TUNE, 9)})
    site.build()
    assert kept(site) == ["own"]


def test_sketches_are_repaired_from_their_copy_and_are_never_pulled_or_done_without(site, tmp_path):
    songs(site, {"tune": TUNE}, {"own": song("own")}, bundles="*").build()
    site.run("takedown", "tune", "--similar", "--purge", "--yes", "-j", 1)
    site.run("pull", "music", tmp_path / "node")
    assert not list((tmp_path / "node").rglob("sketches"))
    copies = [site.store / f"takedowns/{name}" for name in files_of(site.store / "takedowns") if "sketches" in name]
    for copy in copies:
        flip(copy)
        assert len(site.run("verify", "--json", code=1).json["problems"]) == 1
        assert site.run("verify", "--repair", "--json").json["repaired"]
    assert len(copies) == 2
    for copy in copies:
        copy.delete()
    site.land(2, {"rip": reupload(TUNE)})
    assert "Restore either from a backup" in site.run("build", "-j", 1, code=1).err
    assert kept(site) == ["own"]


def test_a_kind_without_tokens_is_refused(site, tmp_path_factory):
    subject = furnish(site, "speakers", tmp_path_factory.getbasetemp())
    site.build()
    assert "is of the kind speakers" in site.run("takedown", subject.name, "--similar", code=2).err
    assert site.store.glob("takedowns/*") == ["takedowns/known-bundles.json"]


def test_gc_keeps_the_keys_and_matches_that_a_build_would_use_and_pull_needs_none(site, tmp_path):
    songs(site, {"tune": TUNE}, {"own": song("own")}, dedupe="similar").build()
    site.land(1, {"own": song("own"), "rip": reupload(TUNE)})
    site.build()
    site.run("gc", "--keep", 1, "--yes")
    assert (len(keys(site)), len(site.store.glob("datasets/*/index/*.matches.parquet"))) == (2, 1)
    site.run("pull", "music", tmp_path / "node")
    assert not [path for path in (tmp_path / "node").rglob("*") if "keys" in path.name or "matches" in path.name]
    del site.settings["datasets"]["music"]["dedupe"]
    site.run("gc", "--yes")
    assert not [name for name in files_of(site.store) if "keys" in name or "matches" in name]


@pytest.mark.parametrize("pattern", ["bundles/*/keys/*", "datasets/*/caches/matches.*", "datasets/*/index/*.matches.*"])
def test_damage_is_found_and_changes_no_release(site, tmp_path, pattern):
    songs(site, {"tune": TUNE, "rip": reupload(TUNE)}, dedupe="similar").build()
    flip(site.store / site.store.glob(pattern)[0])
    assert len(site.run("verify", "--deep", "--json", code=1).json["problems"]) == 1
    site.land(1, {"again": reupload(TUNE, 9)})
    site.build()
    assert site.release_bytes() == clean_build(site, tmp_path / "clean").release_bytes()
    for path in site.store.glob(pattern):
        flip(site.store / path)
    assert site.run("verify", "--deep", "--repair", "--json").json["repaired"]


@pytest.mark.parametrize("flags", [[], ["--similar"]])
def test_a_takedown_takes_the_near_copies_that_were_dropped_for_it(site, flags):
    planted_leak(site, leakage="drop", dedupe="similar")
    site.land(2, {"rip": reupload(song("other"), 7), "own": song("own")})
    site.settings["datasets"]["music"]["splits"]["tr"]["parts"] = "0,2"
    site.build()
    assert list(site.run("takedown", "upload", "other", *flags, "-j", 1, "--json").json["similar"]) == ["rip", "tune"]


def test_a_takedown_brings_the_leakage_check_up_to_date(site):
    planted_leak(site).land(1, {"upload": reupload(TUNE, 50), "held": song("held"), "rip": reupload(song("other"))})
    site.land(0, {"tune": TUNE, "other": song("other"), "own": song("own")})
    assert "4 training rows leak" in site.run("build", "-j", 1).err
    site.run("takedown", "upload", "--similar", "-j", 1)
    assert "2 training rows leak from a held-out split: other shares its sound" in site.run("build", "-j", 1).err
    site.run("takedown", "other")
    assert "leak" not in site.run("build", "-j", 1).err

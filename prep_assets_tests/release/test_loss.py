"""The gate against loss: what counts as vanished, and what does not."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets.config.project import Project
from prep_assets.engine.selection import Planner
from prep_assets.release.loss import losses_since
from prep_assets.store import Store
from prep_assets_tests.support.audio import noise, sound
from prep_assets_tests.support.recordings import clip, talks, tar
from prep_assets_tests.support.site import Site, jsonl, track
from prep_assets_tests.support.tts import codes, corpus, put_clip

STEMS = {"sample_rate": 8000, "frame_length": 512, "frame_step": 128, "T": 24, "F": 64, "chunk_duration": 1}


def blocked(site):
    before = Store(site.store).release_numbers("music")
    error = " ".join(site.run("build", "-j", 1, code=1).err.split())
    assert Store(site.store).release_numbers("music") == before
    return error


def passes(site):
    """Build, and return whether a loss was warned of."""
    return "vanished" in site.run("build", "-j", 1).err


def put_tokens(site, tracks):
    site.tokens(parts=0).land(0, {name: track(data) for name, data in tracks.items()})


def put_audio(site, tracks):
    talks(site, {f"{name}.wav": clip(data, 1) for name, data in tracks.items()})


def put_tts(site, tracks):
    corpus(site, list(tracks))
    for name, data in tracks.items():
        put_clip(site, name, codes(data))


def put_stems(site, tracks):
    for name, data in tracks.items():
        for stem in ("mix", "vocals", "accompaniment"):
            site.put(f"rec/{name}/{stem}.wav", sound(noise(data + stem, 16000, 2), 8000))
    site.settings["bundles"]["songs"] = {"kind": "stems", "path": "rec", **STEMS}


def put_speakers(site, tracks):
    for name, data in tracks.items():
        site.put(f"rec/anna/v/{name}.wav", sound(noise(data, 32000), 8000))
    site.settings["bundles"]["vox"] = {"kind": "speakers", "path": "rec", "split_ratio": 1}


def put_text(site, tracks):
    site.put(f"rec/{min(tracks)}.txt", "\n".join(tracks.values()).encode())
    site.settings["bundles"]["mono"] = {"kind": "text", "path": "rec/*.txt"}


@pytest.mark.parametrize("put", [put_tokens, put_audio, put_tts, put_stems, put_speakers, put_text])
def test_every_kind_may_be_renamed_or_lose_one_record_but_not_two(site, put):
    def holds(names, data):
        shutil.rmtree(site.folder / "rec", ignore_errors=True)
        put(site, dict(zip(names, data, strict=True)))
        site.settings["datasets"]["music"] = {"bundles": ["*"]}

    holds("abcd", "1234")
    site.build()
    holds("efgh", "1234")
    assert not passes(site)
    holds("efg", "123")
    assert passes(site)
    holds("evwxyz", "156789")
    error = blocked(site)
    assert "2 of the 3 uids of release 3 vanished from the sources, such as " in error
    assert "`prep-assets build --allow-removed`" in error and "`allow_removed: true` in the Launchpad" in error
    assert site.build("--allow-removed")["datasets"]["music"]["release"] == 4


def test_a_manifest_may_lose_five_percent_and_no_more(any_site):
    site = any_site.tokens(parts=2, tracks=20)
    site.build()
    records = list(site.records["songs"].values())
    site.put("manifests/songs.jsonl", jsonl(records[3:]))
    assert "songs: 3 of the 40 uids of release 1 vanished from the sources, such as songs-0-0, " in blocked(site)
    site.put("manifests/songs.jsonl", jsonl(records[2:]))
    assert passes(site)


def test_a_whole_archive_is_missed_however_small_its_share(site):
    site.tokens(parts=1, tracks=40).land(1, {uid: track(uid) for uid in "ab"})
    site.build()
    for file in site.folder.glob("bundles/songs/**/part_1.*"):
        file.unlink()
    assert "such as a, b. All of part 1 is gone" in blocked(site)


def test_single_losses_of_many_bundles_add_up(site):
    for bundle in "abc":
        site.tokens(parts=1, tracks=2, bundle=bundle)
    site.build()
    for bundle in "abc":
        site.put(f"manifests/{bundle}.jsonl", jsonl([{"id": f"{bundle}-0-0"}]))
    assert "3 of the 6 uids of release 1 vanished" in blocked(site)


def test_only_what_the_release_has_is_weighed(site):
    site.tokens(parts=1, tracks=44).describe({f"songs-0-{n}": {"lang": "de"} for n in range(4)})
    site.settings["datasets"]["music"]["where"] = {"lang": "de"}
    site.build()
    records = list(site.records["songs"].values())
    site.put("manifests/songs.jsonl", jsonl(records[2:]))
    assert "2 of the 4 uids" in blocked(site)
    site.put("manifests/songs.jsonl", jsonl(records[:4]))
    assert not passes(site)


def test_deleting_copies_of_what_an_unchanged_part_holds_is_no_loss(site):
    files = {"a.wav": clip("a"), "a.txt": b"one", "b.wav": clip("b"), "b.txt": b"two"}
    talks(site, {"first.tar": tar(files), "again.tar": tar(files)}).build()
    (site.folder / "rec/again.tar").unlink()
    assert not passes(site)


def test_a_renamed_file_is_known_under_another_codec(site):
    talks(site, {"old/a.wav": 1, "old/a.txt": "one", "old/b.wav": 1, "old/b.txt": "two"}).build()
    (site.folder / "rec/old").rename(site.folder / "rec/new")
    site.settings["bundles"]["talks"]["codec"]["codebooks"] = 1
    assert not passes(site)


SPOILED = {
    "length_mismatch": (track("a", 100)[0], track("a", 20)[1]),
    "too_short": track("a", 0),
    "bad_value": (track("a")[0], track("a")[1] + 9999),
}


@pytest.mark.parametrize("reason", SPOILED)
def test_uids_that_are_spoiled_are_missed_whatever_lands(site, reason):
    site.tokens(parts=1).build()
    site.land(0, {f"songs-0-{n}": SPOILED[reason] if n else track("songs-0-0") for n in range(4)})
    site.land(1, {f"new{n}": track(f"new{n}", 30) for n in range(60)})
    assert "3 of the 4 uids of release 1 can no longer be used, such as songs-0-1, " in blocked(site)
    assert site.build("--allow-removed")["datasets"]["music"]["bundles"]["songs"]["uids"]["dropped"] == {reason: 3}


def test_songs_that_a_longer_chunk_leaves_out_are_not_spoiled(site):
    put_stems(site, {"a": "1", "b": "2"})
    for stem in ("mix", "vocals", "accompaniment"):
        site.put(f"rec/long/{stem}.wav", sound(noise(stem, 48000, 2), 8000))
    site.settings["datasets"]["music"] = {"bundles": ["*"]}
    site.build()
    site.settings["bundles"]["songs"] |= {"chunk_duration": 4, "T": 200}
    assert site.build()["datasets"]["music"]["bundles"]["songs"]["uids"]["dropped"] == {"too_short": 2}


@pytest.mark.parametrize("folder", ["bundles/songs", "bundles/moved"])
def test_a_renamed_bundle_is_still_compared(site, folder):
    site.tokens(parts=2).build()
    (site.folder / "bundles/songs").rename(site.folder / folder)
    site.settings["bundles"] = {"tunes": site.settings["bundles"]["songs"] | {"path": folder}}
    site.put("manifests/songs.jsonl", jsonl(list(site.records["songs"].values())[2:]))
    assert "tunes: 2 of the 8 uids" in blocked(site)


def test_a_discovered_folder_may_be_renamed(site):
    rule = site.tokens(manifest=None).settings.pop("bundles")["songs"] | {"path": "bundles/*"}
    site.settings["discover"] = [rule]
    site.build()
    (site.folder / "bundles/songs").rename(site.folder / "bundles/tunes")
    assert not passes(site)


@pytest.mark.parametrize("edit", [("takedown", "songs-0-0"), ("rollback", "music", 1)])
def test_the_last_release_may_be_a_takedown_or_a_rollback(site, edit):
    site.tokens(parts=1).build()
    site.land(1, {"late": track("late")})
    site.build()
    site.run(*edit)
    if edit[0] == "rollback":
        site.run("rollback", "music", "--end")
    site.land(0, {uid: track(uid) for uid in ("songs-0-0", "songs-0-1")})
    assert "2 of the 4 uids of release 3 vanished from the sources, such as songs-0-2, songs-0-3." in blocked(site)


def test_sidecars_may_be_corrected_or_renamed_but_not_lost(site):
    talks(site, {f"{uid}.wav": 1 for uid in "abcd"} | {f"{uid}.txt": "old" for uid in "abc"}).build()
    talks(site, {f"{uid}.txt": "new" for uid in "abc"})
    (site.folder / "rec").rename(site.folder / "moved")
    (site.folder / "rec").mkdir()
    (site.folder / "moved").rename(site.folder / "rec/sorted")
    assert not passes(site)
    for uid in "ab":
        (site.folder / f"rec/sorted/{uid}.txt").unlink()
    talks(site, {"sorted/d.txt": "lands", "e.wav": 1, "e.txt": "lands"})
    error = blocked(site)
    assert "2 of the 3 texts and stretches of release 2 vanished from the sources, such as sorted/a, sorted/b" in error


@pytest.mark.parametrize("kind", ["audio", "tokens", "tts"])
def test_the_stretches_of_one_recording_may_move_but_not_vanish(site, kind):
    def lists(*starts):
        lines = [{"path": "ep.wav", "offset": start, "duration": 1, "text": "Yes."} for start in starts]
        if kind == "audio":
            talks(site, {"ep.wav": 8, "data.jsonl": jsonl(lines)})
        elif kind == "tts":
            put_clip(corpus(site, []), "ep", codes("ep", 400))
            site.put("g/train.json", jsonl(lines))
        else:
            site.tokens(parts=0).land(0, {"ep": track("ep", 200)})
            timed = [{"start_s": start, "end_s": start + 1, "text": "Yes."} for start in starts]
            site.describe({"ep": {"text_segments": timed}})

    lists(0, 2, 4, 6)
    site.build()
    lists(0.2, 2.2, 4.2, 6.2)
    assert not passes(site)
    lists(0.2, 2.2)
    assert "2 of the 4 texts and stretches" in blocked(site)


def test_texts_are_weighed_against_those_of_unchanged_parts_too(site):
    site.tokens(parts=10).describe({uid: {"lyrics": "la"} for uid in site.records["songs"]})
    site.build()
    site.describe({f"songs-0-{n}": {"lyrics": None} for n in range(3)})
    assert "3 of the 40 texts" in blocked(site)
    site.describe({"songs-0-0": {"lyrics": "la"}})
    assert passes(site)


def test_what_a_setting_leaves_out_has_not_vanished(site):
    site.put("words.jsonl", jsonl({"id": f"songs-0-{n}", "text": "la"} for n in (0, 1)))
    site.tokens(parts=1, manifest=None, overlays=["words.jsonl"]).build()
    bundle = site.settings["bundles"]["songs"]
    del bundle["overlays"]
    assert not passes(site)

    timed = [{"start_s": 0, "end_s": 2, "text": "short"}, {"start_s": 2, "end_s": 8, "text": "long"}]
    site.put("few.jsonl", jsonl({"id": f"songs-0-{n}", "text_segments": timed} for n in (2, 3)))
    bundle["manifest"] = "few.jsonl"
    assert not passes(site)
    bundle["layout"] = bundle["layout"] | {"row_frames": 100}
    assert not passes(site)
    assert len(site.open()) == 2


def test_a_half_copied_score_table_does_not_shrink_a_filtered_release(site):
    lines = [{"id": f"songs-0-{n}", "mos": 4} for n in range(4)]
    site.put("mos.jsonl", jsonl(lines))
    site.tokens(parts=1, scores=["mos.jsonl"]).settings["datasets"]["music"]["where"] = {"mos": {"min": 3}}
    site.build()
    site.land(1, {uid: track(uid) for uid in ("not", "scored", "yet")})
    assert not passes(site)
    site.put("mos.jsonl", jsonl(lines[:2]))
    assert "songs: 2 of the 4 scores in mos.jsonl vanished" in blocked(site)
    site.build("--allow-removed")


@pytest.fixture
def scored(site):
    site.put("mos.jsonl", jsonl({"id": f"songs-0-{n}", "mos": 4} for n in range(4)))
    site.tokens(parts=1, manifest=None, scores=["mos.jsonl"]).build()
    return site


def test_new_scores_make_up_for_no_lost_ones(scored):
    scored.land(1, {uid: track(uid) for uid in "abcd"})
    scored.put("mos.jsonl", jsonl({"id": uid, "mos": 4} for uid in "abcd"))
    assert "4 of the 4 scores" in blocked(scored)


def test_uids_that_are_renamed_away_from_their_scores_have_lost_them(scored):
    scored.land(0, {f"new{n}": track(f"songs-0-{n}", 100 + 110 * n) for n in range(4)})
    assert "4 of the 4 scores" in blocked(scored)


def test_the_scores_of_what_was_taken_down_have_not_vanished(scored):
    scored.run("takedown", "songs-0-0", "songs-0-1", "-j", 1)
    scored.land(1, {uid: track(uid) for uid in ("not", "scored")})
    assert not passes(scored)


def test_only_the_parts_that_changed_are_read_and_each_once(site, monkeypatch):
    site.tokens(parts=3).build()
    site.put("manifests/songs.jsonl", jsonl(list(site.records["songs"].values())[1:]))
    site.build()
    selection, read, get = Planner(Project.load(site.config)).dataset("music"), [], Store.get
    monkeypatch.setattr(Store, "get", lambda store, file: read.append(file.path) or get(store, file))
    assert losses_since(selection, Store(site.store).release("music", 1))
    assert sum(path.endswith(".rows.parquet") for path in read) == 2


NAMES = st.sampled_from("abcdef")
SOURCES = st.dictionaries(NAMES, st.tuples(st.integers(0, 1), st.sampled_from("123456")), min_size=1)


@settings(max_examples=12)
@given(SOURCES, SOURCES)
def test_a_uid_has_vanished_only_if_its_name_and_its_content_have(before, after):
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder)).tokens(parts=0, manifest=None)

        def put(sources):
            for part in (0, 1):
                own = {uid: track(data) for uid, (place, data) in sources.items() if place == part}
                site.land(part, own | {f"steady{part}": track(f"steady{part}")})

        put(before)
        site.build()
        put(after)
        left = {data for _, data in after.values()}
        gone = [uid for uid, (_, data) in before.items() if uid not in after and data not in left]
        if len(gone) > 1:
            assert f"{len(gone)} of the {len(before) + 2} uids" in blocked(site)
        else:
            site.build()

"""A takedown changes nothing else, and builds leave it the newest release until an input changes."""

import os
from pathlib import Path

import pytest

from prep_assets.backends import LocalLocation
from prep_assets.kinds import NAMES
from prep_assets.store import Store, paths
from prep_assets.takedown import republish
from prep_assets_tests.annotate.test_steps import EMBEDDER
from prep_assets_tests.support.maintenance import (
    SECRET,
    flip,
    furnish,
    holding,
    once_before,
    once_before_file,
    rows_of,
    traces_of,
)
from prep_assets_tests.support.recordings import clip
from prep_assets_tests.support.site import track
from prep_assets_tests.support.tts import corpus

KINDS = ["tokens", "tts", "stems", "speakers", "text"]


def take_down(site, *arguments, code=0):
    return site.run("takedown", *arguments, "--json", "-j", 1, code=code).json


def cut_off():
    raise KeyboardInterrupt


def newest(site):
    return Store(site.store).release_numbers("music")[-1]


@pytest.fixture
def capped(site):
    """One of the uids that the cap leaves out would enter if the dataset were curated afresh."""
    site.tokens(parts=0).land(0, {uid: track(uid) for uid in "abcdef"})
    site.settings["datasets"]["music"]["max_rows"] = 3
    site.build()
    return site


@pytest.mark.parametrize("kind", KINDS)
def test_every_other_row_stays_as_it_was_through_builds(site, kind, tmp_path_factory):
    subject = furnish(site, kind, tmp_path_factory.getbasetemp())
    site.build()
    expected = [row for row in rows_of(site) if row[1] != subject.uid]
    take_down(site, subject.name, "--purge", "--yes")
    site.build()
    assert (rows_of(site), newest(site)) == (expected, 2)


def test_a_takedown_runs_no_embedder_again(site):
    site.put("counting_voices.py", EMBEDDER)
    corpus(site, "ab", speaker_embedder="counting_voices:embed", speaker_size=2, buckets=1)
    for stem in "ab":
        site.put(f"g/audios/{stem}.wav", clip(stem, 0.4))
    site.build()
    (site.folder / "embedded.log").unlink()
    assert take_down(site, "a.wav")["rebuilt"]
    assert not (site.folder / "embedded.log").exists()


def test_a_cap_is_filled_up_only_once_something_else_changes(capped):
    first, *others = capped.uids()
    take_down(capped, first)
    assert capped.build()["built"] == 0
    assert (capped.uids(), newest(capped)) == (others, 2)
    capped.land(1, {"new": track("new")})
    capped.build()
    assert len(capped.uids()) == 3


def test_a_change_to_the_part_that_held_the_uid_is_published(capped):
    first, second, _ = capped.uids()
    capped.describe({second: {"text": "new words"}})
    take_down(capped, first)
    assert "new words" not in str(rows_of(capped))
    capped.build()
    assert "new words" in str(rows_of(capped))


def test_exact_copies_that_were_dropped_go_with_their_original(site):
    site.tokens(parts=0).land(0, {"a": track("a"), "song": track("song"), "a_again": track("a")})
    site.tokens(parts=0, bundle="uploads").land(0, {"again": track("song"), "b": track("b")}, "uploads")
    site.settings["datasets"]["music"]["dedupe"] = "content"
    site.build()
    assert take_down(site, "song", "--bundle", "songs")["copies"] == {"again": "song"}
    assert "again (of song)" in site.run("takedown", "song", "--bundle", "songs", "--purge", "--yes").out
    assert holding(site, traces_of("song")) == []
    site.settings["datasets"]["music"]["dedupe"] = []
    site.build()
    assert sorted(site.uids()) == ["a", "a_again", "b"]


def test_taking_down_a_dropped_copy_takes_the_recording(site):
    site.tokens(parts=0).land(0, {**dict.fromkeys("abc", track("a")), "other": track("other")})
    site.settings["datasets"]["music"]["dedupe"] = "content"
    site.build()
    assert take_down(site, "b")["copies"] == {"a": "b", "c": "b"}
    assert site.uids() == ["other"]


def test_a_name_is_kept_out_in_each_kinds_reading_and_a_line_is_never_stored(site):
    site.tokens(parts=1).put("mono/a.txt", b"one\ntwo\n")
    site.settings["bundles"]["mono"] = {"kind": "text", "path": "mono/*.txt"}
    site.settings["datasets"] = {"music": {"bundles": ["songs"]}, "mono": {"bundles": ["mono"]}}
    site.build()
    assert take_down(site, SECRET, "future", "--future")["not_found"] == ["future", SECRET]
    site.put("mono/b.txt", f"{SECRET}\nthree\n".encode())
    site.land(1, {"future": track("future"), "other": track("other")})
    site.describe({"future": {"text": SECRET}})
    site.build()
    lines = site.open("mono")
    assert sorted(lines[row]["text"] for row in range(len(lines))) == ["one", "three", "two"]
    assert {"future", "other"} & set(site.uids()) == {"other"}
    assert holding(site, [SECRET.encode()]) == []


@pytest.mark.parametrize("kind", NAMES)
def test_a_takedown_that_builds_the_part_again_reads_none_of_its_old_arrays(site, kind, tmp_path_factory):
    subject = furnish(site, kind, tmp_path_factory.getbasetemp())
    site.settings["datasets"]["music"].pop("export")
    site.build()
    expected = [row for row in rows_of(site) if row[1] != subject.uid]
    old = set(site.folder.glob("store/bundles/*/shards/*.npy"))
    with once_before(LocalLocation, "read", pytest.fail, when=lambda location, *_: Path(str(location)) in old):
        assert take_down(site, subject.name)["rebuilt"]
    assert rows_of(site) == expected


def test_a_takedown_keeps_the_old_data_of_a_part_whose_source_has_changed(capped):
    first, *others = capped.uids()
    expected = [row for row in rows_of(capped) if row[1] != first]
    capped.land(0, {uid: track(uid if uid not in others else "changed") for uid in "abcdef"})
    assert take_down(capped, first)["rebuilt"]
    assert rows_of(capped) == expected


def test_a_takedown_checks_its_own_result(capped, monkeypatch):
    monkeypatch.setattr(republish, "without", lambda store, dataset, contents, *_: contents)
    assert "release 1 is the newest, and still holds" in "".join(take_down(capped, "a", code=1)["errors"])


def test_a_takedown_builds_anew_where_the_newest_release_is_damaged(site):
    site.tokens(parts=1).build()
    flip(site.store / Store(site.store).contents(Store(site.store).release("music")).index_files[0].path)
    assert "built anew" in "".join(take_down(site, "songs-0-1")["warnings"])
    assert "songs-0-1" not in site.uids()


@pytest.mark.parametrize("number", [2, 3], ids=["next number", "after a void number"])
def test_repair_makes_a_takedowns_files_again(capped, number):
    for void in range(2, number):  # A publisher announced it, and stalled.
        (capped.store / paths.dataset("music").intent(paths.lease("stalled"), void)).write(b"")
    take_down(capped, capped.uids()[0])
    expected, store = rows_of(capped), Store(capped.store)
    for file in set(store.contents(store.release("music")).index_files):
        if file not in store.contents(store.release("music", 1)).index_files:
            flip(capped.store / file.path)
    capped.run("verify", "--deep", code=1)
    capped.run("verify", "--deep", "--repair")
    assert (rows_of(capped), newest(capped)) == (expected, number)


def test_a_change_to_an_input_of_the_index_ends_a_takedown(site):
    site.put("mono/a.txt", b"one\ntwo\nthree\n")
    site.put("parallel.txt", b"nine\n")
    site.settings["bundles"]["mono"] = {"kind": "text", "path": "mono/*.txt", "parallel_corpus": "parallel.txt"}
    site.settings["datasets"]["music"] = {"bundles": ["mono"]}
    site.build()
    take_down(site, "one")
    site.put("parallel.txt", b"two\n")
    site.build()
    assert len(site.open()) == 1


def test_another_path_is_other_data_though_its_sizes_and_times_are_equal(site):
    for name in ("one", "two"):
        site.tokens(parts=0, bundle=name, manifest="all.jsonl").land(0, {name: track(name)}, name)
        for file in (site.folder / "bundles" / name).rglob("*"):
            os.utime(file, (1e9, 1e9))
    site.put("all.jsonl", b'{"id": "one"}\n{"id": "two"}\n')
    options = site.settings["bundles"]
    for name in ("one", "two"):
        site.settings["bundles"] = {"songs": options[name]}
        site.build()
        assert site.uids() == [name]
    site.settings["bundles"]["songs"]["path"] = "./bundles/two/"
    assert site.build()["built"] == 0


def test_a_copy_that_was_dropped_as_a_leak_goes_too(site):
    site.tokens(parts=0).land(0, {"song": track("song"), "a": track("a")})
    site.land(1, {"again": track("song"), "b": track("b")})
    splits = {"val": {"bundle": "songs", "parts": "0"}, "tr": {"bundle": "songs", "parts": "1"}}
    site.settings["datasets"]["music"] = {"splits": splits, "leakage": "drop"}
    site.build()
    assert take_down(site, "song")["copies"] == {"again": "song"}


@pytest.mark.parametrize("is_blocked", [False, True])
def test_a_build_completes_a_takedown_that_was_cut_off(site, is_blocked):
    site.tokens(parts=2, tracks=2).build()
    with once_before_file("write", ".contents.json", cut_off):
        site.run("takedown", "songs-0-0", code=None)
    for file in site.folder.glob("bundles/**/part_1.*") if is_blocked else ():
        file.unlink()
    site.run("build", "-j", 1, code=int(is_blocked))
    assert (newest(site), site.uids()) == (2, ["songs-0-1", "songs-1-0", "songs-1-1"])


def test_a_change_that_lands_during_a_takedown_is_published(capped):
    first, second, _ = capped.uids()
    with once_before(Store, "add_takedown", lambda: capped.describe({second: {"text": "new words"}})):
        take_down(capped, first)
    capped.build()
    assert "new words" in str(rows_of(capped))

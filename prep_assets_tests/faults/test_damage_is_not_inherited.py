"""A new release takes no damaged file from the one before."""

import os
import shutil
import time
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from pathlib import Path
from unittest import mock

import pytest

from prep_assets.store import Store, paths
from prep_assets_tests.support.encoding import talks
from prep_assets_tests.support.maintenance import flip, furnish, swap
from prep_assets_tests.support.site import jsonl, track


def damage(site, table=None):
    store = Store(site.store)
    contents = store.contents(store.release("music"))
    shard = contents.shards[0]
    file = contents.bundles[shard.bundle].parts[shard.part][table] if table else shard.arrays["tokens"].file
    flip(site.store / file.path)
    return site.store / file.path


@pytest.mark.parametrize("table", [None, "segments"])
@pytest.mark.parametrize("edit", [{"text": "It is built again."}, {"artist": "It is only described again."}])
def test_an_edited_part_is_mended_from_its_sources(any_site, edit, table):
    site = any_site.tokens(parts=1)
    site.build()
    damage(site, table)
    site.describe({"songs-0-0": edit})
    assert site.build()["datasets"]["music"]["release"] == 2
    site.run("verify", "--deep")


def test_an_array_of_an_unchanged_part_is_mended_before_a_new_release_shares_it(any_site):
    site = any_site.tokens(parts=1)
    site.build()
    time.sleep(1.1 if site.store.remote else 0)  # S3 gives times in whole seconds.
    damage(site)
    site.land(1, {"new": track("new")})
    assert site.build()["datasets"]["music"]["release"] == 2
    site.run("verify", "--deep")


def test_a_build_with_nothing_else_to_do_mends_an_array_that_kept_its_mtime(site):
    site.tokens(parts=1).build()
    (array,) = site.folder.glob("store/bundles/songs/shards/*.npy")
    sound = array.read_bytes()
    swap(array, sound[:-2] + b"\xff\xff")
    assert site.build()["datasets"]["music"]["release"] == 1
    assert array.read_bytes() == sound


def test_arrays_are_hashed_once_after_the_store_is_copied_and_otherwise_never(site):
    def hashed():
        with mock.patch.object(Store, "is_intact", autospec=True, side_effect=Store.is_intact) as is_intact:
            assert site.build()["built"] == 0
        return sum(call.args[1].path.endswith(".npy") for call in is_intact.call_args_list)

    del site.tokens(parts=2).settings["datasets"]["music"]["export"]
    site.build()
    assert hashed() == 0
    shutil.copytree((site.folder / "store").rename(site.folder / "old"), site.folder / "store")
    assert [hashed(), hashed()] == [2, 0]


def test_damage_is_found_in_a_copy_of_the_store_whose_records_arrived_last(site):
    site.tokens(parts=1).build()
    damage(site)
    time.sleep(0.02)
    (record,) = site.folder.glob("store/bundles/songs/parts/*")
    record.touch()
    site.build()
    site.run("verify", "--deep")


def test_damage_is_found_though_the_builders_clock_was_fast(site):
    with mock.patch("prep_assets.engine.part.time", mock.Mock(time=lambda: time.time() + 3600)):
        site.tokens(parts=1).build()
    damage(site)
    site.build()
    site.run("verify", "--deep")


def test_the_rows_of_a_kind_without_manifests_are_mended(site, tmp_path):
    furnish(site, "speakers", tmp_path)
    site.build()
    shards = site.folder / "store/bundles"
    sound, damaged, *_ = sorted(shards.glob("*/shards/*.rows.parquet"))
    sound.touch()
    swap(damaged, damaged.read_bytes()[::-1])
    site.build()
    site.run("verify", "--deep")


def test_a_takedown_mends_what_its_release_shares(site):
    site.tokens(parts=2).build()
    damage(site)
    site.run("takedown", "songs-1-0", "-j", 1)
    site.run("verify", "--deep")


def test_a_part_that_cannot_be_mended_fails_a_takedown_and_does_not_stop_it(site, monkeypatch):
    del site.tokens(parts=2).settings["datasets"]["music"]["export"]
    site.build()
    damage(site)
    monkeypatch.setattr("prep_assets.kinds.tokens.kind.Tokens.find_uids", None)
    assert "verify --deep --repair" in site.run("takedown", "songs-1-0", "-j", 1, code=1).err
    assert Store(site.store).release_numbers("music") == [1, 2]


def test_a_takedown_names_a_damaged_array_whose_sources_are_gone(site):
    del site.tokens(parts=2).settings["datasets"]["music"]["export"]
    site.build()
    damage(site)
    shutil.rmtree(site.folder / "bundles")
    assert ".npy is damaged in it" in site.run("takedown", "songs-1-0", "-j", 1, code=1).err
    assert "songs-1-0" not in site.uids()


@pytest.mark.parametrize("command", [("takedown", "songs-1-0", "-j", 1), ("rollback", "music", 1)], ids=itemgetter(0))
@pytest.mark.parametrize(
    ("clock_ahead_s", "record_later_s"), [(3600, 0), (-1, 3600)], ids=["in_the_tick_of_its_record", "before_a_copy"]
)
def test_damage_since_a_release_is_found_whichever_time_misleads(site, command, clock_ahead_s, record_later_s):
    del site.tokens(parts=2).settings["datasets"]["music"]["export"]
    site.build()
    site.land(2, {"new": track("new")})
    created = datetime.now(UTC) + timedelta(seconds=clock_ahead_s)
    with mock.patch("prep_assets.release.commit.now", created.isoformat):
        site.build()
    damaged_ns = Path(str(damage(site))).stat().st_ctime_ns
    os.utime(str(site.store / paths.dataset("music").release(2)), ns=(0, damaged_ns + record_later_s * 10**9))
    shutil.rmtree(site.folder / "bundles")
    assert "damaged" in site.run(*command, code=1).err


def without_sources(site):
    """Two bundles, whose damage nothing can mend. Only `songs` is taken down from."""
    del site.tokens(parts=1, bundle="others").tokens(parts=2).settings["datasets"]["music"]["export"]
    site.build()
    shutil.rmtree(site.folder / "bundles")
    store = Store(site.store)
    return store.contents(store.release("music"))


def test_a_takedown_does_not_vouch_for_the_damage_that_it_named(site):
    without_sources(site)
    damage(site)
    for uid in ("songs-1-0", "songs-1-0", "songs-1-1"):
        assert ".npy is damaged in it" in site.run("takedown", uid, "-j", 1, code=1).err
    assert "is missing or damaged" in site.run("rollback", "music", 2, code=1).err


@pytest.mark.parametrize("harmed", ["stage_table", "index_piece", "deleted_array"])
def test_a_takedown_names_any_damaged_file_that_its_release_shares(site, harmed):
    contents = without_sources(site)
    file = {
        "stage_table": contents.bundles["others"].parts["0"]["segments"],
        "index_piece": contents.splits["tr"].pieces[0].file,
        "deleted_array": contents.shards[0].arrays["tokens"].file,
    }[harmed]
    (site.store / file.path).delete() if harmed == "deleted_array" else flip(site.store / file.path)
    assert f"{file.path} is damaged in it" in site.run("takedown", "songs-1-0", "-j", 1, code=1).err


def test_a_takedown_and_a_rollback_hash_no_array_that_is_as_the_build_left_it(site):
    array = without_sources(site).shards[0].arrays["tokens"].file
    with mock.patch.object(Store, "is_intact", autospec=True, side_effect=Store.is_intact) as is_intact:
        site.run("takedown", "songs-1-0", "-j", 1)
        site.run("rollback", "music", 1)
    assert array not in [call.args[1] for call in is_intact.call_args_list]


def test_a_rollback_shares_no_damaged_array_with_the_newest_release(site):
    site.tokens(parts=1).build()
    site.land(1, {"new": track("new")})
    site.build()
    damage(site)
    assert "is missing or damaged" in site.run("rollback", "music", 1, code=1).err


def test_a_piece_of_the_index_is_mended_before_a_new_release_shares_it(site):
    site.tokens(parts=1).tokens(parts=1, bundle="others").build()
    store = Store(site.store)
    for piece in store.contents(store.release("music")).splits["tr"].pieces:
        flip(site.store / piece.file.path)
    site.land(1, {"new": track("new")})
    site.build()
    assert len(site.uids()) > 8


def test_a_rollback_brings_back_no_damaged_array(site):
    site.tokens(parts=1).build()
    damage(site)
    site.land(0, {f"songs-0-{n}": track(f"encoded again {n}") for n in range(4)})
    site.build()
    assert "is missing or damaged" in site.run("rollback", "music", 1, code=1).err
    assert Store(site.store).release_numbers("music") == [1, 2]


def test_a_part_that_cannot_be_mended_stops_the_release(site, monkeypatch):
    talks(site, "a", manifest="m.jsonl").put("m.jsonl", jsonl([{"file_name": "a.wav", "speaker": "anna"}]))
    site.build()
    damage(site)
    site.put("m.jsonl", jsonl([{"file_name": "a.wav", "speaker": "hanna"}]))
    monkeypatch.setattr("prep_assets.kinds.audio.kind.Audio.find_uids", None)
    assert "verify --deep --repair" in site.run("build", "-j", 1, code=1).err
    assert Store(site.store).release_numbers("music") == [1]

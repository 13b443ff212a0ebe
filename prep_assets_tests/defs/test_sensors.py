"""The `reconcile` sensor, tick by tick."""

import shutil

import dagster as dg
import pytest

from prep_assets.backends import LocalLocation
from prep_assets.defs.scope import asset_key
from prep_assets_tests.support.instance import Instance, shards, times
from prep_assets_tests.support.site import SMALL_LAYOUT, track


def built(instance):
    return [part for _, part in shards(instance.settle(), reused=False)]


def newest(site):
    return max(int(file.stem) for file in site.folder.glob("store/datasets/music/releases/??????.json"))


def test_each_change_rebuilds_only_the_parts_that_it_affects(site, instance):
    site.tokens(parts=3, tracks=1)
    results = instance.settle()
    assert (len(shards(results, reused=False)), times(results, "info_index"), times(results, "export")) == (3, 1, 1)
    assert instance.message == "Everything is up to date."

    site.land(10, {"new": track("new")})
    site.land(1, {"other": track("other")})
    site.describe({"songs-2-0": {"text": "Words."}, "songs-0-0": {"tags": ["jazz"]}})
    results = instance.settle()
    assert [part for _, part in shards(results, reused=False)] == ["1", "10", "2"]
    assert (times(results, "info_index"), newest(site)) == (1, 2)
    assert {"new", "other"} <= set(site.uids())
    assert len(site.open().filter(tags="jazz")) == 1

    site.describe({"songs-0-0": {"tags": ["folk"]}})
    results = instance.settle()
    assert (shards(results, reused=False), times(results, "info_index"), newest(site)) == ([], 1, 3)
    assert len(site.open().filter(tags="folk")) == 1

    site.settings["bundles"]["songs"]["task"] = "covers"
    assert built(instance) == ["0", "1", "10", "2"]
    assert list(instance.colours()) == ["0", "1", "2", "10"]


def test_what_build_made_turns_green_even_if_dagsters_history_is_lost(site, instance):
    site.tokens(parts=3).build()
    results = instance.settle()
    assert (shards(results, reused=False), len(shards(results, reused=True))) == ([], 3)
    assert set(instance.colours().values()) == {"green"}

    shutil.rmtree(site.folder / ".dagster")
    fresh = Instance(site)
    with fresh.dagster:
        assert built(fresh) == []
        assert (fresh.facts("music", "info_index")["release"], newest(site)) == (1, 1)


def test_one_corrupt_archive_in_twenty_is_red_alone_until_it_is_replaced(site, instance):
    archive = site.tokens(parts=20, tracks=1).root / "bundles/songs/coarse/part_7.npz"
    whole = archive.read()
    archive.write(whole[: len(whole) // 2])
    results = instance.settle()
    assert instance.colours() == {str(part): "red" if part == 7 else "green" for part in range(20)}
    assert "coarse/part_7.npz" in instance.cause("songs", "7")
    assert "part 7 failed, and waits for its input to change" in instance.message
    assert not any(event.is_step_up_for_retry for result in results for event in result.all_events)
    assert times(results, "info_index") == 0

    archive.write(whole)
    assert built(instance) == ["7"]
    assert set(instance.colours().values()) == {"green"}
    assert len(site.uids()) == 20


def test_a_part_that_is_still_landing_is_waited_for(site, instance):
    site.tokens(parts=1).run("backfill", "songs")
    site.land(1, {"late": track("late")})
    (site.root / "bundles/songs/coarse/part_1.npz").delete()
    assert built(instance) == []
    assert "part 1 has only half landed" in instance.message

    site.settings["settle_s"] = 3600
    site.land(1, {"late": track("late")})
    assert instance.tick() == []
    assert "still landing" in instance.message
    assert (instance.colours()["1"], newest(site)) == ("missing", 1)

    site.settings["settle_s"] = 0
    assert built(instance) == ["1"]
    assert "late" in site.uids()


def test_a_blocked_release_is_not_tried_again_until_something_changes(site, instance):
    semantic, coarse = track("bad")
    site.tokens(parts=1).land(1, dict.fromkeys(["bad", "worse"], (semantic, coarse - 5000)))
    assert [result.success for result in instance.settle()] == [True, False]
    assert "max_invalid_fraction" in instance.message
    site.settings["datasets"]["music"]["max_invalid_fraction"] = 0.5
    assert times(instance.settle(), "export") == 1


@pytest.mark.parametrize("ended_by", ["command", "Launchpad"])
def test_a_rollback_holds_until_it_is_ended(site, instance, ended_by):
    index = [dg.AssetKey(["music", "info_index"])]
    site.tokens(parts=1).build()
    first = site.uids()
    site.land(1, {"regretted": track("regretted")})
    site.build()
    site.run("rollback", "music", 1)
    site.land(2, {"new": track("new")})
    results = instance.settle()
    assert (shards(results, reused=False), times(results, "info_index")) == ([("songs", "2")], 1)
    assert (site.uids(), newest(site), instance.facts("music", "info_index")["release"]) == (first, 3, 3)
    assert "rollback music --end" in instance.message
    assert instance.materialize(index).success
    assert "rollback to 1" in instance.facts("music", "info_index")["held"]
    assert "rollback music --end" in site.run("backfill", "songs", "-j", 1).out

    if ended_by == "command":
        site.run("rollback", "music", "--end")
        instance.settle()
    else:
        instance.materialize(index, config={"ops": {"music_info_index": {"config": {"end_rollback": True}}}})
    assert site.uids() == [*first, "regretted", "new"]


def test_discovered_folders_of_any_name_get_assets_without_a_listing_at_load(site, instance, monkeypatch):
    names = ["my songs (v2)", "my-songs-v2", "歌", "class", "music"]
    for name in names:
        site.tokens(parts=1, tracks=1, bundle=name)
    (site.folder / "bundles/back\\slash").mkdir()
    rule = {"path": "bundles/*", "kind": "tokens", "manifest": "manifests/{name}.jsonl", "layout": SMALL_LAYOUT}
    site.settings |= {"bundles": {}, "discover": [rule]}
    assert instance.tick() == []
    assert "have changed" in instance.message
    instance.settle()
    assert sorted(site.uids()) == sorted(f"{name}-0-0" for name in names)
    assert "back\\\\slash' is not used" in instance.message

    monkeypatch.setattr(LocalLocation, "folders", pytest.fail)
    monkeypatch.setattr(LocalLocation, "files", pytest.fail)
    assert {asset_key(name, "shard") for name in names} <= instance.defs().resolve_asset_graph().get_all_asset_keys()


def test_a_bundle_that_cannot_be_listed_holds_up_no_other(site, instance):
    site.tokens(parts=1).tokens(parts=0, bundle="absent")
    site.settings["datasets"] = {"music": {"bundles": ["songs"]}, "other": {"bundles": ["absent"]}}
    assert built(instance) == ["0"]
    assert "other: waiting for absent" in instance.message
    assert site.uids()

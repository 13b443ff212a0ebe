"""What Dagster's own resolver, and so its UI, calls stale."""

import os

import dagster as dg

from prep_assets_tests.support.instance import STAGES, between, not_fresh, shards
from prep_assets_tests.support.site import track

MANIFEST = dg.AssetKey(["songs", "manifest"])


def test_built_parts_stay_fresh_when_the_manifest_is_indexed_again(site, instance):
    site.tokens(parts=2)
    instance.settle()
    assert not_fresh(instance) == {}

    site.describe({"songs-1-0": {"tags": ["jazz"]}})
    instance.settle()
    assert not_fresh(instance) == {}


def test_a_change_makes_stale_what_comes_next(site, instance):
    site.tokens(parts=2)
    instance.settle()
    site.land(1, {"songs-1-0": track("another take")})
    assert instance.materialize([dg.AssetKey(["songs", stage]) for stage in STAGES], between(1, 1)).success
    assert not_fresh(instance) == {("info_index", None): "STALE"}

    site.settings["bundles"]["songs"]["task"] = "covers"
    assert instance.materialize([MANIFEST]).success
    assert not_fresh(instance).keys() == {("info_index", None), ("uids", "0"), ("uids", "1")}


def test_an_index_that_built_its_own_parts_is_fresh(site, instance):
    site.tokens(parts=2)
    instance.settle()
    site.land(1, {"songs-1-0": track("another take")})
    site.land(2, {"new": track("new")})
    config = {"ops": {"music_info_index": {"config": {"allow_removed": True}}}}
    assert instance.materialize(
        [dg.AssetKey(["music", stage]) for stage in ("info_index", "export")], config=config
    ).success
    assert not_fresh(instance) == {}


def test_touching_a_source_leaves_nothing_stale(site, instance):
    site.tokens(parts=2)
    instance.settle()
    os.utime(site.folder / "bundles/songs/coarse/part_1.npz", (1e9, 1e9))
    assert shards(instance.settle(), reused=False) == [("songs", "1")]
    assert (not_fresh(instance), instance.message) == ({}, "Everything is up to date.")


def test_an_upgrade_that_changes_no_content_leaves_nothing_stale(site, instance, monkeypatch):
    site.tokens(parts=1)
    instance.settle()
    for module in ("engine.selection", "defs.factory"):
        monkeypatch.setattr(f"prep_assets.{module}.INDEX_VERSION", "next")
    instance.settle()
    assert (not_fresh(instance), site.open().release) == ({}, 1)

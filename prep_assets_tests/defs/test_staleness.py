"""What Dagster's own resolver, and so its UI, calls stale."""

import os

import dagster as dg
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from prep_assets_tests.support.instance import between, shards
from prep_assets_tests.support.site import track

STAGES = ("uids", "segments", "shard")
MANIFEST = dg.AssetKey(["songs", "manifest"])


def not_fresh(instance):
    """The status of each asset and partition that is stale or missing."""
    graph = instance.defs().resolve_asset_graph()
    resolver = CachingStaleStatusResolver(instance.dagster, graph, LoadingContextForTest(instance.dagster))
    places = [("songs", "manifest", None), ("music", "info_index", None), ("music", "export", None)]
    places += [("songs", stage, part) for stage in STAGES for part in instance.colours()]
    statuses = {(stage, part): resolver.get_status(dg.AssetKey([owner, stage]), part) for owner, stage, part in places}
    return {place: status.name for place, status in statuses.items() if status.name != "FRESH"}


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

"""`min_release_interval_s` holds back the sensor's new releases, and nothing else."""

import time
from datetime import datetime, timedelta
from types import SimpleNamespace

import dagster as dg

from prep_assets.store import Store
from prep_assets_tests.support.instance import shards, times
from prep_assets_tests.support.site import track


def newest(site):
    return Store(site.store).release("music")


def test_parts_are_built_at_once_and_published_when_the_interval_is_over(site, instance, monkeypatch):
    site.tokens(parts=1).settings["datasets"]["music"]["min_release_interval_s"] = 3600
    instance.settle()
    assert (newest(site).number, instance.message) == (1, "Everything is up to date.")

    site.land(1, {"new": track("new")})
    results = instance.settle()
    assert (len(shards(results, reused=False)), times(results, "info_index"), newest(site).number) == (1, 0, 1)
    due = datetime.fromisoformat(newest(site).created) + timedelta(hours=1)
    assert f"until {due:%Y-%m-%d %H:%M:%S} UTC, 3,600 s after release 1" in instance.message

    (site.folder / "out").unlink()
    assert (times(instance.settle(), "export"), newest(site).number) == (1, 1)
    assert site.exported()

    later = SimpleNamespace(time=lambda: time.time() + 3600, monotonic=time.monotonic)
    monkeypatch.setattr("prep_assets.defs.reconcile.time", later)
    instance.settle()
    assert (newest(site).number, site.uids()[-1]) == (2, "new")


def test_commands_and_buttons_publish_within_the_interval_and_the_sensor_shows_their_releases(site, instance):
    site.tokens(parts=1).settings["datasets"]["music"]["min_release_interval_s"] = 3600
    site.build()
    site.land(1, {"new": track("new")})
    site.build()
    site.land(2, {"newer": track("newer")})
    assert instance.materialize([dg.AssetKey(["music", "info_index"])]).success
    site.run("takedown", "songs-0-0")
    instance.settle()
    assert [instance.facts("music", stage)["release"] for stage in ("info_index", "export")] == [4, 4]


def test_the_interval_is_no_input_of_a_release(site):
    site.tokens(parts=1).build()
    site.settings["datasets"]["music"]["min_release_interval_s"] = 60
    assert site.run("plan", "--json").json["index"] == []

    site.land(2, {"new": track("new")})
    site.build()
    assert "min_release_interval_s" not in newest(site).settings["dataset"]

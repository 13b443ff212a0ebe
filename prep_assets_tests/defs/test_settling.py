"""The sensor and sources on S3, whose times and versions say less than those on disk."""

import time

import msgspec
import pytest

from prep_assets.backends import Entry, Locator
from prep_assets.defs.sensor import State
from prep_assets.defs.settling import still_landing
from prep_assets_tests.support.instance import Instance, corrupt
from prep_assets_tests.support.site import Site, track


@pytest.fixture
def skip(monkeypatch):
    """Moves the clock on by some seconds."""
    skipped, now = [], time.time
    monkeypatch.setattr(time, "time", lambda: now() + sum(skipped))
    return skipped.append


@pytest.fixture
def remote(bucket, tmp_path):
    """A project whose sources are on a server that dates every object years ago."""
    site = Site(tmp_path / "remote", Locator()("s3://tests")).tokens(parts=2, manifest=None, task="plain")
    del site.settings["datasets"]["music"]["export"]
    return site


@pytest.mark.servers
def test_each_part_settles_from_when_the_sensor_first_sees_it_as_it_is(remote, skip):
    remote.settings["settle_s"] = 1000
    instance = Instance(remote)
    instance.settle()
    assert "part 0-1 was first seen as it is less than 1,000 s ago" in instance.message
    skip(600)
    remote.land(1, {"late": track("late")})
    assert instance.tick() == []
    skip(600)
    instance.settle()
    assert instance.colours() == {"0": "green", "1": "missing"}
    skip(600)
    instance.settle()
    assert "late" in remote.uids()


def test_a_manifest_settles_too_and_alongside_the_parts(site, instance, skip):
    site.tokens(parts=1).settings["settle_s"] = 1000
    skip(5000)
    assert instance.tick() == []
    assert "its manifest was first seen as it is less than 1,000 s ago" in instance.message
    assert instance.colours() == {"0": "missing"}
    skip(1000)
    instance.settle()
    assert instance.colours() == {"0": "green"}


def test_the_first_tick_on_a_built_project_waits_for_nothing_but_a_changed_table_settles(site, instance, skip):
    site.put("scores.csv", b"id,snr\nsongs-0-0,1\n")
    site.tokens(parts=1, scores="scores.csv").settings["settle_s"] = 1000
    site.run("backfill", "songs", "-j", 1)
    assert (instance.tick(), instance.message) == ([], "Everything is up to date.")
    site.put("scores.csv", b"id,snr\nsongs-0-0,22\n")
    assert instance.tick() == []
    assert instance.message.startswith("music: a table of songs was first seen")
    skip(1000)
    instance.settle()
    assert site.open().release == 2


def test_the_first_tick_does_not_take_a_part_that_has_failed_for_one_that_is_landing(site, instance):
    corrupt(site.tokens(parts=2), 1)
    site.settings["settle_s"] = 1000
    site.run("backfill", "songs", "-j", 1, code=1)
    assert instance.tick() == []
    assert "part 1 failed" in instance.message and "landing" not in instance.message


def test_a_bundle_that_the_tick_had_no_time_for_is_not_called_up_to_date(site, instance, monkeypatch):
    site.tokens(parts=1).tokens(parts=1, bundle="unused").settings["datasets"]["music"]["bundles"] = ["songs"]
    site.run("backfill", "songs", "-j", 1)
    monkeypatch.setattr("prep_assets.defs.reconcile.BUDGET_S", -1)
    assert (instance.tick(), instance.message) == ([], "unused: it is waiting for its turn to be listed")


@pytest.mark.servers
def test_an_archived_part_is_tried_now_and_then_until_it_is_restored(remote, bucket, skip):
    remote.settings["settle_s"] = 0
    bucket.archived.add("bundles/songs/coarse/part_1.npz")
    instance = Instance(remote)
    assert len(instance.settle()) <= 3
    assert instance.colours() == {"0": "green", "1": "red"}
    assert "trying again in" in instance.message and "is archived" in instance.message
    bucket.archived.clear()
    skip(3600)
    instance.settle()
    assert "songs-1-0" in remote.uids()


@pytest.mark.servers
def test_a_tick_does_not_wait_out_throttling(remote, bucket, monkeypatch):
    monkeypatch.setenv("PREP_ASSETS_RETRY_S", "600")
    monkeypatch.setattr("prep_assets.backends.retries.FIRST_DELAY_S", 0)
    faults = iter([(503, "SlowDown")] * 5)
    bucket.fault = lambda request: next(faults, None) if request.key.startswith("bundles/songs/coarse/") else None
    instance = Instance(remote)
    assert instance.tick() == []
    assert "503 SlowDown" in instance.message


def test_the_state_of_a_large_backlog_is_small_and_empties():
    parts = {str(number): {"a.npz": Entry("a.npz", 1, "etag", 0.0)} for number in range(34_416)}
    landing, seen = still_landing(parts, [], 100.0, 15)
    assert len(landing) == len(parts)
    assert len(msgspec.json.encode(State(sightings={"songs": seen}))) < 7 * len(parts)
    assert still_landing(parts, seen, 115.0, 15) == (set(), seen)
    assert still_landing({}, seen, 115.0, 15) == (set(), [])


def test_a_state_from_before_sightings_were_kept_loads():
    state = msgspec.json.decode('{"settings":"a","snapshots":{"songs":{"at":1.0}},"notes":""}', type=State)
    assert (state.snapshots["songs"].at, state.sightings) == (1.0, {})

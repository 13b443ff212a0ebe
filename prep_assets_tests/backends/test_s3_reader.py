"""A trainer that reads a store on S3."""

import pickle

import pytest

from prep_assets import open_dataset
from prep_assets.backends import Locator
from prep_assets.errors import ConfigError, DeniedError, MissingError, TransientError
from prep_assets.store import paths
from prep_assets_tests.support.servers import free_ports
from prep_assets_tests.support.site import Site

pytestmark = pytest.mark.servers


@pytest.fixture
def site(bucket, tmp_path):
    site = Site(tmp_path, Locator()("s3://tests")).tokens(parts=1)
    site.build()
    return site


def only_get(request):
    return request.action in ("GET", "HEAD")


def test_a_numbered_release_needs_only_get_object(site, bucket, tmp_path):
    expected = site.open(cache_dir=tmp_path / "other").batch([0, 1])["tokens"]
    bucket.allows = only_get
    rows = pickle.loads(pickle.dumps(site.open(release=1)))
    assert (rows.batch([0, 1])["tokens"] == expected).all()
    with pytest.raises(DeniedError, match=r"needs s3:ListBucket.*`release=`"):
        site.open()
    with pytest.raises(DeniedError, match="an absent object gets this answer too"):
        site.open(release=2)


def test_a_reader_that_may_not_list_still_leaves_out_what_was_taken_down(site, bucket):
    site.run("takedown", "songs-0-0")
    del bucket.objects[f"store/{paths.TAKEDOWN_LIST}"]  # As an earlier version left the store.
    site.build()
    assert f"store/{paths.TAKEDOWN_LIST}" in bucket.objects
    site.run("takedown", "songs-0-1")
    bucket.allows = only_get
    with pytest.warns(UserWarning, match="2 of its .* rows were taken down"):
        rows = site.open(release=1)
    assert {rows.meta(row)["id"] for row in range(len(rows))} == {"songs-0-2", "songs-0-3"}


def test_a_purged_release_does_not_open_from_the_cache(site, bucket):
    site.open(release=1).batch([0])
    site.run("takedown", "songs-0-0", "--purge", "--yes")
    bucket.allows = only_get
    with pytest.raises(MissingError, match="was removed"):
        site.open(release=1)
    bucket.allows = lambda request: only_get(request) and request.key != f"store/{paths.dataset('music').tombstone(1)}"
    with pytest.raises(DeniedError):
        site.open(release=1)


def test_a_tombstone_that_is_listed_and_denied_is_not_taken_for_absent(site, bucket):
    tombstone = f"store/{paths.dataset('music').tombstone(1)}"
    bucket.allows = lambda request: request.key != tombstone
    assert site.open(release=1).release == 1
    bucket.objects[tombstone] = b"{}"
    with pytest.raises(DeniedError, match=tombstone):
        site.open(release=1)


def test_a_reader_names_its_own_server_and_so_do_its_workers(site, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    bucket.allows = lambda request: request.identity is None
    rows = open_dataset("s3://tests/store", "music", s3={"endpoint_url": bucket.endpoint, "anonymous": True})
    assert len(pickle.loads(pickle.dumps(rows)).batch([0, 1])["tokens"]) == 2
    with pytest.raises(ConfigError, match="Did you mean 'endpoint_url'"):
        site.open(s3={"endpoint": bucket.endpoint})


def test_a_reader_outlasts_minutes_of_throttling(site, bucket, clock):
    rows = pickle.loads(pickle.dumps(site.open()))
    bucket.fault = lambda request: (503, "SlowDown") if clock.monotonic() < 570 else None
    assert len(rows.batch([0])["tokens"]) == 1
    assert clock.monotonic() >= 570


def test_a_reader_waits_for_a_server_only_once_it_has_answered(site, clock, monkeypatch):
    rows = site.open()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(TransientError):
        site.open()
    assert clock.monotonic() <= 3
    with pytest.raises(TransientError):
        rows.batch([0])
    assert clock.monotonic() >= 600

"""A server that ignores `If-None-Match` on PUT is found before anything relies on it."""

import pytest

from prep_assets.backends import Locator
from prep_assets_tests.support.site import Site, track


@pytest.fixture
def songs(bucket, tmp_path):
    site = Site(tmp_path, Locator()("s3://bucket/project")).tokens(parts=1)
    site.build()
    site.land(1, {"new": track("new")})
    bucket.has_conditional_writes = False
    return site


@pytest.mark.parametrize("command", [["build"], ["takedown", "songs-0-0"], ["rollback", "music", 1]])
def test_a_command_that_publishes_is_refused_and_leaves_nothing(songs, bucket, command):
    before = dict(bucket.objects)
    assert "ignores If-None-Match" in songs.run(*command, code=1).err
    assert bucket.objects == before


def test_readers_send_no_probe(songs, bucket, tmp_path):
    bucket.requests.clear()
    assert len(songs.uids()) > 0
    songs.run("plan")
    songs.run("pull", "music", tmp_path / "copy")
    assert {request.action for request in bucket.requests} <= {"GET", "HEAD", "LIST"}

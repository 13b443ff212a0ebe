"""A reader is told that its release was removed, and not to repair it."""

import pytest

from prep_assets import PrepError
from prep_assets.backends import Locator
from prep_assets_tests.support.site import Site, track


@pytest.mark.parametrize(("where", "reason"), [("disk", "gc"), ("disk", "takedown"), ("bucket", "gc")])
def test_on_opening_and_in_mid_read(tmp_path, request, where, reason):
    bucket = request.getfixturevalue("bucket") if where == "bucket" else None
    site = Site(tmp_path, Locator()("s3://tests/site") if bucket else None).tokens(parts=1)
    site.build()
    rows = site.open()
    if reason == "gc":
        site.land(0, {"other": track("other", 300)})
        site.build("--allow-removed")
        site.run("gc", "--keep", 1, "--yes")
    else:
        site.run("takedown", "songs-0-1", "--purge", "--yes", "-j", 1)
    message = rf"Release 1 of 'music' was removed on \d{{4}}-\d\d-\d\d \({reason}\)\. Choose another"
    for read in (lambda: rows[0], lambda: rows.meta(0), lambda: site.open(release=1)):
        with pytest.raises(PrepError, match=message):
            read()
    if bucket:  # As a bucket answers one who may not list it.
        bucket.allows = lambda request: request.action != "LIST" and request.key in bucket.objects
        with pytest.raises(PrepError, match=message):
            rows[0]


def test_a_file_lost_from_a_kept_release_still_calls_for_repair(site):
    site.tokens(parts=1).build()
    rows = site.open()
    for file in site.folder.glob("store/bundles/*/shards/*.npy"):
        file.unlink()
    with pytest.raises(PrepError, match="verify --repair"):
        rows[0]

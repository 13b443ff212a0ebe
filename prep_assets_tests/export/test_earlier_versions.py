"""Classic exports as version 0.1 left them: with no marks, and an empty object for an unfinished folder on S3."""

import pytest

from prep_assets.backends import Locator
from prep_assets_tests.support.maintenance import SECRET, furnish, holding
from prep_assets_tests.support.site import Site, track


@pytest.fixture(params=["disk", "s3"])
def old(request, tmp_path):
    """A site with two releases, both exported."""
    if request.param == "s3":
        request.getfixturevalue("bucket")
    site = Site(tmp_path / "site", Locator()("s3://tests/site") if request.param == "s3" else None)
    furnish(site, "tokens", None)
    site.build()
    site.land(3, {"late": track("late")})
    site.build()
    marks = [entry.name for entry in home_of(site).files() if entry.name.startswith(".prep-assets-export-")]
    assert len(marks) == 2
    for mark in marks:
        (home_of(site) / mark).delete()
    return site


def home_of(site):
    return site.root / ("out" if site.root.remote else ".out.versions")


def folders_of(site):
    return [name for name in home_of(site).folders() if (home_of(site) / name).files()]


def test_it_is_up_to_date_and_is_verified_and_collected(old):
    assert not old.build()["datasets"]["music"]["exported"]
    old.run("verify", "--deep")
    assert len(folders_of(old)) == 2
    old.run("gc", "--keep", 1, "--yes")
    assert len(folders_of(old)) == 1
    old.run("verify", "--deep")


def test_it_follows_a_rollback(old):
    old.run("export", "music", old.root / "copy", "--release", 1)
    old.run("rollback", "music", 1)
    assert old.exported() == old.exported("copy")


def test_a_purge_finds_finished_and_unfinished_folders(old):
    (home_of(old) / "7/metas_tr.jsonl").write(SECRET.encode())
    if old.root.remote:
        (home_of(old) / ".prep-assets-writing-7").write(b"")
    old.run("takedown", "songs-1-2", "--purge", "--yes", "-j", 1)
    assert holding(old, [SECRET.encode()]) == []
    assert not (home_of(old) / ".prep-assets-writing-7").stat()

import re
import shutil

import pytest

from prep_assets.store import Store
from prep_assets.store.leases import lease
from prep_assets_tests.support.maintenance import clean_build, files_of, flip, rows_of
from prep_assets_tests.support.site import track


def age(site, releases=4):
    """Each release has another version of part 0."""
    site.tokens(parts=2, tracks=2)
    for number in range(releases):
        site.land(0, {f"version{number}": track(f"version{number}")})
        site.build()
    return site


def data_in(site):
    return {path for path in files_of(site.store) if any(f"/{name}/" in path for name in ("shards", "stages", "index"))}


def test_it_keeps_the_newest_and_the_pinned(any_site):
    site = age(any_site, 5)
    site.run("pin", 1)
    kept, before = {number: rows_of(site, number) for number in (1, 3, 4, 5)}, files_of(site.store)
    assert "dry run" in site.run("gc").out
    assert files_of(site.store) == before
    assert site.run("gc", "--yes", "--json").json["releases"] == {"music": [2]}
    assert {number: rows_of(site, number) for number in kept} == kept
    assert "nothing to remove" in site.run("gc", "--yes").out
    if site.root.remote:
        assert [name for name in "12345" if (site.root / "out" / name).files()] == list("1345")


def test_what_is_left_is_what_a_clean_build_would_write(site, tmp_path):
    age(site).put("store/bundles/songs/shards/.prep-assets-tmp-0a", b"left by a killed build")
    before = files_of(site.root)
    freed = site.run("gc", "--keep", 1, "--yes", "--json").json["bytes"]
    assert freed == sum(
        len(data)
        for path, data in before.items()
        if not (site.root / path).stat() and not re.search(r"\.prep-assets-(export|recordings)-", path)
    )
    assert data_in(site) == data_in(clean_build(site, tmp_path / "clean"))
    site.land(0, {"next": track("next")})
    report = site.build()
    assert (report["built"], report["datasets"]["music"]["release"]) == (1, 5)


def test_parts_that_wait_for_their_release_are_kept(site):
    age(site, 1).land(2, {"waiting": track("waiting")})
    site.land(3, {"half": (track("half")[0], None)})
    site.put("bundles/songs/coarse/part_3.npz", b"")
    site.build(code=1)
    shutil.move(site.folder / "bundles", site.folder / "away")
    assert "cannot be planned" in site.run("gc", "--keep", 1, "--yes").err
    shutil.move(site.folder / "away", site.folder / "bundles")
    site.run("gc", "--keep", 1, "--yes")
    site.land(3, {"half": track("half")})
    assert site.build()["built"] == 1


def test_files_of_users_and_datasets_that_left_the_settings_are_kept(site):
    age(site)
    theirs = ["store/README", "store/bundles/songs/shards/mine.npy", "store/datasets/music/index/notes.json"]
    for path in theirs:
        site.put(path, b"mine")
    rows = rows_of(site)
    site.settings |= {"bundles": {}, "datasets": {}}
    site.run("gc", "--keep", 1, "--yes")
    assert (rows_of(site), [(site.root / path).read() for path in theirs]) == (rows, [b"mine"] * 3)


def test_it_deletes_nothing_while_it_cannot_tell_what_a_kept_release_needs(site):
    flip(age(site).store / "datasets/music/releases/000003.json")
    before = files_of(site.store)
    assert "release 3 is damaged" in site.run("gc", "--yes", code=1).err
    assert files_of(site.store) == before


@pytest.mark.parametrize("command", [("gc", "--yes"), ("takedown", "version0"), ("verify", "--repair")])
def test_nothing_is_deleted_while_a_build_holds_its_lease(site, command):
    age(site, 1)
    with lease(Store(site.store), "build"):
        before = files_of(site.store)
        assert "in use by a build" in site.run(*command, "--wait", 0, code=1).err
        assert files_of(site.store) == before
    site.run(*command, "--wait", 0)

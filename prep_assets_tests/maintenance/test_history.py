"""`releases`, `diff`, `rollback` and pins."""

import shutil

import pytest

from prep_assets.errors import MissingError
from prep_assets_tests.support.maintenance import clean_build, result_of, rows_of, truncate
from prep_assets_tests.support.site import track

HOUR_FRAMES = 25 * 3600


@pytest.fixture
def grown(site):
    """Release 2 has one more track than release 1."""
    site.tokens().build()
    site.land(3, {"new": track("new")})
    site.build()
    return site


def test_releases_lists_what_each_holds(grown):
    grown.run("pin", "music", 1)
    first, second = grown.run("releases", "--json").json["releases"]
    assert (first["pinned"], second["pinned"], second["rows"] - first["rows"]) == (True, False, 1)
    assert second["hours"] - first["hours"] == pytest.approx(100 / HOUR_FRAMES)
    assert "pinned" in grown.run("releases", "music").out
    assert "no longer" in grown.run("unpin", 1).out
    assert "pinned" not in grown.run("releases").out


def test_diff_tells_each_sort_of_change_apart(site):
    site.tokens(parts=1).land(1, {uid: track(uid) for uid in ("gone", "same", "longer", "retagged", "remixed")})
    site.land(2, {"moved": track("moved")})
    site.settings["datasets"]["music"] = {
        "splits": {"val": {"bundle": "songs", "parts": "0"}, "tr": {"bundle": "songs", "parts": "1-"}}
    }
    site.build()
    tracks = {uid: track(uid) for uid in ("added", "same", "retagged")}
    site.land(1, tracks | {"longer": track("longer", 550), "remixed": track("other")})
    site.describe({"retagged": {"tags": ["jazz"]}, "added": {"text": "la la", "lang": "en"}})
    site.settings["datasets"]["music"]["splits"] = {
        "val": {"bundle": "songs", "parts": "0,2"},
        "tr": {"bundle": "songs", "parts": "1"},
    }
    site.settings["seed"] = 7
    site.build()

    told = site.run("diff", "music", 1, 2, "--json").json
    assert (told["added"], told["removed"]) == (
        [{"bundle": "songs", "uid": "added"}],
        [{"bundle": "songs", "uid": "gone"}],
    )
    assert {each["uid"]: each["what"] for each in told["changed"]} == {
        "longer": ["data", "segments", "metadata"],
        "moved": ["split"],
        "remixed": ["data"],
        "retagged": ["metadata"],
    }
    assert told["datasets"]["songs_lyrics"]["added"] == {"uids": 1, "hours": pytest.approx(100 / HOUR_FRAMES)}
    assert told["datasets"]["songs"] == {
        "added": {"uids": 0, "hours": 0},
        "removed": {"uids": 1, "hours": pytest.approx(100 / HOUR_FRAMES)},
        "changed": {"uids": 4, "hours": pytest.approx(450 / HOUR_FRAMES)},
    }
    assert set(told["settings"]) == {"seed", "dataset.splits.val", "dataset.splits.tr"}
    assert told["settings"]["seed"] == [0, 7]
    assert "remixed (data)" in site.run("diff", 1, 2).out
    assert "0 added, 0 removed, 0 changed" in site.run("diff", 2, 2).out


def test_a_rollback_gives_the_old_export_and_its_end_a_clean_build(grown, tmp_path):
    grown.run("export", "music", grown.folder / "first", "--release", 1)
    grown.run("rollback", 1)
    assert grown.exported() == grown.exported("first")
    assert not grown.run("rollback", 1, "--json").json["published"]
    grown.run("rollback", "--end")
    assert grown.build()["datasets"]["music"]["release"] == 4
    assert result_of(grown) == result_of(clean_build(grown, tmp_path / "clean"))


@pytest.mark.parametrize("uid", ["songs-0-1", "new"])
def test_a_takedown_does_not_undo_a_rollback(grown, uid):
    grown.run("rollback", 1)
    expected = [row for row in rows_of(grown) if row[1] != uid]
    grown.run("takedown", uid, "--purge", "--yes")
    assert not grown.build()["datasets"]["music"]["published"]
    assert rows_of(grown) == expected


def test_a_rollback_needs_no_sources(grown):
    grown.run("rollback", 1)
    shutil.rmtree(grown.folder / "bundles")
    grown.run("rollback", 2)
    assert rows_of(grown) == rows_of(grown, 2)


def test_a_release_that_is_not_whole_is_not_published_again(grown):
    grown.run("rollback", 1)
    truncate(grown.store / min(path for path in grown.release_bytes() if path.endswith(".npy")))
    assert "not whole" in grown.run("rollback", 2, code=1).err
    assert len(grown.run("releases", "--json").json["releases"]) == 3


def test_a_removed_release_says_why(grown):
    grown.run("gc", "--keep", 1, "--yes")
    for command in (("rollback", 1), ("pin", 1), ("diff", 1, 2), ("report", "--release", 1)):
        assert "was removed" in grown.run(*command, code=1).err
    with pytest.raises(MissingError, match=r"removed on .* \(gc\)"):
        grown.open(release=1)


@pytest.mark.parametrize(
    ("command", "code", "told"),
    [
        (("diff", "music", 1), 2, "two release numbers"),
        (("rollback", "0"), 2, "a release number"),
        (("rollback",), 2, "a release number"),
        (("rollback", "music", 1, "--end"), 2, "only the dataset"),
        (("rollback", "musik", "--end"), 2, "Did you mean 'music'"),
        (("rollback", 9), 1, "no release 9"),
        (("unpin", 9), 1, "no release 9"),
        (("pin", "musik", 1), 2, "Did you mean 'music'"),
        (("releases", "musik"), 2, "Did you mean 'music'"),
        (("verify", "musik"), 2, "Did you mean 'music'"),
        (("takedown",), 2, "Give either"),
        (("takedown", " "), 2, "cannot be a uid"),
        (("takedown", "--file", "absent.txt"), 2, "does not exist"),
        (("takedown", "x", "--bundle", "song"), 2, "Did you mean 'songs'"),
    ],
)
def test_wrong_calls(site, command, code, told):
    site.tokens(parts=1, tracks=1).build()
    assert told in site.run(*command, code=code).err


def test_the_dataset_must_be_named_where_there_are_several(grown):
    grown.settings["datasets"]["more"] = {"bundles": ["songs"]}
    assert "music, more" in grown.run("rollback", 1, code=2).err

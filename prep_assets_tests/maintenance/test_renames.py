"""A takedown that names a bundle follows its data through renamings, and leaves other bundles alone."""

import pytest

from prep_assets_tests.support.maintenance import clean_build, flip, holding, result_of, rows_of, traces_of
from prep_assets_tests.support.site import track

TRACE = traces_of("gone")


@pytest.fixture
def two(site):
    """Two bundles with a uid `gone`, which is other data in each."""
    site.tokens(parts=0).land(0, {"a": track("a"), "gone": track("gone")})
    site.tokens(parts=0, bundle="other").land(0, {"gone": track("unrelated")}, "other")
    site.build()
    assert holding(site, TRACE)
    return site


def rename(site, old, new, *, move=False):
    options = site.settings["bundles"][new] = site.settings["bundles"].pop(old)
    if move:
        (site.folder / options["path"]).rename(site.folder / f"{options['path']}-moved")
        options["path"] += "-moved"


def holders(site):
    return sorted(row["bundle"] for row in site.explain("gone")["rows"])


@pytest.mark.parametrize(("name", "move"), [("v1", False), ("songs", True), ("v1", True)])
def test_after_the_takedown(two, name, move):
    two.run("takedown", "gone", "--bundle", "songs", "--purge", "--yes")
    rename(two, "songs", name, move=move)
    two.build()
    assert (holders(two), holding(two, TRACE)) == (["other"], [])

    two.tokens(parts=0, bundle="later").land(0, {"gone": track("unrelated too")}, "later")
    two.build()
    assert holders(two) == ["later", "other"]


@pytest.mark.parametrize("move", [False, True])
@pytest.mark.parametrize("named", ["songs", "v1"])
def test_before_the_takedown_and_through_a_rollback(two, move, named):
    rename(two, "songs", "v1", move=move)
    two.build()
    two.run("takedown", "gone", "--bundle", named)
    assert holders(two) == ["other"]
    two.run("rollback", "music", 1)
    assert sorted(row[1] for row in rows_of(two)) == ["a", "gone"]
    two.run("takedown", "gone", "--bundle", named, "--purge", "--yes")
    assert (holders(two), holding(two, TRACE)) == (["other"], [])


def test_two_bundles_may_swap_their_names(two):
    two.run("takedown", "gone", "--bundle", "songs")
    bundles = two.settings["bundles"]
    bundles["songs"], bundles["other"] = bundles["other"], bundles["songs"]
    two.build()
    assert holders(two) == ["songs"]


def test_a_second_bundle_on_the_same_files_is_spared(two):
    two.settings["bundles"]["twin"] = dict(two.settings["bundles"]["songs"])
    two.build()
    two.run("takedown", "gone", "--bundle", "songs")
    two.land(1, {"new": track("new")})
    two.build()
    assert holders(two) == ["other", "twin"]


@pytest.mark.parametrize("move", [False, True])
@pytest.mark.parametrize("named", ["songs", "v1"])
def test_before_the_takedown_with_no_build_between(two, move, named):
    rename(two, "songs", "v1", move=move)
    two.run("takedown", "gone", "--bundle", named, "--purge", "--yes")
    assert (holders(two), holding(two, TRACE)) == (["other"], [])
    two.build()
    assert holders(two) == ["other"]


def test_data_that_moves_to_a_new_bundle_while_its_own_carries_on(two):
    two.run("takedown", "gone", "--bundle", "songs")
    two.tokens(parts=0, bundle="old", manifest=None).land(0, {"a": track("a"), "gone": track("gone")}, "old")
    two.land(0, {"new": track("new")})
    two.build()
    assert (holders(two), two.build()["built"]) == (["other"], 0)


def test_names_hold_through_one_change_after_another(two, tmp_path):
    two.run("takedown", "gone", "--bundle", "songs", "--purge", "--yes")
    for old, new, move in [("songs", "v1", False), ("v1", "v1", True), ("v1", "v2", True)]:
        rename(two, old, new, move=move)
        two.build()
    two.run("gc", "--keep", 1, "--yes")
    two.land(1, {"gone": track("namesake"), "new": track("new")}, "songs-moved-moved")
    two.describe({"new": {}})
    two.build()
    assert (holders(two), "new" in two.uids()) == (["other"], True)
    assert result_of(clean_build(two, tmp_path / "clean")) == result_of(two)


@pytest.mark.parametrize("is_same", [True, False])
def test_recordings_tell_a_bundle_whose_name_and_path_are_new(site, is_same):
    site.tokens(parts=1, keep_fields=["speaker"]).describe({"songs-0-0": {"speaker": "anna"}})
    site.build()
    site.run("takedown", "--where", "speaker=anna", "--bundle", "songs")
    site.settings["bundles"].clear()
    site.tokens(parts=0, bundle="v1", keep_fields=["speaker"])
    seeds = {f"songs-0-{n}": 100 + 110 * n for n in ((1, 2, 3) if is_same else (1,))}
    site.land(0, {uid: track(uid, frames) for uid, frames in seeds.items()} | {"late": track("late")}, "v1")
    site.describe({"late": {"speaker": "anna"}}, "v1")

    before = files_of(site)
    site.run("plan")
    assert files_of(site) == before
    site.build()
    assert (("late" in site.uids()), site.build()["built"]) == (not is_same, 0)


def files_of(site):
    return {entry.name: (site.store / entry.name).read() for entry in site.store.files(recursive=True)}


def test_a_spared_bundle_stays_spared_when_its_name_and_path_change(two):
    two.land(0, {"gone": track("gone"), "b": track("b")}, "other")
    two.build()
    two.run("takedown", "gone", "--bundle", "songs")
    rename(two, "other", "v1", move=True)
    two.build()
    assert (holders(two), two.build()["built"]) == (["v1"], 0)


@pytest.mark.parametrize(("name", "folder"), [("songs", "later"), ("later", "songs")])
def test_a_new_bundle_may_take_the_name_or_the_path_that_another_has_given_up(two, name, folder):
    two.run("takedown", "gone", "--bundle", "songs")
    rename(two, "songs", "v1", move=True)
    two.build()
    two.tokens(parts=0, bundle=folder).land(0, {"gone": track("namesake")}, folder)
    rename(two, folder, name)
    two.build()
    assert holders(two) == sorted(["other", name])


def test_a_bundle_that_moves_is_known_although_another_takes_its_path(two):
    two.run("takedown", "gone", "--bundle", "songs")
    bundles = two.settings["bundles"]
    bundles["fresh"] = dict(bundles["songs"], manifest=None)
    rename(two, "songs", "songs", move=True)
    two.land(0, {"fresh": track("fresh")})
    two.land(1, {"gone": track("namesake")}, "songs-moved")
    two.build()
    assert holders(two) == ["other"]


def test_the_record_of_identities_outlives_damage_and_is_pulled(two):
    rename(two, "songs", "v1", move=True)
    two.build()
    two.run("takedown", "gone", "--bundle", "v1")
    record = two.store / "takedowns/known-bundles.json"
    whole = record.read()
    flip(record)
    two.run("pull", "music", two.folder / "copy")
    assert (two.folder / "copy/takedowns/known-bundles.json").read_bytes() == whole
    two.run("verify", code=1)
    two.run("verify", "--repair", "-j", 1)
    assert record.read() == whole

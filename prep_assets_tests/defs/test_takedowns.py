"""The sensor neither undoes a takedown nor overlooks one."""

from prep_assets.store import Store
from prep_assets_tests.support.maintenance import take_down_elsewhere
from prep_assets_tests.support.site import track


def test_it_lets_a_takedown_stand(site, instance):
    site.tokens(parts=0).land(0, {uid: track(uid) for uid in "abcdef"})
    site.settings["datasets"]["music"]["max_rows"] = 3
    instance.settle()
    first, *others = site.uids()
    site.run("takedown", first, "-j", 1)
    instance.settle()
    assert (site.uids(), Store(site.store).release_numbers("music")) == (others, [1, 2])


def test_it_builds_a_part_again_that_holds_an_excluded_uid(site, instance):
    site.tokens(parts=2, manifest=None)
    instance.settle()
    take_down_elsewhere(site, "songs-1-2")
    instance.settle()
    assert "songs-1-2" not in site.uids()


def test_it_completes_a_takedown_under_a_rollback(site, instance):
    site.tokens(parts=1, tracks=2, manifest=None).build()
    site.run("rollback", "music", 1)
    take_down_elsewhere(site, "songs-0-0")
    instance.settle()
    assert Store(site.store).release("music").cause == "takedown after rollback to 1"
    assert "rollback music --end" in instance.message


def test_it_keeps_a_parquet_export_and_then_rests(site, instance):
    site.tokens(parts=1).settings["datasets"]["music"]["export_format"] = "parquet"
    instance.settle()
    (file,) = (site.folder / "out").glob("*.parquet")
    file.unlink()
    instance.settle()
    assert file.exists()


def test_it_knows_a_bundle_under_a_new_name_and_path_before_publishing(site, instance):
    site.tokens(parts=1, manifest=None).build()
    site.run("takedown", "late", "--bundle", "songs", "--future")
    site.land(1, {"late": track("late"), "new": track("new")})
    (site.folder / "bundles/songs").rename(site.folder / "bundles/moved")
    site.settings["bundles"] = {"v1": site.settings["bundles"]["songs"] | {"path": "bundles/moved"}}
    instance.settle()
    assert {"late", "new"} & set(site.uids()) == {"new"}
    assert Store(site.store).release_numbers("music") == [1, 2]

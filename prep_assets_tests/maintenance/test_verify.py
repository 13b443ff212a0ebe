"""What `verify` does beyond the damage of `faults/test_damage.py`."""

import shutil

from prep_assets_tests.support.maintenance import files_of, flip, result_of, rows_of, truncate
from prep_assets_tests.support.site import track


def arrays(site):
    return [path for path in site.release_bytes() if path.endswith(".npy")]


def test_a_problem_names_the_file_and_the_releases_that_need_it(site):
    site.tokens().build()
    site.land(3, {"new": track("new")})
    site.build()
    path = arrays(site)[0]
    truncate(site.store / path)
    before = files_of(site.root)
    told = site.run("verify", code=1)
    assert path in told.out
    assert "music release 1, music release 2" in told.out
    assert "verify --repair" in told.err
    assert files_of(site.root) == before


def test_a_repair_builds_only_what_is_damaged_and_publishes_nothing(site):
    site.tokens().build()
    whole = result_of(site)
    site.land(3, {"new": track("new")})
    (site.store / arrays(site)[1]).delete()
    assert site.run("verify", "--repair", "--json").json["rebuilt"] == ["songs part 1"]
    assert result_of(site) == whole


def test_what_the_sources_no_longer_give_is_reported_and_never_reused(site):
    site.tokens(parts=1).build()
    flip(site.store / arrays(site)[0])
    site.land(0, {"other": track("other")})
    assert "backup" in site.run("verify", "--deep", "--repair", code=1).err
    site.build("--allow-removed")
    site.run("gc", "--keep", 1, "--yes")
    site.run("verify", "--deep")
    assert [row[1] for row in rows_of(site)] == ["other"]


def test_exports_made_by_hand_are_checked_and_mended_too(any_site):
    site = any_site.tokens()
    site.build()
    site.run("export", "music", site.root / "copy")
    site.land(3, {"new": track("new")})
    site.build()
    copy = site.exported("copy")
    flip(site.root / ("copy/1/data_tr.bin" if site.root.remote else "copy/data_tr.bin"))
    site.run("verify", "--deep", code=1)
    site.run("verify", "--deep", "--repair")
    assert site.exported("copy") == copy


def test_an_export_that_is_gone_or_behind_is_a_problem(site):
    site.tokens().build()
    (site.folder / "out").unlink()
    shutil.rmtree(site.folder / ".out.versions")
    assert "does not hold release 1" in site.run("verify", code=1).out
    site.run("verify", "--repair")
    assert "data_tr.bin" in site.exported()


def test_one_dataset_can_be_checked_alone(site):
    site.tokens(parts=1).tokens(parts=1, bundle="covers").settings["datasets"]["own"] = {"bundles": ["songs"]}
    site.build()
    truncate(site.store / next(path for path in arrays(site) if "covers" in path))
    site.run("verify", "own")
    site.run("verify", "music", code=1)


def test_an_empty_store_does_not_pass(site):
    assert "nothing to verify" in site.tokens().run("verify", code=1).err


def test_a_damaged_list_of_takedowns_is_found_and_made_again(site):
    site.tokens(parts=1).build()
    site.run("takedown", "songs-0-0", "-j", 1)
    flip(site.store / "takedowns/list/takedowns.json")
    assert "takedowns.json" in site.run("verify", code=1).out
    site.run("verify", "--repair")
    site.run("verify")

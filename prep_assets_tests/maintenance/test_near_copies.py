"""`takedown --similar`, and the upkeep of the keys and matches that find near-duplicates."""

import pytest

from prep_assets_tests.support.maintenance import clean_build, files_of, flip, furnish
from prep_assets_tests.support.similar import kept, planted_leak, reupload, song, songs

TUNE = song("tune")


def keys(site):
    return site.store.glob("bundles/*/keys/*")


def test_near_copies_go_from_bundles_and_datasets_that_never_looked_for_them(site):
    songs(site, {"tune": TUNE, "rip": song("another sound")}, bundles="songs")
    songs(site, {"rip": reupload(TUNE, 50), "own": song("own")}, bundle="uploads")
    site.settings["datasets"]["uploads"] = {"bundles": "uploads"}
    site.build()
    before = files_of(site.store)
    preview = site.run("takedown", "tune", "--bundle", "songs", "--similar", "--purge", code=2)
    assert "Near copies among them: rip (of tune: offset +2.00 s, score 0." in preview.out
    assert files_of(site.store) == before

    assert list(site.run("takedown", "tune", "--bundle", "songs", "--similar", "-j", 1, "--json").json["similar"]) == [
        "rip"
    ]
    site.build("--force")
    assert (kept(site), kept(site, dataset="uploads")) == (["rip"], ["own"])
    purge = site.run("takedown", "tune", "--bundle", "songs", "--purge", "--yes", "--json").json
    assert (purge["similar"]["rip"]["offset_s"], purge["purged"], keys(site)) == (2, {"music": [1], "uploads": [1]}, [])
    assert "has no tokens of tune" in site.run("takedown", "tune", "--similar", "-j", 1).err


def test_a_copy_that_was_dropped_as_a_duplicate_does_not_take_the_place_of_its_original(any_site):
    site = songs(any_site, {"tune": TUNE}, {"rip": reupload(TUNE, 7)}, {"own": song("own")}, dedupe="similar")
    site.build()
    before = keys(site)
    site.run("takedown", "tune", "--similar", "--purge", "--yes", "-j", 1)
    assert len(keys(site)) == 1 and keys(site)[0] in before
    assert not site.store.glob("datasets/*/index/*.matches.parquet")
    site.land(3, {"new": song("new")})
    site.build()
    assert kept(site) == ["own", "new"]


def test_a_leak_goes_with_its_original_and_a_later_copy_on_asking_again(site):
    planted_leak(site).build()
    site.run("takedown", "tune", "--similar", "-j", 1)
    assert (kept(site, "tr"), kept(site, "val")) == (["other"], ["held"])
    site.land(0, {"other": song("other"), "late": reupload(TUNE, 3)})
    site.build()
    assert kept(site, "tr") == ["late", "other"]
    assert list(site.run("takedown", "tune", "--similar", "-j", 1, "--json").json["similar"]) == ["late", "upload"]
    assert kept(site, "tr") == ["other"]


def test_a_kind_without_tokens_is_refused(site, tmp_path_factory):
    subject = furnish(site, "speakers", tmp_path_factory.getbasetemp())
    site.build()
    assert "is of the kind speakers" in site.run("takedown", subject.name, "--similar", code=2).err
    assert not site.store.glob("takedowns/*")


def test_gc_keeps_the_keys_and_matches_that_a_build_would_use_and_pull_needs_none(site, tmp_path):
    songs(site, {"tune": TUNE}, {"own": song("own")}, dedupe="similar").build()
    site.land(1, {"own": song("own"), "rip": reupload(TUNE)})
    site.build()
    site.run("gc", "--keep", 1, "--yes")
    assert (len(keys(site)), len(site.store.glob("datasets/*/index/*.matches.parquet"))) == (2, 1)
    site.run("pull", "music", tmp_path / "node")
    assert not [path for path in (tmp_path / "node").rglob("*") if "keys" in path.name or "matches" in path.name]
    del site.settings["datasets"]["music"]["dedupe"]
    site.run("gc", "--yes")
    assert not [name for name in files_of(site.store) if "keys" in name or "matches" in name]


@pytest.mark.parametrize("pattern", ["bundles/*/keys/*", "datasets/*/caches/matches.*", "datasets/*/index/*.matches.*"])
def test_damage_is_found_and_changes_no_release(site, tmp_path, pattern):
    songs(site, {"tune": TUNE, "rip": reupload(TUNE)}, dedupe="similar").build()
    flip(site.store / site.store.glob(pattern)[0])
    assert len(site.run("verify", "--deep", "--json", code=1).json["problems"]) == 1
    site.land(1, {"again": reupload(TUNE, 9)})
    site.build()
    assert site.release_bytes() == clean_build(site, tmp_path / "clean").release_bytes()
    for path in site.store.glob(pattern):
        flip(site.store / path)
    assert site.run("verify", "--deep", "--repair", "--json").json["repaired"]


@pytest.mark.parametrize("flags", [[], ["--similar"]])
def test_a_takedown_warns_of_dropped_near_copies_that_it_leaves(site, flags):
    planted_leak(site, leakage="drop", dedupe="similar")
    site.land(2, {"rip": reupload(song("other"), 7)})
    site.settings["datasets"]["music"]["splits"]["tr"]["parts"] = "0,2"
    site.build()
    warnings = site.run("takedown", "upload", "other", *flags, "-j", 1, "--json").json["warnings"]
    assert ("in its place: rip, tune." in str(warnings)) == (not flags)


def test_a_takedown_brings_the_leakage_check_up_to_date(site):
    planted_leak(site).land(1, {"upload": reupload(TUNE, 50), "held": song("held"), "rip": reupload(song("other"))})
    site.land(0, {"tune": TUNE, "other": song("other"), "own": song("own")})
    assert "4 training rows leak" in site.run("build", "-j", 1).err
    site.run("takedown", "upload", "--similar", "-j", 1)
    assert "2 training rows leak from a held-out split: other shares its sound" in site.run("build", "-j", 1).err
    site.run("takedown", "other")
    assert "leak" not in site.run("build", "-j", 1).err

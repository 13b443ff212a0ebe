"""What blocks a release."""

import shutil

import pytest

from prep_assets_tests.support.site import SMALL_LAYOUT, track


@pytest.fixture
def music(site):
    return site.tokens().settings["datasets"]["music"]


def test_an_unreadable_part_fails_alone_and_the_last_release_stands(any_site):
    site = any_site.tokens()
    site.build()
    before = site.exported()
    site.land(3, {"a": track("a")})
    site.land(4, {"b": track("b")})
    site.put("bundles/songs/coarse/part_3.npz", b"PK\x03\x04 cut off")
    report = site.build(code=1)
    assert (report["built"], report["reused"], report["failed"]) == (1, 3, 1)
    assert "part_3.npz is not a whole .npz archive" in report["errors"][0]
    assert site.exported() == before

    site.settings["datasets"]["music"]["max_failed_parts"] = 1
    assert "part 3 failed and is left out" in site.run("build").err
    assert site.uids()[-1] == "b"
    site.land(3, {"a": track("a")})
    assert site.build()["built"] == 1
    assert site.uids()[-2:] == ["a", "b"]


def test_a_half_landed_part_has_failed(site, music):
    (site.root / "bundles/songs/coarse/metas/part_1.jsonl").delete()
    report = site.build(code=1)
    assert (report["built"], report["failed"]) == (2, 1)
    assert "lacks coarse/metas/part_1.jsonl" in report["errors"][0]


def test_a_part_absent_from_a_closed_range_has_failed(site, music):
    music |= {"bundles": None, "splits": {"tr": [{"bundle": "songs", "parts": "1-4"}]}}
    report = site.build(code=1)
    assert (report["built"], report["failed"]) == (2, 2)
    assert "songs part 3-4: absent" in report["errors"][0]
    assert "give the dataset `max_failed_parts: 2`" in report["errors"][0]


def test_an_empty_split(site, music):
    music |= {"bundles": None, "splits": {"tr": ["songs"], "val": [{"bundle": "songs", "parts": "7-"}]}}
    assert "The split 'val' is empty" in site.run("build", code=1).err
    assert not (site.folder / "out").exists()


def test_a_split_emptied_by_drops_says_why(site, music):
    site.put("manifests/songs.jsonl", b'{"id": "another"}')
    assert "12 uids were dropped as unlisted" in site.run("build", code=1).err


def test_only_invalid_uids_count_towards_the_invalid_fraction(site, music):
    semantic, coarse = track("x")
    site.land(3, {"lonely": (semantic, None), "brief": track("brief", 5), "uneven": (semantic, coarse[:50])})
    site.build()
    site.land(4, {"negative": (semantic, -coarse)})
    site.build()
    site.land(5, {"again": (semantic, -coarse)})
    error = site.run("build", code=1).err
    assert "2 of 17 uids are invalid" in error
    assert "negative (part 4): coarse has -" in error
    music["max_invalid_fraction"] = 2 / 17
    site.build()


def test_a_vanished_part_needs_allow_removed(site, music):
    site.build()
    for file in site.folder.glob("bundles/songs/**/part_1.*"):
        file.unlink()
    assert "All of part 1 is gone" in site.run("build", code=1).err
    assert site.build("--allow-removed")["datasets"]["music"]["release"] == 2
    site.build()


def test_narrowing_a_range_is_no_vanishing(site, music):
    site.build()
    music |= {"bundles": None, "splits": {"tr": [{"bundle": "songs", "parts": "0-1"}]}}
    assert site.build()["datasets"]["music"]["release"] == 2


def test_a_vanished_discovered_bundle_needs_allow_removed(site, music):
    site.tokens(bundle="Más [covers]")
    rule = site.settings.pop("bundles")["songs"] | {"path": "bundles/*", "manifest": "manifests/{name}.jsonl"}
    site.settings["discover"] = [rule]
    assert list(site.build()["datasets"]["music"]["hours"]) == ["Más [covers]", "songs"]
    shutil.rmtree(site.folder / "bundles/Más [covers]")
    assert "Más [covers]: 12 of the 12 uids" in site.run("build", code=1).err


def test_mixed_layouts_are_refused_before_any_work(site, music):
    site.tokens(bundle="fast", layout=SMALL_LAYOUT | {"rate_hz": 50})
    assert "differ in layout: rate_hz" in site.run("build", code=2).err
    assert not (site.folder / "store/bundles").exists()


def test_a_bundle_that_cannot_be_listed_holds_up_only_its_own_datasets(site, music):
    site.settings["bundles"]["typo"] = {"kind": "tokens", "path": "bundles/songs"}
    site.settings["datasets"] = {"broken": {"bundles": ["typo"]}, "music": {"bundles": ["songs"]}}
    report = site.build(code=1)
    assert list(report["datasets"]) == ["music"]
    assert "expected mert_25_2x4k/part_<number>.npz" in report["errors"][0]

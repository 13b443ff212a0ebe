"""Under `fractions` a family is in one split, and a row that has to move is reported."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from prep_assets.release import groups
from prep_assets_tests.support.maintenance import clean_build
from prep_assets_tests.support.site import Site, track

SONGS = [f"song{n}" for n in range(30)]


def land(site, part, records, bundle="songs"):
    site.land(part, {uid: track(uid, 30) for uid in records}, bundle)
    site.describe(records, bundle)


def placed(site):
    return {uid: split for split in ("val", "tr") for uid in site.uids(split=split)}


def warnings(site):
    return site.build()["datasets"]["music"]["warnings"]


def uploads(prefix, parent=None):
    """For each song, a record with an `original_id` of its own."""
    return {
        prefix + song: {"original_id": f"up-{prefix}{song}", "parent_id": None if parent is None else parent + song}
        for song in SONGS
    }


def divide(site):
    site.tokens(parts=0).settings["datasets"]["music"] = {"bundles": "*", "fractions": {"tr": 0.5, "val": 0.5}}
    land(site, 0, uploads(""))
    return site.settings["datasets"]["music"]


@pytest.fixture
def music(site, monkeypatch):
    monkeypatch.setattr(groups, "GROUP_PARTS", 1)
    return divide(site)


def test_relatives_that_land_later_join_their_family_and_move_nobody(site, music, tmp_path):
    music["leakage"] = "fail"
    site.build()
    before = placed(site)
    land(site, 1, uploads("remix-", parent="cover-"))
    land(site, 2, {f"again-{song}": {"original_id": f"up-cover-{song}"} for song in SONGS})
    land(site.tokens(parts=0, bundle="covers"), 0, uploads("cover-", parent=""), "covers")
    assert warnings(site) == []
    assert placed(site) == {kin + song: before[song] for song in SONGS for kin in ("", "cover-", "remix-", "again-")}
    assert site.release_bytes() == clean_build(site, tmp_path / "clean").release_bytes()


def test_a_parent_that_lands_after_its_child_joins_it(site, music):
    site.describe(uploads("", parent="old-"))
    site.build()
    before = placed(site)
    land(site, 1, uploads("old-"))
    assert warnings(site) == []
    assert placed(site) == {kin + song: before[song] for song in SONGS for kin in ("", "old-")}


def join_two_families(site):
    """Link a training song to a held-out one that comes after it, and return the first."""
    site.build()
    held, trained = site.uids(split="val")[-1], site.uids(split="tr")[0]
    assert trained < held
    land(site, 1, {"mashup": {"original_id": held, "parent_id": trained}})
    return trained


def test_two_families_that_are_joined_are_held_out_and_that_is_reported_as_leakage(site, music, tmp_path):
    trained = join_two_families(site)
    before = placed(site)
    music["leakage"] = "fail"
    assert f"{trained} from tr to val" in site.run("build", "-j", 1, code=1).err
    del music["leakage"]
    [warning] = warnings(site)
    assert warning.startswith("leakage: 1 uids of earlier releases join a held-out split to stay with their families")
    assert placed(site) == before | dict.fromkeys([trained, "mashup"], "val")
    assert site.release_bytes() == clean_build(site, tmp_path / "clean").release_bytes()


def test_a_takedown_of_the_link_moves_no_other_row(site, music):
    join_two_families(site)
    site.build()
    before = placed(site)
    site.run("takedown", "mashup", "-j", 1)
    site.build()
    assert placed(site) == {uid: split for uid, split in before.items() if uid != "mashup"}


def test_other_fractions_move_rows_without_complaint_and_a_filter_moves_none(site, music):
    land(site, 1, uploads("cover-", parent=""))
    site.build()
    before = placed(site)
    music |= {"where": {"uid": {"none": SONGS}}, "leakage": "fail", "max_rows": 100}
    site.build()
    assert placed(site) == {f"cover-{song}": before[song] for song in SONGS}
    music["fractions"] = {"tr": 0.8, "val": 0.2}
    assert warnings(site) == []


NAMES = st.sampled_from([None, "", "absent", *(f"u{n}" for n in range(16))])


@settings(max_examples=8)
@given(st.lists(st.tuples(NAMES, NAMES), min_size=6, max_size=16))
@example([(None, f"u{(n + 37) % 64}") for n in range(64)])
def test_leakage_finds_nothing_whatever_the_links(tmp_path_factory, links):
    site = Site(tmp_path_factory.mktemp("site"))
    divide(site)["leakage"] = "fail"
    records = [(f"u{n}", {"original_id": original, "parent_id": parent}) for n, (original, parent) in enumerate(links)]
    for part in (1, 2, 3):
        land(site, part, dict(records[part - 1 :: 3]))
    site.build()
    splits = placed(site)
    assert all(splits.get(name, splits[uid]) == splits[uid] for uid, fields in records for name in fields.values())

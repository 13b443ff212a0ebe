import json
import shutil
from pathlib import Path

import pytest

from prep_assets_tests.support.maintenance import SECRET, files_of, flip, furnish, holding, rows_of
from prep_assets_tests.support.site import track

UID = "songs-1-2"
TRACES = [SECRET.encode()]


@pytest.fixture
def songs(site):
    furnish(site, "tokens", None)
    site.build()
    return site


def take_down(site, *arguments, code=0):
    return site.run("takedown", *arguments, "--json", "-j", 1, code=code).json


def test_the_receipt_is_stored_and_names_what_remains(songs):
    receipt = take_down(songs, UID)
    stored = json.loads(Path(receipt.pop("receipt")).read_text())
    assert stored == receipt | {"checksum": stored["checksum"]}
    assert (receipt["rebuilt"], receipt["still_held_by"]) == (["songs part 1"], {"music": [1]})
    assert {str(Path(file).parent) for file in holding(songs, TRACES) if ".out." in file} == {
        *receipt["still_in_exports"]
    }
    for place in ("bundles/songs", "caches", "versions", "Dagster"):
        assert place in "".join(receipt["cannot_reach"])
    assert songs.build()["built"] == 0


def test_a_purge_changes_nothing_until_it_is_confirmed(songs):
    before = files_of(songs.root)
    told = songs.run("takedown", UID, "--purge", code=2)
    assert "music release 1" in told.out
    assert "--yes" in told.err
    assert files_of(songs.root) == before


def test_a_purge_spares_the_releases_that_never_held_the_uid(songs):
    songs.land(3, {"late": track("late")})
    songs.build()
    first = rows_of(songs, 1)
    assert take_down(songs, "late", "--purge", "--yes")["purged"] == {"music": [2]}
    assert rows_of(songs, 1) == first
    songs.run("verify", "--deep")


def test_a_purge_finds_what_no_release_names(songs):
    """An earlier version of the part, a shard with no record as a killed build leaves it, and an unbuilt manifest."""
    songs.settings["bundles"]["songs"]["keep_fields"] = ["mood"]
    songs.land(3, {"unbuilt": track("unbuilt")})
    songs.describe({"unbuilt": {"text": SECRET}, UID: {"mood": "blue"}})
    songs.put("bundles/songs/coarse/part_3.npz", b"cut off")
    songs.build(code=1)
    songs.put(f"store/bundles/songs/shards/{'0' * 32}.npy", SECRET.encode())
    songs.put("store/bundles/songs/shards/notes.txt", b"mine")
    take_down(songs, UID, "unbuilt", "--future", "--purge", "--yes")
    assert holding(songs, TRACES) == []
    assert (songs.store / "bundles/songs/shards/notes.txt").read() == b"mine"


def test_a_takedown_publishes_nothing_else_that_has_changed(songs):
    expected = [row for row in rows_of(songs) if row[1] != UID]
    songs.land(3, {"new": track("new")})
    assert take_down(songs, UID)["rebuilt"] == []
    assert rows_of(songs) == expected
    songs.build()
    assert {"new", UID} & set(songs.uids()) == {"new"}


def test_a_takedown_needs_no_sources(songs):
    expected = [row for row in rows_of(songs) if row[1] != UID]
    shutil.rmtree(songs.folder / "bundles")
    take_down(songs, UID, "--purge", "--yes")
    assert (rows_of(songs), holding(songs, TRACES)) == (expected, [])
    assert (songs.explain(UID)["rows"], songs.explain(UID)["drops"][-1]["reason"]) == ([], "taken_down")
    songs.run("verify", "--deep")


def test_no_gate_stops_a_takedown(site):
    site.tokens(parts=2, tracks=1)
    site.settings["datasets"]["music"] |= {
        "bundles": None,
        "splits": {"val": {"bundle": "songs", "parts": "0"}, "tr": {"bundle": "songs", "parts": "1"}},
    }
    site.build()
    assert take_down(site, "songs-0-0")["warnings"] == ["music: a takedown emptied the split 'val'"]
    assert [row[:2] for row in rows_of(site)] == [("tr", "songs-1-0")]
    take_down(site, "songs-1-0", "--purge", "--yes")
    assert (rows_of(site), list(site.exported())) == ([], ["layout.json"])
    site.run("report")
    site.run("diff", 3, 3)
    site.settings["seed"] = 1
    assert "is empty" in site.run("build", code=1).err


def test_a_uid_stays_out_wherever_it_lands_later(songs):
    assert take_down(songs, UID, "future", "--future")["not_found"] == ["future"]
    songs.tokens(parts=1, bundle="covers").land(1, {UID: track("a"), "future": track("b")}, "covers")
    songs.build()
    assert not {UID, "future"} & set(songs.uids())


def test_a_takedown_can_be_limited_to_one_bundle(songs):
    songs.tokens(parts=0, bundle="covers").land(0, {UID: track("a")}, "covers")
    songs.settings["datasets"]["covers"] = {"bundles": ["covers"]}
    songs.build()
    assert take_down(songs, UID, "--bundle", "songs", "--purge", "--yes")["published"] == {"music": 3}
    assert [row["bundle"] for row in songs.explain(UID)["rows"]] == ["covers"]
    assert take_down(songs, UID, "--purge", "--yes")["purged"] == {"covers": [1], "music": [3]}


def test_family_follows_links_both_ways(songs):
    songs.describe(
        {
            "songs-0-0": {"original_id": UID},
            "songs-2-0": {"parent_id": "songs-0-0"},
            UID: {"original_id": "elsewhere"},
            "songs-2-1": {"original_id": "elsewhere"},
            "songs-2-2": {"original_id": "unrelated"},
        }
    )
    songs.build()
    before = set(songs.uids())
    family = take_down(songs, "songs-0-0", "--family")["uids"]
    assert family == sorted(before - set(songs.uids())) == ["songs-0-0", UID, "songs-2-0", "songs-2-1"]


@pytest.mark.parametrize(
    "saved",
    [
        b"songs-0-1\nsongs-1-2",
        b"\xef\xbb\xbf songs-0-1 \r\n\r\nsongs-1-2\r\nsongs-0-1\r\n",
        "UID\rsongs-0-1\rsongs-1-2\r".encode("utf-16"),
        b'"id";\n"songs-0-1";\n;\n"songs-1-2";\n',
    ],
)
def test_a_list_of_uids_however_it_was_saved(songs, saved):
    songs.put("uids.txt", saved)
    assert take_down(songs, "--file", songs.folder / "uids.txt", "--purge", code=2)["uids"] == ["songs-0-1", UID]


def test_a_purge_that_cannot_be_sure_says_so(songs):
    songs.land(3, {"new": track("new")})
    songs.build()
    flip(songs.store / "datasets/music/releases/000001.json")
    receipt = take_down(songs, UID, "--purge", "--yes", code=1)
    assert "release 1 is too damaged to search" in "".join(receipt["errors"])
    assert UID not in songs.uids()
    songs.run("verify", "--repair")
    take_down(songs, UID, "--purge", "--yes")
    assert holding(songs, TRACES) == []


def test_a_copy_of_a_store_leaves_the_exports_of_the_original_alone(songs):
    songs.run("export", "music", songs.folder / "copy")
    exported = songs.exported("copy")
    shutil.copytree(songs.folder / "store", songs.folder / "second")
    songs.settings["store"] = "second"
    assert str(songs.folder / "copy") in "".join(take_down(songs, UID, "--purge", "--yes")["cannot_reach"])
    assert songs.exported("copy") == exported


def test_no_name_leads_any_command_outside_the_store(site, tmp_path):
    name, uid = ".. $(x) é", "../../../escape"
    site.tokens(parts=0, bundle=name).land(0, {uid: track("x"), "/etc/other": track("y")}, name)
    site.settings["datasets"] = {"..~": {"bundles": [name]}}
    site.build()

    def outside():
        return {path: data for path, data in files_of(site.root.parent).items() if not path.startswith("site/store/")}

    before = outside()
    for command in (("pin", 1), ("report",), ("takedown", uid), ("rollback", 1), ("gc", "--keep", 1, "--yes")):
        site.run(*command)
    site.run("takedown", uid, "/../..", "--future", "--purge", "--yes")
    site.run("pin", "../..", 1, code=2)
    assert outside() == before
    assert site.uids("..~") == ["/etc/other"]

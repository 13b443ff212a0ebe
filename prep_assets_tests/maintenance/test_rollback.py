"""A rollback holds until a person ends it."""

import pytest

from prep_assets.kinds import NAMES
from prep_assets.store import Store
from prep_assets_tests.support.maintenance import (
    flip,
    furnish,
    holding,
    once_before_file,
    rows_of,
    touch_everything,
    traces_of,
)
from prep_assets_tests.support.site import track

GOOD = ["songs-0-0", "songs-0-1"]
HOW_TO_END = "prep-assets rollback music --end"


@pytest.fixture
def spoiled(site):
    site.tokens(parts=1, tracks=2).build()
    site.land(1, {"bad": track("bad"), "worse": track("worse")})
    site.build()
    return site


@pytest.fixture
def held(spoiled):
    spoiled.run("rollback", "music", 1)
    return spoiled


def newest(site):
    return Store(site.store).release("music")


def cut_off():
    raise KeyboardInterrupt


def test_parts_are_built_and_every_command_says_why_nothing_is_published(held):
    held.land(2, {"new": track("new")})
    held.settings["datasets"]["other"] = {"bundles": ["songs"]}
    planned = held.run("plan", "--json").json
    assert (planned["index"], list(planned["held"])) == (["other"], ["music"])
    built = held.build()
    assert (built["built"], built["datasets"]["other"]["published"]) == (1, True)
    assert HOW_TO_END in built["datasets"]["music"]["held"]
    for command in (["plan"], ["build", "-j", 1]):
        assert HOW_TO_END in held.run(*command).out
    assert (held.uids(), newest(held).number) == (GOOD, 3)

    assert held.run("rollback", "music", "--end", "--json").json == {"dataset": "music", "ended": True, "to": 1}
    assert "nothing to end" in held.run("rollback", "music", "--end").out
    built = held.build()
    assert (built["built"], built["datasets"]["music"]["held"]) == (0, None)
    assert held.uids() == [*GOOD, "bad", "worse", "new"]


@pytest.mark.parametrize("kind", NAMES)
def test_a_takedown_applies_and_ends_nothing(site, kind, tmp_path_factory):
    subject = furnish(site, kind, tmp_path_factory.getbasetemp())
    site.build()
    expected = [row for row in rows_of(site) if row[1] != subject.uid]
    site.run("rollback", "music", 1)
    site.settings["datasets"]["music"]["max_rows"] = 1
    site.run("takedown", subject.name, "-j", 1)
    site.build()
    assert (rows_of(site), newest(site).cause) == (expected, "takedown after rollback to 1")


def test_it_outlasts_a_purge_gc_a_repair_and_a_forced_build(held):
    touch_everything(held)
    held.run("takedown", "worse", "songs-0-0", "--purge", "--yes", "-j", 1)
    assert holding(held, traces_of("worse")) == []
    held.run("gc", "--keep", 1, "--yes")
    held.run("verify", "--deep", "--repair")
    held.build("--force")
    assert (held.uids(), newest(held).number) == (["songs-0-1"], 4)


def test_it_outlasts_the_loss_of_its_record_which_repair_makes_good(held):
    flip(held.store / "datasets/music/releases/000003.json")
    assert HOW_TO_END in held.run("build", "-j", 1, code=1).err
    held.run("verify", "--repair")
    held.build()
    assert (held.uids(), newest(held).number) == (GOOD, 4)


def test_it_outlasts_the_loss_of_its_files(held):
    (held.store / newest(held).contents.path).delete()
    held.run("takedown", "songs-0-0", "-j", 1, code=1)
    assert "is damaged" in held.run("build", "-j", 1, code=1).err
    assert newest(held).number == 3


def test_a_build_completes_a_takedown_that_was_cut_off(held):
    with once_before_file("write", ".contents.json", cut_off):
        held.run("takedown", "songs-0-0", "-j", 1, code=None)
    for is_new in (True, False):
        report = held.build()["datasets"]["music"]
        assert (report["release"], report["published"], bool(report["held"])) == (4, is_new, True)
    assert held.uids() == ["songs-0-1"]


def test_that_build_does_not_undo_a_second_rollback(held):
    with once_before_file("write", ".contents.json", cut_off):
        held.run("takedown", "songs-0-0", "-j", 1, code=None)
    with once_before_file("create", "000004.json", lambda: held.run("rollback", "music", 2)):
        held.build(code=1)
    assert newest(held).cause == "rollback to 2"


def test_a_takedown_after_the_end_does_not_bring_it_back(held):
    held.run("rollback", "music", "--end")
    held.run("takedown", "songs-0-0", "-j", 1)
    held.build()
    assert held.uids() == ["songs-0-1", "bad", "worse"]


def test_a_build_that_is_under_way_does_not_publish_over_it(spoiled):
    spoiled.land(2, {"new": track("new")})
    with once_before_file("create", "000003.json", lambda: spoiled.run("rollback", "music", 1)):
        assert spoiled.build()["datasets"]["music"]["held"]
    assert spoiled.uids() == GOOD

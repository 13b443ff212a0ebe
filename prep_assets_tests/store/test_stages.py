"""Where a part's stage tables lie."""

import shutil
import zipfile

import pyarrow.parquet as pq
import pytest

from prep_assets.store import Store
from prep_assets_tests.support.maintenance import flip
from prep_assets_tests.support.site import track


def tables_of(site):
    store = Store(site.store)
    return store.contents(store.release("music")).bundles["songs"].parts


def test_small_tables_share_a_zip_and_parts_share_an_empty_one(site):
    site.tokens(parts=2, tracks=1).land(2, {"long": track("long"), "brief": track("brief", 5)})
    site.build()
    parts = tables_of(site)
    assert parts["0"]["drops"] == parts["1"]["drops"]
    (path,) = {file.path for file in parts["2"].values()}
    with zipfile.ZipFile(str(site.store / path)) as archive:
        assert {member.date_time for member in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}
        uids = {
            name: set(pq.read_table(archive.open(file.member))["uid"].to_pylist()) for name, file in parts["2"].items()
        }
    assert uids == {"uids": {"brief", "long"}, "segments": {"long"}, "drops": {"brief"}}


@pytest.fixture
def apart(site, monkeypatch):
    """A site whose tables each have a file, as large ones do, and as all do in formats 1 and 2.

    The stored fixtures would not do: a repair gives the same bytes only with the pyarrow that wrote them.
    """
    with monkeypatch.context() as patch:
        patch.setattr("prep_assets.store.writers.SMALL_BYTES", 100)
        site.tokens(parts=1).run("build", "-j", 1)
    assert not any(file.member for file in tables_of(site)["0"].values())
    return site


def expect_repair(site):
    file = tables_of(site)["0"]["segments"]
    flip(site.store / file.path)
    site.run("verify", "--deep", "--repair")
    assert Store(site.store).is_intact(file)


def test_a_table_with_a_file_of_its_own_is_repaired_from_the_zip_that_a_build_gives(apart):
    expect_repair(apart)


def test_a_takedown_keeps_such_tables_apart_so_that_repair_can_cut_them_again(apart):
    apart.run("takedown", "songs-0-1", "-j", 1)
    assert not any(file.member for file in tables_of(apart)["0"].values())
    shutil.rmtree(apart.folder / "bundles")
    expect_repair(apart)

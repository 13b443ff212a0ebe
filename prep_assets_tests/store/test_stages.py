"""Where a part's stage tables lie."""

import zipfile

import pyarrow.parquet as pq

from prep_assets.store import Store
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


def test_a_large_table_has_a_file_of_its_own(site, monkeypatch):
    monkeypatch.setattr("prep_assets.store.writers.SMALL_BYTES", 100)
    site.tokens(parts=1).run("build", "-j", 1)
    assert not any(file.member for file in tables_of(site)["0"].values())
    site.run("takedown", "songs-0-1", "-j", 1)
    assert site.explain("songs-0-0")["sources"]
    site.run("verify", "--deep")

"""Every command, on each kind and each back end, in the order that a store's life would bring them."""

import pytest

from prep_assets.kinds import NAMES
from prep_assets.store import Store
from prep_assets_tests.support.maintenance import files_of, flip, furnish, holding, result_of, rows_of


@pytest.fixture(params=NAMES)
def subject(request, any_site, tmp_path_factory):
    return furnish(any_site, request.param, tmp_path_factory.getbasetemp())


def traces(rows, subject):
    """Stretches of the uid's data, and its text."""
    arrays = [max(arrays, key=len) for _, uid, _, arrays in rows if uid == subject.uid]
    return [data[len(data) // 2 :][:64] for data in arrays] + ([subject.text.encode()] if subject.text else [])


def test_the_life_of_a_store(any_site, subject):
    site = any_site
    parts = site.build()["built"]
    first, exported = rows_of(site), site.exported()
    needles = traces(first, subject)
    assert all(holding(site, [needle]) for needle in needles)
    site.run("pin", 1)
    site.run("export", "music", site.root / "copy")
    card = site.run("report", "--json").json["reports"][0]["path"]
    assert b"music, release 1" in (site.store / card.removeprefix(f"{site.store}/")).read()

    store = Store(site.store)
    flip(site.store / store.contents(store.release("music")).shards[0].files[-1].path)
    site.run("verify")
    assert len(site.run("verify", "--deep", "--json", code=1).json["problems"]) == 1
    assert len(site.run("verify", "--deep", "--repair", "--json", "-j", 1).json["rebuilt"]) == 1
    assert (rows_of(site), site.exported()) == (first, exported)

    receipt = site.run("takedown", subject.name, "--json", "-j", 1).json
    assert (receipt["uids"], len(receipt["rebuilt"])) == ([subject.uid], subject.parts)
    assert (receipt["published"], receipt["still_held_by"]) == ({"music": 2}, {"music": [1]})
    assert rows_of(site) == [row for row in first if row[1] != subject.uid]
    assert "taken_down" in {drop["reason"] for drop in site.explain(subject.name)["drops"]}
    told = site.run("diff", 1, 2, "--json").json
    assert subject.uid in [each["uid"] for each in told["removed"]]
    assert told["added"] == told["changed"] == []

    built = site.build()
    assert (built["reused"], built["datasets"]["music"]["release"]) == (parts, 2)

    receipt = site.run("takedown", subject.name, "--purge", "--yes", "--json").json
    assert (receipt["purged"], receipt["still_held_by"], receipt["still_in_exports"]) == ({"music": [1]}, {}, [])
    assert holding(site, needles) == []

    before, kept = files_of(site.store), result_of(site)
    planned = site.run("gc", "--keep", 1, "--json").json
    assert files_of(site.store) == before
    assert site.run("gc", "--keep", 1, "--yes", "--json").json == planned | {"dry_run": False}
    states = [(each["state"], each["removed_by"]) for each in site.run("releases", "--json").json["releases"]]
    assert states == [("removed", "takedown"), ("kept", None)]
    site.run("verify", "--deep")
    assert (site.build()["built"], result_of(site)) == (0, kept)

    site.build("--force")
    assert holding(site, needles) == []

    assert site.run("rollback", 2, "--json").json["release"] == 4
    assert site.build()["datasets"]["music"]["release"] == 4

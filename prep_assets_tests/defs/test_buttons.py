"""What the UI's buttons launch: a green run has done what was selected, and a check says what is true today."""

from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus

from prep_assets.backends import LocalLocation
from prep_assets.config.project import Project
from prep_assets.defs.session import open_session
from prep_assets_tests.support.instance import STAGES, between
from prep_assets_tests.support.site import track

MANIFEST, SHARD = dg.AssetKey(["songs", "manifest"]), dg.AssetKey(["songs", "shard"])
PARTS = [dg.AssetKey(["songs", stage]) for stage in STAGES]
INDEX, EXPORT = dg.AssetKey(["music", "info_index"]), dg.AssetKey(["music", "export"])


def corrupt(site, part):
    archive = site.root / f"bundles/songs/coarse/part_{part}.npz"
    whole = archive.read()
    archive.write(b"not an archive")
    return lambda: archive.write(whole)


def leak(site, setting):
    site.describe({"songs-1-0": {"original_id": "songs-0-0"}})
    splits = {"val": {"bundle": "songs", "parts": "0"}, "tr": {"bundle": "songs", "parts": "1"}}
    site.settings["datasets"]["music"] = {"splits": splits, "leakage": setting}


def test_a_sole_bundle_has_partitions_for_the_dialog_to_offer_before_any_run(site, instance):
    site.tokens(parts=2)
    with open_session(Project.load(site.config), print):
        assert instance.colours() == {"0": "missing", "1": "missing"}


def test_with_no_partitions_yet_the_index_builds_its_parts_and_publishes(site, instance):
    site.tokens(parts=2).tokens(parts=1, bundle="covers")
    assert instance.materialize([MANIFEST, INDEX, EXPORT]).success
    assert len(site.exported()["metas_tr.jsonl"].splitlines()) == len(site.open()) == 15
    assert (instance.colours(), instance.colours("covers")) == ({"0": "green", "1": "green"}, {"0": "green"})


@pytest.mark.parametrize("allowed", [0, 1])
def test_that_honours_max_failed_parts(site, instance, allowed):
    corrupt(site.tokens(parts=2), 1)
    site.settings["datasets"]["music"]["max_failed_parts"] = allowed
    assert instance.materialize([INDEX, EXPORT]).success == bool(allowed)
    assert instance.colours() == {"0": "green", "1": "red"}
    check = instance.checks()["failed_parts"]
    assert (check.passed, check.severity.name) == (False, "WARN" if allowed else "ERROR")
    assert "part_1.npz" in check.metadata["detail"].value


@pytest.mark.parametrize("tags", [{"dagster/partition": "1"}, between(0, 1)], ids=["one", "range"])
def test_partitions_with_their_index_and_export_publish(site, instance, tags):
    site.tokens(parts=2, tracks=1)
    instance.settle()
    site.land(1, {"new": track("new")})
    assert instance.materialize([*PARTS, INDEX, EXPORT], tags).success
    assert b"new" in site.exported()["metas_tr.jsonl"]
    assert instance.facts("songs", "shard", "1")["rows"] == 1
    assert [request for request in instance.tick() if set(request.asset_selection) != {MANIFEST}] == []


def test_from_asset_failure_selects_the_shard_which_turns_every_stage_green(site, instance):
    restore = corrupt(site.tokens(parts=2), 1)
    instance.materialize([MANIFEST])
    run = instance.materialize(PARTS, between(0, 1)).dagster_run
    assert [instance.colours(stage=stage)["1"] for stage in STAGES] == ["red"] * 3

    snapshot = instance.dagster.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
    assets, checks = instance.dagster.run_domain.get_keys_to_reexecute(run.run_id, snapshot)
    assert (assets, checks) == ({SHARD}, set())
    restore()
    assert instance.materialize(list(assets), between(0, 1), run.run_config).success
    assert [instance.colours(stage=stage)["1"] for stage in STAGES] == ["green"] * 3


def test_a_part_that_fails_on_its_first_build_has_its_cause_where_its_page_looks(site, instance):
    corrupt(site.tokens(parts=1), 0)
    instance.materialize([MANIFEST])
    result = instance.materialize(PARTS, between(0, 0))
    assert "part_0.npz" in instance.facts("songs", "shard", "0")["error"]
    assert instance.colours() == {"0": "red"}
    assert result.get_asset_materialization_events() == [], "a backfill would take the part as done"


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_backfill_goes_on_to_an_index_that_may_do_without_a_failed_part(site, instance, monkeypatch, allowed):
    corrupt(site.tokens(parts=1), 0)
    site.settings["datasets"]["music"]["max_failed_parts"] = allowed
    backfill = SimpleNamespace(backfill_id="all", asset_selection=[*PARTS, INDEX], status=BulkActionStatus.REQUESTED)
    monkeypatch.setattr(instance.dagster, "get_backfills", lambda _: [backfill])
    instance.materialize([MANIFEST])
    result = instance.materialize(PARTS, between(0, 0) | {"dagster/backfill": "all"})
    assert len(result.get_asset_materialization_events()) == 3 * allowed
    assert instance.colours() == {"0": "red"}


@pytest.mark.parametrize("assets", [PARTS, [INDEX]], ids=["parts", "index"])
def test_an_interrupt_ends_the_run(site, instance, monkeypatch, assets):
    site.tokens(parts=2, tracks=1)
    instance.materialize([MANIFEST])
    fetch, interrupts = LocalLocation.fetch, [dg.DagsterExecutionInterruptedError()]

    def interrupted_once(location, version=None):
        if interrupts:
            raise interrupts.pop()
        return fetch(location, version)

    monkeypatch.setattr(LocalLocation, "fetch", interrupted_once)
    assert not instance.materialize(assets, between(0, 1) if assets is PARTS else None).success
    assert not list(site.folder.glob("store/bundles/songs/parts/*"))


def test_executing_a_check_evaluates_todays_data_and_shows_the_rows(site, instance):
    site.tokens(parts=2)
    instance.settle()
    leak(site, "fail")
    instance.settle()
    for _ in ("after the blocked index", "after executing the check"):
        check = instance.checks()["leakage"]
        assert (check.passed, check.severity.name) == (False, "ERROR")
        (row,) = (record.data for record in check.metadata["rows"].records)
        assert (row["uid"], row["detail"]) == ("songs-1-0", "shares its family (original_id) with songs-0-0 in val")
        instance.materialize([], checks=[dg.AssetCheckKey(INDEX, "leakage")])
    assert site.open().release == 1


@pytest.mark.parametrize("setting", ["report", "drop"])
def test_the_leakage_check_of_a_release_shows_its_rows(site, instance, setting):
    leak(site.tokens(parts=2), setting)
    instance.settle()
    assert [record.data["uid"] for record in instance.checks()["leakage"].metadata["rows"].records] == ["songs-1-0"]


@pytest.mark.parametrize("fault", ["gate", "settings"])
def test_checks_that_did_not_run_only_warn(site, instance, fault):
    site.tokens(parts=2)
    if fault == "gate":
        corrupt(site, 1)
    else:
        site.settings["datasets"]["music"]["where"] = {"qualty": {"min": 0}}
    assert not instance.materialize([INDEX]).success
    checks = instance.checks()
    assert len(checks) == 6
    assert (checks["leakage"].severity.name, checks["leakage"].description) == ("WARN", "Not evaluated.")

"""What the UI's Materialize button launches: a green run has done what was selected."""

from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus

from prep_assets.backends import LocalLocation
from prep_assets_tests.support.instance import STAGES, between, corrupt
from prep_assets_tests.support.site import track

MANIFEST, SHARD = dg.AssetKey(["songs", "manifest"]), dg.AssetKey(["songs", "shard"])
PARTS = [dg.AssetKey(["songs", stage]) for stage in STAGES]
INDEX, EXPORT = dg.AssetKey(["music", "info_index"]), dg.AssetKey(["music", "export"])


def test_with_no_partitions_yet_the_index_builds_its_parts_and_publishes(site, instance):
    site.tokens(parts=2).tokens(parts=1, bundle="covers")
    assert instance.materialize([MANIFEST, INDEX, EXPORT]).success
    assert len(site.exported()["metas_tr.jsonl"].splitlines()) == len(site.open()) == 15
    assert (instance.colours(), instance.colours("covers")) == ({"0": "green", "1": "green"}, {"0": "green"})
    assert len(instance.dagster.get_runs()) == 1, "a run inside another cannot be terminated, and takes a slot"
    assert instance.tick() == []


@pytest.mark.parametrize("allowed", [0, 1])
def test_that_honours_max_failed_parts(site, instance, allowed):
    corrupt(site.tokens(parts=2), 1)
    site.settings["datasets"]["music"]["max_failed_parts"] = allowed
    assert instance.materialize([INDEX, EXPORT]).success == bool(allowed)
    assert [instance.colours(stage=stage) for stage in STAGES] == [{"0": "green", "1": "red"}] * 3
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


def test_a_part_that_was_never_built_has_no_materialization_to_show_in_green(site, instance):
    corrupt(site.tokens(parts=1), 0)
    instance.materialize([MANIFEST])
    instance.materialize(PARTS, between(0, 0))
    assert instance.colours() == {"0": "red"}
    assert instance.cause("songs", "0").startswith("bundles/songs/coarse/part_0.npz is not a whole")
    assert not any(instance.dagster.get_latest_materialization_event(key) for key in PARTS)


def test_a_part_that_fails_goes_red_in_the_stages_that_were_not_selected_too(site, instance):
    site.tokens(parts=1)
    instance.settle()
    corrupt(site, 0)
    instance.materialize([dg.AssetKey(["songs", "segments"])], between(0, 0))
    assert [instance.colours(stage=stage)["0"] for stage in STAGES] == ["red"] * 3


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_backfill_goes_on_to_an_index_that_may_do_without_a_failed_part(site, instance, monkeypatch, allowed):
    corrupt(site.tokens(parts=1), 0)
    site.settings["datasets"]["music"]["max_failed_parts"] = allowed
    backfill = SimpleNamespace(backfill_id="all", asset_selection=[*PARTS, INDEX], status=BulkActionStatus.REQUESTED)
    monkeypatch.setattr(instance.dagster, "get_backfills", lambda _: [backfill])
    instance.materialize([MANIFEST])
    result = instance.materialize(PARTS, between(0, 0) | {"dagster/backfill": "all"})
    reported = instance.dagster.all_logs(result.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
    assert len(reported) == 3 * allowed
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


@pytest.mark.parametrize("fault", [None, "half", "cut off"])
def test_parts_that_land_during_the_index_run_are_built_or_left_but_never_blamed(site, instance, monkeypatch, fault):
    site.tokens(parts=1, tracks=1)
    fetch, landings = LocalLocation.fetch, [True]

    def land_meanwhile(location, version=None):
        if str(location).endswith("coarse/part_0.npz") and landings and landings.pop():
            site.land(1, {"late": track("late")})
            site.land(2, {"later": track("later")})
            if fault == "half":
                (site.root / "bundles/songs/coarse/part_2.npz").delete()
            elif fault:
                corrupt(site, 2)
        return fetch(location, version)

    monkeypatch.setattr(LocalLocation, "fetch", land_meanwhile)
    assert instance.materialize([INDEX, EXPORT]).success
    assert site.uids() == ["songs-0-0", "late", *([] if fault else ["later"])]
    assert instance.colours() == {"0": "green", "1": "green", "2": "missing" if fault else "green"}
    assert all(check.passed for check in instance.checks().values())


def test_a_part_that_is_replaced_by_a_bad_one_during_the_index_run_stops_the_release(site, instance, monkeypatch):
    site.tokens(parts=2, tracks=1)
    fetch = LocalLocation.fetch

    def spoil_meanwhile(location, version=None):
        if str(location).endswith("coarse/part_1.npz"):
            corrupt(site, 0)
        return fetch(location, version)

    monkeypatch.setattr(LocalLocation, "fetch", spoil_meanwhile)
    assert not instance.materialize([INDEX]).success
    assert instance.colours() == {"0": "red", "1": "green"}


def test_a_published_part_that_comes_back_damaged_during_the_run_is_not_new(site, instance, monkeypatch):
    site.tokens(parts=2, tracks=1).build()
    files = {file: file.read_bytes() for file in site.folder.glob("bundles/songs/**/part_1.*")}
    for file in files:
        file.unlink()
    site.land(2, {"new": track("new")})
    fetch = LocalLocation.fetch

    def return_meanwhile(location, version=None):
        if str(location).endswith("coarse/part_2.npz"):
            for file, data in files.items():
                file.write_bytes(data[: len(data) // 2])
        return fetch(location, version)

    monkeypatch.setattr(LocalLocation, "fetch", return_meanwhile)
    assert not instance.materialize([INDEX]).success
    assert instance.colours()["1"] == "red"


def test_the_sensor_keeps_off_a_bundle_that_the_index_is_building(site, instance, monkeypatch):
    site.tokens(parts=1, tracks=1)
    fetch, asked = LocalLocation.fetch, []

    def tick_meanwhile(location, version=None):
        if str(location).endswith("coarse/part_0.npz"):
            asked.append((instance.tick(), instance.message))
        return fetch(location, version)

    monkeypatch.setattr(LocalLocation, "fetch", tick_meanwhile)
    run = instance.materialize([INDEX]).dagster_run
    assert asked == [([], "[1] songs: its runs are under way. [2] music: its run is under way.")]
    assert instance.dagster.get_run_by_id(run.run_id).tags["dagster/max_runtime"] == str(48 * 3600)


def test_a_part_that_had_half_landed_before_the_run_stops_the_release(site, instance):
    (site.tokens(parts=2).root / "bundles/songs/coarse/part_1.npz").delete()
    assert not instance.materialize([INDEX]).success
    assert "1 of its parts failed or only half landed" in instance.checks()["failed_parts"].metadata["detail"].value

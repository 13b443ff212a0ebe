"""Terminate and Re-execute, on runs in this process. `test_ui.py` presses the buttons themselves."""

from types import SimpleNamespace

import dagster as dg
import pytest

from prep_assets.backends import LocalLocation
from prep_assets_tests.support.instance import STAGES, between, corrupt, leak

MANIFEST, INDEX = dg.AssetKey(["songs", "manifest"]), dg.AssetKey(["music", "info_index"])
PARTS = [dg.AssetKey(["songs", stage]) for stage in STAGES]
FORCE = {"ops": {"songs_parts": {"config": {"force": True}}}}


@pytest.fixture
def reads(monkeypatch):
    """Notes each part that is read in `parts`. A function in `before` is called once, when its part is."""
    fetch, noted = LocalLocation.fetch, SimpleNamespace(parts=[], before={})

    def note(location, version=None):
        if location.parent.name == "coarse":
            part = int(location.name.removeprefix("part_").removesuffix(".npz"))
            noted.before.pop(part, lambda: None)()
            noted.parts.append(part)
        return fetch(location, version)

    monkeypatch.setattr(LocalLocation, "fetch", note)
    monkeypatch.setattr("prep_assets.defs.steps._LOOK_EVERY_S", 0)
    return noted


def interrupt():
    raise dg.DagsterExecutionInterruptedError


@pytest.mark.parametrize("assets", [PARTS, [INDEX]], ids=["parts", "index"])
@pytest.mark.parametrize("report", ["report_run_canceling", "report_run_canceled"])
def test_a_run_that_is_only_marked_as_canceled_stops(site, instance, reads, assets, report):
    site.tokens(parts=3, tracks=1)
    instance.materialize([MANIFEST])
    reads.before[1] = lambda: getattr(instance.dagster, report)(instance.dagster.get_runs()[0])
    run = instance.materialize(assets, between(0, 2) if assets is PARTS else None).dagster_run
    assert (reads.parts, instance.dagster.get_run_by_id(run.run_id).status.name) == ([0, 1], "CANCELED")
    assert not list(site.folder.glob("store/datasets/music/releases/*"))


@pytest.mark.parametrize("config", [None, FORCE], ids=["plain", "forced"])
def test_from_asset_failure_builds_the_rest_however_often_it_is_stopped(site, instance, reads, config):
    site.tokens(parts=4, tracks=1)
    instance.materialize([MANIFEST])
    reads.before |= {1: interrupt, 3: interrupt}
    first = instance.materialize(PARTS, between(0, 3), config).dagster_run
    instance.tick()
    assert len(instance.dagster.all_logs(first.run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)) == 1
    second = instance.from_asset_failure(first).dagster_run
    assert instance.from_asset_failure(second).success
    assert reads.parts == [0, 1, 2, 3]
    assert [set(instance.colours(stage=stage).values()) for stage in STAGES] == [{"green"}] * 3


def test_from_asset_failure_builds_a_part_that_was_mended(site, instance, reads):
    restore = corrupt(site.tokens(parts=2), 1)
    instance.materialize([MANIFEST])
    run = instance.materialize(PARTS, between(0, 1), FORCE).dagster_run
    restore()
    assert instance.from_asset_failure(run).success
    assert reads.parts == [0, 1, 1]
    assert [instance.colours(stage=stage)["1"] for stage in STAGES] == ["green"] * 3


def test_the_sensor_makes_a_killed_run_fit_for_from_asset_failure(site, instance, reads, monkeypatch):
    site.tokens(parts=2, tracks=1)
    instance.materialize([MANIFEST])
    reads.before[1] = interrupt
    with monkeypatch.context() as killed:
        killed.setattr("prep_assets.defs.bundles.mark_unfinished", lambda *_: None)
        run = instance.materialize(PARTS, between(0, 1)).dagster_run
    tags = instance.dagster.get_run_by_id(run.run_id).tags
    instance.tick()
    instance.tick()
    assert len(instance.dagster.all_logs(run.run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)) == 1
    assert instance.dagster.get_run_by_id(run.run_id).tags == tags  # A write could lose those of Dagster's retry.
    assert instance.from_asset_failure(run).success
    assert instance.colours() == {"0": "green", "1": "green"}


@pytest.mark.parametrize("is_launcher_on", [False, True])
def test_a_forced_backfill_goes_on_where_it_stopped_and_a_finished_one_is_repeated(
    site, instance, reads, is_launcher_on
):
    site.tokens(parts=3, tracks=1).build()
    if is_launcher_on:
        instance.start_launcher()
    job = instance.defs().resolve_job_def("backfill")

    def finish(result):
        for request in instance.tick("launch_backfills"):
            instance.launch(request)
        assert instance.tick("launch_backfills") == []
        return result.dagster_run

    reads.parts.clear()
    reads.before[2] = interrupt
    stopped = finish(job.execute_in_process({"bundle": "songs", "force": True}, instance.dagster, raise_on_error=False))
    finished = finish(instance.reexecute(stopped, job))
    assert reads.parts == [0, 1, 2]
    finish(instance.reexecute(finished, job))
    assert reads.parts == [0, 1, 2] * 2


@pytest.mark.parametrize("fault", ["archive", "settings"])
def test_from_asset_failure_evaluates_every_check_of_the_index(site, instance, fault):
    leak(site.tokens(parts=3), "report")
    if fault == "archive":
        mend = corrupt(site, 1)
    else:
        site.settings["datasets"]["music"]["where"] = {"qualty": {"min": 0}}
        mend = site.settings["datasets"]["music"]["where"].clear
    run = instance.materialize([INDEX]).dagster_run
    mend()
    result = instance.from_asset_failure(run)
    assert result.success
    assert len(result.get_asset_check_evaluations()) == 7
    assert "songs-1-0" in instance.checks()["leakage"].metadata["detail"].value


def test_an_index_that_publishes_reports_the_checks_that_were_not_selected(site, instance):
    leak(site.tokens(parts=2), "report")
    assert instance.materialize([INDEX], checks=[]).success
    assert [name for name, check in instance.checks().items() if not check.passed] == ["leakage"]

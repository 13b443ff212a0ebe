"""The sensor fails a run only if it holds nothing but our assets, and one of our steps in it has gone silent."""

import datetime
import time
import uuid

import dagster as dg
import pytest

from prep_assets.defs.factory import make_scope
from prep_assets.defs.runs import HEARTBEAT_TAG, busy_assets, unfinished_runs

OURS, THEIRS = dg.AssetKey(["songs", "shard"]), dg.AssetKey("model")
STARTED, FAILURE = dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.FAILURE
HOUR_S = 3600


def start_run(instance, assets, beat=None):
    """Record a run that is under way. In its heartbeat, `{id}` is its id and `{now}` the time."""
    run_id = str(uuid.uuid4())
    tags = {} if beat is None else {HEARTBEAT_TAG: beat.format(id=run_id, now=time.time())}
    selection = None if assets is None else frozenset(assets)
    instance.dagster.add_run(dg.DagsterRun("job", run_id, asset_selection=selection, tags=tags))
    instance.dagster.report_dagster_event(dg.DagsterEvent(dg.DagsterEventType.RUN_START.value, "job"), run_id)
    return run_id


def status(instance, run_id):
    return instance.dagster.get_run_by_id(run_id).status


def test_an_hour_later_only_our_silent_run_is_failed(site, instance, monkeypatch):
    site.tokens(parts=1)
    runs = {
        "theirs, of ops": start_run(instance, None),
        "theirs, of assets": start_run(instance, [THEIRS]),
        "another project's, silent": start_run(instance, [dg.AssetKey(["b", "songs", "shard"])], "{id} {now}"),
        "their job, with a silent step of ours": start_run(instance, None, "{id} {now}"),
        "mixed, with a silent step of ours": start_run(instance, [OURS, THEIRS], "{id} {now}"),
        "a retry that inherited a heartbeat": start_run(instance, [OURS], f"{uuid.uuid4()} {{now}}"),
        "ours, before its first step": start_run(instance, [OURS]),
        "ours, between steps": start_run(instance, [OURS], ""),
        "ours, silent": start_run(instance, [OURS], "{id} {now}"),
    }
    later = time.time() + HOUR_S
    monkeypatch.setattr(time, "time", lambda: later)
    instance.tick()
    statuses = {name: status(instance, run_id) for name, run_id in runs.items()}
    assert statuses == dict.fromkeys(runs, STARTED) | {"ours, silent": FAILURE}


def test_a_step_that_has_ended_leaves_no_heartbeat(site, instance):
    site.tokens(parts=1)
    run_id = instance.launch(instance.tick()[0]).run_id
    assert instance.dagster.get_run_by_id(run_id).tags[HEARTBEAT_TAG] == ""


@pytest.mark.parametrize("hours", [-8, 8])
def test_the_time_zone_of_the_database_changes_no_judgement(site, instance, monkeypatch, hours):
    get_run_records = dg.DagsterInstance.get_run_records

    def in_another_zone(*arguments, **options):
        local = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=hours)
        records = get_run_records(*arguments, **options)
        return [record._replace(create_timestamp=local, update_timestamp=local) for record in records]

    monkeypatch.setattr(dg.DagsterInstance, "get_run_records", in_another_zone)
    site.tokens(parts=1)
    (request,) = instance.tick()
    run_id = start_run(instance, request.asset_selection, "{id} {now}")
    instance.dagster.add_run_tags(run_id, request.tags | {"dagster/max_retries": "0"})
    assert instance.tick() == []
    assert status(instance, run_id) == STARTED

    instance.dagster.report_run_failed(instance.dagster.get_run_by_id(run_id))
    assert instance.tick() == []
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert len(instance.tick()) == 1


def test_a_failed_run_keeps_its_assets_busy_until_it_is_retried(site, instance):
    site.tokens(parts=1)
    run_id = start_run(instance, [OURS])
    instance.dagster.report_run_failed(instance.dagster.get_run_by_id(run_id))
    instance.dagster.add_run_tags(run_id, {"dagster/will_retry": "true"})
    assert instance.tick() == []
    instance.dagster.add_run_tags(run_id, {"dagster/auto_retry_run_id": "another"})
    assert len(instance.tick()) == 1


def test_a_run_is_unfinished_at_every_point_from_its_failure_to_the_end_of_its_retry(instance, monkeypatch):
    dagster, counts = instance.dagster, []
    failed = dagster.add_run(dg.DagsterRun("job"))
    dagster.report_dagster_event(dg.DagsterEvent("PIPELINE_START", "job"), failed.run_id)
    tag = dagster.add_run_tags

    def count():
        counts.append(len(unfinished_runs(dagster)))

    with monkeypatch.context() as patch:
        patch.setattr(dagster, "add_run_tags", lambda *tags: (count(), tag(*tags)))
        dagster.report_run_failed(failed)
    retry = dagster.add_run(dg.DagsterRun("job", parent_run_id=failed.run_id, root_run_id=failed.run_id))
    count()
    dagster.add_run_tags(failed.run_id, {"dagster/auto_retry_run_id": retry.run_id})
    for event in ("PIPELINE_STARTING", "PIPELINE_SUCCESS"):
        count()
        dagster.report_dagster_event(dg.DagsterEvent(event, "job"), retry.run_id)
    count()
    assert counts == [1, 1, 1, 1, 0]


def test_a_retry_that_does_not_come_holds_nothing_up_for_long(site, instance, monkeypatch):
    site.tokens(parts=1)
    run_id = start_run(instance, [OURS])
    instance.dagster.report_run_failed(instance.dagster.get_run_by_id(run_id))
    assert instance.tick() == []
    later = time.time() + 40
    monkeypatch.setattr(time, "time", lambda: later)
    assert len(instance.tick()) == 1


@pytest.mark.parametrize("has_failed", [False, True])
def test_a_run_that_never_started_is_not_under_way(site, instance, has_failed):
    site.tokens(parts=1)
    run = instance.dagster.add_run(dg.DagsterRun("job", asset_selection=frozenset([OURS])))
    if has_failed:
        instance.dagster.report_run_failed(run)
        assert instance.dagster.get_run_by_id(run.run_id).tags["dagster/will_retry"] == "true"
    assert len(instance.tick()) == 1


@pytest.mark.parametrize("is_whole_job", [False, True])
def test_a_run_of_theirs_holds_our_assets_only_until_their_steps_end(site, instance, is_whole_job):
    index, busy = dg.AssetKey(["music", "info_index"]), {}

    @dg.asset
    def download():
        busy["before"] = busy_assets(instance.dagster, scope)

    @dg.asset(deps=[index])
    def model():
        busy["after"] = busy_assets(instance.dagster, scope)

    def after_download(spec):
        return spec.merge_attributes(deps=[download]) if spec.key == index else spec

    assets = [download.key, index, model.key]
    host = dg.Definitions(assets=[download, model], jobs=[dg.define_asset_job("nightly", assets)])
    scope = make_scope(site.tokens(parts=1).config, translate=after_download)
    defs = dg.Definitions.merge(host, scope.definitions)
    job, selection = defs.resolve_job_def("nightly"), None if is_whole_job else assets
    with pytest.MonkeyPatch.context() as patch:
        if is_whole_job:  # As a schedule launches it. In process, a job fills the selection in.
            add_run = type(instance.dagster.run_storage).add_run
            patch.setattr(
                type(instance.dagster.run_storage),
                "add_run",
                lambda storage, run: add_run(storage, run._replace(asset_selection=None)),
            )
        job.execute_in_process(instance=instance.dagster, asset_selection=selection)
    assert busy == {"before": {index}, "after": set()}

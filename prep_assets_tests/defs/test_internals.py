"""What we use of Dagster beyond its public API stays in one place. These are the uses that no other quick test has."""

import queue
import re
import time
from pathlib import Path

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin
from dagster._daemon.types import DaemonHeartbeat
from dagster._grpc.client import DagsterGrpcClient

import prep_assets
from prep_assets.defs import internals
from prep_assets.scaffold.project_files import WORKSPACE


def test_one_module_imports_from_dagsters_private_ones():
    package = Path(prep_assets.__file__).parent
    private = re.compile(r"\b(?:dagster\w*|dg)(?:\.\w+)*\._[a-z]|from dagster\S* import .*\b_[a-z]|dagster_shared")
    users = {str(file.relative_to(package)) for file in package.rglob("*.py") if private.search(file.read_text())}
    assert users == {"defs/internals.py"}


def test_the_sensor_leaves_a_bundle_to_a_backfill_of_the_ui_until_that_ends(site, instance):
    site.tokens(parts=1)
    backfill = PartitionBackfill(
        backfill_id="abc",
        status=BulkActionStatus.REQUESTED,
        from_failure=False,
        tags={},
        backfill_timestamp=time.time(),
        asset_selection=[dg.AssetKey(["songs", "shard"])],
        serialized_asset_backfill_data="{}",
    )
    instance.dagster.add_backfill(backfill)
    assert instance.tick() == []
    instance.dagster.update_backfill(backfill.with_status(BulkActionStatus.CANCELED))
    assert len(instance.tick()) == 1


def test_a_sensor_runs_only_while_its_daemon_is_heard_from(instance, monkeypatch):
    assert not internals.daemon_is_running(instance.dagster)
    instance.start_launcher()
    assert internals.sensor_is_running(instance.dagster, "launch_backfills")
    assert not internals.sensor_is_running(instance.dagster, "a_launch_backfills")
    later = time.time() + 100
    monkeypatch.setattr(time, "time", lambda: later)
    assert not internals.sensor_is_running(instance.dagster, "launch_backfills")


def test_a_daemon_that_has_just_started_counts_as_running_its_sensors(instance):
    assert not internals.sensor_is_running(instance.dagster, "launch_backfills")
    instance.dagster.add_daemon_heartbeat(DaemonHeartbeat(time.time(), "SENSOR", None, []))
    assert internals.sensor_is_running(instance.dagster, "launch_backfills")


def test_runs_made_in_process_name_the_code_location_that_can_execute_them_again(site, instance):
    site.tokens(parts=1)
    site.run("backfill", "songs")
    run = instance.dagster.get_runs()[0]
    origin = run.remote_job_origin
    assert f"location_name: {origin.location_name}\n" in WORKSPACE
    assert (origin.repository_origin.repository_name, origin.job_name) == ("__repository__", run.job_name)


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_reload_is_asked_of_the_sensors_own_server(instance, monkeypatch, is_refused):
    asked = []

    def answer(client, method, *_, **__):
        asked.append((client.socket, method))
        if is_refused:
            raise dg.DagsterError("refused")

    monkeypatch.setattr(DagsterGrpcClient, "_query", answer)
    origin = GrpcServerCodeLocationOrigin("localhost", socket="own")
    monkeypatch.setattr(dg.SensorEvaluationContext, "code_location_origin", origin)
    internals.request_reload(dg.build_sensor_context(instance.dagster))
    assert asked == [("own", "ReloadCode")]


def test_the_pooled_event_log_tells_a_watcher_of_new_events(instance):
    assert isinstance(instance.dagster.event_log_storage, internals.PooledEventLog)
    run, messages = instance.dagster.add_run(dg.DagsterRun("job")), queue.Queue()

    def listen(event, _):
        messages.put(event.message)

    instance.dagster.watch_event_logs(run.run_id, None, listen)
    instance.dagster.report_engine_event("hello", run)
    assert messages.get(timeout=30) == "hello"
    instance.dagster.end_watch_event_logs(run.run_id, listen)

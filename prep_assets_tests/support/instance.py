"""A project's Dagster instance, read as the UI reads it. The test plays the daemon, one tick at a time."""

import time
from functools import partial
from unittest import mock

import dagster as dg
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.loader import LoadingContextForTest
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteInstigatorOrigin, RemoteRepositoryOrigin
from dagster._core.scheduler.instigation import InstigatorState, InstigatorStatus, SensorInstigatorData
from dagster._daemon.types import DaemonHeartbeat

from prep_assets.defs import build_defs
from prep_assets.defs.scope import asset_key, identifier
from prep_assets.defs.session import Home

STAGES = ("uids", "segments", "shard")
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Instance:
    def __init__(self, site):
        self.site, self.cursors, self.message = site, {}, None
        site.save()
        home = Home(site.config)
        home.prepare()
        self.dagster = dg.DagsterInstance.from_config(str(home.path))

    def defs(self):
        self.site.save()
        return build_defs(self.site.config)

    def tick(self, name="reconcile"):
        """The runs that a sensor asks for. What it says is in `message`."""
        defs, cursor = self.defs(), self.cursors.get(name)
        with dg.build_sensor_context(self.dagster, cursor, definitions=defs) as context:
            result = defs.resolve_sensor_def(name).evaluate_tick(context)
        self.cursors[name], self.message = result.cursor, result.skip_message
        return result.run_requests

    def launch(self, request):
        return self.materialize(request.asset_selection, request.tags, request.run_config, request.asset_check_keys)

    def materialize(self, assets, tags=None, config=None, checks=None):
        job = self.defs().resolve_implicit_global_asset_job_def()
        if checks is not None and all(key.path[-1] in ("info_index", "export") for key in assets):
            job, assets = job.get_subset(asset_selection=set(assets), asset_check_selection=set(checks)), None
        config = {**(config or {}), **QUIET}
        return job.execute_in_process(config, self.dagster, raise_on_error=False, asset_selection=assets, tags=tags)

    def from_asset_failure(self, run):
        """Execute what the UI's "From asset failure" would. With nothing to execute, that button gives HTTP 500."""
        snapshot = self.dagster.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
        assets, checks = self.dagster.run_domain.get_keys_to_reexecute(run.run_id, snapshot)
        assert assets or checks
        job = self.defs().resolve_implicit_global_asset_job_def()
        return self.reexecute(run, job.get_subset(asset_selection=assets, asset_check_selection=checks))

    def reexecute(self, run, job):
        create = partial(
            self.dagster.create_run_for_job, parent_run_id=run.run_id, root_run_id=run.root_run_id or run.run_id
        )
        with mock.patch.object(self.dagster, "create_run_for_job", create):
            return job.execute_in_process(run.run_config, self.dagster, raise_on_error=False, tags=run.tags)

    def start_launcher(self):
        """Make it look as if a daemon were running the `launch_backfills` sensor."""
        origin = RemoteInstigatorOrigin(
            RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("here"), "repo"), "launch_backfills"
        )
        self.dagster.add_instigator_state(InstigatorState(origin, InstigatorType.SENSOR, InstigatorStatus.RUNNING))
        self.dagster.add_daemon_heartbeat(DaemonHeartbeat(time.time(), "SENSOR", None, []))

    def settle(self):
        """Tick and run until the sensor asks for nothing. Returns the results of the runs."""
        results, quiet = [], 0
        for _ in range(20):
            requests = self.tick()
            results += map(self.launch, requests)
            quiet = 0 if requests else quiet + 1
            if quiet == 2:  # A tick may only have noted that it needs a fresh look.
                return results
        raise AssertionError(f"the sensor keeps asking for runs: {requests}")

    def colours(self, bundle="songs", stage="shard"):
        """Each partition's status, in Dagster's order."""
        keys = self.dagster.get_dynamic_partitions(f"{identifier(bundle)}_parts")
        definition = dg.DynamicPartitionsDefinition(name=f"{identifier(bundle)}_parts")
        statuses = self.dagster.get_status_by_partition(asset_key(bundle, stage), keys, definition) or {}
        names = {"MATERIALIZED": "green", "FAILED": "red", "IN_PROGRESS": "running", None: "missing"}
        return {key: names[statuses.get(key) and statuses[key].name] for key in keys}

    def facts(self, owner, stage, partition=None):
        """The metadata of the newest materialization."""
        wanted = dg.AssetRecordsFilter(asset_key(owner, stage), asset_partitions=partition and [partition])
        (record,) = self.dagster.fetch_materializations(wanted, limit=1).records
        return {
            name: [row.data for row in value.records] if isinstance(value, dg.TableMetadataValue) else value.value
            for name, value in record.asset_materialization.metadata.items()
        }

    def file(self, bundle, stage, partition):
        """The file that a partition's page names."""
        facts = self.facts(bundle, stage, partition)
        return self.site.folder / facts["folder"] / facts["file"].replace("\n", "")

    def cause(self, bundle, partition):
        wanted = dg.AssetRecordsFilter(asset_key(bundle, "shard"), asset_partitions=[partition])
        (record,) = self.dagster.fetch_observations(wanted, limit=1).records
        return record.asset_observation.metadata["error"].value

    def checks(self, dataset="music"):
        """The newest evaluation of each check that has one."""
        keys = [key for key in self.defs().resolve_asset_graph().asset_check_keys if key.asset_key.path[0] == dataset]
        records = self.dagster.event_log_storage.get_latest_asset_check_execution_by_key(keys)
        return {
            key.name: record.event.dagster_event.event_specific_data
            for key, record in records.items()
            if record.status.name != "PLANNED"
        }


def not_fresh(instance):
    """The status of each asset and partition that is stale or missing."""
    graph = instance.defs().resolve_asset_graph()
    resolver = CachingStaleStatusResolver(instance.dagster, graph, LoadingContextForTest(instance.dagster))
    places = [("songs", "manifest", None), ("music", "info_index", None), ("music", "export", None)]
    places += [("songs", stage, part) for stage in STAGES for part in instance.colours()]
    statuses = {(stage, part): resolver.get_status(dg.AssetKey([owner, stage]), part) for owner, stage, part in places}
    return {place: status.name for place, status in statuses.items() if status.name != "FRESH"}


def shards(results, *, reused):
    """The (bundle, part) of each shard that these runs built, or else reused."""
    events = (event.materialization for result in results for event in result.get_asset_materialization_events())
    return sorted(
        (event.asset_key.path[0], event.partition)
        for event in events
        if event.asset_key.path[1] == "shard" and event.metadata["reused"].value == reused
    )


def times(results, stage):
    """How often these runs materialized a stage."""
    return sum(e.asset_key.path[1] == stage for each in results for e in each.get_asset_materialization_events())


def between(first, last):
    return {"dagster/asset_partition_range_start": str(first), "dagster/asset_partition_range_end": str(last)}


def corrupt(site, part, bundle="songs"):
    """Spoil a part's archive. Returns a function that restores it."""
    archive = site.root / f"bundles/{bundle}/coarse/part_{part}.npz"
    whole = archive.read()
    archive.write(b"not an archive")
    return lambda: archive.write(whole)


def leak(site, setting):
    """Hold part 0 out, and put a relative of one of its tracks in part 1."""
    site.describe({"songs-1-0": {"original_id": "songs-0-0"}})
    splits = {"val": {"bundle": "songs", "parts": "0"}, "tr": {"bundle": "songs", "parts": "1-"}}
    site.settings["datasets"]["music"] = {"splits": splits, "leakage": setting}


def stop_sensors(dagster, location="prep_assets"):
    repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(location), "__repository__")
    for name in ("reconcile", "launch_backfills"):
        origin, data = RemoteInstigatorOrigin(repository, name), SensorInstigatorData(min_interval=5)
        dagster.add_instigator_state(InstigatorState(origin, InstigatorType.SENSOR, InstigatorStatus.STOPPED, data))

"""A corpus that `build` has built, in a Dagster instance that has yet to show it."""

import shutil
from itertools import count

import dagster as dg
import pytest
from dagster._core.storage.event_log import SqlEventLogStorage

from prep_assets.defs import bundles, internals
from prep_assets.defs.scope import asset_key
from prep_assets_tests.support.instance import STAGES, between, not_fresh, shards, times
from prep_assets_tests.support.maintenance import once_before
from prep_assets_tests.support.servers import postgres
from prep_assets_tests.support.site import track

MANY = 100
INDEX, MANIFEST = asset_key("music", "info_index"), asset_key("songs", "manifest")
SHOW_PARTS = {"ops": {"songs_manifest": {"config": {"show_parts": True}}}}


@pytest.fixture
def three_are_many(monkeypatch):
    monkeypatch.setattr("prep_assets.defs.reconcile.PARTS_PER_RUN", 3)


def firsts(requests):
    return [request.asset_selection[0] for request in requests]


def newest(instance, stage, part):
    wanted = dg.AssetRecordsFilter(asset_key("songs", stage), asset_partitions=[part])
    return instance.dagster.fetch_materializations(wanted, limit=1).records[0].asset_materialization


def test_the_release_is_shown_first_and_then_all_of_a_bundles_parts_by_one_run(site, instance, monkeypatch):
    monkeypatch.setattr("prep_assets.defs.bundles._PARTS_PER_WRITE", 40)
    site.tokens(parts=MANY + 1, tracks=1).build()
    release, parts = instance.tick()
    assert instance.launch(release).success
    assert instance.facts("music", "info_index")["release"] == 1
    assert instance.checks() and all(check.passed for check in instance.checks().values())
    assert set(instance.colours().values()) == {"missing"}

    assert instance.launch(parts).success
    assert all(list(instance.colours(stage=stage).values()) == ["green"] * (MANY + 1) for stage in STAGES)
    assert (instance.settle(), instance.message, not_fresh(instance)) == ([], "Everything is up to date.", {})


def test_a_few_parts_are_shown_before_the_index_so_that_a_change_to_one_makes_it_stale(site, instance):
    site.tokens(parts=2).build()
    instance.settle()
    site.land(1, {"songs-1-0": track("another take")})
    assert instance.materialize([asset_key("songs", stage) for stage in STAGES], between(1, 1)).success
    assert not_fresh(instance) == {("info_index", None): "STALE"}


@pytest.mark.parametrize(
    "storage", ["pooled", "stock", "refusing", pytest.param("postgres", marks=pytest.mark.servers)]
)
def test_a_part_is_shown_as_a_ranged_run_shows_it(site, instance, storage, request, tmp_path, monkeypatch):
    site.tokens(parts=3).build()
    if storage == "refusing":
        monkeypatch.setattr(internals.PooledEventLog, "store_event_batch", lambda *_: 1 / 0)
    elif storage != "pooled":
        settings = {"telemetry": {"enabled": False}}
        if storage == "postgres":
            server = postgres(tmp_path)
            settings["storage"] = {"postgres": {"postgres_url": server.__enter__()}}
            request.addfinalizer(lambda: server.__exit__(None, None, None))
        (tmp_path / "home").mkdir()
        other = dg.DagsterInstance.local_temp(str(tmp_path / "home"), settings)
        request.addfinalizer(other.dispose)
        monkeypatch.setattr(instance, "dagster", other)

    run = instance.materialize([MANIFEST], config=SHOW_PARTS)
    shown = {(stage, part): newest(instance, stage, part) for stage in STAGES for part in "012"}
    for stage in STAGES:
        key = asset_key("songs", stage)
        last = instance.dagster.get_latest_materialization_event(key)
        assert (last.run_id, last.step_key, last.dagster_event.partition) == (run.run_id, "songs_manifest", "2")
        versions = internals.latest_tag_by_partition(instance.dagster, key, "dagster/data_version")
        assert versions == {part: shown[stage, part].tags["dagster/data_version"] for part in "012"}

    assert instance.materialize([asset_key("songs", stage) for stage in STAGES], between(0, 2)).success
    assert shown == {place: newest(instance, *place) for place in shown}


def test_the_pooled_event_log_takes_a_batch_in_one_write(site, instance, monkeypatch):
    site.tokens(parts=3).build()
    alone, store = [], SqlEventLogStorage.store_event
    monkeypatch.setattr(SqlEventLogStorage, "store_event", lambda log, event: (alone.append(event), store(log, event)))
    instance.materialize([MANIFEST], config=SHOW_PARTS)
    assert set(instance.colours().values()) == {"green"}
    assert [event.asset_materialization.asset_key for event in alone if event.asset_materialization] == [MANIFEST]


def test_the_pooled_event_log_takes_the_batches_that_dagster_makes(site, instance, monkeypatch):
    monkeypatch.setenv("DAGSTER_EVENT_BATCH_SIZE", "25")
    site.tokens(parts=2)
    job = instance.defs().resolve_implicit_global_asset_job_def().get_subset(asset_selection={INDEX})
    instance.dagster.create_run_for_job(job)
    keys = list(instance.defs().resolve_asset_graph().asset_check_keys)
    assert len(instance.dagster.event_log_storage.get_latest_asset_check_execution_by_key(keys)) == len(keys)


def test_parts_wait_for_a_release_that_takes_several_ticks(site, instance, three_are_many, monkeypatch):
    monkeypatch.setattr("prep_assets.defs.reconcile.BUDGET_S", 0)  # A tick lists one bundle.
    site.tokens(parts=3).tokens(parts=3, bundle="covers").build()
    (early,) = instance.tick()
    assert instance.launch(early).success
    assert (instance.facts("music", "info_index")["release"], instance.checks()) == (1, {})

    requests = instance.tick()
    assert firsts(requests) == [INDEX, MANIFEST, asset_key("covers", "manifest")]
    assert times(map(instance.launch, requests), "info_index") == 0
    assert all(check.passed for check in instance.checks().values())
    assert instance.settle() == []


def test_scattered_parts_to_build_share_a_run_with_the_unshown_ones_between(site, instance, three_are_many):
    site.tokens(parts=24, tracks=1).build()
    for part in range(0, 24, 2):
        site.land(part, {f"songs-{part}-0": track(f"another take of {part}")})
    instance.materialize([MANIFEST])
    assert sum("dagster/asset_partition_range_start" in request.tags for request in instance.tick()) == 1


def test_parts_are_not_shown_as_they_were_before_a_takedown_that_came_meanwhile(site, instance, monkeypatch):
    monkeypatch.setattr("prep_assets.defs.steps._FIRST_DELAY_S", 0)
    site.tokens(parts=1).build()
    with once_before(bundles, "_show_built_parts", lambda: site.run("takedown", "songs-0-0", "-j", 1)):
        assert instance.materialize([MANIFEST], config=SHOW_PARTS).success
    assert instance.facts("songs", "shard", "0")["uids kept"] == 3


def test_parts_wait_for_an_index_that_is_under_way(site, instance, three_are_many):
    site.tokens(parts=3).build()
    started = dg.DagsterRunStatus.STARTED
    run = instance.dagster.add_run(dg.DagsterRun("job", status=started, asset_selection=frozenset([INDEX])))
    assert instance.tick() == []
    assert "songs: showing its built parts: waiting for the index of music" in instance.message
    instance.dagster.report_run_canceled(run)
    assert firsts(instance.tick()) == [INDEX, MANIFEST]


def test_parts_do_not_wait_for_a_bundle_that_is_being_built(site, instance, three_are_many):
    site.tokens(parts=3).tokens(parts=1, bundle="covers").build()
    assets = frozenset([asset_key("covers", "shard")])
    instance.dagster.add_run(dg.DagsterRun("job", status=dg.DagsterRunStatus.STARTED, asset_selection=assets))
    assert MANIFEST in firsts(instance.tick())


def test_new_parts_are_built_beside_those_that_are_only_shown(site, instance, three_are_many):
    site.tokens(parts=3).build()
    site.land(3, {"new": track("new")})
    assert shards(instance.settle(), reused=False) == [("songs", "3")]
    assert (list(instance.colours().values()), "new" in site.uids()) == (["green"] * 4, True)


def test_parts_whose_files_are_lost_are_built_again(site, instance, three_are_many):
    site.tokens(parts=3).settings["datasets"] = {}
    site.build()
    shutil.rmtree(site.folder / "store/bundles/songs/shards")
    assert shards(instance.settle(), reused=False) == [("songs", part) for part in "012"]
    assert instance.message == "Everything is up to date."


def test_a_run_that_fails_to_show_parts_is_waited_out(site, instance, three_are_many, monkeypatch):
    site.tokens(parts=3).build()
    monkeypatch.setattr(internals, "report_batch", lambda *_: 1 / 0)
    instance.settle()
    assert "songs: showing its built parts: trying again in" in instance.message


@pytest.mark.parametrize("writes", [1, 2])
def test_a_run_that_is_cut_off_between_stages_leaves_no_old_shard_on_show(site, instance, writes, monkeypatch):
    site.tokens(parts=1)
    instance.settle()
    before = instance.file("songs", "shard", "0")
    site.land(0, {f"songs-0-{n}": track(f"another take {n}") for n in range(4)})
    site.build()
    calls, report = count(), internals.report_batch
    with monkeypatch.context() as patch:
        patch.setattr(internals, "report_batch", lambda *batch: report(*batch) if next(calls) < writes else 1 / 0)
        assert not instance.materialize([MANIFEST], config=SHOW_PARTS).success
    instance.settle()
    assert instance.file("songs", "shard", "0") != before

"""Projects merged into somebody else's definitions work, and change nothing of theirs."""

import logging
import os

import dagster as dg
import pytest
from dagster._core.definitions.reconstruct import ReconstructableRepository

from prep_assets import open_dataset
from prep_assets.defs import build_defs
from prep_assets.errors import ConfigError
from prep_assets_tests.support.guest import launch, materialized, settle, tick
from prep_assets_tests.support.site import Site

ASSETS = ["music/export", "music/info_index", "songs/manifest", "songs/segments", "songs/shard", "songs/uids"]


class HostIO(dg.ConfigurableIOManager):
    def handle_output(self, context, obj):
        assert obj == "the host's", f"{context.step_key} handed its output to the host's I/O manager"

    def load_input(self, context):
        raise AssertionError("an input was asked of the host's I/O manager")


def make_host():
    @dg.op
    def choose_parts(prep: dg.ResourceParam[str]):
        return prep

    @dg.job
    def backfill():
        choose_parts()

    @dg.sensor(job=backfill)
    def reconcile():
        return dg.SkipReason("the host's")

    @dg.logger
    def audit(_):
        return logging.Logger("audit", logging.CRITICAL)

    @dg.asset(deps=[dg.AssetKey(["a", "music", "info_index"])])
    def model(prep: dg.ResourceParam[str]):
        return prep

    return dg.Definitions(
        assets=[model],
        jobs=[backfill],
        sensors=[reconcile],
        resources={"prep": "the host's", "s3": "also the host's", "io_manager": HostIO()},
        executor=dg.multiprocess_executor.configured({"max_concurrent": 1}, name="hosts_executor"),
        loggers={"audit": audit},
    )


def merge(first, second):
    projects = build_defs(first, key_prefix="a"), build_defs(second, key_prefix="our-team/b")
    return dg.Definitions.merge(make_host(), *projects)


def sensors_of(defs, ending):
    return [sensor.name for sensor in defs.sensors if sensor.name.endswith(f"_{ending}")]


@pytest.fixture
def sites(site, instance, tmp_path):
    """Two projects with the same names, and other parts."""
    other = Site(tmp_path / "other")
    other.settings["settle_s"] = 0
    return site.tokens(parts=1), other.tokens(parts=2)


@pytest.fixture
def merged(sites):
    return merge(*(site.config for site in sites))


def test_the_hosts_definitions_are_unchanged(merged, instance):
    def summary(job):
        return job.executor_def.name, list(job.loggers), set(job.resource_defs), job.tags

    host = make_host()
    dg.Definitions.validate_loadable(merged)
    assert set(merged.resources) == set(host.resources)
    assert summary(merged.resolve_job_def("backfill")) == summary(host.resolve_job_def("backfill"))
    assert summary(merged_assets := merged.resolve_implicit_global_asset_job_def()) == summary(
        host.resolve_implicit_global_asset_job_def()
    )
    assert merged_assets.execute_in_process(asset_selection=[dg.AssetKey("model")]).success
    assert merged.resolve_job_def("backfill").execute_in_process().output_for_node("choose_parts") == "the host's"
    assert tick(instance.dagster, merged, "reconcile").skip_message == "the host's"


def test_each_project_builds_its_own_parts(sites, merged, instance):
    results = settle(instance.dagster, merged, *sensors_of(merged, "reconcile"))
    assert materialized(results) == {f"{prefix}/{key}" for prefix in ("a", "our-team/b") for key in ASSETS}
    assert [len(set(site.uids())) for site in sites] == [4, 8]
    assert instance.dagster.get_dynamic_partitions("a_songs_parts") == ["0"]


def test_a_backfill_is_launched_by_its_own_projects_sensor(merged, instance, monkeypatch):
    monkeypatch.setattr("prep_assets.defs.internals.sensor_is_running", lambda _, name: name == "a_launch_backfills")
    merged.resolve_job_def("a_backfill").execute_in_process({"bundle": "songs"}, instance.dagster)
    (request,), none = (tick(instance.dagster, merged, name).run_requests for name in sensors_of(merged, "backfills"))
    assert none == []
    assert "a/songs/shard" in materialized([launch(instance.dagster, merged, request)])


def test_the_index_builds_its_parts_inside_a_host(sites, merged, instance):
    wanted = [dg.AssetKey(["a", "music", "info_index"]), dg.AssetKey("model")]
    result = launch(instance.dagster, merged, dg.RunRequest(asset_selection=wanted))
    assert materialized([result]) == {"model", *(f"a/{key}" for key in ASSETS if key != "music/export")}
    assert len(open_dataset(str(sites[0].store), "music")) > 0


@pytest.mark.servers
def test_requests_run_under_the_hosts_multiprocess_executor(sites, merged, instance, tmp_path):
    configs = tuple(str(site.config) for site in sites)
    (tmp_path / "host.py").write_text(f"from prep_assets_tests.defs.test_guest import merge\ndefs = merge{configs}\n")
    repository = ReconstructableRepository.for_file(str(tmp_path / "host.py"), "defs", os.getcwd())
    job = repository.get_reconstructable_job("__ASSET_JOB")
    for _ in ("parts", "index and export"):
        (request,) = tick(instance.dagster, merged, "a_reconcile").run_requests
        options = {"run_config": request.run_config, "tags": request.tags, "asset_selection": request.asset_selection}
        with dg.execute_job(job, instance.dagster, raise_on_error=True, **options) as result:
            assert any("multiprocess executor" in (event.message or "") for event in result.all_events)
    assert tick(instance.dagster, merged, "a_reconcile").skip_message == "Everything is up to date."
    assert len(set(sites[0].uids())) == 4


def test_every_asset_has_kinds(site):
    specs = build_defs(site.tokens(parts=1).config).resolve_all_asset_specs()
    formats = {"manifest": "json", "uids": "parquet", "segments": "parquet", "shard": "numpy"}
    formats |= {"info_index": "parquet", "export": "file"}
    assert {spec.key.path[-1]: spec.kinds for spec in specs} == {key: {"python", formats[key]} for key in formats}


@pytest.mark.parametrize(("prefix", "words"), [("", []), ("a/b/", ["a", "b"]), (["a", "b/c"], ["a", "b", "c"])])
def test_a_slash_parts_the_words_of_a_prefix(site, prefix, words):
    specs = build_defs(site.tokens(parts=1).config, key_prefix=prefix).resolve_all_asset_specs()
    assert dg.AssetKey([*words, "songs", "shard"]) in [spec.key for spec in specs]


def test_a_prefix_that_dagster_cannot_take_is_refused(site):
    with pytest.raises(ConfigError, match="key_prefix 'our team'"):
        build_defs(site.config, key_prefix="our team")

"""A project as a component, scaffolded and loaded as `dg` does it."""

import os
import threading
import tomllib
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import dagster as dg
import pytest
import yaml
from dagster.components.testing import create_defs_folder_sandbox
from dagster_aws.s3 import S3Resource

from prep_assets.backends import Locator, concurrently
from prep_assets.defs import PrepAssetsComponent, build_defs
from prep_assets.defs.scope import Scope
from prep_assets.errors import ConfigError
from prep_assets_tests.support.guest import materialized, settle, tick
from prep_assets_tests.support.site import Site

ASSETS = ["music/export", "music/info_index", "songs/manifest", "songs/segments", "songs/shard", "songs/uids"]
RENAMING = """
import dagster as dg
from prep_assets.backends import Locator
from prep_assets.defs import PrepAssetsComponent

class Renaming(PrepAssetsComponent):
    def get_asset_spec(self, spec):
        owner, stage = spec.key.path
        return spec.replace_attributes(key=dg.AssetKey(["lake", f"{stage}_of_{owner}"]), owners=["team:audio"])
"""


@contextmanager
def loaded(site, subclass=None, **attributes):
    with create_defs_folder_sandbox() as sandbox:
        folder = sandbox.scaffold_component(PrepAssetsComponent, "music")
        if subclass:
            (folder / "own.py").write_text(subclass)
        attributes["config"] = os.path.relpath(site.config, folder.resolve())
        kind = ".own.Renaming" if subclass else "prep_assets.defs.PrepAssetsComponent"
        (folder / "defs.yaml").write_text(yaml.safe_dump({"type": kind, "attributes": attributes}))
        with sandbox.build_all_defs() as defs:
            dg.Definitions.validate_loadable(defs)
            yield defs


def keys(defs):
    return sorted(spec.key.to_user_string() for spec in defs.resolve_all_asset_specs())


def test_the_entry_point_names_the_module_that_has_the_component():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (module,) = project["entry-points"]["dagster_dg_cli.registry_modules"].values()
    assert import_module(module).PrepAssetsComponent is PrepAssetsComponent


def test_a_scaffolded_component_finds_its_project_from_any_folder(site, tmp_path, monkeypatch):
    monkeypatch.chdir(site.tokens(parts=1).folder)
    with create_defs_folder_sandbox() as sandbox:
        folder = sandbox.scaffold_component(PrepAssetsComponent, scaffold_params={"key_prefix": "audio"})
        assert yaml.safe_load((folder / "defs.yaml").read_text())["attributes"]["config"].startswith("../")
        monkeypatch.chdir(tmp_path)
        with sandbox.load_component_and_build_defs(folder) as (_, defs):
            assert keys(defs) == [f"audio/{key}" for key in ASSETS]


def test_a_prefix_may_be_a_list(site):
    with loaded(site.tokens(parts=1), key_prefix=["ml", "audio"]) as defs:
        assert keys(defs) == [f"ml/audio/{key}" for key in ASSETS]


def test_assets_whose_keys_are_overridden_keep_their_lineage_and_materialize(site, instance):
    with loaded(site.tokens(parts=2), RENAMING) as defs:
        specs = {spec.key.path[-1]: spec for spec in defs.resolve_all_asset_specs()}
        assert len(specs) == 6
        assert [dep.asset_key for dep in specs["info_index_of_music"].deps] == [specs["shard_of_songs"].key]
        assert all(spec.owners == ["team:audio"] for spec in specs.values())
        results = settle(instance.dagster, defs, "reconcile")
        assert materialized(results) == set(keys(defs))
    checks = [check for result in results for check in result.get_asset_check_evaluations()]
    assert {(check.asset_key, check.passed) for check in checks} == {(specs["info_index_of_music"].key, True)}
    assert len(set(site.uids())) == 8


@pytest.mark.parametrize("change", [{"partitions_def": None}, {"skippable": False}])
def test_an_override_may_not_change_what_runs_rely_on(site, change):
    with pytest.raises(ConfigError, match=r"get_asset_spec changed .* of songs/uids"):
        build_defs(site.tokens(parts=1).config, get_asset_spec=lambda spec: spec.replace_attributes(**change))


@pytest.fixture
def remote_site(s3_url, s3_endpoint, tmp_path, monkeypatch):
    """A project whose sources are on an S3 server that only $DATA_ENDPOINT names."""
    site = Site(tmp_path / "remote").tokens(parts=1)
    Site(tmp_path / "upload", Locator()(s3_url)).tokens(parts=1)
    site.settings["bundles"]["songs"]["path"] = f"{s3_url}/bundles/songs"
    site.settings["settle_s"] = 0
    site.save()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("DATA_ENDPOINT", s3_endpoint)
    return site


@pytest.mark.servers
def test_the_component_reaches_s3_by_its_own_settings(remote_site, instance):
    with loaded(remote_site, s3={"endpoint_url": "{{ env.DATA_ENDPOINT }}"}) as defs:
        settle(instance.dagster, defs, "reconcile")
    assert len(set(remote_site.uids())) == 4


@pytest.mark.servers
def test_an_s3_resource_may_take_its_settings_from_variables(remote_site, instance):
    defs = build_defs(remote_site.config, S3Resource(endpoint_url=dg.EnvVar("DATA_ENDPOINT")))
    settle(instance.dagster, defs, "reconcile")
    assert len(set(remote_site.uids())) == 4


def test_the_client_of_an_s3_resource_has_its_keys_and_keeps_a_workers_connections(site, bucket, caplog):
    site = Site(site.folder, Locator()("s3://tests")).tokens(parts=1, tracks=1)
    resource = S3Resource(aws_access_key_id="theirs", aws_secret_access_key="dummy", region_name="eu-north-1")
    store, barrier = Scope(site.config, resource, (), False).load().store, threading.Barrier(30, timeout=20)
    bucket.requests.clear()
    bucket.fault = lambda request: barrier.wait() and None
    concurrently(lambda name: (store.root / name).stat(), map(str, range(30)), threads=30)
    assert {(request.identity, request.region) for request in bucket.requests} == {("theirs", "eu-north-1")}
    assert "Connection pool is full" not in caplog.text


def test_a_variable_of_the_s3_resource_that_is_unset_is_named(site, instance):
    site.tokens(parts=1).settings["bundles"]["songs"]["path"] = "s3://tests/songs"
    site.save()
    defs = build_defs(site.config, S3Resource(aws_access_key_id=dg.EnvVar("NO_SUCH_KEY")))
    assert "$NO_SUCH_KEY, which is unset" in tick(instance.dagster, defs, "reconcile").skip_message

"""A host's own jobs, conditions and code location keep working, whatever becomes of our settings."""

import os
import re
import subprocess
import sys

import dagster as dg
import pytest

from prep_assets.defs import build_defs
from prep_assets.defs.factory import make_scope
from prep_assets_tests.support.browser import browser_page
from prep_assets_tests.support.dev import webserver
from prep_assets_tests.support.encoding import talks
from prep_assets_tests.support.guest import tick
from prep_assets_tests.support.instance import stop_sensors
from prep_assets_tests.support.servers import wait_for
from prep_assets_tests.support.site import track

INDEX, EXPORT = dg.AssetKey(["music", "info_index"]), dg.AssetKey(["music", "export"])
HOST = """
import dagster as dg
from prep_assets.defs import build_defs

refresh = dg.define_asset_job("refresh", selection=[dg.AssetKey.from_user_string({selected!r})])
defs = dg.Definitions.merge(dg.Definitions(jobs=[refresh]), build_defs({config!r}))
"""


def host_of(site, selected="music/info_index"):
    names = {}
    exec(HOST.format(config=str(site.config), selected=selected), names)
    dg.Definitions.validate_loadable(names["defs"])
    return names["defs"]


def write_host(site):
    file = site.folder / "host.py"
    file.write_text(HOST.format(config=str(site.config), selected="music/info_index"))
    return file


@pytest.mark.parametrize(
    ("module", "code", "cause"),
    [
        ("cut_short", "class Mine(", r"SyntaxError: '\(' was never closed \(cut.+short.py, line 2\)"),
        ("raising", "class Mine(Tokens):\n    def __init__(self, *more): 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_fault_in_the_code_of_a_kind_leaves_the_last_good_definitions(site, module, code, cause):
    host_of(site.tokens(parts=1))
    site.put(f"{module}.py", f"from prep_assets.kinds.tokens.kind import Tokens\n{code}".encode())
    site.config.write_text(site.config.read_text().replace("kind: tokens", f"kind: {module}:Mine"))
    assert re.search(cause, host_of(site).resolve_asset_graph().get(INDEX).description)


def test_a_typo_is_shown_as_text_and_not_as_markdown(site):
    host_of(site.tokens(parts=1))
    site.config.write_text(site.config.read_text().replace("store:", "'![a](b)':"))
    assert all(r"!\[a\](b)" in spec.description for spec in host_of(site).resolve_all_asset_specs())


@pytest.mark.parametrize("fault", ["typo", "syntax", "missing", "typo in a read-only folder"])
def test_broken_settings_leave_the_last_good_definitions_and_show_the_cause(site, instance, fault):
    sound = site.tokens(parts=1).config.read_text()
    if "read-only" in fault:
        (site.folder / ".dagster/prep.yaml.guest.outline.json").mkdir()  # Permissions would not stop root.
    before = {spec.key: spec.deps for spec in host_of(site).resolve_all_asset_specs()}
    site.config.write_text(sound.replace("store:", "stor:" if "typo" in fault else "store: ["))
    if fault == "missing":
        site.config.unlink()
    defs = host_of(site)
    assert {spec.key: spec.deps for spec in defs.resolve_all_asset_specs()} == before
    assert all("prep.yaml" in spec.description for spec in defs.resolve_all_asset_specs())
    with pytest.raises(dg.Failure, match=r"prep\.yaml"):
        tick(instance.dagster, defs, "reconcile")
    with pytest.raises(dg.Failure, match=r"prep\.yaml"):
        defs.resolve_job_def("refresh").execute_in_process(instance=instance.dagster)

    site.config.write_text(sound)
    assert "have changed" in tick(instance.dagster, defs, "reconcile").skip_message
    assert defs.resolve_job_def("refresh").execute_in_process(instance=instance.dagster).success


def test_settings_that_were_never_sound_stop_no_host_that_names_nothing_of_ours(site, instance):
    site.config.write_text("stor: store")
    defs = dg.Definitions.merge(dg.Definitions(assets=[dg.AssetSpec("theirs")]), build_defs(site.config))
    dg.Definitions.validate_loadable(defs)
    with pytest.raises(dg.Failure, match="stor: unknown key"):
        tick(instance.dagster, defs, "reconcile")


def keys_of(defs):
    return {spec.key.to_user_string() for spec in defs.resolve_all_asset_specs()}


@pytest.mark.parametrize("lost", ["music/info_index", "music/export", "songs/manifest"])
def test_an_asset_that_a_job_names_outlives_a_sound_file_that_lacks_it(site, instance, lost):
    sound = site.tokens(parts=1).config.read_text()
    before = keys_of(host_of(site, lost))
    typos = {
        "music/info_index": ("music:", "musc:"),
        "music/export": ("export: out", ""),
        "songs/manifest": ("songs:", "sngs:"),
    }
    site.config.write_text(sound.replace(*typos[lost]))
    make_scope(site.config, is_guest=False)  # As a command does.
    for _ in ("at a reload", "after the sensor has dropped what no job selects"):
        defs = host_of(site, lost)
        tick(instance.dagster, defs, "reconcile")
    assert "no longer have this" in defs.resolve_asset_graph().get(dg.AssetKey(lost.split("/"))).description
    with pytest.raises(dg.Failure, match=r"prep\.yaml has no|no longer has an `export`"):
        defs.resolve_job_def("refresh").execute_in_process(instance=instance.dagster)
    instance.dagster.add_run(
        dg.DagsterRun(
            "__ASSET_JOB", asset_selection=frozenset(defs.resolve_all_asset_keys()), status=dg.DagsterRunStatus.STARTED
        )
    )
    message = tick(instance.dagster, defs, "reconcile").skip_message
    assert f"no longer defines {lost}, which stays since the job refresh selects it" in message

    site.config.write_text(sound)
    assert "have changed" in tick(instance.dagster, defs, "reconcile").skip_message
    defs = host_of(site, lost)
    assert keys_of(defs) == before
    assert not any("no longer" in spec.description for spec in defs.resolve_all_asset_specs())


def test_an_asset_that_no_job_selects_goes_at_the_sensors_reload(site, instance):
    site.tokens(parts=1).settings["datasets"]["other"] = {"bundles": ["songs"]}
    site.save()
    defs = host_of(site)
    del site.settings["datasets"]["other"]
    site.save()
    assert "have changed" in tick(instance.dagster, defs, "reconcile").skip_message
    assert keys_of(host_of(site)) == keys_of(defs) - {"other/info_index"}


def test_an_index_that_a_job_names_outlives_its_bundle(site, instance):
    defs = host_of(site.tokens(parts=1))
    site.config.write_text(site.config.read_text().replace("music:", "musc:").replace("songs:", "sngs:"))
    tick(instance.dagster, defs, "reconcile")
    assert keys_of(host_of(site)) & keys_of(defs) == {"music/info_index"}


def test_with_nowhere_to_keep_a_copy_the_sensor_does_not_reload_away_a_named_asset(site, instance, monkeypatch):
    monkeypatch.setattr("prep_assets.defs.outline._copies", lambda _: [site.config / "no folder"])
    monkeypatch.setattr("prep_assets.defs.internals.request_reload", lambda _: pytest.fail("it reloaded"))
    defs = host_of(site.tokens(parts=1))
    site.config.write_text(site.config.read_text().replace("music:", "musc:"))
    assert tick(instance.dagster, defs, "reconcile").run_requests


@pytest.mark.parametrize("fault", [None, "typo", "missing", "misnamed"])
def test_validating_the_definitions_fails_on_settings_that_cannot_be_loaded(site, fault):
    """`dg check defs` calls the same code."""
    host_of(site.tokens(parts=1))
    if fault == "typo":
        site.config.write_text(site.config.read_text().replace("store:", "stor:"))
    elif fault == "misnamed":
        site.config.write_text(site.config.read_text().replace("music:", "musc:"))
    elif fault:
        site.config.unlink()
    command = [sys.executable, "-m", "dagster", "definitions", "validate", "-f", write_host(site)]
    environment = os.environ | {"DAGSTER_HOME": str(site.folder / ".dagster")}
    done = subprocess.run(command, cwd=site.folder, env=environment, capture_output=True, text=True)
    assert done.returncode == bool(fault), done.stderr
    assert ("prep.yaml" in done.stdout + done.stderr) == (fault in ("typo", "missing"))


def test_one_selection_keeps_a_job_of_all_assets_to_the_hosts_own(site):
    @dg.asset
    def report(): ...

    ours = build_defs(site.tokens(parts=1).tokens(parts=1, bundle="covers").config)
    nightly = dg.define_asset_job("nightly", selection='not tag:"prep_assets"')
    defs = dg.Definitions.merge(dg.Definitions(assets=[report], jobs=[nightly]), ours)
    dg.Definitions.validate_loadable(defs)
    assert [node.name for node in defs.resolve_job_def("nightly").nodes] == ["report"]


ON_NEW_DATA = dg.AutomationCondition.eager().replace("newly_updated", dg.AutomationCondition.data_version_changed())


@pytest.mark.parametrize(
    ("upstream", "condition"),
    [
        (INDEX, dg.AutomationCondition.eager()),
        (EXPORT, dg.AutomationCondition.eager()),
        (dg.AssetKey(["songs", "shard"]), ON_NEW_DATA),
    ],
    ids=["index", "export", "shard"],
)
def test_a_hosts_asset_runs_again_for_new_data_and_not_for_a_touched_source(site, instance, upstream, condition):
    @dg.asset(deps=[upstream], automation_condition=condition)
    def model(): ...

    site.tokens(parts=1)
    defs, cursor = dg.Definitions.merge(dg.Definitions(assets=[model]), instance.defs()), None

    def is_requested():
        nonlocal cursor
        instance.settle()
        assert instance.message == "Everything is up to date."
        result = dg.evaluate_automation_conditions(defs, instance.dagster, cursor=cursor)
        cursor = result.cursor
        return bool(result.get_num_requested(model.key))

    is_requested()
    os.utime(site.folder / "bundles/songs/coarse/part_0.npz", (1e9, 1e9))
    assert not is_requested()
    site.land(1, {"new": track("new")})
    assert is_requested()


@pytest.mark.servers
@pytest.mark.timeout(600)
def test_a_fresh_host_can_materialize_all_and_outlives_a_typo(site, instance):
    sound = site.tokens(parts=1, tracks=1).config.read_text()
    stop_sensors(instance.dagster, "host.py")
    command = [sys.executable, "-m", "dagster", "dev", "-f", write_host(site), "--host", "127.0.0.1"]
    environment = os.environ | {"DAGSTER_HOME": str(site.folder / ".dagster")}
    with (
        webserver(command, site.folder / "dev.log", env=environment, cwd=site.folder) as server,
        browser_page() as page,
    ):
        page.goto(f"{server.url}/asset-groups")
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_role("dialog").get_by_text("All", exact=True).click()
        page.get_by_role("dialog").get_by_role("button", name="Launch").click()
        wait_for(lambda: instance.dagster.get_latest_materialization_event(EXPORT), "the export", 300)
        assert instance.dagster.get_runs(dg.RunsFilter(tags={"dagster/sensor_name": "reconcile"})) == []

        def notices():
            nodes = server.query("{assetNodes {description}}")["assetNodes"]
            return sorted("settings" in node["description"] for node in nodes)

        def reload_with(*typo):
            site.config.write_text(sound.replace(*typo))
            server.query('mutation {reloadRepositoryLocation(repositoryLocationName: "host.py") {__typename}}')

        reload_with("music:", "musc:")
        assert notices() == [False] * 6 + [True] * 2
        reload_with("store:", "stor:")
        assert notices() == [True] * 8
        site.config.write_text(sound)
        selector = 'repositoryName: "__repository__", repositoryLocationName: "host.py", sensorName: "reconcile"'
        server.query(f"mutation {{startSensor(sensorSelector: {{{selector}}}) {{__typename}}}}")
        wait_for(lambda: notices() == [False] * 6, "the sensor to reload the definitions", 180)


def test_a_host_that_names_a_step_still_loads_once_the_step_is_removed(site):
    talks(site, annotate=["quality"]).save()
    before = keys_of(host_of(site, "talks/quality"))
    del site.settings["bundles"]["talks"]["annotate"]
    site.save()
    assert keys_of(host_of(site, "talks/quality")) == before

"""Dagster's own buttons, in a real browser. The tests share one `dev`, whose sensors are stopped."""

import re

import dagster as dg
import numpy as np
import pytest
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteInstigatorOrigin, RemoteRepositoryOrigin
from dagster._core.scheduler.instigation import InstigatorState, InstigatorStatus, SensorInstigatorData

from prep_assets.scaffold.project_files import instance_settings
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.browser import browser_page
from prep_assets_tests.support.dev import dev
from prep_assets_tests.support.instance import STAGES, Instance, between
from prep_assets_tests.support.servers import wait_for
from prep_assets_tests.support.site import Site, track
from prep_assets_tests.support.tts import corpus

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]

LOCATION, REPOSITORY = "prep_assets", "__repository__"
HANGING_MODEL = """
import pathlib, time

def embed(samples, rate):
    pathlib.Path(__file__).with_name("hanging").touch()
    time.sleep(3600)
"""


class UI:
    def __init__(self, site, instance, server, page):
        self.site, self.instance, self.server, self.page = site, instance, server, page

    def open(self, path):
        self.page.goto(self.server.url + path)

    def click(self, button):
        self.page.get_by_role("button", name=button).first.click()

    def answer(self, text):
        self.page.get_by_role("dialog").get_by_text(text, exact=True).click()

    def row(self, key):
        """The text of a row of metadata."""
        return " ".join(self.page.get_by_role("row", name=re.compile(f"^{key} ")).first.inner_text().split())

    def launch(self, assets, tags):
        """Launch a run as a sensor or a backfill would, and return its id."""
        selector = {"repositoryLocationName": LOCATION, "repositoryName": REPOSITORY, "jobName": "__ASSET_JOB"}
        params = {
            "selector": selector | {"assetSelection": [{"path": key.path} for key in assets]},
            "executionMetadata": {"tags": [{"key": key, "value": value} for key, value in tags.items()]},
        }
        text = "mutation($p: ExecutionParams!) {launchRun(executionParams: $p) {... on LaunchRunSuccess {run {id}}}}"
        return self.server.query(text, p=params)["launchRun"]["run"]["id"]

    def wait_until_idle(self):
        dagster = self.instance.dagster
        wait_for(lambda: all(each.status.name != "REQUESTED" for each in dagster.get_backfills()), "backfills", 600)
        wait_for(lambda: all(run.is_finished for run in dagster.get_runs()), "runs", 300)


def stop_sensors(dagster):
    repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(LOCATION), REPOSITORY)
    for name in ("reconcile", "launch_backfills"):
        origin, data = RemoteInstigatorOrigin(repository, name), SensorInstigatorData(min_interval=5)
        dagster.add_instigator_state(InstigatorState(origin, InstigatorType.SENSOR, InstigatorStatus.STOPPED, data))


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    """One bundle with a corrupt part, after one "Materialize all" from an empty store and history."""
    site = Site(tmp_path_factory.mktemp("ui")).tokens(parts=0, manifest=None, task="plain")
    site.settings["datasets"]["music"]["max_failed_parts"] = 1
    for part in range(4):
        site.land(part, {f"<b>{part}</b>": track(str(part), 15_000), f"<i>{part}</i>": track("brief", 5)})
    site.put("bundles/songs/coarse/part_3.npz", b"not an archive")
    site.put("dagster.yaml", instance_settings().replace(": 15", ": 2").encode())
    instance = Instance(site)
    stop_sensors(instance.dagster)
    with instance.dagster, dev(site.config) as server, browser_page() as page:
        ui = UI(site, instance, server, page)
        ui.open("/asset-groups")
        ui.click("Materialize all")
        ui.answer("All")
        ui.answer("Launch backfill")
        wait_for(instance.dagster.get_backfills, "the backfill to start")
        ui.wait_until_idle()
        yield ui


def test_materialize_all_publishes_without_the_corrupt_part_and_the_page_shows_the_hours(ui):
    assert len(ui.site.exported()["metas_tr.jsonl"].splitlines()) == 150
    assert ui.instance.colours() == {"0": "green", "1": "green", "2": "green", "3": "red"}
    ui.open("/assets/music/info_index")
    assert ui.row("hours per dataset").endswith("split dataset hours rows tr songs 0.5 150")
    assert "<b>0</b>" in ui.row("sample rows")


def test_a_parts_page_shows_its_drops_or_why_it_failed(ui):
    ui.open("/assets/songs/segments?view=partitions&partition=1")
    assert "<i>1</i> " in ui.row("drops")
    assert " too_short " in ui.row("drops")
    ui.open("/assets/songs/shard?view=partitions&partition=3")
    assert "part_3.npz is not a whole .npz archive" in ui.row("error")


def test_one_partition_with_its_index_and_export_publishes(ui):
    ui.site.land(2, {"new": track("new", 15_000)})
    before = len(ui.instance.dagster.get_runs())
    ui.open("/asset-groups")
    ui.click("Materialize all")
    ui.page.get_by_text("Select a partition or create one").click()
    ui.page.get_by_role("menuitem", name="2 2").click()
    ui.page.get_by_text("Launch runs to materialize").click()  # This closes the list.
    ui.page.get_by_role("dialog").get_by_role("button", name="Launch").click()
    wait_for(lambda: len(ui.instance.dagster.get_runs()) > before, "the run", 120)
    ui.wait_until_idle()
    assert "new" in ui.site.uids()
    assert b'"new"' in ui.site.exported()["metas_tr.jsonl"]


@pytest.fixture(scope="module")
def speech_parts(ui):
    """The partitions of a second bundle, `speech`, whose speaker model hangs. Its dataset is `talk`."""
    site, datasets = ui.site, ui.site.settings["datasets"]
    music = datasets["music"] | {"bundles": ["songs"]}
    corpus(site, "abcd", speaker_embedder="model:embed", speaker_size=1).put("model.py", HANGING_MODEL.encode())
    datasets |= {"music": music, "talk": {"bundles": ["speech"]}}
    for stem in "abcd":
        site.put(f"g/audios/{stem}.wav", sound(np.full(100, 0.1), 16_000))
    site.save()
    ui.open("/asset-groups")
    ui.click("Reload definitions")
    wait_for(lambda: "speech/shard" in ui.server.assets(), "the reload", 120)
    ui.launch([dg.AssetKey(["speech", "manifest"])], {})
    ui.wait_until_idle()
    return list(ui.instance.colours("speech"))


@pytest.mark.parametrize("work", ["parts", "index"])
def test_terminate_stops_a_run(ui, speech_parts, work):
    hanging = ui.site.folder / "hanging"
    hanging.unlink(missing_ok=True)
    if work == "parts":
        run = ui.launch(
            [dg.AssetKey(["speech", stage]) for stage in STAGES], between(speech_parts[0], speech_parts[-1])
        )
    else:
        run = ui.launch([dg.AssetKey(["talk", "info_index"])], {})
    wait_for(hanging.exists, "the model to hang", 300)
    hanging.unlink()
    ui.open(f"/runs/{run}")  # Opened while the run is starting, the page only offers to mark it as canceled.
    ui.click("Terminate")
    ui.answer("Terminate 1 run")
    ui.wait_until_idle()
    assert ui.instance.dagster.get_run_by_id(run).status.name == "CANCELED"
    assert not hanging.exists(), "the step started again"
    assert not {"green", "running"} & set(ui.instance.colours("speech").values())

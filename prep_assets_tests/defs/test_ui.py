"""Dagster's own buttons, in a real browser. The tests share one `dev`, whose sensors are stopped."""

import re

import dagster as dg
import pytest

from prep_assets.scaffold.project_files import instance_settings
from prep_assets_tests.support.browser import browser_page
from prep_assets_tests.support.dev import dev
from prep_assets_tests.support.instance import STAGES, Instance, between, corrupt, stop_sensors
from prep_assets_tests.support.servers import wait_for
from prep_assets_tests.support.site import Site, track

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900), pytest.mark.xdist_group("ui")]

LOCATION, REPOSITORY = "prep_assets", "__repository__"
TALK = dg.AssetKey(["talk", "info_index"])
UNDER_WAY = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED])
SLOW_KIND = """
import pathlib, time
from prep_assets.kinds.tokens.kind import Tokens

class Slow(Tokens):
    def cut(self, item):
        folder = pathlib.Path(__file__).parent
        if (folder / f"hang at {item.uid}").exists():
            (folder / f"hang at {item.uid}").unlink()
            time.sleep(3600)
        with (folder / "cut").open("a") as file:
            print(item.uid, file=file)
        return super().cut(item)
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

    def launch(self, assets, tags, config=None):
        """Launch a run as a sensor or a backfill would, and return its id."""
        selector = {"repositoryLocationName": LOCATION, "repositoryName": REPOSITORY, "jobName": "__ASSET_JOB"}
        params = {
            "selector": selector | {"assetSelection": [{"path": key.path} for key in assets]},
            "runConfigData": config or {},
            "executionMetadata": {"tags": [{"key": key, "value": value} for key, value in tags.items()]},
        }
        text = "mutation($p: ExecutionParams!) {launchRun(executionParams: $p) {... on LaunchRunSuccess {run {id}}}}"
        return self.server.query(text, p=params)["launchRun"]["run"]["id"]

    def terminate_at(self, uid, launch):
        """Launch a run that hangs at a uid of the kind `Slow`, and press Terminate. Returns its id."""
        trap = self.site.folder / f"hang at {uid}"
        trap.touch()
        run = launch()
        wait_for(lambda: not trap.exists(), "the run to hang", 300)
        assert self.instance.dagster.get_run_ids(UNDER_WAY) == [run], "it takes one slot"
        self.open(f"/runs/{run}")  # Opened while the run is starting, the page only offers to mark it as canceled.
        self.click("Terminate")
        self.answer("Terminate 1 run")
        self.wait_until_idle()
        assert self.instance.dagster.get_run_by_id(run).status.name == "CANCELED"
        return run

    def from_asset_failure(self, run):
        """Press that button on a run's page. Returns the new run, once it has ended."""
        children = dg.RunsFilter(tags={"dagster/parent_run_id": run})
        self.open(f"/runs/{run}")
        self.page.get_by_role("button", name="Re-execute").locator("xpath=following::button[1]").click()
        self.page.get_by_text("From asset failure", exact=True).click()
        wait_for(lambda: self.instance.dagster.get_runs(children), "the new run", 60)
        self.wait_until_idle()
        return self.instance.dagster.get_runs(children)[0]

    def wait_until_idle(self):
        dagster = self.instance.dagster
        wait_for(lambda: all(each.status.name != "REQUESTED" for each in dagster.get_backfills()), "backfills", 600)
        wait_for(lambda: all(run.is_finished for run in dagster.get_runs()), "runs", 300)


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
    assert ui.page.get_by_role("row", name=re.compile("^hours per dataset ")).first.bounding_box()["y"] < 700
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
def slow(ui):
    """Adds a bundle `slow`, of three parts, and its dataset `talk`. Returns a function that lists newly cut uids."""
    site, datasets = ui.site, ui.site.settings["datasets"]
    datasets["music"]["bundles"] = ["songs"]
    datasets["talk"] = {"splits": {"val": {"bundle": "slow", "parts": "0"}, "tr": {"bundle": "slow", "parts": "1-"}}}
    site.put("slow.py", SLOW_KIND.encode())
    site.tokens(parts=3, tracks=1, bundle="slow", kind="slow:Slow")
    ui.open("/asset-groups")
    ui.click("Reload definitions")
    wait_for(lambda: "slow/shard" in ui.server.assets(), "the reload", 120)

    def cut():
        uids = (site.folder / "cut").read_text().split()
        (site.folder / "cut").write_text("")
        return uids

    return cut


def test_terminate_stops_an_index_that_is_building_its_parts(ui, slow):
    run = ui.terminate_at("slow-1-0", lambda: ui.launch([TALK], {}))
    assert (slow(), ui.instance.colours("slow")) == (["slow-0-0"], {"0": "green", "1": "missing", "2": "missing"})
    assert ui.from_asset_failure(run).is_success
    assert slow() == ["slow-1-0", "slow-2-0"]


def test_from_asset_failure_builds_the_rest_of_a_forced_range_that_was_terminated(ui, slow):
    parts, force = [dg.AssetKey(["slow", stage]) for stage in STAGES], {"slow_parts": {"config": {"force": True}}}
    run = ui.terminate_at("slow-1-0", lambda: ui.launch(parts, between(0, 2), {"ops": force}))
    assert ui.from_asset_failure(run).is_success
    assert slow() == ["slow-0-0", "slow-1-0", "slow-2-0"]


def test_from_asset_failure_finds_the_leak_in_an_archive_that_was_mended(ui, slow):
    ui.site.describe({"slow-2-0": {"original_id": "slow-0-0"}}, "slow")
    mend = corrupt(ui.site, 2, "slow")
    run = ui.launch([TALK], {})
    ui.wait_until_idle()
    assert [name for name, check in ui.instance.checks("talk").items() if not check.passed] == ["failed_parts"]
    mend()
    assert ui.from_asset_failure(run).is_success
    assert [name for name, check in ui.instance.checks("talk").items() if not check.passed] == ["leakage"]

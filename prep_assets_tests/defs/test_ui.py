"""Dagster's own buttons, in a real browser."""

import re

import pytest

from prep_assets_tests.support.browser import browser_page
from prep_assets_tests.support.dev import dev
from prep_assets_tests.support.instance import Instance
from prep_assets_tests.support.servers import wait_for
from prep_assets_tests.support.site import track


@pytest.mark.servers
@pytest.mark.timeout(900)
def test_one_stage_and_then_the_whole_graph_are_materialized_and_the_page_shows_the_hours(site):
    site.tokens(parts=0, manifest=None, task="plain").settings["settle_s"] = 3600  # The sensor builds nothing.
    for part in range(3):
        site.land(part, {f"<b>{part}</b>": track(str(part), 15_000)})
    instance = Instance(site)
    with instance.dagster, dev(site.config) as server, browser_page() as page:

        def launch_backfill(path, *answers):
            count = len(instance.dagster.get_backfills())
            page.goto(server.url + path)
            page.get_by_role("button", name="Materialize").first.click()
            for answer in (*answers, "Launch backfill"):
                page.get_by_role("dialog").get_by_text(answer, exact=True).click()
            wait_for(lambda: len(instance.dagster.get_backfills()) > count, "the backfill to start")
            wait_for(lambda: instance.dagster.get_backfills()[0].status.name != "REQUESTED", "the backfill", 400)
            assert instance.dagster.get_backfills()[0].status.name == "COMPLETED_SUCCESS"

        wait_for(lambda: len(instance.colours()) == 3, "the partitions")
        launch_backfill("/assets/songs/segments", "Confirm", "All")  # It asks, since `uids` has never run.
        assert [set(instance.colours(stage=each).values()) for each in ("segments", "shard")] == [
            {"green"},
            {"missing"},
        ]

        launch_backfill("/asset-groups", "All")
        assert len(site.exported()["metas_tr.jsonl"].splitlines()) == 150
        page.goto(f"{server.url}/assets/music/info_index")

        def shown(key):
            return " ".join(page.get_by_role("row", name=re.compile(f"^{key} ")).first.inner_text().split())

        assert shown("hours per dataset").endswith("split dataset hours rows tr songs 0.5 150")
        assert shown("hours: songs").endswith(" 0.5")
        assert "<b>0</b>" in shown("sample rows")

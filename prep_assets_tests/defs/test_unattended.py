"""`prep-assets dev`, left alone."""

import pytest

from prep_assets.errors import MissingError
from prep_assets_tests.support.dev import dev
from prep_assets_tests.support.instance import Instance
from prep_assets_tests.support.servers import wait_for
from prep_assets_tests.support.site import SMALL_LAYOUT, Site, track

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600), pytest.mark.xdist_group("unattended")]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """Its first release is made by the sensor, too."""
    site = Site(tmp_path_factory.mktemp("unattended")).tokens(parts=2)
    rule = {"path": "bundles/*", "kind": "tokens", "manifest": "manifests/{name}.jsonl", "layout": SMALL_LAYOUT}
    site.settings |= {"bundles": {}, "discover": [rule]}
    instance = Instance(site)
    with instance.dagster, dev(site.config) as server:
        wait_for(site.uids, "the first release", 300, [MissingError])
        yield site, instance, server


def test_a_new_part_and_then_a_new_bundle_are_each_released_within_two_minutes(deployment):
    site, instance, server = deployment
    site.land(2, {"late": track("late")})
    wait_for(lambda: "late" in site.uids(), "the new part's release", 120)

    site.land(0, {"cover": track("cover")}, "covers")
    wait_for(lambda: "cover" in site.uids(), "the new bundle's release", 120)
    wait_for(lambda: "covers/shard" in server.assets(), "the new bundle's assets")
    wait_for(lambda: b"cover" in b"".join(site.exported().values()), "its export", errors=[MissingError])
    assert instance.colours("covers") == {"0": "green"}


def test_backfill_goes_through_the_deployment_and_a_second_dev_is_refused(deployment):
    site, instance, _ = deployment
    report = site.run("backfill", "songs", "0-1", "--force", "--json").json
    assert (report["deployment"], report["built"], report["failed"]) == (True, 2, 0)
    (run,) = map(instance.dagster.get_run_by_id, report["runs"])
    assert run.tags["dagster/sensor_name"] == "launch_backfills"
    assert "is empty" in site.run("backfill", "songs", "70-80", code=2).err
    assert "already" in site.run("dev", code=2).err

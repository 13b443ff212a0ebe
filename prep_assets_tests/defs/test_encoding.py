"""Encoding as a stage of the lineage."""

import dagster as dg
import pytest

from prep_assets_tests.support.encoding import talks, wav
from prep_assets_tests.support.instance import between, shards


def test_only_a_kind_that_encodes_has_the_stage(site, instance):
    talks(site.tokens(parts=1))
    graph = instance.defs().resolve_asset_graph()
    assert graph.get(dg.AssetKey(["talks", "uids"])).parent_keys == {dg.AssetKey(["talks", "encoded"])}
    assert graph.get(dg.AssetKey(["talks", "encoded"])).parent_keys == {dg.AssetKey(["talks", "manifest"])}
    assert not graph.has(dg.AssetKey(["songs", "encoded"]))


@pytest.mark.servers
def test_the_button_and_the_sensor_encode_each_file_once(site, instance):
    talks(site)
    assert instance.materialize([dg.AssetKey(["talks", "manifest"])]).success
    (part,) = instance.colours("talks")
    pressed = instance.materialize([dg.AssetKey(["talks", "encoded"])], between(part, part))
    assert pressed.success
    assert instance.dagster.get_run_by_id(pressed.run_id).tags["dagster/max_runtime"] == str(48 * 3600)
    assert (instance.colours("talks", "encoded"), instance.colours("talks")) == ({part: "green"}, {part: "missing"})
    assert instance.facts("talks", "encoded", part)["files encoded"] == 3

    assert shards(instance.settle(), reused=False) == [("talks", part)]
    assert instance.facts("talks", "encoded", part)["files encoded"] == 0

    site.put("talks/d.wav", wav("d"))
    instance.settle()
    facts = instance.facts("talks", "encoded", part)
    assert (facts["files"], facts["files encoded"]) == (4, 1)
    assert sorted(site.uids()) == list("abcd")


@pytest.mark.servers
def test_a_part_that_cannot_be_read_goes_red_and_waits(site, instance):
    talks(site, "").put("talks/0.tar", b"no tar")
    instance.settle()
    assert instance.colours("talks", "encoded") == instance.colours("talks") == {"0.tar": "red"}
    assert "waits for its input to change" in instance.message


@pytest.mark.servers
def test_a_backfill_encodes_and_publishes_and_leaves_a_build_nothing_to_do(site, instance):
    report = talks(site, "abcdef", parts=2).run("backfill", "talks", "-j", 1, "--json").json
    assert (report["built"], report["failed"], sorted(site.uids())) == (2, 0, list("abcdef"))
    assert instance.colours("talks", "encoded") == instance.colours("talks") == {"0": "green", "1": "green"}
    built = site.build()
    assert (built["built"], built["encoded"]) == (0, 0)

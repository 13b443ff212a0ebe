"""Encoding as a stage of the lineage."""

from itertools import pairwise

import dagster as dg
import pytest

from prep_assets_tests.support.encoding import talks, wav
from prep_assets_tests.support.instance import between, shards
from prep_assets_tests.support.speech import ALL_STEPS, StandIns, annotated, own, talk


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


@pytest.mark.servers
def test_each_step_is_an_asset_with_its_hours_and_the_sensor_runs_it_once(site, instance, monkeypatch):
    StandIns(monkeypatch)
    annotated(site, [*ALL_STEPS, own("Peak")], a=["ann: apple birch cedar delta", 7])
    mine = "prep_assets_tests_support_speech_Peak"
    stages = ["manifest", "encoded", "measured", "utterances", "speakers", "transcript", "quality", mine, "uids"]
    graph = instance.defs().resolve_asset_graph()
    for parent, stage in pairwise(stages):
        assert graph.get(dg.AssetKey(["talks", stage])).parent_keys == {dg.AssetKey(["talks", parent])}

    instance.settle()
    site.put("talks/b.wav", talk(9, "bob: ebony fjord grape heron", 7))
    instance.settle()
    assert all(instance.colours("talks", stage) == {"0": "green"} for stage in stages[1:])
    for stage, seconds in (("utterances", 18), ("transcript", 2.4), (mine, 2.4)):
        facts = instance.facts("talks", stage, "0")
        assert (facts["files"], facts["files annotated"]) == (2, 1)
        assert [3600 * facts[key] for key in ("hours", "hours annotated")] == pytest.approx([4.6, seconds], abs=0.1)
    assert site.uids() == ["a", "b"]

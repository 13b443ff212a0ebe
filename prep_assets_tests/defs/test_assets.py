"""The assets, materialized in process. This pins what ranged runs rely on in Dagster."""

import dagster as dg
import numpy as np
import pytest

from prep_assets.backends import LocalLocation, Locator
from prep_assets.errors import TransientError
from prep_assets_tests.support.instance import STAGES, between
from prep_assets_tests.support.site import Site, track

INDEX = dg.AssetKey(["music", "info_index"])


def test_lineage_groups_descriptions_and_code_versions(site, instance):
    site.tokens(parts=1).tokens(parts=1, bundle="covers")
    defs = instance.defs()
    dg.Definitions.validate_loadable(defs)
    specs = {spec.key.to_user_string(): spec for spec in defs.resolve_all_asset_specs()}
    parents = {name: {dep.asset_key.to_user_string() for dep in spec.deps} for name, spec in specs.items()}
    assert {name: found for name, found in parents.items() if not name.startswith("covers")} == {
        "songs/manifest": set(),
        "songs/uids": {"songs/manifest"},
        "songs/segments": {"songs/uids"},
        "songs/shard": {"songs/segments"},
        "music/info_index": {"songs/shard", "covers/shard"},
        "music/export": {"music/info_index"},
    }
    for name, spec in specs.items():
        group, stage = name.split("/")
        assert spec.description and spec.code_version and spec.group_name == group
        assert (spec.partitions_def is not None) == (stage in STAGES)


def test_parts_and_the_index_show_what_they_hold(site, instance):
    site.tokens(parts=2)
    semantic, coarse = track("short", 5)
    site.land(2, {"long": track("long", 250), "short": (semantic, coarse)})
    site.run("backfill", "songs", "-j", 1)

    part = instance.facts("songs", "shard", "2")
    assert (part["rows"], part["uids dropped: too_short"], part["hours"]) == (1, 1, pytest.approx(10 / 3600, abs=1e-6))
    assert part["size in bytes"] > instance.file("songs", "shard", "2").stat().st_size > 250 * 4 * 2
    assert instance.facts("songs", "uids", "2")["uids in"] == 2

    index, rows = instance.facts("music", "info_index"), site.open()
    hours = pytest.approx(sum(len(rows[row]["tokens"]) for row in range(len(rows))) / 25 / 3600, abs=1e-6)
    assert (index["release"], index["hours"], index["hours: songs"]) == (1, hours, hours)
    assert index["hours per dataset"] == [{"split": "tr", "dataset": "songs", "hours": hours, "rows": len(rows)}]
    assert [(row["reason"], row["uids"]) for row in index["drops by reason"]] == [("too_short", 1)]
    assert sum(row["rows"] for row in index["durations"]) == len(rows)
    assert index["sample rows"][0]["uid"] == "songs-0-0"
    assert "songs-0-0" in (site.folder / index["data card"]).read_text()
    checks = instance.checks()
    assert {"counts_reconcile", "no_empty_split", "invalid_fraction", "shards_present"} <= checks.keys()
    assert all(check.passed for check in checks.values())

    site.land(3, {"new": track("new", 250)})
    site.run("backfill", "songs", "3")
    assert instance.facts("music", "info_index")["change"] == "+0.0028 hours, +1 rows since release 1"


def test_each_stage_runs_alone_and_leaves_its_table(site, instance):
    site.tokens(parts=2)
    instance.materialize([dg.AssetKey(["songs", "manifest"])])
    for number, stage in enumerate(STAGES):
        assert instance.materialize([dg.AssetKey(["songs", stage])], between(1, 1)).success
        assert instance.file("songs", stage, "1").is_file()
        assert [instance.colours(stage=each)["1"] for each in STAGES].count("green") == number + 1
        assert bool(list(site.folder.glob("store/**/*.npy"))) == (stage == "shard")
    assert instance.colours()["0"] == "missing"


def test_a_transient_error_is_retried_without_redoing_finished_parts(site, instance, monkeypatch):
    site.tokens(parts=3)
    fetch, fetched = LocalLocation.fetch, []

    def busy_once(location, version=None):
        if location.parent.name == "coarse":
            fetched.append(location.name)
            if fetched == ["part_0.npz", "part_1.npz"]:
                raise TransientError("the server is busy")
        return fetch(location, version)

    monkeypatch.setattr(LocalLocation, "fetch", busy_once)
    report = site.run("backfill", "songs", "--force", "-j", 1, "--json").json
    assert fetched == ["part_0.npz", "part_1.npz", "part_2.npz", "part_1.npz"]
    assert (report["built"], report["failed"], report["datasets"]["music"]["release"]) == (3, 0, 1)


def test_a_leak_fails_its_check_and_blocks_nothing(site, instance):
    site.tokens(parts=2).describe({"songs-1-0": {"original_id": "songs-0-0"}})
    splits = {"val": {"bundle": "songs", "parts": "0"}, "tr": {"bundle": "songs", "parts": "1"}}
    site.settings["datasets"]["music"] = {"splits": splits, "export": "out"}
    assert site.run("backfill", "songs", "-j", 1, "--json").json["datasets"]["music"]["exported"]
    check = instance.checks()["leakage"]
    assert (check.passed, check.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert "songs-1-0" in check.metadata["detail"].value


def test_a_gate_fails_its_check_and_the_index(site, instance):
    semantic, coarse = track("bad")
    site.tokens(parts=1).land(1, dict.fromkeys(["bad", "worse"], (semantic, coarse - 5000)))
    assert "max_invalid_fraction" in site.run("backfill", "songs", "-j", 1, code=1).err
    check = instance.checks()["invalid_fraction"]
    assert (check.passed, check.severity) == (False, dg.AssetCheckSeverity.ERROR)
    assert instance.dagster.get_latest_materialization_event(INDEX) is None


def test_a_lost_shard_fails_its_check_and_the_index_builds_it_again(site, instance):
    site.tokens(parts=2).run("backfill", "songs", "-j", 1)
    shard = instance.file("songs", "shard", "1")
    shard.unlink()
    instance.materialize([], checks=[dg.AssetCheckKey(INDEX, "shards_present")])
    assert not instance.checks()["shards_present"].passed
    assert instance.materialize([INDEX]).success
    assert shard.exists() and instance.checks()["shards_present"].passed


@pytest.mark.servers
def test_sources_store_and_export_on_s3_give_the_release_of_a_local_build(site, s3_url, tmp_path):
    remote = Site(tmp_path / "remote", Locator()(s3_url)).tokens()
    assert remote.run("backfill", "songs", "-j", 2, "--json").json["built"] == 3
    site.tokens().build()
    assert (remote.release_bytes(), remote.exported()) == (site.release_bytes(), site.exported())


@pytest.mark.parametrize(
    ("name", "rate_hz", "streams", "rows", "frames"),
    [("speech", 50, {"semantic": 1, "acoustic": 7}, 7, 2304), ("voices", 75, {"encodec": 8}, 66, 36_799)],
)
def test_real_bundles_go_through_dagster_token_for_token(site, real_data, name, rate_hz, streams, rows, frames):
    folder = real_data / "tokens/bundles/v1" / name
    layout = {"rate_hz": rate_hz, "streams": [{"name": n, "codebooks": c, "size": 1024} for n, c in streams.items()]}
    manifest = str(real_data / f"tokens/manifests/{name}.jsonl")
    bundle = {"kind": "tokens", "path": str(folder), "manifest": manifest, "random_offset": False, "layout": layout}
    site.settings |= {"bundles": {name: bundle}, "datasets": {"music": {"bundles": [name]}}}
    assert "time_axis: 1" in site.run("backfill", name, "-j", 1, code=1).err

    layout["time_axis"] = 1
    site.run("backfill", name, "-j", 1)
    sources = [{k: v for file in (folder / s).glob("*.npz") for k, v in np.load(file).items()} for s in streams]
    dataset = site.open()
    assert (len(dataset), sum(len(dataset[row]["tokens"]) for row in range(rows))) == (rows, frames)
    for row, uid in enumerate(site.uids()):
        assert np.array_equal(dataset[row]["tokens"], np.vstack([source[uid] for source in sources]).T)

"""Rebuild only what changed, and get the same bytes however the work was done."""

import os
import shutil
import subprocess
import sys

import pytest

from prep_assets import open_dataset
from prep_assets.kinds.tokens.kind import Tokens
from prep_assets_tests.support.site import Site, track


def summary(report):
    return report["built"], report["reused"], report["datasets"]["music"]["release"]


def reasons(site):
    return {part["part"]: part["reason"] for part in site.run("plan", "--json").json["parts"]}


def arrays(site):
    return [entry for entry in site.store.files(recursive=True) if entry.name.endswith(".npy")]


def test_only_what_changed_is_built_and_the_result_equals_a_clean_build(any_site):
    site = any_site.tokens(random_offset=True)
    assert summary(site.build()) == (3, 0, 1)
    assert summary(site.build()) == (0, 3, 1)

    before = arrays(site)
    site.describe({"songs-1-0": {"text": "Some words."}})
    assert reasons(site) == {"1": "its manifest records changed"}
    assert summary(site.build()) == (1, 2, 2)
    assert arrays(site) == before

    site.land(10, {"new": track("new", 900)})
    assert reasons(site) == {"10": "it is new"}
    assert summary(site.build()) == (1, 3, 3)
    assert site.uids()[-1] == "new"

    incremental = site.release_bytes(), site.exported()
    site.store, site.settings["store"] = site.root / "clean", site.path("clean")
    site.settings["datasets"]["music"]["export"] = site.path("clean-out")
    assert summary(site.build("-j", 2)) == (4, 0, 1)
    assert (site.release_bytes(), site.exported("clean-out")) == incremental


def test_bytes_depend_on_neither_the_hash_seed_nor_the_folder(tmp_path):
    sites = [Site(tmp_path / name).tokens(random_offset=True) for name in ("1", "2")]
    for site in sites:
        command = [sys.executable, "-m", "prep_assets", "build", "-j", site.folder.name]
        subprocess.run(command, cwd=site.folder, env=os.environ | {"PYTHONHASHSEED": site.folder.name}, check=True)
    assert sites[0].release_bytes() == sites[1].release_bytes()
    assert sites[0].exported() == sites[1].exported()


def test_a_touched_file_rebuilds_its_part_and_publishes_nothing(site):
    site.tokens().build()
    os.utime(site.folder / "bundles/songs/coarse/part_2.npz", (1, 1))
    assert reasons(site) == {"2": "its files changed"}
    assert summary(site.build()) == (1, 2, 1)
    assert site.run("plan", "--json").json["index"] == []


def test_reformatting_the_manifest_builds_nothing(site):
    site.tokens().build()
    manifest = site.folder / "manifests/songs.jsonl"
    manifest.write_bytes(b"\xef\xbb\xbf" + b"\r\n\r\n".join(manifest.read_bytes().replace(b" ", b"").split()[::-1]))
    assert summary(site.build()) == (0, 3, 1)


def test_options_code_and_force_rebuild_everything(site, monkeypatch):
    site.tokens().build()
    assert summary(site.build("--force")) == (3, 0, 1)
    monkeypatch.setattr(Tokens, "code_version", "next")
    assert set(reasons(site).values()) == {"the kind's code changed"}
    assert summary(site.build()) == (3, 0, 1)
    site.settings["bundles"]["songs"]["task"] = "covers"
    assert set(reasons(site).values()) == {"the options changed"}
    assert summary(site.build()) == (3, 0, 2)


def test_plan_writes_nothing(site):
    report = site.tokens().run("plan", "--json").json
    assert (report["build"], report["reuse"], report["index"]) == (3, 0, ["music"])
    assert not (site.folder / "store").exists()
    site.build()
    assert report["bytes"] == pytest.approx(sum(entry.size for entry in arrays(site)), rel=0.5)


def test_a_lost_shard_is_rebuilt(site):
    site.tokens().build()
    whole = site.release_bytes()
    (site.store / arrays(site)[0].name).delete()
    assert summary(site.build()) == (1, 2, 1)
    assert site.release_bytes() == whole


def test_a_store_can_be_moved(site, tmp_path):
    site.tokens().build()
    rows = len(site.open())
    shutil.move(site.folder / "store", tmp_path / "moved")
    assert len(open_dataset(tmp_path / "moved", "music").batch(range(rows))["tokens"]) == rows
    site.settings["store"] = str(tmp_path / "moved")
    assert summary(site.build()) == (0, 3, 1)


def test_a_manifest_too_large_for_memory_gives_the_same_index(site, monkeypatch):
    site.tokens().build()
    shutil.rmtree(site.folder / "store/bundles/songs/manifest")
    monkeypatch.setattr("prep_assets.engine.manifest.record_files._SPILL_BYTES", 200)
    assert summary(site.build()) == (0, 3, 1)


def test_a_file_replaced_during_the_build_is_built_as_it_now_is(site, monkeypatch):
    site.tokens()
    find_uids = Tokens.find_uids

    def replace_first(kind, job):
        monkeypatch.setattr(Tokens, "find_uids", find_uids)
        site.land(2, {"late": track("late")})
        return find_uids(kind, job)

    monkeypatch.setattr(Tokens, "find_uids", replace_first)
    assert summary(site.build()) == (3, 0, 1)
    assert site.uids()[-1] == "late"


@pytest.mark.skipif(sys.platform != "linux", reason="only forked workers inherit the planted crash")
def test_a_part_that_kills_its_worker_fails_alone(site):
    kind = """
import os
from prep_assets.kinds.tokens.kind import Tokens

class Deadly(Tokens):
    def find_uids(self, job):
        return os._exit(9) if job.part.key == "1" else super().find_uids(job)
"""
    site.tokens(parts=6).put("deadly.py", kind.encode())
    site.settings["bundles"]["songs"]["kind"] = "deadly:Deadly"
    site.save()
    report = site.build("-j", 2, code=1)
    assert (report["built"], report["failed"]) == (5, 1)
    assert "worker was killed" in report["failures"][0]["error"]


def test_a_build_leaves_arrow_as_it_was_for_others_in_its_process(site):
    script = """
import contextlib, prep_assets.cli
with contextlib.suppress(SystemExit):
    prep_assets.cli.main(["build", "-j", "1"])
import pandas as pd, pyarrow as pa
assert pa.array(pd.Series([1.0, None])).null_count == 1
"""
    subprocess.run([sys.executable, "-c", script], cwd=site.tokens(parts=1).folder, check=True)
    assert site.uids()

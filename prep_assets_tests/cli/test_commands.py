import shutil

import numpy as np
import pyarrow.parquet as pq
import yaml

from prep_assets import open_dataset
from prep_assets.store import Store
from prep_assets_tests.support.site import GOLDEN, run, track


def test_explain(site):
    site.tokens().build()
    told = site.explain("songs-1-2")
    assert [(row["part"], row["split"], row["row"], row["meta"]["n_tokens"]) for row in told["rows"]] == [
        ("1", "tr", 7, 300)
    ]
    assert [(drop["segment"], drop["reason"]) for drop in told["drops"]] == [(1, "too_short")]
    assert "semantic/part_1.npz, coarse/part_1.npz" in site.run("explain", "music", "songs-1-2").out
    assert "holds 'nobody'" in site.run("explain", "music", "nobody", code=1).err
    assert "Did you mean 'music'?" in site.run("explain", "musik", "nobody", code=2).err


def test_init_infers_a_bundle_that_then_builds(tmp_path, monkeypatch):
    shutil.copytree(GOLDEN / "tokens", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    run("init", "data")
    assert yaml.safe_load((tmp_path / "prep.yaml").read_text())["bundles"] == {
        "songs": {
            "kind": "tokens",
            "path": "data/bundles/v1/songs",
            "manifest": "data/manifests/songs.jsonl",
            "overlays": ["data/manifests/songs_quality.json"],
        }
    }
    assert (tmp_path / "workspace.yaml").exists() and (tmp_path / "dagster.yaml").exists()
    assert run("build", "--json").json["built"] == 3
    assert "exists already" in run("init", "data", code=2).err


def test_init_infers_the_layout_of_real_bundles(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Set `layout.rate_hz`" in run("init", real_data / "tokens").err
    assert "no frame rate" in run("build", code=2).err
    settings = tmp_path / "prep.yaml"
    for rate in (50, 75):
        settings.write_text(settings.read_text().replace("# rate_hz:", f"rate_hz: {rate}", 1))
    run("build")
    for name, uids, frames in (("speech", 7, 2304), ("voices", 66, 36_799)):
        dataset = open_dataset("store", name)
        metas = dataset.to_pandas()
        assert (metas["uid"].nunique(), metas["n_tokens"].sum()) == (uids, frames)


def test_init_in_an_empty_folder_writes_settings_that_load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "No bundle was recognised" in run("init").err
    assert run("plan", "--json").json["build"] == 0


def test_init_writes_the_settings_that_are_named_before_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("-c", "project/mine.yaml", "init")
    assert (tmp_path / "project/mine.yaml").exists() and not (tmp_path / "prep.yaml").exists()


def test_numpy_and_pyarrow_alone_can_read_a_shard(site):
    site.tokens().build()
    store = Store(site.store)
    shard = store.contents(store.release("music")).shards[1]
    tokens = np.load(site.folder / "store" / shard.arrays["tokens"].file.path, mmap_mode="r")
    rows = pq.read_table(site.folder / "store" / shard.rows.path).to_pylist()
    assert len(tokens) == sum(row["stop"] - row["start"] for row in rows)
    assert np.array_equal(tokens[rows[1]["start"] : rows[1]["stop"]], np.hstack(track("songs-1-1", 210)))

"""Parquet, WebDataset and plain exports, as the libraries that they are for read them."""

import errno
import io
import json
import shutil
import subprocess
import tarfile
from collections import defaultdict
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest

from prep_assets.backends import LocalLocation
from prep_assets.errors import StorageError
from prep_assets.store import Store
from prep_assets_tests.support.exports import out_of_reach
from prep_assets_tests.support.maintenance import SECRET, files_of, flip, furnish, holding, once_before
from prep_assets_tests.support.site import SMALL_LAYOUT, run, track

FORMATS = pytest.mark.parametrize("format", ["parquet", "webdataset"])
ODD = ["a.b.c", "dir/x.y", "dir/x.z", "__meta__", "é 歌"]


def export(site, format="parquet", *more, code=0):
    return site.run("export", "music", site.root / "copy", "--format", format, *more, code=code)


def data_files(folder):
    return {each.name: each.version for each in folder.files() if each.name.endswith((".parquet", ".tar"))}


def table_of(folder):
    names = json.loads((folder / "layout.json").read_text())["files"]
    return [row for name in names if name.endswith(".parquet") for row in pq.read_table(folder / name).to_pylist()]


def samples_of(folder):
    """A WebDataset export's samples, in the form of `table_of`."""
    samples = defaultdict(dict)
    for name in filter(lambda name: name.endswith(".tar"), json.loads((folder / "layout.json").read_text())["files"]):
        with tarfile.open(folder / name) as tar:
            for member in tar:
                (key, field, *_), data = member.name.split("."), tar.extractfile(member).read()
                samples[key] |= json.loads(data) if field == "json" else {field: np.load(io.BytesIO(data)).tolist()}
    return list(samples.values())


@pytest.fixture
def songs(site):
    furnish(site, "tokens", None)
    site.build()
    return site


@pytest.fixture
def odd(site):
    """Awkward uids and splits, several rows a uid, and metadata whose keys and types vary between shards."""
    site.tokens(parts=2, keep_fields=["extra"])
    site.land(2, {uid: track(uid, 700) for uid in ODD})
    site.land(10, {"late": track("late")})
    site.describe(
        {"songs-0-0": {"extra": 1}, "songs-1-0": {"extra": {"a": [1]}, "text": "la"}, "a.b.c": {"extra": "x"}}
    )
    site.describe({"late": {"tags": ["pop"], "lang": "en"}})
    parts = {"tr": "1-10", "val-1": "0"}
    site.settings["datasets"]["music"] = {
        "splits": {name: [{"bundle": "songs", "parts": "1-2,10" if name == "tr" else "0"}] for name in parts}
    }
    site.build()
    return site


def expected(site, split):
    rows = site.open(split=split)
    return [(rows.meta(row), rows[row]["tokens"].tolist()) for row in range(len(rows))]


@pytest.mark.servers
def test_hugging_face_loads_the_folder_and_its_next_release(odd, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    for _ in range(2):
        assert "'val-1'" in export(odd).err
        loaded = datasets.load_dataset(str(odd.folder / "copy"), cache_dir=str(tmp_path / "hf"))
        assert list(loaded) == ["tr", "val_1"]
        for label, split in (("tr", "tr"), ("val_1", "val-1")):
            assert [(json.loads(row["meta"]), row["tokens"]) for row in loaded[label]] == expected(odd, split)
        odd.run("takedown", "dir/x.y", "-j", 1)
    assert "dir/x.y" not in loaded["tr"]["uid"]


@pytest.mark.servers
def test_webdataset_loads_each_row_as_a_sample(odd):
    import webdataset

    export(odd, "webdataset")
    tars = sorted(map(str, (odd.folder / "copy").glob("tr-*.tar")))
    samples = list(webdataset.WebDataset(tars, shardshuffle=False).decode())
    assert [(each["json"]["meta"], each["tokens.npy"].tolist()) for each in samples] == expected(odd, "tr")
    assert len({each["__key__"] for each in samples}) == len(samples) > len({each["json"]["uid"] for each in samples})
    assert {each["json"]["uid"] for each in samples} >= set(ODD)


def test_duckdb_reads_a_copy_of_the_folder(odd, monkeypatch):
    monkeypatch.setattr("prep_assets.export.sharded._BATCH_BYTES", 4000)
    export(odd)
    subprocess.run(["cp", "-r", "copy", "moved"], cwd=odd.folder, check=True)
    shutil.rmtree(odd.folder / "copy")
    assert max(pq.ParquetFile(file).num_row_groups for file in (odd.folder / "moved").glob("*.parquet")) > 2
    for path in ("moved", "moved/*.parquet"):
        query = "SELECT meta, tokens FROM read_parquet(?) WHERE split = 'tr'"
        found = duckdb.execute(query, [str(odd.folder / path)]).fetchall()
        assert [(json.loads(meta), list(map(list, tokens))) for meta, tokens in found] == expected(odd, "tr")


@pytest.mark.parametrize("kind", [pytest.param("audio", marks=pytest.mark.servers), "tts", "speakers", "text"])
def test_other_kinds_hold_what_their_readers_give(site, kind, tmp_path_factory):
    furnish(site, kind, tmp_path_factory.getbasetemp())
    site.build()
    export(site)
    found, wanted = [], []
    for row in table_of(site.folder / "copy"):
        found.append((row["split"], json.loads(row["meta"]), row.get("tokens") or row.get("samples") or row["text"]))
    for split in site.open().splits:
        rows = site.open(split=split)
        for row in range(len(rows)):
            if kind == "tts":
                value = np.hstack([rows[row]["semantic"].T, rows[row]["acoustic"]]).tolist()
            elif kind == "speakers":
                value = rows.audio(row).samples.tolist()
            else:
                value = rows[row]["text"] if kind == "text" else rows[row]["tokens"].tolist()
            wanted.append((split, rows.meta(row), value))
    assert wanted
    assert sorted(found, key=lambda row: repr(row[:2])) == sorted(wanted, key=lambda row: repr(row[:2]))
    site.run("export", "music", site.root / "tars", "--format", "webdataset")
    rows = [row | {"meta": json.loads(row["meta"])} for row in table_of(site.folder / "copy")]
    assert samples_of(site.folder / "tars") == rows


def test_streams_of_different_rates_each_have_a_column(site):
    slow, fast = SMALL_LAYOUT["streams"]
    site.tokens(parts=0, layout=SMALL_LAYOUT | {"streams": [slow | {"name": "lang"}, fast | {"rate_hz": 50}]})
    site.land(0, {uid: (track(uid, 100)[0], track(uid, 200)[1]) for uid in "ab"})
    site.settings["datasets"]["music"] |= {"export_format": "parquet"}
    site.build()
    found = [(row["lang_array"], row["coarse"]) for row in table_of(site.folder / "out")]
    assert found == [(track(uid, 100)[0].tolist(), track(uid, 200)[1].tolist()) for uid in "ab"]


def test_stems_are_refused_by_name(site, tmp_path_factory):
    furnish(site, "stems", tmp_path_factory.getbasetemp())
    site.build()
    assert "'stems' cannot be exported as parquet" in export(site, code=2).err
    assert not (site.folder / "copy").exists()


@FORMATS
def test_only_changed_files_are_written(any_site, format):
    site, folder = any_site.tokens(), any_site.root / "copy"
    site.build()
    export(site, format)
    before = data_files(folder)
    assert "already" in export(site, format).out
    site.describe({"songs-1-1": {"text": "new"}})
    site.build()
    with out_of_reach(site, lambda shard: shard.files if shard.part != "1" else ()):
        export(site, format)
    after = data_files(folder)
    assert (len(after), len(before.items() & after.items())) == (3, 2)
    site.run("verify", "--deep")
    assert len(site.run("takedown", "songs-1-1", "--purge", "--yes", "--json").json["purged_exports"]) > 1
    assert folder.files() == []


def test_a_configured_export_follows_takedowns_and_rollbacks(site):
    furnish(site, "tokens", None)
    site.settings["datasets"]["music"]["export_format"] = "parquet"
    site.build()
    assert len(data_files(site.root / "out")) == 3
    site.land(3, {"late": track("late")})
    site.build()
    assert len(data_files(site.root / "out")) == 4
    site.run("rollback", 1)
    assert len(data_files(site.root / "out")) == 3
    assert any("/out/" in file for file in holding(site, [SECRET.encode()]))
    assert site.run("takedown", "songs-1-2", "--json", "-j", 1).json["still_in_exports"] == []
    assert not any("/out/" in file for file in holding(site, [SECRET.encode()]))
    site.run("gc", "--keep", 1, "--yes")
    site.run("verify", "--deep")


def test_the_format_is_no_reason_for_a_release(songs):
    songs.settings["datasets"]["music"] |= {"export_format": "parquet", "export": "other"}
    built = songs.build()["datasets"]["music"]
    assert (built["release"], built["exported"]) == (1, True)


def test_a_purge_removes_our_files_and_no_others(songs):
    export(songs)
    songs.put("copy/notes.parquet.txt", b"mine")
    assert str(songs.root / "copy") in songs.run("takedown", "songs-1-2", "--json", "-j", 1).json["still_in_exports"]
    assert "taken down: songs-1-2" in export(songs, "parquet", "--release", 1, code=1).err
    songs.run("takedown", "songs-1-2", "--purge", "--yes")
    assert [name for name in files_of(songs.root / "copy") if name[0] != "."] == ["notes.parquet.txt"]
    songs.run("verify")
    assert export(songs).err == ""


@pytest.mark.parametrize("step", ["copy_from", "delete"])
def test_a_purge_finds_what_a_killed_export_left(songs, step):
    export(songs, "webdataset")
    songs.land(3, {"late": track("late")})
    songs.describe({"late": {"text": "a late secret"}})
    songs.build()

    def kill():
        shutil.copytree(songs.folder / "copy", songs.folder / "killed")

    with once_before(LocalLocation, step, kill):  # The first to be deleted is `layout.json`.
        export(songs, "webdataset")
    shutil.rmtree(songs.folder / "copy")
    (songs.folder / "killed").rename(songs.folder / "copy")
    assert any("/copy/" in file for file in holding(songs, [b"a late secret"]))
    songs.run("verify", code=int(step == "copy_from"))
    songs.run("takedown", "late", "--purge", "--yes", "-j", 1)
    assert holding(songs, [b"a late secret"]) == []


def test_damage_is_found_and_repaired_but_never_exported(songs):
    export(songs)
    folder, before = songs.root / "copy", table_of(songs.folder / "copy")
    flip(folder / min(data_files(folder)))
    songs.run("verify", "--deep", code=1)
    songs.run("verify", "--deep", "--repair")
    assert table_of(songs.folder / "copy") == before
    flip(folder / min(data_files(folder)))
    assert "now" in export(songs).out
    assert table_of(songs.folder / "copy") == before
    store = Store(songs.store)
    flip(songs.store / store.contents(store.release("music")).shards[1].files[-1].path)
    failed = songs.run("export", "music", songs.root / "other", "--format", "parquet", code=1)
    assert "damaged" in failed.err
    assert data_files(songs.root / "other") == {}


def test_a_plain_classic_export_has_the_same_files_and_no_link(songs):
    export(songs, "classic", "--plain")
    songs.describe({"songs-0-0": {"text": "new"}})
    songs.build()
    data = (songs.root / "copy/data_tr.bin").stat()
    export(songs, "classic")
    assert not Path(songs.folder / "copy").is_symlink()
    assert (songs.root / "copy/data_tr.bin").stat() == data
    files, linked = files_of(songs.root / "copy"), songs.exported()
    assert all(files[name] == linked[name] for name in linked if name != "layout.json")


def test_other_folders_are_left_alone(songs):
    songs.put("copy/README.md", b"mine")
    assert "README.md" in export(songs, code=1).err
    assert files_of(songs.root / "copy") == {"README.md": b"mine"}
    assert "no earlier export" in songs.run("export", "music", songs.root / "out", "--format", "parquet", code=1).err
    (songs.root / "copy/README.md").delete()
    export(songs)
    for format in ("classic", "webdataset"):
        assert "in the format parquet" in export(songs, format, code=1).err


def test_a_new_file_never_replaces_one_of_the_users(songs):
    export(songs, "classic", "--plain")
    songs.put("copy/data_extra.bin", b"mine")
    songs.settings["datasets"]["music"] = {"splits": {"extra": ["songs"]}}
    songs.build()
    before = files_of(songs.root / "copy")
    assert "data_extra.bin" in export(songs, "classic", code=1).err
    assert files_of(songs.root / "copy") == before


def test_a_purge_follows_the_dataset_that_a_folder_holds_now(songs):
    songs.tokens(parts=1, bundle="other")
    songs.settings["datasets"] = {"music": {"bundles": ["songs"]}, "zither": {"bundles": ["other"]}}
    songs.build()
    export(songs)
    assert "holds 'music'" in songs.run("export", "zither", songs.root / "copy", "--format", "parquet", code=1).err
    shutil.rmtree(songs.folder / "copy")
    songs.run("export", "zither", songs.root / "copy", "--format", "parquet")
    songs.run("takedown", "other-0-0", "--purge", "--yes", "-j", 1)
    assert not (songs.folder / "copy").exists()


def test_a_purge_finds_an_export_that_was_made_through_a_link_to_the_store(songs):
    link = songs.folder / "far/away/link"
    link.parent.mkdir(parents=True)
    link.symlink_to(songs.folder / "store")
    run("export", "music", songs.root / "copy", "--format", "parquet", "--store", link)
    songs.run("takedown", "songs-1-2", "--purge", "--yes", "-j", 1)
    assert holding(songs, [SECRET.encode()]) == []


def test_an_export_that_the_store_cannot_note_says_so(songs):
    def refuse():
        raise StorageError("Permission denied.")

    with once_before(Store, "save", refuse, when=lambda store, *_: store.root == songs.store):
        assert "no takedown will find" in export(songs).err
    assert export(songs).err == ""


def test_no_export_goes_unnoted_because_the_store_is_full(songs):
    def refuse():
        raise StorageError("No space left on device.") from OSError(errno.ENOSPC, "No space left on device")

    with once_before(Store, "save", refuse, when=lambda store, *_: store.root == songs.store):
        assert "No space" in songs.run("export", "music", songs.root / "copy", code=1).err


def test_a_uid_in_two_tasks_has_the_rows_of_each(site):
    site.tokens(parts=2, tracks=2).describe({"songs-0-1": {"parent_id": "songs-0-0"}})
    cover = {"bundle": "songs", "task": "cover", "where": {"parent_id": {"missing": "drop"}}}
    for task in ("cover", "remix"):
        site.settings["datasets"]["music"] = {"splits": {"tr": ["songs", cover | {"task": task}]}}
        site.build()
        export(site)
        rows = table_of(site.folder / "copy")
        assert [(json.loads(row["meta"]), row["tokens"]) for row in rows] == expected(site, "tr")
        assert [row["dataset"] for row in rows if row["uid"] == "songs-0-1"] == ["songs", f"songs_{task}"]


def test_a_takedown_that_empties_a_split_removes_its_files(site):
    site.tokens(parts=2, tracks=1)
    splits = {name: [{"bundle": "songs", "parts": part}] for name, part in (("all", "0"), ("val", "1"))}
    site.settings["datasets"]["music"] = {"splits": splits, "export": "copy", "export_format": "parquet"}
    site.build()
    site.run("takedown", "songs-1-0", "-j", 1)
    (name,) = data_files(site.root / "copy")
    assert name.startswith("all_")
    assert "val" not in (site.folder / "copy/README.md").read_text()
    site.run("takedown", "songs-0-0", "-j", 1)
    assert data_files(site.root / "copy") == {}

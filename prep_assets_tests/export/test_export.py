import json
import os

import numpy as np
import xxhash

from prep_assets.backends import Locator
from prep_assets_tests.support.exports import out_of_reach
from prep_assets_tests.support.maintenance import files_of
from prep_assets_tests.support.site import track


def test_layout_json_describes_each_file(any_site):
    any_site.tokens().build()
    files = any_site.exported()
    described = json.loads(files.pop("layout.json"))["files"]
    assert set(files) == {"data_tr.bin", "metas_tr.jsonl", "info_tr.json"}
    assert {name: (file["bytes"], file["xxh128"]) for name, file in described.items()} == {
        name: (len(data), xxhash.xxh128_hexdigest(data)) for name, data in files.items()
    }


def test_a_trainer_keeps_its_open_files_while_the_export_moves_on(site):
    site.tokens().build()
    mapped = np.memmap(site.folder / "out/data_tr.bin", "<u2", "r")
    before = mapped.copy()
    for part in (0, 1, 2):
        site.land(part, {f"new{part}": track("new")})
        site.build("--allow-removed")
    assert np.array_equal(mapped, before)
    assert (site.folder / "out").is_symlink()
    assert (site.folder / "out/data_tr.bin").stat().st_size == 3 * 300 * 4 * 2
    assert len(list(site.folder.glob(".out.versions/*/data_tr.bin"))) == 2


def test_files_that_are_not_ours_are_never_replaced(any_site):
    site = any_site.tokens()
    name = "out/1/data_tr.bin" if site.root.remote else "out/data_tr.bin"
    site.put(name, b"mine")
    assert "Move them" in site.run("build", code=1).err
    assert (site.root / name).read() == b"mine"
    (site.root / name).delete()
    assert site.build()["datasets"]["music"]["exported"]


def test_a_file_that_a_user_adds_to_an_export_survives(site):
    site.tokens().build()
    (site.folder / "out/notes.txt").write_text("mine")
    notes = (site.folder / "out/notes.txt").resolve()
    for part in (3, 4, 5):
        site.land(part, {f"new{part}": track("new")})
        site.build("--allow-removed")
    assert notes.read_text() == "mine"


def test_an_earlier_release_can_be_exported_through_a_users_link(site, tmp_path):
    site.tokens().build()
    first = site.exported()
    site.land(3, {"new": track("new")})
    site.build()
    (tmp_path / "big-disk").mkdir()
    (site.folder / "old").symlink_to(tmp_path / "big-disk")
    site.run("export", "music", site.folder / "old", "--release", 1)
    assert site.exported("old") == first != site.exported()
    assert os.readlink(site.folder / "old") == str(tmp_path / "big-disk")


def test_a_cut_short_export_is_written_again(site):
    site.tokens().build()
    whole = site.exported()
    assert not site.build()["datasets"]["music"]["exported"]
    os.truncate(site.folder / "out/data_tr.bin", 10)
    site.build()
    assert site.exported() == whole


def test_a_purge_finds_a_folder_on_s3_that_an_export_did_not_finish(site, bucket):
    site.tokens().build()
    copy = Locator()("s3://tests/copy")
    with out_of_reach(site, lambda shard: [shard.rows]):
        site.run("export", "music", copy, code=1)
    assert list(files_of(copy / "1")) == ["data_tr.bin"]
    site.run("takedown", "songs-1-2", "--purge", "--yes", "-j", 1)
    assert files_of(copy) == {}


def test_a_finished_folder_on_s3_that_a_user_emptied_and_filled_is_theirs(site, bucket):
    site.tokens().build()
    copy = Locator()("s3://tests/copy")
    site.run("export", "music", copy)
    for name in files_of(copy / "1"):
        (copy / "1" / name).delete()
    (copy / "1/data_tr.bin").write(b"mine")
    assert "Move them" in site.run("export", "music", copy, code=1).err
    assert files_of(copy / "1") == {"data_tr.bin": b"mine"}

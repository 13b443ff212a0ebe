"""An export takes unchanged files from its earlier folders, and only those."""

import errno
import os
from itertools import count

import pytest

from prep_assets_tests.support.audio import noise, sound
from prep_assets_tests.support.exports import out_of_reach
from prep_assets_tests.support.site import track
from prep_assets_tests.support.tts import corpus

DATA = "data_tr.bin"
_numbers = count()


def retag(site):
    site.describe({"songs-1-0": {"tags": [f"tag {next(_numbers)}"]}})


def afresh(site):
    """The newest release, exported where there is nothing to reuse."""
    name = f"fresh{next(_numbers)}"
    site.run("export", "music", site.root / name)
    return site.exported(name)


def overwrite(file):
    """Change some bytes, and on disk neither the size nor the mtime."""
    if file.remote:
        file.write(b"edit" + file.read()[4:])
        return
    before = os.stat(str(file))
    with open(str(file), "r+b") as opened:
        opened.write(b"edit")
    os.utime(str(file), ns=(before.st_atime_ns, before.st_mtime_ns))


def export_without_tokens(site):
    """Publish a release, and export it from a store that has lost its tokens."""
    target = site.settings["datasets"]["music"].pop("export")
    site.build()
    site.settings["datasets"]["music"]["export"] = target
    with out_of_reach(site, lambda shard: [array.file for array in shard.arrays.values()]):
        site.run("export", "music", site.root / "out")


def test_a_change_of_metadata_does_not_make_the_data_again(any_site):
    site = any_site.tokens()
    site.build()
    for _ in range(3):  # By the third, the folder that the data was written in has gone from the disk.
        before = site.exported()
        retag(site)
        export_without_tokens(site)
        assert site.exported()["metas_tr.jsonl"] != before["metas_tr.jsonl"]
    assert site.exported() == afresh(site)


def test_only_the_split_that_changed_is_written(site):
    site.tokens(parts=3)
    splits = {"val": {"bundle": "songs", "parts": "2"}, "tr": {"bundle": "songs", "parts": "0-1"}}
    site.settings["datasets"]["music"] = {"splits": splits, "export": "out"}
    site.build()
    site.land(0, {"new": track("new")})
    site.build("--allow-removed")
    linked = {file.name for file in (site.folder / "out").iterdir() if file.stat().st_nlink == 2}
    assert linked == {"data_val.bin", "metas_val.jsonl", "info_val.json"}
    assert site.exported() == afresh(site)


def test_tts_and_speakers_reuse_their_manifests_until_their_rows_change(site):
    corpus(site)
    for path in ("a/v/1.wav", "b/v/1.wav"):
        site.put(f"wav/{path}", sound(noise(path, 64_000), 16_000))
    site.settings["bundles"]["vox"] = {"kind": "speakers", "path": "wav", "split_ratio": 1}
    site.settings["datasets"]["voices"] = {"bundles": ["vox"], "export": "voices"}
    manifests = [site.folder / "out/train.json", site.folder / "voices/train.csv"]
    site.build()
    for max_rows, links in ((1000, 2), (1, 1)):
        for dataset in site.settings["datasets"].values():
            dataset["max_rows"] = max_rows
        site.build()
        assert [file.stat().st_nlink for file in manifests] == [links, links]


@pytest.mark.parametrize("change", ["tokens", "rows", "row_frames"])
def test_data_is_written_again_when_anything_that_it_is_made_from_changes(site, change):
    site.tokens(parts=0).land(0, {"a": track("a"), "b": track("b")})
    site.describe({"a": {"tags": ["x"]}, "b": {"tags": ["y"]}})
    site.settings["datasets"]["music"]["where"] = {"tags": "x"}
    site.build()
    before, bundle = site.exported()[DATA], site.settings["bundles"]["songs"]
    if change == "tokens":
        site.land(0, {"a": track("other"), "b": track("b")})
    elif change == "rows":
        site.settings["datasets"]["music"]["where"] = {"tags": "y"}
    else:
        bundle["layout"] = bundle["layout"] | {"row_frames": 301}
    site.build()
    assert site.exported() == afresh(site)
    assert site.exported()[DATA] != before


def test_an_edited_file_is_not_reused(any_site):
    site = any_site.tokens()
    site.build()
    overwrite(site.root / ("out/1" if site.root.remote else "out") / DATA)
    retag(site)
    site.build()
    assert site.exported() == afresh(site)


def test_an_ordinary_folder_keeps_no_damaged_file_and_reads_no_sound_one(site, monkeypatch):
    site.tokens().build()
    site.run("export", "music", site.root / "plain", "--plain")
    sound = site.exported("plain")[DATA]
    retag(site)
    site.build()
    with monkeypatch.context() as patch:
        patch.delattr("prep_assets.export.folder.hash_of")
        site.run("export", "music", site.root / "plain")
    overwrite(site.root / "plain" / DATA)
    retag(site)
    site.build()
    site.run("export", "music", site.root / "plain")
    assert site.exported("plain")[DATA] == sound


def test_a_rollback_does_not_switch_to_a_folder_that_was_edited_through_a_link(site):
    site.tokens().build()
    first = site.exported()
    retag(site)
    site.build()
    overwrite(site.root / "out" / DATA)
    site.run("rollback", "music", 1)
    assert site.exported() == first


def test_repair_writes_afresh_and_trusts_no_earlier_folder_again(site):
    site.tokens().build()
    first = site.exported()
    retag(site)
    site.build()
    second = site.exported()
    overwrite(site.root / "out" / DATA)
    site.run("verify", "--deep", code=1)
    site.run("verify", "--deep", "--repair")
    assert site.exported() == second
    site.run("rollback", "music", 1)
    assert site.exported() == first


def test_a_purge_leaves_no_link_to_the_old_bytes(site):
    site.tokens(parts=2).land(2, {"gone": track("gone")})
    site.build()
    retag(site)
    site.build()
    with (site.folder / "out" / DATA).open("rb") as old:
        assert os.fstat(old.fileno()).st_nlink == 2
        site.run("takedown", "gone", "--purge", "--yes")
        assert os.fstat(old.fileno()).st_nlink == 0
    assert site.exported() == afresh(site)


def test_a_file_is_copied_where_it_cannot_be_linked(site, monkeypatch):
    def link(source, target, **options):
        if source.endswith(DATA):
            raise OSError(errno.EPERM, "Operation not permitted")
        real_link(source, target, **options)

    real_link = os.link
    site.tokens().build()
    retag(site)
    with monkeypatch.context() as patch:
        patch.setattr(os, "link", link)
        export_without_tokens(site)
    assert (site.folder / "out" / DATA).stat().st_nlink == 1
    assert site.exported() == afresh(site)


def test_damaged_stamps_cost_only_the_reuse(site):
    site.tokens().build()
    (mark,) = site.folder.glob(".out.versions/*.json")
    mark.write_bytes(b'{"\xff')
    retag(site)
    site.build()
    assert site.exported() == afresh(site)

"""`--store` and `pull`, from a folder that has no prep.yaml."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from prep_assets import PrepError, open_dataset
from prep_assets.backends import Locator
from prep_assets.store import Store
from prep_assets_tests.support.maintenance import files_of, flip, furnish, once_before_file, traces_of
from prep_assets_tests.support.site import Site, run, track
from prep_assets_tests.test_stored_versions import STORES, rows_as_read

pytestmark = pytest.mark.filterwarnings("ignore:.*were taken down, and are left out")


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    (tmp_path / "node").mkdir()
    monkeypatch.chdir(tmp_path / "node")
    return Locator()("copy")


@pytest.fixture
def songs(site):
    site.tokens().build()
    return site


def pull(site, *more, code=0):
    return run("pull", "music", "copy", "--store", site.store, "--json", *more, code=code)


def rows(store, **options):
    opened = open_dataset(str(store), "music", **options)
    return [(opened.meta(row), opened[row]["tokens"].tolist()) for row in range(len(opened))]


def holds(folder, uid):
    return any(traces_of(uid)[0] in data for data in files_of(folder).values())


def test_commands_that_read_need_only_the_store(songs):
    songs.run("takedown", "songs-0-0", "-j", 1)
    for command in ("releases", "diff 1 2", "explain music songs-1-1", "drops --dataset music", "verify", "report"):
        assert run(*command.split(), "--store", songs.store).out == songs.run(*command.split()).out
    assert "taken down: songs-0-0" in run("export", "music", "old", "--release", 1, "--store", songs.store, code=1).err
    assert run("export", "music", "new", "--store", songs.store).err == ""
    assert "Did you mean 'music'" in run("releases", "musik", "--store", songs.store, code=1).err
    assert "holds no release" in run("releases", "--store", songs.root, code=1).err
    for command in (["verify", "--repair"], ["drops", "songs"], ["releases", "-c", songs.config]):
        assert "--store" in run(*command, "--store", songs.store, code=2).err


def test_listening_to_a_pulled_copy(site, node, tmp_path_factory):
    uid = furnish(site, "speakers", tmp_path_factory.getbasetemp()).name
    site.build()
    pull(site)
    site.run("listen", "music", uid, "--out", "there.wav")
    run("listen", "music", uid, "--out", "here.wav", "--store", node)
    assert (node.parent / "here.wav").read() == (node.parent / "there.wav").read()


@pytest.mark.servers
def test_a_release_from_s3_opens_with_the_server_unreachable(s3_url, tmp_path, monkeypatch):
    site = Site(tmp_path / "site", Locator()(s3_url)).tokens()
    site.build()
    wanted = rows(site.store)
    site.config.unlink()
    pull(site)
    assert pull(site).json["copied"] == 0
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    run("releases", "--store", site.store, code=1)
    assert rows("copy") == wanted
    run("verify", "--deep", "--store", "copy")


def test_a_second_pull_copies_only_what_is_new(songs, node):
    first = pull(songs).json
    songs.land(3, {"late": track("late")})
    songs.build()
    before = set((node / "bundles").files(recursive=True))
    second = pull(songs).json
    assert 0 < second["bytes"] < first["bytes"]
    assert before < set((node / "bundles").files(recursive=True))
    assert (rows(node), rows(node, release=1)) == (rows(songs.store), rows(songs.store, release=1))
    assert "also has release 2" in pull(songs, "--release", 1).err
    assert pull(songs, "--release", 1, "--prune").json["removed"] == [2]
    assert rows(node) == rows(songs.store, release=1)
    assert not holds(node, "late")
    run("verify", "--deep", "--store", node)


def test_a_pull_that_fails_leaves_no_release_and_is_resumed(songs, node):
    store = Store(songs.store)
    file = songs.store / store.contents(store.release("music")).shards[-1].files[-1].path
    sound = file.read()
    flip(file)
    assert "damaged" in pull(songs, code=1).err
    with pytest.raises(PrepError, match="no release"):
        open_dataset("copy", "music")
    file.write(sound)
    assert pull(songs).json["copied"] == 1
    flip(node / str(file).removeprefix(f"{songs.store}/"))
    assert "Pull it again" in run("verify", "--deep", "--store", node, code=1).err
    assert pull(songs, "--deep").json["copied"] == 1
    assert rows(node) == rows(songs.store)


def test_what_was_taken_down_is_not_carried_off(songs, node):
    songs.run("takedown", "songs-1-0", "--bundle", "songs", "-j", 1)
    assert "taken down: songs-1-0" in pull(songs, "--release", 1, code=1).err
    assert node.files(recursive=True) == []
    assert pull(songs).err == ""
    assert not holds(node, "songs-1-0")
    run("verify", "--deep", "--store", node)
    assert "taken down: songs-1-0" in pull(songs, "--release", 1, "--allow-taken-down").err
    assert "taken down" in run("export", "music", "out", "--release", 1, "--store", node, code=1).err
    assert len(rows(node, release=1)) == len(rows(node, release=1, allow_taken_down=True)) - 1
    assert "--prune" in pull(songs).err
    assert holds(node, "songs-1-0")
    songs.run("takedown", "songs-1-0", "--purge", "--yes")
    assert pull(songs).json["removed"] == [1]
    assert not holds(node, "songs-1-0")


def test_a_takedown_during_a_pull_stops_it(songs, node):
    with once_before_file("write", "pulled.json", partial(songs.run, "takedown", "songs-1-0", "-j", 1)):
        assert "taken down" in pull(songs, code=1).err
    assert Store(node).release_numbers("music") == []
    pull(songs)
    assert not holds(node, "songs-1-0")


def test_only_a_pulled_copy_is_written_to(songs, node, tmp_path):
    shutil.copytree(str(songs.store), "copy")
    before = files_of(node)
    assert "`pull` did not make it" in pull(songs, code=1).err
    assert files_of(node) == before
    shutil.rmtree("copy")
    pull(songs)
    assert "being read" in run("pull", "music", node, "--store", node, code=1).err
    other = Site(tmp_path / "other").tokens(parts=1)
    other.build()
    assert "another store" in pull(other, code=1).err
    other.settings["store"] = str(node)
    other.build("--allow-removed")
    assert "no longer a copy" in pull(songs, code=1).err


def test_a_store_in_format_1_is_pulled_and_exported(site, node):
    shutil.copytree(STORES / "1/store", site.folder / "store")
    pulled = Site(site.folder / "pulled")
    for dataset, expected in json.loads((STORES / "1/rows.json").read_text()).items():
        run("pull", dataset, pulled.store, "--store", site.store)
        assert rows_as_read(pulled, dataset) == expected
        if dataset != "stems":
            run("export", dataset, dataset, "--format", "parquet", "--store", pulled.store)
            found = [
                meta for file in Path(dataset).glob("*.parquet") for meta in pq.read_table(file)["meta"].to_pylist()
            ]
            wanted = [meta for rows in expected.values() for meta, _ in rows]
            assert sorted(map(json.loads, found), key=repr) == sorted(wanted, key=repr)
    run("verify", "--deep", "--store", pulled.store)
    assert "taken down: songs-1-1" in run("pull", "tokens", node, "--release", 1, "--store", site.store, code=1).err


@pytest.mark.servers
def test_every_rank_of_a_node_may_pull_at_once(songs, node):
    command = [sys.executable, "-m", "prep_assets", "pull", "music", "copy", "--store", str(songs.store), "--json"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(4)]
    reports = [json.loads(rank.communicate(timeout=120)[0]) for rank in ranks]
    assert sorted(bool(report["copied"]) for report in reports) == [False, False, False, True]
    assert rows(node) == rows(songs.store)


def test_a_purge_reaches_the_other_datasets_of_a_copy_and_its_exports(songs, node):
    songs.settings["datasets"]["other"] = {"bundles": ["songs"]}
    songs.build()
    for dataset in ("music", "other"):
        run("pull", dataset, node, "--store", songs.store)
    run("export", "music", "files", "--format", "parquet", "--store", node)
    songs.run("takedown", "songs-1-0", "-j", 1)
    warnings = pull(songs).err
    assert "Release 1 of 'other' holds uids that were taken down: songs-1-0" in warnings
    assert f"its export in {node.parent / 'files'}" in warnings
    songs.run("takedown", "songs-1-0", "--purge", "--yes", "-j", 1)
    assert pull(songs).json["removed_exports"] == [str(node.parent / "files")]
    assert not holds(node, "songs-1-0") and not Path("files").exists()


def test_a_job_that_pulls_its_own_release_again_gets_the_takedown_and_then_the_purge(songs, node):
    pull(songs)
    songs.run("takedown", "songs-1-0", "-j", 1)
    assert pull(songs, "--release", 1).json["copied"] == 0
    assert rows(node, release=1) == rows(songs.store, release=2)
    songs.run("takedown", "songs-1-0", "--purge", "--yes", "-j", 1)
    assert "was removed" in pull(songs, "--release", 1, code=1).err
    assert not holds(node, "songs-1-0")


@pytest.mark.parametrize("what", [["gone"], ["gone#t=1,2"], ["--where", "lang=fi"]])
def test_a_copy_follows_for_a_release_that_gc_had_removed_at_the_source(songs, node, what):
    pull(songs)
    songs.land(3, {"gone": track("gone")})
    songs.describe({"gone": {"lang": "fi"}})
    songs.build()
    pull(songs)
    songs.land(3, {"other": track("other")})
    songs.land(4, {"gone": track("gone")})
    songs.build()
    songs.run("gc", "--keep", 1, "--yes")
    songs.run("takedown", "other", "--purge", "--yes", "-j", 1)
    songs.run("takedown", *what, "-j", 1)
    assert pull(songs).json["removed"] == []
    assert rows(node, release=2) == rows(node, release=1)
    songs.run("takedown", *what, "--purge", "--yes", "-j", 1)
    assert pull(songs).json["removed"] == [2]
    assert not holds(node, "gone")
    run("verify", "--deep", "--store", node)


def test_a_file_is_no_place_for_a_copy(songs, node):
    node.write(b"mine")
    assert "is a file" in pull(songs, code=1).err
    assert "is a file" in run("export", "music", node, "--format", "parquet", "--store", songs.store, code=1).err
    assert node.read() == b"mine"


def uids_kept_after_gc(songs, node):
    """Pull a new release, collect it at the source, and return its uids after a second pull that removes nothing."""
    pinned = songs.build()["datasets"]["music"]["release"]
    pull(songs)
    songs.land(3, {"late": track("late")})
    songs.build()
    songs.run("gc", "--keep", 1, "--yes")
    assert pull(songs).json["removed"] == []
    return {meta["id"] for meta, _ in rows(node, release=pinned)}


def test_a_copy_keeps_the_release_of_a_spared_bundle_that_was_renamed_since(songs, node):
    songs.tokens(parts=0, bundle="licensed").land(0, {"same": track("songs-1-0")}, "licensed")
    songs.build()
    songs.run("takedown", "songs-1-0", "--bundle", "songs", "--purge", "--yes", "-j", 1)
    songs.settings["bundles"]["renamed"] = songs.settings["bundles"].pop("licensed")
    assert "same" in uids_kept_after_gc(songs, node)


@pytest.mark.parametrize("what", [["songs-1-0"], ["--where", "lang=fi"]])
def test_a_purge_from_one_bundle_costs_a_copy_no_release_of_a_bundle_that_came_later(songs, node, what):
    songs.describe({"songs-1-0": {"lang": "fi"}})
    songs.build()
    songs.run("takedown", *what, "--bundle", "songs", "--purge", "--yes", "-j", 1)
    songs.tokens(parts=0, bundle="later").land(0, {"songs-1-0": track("another recording")}, "later")
    songs.describe({"songs-1-0": {"lang": "fi"}}, "later")
    assert "songs-1-0" in uids_kept_after_gc(songs, node)


@pytest.mark.parametrize("went_everywhere", [False, True])
def test_a_purge_from_one_bundle_reaches_a_copy_of_another_only_if_it_went_from_that_too(songs, node, went_everywhere):
    songs.tokens(parts=0, bundle="licensed").land(0, {"same": track("songs-1-0")}, "licensed")
    songs.settings["datasets"] = {"music": {"bundles": ["licensed"]}, "other": {"bundles": ["songs"]}}
    songs.build("--allow-removed")
    pull(songs)
    songs.land(1, {"late": track("late")}, "licensed")
    songs.build()
    songs.run("gc", "--keep", 1, "--yes")
    if went_everywhere:
        songs.run("takedown", "songs-1-0", "-j", 1)
    songs.run("takedown", "songs-1-0", "--bundle", "songs", "--purge", "--yes", "-j", 1)
    assert pull(songs).json["removed"] == [2] * went_everywhere

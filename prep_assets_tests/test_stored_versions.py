"""A store of each format version, as that version wrote it, opens whole."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from prep_assets import PrepError
from prep_assets.kinds import NAMES
from prep_assets.kinds.tokens.metadata import is_speech
from prep_assets.loading import BatchSampler
from prep_assets.store import Store, format
from prep_assets_tests.support.encoding import results, wav
from prep_assets_tests.support.maintenance import SECRET, files_of, flip, holding, touch_everything, traces_of
from prep_assets_tests.support.site import track

STORES = Path(__file__).parent / "data" / "stores"
PROJECTS = STORES.parent / "projects"


def rows_as_read(site, dataset):
    """Each row's metadata, with the shape and the sum of each array."""

    def told(value):
        return [*value.shape, float(f"{value.sum(dtype=float):.4g}")] if isinstance(value, np.ndarray) else value

    splits = {name: site.open(dataset, name) for name in site.open(dataset).splits}
    return {
        name: [[rows.meta(row), {key: told(value) for key, value in rows[row].items()}] for row in range(len(rows))]
        for name, rows in splits.items()
    }


@pytest.mark.parametrize("version", range(1, format.VERSION + 1))
def test_a_store_opens_whole(site, version):
    shutil.copytree(STORES / str(version) / "store", site.folder / "store")
    expected = json.loads((STORES / str(version) / "rows.json").read_text())
    assert set(NAMES) >= expected.keys() >= {"tokens", "tts", "stems", "speakers", "text"}
    for dataset, rows in expected.items():
        assert rows_as_read(site, dataset) == rows
        site.run("export", dataset, site.folder / dataset)
        site.run("report", dataset)
    site.run("verify", "--deep")
    assert site.run("diff", "tokens", 1, 2, "--json").json["removed"] == [{"bundle": "songs", "uid": "songs-1-1"}]
    assert site.explain("songs-1-1", "tokens")["drops"][0]["reason"] == "taken_down"
    assert site.explain("songs-1-0", "tokens")["leaks"]


def unpack_project(site, version):
    shutil.copytree(PROJECTS / str(version), site.folder, dirs_exist_ok=True)
    for file in [*site.folder.glob("bundles/**/*"), *site.folder.glob("manifests/*")]:
        os.utime(file, (1e9, 1e9))
    site.settings = yaml.safe_load(site.config.read_text())
    site.settings["bundles"]["songs"]["layout"]["rate_hz"] = 25  # Format 1's project left it to be assumed.
    return site


@pytest.fixture
def old_project(site):
    """Sources and a store in format 1. `music` is rolled back to part 0, and `gone` is taken down from `songs`."""
    return unpack_project(site, 1)


@pytest.fixture
def format_2(site):
    """Sources and a store in format 2, with a cache of every type.

    `songs` holds tokens, less `gone`, which is taken down. `talks` holds audio with stretches, less `secret`. `music`
    is rolled back to before `later` landed, and `speech` to before `ep2`. `all` and `all_speech` are not rolled back.
    """
    return unpack_project(site, 2)


def numbers(site):
    return [Store(site.store).release_numbers(name)[-1] for name in ("music", "all")]


def test_a_recording_of_format_2_is_never_cut_even_if_it_is_labelled_as_lyrics(format_2):
    rows = format_2.open("all_speech")
    with pytest.raises(PrepError, match="does not fit a block of 9"):
        rows.pack([[0]], 9)
    assert is_speech(rows.meta(0) | {"dataset": "talks_lyrics"}, rows.layout)


def test_a_rollback_in_format_1_holds_through_an_upgrade_and_a_takedown(old_project):
    before, _ = numbers(old_project)
    old_project.build()
    assert numbers(old_project)[0] == before
    old_project.run("takedown", "songs-0-0", "-j", 1)
    touch_everything(old_project)
    assert old_project.build()["built"] == 2
    assert (numbers(old_project)[0], old_project.uids()) == (before + 1, ["songs-0-1"])


def test_every_command_works_on_both_formats_at_once(old_project):
    site = old_project
    site.records["songs"] = {uid: {"id": uid} for uid in ("songs-0-0", "songs-0-1", "gone", "later")}
    site.land(2, {"new": track("new")})
    site.build()
    old, new = numbers(site)[1] - 1, numbers(site)[1]
    assert [Store(site.store).release("all", number).format for number in (old, new)] == [1, format.VERSION]
    assert site.run("diff", "all", old, new, "--json").json["added"] == [{"bundle": "songs", "uid": "new"}]
    site.run("rollback", "all", 1)
    assert site.uids("all") == ["songs-0-0", "songs-0-1"]
    site.run("takedown", "songs-0-0", "--purge", "--yes", "-j", 1)
    for command in (("report", "all"), ("gc", "--keep", 1, "--yes"), ("verify", "--deep"), ("build", "-j", 1)):
        site.run(*command)
    assert site.uids("all") == ["songs-0-1"]


@pytest.mark.parametrize("version", [1, 2])
def test_what_a_release_of_an_earlier_format_has_may_not_vanish(site, version):
    unpack_project(site, version).put("manifests/songs.jsonl", b'{"id": "later"}')
    error = " ".join(site.run("build", "all", "-j", 1, code=1).err.split())
    assert "vanished from the sources, such as songs-0-0, songs-0-1" in error


def test_a_takedown_in_format_1_follows_its_bundle(old_project):
    old_project.settings["bundles"] = {"renamed": old_project.settings["bundles"]["songs"]}
    old_project.build()
    assert {"gone", "later"} & set(old_project.uids("all")) == {"later"}


FORMAT_2 = json.loads((PROJECTS / "2/expected.json").read_text())
"""What the code that wrote the project read from it."""
OLD_CACHE = re.compile(r"\w+/\w+/(manifest/index|screening|scores/copies/\w+|cache|matches)\.json")


def every_row(site):
    return {dataset: rows_as_read(site, dataset) for dataset in FORMAT_2["rows"]}


def old_caches(site):
    return [name for name in files_of(site.store) if OLD_CACHE.fullmatch(name)]


def test_a_project_in_format_2_opens_whole_and_verifies(format_2):
    assert every_row(format_2) == FORMAT_2["rows"]
    format_2.run("verify", "--deep")
    causes = [release["cause"] for release in format_2.run("releases", "speech", "--json").json["releases"]]
    assert causes == ["build", "build", "takedown", "rollback to 1"]


def test_upgrading_from_format_2_encodes_nothing_and_its_rollbacks_and_takedowns_hold(format_2):
    for _ in ("the upgrade", "a touch"):
        report = format_2.build()
        assert report["encoded"] == 0
        assert [report["datasets"][name]["release"] for name in ("music", "speech")] == [4, 4]
        assert sorted(format_2.uids("all")) == ["later", "songs-0-0", "songs-0-1", "songs-0-2"]
        assert sorted(format_2.uids("all_speech")) == ["clip", "ep1", "ep1", "ep2"]
        touch_everything(format_2)
    format_2.run("verify", "--deep")


def test_the_rollbacks_of_format_2_hold_until_they_are_ended_and_its_takedowns_for_good(format_2):
    format_2.records["songs"] = {uid: {"id": uid} for uid in ("songs-0-0", "songs-0-1", "songs-0-2", "gone", "later")}
    format_2.land(2, {"new": track("new")})
    format_2.put("bundles/talks/ep3.wav", wav("ep3"))
    manifest = format_2.root / "manifests/talks.jsonl"
    manifest.write(manifest.read() + b'{"audio_filepath": "ep3.wav", "text": "More.", "speaker": "anna"}\n')
    assert format_2.build()["encoded"] == 1
    flip(format_2.store / "datasets/speech/releases/000004.json")
    format_2.run("build", "-j", 1, code=1)
    for name in ("music", "speech"):
        assert Store(format_2.store).release_numbers(name)[-1] == 4
        format_2.run("rollback", name, "--end")
    format_2.build()
    assert sorted(format_2.uids("music")) == ["later", "new", "songs-0-0", "songs-0-1", "songs-0-2"]
    assert sorted(format_2.uids("speech")) == ["clip", "ep1", "ep1", "ep2", "ep3"]


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_gc_on_format_2_removes_its_caches_and_no_encoding_in_use(format_2, is_upgraded):
    if is_upgraded:
        format_2.build()
    assert old_caches(format_2)
    format_2.run("gc", "--keep", 1, "--yes")
    assert not old_caches(format_2)
    format_2.run("verify", "--deep")
    report = format_2.build("--force")
    assert report["encoded"] == 0
    assert [report["datasets"][name]["release"] for name in ("music", "speech")] == [4, 4]


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_a_purge_on_format_2_reaches_its_caches_and_encodings(format_2, is_upgraded):
    encodings, traces = results(format_2), [SECRET.encode(), b"2.71828", *traces_of("gone")]
    if is_upgraded:
        format_2.build()
    assert holding(format_2, traces)
    format_2.run("takedown", "gone", "secret", "--purge", "--yes", "-j", 1)
    assert (holding(format_2, traces), old_caches(format_2)) == ([], [])
    assert sum(not file.stat() for file in encodings) == 1
    assert format_2.build()["encoded"] == 0
    assert sorted(format_2.uids("all_speech")) == ["clip", "ep1", "ep1", "ep2"]


@pytest.mark.parametrize("dataset", ["music", "speech"])
def test_a_sampler_state_saved_on_format_2_resumes_after_the_upgrade(format_2, dataset):
    format_2.build()
    saved, sampler = FORMAT_2["samplers"][dataset], BatchSampler(format_2.open(dataset), 1, seed=3)
    sampler.load_state_dict(saved["state"])
    assert [list(map(int, batch)) for batch in sampler] == saved["rest"]

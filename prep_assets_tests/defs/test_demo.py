"""`prep-assets demo`, which also takes every kind through Dagster."""

import base64
import shlex
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from prep_assets import open_dataset
from prep_assets.cli.start import _as_invoked
from prep_assets.config.project import Project
from prep_assets.kinds import NAMES, kind_named
from prep_assets.scaffold import project_files
from prep_assets.scaffold.demo import SHOWS, write_demo
from prep_assets_tests.support.instance import Instance
from prep_assets_tests.support.site import Site, run

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "a demo"
    printed = run("demo", folder)
    instance = Instance(SimpleNamespace(config=folder / "prep.yaml", save=lambda: None))
    with instance.dagster:
        yield SimpleNamespace(folder=folder, printed=printed, instance=instance)


def test_it_warns_of_nothing_and_its_summary_fits_a_screen(demo):
    assert len(demo.printed.err.splitlines()) == 1 and "warning" not in demo.printed.err
    lines = demo.printed.out.splitlines()
    assert len(lines) < 24 and max(len(line) for line in lines if str(demo.folder) not in line) <= 80
    assert "music tokens 316 rows 9.35 h 6 uids" in [" ".join(line.split()) for line in lines]
    assert all(f"  {SHOWS[name]}" in lines for name in Project.load(demo.folder).config.datasets)
    suggested = next(line for line in lines if "explain" in line).partition("prep-assets")[2]
    assert "mos is 1.6" in run(*shlex.split(suggested)).out


def test_it_holds_out_voices_filters_by_a_score_and_finds_a_copy(demo):
    splits = (open_dataset(demo.folder / "store", "interviews", split).to_pandas() for split in ("tr", "val"))
    training, held_out = (set(rows["speaker"]) for rows in splits)
    assert training and held_out and not training & held_out
    drops = run("drops", "--dataset", "interviews", "--json", "-c", demo.folder).json
    assert Counter(drop["reason"] for drop in drops) == {"filtered": 2, "duplicate": 4}


@pytest.mark.parametrize(
    ("script", "path", "shown"),
    [
        ("venv/prep-assets", "other", "venv/prep-assets"),
        ("venv/prep-assets", "venv", "prep-assets"),
        ("/lib/prep_assets/__main__.py", "venv", "python3 -m prep_assets"),
    ],
)
def test_it_suggests_commands_as_it_was_itself_invoked(tmp_path, monkeypatch, script, path, shown):
    monkeypatch.chdir(tmp_path)
    for folder in (Path("venv"), Path("other")):
        folder.mkdir()
        (folder / "prep-assets").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / path))
    monkeypatch.setattr(sys, "argv", [script])
    monkeypatch.setattr(sys, "orig_argv", ["python3"])
    assert _as_invoked() == shown


def test_without_the_audio_extra_it_says_so_once(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    warnings = []
    assert list(Project.load(write_demo(tmp_path, warnings.append)).config.datasets) == ["music", "speech", "mono"]
    assert len(warnings) == 1 and "pip install '.[audio]'" in warnings[0]


def test_it_leaves_a_built_project_of_every_kind(demo):
    assert {kind.options.kind for kind in Project.load(demo.folder).bundles.values()} == set(NAMES)
    report = run("build", "--json", "-c", demo.folder).json
    assert report["built"] == 0 and not any(dataset["published"] for dataset in report["datasets"].values())


def test_the_sensor_finds_nothing_left_to_do(demo):
    assert demo.instance.tick() == []


def test_kinds_show_their_own_unit_picture_and_checks(demo):
    text, part = demo.instance.facts("mono", "info_index"), demo.instance.facts("sentences", "shard")
    assert text["lines"] == sum(row["lines"] for row in text["lines per dataset"]) > 0
    assert part["lines"] > 0 and "hours" not in text | part

    picture = demo.instance.facts("separation", "info_index")["preview"].partition("base64,")[2].rstrip(")")
    assert base64.b64decode(picture).startswith(b"\x89PNG")

    (name,) = kind_named("speakers").check_names
    assert demo.instance.checks("verification")[name].passed


def test_an_edited_demo_shows_its_warnings_and_says_which_releases_are_new(site):
    site.tokens(parts=1).put(".prep-assets-demo", b"")
    site.put("mos.csv", b"id,mos\nsongs-0-0,4\nghost,1\n")
    site.settings["bundles"]["songs"]["scores"] = ["mos.csv"]
    site.save()
    assert "such as 'ghost'" in run("demo", site.folder).err
    assert run("demo", site.folder).out.startswith("music: release 1 is up to date")


def test_it_replaces_nothing_of_the_users(tmp_path):
    (tmp_path / "prep.yaml").write_text("mine")
    assert "already holds prep.yaml" in run("demo", tmp_path, code=2).err
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("prep.yaml", "mine")]


def test_the_checkouts_dagster_files_are_those_that_projects_get():
    assert (CHECKOUT / "workspace.yaml").read_text() == project_files.WORKSPACE
    assert (CHECKOUT / "dagster.yaml").read_text() == project_files.instance_settings(runs=2)


@pytest.mark.parametrize(("text", "cause"), [("telemetry: [", "dagster.yaml"), ("concurency: {}", "concurency")])
def test_a_faulty_dagster_yaml_is_a_wrong_config(site, text, cause):
    site.tokens(parts=1).put("dagster.yaml", text.encode())
    assert cause in site.run("backfill", "songs", code=2).err


def test_a_folder_in_which_dagster_would_miss_its_settings_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("dagster.DagsterInstance.from_config", None)  # It would have telemetry on.
    site = Site(tmp_path / "songs [2024]").tokens(parts=1)
    assert "Rename the folder" in site.run("backfill", "songs", code=2).err

"""`prep-assets demo`, which also takes every kind through Dagster."""

import base64
from pathlib import Path
from types import SimpleNamespace

import pytest

from prep_assets.config.project import Project
from prep_assets.kinds import NAMES, kind_named
from prep_assets.scaffold import project_files
from prep_assets_tests.support.instance import Instance
from prep_assets_tests.support.site import run

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "a demo"
    printed = run("demo", folder).out
    instance = Instance(SimpleNamespace(config=folder / "prep.yaml", save=lambda: None))
    with instance.dagster:
        yield SimpleNamespace(folder=folder, printed=printed, instance=instance)


def test_it_prints_hours_and_leaves_a_built_project_of_every_kind(demo):
    assert "hours" in demo.printed and "songs_lyrics" in demo.printed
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

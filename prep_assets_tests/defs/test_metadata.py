"""What each stage and the index show in Dagster."""

import io
import shlex
from pathlib import Path
from zipfile import ZipFile

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prep_assets.config.project import Project
from prep_assets.defs import metadata
from prep_assets.engine.build import build_parts
from prep_assets.engine.selection import Planner
from prep_assets.store import Store
from prep_assets_tests.support.instance import STAGES
from prep_assets_tests.support.site import run, track


def run_shown(site, command, monkeypatch):
    """Run a command as the UI shows it, in the project's folder."""
    monkeypatch.chdir(site.folder)
    program, name, *arguments = shlex.split(command)
    assert program == "prep-assets"
    return run(name, "--json", *arguments).json


def columns(schema):
    return [(column.name, column.type) for column in schema.columns]


def stored_columns(path):
    return [(field.name, str(field.type)) for field in pq.read_schema(path)]


def planned(site, bundle="songs"):
    return Planner(Project.load(site.config)).bundle(bundle)


def test_each_stage_shows_hours_and_rows_first_then_its_drops(site, instance, monkeypatch):
    brief = {f"<b>{n:03}</b>": track(str(n), 5) for n in range(101)}
    site.tokens(parts=0).land(0, {"long": track("long", 900), **brief})
    site.land(1, {"clean": track("clean", 300)})
    site.run("backfill", "songs", "-j", 1)

    shard = planned(site).parts["0"].record.shard
    for stage in STAGES:
        facts = instance.facts("songs", stage, "0")
        assert list(facts.items())[:2] == [("hours", 0.01), ("rows", 3)]
        plots = sorted(name for name, value in facts.items() if type(value) in (int, float))
        assert plots[:3] == ["dagster/partition_row_count", "hours", "rows"]
        assert facts["dagster/partition_row_count"] == (1 if stage == "uids" else 3)
        path = site.store / shard.rows.path if stage == "shard" else instance.file("songs", stage, "0")
        table = str(path) if stage == "shard" else io.BytesIO(ZipFile(str(path)).read(facts["member"]))
        assert columns(facts["dagster/column_schema"]) == stored_columns(table)

        every = [drop for drop in run_shown(site, facts["list all drops"], monkeypatch) if drop["segment"] is None]
        assert [drop["uid"] for drop in every] == list(brief)
        assert facts["drops"] == [{key: drop[key] for key in ("uid", "reason", "detail")} for drop in every[:100]]
        assert not {"drops", "list all drops"} & instance.facts("songs", stage, "1").keys()


def test_the_index_shows_its_drops_row_count_and_columns(site, instance, monkeypatch):
    site.tokens(parts=1, tracks=1).land(1, {f"de{n}": track(str(n)) for n in range(101)})
    site.describe({"songs-0-0": {"lang": "en"}} | {f"de{n}": {"lang": "de"} for n in range(101)})
    site.settings["datasets"]["music"]["where"] = {"lang": "en"}
    site.run("backfill", "songs", "-j", 1)

    facts, store = instance.facts("music", "info_index"), Store(site.store)
    assert list(facts)[:3] == ["hours per dataset", "hours", "rows"]
    assert "dagster/column_schema" not in facts, "its table would fill the first screen"
    assert list(instance.facts("music", "export").items())[:3] == list(facts.items())[:3]
    assert facts["dagster/row_count"] == len(site.open()) == 1
    (split,) = store.contents(store.release("music")).splits.values()
    assert columns(facts["columns"]) == stored_columns(str(site.store / split.pieces[0].file.path))
    every = run_shown(site, facts["list all drops"], monkeypatch)
    assert (len(every), facts["drops"]) == (101, every[:100])


def test_the_command_takes_any_name_and_a_part_that_has_no_shard_yet(site, monkeypatch):
    name = "-it's $HOME; [a].txt"
    site.put(f"mono/{name}", b"fine\n" + b"".join(b"\xff%d\n" % n for n in range(101)))
    site.settings["bundles"]["lines"] = {"kind": "text", "path": "mono/*.txt", "skip_invalid": True}
    site.save()
    plan = planned(site, "lines")
    ((_, record),) = build_parts({"lines": plan}, [plan.parts[name]], workers=1, through="segments")
    facts = metadata.of_part(plan, "uids", record, "")
    assert list(facts.items())[:2] == [("lines", 1), ("rows", 1)]
    assert len(run_shown(site, facts["list all drops"], monkeypatch)) == 101


def test_a_part_costs_one_read_if_it_dropped_a_uid_and_otherwise_none(site, monkeypatch):
    site.tokens(parts=2).land(2, {"brief": track("brief", 5)})
    site.build()
    plan, get, read = planned(site), Store.get, []
    metadata.of_part(plan, "shard", plan.parts["0"].record, "")  # Learns the columns of the kind's shards.
    monkeypatch.setattr(Store, "get", lambda store, file: read.append(file) or get(store, file))
    for part in plan.parts.values():
        for stage in STAGES:
            metadata.of_part(plan, stage, part.record, "")
    assert read == [plan.parts["2"].record.tables["drops"]]


def test_a_damaged_table_of_drops_is_shown_as_such_and_stops_nothing(site):
    site.tokens(parts=1).land(1, {"brief": track("brief", 5)})
    site.build()
    plan = planned(site)
    record = plan.parts["1"].record
    Path(str(site.store / record.tables["drops"].path)).write_bytes(b"damaged")
    assert "verify --deep --repair" in metadata.of_part(plan, "uids", record, "")["drops"]


def test_a_sample_row_has_spaces_to_break_at_and_may_hold_half_an_emoji(site, instance):
    site.tokens(parts=1, tracks=1).describe({"songs-0-0": {"tags": ["é \ud83c"]}})
    site.run("backfill", "songs", "-j", 1)
    meta = instance.facts("music", "info_index")["sample rows"][0]["meta"]
    assert '"tags": ["é \\ud83c"]' in meta


def test_a_release_that_a_takedown_emptied_can_be_shown(site):
    site.tokens(parts=1, tracks=1).build()
    site.run("takedown", "songs-0-0")
    store = Store(site.store)
    release = store.release("music")
    facts = metadata.of_release(store, release, store.contents(release), "")
    assert (facts["release"], facts["hours"], facts["dagster/row_count"]) == (2, 0, 0)


@pytest.mark.parametrize(("cells", "expected"), [([None, 2], "int"), ([None, None], "string"), ([0.5, None], "float")])
def test_a_column_has_the_type_of_its_first_value(cells, expected):
    made = metadata.table({"cell": cell} for cell in cells)
    assert columns(made.schema) == [("cell", expected)]
    assert [record.data["cell"] for record in made.records] == cells


def test_the_index_says_what_made_its_release_and_shows_its_warnings(site, instance):
    site.tokens(parts=2).put("bundles/songs/coarse/part_1.npz", b"cut off")
    site.settings["datasets"]["music"]["max_failed_parts"] = 1
    shown = []
    for command in (("plan",), ("takedown", "songs-0-0"), ("rollback", "music", 1)):
        site.run(*command, code=None)
        instance.settle()
        shown.append(instance.facts("music", "info_index"))
    assert [facts["made by"] for facts in shown] == ["build", "takedown", "rollback to 1"]
    assert shown[0]["warnings"] == [{"warning": "songs: part 1 failed and is left out"}]


def test_pages_give_paths_from_the_projects_folder():
    text = "/p/q/bundles/a.npz is cut off, and so is '/p/q/b' but not /x/p/q/c or /p/quux/d."
    assert metadata.fitted(text, "/p/q") == "bundles/a.npz is cut off, and so is 'b' but not /x/p/q/c or /p/quux/d."


@given(st.text("ab/, é", max_size=30).map(lambda text: text * 9))
def test_a_long_word_is_broken_to_fit_a_page_and_loses_nothing(text):
    fitted = metadata.fitted(text, "")
    assert fitted.replace("\n", "") == text
    assert all(len(word) <= 44 for word in fitted.split())

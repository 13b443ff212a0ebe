import json

import pytest

from prep_assets.config.models import SplitEntry
from prep_assets_tests.support.site import track

COVER = {"bundle": "songs", "task": "cover", "where": {"parent_id": {"missing": "drop"}}}


@pytest.fixture
def music(site):
    site.tokens(parts=0)
    site.land(0, {uid: track(uid) for uid in "abc"})
    site.land(1, {uid: track(uid) for uid in "de"} | {"f": track("f", 400)})
    site.describe({"b": {"parent_id": "a", "text": "la", "lang": "en"}, "f": {"parent_id": "d"}})
    site.describe({"c": {"parent_id": "", "lang": "ja"}})
    site.settings["datasets"]["music"] |= {"bundles": None, "splits": {"tr": ["songs"]}}
    return site.settings["datasets"]["music"]


def served(site, split="tr"):
    rows = site.open(split=split)
    return [(meta["id"], meta["task"], meta["dataset"]) for meta in map(rows.meta, range(len(rows)))]


def uids_of(site, task):
    return "".join(uid for uid, its_task, _ in served(site) if its_task == task)


def details(site, uid):
    return [(drop["split"], drop["reason"], drop["detail"]) for drop in site.explain(uid)["drops"]]


def test_one_bundle_serves_two_tasks_from_the_same_shards(site, music):
    site.build()
    alone, shards = served(site), {path for path in site.release_bytes() if path.endswith(".npy")}
    music["splits"]["tr"].append(COVER)
    report = site.build()
    assert report["built"] == 0
    assert {path for path in site.release_bytes() if path.endswith(".npy")} == shards
    assert served(site) == alone + [(uid, "cover", "songs_cover") for uid in "bff"]
    assert all(check["passed"] for check in report["datasets"]["music"]["checks"])
    assert "uids: 6 in, 6 kept, 0 dropped" in json.dumps(report)
    site.run("verify")

    files, rows = site.exported(), site.open()
    assert json.loads(files["info_tr.json"]) == {
        "songs": {"idx_list": [0, 2, 3, 4, 5, 6], "task": "default"},
        "songs_lyrics": {"idx_list": [1], "task": "default"},
        "songs_cover": {"idx_list": [7, 8, 9], "task": "cover"},
    }
    assert files["metas_tr.jsonl"].decode().splitlines() == [json.dumps(rows.meta(row)) for row in range(10)]
    assert list(rows.meta(7)) == list(rows.meta(1))
    assert [row["meta"]["task"] for row in site.explain("b")["rows"]] == ["default", "cover"]
    assert details(site, "a") == [("tr", "filtered", "task cover: parent_id is missing; wanted a value")]


def test_diff_tells_a_change_of_task(site, music):
    def changed(before, after):
        found = site.run("diff", "music", before, after, "--json").json
        return {each["uid"]: each["what"] for each in found["changed"]}

    site.build()
    for entry in (COVER, COVER | {"task": "remix"}):
        music["splits"]["tr"] = ["songs", entry]
        site.build()
    assert changed(1, 2) == changed(2, 3) == {"b": ["task"], "f": ["task"]}
    assert json.loads(site.exported()["info_tr.json"])["songs_remix"]["task"] == "remix"


def test_copies_are_dropped_within_a_task_and_never_across(site, music):
    site.land(2, {"b": track("b"), "again": track("b")})
    site.describe({"again": {"parent_id": "a"}})
    music |= {"splits": {"tr": [{"bundle": "songs", "parts": "0"}, COVER | {"parts": "1-"}]}, "dedupe": "uid"}
    site.build()
    assert (uids_of(site, "default"), uids_of(site, "cover")) == ("abc", "ffagainb")
    music |= {"splits": {"tr": ["songs", COVER]}, "dedupe": ["uid", "content"]}
    site.build()
    assert (uids_of(site, "default"), uids_of(site, "cover")) == ("abcdeff", "bff")
    assert [detail for *_, detail in details(site, "again")] == [
        f"task {task}: same content as b (bundle songs, part 0)" for task in ("default", "cover")
    ]


def test_entries_of_one_task_give_each_row_once_and_drop_only_what_none_takes(site, music):
    wheres = [{"language": "ja"}, {"language": ["ja", "en"]}, {"duration": {"min": 10}}]
    music["splits"]["tr"] = [{"bundle": "songs", "where": where} for where in wheres]
    report = site.build()
    assert site.uids() == list("cbf")
    assert details(site, "b") == []
    assert details(site, "a") == [("tr", "filtered", "lang is missing; wanted any of [ja]")]
    assert "uids: 6 in, 3 kept, 3 dropped; segments: 7 in, 3 kept, 4 dropped" in json.dumps(report)
    first = report["datasets"]["music"]["steps"][0]
    assert first == {"name": "where of entries", "visited": 7, "kept": 3, "filtered": 4}
    assert "task" not in site.open().to_arrow(meta=False).column_names
    wheres[0]["language"] = "en"
    site.build()
    assert site.uids() == list("bcf")


def test_leaks_and_takedowns_reach_every_task(site, music):
    music["splits"] = {"val": [{"bundle": "songs", "where": {"id": "a"}}], "tr": ["songs", COVER]}
    music["leakage"] = "drop"
    site.build()
    assert (uids_of(site, "default"), uids_of(site, "cover")) == ("cdeff", "ff")
    music["leakage"] = "report"
    site.build()
    site.run("takedown", "b", "--yes")
    assert (uids_of(site, "default"), uids_of(site, "cover")) == ("acdeff", "ff")
    assert b'"b"' not in site.exported()["metas_tr.jsonl"]
    assert site.open().batch([6])["tokens"][0, :300, 0].tolist() == track("f", 400)[0][:300, 0].tolist()
    assert "uids: 6 in, 5 kept, 1 dropped" in json.dumps(site.build())


def test_mistakes_in_an_entry_are_refused(site, music):
    def error(*entries):
        music["splits"]["tr"] = list(entries)
        return site.run("build", "-j", 1, code=None).err

    assert "no row has 'qualty'. Did you mean 'quality'?" in error({"bundle": "songs", "where": {"qualty": 1}})
    assert "need numbers" in error({"bundle": "songs", "where": {"language": {"min": 1}}})
    assert "would both be called 'songs_lyrics'" in error("songs", {"bundle": "songs", "task": "lyrics"})
    assert "give a value" in error({"bundle": "songs", "where": {"language": {}}})


def test_an_entry_that_uses_neither_is_recorded_as_it_always_was():
    assert SplitEntry(bundle="songs").model_dump_json() == '{"bundle":"songs","parts":null,"split":null}'


def test_bundles_own_tasks_part_their_copies_only_once_an_entry_names_a_task(site, music):
    site.tokens(parts=0, bundle="covers", task="cover").land(0, {"a": track("a"), "z": track("z")}, "covers")
    music |= {"splits": {"tr": ["songs", "covers"]}, "dedupe": "uid"}
    site.build()
    assert uids_of(site, "cover") == "z"
    music["splits"]["tr"][1] = {"bundle": "covers", "task": "cover"}
    site.build()
    assert served(site)[-2:] == [(uid, "cover", "covers") for uid in "az"]


def test_a_row_that_another_split_takes_is_no_drop(site, music):
    music["splits"] = {
        "tr": [{"bundle": "songs", "where": {"language": {"none": ["ja"]}}}],
        "val": [{"bundle": "songs", "where": {"language": "ja"}}],
    }
    steps = site.build()["datasets"]["music"]["steps"]
    assert site.uids(split="val") == ["c"]
    assert details(site, "a") == details(site, "c") == []
    assert "where of entries" not in [step["name"] for step in steps]

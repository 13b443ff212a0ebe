"""Score tables: fields that are joined at index time, and that cost no part."""

import io
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prep_assets import open_dataset
from prep_assets.release import groups
from prep_assets.store import Store
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.maintenance import clean_build, flip, furnish, holding, result_of, rows_of
from prep_assets_tests.support.recordings import RATE, clip, metas, samples, talks
from prep_assets_tests.support.site import jsonl, track
from prep_assets_tests.support.tts import codes, corpus, npy, put_clip
from prep_assets_tests.test_docs import CHECKOUT, blocks

MOS = "id,mos\nsongs-0-0,4.5\nsongs-0-1,2\nsongs-1-0,3\nghost,5\n"


def parquet(**columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue()


def score(site, data=MOS, name="mos.csv", bundle="songs"):
    site.put(name, data.encode() if isinstance(data, str) else data)
    site.settings["bundles"][bundle].setdefault("scores", []).append(site.path(name))


def values(rows, field="mos"):
    return {rows.meta(row)["id"]: rows.meta(row).get(field) for row in range(len(rows))}


def music(site):
    return site.settings["datasets"]["music"]


@pytest.fixture
def songs(site):
    return site.tokens(parts=2, tracks=2)


def test_scores_are_fields_everywhere_and_what_does_not_match_is_counted(any_site):
    site = any_site.tokens(parts=2, tracks=2).tokens(parts=1, tracks=1, bundle="plain")
    score(site)
    score(site, parquet(id=["songs-0-1", "songs-1-1"], genre=[["<i>jazz"], ["pop", "rock"]]), "genre.parquet")
    built = site.build()["datasets"]["music"]
    assert [(t["ids"], t["unmatched_ids"], t["unscored_uids"]) for t in built["scores"]["songs"]] == [
        (4, 1, 1),
        (2, 0, 2),
    ]
    assert "such as 'ghost'; 1 uids have no score in it, such as 'songs-1-1'" in built["warnings"][0]

    rows = site.open()
    assert values(rows) == {"plain-0-0": None, "songs-0-0": 4.5, "songs-0-1": 2, "songs-1-0": 3, "songs-1-1": None}
    assert set(values(rows.filter(mos=(3, None)))) == {"songs-0-0", "songs-1-0"}
    assert set(values(rows.filter(genre="rock"))) == {"songs-1-1"}
    assert rows.to_arrow()["mos"].to_pylist() == [rows.meta(row).get("mos") for row in range(len(rows))]
    assert [each["value"] for each in site.explain("songs-0-1")["scores"]] == [2, ["<i>jazz"]]
    assert "4.5" in site.run("explain", "music", "songs-0-0").out
    site.run("report", "music")
    card = (site.store / "datasets/music/reports/000001.html").read().decode()
    assert all(text in card for text in ("By mos, a score", "By genre, a score", "1 uids have no score"))
    assert "<i>jazz" not in card

    music(site).update(where={"mos": {"min": 3}})
    site.build()
    assert set(site.uids()) == {"songs-0-0", "songs-1-0"}
    assert site.explain("songs-0-1")["drops"][0]["detail"] == "mos is 2; wanted at least 3"
    entries = {"tr": {"bundle": "songs", "where": {"mos": {"max": 2}}}}
    site.settings["datasets"]["music"] = {"splits": entries}
    site.build()
    assert set(site.uids()) == {"songs-0-1"}


def test_adding_changing_and_filtering_build_no_part_and_export_no_array(songs):
    def arrays():
        exported = [file for file in (songs.folder / "out").rglob("*") if file.suffix == ".bin"]
        shards = list((songs.folder / "store/bundles/songs/shards").iterdir())
        assert exported
        return {file.name: (file.stat().st_ino, file.stat().st_mtime_ns) for file in (*exported, *shards)}

    def publishes():
        built = songs.build()
        assert (built["built"], arrays()) == (0, before)
        return built["datasets"]["music"]["published"]

    songs.build()
    before = arrays()
    score(songs)
    assert "mos.csv has to be read" in songs.run("plan").out
    assert publishes()
    songs.put("mos.csv", MOS.replace("4.5", "4").encode())
    plan = songs.run("plan", "--json").json
    assert (plan["build"], plan["index"], plan["scores"][0]["change"]) == (0, ["music"], "has changed")
    assert publishes()
    music(songs)["where"] = {"mos": {"min": 1, "missing": "keep"}}
    assert publishes()
    os.utime(songs.folder / "mos.csv", (1, 1))
    assert not publishes()
    assert songs.run("plan", "--json").json["index"] == []


def test_a_release_keeps_its_scores_through_a_change_a_rollback_gc_and_a_pull(songs, tmp_path):
    score(songs)
    songs.build()
    songs.put("mos.csv", MOS.replace("4.5", "1").encode())
    songs.build()
    assert [values(songs.open(release=number))["songs-0-0"] for number in (1, 2)] == [4.5, 1]
    changed = songs.run("diff", "music", 1, 2, "--json").json["changed"]
    assert changed == [{"bundle": "songs", "uid": "songs-0-0", "what": ["scores"]}]

    songs.run("rollback", "music", 1)
    os.utime(songs.folder / "mos.csv", (1, 1))
    assert not songs.build()["datasets"]["music"]["published"]
    songs.run("gc", "--keep", 1, "--yes")
    assert len(list((songs.folder / "store/bundles/songs/scores").glob("*.parquet"))) == 1
    songs.run("pull", "music", tmp_path / "copy")
    assert values(open_dataset(tmp_path / "copy", "music"))["songs-0-0"] == 4.5

    songs.run("rollback", "music", "--end")
    songs.put("mos.csv", MOS.replace("4.5", "2.5").encode())
    songs.build()
    assert values(songs.open())["songs-0-0"] == 2.5
    del songs.settings["bundles"]["songs"]["scores"]
    songs.build()
    songs.run("gc", "--keep", 1, "--yes")
    assert not holding(songs, [b"mos\\", b'"mos":'])


def test_a_refresh_costs_the_change_and_gives_what_a_clean_build_does(songs, monkeypatch, tmp_path):
    monkeypatch.setattr(groups, "GROUP_ROWS", 1)
    score(songs, MOS + "late,1\n")
    songs.build()
    loaded, load_rows = [], groups.load_rows
    monkeypatch.setattr(groups, "load_rows", lambda *given: loaded.append(given[1][0].part) or load_rows(*given))
    songs.land(2, {"late": track("late")})
    with monkeypatch.context() as patch:
        patch.delattr("prep_assets.release.score_tables.RecordReader")  # The table cannot be parsed again.
        songs.build()
    assert (set(loaded), values(songs.open())["late"]) == ({"2"}, 1)
    loaded.clear()
    songs.put("mos.csv", (MOS.replace("4.5", "1") + "late,1\n").encode())
    songs.build()
    assert set(loaded) == {"0"}
    (tmp_path / "mos.csv").write_bytes((songs.folder / "mos.csv").read_bytes())
    songs.settings["bundles"]["songs"]["scores"] = "../mos.csv"
    songs.build()
    assert result_of(songs) == result_of(clean_build(songs, tmp_path / "clean"))


@pytest.mark.parametrize("kind", ["speakers", "text"])
def test_kinds_that_arrange_their_rows_take_scores_and_a_purge_removes_them(site, kind, tmp_path_factory):
    subject = furnish(site, kind, tmp_path_factory.getbasetemp())
    site.build()
    uids = {uid for _, uid, *_ in rows_of(site)}
    notes = {uid: "zebra-secret" if uid == subject.uid else "plain" for uid in uids}
    for bundle in site.settings["bundles"]:
        score(site, jsonl({"id": uid, "note": note} for uid, note in notes.items()), "notes.jsonl", bundle)
    corpora = {file: file.stat().st_ino for file in (site.folder / "out").glob("*.zst")}
    assert site.build()["built"] == 0
    assert all(file.stat().st_ino == inode for file, inode in corpora.items())
    assert bool(corpora) == (kind == "text")
    assert {uid: meta["note"] for _, uid, meta, _ in rows_of(site)} == notes
    assert holding(site, [b"zebra-secret"])
    assert "notes.jsonl" in str(site.run("takedown", subject.name, "--purge", "--yes", "--json").json["cannot_reach"])
    assert not holding(site, [b"zebra-secret"])
    assert {meta["note"] for _, _, meta, _ in rows_of(site)} == {"plain"}
    site.build("--force")
    assert not holding(site, [b"zebra-secret"])


def test_a_discovered_bundle_of_another_kind_has_its_own_table(site):
    site.put("scored_signals.py", blocks(CHECKOUT / "docs/tasks/extend.md", "python")[-1][1].encode())
    site.put("data/ramps/ramp.npy", npy(range(100)))
    site.put("ramps.csv", b"id,mos\nramp.npy,4\n")
    site.settings["discover"] = {"kind": "scored_signals:Signals", "path": "data/*", "scores": "{name}.csv"}
    site.settings["datasets"]["music"] = {"bundles": "*", "where": {"mos": {"min": 3}}}
    site.build()
    assert values(site.open()) == {"ramp.npy": 4}


def test_damage_to_the_copy_is_found_and_never_read(songs):
    score(songs)
    songs.build()
    (path,) = Store(songs.store).paths_in("bundles/songs/scores")
    flip(songs.store / path)
    assert path in str(songs.run("verify", "--deep", "--json", code=1).json)
    for joined in (songs.folder / "store/datasets/music/index").glob("*.scores.parquet"):
        flip(songs.store / "datasets/music/index" / joined.name)
    music(songs)["where"] = {"mos": {"min": 0}}
    songs.build()
    flip(songs.store / path)
    songs.land(2, {"ghost": track("ghost")})
    songs.build()
    assert values(songs.open())["ghost"] == 5
    flip(songs.store / path)
    songs.run("verify", "--deep", "--repair")
    songs.run("verify", "--deep")


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("a.csv", "Scores\n\nID;MOS\r\n007;3,125\r\n8;0,5\r\n", [3.125, 0.5]),
        ("a.csv", "id,MOS\n007,NA\n8,2\n8,2\n", [None, 2]),
        ("a.csv", "id,MOS,x\n007,NaN,1\n8,,1\n", [None, None]),
        ("a.jsonl", '{"id": "007", "MOS": NaN}\n{"Id": 8, "mos": 1}\n', [None, 1]),
        ("a.parquet", parquet(id=["007", "8"], MOS=[float("nan"), 1.5]), [None, 1.5]),
    ],
)
def test_tables_as_people_save_them(site, name, data, expected):
    site.tokens(parts=0).land(0, {uid: track(uid) for uid in ("007", "8")})
    score(site, data, name)
    site.build()
    assert list(values(site.open(), "MOS").values()) == expected


def test_a_stretch_takes_the_score_of_its_file_unless_it_has_its_own(site):
    site.tokens(parts=0).land(0, {uid: track(uid) for uid in ("a#t=0,1", "a#t=1,2")})
    score(site, 'id,mos\na,1\n"a#t=1,2",2\n')
    assert site.build()["datasets"]["music"]["warnings"] == []
    assert values(site.open()) == {"a#t=0,1": 1, "a#t=1,2": 2}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (["id,mos\n007,1\n007,2\n"], "such as '007' on line 2 and line 3"),
        (["id,mos\n007,4\n", "id,MOS\n007,4\n"], "0.csv and 1.csv both have 'MOS'"),
        (["id,mos,Duration\n007,4,1\n"], "0.csv has the column 'Duration', and rows have a field"),
        (["id,mos,n_tokens\n007,4,1\n"], "0.csv has the column 'n_tokens', and rows have a field"),
        (["id,mos,quality\n007,4,good\n"], "'quality' is no number in 0.csv"),
        (["id,mos\n7,4\n"], "differ only in leading zeros"),
        (["id,mos\n007,4\nx,4 stars\n"], "'mos' is no number in 0.csv, line 3"),
        (["id,mos\n007,4,5\n"], "0.csv, line 2 has more cells"),
        (["id,mos\n,4\n"], "0.csv, line 2 has no usable `id`"),
        (["title,mos\n007,4\n"], "no header with the column"),
        (["id,offset,mos\n007,soon,4\n"], "0.csv, line 2 names no stretch"),
        (["id,moss\n007,4\n"], "Did you mean 'moss'"),
        (["id,mos\n"], "0.csv has no scores"),
        ([None], "0.csv is missing. Put it there"),
    ],
)
def test_a_table_that_cannot_be_trusted_publishes_nothing(site, tables, message):
    site.tokens(parts=0).land(0, {"007": track("007")})
    for number, data in enumerate(tables):
        score(site, data or "", f"{number}.csv")
    if tables == [None]:
        (site.folder / "0.csv").unlink()
    music(site)["where"] = {"mos": {"min": 3}}
    is_setting = not any(word in message for word in ("line 2", "header", "missing", "no scores"))
    assert message in " ".join(site.run("build", "-j", 1, code=2 if is_setting else 1).err.split())
    assert not Store(site.store).release_numbers("music")


def test_an_id_that_a_build_dropped_is_matched_even_in_a_part_with_no_rows(site):
    site.tokens(parts=1, tracks=1).land(1, {"half": (track("half")[0], None)})
    music(site)["max_invalid_fraction"] = 1
    score(site, "id,mos\nsongs-0-0,1\nhalf,2\n")
    (table,) = site.build()["datasets"]["music"]["scores"]["songs"]
    assert (table["unmatched_ids"], table["unscored_uids"], site.uids()) == (0, 0, ["songs-0-0"])


def test_a_score_may_be_called_quality_unless_the_bundle_has_its_own(site):
    site.tokens(parts=1, tracks=2).tokens(parts=1, tracks=1, bundle="rated")
    site.describe({"rated-0-0": {"audio_quality": 0.7}}, "rated")
    score(site, "id,quality\nsongs-0-0,0.9\nsongs-0-1,0.1\n")
    site.build()
    rows = site.open()
    assert set(values(rows.filter(quality=(0.5, None)))) == {"rated-0-0", "songs-0-0"}
    table = rows.to_arrow().to_pydict()
    assert set(zip(table["uid"], table["quality"], strict=True)) == {
        ("rated-0-0", 0.7),
        ("songs-0-0", 0.9),
        ("songs-0-1", 0.1),
    }
    music(site)["where"] = {"quality": {"min": 0.5}}
    site.build()
    assert set(site.uids()) == {"rated-0-0", "songs-0-0"}
    site.describe({"songs-0-1": {"audio_quality": 1}})
    assert "rows have a field of that name" in " ".join(site.run("build", "-j", 1, code=2).err.split())


def test_an_id_may_be_a_files_name_and_is_purged_under_it(site):
    talks(site, {f"{name}.wav": 2 for name in "abcd"})
    lines = ["a.wav,zebra-secret", "b,own", "b.wav,other", "d.WAV,loud"]
    score(site, "\n".join(["id,note", *lines]), bundle="talks")
    (table,) = site.build()["datasets"]["music"]["scores"]["talks"]
    assert values(site.open(), "note") == {"a": "zebra-secret", "b": "own", "c": None, "d": "loud"}
    assert (table["unmatched_ids"], table["unscored_uids"]) == (1, 1)
    site.run("takedown", "a", "--purge", "--yes")
    site.build("--force")
    assert not holding(site, [b"zebra-secret"])


def test_a_speech_file_has_its_score_with_or_without_its_extension(site, tmp_path_factory):
    subject = furnish(site, "tts", tmp_path_factory.getbasetemp())
    (bundle,) = site.settings["bundles"]
    score(site, "id,mos\ntrain003,4\n", bundle=bundle)
    site.build()
    assert {uid for _, uid, meta, _ in rows_of(site) if meta.get("mos") == 4} == {subject.uid}


def test_a_purge_names_the_copy_that_another_bundle_has_of_the_table(songs):
    songs.tokens(parts=1, tracks=1, bundle="plain")
    for bundle in ("songs", "plain"):
        score(songs, bundle=bundle)
    songs.build()
    receipt = songs.run("takedown", "songs-0-0", "--bundle", "songs", "--purge", "--yes", "--json").json
    assert "copy of mos.csv for the bundle plain" in str(receipt["cannot_reach"])


def test_without_a_purge_the_next_index_and_gc_remove_a_taken_down_uids_scores(songs):
    score(songs, "id,note\nsongs-0-0,zebra-secret\nsongs-0-1,plain\n")
    songs.build()
    songs.run("takedown", "songs-0-0")
    songs.land(2, {"late": track("late")})
    songs.build()
    songs.run("gc", "--keep", 1, "--yes")
    assert not holding(songs, [b"zebra-secret"])


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("utt_id", "one/café"),
        ("File Name", "one/cafe\u0301.wav"),
        ("audio_filepath", "D:\\corpus\\rec\\one\\café.flac"),
        ("path", "café"),
    ],
)
def test_any_key_column_and_any_name_of_a_recording_will_do(site, key, name):
    talks(site, {"one/café.wav": 2, "two/b.wav": 2, "c.wav": 2})
    score(site, f"{key},mos\n{name},4\n/data/two/c.wav,1\n", bundle="talks")
    site.build()
    assert values(site.open()) == {"one/café": 4, "two/b": None, "c": None}


def test_a_name_that_fits_two_uids_is_an_error_that_lists_them(site):
    talks(site, {"one/a.wav": 2})
    score(site, "id,mos\na,4\n", bundle="talks")
    site.build()
    talks(site, {"two/a.wav": 2}, scores="mos.csv")
    assert "mos.csv, line 2: 'a' may mean one/a, two/a" in site.run("build", "-j", 1, code=1).err


def episode(site, *names):
    lines = [
        {"audio_filepath": f"{name}.wav", "id": f"{name}-{n}", "offset": at, "duration": 2}
        for name in names
        for n, at in enumerate((0.4, 3.2, 6))
    ]
    talks(site, {f"{name}.wav": 9 for name in names}, manifest="m.jsonl", parts=1).put("m.jsonl", jsonl(lines))
    return site


def by_row(site, field="mos"):
    return [meta.get(field) for meta in metas(site)]


def test_a_line_for_a_stretch_scores_one_row_over_the_line_for_its_uid(site):
    lines = [
        {"id": "ep", "mos": 3, "snr": 20},
        {"id": "ep.wav#t=3.21,5.19", "mos": 1.5},
        {"audio_filepath": "ep.wav", "offset": 6, "duration": 2, "mos": 5, "snr": 9},
        {"id": "ep#t=0.4,2", "mos": 0},
    ]
    score(episode(site, "ep"), jsonl(lines), "mos.jsonl", "talks")
    (table,) = site.build()["datasets"]["music"]["scores"]["talks"]
    assert (by_row(site), by_row(site, "snr")) == ([3, 1.5, 5], [20, 20, 9])
    assert (table["ids"], table["unmatched_ids"], table["columns"]) == (4, 1, ["mos", "snr"])
    music(site)["where"] = {"mos": {"min": 2}}
    assert (site.build()["built"], by_row(site)) == (0, [3, 5])

    site.put("mos.jsonl", jsonl([*lines, {"id": "ep#t=3.2,5.2", "mos": 2}]))
    assert "line 5 and mos.jsonl, line 2 give one row different scores" in site.run("build", "-j", 1, code=1).err


def test_a_stretch_of_speech_tokens_is_named_by_its_times_and_its_file_in_any_spelling(site):
    put_clip(corpus(site, ""), "talk", codes("talk", 500))
    records = [{"id": name, "offset": at, "duration": 2} for name, at in (("talk", 0), ("talk.wav", 4), ("talk", 8))]
    site.put("g/train.json", jsonl(records))
    score(site, "id,offset,duration,mos\ntalk.wav,,,1\ntalk.wav,8.01,2,2\n", bundle="speech")
    site.build()
    assert values(site.open()) == {"talk#t=0,2": 1, "talk.wav#t=4,6": 1, "talk#t=8,10": 2}


def test_a_purge_removes_scores_under_any_name_and_spares_those_of_what_lands_later(site):
    talks(site, {"a.wav": 2, "one/b.wav": 2, "c.wav": 2})
    score(site, "id,note\n/rec/a.wav,zebra-secret\nb,zebra-secret\nlate/a.wav,late\nc,plain\n", bundle="talks")
    site.build()
    site.run("takedown", "a", "one/b", "--purge", "--yes")
    site.build("--force")
    assert not holding(site, [b"zebra-secret"])
    site.put("rec/late/a.wav", clip("late"))
    site.build()
    assert values(site.open(), "note") == {"c": "plain", "late/a": "late"}
    assert not holding(site, [b"zebra-secret"])


def test_a_table_may_give_speakers_to_split_by(site):
    site.tokens(parts=2)
    score(site, jsonl({"id": uid, "Speaker": n // 2} for n, uid in enumerate(site.records["songs"])), "who.jsonl")
    music(site).update(fractions={"tr": 0.5, "val": 0.5}, split_by="speaker")
    site.build()
    train, val = (set(values(site.open(split=split), "speaker").values()) for split in ("tr", "val"))
    assert (train | val, train & val) == (set("0123"), set())


@pytest.mark.parametrize(
    "table", ["id,mos\nleft,1\nright,5\n", "id,offset,duration,channel,mos\ncall,0,2,0,1\ncall.wav,0,2,1,5\n"]
)
def test_stretches_that_differ_only_in_their_channel_are_scored_and_explained_apart(site, table):
    stereo = sound(np.hstack([samples("left", 3), samples("right", 3)]), RATE, "WAV")
    sides = ["left", "right"]
    lines = [{"id": side, "file": "call.wav", "offset": 0, "duration": 2, "channel": n} for n, side in enumerate(sides)]
    talks(site, {"call.wav": stereo}, manifest="m.jsonl", parts=1).put("m.jsonl", jsonl(lines))
    score(site, table, bundle="talks")
    site.build()
    told = [[row["meta"]["mos"] for row in site.explain(name)["rows"]] for name in (*sides, "call#t=0,2")]
    assert told == [[1], [5], [1, 5]]
    music(site)["where"] = {"mos": {"min": 3}}
    site.build()
    assert [(len(told["rows"]), len(told["drops"])) for told in map(site.explain, sides)] == [(0, 1), (1, 0)]


def test_a_tables_speaker_overrides_the_manifests_and_the_bundles(site):
    talks(site, {f"{name}.wav": 2 for name in "abcd"}, manifest="m.jsonl", parts=1, fields={"speaker": "anybody"})
    site.put("m.jsonl", jsonl([{"id": "a", "speaker": "ann"}, {"id": "b", "speaker": "ben"}, {"id": "c"}, {"id": "d"}]))
    score(site, "id,speaker\na,anna\nc,carl\n", bundle="talks")
    site.build()
    expected = ["anna", "ben", "carl", "anybody"]
    assert by_row(site, "speaker") == site.open().to_arrow(meta=False)["speaker"].to_pylist() == expected
    assert len(site.open().filter(spk_id=["anna", "ben"])) == 2


@pytest.mark.parametrize("lines", ["ep,3.2,5.2,1", "ep,3.2,5.2,1\nep,6,8,2"])
def test_a_start_and_an_end_do_not_score_every_stretch(site, lines):
    score(episode(site, "ep"), f"id,start,end,mos\n{lines}\n", bundle="talks")
    assert "`offset` and `duration`" in " ".join(site.run("build", "-j", 1, code=1).err.split())


def test_a_start_and_an_end_are_scores_of_a_recording_in_windows(songs):
    score(songs.tokens(parts=1, tracks=4), "id,start,end\nsongs-0-3,3,5\n")
    songs.build()
    assert values(songs.open(), "end")["songs-0-3"] == 5


def test_two_spellings_of_a_uid_must_have_equal_scores(site):
    score(talks(site, {"a.wav": 2}), "id,mos\nrec/a.wav,1\na.wav,1\n", bundle="talks")
    assert (site.build()["datasets"]["music"]["warnings"], by_row(site)) == ([], [1])
    site.put("mos.csv", b"id,mos\nrec/a.wav,1\na.wav,2\n")
    assert "line 2 and line 3 give 'a' different scores" in " ".join(site.run("build", "-j", 1, code=1).err.split())

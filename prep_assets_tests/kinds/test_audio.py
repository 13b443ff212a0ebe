import json
from collections import Counter

import numpy as np
import pytest

from prep_assets.audio import decode
from prep_assets.backends import Entry, LocalLocation
from prep_assets.codecs.demo import DemoCodec
from prep_assets.config.project import Project
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.encoding import results
from prep_assets_tests.support.recordings import RATE, clip, drop, metas, samples, talks, tar, texts, tokens_of
from prep_assets_tests.support.site import jsonl


def test_rows_are_those_of_a_tokens_bundle_of_the_same_tokens(any_site):
    record = {"text": "la", "lang": "en", "tags": ["pop"], "mood": "calm"}
    files = {"a.wav": 30, "b.wav": 10, "b.json": json.dumps(record), "c.wav": 3}
    site = talks(any_site, files, layout={"row_frames": 300}, keep_fields=["mood"], parts=1, task="default")
    site.settings["datasets"]["music"]["export"] = site.path("out")
    site.build()
    ours, data = metas(site), site.exported()["data_tr.bin"]

    site.land(0, {name[0]: (tokens_of(name, files[name]), None) for name in files if ".wav" in name}, "talks")
    site.describe({"b": record}, "talks")
    layout = {"row_frames": 300, "rate_hz": 25, "streams": [{"name": "semantic", "codebooks": 8, "size": 1000}]}
    site.tokens(0, bundle="talks", layout=layout, random_offset=True, keep_fields=["mood"])
    site.build()
    assert site.exported()["data_tr.bin"] == data
    for mine, theirs in zip(ours, metas(site), strict=True):
        assert list(mine.items())[: len(theirs)] == list(theirs.items())
    assert ours[-1]["end_s"] == 3


def test_measured_fields_serve_filters_and_explain(site):
    loud = sound(np.full((2 * RATE, 1), 32767, "int16"), RATE)
    talks(site, {"fine.wav": 2, "loud.wav": loud}).settings["datasets"]["music"]["where"] = {
        "clipped_share": {"max": 0.1}
    }
    site.build()
    (meta,) = metas(site)
    assert (meta["id"], meta["clipped_share"], meta["source_rate"]) == ("fine", 0, RATE)
    assert site.explain("loud.wav")["sources"][0]["clipped_share"] == 1


def test_bad_files_are_drops_with_reasons(site):
    broken = samples("nan") / 2**15
    broken[RATE] = np.nan
    files = {
        "good.wav": 2,
        "nothing.wav": b"",
        "header.wav": sound(samples("")[:0], RATE),
        "half.wav": clip("half", 4)[:70_000],
        "nan.wav": sound(broken, RATE, subtype="FLOAT"),
        "page.mp3": "<html>Not found</html>",
        "brief.wav": 0.5,
        "latin.wav": 2,
        "latin.txt": b"caf\xe9",
        "list.wav": 2,
        "list.json": "[]",
        "torn.wav": 2,
        "torn.json": "{",
    }
    talks(site, files).build()
    assert site.uids() == ["good"]
    for uid, start in {
        "nothing": "empty",
        "header": "empty",
        "half": "cut_off",
        "nan": "not_finite",
        "page": "unreadable",
        "latin": "unreadable: latin.txt, line 1 is not UTF-8",
        "list": "unreadable: list.json is not one JSON object",
        "torn": "unreadable: torn.json is not JSON",
    }.items():
        assert drop(site, uid).startswith(start)
    assert {each["reason"] for each in site.explain("brief")["drops"]} == {"too_short"}
    site.settings["datasets"]["music"]["max_invalid_fraction"] = 0.5
    assert "6 of 10 uids are invalid" in site.run("build", "-j", 1, code=1).err


def test_real_files(site, real_data):
    talks(site, {}).upload(real_data / "audio", "rec")
    site.build()
    assert drop(site, "test1_empty").startswith("empty")
    assert len(site.uids()) == 5


def test_of_files_with_one_uid_the_lossless_or_the_named_one_is_used(site):
    talks(site, {"a.flac": clip("a.flac", 2, "FLAC"), "a.ogg": clip("a.ogg", 3, "OGG")}).build()
    assert (drop(site, "a"), metas(site)[0]["end_s"]) == ("duplicate: a.ogg has the uid of a.flac, which was used", 2)
    talks(site, {"metadata.csv": "file_name,text\na.ogg,three\n"}).build()
    assert (drop(site, "a"), metas(site)[0]["end_s"]) == ("duplicate: a.flac has the uid of a.ogg, which was used", 3)


def test_a_takedown_takes_every_stretch_and_nothing_is_encoded_for_it(site, monkeypatch):
    records = [{"path": "long.wav", "offset": n, "duration": 1.5} for n in (0, 2)] + [{"path": "song.mp3.wav"}]
    files = {"long.wav": 4, "song.mp3.wav": 2, "kept.wav": 2, "data.jsonl": jsonl([*records, {"path": "kept.wav"}])}
    talks(site, files).build()
    assert len(site.explain("song.mp3")["rows"]) == 1
    site.run("takedown", "long.wav", "song.mp3", "--yes")
    assert site.uids() == ["kept"]

    lengths, encode = [], DemoCodec.encode
    monkeypatch.setattr(DemoCodec, "encode", lambda self, signal: lengths.append(len(signal)) or encode(self, signal))
    talks(site, {"long.wav": 5, "kept.wav": 1.2}).build()
    assert site.uids() == ["kept"]
    assert 0 < sum(lengths) <= 2 * RATE


def test_the_stretches_of_a_file_share_a_split(site):
    records = [{"path": f"{name}.wav", "offset": n, "duration": 1} for name in "abcdefgh" for n in range(3)]
    talks(site, {f"{name}.wav": 3 for name in "abcdefgh"} | {"data.jsonl": jsonl(records)})
    site.settings["datasets"]["music"]["fractions"] = {"tr": 0.5, "val": 0.5}
    site.build()
    assert {count for split in ("tr", "val") for count in Counter(site.uids(split=split)).values()} == {3}


def test_a_rename_may_empty_a_part_and_a_lost_tar_blocks(site):
    talks(site, {"a.wav": 2, "t.tar": tar({"x.wav": clip("x"), "y.wav": clip("y")})}, parts=64).build()
    (site.folder / "rec/a.wav").rename(site.folder / "rec/b.wav")
    site.build()
    assert texts(site) == [("b", None), ("t/x", None), ("t/y", None)]
    (site.folder / "rec/t.tar").unlink()
    assert "vanished" in site.run("build", "-j", 1, code=1).err


@pytest.mark.parametrize("pattern", ["{0}.wav", "speaker{1}/{0}.flac"])
def test_parts_are_even_and_stable_and_come_from_a_listing(site, monkeypatch, pattern):
    talks(site, {}, parts=64).save()

    def parts(count):
        entries = [Entry(pattern.format(n, n // 10), 1, "1", 0) for n in range(count)]
        monkeypatch.setattr(LocalLocation, "files", lambda *_, **__: entries)
        survey = Project.load(site.folder).bundle("talks").survey()
        return {name: part.key for part in survey.parts for name in part.inputs}

    few, many = parts(500), parts(10_000)
    assert few.items() <= many.items()
    sizes = Counter(many.values())
    assert len(sizes) == 64
    assert max(sizes.values()) < 2 * min(sizes.values())


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"notes.txt": "x"}, {}, "has no audio file and no tar"),
        ({"a.wav": 2}, {"manifest": "absent.jsonl"}, "absent.jsonl does not exist"),
        ({"a.wav": 2}, {"layout": {"row_frames": 10}}, "under 1 s at the 25 Hz"),
        ({"t.tar": b"", "t.tgz": b""}, {}, "give the same uids"),
        ({"a.wav": 2, "manifest.json": '{"sha": 1}'}, {}, "has no usable record"),
        ({"a.wav": 2, "metadata.csv": "a|what he asked her|Was sie sagte.\n"}, {}, "id|speaker|text"),
    ],
)
def test_what_cannot_be_built_is_refused_by_name(site, files, options, message):
    result = talks(site, files, **options).run("build", "-j", 1, code=None)
    assert result.code
    assert message in " ".join(result.err.split())


def test_a_large_loss_of_files_blocks_and_costs_no_encoding_when_they_return(site):
    talks(site, dict.fromkeys(names := [f"{uid}.wav" for uid in "abcde"], 1)).build()
    for name in names:
        (site.folder / "rec" / name).rename(site.folder / f"rec/new-{name}")
    assert "vanished" not in site.run("build", "-j", 1).err
    for name in names[:3]:
        (site.folder / f"rec/new-{name}").rename(site.folder / name)
    assert "talks: 3 of the 5 uids" in site.run("build", "-j", 1, code=1).err
    site.run("gc", "--yes")
    for name in names[:2]:
        (site.folder / name).rename(site.folder / "rec" / name)
    result = site.run("build", "-j", 1, "--json")
    assert "talks: 1 of the 5 uids" in result.err
    assert result.json["encoded"] == 0
    for name in names[:2]:
        (site.folder / "rec" / name).unlink()
    site.build("--allow-removed")
    assert len(texts(site)) == 2


def test_what_was_taken_down_or_is_no_longer_asked_for_is_no_loss(site):
    talks(site, {f"{uid}.wav": 1 for uid in "abcdefgh"}).build()
    site.run("takedown", "a", "b", "-j", 1)
    talks(site, {"i.wav": 1}).build()
    for uid in "ab":
        (site.folder / f"rec/{uid}.wav").unlink()
    assert "vanished" not in site.run("build", "-j", 1).err
    site.settings["datasets"]["music"] = {"splits": {"tr": [{"bundle": "talks", "parts": "0"}]}}
    assert "vanished" not in site.run("build", "-j", 1).err
    assert len(texts(site)) < 7


def test_the_projects_own_files_among_the_recordings_are_passed_over(site):
    talks(site, {"a.wav": 1}, path=".").settings["datasets"]["music"]["export"] = "rec/out"
    site.build()
    site.run("export", "music", site.folder / "copy")
    for folder in ("store", "rec/out", "copy"):
        (site.folder / folder / "b.wav").write_bytes(clip("b"))
    for name in ("codecs.lock", "dagster.yaml", "workspace.yaml"):
        site.put(name, b"{}")
    site.put("store-front.wav", clip("c"))
    assert "not read" not in site.run("build", "-j", 1).err
    assert texts(site) == [("rec/a", None), ("store-front", None)]


def test_a_store_below_the_recordings_is_not_listed(any_site):
    site = talks(any_site, {"a.wav": 1}, path=any_site.path("rec").removesuffix("rec") or ".")
    site.build()
    (site.store / "b.wav").write(clip("b"))
    assert "not read" not in site.run("build", "-j", 1).err
    assert texts(site) == [("rec/a", None)]


@pytest.mark.parametrize(("step", "encoded"), [("Encode", 1), ("Measure", 0)])
def test_a_new_version_of_a_step_builds_the_part_and_runs_that_step_alone(site, monkeypatch, step, encoded):
    talks(site, {"a.wav": 1}).build()
    monkeypatch.setattr(f"prep_assets.annotate.builtin.{step}.version", 2)
    report = site.build()
    assert (report["built"], report["encoded"], len(results(site))) == (1, encoded, 3)


def test_a_table_of_the_folder_next_door_gives_no_text_to_files_of_the_same_names(site):
    files = {"train/1.wav": 1, "test/1.wav": 1, "metadata.csv": "file_name,text\ntrain/1.wav,One\n"}
    talks(site, files, path=site.path("rec/test"), manifest=site.path("rec/metadata.csv"))
    assert "no usable record" in site.run("build", "-j", 1, code=1).err


def test_force_tries_again_what_did_not_decode(site, monkeypatch):
    def old_decoder(file, location):
        raise decode.UnreadableError("its format is unknown")

    talks(site, {"good.wav": 2}).build()
    with monkeypatch.context() as patch:
        patch.setattr(decode, "audio_in", old_decoder)
        talks(site, {"novel.wav": 2}).build()
    assert drop(site, "novel").startswith("unreadable")
    assert (site.build("--force")["encoded"], set(site.uids())) == (1, {"good", "novel"})
    site.run("verify", "--deep")

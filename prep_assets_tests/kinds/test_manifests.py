"""Manifests and overlays mean the same, whatever their format and however their keys and values are spelled."""

import gzip
import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prep_assets_tests.support.audio import noise, sound
from prep_assets_tests.support.maintenance import holding
from prep_assets_tests.support.site import jsonl, track
from prep_assets_tests.support.tts import corpus


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def songs(site, uids, data, name="m.jsonl", **options):
    site.tokens(parts=0, manifest=name, **options).land(0, {uid: track(uid) for uid in uids})
    site.put(name, data)
    return site


def described(site, **fields):
    """A song for each value of one field, with the uids "0", "1" and so on."""
    [(key, values)] = fields.items()
    records = [{"id": str(number), "text": "la", key: value} for number, value in enumerate(values)]
    return songs(site, [record["id"] for record in records], jsonl(records))


def metas(rows, *keys):
    return [tuple(rows.meta(row).get(key) for key in keys) for row in range(len(rows))]


def numbers(rows):
    return [int(uid) for (uid,) in metas(rows, "id")]


CSV = b'id,text,lang,audio_quality,views\n007,"la, la\nla",en,0.5,12\n7,1999,,,\n'
FIRST = {"text": "la, la\nla", "lang": "en", "audio_quality": 0.5, "views": 12}
RECORDS = [{"id": "007", **FIRST}, {"id": 7, "text": "1999"}]
SHOUTED = [{key.upper(): value for key, value in record.items()} for record in RECORDS]
FORMS = {
    "m.csv": CSV,
    "m.tsv.gz": gzip.compress(re.sub(b",(?! )", b"\t", CSV)),
    "headings.csv": b"ID,Text,Language,Audio Quality,Views\n" + CSV.partition(b"\n")[2],
    "shouted.jsonl": jsonl(SHOUTED),
    "lines.json": jsonl(RECORDS),
    "array.json": json.dumps(SHOUTED).encode(),
    "m.parquet": parquet(
        ID=[b"007", b"7"],
        seen=pa.array([1, 2], pa.timestamp("ns")),
        **{key: [value, RECORDS[1].get(key)] for key, value in FIRST.items()},
    ),
}
KEYED = {"007": {key.title(): value for key, value in FIRST.items()}, "7": {"text": "1999"}}
OVERLAYS = {"keyed.json": json.dumps(KEYED).encode(), "keyed.jsonl": jsonl({uid: KEYED[uid]} for uid in KEYED)}
KEYS = ("id", "dataset", "text", "text_lang", "audio_quality", "views")
EXPECTED = [("007", "songs_lyrics", *FIRST.values()), ("7", "songs_lyrics_foreign", "1999", None, None, None)]


@pytest.mark.parametrize("name", FORMS)
def test_a_manifest_in_any_form(site, name):
    songs(site, ["007", "7", "unlisted"], FORMS[name], name, keep_fields=["views"]).build()
    assert metas(site.open(), *KEYS) == EXPECTED


@pytest.mark.parametrize("name", [*FORMS, *OVERLAYS])
def test_an_overlay_in_any_form(site, name):
    manifest = jsonl([{"id": "007", "text": "old", "lang": "de"}, {"id": "7"}])
    songs(site, ["007", "7"], manifest, overlays=[name], keep_fields=["views"]).put(name, (FORMS | OVERLAYS)[name])
    site.build()
    assert metas(site.open(), *KEYS) == EXPECTED


@pytest.mark.parametrize("option", ["manifest", "overlays"])
@pytest.mark.parametrize(
    ("name", "holds", "message"),
    [
        ("x.jsonl", "m.parquet", "is a Parquet file"),
        ("x.parquet", "lines.json", "is not a Parquet file"),
        ("x.csv", "lines.json", "has no header"),
        ("x.jsonl", "m.csv", "a file named .csv"),
    ],
)
def test_a_file_is_what_its_name_says(site, option, name, holds, message):
    songs(site, ["7"], jsonl(RECORDS)).put(name, FORMS[holds])
    site.settings["bundles"]["songs"][option] = name if option == "manifest" else [name]
    error = " ".join(site.run("build", "-j", 1, code=1).err.split())
    assert name in error and message in error


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("m.csv", "id,text\na,é\n".encode() + b"b,\xe9\n"),
        ("m.jsonl", '\n{"id": "a", "text": "é"}\n'.encode() + b'{"id": "b", "text": "\xe9"}\n'),
    ],
    ids=["csv", "jsonl"],
)
def test_one_bad_byte_costs_its_line(site, name, data):
    assert f"{name}, line 3 is not UTF-8" in songs(site, "ab", data, name).run("build", "-j", 1).err
    assert metas(site.open(), "id", "text") == [("a", "é")]


def test_one_bad_byte_costs_its_song(site):
    tracks = ("mix", "vocals", "accompaniment")
    for name in (f"audio/{song}/{each}.wav" for song in ("café", "b") for each in tracks):
        site.put(name, sound(noise(name, 16000, 2), 8000))
    lines = [",".join(f"{song}/{each}.wav" for each in tracks) + ",x" for song in ("café", "b")]
    site.put("train.csv", "\n".join(["mix_path,vocals_path,accompaniment_path,note", *lines]).encode() + b"\xff")
    small = {"sample_rate": 8000, "frame_length": 512, "frame_step": 128, "T": 24, "F": 64, "chunk_duration": 1}
    site.settings["bundles"]["songs"] = {"kind": "stems", "path": "audio", "train_csv": "train.csv", **small}
    site.settings["datasets"]["music"] = {"bundles": ["songs"], "max_invalid_fraction": 1}
    assert "train.csv, line 3 is not UTF-8" in site.run("build", "-j", 1).err
    assert set(site.uids()) == {"café"}


def test_two_spellings_of_a_key_are_never_chosen_between_in_silence(site):
    records = [{"id": "a", "Text": "other", "text": "la"}, {"id": "b", "Text": "do", "TEXT": "re"}]
    warnings = " ".join(songs(site, "ab", jsonl(records)).run("build", "-j", 1).err.split())
    assert "line 1 has different values for 'text' and 'Text'; 'text' wins" in warnings
    assert warnings.count("skipped") == 1
    assert "line 2 has different values for 'Text' and 'TEXT'" in warnings
    assert metas(site.open(), "id", "text") == [("a", "la")]


def test_nested_keys_in_another_letter_case(site):
    record = {"id": "a", "Text_Segments": [{"Start_S": 1, "END_S": 3, "Text": "la"}], "audio_quality": {"Score": 0.5}}
    songs(site, "a", jsonl([record])).settings["datasets"]["music"]["where"] = {"Audio_Quality.score": {"min": 0.4}}
    site.build()
    assert metas(site.open().filter(quality=(0.4, 0.6)), "start_s", "end_s", "text") == [(1, 3, "la")]


def card(site, title):
    """The rows under each label of a chart."""
    site.run("report", "--out", site.folder / "card.html")
    chart = (site.folder / "card.html").read_text().partition(f"<h3>{title}")[2].partition("</section>")[0]
    return {label: int(rows) for label, rows in re.findall(r"(\S+) +0\.\d+ +(\d+)", re.sub(r"<[^>]*>|\n", " ", chart))}


def test_languages_by_name_and_by_either_code(site):
    described(site, lang=["en", "English", "eng", "en-US", "ger", "deu", "zh-Hans-CN", "zho_Hant", "Elvish"]).build()
    rows = site.open()
    assert numbers(rows.filter(dataset="songs_lyrics")) == numbers(rows.filter(language="ENGLISH")) == [0, 1, 2, 3]
    wanted = {"eng_us": [3], "de": [4, 5], "chi": [6, 7], "zh-Hans": [6], "zh-CN": [6], "elvish": [8], "fr": []}
    assert {language: numbers(rows.filter(language=language)) for language in wanted} == wanted
    assert card(site, "By language") == {"en": 4, "de": 2, "zh": 2, "Elvish": 1}
    site.settings["datasets"]["music"]["where"] = {
        "language": {"none": ["English"]},
        "text_lang": ["German", "zh-Hant"],
    }
    site.build()
    assert metas(site.open(), "text_lang") == [("ger",), ("deu",), ("zho_Hant",)]


def test_tags_in_one_string(site):
    # Earlier releases hold a string of tags as a list of one, like the second here.
    tags = ["ambient, calm", ["Calm;ambient"], ["ambient"], ["rock", "Folk, World"], ["Folk, World"], None]
    described(site, tags=tags).build()
    rows = site.open()
    assert metas(rows, "tags") == [(each,) for each in tags]
    assert list(rows.to_pandas(meta=False)["tags"][0]) == ["ambient", "calm"]
    assert numbers(rows.filter(tags="CALM")) == numbers(rows.filter(tags={"all": "ambient, calm"})) == [0, 1]
    assert numbers(rows.filter(tags=["folk, world", "jazz"])) == [3, 4]
    assert card(site, "By tag").items() >= {"ambient": 3, "calm": 2}.items()
    site.settings["datasets"]["music"]["where"] = {"tags": {"none": ["ambient"]}}
    site.build()
    assert site.uids() == ["3", "4", "5"]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("m.csv", b'File,Text,Language,Tags\na.wav,12,German,"read, calm"\nb.wav,Hi,en,\n'),
        ("m.json", b'{"a.wav": {"TEXT": "12", "Lang": "ger", "Tags": "read|calm"}, "b.wav": {"text": "Hi"}}'),
    ],
    ids=["csv", "json"],
)
def test_a_speech_manifest_is_read_by_the_same_rules(site, name, data):
    corpus(site, "ab", metapath=[name]).put(f"g/{name}", data)
    site.build()
    assert metas(site.open().filter(language="de", tags="calm"), "id", "text") == [("a.wav", "12")]


def test_a_purge_removes_the_stores_copy_of_a_table_and_an_overlay(site):
    songs(site, "ab", b"ID,Text\na,secret words\nb,la\n", "m.csv", overlays=["o.jsonl"])
    site.put("o.jsonl", jsonl([{"id": "a", "Artist": "secret name"}]))
    site.build()
    assert holding(site, [b"secret words"]) and holding(site, [b"secret name"])
    site.run("takedown", "a", "--purge", "--yes", "-j", 1)
    site.build()
    assert (holding(site, [b"secret"]), site.uids()) == ([], ["b"])


def test_records_that_match_no_uid_are_counted(site):
    site.tokens(parts=1, tracks=2)
    assert "match no part" not in site.run("build", "-j", 1).out
    site.describe({"SONGS-0-0": {}})
    assert "1 records in manifest match no part.\nA record names its uid" in site.run("build", "-j", 1).out

"""Parquet and WebDataset exports say of each row what its release says, scores included."""

import json

import pytest

from prep_assets_tests.export.test_formats import FORMATS, data_files, export, samples_of, table_of
from prep_assets_tests.support.maintenance import furnish, holding
from prep_assets_tests.support.site import jsonl

COLUMNS = ("uid", "segment", "dataset", "duration_s", "lang", "tags", "quality")
SCORES = [
    {"id": "songs-0-0", "mos": 4.5, "quality": 0.1, "speaker": "anna", "genre": ["folk", "é"]},
    {"id": "songs-1-1", "mos": 2.5, "quality": 3, "speaker": "bert"},
]


def score(site, lines, bundle="songs"):
    site.put(f"{bundle}-scores.jsonl", jsonl(lines))
    site.settings["bundles"][bundle]["scores"] = [site.path(f"{bundle}-scores.jsonl")]


def in_order(records):
    return sorted(json.dumps([each["meta"], *map(each.get, COLUMNS)], sort_keys=True) for each in records)


def parsed(rows):
    return [row | {"meta": json.loads(row["meta"])} for row in rows]


def released(site):
    records = []
    for split in site.open().splits:
        rows = site.open(split=split)
        records += [columns | {"meta": rows.meta(row)} for row, columns in enumerate(rows.to_arrow().to_pylist())]
    return records


@pytest.fixture
def songs(site):
    site.tokens(tracks=2).tokens(parts=1, tracks=1, bundle="plain")
    site.settings["datasets"]["music"] = {"splits": {"tr": ["songs", "plain", {"bundle": "songs", "task": "cover"}]}}
    return site


@pytest.mark.parametrize(
    "kind", ["tokens", pytest.param("audio", marks=pytest.mark.servers), "tts", "speakers", "text"]
)
def test_every_kind_exports_what_its_release_says(site, kind, tmp_path_factory):
    furnish(site, kind, tmp_path_factory.getbasetemp())
    site.build()
    first = released(site)[0]
    line = {"id": first["uid"], "mos": 4.5, "speaker": "anna"}
    score(site, [line | ({"quality": 0.1} if first["quality"] is None else {})], first["bundle"])
    site.build()
    export(site)
    site.run("export", "music", site.root / "tars", "--format", "webdataset")
    expected = released(site)
    assert any(each["meta"].get("speaker") == "anna" and each["quality"] for each in expected)
    assert in_order(parsed(table_of(site.folder / "copy"))) == in_order(expected)
    assert in_order(samples_of(site.folder / "tars")) == in_order(expected)


@pytest.mark.servers
def test_the_libraries_read_scores_beside_tasks_and_unscored_bundles(songs, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    import datasets
    import webdataset

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    score(songs, SCORES)
    songs.build()
    export(songs)
    songs.run("export", "music", songs.root / "tars", "--format", "webdataset")
    rows = datasets.load_dataset(str(songs.folder / "copy"), split="tr", cache_dir=str(tmp_path / "hf"))
    samples = webdataset.WebDataset(list(map(str, (songs.folder / "tars").glob("*.tar"))), shardshuffle=False).decode()
    assert set(rows["quality"]) == {0.1, 3, None}
    assert in_order(parsed(rows)) == in_order(each["json"] for each in samples) == in_order(released(songs))


@FORMATS
def test_a_score_has_only_the_files_of_its_rows_written(songs, format):
    def rewritten():
        before = data_files(songs.root / "copy")
        songs.build()
        export(songs, format)
        return {"-".join(name.split("-")[1:3]) for name, _ in data_files(songs.root / "copy").items() - before.items()}

    assert len(rewritten()) == 4
    score(songs, SCORES)
    assert rewritten() == {"songs-00000", "songs-00001"}
    score(songs, [SCORES[0], SCORES[1] | {"mos": 1.5}])
    assert rewritten() == {"songs-00001"}


@FORMATS
def test_a_purge_by_a_scores_value_removes_only_the_exports_that_hold_it(songs, format):
    score(songs, SCORES)
    songs.settings["datasets"]["other"] = {"bundles": ["plain"]}
    songs.build()
    export(songs, format)
    songs.run("export", "other", songs.root / "kept", "--format", format)
    assert any("/copy/" in file for file in holding(songs, [b"anna"]))
    songs.run("takedown", "--where", "speaker=anna", "--purge", "--yes", "-j", 1)
    assert not data_files(songs.root / "copy")
    assert data_files(songs.root / "kept")

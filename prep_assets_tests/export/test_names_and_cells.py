"""Every split's name can be exported, and no cell is one that a spreadsheet would run."""

import csv
import json

import pytest

from prep_assets_tests.kinds import test_speakers, test_stems
from prep_assets_tests.support import tts


def text(site):
    site.put("mono/a.txt", b"One line.\nAnother.\n")
    site.settings["bundles"]["mono"] = {"kind": "text", "path": "mono/*"}


def stems(site, name="a"):
    test_stems.bundle(site, **test_stems.SMALL, **test_stems.listed(site, test_stems.song(site, name)))


KINDS = {
    "tokens": lambda site: site.tokens(parts=1),
    "tts": tts.corpus,
    "text": text,
    "stems": stems,
    "speakers": lambda site: test_speakers.corpus(site, {"a/v/1.wav": 48_000}),
}


@pytest.mark.parametrize(
    ("kind", "name"), [*((kind, "語" * 255) for kind in KINDS), ("tts", "layout")], ids=lambda x: x[:8]
)
def test_any_name_of_a_split_is_exported(site, kind, name):
    KINDS[kind](site)
    (bundle,) = site.settings["bundles"]
    site.settings["datasets"] = {"music": {"splits": {name: {"bundle": bundle}}, "export": "out"}}
    if kind == "text":  # A lone split is not named in its files.
        site.put("mono/b.txt", b"A third.\n")
        site.settings["datasets"]["music"]["splits"] = {
            split: {"bundle": bundle, "parts": [part]} for split, part in (("train", "a.txt"), (name, "b.txt"))
        }
    assert "no file can be named" in site.run("build", "-j", 1).err
    exported = site.exported()
    renamed = {
        file: about for file, about in json.loads(exported["layout.json"])["files"].items() if "full_name" in about
    }
    assert renamed
    for file, about in renamed.items():
        assert name in about["full_name"]
        assert (file[-4:], len(exported[file])) == (about["full_name"][-4:], about["bytes"])
    site.run("verify", "--deep")


def table(site, name):
    return list(csv.DictReader(site.exported()[name].decode().splitlines()))


def test_speakers_that_look_like_formulas_stay_apart_and_keep_their_labels(site):
    names = ("=1+1", "'=1+1", "@b", "-7", "a")
    test_speakers.corpus(site, {f"{name}/v/1.wav": 48_000 for name in names})
    site.build()
    lines = table(site, "train.csv") + table(site, "dev.csv")
    labelled = {line.split()[0] for line in site.exported()["spk_id2label.txt"].decode().splitlines()}
    assert {line["spk_id"] for line in lines} == labelled == {"'=1+1", "''=1+1", "'@b", "-7", "a"}
    assert not [line for line in lines if line["id"].startswith(tuple("=+-@"))]
    assert all((site.folder / line["wav"]).is_file() for line in lines)


def test_a_path_that_looks_like_a_formula_still_names_its_file(site):
    stems(site, "=song")
    site.build()
    (line,) = table(site, "train.csv")
    assert line["mix_path"].startswith("./=song/")
    assert (site.folder / site.settings["bundles"]["songs"]["path"] / line["mix_path"]).is_file()

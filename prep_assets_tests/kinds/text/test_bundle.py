import json

import pytest
import yaml
from xxhash import xxh3_64_hexdigest

from prep_assets.scaffold.samples.text import write_sample
from prep_assets_tests.support.site import run
from prep_assets_tests.support.text import figures, packed, unpacked

EXAMPLE = {
    "mono/a.zst": ["The cat.", "A dog.", "", "  A dog. ", "Shared."],
    "mono/b.zst": ["Shared.", "A dog.", "a dog."],
    "corpus.zst": ["Shared.", "Other.", "Other."],
}


def land(site, files):
    for name, lines in files.items():
        site.put(name, packed(name, lines))


def bundle(site, files, name="mono", **options):
    land(site, files)
    if "corpus.zst" in files:
        options["parallel_corpus"] = site.path("corpus.zst")
    site.settings["bundles"][name] = {"kind": "text", "path": site.path(f"{name}/*.zst"), **options}
    return site.settings["datasets"].setdefault("text", {"bundles": ["*"], "export": site.path("out")})


def exported(site, stem="mono"):
    files = site.exported()
    return unpacked("mono.zst", files[f"{stem}.zst"]), figures(files[f"{stem}.stats.json"])


def texts(site, split=None):
    rows = site.open("text", split)
    return [rows[row]["text"] for row in range(len(rows))]


def fates(site, typed):
    result = site.explain(typed, "text")
    return len(result["rows"]), [(drop["part"], drop["reason"], drop["detail"]) for drop in result["drops"]]


def numbered(start, stop):
    return [f"Línia {number}." for number in range(start, stop)]


def test_the_worked_example(any_site):
    bundle(any_site, EXAMPLE)
    assert any_site.build()["built"] == 2
    lines, counts = exported(any_site)
    assert (sorted(lines), counts) == (["", "A dog.", "The cat.", "a dog."], [4, 24, 2, 2, 2, 4, 4, 8, 4])
    assert texts(any_site) == lines
    rows, row = any_site.open("text"), lines.index("a dog.")
    assert rows.batch([2, 0])["text"] == [lines[2], lines[0]]
    assert rows.meta(row) == {"id": xxh3_64_hexdigest(b"a dog."), "dataset": "mono", "source": "b.zst", "line": 3}


@pytest.mark.parametrize(("seed", "name"), [(0, "mono.ca.zst"), (7, "mono.ca.gz")])
def test_the_export_is_what_merge_mono_writes(any_site, seed, name):
    files = {"mono/a.zst": numbered(0, 60_000), "mono/b.zst": [f" {line}" for line in numbered(50_000, 70_000)]}
    bundle(any_site, {**files, "corpus.zst": numbered(0, 999)}, max_sentences=40_000, sample_size=9, export_name=name)
    any_site.settings["seed"] = seed
    any_site.build()
    flags = {"datasets_glob": "mono/*.zst", "parallel_corpus": "corpus.zst", "output": f"merged/{name}"}
    flags = {flag: any_site.root / path for flag, path in flags.items()}
    flags |= {"max_sentences": 40_000, "sample_size": 9, "seed": seed}
    run("merge-mono", *(f"--{flag}={value}" for flag, value in flags.items()))
    merged, files = any_site.root / "merged", any_site.exported()
    del files["layout.json"]
    assert {entry.name: (merged / entry.name).read() for entry in merged.files()} == files


def test_every_line_removed_is_explained(site, monkeypatch):
    bundle(site, EXAMPLE)
    site.build()
    repeats = [
        ("a.zst", "duplicate", "line 4 repeats line 2 of a.zst"),
        ("b.zst", "duplicate", "line 2 repeats line 2 of a.zst"),
    ]
    monkeypatch.chdir(site.folder)
    for typed in ("A dog.", " A dog.\t", xxh3_64_hexdigest(b"A dog.").upper(), "mono/a.zst:4"):
        assert fates(site, typed) == (1, repeats)
    assert fates(site, "Shared.")[1][0] == ("a.zst", "parallel_duplicate", "line 5 is in the parallel corpus")
    assert "has no line 6" in site.run("explain", "text", "mono/a.zst:6", code=2).err

    site.settings["bundles"]["mono"]["max_sentences"] = 3
    site.build()
    (left_out,) = {"", "A dog.", "The cat.", "a dog."} - set(texts(site))
    assert fates(site, left_out)[1][-1][1] == "capped"


def test_only_a_new_file_is_read_and_what_spans_files_builds_nothing(site):
    bundle(site, {"mono/b.zst": numbered(0, 50), "corpus.zst": []})
    site.build()
    before = texts(site)
    land(site, {"mono/a.zst": numbered(40, 60)})
    report = site.build()
    assert (report["built"], report["reused"]) == (1, 1)
    assert [line for line in texts(site) if line in before] == before

    land(site, {"corpus.zst": numbered(0, 10)})
    assert (site.build()["built"], sorted(texts(site))) == (0, sorted(numbered(10, 60)))
    site.settings["bundles"]["mono"] |= {"max_sentences": 5, "export_name": "other.zst"}
    site.settings["seed"] = 3
    assert (site.build()["built"], len(exported(site, "other")[0])) == (0, 5)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("b.zst", packed("b.zst", numbered(0, 500))[:-9], "b.zst is cut off"),
        ("b.txt", b"fine\ncaf\xe9\nth\xe9\n", "b.txt, line 2 is not UTF-8"),
        ("b.zip", b"PK", "b.zip is in a format that is not read"),
    ],
    ids=["cut off", "not UTF-8", "zip"],
)
def test_a_bad_file_fails_alone_and_by_name(site, name, data, message):
    bundle(site, {"mono/a.zst": ["One."], "mono/empty.zst": []}, path="mono")
    site.put(f"mono/{name}", data)
    result = site.run("build", "--json", "-j", 1, code=1)
    assert (result.json["built"], result.json["failed"]) == (2, 1)
    assert message in result.err


def test_skipped_lines_are_drops_that_count_as_invalid(site):
    dataset = bundle(site, {"mono/a.zst": b"one\rtwo\ncaf\xe9\none\n", "mono/b.zst": b"\xff\n"}, skip_invalid=True)
    assert "line 3 is not UTF-8" in site.run("build", "-j", 1, code=1).err
    dataset["max_invalid_fraction"] = 0.5
    assert "lone_cr (1)" in site.run("build", "-j", 1).err
    lines, counts = exported(site)
    assert (sorted(lines), counts) == (["one", "two"], [2, 8, 0, 0, 1, 1, 2, 3, 2])


def test_an_empty_bundle_is_named_alone_or_beside_others(site):
    bundle(site, {"mono/a.zst": []})
    assert "The bundle 'mono' holds nothing: part a.zst is empty" in site.run("build", "-j", 1, code=1).err
    bundle(site, {"more/a.zst": ["One."]}, "more")
    assert "mono: none of its 0 uids is in the release" in site.run("build", "-j", 1).err
    assert texts(site) == ["One."]


def test_a_bad_byte_costs_its_line(site):
    bundle(site, {"mono/a.zst": packed("", numbered(0, 30)) + b"caf\xe9\n"})
    assert site.build()["datasets"]["text"]["bundles"]["mono"]["uids"]["dropped"] == {"unreadable": 1}
    assert sorted(texts(site)) == sorted(numbered(0, 30))


def test_an_export_is_what_its_name_says(site):
    bundle(site, {"mono/a.zst": ["One."]}, export_name="mono.zip")
    assert "no .zip file" in site.run("build", code=2).err
    bundle(site, {}, export_name="mono.xz")
    site.build()
    assert unpacked(".xz", site.exported()["mono.xz"]) == ["One."]


def test_keeping_nothing_blocks_the_release(site):
    bundle(site, {"mono/a.zst": ["One."], "corpus.zst": ["One."]})
    assert "parallel_duplicate" in site.run("build", code=1).err


def test_the_parallel_corpus_and_the_export_are_never_parts(site):
    bundle(site, {"mono/a.zst": ["One.", "Two."], "mono/b.zst": ["Two."]}, path="*/*.zst", parallel_corpus="mono/b.zst")
    site.build()
    assert "out/mono.zst is an earlier export" in site.run("build").err
    assert exported(site) == (["One."], [1, 5, 1, 1, 0, 1, 1, 2, 1])


def test_bundles_are_shuffled_together_and_counted_as_one(site):
    bundle(site, {"news/a.zst": numbered(0, 100), "corpus.zst": numbered(0, 10)}, "news")
    dataset = bundle(site, {"web/a.zst": numbered(80, 200), "corpus.zst": numbered(0, 10)}, "web")
    dataset["dedupe"] = "uid"
    site.build()
    lines, counts = exported(site)
    assert sorted(lines) == sorted(numbered(10, 200))
    assert counts == [190, len("".join(lines)) + 190, 10, 10, 20, 30, 190, 220, 190]
    assert {line in numbered(0, 100) for line in lines[:20]} == {True, False}
    sources = json.loads(site.exported()["layout.json"])["files"]["mono.zst"]["sources"]
    assert [(source["bundle"], source["lines"]) for source in sources] == [("news", 90), ("web", 100)]


def test_statistics_are_true_of_each_curated_split(site):
    dataset = bundle(site, {"mono/a.zst": numbered(0, 200) * 2, "mono/b.zst": numbered(200, 250)})
    dataset |= {"fractions": {"train": 0.8, "val": 0.2}, "where": {"source": "a.zst"}, "max_rows": 100}
    site.build()
    for split, stem in (("train", "mono"), ("val", "val.mono")):
        lines, counts = exported(site, stem)
        assert lines == texts(site, split)
        assert set(lines) < set(numbered(0, 200))
        assert counts == [len(lines), len("".join(lines)) + len(lines), 0, 0, 200, 200, 250, 450, 250]
    assert len(texts(site)) == 100


def test_a_takedown_removes_every_copy_and_keeps_it_out(site):
    bundle(site, {"mono/a.zst": ["One.", "A secret.", "Two."], "mono/b.zst": [" A secret. ", "Three."]})
    site.build()
    site.run("takedown", "A secret.", "--purge", "--yes")
    assert sorted(exported(site)[0]) == ["One.", "Three.", "Two."]
    land(site, {"mono/c.zst": ["A secret.", "Four."]})
    site.build()
    assert sorted(texts(site)) == ["Four.", "One.", "Three.", "Two."]
    assert exported(site)[1] == [4, 23, 0, 0, 0, 0, 4, 4, 4]
    assert [reason for _, reason, _ in fates(site, "A secret.")[1]] == ["taken_down"] * 3
    assert not [file.name for file in site.store.files(recursive=True) if b"secret" in (site.store / file.name).read()]


def test_a_takedown_of_more_uids_than_a_file_has_lines_keeps_them_out(site):
    bundle(site, {"mono/a.zst": ["One.", "Secret 1.", "Secret 2.", "Secret 3."]})
    site.build()
    site.run("takedown", "Secret 1.", "Secret 2.", "Secret 3.", "--purge", "--yes", "-j", 1)
    land(site, {"mono/b.zst": ["Secret 2.", "Two."]})
    site.build()
    assert sorted(texts(site)) == ["One.", "Two."]
    assert not [file.name for file in site.store.files(recursive=True) if b"Secret" in (site.store / file.name).read()]


def test_the_sample_builds(site):
    site.settings |= write_sample(site.folder)
    site.build()
    assert len(site.open("mono")) == 1000


def test_init_finds_prose_and_leaves_listings_alone(site, monkeypatch):
    prose = ["A first sentence.", "And then a second one, in 2020.", "Третье предложение."]
    land(site, {"ca/a.zst": prose, "ca/b.zst": prose, "ca/README.md": prose, "deep/ru/news.ru": prose})
    others = {
        "trials/test.txt": ["1 id1/a/1.wav id2/b/1.wav"] * 3,
        "metas/part_0.jsonl.gz": ['{"id": "a", "text": "some words here"}'] * 3,
        "filelists/train.txt": ["a.wav|Some words are spoken here."] * 3,
        "transcripts/all.txt": ["84-121123-0000 GO DO YOU HEAR"] * 3,
        "ids/val.txt": ["abc", "def"],
        "song/lyrics.txt": prose,
        "song/vocals.wav": b"RIFF",
        "docs/guide.md": prose,
        "binary/weights.gz": bytes(range(256)),
    }
    land(site, others)
    monkeypatch.chdir(site.folder)
    run("init")
    bundles = yaml.safe_load(site.config.read_text())["bundles"]
    paths = {name: options["path"] for name, options in bundles.items() if options["kind"] == "text"}
    assert paths == {"ca": "ca/*.zst", "ru": "deep/ru/*.ru"}
    run("build", "ca")
    assert sorted(site.open("ca").batch([0, 1, 2])["text"]) == sorted(prose)

import codecs
import json
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prep_assets.inputs import text as text_input
from prep_assets.kinds.text import lines as lines_module
from prep_assets.kinds.text import outputs as outputs_module
from prep_assets_tests.support.site import jsonl, run
from prep_assets_tests.support.text import figures, packed, plain_merge, unpacked


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, lines in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(packed(name, lines))


def merge(*flags, glob="mono/*", output="out/mono.ca.zst", jobs=1, code=0):
    return run("merge-mono", "--datasets_glob", glob, "--output", output, "-j", jobs, *flags, code=code)


def corpus(name="out/mono.ca.zst"):
    return unpacked(name, Path(name).read_bytes())


def counts():
    return figures(Path("out/mono.ca.stats.json").read_bytes())


def outputs():
    return {file.name: file.read_bytes() for file in Path("out").iterdir()}


def numbered(start, stop):
    return [f"Line {number}." for number in range(start, stop)]


def test_the_worked_example():
    write({"corpus.zst": ["Shared.", "Other.", "Other."], "mono/b.gz": ["Shared.", "A dog.", "a dog."]})
    write({"mono/a.zst": ["The cat.", "A dog.", "", "  A dog. ", "Shared."]})
    told = merge("--parallel_corpus", "corpus.zst")
    assert sorted(corpus()) == ["", "A dog.", "The cat.", "a dog."]
    assert counts() == [4, 24, 2, 2, 2, 4, 4, 8, 4]
    assert ["a.zst", "5", "0", "1", "1", "0", "3"] in map(str.split, told.out.splitlines())

    text = Path("out/mono.ca.stats.json").read_text()
    assert text == json.dumps(json.loads(text), indent=2) + "\n"
    assert [(name, *entry) for name, entry in json.loads(text).items()] == [
        ("final_truncated_monolingual_lines", "description", "value"),
        ("final_truncated_monolingual_codepoints", "description", "value"),
        ("parallel_corpus_lines", "description", "value"),
        ("duplicates_of_parallel_corpus", "description", "value"),
        ("duplicates_of_monolingual_corpus", "description", "value"),
        ("deduplicated_size", "description", "filtered", "kept", "visited"),
        ("deduplicated_monolingual_lines", "description", "value"),
    ]


texts = st.text("aAeé\u0301ий\u0306ﬁ😀 \t\f\x1c\x85\xa0\u2028\u3000\n\n\n\n\r", max_size=30).map(str.encode)


@given(st.lists(texts, min_size=1, max_size=3), texts, st.integers(1, 40))
def test_agrees_with_plain_sets_wherever_blocks_and_piles_end(files, parallel, size):
    shutil.rmtree("mono", ignore_errors=True)
    write({"corpus": parallel, **{f"mono/{number}.txt": data for number, data in enumerate(files)}})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_input, "_BLOCK_BYTES", size)
        patch.setattr(lines_module, "BLOCK_BYTES", size)
        patch.setattr(outputs_module, "PILE_BYTES", size * 4)
        merge("--parallel_corpus", "corpus", "--json")
    kept, expected = plain_merge(files, parallel)
    assert (sorted(corpus()), counts()) == (sorted(kept), expected)


@pytest.mark.parametrize("with_parallel", [False, True])
def test_real_files_agree_with_plain_sets(real_data, with_parallel):
    files = [file.read_bytes() for file in sorted((real_data / "text").iterdir())]
    parallel = b"\n".join(line for data in files for line in data.splitlines()[::7]) * with_parallel
    write({"corpus.gz": parallel})
    merge("--parallel_corpus", "corpus.gz", glob=real_data / "text/*.ru", jobs=2)
    kept, expected = plain_merge(files, parallel)
    assert (sorted(corpus()), counts()) == (sorted(kept), expected)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_cap_draws_evenly_from_every_tenth_and_every_file(seed):
    write({"mono/a.zst": numbered(0, 5_000) * 3, "mono/b.zst": numbered(5_000, 50_000)})
    report = merge("--max_sentences", 10_000, "--seed", seed, "--json").json
    tenths = [int(line[5:-1]) // 5_000 for line in corpus()]
    assert len(set(corpus())) == len(tenths) == 10_000
    assert all(abs(tenths.count(tenth) - 1_000) < 4 * 27 for tenth in range(10))  # 27 is one standard deviation.
    assert all(abs(tenths[:1_000].count(tenth) - 100) < 4 * 9.5 for tenth in range(10))
    assert [source["written"] for source in report["sources"]] == [tenths.count(0), 10_000 - tenths.count(0)]
    assert counts()[-4:] == [10_000, 50_000, 60_000, 50_000]


@pytest.mark.parametrize("cap", [0, -1, 50, 10**30])
def test_without_a_cap_in_reach_every_line_is_written_shuffled(cap):
    write({"mono/a": numbered(0, 50)})
    merge("--max_sentences", cap)
    assert Counter(corpus()) == Counter(numbered(0, 50))
    assert corpus() != numbered(0, 50)


@pytest.mark.parametrize("name", ["mono.zst", "mono.gz", "mono.txt"])
def test_the_bytes_depend_on_the_seed_and_not_on_workers_or_piles(name, monkeypatch):
    write({f"mono/{n}.zst": numbered(n * 10_000, n * 10_000 + 15_000) for n in range(3)})
    merge(output=f"out/{name}")
    first = outputs()
    assert sorted(corpus(f"out/{name}")) == sorted(numbered(0, 35_000))
    monkeypatch.setattr(outputs_module, "PILE_BYTES", 100_000)
    merge("--seed", 347489345, output=f"out/{name}", jobs=2)
    assert outputs() == first
    merge("--seed", 5, output=f"out/{name}")
    assert outputs()[name] != first[name]


@pytest.mark.parametrize("size", [0, 7, 30, 1000])
def test_the_preview_is_the_head_of_the_corpus(size, monkeypatch):
    monkeypatch.setattr(outputs_module, "PILE_BYTES", 200)
    write({"mono/a": numbered(0, 30)})
    merge("--sample_size", size)
    assert outputs()["mono.ca.sample.txt"] == (codecs.BOM_UTF8 + packed("", corpus()[:size]) if size else b"")


def test_keeping_nothing_is_a_success():
    write({"mono/a": ["One."], "mono/empty.zst": [], "corpus": ["One."]})
    assert "empty.zst is empty" in merge("--parallel_corpus", "corpus").err
    assert (corpus(), outputs()["mono.ca.sample.txt"], counts()) == ([], b"", [0, 0, 1, 1, 0, 1, 0, 1, 0])


def test_files_as_people_save_them():
    write({"mono/a": codecs.BOM_UTF8 + b"one\r\ntwo", "mono/b.gzip": b"three\rfour\r\none\n"})
    write({"mono/c": "five\r\ntwo\r\n".encode("utf-16")})
    Path("mono/d.zst").write_bytes(packed("d.zst", b"six\nsev") + packed("d.zst", b"en\n"))
    told = merge("--json")
    assert sorted(corpus()) == ["five", "four", "one", "seven", "six", "three", "two"]
    assert [source["lone_crs"] for source in told.json["sources"]] == [0, 1, 0, 0]
    assert "b.gzip: a lone CR ended 1 of its lines" in told.err


@pytest.mark.parametrize("name", ["mono/b.zst", "mono/b.gz", "corpus.zst"])
@pytest.mark.parametrize("share", [0.5, 0.999])
def test_a_cut_off_file_fails_by_name_and_the_last_output_stays(name, share):
    write({"mono/a.zst": ["One."], "corpus.zst": ["Two."], name: numbered(0, 30_000)})
    merge("--parallel_corpus", "corpus.zst")
    before = outputs()
    os.truncate(name, int(os.path.getsize(name) * share))
    assert f"{name} is cut off" in merge("--parallel_corpus", "corpus.zst", jobs=2, code=1).err
    assert outputs() == before


def test_a_failure_while_writing_leaves_the_last_output_and_no_spill(tmp_path, monkeypatch):
    write({"mono/a": numbered(0, 100)})
    merge()
    before, in_order = outputs(), outputs_module.Shuffle.in_order

    def until_the_disk_fails(self, batches):
        yield next(in_order(self, batches))
        raise OSError(5, "Input/output error")

    (tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spill"))
    monkeypatch.setattr(outputs_module.Shuffle, "in_order", until_the_disk_fails)
    assert "Input/output error" in merge("--seed", 1, code=1).err
    assert (outputs(), os.listdir("spill")) == (before, [])


def test_a_bad_byte_costs_its_line_which_is_named():
    good = numbered(0, 100_000)
    write({"mono/a.zst": packed("", good[:90_000]) + b"caf\xe9\n\xd0\n" + packed("", good[90_000:]) + b"\xe2\x80"})
    write({"mono/b": ["Last."]})
    told = merge("--json")
    assert sorted(corpus()) == sorted([*good, "Last."])
    assert [(source["lines"], source["invalid"]) for source in told.json["sources"]] == [(100_003, 3), (1, 0)]
    assert "skipped 3 of its lines as not UTF-8, first line 90001" in told.err


def test_a_file_in_another_encoding_fails_unless_skipping_is_asked_for():
    write({"mono/a": "One.\nCafé.\nTwo.\nThé.\n".encode("latin-1")})
    assert "a, line 2 is not UTF-8 (2 of its 4 lines" in merge(code=1).err
    merge("--skip_invalid")
    assert sorted(corpus()) == ["One.", "Two."]


@pytest.mark.parametrize("ending", ["xz", "bz2", "gz", "zst"])
def test_every_compression_is_read_and_written_as_named(ending):
    write({"mono/a.txt.xz": ["One.", "Shared."], "mono/b.txt.bz2": ["Two."], f"corpus.{ending}": ["Shared."]})
    merge("--parallel_corpus", f"corpus.{ending}", output=f"out/mono.{ending}")
    assert sorted(corpus(f"out/mono.{ending}")) == ["One.", "Two."]


DOCUMENTS = [{"n": 1, "text": "One.\nTwo."}, {"n": 2, "text": "Three."}]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("web.jsonl.gz", jsonl(DOCUMENTS), "not read as sentences (.jsonl)"),
        ("web.XML.bz2", b"<page>\n", "not read as sentences (.xml)"),
        ("all.tar.xz", b"", "Unpack it"),
        ("1.zst", jsonl(DOCUMENTS), "holds JSON documents"),
        ("web.txt", json.dumps(DOCUMENTS, indent=1).encode(), "holds JSON documents"),
        ("web", b"PAR1\x15\x04", "holds Parquet"),
        ("a.txt", packed(".gz", ["One."]), "holds a .gz file"),
        ("a.txt", "One.\nTwo.\n".encode("utf-16-le"), "UTF-16 without a byte order mark"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_what_is_not_sentences_is_refused(name, data, message):
    write({"mono/good": ["One."], f"other/{name}": data})
    assert message in merge(glob="other/*", code=1).err
    assert message in merge("--parallel_corpus", f"other/{name}", code=1).err


def test_a_stray_line_of_json_is_text_and_a_table_is_warned_of():
    lines = ['{"a": 1}', "[Music]", '"Yes": he said.', "One.", "Two."]
    write({"mono/a": lines, "mono/pairs.tsv": ["One.\tUn."]})
    assert "pairs.tsv is named as a table" in merge().err
    assert sorted(corpus()) == sorted([*lines, "One.\tUn."])


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(lines_module, "MAX_LINE_BYTES", 1 << 20)
    write({"mono/a.zst": b"x" * (3 << 20)})
    assert "a.zst has a line of over 1 MiB" in merge(code=1).err


def test_the_glob_may_match_the_parallel_corpus_and_earlier_outputs():
    write({"out/a.zst": ["One.", "Two."], "out/corpus.zst": ["Two.", "Three."]})
    merge("--parallel_corpus", "./out/corpus.zst", glob="out/*")
    before = outputs()
    told = merge("--parallel_corpus", "./out/corpus.zst", glob="out/*")
    assert (outputs(), counts()) == (before, [1, 5, 2, 1, 0, 1, 1, 2, 1])
    assert "corpus.zst is the parallel corpus" in told.err
    assert "mono.ca.zst is an earlier output" in told.err


@pytest.mark.parametrize(
    ("flags", "settings", "code", "message"),
    [
        ((), {"glob": "mono/*.xyz"}, 1, "No file matches 'mono/*.xyz'"),
        ((), {"glob": "*.zip"}, 1, "all.zip is in a format that is not read"),
        ((), {"output": "mono/a.zst"}, 2, "would replace the input"),
        ((), {"output": "mono"}, 2, "is a folder"),
        ((), {"output": "new/"}, 2, "is a folder"),
        ((), {"output": "mono.zip"}, 2, "no .zip file"),
        ((), {"output": "mono.jsonl.zst"}, 2, "no .jsonl file"),
        ((), {"output": ""}, 2, "--output is empty"),
        (("--parallel_corpus", "absent.zst"), {}, 1, "absent.zst does not exist"),
        (("--parallel_corpus", "corpus"), {"output": "corpus"}, 2, "would replace the parallel corpus"),
        (("--parallel_corpus", "mono/a.zst"), {}, 2, "matches only the parallel corpus"),
        (("--sample_size", -1), {}, 2, "--sample_size"),
    ],
)
def test_a_wrong_call_says_why_and_touches_nothing(flags, settings, code, message):
    def everything():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    write({"mono/a.zst": ["One."], "corpus": ["Two."], "all.zip": b"PK"})
    before = everything()
    assert message in merge(*flags, **settings, code=code).err
    assert everything() == before

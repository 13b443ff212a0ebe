import gzip
import io
import json
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prep_assets.errors import CorruptError
from prep_assets.inputs.formats import read_records
from prep_assets.inputs.json import members
from prep_assets.inputs.text import zstd

RECORDS = [{"id": "a", "text": "one\u2028line\u0085é"}, {"id": "b", "tags": ["x"]}]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def parquet():
    table = pa.table({key: [record.get(key) for record in RECORDS] for key in ("id", "text", "tags")})
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def long_window(data):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return compressor.compress(data) + compressor.flush()


def read(data, name="m.jsonl"):
    complaints = []
    return [value for _, value in read_records(io.BytesIO(data), name, complaints.append)], complaints


SAVED = {
    "clean.jsonl": LINES.encode(),
    "bom.jsonl": LINES.encode("utf-8-sig"),
    "joined.jsonl": b"".join(line.encode("utf-8-sig") + b"\n" for line in LINES.strip().split("\n")),
    "crlf.jsonl": LINES.replace("\n", "\r\n\r\n").encode(),
    "cr.jsonl": LINES.replace("\n", "\r").encode(),
    "unended.jsonl": b"\n  " + LINES.strip().encode(),
    "utf32.jsonl": LINES.encode("utf-32"),
    "long.jsonl.zst": long_window(LINES.encode()),
    "utf16.jsonl": LINES.encode("utf-16"),
    "m.JSONL.GZ": gzip.compress(LINES.encode()),
    "frames.jsonl.zst": zstd.compress(LINES.encode()[:9]) + zstd.compress(LINES.encode()[9:]),
    "array.json": json.dumps(RECORDS, indent=2).encode(),
    "pretty.jsonl": "\n".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
    "m.parquet": parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_records(name):
    assert read(SAVED[name], name) == (RECORDS, [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"id": "cut', "is not valid JSON"),
        (b'{"id": "caf\xe9"}', "is not UTF-8"),
        (b'{"id": "c",}', "is not valid JSON"),
        (b'{"id": "c"},', "is not valid JSON"),
        (b'# {"id": "c"}', "is not valid JSON"),
        (b"```json", "is not valid JSON"),
        (b"[1]", "is not a JSON object"),
        (b'{"a":' + b"[" * 101 + b"]" * 101 + b"}", "deeper than 100"),
        (b"[" * 200_000, "deeper than 100"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_line_costs_only_itself(line, message):
    records, [complaint] = read(LINES.encode() + line + b"\n" + LINES.encode())
    assert records == RECORDS * 2
    assert complaint.startswith("m.jsonl, line 3 ")
    assert message in complaint


@pytest.mark.parametrize("name", ["m.JSONL.GZ", "frames.jsonl.zst", "array.json", "m.parquet"])
def test_a_cut_off_file_fails_by_name(name):
    with pytest.raises(CorruptError, match=name):
        read(SAVED[name][:-3], name)


@pytest.mark.parametrize("start", [b'{"id": "', b'[{"id": "'])
def test_an_endless_record_is_refused(start):
    with pytest.raises(CorruptError, match="limit of 64 MiB"):
        read(zstd.compress(start) + zstd.compress(b"x" * (1 << 20)) * 10_000, "m.jsonl.zst")


@pytest.mark.parametrize("name", ["m.JSONL.GZ", "frames.jsonl.zst"])
def test_a_compressed_file_with_no_bytes_or_stray_ones_fails_by_name(name):
    for data in (b"", SAVED[name] + b"stray bytes"):
        with pytest.raises(CorruptError, match=name):
            read(data, name)


def test_what_python_writes_is_read_alike_from_lines_arrays_and_overlays():
    text = json.dumps({"scores": [float("nan"), float("-inf")], "big": 10**30 + 1, "cut": "NaN \ud83d"})
    expected = {"scores": [None, None], "big": 10**30 + 1, "cut": "NaN \ud83d"}
    assert read(text.encode()) == read(f"[{text}]".encode()) == ([expected], [])
    assert dict(members(io.BytesIO(f'{{"a": {text}}}'.encode()), "o.json")) == {"a": expected}


@pytest.mark.parametrize(
    "end", [b",}", b'"b": {}}', b', // note\n"b": {}}', b', "b":' + b"[" * 102 + b"]" * 102 + b"}"]
)
def test_a_broken_overlay_is_refused_by_line(end):
    with pytest.raises(CorruptError, match=r"o\.json, line 3 is not valid JSON"):
        list(members(io.BytesIO(b'{\n"a": {}\n' + end), "o.json"))


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


@given(st.dictionaries(st.text(), VALUES), st.integers(4, 40), st.sampled_from([None, 1]), st.booleans())
def test_streaming_an_object_equals_parsing_it_wherever_blocks_end(value, block, indent, escaped):
    data = json.dumps(value, indent=indent, ensure_ascii=escaped).encode()
    with mock.patch("prep_assets.inputs.text._BLOCK_BYTES", block):
        assert list(members(io.BytesIO(data), "o.json")) == list(value.items())

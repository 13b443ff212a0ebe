import io
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prep_assets.errors import CorruptError
from prep_assets.inputs.formats import read_records


def saved(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def read(data, name="m.parquet"):
    complaints = []
    return [value for _, value in read_records(io.BytesIO(data), name, complaints.append)], complaints


NANOSECONDS = pa.timestamp("ns")
COLUMNS = [
    (NANOSECONDS, 1, "1970-01-01T00:00:00.000000001"),
    (pa.timestamp("ms"), -500, "1969-12-31T23:59:59.500000"),
    (pa.timestamp("us", "Asia/Tokyo"), 0, "1970-01-01T00:00:00Z"),
    (pa.timestamp("ms"), 253_402_300_800_000, "10000-01-01T00:00:00"),
    (pa.date32(), 1, "1970-01-02"),
    (pa.date64(), 86_400_000, "1970-01-02"),
    (pa.time32("ms"), 61_000, "00:01:01"),
    (pa.time64("ns"), 1, "00:00:00.000000001"),
    (pa.duration("ns"), 4_860_000_000, 4.86),
    (pa.decimal128(5, 2), Decimal("0.75"), 0.75),
    (pa.decimal256(40, 0), Decimal(10**30), 10**30),
    (pa.float16(), np.float16(0.5), 0.5),
    (pa.uint64(), 2**64 - 1, 2**64 - 1),
    (pa.bool_(), False, False),
    (pa.large_string(), "é", "é"),
    (pa.binary(), "é".encode(), "é"),
    (pa.binary(2), b"\xff\x00", "/wA="),
    (pa.uuid(), bytes(16), "00000000-0000-0000-0000-000000000000"),
    (pa.dictionary(pa.int8(), pa.string()), "en", "en"),
    (pa.map_(pa.string(), pa.float64()), [("score", 0.5)], {"score": 0.5}),
    (pa.map_(pa.int32(), pa.duration("s")), [(1, 2)], {"1": 2.0}),
    (pa.struct({"at": NANOSECONDS, "n": pa.int8()}), {"at": 10**9}, {"at": "1970-01-01T00:00:01", "n": None}),
    (pa.list_(pa.float32()), [0.5, float("nan"), None], [0.5, None, None]),
    (pa.large_list(pa.list_(pa.duration("ns"))), [[10**9], None, []], [[1.0], None, []]),
]


@pytest.mark.parametrize(("kind", "stored", "value"), COLUMNS, ids=[str(column[0]) for column in COLUMNS])
def test_every_type_of_column_becomes_json(kind, stored, value):
    records, _ = read(saved(pa.table({"x": pa.array([stored, None, stored], kind)})))
    assert json.dumps(records) == json.dumps([{"x": value}, {}, {"x": value}])


def test_one_bad_byte_costs_its_row():
    text = pa.array([b"a", b"\xff", b"c"]).view(pa.string())
    tags = pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2))
    maps = pa.array([[("k", n)] for n in range(3)], pa.map_(pa.string(), pa.int8()))
    assert read(saved(pa.table({"id": text, "tags": tags, "map": maps}))) == (
        [{"id": "a", "tags": [1, 2], "map": {"k": 0}}, {"id": "c", "tags": [5, 6], "map": {"k": 2}}],
        ["m.parquet, row 2 is not UTF-8"],
    )


def test_a_repeated_column_is_refused():
    with pytest.raises(CorruptError, match="more than one column id"):
        read(saved(pa.table([["a"], ["b"]], names=["id", "id"])))


@pytest.mark.parametrize("name", ["manifest", "m.parquet.gzip", "m.PQ"])
def test_parquet_is_read_under_a_name_that_does_not_mislead(name):
    assert read(saved(pa.table({"id": ["a"]})), name) == ([{"id": "a"}], [])

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from prep_assets.store.tables import table_of

SCHEMA = pa.schema(
    {
        "n": pa.int32(),
        "u": pa.uint64(),
        "x": pa.float64(),
        "s": pa.string(),
        "l": pa.list_(pa.string()),
        "b": pa.bool_(),
    }
)
VALUES = (
    st.integers(-9, 9),
    st.integers(0, 2**64 - 1),
    st.floats(allow_nan=False),
    st.text(),
    st.lists(st.text()),
    st.booleans(),
)


@given(st.lists(st.tuples(*(st.none() | each for each in VALUES)), max_size=20))
def test_columns_are_what_arrow_makes(rows):
    columns = [[row[number] for row in rows] for number in range(len(SCHEMA))]
    table = table_of(columns, SCHEMA)
    table.validate(full=True)
    assert table.equals(pa.table(columns, SCHEMA))

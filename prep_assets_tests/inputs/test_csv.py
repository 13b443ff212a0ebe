import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prep_assets.errors import CorruptError
from prep_assets.inputs.csv import read_table
from prep_assets.inputs.formats import read_records

RECORDS = [{"id": "007", "text": 'é, "la"\n\nla', "views": 12}, {"id": "b", "views": 0.5}]
CLEAN = 'id,text,views\n007,"é, ""la""\n\nla",12\nb,,0.5\n'


def read(data, name="m.csv"):
    complaints, file = [], io.BytesIO(data.encode() if isinstance(data, str) else data)
    return [value for _, value in read_records(file, name, complaints.append)], complaints


def delimited(delimiter):
    return CLEAN.replace(",", delimiter).replace(f"é{delimiter}", "é,")


SAVED = {
    "clean.csv": CLEAN,
    "excel.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "german.csv": "sep=;\n" + delimited(";").replace("0.5", "0,5"),
    "m.TSV": delimited("\t"),
    "unicode.tsv": delimited("\t").encode("utf-16"),
    "m.csv.gz": gzip.compress(CLEAN.encode()),
    "titled.csv": "Songs, by id of May\n,,\n\n" + CLEAN + ",,\n",
    "joined.csv": CLEAN.replace("b,,", "\ufeffid,text,views\nb,,"),
    "spaced.csv": CLEAN.replace("b,,0.5", ' "b" , , 0.5 ,'),
    "pandas.csv": "," + CLEAN.replace("007", "0,007").replace("b,,", "1,b,,"),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_records(name):
    assert read(SAVED[name], name) == (RECORDS, [])


@pytest.mark.parametrize(
    ("heading", "cell", "value"),
    [
        ("views", "-12", -12),
        ("views", "4.50", 4.5),
        ("views", "1e-05", 1e-5),
        ("views", "007", "007"),
        ("views", "12e4", "12e4"),
        ("views", "1" * 20, "1" * 20),
        ("views", "NaN", None),
        ("country", "NA", "NA"),
        ("explicit", "TRUE", True),
        ("explicit", "false", False),
        ("text", "1999", "1999"),
        ("Song Title", "true", "true"),
        ("text_2", "[1]", "[1]"),
        ("speakerId", "19", "19"),
        ("parent_id", "12.0", "12"),
        ("parent_id", "007", "007"),
        ("Original ID", "NA", None),
        ("tags", "80", "80"),
        ("tags", '["a", "b"]', ["a", "b"]),
        ("tags", "['a', \"b's\"]", ["a", "b's"]),
        ("tags", "['a' 'b']", "['a' 'b']"),
        ("text_segments", "[{'start_s': 1, 'text': None}]", [{"start_s": 1, "text": None}]),
        ("note", "[Chorus]", "[Chorus]"),
        ("note", "[" * 150 + "]" * 150, "[" * 150 + "]" * 150),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_cell_has_the_type_that_it_would_in_json(heading, cell, value):
    csv.writer(text := io.StringIO()).writerows([["id", heading], ["a", cell]])
    [record], _ = read(text.getvalue())
    assert repr(record.get(heading)) == repr(value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"c,caf\xe9,1", "is not UTF-8"),
        (b'c,"open,1', "stray quote"),
        (b'c,"Hi" she said,1', "stray quote"),
        (b"c,one, two,1", "more cells than the header"),
        (b'c,"' + b"x" * 140_000 + b'",1', "over 131,072 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("is_last", [False, True])
def test_a_bad_line_costs_only_itself(line, message, is_last):
    rest = b"" if is_last else CLEAN.encode().partition(b"\n")[2]
    records, [complaint] = read(CLEAN.encode() + line + b"\n" + rest)
    assert records == RECORDS * (1 if is_last else 2)
    assert complaint.startswith("m.csv, line 6 ") and message in complaint


@pytest.mark.parametrize(
    ("other", "cell", "value"),
    [("1", "4.860", 4.86), ("0,5", "4,860", 4.86), ("1", "4,860", None), ("0,5", "4.860", None), ("1", "4 860", None)],
)
def test_a_number_that_may_be_thousands_stays_text_with_one_warning(other, cell, value):
    records, complaints = read(f"id;views;score\na;{cell};{other}\nb;{cell};\n")
    assert [record["views"] for record in records] == [value or cell] * 2
    assert [each.partition(" may")[0] for each in complaints] == ([] if value else [f"m.csv, line 2: {cell!r}"])


def test_a_bad_byte_in_a_small_table_garbles_no_other_line():
    table = read_table("Mix Path\né.wav\n".encode() + b"\xe9.wav\n", "train.csv", "mix_path")
    assert [(line.cells["mix_path"], line.fault) for line in table.lines] == [
        ("é.wav", None),
        ("\ufffd.wav", "is not UTF-8. Save the file as UTF-8"),
    ]


def test_quotes_are_text_in_a_tsv_that_does_not_escape_them():
    texts = ['"Wait', "for me", 'please"', '"Hi," she said', '"the end']
    records, complaints = read("id\ttext\tn\n" + "".join(f"a\t{text}\t1\n" for text in texts), "m.tsv")
    assert ([record["text"] for record in records], complaints) == (texts, [])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "It is empty"),
        ("a,la la\n", "no header with the column 'id'. It starts with 'a,la la'"),
        ('{"id": "a"}\n', "no header"),
        ("id,text,Text\n", "more than one column text"),
        (b"id,t\xe9xt\n", "line 1 is not UTF-8"),
    ],
)
def test_a_table_without_a_clear_header_is_refused(data, message):
    with pytest.raises(CorruptError, match=rf"m\.csv.*{message}"):
        read(data)


TEXTS = st.text("ab ,;\"\n'[1é", min_size=1).filter(lambda text: text == text.strip())


@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=5), st.sampled_from(",;\t|"))
def test_text_comes_back_as_it_was_written(rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("id", "text"), *rows])
    assert read(text.getvalue()) == ([{"id": uid, "text": words} for uid, words in rows], [])

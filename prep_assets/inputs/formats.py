"""Tells whether a file of records is JSON, CSV or Parquet, and reads any of those as the same stream of dicts."""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain, islice
from typing import BinaryIO, Literal

from prep_assets.errors import CorruptError
from prep_assets.inputs.cells import RowConverter
from prep_assets.inputs.csv import TableReader
from prep_assets.inputs.json import Complain, Found, objects
from prep_assets.inputs.text import plain_name

Format = Literal["JSON", "JSON Lines", "CSV", "Parquet"]

_FORMATS: dict[str, Format] = {
    "json": "JSON",
    "jsonl": "JSON Lines",
    "ndjson": "JSON Lines",
    "csv": "CSV",
    "tsv": "CSV",
    "parquet": "Parquet",
    "pq": "Parquet",
}


def format_named(name: str) -> Format | None:
    """Return the format that a file's name says, before any suffix of compression."""
    _, dot, ending = plain_name(name).lower().rpartition(".")
    return _FORMATS.get(ending) if dot else None


def format_of(file: BinaryIO, name: str) -> Format:
    """Return a file's format, or refuse a name that misleads. Under a name that says nothing it is Parquet or JSON."""
    is_parquet, named = file.read(4) == b"PAR1", format_named(name)
    file.seek(0)
    if is_parquet and named not in (None, "Parquet"):
        raise CorruptError(f"{name} is a Parquet file, and its name says {named}. Rename it to end in .parquet.")
    if named == "Parquet" and not is_parquet:
        raise CorruptError(f"{name} is not a Parquet file. Name it for what it holds, or write it again.")
    return named or ("Parquet" if is_parquet else "JSON")


def is_json(file: BinaryIO, name: str) -> bool:
    return format_of(file, name) in ("JSON", "JSON Lines")


def read_records(
    file: BinaryIO, name: str, complain: Complain, keys: Collection[str] = ("id",), *, look_ahead: int = 0
) -> Iterator[Found]:
    """Yield the position and fields of each record. A table's header is its first line with one of `keys`.

    A bad record goes to `complain` and costs only itself. A file that cannot be read raises `CorruptError`.
    A CSV file's decimal mark is learned as it is read, and beforehand from its first `look_ahead` lines.
    """
    found = format_of(file, name)
    if found == "Parquet":
        from prep_assets.inputs.parquet import parquet_records

        return parquet_records(file, name, complain)
    if found == "CSV":
        return table_records(TableReader(file, name, keys), name, complain, look_ahead)
    return objects(file, name, complain)


def table_records(
    table: TableReader, name: str, complain: Complain, look_ahead: int = 0, names: Mapping[str, str] = {}
) -> Iterator[Found]:
    """Do `read_records` for a CSV file whose header has been found. `names` are those of `RowConverter`."""
    converter, lines = RowConverter(table.headings, complain, names), iter(table)
    head = list(islice(lines, look_ahead))
    for line in head:
        converter.note_decimal_commas(line.cells)
    for line in chain(head, lines):
        where = f"{name}, line {line.number}"
        if line.fault:
            cause, _, remedy = line.fault.partition(". ")
            complain(f"{where} {cause} ({remedy[0].lower()}{remedy[1:]})")
        else:
            yield where, converter.record(line.cells, where)

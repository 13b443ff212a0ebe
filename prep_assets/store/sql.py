"""DuckDB, for joins and sorts over more rows than memory holds. Users' values reach it as data, never as SQL text."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

import duckdb
import pyarrow as pa

from prep_assets.backends import LocalLocation
from prep_assets.backends.local import map_os_errors, scratch_folder
from prep_assets.errors import StorageError

Database = duckdb.DuckDBPyConnection
MEMORY_LIMIT_MB = 384
_THREADS = 2


@contextmanager
def database() -> Iterator[Database]:
    """Open an empty database that spills to the temporary folder, and that installs and loads no extension."""
    with map_os_errors(LocalLocation(tempfile.gettempdir())), scratch_folder() as folder:
        config: dict[str, str | bool | int | float | list[str]] = {
            "memory_limit": f"{MEMORY_LIMIT_MB}MiB",
            "threads": _THREADS,
            "temp_directory": folder,
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
        with map_database_errors(), closing(duckdb.connect(config=config)) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection


@contextmanager
def map_database_errors() -> Iterator[None]:
    try:
        yield
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise StorageError(
            f"{tempfile.gettempdir()}: {error}. Free some space, or set TMPDIR to a larger disk."
        ) from error


def load(db: Database, name: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Create the table `name` from a stream of tables. They are read here, so that their errors stay our own."""
    db.from_arrow(schema.empty_table()).create(name)
    held: list[pa.Table] = []
    for table in tables:
        held.append(table.select(schema.names).cast(schema))
        if sum(each.nbytes for each in held) > 16 << 20:
            db.from_arrow(pa.concat_tables(held)).insert_into(name)
            held = []
    if held:
        db.from_arrow(pa.concat_tables(held)).insert_into(name)


def load_columns(db: Database, name: str, **columns: pa.Array) -> None:
    """Create the small table `name`."""
    db.from_arrow(pa.table(columns)).create(name)

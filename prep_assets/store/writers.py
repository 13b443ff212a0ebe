"""Streams arrays and tables into files of the store that are named by their content."""

import io
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray
from typing_extensions import Buffer

from prep_assets.backends import Staged
from prep_assets.backends.base import SMALL_BYTES
from prep_assets.errors import CorruptError
from prep_assets.store import Store, paths
from prep_assets.store.format import Array, File
from prep_assets.store.hashing import NPY_HEADER_BYTES
from prep_assets.store.tables import PARQUET_OPTIONS, STAGE_TABLES

_ROW_GROUP_BYTES = 256 << 10
"""Small, since `meta(i)` decodes a whole group."""
_HELD_BYTES = 2 << 20


class ContentFile:
    """A file that is being written, and that gets its name from its content once it is finished.

    Up to `hold` bytes stay in memory, so that a file which turns out to be stored already is never written. The stored
    one is read back, and replaced if it is damaged. A file that holds back no more than `SMALL_BYTES` is expected to be
    new, and goes to S3 unasked.
    """

    def __init__(self, store: Store, folder: str, suffix: str, stack: ExitStack, hold: int) -> None:
        self._store, self._folder, self._suffix, self._stack = store, folder, suffix, stack
        self._hold = hold
        self._size = NPY_HEADER_BYTES if suffix == ".npy" else 0
        self._held = [bytes(self._size)]
        self._hasher = xxhash.xxh3_128()
        self._staged: Staged | None = None

    def write(self, data: Buffer) -> None:
        self._hasher.update(data)
        self._size += memoryview(data).nbytes
        if self._size <= self._hold:
            self._held.append(bytes(data))
        else:
            self._stage().write(data)

    def _stage(self) -> Staged:
        if self._staged is None:
            self._staged = self._stack.enter_context((self._store.root / self._folder).stage())
            for data in self._held:
                self._staged.write(data)
            self._held = []
        return self._staged

    def if_small(self, header: bytes = b"") -> bytes | None:
        """Return the whole file if it is small and still in memory."""
        return b"".join([header, *self._held[1:]]) if self._staged is None and self._size <= SMALL_BYTES else None

    def finish(self, header: bytes = b"") -> File:
        data = self.if_small(header)
        if data is not None:
            return self._store.put(self._folder, self._suffix, data)
        self._hasher.update(header)
        name = self._hasher.hexdigest() + self._suffix
        file = File(f"{self._folder}/{name}", self._size)
        is_worth_asking = self._hold > SMALL_BYTES or not self._store.root.remote
        found = (self._store.root / file.path).stat() if is_worth_asking else None
        if not found or found.size != file.size or not self._store.is_intact(file):
            self._stage().commit(name, header)
        return file


class ArrayWriter:
    def __init__(self, name: str, file: ContentFile, first: NDArray[Any]) -> None:
        self._name, self._file = name, file
        self._dtype, self._frame, self._length = first.dtype, first.shape[1:], 0

    def append(self, array: NDArray[Any]) -> None:
        if (array.dtype, array.shape[1:]) != (self._dtype, self._frame):
            raise CorruptError(
                f"Its {self._name} arrays differ: {self._dtype} {self._frame} and {array.dtype} {array.shape[1:]} "
                "after the first axis. Put each shape in a bundle of its own."
            )
        if array.size:
            self._file.write(np.ascontiguousarray(array).data)
        self._length += len(array)

    def finish(self) -> Array:
        shape = (self._length, *self._frame)
        fields = repr({"descr": self._dtype.str, "fortran_order": False, "shape": shape}).encode()
        header = b"\x93NUMPY\x01\x00" + (NPY_HEADER_BYTES - 10).to_bytes(2, "little") + fields
        return Array(self._file.finish(header.ljust(NPY_HEADER_BYTES - 1) + b"\n"), self._dtype.str, shape)


class TableWriter:
    def __init__(self, file: ContentFile, schema: pa.Schema) -> None:
        self._file, self._schema, self._sink = file, schema, io.BytesIO()
        self._writer: pq.ParquetWriter | None = None
        self.is_empty = True

    def append(self, table: pa.Table) -> None:
        if self._writer is None:
            self._writer = pq.ParquetWriter(self._sink, table.schema, **PARQUET_OPTIONS)
        if len(table):
            self.is_empty = False
            metas = table["meta"].nbytes if "meta" in table.column_names else 0
            self._writer.write_table(table, max(32, len(table) * _ROW_GROUP_BYTES // max(metas, _ROW_GROUP_BYTES)))
        if self._sink.tell() > _HELD_BYTES:
            self._drain()

    def _drain(self) -> None:
        """Pass on what Arrow has written. It writes to memory, since it would wrap our errors in its own."""
        self._file.write(self._sink.getvalue())
        self._sink.seek(0)
        self._sink.truncate()

    def close(self) -> ContentFile:
        (self._writer or pq.ParquetWriter(self._sink, self._schema, **PARQUET_OPTIONS)).close()
        self._drain()
        return self._file

    def finish(self) -> File:
        return self.close().finish()


class StageWriter:
    """Writes a part's stage tables. The small ones share a ZIP, since each file costs a request or an fsync.

    An empty table stays apart: all parts then share that file, and a search of their drops reads it once.
    """

    def __init__(self, store: Store, bundle: str, names: Iterable[str], stack: ExitStack) -> None:
        self._store, self._folder = store, paths.bundle(bundle).stages
        files = {name: ContentFile(store, self._folder, f".{name}.parquet", stack, SMALL_BYTES) for name in names}
        self.tables = {name: TableWriter(file, STAGE_TABLES[name]) for name, file in files.items()}

    def finish(self) -> dict[str, File]:
        files = {name: writer.close() for name, writer in self.tables.items()}
        small = {name: file.if_small() for name, file in files.items() if not self.tables[name].is_empty}
        members = {name: data for name, data in small.items() if data}
        stored = put_together(self._store, self._folder, members) if members else {}
        return {name: stored.get(name) or file.finish() for name, file in files.items()}


def put_together(store: Store, folder: str, tables: Mapping[str, bytes]) -> dict[str, File]:
    """Store some tables as the members of one ZIP."""
    sink = io.BytesIO()
    with ZipFile(sink, "w") as archive:
        for name, data in tables.items():
            archive.writestr(ZipInfo(f"{name}.parquet"), data)  # With a fixed date.
    file = store.put(folder, ".stages.zip", sink.getvalue())
    return {name: File(file.path, file.size, f"{name}.parquet") for name in tables}

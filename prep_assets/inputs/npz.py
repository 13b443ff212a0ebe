"""NumPy's `.npy` and `.npz` files, read as views of one checked buffer. Nothing is ever unpickled."""

import io
import math
import re
import struct
import warnings
import zipfile
from functools import cache
from typing import Any, BinaryIO

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from prep_assets.errors import CorruptError

MAX_ARRAY_BYTES = 1 << 30
"""Declared or inflated. An hour of 32 codebooks at 100 Hz in int64 is under a tenth of it."""

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_USUAL_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00v\x00(?=[^\n]{117}\n)\{'descr': '([<>|](?:[iu][1248]|f[248]))', "
    rb"'fortran_order': (False|True), 'shape': \((0|[1-9]\d{0,17}),(?: (0|[1-9]\d{0,17}))?\), \} *\n",
)
_USUAL_HEADER_BYTES = 128
_dtype = cache(lambda code: np.dtype(code.decode()))


class BadArrayError(ValueError):
    """One array cannot be read. The rest of its archive may be sound."""


class Archive:
    """The arrays of an `.npz` file, by exact name. Of two members with one name, the first counts."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        try:
            members = zipfile.ZipFile(file).infolist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error) as error:
            raise CorruptError(f"{name} is not a whole .npz archive ({error}). Copy or write it again.") from error
        self.members: dict[str, zipfile.ZipInfo] = {}
        self.repeats: list[str] = []
        for member in members:
            key = member.orig_filename.removesuffix(".npy")
            if key in self.members:
                self.repeats.append(key)
            elif member.orig_filename.endswith(".npy") or not member.orig_filename.endswith("/"):
                self.members[key] = member

    def __getitem__(self, key: str) -> NDArray[Any]:
        member = self.members[key]
        if max(member.file_size, member.compress_size) > MAX_ARRAY_BYTES:
            raise BadArrayError(f"it declares more than the limit of {MAX_ARRAY_BYTES >> 30} GiB")
        data = self._stored_bytes(member)
        if member.compress_type == zipfile.ZIP_DEFLATED:
            try:
                data = isal_zlib.decompressobj(-15).decompress(data, member.file_size + 1)
            except isal_zlib.error as error:
                raise BadArrayError(f"it does not inflate ({error})") from error
        elif member.compress_type != zipfile.ZIP_STORED:
            raise BadArrayError("it is neither stored nor deflated; save it with np.savez or np.savez_compressed")
        if len(data) != member.file_size or isal_zlib.crc32(data) != member.CRC:
            raise BadArrayError("it fails its CRC check")
        return parse_npy(data)

    def _stored_bytes(self, member: zipfile.ZipInfo) -> bytes:
        if 0 <= member.header_offset < 1 << 48:
            self._file.seek(member.header_offset)
            header = self._file.read(_LOCAL_HEADER.size)
            if len(header) == _LOCAL_HEADER.size:
                signature, name_length, extra_length = _LOCAL_HEADER.unpack(header)
                name = self._file.read(name_length + extra_length)[:name_length]
                # Nothing else would notice a damaged name in the directory, which files data under another uid.
                encoding = "utf-8" if member.flag_bits & 0x800 else "cp437"
                if signature == b"PK\x03\x04" and name.decode(encoding, "replace") == member.orig_filename:
                    return self._file.read(member.compress_size)
        raise BadArrayError("its header and the archive's directory disagree")


def parse_npy(data: bytes) -> NDArray[Any]:
    """The array in the bytes of an `.npy` file, as a read-only view of them."""
    if usual := _USUAL_HEADER.match(data):
        code, order, rows, columns = usual.groups()
        dtype, fortran, offset = _dtype(code), order == b"True", _USUAL_HEADER_BYTES
        shape: tuple[int, ...] = (int(rows), int(columns)) if columns else (int(rows),)
    else:
        shape, fortran, dtype, offset = _any_header(data)
    if math.prod(shape) * dtype.itemsize > len(data) - offset:
        raise BadArrayError(f"it declares shape {shape} of {dtype}, and holds {len(data) - offset} bytes")
    try:
        return np.ndarray(shape, dtype, data, offset, order="F" if fortran else "C")
    except (ValueError, TypeError) as error:
        raise BadArrayError(f"it declares an impossible shape, {shape}") from error


def _any_header(data: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    """NumPy's own parser, which takes 20 times as long as the pattern for the usual header."""
    file, npy = io.BytesIO(data), np.lib.format
    try:
        with warnings.catch_warnings(action="ignore"):
            readers = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
            readers[3, 0] = readers[2, 0]  # The same but for the encoding of field names.
            shape, fortran, dtype = readers[npy.read_magic(file)](file)
    except Exception as error:  # It lets through whatever the tokenizer and literal_eval raise.
        raise BadArrayError("it has no valid .npy header") from error
    if dtype.hasobject:
        raise BadArrayError("it holds pickled objects, which are never loaded; save it as a numeric array")
    if min(shape, default=0) < 0:
        raise BadArrayError(f"it declares an impossible shape, {shape}")
    return shape, fortran, dtype, file.tell()

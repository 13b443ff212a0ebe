"""Reads text files, plain or compressed, as UTF-8. Other modules take `zstd` from here, whatever the Python."""

import bz2
import codecs
import io
import json
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from itertools import chain
from typing import BinaryIO

from isal import igzip, isal_zlib

from prep_assets.errors import CorruptError

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_LINE_BYTES = 64 << 20
WIDE_ENCODINGS = ("utf-16", "utf-32")
_BLOCK_BYTES = 1 << 20
_LONG_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}  # As `zstd --long=31` writes.
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd", "xz": "xz", "bz2": "bzip2"}
_SIGNATURES = re.compile(
    rb"(?P<gz>\x1f\x8b\x08)|(?P<zst>\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18)|(?P<xz>\xfd7zXZ\0)|(?P<bz2>BZh[1-9]1AY&SY)"
    rb"|(?P<zip>PK\x03\x04)|(?P<lz4>\x04\x22\x4d\x18)|(?P<tar>.{257}ustar(?:\0|  \0))",
    re.DOTALL,
)


def compression_of(name: str) -> str | None:
    """Return the compression that a file's name stands for: gzip, zstd, xz, bzip2 or None."""
    _, dot, ending = name.lower().rpartition(".")
    return _COMPRESSIONS.get(ending) if dot else None


def plain_name(name: str) -> str:
    """Return the name that a file has once it is decompressed."""
    return name.rpartition(".")[0] if compression_of(name) else name


def decompressed(file: BinaryIO, name: str) -> Iterator[bytes]:
    """Yield a file in blocks, decompressed if its name says so. Damage or a cut-off end raises `CorruptError`."""
    compression = compression_of(name)
    if compression is None:
        yield from _blocks(file)
        return
    try:
        if compression in ("xz", "bzip2"):
            yield from _streams(file, lzma.LZMADecompressor if compression == "xz" else bz2.BZ2Decompressor)
        else:
            with igzip.open(file) if compression == "gzip" else zstd.open(file, options=_LONG_WINDOW) as plain:
                yield from _blocks(plain)
        if not file.tell():
            raise EOFError("it has no bytes at all")
    except (EOFError, igzip.BadGzipFile, isal_zlib.error, zstd.ZstdError, _StreamError) as error:
        raise CorruptError(
            f"{name} is cut off or damaged, or is not {compression} as its name says ({error}). "
            "Copy or download it again, or rename it."
        ) from error


def _blocks(file: BinaryIO | io.BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: file.read(_BLOCK_BYTES), b"")


class _StreamError(Exception):
    """Bad compressed data. `bz2` raises `OSError` for it, as a failing disk does."""


def _streams(file: BinaryIO, start: Callable[[], lzma.LZMADecompressor | bz2.BZ2Decompressor]) -> Iterator[bytes]:
    """Decompress streams that stand end to end. `lzma.open` and `bz2.open` stop in silence at a damaged later one."""
    stream = start()
    for data in _blocks(file):
        while data or not (stream.eof or stream.needs_input):
            if stream.eof:
                if not (data := data.lstrip(b"\0")):  # Padding.
                    break
                stream = start()
            try:
                block = stream.decompress(data, _BLOCK_BYTES)
            except (OSError, lzma.LZMAError) as error:
                raise _StreamError(error) from error
            data = stream.unused_data if stream.eof else b""
            if block:
                yield block
    if not stream.eof:
        raise EOFError("it ends in the middle of a stream")


def _refuse_packed(head: bytes, name: str) -> None:
    """Refuse a compressed file or an archive whose name does not say so."""
    if found := _SIGNATURES.match(head):
        remedy = "Unpack it."
        if found.lastgroup in _COMPRESSIONS and not compression_of(name):
            remedy = f"End its name with .{found.lastgroup}."
        raise CorruptError(f"{name} holds a .{found.lastgroup} file, and not text. {remedy}")


def utf8_blocks(file: BinaryIO, name: str) -> Iterator[bytes]:
    """Yield a text file in blocks of UTF-8, without a byte order mark. UTF-16 and UTF-32 must start with one."""
    blocks = decompressed(file, name)
    first = next(blocks, b"")
    _refuse_packed(first, name)
    encoding = json.detect_encoding(first)
    if encoding not in WIDE_ENCODINGS:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    try:
        yield from map(str.encode, codecs.iterdecode(chain([first], blocks), encoding))
    except UnicodeDecodeError as error:
        raise CorruptError(f"{name} starts as {encoding.upper()} and is not. Save it as UTF-8.") from error


def skip_bom(file: BinaryIO) -> bytes:
    """Go to where the text of a UTF-8 file starts, and return what comes before it."""
    file.seek(0)
    mark = codecs.BOM_UTF8 if file.read(3) == codecs.BOM_UTF8 else b""
    file.seek(len(mark))
    return mark


def line_batches(blocks: Iterator[bytes], name: str, first: int = 1) -> Iterator[tuple[int, list[bytes]]]:
    """Yield batches of lines, each with its first line's number. Only LF, CRLF and CR end a line."""
    number, rest = first, b""
    for block in blocks:
        found = (rest + block).splitlines(keepends=True)
        rest = found.pop() if found and not found[-1].endswith(b"\n") else b""
        yield number, found
        number += len(found)
        if len(rest) > MAX_LINE_BYTES:
            raise CorruptError(
                f"{name}, line {number} is over the limit of {MAX_LINE_BYTES >> 20} MiB. Put one record on a line."
            )
    yield number, rest.splitlines()


def text_lines(file: BinaryIO, name: str, complain: Callable[[str], None]) -> Iterator[tuple[str, str]]:
    """Yield the position and the stripped text of each line that is not blank. One that is not UTF-8 is a complaint."""
    for first, lines in line_batches(utf8_blocks(file, name), name):
        for number, line in enumerate(lines, first):
            try:
                text = line.decode().removeprefix("\ufeff").strip()
            except UnicodeDecodeError:
                complain(f"{name}, line {number} is not UTF-8 (save the file as UTF-8)")
            else:
                if text:
                    yield f"{name}, line {number}", text


def read_text(data: bytes, name: str) -> str:
    """Decode a small file. Line endings are kept as they are."""
    plain = b"".join(utf8_blocks(io.BytesIO(data), name))
    try:
        return plain.decode()
    except UnicodeDecodeError as error:
        line = plain.count(b"\n", 0, error.start) + 1
        raise CorruptError(f"{name}, line {line} is not UTF-8. Save the file as UTF-8.") from error

"""Text files in whatever encoding, compression and line endings they were saved with."""

import codecs
import io
from collections.abc import Iterator
from typing import BinaryIO

from prep_assets.errors import CorruptError

MAX_LINE_BYTES = 64 << 20
_BLOCK_BYTES = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def compression_of(name: str) -> str | None:
    return {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd"}.get(name.lower().rpartition(".")[2])


def decompressed(file: BinaryIO, name: str) -> Iterator[bytes]:
    """Blocks of a file, decompressed if its name says so. Damage or a cut-off end raises `CorruptError`."""
    compression = compression_of(name)
    if compression is None:
        yield from iter(lambda: file.read(_BLOCK_BYTES), b"")
        return
    import zstandard
    from isal import igzip, isal_zlib

    try:
        if compression == "gzip":
            with igzip.open(file) as plain:
                yield from iter(lambda: plain.read(_BLOCK_BYTES), b"")
        else:
            yield from _zstd_frames(file)
        if not file.tell():
            raise EOFError("it has no bytes at all")
    except (EOFError, igzip.BadGzipFile, isal_zlib.error, zstandard.ZstdError) as error:
        raise CorruptError(f"{name} is cut off or damaged ({error}). Copy or download it again.") from error


def _zstd_frames(file: BinaryIO) -> Iterator[bytes]:
    """zstandard's stream reader takes a cut-off frame for a whole one, so frames are followed here."""
    import zstandard

    decompressor, frame = zstandard.ZstdDecompressor(max_window_size=1 << 31), None
    while data := file.read(16 << 10):  # Small, since nothing else bounds what one call inflates to.
        while data:
            frame = frame or decompressor.decompressobj()
            if block := frame.decompress(data):
                yield block
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame is not None:
        raise EOFError("its last frame does not end")


def utf8_blocks(file: BinaryIO, name: str) -> Iterator[bytes]:
    """Blocks of a text file as UTF-8 without a byte order mark. UTF-16 and UTF-32 are known by their marks."""
    blocks = decompressed(file, name)
    first = next(blocks, b"")
    encoding = next((encoding for mark, encoding in _MARKS if first.startswith(mark)), None)
    if encoding is None:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        yield decoder.decode(first).encode()
        yield from (decoder.decode(block).encode() for block in blocks)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        raise CorruptError(f"{name} starts as {encoding.upper()} and is not. Save it as UTF-8.") from error


def line_batches(blocks: Iterator[bytes], name: str) -> Iterator[tuple[int, list[bytes]]]:
    """Some lines at a time, after the number of the first. LF, CRLF and CR end a line; U+2028 and its like do not."""
    number, rest = 1, b""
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


def read_text(data: bytes, name: str) -> str:
    """A small file's whole text. Line endings are kept as they are."""
    plain = b"".join(utf8_blocks(io.BytesIO(data), name))
    try:
        return plain.decode()
    except UnicodeDecodeError as error:
        line = plain.count(b"\n", 0, error.start) + 1
        raise CorruptError(f"{name}, line {line} is not UTF-8. Save the file as UTF-8.") from error

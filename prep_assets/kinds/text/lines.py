"""Reads lines in bulk, so that no line needs a Python object, and gives each its key.

Two lines are the same when they are equal once stripped and put in NFC. A line's key is the hash of that form, and its
uid is the key in hex. So a uid survives edits to the file, and all copies of the line share it.
"""

import binascii
import io
import os
import re
import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from prep_assets.backends import Locator
from prep_assets.errors import ConfigError, CorruptError
from prep_assets.inputs.text import MAX_LINE_BYTES, utf8_blocks
from prep_assets.kinds.text.source import TextFile, check_head, check_name, table_warnings
from prep_assets.store.hashing import hash64

BLOCK_BYTES = 512 << 10
"""Small enough for the several passes over a block to stay in the processor's cache."""
_POOL = pa.system_memory_pool()
"""Shared with NumPy, so that each reuses what the other frees."""
Keys = NDArray[np.uint64]
_STRAY_SHARE = 0.05
"""With more bad lines than this, a file is in another encoding, and the lines left would be no fair sample of it."""
_SPECIAL = np.zeros(1 << 16, bool)
"""Whether each code point makes its line special. `_classify` fills in a page of 256 when it is first met."""
_UID_DIGITS = 16


@dataclass(frozen=True)
class Lines:
    """Lines with their bytes end to end."""

    data: NDArray[np.uint8]
    """Every line ends with LF."""
    offsets: NDArray[np.int64]
    """Where each line starts, and then where the last one stops."""

    @classmethod
    def split(cls, text: bytes) -> "Lines":
        data = np.frombuffer(text, np.uint8)
        return cls(data, np.concatenate([[0], np.flatnonzero(data == 0x0A) + 1]))

    @classmethod
    def join(cls, pieces: Sequence["Lines"]) -> "Lines":
        return cls._of(pa.concat_arrays([piece._arrow() for piece in pieces], _POOL))

    @classmethod
    def _of(cls, array: pa.Array) -> "Lines":
        offsets = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1)
        return cls(np.frombuffer(array.buffers()[2], np.uint8, int(offsets[-1])), offsets)

    def _arrow(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def text(self, start: int, stop: int) -> NDArray[np.uint8]:
        """Return the bytes of a range of lines."""
        return self.data[self.offsets[start] : self.offsets[stop]]

    def take(self, numbers: NDArray[Any]) -> "Lines":
        # `pa.array` would import pandas, which takes longer than a million lines do.
        buffer = pa.py_buffer(np.ascontiguousarray(numbers, np.int64))
        wanted = pa.Array.from_buffers(pa.int64(), len(numbers), [None, buffer])
        return self._of(pc.take(self._arrow(), wanted, memory_pool=_POOL))


class LineChunk(NamedTuple):
    first: int
    """How many of the file's lines come before these."""
    text: bytes
    lines: Lines
    lone_crs: int
    """How many lines were ended by a CR with no LF."""


def read_chunks(file: BinaryIO, name: str) -> Iterator[LineChunk]:
    """Yield all of a file's lines, blank ones too. LF, CRLF, CR and the file's end each end a line, and become LF."""
    check_name(name)
    first = 0
    for text in _whole_lines(utf8_blocks(file, name), name):
        lone_crs = 0
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n")
            lone_crs, text = text.count(b"\r"), text.replace(b"\r", b"\n")
        if not text.endswith(b"\n"):
            text += b"\n"
        if not first:
            check_head(text, name)
        lines = Lines.split(text)
        yield LineChunk(first, text, lines, lone_crs)
        first += len(lines)


def _whole_lines(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    pending: list[bytes | memoryview] = []
    size = 0
    for block in blocks:
        size += len(block)
        # A CR at the very end may be half of a CRLF.
        cut = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        if size >= BLOCK_BYTES and cut:
            yield b"".join([*pending, memoryview(block)[:cut]])
            pending, size = [block[cut:]], len(block) - cut
        elif size > MAX_LINE_BYTES + BLOCK_BYTES:
            raise CorruptError(f"{name} has a line of over {MAX_LINE_BYTES >> 20} MiB. Put one sentence on a line.")
        else:
            pending.append(block)
    if size:
        yield b"".join(pending)


def key_of(line: str) -> int:
    return hash64(unicodedata.normalize("NFC", line.strip()))


class HashedChunk(NamedTuple):
    chunk: LineChunk
    keys: Keys
    """For each line, `key_of` it. A line that is not UTF-8 has a hash of its bytes."""
    valid: NDArray[np.bool_]


def read_hashed(file: BinaryIO, name: str, skip_invalid: bool) -> Iterator[HashedChunk]:
    """Yield a file's lines with their keys. Without `skip_invalid`, a file in another encoding fails at its end."""
    lines = invalid = first = 0
    for hashed in map(_hash_lines, read_chunks(file, name)):
        found = np.flatnonzero(~hashed.valid)
        if len(found):
            invalid, first = invalid + len(found), first or hashed.chunk.first + found[0] + 1
        lines += len(hashed.keys)
        yield hashed
    if not skip_invalid and (invalid > max(1, _STRAY_SHARE * lines) or 0 < invalid == lines):
        raise CorruptError(
            f"{name}, line {first} is not UTF-8 ({invalid:,} of its {lines:,} lines are not). Save the file as UTF-8, "
            "or leave such lines out with `skip_invalid: true` (for merge-mono, --skip_invalid)."
        )


def _hash_lines(chunk: LineChunk) -> HashedChunk:
    """Hash each line. Most need only ASCII white space stripped, and are hashed as bytes; the rest use `key_of`."""
    text, lines = chunk.text, chunk.lines
    digests = b"".join(map(xxh3_64_digest, map(bytes.strip, io.BytesIO(text))))
    keys, valid = np.frombuffer(digests, ">u8").astype(np.uint64), np.ones(len(lines), bool)
    special = np.flatnonzero(special_lines(lines))
    starts, stops = lines.offsets[special].tolist(), lines.offsets[special + 1].tolist()
    for number, start, stop in zip(special.tolist(), starts, stops, strict=True):
        try:
            keys[number] = key_of(text[start:stop].decode())
        except UnicodeDecodeError:
            valid[number] = False
    return HashedChunk(chunk, keys, valid)


def special_lines(lines: Lines) -> NDArray[np.bool_]:
    """Flag, with array operations, the few lines whose key cannot be had without decoding them.

    The benchmark of `merge-mono` takes 45% longer if every line is decoded and normalised. A line that is not flagged
    is well-formed UTF-8, is in NFC, and has no white space that `bytes.strip` would miss. A flag proves nothing.
    """
    data = lines.data
    leading = data >= 0xC0
    # Of ASCII, only 1C to 1F are special, and nothing is in basic Cyrillic, whose first byte is D0 or D1.
    starts = np.flatnonzero(leading & (data | 1 != 0xD1) | (data - 0x1C < 4))
    first, second, third = (data.take(starts + n, mode="clip").astype(np.uint16) for n in range(3))
    codes = (first & 0x1F) << 6 | second & 0x3F
    codes = np.where(first < 0xE0, codes, codes << 6 | third & 0x3F)
    for page in np.flatnonzero(np.bincount(codes >> 8)).tolist():
        _classify(page)
    overlong = codes < np.where(first < 0xE0, 0x80, 0x800)
    special = starts[_SPECIAL[codes] | overlong | (first < 0x20) | (first >= 0xF0)]

    # Continuation bytes must stand exactly where leading bytes call for them. No call reaches past a line's end.
    called_for = np.concatenate([[False], leading[:-1], [False] * 3])
    called_for[starts[(first >= 0xE0) & (second >= 0x80)] + 2] = True
    called_for[starts[(first >= 0xF0) & (second >= 0x80) & (third >= 0x80)] + 3] = True
    malformed = np.flatnonzero(called_for[: len(data)] != (data.view(np.int8) < -0x40))

    flagged = np.zeros(len(lines), bool)
    flagged[lines.offsets.searchsorted(np.concatenate([special, malformed]), "right") - 1] = True
    return flagged


@cache
def _classify(page: int) -> None:
    for code in range(page << 8, (page + 1) << 8):
        character = chr(code)
        _SPECIAL[code] = (
            character.isspace()
            or not unicodedata.is_normalized("NFC", character)
            or unicodedata.category(character) in ("Mn", "Mc", "Cs")  # Marks may join what precedes them,
            or 0x1100 <= code <= 0x11FF  # and so may Hangul jamo.
        )


@dataclass
class Scan:
    """What one pass over a file found."""

    keys: bytearray = field(default_factory=bytearray)
    """Of the lines that are UTF-8. Unlike an array, this grows without being copied."""
    invalid: "array[int]" = field(default_factory=lambda: array("q"))
    """The other lines, counted from 0."""
    lines: int = 0
    size: int = 0
    lone_crs: int = 0
    warnings: list[str] = field(default_factory=list)


def scan(source: TextFile | None, skip_invalid: bool) -> Scan:
    """Read a file's keys and count its lines. None reads as an empty file."""
    found = Scan()
    if source is None:
        return found
    name = str(source.location)
    found.warnings += table_warnings(name)
    with source.location.open(source.entry.version) as file:
        for chunk, keys, valid in read_hashed(file, name, skip_invalid):
            found.keys += keys[valid].data
            found.invalid.extend((np.flatnonzero(~valid) + chunk.first).tolist())
            found.lines += len(keys)
            found.size += len(chunk.text)
            found.lone_crs += chunk.lone_crs
    if not found.lines:
        found.warnings.append(f"{name} is empty.")
    if found.invalid:
        first = found.invalid[0] + 1
        found.warnings.append(f"{name}: skipped {len(found.invalid):,} of its lines as not UTF-8, first line {first}.")
    if found.lone_crs:
        found.warnings.append(f"{name}: a lone CR ended {found.lone_crs:,} of its lines, perhaps in mid-sentence.")
    return found


def uids_of(keys: Keys) -> pa.Array:
    offsets = np.arange(len(keys) + 1, dtype=np.int32) * _UID_DIGITS
    digits = keys.astype(">u8").tobytes().hex().encode()
    return pa.Array.from_buffers(pa.string(), len(keys), [None, pa.py_buffer(offsets), pa.py_buffer(digits)])


def keys_of(uids: pa.ChunkedArray) -> Keys:
    digits = uids.cast(pa.binary(_UID_DIGITS)).combine_chunks()
    raw = binascii.unhexlify(digits.buffers()[1].slice(digits.offset * _UID_DIGITS, len(digits) * _UID_DIGITS))
    return np.frombuffer(raw, ">u8").astype(np.uint64)


def uid_for(text: str) -> str:
    """Return the uid that `text` stands for: a uid, `FILE:NUMBER` for a line of a file on disk, or the line itself."""
    if re.fullmatch(r"[0-9a-fA-F]{16}", text):
        return text.lower()
    place = re.fullmatch(r"(.+):([0-9]{1,18})", text)
    key = _key_at(place[1], int(place[2])) if place and os.path.isfile(place[1]) else key_of(text)
    return f"{key:016x}"


def _key_at(path: str, number: int) -> int:
    with Locator()(path).open() as file:
        for chunk, keys, _ in read_hashed(file, path, skip_invalid=True):
            if 0 < number - chunk.first <= len(keys):
                return int(keys[number - chunk.first - 1])
    raise ConfigError(f"{path} has no line {number}. Lines count from 1.")

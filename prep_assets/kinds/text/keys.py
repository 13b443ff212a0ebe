"""When two lines are the same: when they are equal once stripped and put in NFC. That key is known by its hash."""

import io
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from prep_assets.errors import CorruptError
from prep_assets.hashing import hash64
from prep_assets.kinds.text.lines import Lines, Stretch, stretches

Keys = NDArray[np.uint64]


def key_of(line: str) -> int:
    return hash64(unicodedata.normalize("NFC", line.strip()))


class Keyed(NamedTuple):
    stretch: Stretch
    keys: Keys
    """For each line, `key_of` it. A line that is not UTF-8 has a hash of its bytes."""
    valid: NDArray[np.bool_]


def read_keyed(file: BinaryIO, name: str, skip_invalid: bool) -> Iterator[Keyed]:
    """Most lines need only their ASCII white space removed, and are hashed as bytes. The rest go through `key_of`."""
    for stretch in stretches(file, name):
        text, lines = stretch.text, stretch.lines
        keys = np.fromiter(map(xxh3_64_intdigest, map(bytes.strip, io.BytesIO(text))), np.uint64, len(lines))
        valid = np.ones(len(lines), bool)
        if not _is_utf8(text):
            valid = np.fromiter(map(_is_utf8, io.BytesIO(text)), bool, len(lines))
            if not skip_invalid:
                raise CorruptError(
                    f"{name}, line {stretch.first + valid.argmin() + 1} is not UTF-8. Save the file as UTF-8, or leave "
                    "such lines out with `skip_invalid: true` (for merge-mono, --skip_invalid)."
                )
        special = np.flatnonzero(_with_special_characters(lines) & valid)
        spans = zip(lines.offsets[special].tolist(), lines.offsets[special + 1].tolist(), strict=True)
        keys[special] = [key_of(text[start:stop].decode()) for start, stop in spans]
        yield Keyed(stretch, keys, valid)


def _is_utf8(text: bytes) -> bool:
    try:
        return text.isascii() or bool(text.decode())
    except UnicodeDecodeError:
        return False


def _with_special_characters(lines: Lines) -> NDArray[np.bool_]:
    data = lines.data
    # Basic Cyrillic, led by D0 or D1, has no special character; of ASCII, only 1C to 1F are.
    starts = np.flatnonzero((data >= 0xC2) & (data | 1 != 0xD1) | (data - 0x1C < 4))
    lead, second, third = (data.take(starts + n, mode="clip").astype(np.uint16) for n in range(3))
    two_bytes = (lead & 0x1F) << 6 | second & 0x3F
    codes = np.where(lead < 0xE0, two_bytes, two_bytes << 6 | third & 0x3F)
    special = (lead < 0x20) | (lead >= 0xF0)
    for page in np.flatnonzero(np.bincount(codes >> 8)).tolist():
        _learn(page)
    special |= _SPECIAL[codes]
    found = np.zeros(len(lines), bool)
    found[lines.offsets.searchsorted(starts[special], "right") - 1] = True
    return found


_SPECIAL = np.zeros(1 << 16, bool)
"""Whether stripping or NFC may change a line that holds a character. Filled in by `_learn`, 256 at a time."""


@cache
def _learn(page: int) -> None:
    for code in range(page << 8, page + 1 << 8):
        character = chr(code)
        _SPECIAL[code] = (
            character.isspace()
            or not unicodedata.is_normalized("NFC", character)
            or unicodedata.category(character).startswith("M")  # Marks and Hangul jamo join what precedes them.
            or 0x1100 <= code <= 0x11FF
        )

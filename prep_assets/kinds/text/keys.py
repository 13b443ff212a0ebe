"""When two lines are the same: when they are equal once stripped and put in NFC. That key is known by its hash."""

import io
import unicodedata
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from prep_assets.errors import CorruptError
from prep_assets.hashing import hash64
from prep_assets.kinds.text.lines import Stretch, stretches
from prep_assets.kinds.text.special import special_lines

Keys = NDArray[np.uint64]


def key_of(line: str) -> int:
    return hash64(unicodedata.normalize("NFC", line.strip()))


class Keyed(NamedTuple):
    stretch: Stretch
    keys: Keys
    """For each line, `key_of` it. A line that is not UTF-8 has a hash of its bytes."""
    valid: NDArray[np.bool_]


def read_keyed(file: BinaryIO, name: str, skip_invalid: bool) -> Iterator[Keyed]:
    for keyed in map(_keyed, stretches(file, name)):
        if not (skip_invalid or keyed.valid.all()):
            raise CorruptError(
                f"{name}, line {keyed.stretch.first + keyed.valid.argmin() + 1} is not UTF-8. Save the file as UTF-8, "
                "or leave such lines out with `skip_invalid: true` (for merge-mono, --skip_invalid)."
            )
        yield keyed


def _keyed(stretch: Stretch) -> Keyed:
    """Most lines need only their ASCII white space removed, and are hashed as bytes. The rest go through `key_of`."""
    text, lines = stretch.text, stretch.lines
    digests = b"".join(map(xxh3_64_digest, map(bytes.strip, io.BytesIO(text))))
    keys, valid = np.frombuffer(digests, ">u8").astype(np.uint64), np.ones(len(lines), bool)
    special = np.flatnonzero(special_lines(lines))
    starts, stops = lines.offsets[special].tolist(), lines.offsets[special + 1].tolist()
    for number, start, stop in zip(special.tolist(), starts, stops, strict=True):
        try:
            keys[number] = key_of(text[start:stop].decode())
        except UnicodeDecodeError:
            valid[number] = False
    return Keyed(stretch, keys, valid)

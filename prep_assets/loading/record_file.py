"""A file of the cache that holds records of JSON, any of which is fetched by one small read.

The records lie in compressed blocks of equally many. The file starts with the sizes of the blocks, which a reader
keeps. That list and each block have a checksum, so nothing else has to be read to trust a record.
"""

import struct
from array import array
from collections.abc import Sequence
from itertools import accumulate

import pyarrow as pa
import xxhash

from prep_assets.errors import CorruptError
from prep_assets.loading.scattered import Range

_BLOCK_BYTES = 4096
"""The mean size of a block before it is compressed. Larger blocks make a smaller file, and a slower read."""
_CODEC = pa.Codec("lz4_raw")
"""Zstandard would save a quarter of the bytes, and take five times as long to read a record."""
_SEPARATOR = b"\0"
"""JSON never holds this byte."""
_FRAME = struct.Struct("<QQQ")
"""What precedes the list or a block: a checksum, and its size as stored and once decompressed."""


def pack(records: Sequence[bytes], seed: int) -> bytes:
    """Return the bytes of a file of one or more records. Only the same `seed` reads it."""
    per_block = max(1, _BLOCK_BYTES * len(records) // (sum(map(len, records)) + len(records)))
    joined = (_SEPARATOR.join(records[first : first + per_block]) for first in range(0, len(records), per_block))
    blocks = [_framed(block, seed + number) for number, block in enumerate(joined, 1)]
    listing = array("Q", [per_block, *map(len, blocks)])
    return b"".join([_framed(listing.tobytes(), seed), *blocks])


class RecordFile:
    """Says where a file's records lie, and takes them from bytes read there. Damage raises `CorruptError`.

    It keeps no descriptor or mapping: a release may have more shards than a process may of those.
    """

    __slots__ = ("_bounds", "_path", "_per_block", "_seed")

    def __init__(self, path: str, seed: int, data: memoryview) -> None:
        listing, listing_end = _unframed(data, seed)
        self._per_block, *sizes = array("Q", listing)
        self._path, self._seed, self._bounds = path, seed, array("Q", accumulate(sizes, initial=listing_end))

    def range_of(self, number: int) -> Range:
        """Return where the block that holds a record lies."""
        block = number // self._per_block
        start = self._bounds[block]
        return self._path, start, self._bounds[block + 1] - start

    def from_block(self, number: int, data: bytes | memoryview) -> bytes:
        """Take a record from the bytes at its `range_of`."""
        block, place = divmod(number, self._per_block)
        return _unframed(data, self._seed + 1 + block)[0].split(_SEPARATOR, place + 1)[place]

    def from_whole(self, number: int, data: memoryview) -> bytes:
        """Take a record from the bytes of the whole file."""
        return self.from_block(number, data[self.range_of(number)[1] :])


def _framed(plain: bytes, seed: int) -> bytes:
    stored: bytes = _CODEC.compress(plain, asbytes=True)
    return _FRAME.pack(_checksum(stored, len(plain), seed), len(stored), len(plain)) + stored


def _unframed(data: bytes | memoryview, seed: int) -> tuple[bytes, int]:
    """Return what the frame at the start of `data` holds, and where that frame ends."""
    if len(data) >= _FRAME.size:
        checksum, stored_size, plain_size = _FRAME.unpack_from(data)
        stored = data[_FRAME.size : _FRAME.size + stored_size]
        if len(stored) == stored_size and _checksum(stored, plain_size, seed) == checksum:
            return _CODEC.decompress(stored, plain_size, asbytes=True), _FRAME.size + stored_size
    raise CorruptError("Metadata in the cache is damaged. Choose a `cache_dir` on another disk.")


def _checksum(stored: bytes | memoryview, plain_size: int, seed: int) -> int:
    return xxhash.xxh3_64_intdigest(stored, seed) ^ plain_size

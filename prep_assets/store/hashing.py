"""Hashes and random draws that are the same in every process. They guard against accidents, not attackers."""

import random
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO

import msgspec
import xxhash
from typing_extensions import Buffer

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

NPY_HEADER_BYTES = 128
_CHUNK_BYTES = 8 << 20


def digest(data: Buffer) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def fingerprint(value: Any) -> str:
    """Hash a JSON-like value, whatever the order of its keys."""
    return digest(msgspec.json.encode(value, order="sorted"))


def hash64(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"))


def short_hash(hexadecimal: str) -> int:
    """Return 64 bits of a `digest`, as the column `file_hash` of a shard has them."""
    return int(hexadecimal[:16], 16)


def array_hash(arrays: Iterable["NDArray[Any]"]) -> int:
    """Hash the values of some arrays, as the column `content` of a shard does."""
    hasher = xxhash.xxh3_64()
    for array in arrays:
        hasher.update(array.data if array.flags.c_contiguous else array.tobytes())
    return hasher.intdigest()


def seeded(*identity: str | int) -> random.Random:
    """Make a generator that depends on `identity`, such as (seed, bundle, uid), and on nothing else."""
    return random.Random(int(fingerprint(identity), 16))


def file_digest(name: str, chunks: Iterable[bytes]) -> str:
    """Hash a stored file's content.

    An array's header gives its length, so it is written last. It is hashed last too, which spares reading the
    array back.
    """
    held = NPY_HEADER_BYTES if name.endswith(".npy") else 0
    hasher, header = xxhash.xxh3_128(), b""
    for chunk in chunks:
        wanted = held - len(header)
        header += chunk[:wanted]
        hasher.update(memoryview(chunk)[wanted:])
    hasher.update(header)
    return hasher.hexdigest()


def stream_digest(name: str, file: BinaryIO) -> str:
    """Give the `file_digest` of a file that is open at its start, in bounded memory."""
    return file_digest(name, iter(lambda: file.read(_CHUNK_BYTES), b""))


def splitmix64(values: "NDArray[np.uint64]") -> "NDArray[np.uint64]":
    """Apply SplitMix64's finaliser to `values` in place, and return them. Distinct values stay distinct."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> shift
        values *= values.dtype.type(factor)
    values ^= values >> 31
    return values

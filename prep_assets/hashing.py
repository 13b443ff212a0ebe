"""Hashes and random draws that are the same in every process. They guard against accidents, not attackers."""

import random
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import msgspec
import xxhash

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

NPY_HEADER_BYTES = 128


def digest(data: "ReadableBuffer") -> str:
    return xxhash.xxh3_128_hexdigest(data)


def fingerprint(value: Any) -> str:
    """The hash of a JSON-like value, whatever the order of its keys."""
    return digest(msgspec.json.encode(value, order="sorted"))


def hash64(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"))


def seeded(*identity: str | int) -> random.Random:
    """A generator that depends on `identity`, such as (seed, bundle, uid), and on nothing else."""
    return random.Random(int(fingerprint(identity), 16))


def file_digest(name: str, chunks: Iterable[bytes]) -> str:
    """The content hash of a stored file.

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

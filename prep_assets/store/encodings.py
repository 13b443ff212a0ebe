"""What encoders made of single files, kept by each file's content and the encoder's identity.

A result is one file: a line of JSON, and then an array's bytes. The line has its own checksum and that of the array.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets.errors import CorruptError, MissingError
from prep_assets.store import Store, format
from prep_assets.store.format import EncodingHeader, File
from prep_assets.store.hashing import digest
from prep_assets.store.takedown_format import Times


@dataclass(frozen=True)
class Encoding:
    array: NDArray[Any] = field(default_factory=lambda: np.empty(0, np.uint8))
    fields: dict[str, Any] = field(default_factory=dict)
    """What was measured on the way, as JSON-like data."""
    drop: tuple[str, str] | None = None
    """A reason and a detail, if the bytes are of no use. The detail names no file."""

    @property
    def taken_down(self) -> set[Times]:
        """The times of the recording that have been erased from it."""
        return {(start, end) for start, end in self.fields.get("taken_down", ())}


class StoredEncoding(NamedTuple):
    encoding: Encoding
    file: File


def save_encoding(store: Store, path: str, encoding: Encoding) -> File:
    array = encoding.array
    body = array.tobytes()
    header = EncodingHeader(path, array.dtype.str, array.shape, digest(body), encoding.fields, encoding.drop)
    data = format.encode(header) + body
    (store.root / path).write(data)
    return File(path, len(data))


def load_encoding(store: Store, path: str) -> StoredEncoding | None:
    """Load a result. It is None if it is absent, damaged, or stored under another's name."""
    try:
        data = (store.root / path).read()
        line, end, body = data.partition(b"\n")
        header = format.decode(line + end, EncodingHeader, store.root / path)
    except (MissingError, CorruptError):
        return None
    if (header.path, header.hash) != (path, digest(body)):
        return None
    array = np.frombuffer(body, header.dtype).reshape(header.shape)
    return StoredEncoding(Encoding(array, header.fields, header.drop), File(path, len(data)))

"""Text files, and the merge done the plain way to check against."""

import bz2
import gzip
import io
import json
import lzma
import unicodedata

from prep_assets.inputs.text import zstd

_FORMATS = {"zst": zstd, "gz": gzip, "gzip": gzip, "xz": lzma, "bz2": bz2}


def packed(name, lines):
    """The bytes of a file of this name. `lines` may be bytes already."""
    data = lines if isinstance(lines, bytes) else "".join(f"{line}\n" for line in lines).encode()
    module = _FORMATS.get(name.split(".")[-1])
    return module.compress(data) if module else data


def unpacked(name, data):
    """The lines of an output, each of which must end with LF."""
    if module := _FORMATS.get(name.split(".")[-1]):
        data = module.decompress(data)
    *lines, rest = data.decode().split("\n")
    assert rest == ""
    return lines


def figures(statistics):
    """The integers of a statistics file, in order."""
    return [value for entry in json.loads(statistics).values() for value in list(entry.values())[1:]]


def plain_merge(files, parallel=b""):
    """The lines kept from the bytes of plain files, and the `figures` of writing them all."""

    def lines(data):
        return [line.removesuffix("\n") for line in io.TextIOWrapper(io.BytesIO(data), "utf-8-sig")]

    def key(line):
        return unicodedata.normalize("NFC", line.strip())

    known, kept, shared, repeated = set(map(key, lines(parallel))), {}, 0, 0
    for line in (line for data in files for line in lines(data)):
        if key(line) in known:
            shared += 1
        elif key(line) in kept:
            repeated += 1
        else:
            kept[key(line)] = line
    count, points, filtered = len(kept), sum(len(line) + 1 for line in kept.values()), shared + repeated
    return list(kept.values()), [count, points, len(known), shared, repeated, filtered, count, filtered + count, count]

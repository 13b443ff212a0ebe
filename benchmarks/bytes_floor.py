#!/usr/bin/env python3
"""The floor of a token build: all of its work on the tokens' bytes, and none on metadata. usage: bytes_floor.py ROOT OUT

It maps each archive, checks CRCs and ranges, joins the streams in the write buffer, hashes, writes and fsyncs.
It reads only what make_bundle.py writes at its defaults.
"""

import mmap
import os
import struct
import sys
import zipfile
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import xxhash
from isal import isal_zlib

NPY_HEADER, FRAME_BYTES = 128, 26


def members(path):
    with path.open("rb") as file:
        mapped = memoryview(mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ))
        listed = zipfile.ZipFile(file).infolist()
    starts = (
        each.header_offset + 30 + sum(struct.unpack_from("<HH", mapped, each.header_offset + 26)) for each in listed
    )
    return {each.filename: (mapped[at : at + each.file_size], each.CRC) for each, at in zip(listed, starts)}


@cache
def write_buffer():
    block = mmap.mmap(-1, 128 << 20, flags=mmap.MAP_PRIVATE)
    block.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(block, "u1")


def checked(member, size):
    data, crc = member
    tokens = np.frombuffer(data, "<u2", offset=NPY_HEADER)
    assert isal_zlib.crc32(data) == crc and tokens.max() < size
    return tokens


def write_part(bundle, out, name):
    semantic, codec, buffer = (
        members(bundle / "mert_25_2x4k" / name),
        members(bundle / "dac_2c_25_12" / name),
        write_buffer(),
    )
    frames = buffer[: len(buffer) // FRAME_BYTES * FRAME_BYTES].view([("semantic", "<u2"), ("codec", "V24")])
    at, hasher = 0, xxhash.xxh3_128()
    for uid in sorted(semantic.keys() & codec.keys()):
        first, rest = checked(semantic[uid], 4000)[::2], checked(codec[uid], 2048).view("V24")
        count = min(len(first), len(rest))
        frames["semantic"][at : at + count], frames["codec"][at : at + count] = first[:count], rest[:count]
        hasher.update(buffer[at * FRAME_BYTES : (at + count) * FRAME_BYTES])
        at += count
    descriptor = os.open(out / hasher.hexdigest(), os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    os.write(descriptor, buffer[: -(-at * FRAME_BYTES // 4096) * 4096])
    os.fsync(descriptor)
    os.close(descriptor)


if __name__ == "__main__":
    bundle, out = Path(sys.argv[1], "bundles/v1/songs"), Path(sys.argv[2])
    out.mkdir(parents=True, exist_ok=True)
    with Pool(4) as pool:  # Two for each core, so that one computes while the other waits for the disk.
        pool.map(partial(write_part, bundle, out), [path.name for path in bundle.glob("mert_25_2x4k/*.npz")], 1)

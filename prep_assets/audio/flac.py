"""Checks a FLAC's header against a sample of its frames, each of which states its own position.

A file that was cut or joined by stream copy keeps its first header, and its frames keep their old positions.
"""

import re
from collections.abc import Iterator
from functools import reduce
from itertools import islice, pairwise
from typing import NamedTuple

from prep_assets.audio.mp3 import ID3V1_BYTES
from prep_assets.audio.source import AudioFile

SIGNATURE = rb"fLaC[\0\x80]\0\0\x22"

_PROBES = [(number / 13) ** 1.3 for number in range(1, 13)]
"""Shares of the file. They are uneven, so that no number of equal recordings falls in step with them."""
_LONGEST_HEADER = 16
_CRC8 = [reduce(lambda crc, _: crc << 1 ^ (0x107 if crc & 0x80 else 0), range(8), byte) for byte in range(256)]


class _FlacFrame(NamedTuple):
    byte: int
    start: int
    stop: int


def header_is_right(file: AudioFile, start: int) -> bool:
    """Return whether the frames run in order from sample 0 to the length that the header gives."""
    info = file.read(start + 8, 18)
    block, samples = int.from_bytes(info[2:4]), int.from_bytes(info[13:]) & (1 << 36) - 1
    window = (int.from_bytes(info[7:10]) or 1 << 16) + _LONGEST_HEADER  # Of the largest frame.
    first = start + 4
    while metadata := file.read(first, 4):
        first += 4 + int.from_bytes(metadata[1:])
        if metadata[0] & 0x80:
            break
    probes = [first, *(first + int(share * (file.size - first)) for share in _PROBES)]
    tail = max(file.size - window - ID3V1_BYTES, first)
    found = {frame for probe in probes for frame in islice(_frames(file, probe, window, block), 1)}
    found.update(_frames(file, tail, window + ID3V1_BYTES, block))
    frames = sorted(found)
    if not frames or frames[-1].byte < tail:
        return False
    is_ordered = all(one.stop <= following.start for one, following in pairwise(frames))
    return is_ordered and (frames[0].start, frames[-1].stop) == (0, samples)


def _frames(file: AudioFile, start: int, count: int, block: int) -> Iterator[_FlacFrame]:
    """Yield the frames whose headers lie in some bytes. The rare false one only costs the slower decoder."""
    data = file.read(start, count)
    for match in re.finditer(rb"\xff[\xf8\xf9](?=[\x10-\xff][\0-\xaf]..)", data, re.DOTALL):
        header = data[match.start() : match.start() + _LONGEST_HEADER]
        size_code, rate_code = divmod(header[2], 16)
        ones = 8 - (header[4] ^ 0xFF).bit_length()  # The position is coded like a character of UTF-8.
        size_at = 4 + max(ones, 1)
        rate_at = size_at + {6: 1, 7: 2}.get(size_code, 0)
        end = rate_at + {12: 1, 13: 2, 14: 2}.get(rate_code, 0) + 1
        if ones == 1 or header[3] & 1 or any(byte >> 6 != 2 for byte in header[5:size_at]):
            continue
        if reduce(lambda crc, byte: _CRC8[crc ^ byte], header[:end], 0):
            continue
        number = reduce(lambda high, byte: high << 6 | byte & 0x3F, header[5:size_at], header[4] & 0x7F >> ones)
        first = number if header[1] & 1 else number * block
        if size_code in (6, 7):
            size = int.from_bytes(header[size_at:rate_at]) + 1
        else:
            size = 192 if size_code == 1 else 144 << size_code if size_code < 6 else 1 << size_code
        yield _FlacFrame(start + match.start(), first, first + size)

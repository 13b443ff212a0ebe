"""Finds the recordings in an MP3 from its frame headers.

Decoders trust the first Xing header for the length, so they stop where a second file begins, and fail at its tags.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from prep_assets.audio.source import AudioFile, Recording, UnreadableError

_MPEG1_KBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_VERSIONS = {b"\xff\xfa": 1, b"\xff\xfb": 1, b"\xff\xf2": 2, b"\xff\xf3": 2, b"\xff\xe2": 4, b"\xff\xe3": 4}
"""The sync words of Layer III, with the number that divides MPEG-1's sample rates."""
_SYNC = rb"\xff[\xfa\xfb\xf2\xf3\xe2\xe3]"
ID3V1_BYTES = 128
_MISCOUNT = 2
"""By how many frames encoders disagree on what a Xing header counts."""


class _Header(NamedTuple):
    size: int
    xing_at: int


class _Frame(NamedTuple):
    size: int
    xing: tuple[int | None, int | None] | None
    """The frames and bytes that it promises, if it is a Xing header."""


@dataclass
class _Run:
    promised: int | None
    frames: int = 0
    spans: list[tuple[int, int]] = field(default_factory=list)

    def add(self, start: int, stop: int) -> None:
        if self.spans and self.spans[-1][1] == start:
            start = self.spans.pop()[0]
        self.spans.append((start, stop))


def skip_tags(file: AudioFile, position: int) -> int:
    """Return the first position from this one on that is in no ID3 tag."""
    while (head := file.read(position, 10)).startswith((b"ID3", b"TAG")) and len(head) == 10:
        size = sum(byte << 7 * n for n, byte in enumerate(head[:5:-1])) + (20 if head[5] & 0x10 else 10)
        position += size if head.startswith(b"ID3") else ID3V1_BYTES
    return position


def recordings(file: AudioFile, start: int) -> list[Recording] | None:
    """Split the frames from `start` on at each Xing header, leaving out tags. Return None if this is no MP3."""
    if start and file.read(start, 1) == b"\0":  # Padding that the tag does not count.
        start = next(file.search(rb"[^\0]", start), start)
    first = _frame(file, start)
    if not (first and _starts_frames(file, start)):
        return None
    frames, size = first.xing or (None, None)
    if frames and size and skip_tags(file, start + size) == file.size:  # The header accounts for every byte.
        return [Recording([(start, file.size)])]
    runs, position = list[_Run](), start
    while position < file.size:
        if not (frame := _frame(file, position)):
            position = _next_frame(file, position)
            continue
        if frame.xing or not runs or runs[-1].frames == runs[-1].promised:
            runs.append(_Run(frame.xing[0] if frame.xing else None))
        runs[-1].frames += not frame.xing
        runs[-1].add(position, min(position + frame.size, file.size))
        position += frame.size
    for run in runs:
        if run.promised and run.frames < run.promised - _MISCOUNT:
            raise UnreadableError(
                f"it is cut off: it holds {run.frames:,} of its header's {run.promised:,} frames", "cut_off"
            )
    kept = [run for run in runs if run.promised or run.frames > _MISCOUNT] or runs
    return [Recording(run.spans, has_length=bool(run.promised)) for run in kept]


def _next_frame(file: AudioFile, start: int) -> int:
    """Skip the tags and padding between frames, or whatever follows the last."""
    position = skip_tags(file, start)
    for found in file.search(_SYNC + rb"|ID3[\2-\4]\0", position):
        if _starts_frames(file, skip_tags(file, found)):
            ending = file.read(max(position, found - 2 * ID3V1_BYTES), min(found - position, 2 * ID3V1_BYTES))
            if ending.strip(b"\0") and b"APETAGEX" not in ending and b"LYRICS" not in ending:
                raise UnreadableError(f"it is damaged: bytes {position:,} to {found:,} are neither sound nor a tag")
            return skip_tags(file, found)
    return file.size


def _starts_frames(file: AudioFile, position: int) -> bool:
    """Return whether three frames follow each other here, which is unlikely to happen by chance."""
    for _ in range(3):
        if not (frame := _frame(file, position)):
            return False
        position = skip_tags(file, position + frame.size)
    return True


def _frame(file: AudioFile, position: int) -> _Frame | None:
    data = file.read(position, 64)
    if not (header := _header(data[:4])):
        return None
    xing = data[header.xing_at :]
    if not xing.startswith((b"Xing", b"Info")) or any(data[6 : header.xing_at]):
        return _Frame(header.size, None)
    flags, counts = int.from_bytes(xing[4:8]), (int.from_bytes(xing[at : at + 4]) for at in (8, 12))
    frames, size = (next(counts) or None if flags & flag else None for flag in (1, 2))
    return _Frame(header.size, (frames, size))


@lru_cache(1024)
def _header(data: bytes) -> _Header | None:
    divisor = _VERSIONS.get(data[:2])
    if len(data) < 4 or not divisor:
        return None
    kbits = (_MPEG1_KBITS if divisor == 1 else _MPEG2_KBITS)[data[2] >> 4]
    rate = (44_100, 48_000, 32_000, 0)[data[2] >> 2 & 3] // divisor
    if not (kbits and rate):
        return None
    samples, side_info = (1152, (32, 17)) if divisor == 1 else (576, (17, 9))
    is_padded, is_mono = data[2] >> 1 & 1, data[3] >> 6 == 3
    return _Header(samples * kbits * 125 // rate + is_padded, 4 + side_info[is_mono])

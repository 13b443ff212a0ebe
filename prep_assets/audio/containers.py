"""Compares what a file's header says with the bytes that it has.

Decoders stop at the end of the first of several files that were joined, and take most cut-off files for short ones.
Neither is an error to them, so both are found here, from the container's framing alone.
"""

import os
import re
import zlib
from collections.abc import Callable
from itertools import pairwise
from typing import Literal, NamedTuple

from prep_assets.audio import flac, mp3
from prep_assets.audio.names import extension
from prep_assets.audio.source import AudioFile, DecoderInput, Recording, UnreadableError

_SLACK_BYTES = 1024
"""How far a size may be off before sound is lost. Some writers count the header in, or leave a few bytes behind."""
_EBML, _SEGMENT, _CLUSTER = map(bytes.fromhex, ("1a45dfa3", "18538067", "1f43b675"))
_ASF = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Chunks(NamedTuple):
    """The layout of a format that is a list of named chunks, one of which holds the samples."""

    first: int
    order: Literal["little", "big"]
    samples: bytes = b"data"
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    size_counts_header: bool = False

    def read(self, file: AudioFile, position: int) -> tuple[bytes, int, int]:
        """Return a chunk's name, and its contents' start and size."""
        length = self.name_bytes + self.size_bytes
        head = file.read(position, length)
        size = int.from_bytes(head[self.name_bytes :], self.order) - (length if self.size_counts_header else 0)
        return head[:4], position + length, max(size, 0)


_CHUNKED = {
    b"RIFF": _Chunks(12, "little"),
    b"RF64": _Chunks(12, "little"),
    b"RIFX": _Chunks(12, "big"),
    b"FORM": _Chunks(12, "big", b"SSND"),
    b"caff": _Chunks(8, "big", size_bytes=8, alignment=1),
    b"riff": _Chunks(40, "little", name_bytes=16, size_bytes=8, alignment=8, size_counts_header=True),
}


def find_recordings(file: AudioFile) -> list[Recording]:
    """Return the recordings in a file, in order. One that is cut off or damaged raises `UnreadableError`."""
    start = mp3.skip_tags(file, 0)
    head = file.read(start, 16)
    if head[:4] in _CHUNKED or head.startswith(b".snd"):
        return _split(file, start, _pcm)
    if head.startswith(b"OggS"):
        return _split(file, start, _ogg)
    if head[4:8] == b"ftyp":
        return _split(file, start, _mp4)
    if head.startswith(b"fLaC"):
        return _flac(file, start)
    if head == _ASF:
        return _split_at(file, start, re.escape(_ASF))
    return mp3.recordings(file, start) or [Recording([(0, file.size)])]


def _split(file: AudioFile, start: int, first: Callable[[AudioFile, int], Recording]) -> list[Recording]:
    found = []
    while start < file.size:
        found.append(first(file, start))
        start = found[-1].spans[-1][1]
    return found


def _split_at(file: AudioFile, start: int, signature: bytes) -> list[Recording]:
    return [Recording([span]) for span in pairwise([start, *file.search(signature, start + 1), file.size])]


def _pcm(file: AudioFile, start: int) -> Recording:
    """Return the WAV, AIFF, CAF or AU file that starts here, with the chunks and tags that follow its samples."""
    magic = file.read(start, 4)
    samples = _find_samples(file, start, magic)
    if not samples:
        return Recording([(start, file.size)])  # The decoder says what is wrong.
    first, size = samples
    if not size:
        is_piped = first < file.size and not _is_chunk(file, first, magic)
    else:
        is_piped = first + size > file.size and _is_placeholder(size)
    if is_piped:  # Its writer could not go back to fill in the size. Of a WAV, libsndfile takes 0 at its word.
        stop = next(file.search(re.escape(file.read(start, 16)), first), file.size)
        return Recording([(start, stop)], has_length=bool(size) or magic != b"RIFF")
    if first + size > file.size + _SLACK_BYTES:
        held = max(file.size - first, 0)
        raise UnreadableError(f"it is cut off: it holds {held:,} of its header's {size:,} bytes of samples", "cut_off")
    return Recording([(start, _skip_metadata(file, first + size, magic))])


def _find_samples(file: AudioFile, start: int, magic: bytes) -> tuple[int, int] | None:
    """Return where the samples start, and their size by the header."""
    layout = _CHUNKED.get(magic)
    if not layout:  # An AU file has one header, and no chunks.
        return start + max(int.from_bytes(file.read(start + 4, 4)), 24), int.from_bytes(file.read(start + 8, 4))
    name, position = b"", start + layout.first
    while name != layout.samples:
        if not _is_chunk(file, position, magic) and file.read(position, 4) != layout.samples:
            return None
        name, first, size = layout.read(file, position)
        position = first + size + -size % layout.alignment
    return first, int.from_bytes(file.read(start + 28, 8), "little") if magic == b"RF64" else size


def _is_placeholder(size: int) -> bool:
    """Return whether a size is about the largest that its field can hold, signed or not."""
    return size >= 1 << 62 or any(abs(size - limit) <= 1 << 24 for limit in (1 << 31, 1 << 32))


def _is_chunk(file: AudioFile, position: int, magic: bytes) -> bool:
    if magic not in _CHUNKED:
        return False
    name, first, size = _CHUNKED[magic].read(file, position)
    return re.fullmatch(rb"[\w (){}+.-]{4}", name) is not None and first + size <= file.size


def _skip_metadata(file: AudioFile, position: int, magic: bytes) -> int:
    """Return where the next recording starts, or else the file's size."""
    while position < file.size:
        position = mp3.skip_tags(file, next(file.search(rb"[^\0]", position), file.size))
        if file.read(position, 4) == magic:
            return position
        if _is_chunk(file, position, magic):
            position = sum(_CHUNKED[magic].read(file, position)[1:])
        elif file.size - position > _SLACK_BYTES and b"APETAGEX" not in file.read(file.size - 160, 160):
            raise UnreadableError(f"{file.size - position:,} bytes follow the end that its header gives")
        else:
            break
    return file.size


def _ogg(file: AudioFile, start: int) -> Recording:
    """Return the link of a chain that starts here. The next begins with a stream's first page."""
    position, has_begun = start, False
    while (page := file.read(position, 27 + 255)).startswith(b"OggS"):
        segments = int.from_bytes(page[26:27])  # The header ends with their number, and their sizes follow it.
        stop = position + 27 + segments + sum(page[27 : 27 + segments])
        if stop > file.size:
            raise UnreadableError("it is cut off in the middle of a page", "cut_off")
        file.read(position, stop - position)  # A bucket reads ahead only while nothing is skipped.
        is_first_page = page[5] & 2
        if is_first_page and has_begun:
            return Recording([(start, position)])
        position, has_begun = mp3.skip_tags(file, stop), not is_first_page
    if found := next(file.search(rb"OggS\0", position), None):
        raise UnreadableError(f"it is damaged: bytes {position:,} to {found:,} are in no page")
    return Recording([(start, file.size)])


def is_intact(source: DecoderInput) -> bool:
    """Return whether all of an Ogg or Matroska file's framing is undamaged. Any other format passes.

    Their decoders skip what is damaged without a word, which looks like a gap in the timestamps.
    """
    size = source.seek(0, os.SEEK_END)
    source.seek(0)
    magic = source.read(4)
    source.seek(0)
    if magic == b"OggS":
        return _has_intact_pages(source)
    return magic != _EBML or _has_intact_elements(source, size)


def _has_intact_pages(source: DecoderInput) -> bool:
    while (head := source.read(27)).startswith(b"OggS"):
        sizes = source.read(head[-1])
        page = head[:22] + bytes(4) + head[26:] + sizes + source.read(sum(sizes))
        # Ogg's checksum is zlib's with the bits in the other order, and with no inversion before or after.
        checksum = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
        if checksum.to_bytes(4).translate(_REVERSED_BITS) != head[22:26]:
            return False
    return True


def _has_intact_elements(source: DecoderInput, stop: int) -> bool:
    """Return whether each of Matroska's elements starts where the last one ends, up to the end of the segment."""
    while source.tell() < stop:
        name, field = _ebml_number(source), _ebml_number(source)
        if not (name and field):
            return False
        unknown = (1 << 7 * len(field)) - 1  # Its writer could not go back to fill in the size.
        size = int.from_bytes(field) & unknown
        if size == unknown and name in (_SEGMENT, _CLUSTER):
            continue
        end = source.tell() + size
        if end > stop:
            return False
        if name == _SEGMENT:
            stop = end
        elif name != _CLUSTER:
            source.seek(end)
    return True


def _ebml_number(source: DecoderInput) -> bytes:
    """Read a number whose leading zero bits count its further bytes. Return nothing if there is none."""
    first = source.read(1).strip(b"\0")
    return first and first + source.read(8 - first[0].bit_length())


def _mp4(file: AudioFile, start: int) -> Recording:
    """Return the boxes from here to the next file's `ftyp`."""
    position = start
    while len(box := file.read(position, 16)) == 16:
        if box[4:8] == b"ftyp" and position > start:
            return Recording([(start, position)])
        size = int.from_bytes(box[:4])
        if size == 1:  # The size follows, in 64 bits.
            size = int.from_bytes(box[8:])
        if size < 8:
            break
        position += size
    return Recording([(start, file.size)])


def _flac(file: AudioFile, start: int) -> list[Recording]:
    if flac.header_is_right(file, start):
        return [Recording([(start, file.size)])]
    spans = (each.spans[0] for each in _split_at(file, start, flac.SIGNATURE))
    return [Recording([(first, _before_id3v1(file, stop))], has_length=False) for first, stop in spans]


def _before_id3v1(file: AudioFile, stop: int) -> int:
    start = max(stop - mp3.ID3V1_BYTES, 0)
    return start if file.read(start, 3) == b"TAG" else stop


class _Format(NamedTuple):
    name: str
    signature: bytes
    extensions: tuple[str, ...]
    always_starts_so: bool = True


_FORMATS = (
    _Format("WAV", rb"RIF[FX]|RF64|BW64|riff", (".wav", ".wave", ".w64", ".rf64")),
    _Format("FLAC", rb"fLaC", (".flac",)),
    _Format("AIFF", rb"FORM", (".aif", ".aiff", ".aifc")),
    _Format("CAF", rb"caff", (".caf",)),
    _Format("AU", rb"\.snd|dns\.", (".au",)),
    _Format("SPHERE", rb"NIST_1A", (".sph",)),
    _Format("WavPack", rb"wvpk", (".wv",)),
    _Format("Monkey's Audio", rb"MAC ", (".ape",)),
    _Format("Ogg", rb"OggS", (".ogg", ".oga", ".opus")),
    _Format("Matroska", _EBML, (".webm", ".mka", ".mkv")),
    _Format("WMA", re.escape(_ASF), (".wma",)),
    _Format("AMR", rb"#!AMR", (".amr",)),
    _Format("MP4", rb"....ftyp", (".m4a", ".mp4", ".m4b", ".mov"), always_starts_so=False),
    _Format("AC-3", rb"\x0b\x77", (".ac3",), always_starts_so=False),
    _Format("AAC", rb"\xff[\xf0\xf1\xf8\xf9]", (".aac",), always_starts_so=False),
    _Format("MP3", rb"\xff[\xe2-\xff]", (".mp3", ".mp2"), always_starts_so=False),
)


def misnamed_format(file: AudioFile, name: str) -> str | None:
    """Return the format that a file holds, if its name says another."""
    head = file.read(mp3.skip_tags(file, 0), 16)
    named = next((each for each in _FORMATS if extension(name) in each.extensions), None)
    held = next((each for each in _FORMATS if re.match(each.signature, head, re.DOTALL)), None)
    if named is None or held == named:
        return None
    if held:
        return held.name
    return "another format" if named.always_starts_so else None

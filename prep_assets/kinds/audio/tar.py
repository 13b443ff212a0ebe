"""Streams the members of a tar, compressed or not, and refuses one that is cut off or damaged."""

import io
import re
import tarfile
from collections.abc import Iterator
from typing import IO, BinaryIO, Self

from prep_assets.errors import CorruptError
from prep_assets.inputs.text import decompressed

_ZEROS, _NO_BYTES = tarfile.EOFHeaderError, tarfile.EmptyHeaderError  # type: ignore[attr-defined]


class _Blocks(io.RawIOBase):
    """A file that is read from an iterator of bytes."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._block = blocks, io.BytesIO()

    def read(self, size: int = -1) -> bytes:
        data = self._block.read(size)
        if not data:
            self._block = io.BytesIO(next(self._blocks, b""))
        return data or self._block.read(size)


class MemberData:
    """A member's bytes. If the tar is damaged there, `read` raises `CorruptError`."""

    def __init__(self, data: IO[bytes], tar: str) -> None:
        self._data, self._tar = data, tar

    def read(self, size: int = -1, /) -> bytes:
        try:
            return self._data.read(size)
        except tarfile.TarError as error:
            raise _damaged(self._tar, error) from error


def tar_members(file: BinaryIO, name: str) -> Iterator[tuple[tarfile.TarInfo, MemberData | None]]:
    """Yield each member but the folders, with its data if it is no link. That can be read until the next is yielded."""
    is_at_end = False

    class Header(tarfile.TarInfo):
        """`tarfile` takes a damaged or missing header for the end, though only a block of zeros marks it."""

        @classmethod
        def fromtarfile(cls, tar: tarfile.TarFile, /) -> Self:
            nonlocal is_at_end
            try:
                header, is_at_end = super().fromtarfile(tar), False
            except tarfile.HeaderError as error:
                is_at_end = isinstance(error, _ZEROS) or (is_at_end and isinstance(error, _NO_BYTES))
                if is_at_end:
                    raise
                raise tarfile.ReadError(error) from error
            return header

    plain = _Blocks(decompressed(file, re.sub(r"(?i)\.tgz$", ".tar.gz", name)))
    try:
        with tarfile.open(None, "r|", plain, tarinfo=Header, ignore_zeros=True, encoding="utf-8") as tar:
            for member in tar:
                data = tar.extractfile(member) if member.isfile() else None
                if not member.isdir():
                    yield member, MemberData(data, name) if data else None
    except tarfile.TarError as error:
        raise _damaged(name, error) from error


def _damaged(name: str, error: Exception) -> CorruptError:
    return CorruptError(f"{name} is cut off or damaged, or is no tar ({error}). Copy or download it again.")

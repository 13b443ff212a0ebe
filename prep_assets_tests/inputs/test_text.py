import bz2
import gzip
import io
import lzma
import random
import tarfile

import pytest

from prep_assets.errors import CorruptError
from prep_assets.inputs.text import read_text, zstd

PACKERS = {"gz": gzip.compress, "zst": zstd.compress, "xz": lzma.compress, "bz2": bz2.compress}
every_compression = pytest.mark.parametrize(("ending", "pack"), PACKERS.items(), ids=PACKERS)


@every_compression
def test_joined_streams_are_read_whole(ending, pack):
    texts = [b"One.\n", b"", b"long " * 500_000, b"Two.\n"]
    assert read_text(b"".join(map(pack, texts)), f"a.txt.{ending.upper()}").encode() == b"".join(texts)


def test_padding_between_streams_is_skipped():
    assert read_text((lzma.compress(b"One.\n") + bytes(8)) * 2, "a.xz") == "One.\n" * 2


@every_compression
def test_a_cut_off_or_damaged_file_fails_by_name(ending, pack):
    data = pack(random.Random(0).randbytes(300).hex().encode())
    for damaged in (b"", data[:5], data[:-1], data + data[:-9], data + b"?" + data[1:], b"Plain text.\n" * 3):
        with pytest.raises(CorruptError, match=rf"a\.{ending} is cut off or damaged"):
            read_text(damaged, f"a.{ending}")


@every_compression
def test_a_compressed_file_under_a_plain_name_is_refused(ending, pack):
    with pytest.raises(CorruptError, match=rf"a\.txt holds a \.{ending} file.*End its name with \.{ending}"):
        read_text(pack(b"One.\n"), "a.txt")
    with pytest.raises(CorruptError, match="Unpack it"):
        read_text(pack(pack(b"One.\n")), f"a.{ending}")


def test_an_archive_of_text_is_not_text():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    with pytest.raises(CorruptError, match=r"holds a \.tar file"):
        read_text(file.getvalue(), "a.gz")


def test_a_file_that_is_merely_called_gz_is_plain():
    assert read_text(b"One.\n", "gz") == "One.\n"

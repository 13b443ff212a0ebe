"""Embedded tags."""

import errno
import io
import struct

import av
import pytest

from prep_assets.audio.tags import has_tags, read_tags
from prep_assets.errors import StorageError
from prep_assets_tests.support.audio import noise
from prep_assets_tests.support.encoding import results
from prep_assets_tests.support.recordings import RATE, clip, metas, talks

SONG = {"artist": "Zoë Quill", "title": "Rain", "genre": "Folk", "lyrics": "It falls\nand falls"}


def tagged(format, codec, tags):
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        container.metadata.update(tags)
        stream = container.add_stream(codec, RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(noise("song", 2 * RATE).T, "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file


@pytest.mark.parametrize(
    ("format", "codec"), [("mp3", "libmp3lame"), ("flac", "flac"), ("ogg", "libopus"), ("ipod", "aac")]
)
def test_tags_are_read(format, codec):
    assert read_tags(tagged(format, codec, SONG)) == SONG
    assert not has_tags(tagged(format, codec, {"comment": "Nothing of use", "title": " "}))


def test_other_places_of_tags():
    assert read_tags(tagged("flac", "flac", {"UNSYNCEDLYRICS": "La"})) == {"lyrics": "La"}
    assert read_tags(tagged("wav", "pcm_s16le", {"title": "Rain"})) == {"title": "Rain"}
    frame = b"USLT" + struct.pack(">IH", 7, 0) + b"\0eng\0La"
    id3 = b"ID3\3\0\0" + struct.pack(">I", len(frame)) + frame
    assert read_tags(io.BytesIO(id3 + clip("a", format="MP3"))) == {"lyrics": "La"}
    chunks = clip("a")[8:] + b"id3 " + struct.pack("<I", len(id3) + 1) + id3 + b"\0"
    assert read_tags(io.BytesIO(b"RIFF" + struct.pack("<I", len(chunks)) + chunks)) == {"lyrics": "La"}


@pytest.mark.parametrize("data", [b"", b"no known format", b"ID3\3", b"OggS" + bytes(40)])
def test_unreadable_tags_are_none(data):
    assert read_tags(io.BytesIO(data)) == {}


def failing(error):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if self.tell():
                raise error
            return super().read(size)

    return Failing(tagged("flac", "flac", SONG).getvalue())


@pytest.mark.parametrize("error", [OSError(errno.EIO, "bad disk"), StorageError("no connection")])
def test_errors_of_the_storage_are_raised(error):
    with pytest.raises(type(error)):
        read_tags(failing(error))


def test_a_seek_outside_the_file_is_no_error_of_the_storage():
    assert read_tags(failing(OSError(errno.EINVAL, "Invalid argument"))) == {}


def test_measuring_keeps_only_whether_there_are_tags(site):
    talks(site, {"song.flac": tagged("flac", "flac", SONG).getvalue(), "plain.wav": 2}).build()
    cached = b"".join(file.read() for file in results(site))
    assert (cached.count(b'"has_tags":true'), cached.count(b'"has_tags":false')) == (1, 1)
    assert b"Quill" not in cached
    assert "has_tags" not in str([metas(site), site.explain("song")])

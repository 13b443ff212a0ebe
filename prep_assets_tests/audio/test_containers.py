"""Files that were joined, cut, piped or cut off give all of their sound, or a reason."""

import errno
import io
import signal
import threading
from contextlib import contextmanager

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets.audio import ffmpeg
from prep_assets.audio.decode import UnreadableError, open_audio
from prep_assets.audio.source import DecoderInput
from prep_assets.backends.local import LocalLocation
from prep_assets.errors import TransientError
from prep_assets_tests.support.audio import encoded, noise, sound
from prep_assets_tests.support.memory import peak_bytes

RATE = 16_000
FIRST, SECOND = noise("first", 2 * RATE, 2), noise("second", RATE + 1, 2)
ID3V2, ID3V1 = b"ID3\4\0\0\0\0\2\0" + bytes(range(256)), b"TAG".ljust(128)
WRITERS = {
    **{name: (lambda samples, name=name: sound(samples, RATE, name)) for name in ("WAV", "RF64", "W64", "AIFF", "AU")},
    **{name: (lambda samples, name=name: sound(samples, RATE, name)) for name in ("CAF", "FLAC", "OGG", "MP3", "M4A")},
    "Opus": lambda samples: encoded([samples], RATE, "ogg", "libopus"),
    "tagged MP3": lambda samples: ID3V2 + sound(samples, RATE, "MP3") + ID3V1,
    "tagged FLAC": lambda samples: sound(samples, RATE, "FLAC") + ID3V1,
    "WMA": lambda samples: encoded([samples], RATE, "asf", "pcm_s16le"),
}


def headerless_mp3(samples):
    return encoded([samples], RATE, "mp3", "libmp3lame", write_xing="0")


class InMemory(LocalLocation):
    def __init__(self, file):
        super().__init__("sound")
        object.__setattr__(self, "file", file)

    @contextmanager
    def open(self, version=None):
        yield self.file


def opened(data):
    return open_audio(InMemory(io.BytesIO(data)))


def decoded(data):
    with opened(data) as audio:
        samples = audio.read()
        assert len(samples) == audio.frames
        return samples


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("second", [FIRST, SECOND], ids=["itself", "another"])
def test_joined_files_give_each_in_turn(format, second):
    files = [WRITERS[format](FIRST), WRITERS[format](second)]
    expected = np.concatenate([decoded(file) for file in files])
    np.testing.assert_array_equal(decoded(b"".join(files)), expected)
    with opened(b"".join(files)) as audio:
        start = audio.frames - RATE * 5 // 4
        np.testing.assert_allclose(audio.read(start, RATE), expected[start : start + RATE], atol=0.05)


@pytest.mark.parametrize(("format", "samples"), [("OGG", SECOND), ("FLAC", SECOND), ("FLAC", SECOND[:500])])
def test_joined_files_of_two_rates_are_refused(format, samples):
    with pytest.raises(UnreadableError, match="at 16000 Hz to one of 2 at 8000 Hz"):
        decoded(sound(FIRST, RATE, format) + sound(samples, 8000, format))


def test_an_mp3_without_a_header_after_one_with_a_header():
    files = [sound(FIRST, RATE, "MP3"), headerless_mp3(SECOND)]
    np.testing.assert_array_equal(decoded(b"".join(files)), np.concatenate([decoded(file) for file in files]))


@pytest.mark.parametrize("tag", [ID3V2, ID3V1 + ID3V2, bytes(300), b"APETAGEX".ljust(32, b"\1")], ids=len)
def test_a_tag_between_an_mp3s_frames_is_no_sound(tag):
    data = sound(np.concatenate([FIRST * 0, FIRST]), RATE, "MP3")
    with av.open(io.BytesIO(data)) as container:
        frames = [packet.pos for packet in container.demux() if packet.size]
    for start in (0, frames[0]):  # With its Xing header, and as VBR without one.
        tagged = decoded(data[start : frames[70]] + tag + data[frames[70] :])
        np.testing.assert_array_equal(tagged, decoded(data[start:]))
        assert len(tagged) == (576 * len(frames) if start else 2 * len(FIRST))


@pytest.mark.parametrize(("format", "codec"), [("ipod", "aac"), ("matroska", "alac")])
def test_a_tag_that_is_not_utf_8_changes_no_sound(format, codec):
    data = encoded([FIRST], RATE, format, codec)
    assert b"Lavf" in data  # The start of the tag that names the muxer.
    np.testing.assert_array_equal(decoded(data.replace(b"Lavf", "Café".encode("latin-1"))), decoded(data))


@pytest.mark.parametrize(("start", "stop"), [(0, 3), (2, 5), (2, None)])
@pytest.mark.parametrize("times", [1, 2])
def test_a_flac_that_was_cut_or_joined_by_stream_copy(start, stop, times):
    data = sound(FIRST, RATE, "FLAC")
    with av.open(io.BytesIO(data)) as container:
        packets = [packet for packet in container.demux() if packet.size]
    kept = packets[start:stop] * times
    expected = np.concatenate([FIRST[packet.pts : packet.pts + packet.duration] for packet in kept])
    np.testing.assert_array_equal(decoded(data[: packets[0].pos] + b"".join(map(bytes, kept))) * 2**15, expected)


@pytest.mark.parametrize(("rate", "samples"), [(44_100, 600_000), (11_025, 4096 + 192), (12_000, 100), (RATE, 4608)])
def test_a_sound_flac_is_not_decoded_to_be_measured_and_its_copies_are_all_found(rate, samples, monkeypatch):
    data = sound(np.resize(FIRST, (samples, 1)) // 256, rate, "FLAC")
    with opened(data * (14 if samples < 10_000 else 2)) as audio:
        assert audio.frames == samples * (14 if samples < 10_000 else 2)
    monkeypatch.setattr(ffmpeg, "FFmpeg", None)
    assert len(decoded(data)) == samples


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
@pytest.mark.parametrize("times", [1, 2])
def test_a_wav_that_was_written_to_a_pipe(size, times):
    data, unknown = sound(FIRST, RATE), size.to_bytes(4, "little")
    piped = data[:4] + unknown + data[8:40] + unknown + data[44:]
    np.testing.assert_array_equal(decoded(piped * times) * 2**15, np.tile(FIRST, (times, 1)))


@pytest.mark.parametrize("trailer", [b"LIST\0\x10\0\0" + b"\xff" * 4096, ID3V2 + ID3V1, bytes(5000), b"\r\n"], ids=len)
def test_what_follows_a_wavs_samples_is_no_sound(trailer):
    np.testing.assert_array_equal(decoded(sound(FIRST, RATE) + trailer) * 2**15, FIRST)


def test_a_wav_that_holds_more_than_its_header_says_is_refused():
    with pytest.raises(UnreadableError, match="bytes follow the end that its header gives"):
        decoded(sound(FIRST, RATE) + SECOND.tobytes())


@pytest.mark.parametrize("format", sorted({*WRITERS, "WebM"} - {"M4A", "WMA"}))
def test_a_cut_off_file_is_refused_even_with_another_behind_it(format):
    data = encoded([FIRST], RATE, "webm", "libopus") if format == "WebM" else WRITERS[format](FIRST)
    with pytest.raises(UnreadableError, match="cut off"):
        decoded(data[: len(data) * 6 // 10])
    if format != "WebM":
        with pytest.raises(UnreadableError):
            decoded(data[: len(data) * 6 // 10] + data)


def test_samples_with_no_header_are_not_guessed_at():
    with pytest.raises(UnreadableError):
        decoded(FIRST.tobytes())


SMALL_FILES = [write(SECOND[:3000]) * 2 for write in WRITERS.values()]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(SMALL_FILES), st.integers(0, 120), st.binary(max_size=4), st.floats(0, 1))
def test_a_damaged_file_gives_no_more_than_it_promises_or_a_reason(data, position, damage, share):
    data = (data[:position] + damage + data[position + len(damage) :])[: int(len(data) * share)]
    try:
        with opened(data) as audio:
            assert sum(map(len, audio.blocks(audio.rate))) <= audio.frames
    except UnreadableError as error:
        reason = str(error)
        assert reason


def test_a_format_without_an_index_is_read_in_bounded_memory_and_in_any_order(monkeypatch):
    monkeypatch.setattr(ffmpeg, "_BLOCK_FRAMES", 1 << 12)
    samples = noise("long", 1 << 19, 2)
    file = io.BytesIO(encoded([samples], RATE, "matroska", "alac"))

    def read():
        with open_audio(InMemory(file)) as audio:
            for start in (400_000, 5, 20_000, 19_000):
                np.testing.assert_array_equal(audio.read(start, 10_000) * 2**15, samples[start : start + 10_000])
            return sum(map(len, audio.blocks(RATE)))

    peak, frames = peak_bytes(read)
    assert frames == len(samples) and peak < samples.nbytes / 2


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG", "MP3", "M4A"])
@pytest.mark.parametrize(
    ("failure", "raised"), [(OSError(errno.EIO, "I/O error"), TransientError), (MemoryError(), MemoryError)]
)
def test_a_failure_of_any_read_is_not_blamed_on_the_data(format, failure, raised):
    class Failing(io.BytesIO):
        def read(self, size):
            self.reads += 1
            if self.reads == self.failing:
                raise failure
            return super().read(size)

    def reads(failing):
        file = Failing(data)
        file.reads, file.failing = 0, failing
        with open_audio(InMemory(file)) as audio:
            audio.read()
        return file.reads

    data = WRITERS[format](SECOND[:3000])
    for failing in range(1, reads(0) + 1):
        with pytest.raises(raised):
            reads(failing)


@pytest.mark.parametrize("format", ["FLAC", "OGG", "M4A"])
def test_ctrl_c_in_a_decoders_callback_is_not_taken_for_the_end_of_the_file(format, monkeypatch):
    def interrupted(self, size):
        if signals:
            signal.pthread_kill(threading.main_thread().ident, signals.pop())
        return read(self, size)

    read, signals = DecoderInput.read, []
    monkeypatch.setattr(DecoderInput, "read", interrupted)
    with opened(WRITERS[format](np.tile(FIRST, (4, 1)))) as audio:
        signals.append(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            audio.read()

"""A file that decodes to its end is whole, and its sound stays at the times that its container gives."""

import io

import av
import numpy as np
import pytest
import soundfile

from prep_assets.annotate.sound import listen
from prep_assets.audio import ffmpeg, libsndfile
from prep_assets.audio.decode import UnreadableError
from prep_assets.audio.names import preference
from prep_assets_tests.audio.test_containers import opened
from prep_assets_tests.support.audio import encoded, noise, sound
from prep_assets_tests.support.encoding import talks
from prep_assets_tests.support.memory import peak_bytes

RATE = 48_000
TUNE = (8000 * np.sin(np.arange(5 * RATE)[:, None] ** 1.2 * 0.003)).astype(np.int16)
FORMATS = {
    "Opus": ("ogg", "libopus", {"page_duration": "20000"}),
    "WebM": ("webm", "libopus", {}),
    "live WebM": ("webm", "libopus", {"live": "1"}),
    "M4A": ("ipod", "aac", {}),
    "fragmented M4A": ("mp4", "aac", {"movflags": "delay_moov", "frag_duration": "700000"}),
    "MKV": ("matroska", "flac", {}),
    "MOV": ("mov", "aac", {}),
}


def written(name, delay=lambda seconds: 0, video_s=0, samples=TUNE):
    """A file in which each packet is stamped `delay(its time)` late."""
    file, (format, codec, options) = io.BytesIO(), FORMATS[name]
    with av.open(file, "w", format, options=options) as container:
        if video_s:
            video = container.add_stream("mpeg4", 5)
            video.width = video.height = 16
        packets = []
        if len(samples):
            stream = container.add_stream(codec, RATE, layout="mono")
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s16", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            packets += [packet for packet in (*stream.encode(frame), *stream.encode(None)) if packet.size]
        latest = -RATE
        for packet in packets:
            latest = max(packet.pts + round(delay(packet.pts / RATE) * RATE), latest + RATE // 1000)
            packet.pts = packet.dts = latest
        for _ in range(5 * video_s):
            packets += video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24"))
        container.mux(sorted(packets, key=lambda packet: packet.pts * packet.time_base))
    return file.getvalue()


def two_gaps(gap):
    return lambda seconds: gap * ((seconds >= 1) + (seconds >= 3))


def heard(data):
    with opened(data) as audio:
        return listen(audio, "sound", [lambda decoding: np.concatenate(list(decoding.blocks))])[0]


def refusal(data):
    with pytest.raises(UnreadableError) as raised:
        heard(data)
    return raised.value


def time_of(samples, seconds):
    """Where the sound that `TUNE` has at this time is."""
    probe = np.fft.rfft(TUNE[round(seconds * RATE) :][: RATE // 5, 0], len(samples))
    return np.fft.irfft(np.fft.rfft(samples[:, 0]) * probe.conj()).argmax() / RATE


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("gap", [0.2, 4])
def test_sound_keeps_its_time_after_gaps(name, gap):
    data = written(name, two_gaps(gap), video_s=2 * (name in ("MKV", "MOV")))
    whole = heard(data)
    assert len(whole) / RATE == pytest.approx(5 + 2 * gap, abs=0.05)
    assert [time_of(whole, each) for each in (0.5, 2, 4)] == pytest.approx([0.5, 2 + gap, 4 + 2 * gap], abs=0.03)
    assert not whole[round(1.1 * RATE) : round((1 + gap) * RATE)].any()
    with opened(data) as audio:
        for start in (round((3.5 + gap) * RATE), RATE // 2):
            np.testing.assert_array_equal(audio.read(start, RATE), whole[start : start + RATE])


@pytest.mark.parametrize("name", ["Opus", "WebM", "M4A"])
def test_small_gaps_add_up(name):
    whole = heard(written(name, lambda seconds: max(seconds, 0) // 0.25 * 0.02))
    assert time_of(whole, 4.5) == pytest.approx(4.5 + 0.36, abs=0.11)


@pytest.mark.parametrize("name", ["WebM", "fragmented M4A"])
@pytest.mark.parametrize("delay", [two_gaps(0.03), lambda seconds: 0.3 * (1 < seconds < 2)], ids=["slight", "made up"])
def test_timestamps_that_are_only_uneven_add_no_silence(name, delay):
    np.testing.assert_array_equal(heard(written(name, delay))[: 4 * RATE], heard(written(name))[: 4 * RATE])


def test_a_gap_is_no_longer_than_later_timestamps_allow():
    whole = heard(written("WebM", lambda seconds: (seconds >= 1) + 0.5 * (1 <= seconds < 2)))
    assert time_of(whole, 4) == pytest.approx(5, abs=0.03)


def test_an_m4a_without_gaps_is_not_decoded_to_be_measured(monkeypatch):
    monkeypatch.setattr(ffmpeg.FFmpeg, "_find_gaps", None)
    assert len(heard(written("M4A"))) == pytest.approx(len(TUNE), abs=1024)


def test_a_long_gap_takes_no_memory_and_an_absurd_one_is_refused():
    def count():
        with opened(data) as audio:
            return sum(map(len, audio.blocks(RATE)))

    data = written("WebM", two_gaps(600))
    peak, frames = peak_bytes(count)
    assert frames > 1200 * RATE
    assert peak < 50 << 20
    assert "skip 2,000.0 hours" in str(refusal(written("WebM", two_gaps(3_600_000))))


@pytest.mark.parametrize(("name", "video_s"), [("Opus", 0), ("WebM", 0), ("MKV", 0), ("MKV", 5)])
@pytest.mark.parametrize("gap", [0, 4])
def test_a_file_that_is_cut_off_stays_so(name, video_s, gap):
    data = written(name, two_gaps(gap), video_s)
    assert refusal(data[: len(data) * 7 // 10]).reason == "cut_off"


def test_an_m4a_that_is_cut_off_after_its_gaps_stays_so(tmp_path):
    with av.open(tmp_path / "a.m4a", "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("aac", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(TUNE.reshape(1, -1), "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        for packet in (*stream.encode(frame), *stream.encode(None)):
            packet.pts = packet.dts = packet.pts + two_gaps(4 * RATE)(packet.pts / RATE)
            container.mux(packet)
    with av.open(tmp_path / "a.m4a") as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    assert refusal((tmp_path / "a.m4a").read_bytes()[: starts[-20]]).reason == "cut_off"


@pytest.mark.parametrize("name", ["Opus", "WebM"])
def test_damage_is_not_taken_for_a_gap(name):
    long = np.tile(TUNE, (3, 1))
    data = bytearray(encoded([long], RATE, *FORMATS[name][:2]))
    start = data.index(b"OggS", len(data) // 2) + 400 if name == "Opus" else len(data) // 2
    data[start : start + 1000] = bytes(1000)
    assert refusal(bytes(data)).reason == "cut_off"


def test_a_video_may_outlast_its_sound():
    assert len(heard(written("MKV", video_s=8))) == len(TUNE)


def wrapped(frames):
    """MP3 frames of mono at 48 kHz, as a WAV."""
    head = encoded([TUNE[:5000]], RATE, "wav", "libmp3lame").partition(b"data")[0]
    body = head[8:] + b"data" + len(frames).to_bytes(4, "little") + frames
    return b"RIFF" + len(body).to_bytes(4, "little") + body


@pytest.mark.parametrize("parts", ["loud, silent", "silent, loud"])
def test_mp3_inside_wav_is_read_to_its_end(parts):
    levels = {"loud": noise("loud", 2 * RATE), "silent": np.zeros((2 * RATE, 1), np.int16)}
    data = sound(np.concatenate([levels[name] for name in parts.split(", ")]), RATE, "MP3")
    with av.open(io.BytesIO(data)) as container:
        frames = [bytes(packet) for packet in container.demux()]  # Without the Xing header.
    data = wrapped(b"".join(frames))
    assert len(heard(data)) / RATE == pytest.approx(4, abs=0.1)
    assert refusal(data[: len(data) // 2]).reason == "cut_off"


@pytest.mark.parametrize("format", ["WAV", "Xing in WAV", "Opus"])
def test_what_libsndfile_reads_in_full_is_left_to_it(format):
    data = {
        "WAV": lambda: encoded([TUNE], RATE, "wav", "libmp3lame"),
        "Xing in WAV": lambda: wrapped(sound(TUNE, RATE, "MP3")),
        "Opus": lambda: written("Opus", two_gaps(0.03)),
    }[format]()
    np.testing.assert_array_equal(heard(data), soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0])


CLICKS = noise("clicks", 10 * RATE) * (np.arange(10 * RATE)[:, None] % 4800 < 100)
"""Vorbis changes the length of its blocks at each."""


def test_vorbis_without_gaps_is_not_decoded_to_be_measured(monkeypatch):
    monkeypatch.setattr(libsndfile.Libsndfile, "_decode_blocks", None)
    with opened(sound(CLICKS, RATE, "OGG")) as audio:
        assert audio.frames == len(CLICKS)


@pytest.mark.parametrize("held", [None, 1.0])
def test_a_wrong_count_of_packets_changes_no_sample(held, monkeypatch):
    monkeypatch.setattr(ffmpeg, "seconds_in_packets", lambda source: held)
    data = sound(CLICKS, RATE, "OGG")
    np.testing.assert_array_equal(heard(data), soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0])


def test_audiobooks_and_videos_are_recordings(site):
    talks(site, "a").settings["datasets"]["music"]["max_invalid_fraction"] = 0.5
    files = {
        "book.m4b": written("M4A", two_gaps(0.5)),
        "film.mkv": written("MKV", video_s=5),
        "clip.mov": written("MOV", video_s=5),
        "mute.mov": written("MOV", video_s=1, samples=TUNE[:0]),
    }
    for name, data in files.items():
        site.put(f"talks/{name}", data)
    assert "not what its name says" not in str(site.build())
    assert set(site.uids()) == {"a", "book", "film", "clip"}
    assert "no audio stream" in site.explain("mute")["drops"][0]["detail"]
    assert min(["a.m4b", "a.mkv", "a.mov", "a.amr"], key=preference) == "a.amr"

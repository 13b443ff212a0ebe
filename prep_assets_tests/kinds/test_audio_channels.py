"""Which channels of a recording its rows are made of, stereo codecs, and the padding of batches."""

import base64
import io
import re
import threading

import numpy as np
import pytest
import soundfile

from prep_assets.annotate import sound as decoding
from prep_assets.annotate.results import load_answers
from prep_assets.backends import LocalLocation
from prep_assets.codecs.demo import DemoCodec
from prep_assets.codecs.lookup import DEMO_CODEC
from prep_assets.store import Store
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.encoding import results
from prep_assets_tests.support.recordings import RATE, drop, metas, samples, talks, tar
from prep_assets_tests.support.site import jsonl

A, B, C = (samples(name, 6) for name in "abc")
STEREO = {"model": DEMO_CODEC, "channels": 2}


def wav(*channels, rate=RATE):
    return sound(np.hstack(channels).astype("int16"), rate)


def tokens(*channels):
    """The tokens of the channels' mean."""
    return DemoCodec().encode((np.hstack(channels).astype("int16") / 2**15).astype("float32").mean(axis=1)).tolist()


def both(left, right):
    return np.hstack([left, right]).tolist()


def turn(text, channel, offset=1, duration=2, file="call.wav", **fields):
    return {"audio_filepath": file, "offset": offset, "duration": duration, "channel": channel, "text": text, **fields}


def call(site, *lines, channels=(A, B), **options):
    return talks(site, {"call.wav": wav(*channels), "manifest.jsonl": jsonl(lines)}, **options)


def heard(site, key="text"):
    """Each row's `channel` and tokens."""
    rows = site.open()
    return {rows.meta(n)[key]: (rows.meta(n).get("channel"), rows[n]["tokens"].tolist()) for n in range(len(rows))}


def cached_tokens(site):
    store = Store(site.store)
    paths = [f"encoded/{entry.name}" for entry in (site.store / "encoded").files(recursive=True)]
    answers = [each for path in paths for each in load_answers(store, path).answers.values()]
    return [each.array for each in answers if each.array.size]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_row_has_the_channels_that_its_record_names(site, device):
    lines = [turn("a", 0), turn("b", 1), turn("ac", [2, 0]), turn("all", [0, 1, 2]), turn("whole", 1, 0, None)]
    call(site, *lines, channels=(A, B // 10, C), codec={"model": DEMO_CODEC, "device": device})
    site.settings["datasets"]["music"]["dedupe"] = ["uid", "content", "similar"]
    assert site.build()["encoded"] == 1
    assert heard(site) == {
        "a": ([0], tokens(A)[25:75]),
        "b": ([1], tokens(B // 10)[25:75]),
        "ac": ([0, 2], tokens(A, C)[25:75]),
        "all": (None, tokens(A, B // 10, C)[25:75]),
        "whole": ([1], tokens(B // 10)),
    }
    is_quiet = {meta["text"] for meta in metas(site) if meta["peak_db"] < -25}
    assert is_quiet == {"b", "whole"}


def test_text_segments_have_their_records_channel(site):
    def side(text, channel):
        return turn(None, channel, 0, None, text_segments=[{"start_s": 1, "end_s": 3, "text": text}])

    quiet = B.copy()
    quiet[: 4 * RATE] //= 10
    call(site, side("a", 0), side("b", 1), channels=(A, quiet)).build()
    assert heard(site) == {"a": ([0], tokens(A)[25:75]), "b": ([1], tokens(quiet)[25:75])}
    assert [meta["text"] for meta in metas(site) if meta["peak_db"] < -25] == ["b"]


def test_a_record_of_a_whole_file_has_its_channel(site):
    call(site, *({"audio_filepath": "call.wav", "channel": n, "text": text} for n, text in enumerate("ab"))).build()
    assert heard(site) == {"a": ([0], tokens(A)), "b": ([1], tokens(B))}


def test_a_channel_that_the_file_lacks_is_a_drop(site):
    call(site, turn("a", 0), turn("none", 2, 3)).build()
    assert list(heard(site)) == ["a"]
    assert drop(site, "call") == "bad_value: its record names channel 2, and the file has 2, counted from 0"


def test_only_a_channel_that_is_newly_named_is_encoded(site):
    call(site, turn("a", 0)).build()
    site.put("rec/manifest.jsonl", jsonl([turn("a", 0, 2)]))
    assert site.build()["encoded"] == 0
    site.put("rec/manifest.jsonl", jsonl([turn("a", 0), turn("b", 1)]))
    assert site.build()["encoded"] == 1
    site.run("gc", "--yes")
    site.run("verify", "--deep")
    assert (len(cached_tokens(site)), site.build("--force")["encoded"]) == (3, 0)


def test_a_codec_encodes_one_channel_at_a_time(site, monkeypatch):
    threads, encode = set(), DemoCodec.encode
    monkeypatch.setattr(DemoCodec, "encode", lambda *args: threads.add(threading.get_ident()) or encode(*args))
    call(site, turn("a", 0), turn("b", 1)).build()
    assert len(threads) == 1


def test_ordinary_files_cost_nothing_more(site, monkeypatch):
    lines = [turn("mono", 0, file="0/a.wav"), turn("stereo", [0, 1], file="0/b.wav")]
    talks(site, {"0.tar": tar({"a.wav": wav(A), "b.wav": wav(A, B)}), "manifest.jsonl": jsonl(lines)})
    opened, decoded, open_file, listen = [], [], LocalLocation.open, decoding.listen
    monkeypatch.setattr(LocalLocation, "open", lambda self, *args: opened.append(self.name) or open_file(self, *args))
    monkeypatch.setattr(decoding, "listen", lambda *args, **named: decoded.append(1) or listen(*args, **named))
    site.build()
    assert heard(site) == {"mono": (None, tokens(A)[25:75]), "stereo": (None, tokens(A, B)[25:75])}
    assert opened.count("0.tar") == 3  # To find the manifest's files, to encode and to build.
    assert (len(decoded), len(results(site))) == (2, 4)


def test_a_mix_that_cancels_gives_way_to_the_loudest_channel(site):
    cancelling = {
        "opposite": (A, -A),
        "another": (B, -B),
        "nearly": (C * -0.8 + A / 50, C),
        "offset": (C + 3000, 3000 - C),
    }
    ordinary = {"plain": (A, B), "wide": (A + B / 2, B / 2 - A), "one_side": (A * 0, B), "silent": (A * 0, A * 0)}
    ordinary["faint"] = (np.sign(A[RATE:]), -np.sign(A[RATE:]))
    talks(site, {f"{name}.wav": wav(*channels) for name, channels in (cancelling | ordinary).items()})
    site.settings["datasets"]["music"]["dedupe"] = "content"
    assert site.build()["encoded"] == 9
    assert heard(site, "id") == {
        "opposite": ([0], tokens(A)),
        "another": ([0], tokens(B)),
        "nearly": ([1], tokens(C)),
        "offset": ([0], tokens(C + 3000)),
        **{name: (None, tokens(*channels)) for name, channels in ordinary.items()},
    }
    (meta,) = (meta for meta in metas(site) if meta["id"] == "opposite")
    assert (meta["silent_share"] < 0.2, meta["bandwidth_hz"], "in_place_of_mix" in meta) == (True, RATE / 2, False)


def test_a_stretch_or_some_channels_may_cancel(site):
    partly = np.vstack([-A[: 3 * RATE], A[3 * RATE :]])
    call(site, turn("early", [1, 2]), turn("late", [1, 2], 3), channels=(B, A, partly)).build()
    assert heard(site) == {"early": ([1], tokens(A)[25:75]), "late": ([1, 2], tokens(A)[75:125])}


@pytest.mark.parametrize("named", [["call#t=1,3"], ["--where", "speaker=anna"]])
def test_a_purge_erases_a_time_from_every_channel(site, named):
    lines = [turn("a", 0, speaker="anna"), turn("b", 1, 4, speaker="ben")]
    call(site, *lines).build()
    site.run("takedown", *named, "--purge", "--yes")
    assert [each[25:75].any() for each in cached_tokens(site)] == [False] * 3
    assert site.build("--force")["encoded"] == 0
    site.put("rec/manifest.jsonl", jsonl([*lines, turn("later", 0, 4, speaker="cleo")]))
    site.build()
    assert [each[25:75].any() for each in cached_tokens(site)] == [False] * 3
    assert heard(site) == {"b": ([1], tokens(B)[100:]), "later": ([0], tokens(A)[100:])}
    site.run("verify", "--deep")


def test_a_channel_that_is_encoded_after_a_purge_lacks_the_time_too(site):
    call(site, turn("a", 0), turn("later", 0, 4)).build()
    site.run("takedown", "call#t=1,3", "--purge", "--yes")
    call(site, turn("later", 0, 4), turn("b", 1, 4)).build()
    assert [each[25:75].any() for each in cached_tokens(site)] == [False] * 3


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_stereo_codec_has_the_sides_next_to_each_other(site, device):
    files = {"pair": (A, B), "opposite": (A, -A), "mono": (C,), "three": (A, B, C), "call": (B, C, A)}
    lines = [{"audio_filepath": f"{name}.wav", "text": name} for name in files if name != "call"]
    lines += [turn("one", 1, 0, None), turn("two", [0, 2], 0, None)]
    recordings = {f"{name}.wav": wav(*channels) for name, channels in files.items()}
    talks(site, recordings | {"manifest.jsonl": jsonl(lines)}, codec=STEREO | {"device": device}).build()
    assert heard(site) == {
        "pair": (None, both(tokens(A), tokens(B))),
        "opposite": (None, both(tokens(A), tokens(-A))),
        "mono": (None, both(tokens(C), tokens(C))),
        "three": (None, both(tokens(A, B, C), tokens(A, B, C))),
        "one": ([1], both(tokens(C), tokens(C))),
        "two": ([0, 2], both(tokens(B), tokens(A))),
    }
    assert max(meta["silent_share"] for meta in metas(site)) < 0.2


def test_stereo_is_resampled_played_and_exported(site):
    talks(site, {"song.wav": wav(A * 0, B, rate=2 * RATE)}, codec=STEREO)
    site.settings["datasets"]["music"]["export"] = "out"
    assert site.run("plan", "--json").json["hours_to_encode"] * 3600 == pytest.approx(3)
    site.build()
    rows = site.open(delays=True)
    assert [stream["name"] for stream in rows.layout["streams"]] == ["bands_left", "bands_right"]
    assert rows.layout["delays"] == [*range(8), *range(8)]
    assert rows.batch([0])["tokens"].shape == (1, 75, 16)
    assert rows[0]["tokens"].tobytes() in site.exported()["data_tr.bin"]

    site.run("listen", "music", "song", "--out", site.folder / "song.wav")
    site.run("report", "music", "--out", site.folder / "card.html")
    (embedded,) = re.findall(r"data:audio/wav;base64,([^\"]+)", (site.folder / "card.html").read_text())
    files = [site.folder / "song.wav", io.BytesIO(base64.b64decode(embedded))]
    for played, rate in (rows.audio(0), rows.decode(rows[0]["tokens"]), *map(soundfile.read, files)):
        assert (played.shape, rate, played.any(axis=0).tolist()) == ((3 * RATE, 2), RATE, [False, True])


def test_mono_and_stereo_share_neither_tokens_nor_a_dataset(site):
    talks(site, {"song.wav": wav(A, B)}).build()
    assert not any(b'"channels"' in (site.store / each.name).read() for each in site.store.files(recursive=True))
    bundles = site.settings["bundles"]
    bundles["wide"] = bundles["talks"] | {"codec": STEREO}
    site.settings["datasets"]["music"]["bundles"] = ["talks", "wide"]
    assert "differ in `codec.channels` (1 and 2)" in site.run("build", code=2).err
    site.settings["datasets"]["music"]["bundles"] = ["wide"]
    site.build()
    assert heard(site, "id") == {"song": (None, both(tokens(A), tokens(B)))}


def test_tokens_may_declare_a_stereo_codec(site):
    talks(site, {"song.wav": wav(A, B)}, codec=STEREO).build()
    stream = {"name": "bands", "codebooks": 16, "size": 1000}
    file = io.BytesIO()
    np.savez(file, made=site.open()[0]["tokens"])
    site.put("made/bands/part_0.npz", file.getvalue())
    layout = {"streams": [stream], "rate_hz": 25}
    made = {"kind": "tokens", "path": "made", "metas": False, "layout": layout, "codec": STEREO | {"codebooks": 8}}
    site.settings["bundles"]["made"] = made
    site.settings["datasets"]["music"]["bundles"] = ["made", "talks"]
    site.build()
    rows = site.open()
    assert np.array_equal(rows.audio(0).samples, rows.audio(1).samples)
    stream["codebooks"] = 17
    assert "have no two halves" in site.run("build", code=2).err


def test_batches_are_padded_to_their_longest_row(site):
    talks(site, {"a.wav": 2, "b.wav": 3}).build()
    assert site.open().batch([0, 1])["tokens"].shape == (2, 75, 8)
    assert site.open(pad_to="row").batch([0, 1])["tokens"].shape == (2, 6016, 8)

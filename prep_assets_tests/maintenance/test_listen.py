"""A release's codec: declaring it, mixing bundles by it, and hearing rows through it."""

import base64
import io
import json
import re
import sys

import numpy as np
import pytest
import soundfile

from prep_assets.codecs.demo import DemoCodec
from prep_assets.codecs.lookup import DEMO_CODEC
from prep_assets.errors import ConfigError
from prep_assets.maintenance.report import render_report
from prep_assets.store import Store
from prep_assets_tests.support.audio import noise, sound
from prep_assets_tests.support.browser import browser_page
from prep_assets_tests.support.maintenance import holding
from prep_assets_tests.support.site import npz

BANDS = {"name": "codes", "codebooks": 8, "size": 1000}
TOKENS = np.random.default_rng(0).integers(1000, size=(80, 8))
OWN_CODEC = "from prep_assets.codecs.demo import DemoCodec\n\n\nclass Mine(DemoCodec):\n    version = '1'\n"


def add_tokens(site, codec, name="old", streams=(BANDS,), **layout):
    for stream in streams:
        site.put(f"{name}/{stream['name']}/part_0.npz", npz({name: TOKENS[:, : stream["codebooks"]]}))
    layout = {"rate_hz": 25, "row_frames": 50, "streams": list(streams), **layout}
    bundle = {"kind": "tokens", "path": name, "metas": False, "layout": layout}
    site.settings["bundles"][name] = bundle | ({"codec": codec} if codec else {})
    site.settings["datasets"]["music"] = {"bundles": ["*"], "export": "out"}


def add_recordings(site, model=DEMO_CODEC):
    for name in ("a", "b"):
        site.put(f"talks/{name}.wav", sound(noise(name, 51_200), 16_000))
    bundle = {"kind": "audio", "path": "talks", "codec": {"model": model}, "layout": {"row_frames": 50}}
    site.settings["bundles"]["talks"] = bundle
    site.settings["datasets"]["music"] = {"bundles": ["*"], "export": "out"}


def heard(site, uid, *options):
    site.run("listen", "music", uid, "--out", site.folder / "heard.wav", *options)
    return soundfile.read(site.folder / "heard.wav", dtype="float32")


def refusal(site, uid, *options):
    result = site.run("listen", "music", uid, "--out", site.folder / "heard.wav", *options, code=None)
    assert result.code and not (site.folder / "heard.wav").exists()
    return result.err


def card(site):
    site.run("report", "music", "--out", site.folder / "card.html")
    return (site.folder / "card.html").read_text()


def sounds(page):
    return re.findall(r'<audio controls src="data:audio/wav;base64,([^"]+)"', page)


def test_declaring_a_codec_rebuilds_no_part_and_needs_no_model(site):
    add_tokens(site, None)
    site.build()
    assert "codec" not in site.open().layout
    assert "codec" not in Store(site.store).release("music").settings["bundles"]["old"]
    assert "does not name its codec" in refusal(site, "old")
    assert "cannot be played" not in card(site)

    declared = {"model": "nobody/nothing", "revision": "v2"}
    site.settings["bundles"]["old"]["codec"] = declared
    assert site.build()["built"] == 0
    identity = json.loads(site.exported()["layout.json"])["layout"]["codec"]
    assert identity == site.open().layout["codec"] == declared | {"codebooks": 8}


@pytest.mark.parametrize("order", [["old", "talks"], ["talks", "old"]])
def test_recordings_and_tokens_of_one_codec_share_a_dataset(site, order):
    add_tokens(site, {"model": DEMO_CODEC})
    add_recordings(site)
    site.settings["datasets"]["music"]["bundles"] = order
    site.build()
    dataset = site.open(delays=True)
    assert sorted(set(site.uids())) == ["a", "b", "old"]
    assert dataset.layout["codec"]["revision"] == "1" and dataset.layout["streams"][0]["name"] == "bands"
    assert dataset.batch(range(6))["delayed"].shape == (6, 57, 8)
    assert len(site.exported()["data_tr.bin"]) == 6 * 50 * 8 * 2


@pytest.mark.parametrize(
    ("codec", "layout", "said"),
    [
        ({"model": "kyutai/mimi"}, {}, f"differ in codec (kyutai/mimi and {DEMO_CODEC})"),
        ({"model": DEMO_CODEC, "revision": "10"}, {}, f"with revision 10 and {DEMO_CODEC} with revision 1)"),
        (None, {}, "name it in each `tokens` bundle"),
        ({"model": DEMO_CODEC}, {"row_frames": 60}, "row_frames (60 and 50)"),
        ({"model": DEMO_CODEC}, {"streams": [BANDS | {"size": 1024}]}, "pad_tokens"),
    ],
)
def test_two_codecs_are_refused_by_name(site, codec, layout, said):
    add_tokens(site, codec, **layout)
    add_recordings(site)
    error = site.run("build", code=2).err
    assert said in error and "'old' and 'talks'" in error


def test_a_bundle_that_states_no_revision_does_not_bridge_two(site):
    for name, revision in {"a": None, "b": "1", "c": "2"}.items():
        add_tokens(site, {"model": DEMO_CODEC, "revision": revision}, name)
    assert "'b' and 'c' differ in codec" in site.run("plan", code=2).err


@pytest.mark.parametrize(("more", "said"), [({"codebooks": 4}, "has 8"), ({"streams": ["code"]}, "mean 'codes'")])
def test_a_declared_codec_must_fit_the_layout(site, more, said):
    add_tokens(site, {"model": DEMO_CODEC, **more})
    assert said in site.run("plan", code=2).err


def test_rows_are_decoded_without_padding_and_from_the_codecs_own_streams(site):
    streams = [{"name": "semantic", "codebooks": 1, "size": 4000}, BANDS]
    add_tokens(site, {"model": DEMO_CODEC, "streams": ["codes"]}, streams=streams)
    site.build()
    first, last = DemoCodec().decode(TOKENS[:50]), DemoCodec().decode(TOKENS[50:])
    samples, rate = site.open().audio(-1)
    assert rate == 16_000 and np.array_equal(samples, last)
    assert heard(site, "old")[0] == pytest.approx(np.concatenate([first, last]).clip(-1, 1), abs=1e-4)
    assert heard(site, "old", "--segment", 1)[0] == pytest.approx(last.clip(-1, 1), abs=1e-4)


def test_any_tokens_are_decoded_with_or_without_the_other_streams_and_bad_ones_are_named(site):
    streams = [{"name": "semantic", "codebooks": 1, "size": 4000}, BANDS]
    add_tokens(site, {"model": DEMO_CODEC, "streams": ["codes"]}, streams=streams)
    site.build()
    rows, made_up = site.open(), TOKENS[::-3]
    for tokens in (made_up, made_up.tolist(), np.insert(made_up, 0, 3999, axis=1)):
        samples, rate = rows.decode(tokens)
        assert rate == 16_000 and np.array_equal(samples, DemoCodec().decode(made_up))
    assert not len(rows.decode(made_up[:0]).samples)
    for tokens, said in [
        (np.vstack([made_up, [1000] * 8]), "Frame 27 has 1000 in codebook 0, whose tokens are from 0 to 999"),
        (made_up - 1000, "Frame 0 has -"),
        (made_up.ravel(), r"shape \(frames, 9\), not \(216,\)"),
        (made_up / 2, "whole numbers"),
    ]:
        with pytest.raises(ConfigError, match=said):
            rows.decode(tokens)


@pytest.mark.parametrize(
    ("codec", "layout", "said"),
    [
        ({"model": DEMO_CODEC, "revision": "0"}, {}, "has revision 1, not 0"),
        ({"model": DEMO_CODEC}, {"rate_hz": 20}, "the release has codebooks of 1000 at 20 Hz"),
        ({"model": "/moved/away"}, {}, "Say where it is"),
    ],
)
def test_a_codec_other_than_the_one_that_made_the_rows_is_not_used(site, codec, layout, said):
    add_tokens(site, codec, **layout)
    site.build()
    assert said in refusal(site, "old")
    page = card(site)
    assert said in page and not sounds(page)


def test_listen_says_why_it_has_nothing_to_write_and_replaces_no_recording(site):
    add_recordings(site)
    site.put("talks/empty.wav", b"")
    site.build()
    assert "It was dropped: empty" in refusal(site, "empty")
    assert "Check the spelling" in refusal(site, "c")
    assert "Choose from: 0, 1" in refusal(site, "a", "--segment", 2)
    assert ".wav" in site.run("listen", "music", "a", "--out", site.folder / "a.mp3", code=2).err
    site.put("mine.wav", sound(noise("mine", 100), 8000))
    assert "did not write it" in site.run("listen", "music", "a", "--out", site.folder / "mine.wav", code=1).err
    inside = site.run("listen", "music", "a", "--out", site.folder / "talks/new.wav", code=2).err
    assert "would become a recording of the bundle 'talks'" in inside


def test_speakers_give_their_own_samples(site):
    for name in ("p1/x/1", "p2/x/1"):
        site.put(f"wav/{name}.wav", sound(noise(name, 16_000), 8000))
    site.settings["bundles"]["voices"] = {"kind": "speakers", "path": "wav", "chunk_duration": 1, "split_ratio": 1}
    site.settings["datasets"]["music"] = {"bundles": ["voices"]}
    site.build()
    expected = noise("p1/x/1", 16_000)[:, 0] / 2**15
    uid = site.open().to_pandas()["uid"].min()
    samples, rate = heard(site, uid)
    assert rate == 8000 and np.array_equal(samples, expected)
    assert any(np.array_equal(site.open().audio(row).samples, expected[8000:]) for row in range(4))
    with pytest.raises(ConfigError, match="Only `tokens` and `audio` have a codec"):
        site.open().decode(TOKENS)
    assert len(sounds(card(site))) == 4


def test_a_name_in_a_store_imports_nothing(site, monkeypatch):
    site.put("my_own_codec.py", OWN_CODEC.encode())
    add_tokens(site, {"model": "my_own_codec:Mine"})
    site.build()
    monkeypatch.chdir(site.folder)
    monkeypatch.syspath_prepend(site.folder)
    declared = site.settings["bundles"]["old"].pop("codec")
    with pytest.raises(ConfigError, match="`import my_own_codec` first"):
        site.open().audio(0)
    assert "not imported" in refusal(site, "old") and not sounds(card(site))
    assert "my_own_codec" not in sys.modules

    assert len(site.open().audio(0, codec="my_own_codec:Mine").samples) == 50 * 640
    assert len(site.open().audio(0).samples) == 50 * 640
    del sys.modules["my_own_codec"]
    site.settings["bundles"]["old"]["codec"] = declared
    assert len(heard(site, "old")[0]) == 80 * 640
    del sys.modules["my_own_codec"]


def test_a_model_in_a_folder_may_move_but_not_change(site):
    pytest.importorskip("transformers")
    from prep_assets_tests.support.codecs import save_tiny, whole_decode

    model = save_tiny("mimi", site.folder / "models/tiny")
    add_recordings(site, "models/tiny")
    del site.settings["bundles"]["talks"]["layout"]
    site.build()
    moved = (site.folder / "models/tiny").rename(site.folder / "moved")
    assert "Say where it is" in refusal(site, "a")
    save_tiny("mimi", site.folder / "models/tiny", seed=1)
    assert "has revision" in refusal(site, "a")

    dataset = site.open()
    samples, rate = dataset.audio(0, codec=moved)
    assert rate == 2400 and samples == pytest.approx(whole_decode(model, dataset[0]["tokens"]), rel=1e-3, abs=1e-2)
    assert len(heard(site, "a", "--codec", moved)[0]) == len(samples)


def test_a_card_downloads_no_model(site, monkeypatch):
    monkeypatch.setattr("prep_assets.codecs.checkpoint.download", lambda *_: pytest.fail("The hub was asked."))
    add_tokens(site, {"model": "nobody/nothing"})
    site.build()
    assert re.search("is not on this machine|Add the .*codec", card(site))


def test_a_card_plays_its_samples_until_they_are_purged(site):
    add_recordings(site)
    site.build()
    store = Store(site.store)
    assert not sounds(render_report(store, store.release("music")).decode())
    played = sounds(card(site))[site.uids().index("a")]
    samples, _ = soundfile.read(io.BytesIO(base64.b64decode(played)))
    assert samples == pytest.approx(heard(site, "a", "--segment", 0)[0])

    site.run("report")
    needle = played[2000:2200].encode()
    assert holding(site, [needle])
    for name in ("card.html", "heard.wav"):
        (site.folder / name).unlink()
    site.run("takedown", "a", "--purge", "--yes", "-j", 1)
    site.run("report")
    assert not holding(site, [needle])


@pytest.mark.servers
def test_a_browser_can_play_a_cards_samples(site):
    add_recordings(site)
    site.build()
    card(site)
    with browser_page() as page:
        page.goto((site.folder / "card.html").as_uri())
        player = page.locator("audio").first
        assert player.evaluate("async audio => { audio.muted = true; await audio.play(); return audio.duration }") == 2

"""What each kind of change makes the steps of `annotate` do again, counted at the models."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import soundfile

from prep_assets_tests.support import speech
from prep_assets_tests.support.audio import noise, sound
from prep_assets_tests.support.encoding import RATE, results, talks, wav
from prep_assets_tests.support.maintenance import flip
from prep_assets_tests.support.memory import peak_bytes
from prep_assets_tests.support.site import Site, jsonl
from prep_assets_tests.support.speech import ALL_STEPS, annotated, own, ran, rows_of

ANN, BOB = "ann: apple birch cedar delta", "bob: ebony fjord grape heron igloo"
SHOW = [ANN, 2, BOB, 2, f"{ANN} jelly koala", 0.5, "ann: lemon mango newt otter"]
EVERY, PEAK = own("Every"), own("Peak")


@pytest.fixture
def built(any_site, models, calls):
    annotated(any_site, [*ALL_STEPS, PEAK], show=SHOW, other=[BOB])
    assert set(ran(any_site).values()) == {2}
    assert len(models.take()) == len(models.take("quality")) == len(calls.take()) == 4
    return any_site


def steps(site):
    return site.settings["bundles"]["talks"]["annotate"]


def test_a_rename_a_threshold_and_another_codec_run_no_step(built, models, calls):
    site = built
    site.put("talks/new/name.wav", (site.root / "talks/show.wav").read())
    (site.root / "talks/show.wav").delete()
    site.settings["bundles"]["talks"]["parts"] = 5
    assert ran(site, "--allow-removed") == {}
    assert {speaker.rpartition("/")[0] for (speaker,) in rows_of(site, "speaker")} == {"new/name", "other"}

    site.settings["datasets"]["music"]["where"] = {"mos": {"min": 2.5}}
    assert ran(site) == {}
    assert len(site.open()) == 3

    site.settings["bundles"]["talks"]["codec"] = {"model": f"{__name__}:Coarse"}
    assert ran(site) == {"codec": 2}
    assert models.take() == models.take("quality") == calls.take() == []


class Coarse:
    version, sample_rate, frame_samples, streams = "1", 8000, 640, (("level", 1, 100),)

    def __init__(self, device): ...

    def encode(self, samples):
        return (np.abs(samples).reshape(-1, 640).max(axis=1, keepdims=True) * 99).astype(int)


def test_a_step_added_at_the_end_or_its_version_runs_that_step(built, models, calls, monkeypatch):
    site, batched = built, own("Batched", field="more")
    steps(site).append(batched)
    assert ran(site) == {batched["use"]: 2}
    assert [call["step"] for call in calls.take()].count("more") == 4

    monkeypatch.setattr(speech.Batched, "version", "2")
    assert ran(site) == {batched["use"]: 2}
    assert {call["step"] for call in calls.take()} == {"batch", "more"}
    assert models.take() == models.take("quality") == []


def test_other_boundaries_run_the_later_steps_on_the_rows_that_moved_and_never_the_codec(built, models, calls):
    steps(built)[0] = {"use": "utterances", "max_s": 5}
    assert ran(built) == {"utterances": 2, "speakers": 1, "transcript": 1, "quality": 1, PEAK["use"]: 1}
    assert models.take() == models.take("quality") == [3.4, 2.2]
    assert len(calls.take()) == 2


def test_another_transcriber_runs_only_the_steps_that_read_its_fields(built, models, calls):
    steps(built).append(own("Peak", field="said_in", reads="lang"))
    ran(built)
    calls.take()
    steps(built)[2] = speech.TRANSCRIPT | {"language": "de"}
    assert ran(built) == {"transcript": 2, PEAK["use"]: 2}
    assert {call["step"] for call in calls.take()} == {"said_in"}
    assert models.take("quality") == []
    assert set(rows_of(built, "said_in")) == {("de",)}


def test_a_step_runs_again_for_a_field_of_the_records_or_a_name_only_if_it_reads_that(site, calls):
    reading = [own("Peak", field=f"saw_{name}", reads=name) for name in ("id", "title")]
    talks(site, "a", annotate=[PEAK, *reading], overlays=["titles.jsonl"])
    for title, expected in (("One", ["peak", "saw_id", "saw_title"]), ("Two", ["saw_title"])):
        site.put("titles.jsonl", jsonl({"id": uid, "title": title} for uid in "ab"))
        site.build()
        assert [call["step"] for call in calls.take()] == expected
    site.put("talks/b.wav", wav("a"))
    site.build()
    assert [call["step"] for call in calls.take()] == ["saw_id"]
    assert rows_of(site, "saw_id", "saw_title") == [("a", "Two"), ("b", "Two")]


@pytest.mark.servers
def test_a_kill_loses_minutes_of_a_long_recording_at_most(site, calls, tmp_path):
    talks(site, "", annotate=[own("Every", seconds=10), PEAK]).put("talks/long.wav", wav("long", 1200))
    site.save()
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "prep_assets", "build", "-j", "1", "-c", str(site.config)]
    killed = subprocess.run(command, env=os.environ | {"STEP_KILL": "100", "TMPDIR": str(scratch)}, check=False)
    assert killed.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
    assert len(calls.take()) == 100
    assert list(scratch.glob("prep-assets-sound-*/0"))

    site.run("gc", "--yes")
    subprocess.run(command, env=os.environ | {"TMPDIR": str(scratch)}, check=True)
    assert 20 <= len(calls.take()) <= 32
    assert len(site.open()) == 120
    assert not list(scratch.glob("prep-assets-sound-*")), "the sound that the killed build had decoded is still there"


def test_the_codec_too_goes_on_within_a_long_recording_and_gives_the_same_tokens(site, tmp_path, monkeypatch):
    from prep_assets.codecs.demo import DemoCodec

    plain = talks(Site(tmp_path / "plain"), "")
    for each in (talks(site, "", annotate=[PEAK]), plain):
        each.put("talks/long.wav", sound(noise("long", 22_050 * 910), 22_050))
    plain.build()
    seconds, encode = [], DemoCodec.encode

    def failing(self, samples):
        if sum(seconds) > 700 and failing.is_armed:
            raise RuntimeError("out of luck")
        seconds.append(len(samples) / RATE)
        return encode(self, samples)

    failing.is_armed = True
    monkeypatch.setattr(DemoCodec, "encode", failing)
    site.build(code=1)
    failing.is_armed, seconds[:] = False, []
    site.build()
    assert sum(seconds) == pytest.approx(310, abs=2)
    ours, theirs = (
        np.concatenate([row["tokens"] for row in map(each.open().__getitem__, range(len(each.open())))])
        for each in (site, plain)
    )
    assert ours.shape == theirs.shape
    assert (ours != theirs).mean() < 1e-4
    assert len(results(site)) == 3, "the pieces are kept beside the whole"


def test_a_recording_is_decoded_once_for_all_steps(site, models, monkeypatch):
    annotated(site, [*ALL_STEPS, PEAK], show=SHOW)
    opened, original = [], soundfile.SoundFile.__init__
    monkeypatch.setattr(soundfile.SoundFile, "__init__", lambda *a, **k: opened.append(1) or original(*a, **k))
    site.build()
    assert len(opened) == 1
    site.settings["bundles"]["talks"]["min_seconds"] = 1
    assert (site.build()["built"], len(opened)) == (1, 1)


def test_memory_does_not_grow_with_the_recording(tmp_path, models):
    def peak(minutes):
        site = annotated(Site(tmp_path / str(minutes)), [*ALL_STEPS, PEAK], show=[ANN, 28] * 2 * minutes)
        return peak_bytes(site.build)[0]

    peak(1)
    assert peak(30) < 1.25 * peak(10)


def test_one_long_recording_uses_every_worker_and_gives_the_same_bytes(site, tmp_path, calls):
    alone = Site(tmp_path / "alone")
    for each in (site, alone):
        talks(each, "", annotate=[EVERY, PEAK]).put("talks/long.wav", wav("long", 200))
    site.build("-j", 3)
    assert len({call["pid"] for call in calls.take()} - {os.getpid()}) > 1
    alone.build()
    assert site.release_bytes() == alone.release_bytes()


def test_copies_are_annotated_once(site, calls):
    talks(site, "", annotate=[EVERY, PEAK])
    for uid in "abcd":
        site.put(f"talks/{uid}.wav", wav("same", 6))
    assert ran(site, "-j", 2) == {"codec": 1, EVERY["use"]: 1, PEAK["use"]: 1}
    assert (len(calls.take()), len(site.open())) == (3, 12)


class Slow(speech.Peak):
    def annotate(self, samples, row):
        time.sleep(0.5)
        return super().annotate(samples, row)


def test_a_copy_with_listed_stretches_waits_for_the_one_that_is_being_cut(site, calls):
    talks(site, "", manifest="m.jsonl")
    for uid in "ab":
        site.put(f"talks/{uid}.wav", wav("same", 6))
    site.put("m.jsonl", jsonl([{"id": "a"}, *({"id": "b", "offset": at, "duration": 2} for at in (0, 2, 4))]))
    site.settings["bundles"]["talks"]["min_seconds"] = 1
    site.build()
    site.settings["bundles"]["talks"]["annotate"] = [EVERY, f"{__name__}:Slow"]
    site.build("-j", 2)
    assert (len(calls.take()), len(site.open())) == (3, 6)


def test_plan_gc_and_verify_cover_the_steps(site, calls):
    def seconds():
        return [round(hours * 3600) for hours in site.run("plan", "--json").json["hours_to_annotate"].values()]

    talks(site, "", annotate=[EVERY, PEAK]).put("talks/a.wav", wav("a", 6))
    assert seconds() == [6, 6]
    site.build()
    steps(site)[1] = own("Peak", field="other")
    assert seconds() == [0, 6]
    steps(site)[:] = [own("Every", last=1), PEAK]
    assert seconds() == [6, 6]
    site.build()
    before = len(results(site))
    site.run("gc", "--keep", 1, "--yes")
    assert (before, len(results(site))) == (8, 5)

    calls.take()
    flip(next(each for each in results(site) if b'"peak"' in each.read()))
    site.run("verify", "--deep", code=1)
    site.run("verify", "--deep", "--repair", "-j", 1)
    site.run("verify", "--deep")
    assert len(calls.take()) == 3


def test_plan_counts_a_step_that_is_unfinished_and_none_that_has_nothing_to_do(site, monkeypatch):
    def seconds():
        return [round(hours * 3600) for hours in site.run("plan", "--json").json["hours_to_annotate"].values()]

    talks(site, "", annotate=[EVERY, PEAK]).put("talks/told.wav", wav("told", 5))
    site.put("talks/told.txt", b"Words.")
    site.build()
    steps(site).append(own("Peak", field="more"))
    assert seconds() == [0, 5]

    steps(site).pop()
    site.put("talks/long.wav", sound(np.concatenate([speech.tone(100, 98), speech.tone(100, 2, 0.99)]), RATE))
    monkeypatch.setenv("STEP_FAULT", "0.98")
    site.build(code=1)
    assert seconds() == [0, 100]


def test_progress_tells_the_time_that_is_left_within_one_recording(site, monkeypatch):
    monkeypatch.setattr("prep_assets.annotate.progress._SETTLED_S", 0)
    monkeypatch.setattr("prep_assets.cli.pipeline._LOG_EVERY_S", 0)
    talks(site, "", annotate=[EVERY, PEAK]).put("talks/long.wav", wav("long", 120))
    lines = [line for line in site.run("build", "-j", 1).err.splitlines() if line.startswith("Encoding files: 0")]
    shares = [int(line.partition("(")[2].partition("%")[0]) for line in lines]
    assert shares == sorted(shares)
    assert len(set(shares)) > 4
    assert lines[-1].endswith(" s left")

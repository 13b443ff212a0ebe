"""Talks made of tones, small stand-ins for the models that understand them, and steps of a user's own.

A voice is a low tone, and a word a high one on top of it. Music is a high tone alone.
"""

import json
import os
import signal
from itertools import groupby
from pathlib import Path

import numpy as np

from prep_assets.speech import voices
from prep_assets.speech.activity import FRAME
from prep_assets.speech.whisper import Heard
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.encoding import RATE, talks

VOICES = {"ann": 200, "bob": 400, "cy": 600}
WORDS = "apple birch cedar delta ebony fjord grape heron igloo jelly koala lemon mango newt otter pearl".split()  # noqa: SIM905
WORD_S = 0.5
TRANSCRIPT = {"use": "transcript", "model": "whisper"}
ALL_STEPS = ["utterances", "speakers", TRANSCRIPT, "quality"]


def tone(hertz, seconds, level=0.2):
    return level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * RATE)) / RATE)


def samples_of(*turns):
    """Each turn is `"ann: apple birch"`, `"music"` for three seconds of it, or the seconds of a pause."""
    pieces = []
    for turn in turns:
        if isinstance(turn, str) and turn != "music":
            voice, *words = turn.replace(":", "").split()
            said = np.concatenate([tone(1000 + 150 * WORDS.index(word), WORD_S, 0.1) for word in words])
            pieces.append(said + tone(VOICES[voice], len(words) * WORD_S))
        else:
            pieces.append(tone(5000, 3) if turn == "music" else np.zeros(round(turn * RATE)))
    return np.concatenate(pieces).astype(np.float32)


def talk(*turns):
    return sound(samples_of(*turns), RATE)


def _spectra(samples, size):
    blocks = np.pad(samples, (0, -len(samples) % size)).reshape(-1, size)
    return np.abs(np.fft.rfft(blocks * np.hanning(size))) / size, np.fft.rfftfreq(size, 1 / RATE)


class StandIns:
    """Takes the place of the four models in this process. `heard` lists the seconds that each was given."""

    def __init__(self, monkeypatch):
        self.heard = {"whisper": [], "quality": []}
        self.languages, self.says = [], None
        monkeypatch.setattr("prep_assets.annotate.speech.speech_probabilities", self.probabilities)
        monkeypatch.setattr("prep_assets.annotate.speech.load_whisper", lambda weights, device: self)
        monkeypatch.setattr("prep_assets.speech.voices.embed", self.embed)
        monkeypatch.setattr("prep_assets.speech.dnsmos.scores", self.scores)

    def take(self, model="whisper"):
        found, self.heard[model] = self.heard[model], []
        return found

    def probabilities(self, samples):
        spectra, hertz = _spectra(samples, FRAME)
        return (spectra[:, hertz < 800].max(axis=1) > 0.01).astype(np.float32)

    def embed(self, signals, device):
        size, step = round(voices.WINDOW_S * RATE), round(voices.STEP_S * RATE)
        found = []
        for each in signals:
            each = np.resize(each, max(len(each), size))
            windows = (each[first : first + size] for first in range(0, len(each) - size + 1, step))
            vectors = np.array([_spectra(window, 4096)[0][:, :256].sum(axis=0) ** 2 for window in windows])
            found.append((vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)).astype(np.float32))
        return found

    def knows(self, language):
        return language in ("en", "de")

    def transcribe(self, windows):
        self.heard["whisper"] += [round(len(each.samples) / RATE, 1) for each in windows]
        self.languages += [each.language for each in windows]
        return [self.says or Heard(self._words(each.samples), each.language or "en", -1, 10, 0.01) for each in windows]

    def _words(self, window):
        spectra, hertz = _spectra(window, 1600)
        high = spectra[:, (hertz > 900) & (hertz < 3400)]
        numbers = [round((910 + 10 * each.argmax() - 1000) / 150) for each in high if each.max() > 0.01]
        return " ".join(WORDS[number] for number, own in groupby(numbers) if len(list(own)) > 2)

    def scores(self, samples, device):
        self.heard["quality"].append(round(len(samples) / RATE, 1))
        return {"mos": min(round(len(samples) / RATE, 1), 5), "mos_signal": 3.0, "mos_background": 4.0}


def annotated(site, steps=ALL_STEPS, **recordings):
    """Give `site` the bundle `talks` with these steps, and a recording of each list of turns."""
    talks(site, "", annotate=list(steps))
    (site.folder / "whisper").mkdir(exist_ok=True)
    (site.folder / "whisper/config.json").write_text('{"model_type": "whisper"}')
    for uid, turns in recordings.items():
        site.put(f"talks/{uid}.wav", talk(*turns))
    return site


def rows_of(site, *fields, split="tr"):
    rows = site.open(split=split)
    metas = [rows.meta(row) for row in range(len(rows))]
    return [tuple(meta.get(field) for field in fields) for meta in metas] if fields else metas


def ran(site, *arguments, code=0):
    """Build, and say on how many recordings each step ran that ran at all."""
    built = site.build(*arguments, code=code)
    return {use: count for use, count in (built["annotated"] | {"codec": built["encoded"]}).items() if count}


def own(name, **options):
    return {"use": f"{__name__}:{name}", **options}


class Log:
    """The calls of the steps below, from whichever process."""

    def __init__(self, path, monkeypatch):
        self._path = path
        path.touch()
        monkeypatch.setenv("STEP_LOG", str(path))

    def take(self):
        calls = list(map(json.loads, self._path.read_text().splitlines()))
        self._path.write_text("")
        return calls


def _log(**facts):
    if log := os.environ.get("STEP_LOG"):
        if str(len(Path(log).read_text().splitlines())) == os.environ.get("STEP_KILL"):
            os.kill(os.getpid(), signal.SIGKILL)
        with open(log, "a") as file:
            file.write(json.dumps({"pid": os.getpid(), **facts}) + "\n")


class Every:
    """Cuts rows of one length. `last` shortens the last."""

    version, sample_rate = "1", 8000

    def __init__(self, device, seconds=2, last=0, **fields):
        self.seconds, self.last, self.fields = seconds, last, fields

    def cut(self, samples):
        count = len(samples) // self.sample_rate // self.seconds
        for number in range(count):
            end = (number + 1) * self.seconds - self.last * (number == count - 1)
            yield {"start_s": number * self.seconds, "end_s": end, **self.fields}


class Peak:
    """Raises on a row that is as loud as `$STEP_FAULT`."""

    version, sample_rate = "1", 16_000

    def __init__(self, device, field="peak", reads=None):
        self.device, self.field, self.reads = device, field, reads

    def annotate(self, samples, row):
        if samples.max() >= float(os.environ.get("STEP_FAULT", 9)):
            raise RuntimeError("too loud")
        _log(step=self.field, start=row["start_s"], samples=len(samples), device=self.device)
        return {self.field: row.get(self.reads) if self.reads else samples.max().round(2)}


class Batched(Peak):
    def annotate_batch(self, samples, rows):
        _log(step="batch", rows=len(rows), device=self.device)
        return [self.annotate(*pair) for pair in zip(samples, rows, strict=True)]

"""Several steps on one recording: each is cached alone, may read the others, and shares their decoding."""

import json
import os
import sys

import numpy as np
import pytest
import soundfile

from prep_assets.annotate.step import WHOLE, Row, Step
from prep_assets.kinds.audio.kind import Audio
from prep_assets.kinds.uidwise import Item
from prep_assets.records.record import Stretch
from prep_assets.store.encodings import Encoding
from prep_assets_tests.support.encoding import results, talks, wav
from prep_assets_tests.support.site import jsonl
from prep_assets_tests.support.tts import codes, corpus, put_clip

RAN = []
SETTINGS = {}


class Cut(Step):
    """Stands in for a model that finds utterances."""

    name = "cut"

    @property
    def identity(self):
        return {"step": self.name, "at": SETTINGS["at"]}

    def run(self, sound, rows):
        RAN.append(self.name)
        return [Encoding(fields={"at": SETTINGS["at"]})]


class Count(Step):
    """Stands in for a model that is run on each utterance."""

    name, reads = "count", ("cut",)

    @property
    def identity(self):
        return {"step": self.name, "version": SETTINGS["version"]}

    def rows(self, source, earlier):
        return [Row(Stretch(*times)) for times in earlier["cut"][WHOLE].fields["at"]]

    def run(self, sound, rows):
        if SETTINGS.get("fault"):
            raise RuntimeError("no model")
        RAN.extend(row.stretch[:2] for row in rows)
        counts = np.zeros((len(rows), 1), int)
        for number, samples, _ in sound.excerpts([row.stretch for row in rows]):
            counts[number] += len(samples)
        return [Encoding(count) for count in counts]


class Stepped(Audio):
    def steps(self):
        return [*super().steps(), CUT, COUNT]

    def recipe(self):
        return super().recipe() | {"steps": [step.identity for step in self.steps()]}

    def find_uids(self, job):
        sources = list(self.sources(job))
        counts = {each.uid: found["count"] for each, found in zip(sources, job.results.of(sources), strict=True)}
        for item in super().find_uids(job):
            if isinstance(item, Item):
                item.facts["counts"] = [int(each.array[0]) for each in counts[item.uid].values()]
            yield item


CUT, COUNT = Cut(), Count()


@pytest.fixture
def stepped(site):
    SETTINGS.clear()
    SETTINGS.update(at=[[0, 1], [0.5, 6], [7, 9]], version=1)
    talks(site, "").put("talks/a.wav", wav("a", 8))
    site.settings["bundles"]["talks"]["kind"] = f"{__name__}:Stepped"

    def build(code=0):
        RAN.clear()
        return site.build(code=code)["encoded"], RAN.copy()

    return build


def test_a_step_reads_an_earlier_one_and_runs_only_on_what_has_changed(site, stepped):
    assert stepped() == (1, ["cut", (0, 1), (0.5, 6), (7, 9)])
    assert site.open().meta(0)["counts"] == [16_000, 88_000, 16_000]

    os.rename(site.folder / "talks/a.wav", site.folder / "talks/b.wav")
    assert stepped() == (0, [])
    SETTINGS["at"] = [[0, 1], [0.5, 5], [7, 9]]
    assert stepped() == (0, ["cut", (0.5, 5)])
    assert site.open().meta(0)["counts"] == [16_000, 72_000, 16_000]
    SETTINGS["version"] = 2
    assert stepped() == (0, [(0, 1), (0.5, 5), (7, 9)])

    site.run("gc", "--yes")
    assert len(results(site)) == 4
    site.run("verify", "--deep")


def test_a_step_that_raises_fails_its_part_and_loses_no_other_steps_work(stepped):
    SETTINGS["fault"] = True
    assert stepped(code=1) == (1, ["cut"])
    SETTINGS["fault"] = False
    assert stepped() == (0, [(0, 1), (0.5, 6), (7, 9)])


def test_a_purge_removes_every_steps_results(site, stepped):
    site.put("talks/kept.wav", wav("kept", 8))
    stepped()
    SETTINGS["at"] = [[0, 2]]
    stepped()
    site.run("takedown", "a", "--purge", "--yes")
    assert len({each.name.partition(".")[0] for each in results(site)}) == 1
    assert stepped() == (0, [])


def test_the_codec_and_measuring_share_one_decoding(site, monkeypatch):
    opened, original = [], soundfile.SoundFile.__init__
    talks(site, "ab")
    monkeypatch.setattr(
        soundfile.SoundFile, "__init__", lambda *given, **more: opened.append(1) or original(*given, **more)
    )
    site.build()
    assert (len(opened), len(results(site))) == (2, 4)


def test_copies_with_different_stretches_are_encoded_once_and_each_measured(site):
    talks(site, "", manifest="m.jsonl")
    for name in "abc":
        site.put(f"talks/{name}.wav", wav("same", 6))
    site.put("m.jsonl", jsonl({"id": name, "offset": at, "duration": 2} for at, name in enumerate("abc")))
    assert site.run("build", "--json", "-j", 2).json["encoded"] == 1
    assert len({site.open().meta(row)["loudness_lufs"] for row in range(3)}) == 3


EMBEDDER = b"""
import pathlib

def embed(samples, rate):
    with pathlib.Path(__file__).with_name("embedded.log").open("a") as log:
        log.write(f"{len(samples)}\\n")
    return [len(samples), 1]
"""


def test_the_tts_embedder_hears_each_clip_once(site, monkeypatch):
    monkeypatch.delitem(sys.modules, "logged_voices", raising=False)
    site.put("logged_voices.py", EMBEDDER)
    corpus(site, "a", speaker_embedder="logged_voices:embed", speaker_size=2, buckets=1)
    put_clip(site, "talk", codes("talk", 150))
    site.put("g/audios/a.wav", wav("a", 0.4))
    site.put("g/audios/talk.wav", wav("talk", 3))

    def heard(text, second, *arguments):
        (log := site.folder / "embedded.log").write_text("")
        stretches = [{"path": "talk.wav", "offset": at, "duration": length} for at, length in ((0, 1), (1, second))]
        site.put("g/train.json", jsonl([{"path": "a.wav", "text": text}, *stretches]))
        site.build(*arguments)
        return sorted(map(json.loads, log.read_text().split()))

    assert heard("Hello.", 1.5) == [6400, 16_000, 24_000]
    assert heard("Corrected.", 1.5) == []
    assert site.open().meta(0)["text"] == "Corrected."
    assert heard("Corrected.", 2) == [32_000]
    assert [site.open()[row]["speaker"][0, 0] for row in range(3)] == [6400, 16_000, 32_000]
    assert heard("Corrected.", 2, "--force") == [6400, 16_000, 32_000]


def test_no_vector_from_before_an_edit_of_the_embedder_is_used(site, monkeypatch):
    corpus(site, "ab", speaker_embedder="edited_voices:embed", speaker_size=1, buckets=1)
    for stem in "ab":
        site.put(f"g/audios/{stem}.wav", wav(stem, 0.4))
    for vector, stems in ((1, "ab"), (22, "a"), (22, "ab")):
        monkeypatch.delitem(sys.modules, "edited_voices", raising=False)
        site.put("edited_voices.py", f"def embed(samples, rate): return [{vector}]".encode())
        site.put("g/train.json", jsonl({"path": f"{stem}.wav"} for stem in stems))
        site.build()
    assert [site.open()[row]["speaker"][0, 0] for row in range(2)] == [22, 22]

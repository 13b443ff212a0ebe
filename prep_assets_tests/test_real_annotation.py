"""The built-in steps on their real models. Whisper and Mimi are downloaded by name."""

import json

import jiwer
import numpy as np
import pytest
import yaml

from benchmarks.make_talks import make_talks
from benchmarks.score_talks import score
from prep_assets import open_dataset
from prep_assets.speech import RATE, dnsmos
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.real_models import command, spoken, transcribe, words_in
from prep_assets_tests.support.speech import annotated, rows_of

pytestmark = [pytest.mark.servers, pytest.mark.usefixtures("hub_cache")]

TINY = {"use": "transcript", "model": "openai/whisper-tiny"}


@pytest.mark.timeout(900)
def test_init_and_build_make_a_corpus_of_real_talks_and_listen_plays_a_rows_words(real_data, tmp_path):
    make_talks(real_data / "librispeech", real_data / "recordings/vibe_ace.ogg", tmp_path, seed=11)
    command("init", "audio", "--annotate", cwd=tmp_path)
    settings = yaml.safe_load((tmp_path / "prep.yaml").read_text())
    ((name, bundle),) = settings["bundles"].items()
    bundle["annotate"][2]["model"] = "openai/whisper-base"
    (tmp_path / "prep.yaml").write_text(yaml.safe_dump(settings))
    assert set(json.loads(command("build", "--json", cwd=tmp_path))["annotated"].values()) == {4}

    dataset = open_dataset(tmp_path / "store", name)
    rows = [dataset.meta(row) for row in range(len(dataset))]
    found = score(list(map(json.loads, (tmp_path / "truth.jsonl").read_text().splitlines())), rows)
    assert found["word_errors"] <= 0.15
    assert found["speech_kept"] >= 0.88
    assert found["not_speech"] == 0
    assert found["two_speakers"] <= 0.03
    assert found["same"] >= 0.85
    assert found["apart"] >= 0.97
    assert {row["lang"] for row in rows} == {"en"}

    row = max((row for row in rows if row["end_s"] - row["start_s"] > 5), key=lambda row: row["asr_confidence"])
    command("listen", name, f"{row['id']}#t={row['start_s']},{row['end_s']}", "--out", "row.wav", cwd=tmp_path)
    (heard,) = transcribe([tmp_path / "row.wav"])
    assert jiwer.wer(" ".join(words_in(row["text"])), " ".join(heard)) <= 0.3


def test_other_voices_languages_and_noise(site, tmp_path):
    rng, pause = np.random.default_rng(0), np.zeros(RATE // 2)
    first = spoken("It is going to rain in the afternoon, so please remember to close the windows.", "en-us", tmp_path)
    second = spoken("Thank you very much for listening, and we will see you again next week.", "en-us+f3", tmp_path)
    german = spoken("Guten Morgen. Heute ist das Wetter sehr schön, und wir gehen in den Garten.", "de", tmp_path)
    annotated(site, ["utterances", "speakers", TINY, "quality"])
    site.put("talks/two.wav", sound(np.concatenate([first, pause, second, pause, first]), RATE))
    site.put("talks/german.wav", sound(german, RATE))
    site.put("talks/hiss.wav", sound(rng.normal(0, 0.1, 5 * RATE), RATE))
    assert site.build()["datasets"]["music"]["bundles"]["talks"]["uids"]["dropped"] == {"no_speech": 1}
    speakers, languages = zip(*rows_of(site, "speaker", "lang"), strict=True)
    assert ([speakers.index(each) for each in speakers], languages) == ([0, 1, 2, 1], ("de", "en", "en", "en"))
    assert "remember to close" in rows_of(site)[1]["text"]
    assert set(json.loads((site.folder / "codecs.lock").read_text())) > {"openai/whisper-tiny@main"}


@pytest.mark.parametrize("seconds", [0.7, 9.5, 19])
def test_scores_are_those_of_the_makers_code(seconds, tmp_path):
    from speechmos import dnsmos as makers

    speech = np.resize(spoken("One two three, and a few more words after that.", "en", tmp_path), int(seconds * RATE))
    samples = (speech + np.linspace(0, 0.05, len(speech)) * np.random.default_rng(0).normal(size=len(speech))).astype(
        "f4"
    )
    theirs = makers.run(samples.clip(-1, 1), RATE)
    expected = {"mos": theirs["ovrl_mos"], "mos_signal": theirs["sig_mos"], "mos_background": theirs["bak_mos"]}
    assert dnsmos.scores(samples, "cpu") == pytest.approx(expected, abs=0.001)


def test_a_model_that_cannot_be_loaded_is_an_error_and_the_work_before_it_is_kept(site, tmp_path):
    annotated(site, ["utterances", {"use": "transcript", "model": "whisper"}])
    site.put("talks/a.wav", sound(spoken("Welcome to the program, and thank you.", "en-us", tmp_path), RATE))
    assert "cannot be converted" in site.run("build", "-j", 1, code=2).err
    annotated(site, ["utterances", TINY])
    assert site.build()["annotated"] == {"utterances": 0, "transcript": 1}

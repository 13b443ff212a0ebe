"""From recordings to a model that speaks, by `examples/train_speech.py`, with the real Mimi and a pretrained model."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers

from prep_assets import open_dataset
from prep_assets.loading import BlockSampler
from prep_assets.loading.torch import Loader
from prep_assets_tests.support.real_models import command, spoken

pytestmark = pytest.mark.servers

EXAMPLE = Path(__file__).parents[1] / "examples" / "train_speech.py"
SAID = {
    "2414-128291-0009": "but behold these kine",
    "533-1066-0000": "when churchyards yawn",
    "2414-128291-0003": "what do i here seek",
}


@pytest.fixture
def project(tmp_path, hub_cache):
    """A release of three clips of LibriSpeech or, where that is not at hand, of their words in a synthetic voice."""
    (folder := tmp_path / "talks").mkdir()
    for uid, text in SAID.items():
        (folder / f"{uid}.txt").write_text(text)
        if real_data := os.environ.get("PREP_ASSETS_REAL_DATA"):
            shutil.copy(Path(real_data, f"librispeech/{uid}.ogg"), folder)
        else:
            soundfile.write(folder / f"{uid}.wav", spoken(text, "en-us", tmp_path), 16_000)
    (project := tmp_path / "project").mkdir()
    command("init", "../talks", cwd=project)
    command("build", "-j", 1, cwd=project)
    return project


@pytest.mark.timeout(900)
def test_the_example_resumes_learns_its_clips_by_heart_and_stops_at_their_ends(project):
    def train(steps):
        options = [SAID["533-1066-0000"], "--steps", str(steps), "--block-size", "350"]
        subprocess.run([sys.executable, EXAMPLE, "store", "talks", *options], cwd=project, check=True)
        return json.loads((project / f"run/checkpoint-{steps}/trainer_state.json").read_text())["log_history"]

    first, second = train(20), train(400)
    assert second[0] == first[0] and second[-1]["loss"] < 0.1 < 5 < first[0]["loss"]
    tokenizer, model = (
        transformers.ByT5Tokenizer(),
        transformers.LlamaForCausalLM.from_pretrained(project / "run/checkpoint-400"),
    )
    rows = open_dataset(project / "store", "talks", tokenizer=tokenizer, audio_offset=len(tokenizer))
    for row in range(len(SAID)):
        start = torch.tensor([rows.start_ids(rows.meta(row))])
        ids = model.generate(start, eos_token_id=rows.end_id, max_length=700, use_cache=True)[0]
        assert ids[-1] == rows.end_id and np.array_equal(rows.unflatten(ids), rows[row]["tokens"])
    (heard, rate), (expected, _) = soundfile.read(project / "run/speech.wav"), rows.filter(uid="533-1066-0000").audio(0)
    assert rate == 24_000 and np.abs(expected).max() > 0.05
    np.testing.assert_allclose(heard, expected.clip(-1, 1), atol=1e-4)


def test_a_pretrained_model_gives_packed_rows_the_loss_of_those_rows_alone(project):
    name = "distilbert/distilgpt2"
    tokenizer, model = (
        each.from_pretrained(name) for each in (transformers.AutoTokenizer, transformers.AutoModelForCausalLM)
    )
    rows = open_dataset(project / "store", "talks", tokenizer=tokenizer, audio_offset=len(tokenizer))
    model.resize_token_embeddings(rows.vocab_size, mean_resizing=False)
    with torch.no_grad():
        alone = [{key: torch.tensor(value) for key, value in rows.batch([row]).items()} for row in range(len(SAID))]
        counts = [(batch["labels"] != -100).sum() for batch in alone]
        mean = np.average([model(**batch).loss for batch in alone], weights=counts)
        (packed,) = Loader(BlockSampler(rows, 1100, 1))  # Longer than the model's 1,024 positions.
        assert model(**packed).loss == pytest.approx(mean, rel=1e-5)

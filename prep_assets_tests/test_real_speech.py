"""From recordings to a release and back to words, with the real Mimi and Whisper, which are downloaded by name."""

import json
import re
import subprocess
from difflib import SequenceMatcher

import numpy as np
import pytest
import soundfile

from prep_assets import open_dataset
from prep_assets_tests.support.real_models import command, mono, transcribe, words_in
from prep_assets_tests.support.site import run

SPOKEN = {
    "welcome": "Welcome to the program. Today we will talk about music.",
    "weather": "It is going to rain in the afternoon, so please remember to close the windows.",
    "more/goodbye": "Thank you very much for listening, and we will see you again next week.",
}


def plain_tokens(path, mimi):
    import torch

    samples = mono(path, 24_000)
    with torch.inference_mode():
        whole = torch.from_numpy(np.pad(samples, (0, -len(samples) % 1920)))[None, None]
        return mimi.encode(whole, num_quantizers=8).audio_codes[0].T.numpy()


@pytest.mark.servers
@pytest.mark.timeout(900)
def test_init_and_build_give_mimis_own_tokens_and_listen_gives_the_words_back(tmp_path, hub_cache):
    from transformers import MimiModel

    from prep_assets_tests.support.codecs import whole_decode

    files = {uid: tmp_path / f"talks/{uid}.wav" for uid in SPOKEN}
    for uid, file in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", file, SPOKEN[uid]], check=True)
    mimi = MimiModel.from_pretrained("kyutai/mimi")
    expected = {uid: plain_tokens(file, mimi) for uid, file in files.items()}

    for workers in (1, 2):
        (project := tmp_path / f"with_{workers}").mkdir()
        command("init", "../talks", cwd=project)
        assert json.loads(command("build", "--json", "-j", workers, cwd=project))["encoded"] == len(files)
        dataset = open_dataset(project / "store", "talks")
        found = {dataset.meta(row)["id"]: dataset[row]["tokens"] for row in range(len(dataset))}
        np.testing.assert_equal(found, expected)
        assert re.fullmatch("[0-9a-f]{40}", dataset.layout["codec"]["revision"])

    heard = [tmp_path / f"{number}.wav" for number in range(len(files))]
    for uid, file in zip(files, heard, strict=True):
        run("listen", "talks", uid, "--out", file, "-c", project)
        samples, rate = soundfile.read(file)
        assert rate == 24_000
        np.testing.assert_allclose(samples, whole_decode(mimi, expected[uid]).clip(-1, 1), atol=1e-3)
    words = [word for clip in transcribe(heard) for word in clip]
    # The smallest Whisper mishears a word or two of a synthetic voice, and which ones differs between machines.
    assert SequenceMatcher(None, words, words_in(" ".join(SPOKEN.values()))).ratio() >= 0.85, words

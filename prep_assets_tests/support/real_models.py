"""Real speech from espeak-ng, and a real Whisper to tell what a sound says."""

import re
import subprocess
import sys

import soundfile
import soxr


def command(*arguments, cwd):
    done = subprocess.run([sys.executable, "-m", "prep_assets", *map(str, arguments)], cwd=cwd, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def mono(path, rate):
    samples, own = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(axis=1), own, rate)


def words_in(text):
    return re.findall(r"[a-z']+", text.lower())


def transcribe(paths):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    features = processor([mono(path, 16_000) for path in paths], sampling_rate=16_000, return_tensors="pt")
    ids = model.generate(features.input_features, language="en", task="transcribe")
    return [words_in(text) for text in processor.batch_decode(ids, skip_special_tokens=True)]


def spoken(text, voice, folder):
    """Samples at 16 kHz."""
    subprocess.run(["espeak-ng", "-v", voice, "-s", "140", "-w", folder / "spoken.wav", text], check=True)
    return mono(folder / "spoken.wav", 16_000)

"""Writes a few short recordings of synthetic voices, with no text, for the walk-through of speech. Needs espeak-ng.

python examples/make_talks.py talks
"""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

RATE = 22_050  # That of espeak-ng.
TALKS = {
    "weather": [
        ("en-us", "Good morning, and welcome to the program."),
        ("en-us+f3", "It is going to rain in the afternoon."),
        ("en-us", "Please remember to close the windows."),
    ],
    "travel": [
        ("en-us+f3", "Our train is waiting at the station."),
        ("en-us", "Thank you very much for your help."),
    ],
    "street": [("en-us", "We will see you again next week.")],  # Under noise.
}


def say(voice: str, text: str) -> np.ndarray:
    wav = subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "--stdout", text], capture_output=True, check=True)
    return soundfile.read(io.BytesIO(wav.stdout))[0]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    rng, pause = np.random.default_rng(0), np.zeros(2 * RATE)
    for name, turns in TALKS.items():
        samples = np.concatenate([piece for turn in turns for piece in (pause, say(*turn))])
        noise = rng.normal(0, 0.03, len(samples)) if name == "street" else 0
        soundfile.write(folder / f"{name}.flac", samples + noise, RATE)
    soundfile.write(folder / "hiss.flac", rng.normal(0, 0.05, 5 * RATE), RATE)
    print(f"Wrote {len(TALKS) + 1} recordings to {folder}")

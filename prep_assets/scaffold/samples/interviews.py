"""Synthesised conversations with subtitles and scores, for `prep-assets demo`. One of them was uploaded twice."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from prep_assets.codecs.lookup import DEMO_CODEC
from prep_assets.errors import needs_extra
from prep_assets.scaffold.samples.speakers import RATE, hum

_PITCHES = {"anna": 220, "ben": 115, "carla": 190, "dmitri": 100, "emeka": 140, "fern": 250}
_EPISODES = {
    "ep1": [
        ("anna", "How long have you kept the lighthouse?", 4.3),
        ("ben", "Eleven years, come April.", 4.1),
        ("anna", "And is it lonely?", 4.4),
        ("ben", "Sorry, that is the foghorn.", 1.6),
        ("ben", "Only when the ferry is late.", 3.9),
    ],
    "ep2": [
        ("carla", "When do the ovens go on?", 4.2),
        ("dmitri", "At four, before the gulls are up.", 3.8),
        ("carla", "What sells out first?", 4.0),
        ("dmitri", "The rye, every single day.", 4.1),
    ],
    "ep3": [
        ("emeka", "Who taught you to build boats?", 4.5),
        ("fern", "My aunt did, in this very shed.", 4.2),
        ("emeka", "Could you turn off the saw?", 2.1),
        ("fern", "There, that is better.", 4.4),
    ],
}
"""Each turn has a speaker, their words, and a made-up rating of the sound from 1 to 5."""
_TURN_S, _PAUSE_S = 3, 1
_NOISY_BELOW = 3


def write_sample(folder: Path) -> dict[str, Any]:
    with needs_extra("audio"):
        import soundfile

    root, rng = folder / "bundles" / "interviews", np.random.default_rng(0)
    root.mkdir(parents=True)
    scores = ["id,offset,duration,mos"]
    for episode, turns in _EPISODES.items():
        sound, cues = [], ["WEBVTT"]
        for number, (speaker, words, mos) in enumerate(turns):
            start = number * (_TURN_S + _PAUSE_S)
            noise = rng.normal(0, 0.1 if mos < _NOISY_BELOW else 0, _TURN_S * RATE)
            sound += [hum(_PITCHES[speaker], _TURN_S, rng) + noise, np.zeros(_PAUSE_S * RATE)]
            cues.append(f"00:{start:02d}.000 --> 00:{start + _TURN_S:02d}.000\n<v {speaker}>{words}")
            scores.append(f"{episode},{start},{_TURN_S},{mos}")
        soundfile.write(root / f"{episode}.wav", np.concatenate(sound), RATE, "PCM_16")
        (root / f"{episode}.vtt").write_text("\n\n".join(cues) + "\n", encoding="utf-8")
    for suffix in (".wav", ".vtt"):
        shutil.copy(root / f"ep2{suffix}", root / f"ep2_again{suffix}")
    scores += [line.replace("ep2", "ep2_again") for line in scores if line.startswith("ep2")]
    (folder / "scores").mkdir(exist_ok=True)
    (folder / "scores" / "interviews.csv").write_text("\n".join(scores) + "\n", encoding="utf-8")
    bundle = {
        "kind": "audio",
        "path": "bundles/interviews",
        "codec": {"model": DEMO_CODEC},
        "parts": 1,
        "scores": ["scores/interviews.csv"],
    }
    dataset = {
        "bundles": ["interviews"],
        "fractions": {"tr": 0.8, "val": 0.2},
        "split_by": "speaker",
        "where": {"mos": {"min": _NOISY_BELOW}},
        "dedupe": ["content"],
        "export": "out/interviews",
        "export_format": "parquet",
    }
    return {"bundles": {"interviews": bundle}, "datasets": {"interviews": dataset}}

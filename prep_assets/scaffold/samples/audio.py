"""A few synthesised recordings with their words, for `prep-assets demo`. Their codec needs no download."""

from pathlib import Path
from typing import Any

import numpy as np

from prep_assets.codecs.lookup import DEMO_CODEC
from prep_assets.errors import needs_extra
from prep_assets.scaffold.samples.speakers import RATE, hum

_TALKS = {
    "welcome": (120, 3.0, "Good morning, and welcome."),
    "weather": (210, 4.2, "Rain in the north, clearing by the evening."),
    "tides": (150, 3.4, "High water is at half past six."),
    "goodbye": (230, 2.4, "That is all for today."),
}


def write_sample(folder: Path) -> dict[str, Any]:
    with needs_extra("audio"):
        import soundfile

    root, rng = folder / "bundles" / "talks", np.random.default_rng(0)
    root.mkdir(parents=True)
    for name, (pitch, seconds, text) in _TALKS.items():
        soundfile.write(root / f"{name}.wav", hum(pitch, seconds, rng), RATE, "PCM_16")
        (root / f"{name}.txt").write_text(f"{text}\n", encoding="utf-8")
    bundle = {"kind": "audio", "path": "bundles/talks", "codec": {"model": DEMO_CODEC}, "parts": 1}
    return {"bundles": {"talks": bundle}, "datasets": {"talks": {"bundles": ["talks"]}}}

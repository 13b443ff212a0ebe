"""Speech-token corpora, as the `tts` kind finds them."""

import io
import json

import numpy as np

from prep_assets_tests.support.audio import sound

SEMANTIC, ACOUSTIC = "audios-speech-tokenizer/semantic", "audios-speech-tokenizer/acoustic"


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def codes(stem, frames=20, codebooks=7):
    """Seeded (semantic, acoustic) arrays."""
    rng = np.random.default_rng(list(stem.encode()))
    return rng.integers(1024, size=frames), rng.integers(1024, size=(codebooks, frames))


def put_clip(site, stem, arrays, folder="g"):
    for below, array in zip((SEMANTIC, ACOUSTIC, "speakers"), arrays, strict=False):
        site.put(f"{folder}/{below}/{stem}.npy", npy(array))


def put_manifest(site, entries, name="g/train.json"):
    site.put(name, json.dumps(entries).encode())


def corpus(site, stems="abc", **options):
    """The bundle `speech` at `g`, of clips that last 0.4 s, and the dataset `music` of it."""
    for stem in stems:
        put_clip(site, stem, codes(stem))
    put_manifest(site, {f"{stem}.wav": {"duration": 0.4} for stem in stems})
    bundle = {"kind": "tts", "path": site.path("g"), "metapath": ["train.json"], "buckets": 2, **options}
    site.settings["bundles"]["speech"] = bundle
    site.settings["datasets"]["music"] = {"bundles": ["speech"], "max_invalid_fraction": 1, "export": site.path("out")}
    return site


def four_parts_with_embedder(site, model):
    """One utterance in each part, each of its own length. `model` is the source of a function `embed`."""
    corpus(site, "abcd", buckets=13, speaker_embedder="model:embed", speaker_size=1).put("model.py", model.encode())
    for samples, stem in enumerate("abcd", 100):
        site.put(f"g/audios/{stem}.wav", sound(np.full(samples, 0.1), 16_000))

"""A small bundle for the demo: three files that overlap, and a parallel corpus that shares some of their lines."""

import random
from itertools import product
from pathlib import Path
from typing import Any

from prep_assets.inputs.text import zstd

_WHO = ("The baker", "A sailor", "My neighbour", "The café's owner", "Our teacher", "A child", "The mayor", "Zoë")
_DID = ("painted", "found", "sold", "repaired", "borrowed", "described", "lost", "photographed")
_WHAT = ("a bicycle", "the old map", "two lanterns", "a violin", "the garden gate", "a wooden boat")
_WHEN = ("on Monday", "before dawn", "last winter", "after the storm", "at the fair", "in a hurry")


def write_sample(folder: Path) -> dict[str, Any]:
    rng = random.Random(0)
    sentences = [" ".join(words) + "." for words in product(_WHO, _DID, _WHAT, _WHEN)]
    files = {
        "mono/books.en.zst": ["The cat sat on the mat.", *rng.choices(sentences, k=400)],
        "mono/news.en.zst": ["Good morning.", *rng.choices(sentences, k=600)],
        "mono/web.en.zst": ["  The cat sat on the mat. ", *rng.choices(sentences, k=1000)],
        "corpus.en.zst": ["Good morning.", *rng.sample(sentences, 200)],
    }
    bundle = folder / "bundles" / "sentences"
    (bundle / "mono").mkdir(parents=True, exist_ok=True)
    for name, lines in files.items():
        (bundle / name).write_bytes(zstd.compress("".join(f"{line}\n" for line in lines).encode()))
    options = {
        "kind": "text",
        "path": "bundles/sentences/mono/*.zst",
        "parallel_corpus": "bundles/sentences/corpus.en.zst",
        "max_sentences": 1000,
        "sample_size": 20,
        "export_name": "mono.en.zst",
    }
    return {"bundles": {"sentences": options}, "datasets": {"mono": {"export": "out/mono", "bundles": ["sentences"]}}}

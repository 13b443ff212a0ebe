#!/usr/bin/env python3
"""Write a corpus with a real one's numbers of parts and rows, and very few tokens, with its prep.yaml.

The defaults are a tenth of the design's target: 8 bundles of 430 parts, 2.4 million rows. `--parts 4302` is all of it.
A track is 4 s long and its rows overlap, so the disk holds little but metadata, which is of a real size.
"""

import argparse
import json
from pathlib import Path

import numpy as np

RATE_HZ, FRAMES, SIZE = 25, 100, 2048
TAGS = [f"style-{n:06}" for n in range(300)]
WORDS = "night road river light fire heart über café 夜 небо stay home rain gold".split()


def add_part(root, bundle, part, tracks=100, rows=7):
    """Write one archive, and append its records to the bundle's manifest."""
    rng = np.random.default_rng([part, *bundle.encode()])
    uids = [rng.bytes(18).hex() for _ in range(tracks)]
    folder = root / "bundles" / bundle / "codes"
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / f"part_{part}.npz", **dict(zip(uids, rng.integers(SIZE, size=(tracks, FRAMES, 1), dtype="i2"))))
    tags, words = rng.integers(len(TAGS), size=(tracks, 8)), rng.integers(len(WORDS), size=(tracks, rows, 12))
    with (root / "bundles" / f"{bundle}.jsonl").open("a", encoding="utf-8") as manifest:
        for uid, own_tags, lines in zip(uids, tags.tolist(), words.tolist()):
            segments = [
                {"start_s": 2 * n / rows, "end_s": 2 + 2 * n / rows, "text": " ".join(WORDS[w] for w in line)}
                for n, line in enumerate(lines)
            ]
            record = {"id": uid, "lang": "en" if own_tags[0] % 3 else "de", "tags": [TAGS[t] for t in own_tags]}
            record |= {"original_id": uid[:7], "audio_quality": own_tags[1] / len(TAGS), "text_segments": segments}
            manifest.write(json.dumps(record, ensure_ascii=False) + "\n")


def make_corpus(root, bundles=8, parts=430, tracks=100, rows=7):
    names = [f"set{n}" for n in range(bundles)]
    for name in names:
        (root / "bundles" / f"{name}.jsonl").unlink(missing_ok=True)
        for part in range(parts):
            add_part(root, name, part, tracks, rows)
    layout = {
        "rate_hz": 25,
        "row_frames": FRAMES,
        "streams": [{"name": "codes", "folder": "codes", "codebooks": 1, "size": SIZE}],
    }
    options = {"kind": "tokens", "metas": False, "layout": layout}
    dataset = {"bundles": ["*"], "fractions": {"tr": 0.99, "val": 0.01}, "dedupe": ["content"], "leakage": "drop"}
    settings = {
        "store": "store",
        "bundles": {
            name: {**options, "path": f"bundles/{name}", "manifest": f"bundles/{name}.jsonl"} for name in names
        },
        "datasets": {"all": {**dataset, "where": {"quality": {"min": 0.02}}}},
    }
    (root / "prep.yaml").write_text(json.dumps(settings, indent=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--bundles", type=int, default=8)
    parser.add_argument("--parts", type=int, default=430)
    parser.add_argument("--tracks", type=int, default=100)
    parser.add_argument("--rows", type=int, default=7, help="for each track")
    make_corpus(**vars(parser.parse_args()))

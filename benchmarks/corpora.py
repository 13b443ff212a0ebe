"""Reading corpora as they grow: `python -m benchmarks.corpora`. Clips with sidecars, and one large Parquet file.

Clips repeat a few sounds and use the demo's codec, so that reading is what takes the time, and not encoding.
"""

import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from benchmarks.measure import Cost, remove, run, show
from benchmarks.workload import BENCH
from prep_assets.codecs.lookup import DEMO_CODEC

CLIPS, PARQUET_GB, SOUNDS, ROWS_IN_GROUP = 300_000, 4, 50, 100


def sounds(seconds: float) -> list[bytes]:
    rng, files = np.random.default_rng(0), [io.BytesIO() for _ in range(SOUNDS)]
    for file in files:
        soundfile.write(file, rng.integers(-8000, 8000, int(seconds * 16_000), np.int16), 16_000, format="WAV")
    return [file.getvalue() for file in files]


def write_clips(data: Path, count: int) -> None:
    """As VCTK has them: a folder for each speaker, and the text in a parallel folder."""
    originals = [data.parent / f"{number}.wav" for number in range(SOUNDS)]
    for original, sound in zip(originals, sounds(1), strict=True):
        original.write_bytes(sound)
    for number in range(count):
        speaker = f"p{number // 300}"
        for folder in ("wav", "txt") if number % 300 == 0 else ():
            (data / folder / speaker).mkdir(parents=True)
        os.link(originals[number % SOUNDS], data / "wav" / speaker / f"{speaker}_{number}.wav")
        (data / "txt" / speaker / f"{speaker}_{number}.txt").write_text(f"This is sentence {number}.\n")


def write_parquet(data: Path, gigabytes: float) -> None:
    clips = sounds(15)
    group = pa.Table.from_pylist(
        [{"audio": {"bytes": clips[row % SOUNDS], "path": None}, "text": "Hi."} for row in range(ROWS_IN_GROUP)]
    )
    with pq.ParquetWriter(data / "train-00000-of-00001.parquet", group.schema, use_dictionary=False) as writer:
        for _ in range(round(gigabytes * 1e9 / group.nbytes)):
            writer.write_table(group)


def built(write, size: float) -> Cost:
    folder = BENCH / "corpora"
    remove(folder)
    (folder / "data").mkdir(parents=True)
    write(folder / "data", size)
    bundle = {"kind": "audio", "path": "data", "codec": {"model": DEMO_CODEC}}
    settings = {"store": "store", "bundles": {"b": bundle}, "datasets": {"d": {"bundles": ["b"]}}}
    (folder / "prep.yaml").write_text(json.dumps(settings))
    cost = run(sys.executable, "-m", "prep_assets", "build", "-j", 2, cwd=folder)
    remove(folder)
    return cost


def main() -> None:
    for unit, write, size in (("clips", write_clips, CLIPS), ("GB of Parquet", write_parquet, PARQUET_GB)):
        tenth = size // 10 or size / 10
        small, large = built(write, tenth), built(write, size)
        show(f"{tenth:,} {unit}", small)
        ratio = large.seconds / small.seconds
        show(f"{size:,} {unit}", large, f"{ratio:.1f}x as long", "at most 12x", ratio <= 12)


if __name__ == "__main__":
    main()

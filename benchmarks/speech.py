"""Cutting and transcribing, beside the plain loop: `python -m benchmarks.speech SPEECH MUSIC`. It downloads models.

SPEECH and MUSIC are as for `make_talks.py`.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.make_talks import RATE, make_talks
from benchmarks.measure import Cost, in_turn, remove, run, show
from benchmarks.score_talks import score
from benchmarks.workload import BENCH, HERE, PREP
from prep_assets import open_dataset
from prep_assets.codecs.lookup import DEMO_CODEC

TARGET, MOST_MB = 2.5, 2000


def build(folder: Path, workers: int, steps: list[Any], codec: str = DEMO_CODEC, path: str = "audio") -> Cost:
    bundle = {"kind": "audio", "path": path, "codec": {"model": codec}, "annotate": steps}
    settings = {"store": "store", "bundles": {"talks": bundle}, "datasets": {"talks": {"bundles": ["talks"]}}}
    (folder / "prep.yaml").write_text(json.dumps(settings))
    remove(folder / "store")
    return run(*PREP, "build", "-j", workers, cwd=folder)


def lines_of(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def scores(folder: Path, rows: list[dict[str, Any]] | None = None) -> dict[str, float]:
    """Score some rows, by default the release's."""
    if rows is None:
        dataset = open_dataset(folder / "store", "talks")
        rows = [dataset.meta(row) for row in range(len(dataset))]
    return score(lines_of(folder / "truth.jsonl"), rows)


def write_long(folder: Path, minutes: int) -> None:
    """Join the talks, again and again, into one recording."""
    (folder / "long").mkdir()
    talks = np.concatenate([soundfile.read(file)[0] for file in sorted((folder / "audio").iterdir())])
    with soundfile.SoundFile(folder / "long/talk.flac", "w", RATE, 1) as out:
        for first in range(0, minutes * 60 * RATE, len(talks)):
            out.write(talks[: minutes * 60 * RATE - first])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("music", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--times", type=int, default=2, help="how many turns each contender takes")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument(
        "--long", type=int, metavar="MINUTES", help="instead, the memory of every step on one recording"
    )
    parser.add_argument("--codec", default="kyutai/mimi", help="for --long")
    arguments, folder = parser.parse_args(), BENCH / "speech"
    remove(folder)
    make_talks(arguments.speech, arguments.music, folder)
    transcript = {"use": "transcript", "model": arguments.model, "language": "en"}
    every_step = ["utterances", "speakers", transcript, "quality"]

    if arguments.long:
        write_long(folder, arguments.long)
        cost = build(folder, arguments.workers, every_step, arguments.codec, "long")
        speed = f"{60 * arguments.long / cost.seconds:.1f}x real time, {cost.cpu_seconds:.0f} s of CPU"
        show(f"One recording of {arguments.long} minutes", cost, speed, f"{MOST_MB} MB", cost.megabytes <= MOST_MB)
    else:
        # This also downloads and converts the model, so that neither contender is timed for that.
        show("Every step", build(folder, arguments.workers, every_step))
        print("  " + ", ".join(f"{name} {value:.1%}" for name, value in scores(folder).items()))
        loop = (sys.executable, HERE / "plain_speech.py", "audio", "plain.jsonl", arguments.model)
        plain, ours = in_turn(
            arguments.times,
            lambda: run(*loop, cwd=folder),
            lambda: build(folder, arguments.workers, ["utterances", transcript]),
        )
        theirs, errors = (scores(folder, rows)["word_errors"] for rows in (lines_of(folder / "plain.jsonl"), None))
        ratio = plain.seconds / ours.seconds
        show("Cut and transcribe: the plain loop", plain, f"{theirs:.1%} word errors, {plain.cpu_seconds:.0f} s of CPU")
        said = f"{errors:.1%} word errors, {ours.cpu_seconds:.0f} s of CPU"
        met = ratio >= TARGET and errors <= theirs
        show(f"  build, {ratio:.2f}x as fast", ours, said, f"{TARGET}x, no more errors", met)
    remove(folder)


if __name__ == "__main__":
    main()

"""`merge-mono` against a line-by-line Python set doing the same job. usage: python -m benchmarks.text [--scale]

The workload is English and Russian sentences in four .zst files, 30% of them duplicates, with a parallel corpus and a
cap that are each a quarter of the line count. Both sides run as fresh processes, and their counts must agree.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import time
import unicodedata
from pathlib import Path
from statistics import median
from typing import NamedTuple

import zstandard

FILES, DUPLICATES, SAMPLE_SIZE = 4, 0.3, 10_000
ALPHABETS = ("eeettaaooiinnsshhrrdlcumwfgypbvk", "оооееааииннттссррвлкмдпуяыьгзбчйхжшюё")


def write_workload(folder: Path, lines: int) -> None:
    """A sentence is two random clauses and its number, so any earlier one can be written again from that number."""
    rng, clauses = random.Random(0), []
    for alphabet in ALPHABETS:
        words = ["".join(rng.choices(alphabet, k=rng.randint(2, 9))) for _ in range(30_000)]
        words[50], words[200] = "—", f"«{words[200]}»"
        weights = [1 / rank for rank in range(1, len(words) + 1)]
        stream = iter(rng.choices(words, weights, k=2_600_000))
        clauses.append([" ".join(next(stream) for _ in range(rng.randint(3, 11))) for _ in range(300_000)])

    def sentence(number: int) -> str:
        own = clauses[number % 2]
        return f"{own[number * 7919 % 299_993].capitalize()}, {number} {own[number * 104_729 % 299_983]}."

    def respelled(line: str) -> str:
        draw = rng.random()
        return f" {line} " if draw < 0.05 else unicodedata.normalize("NFD", line) if draw < 0.06 else line

    (folder / "mono").mkdir(parents=True)
    fresh = 0
    for number in range(FILES):
        with zstandard.open(folder / "mono" / f"{number}.zst", "wt", encoding="utf-8") as file:
            for _ in range(lines // FILES):
                if fresh and rng.random() < DUPLICATES:
                    file.write(respelled(sentence(rng.randrange(fresh))) + "\n")
                else:
                    file.write(sentence(fresh) + "\n")
                    fresh += 1
    with zstandard.open(folder / "parallel.zst", "wt", encoding="utf-8") as file:
        for number in range(lines // 4):  # One in twenty is also in the monolingual files.
            file.write(sentence(fresh + number if number % 20 else rng.randrange(fresh)) + "\n")


def baseline(folder: Path, cap: int) -> None:
    """The obvious way, with nothing wasted: one pass, sets of hashes, and every kept line in memory."""
    with zstandard.open(folder / "parallel.zst", "rt", encoding="utf-8") as file:
        parallel = {hash(unicodedata.normalize("NFC", line.strip())) for line in file}
    seen, kept, in_parallel, repeated = set(), [], 0, 0
    for path in sorted(folder.glob("mono/*.zst")):
        with zstandard.open(path, "rt", encoding="utf-8") as file:
            for line in file:
                key = hash(unicodedata.normalize("NFC", line.strip()))
                if key in parallel:
                    in_parallel += 1
                elif key in seen:
                    repeated += 1
                else:
                    seen.add(key)
                    kept.append(line)
    chosen = random.Random(0).sample(kept, min(cap or len(kept), len(kept)))
    with zstandard.open(folder / "baseline.zst", "wt", encoding="utf-8") as file:
        file.writelines(chosen)
    (folder / "baseline.sample.txt").write_text("".join(chosen[:SAMPLE_SIZE]), encoding="utf-8-sig")
    values = {
        "final_truncated_monolingual_lines": len(chosen),
        "final_truncated_monolingual_codepoints": sum(map(len, chosen)),
        "parallel_corpus_lines": len(parallel),
        "duplicates_of_parallel_corpus": in_parallel,
        "duplicates_of_monolingual_corpus": repeated,
        "deduplicated_monolingual_lines": len(kept),
    }
    (folder / "baseline.stats.json").write_text(json.dumps(values))


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_bytes: float

    def __str__(self) -> str:
        return f"{self.wall_s:6.2f} s wall, {self.cpu_s:6.2f} s CPU, {self.peak_bytes / 2**20:5.0f} MiB"


def measure(*arguments: object, with_workers: bool = False) -> Cost:
    """Memory is the peak of the largest process. `with_workers` samples the sum of all of them too, at some cost."""
    started, peak = time.perf_counter(), 0
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG if with_workers else 0))[0]:
        peak = max(peak, memory_of_tree(process.pid))
        time.sleep(0.05)
    _, status, usage = ended
    if status:
        sys.exit(f"{arguments} failed")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss * 1024))


def memory_of_tree(pid: int) -> int:
    import psutil

    try:
        parent = psutil.Process(pid)
        return sum(each.memory_full_info().pss for each in (parent, *parent.children()))
    except psutil.Error:  # One of them has just ended.
        return 0


def call(function: str, folder: Path, number: int) -> Cost:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    return measure("-c", f"from benchmarks.text import *; {function}(Path({str(folder)!r}), {number})")


def workload(lines: int) -> Path:
    """Written on first use, and kept."""
    folder = Path(".bench", f"text-{lines}")
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        call("write_workload", partial, lines)
        partial.rename(folder)
    return folder


def merge_mono(folder: Path, cap: int, with_workers: bool = False) -> Cost:
    inputs = ("--datasets_glob", folder / "mono/*.zst", "--parallel_corpus", folder / "parallel.zst")
    outputs = ("--max_sentences", cap, "--output", folder / "ours.zst")
    return measure("-m", "prep_assets", "merge-mono", *inputs, *outputs, with_workers=with_workers)


def our_counts(folder: Path) -> dict[str, int]:
    return {name: entry.get("value") for name, entry in json.loads((folder / "ours.stats.json").read_text()).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--no-cap", action="store_true", help="write every line that is kept")
    parser.add_argument("--scale", action="store_true", help="also run merge-mono once on ten times the lines")
    options = parser.parse_args()
    cap = 0 if options.no_cap else options.lines // 4
    small = workload(options.lines)
    runs = [(call("baseline", small, cap), merge_mono(small, cap)) for _ in range(options.repeats)]
    theirs, ours = (Cost(*map(median, zip(*side, strict=True))) for side in zip(*runs, strict=True))
    counts = our_counts(small)
    for name, value in json.loads((small / "baseline.stats.json").read_text()).items():
        if counts[name] != value and not (cap and name.endswith("codepoints")):  # Under a cap, the lines differ.
            sys.exit(f"{name}: the baseline has {value}, and merge-mono {counts[name]}")
    print(f"{options.lines:,} lines, median of {options.repeats}\nbaseline   {theirs}\nmerge-mono {ours}")
    print(f"{theirs.wall_s / ours.wall_s:.2f} times as fast; by CPU time, {theirs.cpu_s / ours.cpu_s:.2f}")
    if options.scale:
        large = workload(10 * options.lines)
        before, scaled = merge_mono(small, cap, with_workers=True), merge_mono(large, 10 * cap, with_workers=True)
        added = our_counts(large)["deduplicated_monolingual_lines"] - counts["deduplicated_monolingual_lines"]
        print(f"{10 * options.lines:,} lines\nmerge-mono {scaled}")
        print(f"{scaled.wall_s / ours.wall_s:.1f} times as long; by CPU time, {scaled.cpu_s / ours.cpu_s:.1f}")
        growth = (scaled.peak_bytes - before.peak_bytes) / added
        print(f"{growth:.1f} more bytes for each distinct line, workers included")


if __name__ == "__main__":
    main()

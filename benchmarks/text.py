"""`merge-mono` against a line-by-line Python set doing the same job. usage: python -m benchmarks.text [--scale]

The workload is English and Russian sentences in four .zst files, 30% of them duplicates, with a parallel corpus and a
cap that are each a quarter of the line count. Both sides run as fresh processes, and their counts must agree.
"""

import argparse
import json
import random
import shutil
import sys
import time
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from benchmarks.measure import Cost, in_turn, run, show
from prep_assets.inputs.text import zstd

FILES, DUPLICATES, SAMPLE_SIZE = 4, 0.3, 10_000
ALPHABETS = ("eeettaaooiinnsshhrrdlcumwfgypbvk", "оооееааииннттссррвлкмдпуяыьгзбчйхжшюё")


def write_workload(folder: Path, lines: int) -> None:
    """Write the files. A sentence is two random clauses and its number, so its number is enough to repeat it."""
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
        if draw < 0.05:
            return f" {line} "
        return unicodedata.normalize("NFD", line) if draw < 0.06 else line

    (folder / "mono").mkdir(parents=True)
    fresh = 0
    for number in range(FILES):
        with zstd.open(folder / "mono" / f"{number}.zst", "wt", encoding="utf-8") as file:
            for _ in range(lines // FILES):
                if fresh and rng.random() < DUPLICATES:
                    file.write(respelled(sentence(rng.randrange(fresh))) + "\n")
                else:
                    file.write(sentence(fresh) + "\n")
                    fresh += 1
    with zstd.open(folder / "parallel.zst", "wt", encoding="utf-8") as file:
        for number in range(lines // 4):  # One in twenty is also in the monolingual files.
            file.write(sentence(fresh + number if number % 20 else rng.randrange(fresh)) + "\n")


def baseline(folder: Path, cap: int) -> None:
    """Merge the obvious way, with nothing wasted: one pass, sets of hashes, and every kept line in memory."""
    with zstd.open(folder / "parallel.zst", "rt", encoding="utf-8") as file:
        parallel = {hash(unicodedata.normalize("NFC", line.strip())) for line in file}
    seen, kept, in_parallel, repeated = set(), [], 0, 0
    for path in sorted(folder.glob("mono/*.zst")):
        with zstd.open(path, "rt", encoding="utf-8") as file:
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
    with zstd.open(folder / "baseline.zst", "wt", encoding="utf-8") as file:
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


def with_workers(folder: Path, cap: int) -> Cost:
    """Run `merge-mono`, and sample the memory of all of its processes together."""
    import psutil

    peak = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(merge_mono, folder, cap)
        while not running.done():
            with suppress(psutil.Error):  # One of them has just ended.
                peak = max(peak, sum(each.memory_full_info().pss for each in psutil.Process().children(recursive=True)))
            time.sleep(0.05)
    cost = running.result()
    return cost._replace(megabytes=max(cost.megabytes, peak / 1e6))


def call(function: str, folder: Path, number: int) -> Cost:
    code = f"from benchmarks.text import *; {function}(Path({str(folder)!r}), {number})"
    return run(sys.executable, "-c", code, cwd=Path.cwd())


def workload(lines: int) -> Path:
    """Return the workload's folder, writing it on first use."""
    folder = Path(".bench", f"text-{lines}")
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        call("write_workload", partial, lines)
        partial.rename(folder)
    return folder


def merge_mono(folder: Path, cap: int) -> Cost:
    inputs = ("--datasets_glob", folder / "mono/*.zst", "--parallel_corpus", folder / "parallel.zst")
    outputs = ("--max_sentences", cap, "--output", folder / "ours.zst")
    return run(sys.executable, "-m", "prep_assets", "merge-mono", *inputs, *outputs, cwd=Path.cwd())


def our_counts(folder: Path) -> dict[str, int]:
    return {name: entry.get("value") for name, entry in json.loads((folder / "ours.stats.json").read_text()).items()}


def ratios(slower: Cost, faster: Cost) -> str:
    return f"{slower.seconds / faster.seconds:.2f}x ({slower.cpu_seconds / faster.cpu_seconds:.2f}x by CPU time)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--no-cap", action="store_true", help="write every line that is kept")
    parser.add_argument("--scale", action="store_true", help="also run merge-mono once on ten times the lines")
    options = parser.parse_args()
    cap = 0 if options.no_cap else options.lines // 4
    small = workload(options.lines)
    theirs, ours = in_turn(options.repeats, lambda: call("baseline", small, cap), lambda: merge_mono(small, cap))
    counts = our_counts(small)
    for name, value in json.loads((small / "baseline.stats.json").read_text()).items():
        if counts[name] != value and not (cap and name.endswith("codepoints")):  # Under a cap, the lines differ.
            sys.exit(f"{name}: the baseline has {value}, and merge-mono {counts[name]}")
    show(f"baseline, {options.lines:,} lines", theirs)
    show("merge-mono", ours, f"{ratios(theirs, ours)} as fast")
    if options.scale:
        large = workload(10 * options.lines)
        before, scaled = with_workers(small, cap), with_workers(large, 10 * cap)
        added = our_counts(large)["deduplicated_monolingual_lines"] - counts["deduplicated_monolingual_lines"]
        show(f"merge-mono, {10 * options.lines:,} lines", scaled, f"{ratios(scaled, ours)} as long")
        growth = (scaled.megabytes - before.megabytes) * 1e6 / added
        print(f"{growth:.1f} more bytes for each distinct line, workers included")


if __name__ == "__main__":
    main()

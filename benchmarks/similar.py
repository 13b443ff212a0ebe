"""Near-duplicates among 100 and 1,000 hours of tokens, with planted copies: `python -m benchmarks.similar`.

Then `takedown --similar` of one uid and of many, and the build that follows each.
"""

import argparse
import compileall
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.make_bundle import write_stream
from benchmarks.measure import Cost, in_turn, remove, run, show, warm
from benchmarks.scale import show_figure, show_share
from benchmarks.similar_tokens import FRAME_RATE, VOCABULARY, changed, describe, recording
from benchmarks.workload import BENCH, HERE, PREP
from prep_assets import open_dataset
from prep_assets.backends import Locator
from prep_assets.store import Store

PART_HOURS, CODEBOOKS, COPIED_SHARE = 10, 8, 0.02
LEAST_RECALL, MOST_GROWTH, MOST_MB, MOST_SHARE = 0.95, 1.3, 1000, 0.1
TAKEDOWN_PARTS, MANY_UIDS, MOST_FOR_MANY = 4, 200, 3


class Corpus:
    """A bundle in which some recordings have one copy, in the same part or any later one."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.parts = folder, 0
        self.originals: set[str] = set()
        self.copied: set[str] = set()
        self._uncopied: list[tuple[str, np.ndarray]] = []
        remove(folder)
        folder.mkdir(parents=True)
        stream = {"name": "mimi", "codebooks": CODEBOOKS, "size": VOCABULARY}
        layout = {"rate_hz": FRAME_RATE, "row_frames": 4096, "streams": [stream]}
        bundle = {"kind": "tokens", "path": "sounds", "random_offset": False, "layout": layout}
        dataset = {"bundles": ["sounds"], "dedupe": ["similar"]}
        settings = {"store": "store", "bundles": {"sounds": bundle}, "datasets": {"sounds": dataset}}
        (folder / "prep.yaml").write_text(json.dumps(settings))

    def add_part(self) -> None:
        rng, arrays, frames = np.random.default_rng(self.parts), {}, 0
        while frames < PART_HOURS * 3600 * FRAME_RATE:
            if self._uncopied and rng.random() < COPIED_SHARE:
                original, tokens = self._uncopied.pop(rng.integers(len(self._uncopied)))
                uid, tokens = f"{original}-copy", changed(tokens, rng)
                self.copied.add(original)
            else:
                uid, tokens = f"{self.parts}-{len(arrays)}", recording(rng)
                self.originals.add(uid)
                if rng.random() < 3 * COPIED_SHARE:
                    self._uncopied.append((uid, tokens))
            arrays[uid] = rng.integers(VOCABULARY, size=(len(tokens), CODEBOOKS), dtype=np.int16)
            arrays[uid][:, 0] = tokens
            frames += len(tokens)
        write_stream(self.folder / "sounds/mimi", self.parts, arrays, compress=False)
        self.parts += 1

    def build(self, name: str) -> Cost:
        warm(self.folder)
        cost = run(*PREP, "build", "-j", 2, cwd=self.folder)
        show(name, cost, f"{cost.cpu_seconds:,.1f} s of CPU", f"{MOST_MB:,} MB", cost.megabytes <= MOST_MB)
        kept = set(open_dataset(self.folder / "store", "sounds").to_pandas()["id"])
        found, merged = sum(f"{uid}-copy" not in kept for uid in self.copied), len(self.originals - kept)
        recall = found / len(self.copied)
        figure = f"{found:,} of {len(self.copied):,}, {recall:.1%}"
        show_figure("  copies found", figure, f"{LEAST_RECALL:.0%}", recall >= LEAST_RECALL)
        show_figure("  different recordings merged", f"{merged:,} of {len(self.originals):,}", "none", not merged)
        return cost


class Takedowns:
    """Runs commands on fresh copies of a corpus's store."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus, self._store = corpus, corpus.folder / "store"
        self._store.rename(corpus.folder / "built")

    def take_down(self, uids: list[str]) -> Cost:
        """Start from the store as it was built, and keep the result."""
        (self._corpus.folder / "uids.txt").write_text("\n".join(uids))
        cost = self._run(self._corpus.folder / "built", "takedown", "--file", "uids.txt", "--similar")
        remove(self._after(uids))
        self._store.rename(self._after(uids))
        return cost

    def build_after(self, uids: list[str]) -> Cost:
        return self._run(self._after(uids), "build")

    def near_copies(self, uids: list[str]) -> dict[str, str]:
        """Those that the receipt lists, each with its original."""
        (receipt,) = (self._after(uids) / "takedowns/receipts").iterdir()
        return {uid: copy["of"] for uid, copy in json.loads(receipt.read_text())["similar"].items()}

    def stored(self, uids: list[str]) -> set[str]:
        """The uids that the newest release's shards hold. That includes those that `dedupe` left out."""
        store = Store(Locator()(self._after(uids)))
        shards = store.contents(store.release("sounds")).shards
        return {uid for shard in shards for uid in store.table(shard.rows, ["uid"])["uid"].to_pylist()}

    def _after(self, uids: list[str]) -> Path:
        return self._corpus.folder / f"after-{len(uids)}"

    def _run(self, store: Path, *arguments: str) -> Cost:
        remove(self._store)
        shutil.copytree(store, self._store)
        return run(*PREP, *arguments, "-j", 2, cwd=self._corpus.folder)


def measure_builds(corpus: Corpus, sizes: tuple[int, int]) -> None:
    rng, costs = np.random.default_rng(0), []
    samples = [recording(rng)[: rng.integers(100, 375)] for _ in range(1000)]
    print(f"In clips drawn this way, {describe([(each, changed(each, rng)) for each in samples])}.")
    for hours in sizes:
        while corpus.parts * PART_HOURS < hours:
            corpus.add_part()
        remove(corpus.folder / "store")
        costs.append(corpus.build(f"{hours:,} hours: build"))
    small, large = costs
    growth, most = large.seconds / small.seconds, MOST_GROWTH * sizes[1] / sizes[0]
    figure = f"{growth:.1f}x, CPU {large.cpu_seconds / small.cpu_seconds:.1f}x"
    show_figure("  growth of the time", figure, f"{most:g}x", growth <= most)
    corpus.add_part()
    show_share("share of the whole", corpus.build("One new part: build").seconds / large.seconds, MOST_SHARE)


def measure_takedowns(corpus: Corpus, repeats: int) -> None:
    """The many uids are all that have a planted copy, and others drawn from all parts.

    The one uid has no copy, which is the cheapest takedown: it builds a single part again.
    """
    for _ in range(TAKEDOWN_PARTS):
        corpus.add_part()
    recordings = corpus.originals | {f"{uid}-copy" for uid in corpus.copied}
    corpus.build(f"{len(recordings):,} recordings: build")
    others = np.random.default_rng(0).permutation(sorted(corpus.originals - corpus.copied)).tolist()
    many = [*sorted(corpus.copied), *others][:MANY_UIDS]
    takedowns, lists = Takedowns(corpus), (others[:1], many)

    few, all_at_once = in_turn(repeats, *(partial(takedowns.take_down, uids) for uids in lists))
    show("takedown --similar of 1 uid", few, f"{few.cpu_seconds:.2f} s of CPU")
    show(f"takedown --similar of {len(many)} uids", all_at_once, f"{all_at_once.cpu_seconds:.2f} s of CPU")
    ratio = all_at_once.seconds / few.seconds
    figure = f"{ratio:.1f}x, CPU {all_at_once.cpu_seconds / few.cpu_seconds:.1f}x"
    show_figure("  against one uid", figure, f"{MOST_FOR_MANY}x", ratio <= MOST_FOR_MANY)

    planted = {f"{uid}-copy": uid for uid in many if uid in corpus.copied}
    listed, gone = takedowns.near_copies(many), recordings - takedowns.stored(many)
    taken = sum(copy in gone and listed.get(copy) == uid for copy, uid in planted.items())
    show_figure("  planted copies taken", f"{taken} of {len(planted)}", "all", taken == len(planted))
    wrongly = gone - {*many, *planted}
    show_figure("  other recordings taken", f"{len(wrongly):,}", "none", not wrongly)

    corpus.add_part()
    for uids, cost in zip(
        lists, in_turn(repeats, *(partial(takedowns.build_after, uids) for uids in lists)), strict=True
    ):
        show(f"One new part: build, after {len(uids)} went", cost, f"{cost.cpu_seconds:.2f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, nargs=2, default=(100, 1000), help=f"multiples of {PART_HOURS}")
    parser.add_argument("--only", choices=["builds", "takedowns"], help="run one of the two measurements")
    parser.add_argument("--repeats", type=int, default=5, help="of each takedown, and of the build after it")
    parser.add_argument("--keep", action="store_true", help="leave the corpora and their stores")
    arguments = parser.parse_args()
    compileall.compile_dir(HERE.parent / "prep_assets", quiet=1)  # As an install does.
    folders = BENCH / "similar", BENCH / "similar-takedowns"
    if arguments.only != "takedowns":
        measure_builds(Corpus(folders[0]), arguments.hours)
    if arguments.only != "builds":
        measure_takedowns(Corpus(folders[1]), arguments.repeats)
    if not arguments.keep:
        remove(*folders)


if __name__ == "__main__":
    main()

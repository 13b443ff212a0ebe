"""What a large corpus costs in memory, and a small change in time: `python -m benchmarks.scale`.

The store is built anew in the corpus's folder `scale`, so that a store of the corpus's own is left alone.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from benchmarks.make_corpus import add_part, make_corpus
from benchmarks.measure import Cost, remove, run, show, sizes, warm
from benchmarks.scale_reading import batch_seconds, private_memory
from benchmarks.workload import BENCH, HERE, PREP

DEFAULT_PARTS, MANY_UIDS = 430, 100_000
BUNDLE, DATASET = "set0", "all"


class Corpus:
    def __init__(self, folder: Path) -> None:
        self.folder, self.project = folder, folder / "scale"
        self.config, self.store = self.project / "prep.yaml", self.project / "store"
        self.parts = len(list((folder / "bundles" / BUNDLE / "codes").glob("part_*.npz")))
        if not self.parts:
            raise SystemExit(f"{folder} holds no corpus. Write one with benchmarks/make_corpus.py.")

    @classmethod
    def written(cls, parts: int) -> "Corpus":
        folder = BENCH / f"corpus-{parts}"
        if not (folder / "prep.yaml").exists():  # It is written last.
            print(f"Writing a corpus of {parts:,} parts a bundle...", file=sys.stderr)
            make_corpus(folder, parts=parts)
        return cls(folder)

    def command(self, *arguments: object) -> Cost:
        return run(*PREP, *arguments, cwd=self.project)

    def build_anew(self) -> Cost:
        settings = json.loads((self.folder / "prep.yaml").read_text())
        for bundle in settings["bundles"].values():
            bundle |= {key: str(self.folder / bundle[key]) for key in ("path", "manifest")}
        remove(self.project)
        self.project.mkdir()
        self.config.write_text(json.dumps(settings | {"store": "store"}))
        warm(self.folder / "bundles")
        return self.command("build", "-j", 2)

    def uids(self, step: int = 1) -> Iterator[str]:
        for manifest in sorted((self.folder / "bundles").glob("*.jsonl")):
            with manifest.open("rb") as lines:
                yield from (json.loads(line)["id"] for line in islice(lines, 0, None, step))

    @contextmanager
    def new_part(self, number: int) -> Iterator[None]:
        """Land a part with its records, and take both away afterwards."""
        manifest = self.folder / "bundles" / f"{BUNDLE}.jsonl"
        size = manifest.stat().st_size
        try:
            add_part(self.folder, BUNDLE, number)
            yield
        finally:
            os.truncate(manifest, size)
            (self.folder / "bundles" / BUNDLE / "codes" / f"part_{number}.npz").unlink(missing_ok=True)


def show_memory(corpus: Corpus, name: str, cost: Cost) -> None:
    limit = 2000 if corpus.parts > DEFAULT_PARTS else 800
    show(name, cost, f"{cost.cpu_seconds:,.1f} s of CPU", f"{limit:,} MB", cost.megabytes <= limit)


def show_figure(name: str, figure: str, target: str, met: bool) -> None:
    print(f"{name:<83}{figure:<36}{'met' if met else 'MISSED'}: {target}", flush=True)


def show_share(name: str, share: float, limit: float) -> None:
    show_figure(f"  {name}", f"{share:.2%}", f"{limit:.0%}", share <= limit)


def inspect(corpus: Corpus) -> None:
    for arguments in (("report",), ("explain", DATASET, next(corpus.uids())), ("verify",)):
        show_memory(corpus, arguments[0], corpus.command(*arguments))


def read(corpus: Corpus) -> None:
    gigabytes, limit = private_memory(corpus.store), 1.5 if corpus.parts > DEFAULT_PARTS else 0.4
    name = "private memory of a reader that has filtered, and is sampling"
    show_figure(name, f"{gigabytes:.2f} GB", f"{limit} GB", gigabytes <= limit)
    small = Corpus.written(max(1, round(corpus.parts / 20)))
    small.build_anew()
    ours, theirs = batch_seconds(corpus.store), batch_seconds(small.store)
    figure = f"{ours / theirs:.2f}x: {ours * 1e3:.2f} ms against {theirs * 1e3:.2f}"
    show_figure("a shuffled batch with text, against a twentieth the size", figure, "2x", ours <= 2 * theirs)


def export(corpus: Corpus) -> None:
    cost = corpus.command("export", DATASET, "out")
    show_memory(corpus, f"export, of {sum(sizes(corpus.project / 'out')) / 1e9:.1f} GB", cost)
    remove(corpus.project / "out", corpus.project / ".out.versions")


def refresh(corpus: Corpus, full: Cost, size_before: int) -> None:
    cost = corpus.command("build", "-j", 2)
    show_memory(corpus, "build of one new part, its records appended", cost)
    limit = 0.05 if corpus.parts > DEFAULT_PARTS else 0.07
    show_share("its time, against the full build", cost.seconds / full.seconds, limit)
    show_share("the store's growth", sum(sizes(corpus.store)) / size_before - 1, 0.01)
    show_memory(corpus, "diff of that", corpus.command("diff", 1, 2))


def take_down_one(corpus: Corpus, full: Cost) -> None:
    cost = corpus.command("takedown", next(corpus.uids()), "-j", 2)
    show_memory(corpus, "takedown of one uid", cost)
    show_share("its time, against the full build", cost.seconds / full.seconds, 0.10)


def take_down_many(corpus: Corpus) -> None:
    """Take uids from every part: 100,000 of them, or half of a small corpus."""
    step = max(2, sum(1 for _ in corpus.uids(100)) * 100 // MANY_UIDS)
    uids = list(islice(corpus.uids(step), 1, MANY_UIDS + 1))
    (corpus.project / "uids.txt").write_text("\n".join(uids))
    show_memory(corpus, f"takedown of {len(uids):,} uids", corpus.command("takedown", "--file", "uids.txt", "-j", 2))
    show_memory(corpus, "diff --json of that", corpus.command("diff", 3, 4, "--json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--parts", type=int, default=DEFAULT_PARTS, help="in each of 8 bundles; 4302 is full size")
    source.add_argument("--folder", type=Path, help="use a corpus that make_corpus.py has written")
    parser.add_argument("--skip-many", action="store_true", help="leave out the takedown of 100,000 uids")
    parser.add_argument("--sensor", action="store_true", help="then take the corpus through Dagster's sensor")
    options = parser.parse_args()
    corpus = Corpus(options.folder.resolve()) if options.folder else Corpus.written(options.parts)
    compileall.compile_dir(HERE.parent / "prep_assets", quiet=1)  # As an install does.

    full = corpus.build_anew()
    show_memory(corpus, f"build -j 2, {corpus.parts:,} parts a bundle", full)
    inspect(corpus)
    read(corpus)
    export(corpus)
    size_before = sum(sizes(corpus.store))
    with corpus.new_part(corpus.parts):
        refresh(corpus, full, size_before)
        take_down_one(corpus, full)
        if not options.skip_many:
            take_down_many(corpus)
        show_memory(corpus, "gc --keep 1 --yes", corpus.command("gc", "--keep", 1, "--yes"))
        if options.sensor:
            sensor = [sys.executable, "-m", "benchmarks.scale_sensor", str(corpus.folder), str(full.seconds)]
            subprocess.run(sensor, check=True)


if __name__ == "__main__":
    main()

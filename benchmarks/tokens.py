"""The main job beside its baseline and its floor: `python -m benchmarks.tokens [SUITE...]`.

Workloads are written once, under `.bench/`, and kept. Every check of the product is on.
"""

import argparse
import json
import os
import secrets
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.measure import Cost, floor, remove, repeated, run, show, sizes, warm

HERE = Path(__file__).parent
PREP = (sys.executable, "-m", "prep_assets")


class Workload:
    def __init__(self, name: str, times: int, *arguments: object, records: int = 0) -> None:
        self.folder, self.times = HERE.parent / ".bench" / name, times
        if not (self.folder / "written").exists():
            print(f"Writing the workload {name}...", file=sys.stderr)
            run(sys.executable, HERE / "make_bundle.py", self.folder, *arguments, cwd=HERE)
            self._pad_manifest(records)
            (self.folder / "written").touch()
        self.configure()

    def _pad_manifest(self, records: int) -> None:
        """Repeat the manifest's records under other ids until there are `records` in all."""
        manifest = self.folder / "manifests/songs.jsonl"
        with manifest.open("rb") as source, manifest.open("ab") as sink:
            count = sum(1 for _ in source)
            source.seek(0)
            for number in range(count, records):
                line = source.readline()
                sink.write(b'{"id": "%016d' % number + line[line.index(b'", ') :])

    def configure(self, root: str = ".", store: str = "store", parts: str = "1-", export: str | None = None) -> None:
        songs = {
            "kind": "tokens",
            "path": f"{root}/bundles/v1/songs",
            "manifest": f"{root}/manifests/songs.jsonl",
            "overlays": [f"{root}/manifests/songs_quality.json"],
        }
        splits = {"val": [{"bundle": "songs", "parts": "0"}], "tr": [{"bundle": "songs", "parts": parts}]}
        datasets = {"music": {"export": export, "splits": splits}}
        settings = {"store": store, "bundles": {"songs": songs}, "datasets": datasets}
        (self.folder / "prep.yaml").write_text(json.dumps(settings))

    def clean(self) -> None:
        remove(*(self.folder / name for name in ("store", "out", ".out.versions", "plain", ".dagster")))

    def from_scratch(self, *command: object) -> Cost:
        def once() -> Cost:
            self.clean()
            warm(self.folder / "bundles", self.folder / "manifests")
            return run(*command, cwd=self.folder)

        return repeated(once, self.times)

    def baseline(self) -> Cost:
        cost = self.from_scratch(sys.executable, HERE / "plain_prep.py", ".", "plain", 2)
        show(f"{self.folder.name}: baseline", cost)
        return cost

    def build(self) -> Cost:
        return self.from_scratch(*PREP, "build", "-j", 2)

    def rebuild(self) -> Cost:
        return run(*PREP, "build", "-j", 2, cwd=self.folder)

    def floor(self, *folders: str) -> Cost:
        written = sizes(*(self.folder / name for name in folders))
        cost = repeated(lambda: floor(written, self.folder / "floor"), self.times)
        show(f"  floor: write and fsync {sum(written) / 1e9:.2f} GB", cost)
        return cost


def against(name: str, cost: Cost, baseline: Cost, least: Cost | None = None, target: int | None = None) -> None:
    ratio = baseline.seconds / cost.seconds
    told = f"{ratio:.1f}x the baseline" + (f", {cost.seconds / least.seconds:.2f}x the floor" if least else "")
    met = ratio >= target and cost.megabytes <= 500 if target else None
    show(f"  {name}", cost, told, f"{target}x, 500 MB", met)


def share(name: str, cost: Cost, baseline: Cost, target: int) -> None:
    percent = 100 * cost.seconds / baseline.seconds
    show(f"  {name}", cost, f"{percent:.1f}% of the baseline", f"under {target}%", percent < target)


def main_job(times: int) -> None:
    work = Workload("default", times)
    baseline, built = work.baseline(), work.build()
    against("build -j 2", built, baseline, work.floor("store"), 7)
    share("nothing changed", repeated(work.rebuild, times), baseline, 3)

    def one_new_part() -> Cost:
        work.clean()
        files = list(work.folder.glob("bundles/**/part_39.*"))
        try:
            for file in files:
                file.rename(f"{file}.later")
            work.rebuild()
        finally:
            for file in files:
                os.rename(f"{file}.later", file)
        return work.rebuild()

    share("one new part in 40", repeated(one_new_part, times), baseline, 6)
    against("through Dagster", work.from_scratch(*PREP, "backfill", "songs", "0-39", "-j", 2), baseline, target=2)
    if not list(work.folder.glob("store/datasets/music/releases/*.json")):
        raise SystemExit("The backfill published no release.")
    work.configure(export="out")
    exported = work.build()
    against("build -j 2 with the export", exported, baseline, work.floor("store", ".out.versions"), 3)
    work.clean()


def archives(times: int) -> None:
    for name, option in (("deflated", "--compress"), ("int64", "--dtype=int64")):
        work = Workload(name, times, "--parts=10", option)
        baseline, built = work.baseline(), work.build()
        against("build -j 2, 10 parts", built, baseline, work.floor("store"))
        work.clean()


def s3(times: int) -> None:
    """The server shares the machine's cores with the build. The floor is moving the same bytes and doing no work."""
    import prep_assets_tests.conftest  # noqa: F401  Sets dummy keys, and turns the metadata service off.
    from prep_assets.storage import Locator, concurrently
    from prep_assets_tests.support.servers import seaweedfs

    work = Workload("default", times)
    baseline, server = work.baseline(), work.folder / "server"
    work.clean()
    remove(server)
    server.mkdir()
    with seaweedfs(server) as endpoint:
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        local, bucket = Locator()(work.folder), Locator()("s3://tests")
        names = [f"{top}/{e.name}" for top in ("bundles", "manifests") for e in (local / top).files(recursive=True)]
        for name in names:
            with (bucket / name).writer() as sink:
                for chunk in (local / name).chunks():
                    sink.write(chunk)

        def build() -> Cost:
            work.configure(str(bucket), f"{bucket}/store-{secrets.token_hex(4)}")
            return work.rebuild()

        built = repeated(build, times)
        stored = (bucket / next(name for name in bucket.folders() if name.startswith("store"))).files(recursive=True)
        noise, started = os.urandom(max(entry.size for entry in stored)), time.perf_counter()
        concurrently(lambda name: sum(map(len, (bucket / name).chunks())), names)
        concurrently(lambda entry: (bucket / "floor" / entry.name).write(noise[: entry.size]), stored)
        least = Cost(time.perf_counter() - started)
        show("  floor: download and upload the same bytes", least)
        against("source and store on SeaweedFS", built, baseline, least)
    remove(server)


def many_parts(times: int) -> None:
    work = Workload("many-parts", 1, "--parts=4302", "--tracks=10", "--median-s=5")
    show("4,302 small parts: build -j 2", work.build())
    unchanged = repeated(work.rebuild, times)
    show("  nothing changed", unchanged, "", "under 10 s", unchanged.seconds < 10)
    work.clean()


def scale(times: int) -> None:
    small = Workload("short", times, "--median-s=20", records=200_000)
    large = Workload("short-tenfold", times, "--median-s=20", "--parts=400", records=2_000_000)
    once, tenfold = small.build(), large.build()
    show("20,000 short tracks, 200,000 records", once)
    ratio = tenfold.seconds / once.seconds
    met = ratio <= 11 and tenfold.megabytes <= 1000
    show("  200,000 tracks, 2,000,000 records", tenfold, f"{ratio:.1f}x the time", "11x, 1 GB", met)
    small.clean()
    large.clean()


SUITES: dict[str, Callable[[int], None]] = {
    "main": main_job,
    "archives": archives,
    "parts": many_parts,
    "scale": scale,
    "s3": s3,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} or all; by default, main")
    parser.add_argument("--times", type=int, default=3, help="runs of each measure, of which the median is shown")
    given = parser.parse_args()
    chosen = list(SUITES) if given.suites == ["all"] else given.suites or ["main"]
    if unknown := set(chosen) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}")
    for suite in chosen:
        SUITES[suite](given.times)

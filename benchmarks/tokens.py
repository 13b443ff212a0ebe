"""The main job beside its baseline and its floor: `python -m benchmarks.tokens [SUITE...]`. Every check is on."""

import argparse
import os
import secrets
from collections.abc import Callable

from benchmarks.measure import Cost, against, repeated, show, timed
from benchmarks.workload import PREP, Workload, many_parts, on_seaweedfs, sources_in
from prep_assets.storage import concurrently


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
    """The floor is moving the same bytes and doing no work."""
    work = Workload("default", times)
    baseline = work.baseline()
    work.clean()
    with on_seaweedfs(work) as bucket:

        def build() -> Cost:
            work.configure(str(bucket), f"{bucket}/store-{secrets.token_hex(4)}")
            return work.rebuild()

        def transfer() -> None:
            concurrently(lambda name: sum(map(len, (bucket / name).chunks())), sources_in(bucket))
            concurrently(lambda entry: (bucket / "floor" / entry.name).write(noise[: entry.size]), stored)

        built = repeated(build, times)
        stored = (bucket / next(name for name in bucket.folders() if name.startswith("store"))).files(recursive=True)
        noise = os.urandom(max(entry.size for entry in stored))
        show("  floor: download and upload the same bytes", least := timed(transfer))
        against("source and store on SeaweedFS", built, baseline, least)


def parts(times: int) -> None:
    work = many_parts()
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
    "parts": parts,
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

"""The main job beside its baseline and its floor: `python -m benchmarks.tokens [SUITE...]`. Every check is on."""

import os
from collections.abc import Callable

from benchmarks.measure import Cost, against, in_turn, repeated, run_suites, show
from benchmarks.workload import PREP, Workload, many_parts


def share(name: str, cost: Cost, baseline: Cost, target: int) -> None:
    percent = 100 * cost.seconds / baseline.seconds
    show(f"  {name}", cost, f"{percent:.1f}% of the baseline", f"under {target}%", percent < target)


def main_job(times: int) -> None:
    work = Workload("default")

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

    def through_dagster() -> Cost:
        cost = work.from_scratch(*PREP, "backfill", "songs", "0-39", "-j", 2)
        if not list(work.folder.glob("store/datasets/music/releases/*.json")):
            raise SystemExit("The backfill published no release.")
        return cost

    baseline, least, built, unchanged, one_more, backfilled, exported, least_exported = in_turn(
        times,
        *(work.baseline, work.bytes_floor, work.build, work.rebuild, one_new_part, through_dagster),
        *(lambda: work.build(export="out"), work.floor),
    )
    work.clean()
    show("baseline", baseline)
    show("floor: the tokens' bytes alone", least, f"{least.cpu_seconds:.1f} s of CPU")
    times_floor = built.seconds / least.seconds
    comparison = f"{baseline.seconds / built.seconds:.1f}x as fast, {times_floor:.2f}x the floor"
    show("  build -j 2", built, comparison, "2x the floor, 500 MB", times_floor <= 2 and built.megabytes <= 500)
    show("floor: write and fsync store and export", least_exported)
    against("build -j 2 with the export", exported, baseline, least_exported, 5)
    more = backfilled.seconds - built.seconds
    met = more <= 2 or backfilled.seconds <= 1.5 * built.seconds
    show("  through Dagster", backfilled, f"{more:.1f} s more than build", "2 s more, or 1.5x", met)
    share("nothing changed", unchanged, baseline, 3)
    share("one new part in 40", one_more, baseline, 6)


def archives(times: int) -> None:
    for name, option in (("deflated", "--compress"), ("int64", "--dtype=int64")):
        work = Workload(name, "--parts=10", option)
        baseline, built, least = in_turn(times, work.baseline, work.build, work.floor)
        work.clean()
        show(f"10 parts, {name}: baseline", baseline)
        against("build -j 2", built, baseline, least)


def parts(times: int) -> None:
    work = many_parts()
    show("4,302 small parts: build -j 2", work.build())
    unchanged = repeated(work.rebuild, times)
    show("  nothing changed", unchanged, "", "under 10 s", unchanged.seconds < 10)
    work.clean()


def scale(times: int) -> None:
    small = Workload("short", "--median-s=20", records=200_000)
    large = Workload("short-tenfold", "--median-s=20", "--parts=400", records=2_000_000)
    once, tenfold = in_turn(times, small.build, large.build)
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
}

if __name__ == "__main__":
    run_suites(__doc__, SUITES, default="main")

"""What Dagster costs at 4,302 parts: `python -m benchmarks.orchestration`. Needs the tests' servers."""

import json
import os
import re
from types import SimpleNamespace

from benchmarks.measure import Cost, remove, run, show, timed
from benchmarks.workload import PREP, Workload, many_parts, on_seaweedfs
from prep_assets_tests.support.browser import browser_page
from prep_assets_tests.support.dev import dev
from prep_assets_tests.support.instance import Instance

PARTS, BUNDLES = 4302, 8


def backfill(work: Workload) -> None:
    built = work.build()
    show(f"{PARTS:,} small parts: build -j 2", built)
    work.clean()
    cost = run(*PREP, "backfill", "songs", f"0-{PARTS - 1}", "-j", 2, cwd=work.folder)
    extra = (cost.seconds - built.seconds) / PARTS
    show("  through Dagster", cost, f"{extra:.3f} s a part over build", "0.1 s", extra <= 0.1)

    with dev(work.folder / "prep.yaml") as server, browser_page() as page:

        def load() -> None:
            page.goto(f"{server.url}/assets/songs/shard?view=partitions")
            page.get_by_text(re.compile(r"Materialized \(4,?302\)")).wait_for()

        show("  its partitions page", timed(load))


def ticks(work: Workload, where: str) -> None:
    """Each of the bundles lists the same source. Ticks go on until the sensor has given them all partitions."""
    settings = json.loads((config := work.folder / "prep.yaml").read_text())
    settings["bundles"] |= {f"songs{n}": settings["bundles"]["songs"] for n in range(1, BUNDLES)}
    config.write_text(json.dumps(settings | {"datasets": {"music": {"bundles": ["*"]}}, "settle_s": 0}))
    instance, costs = Instance(SimpleNamespace(config=config, save=lambda: None)), list[Cost]()
    defs = instance.defs()
    instance.defs = lambda: defs  # type: ignore[method-assign]  # A code server loads them once, before any tick.
    with instance.dagster:
        while not costs or not all(instance.colours(name) for name in settings["bundles"]):
            costs.append(timed(instance.tick))
    slowest = max(costs)
    told = f"the slowest of {len(costs)}"
    show(f"a tick at {BUNDLES} such bundles, {where}", slowest, told, "under 30 s", slowest.seconds < 30)


if __name__ == "__main__":
    os.environ.pop("DAGSTER_HOME", None)
    workload = many_parts()
    backfill(workload)
    ticks(workload, "on disk")
    workload.clean()
    with on_seaweedfs(workload.folder) as bucket:
        workload.configure(str(bucket), f"{bucket}/store")
        ticks(workload, "on S3")
    remove(workload.folder / ".dagster")

"""Takes a corpus that `benchmarks.scale` has built through Dagster's sensor, and then one new part.

This process plays the daemon, and executes the runs as well.
"""

import os
import re
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

from benchmarks.measure import Cost, show
from benchmarks.scale import DATASET, Corpus
from prep_assets.backends import Locator
from prep_assets.defs.scope import INDEX, asset_key
from prep_assets.store import Store
from prep_assets_tests.support.instance import Instance

TICK_INTERVAL_S, PATIENCE_S = 5, 1800


def follow(instance: Instance, name: str, done: Callable[[], bool]) -> None:
    """Tick and run until `done`, and show what that took."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak memory.
    started = last_run = time.perf_counter()
    ticks, runs = [], 0
    while True:
        tick_started = time.perf_counter()
        requests = instance.tick()
        ticks.append(time.perf_counter() - tick_started)
        for request in requests:
            if not instance.launch(request).success:
                raise SystemExit(f"The run of {request.asset_selection} with {request.tags} failed.")
            runs, last_run = runs + 1, time.perf_counter()
        if done():
            break
        if time.perf_counter() - last_run > PATIENCE_S:
            raise SystemExit(f"The sensor has stopped asking for runs: {instance.message}")
        time.sleep(max(0, tick_started + TICK_INTERVAL_S - time.perf_counter()))
    show(name, Cost(time.perf_counter() - started, peak_megabytes()), f"{runs:,} runs")
    show("  its slowest tick", Cost(max(ticks)), f"of {len(ticks):,}", "under 30 s", max(ticks) < 30)


def peak_megabytes() -> float:
    """The peak of this process since it was reset, or of any worker so far."""
    (own,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return max(int(own), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * 1024 / 1e6


def main(corpus: Corpus) -> None:
    os.environ.pop("DAGSTER_HOME", None)
    instance = Instance(SimpleNamespace(config=corpus.config, save=lambda: None))
    release = Store(Locator()(corpus.store)).release(DATASET)
    parts = {name: len(list((corpus.folder / "bundles" / name).rglob("*.npz"))) for name in release.settings["bundles"]}

    def shows(number: int) -> bool:
        event = instance.dagster.get_latest_materialization_event(asset_key(DATASET, INDEX))
        return event is not None and event.asset_materialization.metadata["release"].value == number

    def shows_all() -> bool:
        greens = (list(instance.colours(name).values()).count("green") == count for name, count in parts.items())
        return shows(release.number) and all(greens)

    with instance.dagster:
        follow(instance, "the sensor, until Dagster shows it all", shows_all)
        with corpus.new_part(corpus.parts):
            follow(instance, "one new part, from landing to release", lambda: shows(release.number + 1))


if __name__ == "__main__":
    main(Corpus(Path(sys.argv[1]).resolve()))

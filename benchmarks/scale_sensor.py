"""Takes a corpus that `benchmarks.scale` has built through Dagster's sensor, and then one new part.

`python -m benchmarks.scale_sensor FOLDER SECONDS`, with the time that its build took. This process plays the daemon,
and executes the runs as well, one after another in the order in which they were asked for.
"""

import os
import re
import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace

from benchmarks.measure import Cost, remove, show
from benchmarks.scale import DATASET, Corpus
from prep_assets.backends import Locator
from prep_assets.defs.scope import INDEX, asset_key
from prep_assets.store import Store
from prep_assets_tests.support.instance import STAGES, Instance

TICK_INTERVAL_S, PATIENCE_S = 5, 1800


class Daemon:
    """Ticks and runs on demand, and counts from when it was made."""

    def __init__(self, instance: Instance) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak memory.
        self._started, self._ticks, self.runs = time.perf_counter(), list[float](), 0
        self._steps = self._work(instance)

    def until(self, done: Callable[[], bool], *, after_each_run: bool = True) -> Cost:
        """Go on until `done`, which is asked once a tick's runs have all ended, and perhaps after each."""
        for has_more_runs in self._steps:
            if (after_each_run or not has_more_runs) and done():
                break
        return Cost(time.perf_counter() - self._started, peak_megabytes())

    def show_slowest_tick(self) -> None:
        slowest = max(self._ticks)
        show("  its slowest tick", Cost(slowest), f"of {len(self._ticks):,}", "under 30 s", slowest < 30)

    def _work(self, instance: Instance) -> Iterator[bool]:
        """Yield True after each run, and False after all the runs of a tick."""
        last_run = time.perf_counter()
        while time.perf_counter() - last_run < PATIENCE_S:
            tick_started = time.perf_counter()
            requests = instance.tick()
            self._ticks.append(time.perf_counter() - tick_started)
            for request in requests:
                if not instance.launch(request).success:
                    raise SystemExit(f"The run of {request.asset_selection} with {request.tags} failed.")
                self.runs, last_run = self.runs + 1, time.perf_counter()
                yield True
            yield False
            time.sleep(max(0, tick_started + TICK_INTERVAL_S - time.perf_counter()))
        raise SystemExit(f"The sensor has stopped asking for runs: {instance.message}")


def peak_megabytes() -> float:
    """The peak of this process since it was reset, or of any worker so far."""
    (own,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return max(int(own), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * 1024 / 1e6


def main(corpus: Corpus, build_s: float) -> None:
    os.environ.pop("DAGSTER_HOME", None)
    remove(corpus.project / ".dagster")
    instance = Instance(SimpleNamespace(config=corpus.config, save=lambda: None))
    release = Store(Locator()(corpus.store)).release(DATASET)
    parts = {name: len(list((corpus.folder / "bundles" / name).rglob("*.npz"))) for name in release.settings["bundles"]}

    def shows(number: int) -> bool:
        event = instance.dagster.get_latest_materialization_event(asset_key(DATASET, INDEX))
        return event is not None and event.asset_materialization.metadata["release"].value == number

    def shows_checked_release() -> bool:
        checks = instance.checks(DATASET).values() if shows(release.number) else ()
        return bool(checks) and all(check.description != "Not evaluated." for check in checks)

    def shows_all() -> bool:
        return all(
            list(instance.colours(name, stage).values()).count("green") == count
            for name, count in parts.items()
            for stage in STAGES
        )

    with instance.dagster:
        daemon = Daemon(instance)
        cost = daemon.until(shows_checked_release)
        told = f"{cost.seconds / build_s:.1%} of the build, {daemon.runs:,} runs"
        show("the sensor, to the release and its checks", cost, told, "60 s", cost.seconds <= 60)
        cost = daemon.until(shows_all, after_each_run=False)
        told = f"{cost.seconds / build_s:.1%} of the build, {daemon.runs:,} runs"
        show("  and to every part", cost, told, "a third", cost.seconds <= build_s / 3)
        daemon.show_slowest_tick()
        with corpus.new_part(corpus.parts):
            daemon = Daemon(instance)
            cost = daemon.until(lambda: shows(release.number + 1))
            show("one new part, from landing to release", cost, f"{daemon.runs:,} runs")
            daemon.show_slowest_tick()


if __name__ == "__main__":
    main(Corpus(Path(sys.argv[1]).resolve()), float(sys.argv[2]))

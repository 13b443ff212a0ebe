"""Times whole commands, and prints each figure beside the one that it is held against."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from prep_assets.backends.direct_io import BLOCK_BYTES, new_block

_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float = 0.0
    """The peak resident memory of the largest process."""
    cpu_seconds: float = 0.0
    spread: str = ""


def run(*command: object, cwd: Path) -> Cost:
    """By way of a small process, since a child's peak memory starts from its parent's."""
    os.sync()
    done = subprocess.run([sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)], cwd=cwd, capture_output=True)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr.decode()[-3000:]}")
    return Cost(*map(float, done.stdout.split()))


def timed(work: Callable[[], object]) -> Cost:
    started = time.perf_counter()
    work()
    return Cost(time.perf_counter() - started)


def in_turn(times: int, *measures: Callable[[], Cost]) -> list[Cost]:
    """Each measure's median time and worst memory. They take turns, so that a machine's slow spells fall on all."""
    rounds = [[measure() for measure in measures] for _ in range(times)]
    return [_summary(costs) for costs in zip(*rounds, strict=True)]


def _summary(costs: Sequence[Cost]) -> Cost:
    seconds, megabytes, cpu_seconds, _ = zip(*costs, strict=True)
    spread = f"{min(seconds):.2f} to {max(seconds):.2f}" if len(seconds) > 1 else ""
    return Cost(median(seconds), max(megabytes), median(cpu_seconds), spread)


def repeated(measure: Callable[[], Cost], times: int) -> Cost:
    return in_turn(times, measure)[0]


def remove(*paths: Path) -> None:
    for path in paths:
        if path.is_symlink():
            path.unlink()
        shutil.rmtree(path, ignore_errors=True)


def sizes(*folders: Path) -> list[int]:
    return [path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file()]


def warm(*folders: Path) -> None:
    """Read sources into the page cache, so that no contender pays for the disk and leaves the gain to the next."""
    block = bytearray(BLOCK_BYTES)
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        with path.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass


def evict(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def floor(file_sizes: Iterable[int], folder: Path) -> Cost:
    """The time to write and fsync files of these sizes from memory, four at a time and past the page cache."""
    block = new_block()
    block.write(os.urandom(BLOCK_BYTES))

    def write(numbered: tuple[int, int]) -> None:
        number, size = numbered
        descriptor = os.open(folder / str(number), os.O_WRONLY | os.O_CREAT | getattr(os, "O_DIRECT", 0))
        for offset in range(0, size, BLOCK_BYTES):
            os.write(descriptor, memoryview(block)[: -(-min(size - offset, BLOCK_BYTES) // 4096) * 4096])
        os.fsync(descriptor)
        os.close(descriptor)

    folder.mkdir(exist_ok=True)
    os.sync()
    started = time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, enumerate(file_sizes)))
    cost = Cost(time.perf_counter() - started)
    remove(folder)
    return cost


def show(name: str, cost: Cost, comparison: str = "", target: str = "", met: bool | None = None) -> None:
    memory = f"{cost.megabytes:,.0f} MB" if cost.megabytes else ""
    verdict = "" if met is None else f"{'met' if met else 'MISSED'}: {target}"
    print(
        f"{name:<44}{cost.seconds:>8.2f} s{cost.spread:>17}{memory:>10}  {comparison:<36}{verdict}".rstrip(), flush=True
    )


def against(name: str, cost: Cost, baseline: Cost, least: Cost | None = None, target: float | None = None) -> None:
    ratio = baseline.seconds / cost.seconds
    comparison = f"{ratio:.1f}x as fast" + (f", {cost.seconds / least.seconds:.2f}x the floor" if least else "")
    met = ratio >= target and cost.megabytes <= 500 if target else None
    show(f"  {name}", cost, comparison, f"{target}x, 500 MB" if cost.megabytes else f"{target}x", met)


def run_suites(description: str | None, suites: Mapping[str, Callable[[int], None]], default: str) -> None:
    """Run those that the command line names. Each is told how many times to measure."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(suites)} or all; by default, {default}")
    parser.add_argument("--times", type=int, default=3, help="runs of each measure, of which the median is shown")
    given = parser.parse_args()
    chosen = given.suites or [default]
    if unknown := set(chosen) - {*suites, "all"}:
        parser.error(f"there is no suite {min(unknown)!r}")
    for name in suites if "all" in chosen else chosen:
        suites[name](given.times)

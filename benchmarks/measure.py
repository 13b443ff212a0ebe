"""Times whole commands, and prints each figure beside the one that it is held against."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from prep_assets.storage.direct import BLOCK_BYTES, new_block


class Cost(NamedTuple):
    seconds: float
    megabytes: float = 0.0
    """The peak resident memory of the largest process."""


def run(*command: object, cwd: Path) -> Cost:
    os.sync()
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        if status:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode()[-3000:]}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def timed(work: Callable[[], object]) -> Cost:
    started = time.perf_counter()
    work()
    return Cost(time.perf_counter() - started)


def repeated(measure: Callable[[], Cost], times: int) -> Cost:
    """The median time and the worst memory."""
    costs = [measure() for _ in range(times)]
    return Cost(median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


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
    print(f"{name:<44}{cost.seconds:>8.2f} s{memory:>10}  {comparison:<42}{verdict}".rstrip(), flush=True)


def against(name: str, cost: Cost, baseline: Cost, least: Cost | None = None, target: float | None = None) -> None:
    ratio = baseline.seconds / cost.seconds
    told = f"{ratio:.1f}x as fast" + (f", {cost.seconds / least.seconds:.2f}x the floor" if least else "")
    met = ratio >= target and cost.megabytes <= 500 if target else None
    show(f"  {name}", cost, told, f"{target}x" + ", 500 MB" * bool(cost.megabytes), met)

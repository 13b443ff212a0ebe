"""What reading a large release costs: a trainer's private memory, and the time of a shuffled batch with text.

Each measurement runs in a fresh process with an empty cache, on the dataset `all` of a store.
Run `python -m benchmarks.scale_reading STORE...` to print them.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

from prep_assets import open_dataset
from prep_assets.loading import BatchSampler, Dataset

T = TypeVar("T")

_BATCH_ROWS = 64
_SAMPLED_STEPS = 1000
_ROWS_PER_SHARD = 10
"""After this many random rows for each shard, all but one shard in 20,000 have been read."""
_TAGS = [f"style-{number:06}" for number in range(100)]


class BatchTimes(NamedTuple):
    """Seconds and bytes, with an empty cache at the start."""

    opening: float
    first_pass: float
    """All of the batches that it takes to meet every shard, and so to unpack its metadata."""
    cold_batch: float
    """The mean of the first ten batches."""
    batch: float
    """The mean of a batch after the first pass, of rows not read before, in the median of five rounds."""
    disk_bytes: float
    """What such a batch read from the disk, for lack of it in the page cache."""
    repeated_batch: float
    """As `batch`, on the same rows again: the reader's own cost, if the page cache has kept them."""
    repeated_disk_bytes: float


def private_memory(store_path: Path | str) -> float:
    """Return the GB of memory, shared with no other process, of a reader that has filtered and is sampling."""
    return _in_fresh_process(_private_memory, store_path)


def batch_seconds(store_path: Path | str) -> float:
    """Return the time of a shuffled batch with text, once warm. Print what warming took."""
    times = _in_fresh_process(_batch_times, store_path)
    print(
        f"  {store_path}, with an empty cache: {times.opening:.2f} s to open, {times.cold_batch * 1e3:.1f} ms a batch "
        f"at first, and {times.first_pass:.1f} s until every shard has been read.\n"
        f"    Then {times.batch * 1e3:.2f} ms a batch, which reads {times.disk_bytes / 1e3:,.0f} kB from the disk; "
        f"the same rows again, {times.repeated_batch * 1e3:.2f} ms and {times.repeated_disk_bytes / 1e3:,.0f} kB",
        flush=True,
    )
    return times.batch


def _in_fresh_process(measure: Callable[[str, str], T], store_path: Path | str) -> T:
    with (
        tempfile.TemporaryDirectory(dir=Path(store_path).parent if Path(store_path).is_dir() else None) as cache,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(measure, str(store_path), cache).result()


def _open(store: str, cache: str) -> Dataset:
    return open_dataset(store, "all", cache_dir=cache, tokenizer=lambda text: list(text.encode()))


def _private_memory(store: str, cache: str) -> float:
    view = _open(store, cache).filter(language="en", tags=_TAGS)
    for rows in islice(BatchSampler(view, _BATCH_ROWS), _SAMPLED_STEPS):
        view.batch(rows)
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return sum(int(fields[name].split()[0]) for name in ("RssAnon", "VmSwap")) * 1024 / 1e9


def _batch_times(store: str, cache: str) -> BatchTimes:
    started = time.perf_counter()
    dataset = _open(store, cache)
    opening = time.perf_counter() - started
    sampler = BatchSampler(dataset, _BATCH_ROWS)

    def seconds(first_step: int, steps: int) -> float:
        batches = [sampler.indices(step) for step in range(first_step, first_step + steps)]
        started = time.perf_counter()
        for rows in batches:
            dataset.batch(rows)
        return time.perf_counter() - started

    def steady(first_step: int) -> tuple[float, float]:
        blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        rounds = [seconds(first_step + 100 * number, 100) / 100 for number in range(5)]
        return median(rounds), (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks) * 512 / 500

    warming = 10 + len(dataset.view.stored.shards) * _ROWS_PER_SHARD // _BATCH_ROWS
    cold, rest = seconds(0, 10), seconds(10, warming - 10)
    return BatchTimes(opening, cold + rest, cold / 10, *steady(warming), *steady(warming))


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(f"{path}: {private_memory(path):.2f} GB private, {batch_seconds(path) * 1e3:.2f} ms a batch")

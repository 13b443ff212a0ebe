"""Guards a job of several processes against the ways in which it would skip or repeat rows in silence."""

import inspect
import sys
from collections.abc import Callable
from itertools import islice
from traceback import walk_stack

from prep_assets.errors import ConfigError, PrepError
from prep_assets.loading.dataset import Dataset, reopened

_OPENINGS = 3
_DIVIDING_WRAPPERS = {
    "BatchSamplerShard": "Accelerate",
    "DataLoaderDispatcher": "Accelerate",
    "_DatasetSamplerWrapper": "Lightning",
}
"""The classes that wrap a `DataLoader`'s sampler, to give each process a part of what it yields."""


def open_alike(dataset: Dataset, all_agree: Callable[[Dataset], bool]) -> Dataset:
    """Return a dataset with the same rows on every rank. A takedown may have landed while they opened it."""
    for _ in range(_OPENINGS):
        if all_agree(dataset):
            return dataset
        dataset = reopened(dataset, dataset.release)
    raise PrepError(
        f"The ranks disagree on which rows of {dataset.name!r} were taken down. If the store is a copy on each node, "
        "run `prep-assets pull` on them all."
    )


def expect_own_division(sampler: str, depth: int | None = None) -> None:
    """Refuse a wrapper that divides steps among the processes. Only the stack shows one, within `depth` frames."""
    if _processes() == 1:
        return
    for frame, _ in islice(walk_stack(inspect.currentframe()), depth):
        if library := _DIVIDING_WRAPPERS.get(frame.f_code.co_qualname.partition(".")[0]):
            raise ConfigError(
                f"{library} would divide this {sampler}'s batches among the processes, which the sampler does itself, "
                "so rows would be skipped or repeated. Give it `rank` and `world_size`, and use "
                "`prep_assets.loading.torch.Loader(sampler)` in place of the `DataLoader`."
            )


def expect_one_process(sampler: str) -> None:
    """Refuse to give the same rows to every process of a distributed job."""
    if _processes() > 1:
        raise ConfigError(
            f"This {sampler} has no `world_size`, so each of the {_processes()} processes would get "
            "every row. Give it `rank` and `world_size`, or `world_size=1` if that is what you want."
        )


def _processes() -> int:
    """Count the processes of torch's job, without importing torch."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_world_size())
    return 1

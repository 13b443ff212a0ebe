"""Where models run."""

import importlib.metadata
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Annotated

from pydantic import AfterValidator

CPU = "cpu"


def _checked(device: str) -> str:
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", device.lower()):
        raise ValueError(f"it should be cpu, cuda, cuda:N or mps, not {device!r}")
    return device.lower()


Device = Annotated[str, AfterValidator(_checked)]


@cache
def gpu_count() -> int:
    """Count the GPUs that torch may use."""
    if not find_spec("torch") or importlib.metadata.version("torch").endswith("+cpu"):  # Spares the import.
        return 0
    import torch

    return torch.cuda.device_count()


def best_device() -> str:
    return "cuda" if gpu_count() else CPU


def devices_meant(device: str) -> list[str]:
    """List the devices that a setting stands for: `cuda` means every GPU of the machine."""
    if device != "cuda" or gpu_count() < 2:
        return [device]
    return [f"cuda:{number}" for number in range(gpu_count())]


@contextmanager
def one_thread() -> Iterator[None]:
    """Run torch in one thread, since work is spread by process.

    With more, the order of a sum would depend on how many there are, and so now and then would a token.
    """
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)

"""Runs a model in true float32, whatever the process has asked of torch, and leaves torch's settings as they were."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

import torch

from prep_assets.errors import ConfigError

_OVERRIDE = "NVIDIA_TF32_OVERRIDE"
_PRECISIONS = {
    "cpu": ("mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"),
    "cuda": ("cudnn", "cuda.matmul", "cudnn.conv", "cudnn.rnn"),
}
"""What has an `fp32_precision` under `torch.backends`, each after the one that it inherits from."""


@contextmanager
def full_precision(device: str) -> Iterator[None]:
    """Turn off autocast and TF32, which keeps only ten bits of each number, and have cuDNN give one result."""
    kind, backends = torch.device(device).type, torch.backends
    with ExitStack() as stack:

        def change(owner: Any, name: str, value: Any) -> None:
            if (before := getattr(owner, name)) != value:
                setattr(owner, name, value)
                stack.callback(setattr, owner, name, before)

        stack.enter_context(torch.autocast(kind, enabled=False))
        if kind == "cuda":
            change(backends.cudnn, "benchmark", False)
            change(backends.cudnn, "deterministic", True)
        if hasattr(backends, "fp32_precision"):  # From torch 2.9, where reading an older flag may raise.
            owners: list[Any] = [reduce(getattr, path.split("."), backends) for path in _PRECISIONS.get(kind, ())]
            if any(owner.fp32_precision not in ("none", "ieee") for owner in owners):
                # Reading gives the inherited value. From the top down, one that still differs is the owner's own.
                for owner in (backends, *owners):
                    change(owner, "fp32_precision", "ieee")
        else:
            if kind == "cuda":
                change(backends.cudnn, "allow_tf32", False)
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        if kind == "cuda" and os.environ.get(_OVERRIDE, "0") != "0":
            stack.callback(os.environ.update, {_OVERRIDE: os.environ.pop(_OVERRIDE)})
            _expect_exact_products(device)
        yield


def _expect_exact_products(device: str) -> None:
    """cuBLAS reads its override when it is first used, and then heeds none of torch's settings."""
    values = torch.full((512, 512), 1 + 2**-16, device=device)
    if not torch.equal(values @ torch.eye(512, device=device), values):
        raise ConfigError(f"{_OVERRIDE} has turned TF32 on for this process, which would give other tokens. Unset it.")

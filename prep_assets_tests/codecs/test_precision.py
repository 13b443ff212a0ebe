"""Codecs run in true float32 under any settings of torch, and leave them as they were."""

import os
import subprocess
import sys

import pytest
import torch

from prep_assets_tests.support.codecs import save_tiny

SCRIPT = """
import pathlib, sys
import numpy as np, torch
from prep_assets.codecs import CodecOptions, load_codec
from prep_assets.models.precision import full_precision

def read(name):
    try:
        return eval(name, vars(torch.backends) | {"torch": torch})
    except (AttributeError, RuntimeError):
        return "unreadable"

def flags():
    own = ["cuda.matmul", "cudnn", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "torch.backends"]
    older = ["cuda.matmul.allow_tf32", "cudnn.allow_tf32", "torch.get_float32_matmul_precision()"]
    names = [*(f"{each}.fp32_precision" for each in own), *older, "cudnn.benchmark", "cudnn.deterministic"]
    return {name: read(name) for name in names}

def state():
    found = [flags(), torch.get_rng_state().tolist(), torch.get_num_threads()]
    if hasattr(torch.backends, "fp32_precision"):  # Also what each flag inherits, which reading it does not show.
        before = torch.backends.fp32_precision
        for torch.backends.fp32_precision in ("ieee", "tf32", before):
            found.append(flags())
    return found

def run(device):
    codec = load_codec(CodecOptions(model="model", device=device), pathlib.Path())
    return codec.encode([signal]), codec.decode(np.arange(4000).reshape(-1, 4) * 7 % 64)

signal = np.random.default_rng(0).uniform(-1, 1, 50_000).astype("float32")
device, tokens, sound = sys.argv[1], *run("cpu")
for setting in sys.argv[2:]:
    exec(setting)
    before = state()
    with torch.autocast(device, torch.bfloat16):
        found = run(device)
    assert (found[0] != tokens).mean() < 2e-4 and np.abs(found[1] - sound).max() < 2e-5 * np.abs(sound).max(), setting
    with full_precision("cuda"):
        inside = flags()
    assert state() == before, setting
    assert not {inside[f"{each}.fp32_precision"] for each in ("cuda.matmul", "cudnn.conv", "cudnn.rnn")} & {"tf32"}
    assert hasattr(torch.backends, "fp32_precision") or not (inside["cuda.matmul.allow_tf32"] or inside["cudnn.allow_tf32"])
    assert inside["cudnn.deterministic"] and not inside["cudnn.benchmark"]
"""
OLDER = ["", "torch.backends.cudnn.benchmark = True", "torch.set_float32_matmul_precision('medium')"]
NEWER = [f"torch.backends{owner}.fp32_precision = 'tf32'" for owner in ("", ".cudnn", ".cudnn.conv", ".cuda.matmul")]
NEWER = [*NEWER, "torch.backends.fp32_precision = 'ieee'"] if hasattr(torch.backends, "fp32_precision") else []
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize(
    ("device", "family", "variable"),
    [
        ("cpu", "mimi", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
        *(
            pytest.param("cuda", family, variable, marks=NEEDS_GPU)
            for family in ("mimi", "encodec")
            for variable in ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE")
        ),
    ],
)
def test_a_codec_is_exact_under_any_settings_and_changes_none(tmp_path, device, family, variable):
    save_tiny(family, tmp_path / "model")
    environment = os.environ | {variable: "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", SCRIPT, device, *OLDER[:2], *NEWER, OLDER[2]]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)

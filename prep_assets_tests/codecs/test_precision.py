"""Codecs run in true float32 under any settings of torch, and leave them as they were."""

import os
import subprocess
import sys

import pytest
import torch

from prep_assets_tests.support.codecs import save_tiny

SCRIPT = """
import os, pathlib, sys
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
    found = [flags(), torch.get_rng_state().tolist(), torch.get_num_threads(), os.environ.get("NVIDIA_TF32_OVERRIDE")]
    if hasattr(torch.backends, "fp32_precision"):  # Also what each flag inherits, which reading it does not show.
        before = torch.backends.fp32_precision
        for torch.backends.fp32_precision in ("ieee", "tf32", before):
            found.append(flags())
    return found

def run(device):
    codec = load_codec(CodecOptions(model="model", device=device), pathlib.Path())
    return codec.encode([signal]), codec.decode(np.arange(4000).reshape(-1, 4) * 7 % 64)

signal = np.random.default_rng(0).uniform(-1, 1, 50_000).astype("float32")
before = state()
device, tokens, sound = sys.argv[1], *run("cpu")
assert state() == before
for setting in sys.argv[2:]:
    exec(setting)
    before = state()
    with torch.autocast(device, torch.bfloat16):
        found = run(device)
    errors = (found[0] != tokens).mean(), np.abs(found[1] - sound).max() / np.abs(sound).max()
    assert errors[0] < 2e-4 and errors[1] < 2e-5, (setting, errors)
    with full_precision("cuda"):
        inside = flags()
    assert state() == before, setting
    assert not {inside[f"{each}.fp32_precision"] for each in ("cuda.matmul", "cudnn.conv", "cudnn.rnn")} & {"tf32"}
    if not hasattr(torch.backends, "fp32_precision"):
        assert not (inside["cuda.matmul.allow_tf32"] or inside["cudnn.allow_tf32"])
    assert inside["cudnn.deterministic"] and not inside["cudnn.benchmark"]
"""
OLDER = ["", "torch.backends.cudnn.benchmark = True", "torch.set_float32_matmul_precision('medium')"]
NEWER = [f"torch.backends{owner}.fp32_precision = 'tf32'" for owner in ("", ".cudnn", ".cudnn.conv", ".cuda.matmul")]
NEWER = [*NEWER, "torch.backends.fp32_precision = 'ieee'"] if hasattr(torch.backends, "fp32_precision") else []
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize(
    ("device", "family", "variable"),
    [
        ("cpu", "encodec", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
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


@NEEDS_GPU
def test_an_override_that_cublas_has_already_read_is_refused():
    use = "import torch; torch.eye(512).cuda() @ torch.eye(512).cuda()"
    script = f"{use}; from prep_assets.models.precision import full_precision; full_precision('cuda').__enter__()"
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"NVIDIA_TF32_OVERRIDE": "1"}, capture_output=True
    )
    assert b"NVIDIA_TF32_OVERRIDE has turned TF32 on" in done.stderr

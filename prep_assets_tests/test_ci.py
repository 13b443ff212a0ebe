"""`.ci/run` leaves out no stage and hides no failure. A stand-in for `make` notes each target and runs none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
ALWAYS, SOMETIMES = {".venv/.all", "check", "test", "test-servers"}, {"test-faults", "test-lowest", "test-newest"}
MAKE = f"""
[ "$1" = --dry-run ] && exec {shutil.which("make")} "$@"
echo "$1" >> targets
echo "output of $1"
[ "$1" != "$FAILING" ]
"""


@pytest.fixture(autouse=True)
def clone(tmp_path, monkeypatch):
    """The current folder holds what CI reads, and a recorded pass of each target that CI may skip."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(CHECKOUT / ".ci", ".ci")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(CHECKOUT / name, name)
    for folder in ("prep_assets", "prep_assets_tests/faults"):
        shutil.copytree(CHECKOUT / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
    Path("bin").mkdir()
    for name, script in {"make": MAKE, "apt-get": "", "micromamba": '[ "$FAILING" != micromamba ]'}.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.defpath]))
    for name in ("faults", "lowest", "newest"):
        subprocess.run([sys.executable, ".ci/stamp.py", "write", name], check=True)


def ci(*arguments, failing=""):
    environment = os.environ | {"FAILING": failing}
    return subprocess.run(["bash", ".ci/run", *arguments], env=environment, capture_output=True, text=True)


def targets():
    return set(Path("targets").read_text().split())


def test_targets_that_passed_with_these_dependencies_are_skipped_unless_all_are_asked_for():
    done = ci()
    assert (done.returncode, targets()) == (0, ALWAYS)
    assert all(f"Skipping {target}" in done.stdout for target in SOMETIMES)
    assert (ci("--all").returncode, targets()) == (0, ALWAYS | SOMETIMES)


@pytest.mark.parametrize(
    ("file", "old", "new", "again"),
    [
        ("pyproject.toml", '"numpy>=', '"numpy>', SOMETIMES),
        ("pyproject.toml", '"soxr>=', '"soxr>', SOMETIMES),
        ("pyproject.toml", "line-length = ", "line-length = 1", set()),
        ("constraints.txt", "numpy==", "numpy==1", SOMETIMES),
        ("Makefile", "MODELS := ", "MODELS := more ", {"test-lowest"}),
        (".ci/passed/newest", "20", "19", {"test-newest"}),
        ("prep_assets/store/writers.py", "import ", "import  ", {"test-faults"}),
        ("prep_assets/publish.py", "import ", "import  ", {"test-faults"}),
        ("prep_assets/browse/api.py", "import ", "import  ", set()),
    ],
    ids=[
        "bound",
        "extra",
        "other setting",
        "pin",
        "recipe",
        "age",
        "a writing package",
        "a writing module",
        "other code",
    ],
)
def test_a_change_or_age_has_them_run_again(file, old, new, again):
    Path(file).write_text(Path(file).read_text().replace(old, new, 1))
    assert (ci().returncode, targets()) == (0, ALWAYS | again)


@pytest.mark.parametrize("failing", sorted({"micromamba", *ALWAYS, *SOMETIMES}))
def test_a_stage_that_fails_fails_the_run_and_its_output_is_shown(failing):
    shutil.rmtree(".ci/passed")
    done = ci(failing=failing)
    assert done.returncode == 1
    assert all(f"output of {target}\n" in done.stdout for target in targets())

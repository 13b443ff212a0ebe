"""The package as others get it: without its extras, and away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.servers
@pytest.mark.timeout(900)
def test_the_demo_works_from_a_wheel_and_from_a_git_url(tmp_path):
    source, programs = tmp_path / "source", tmp_path / "venv/bin"
    shutil.copytree(CHECKOUT / "prep_assets", source / "prep_assets")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, source)
    for command in (["init"], ["add", "."], ["commit", "-m", "Add the source"]):
        call("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *command, cwd=source)
    call(sys.executable, "-m", "build", "--wheel", cwd=source)
    call(sys.executable, "-m", "venv", programs.parent, cwd=tmp_path)

    for number, origin in enumerate((*source.glob("dist/*.whl"), f"git+{source.as_uri()}")):
        call(programs / "pip", "install", "--constraint", CHECKOUT / "constraints.txt", origin, cwd=tmp_path)
        demo = call(programs / "prep-assets", "demo", f"demo{number}", cwd=tmp_path)
        assert "316 rows" in demo.stdout and "Add the 'audio' extra" in demo.stderr
        assert list(programs.parent.glob("lib/*/site-packages/prep_assets/browse/static/app.js"))
        call(programs / "pip", "uninstall", "--yes", "prep-assets", cwd=tmp_path)
    assert number == 1

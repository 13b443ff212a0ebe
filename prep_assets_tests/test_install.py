"""The package as others get it: without its extras, and away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from prep_assets_tests.support.site import Site
from prep_assets_tests.support.startup import STARTUP

CHECKOUT = Path(__file__).parents[1]
READ = """
import prep_assets
print(prep_assets.__file__)
print([row["tokens"].tolist() for row in prep_assets.open_dataset("store", "music")])
"""


def call(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.servers
@pytest.mark.timeout(900)
def test_the_demo_and_a_build_work_from_a_wheel_and_from_a_git_url(site, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(STARTUP))  # Nothing may lead back to the checkout's package.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PIP_COMPILE", "false")  # Python then compiles the few modules that are imported.
    site.tokens().build()
    expected = str([row["tokens"].tolist() for row in site.open()])
    source, programs = tmp_path / "source", tmp_path / "venv/bin"
    shutil.copytree(CHECKOUT / "prep_assets", source / "prep_assets", ignore=shutil.ignore_patterns("__pycache__"))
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

        project = Site(tmp_path / f"project{number}").tokens().folder
        call(programs / "prep-assets", "build", cwd=project)
        module, tokens = call(programs / "python", "-c", READ, cwd=project).stdout.splitlines()
        assert Path(module).is_relative_to(programs.parent) and tokens == expected
        call(programs / "pip", "uninstall", "--yes", "prep-assets", cwd=tmp_path)
    assert number == 1

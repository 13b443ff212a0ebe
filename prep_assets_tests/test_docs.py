"""Each page's `sh` and `python` blocks run, in order, in a fresh copy of the demo project."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from prep_assets.config.project import Project
from prep_assets.scaffold.demo import write_demo
from prep_assets_tests.support.site import run

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```([^\n]*)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def pages_with(*languages):
    slow = ("api.md", "export.md", "speech-model.md") if "python" in languages else ()  # Slow to import.
    found = [page for page in PAGES if blocks(page, *languages)]
    pages = [pytest.param(page, marks=[pytest.mark.servers] if page.name in slow else []) for page in found]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "demo"
    run("build", "-j", 1, "-c", write_demo(folder, pytest.fail))
    return folder


@pages_with("sh", "python")
def test_the_blocks_of_a_page_run(page, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "demo", symlinks=True))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    names = {}
    for language, code in blocks(page, "sh", "python"):
        if language == "sh":
            subprocess.run(["bash", "-euc", code], check=True)
        else:
            exec(code, names)


@pages_with("yaml")
def test_the_settings_on_a_page_load(page, tmp_path):
    for _, text in blocks(page, "yaml"):
        if "bundles" in yaml.safe_load(text):
            (tmp_path / "prep.yaml").write_text(text if "store:" in text else f"store: store\n{text}")
            assert Project.load(tmp_path).bundles


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\(([^)#]*\.md)", PAGES[0].read_text(encoding="utf-8"))
    assert {CHECKOUT / path for path in linked} == set(PAGES[1:])

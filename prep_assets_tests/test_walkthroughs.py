"""Each walk-through is followed as a reader would follow it, and its commands print what the page shows.

A block with a `title` is saved under that name. In a command's output, `...` stands for anything.
"""

import doctest
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import soundfile

from prep_assets_tests.support.dev import dev

CHECKOUT = Path(__file__).parents[1]
INSTALLING = ("sudo apt-get install", "python3 -m venv", "pip install")
"""The tests' own environment stands in for these."""

BY_THE_RUN = (r"\d{4}-\d\d-\d\d[ T][\d:.]+", r"127\.0\.0\.1:\d+", r"─+")
BY_THE_PROCESSOR = (r"[\d.]+(?= s\b)", r"(?<=#t=)[\d.,]+", r"\d+\.\d+", r"[.,]")
"""A model's times, scores and punctuation."""


def steps(page):
    """Yield (a file's name, None, its text), or (None, a command, what it prints)."""
    pattern = r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$'
    for language, title, text in re.findall(pattern, page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL):
        if title:
            yield title, None, text
            continue
        assert language == "console", text
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            if not command.startswith(INSTALLING):
                yield None, command, shown


def agrees(shown, printed, varying):
    def steady(text):
        labels = {}  # A speaker's label holds a time, so only which rows share one must agree.
        text = re.sub(r"(?<=\s)[a-z]+/\d+(?=\s)", lambda found: labels.setdefault(found[0], f"<{len(labels)}>"), text)
        return "...".join(re.sub("|".join(varying), "", piece) for piece in text.split("..."))

    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(steady(shown), steady(printed), flags)


def shell(command):
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    if entered := re.search(r"&& cd (\S+)$", command):
        os.chdir(entered[1])
    return done


@pytest.mark.servers
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("name", "varying"),
    [
        pytest.param("speech", BY_THE_RUN + BY_THE_PROCESSOR, id="speech"),
        pytest.param("music-library", BY_THE_RUN + BY_THE_PROCESSOR, id="music-library"),
        pytest.param("token-bundles", BY_THE_RUN, id="token-bundles"),
    ],
)
def test_a_walk_through_prints_what_it_shows(name, varying, tmp_path, monkeypatch, hub_cache):
    for folder in ("examples", "benchmarks"):
        (tmp_path / folder).symlink_to(CHECKOUT / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    with ExitStack() as stack:
        dagster = None
        for file, command, text in steps(CHECKOUT / f"docs/walkthroughs/{name}.md"):
            if file:
                Path(file).write_text(text, encoding="utf-8")
                continue
            if command == "prep-assets dev":
                dagster = stack.enter_context(dev(Path("prep.yaml").absolute()))
                printed = Path("dev.log").read_text()
            else:
                done = shell(command)
                for _ in range(100 if dagster and text else 0):  # The reader waits for the sensor.
                    if done.returncode == 0 and agrees(text, done.stdout, varying):
                        break
                    time.sleep(3)
                    done = shell(command)
                assert done.returncode == 0 and "warning:" not in done.stderr, f"$ {command}\n{done.stderr}"
                printed = done.stdout
            assert agrees(text, printed, varying), f"$ {command}\n{printed}"
    if name == "speech":  # A model that has learnt its sentence stops at the end of it.
        assert soundfile.info("run/speech.wav").duration == pytest.approx(2.56, abs=0.2)


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("5 rows in 1.5 s by a/1 a/7 a/1 today and so on", True),
        ("5  rows in 2 s by a/2 a/8 a/2 today", True),
        ("6 rows in 1.5 s by a/1 a/7 a/1 today", False),
        ("5 rows in 1.5 s by a/1 a/1 a/1 today", False),
    ],
)
def test_only_what_varies_may_differ(printed, expected):
    assert agrees("5 rows in 1.5 s by a/1 a/7 a/1 today...", printed, BY_THE_PROCESSOR) is expected

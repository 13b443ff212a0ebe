"""Kinds that are not built in. Each step is a process of its own, which has imported nothing."""

import os
import subprocess
import sys

import pytest

from prep_assets_tests.support.dev import PREP
from prep_assets_tests.support.tts import npy
from prep_assets_tests.test_docs import CHECKOUT, blocks

_, SIGNALS = blocks(CHECKOUT / "docs/tasks/extend.md", "python")[-1]
READ = "from prep_assets import open_dataset; print(open_dataset('store', 'music').batch([1])['signal'][0, 0])"


@pytest.fixture
def signals(site):
    site.put("data/ramp.npy", npy(range(250)))
    site.put("data/other.npy", npy([[1, 2]]))
    site.settings["bundles"]["ramps"] = {"kind": "signals:Signals", "path": "data"}
    site.settings["datasets"]["music"] = {"bundles": ["ramps"], "export": "out", "max_invalid_fraction": 1}
    site.save()
    return site


def call(site, *command, code=0, installed=""):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(CHECKOUT), str(site.folder / (installed or "no"))])}
    done = subprocess.run(command, cwd=site.folder.parent, env=environment, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def read(site, first="", **options):
    return call(site, sys.executable, "-c", f"import os; os.chdir({str(site.folder)!r}); {first}{READ}", **options)


def test_the_manuals_kind_builds_from_beside_the_settings_and_is_read_once_it_is_imported(signals):
    signals.put("signals.py", SIGNALS.encode())
    call(signals, *PREP, "build", "-j", "2", "-c", signals.config)
    assert len(signals.exported()["train.bin"]) == 800
    assert "too_short" in call(signals, *PREP, "explain", "music", "ramp.npy", "-c", signals.config)
    assert read(signals, "import signals; ") == "100.0\n"

    signals.put("signals.py", b"open('imported', 'w')")
    assert "`import signals` first" in read(signals, code=1)
    assert not (signals.folder / "imported").exists()


@pytest.mark.parametrize("name", ["signals", "signals:Signals"])
def test_an_entry_point_needs_no_import(signals, name):
    signals.put("packages/signals.py", SIGNALS.encode())
    signals.put("packages/signals-1.dist-info/METADATA", b"Name: signals\nVersion: 1\n")
    signals.put("packages/signals-1.dist-info/entry_points.txt", b"[prep_assets.kinds]\nsignals = signals:Signals\n")
    signals.settings["bundles"]["ramps"]["kind"] = name
    signals.save()
    call(signals, *PREP, "build", "-c", signals.config, installed="packages")
    assert read(signals, installed="packages") == "100.0\n"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent:Kind", "No module named 'absent'"),
        ("signals:SignalsReader", "is not a kind"),
        ("signals:UidwiseKind", "lacks options_type"),
        ("json:loads", "is hidden by another module"),
    ],
)
def test_a_wrong_kind_is_named_with_its_line(signals, name, cause):
    signals.put("signals.py", SIGNALS.encode())
    signals.put("json.py", b"")
    signals.settings["bundles"]["ramps"]["kind"] = name
    signals.save()
    message = call(signals, *PREP, "plan", "-c", signals.config, code=2)
    assert "line 4: bundles.ramps.kind" in message and cause in message

"""Records that `make test-faults`, `test-lowest` or `test-newest` passed, so that CI skips it while nothing changes.

`write lowest` records a pass in `.ci/passed/lowest`, which is to be committed. `check lowest` says whether the target
must run again, and exits with 0 only if it need not.
"""

import hashlib
import json
import os
import subprocess
import sys
import tomllib
from datetime import date
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
LIFETIME_DAYS = 30
"""Our code and the newest releases of our dependencies change even when the lists of dependencies do not."""

WRITING = (
    *("backends", "engine", "export", "inputs", "records", "release", "store", "errors.py", "publish.py"),
    *("cli/build.py", "cli/pipeline.py", "kinds/exporting.py", "kinds/gather.py", "kinds/tokens"),
)
CODE = {"faults": [*(f"prep_assets/{name}" for name in WRITING), "prep_assets_tests/faults"]}
"""The code that a target is about, besides the dependencies. For `faults`, it is how a build reads and writes."""


def inputs_hash(name: str) -> str:
    """Hash the lists of dependencies, the pinned versions, the commands that the target runs, and its `CODE`."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    lists = [project[key] for key in ("requires-python", "dependencies", "optional-dependencies")]
    dry_run = ["make", "--dry-run", "--assume-old=.venv/.all", f"test-{name}"]
    commands = subprocess.check_output(dry_run, cwd=CHECKOUT, env={"PATH": os.environ["PATH"]}, text=True)
    places = [CHECKOUT / place for place in CODE.get(name, ())]
    files = [file for place in places for file in (sorted(place.rglob("*.py")) if place.is_dir() else [place])]
    inputs = [lists, commands, *(file.read_text("utf-8") for file in (CHECKOUT / "constraints.txt", *files))]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def reason_to_run(name: str, stamp: Path) -> str | None:
    if not stamp.exists():
        return "no pass is recorded"
    day, recorded = stamp.read_text().split()
    if recorded != inputs_hash(name):
        return f"the dependencies, its commands or the code that it covers have changed since {day}"
    if abs((date.today() - date.fromisoformat(day)).days) > LIFETIME_DAYS:
        return f"its last recorded pass, on {day}, is over {LIFETIME_DAYS} days old"
    return None


def main(action: str, name: str) -> None:
    stamp = CHECKOUT / ".ci/passed" / name
    if action == "write":
        stamp.parent.mkdir(exist_ok=True)
        stamp.write_text(f"{date.today()} {inputs_hash(name)}\n")
        print(f"Commit .ci/passed/{name}, and CI will skip test-{name} until what it covers changes.")
    elif reason := reason_to_run(name, stamp):
        sys.exit(f"test-{name} must run: {reason}. To spare CI that, run `make test-{name}` and commit .ci/passed.")
    else:
        print(f"Skipping test-{name}: it passed on {stamp.read_text().split()[0]}, and what it covers is unchanged.")


if __name__ == "__main__":
    main(*sys.argv[1:])

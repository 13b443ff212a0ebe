"""Records that `make test-lowest` or `make test-newest` passed, so that CI can skip it while nothing has changed.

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


def inputs_hash(name: str) -> str:
    """Hash the lists of dependencies, the pinned versions, and the commands that the target runs."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    lists = [project[key] for key in ("requires-python", "dependencies", "optional-dependencies")]
    dry_run = ["make", "--dry-run", f"test-{name}"]
    commands = subprocess.check_output(dry_run, cwd=CHECKOUT, env={"PATH": os.environ["PATH"]}, text=True)
    inputs = [lists, (CHECKOUT / "constraints.txt").read_text(), commands]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def reason_to_run(name: str, stamp: Path) -> str | None:
    if not stamp.exists():
        return "no pass is recorded"
    day, recorded = stamp.read_text().split()
    if recorded != inputs_hash(name):
        return f"the dependencies or its commands have changed since {day}"
    if abs((date.today() - date.fromisoformat(day)).days) > LIFETIME_DAYS:
        return f"its last recorded pass, on {day}, is over {LIFETIME_DAYS} days old"
    return None


def main(action: str, name: str) -> None:
    stamp = CHECKOUT / ".ci/passed" / name
    if action == "write":
        stamp.parent.mkdir(exist_ok=True)
        stamp.write_text(f"{date.today()} {inputs_hash(name)}\n")
        print(f"Commit .ci/passed/{name}, and CI will skip test-{name} until the dependencies change.")
    elif reason := reason_to_run(name, stamp):
        sys.exit(f"test-{name} must run: {reason}. To spare CI that, run `make test-{name}` and commit .ci/passed.")
    else:
        print(f"Skipping test-{name}: it passed on {stamp.read_text().split()[0]} with these dependencies.")


if __name__ == "__main__":
    main(*sys.argv[1:])

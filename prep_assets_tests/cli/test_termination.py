"""SIGTERM leaves no temporary folder and no worker."""

import os
import subprocess
import sys

import psutil
import pytest

# The real program, held up once a folder is in use.
PROGRAM = """
import os, time
from prep_assets.cli import console_main
from {module} import {owner} as owner

def stall(*arguments, **keywords):
    print("stalled", flush=True)
    time.sleep(60)

owner.{name} = stall
console_main()
"""


@pytest.mark.parametrize("command", ["merge-mono", "build"])
def test_sigterm_removes_the_spill(site, tmp_path, command):
    if command == "build":
        site.tokens(parts=1)
        program, arguments = PROGRAM.format(module="prep_assets.store.sql", owner="duckdb", name="connect"), []
    else:
        for name in "ab":
            site.put(f"{name}.txt", f"{name}\n".encode())
        program = PROGRAM.format(module="prep_assets.kinds.text.outputs", owner="Shuffle", name="in_order")
        arguments = ["--datasets_glob", "*.txt", "--output", "out/mono.zst", "-j", "2"]
    (temporary := tmp_path / "temporary").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    call = [sys.executable, "-c", program, command, *arguments]
    with subprocess.Popen(call, cwd=site.folder, env=environment, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().startswith(b"stalled")
            workers = psutil.Process(process.pid).children(recursive=True)
            assert any(temporary.iterdir())
        finally:
            process.terminate()
        assert process.wait(30) == 143
    assert not any(temporary.iterdir())
    assert not any(worker.is_running() for worker in workers)

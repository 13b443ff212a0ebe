"""The supervisor of `dev`, with a shell in place of Dagster."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from prep_assets_tests.support.dev import service
from prep_assets_tests.support.servers import wait_for

SUPERVISE = """
import os, signal, subprocess, sys
from prep_assets.cli.supervisor import Supervisor

signal.signal(signal.SIGHUP, signal.Handlers[sys.argv[3]])
unrelated = subprocess.Popen(["sleep", "600"])
with Supervisor(grace_s=1) as supervisor:
    status = supervisor.run(["sh", "-c", sys.argv[1]], cwd=sys.argv[2], env=dict(os.environ), pass_fds=[])
print(status, unrelated.poll())
"""
ORPHAN = "(trap '' INT; sleep 600 & echo $! > new; mv new orphan)"


def supervise(script, folder, on_hangup="SIG_DFL"):
    command = [sys.executable, "-c", SUPERVISE, script, folder, on_hangup]
    return service(command, folder / "log", stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_interrupts_the_command_and_kills_what_is_left(tmp_path, number):
    with supervise(f"trap 'touch tidied; exit' INT; {ORPHAN}; while :; do sleep 1; done", tmp_path) as process:
        wait_for((tmp_path / "orphan").exists, "the command to start")
        os.kill(process.pid, number)
        assert process.wait(60) == 0
        assert not psutil.pid_exists(int((tmp_path / "orphan").read_text()))
    assert (tmp_path / "tidied").exists()
    assert (tmp_path / "log").read_text().split() == ["None", "None"]


def test_a_hangup_stays_ignored_under_nohup(tmp_path):
    with supervise("kill -HUP $PPID; sleep 1; exit 3", tmp_path, on_hangup="SIG_IGN") as process:
        assert process.wait(60) == 0
    assert (tmp_path / "log").read_text().split() == ["3", "None"]


def test_a_command_that_ends_by_itself_gives_its_status_and_leaves_nothing(tmp_path):
    with supervise(f"{ORPHAN}; exit 3", tmp_path) as process:
        assert process.wait(60) == 0
        assert not psutil.pid_exists(int((tmp_path / "orphan").read_text()))
    assert (tmp_path / "log").read_text().split() == ["3", "None"]


def test_a_guarded_command_is_interrupted_and_then_killed_once_its_supervisor_is_killed(tmp_path):
    script = f"trap 'touch tidied; exit' INT; {ORPHAN}; while :; do sleep 1; done"
    guarded = SUPERVISE.replace('["sh", "-c", sys.argv[1]]', 'guarded(["sh", "-c", sys.argv[1]], 2)')
    command = [sys.executable, "-c", guarded.replace("import Supervisor", "import *"), script, tmp_path, "SIG_DFL"]
    with service(command, tmp_path / "log", stdin=subprocess.DEVNULL) as process:
        wait_for((tmp_path / "orphan").exists, "the command to start")
        process.kill()
        wait_for(lambda: not psutil.pid_exists(int((tmp_path / "orphan").read_text())), "the orphan to be killed", 30)
    assert (tmp_path / "tidied").exists()

"""Real builds, killed or racing."""

import os
import signal
import subprocess
import time

import psutil
import pytest

from prep_assets.store import Store
from prep_assets_tests.support.dev import PREP
from prep_assets_tests.support.maintenance import result_of
from prep_assets_tests.support.servers import running, wait_for

pytestmark = pytest.mark.disk


def building(site, name="build"):
    return running([*PREP, "build", "-j", 2, "-c", site.config], site.folder.parent / f"{name}.log")


def written(site):
    return sum(len(files) for top in ("store", ".out.versions") for _, _, files in os.walk(site.folder / top))


def test_a_build_killed_at_any_moment_resumes(long_update):
    site, resumed = long_update.site, []
    first = written(site)
    long_update.expect_recovery()
    last = written(site)
    for files in (*range(first + 1, last - 8, 14), last - 7, last - 5, last - 3, last - 1):
        long_update.rewind()
        with building(site) as process:  # Leaving the block kills it and its workers.
            while written(site) < files and process.poll() is None:
                time.sleep(0.001)
        long_update.expect_whole()
        resumed.append(long_update.expect_recovery()["built"])
    assert any(0 < built < 13 for built in resumed), f"no build was caught halfway: {resumed}"


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_the_command_and_blame_no_input(long_update, sent):
    site = long_update.site

    def is_gone(worker):
        return not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE

    def signal_a_build_that_has_workers():
        long_update.rewind()
        with building(site) as process:
            while not (workers := psutil.Process(process.pid).children(recursive=True)[1:]) and process.poll() is None:
                pass
            process.send_signal(sent)
            process.wait()
            wait_for(lambda: all(map(is_gone, workers)), "the workers to end", errors=[psutil.NoSuchProcess])
        return workers

    wait_for(signal_a_build_that_has_workers, "a build to be caught in time")
    assert not list(site.folder.glob("store/**/*.failed.json"))
    long_update.expect_recovery()


def test_two_builders_publish_one_release(update):
    site = update.site
    for _ in range(3):
        with building(site, "one") as one, building(site, "two") as two:
            while None in (one.poll(), two.poll()):
                update.expect_whole()
                time.sleep(0.05)
            assert (one.returncode, two.returncode) == (0, 0)
        assert (result_of(site), Store(site.store).release_numbers("music")) == (update.expected, [1, 2])
        update.rewind()


def test_gc_takes_nothing_from_a_build_in_flight(update):
    site = update.site

    def race():
        update.rewind()
        refused = False
        with building(site) as process:
            while process.poll() is None:
                refused |= "in use by a build" in site.run("gc", "--keep", 1, "--yes", "--wait", 0, code=None).err
                time.sleep(0.05)
        assert (process.returncode, result_of(site)) == (0, update.expected)
        site.run("verify", "--deep")
        return refused

    wait_for(race, "gc to meet the build's lease", 200)


@pytest.mark.servers
def test_a_disk_that_really_fills_up(long_update):
    """The store moves to a small file system in a private mount namespace, and back."""
    site = long_update.site
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", site.folder], capture_output=True).returncode:
        pytest.skip("this machine does not allow a private mount")
    script = """mv store before && mkdir store && mount -t tmpfs -o size=1m none store && cp -a before/. store
        "$@"; status=$?; cp -a store/. before; exit $status"""
    command = ["unshare", "-rm", "sh", "-c", script, "sh", *PREP, "build", "-j", "2"]
    result = subprocess.run(command, cwd=site.folder, capture_output=True, text=True)
    (site.folder / "store").rmdir()
    (site.folder / "before").rename(site.folder / "store")
    assert result.returncode == 1 and "No space left on device. Free some space" in result.stderr
    long_update.expect_whole()
    assert 0 < long_update.expect_recovery()["built"] < 13

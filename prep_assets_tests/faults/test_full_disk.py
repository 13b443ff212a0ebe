"""`gc` and `takedown` on a disk that a foreign file has filled."""

import errno
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from prep_assets.errors import MissingError
from prep_assets.store import Store
from prep_assets_tests.support.maintenance import holding, once_before_file, traces_of
from prep_assets_tests.support.site import track

BLOCK = 4096


@contextmanager
def mounted(folder):
    """Yield a function that fills a real file system."""
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", folder], capture_output=True).returncode:
        pytest.skip("this machine does not allow a mount")
    try:
        yield lambda: (folder / "foreign").write_bytes(bytes(shutil.disk_usage(folder).free))
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def simulated(folder):
    """Yield a function after which the files in a folder can take no more blocks than they then have."""
    write = os.pwrite

    def blocks():
        return sum(-(-file.stat().st_size // BLOCK) for file in folder.rglob("*") if file.is_file())

    def write_if_room(descriptor, data, offset):
        is_ours = Path(os.readlink(f"/proc/self/fd/{descriptor}")).is_relative_to(folder)
        foreign = folder / "foreign"
        if is_ours and foreign.exists() and blocks() + (offset + len(data)) / BLOCK > capacity[0]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(descriptor, data, offset)

    def fill():
        (folder / "foreign").touch()
        capacity[0] = blocks()

    capacity = [0]
    with mock.patch.object(os, "pwrite", write_if_room):
        yield fill


@pytest.fixture(params=[mounted, simulated])
def fill(request, site):
    """Gives the site two releases, of which the first has a large shard of its own. Both hold `gone`."""
    (site.folder / "store").mkdir()
    with request.param(site.folder / "store") as fill:
        site.tokens(parts=0)
        for frames in (100_000, 30_000):
            site.land(0, {"gone": track("gone"), "long": track("long", frames)})
            site.build()
        yield fill


def test_gc_frees_space_and_says_why_a_release_went(site, fill):
    fill()
    assert site.run("gc", "--keep", 1, "--yes", "--json").json["releases"] == {"music": [1]}
    with pytest.raises(MissingError, match=r"removed on .* \(gc\)"):
        site.open(release=1)
    site.run("verify", "--deep")


def test_a_gc_with_no_room_for_its_lease_still_keeps_others_out(site, fill):
    fill()
    told = []
    with once_before_file("delete", ".npy", lambda: told.append(site.run("gc", "--yes", "--wait", 0, code=1).err)):
        site.run("gc", "--keep", 1, "--yes")
    assert "is in use" in told[0]


@pytest.mark.parametrize("has_reserve", [True, False])
def test_a_takedown_is_recorded_and_says_what_is_left(site, fill, has_reserve):
    if not has_reserve:
        (site.folder / "store/reserve").unlink()
    fill()
    told = site.run("takedown", "gone", "--similar", "-j", 1, code=1)
    assert "is recorded" in told.err and "gc --yes" in told.err
    assert Store(site.store).release_numbers("music") == [1, 2]
    (site.folder / "store/foreign").unlink()
    site.build()
    assert set(site.uids()) == {"long"}
    assert (site.folder / "store/reserve").exists()
    site.run("verify", "--deep")


def test_one_free_block_is_enough_for_the_record(site, fill):
    for file in site.folder.glob("store/*/*/caches/*"):
        file.unlink()
    (site.folder / "store/reserve").write_bytes(bytes(BLOCK))
    fill()
    assert "not recorded" not in site.run("takedown", "gone", "-j", 1, code=1).err
    (record,) = Store(site.store).takedown_paths()
    assert (site.folder / "store/takedowns/copies" / Path(record).name).samefile(site.folder / "store" / record)


def test_the_next_takedown_completes_one_that_had_no_room(site, fill):
    site.land(1, {"other": track("other"), "kept": track("kept")})
    site.build()
    fill()
    site.run("takedown", "gone", "-j", 1, code=1)
    (site.folder / "store/foreign").unlink()
    site.run("takedown", "other", "-j", 1)
    assert set(site.uids()) == {"long", "kept"}


def test_a_purge_frees_the_room_that_it_needs_to_publish(site, fill):
    fill()
    receipt = site.run("takedown", "gone", "--purge", "--yes", "-j", 1, "--json").json
    assert (receipt["published"], receipt["purged"]) == ({"music": 3}, {"music": [1, 2]})
    assert holding(site, traces_of("gone")) == []
    site.run("verify", "--deep")

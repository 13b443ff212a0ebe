"""Fails each storage operation of a build in turn: each system call on disk, and each request on S3."""

import errno
import io
import os
import threading
from contextlib import contextmanager
from itertools import count

import pytest
from botocore.client import BaseClient
from botocore.exceptions import ConnectionClosedError

from prep_assets.backends import local, retries

CALLS = ("open", "stat", "scandir", "pwrite", "fsync", "link", "replace", "symlink", "unlink", "mkdir", "rmdir")
LEAST_POINTS = {False: 200, True: 50}
"""By whether the site is on S3. The tests would pass on nothing if the operations went round the saboteur."""


class Saboteur:
    """Counts operations from 0, and fails number `target`: `before` it, `after` it, or `from then on`."""

    def __init__(self, target, when):
        self.target, self.when, self.count, self._lock = target, when, 0, threading.Lock()

    def around(self, operation, error, is_ours=lambda *arguments: True):
        def sabotaged(*arguments, **options):
            if not is_ours(*arguments):
                return operation(*arguments, **options)
            with self._lock:
                number, self.count = self.count, self.count + 1
            if number < self.target or (number > self.target and self.when != "from then on"):
                return operation(*arguments, **options)
            if self.when == "after" and isinstance(done := operation(*arguments, **options), io.IOBase):
                done.close()
            raise error()

        return sabotaged

    @contextmanager
    def at_work(self, site):
        def is_ours(path, *rest):
            places = [str(each) for each in (path, *rest[:1])]
            inside = any(place.startswith(f"{site.folder}/") and place != str(site.config) for place in places)
            return inside or isinstance(path, int)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(retries, "FIRST_DELAY_S", 0)
            if site.root.remote:
                lost = self.around(BaseClient._make_api_call, lambda: ConnectionClosedError(endpoint_url="the server"))
                patch.setattr(BaseClient, "_make_api_call", lost)
            else:
                for owner, name, call in [*((os, name, getattr(os, name)) for name in CALLS), (local, "open", open)]:
                    failing = self.around(call, lambda: OSError(errno.EIO, os.strerror(errno.EIO)), is_ours)
                    patch.setattr(owner, name, failing, raising=False)
            yield


@pytest.mark.timeout(900)
@pytest.mark.parametrize("when", ["before", "after", "from then on"])
@pytest.mark.parametrize(
    "step", [13, pytest.param(1, marks=[pytest.mark.servers, pytest.mark.exhaustive])], ids=["some", "all"]
)
def test_whichever_operation_fails_readers_see_a_whole_release_and_a_rerun_is_clean(update, step, when):
    site = update.site
    for target in count(0, step):
        saboteur = Saboteur(target, when)
        with saboteur.at_work(site):
            result = site.run("build", "-j", 1, code=None)
        assert result.code in (0, 1) and "Please report" not in result.err, (target, result.err)
        if site.root.remote and when != "from then on":
            assert result.code == 0, f"request {target} was not retried: {result.err}"
        update.expect_whole()
        update.expect_recovery()
        if saboteur.count <= target:
            break
        update.rewind()
    assert saboteur.count >= LEAST_POINTS[site.root.remote]


@pytest.mark.disk
def test_a_full_disk_is_named_and_blames_no_input(long_update, monkeypatch):
    site, write = long_update.site, os.pwrite
    for budget in range(0, 8_000_000, 700_000):
        room = [budget]

        def write_until_full(descriptor, data, offset, room=room):
            if not room[0]:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            room[0] -= (written := write(descriptor, bytes(data[: room[0]]), offset))
            return written

        with monkeypatch.context() as patch:
            patch.setattr(os, "pwrite", write_until_full)
            result = site.run("build", "-j", 1, code=None)
        assert (result.code, "Free some space" in result.err) == ((1, True) if not room[0] else (0, False))
        assert not list(site.folder.glob("store/**/*.failed.json"))
        long_update.expect_whole()
        long_update.expect_recovery()
        long_update.rewind()

"""Containers with a CPU quota, and file systems without hard links."""

import errno
import os
import tempfile

import pytest

from prep_assets.backends import Locator
from prep_assets.backends.cores import default_workers

V1, V2 = ("4:cpu,cpuacct:", "cgroup cgroup rw,cpu,cpuacct"), ("0::", "cgroup2 cgroup2 rw")


@pytest.mark.parametrize(
    ("version", "group", "root", "files", "workers"),
    [
        (V2, "/", "/", {"cpu.max": "250000 100000"}, 3),
        (V2, "/", "/", {"cpu.max": "10000 100000"}, 1),
        (V2, "/", "/", {"cpu.max": "max 100000"}, 64),
        (V2, "/", "/", {"cpu.max": "9900000 100000"}, 64),
        (V2, "/pod/job", "/", {"pod/cpu.max": "400000 100000", "pod/job/cpu.max": "800000 100000"}, 4),
        (V2, "/pod/job", "/", {"pod/job/cpu.max": "200000 100000", "other/cpu.max": "1 1"}, 2),
        (V1, "/", "/", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 64),
        (V1, "/docker/1f", "/docker/1f", {"cpu.cfs_quota_us": "300000", "cpu.cfs_period_us": "50000"}, 6),
        (V1, "/docker/1f/a/b", "/docker/1f", {"a/cpu.cfs_quota_us": "5000", "a/cpu.cfs_period_us": "1000"}, 5),
        (V1, "/elsewhere", "/docker/1f", {"cpu.cfs_quota_us": "1000", "cpu.cfs_period_us": "1000"}, 64),
    ],
)
def test_the_default_worker_count_is_within_every_quota(tmp_path, monkeypatch, version, group, root, files, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("prep_assets.backends.cores.PROCESS", tmp_path)
    assert default_workers() == 64
    (tmp_path / "cgroup").write_text(f"{version[0]}{group}\n3:cpuset:/other\n")
    (tmp_path / "mountinfo").write_text(f"37 36 0:33 {root} {tmp_path}/fs rw shared:9 - {version[1]}\n")
    for name, text in files.items():
        (Locator()(tmp_path) / f"fs/{name}").write(f"{text}\n".encode())
    assert default_workers() == workers


@pytest.fixture(params=["unnamed files", "no unnamed files"])
def no_links_below(request, monkeypatch):
    folders, link = [], os.link

    def refuse(source, target, **options):
        if str(target).startswith(tuple(map(str, folders))):
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))
        link(source, target, **options)

    monkeypatch.setattr(os, "link", refuse)
    if request.param == "no unnamed files":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
        monkeypatch.setattr(tempfile, "_O_TMPFILE_WORKS", False)
    return folders.append


def test_a_file_is_written_and_replaced_without_hard_links(tmp_path, no_links_below):
    no_links_below(tmp_path)
    file = Locator()(tmp_path / "file")
    for data in (b"first", b"second" * 3_000_000):
        file.write(data)
        assert file.read() == data
    assert os.listdir(tmp_path) == ["file"]


def test_only_the_store_needs_hard_links(site, no_links_below):
    no_links_below(site.folder / ".out.versions")
    site.tokens(parts=1).build()
    assert "data_tr.bin" in site.exported()

    no_links_below(site.folder / "second")
    site.settings["store"] = "second"
    result = site.run("build", "-j", 1, code=1)
    assert "releases is on a file system without hard links" in result.out + result.err

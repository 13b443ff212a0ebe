"""The default cache is never one that machines share."""

import pwd
from types import SimpleNamespace

import psutil
import pytest


@pytest.mark.parametrize(("home_type", "used"), [("ext4", "home"), ("nfs4", "scratch"), ("lustre", "scratch")])
def test_a_home_on_the_network_is_passed_over(many, tmp_path, monkeypatch, home_type, used):
    for variable, folder in (("XDG_CACHE_HOME", "home"), ("TMPDIR", "scratch")):
        (tmp_path / folder).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / folder))
    mounts = {"/": "ext4", str(tmp_path / "home"): home_type}
    listed = [SimpleNamespace(mountpoint=folder, fstype=type) for folder, type in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    assert len(many.open().filter(artist="a1"))
    assert {file.relative_to(tmp_path).parts[0] for file in tmp_path.rglob("*.cached")} == {used}


def test_a_user_without_a_home_gets_a_temporary_folder(many, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert len(many.open().filter(artist="a1"))
    assert {file.relative_to(tmp_path).parts[0] for file in tmp_path.rglob("*.cached")} == {"scratch"}

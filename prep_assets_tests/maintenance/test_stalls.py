"""Work that stalls at any late step, while others take the store, publishes no removed uid and no broken release."""

import json
from contextlib import ExitStack, contextmanager
from itertools import count
from unittest import mock

import pytest

from prep_assets.backends import Locator
from prep_assets.store import Store
from prep_assets_tests.support.maintenance import files_of, holding, once_before, rows_of, skewed_clock, traces_of
from prep_assets_tests.support.site import Site, track

PURGE = ("takedown", "gone", "--purge", "--yes", "-j", 1)
BUILD = ("build", "-j", 1)
GC = ("gc", "--keep", 1, "--yes")
TAKEDOWN = ("takedown", "gone", "-j", 1)


def take_the_store(site, command):
    """Run a command on a machine by whose clock every lease has lapsed."""
    with skewed_clock(360):
        site.run(*command, "--wait", 0, code=None)


@contextmanager
def stalling(site, step, act):
    """Do `act` before one operation on the store, counting from when a release's contents or number is written."""
    seen, backend = [], type(site.store)

    def watched(name, original):
        def operation(location, *arguments, **options):
            is_late = seen or (name == "write" and location.name.endswith((".contents.json", ".intent")))
            if is_late and len(seen) <= step and str(location).startswith(str(site.store)):
                seen.append(f"{name} {location.name}")
                if len(seen) > step:
                    act()
            return original(location, *arguments, **options)

        return operation

    with ExitStack() as stack:
        for name in ("stat", "write", "create", "delete"):
            stack.enter_context(mock.patch.object(backend, name, watched(name, getattr(backend, name))))
        yield seen


def stall_everywhere(root, tmp_path, prepare, work, command):
    """Stall `work` at each step up to the one after its release is created, each time in a new project."""
    for step in count():
        site = Site(tmp_path / str(step), root / str(step) if root.remote else None)
        prepare(site.tokens(parts=1, tracks=1))
        store, left = Store(site.store), []

        def act(site=site, store=store, left=left):
            take_the_store(site, command)
            left.extend(store.release_numbers("music"))

        with stalling(site, step, act) as seen:
            site.run(*work, code=None)
        assert store.release_numbers("music") == left, seen
        if left:
            assert rows_of(site)
            assert command == GC or "gone" not in {row[1] for row in rows_of(site)}
        site.build()
        site.run("verify", "--deep")
        assert command != PURGE or holding(site, traces_of("gone")) == []
        assert len(seen) > step, "no release was created"
        if any(each.startswith("create") for each in seen[:-1]):
            return


def first_build(site):
    site.settings["datasets"]["music"].pop("export")
    site.land(1, {"gone": track("gone"), "new": track("new")})


def later_build(site):
    site.settings["datasets"]["music"].pop("export")
    site.build()
    site.land(1, {"gone": track("gone"), "new": track("new")})


def second_rollback(site):
    later_build(site)
    site.build()
    site.run("rollback", "music", 1)


@pytest.mark.parametrize("prepare", [first_build, later_build])
def test_a_build_across_a_purge(root, tmp_path, prepare):
    stall_everywhere(root, tmp_path, prepare, BUILD, PURGE)


def test_a_build_across_gc(site, tmp_path):
    stall_everywhere(site.root, tmp_path, later_build, BUILD, GC)


@pytest.mark.parametrize("command", [TAKEDOWN, GC], ids=["takedown", "gc"])
def test_a_rollback(site, tmp_path, command):
    stall_everywhere(site.root, tmp_path, second_rollback, ("rollback", "music", 2), command)


def test_a_void_number_is_no_release_and_other_programs_read_the_one_before(site):
    later_build(site.tokens(parts=1))
    with once_before(type(site.store), "create", lambda: take_the_store(site, ("verify", "--repair"))):
        assert "lost its lease" in site.run("build", "-j", 1, code=1).err
    highest = max(site.folder.glob("store/datasets/music/releases/??????.json"))
    assert (highest.name, json.loads(highest.read_text())["number"]) == ("000002.json", 1)
    assert "no release 2" in site.run("pin", 2, code=1).err
    site.run(*GC)
    assert [each["release"] for each in site.run("releases", "--json").json["releases"]] == [1]
    assert site.build()["datasets"]["music"]["release"] == 3
    assert files_of(site.store / "leases") == {}


@pytest.mark.servers
@pytest.mark.parametrize("pause_before", ["data_tr.bin", "layout.json"])
def test_an_export_to_a_bucket_neither_keeps_nor_serves_what_a_purge_took(bucket, tmp_path, pause_before):
    site = Site(tmp_path, Locator()("s3://tests/site")).tokens(parts=1, tracks=1)
    site.land(1, {"gone": track("gone")})
    served, is_pending = [], [True]

    def allows(request):
        if request.action == "PUT" and request.key.endswith(f"out/1/{pause_before}") and is_pending:
            is_pending.clear()
            take_the_store(site, PURGE)
        elif request.action == "PUT" and request.key.endswith("CURRENT"):
            served.append(request.key)
        return True

    bucket.allows = allows
    site.run("build", "-j", 1, code=None)
    assert (len(served), (site.root / "out/CURRENT").read()) == (1, b"2")
    assert holding(site, traces_of("gone")) == []

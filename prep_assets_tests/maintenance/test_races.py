"""A build that loses its lease to a takedown stores and publishes nothing of what was taken down."""

import socket

import pytest

from prep_assets.store import Store, leases
from prep_assets.store.format import Lease
from prep_assets.store.leases import BusyError, lease
from prep_assets_tests.support.maintenance import holding, once_before_file, skewed_clock, traces_of
from prep_assets_tests.support.site import track

TRACE = traces_of("gone")


@pytest.fixture
def landed(site):
    site.tokens(parts=1).build()
    site.land(1, {"gone": track("gone"), "new": track("new")})
    return site


def take_down_on_a_fast_clock(site, *arguments):
    with skewed_clock(360):
        site.run("takedown", "gone", "-j", 1, "--wait", 0, *arguments)


def test_a_part_is_not_stored(landed):
    with once_before_file("open", ".npz", lambda: take_down_on_a_fast_clock(landed)):
        assert "lost its lease" in landed.run("build", "-j", 1, code=1).err
    assert holding(landed, TRACE) == []
    landed.build()
    assert {"gone", "new"} & set(landed.uids()) == {"new"}


def test_a_release_is_not_published(landed):
    with once_before_file("write", ".contents.json", lambda: take_down_on_a_fast_clock(landed)):
        assert "lost its lease" in landed.run("build", "-j", 1, code=1).err
    assert Store(landed.store).release_numbers("music") == [1]


def test_a_renewal_that_is_on_its_way_does_not_bring_a_lost_lease_back(site):
    store = Store(site.store)

    def collect():
        with skewed_clock(360), lease(store, "gc", exclusive=True, wait_s=0):
            pass

    with lease(store, "build") as held:
        with once_before_file("write", "", collect):
            held.renew()
        with pytest.raises(BusyError):
            held.confirm()


def test_a_renewed_lease_outlives_its_first_term(site):
    store = Store(site.store)
    with lease(store, "build") as held:
        with skewed_clock(200):
            held.renew()
        with skewed_clock(360), pytest.raises(BusyError, match="by a build"):
            lease(store, "gc", exclusive=True, wait_s=0).__enter__()
    assert (site.store / "leases").files() == []


def test_renewing_does_not_bring_a_lost_lease_back(site):
    store = Store(site.store)
    with lease(store, "build") as held:
        with skewed_clock(360), lease(store, "gc", exclusive=True, wait_s=0):
            pass
        with pytest.raises(BusyError):
            held.renew()
        assert list(leases.live_leases(store)) == []


def test_a_machine_with_the_same_host_name_is_another_machine(site, monkeypatch, tmp_path):
    store, boot_id = Store(site.store), tmp_path / "boot_id"
    boot_id.write_text("another boot\n")
    with monkeypatch.context() as there:
        there.setattr(leases, "_BOOT_ID", boot_id)
        with lease(store, "build") as held:
            theirs = store.load(held.path, Lease)
    theirs.process = 2**22 + 1  # No process here has this id.
    store.save(held.path, theirs)
    with pytest.raises(BusyError, match=socket.gethostname()):
        lease(store, "gc", exclusive=True, wait_s=0).__enter__()

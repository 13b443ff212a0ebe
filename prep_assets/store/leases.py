"""Leases keep work that deletes (`gc`, `takedown`) apart from work that builds.

Builds share the store, and their leases cover all of it, reused shards included. Each side writes its lease and then
looks for the other's, so at least one of them sees the other. A lease expires unless its holder keeps renewing it.
Renewals go in a file of their own, so that a late one cannot bring back a lease that was removed.
"""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prep_assets.errors import PrepError, StorageError, TransientError
from prep_assets.store import Store, format, paths
from prep_assets.store.fencing import void_announced_releases
from prep_assets.store.format import Lease

LIFETIME_S = 300.0
_POLL_S = 0.5
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class BusyError(TransientError):
    """Another process holds a lease that rules this work out."""


class LeaseHandle:
    """A lease that this process holds."""

    def __init__(self, store: Store, purpose: str, exclusive: bool) -> None:
        self._store, self._purpose, self._exclusive = store, purpose, exclusive
        self.path = paths.lease(secrets.token_hex(8))
        self._expires, self._is_renewed = 0.0, False

    def begin(self) -> None:
        self._expires = self._write(self.path)

    def renew(self) -> None:
        """Extend the lease. One that has been lost stays lost."""
        self.confirm()
        self._is_renewed = True
        expires = self._write(paths.renewal(self.path))
        if time.time() < self._expires:
            self._expires = expires

    def _write(self, path: str) -> float:
        found = self._until(time.time() + LIFETIME_S)
        if self._exclusive:  # This is the work that frees a full disk.
            self._store.save_or_touch(path, found)
        else:
            self._store.save(path, found)
        return found.expires

    def _until(self, expires: float) -> Lease:
        return Lease(self._purpose, self._exclusive, _host(), os.getpid(), expires)

    def probe_server(self) -> None:
        """Refuse a server on which `create` replaces an object. This lease serves as one, so nothing is left behind.

        A first success proves nothing, since a machine whose clock is wrong may just have removed the lease.
        """
        file = self._store.root / self.path
        if file.remote and all(file.create(format.encode(self._until(self._expires + more))) for more in (1, 2)):
            raise StorageError(
                f"{self._store.root} is on a server that ignores If-None-Match on PUT, so two builds could overwrite "
                "one release. Keep the store on a disk, or on a server that has conditional writes."
            )

    def confirm(self) -> None:
        """Raise if the lease is lost, since others may then have acted. Call before publishing or deleting."""
        if time.time() >= self._expires:
            raise BusyError(f"This {self._purpose} stalled until its lease on {self._store.root} lapsed. Run it again.")
        try:
            expect_lease(self._store, self.path)
        except BusyError:
            self._expires = 0.0
            raise

    def release(self) -> None:
        with suppress(StorageError):  # It expires by itself.
            (self._store.root / self.path).delete()
            if self._is_renewed:
                (self._store.root / paths.renewal(self.path)).delete()


def expect_lease(store: Store, path: str) -> None:
    """Raise if a lease is gone. Whoever takes one as lapsed, by whatever clock, removes it before acting."""
    if not (store.root / path).stat():
        raise BusyError(
            f"This work lost its lease on {store.root}: it stalled until that lapsed, or the machines' clocks differ "
            "by minutes. Check the clocks, and run it again."
        )


@contextmanager
def lease(
    store: Store, purpose: str, *, exclusive: bool = False, wait_s: float = 2 * LIFETIME_S
) -> Iterator[LeaseHandle]:
    """Hold a lease, after waiting up to `wait_s` for those that rule it out. An exclusive one rules out all others."""
    lease_handle = _acquire(store, purpose, exclusive, wait_s)
    done = threading.Event()

    def keep_renewing() -> None:
        while not done.wait(LIFETIME_S / 5):
            with suppress(PrepError):
                lease_handle.renew()

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield lease_handle
    finally:
        done.set()
        renewer.join()
        lease_handle.release()


def _acquire(store: Store, purpose: str, exclusive: bool, wait_s: float) -> LeaseHandle:
    """Wait for a lease. An exclusive one stays in place while shared ones end, so that builds cannot starve it."""
    lease_handle = LeaseHandle(store, purpose, exclusive)
    deadline, has_warned = time.monotonic() + wait_s, False
    try:
        while True:
            lease_handle.begin()
            lease_handle.probe_server()
            others = (other for _, other in live_leases(store, besides=lease_handle.path))
            rivals = [other for other in others if exclusive or other.exclusive]
            if not rivals:
                if exclusive:
                    void_announced_releases(store)
                return lease_handle
            if any(rival.exclusive for rival in rivals):
                lease_handle.release()
            rival = rivals[0]
            holder = f" (process {rival.process} on {rival.host.split()[0]})" if rival.host else ""
            busy = f"{store.root} is in use by a {rival.purpose}{holder}."
            if time.monotonic() >= deadline:
                raise BusyError(f"{busy} Try again when it has ended; a dead one's lease lapses in {LIFETIME_S:.0f} s.")
            if not has_warned:
                logging.getLogger("prep_assets").warning("%s Waiting for up to %.0f s.", busy, wait_s)
                has_warned = True
            time.sleep(_POLL_S * (1 + secrets.randbelow(100) / 100))
    except BaseException:
        lease_handle.release()
        raise


def live_leases(store: Store, besides: str = "") -> Iterator[tuple[str, Lease]]:
    """List the leases in force. Those that have lapsed, or whose process on this machine is gone, are removed."""
    entries = {f"{paths.LEASES}/{entry.name}": entry for entry in (store.root / paths.LEASES).files()}
    for path, entry in entries.items():
        if paths.parse_intent(path) or path in (besides, paths.renewal(path)):
            continue
        found = _load(store, path)
        if found and found.expires <= time.time():
            found = _load(store, paths.renewal(path)) or found
        if found and found.expires > time.time() and not _is_dead(found):
            yield path, found
        elif found or entry.modified + LIFETIME_S < time.time():
            (store.root / path).delete()
            (store.root / paths.renewal(path)).delete()


def _load(store: Store, path: str) -> Lease | None:
    """Load a lease or its renewal. An empty one is exclusive, and was written on a full disk."""
    if found := store.load_or_none(path, Lease):
        return found
    entry = (store.root / path).stat()
    return Lease("gc or takedown", True, "", 0, entry.modified + LIFETIME_S) if entry and not entry.size else None


def _host() -> str:
    """Name this host with its boot and PID namespace, since machines and containers can share a name."""
    try:
        return f"{socket.gethostname()} {_BOOT_ID.read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


def _is_dead(found: Lease) -> bool:
    if found.host != _host():
        return False
    try:
        os.kill(found.process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False

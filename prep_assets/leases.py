"""Leases keep work that deletes (`gc`, `takedown`) apart from work that builds.

Builds share the store, and their leases cover all of it, reused shards included. Each side writes its lease and then
looks for the other's, so at least one of them sees the other. A lease expires unless its holder keeps renewing it.
"""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prep_assets.errors import PrepError, StorageError, TransientError
from prep_assets.format import Lease
from prep_assets.store import Store

LIFETIME_S = 300.0
_POLL_S = 0.5


class BusyError(TransientError):
    """Another process holds a lease that rules this work out."""


class Held:
    """A lease that this process holds."""

    def __init__(self, store: Store, purpose: str, exclusive: bool) -> None:
        self._store, self._purpose, self._exclusive = store, purpose, exclusive
        self.path = f"leases/{secrets.token_hex(8)}.json"
        self._expires = 0.0

    def begin(self) -> None:
        self._expires = float("inf")
        self.renew()

    def renew(self) -> None:
        """A lease that has lapsed stays lapsed."""
        expires = time.time() + LIFETIME_S
        self._store.save(self.path, Lease(self._purpose, self._exclusive, _host(), os.getpid(), expires))
        if time.time() < self._expires:
            self._expires = expires

    def confirm(self) -> None:
        """Call before publishing or deleting: once a lease has lapsed, others may have acted as if it were gone."""
        if time.time() >= self._expires:
            raise BusyError(f"This {self._purpose} stalled until its lease on {self._store.root} lapsed. Run it again.")

    def release(self) -> None:
        with suppress(StorageError):  # It expires by itself.
            (self._store.root / self.path).delete()


@contextmanager
def lease(store: Store, purpose: str, *, exclusive: bool = False, wait_s: float = 2 * LIFETIME_S) -> Iterator[Held]:
    """Hold a lease, after waiting up to `wait_s` for those that rule it out. An exclusive one rules out all others."""
    held = _acquire(store, purpose, exclusive, wait_s)
    done = threading.Event()

    def keep_renewing() -> None:
        while not done.wait(LIFETIME_S / 5):
            with suppress(PrepError):
                held.renew()

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield held
    finally:
        done.set()
        renewer.join()
        held.release()


def _acquire(store: Store, purpose: str, exclusive: bool, wait_s: float) -> Held:
    """An exclusive lease stays in place while shared ones run out, so that a stream of builds cannot starve it."""
    held, deadline, told = Held(store, purpose, exclusive), time.monotonic() + wait_s, False
    try:
        while True:
            held.begin()
            others = (other for path, other in live_leases(store) if path != held.path)
            if not (rivals := [other for other in others if exclusive or other.exclusive]):
                return held
            if any(rival.exclusive for rival in rivals):
                held.release()
            rival = rivals[0]
            busy = f"{store.root} is in use by a {rival.purpose} (process {rival.process} on {rival.host.split()[0]})."
            if time.monotonic() >= deadline:
                raise BusyError(f"{busy} Try again when it has ended; a dead one's lease lapses in {LIFETIME_S:.0f} s.")
            if not told:
                logging.getLogger("prep_assets").warning("%s Waiting for up to %.0f s.", busy, wait_s)
                told = True
            time.sleep(_POLL_S * (1 + secrets.randbelow(100) / 100))
    except BaseException:
        held.release()
        raise


def live_leases(store: Store) -> Iterator[tuple[str, Lease]]:
    """The leases in force. Those that have lapsed, or whose process on this machine is gone, are removed."""
    for entry in (store.root / "leases").files():
        path = f"leases/{entry.name}"
        found = store.recall(path, Lease)
        if found and found.expires > time.time() and not _is_dead(found):
            yield path, found
        elif found or entry.modified + LIFETIME_S < time.time():
            (store.root / path).delete()


def _host() -> str:
    """Containers can share a host name and not their process numbers, so the namespace is part of the name."""
    try:
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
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

"""Finds a dataset's memory of its splits, which each release hands on to the next."""

from collections.abc import Sequence

from prep_assets.store import Store, paths
from prep_assets.store.format import Release, SplitMemory
from prep_assets.store.leases import BusyError


def latest_memory(store: Store, dataset: str, numbers: Sequence[int]) -> SplitMemory | None:
    """Return the memory of the newest of some releases whose record can be read."""
    for number in reversed(numbers):
        release = store.load_or_none(paths.dataset(dataset).release(number), Release)
        if release:
            return release.split_memory
    return None


def adds_to(wanted: Release, newest: Release) -> bool:
    """Say whether a build remembers more than the newest release, which then cannot be reused.

    A release with no memory lacks nothing, since the next build recalls its splits from its index.
    """
    ours, theirs = wanted.split_memory, newest.split_memory
    return bool(ours and theirs and ours.version > theirs.version)


def memory_for(wanted: Release, latest: SplitMemory | None) -> SplitMemory | None:
    """Return the memory to publish. A takedown or a rollback forgets nothing, and a build must have started from it."""
    ours = wanted.split_memory
    if wanted.action != "build":
        return latest
    if latest and ours != latest and not (ours and ours.version > latest.version):
        raise BusyError(f"Another build of {wanted.dataset!r} placed rows in its splits while this ran. Build again.")
    return ours

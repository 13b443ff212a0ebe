"""Tells files that are still landing from those that have settled."""

from collections import defaultdict
from collections.abc import Mapping

from prep_assets.backends import Entry
from prep_assets.store.hashing import fingerprint

_HASH_BYTES = 5

Sightings = list[tuple[float, bytes]]
"""Each time at which groups of files were first seen as they are, and a short hash of each such group."""


def still_landing(
    groups: Mapping[str, Mapping[str, Entry]], before: Sightings, now: float, settle_s: float
) -> tuple[set[str], Sightings]:
    """Return the groups first seen less than `settle_s` ago, and the sightings to pass next time, of these alone.

    A file's own time cannot tell whether it has settled: that of an object uploaded in parts is when its upload began.
    """
    first_seen = {
        hashes[start : start + _HASH_BYTES]: at for at, hashes in before for start in range(0, len(hashes), _HASH_BYTES)
    }
    landing, by_time = set(), defaultdict(list)
    for key, files in groups.items():
        if not files:
            continue
        versions = fingerprint([key, sorted((name, entry.version) for name, entry in files.items())])
        short = bytes.fromhex(versions[: 2 * _HASH_BYTES])
        at = min(first_seen.get(short, now), now)  # The clock may have been set back.
        by_time[at].append(short)
        if now - at < settle_s:
            landing.add(key)
    return landing, [(at, b"".join(hashes)) for at, hashes in by_time.items()]

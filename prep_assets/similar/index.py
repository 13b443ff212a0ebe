"""Looks keys up among those of many recordings at once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]

_LOW = np.uint64(2**32 - 1)
_KEYS_AT_ONCE = 1 << 20


def entries_of(keys: Integers, frames: Integers, most_repeats: int) -> NDArray[np.uint64]:
    """Pack one recording's keys and frames as `key << 32 | frame`, sorted. A key keeps only its earliest frames."""
    entries = np.sort(keys.astype(np.uint64) << 32 | frames.astype(np.uint64))
    is_kept = np.ones(len(entries), bool)
    is_kept[most_repeats:] = entries[most_repeats:] >> 32 != entries[:-most_repeats] >> 32
    kept: NDArray[np.uint64] = entries[is_kept]
    return kept


class Hits(NamedTuple):
    """For each key that was looked up, where its entries start in the index, and how many there are."""

    firsts: NDArray[np.intp]
    counts: NDArray[np.intp]


class KeyIndex:
    """The entries of recordings of some `lengths`, which are numbered from 0, in 8 bytes each."""

    def __init__(self, lengths: Sequence[int], entries: Iterable[NDArray[np.uint64]]) -> None:
        self._starts = np.cumsum([0, *lengths])
        packed = bytearray()
        for own, start in zip(entries, self._starts[:-1].tolist(), strict=True):
            packed += (own + start).data
        self._entries = np.frombuffer(packed, np.uint64)
        self._entries.sort()

    def keys(self) -> Iterator[NDArray[np.uint32]]:
        """Yield every entry's key, some at a time."""
        for start in range(0, len(self._entries), _KEYS_AT_ONCE):
            yield (self._entries[start : start + _KEYS_AT_ONCE] >> 32).astype(np.uint32)

    def look_up(self, keys: Integers) -> Hits:
        lowest = keys.astype(np.uint64) << 32
        firsts = self._entries.searchsorted(lowest)
        counts = np.zeros_like(firsts)
        if len(self._entries):  # Most keys have none, and need no second search.
            present = np.flatnonzero(self._entries.take(firsts, mode="clip") >> 32 == keys)
            counts[present] = self._entries.searchsorted(lowest[present] | _LOW, "right") - firsts[present]
        return Hits(firsts, counts)

    def places(self, hits: Hits) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """Return the recording and the frame of every hit, key by key."""
        firsts, counts = hits
        at = np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts)
        places = (self._entries[at] & _LOW).astype(np.int64)
        numbers = self._starts.searchsorted(places, "right") - 1
        return numbers, places - self._starts[numbers]

"""Finds the rows that a row's context may come from: those of its parent, its artist or its speaker. No I/O.

Each relation sorts the split so that a row's candidates lie together, as one run with at most one gap in it.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets.store.index import CONTENT

Relation = Literal["parent", "artist", "speaker"]

Keys = NDArray[Any]
"""A number for each row to sort it by: the hash of a name, or a time."""
Places = NDArray[np.intp]

TIMES = ("start_s", "end_s")


class _SortedRun(NamedTuple):
    """For each of some rows, the first place of a run in an order, and the place after its last."""

    low: Places
    high: Places


class _SortedRows:
    """The split's rows, sorted by some keys, of which the first counts most."""

    def __init__(self, first: Keys, *later: Keys) -> None:
        self.order = np.lexsort((*reversed(later), first)).astype(np.uint32)
        self._first_sorted, self._later = first[self.order], later

    def runs(self, first: Keys, *later: Keys) -> list[_SortedRun]:
        """Find the run of rows that have each value of the first key, then the run within that for the next key..."""
        runs = [_SortedRun(*(self._first_sorted.searchsorted(first, side) for side in ("left", "right")))]
        for key, values in zip(self._later, later, strict=True):
            low, high = (self._bisect(runs[-1], key, values, is_before) for is_before in (np.less, np.less_equal))
            runs.append(_SortedRun(low, high))
        return runs

    def _bisect(self, within: _SortedRun, key: Keys, values: Keys, is_before: np.ufunc) -> Places:
        low, high = within.low.copy(), within.high.copy()
        while len(pending := np.flatnonzero(low < high)):
            middle = (low[pending] + high[pending]) // 2
            later = is_before(key[self.order[middle]], values[pending])
            low[pending[later]], high[pending[~later]] = middle[later] + 1, middle[~later]
        return low


class _Finder(ABC):
    """Finds one relation's candidates. It is made from the key of each row's track, and then those of `fields`."""

    fields: ClassVar[tuple[str, ...]]
    """`CONTENT` gives no key of its own, but makes one track of those whose contents are equal."""
    order_count: ClassVar[int] = 1
    why_none: ClassVar[str]
    """The likely cause if no row has a candidate."""

    def __init__(self, tracks: Keys, names: Keys, *others: Keys) -> None:
        self.tracks, self.names, self.others = tracks, names, others
        self.sorted = self._sort()
        self.orders = [each.order for each in self.sorted]

    @abstractmethod
    def _sort(self) -> list[_SortedRows]: ...

    @abstractmethod
    def candidates(self, rows: Places) -> list[Places]:
        """Return where each row's run starts and stops, and where its gap does, in `orders` laid end to end."""


class _Parents(_Finder):
    """The rows of a row's parent: in its own bundle, or else in all others. No track is its own parent."""

    fields = ("parent_id", "bundle")
    why_none = "no row's `parent_id` leads to another track in this split"

    def _sort(self) -> list[_SortedRows]:
        return [_SortedRows(self.tracks, *self.others)]

    def candidates(self, rows: Places) -> list[Places]:
        parents, (bundles,) = self.names[rows], self.others
        anywhere, in_bundle = self.sorted[0].runs(parents, bundles[rows])
        low, high = np.where(in_bundle.low < in_bundle.high, in_bundle, anywhere)
        return [low, np.where(parents == self.tracks[rows], low, high), low, low]


class _SameArtist(_Finder):
    """The rows of a row's artist, less those of its own track in whichever bundle."""

    fields = ("artist",)
    why_none = "no row's `artist` leads to another track in this split"

    def _sort(self) -> list[_SortedRows]:
        return [_SortedRows(self.names, self.tracks)]

    def candidates(self, rows: Places) -> list[Places]:
        artist, own_track = self.sorted[0].runs(self.names[rows], self.tracks[rows])
        return [*artist, *own_track]


class _SameSpeaker(_Finder):
    """The rows of a row's speaker, less those that overlap it in its own recording, under whichever name.

    Rows may lie within each other, so no one order keeps those that overlap together. The run therefore starts in an
    order by end time, and takes the rows that have ended when this row starts. Its gap reaches into an order by start
    time, where the run goes on with the rows that start once this row has ended.
    """

    fields = ("speaker", *TIMES, CONTENT)
    order_count = 2
    why_none = "no row's `speaker` leads to another utterance in this split. A tokens bundle needs it in `keep_fields`"

    def _sort(self) -> list[_SortedRows]:
        starts, ends = self.others
        return [_SortedRows(self.names, self.tracks, ends), _SortedRows(self.names, self.tracks, starts)]

    def candidates(self, rows: Places) -> list[Places]:
        (by_end, by_start), (starts, ends) = self.sorted, self.others
        speaker, _, just_before = by_end.runs(self.names[rows], self.tracks[rows], starts[rows])
        _, _, just_after = by_start.runs(self.names[rows], self.tracks[rows], ends[rows])
        second_order = len(self.tracks)
        return [speaker.low, second_order + speaker.high, just_before.high, second_order + just_after.low]


FINDERS: dict[Relation, type[_Finder]] = {"parent": _Parents, "artist": _SameArtist, "speaker": _SameSpeaker}

"""What takedowns keep out of one bundle: by name, by content, by time, by sound and by a field. No I/O."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from prep_assets.store.hashing import fingerprint, hash64
from prep_assets.store.takedown_format import Identity, Mark, Sighting, Takedown, Times, Where

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

TAKEN_DOWN = "taken_down"
TAKEN_DOWN_DETAIL = "excluded by a takedown"
"""The reason and the detail of every drop that a takedown causes. An index may add some `score_tag`s."""

STRETCH_MARK = "#t="
STRETCH = STRETCH_MARK + r"[-0-9.]*,[-0-9.]*$"
"""How the uid of a stretch of a file ends: with its start and stop in seconds, as in a URL's media fragment."""
_STRETCH_UID = re.compile(STRETCH_MARK + r"([0-9]+\.?[0-9]*)?,([0-9]+\.?[0-9]*)?$")

FILE_HASH = "file_hash"
"""A column of shards that identifies the file which a row is cut from, where `content` alone would not.

In `audio` and `speakers` it hashes the file's bytes, which outlast a change of codec or sample rate. In `tts` it hashes
all of the file's tokens.
"""

ALL_OF_IT: Times = (0.0, None)
ROUNDING_S = 0.05
"""How far a row's times may lie from those that it was cut at: half a frame at 12.5 Hz, and a hundredth."""


def score_tag(name: str, value: str) -> str:
    """Stand for a score in the detail of a drop. Data cards show details, so this does not spell the value."""
    return f"[{fingerprint([name, value])[:12]}]"


def stretch_uid(whole: str, start: float | None, stop: float | None) -> str:
    times = ("" if each is None else f"{each:.6f}".rstrip("0").rstrip(".") for each in (start, stop))
    return f"{whole}{STRETCH_MARK}{','.join(times)}"


def whole_of(uid: str) -> str:
    """Return the uid of the file that a stretch is cut from. Any other uid is returned as it is."""
    return re.sub(STRETCH, "", uid) if STRETCH_MARK in uid else uid


def times_of_row(uid: str, meta: Mapping[str, Any]) -> Times:
    """Return where a row lies in its recording. A row that does not say counts as all of it."""
    named = _STRETCH_UID.search(uid) if STRETCH_MARK in uid else None
    if named:
        return float(named[1] or 0), float(named[2]) if named[2] else None
    start, end = meta.get("start_s"), meta.get("end_s")
    if isinstance(start, int | float) and isinstance(end, int | float) and start < end:
        return float(start), float(end)
    return ALL_OF_IT


def overlap(first: Times, second: Times) -> bool:
    """Say whether two times share more than rounding explains, so that rows which only touch do not overlap."""
    starts = first[0], second[0]
    ends = [math.inf if end is None else end for _, end in (first, second)]
    shortest = min(ends[0] - starts[0], ends[1] - starts[1])
    return ALL_OF_IT in (first, second) or min(ends) - max(starts) > min(ROUNDING_S, shortest / 2)


def times_to_take(matching: Sequence[Times], rows: int, has_stretches: bool) -> list[Times]:
    """Return what goes of a recording when some of its `rows` have the values that a takedown names.

    If all do, the whole recording goes. Stretches say nothing of the time between them, so they take only their own.
    """
    return [ALL_OF_IT] if matching and len(matching) == rows and not has_stretches else list(matching)


def labelled_recordings(where: Where) -> set[str]:
    """Return the uids whose voices `where` may name by their labels, such as `ep1` for the speaker `ep1/137`."""
    return {value.rpartition("/")[0] for value in where.get("speaker", ()) if "/" in value}


def marks_of(uid: str, identity: Identity, times: Sequence[Times]) -> Iterator[Mark]:
    """Record some times of a recording by the identity of one of its rows.

    A stretch that is a uid of its own, as in `tts`, has a `content` of its own too. That goes whole, or not at all.
    """
    (content, file_hash), name = identity, whole_of(uid)
    if file_hash is not None:
        yield from (Mark(name, file_hash, each) for each in times)
    if name != uid:
        times = [ALL_OF_IT] if any(overlap(times_of_row(uid, {}), each) for each in times) else []
    if content is not None:
        yield from (Mark(name, content, each) for each in times)


class Exclusions(frozenset[str]):
    """As a set, the uids that were taken down by name. `in` also finds their stretches, and those kept as hashes.

    `covers` asks about one row, and so also finds what was taken down by content or by time.
    """

    hashes: frozenset[int] = frozenset()
    stretches: Mapping[str, Sequence[Times]] = {}
    """By the uid of a whole recording."""
    contents: Mapping[int, Sequence[Times]] = {}
    """By a row's `content` or `FILE_HASH`."""
    voices: Mapping[int, Sequence[Times]] = {}
    """Those of `contents` that were taken down by the label of a voice."""
    where: Sequence[Where] = ()
    sketches: tuple[str, ...] = ()
    """The names of the sketches whose near copies a build leaves out."""
    identified: frozenset[str] = frozenset()
    """The names whose content is on record. A build that meets any other name reports what it holds."""
    sightings: Mapping[str, Sequence[Sighting]] = {}
    """By part, what its last build left out. These follow from the rest, so `version` does not cover them."""

    @classmethod
    def of(cls, uids: Iterable[str], hashes: Iterable[int] = ()) -> Self:
        exclusions = cls(uids)
        exclusions.hashes = frozenset(hashes)
        return exclusions

    @classmethod
    def from_takedowns(cls, by_name: Sequence[Takedown], by_content: Sequence[Takedown]) -> Self:
        """Combine the names and fields of some takedowns with the contents of others."""
        exclusions = cls.of((uid for each in by_name for uid in each.uids), (h for t in by_name for h in t.hashed))
        stretches, contents = defaultdict[str, set[Times]](set), defaultdict[int, set[Times]](set)
        for takedown in by_name:
            for uid, times in takedown.stretches:
                stretches[uid].add(times)
        voices = defaultdict[int, list[Times]](list)
        for takedown in by_content:
            labelled = labelled_recordings(takedown.where) if len(takedown.where) == 1 else ()
            for mark in takedown.marks:
                contents[mark.content].add(mark.times)
                if mark.uid in labelled:
                    voices[mark.content].append(mark.times)
        exclusions.voices = dict(voices)
        exclusions.stretches = {uid: sorted(times, key=repr) for uid, times in stretches.items()}
        exclusions.contents = {content: sorted(times, key=repr) for content, times in contents.items()}
        exclusions.where = sorted({fingerprint(t.where): t.where for t in by_name if t.where}.values(), key=repr)
        exclusions.sketches = tuple(sorted({takedown.sketches for takedown in by_content if takedown.sketches}))
        exclusions.identified = frozenset(mark.uid for takedown in by_content for mark in takedown.marks)
        return exclusions

    def __contains__(self, uid: object) -> bool:
        return self._names(str(uid)) or (STRETCH_MARK in str(uid) and self._names(whole_of(str(uid))))

    def _names(self, uid: str) -> bool:
        return super().__contains__(uid) or (bool(self.hashes) and hash64(uid) in self.hashes)

    def __bool__(self) -> bool:
        return bool(len(self) or self.hashes or self.stretches or self.contents or self.where or self.sketches)

    def times(self, uid: str, identity: Identity = (None, None)) -> list[Times]:
        """List the times that were taken down of a recording, given its name and its identity."""
        if uid in self:
            return [ALL_OF_IT]
        by_content = (times for each in identity if each is not None for times in self.contents.get(each, ()))
        return [*self.stretches.get(whole_of(uid), ()), *by_content]

    def covers(self, uid: str, identity: Identity, times: Times) -> bool:
        """Say whether a row that lies at `times` of such a recording was taken down. This does not look at `where`."""
        return any(overlap(times, each) for each in self.times(uid, identity))

    @cached_property
    def recordings(self) -> "Exclusions":
        """The names of which anything was taken down."""
        return Exclusions.of([*self, *self.stretches], self.hashes)

    @cached_property
    def sorted_contents(self) -> "NDArray[np.uint64]":
        return _sorted_hashes(self.contents)

    @cached_property
    def whole_contents(self) -> "NDArray[np.uint64]":
        """Those of `sorted_contents` of which nothing is left."""
        return _sorted_hashes(content for content, times in self.contents.items() if ALL_OF_IT in times)

    @cached_property
    def redactions(self) -> dict[str, dict[str, Sequence[Times]]]:
        """By part and uid, the rows whose words its manifest records must lose. A name loses all by itself."""
        by_part: dict[str, dict[str, Sequence[Times]]] = {
            part: {each.uid: each.rows for each in found if each.rows and each.uid not in self}
            for part, found in self.sightings.items()
        }
        return {part: rows for part, rows in by_part.items() if rows}

    def is_unidentified(self, uid: str) -> bool:
        """Say whether a uid, or a time in it, was taken down under a name whose content is not on record."""
        whole = whole_of(uid)
        return (uid in self or whole in self.stretches) and self.identified.isdisjoint((uid, whole))

    @cached_property
    def version(self) -> str:
        if not self:
            return ""
        by_time = sorted(self.stretches.items()), sorted(self.contents.items())
        return fingerprint([sorted(self), sorted(self.hashes), *by_time, self.where, *self.sketches])


def _sorted_hashes(hashes: Iterable[int]) -> "NDArray[np.uint64]":
    import numpy as np  # A build with nothing to do does without it.

    return np.sort(np.fromiter(hashes, np.uint64))

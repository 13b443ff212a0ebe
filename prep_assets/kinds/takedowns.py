"""Decides what takedowns keep out of a part while it is built, before any of it is stored."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from prep_assets.kinds.base import Job
from prep_assets.kinds.uidwise import Drop, Item, Piece, Segment, UidwiseKind
from prep_assets.store.exclusions import ALL_OF_IT, overlap, times_of_row, times_to_take, whole_of
from prep_assets.store.format import INVALID_REASONS, Identity, NearCopy, Sighting, Times


class Verdict(NamedTuple):
    times: list[Times]
    """All that is gone of the recording. With `ALL_OF_IT` among them, the uid is left out."""
    rows: dict[Segment, Times]
    """The segments that go, each with its time."""


class TakedownFilter:
    """One part's filter. Its `sightings` list what it left out, unless a takedown knows both its name and content."""

    def __init__(self, kind: UidwiseKind[Any, Any], job: Job) -> None:
        self._kind, self._excluded = kind, job.excluded
        self._has_values, self._find_original = job.has_values, job.find_original
        self._near: dict[Identity, NearCopy] = {}
        """The near copies so far, whose tokens the kind may have forgotten by the time that another name has them."""
        self._before = {each.uid: each for each in job.excluded.sightings.get(job.part.key, ())}
        self.sightings: list[Sighting] = []

    def needs_content(self, uid: str) -> bool:
        excluded = self._excluded
        return excluded.is_unidentified(uid) or (uid not in excluded and bool(excluded.contents or self._find_original))

    def takes_drop(self, drop: Drop) -> bool:
        """Say whether a uid that its kind has left out is one that was taken down."""
        before = self._before.get(drop.uid)
        if before and ALL_OF_IT in before.rows and drop.reason in INVALID_REASONS:
            self.sightings.append(before)  # Its record may be unusable only because it was redacted.
            return True
        identity = None, drop.file_hash
        is_taken = _takes_all_of(drop.uid, self._excluded.times(drop.uid, identity))
        if is_taken:
            self._note(drop.uid, identity, [ALL_OF_IT])
        return is_taken

    def judge(self, item: Item[Any], segments: Sequence[Segment]) -> Verdict:
        """Decide what goes of a uid whose `content`, if it has any, is a hash."""
        uid, identity = item.uid, (item.content if isinstance(item.content, int) else None, item.file_hash)
        times = self._excluded.times(uid, identity) + self._times_with_values(uid, segments)
        if _takes_all_of(uid, times):
            self._note(uid, identity, [ALL_OF_IT])
            return Verdict([ALL_OF_IT], dict.fromkeys(segments, ALL_OF_IT))

        places = {each: times_of_row(uid, each.meta) for each in segments} if times else {}
        gone = {each: place for each, place in places.items() if any(overlap(place, other) for other in times)}
        if copy := self._as_near_copy(item, identity, [each for each in segments if each not in gone]):
            self.sightings.append(Sighting(uid, identity, (ALL_OF_IT,), copy))
            return Verdict([ALL_OF_IT], dict.fromkeys(segments, ALL_OF_IT))
        if gone or (times and self._excluded.is_unidentified(uid)):
            self._note(uid, identity, list(gone.values()))
        return Verdict([*times, *gone.values()], gone)

    def _as_near_copy(self, item: Item[Any], identity: Identity, segments: list[Segment]) -> NearCopy | None:
        if not (self._find_original and segments):
            return None
        copy = self._near.get(identity) or self._find_original(self._tokens(item, segments))
        if copy and any(identity):
            self._near[identity] = copy
        return copy

    def _tokens(self, item: Item[Any], segments: list[Segment]) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield the tokens that each segment's row would have, with the frame at which it starts."""
        for piece in self._kind.arrays(item, segments):
            if isinstance(piece, Piece):
                for segment, start, stop in piece.rows:
                    yield segment.start, piece.arrays[self._kind.arrays_stored[0]][start:stop].copy()

    def _times_with_values(self, uid: str, segments: Sequence[Segment]) -> list[Times]:
        has_values = self._has_values
        matching = [each for each in segments if has_values({**each.columns, **each.meta})] if has_values else []
        has_stretches = any(each.columns.get("is_stretch") for each in matching)
        return times_to_take([times_of_row(uid, each.meta) for each in matching], len(segments), has_stretches)

    def _note(self, uid: str, identity: Identity, rows: Sequence[Times]) -> None:
        if uid not in self._excluded or (any(identity) and self._excluded.is_unidentified(uid)):
            self.sightings.append(Sighting(uid, identity, tuple(dict.fromkeys(rows))))


def _takes_all_of(uid: str, times: Sequence[Times]) -> bool:
    """Say whether nothing is left of a uid. One that is a stretch, as in `tts`, is a single row."""
    is_stretch = whole_of(uid) != uid
    return ALL_OF_IT in times or (is_stretch and any(overlap(times_of_row(uid, {}), each) for each in times))

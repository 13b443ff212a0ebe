"""Decides what takedowns keep out of a part while it is built, before any of it is stored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from prep_assets.kinds.arranging import VOICE_NUMBER
from prep_assets.kinds.base import Job
from prep_assets.kinds.uidwise import Drop, Item, Piece, Segment, UidwiseKind
from prep_assets.records.redact import told_apart
from prep_assets.store.exclusions import ALL_OF_IT, overlap, times_of_row, times_to_take, whole_of
from prep_assets.store.format import INVALID_REASONS
from prep_assets.store.hashing import fingerprint
from prep_assets.store.takedown_format import Identity, NearCopy, Sighting, Times


class Decision(NamedTuple):
    """What takedowns remove from one uid."""

    times: list[Times]
    """All that is gone of the recording. With `ALL_OF_IT` among them, the uid is left out."""
    rows: dict[Segment, Times]
    """The segments that go, each with its time."""
    words: Sequence[Times] = ()
    """The times whose words its records lose, if any of it stays."""


class TakedownFilter:
    """Applies takedowns to one part. `sightings` lists each uid left out whose name or content the takedown lacked."""

    def __init__(self, kind: UidwiseKind[Any, Any], job: Job) -> None:
        self._kind, self._excluded = kind, job.excluded
        self._has_values, self._find_original = job.has_values, job.find_original
        self._near: dict[Identity, NearCopy] = {}
        """The near copies so far, whose tokens the kind may have forgotten by the time that another name has them."""
        self._before = {each.uid: each for each in job.excluded.sightings.get(job.part.key, ())}
        self.sightings: list[Sighting] = []

    def needs_content(self, uid: str) -> bool:
        """Say whether a uid's data must be hashed before `decide`: to compare it, or to record what a name held."""
        excluded = self._excluded
        return excluded.is_unidentified(uid) or (uid not in excluded and bool(excluded.contents or self._find_original))

    def takes_drop(self, drop: Drop) -> bool:
        """Say whether a uid that the kind dropped was also taken down, which is then the reason to record."""
        before = self._before.get(drop.uid)
        if before and ALL_OF_IT in before.rows and drop.reason in INVALID_REASONS:
            self.sightings.append(before)  # Its record may be unusable only because it was redacted.
            return True
        identity = None, drop.file_hash
        is_taken = _takes_all_of(drop.uid, self._excluded.times(drop.uid, identity))
        if is_taken:
            self._note(drop.uid, identity, [ALL_OF_IT])
        return is_taken

    def decide(self, item: Item[Any], segments: Sequence[Segment], unused: Sequence[Segment]) -> Decision:
        """Decide what goes of a uid whose `content`, if it has any, is a hash. `unused` are too short or too long."""
        uid, identity = item.uid, (item.content if isinstance(item.content, int) else None, item.file_hash)
        matched = tuple(self._times_with_values(uid, segments))
        times = [*self._excluded.times(uid, identity), *(each for _, each in matched)]
        times += self._times_of_voices(item, [*segments, *unused])
        if _takes_all_of(uid, times):
            self._note(uid, identity, [ALL_OF_IT], matched)
            return Decision([ALL_OF_IT], dict.fromkeys(segments, ALL_OF_IT))

        places = {each: times_of_row(uid, each.meta) for each in segments} if times else {}
        gone = {each: place for each, place in places.items() if any(overlap(place, other) for other in times)}
        kept = [each for each in segments if each not in gone]
        if copy := self._as_near_copy(item, identity, kept):
            self.sightings.append(Sighting(uid, identity, (ALL_OF_IT,), copy))
            return Decision([ALL_OF_IT], dict.fromkeys(segments, ALL_OF_IT))
        lost = [*gone.values(), *self._unused_that_go(uid, unused, times)]
        words = told_apart(lost, [times_of_row(uid, each.meta) for each in kept]) if lost else []
        if lost or (times and self._excluded.is_unidentified(uid)):
            self._note(uid, identity, words, matched)
        return Decision([*times, *lost], gone, words)

    def _times_of_voices(self, item: Item[Any], segments: Sequence[Segment]) -> Iterator[Times]:
        """Yield all the times of each voice that was taken down by its label, such as `ep1/137`.

        With other options, a step may number the voices differently and find more of their speech. So a voice counts as
        taken down if more than half of its speech lies in times that were.
        """
        taken = self._excluded.voices.get(item.file_hash or 0)
        if not taken:
            return
        by_voice = defaultdict[int, list[Segment]](list)
        for segment in segments:
            if VOICE_NUMBER in segment.columns:
                by_voice[segment.columns[VOICE_NUMBER]].append(segment)
        for own in by_voice.values():
            places = {times_of_row(item.uid, each.meta): each.duration_s for each in own}
            gone_s = sum(seconds for place, seconds in places.items() if any(overlap(place, each) for each in taken))
            if 2 * gone_s > sum(places.values()):
                yield from places

    def _unused_that_go(self, uid: str, unused: Sequence[Segment], times: Sequence[Times]) -> Iterator[Times]:
        """Yield the times of dropped segments whose words and tokens must go too. Rows that overlap them stay."""
        for segment in unused:
            place = times_of_row(uid, segment.meta)
            is_taken = any(overlap(place, each) for each in times) or any(self._times_with_values(uid, [segment]))
            if is_taken and place != ALL_OF_IT:
                yield place

    def _as_near_copy(self, item: Item[Any], identity: Identity, segments: list[Segment]) -> NearCopy | None:
        if not (self._find_original and segments):
            return None
        copy = self._near.get(identity) or self._find_original(self._tokens(item, segments))
        if copy and copy.of not in self._excluded and self._excluded.times(item.uid, identity):
            return None  # Its other rows may repeat a time that went of it. That makes it no copy of itself.
        if copy and any(identity):
            self._near[identity] = copy
        return copy

    def _tokens(self, item: Item[Any], segments: list[Segment]) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield the tokens that each segment's row would have, with the frame at which it starts."""
        for piece in self._kind.arrays(item, segments):
            if isinstance(piece, Piece):
                for segment, start, stop in piece.rows:
                    yield segment.start, piece.arrays[self._kind.arrays_stored[0]][start:stop].copy()

    def _times_with_values(self, uid: str, segments: Sequence[Segment]) -> Iterator[tuple[str, Times]]:
        """Yield the times that each takedown's `where` takes, with its fingerprint."""
        if not self._has_values:
            return
        for where in self._excluded.where:
            matching = [each for each in segments if self._has_values({**each.columns, **each.meta}, where)]
            has_stretches = any(each.columns.get("is_stretch") for each in matching)
            places = [times_of_row(uid, each.meta) for each in matching]
            yield from ((fingerprint(where), each) for each in times_to_take(places, len(segments), has_stretches))

    def _note(
        self, uid: str, identity: Identity, rows: Sequence[Times], matched: tuple[tuple[str, Times], ...] = ()
    ) -> None:
        """Add a sighting, unless the takedown already has the uid's name and there is no new content to record."""
        if uid not in self._excluded or (any(identity) and self._excluded.is_unidentified(uid)):
            self.sightings.append(Sighting(uid, identity, tuple(dict.fromkeys(rows)), matched=matched))


def _takes_all_of(uid: str, times: Sequence[Times]) -> bool:
    """Say whether nothing is left of a uid. One that is a stretch, as in `tts`, is a single row."""
    is_stretch = whole_of(uid) != uid
    return ALL_OF_IT in times or (is_stretch and any(overlap(times_of_row(uid, {}), each) for each in times))

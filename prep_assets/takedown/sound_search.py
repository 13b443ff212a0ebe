"""Searches shards for the near copies of many uids together, so that their keys are read once for a whole batch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from prep_assets import similar
from prep_assets.errors import CorruptError, MissingError
from prep_assets.release.recordings import Recordings
from prep_assets.store.exclusions import ROUNDING_S
from prep_assets.store.format import File
from prep_assets.store.tables import among
from prep_assets.store.takedown_format import NearCopy, Times

FRAMES_AT_ONCE = 250_000
"""The size of a batch, whose own keys then take up to 190 MB."""

Originals = Mapping[str, Mapping[str, Set[Times]]]
"""By bundle and uid, the times to search for."""


class Query(NamedTuple):
    uid: str
    tokens: similar.Tokens
    start: int
    """The frame of the recording at which `tokens` start."""


class SoundSearch:
    """With `skip_damaged`, a shard that cannot be read costs only what lies in it. Otherwise it stops the search."""

    def __init__(self, recordings: Recordings, *, skip_damaged: bool = False) -> None:
        self._recordings = recordings
        self._skipped = (MissingError, CorruptError) if skip_damaged else ()

    def batches(self, holding: Set[File | None], originals: Originals) -> Iterator[list[Query]]:
        """Yield the tokens of the `originals`, which lie in the shards whose rows are among `holding`."""
        batch, frames = list[Query](), 0
        for number, shard in enumerate(self._recordings.shards):
            with suppress(*self._skipped):
                for query in self._queries(number, originals[shard.bundle]) if shard.rows in holding else ():
                    batch.append(query)
                    frames += len(query.tokens)
                    if frames >= FRAMES_AT_ONCE:
                        yield batch
                        batch, frames = [], 0
        if batch:
            yield batch

    def copies(self, batch: Sequence[Query]) -> list[tuple[str, str, NearCopy]]:
        """List the bundle and uid of each copy. They come query by query, so that the batching decides no tie."""
        recordings, by_query = self._recordings, [list[tuple[str, str, NearCopy]]() for _ in batch]
        parts = map(str, range(len(recordings.shards)))
        for found in similar.find_copies(self, parts, [query.tokens for query in batch]):
            query, number, item = batch[found.query], int(found.recording.part), found.recording.number
            shard, frames = recordings.shards[number], found.offset + query.start - recordings.start(number, item)
            copy = NearCopy(query.uid, round(frames / shard.soundtrack.rate_hz, 2), round(found.score, 2))
            by_query[found.query].append((shard.bundle, recordings.uid(number, item), copy))
        return [each for own in by_query for each in own]

    def keys(self, part: str) -> similar.Keys:
        """With `tokens`, this makes a `similar.Corpus` whose parts are the shards' numbers."""
        with suppress(*self._skipped):
            return self._recordings.keys(int(part))
        return np.empty(0, similar.KEY_DTYPE)

    def tokens(self, part: str, recording: int) -> similar.Tokens:
        with suppress(*self._skipped):
            return self._recordings.tokens(int(part), recording)
        return np.empty(0, np.int64)

    def _queries(self, number: int, originals: Mapping[str, Set[Times]]) -> Iterator[Query]:
        recordings, shard = self._recordings, self._recordings.shards[number]
        rows = recordings.store.table(shard.rows, ["item", "uid"])
        named = rows.filter(among(rows["uid"], originals.keys())).to_pylist()
        for item, uid in dict.fromkeys((row["item"], row["uid"]) for row in named):
            tokens, first = recordings.tokens(number, item), recordings.start(number, item)
            for times in _unbroken(originals[uid]):
                start, stop = (
                    None if each is None else max(round(each * shard.soundtrack.rate_hz) - first, 0) for each in times
                )
                if len(tokens[start:stop]):
                    yield Query(uid, tokens[start:stop], first + (start or 0))


def _unbroken(times: Iterable[Times]) -> list[Times]:
    """Join the times that touch or overlap."""
    runs = list[Times]()
    for start, end in sorted(times, key=lambda each: each[0]):
        if not runs or (runs[-1][1] is not None and start > runs[-1][1] + ROUNDING_S):
            runs.append((start, end))
        else:
            first, last = runs.pop()
            runs.append((first, None if last is None or end is None else max(last, end)))
    return runs

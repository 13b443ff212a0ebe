"""Draws a row's context from the same split: a stretch of its parent, its artist's other tracks or its speaker."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep_assets.errors import ConfigError
from prep_assets.kinds.base import Rows
from prep_assets.kinds.tokens.relations import FINDERS, TIMES, Keys, Places, Relation
from prep_assets.records.names import split_stretch
from prep_assets.records.record import finite_float
from prep_assets.store.exclusions import whole_of
from prep_assets.store.hashing import hash64, splitmix64
from prep_assets.store.index import CONTENT
from prep_assets.store.tables import to_numpy

_VERSION = 2
"""Raise this when the same rows would give other candidates, since readers keep them in the cache."""
_PART_ROWS = 1 << 16
"""How many rows are looked up at a time, which bounds the arrays made on the way."""
_NONE = 0
"""The hash of a name that is absent."""
_END_OF_TIME_MS = 2**32 - 1


class Draws(NamedTuple):
    """For each row, where its context lies. A row that has none gets no frames."""

    rows: NDArray[np.int64]
    starts: NDArray[np.int64]
    frames: NDArray[np.int64]


class _Remaining:
    """Counts the places of an order, and their frames, without the `places` of rows that were taken down."""

    def __init__(self, frames_before: NDArray[np.int64], places: Places) -> None:
        self._frames_before, self._places = frames_before, places
        self._lost = np.append(0, np.cumsum(frames_before[places + 1] - frames_before[places]))
        """The frames of the first so many of `places`."""

    def places_before(self, places: NDArray[Any]) -> NDArray[np.int64]:
        counts: NDArray[np.int64] = places - self._places.searchsorted(places)
        return counts

    def frames_before(self, places: NDArray[Any]) -> NDArray[np.int64]:
        frames: NDArray[np.int64] = self._frames_before[places] - self._lost[self._places.searchsorted(places)]
        return frames

    def place_of(self, frames: NDArray[np.int64]) -> Places:
        """Find the place that holds each of these frames."""
        passed = self.frames_before(self._places).searchsorted(frames, "right")
        places: Places = self._frames_before.searchsorted(frames + self._lost[passed], "right") - 1
        return places


class Contexts:
    """Draws contexts. A draw is a pure function of the split, the seed, the epoch and the row's uid and segment.

    The split's rows are sorted so that each row's candidates are one run of them, less a gap within that run, such as
    the row's own track. One candidate is drawn, in proportion to its frames, and then a window of it.

    If that row was taken down, one of the others is drawn in its place, for no more frames. So a takedown changes no
    other context, and every packed block still holds its rows.
    """

    def __init__(self, wanted: Relation | Mapping[str, Relation], frames: int, seed: int) -> None:
        self._relations: list[tuple[str | None, Relation]] = (
            sorted(wanted.items()) if isinstance(wanted, Mapping) else [(None, wanted)]
        )
        """Each task's relation, where None stands for every task."""
        if not self._relations or any(relation not in list(FINDERS) for _, relation in self._relations):
            raise ConfigError(
                f"`context` is 'parent', 'artist' or 'speaker', or a dict from tasks to those, not {wanted!r}."
            )
        self._finders = {relation: FINDERS[relation] for relation in sorted({each for _, each in self._relations})}
        if isinstance(frames, bool) or not isinstance(frames, int | np.integer) or frames < 1:
            raise ConfigError(f"`context_frames` is a whole number from 1 up, not {frames!r}.")
        self.frames, self._seed = int(frames), np.uint64(hash64(f"context {seed}"))

    def prepare(self, rows: Rows) -> None:
        """Find every row's candidates, and warn of a relation that gives no row a context."""
        data = rows.derived(f"context {_VERSION} {self._relations}", lambda: self._tabulate(rows))
        count = len(rows)
        places = count * sum(finder.order_count for finder in self._finders.values())
        sizes = np.cumsum([8 * count, 8 * (places + 1), 4 * places, 16 * count])
        identities, before, order, runs, asked = np.split(np.frombuffer(data, np.uint8), sizes)
        self._identities, self._frames_before = identities.view(np.uint64), before.view(np.int64)
        self._order, self._runs = order.view(np.uint32), runs.view(np.uint32).reshape(4, count)
        self._asked = asked.view(np.int16)
        """For each row, its place in the relations, or -1."""
        self._taken_down = rows.taken_down
        self._all = self._remaining = _Remaining(self._frames_before, np.empty(0, np.intp))
        if len(rows.taken_down):
            self._remaining = _Remaining(self._frames_before, np.flatnonzero(np.isin(self._order, rows.taken_down)))
        served = self._asked[~self.lacking()]
        for number, (task, relation) in enumerate(self._relations):
            if not (served == number).any():
                which = "row" if task is None else f"row of the task {task!r}"
                cause = FINDERS[relation].why_none
                if not (self._asked == number).any():
                    cause = "this split has no such row"
                warnings.warn(f"No {which} gets a context: {cause}.", stacklevel=6)

    def lacking(self) -> NDArray[np.bool_]:
        """Mark the rows that should get a context and have no candidate. They are the same in every epoch."""
        marked: NDArray[np.bool_] = self._asked >= 0
        for part in _parts(len(marked)):
            runs = self._runs[:, part]
            low, high, gap_low, gap_high = self._remaining.places_before(runs) if len(self._taken_down) else runs
            marked[part] &= high - low == gap_high - gap_low
        return marked

    def most_frames(self, numbers: NDArray[np.int64], epoch: int | NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the frames that each row's context has as the split was published. A takedown can only lower them."""
        return self._draw_from(self._all, numbers, epoch, self.frames).frames

    def draw(self, numbers: NDArray[np.int64], epoch: int | NDArray[np.int64]) -> Draws:
        first = self._draw_from(self._all, numbers, epoch, self.frames)
        if not len(self._taken_down):
            return first
        second = self._draw_from(self._remaining, numbers, epoch, first.frames)
        return Draws(*np.where(np.isin(first.rows, self._taken_down), second, first))

    def _draw_from(
        self,
        pool: _Remaining,
        numbers: NDArray[np.int64],
        epoch: int | NDArray[np.int64],
        most: int | NDArray[np.int64],
    ) -> Draws:
        before = self._frames_before
        low, high, gap_low, gap_high = pool.frames_before(self._runs[:, numbers])
        total = high - low - (gap_high - gap_low)
        epochs = splitmix64(np.array(epoch, np.uint64, ndmin=1) + self._seed)
        bits = splitmix64(self._identities[numbers] ^ epochs)
        frame = low + _below(bits, total)
        frame += np.where(frame >= gap_low, gap_high - gap_low, 0)
        place = np.where(total > 0, pool.place_of(frame), 0)
        length = before[place + 1] - before[place]
        frames = np.where(total > 0, np.minimum(length, most), 0)
        return Draws(self._order[place].astype(np.int64), _below(splitmix64(bits), length - frames + 1), frames)

    def tokens(self, rows: Rows, picks: Sequence[tuple[int, int]]) -> list[NDArray[Any]]:
        """Return the context at each (row, epoch), as a view of its shard. A row that has none opens no other."""
        numbers, epochs = np.array(picks, np.int64).reshape(-1, 2).T
        drawn = zip(numbers.tolist(), *(each.tolist() for each in self.draw(numbers, epochs)), strict=True)
        return [rows.array(row if frames else own)[start : start + frames] for own, row, start, frames in drawn]

    def _tabulate(self, rows: Rows) -> Iterator[bytes]:
        """Yield the arrays that `prepare` maps. Each relation sorts the rows in its own way, one after the other."""
        keys: dict[str, Keys] = {}
        asked = np.zeros(len(rows), np.int16)
        yield from self._scan(rows, keys, asked)
        orders, runs = list[NDArray[np.uint32]](), np.zeros((4, len(rows)), np.uint32)
        for relation, finder_type in self._finders.items():
            numbers = [number for number, (_, each) in enumerate(self._relations) if each == relation]
            tracks = _united(keys["track"], keys.pop(CONTENT)) if CONTENT in finder_type.fields else keys["track"]
            finder = finder_type(tracks, *(keys.pop(name) for name in finder_type.fields if name != CONTENT))
            for part in _parts(len(rows)):
                chosen = part.start + np.flatnonzero(np.isin(asked[part], numbers) & (finder.names[part] != _NONE))
                runs[:, chosen] = np.stack(finder.candidates(chosen)) + len(orders) * len(rows)
            orders += finder.orders
            del finder, tracks  # They go before the next relation's rows are sorted, which lowers the peak.
        del keys
        yield from _frames_before(rows, orders)
        for values in (*orders, *runs, asked):
            yield from (values[part].tobytes() for part in _parts(len(rows)))

    def _scan(self, rows: Rows, keys: dict[str, Keys], asked: NDArray[np.int16]) -> Iterator[bytes]:
        """Yield each row's identity. On the way, fill in the keys that relations sort by, and each row's relation."""
        fields = [field for finder in self._finders.values() for field in finder.fields]
        for name in ("track", *fields):
            keys[name] = np.empty(len(rows), np.uint32 if name in TIMES else np.uint64)
        tasks = {task: number for number, (task, _) in enumerate(self._relations) if task is not None}
        first = 0
        for batch in rows.fields(["uid", "segment", *fields, *(["task"] if tasks else [])]):
            uids, own = batch["uid"].to_pylist(), slice(first, first + len(batch))
            yield splitmix64(_hashes(uids) + to_numpy(batch["segment"]).astype(np.uint64)).tobytes()
            keys["track"][own] = _hashes(list(map(whole_of, uids)))
            for name in fields:
                if name == CONTENT:
                    keys[name][own] = _contents(batch[name])
                elif name not in TIMES:
                    keys[name][own] = _hashes(_first_values(batch[name]))
            if "start_s" in fields:
                times = map(_time_in_recording, uids, _first_values(batch["start_s"]), _first_values(batch["end_s"]))
                keys["start_s"][own], keys["end_s"][own] = np.array(list(times)).reshape(-1, 2).T
            if tasks:
                asked[own] = [tasks.get(task, -1) for task in _first_values(batch["task"])]
            first = own.stop


def _united(tracks: Keys, contents: Keys) -> Keys:
    """Return `tracks` with one key for all those that equal contents link, directly or through others."""
    order, links = np.argsort(contents), [np.empty((2, 0), np.uint64)]
    for part in _parts(len(order) - 1):
        pairs = np.stack([order[:-1][part], order[1:][part]])
        (one, other), linked = contents[pairs], tracks[pairs]
        links.append(linked[:, (one == other) & (one != _NONE) & (linked[0] != linked[1])])
    copies, ends = np.unique(np.hstack(links), return_inverse=True)
    if not len(copies):
        return tracks
    ends, firsts = ends.reshape(2, -1), np.arange(len(copies))
    while (firsts[ends[0]] != firsts[ends[1]]).any():
        np.minimum.at(firsts, firsts[ends].max(axis=0), firsts[ends].min(axis=0))
        while (firsts != firsts[firsts]).any():
            firsts = firsts[firsts]
    united = tracks.copy()
    for part in _parts(len(tracks)):
        places = copies.searchsorted(tracks[part]).clip(max=len(copies) - 1)
        united[part] = np.where(copies[places] == tracks[part], copies[firsts[places]], tracks[part])
    return united


def _time_in_recording(uid: str, start_s: str, end_s: str) -> tuple[int, int]:
    """Return a row's start and end in milliseconds. A row that does not say where it lies takes all of its recording.

    If the uid is itself a stretch, as `ep1#t=3.2,5.2` is, the row's times count from the start of that stretch.
    """
    stretch = split_stretch(uid).stretch if uid != whole_of(uid) else None
    offset = stretch.start if stretch else 0
    start, end = finite_float(start_s), finite_float(end_s)
    if start is not None and end is not None:
        start_ms, end_ms = round(1000 * (offset + start)), round(1000 * (offset + end))
        if 0 <= start_ms < end_ms <= _END_OF_TIME_MS:
            return start_ms, end_ms
    return 0, _END_OF_TIME_MS


def _frames_before(rows: Rows, orders: list[NDArray[np.uint32]]) -> Iterator[bytes]:
    """Yield, for each place in the orders and for their end, the frames of all rows before it."""
    frames, before = to_numpy(rows.column("stop")) - to_numpy(rows.column("start")), np.zeros(1, np.int64)
    yield before.tobytes()
    for order in orders:
        for part in _parts(len(order)):
            before = before[-1] + frames[order[part]].cumsum()
            yield before.tobytes()


def _parts(count: int) -> Iterator[slice]:
    return (slice(first, first + _PART_ROWS) for first in range(0, count, _PART_ROWS))


def _first_values(column: pa.ChunkedArray) -> list[str]:
    """Return each row's value, or the first of a list of them. A blank one is none."""
    values = (next(iter(each), None) if isinstance(each, list) else each for each in column.to_pylist())
    return [value if value and not value.isspace() else "" for value in values]


def _contents(column: pa.ChunkedArray) -> NDArray[np.uint64]:
    if column.null_count == len(column):
        return np.full(len(column), _NONE, np.uint64)
    return to_numpy(column.fill_null(_NONE))


def _hashes(texts: Sequence[str]) -> NDArray[np.uint64]:
    return np.fromiter((hash64(text) if text else _NONE for text in texts), np.uint64, len(texts))


def _below(bits: NDArray[np.uint64], bounds: NDArray[np.int64]) -> NDArray[np.int64]:
    return (bits % np.maximum(bounds, 1).astype(np.uint64)).astype(np.int64)

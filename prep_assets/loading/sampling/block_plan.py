"""An epoch's blocks for all ranks together: its rows in order, packed a window at a time.

A window's blocks depend on those before it only through its `WindowStart`, so a state that holds one resumes there.
"""

import heapq
import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from prep_assets.errors import ConfigError
from prep_assets.loading.sampling.mixture import RowMixture, SourceCursor
from prep_assets.loading.sampling.orders import Key, Numbers, noise, permuted
from prep_assets.loading.sampling.row_lengths import RowLengths
from prep_assets.loading.view import Index
from prep_assets.store.hashing import digest

Span = tuple[int, int]
"""The first place in a window's order at which a row or a block may be served, and the place after the last."""

WINDOW_ROWS = 1024
"""The fewest rows that are packed together. More would hardly pad less, and would slow a restart."""
_SAMPLED_WINDOWS, _SAMPLED_ROWS = 8, 1 << 17
_MARGIN = 0.002
"""An estimate of an epoch's blocks is lowered by this share, since too many would leave its last steps nearly empty."""
_KEPT_WINDOWS, _KEPT_EPOCHS = 64, 4


class WindowStart(NamedTuple):
    first_block: int = 0
    number: int = 0
    carried: tuple[int, ...] = ()
    """The positions in the epoch of the rows of the last window's emptiest block, which are packed again."""


@dataclass(frozen=True)
class PackedWindow:
    start: WindowStart
    positions: Numbers
    rows: Numbers
    passes: Numbers
    lengths: Numbers
    """Before any cut."""
    blocks: list[list[int]]
    """Places in the arrays above."""
    following: WindowStart


class BlockPlan:
    """Step n is the nth `size` blocks of the epoch, whatever the number of ranks.

    A source's pass is served whole before its next begins, so two passes never share a block.

    Every epoch has the same number of steps, as trainers need. If its rows fill too few blocks, the last blocks are
    divided to make up the number. If they fill too many, the rest are left out under `drop_last`, and otherwise the
    last steps get a block more each.
    """

    def __init__(
        self, mixture: RowMixture, lengths: RowLengths, block_size: int, size: int, key: Key | None, drop_last: bool
    ) -> None:
        self._mixture, self._lengths, self._key = mixture, lengths, key
        self._block_size, self._size, self._drop_last = block_size, size, drop_last
        self.rows, self._window_count = mixture.total, max(1, mixture.total // WINDOW_ROWS)
        self._steps: int | None = None
        self._starts: dict[int, list[WindowStart]] = {}
        self._windows: dict[tuple[int, WindowStart], PackedWindow] = {}

    @property
    def steps(self) -> int:
        """Worked out when first needed, which spares a run that takes it from a state."""
        if self._steps is None:
            if self._drop_last and self._window_count > _SAMPLED_WINDOWS:
                blocks = self._estimate_blocks()
            else:
                blocks = sum(len(window.blocks) for window in self._scan(0, 0))
            whole_steps = max(1, blocks // self._size)
            self._steps = whole_steps if self._drop_last else -(-(blocks + self._slack(blocks)) // self._size)
        return self._steps

    def numbers(self, epoch: int, step: int) -> list[int]:
        """Return which of the epoch's blocks a step has."""
        own, wanted = range(step * self._size, (step + 1) * self._size), self.steps * self._size
        if self._drop_last:
            return list(own)
        window = self._window_of(epoch, own[-1])
        if window.following.first_block < wanted:
            return list(own)
        # Only the steps that end in this window can know of the blocks that are over, so they share them.
        sharing = self.steps - window.start.first_block // self._size
        return [*own, *range(wanted + self.steps - 1 - step, self.block_count(epoch), sharing)]

    def block_count(self, epoch: int) -> int:
        """Count the blocks that an epoch's steps hold."""
        if self._drop_last:
            return self.steps * self._size
        window = self._window_of(epoch, self.steps * self._size - 1)
        while window.following.number < self._window_count:
            window = self._packed(epoch, window.following)
        return window.following.first_block

    def block(self, epoch: int, number: int) -> list[Index]:
        window = self._window_of(epoch, number)
        places = window.blocks[number - window.start.first_block]
        return list(map(Index, window.rows[places].tolist(), window.passes[places].tolist()))

    def served(self, epoch: int) -> Iterator[tuple[Numbers, Numbers]]:
        """Yield the rows that an epoch's steps hold and their lengths before any cut, a window at a time."""
        wanted = self.steps * self._size
        for window in self._scan(epoch, wanted):
            blocks = window.blocks[: max(0, wanted - window.start.first_block)] if self._drop_last else window.blocks
            places = list(chain.from_iterable(blocks))
            yield window.rows[places], window.lengths[places]

    def cursors(self, epoch: int, step: int) -> dict[str, SourceCursor]:
        window = self._window_of(epoch, step * self._size)
        first = window.start.first_block
        served = {number for earlier in range(first // self._size, step) for number in self.numbers(epoch, earlier)}
        later = [place for number, block in enumerate(window.blocks, first) if number not in served for place in block]
        unserved = np.array([*window.positions[later], *window.following.carried], np.int64)
        return self._mixture.cursors(epoch, self._edge(window.following.number), unserved)

    def bookmark(self, epoch: int, step: int) -> dict[str, Any]:
        """Return, as plain values, what `restore` needs to reach a step without the windows before it."""
        window = self._window_of(epoch, step * self._size)
        first_block, number, carried = window.start
        start = {"epoch": epoch, "window": number, "first_block": first_block, "carried": list(carried)}
        return {"steps": self.steps, **start, "lengths": _digest(window)}

    def restore(self, bookmark: Mapping[str, Any]) -> None:
        """Take up a bookmark, unless the rows of its window now have other lengths."""
        epoch, steps = bookmark["epoch"], bookmark["steps"]
        start = WindowStart(bookmark["first_block"], bookmark["window"], tuple(bookmark["carried"]))
        window = self._pack(epoch, start, steps * self._size)
        if _digest(window) != bookmark["lengths"] or self._steps not in (None, steps):
            raise ConfigError(
                "The state was saved when rows took other numbers of positions: with another `prompt`, `tokenizer`, "
                "`delays`, `context`, `end_frame` or `audio_offset`. Use the same to resume, or start a new run."
            )
        self._steps, self._windows = steps, {(epoch, start): window}
        self._starts = {epoch: sorted({WindowStart(), start})}

    def _window_of(self, epoch: int, block: int) -> PackedWindow:
        """Return the window that holds a block, going on from the nearest start that is known."""
        starts = self._starts.setdefault(epoch, [WindowStart()])
        _forget_oldest(self._starts, _KEPT_EPOCHS)
        start = starts[bisect_right(starts, block, key=lambda each: each.first_block) - 1]
        while True:
            window = self._packed(epoch, start)
            if block < window.following.first_block:
                return window
            start = window.following
            insort(starts, start)

    def _packed(self, epoch: int, start: WindowStart) -> PackedWindow:
        if (window := self._windows.get((epoch, start))) is None:
            window = self._windows[epoch, start] = self._pack(epoch, start, self.steps * self._size)
            _forget_oldest(self._windows, _KEPT_WINDOWS)
        return window

    def _scan(self, epoch: int, wanted: int) -> Iterator[PackedWindow]:
        start = WindowStart()
        while start.number < self._window_count:
            window = self._pack(epoch, start, wanted)
            yield window
            start = window.following

    def _pack(self, epoch: int, start: WindowStart, wanted: int) -> PackedWindow:
        """Pack a window of an epoch that needs at least `wanted` blocks."""
        stop, is_last = self._edge(start.number + 1), start.number + 1 == self._window_count
        positions = np.array([*start.carried, *range(self._edge(start.number), stop)], np.int64)
        rows, passes = self._mixture.take(epoch, positions)
        lengths = self._lengths.planned(rows, passes)
        cut = np.minimum(lengths, self._block_size)
        spans = self._mixture.spans(epoch, positions, passes)
        blocks, taken = _best_fit_decreasing(cut, spans, self._block_size), cut.tolist().__getitem__
        can_wait = [number for number, block in enumerate(blocks) if _span_of(block, spans)[1] == len(positions)]
        carried: tuple[int, ...] = ()
        if can_wait and not is_last:
            emptiest = min(can_wait, key=lambda number: sum(map(taken, blocks[number])))
            carried = tuple(positions[blocks.pop(emptiest)].tolist())
        needed = wanted - start.first_block - (self.rows - stop + len(carried))  # Even with each later row alone.
        blocks = _ordered(_split_to(blocks, needed), spans, self._key and (*self._key, epoch, start.number))
        if is_last and len(blocks) < needed:  # Empty blocks are spread out, so that few ranks get nothing else.
            places = {number * needed // len(blocks): block for number, block in enumerate(blocks)}
            blocks = [places.get(place, []) for place in range(needed)]
        following = WindowStart(start.first_block + len(blocks), start.number + 1, carried)
        return PackedWindow(start, positions, rows, passes, lengths, blocks, following)

    def _slack(self, blocks: int) -> int:
        """Return how many blocks to add to epoch 0's, so that hardly any later epoch needs a step with a block more.

        The count varies between epochs by a fraction of its root. Rows without an end mark get none, since that would
        change the orders of existing runs.
        """
        epochs_differ = self._window_count > 1 or self._lengths.has_contexts or self._mixture.has_several_sources
        return min(math.isqrt(blocks), self.rows - blocks) if epochs_differ and self._lengths.marks_end else 0

    def _estimate_blocks(self) -> int:
        """Pack a few windows, and scale their blocks by the lengths that the index gives for many more rows."""
        numbers = [number * (self._window_count - 1) // _SAMPLED_WINDOWS for number in range(_SAMPLED_WINDOWS)]
        windows = [self._pack(0, WindowStart(number=number), 0) for number in numbers]
        blocks = 0.0
        for window in windows:
            carried = window.lengths[np.isin(window.positions, window.following.carried)]
            blocks += len(window.blocks) + min(1, carried.sum() / self._block_size)
        whole = sum(self._cut(window.lengths) for window in windows)
        bare = sum(self._cut(self._lengths.without_prompts(window.rows, window.passes)) for window in windows)
        prompt = (whole - bare) / sum(len(window.rows) for window in windows)
        positions = permuted(np.arange(min(self.rows, _SAMPLED_ROWS)), self.rows, ("estimate",))
        typical = self._cut(self._lengths.without_prompts(*self._mixture.take(0, positions))) / len(positions) + prompt
        return min(self.rows, int(blocks / max(whole, 1) * typical * self.rows * (1 - _MARGIN)))

    def _cut(self, lengths: Numbers) -> int:
        """Count the positions that rows take once each fits a block."""
        return int(np.minimum(lengths, self._block_size).sum())

    def _edge(self, window: int) -> int:
        return window * self.rows // self._window_count


def _ordered(blocks: list[list[int]], spans: list[Span], key: Key | None) -> list[list[int]]:
    """Put each block somewhere in its span: at random, or without a `key` as early as it may be."""
    blocks = sorted(blocks)
    firsts, stops = np.array([_span_of(block, spans) for block in blocks]).reshape(-1, 2).T
    times = firsts + (stops - firsts) * noise(len(blocks), key) if key else firsts
    return [blocks[number] for number in times.argsort(kind="stable")]


def _digest(window: PackedWindow) -> str:
    return digest(window.lengths.astype("<i8").data)


def _forget_oldest(kept: dict[Any, Any], count: int) -> None:
    if len(kept) > count:
        del kept[next(iter(kept))]


def _best_fit_decreasing(lengths: Numbers, spans: Sequence[Span], block_size: int) -> list[list[int]]:
    """Put each row, from the longest down, in the fullest block that has room. No row may exceed `block_size`.

    A block is a list of places in `lengths`. The `spans` of a block's rows have a place in common.
    """
    blocks: list[list[int]] = []
    rooms: list[tuple[int, int, int, int]] = []  # The room left in each block, its number and its span, ascending.
    order = np.argsort(-lengths, kind="stable")
    for place, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        first, stop = spans[place]
        for best in range(bisect_left(rooms, (length,)), len(rooms)):
            if rooms[best][2] < stop and first < rooms[best][3]:
                room, number, own_first, own_stop = rooms.pop(best)
                first, stop = max(first, own_first), min(stop, own_stop)
                break
        else:
            room, number = block_size, len(blocks)
            blocks.append([])
        blocks[number].append(place)
        insort(rooms, (room - length, number, first, stop))
    return [sorted(block) for block in blocks]


def _span_of(block: list[int], spans: Sequence[Span]) -> Span:
    return max(spans[place][0] for place in block), min(spans[place][1] for place in block)


def _split_to(blocks: list[list[int]], count: int) -> list[list[int]]:
    """Halve the blocks with the most rows, until there are `count` or each has one row."""
    heap = [(-len(block), block) for block in blocks]
    heapq.heapify(heap)
    while 0 < len(heap) < count and len(heap[0][1]) > 1:
        _, block = heapq.heappop(heap)
        for half in (block[::2], block[1::2]):
            heapq.heappush(heap, (-len(half), half))
    return [block for _, block in heap]

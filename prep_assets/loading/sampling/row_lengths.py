"""How many positions rows take in a block, and which are too long to be served, without reading their tokens."""

import warnings

import numpy as np
from numpy.typing import NDArray

from prep_assets.errors import ConfigError
from prep_assets.kinds.tokens.reader import TokensReader
from prep_assets.loading.sampling.orders import Numbers
from prep_assets.loading.view import View

_SAMPLED_ROWS = 256
"""Of more long rows than this, a sample tells how many are songs. Each takes a read of its metadata."""


class RowLengths:
    """Each row's prompt is made when it is first asked for, and its length is kept.

    A row that must stay whole and does not fit a block is planned like any other, and then left out as a takedown is.
    """

    def __init__(self, view: View, reader: TokensReader, block_size: int) -> None:
        self._view, self._stored, self._reader = view, view.stored, reader
        self._writer, self._block_size = reader.block_writer(), block_size
        self._room = self._writer.room(block_size)
        self.marks_end, self.has_contexts = self._writer.marks_end, reader.contexts is not None
        self._prompts = np.full(view.count, -1, np.int32)
        self._is_too_long = np.zeros(view.count, bool)
        self._needed = 0
        """The block size that would hold every row that has been found too long."""
        self._has_warned = False

    def without_prompts(self, rows: Numbers, passes: Numbers) -> Numbers:
        frames = self._frames(rows) + self._reader.context_lengths(self._view.in_split(rows), passes)
        return frames * self._writer.frame_positions + self._writer.overhead

    def planned(self, rows: Numbers, passes: Numbers) -> Numbers:
        """Return the lengths before any cut."""
        is_left_out = self.are_too_long(rows)
        lengths: Numbers = self.without_prompts(rows, passes) + self._prompts[rows]
        if self.marks_end:  # Otherwise a row that is too long keeps its room, as saved states expect.
            lengths[is_left_out] = 0
        return lengths

    def taken(self, lengths: Numbers) -> Numbers:
        """Return the positions that rows of these `lengths` take once they are cut, which is by whole frames."""
        over, frame = np.maximum(lengths - self._block_size, 0), self._writer.frame_positions
        taken: Numbers = lengths - -(-over // frame) * frame
        return taken

    def are_too_long(self, rows: Numbers) -> NDArray[np.bool_]:
        if len(new := np.unique(rows[self._prompts[rows] < 0])):
            self._measure(new)
        return self._is_too_long[rows]

    def warn_of_cut_songs(self, served: View) -> None:
        frames = served.frames()
        over = served.in_split(np.flatnonzero(frames > self._room))
        sample = over[:: 1 + len(over) // _SAMPLED_ROWS].tolist()
        if songs := sum(not self._reader.keeps_whole(self._stored, row) for row in sample):
            cut = songs * len(over) // len(sample)
            warnings.warn(
                f"{cut:,} rows do not fit a block of {self._block_size:,} even without a prompt, and will lose their "
                f"last frames. `block_size={frames.max() + self._writer.overhead}` holds the frames of every row.",
                stacklevel=7,
            )

    def warn_of_left_out(self, ranks: int) -> None:
        """Warn, once, of the rows that have been found too long, and refuse to go on if hardly any other is left."""
        if self._has_warned or not self._needed:
            return
        measured, count = int(np.count_nonzero(self._prompts >= 0)), int(self._is_too_long.sum())
        among = f"{measured:,} rows" if measured == self._view.count else f"the first {measured:,} rows to be measured"
        message = (
            f"{count:,} of {among} do not fit a block of {self._block_size:,}, and are left out rather than cut. "
            f"`block_size={self._needed}` holds them."
        )
        if measured - count < ranks:
            raise ConfigError(f"Too few rows are left to sample: {message}")
        warnings.warn(message, stacklevel=2)
        self._has_warned = True

    def _frames(self, rows: Numbers) -> Numbers:
        numbers, stored = self._view.in_split(rows), self._stored
        frames: Numbers = np.subtract(stored.numbers("stop")[numbers], stored.numbers("start")[numbers], dtype=np.int64)
        return frames

    def _measure(self, new: Numbers) -> None:
        prompts = np.zeros(len(new), np.int64)
        if self._reader.has_prompts:
            shards = self._stored.numbers("shard")[self._view.in_split(new)]
            new = new[shards.argsort(kind="stable")]  # So that each shard is decoded once.
            self._view.prefetch(new, arrays=False)
            prompts[:] = [len(self._reader.prompt(self._stored, row)) for row in self._view.in_split(new).tolist()]
        self._prompts[new] = prompts
        needed = prompts + self._frames(new) * self._writer.frame_positions + self._writer.overhead
        for place in np.flatnonzero(needed > self._block_size):
            if self._reader.keeps_whole(self._stored, self._view.in_split(new[place]).item()):
                self._is_too_long[new[place]], self._needed = True, max(self._needed, needed.item(place))

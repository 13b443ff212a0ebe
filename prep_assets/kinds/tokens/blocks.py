"""Lays rows end to end in blocks of one size. Which rows share a block is the sampler's choice."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets.errors import ConfigError


class RowParts(NamedTuple):
    """What a row brings to a block, in order."""

    prompt: NDArray[np.int64]
    context: NDArray[Any]
    frames: NDArray[Any]


Blocks = Sequence[Sequence[RowParts]]


class Place(NamedTuple):
    """Where a row, or a block's padding, lies among the positions of all the blocks."""

    row: RowParts | None
    span: slice
    segment: int
    """1, 2 and so on for a block's rows, and 0 for its padding."""


class BlockWriter(ABC):
    """One way to lay a row out."""

    frame_positions: int
    """The positions that a frame takes."""
    overhead: int
    """The positions that every row takes beside its parts."""
    marks_end: bool
    """Whether a row ends with a mark that a model learns to stop by. A row that was cut would teach a false end."""

    @abstractmethod
    def write(self, blocks: Blocks, block_size: int) -> dict[str, Any]:
        """Return the batch. Rows that do not fit a block together are refused."""

    def length(self, row: RowParts) -> int:
        return len(row.prompt) + (len(row.context) + len(row.frames)) * self.frame_positions + self.overhead

    def room(self, block_size: int) -> int:
        """Return the positions that a block has for the parts of one row."""
        if block_size <= self.overhead:
            raise ConfigError(
                f"`block_size` must be over {self.overhead}, which every row takes to start, to end and for any "
                f"delays, not {block_size}."
            )
        return block_size - self.overhead

    def cut_song(self, row: RowParts, block_size: int) -> RowParts:
        """Make a row fit a block. The end of the prompt goes first, then the context's, then the frames'."""
        room = self.room(block_size)
        frames = row.frames[:room]
        context = row.context[: room - len(frames)]
        return RowParts(row.prompt[: room - len(frames) - len(context)], context, frames)

    def cut_context(self, row: RowParts, block_size: int) -> RowParts:
        """Keep as much of a row's context as fits a block. The row may be too long even without any."""
        spare = self.room(block_size) - len(row.prompt)
        return row._replace(context=row.context[: max(0, spare // self.frame_positions - len(row.frames))])

    def places(self, blocks: Blocks, block_size: int) -> Iterator[Place]:
        for number, block in enumerate(blocks):
            start, stop, lengths = number * block_size, (number + 1) * block_size, list(map(self.length, block))
            if sum(lengths) > block_size:
                raise ConfigError(
                    f"The {len(block)} rows of block {number} take {sum(lengths):,} positions, and `block_size` is "
                    f"{block_size:,}. Use the sampler's `block_size` and read options, and a `prompt` that always "
                    "gives a row the same number of ids."
                )
            for segment, (row, length) in enumerate(zip(block, lengths, strict=True), 1):
                yield Place(row, slice(start, start + length), segment)
                start += length
            if start < stop:
                yield Place(None, slice(start, stop), 0)


class FrameWriter(BlockWriter):
    """Codebooks side by side: a row is its prompt, its context, a frame of infer tokens, and its delayed frames.

    It writes each byte once, apart from the few frames at the edges of the delays.
    """

    frame_positions = 1

    def __init__(self, layout: dict[str, Any], delays: Sequence[int] | None, text_pad: int, end_frame: bool) -> None:
        self._pad = np.array(layout["pad_tokens"], layout["dtype"])
        self._delays, self._text_pad = [0] * len(self._pad) if delays is None else list(delays), text_pad
        self._longest = max(self._delays)
        self._started = np.arange(self._longest)[:, None] >= self._delays
        """Which codebooks have begun, at each position up to the longest delay."""
        self.marks_end, self.overhead = end_frame, 1 + self._longest + end_frame

    def write(self, blocks: Blocks, block_size: int) -> dict[str, Any]:
        size, codebooks = len(blocks) * block_size, len(self._pad)
        text, segment_ids, position_ids = np.empty(size, np.int64), np.empty(size, np.int32), np.empty(size, np.int32)
        tokens, loss_mask = np.empty((size, codebooks), self._pad.dtype), np.empty((size, codebooks), bool)
        padding, positions = np.tile(self._pad, (block_size, 1)), np.arange(block_size, dtype=np.int32)
        text_mask, bounds = np.zeros(size, bool), [0]
        for row, span, segment in self.places(blocks, block_size):
            length = span.stop - span.start
            if row is None:
                text[span], tokens[span], loss_mask[span] = self._text_pad, padding[:length], False
            else:
                self._write_row(row, text[span], tokens[span], loss_mask[span], padding)
                text_mask[span.start : span.start + len(row.prompt)] = True
            segment_ids[span], position_ids[span] = segment, positions[:length] if segment else 0
            bounds.append(span.stop)
        shape, cu_seqlens = (len(blocks), block_size), np.array(bounds, np.int32)
        return {
            "text": text.reshape(shape),
            "text_mask": text_mask.reshape(shape),
            "tokens": tokens.reshape(*shape, codebooks),
            "loss_mask": loss_mask.reshape(*shape, codebooks),
            "segment_ids": segment_ids.reshape(shape),
            "position_ids": position_ids.reshape(shape),
            "cu_seqlens": cu_seqlens,
            "max_seqlen": np.diff(cu_seqlens).max(),
        }

    def _write_row(
        self, row: RowParts, text: NDArray[Any], tokens: NDArray[Any], loss_mask: NDArray[Any], padding: NDArray[Any]
    ) -> None:
        prompt, first = len(row.prompt), len(row.prompt) + len(row.context) + 1
        text[:prompt], text[prompt:] = row.prompt, self._text_pad
        tokens[:prompt], tokens[prompt : first - 1], tokens[first - 1] = padding[:prompt], row.context, self._pad + 1
        loss_mask[:first] = False
        delayed, is_own, count, longest = tokens[first:], loss_mask[first:], len(row.frames), self._longest
        is_own[:longest], is_own[longest:] = self._started, True
        is_own[count + self.marks_end :] &= ~self._started
        delayed[:longest], delayed[count:] = padding[:longest], padding[: len(delayed) - count]
        if not longest:
            delayed[:count] = row.frames
            return
        for codebook, shift in enumerate(self._delays):
            delayed[shift : shift + count, codebook] = row.frames[:, codebook]

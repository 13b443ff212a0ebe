"""Writes rows as one stream of ids, in batches that a causal model of `transformers` takes as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.kinds import collate
from prep_assets.kinds.tokens.blocks import Blocks, BlockWriter, RowParts
from prep_assets.kinds.tokens.vocabulary import Vocabulary

NO_LABEL = -100
"""What torch's cross-entropy passes over."""
_PADDING_RUN = 64
"""Padding counts its positions in runs of this many. One long run could pass the last position that a model has, and
with all zeros, each would be a sequence of its own for flash attention, which takes only so many."""


class FlatWriter(BlockWriter):
    overhead, marks_end = 2, True

    def __init__(self, vocabulary: Vocabulary, row_frames: int) -> None:
        self.vocabulary, self.frame_positions = vocabulary, vocabulary.codebooks
        self._offsets = np.tile(vocabulary.offsets, row_frames)
        """For each id of the longest row. Adding to one long axis is several times as fast as to many short ones."""

    def write(self, blocks: Blocks, block_size: int) -> dict[str, Any]:
        """Join the blocks into one sequence, whose `position_ids` start again at each row.

        That is how `transformers` tells packed rows apart. Its flash attention does so only in a batch of one sequence,
        and its other kinds only if there is neither a cache nor an `attention_mask`.
        """
        ids, labels, position_ids = np.empty((3, len(blocks) * block_size), np.int64)
        positions = np.arange(block_size)
        for row, span, _ in self.places(blocks, block_size):
            own = positions[: span.stop - span.start]
            if row is None:
                ids[span], labels[span], position_ids[span] = self.vocabulary.pad_id, NO_LABEL, own % _PADDING_RUN
            else:
                self._write_row(row, ids[span], labels[span])
                position_ids[span] = own
        batch = {"input_ids": ids[None], "labels": labels[None], "position_ids": position_ids[None], "use_cache": False}
        return batch if any(blocks) else batch | {"num_items_in_batch": 1}  # The mean of no labels would be NaN.

    def stack(self, rows: Sequence[RowParts]) -> dict[str, Any]:
        """Give each row a sequence of its own, padded to the longest."""
        lengths = list(map(self.length, rows))
        ids, labels = np.empty((2, len(rows), max(lengths)), np.int64)
        for number, (row, length) in enumerate(zip(rows, lengths, strict=True)):
            self._write_row(row, ids[number, :length], labels[number, :length])
            ids[number, length:], labels[number, length:] = self.vocabulary.pad_id, NO_LABEL
        mask = collate.length_mask(lengths, max(lengths))
        return {"input_ids": ids, "labels": labels, "attention_mask": mask.astype(np.int64)}

    def _write_row(self, row: RowParts, ids: NDArray[np.int64], labels: NDArray[np.int64]) -> None:
        prompt, first = len(row.prompt), len(row.prompt) + row.context.size + 1
        ids[:prompt], ids[first - 1], ids[-1] = row.prompt, self.vocabulary.start_id, self.vocabulary.end_id
        np.add(row.context.reshape(-1), self._offsets[: row.context.size], out=ids[prompt : first - 1])
        np.add(row.frames.reshape(-1), self._offsets[: row.frames.size], out=ids[first:-1])
        labels[:first], labels[first:] = NO_LABEL, ids[first:]

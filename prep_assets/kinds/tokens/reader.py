"""Token rows as trainers take them: one at a time and unpadded, or as a padded batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.kinds.base import Reader, Rows


class TokensReader(Reader):
    def __init__(self, layout: dict[str, Any]) -> None:
        super().__init__(layout)
        self.padding = np.tile(np.array(layout["pad_tokens"], layout["dtype"]), (layout["row_frames"], 1))

    def item(self, rows: Rows, row: int, epoch: int) -> dict[str, Any]:
        return {"tokens": rows.array(row)}

    def batch(self, rows: Rows, picks: Sequence[tuple[int, int]]) -> dict[str, Any]:
        tokens = np.empty((len(picks), *self.padding.shape), self.padding.dtype)
        return {"tokens": tokens, "lengths": self.fill(tokens, rows, [row for row, _ in picks])}

    def fill(self, tokens: NDArray[Any], rows: Rows, numbers: Sequence[int]) -> NDArray[np.int64]:
        """Copy rows into the start of `tokens`, writing each byte once, and return their lengths."""
        lengths = np.empty(len(numbers), np.int64)
        for slot, number in enumerate(numbers):
            row = rows.array(number)
            lengths[slot] = length = len(row)
            tokens[slot, :length] = row
            tokens[slot, length:] = self.padding[length:]
        return lengths

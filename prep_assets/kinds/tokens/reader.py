"""Token rows as trainers take them: one at a time and unpadded, or as a padded batch."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from prep_assets.errors import ConfigError
from prep_assets.kinds import collate
from prep_assets.kinds.base import Reader, Rows


class TokensReader(Reader):
    """`delays` is a number of frames for each codebook. True is 0 for the first stream, then 50, 55, 60 and so on."""

    def __init__(
        self,
        layout: dict[str, Any],
        *,
        pad_to: Literal["row", "longest"] = "row",
        delays: Sequence[int] | bool = False,
        tokenizer: collate.Tokenizer | None = None,
        text_length: int | None = 2560,
        text_pad: int = 60001,
    ) -> None:
        super().__init__(layout)
        if pad_to not in ("row", "longest"):
            raise ConfigError(f"`pad_to` is 'row' or 'longest', not {pad_to!r}.")
        self.padding = np.tile(np.array(layout["pad_tokens"], layout["dtype"]), (layout["row_frames"], 1))
        if delays is True:
            first = layout["streams"][0]["codebooks"]
            delays = [0] * first + [50 + 5 * k for k in range(len(layout["pad_tokens"]) - first)]
        self._delays = None if delays is False else delays
        if self._delays is not None:
            collate.check_delays(self._delays, len(layout["pad_tokens"]))
        self._pad_to, self._tokenizer, self._text_length, self._text_pad = pad_to, tokenizer, text_length, text_pad

    def item(self, rows: Rows, row: int, epoch: int) -> dict[str, Any]:
        item = {"tokens": rows.array(row)}
        if self._tokenizer is not None:
            ids, mask = self._texts(self._tokenizer, rows, [row])
            item["text"] = ids[mask]
        return item

    def batch(self, rows: Rows, picks: Sequence[tuple[int, int]]) -> dict[str, Any]:
        numbers = [row for row, _ in picks]
        frames = len(self.padding) if self._pad_to == "row" else max(len(rows.array(row)) for row in numbers)
        tokens = np.empty((len(picks), frames, self.padding.shape[1]), self.padding.dtype)
        lengths = self.fill(tokens, rows, numbers)
        mask = collate.length_mask(lengths, frames)
        batch = {"tokens": tokens, "lengths": lengths, "mask": mask}
        if self._delays is not None:
            batch["delayed"], batch["loss_mask"] = collate.delay(tokens, self._delays, self.padding[0], mask)
        if self._tokenizer is not None:
            batch["text"], batch["text_mask"] = self._texts(self._tokenizer, rows, numbers)
        return batch

    def fill(self, tokens: NDArray[Any], rows: Rows, numbers: Sequence[int]) -> NDArray[np.int64]:
        """Copy rows into the start of `tokens`, writing each byte once, and return their lengths."""
        target, padding, found = tokens.data.cast("B"), self.padding.data.cast("B"), rows.raw(numbers)
        start, size = 0, tokens.strides[0]
        for row in found:
            middle, stop = start + len(row), start + size
            target[start:middle] = row
            target[middle:stop] = padding[: stop - middle]
            start = stop
        return np.fromiter(map(len, found), np.int64, len(found)) // tokens.strides[1]

    def _texts(
        self, tokenizer: collate.Tokenizer, rows: Rows, numbers: Sequence[int]
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        texts = [rows.meta(number).get("text") for number in numbers]
        return collate.tokenize(texts, tokenizer, self._text_pad, length=self._text_length)

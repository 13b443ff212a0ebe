"""Token rows as trainers take them: singly, in a padded batch, in packed blocks or as sound."""

import copy
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from prep_assets.codecs.lookup import Playback
from prep_assets.errors import ConfigError
from prep_assets.kinds import collate
from prep_assets.kinds.base import Reader, RowAccess, Rows, Sound
from prep_assets.kinds.tokens.blocks import BlockWriter, FrameWriter, RowParts
from prep_assets.kinds.tokens.context import Contexts
from prep_assets.kinds.tokens.decoding import NO_CODEC, Decoder
from prep_assets.kinds.tokens.flat import FlatWriter
from prep_assets.kinds.tokens.frames import most_frames
from prep_assets.kinds.tokens.metadata import is_speech
from prep_assets.kinds.tokens.mixing import join_layouts
from prep_assets.kinds.tokens.relations import Relation
from prep_assets.kinds.tokens.vocabulary import Vocabulary


def expect_one_rate(layout: dict[str, Any], needed_by: str) -> None:
    rates = [f"{each['name']} has {each['rate_hz']:g} Hz" for each in layout["streams"] if "rate_hz" in each]
    if rates:
        raise ConfigError(
            f"{needed_by} needs streams of one rate, and {', '.join(rates)}. "
            "Leave it out: `open_dataset` gives each stream as an array of its own."
        )


class TokensReader(Reader):
    """Reads token rows. Its keywords are the read options of `tokens` and `audio`, which `open_dataset` describes."""

    mixes_kinds = True

    def __init__(
        self,
        layout: dict[str, Any],
        *,
        pad_to: Literal["row", "longest"] = "row",
        delays: Sequence[int] | bool = False,
        tokenizer: collate.Tokenizer | None = None,
        prompt: collate.Prompt | None = None,
        text_length: int | None = 2560,
        text_pad: int = 60001,
        context: Relation | Mapping[str, Relation] | None = None,
        context_frames: int | None = None,
        seed: int = 0,
        end_frame: bool = False,
        audio_offset: int | None = None,
    ) -> None:
        super().__init__(layout)
        if pad_to not in ("row", "longest"):
            raise ConfigError(f"`pad_to` is 'row' or 'longest', not {pad_to!r}.")
        self.padding = np.tile(np.array(layout["pad_tokens"], layout["dtype"]), (layout["row_frames"], 1))
        self._apart = [stream for stream in layout["streams"] if "array" in stream]
        """The streams, if their rates differ."""
        if delays is not False:
            expect_one_rate(layout, "`delays`")
        if delays is True:
            delays = layout.get("delays") or _default_delays(layout)
        self._delays = None if delays is False else delays
        if self._delays is not None:
            collate.check_delays(self._delays, len(layout["pad_tokens"]))
        self._pad_to, self._tokenizer, self._text_length, self._text_pad = pad_to, tokenizer, text_length, text_pad
        if prompt is not None and tokenizer is not None:
            raise ConfigError("Give `prompt`, which sees all of a row's metadata, or `tokenizer`, and not both.")
        self._prompt, self.has_prompts = prompt, prompt is not None or tokenizer is not None
        self.contexts: Contexts | None = None
        if context is not None:
            expect_one_rate(layout, "`context`")
            self.contexts = Contexts(context, layout["row_frames"] if context_frames is None else context_frames, seed)
        elif context_frames is not None:
            raise ConfigError("`context_frames` needs `context`, which is 'parent', 'artist' or 'speaker'.")
        if end_frame:
            expect_one_rate(layout, "`end_frame`")
        self._end_frame = bool(end_frame)
        self._flat: FlatWriter | None = None
        if audio_offset is not None:
            expect_one_rate(layout, "`audio_offset`")
            if self._delays is not None:
                raise ConfigError("`delays` is for codebooks side by side, so leave it out with `audio_offset`.")
            self._flat = FlatWriter(Vocabulary(audio_offset, layout["pad_tokens"]), layout["row_frames"])
            self._pad_to, self._text_length = "longest", None

    @property
    def vocabulary(self) -> Vocabulary | None:
        return self._flat.vocabulary if self._flat else None

    def prepare(self, rows: Rows) -> None:
        if self.contexts:
            self.contexts.prepare(rows)

    def context_lengths(self, numbers: NDArray[np.int64], epoch: int | NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the most frames in the context of each of the split's rows `numbers`, without reading any tokens."""
        return self.contexts.most_frames(numbers, epoch) if self.contexts else np.zeros(len(numbers), np.int64)

    def prompt(self, rows: Rows, row: int) -> NDArray[np.int64]:
        """Return a row's prompt, uncut. It is empty if the row has none."""
        return self.prompt_for(rows.meta(row) if self.has_prompts else {})

    def prompt_for(self, meta: dict[str, Any]) -> NDArray[np.int64]:
        if self._prompt is not None:
            ids = collate.token_ids(self._prompt(meta))
        else:
            text = meta.get("text")
            ids = collate.token_ids(self._tokenizer(text) if text and self._tokenizer is not None else None)
        if self.vocabulary:
            self.vocabulary.check_prompt(ids, repr(meta.get("id") or meta.get("text")))
        return ids

    def keeps_whole(self, rows: Rows, row: int) -> bool:
        """Say whether a row is served with all its prompt and all its frames, or not at all."""
        return self._end_frame or self._flat is not None or is_speech(rows.meta(row), self.layout)

    def block_writer(self) -> BlockWriter:
        expect_one_rate(self.layout, "Packing")
        return self._flat or FrameWriter(self.layout, self._delays, self._text_pad, self._end_frame)

    def pack(self, rows: Rows, blocks: Sequence[Sequence[tuple[int, int]]], block_size: int) -> dict[str, Any]:
        """Read the examples at each (row, epoch) of each block, end to end."""
        writer, parts = self.block_writer(), iter(self._parts(rows, [pick for block in blocks for pick in block]))

        def fitted(row: int, whole: RowParts) -> RowParts:
            if writer.length(whole) <= block_size:
                return whole
            if not self.keeps_whole(rows, row):
                return writer.cut_song(whole, block_size)
            shorter = writer.cut_context(whole, block_size)
            needed = writer.length(shorter)
            if needed > block_size:
                raise ConfigError(
                    f"{_name(rows.meta(row))} does not fit a block of {block_size:,}, and is never served with part of "
                    f"its prompt or its sound. `block_size={needed}` holds it. A `BlockSampler` leaves such rows out."
                )
            return shorter

        writer.room(block_size)  # Refuses a size that no row could fit.
        return writer.write([[fitted(row, next(parts)) for row, _ in block] for block in blocks], block_size)

    def item(self, rows: Rows, row: int, epoch: int) -> dict[str, Any]:
        item = self.record(rows, row)
        if not (self._flat or self.has_prompts or self.contexts):
            return item
        (parts,) = self._parts(rows, [(row, epoch)])
        if self._flat:
            item |= {name: ids[0] for name, ids in self._flat.stack([parts]).items()}
        if self.has_prompts:
            ids, mask = self._texts(rows, [row], [parts.prompt])
            item["text"] = ids[mask]
        if self.contexts:
            item["context"] = parts.context
        return item

    def batch(self, rows: Rows, picks: Sequence[tuple[int, int]]) -> dict[str, Any]:
        if self._flat:
            return self._flat.stack(self._parts(rows, picks))
        numbers = [row for row, _ in picks]
        batch = self._each_stream(rows, numbers) if self._apart else self._side_by_side(rows, numbers)
        if self.has_prompts:
            batch["text"], batch["text_mask"] = self._texts(rows, numbers, self._prompts(rows, numbers))
        if self.contexts:
            length = self.contexts.frames if self._pad_to == "row" else None
            batch["context"], mask = collate.pad(self.contexts.tokens(rows, picks), self.padding[0], length=length)
            batch["context_lengths"], batch["context_mask"] = mask.sum(1), mask
        return batch

    @property
    def padded_frames(self) -> int | None:
        return len(self.padding) if self._pad_to == "row" else None

    def padding_to_longest(self) -> Reader:
        reader = copy.copy(self)
        reader._pad_to = "longest"
        return reader

    def record(self, rows: RowAccess, row: int) -> dict[str, Any]:
        return {each["name"]: rows.array(row, each["array"]) for each in self._apart} or {"tokens": rows.array(row)}

    def audio(self, rows: RowAccess, row: int, playback: Playback, seconds: float | None = None) -> Sound:
        return Decoder(self.layout, playback).row(rows, row, seconds)

    @property
    def why_silent(self) -> str | None:
        return None if self.layout.get("codec") else NO_CODEC

    @classmethod
    def join_layouts(cls, first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
        return join_layouts(first, second)

    def _prompts(self, rows: Rows, numbers: Sequence[int]) -> list[NDArray[np.int64]]:
        metas = rows.metas(numbers) if self.has_prompts else [{}] * len(numbers)
        return [self.prompt_for(meta) for meta in metas]  # `map` would take a user's `StopIteration` for the end.

    def _parts(self, rows: Rows, picks: Sequence[tuple[int, int]]) -> list[RowParts]:
        contexts = self.contexts.tokens(rows, picks) if self.contexts else repeat(self.padding[:0])
        numbers = [row for row, _ in picks]
        return list(map(RowParts, self._prompts(rows, numbers), contexts, map(rows.array, numbers)))

    def _side_by_side(self, rows: Rows, numbers: Sequence[int]) -> dict[str, Any]:
        found = rows.raw(numbers)
        lengths = np.fromiter(map(len, found), np.int64, len(found)) // self.padding[0].nbytes
        frames = (self.padded_frames or int(lengths.max())) + self._end_frame
        tokens = np.empty((len(numbers), frames, self.padding.shape[1]), self.padding.dtype)
        self._fill(tokens, found)
        mask = collate.length_mask(lengths, frames)
        batch = {"tokens": tokens, "lengths": lengths, "mask": mask}
        learned = collate.length_mask(lengths + 1, frames) if self._end_frame else mask
        if self._delays is not None:
            batch["delayed"], batch["loss_mask"] = collate.delay(tokens, self._delays, self.padding[0], learned)
        elif self._end_frame:
            batch["loss_mask"] = np.repeat(learned[..., None], tokens.shape[-1], -1)
        return batch

    def _each_stream(self, rows: Rows, numbers: Sequence[int]) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        for stream in self._apart:
            name, arrays = stream["name"], [rows.array(row, stream["array"]) for row in numbers]
            full = most_frames(self.layout["row_frames"], self.layout["rate_hz"], stream["rate_hz"])
            batch[name], mask = collate.pad(arrays, stream["size"], length=full if self._pad_to == "row" else None)
            batch[f"{name}_lengths"], batch[f"{name}_mask"] = mask.sum(1), mask
        return batch

    def _fill(self, tokens: NDArray[Any], found: Sequence[memoryview]) -> None:
        """Copy the bytes of rows into `tokens` and pad them, writing each byte once."""
        target, padding = tokens.data.cast("B"), self.padding.data.cast("B")
        start, size = 0, tokens.strides[0]
        for row in found:
            middle, stop = start + len(row), start + size
            target[start:middle] = row
            target[middle:stop] = padding[: stop - middle]
            start = stop

    def _texts(
        self, rows: Rows, numbers: Sequence[int], prompts: Sequence[NDArray[np.int64]]
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        limit = self._text_length
        for length, row in sorted(zip(map(len, prompts), numbers, strict=True), reverse=True):
            if limit is not None and length > limit and self.keeps_whole(rows, row):
                raise ConfigError(
                    f"{_name(rows.meta(row))} has a prompt of over {limit:,} ids, and is never served with part of it. "
                    f"`text_length={length}` holds it, and `text_length=None` holds any."
                )
        return collate.pad(prompts, self._text_pad, length=limit)


def _name(meta: dict[str, Any]) -> str:
    return f"The row of {meta['id']!r} at {meta['start_s']:g} to {meta['end_s']:g} s"


def _default_delays(layout: dict[str, Any]) -> list[int]:
    undelayed = layout["streams"][0]["codebooks"]
    return [0] * undelayed + [50 + 5 * number for number in range(len(layout["pad_tokens"]) - undelayed)]

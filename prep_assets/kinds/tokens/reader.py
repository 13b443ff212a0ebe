"""Token rows as trainers take them: singly, in a padded batch, in packed blocks or as sound; and which may mix."""

import copy
import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, repeat
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from prep_assets.codecs.lookup import Playback
from prep_assets.errors import ConfigError
from prep_assets.kinds import collate
from prep_assets.kinds.base import Reader, RowAccess, Rows
from prep_assets.kinds.reading import LayoutConflictError, SilentError, Sound, expect_equal
from prep_assets.kinds.tokens.blocks import BlockWriter, RowParts
from prep_assets.kinds.tokens.context import Contexts, Relation
from prep_assets.kinds.tokens.frames import most_frames

_NAME_THE_CODEC = (
    "If one codec made both, name it in each `tokens` bundle, as `codec: {model: ...}`. "
    "If not, give each a dataset of its own."
)


def expect_one_rate(layout: dict[str, Any], needed_by: str) -> None:
    if rates := [f"{each['name']} has {each['rate_hz']:g} Hz" for each in layout["streams"] if "rate_hz" in each]:
        raise ConfigError(
            f"{needed_by} needs streams of one rate, and {', '.join(rates)}. "
            "Leave it out: `open_dataset` gives each stream as an array of its own."
        )


class TokensReader(Reader):
    """Reads token rows. Its keywords are the read options of `tokens` and `audio`, which `open_dataset` passes on.

    Args:
        pad_to: Whether a batch is padded to the layout's `row_frames`, or to its longest row, as `audio` is by default.
        delays: Frames to delay each codebook by. True is the layout's, or else 0 for the first stream, then 50, 55...
        tokenizer: Gives the ids for a row's text. It is the short form of `prompt`.
        prompt: Gives the ids for a row's metadata.
        text_length: The length to which a batch's prompts are padded or cut. None pads to the longest.
        text_pad: The id that pads prompts.
        context: Adds a stretch of a related row. To do so for one task only, pass a dict: `{"cover": "parent"}`.
        context_frames: The most frames that a context takes. By default `row_frames`.
        seed: Decides, with the epoch, which context is drawn.
    """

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

    def prepare(self, rows: Rows) -> None:
        if self.contexts:
            self.contexts.prepare(rows)

    def context_lengths(self, numbers: NDArray[np.int64], epoch: int | NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the most frames in the context of each of the split's rows `numbers`, without reading any tokens."""
        return self.contexts.most_frames(numbers, epoch) if self.contexts else np.zeros(len(numbers), np.int64)

    def prompt(self, rows: Rows, row: int) -> NDArray[np.int64]:
        """Return a row's prompt, uncut. It is empty if the row has none."""
        if self._prompt is not None:
            return collate.token_ids(self._prompt(rows.meta(row)))
        if self._tokenizer is None:
            return collate.token_ids(None)
        text = rows.meta(row).get("text")
        return collate.token_ids(self._tokenizer(text) if text else None)

    def block_writer(self) -> BlockWriter:
        expect_one_rate(self.layout, "Packing")
        return BlockWriter(self.layout, self._delays, self._text_pad)

    def pack(self, rows: Rows, blocks: Sequence[Sequence[tuple[int, int]]], block_size: int) -> dict[str, Any]:
        """Read the examples at each (row, epoch) of each block, end to end."""
        writer, picks = self.block_writer(), [pick for block in blocks for pick in block]
        contexts = iter(self.contexts.tokens(rows, picks)) if self.contexts else repeat(self.padding[:0])
        parts = [
            [RowParts(self.prompt(rows, row), next(contexts), rows.array(row)) for row, _ in block] for block in blocks
        ]
        return writer.write(parts, block_size)

    def item(self, rows: Rows, row: int, epoch: int) -> dict[str, Any]:
        item = self.record(rows, row)
        if self.has_prompts:
            ids, mask = self._texts(rows, [row])
            item["text"] = ids[mask]
        if self.contexts:
            item["context"] = self.contexts.tokens(rows, [(row, epoch)])[0]
        return item

    def batch(self, rows: Rows, picks: Sequence[tuple[int, int]]) -> dict[str, Any]:
        numbers = [row for row, _ in picks]
        batch = self._each_stream(rows, numbers) if self._apart else self._side_by_side(rows, numbers)
        if self.has_prompts:
            batch["text"], batch["text_mask"] = self._texts(rows, numbers)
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

    def audio(self, rows: Rows, row: int, playback: Playback, seconds: float | None = None) -> Sound:
        """Decode a row as it is stored, which is without padding, with the codec that the layout names."""
        layout, identity = self.layout, self.layout.get("codec")
        if not identity:
            raise SilentError(
                "This release does not name its codec, so its rows cannot be decoded. "
                "Add `codec: {model: ...}` to its bundles and build again, which rebuilds no part."
            )
        columns, sizes, rates, first = [], [], set(), 0
        for stream in layout["streams"]:
            if stream["name"] in identity.get("streams", [stream["name"]]):
                own = slice(None) if "array" in stream else slice(first, first + stream["codebooks"])
                columns.append(rows.array(row, stream.get("array"))[:, own])
                sizes += [stream["size"]] * stream["codebooks"]
                rates.add(stream.get("rate_hz", layout["rate_hz"]))
            first += stream["codebooks"]
        codec = playback.codec(identity)
        spec, channels = codec.spec, identity.get("channels", 1)
        is_one_rate = all(math.isclose(rate, spec.rate_hz, rel_tol=0.01) for rate in rates)
        if not is_one_rate or sizes != spec.sizes * channels:
            raise ConfigError(
                f"{spec.model} has {_shape({spec.rate_hz}, spec.sizes)}, and the release has {_shape(rates, sizes)}. "
                "Correct the bundle's `codec` or `layout`, or name the codec's own streams in `codec.streams`."
            )
        frames = min(map(len, columns))
        if seconds is not None:
            frames = min(frames, math.ceil(seconds * spec.rate_hz))
        tokens = np.hstack([each[:frames] for each in columns])
        sides = [codec.decode(side) for side in np.hsplit(tokens, channels)]
        return Sound(np.stack(sides, axis=1) if channels > 1 else sides[0], spec.sample_rate)

    @classmethod
    def join_layouts(cls, first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
        """Return the layout of two bundles together. One may know more of their codec than the other does."""
        ours, theirs = first.get("codec"), second.get("codec")
        if not (ours or theirs):
            expect_equal(first, second)
            return first
        if not (ours and theirs):
            models = [each["model"] if each else "none" for each in (ours, theirs)]
            raise LayoutConflictError("codec", models[0], models[1], _NAME_THE_CODEC)
        if ours.get("channels") != theirs.get("channels"):
            raise LayoutConflictError("`codec.channels`", ours.get("channels", 1), theirs.get("channels", 1))
        if not _is_one_codec(ours, theirs):
            raise LayoutConflictError("codec", _named(ours, theirs), _named(theirs, ours))
        lesser, fuller = sorted((first, second), key=lambda layout: ("delays" in layout, len(layout["streams"])))
        codec = ours | theirs
        if "revision" in ours and "revision" in theirs:
            codec["revision"] = max(ours["revision"], theirs["revision"], key=len)
        settled: dict[str, Any] = {"codec": codec}
        if "streams" not in codec and _divides_further(fuller["streams"], lesser["streams"]):
            settled["streams"] = fuller["streams"]
        joined = lesser | fuller | settled
        expect_equal(joined | first | settled, joined | second | settled)
        return joined

    def _side_by_side(self, rows: Rows, numbers: Sequence[int]) -> dict[str, Any]:
        frames = len(self.padding) if self._pad_to == "row" else max(len(rows.array(row)) for row in numbers)
        tokens = np.empty((len(numbers), frames, self.padding.shape[1]), self.padding.dtype)
        lengths = self._fill(tokens, rows, numbers)
        mask = collate.length_mask(lengths, frames)
        batch = {"tokens": tokens, "lengths": lengths, "mask": mask}
        if self._delays is not None:
            batch["delayed"], batch["loss_mask"] = collate.delay(tokens, self._delays, self.padding[0], mask)
        return batch

    def _each_stream(self, rows: Rows, numbers: Sequence[int]) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        for stream in self._apart:
            name, arrays = stream["name"], [rows.array(row, stream["array"]) for row in numbers]
            full = most_frames(self.layout["row_frames"], self.layout["rate_hz"], stream["rate_hz"])
            batch[name], mask = collate.pad(arrays, stream["size"], length=full if self._pad_to == "row" else None)
            batch[f"{name}_lengths"], batch[f"{name}_mask"] = mask.sum(1), mask
        return batch

    def _fill(self, tokens: NDArray[Any], rows: Rows, numbers: Sequence[int]) -> NDArray[np.int64]:
        """Copy rows into the start of `tokens`, writing each byte once, and return their lengths."""
        target, padding, found = tokens.data.cast("B"), self.padding.data.cast("B"), rows.raw(numbers)
        start, size = 0, tokens.strides[0]
        for row in found:
            middle, stop = start + len(row), start + size
            target[start:middle] = row
            target[middle:stop] = padding[: stop - middle]
            start = stop
        return np.fromiter(map(len, found), np.int64, len(found)) // tokens.strides[1]

    def _texts(self, rows: Rows, numbers: Sequence[int]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        return collate.pad([self.prompt(rows, number) for number in numbers], self._text_pad, length=self._text_length)


def _default_delays(layout: dict[str, Any]) -> list[int]:
    undelayed = layout["streams"][0]["codebooks"]
    return [0] * undelayed + [50 + 5 * number for number in range(len(layout["pad_tokens"]) - undelayed)]


def _shape(rates: set[float], sizes: list[int]) -> str:
    vocabularies = " and ".join(map(str, dict.fromkeys(sizes)))
    return f"codebooks of {vocabularies} at {' and '.join(f'{rate:g}' for rate in sorted(rates))} Hz"


def _is_one_codec(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Say whether all that both identities state agrees. A revision may be abbreviated, to seven characters."""
    shorter, longer = sorted((each.get("revision", "") for each in (ours, theirs)), key=len)
    is_one_revision = shorter in ("", longer) or (len(shorter) >= 7 and longer.startswith(shorter))
    shared = (ours.keys() & theirs.keys() | {"streams"}) - {"revision"}
    return is_one_revision and all(ours.get(key) == theirs.get(key) for key in shared)


def _divides_further(finer: list[dict[str, Any]], coarser: list[dict[str, Any]]) -> bool:
    """Say whether streams of one rate differ only in name, or in that `coarser` keeps some of `finer` in one array."""
    many, few = (set(accumulate(stream["codebooks"] for stream in each)) for each in (finer, coarser))
    return few <= many and not any("array" in stream for stream in (*finer, *coarser))


def _named(codec: dict[str, Any], other: dict[str, Any]) -> str:
    """Name a codec, with whatever tells it from another of the same model."""
    stated = [key for key in codec if key in other or key == "streams"] if other["model"] == codec["model"] else []
    return " with ".join([codec["model"], *(f"{key} {codec[key]}" for key in stated if other.get(key) != codec[key])])

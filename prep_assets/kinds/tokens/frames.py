"""Checks a track's arrays, one for each stream: which way round they lie, and that they come to one length."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, pairwise
from statistics import mode
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.kinds.token_arrays import (
    MOST_CODEBOOKS,
    Shape,
    drop_batch_axes,
    first_out_of_range,
    frame_axis,
    unsigned,
)
from prep_assets.kinds.tokens.options import Layout, Stream
from prep_assets.kinds.uidwise import Drop

LENGTH_TOLERANCE_S = 0.1

Arrays = dict[str, NDArray[Any]]
"""A track's (frames, codebooks), by their names in a shard. Streams of one rate lie side by side in `tokens`."""


class Joiner:
    """Joins the streams of one track after another. What it returns is overwritten by the next."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._rates, self._streams = layout, layout.rates, layout.streams
        self._has_one_rate = layout.has_one_rate
        self._slack_s = LENGTH_TOLERANCE_S if self._has_one_rate else max(LENGTH_TOLERANCE_S, 1 / min(self._rates))
        self._sizes = [stream.size for stream in layout.streams]
        edges = [0, *accumulate(stream.codebooks for stream in layout.streams)]
        self._columns = [slice(first, stop) for first, stop in pairwise(edges)]
        self._joined = np.empty((0, edges[-1]), layout.dtype)

    def join(self, streams: Sequence[NDArray[Any]]) -> Arrays | Drop:
        """Cut the streams to the shortest and check their tokens, or give the reason to drop the track."""
        lengths = list(map(len, streams))
        if min(lengths) < max(lengths) or not self._has_one_rate:
            if drop := self._mismatch(lengths):
                return drop
            streams = self._to_shortest(streams)
        for number, tokens in enumerate(streams):
            if index := first_out_of_range(tokens, self._sizes[number]):
                return _bad_value(self._streams[number], tokens, index)
        if not self._has_one_rate:
            named = zip(self._layout.arrays, streams, strict=True)
            return {name: tokens.astype(self._layout.dtype, "C") for name, tokens in named}
        frames = len(streams[0])
        if frames > len(self._joined):
            self._joined = np.empty((frames, self._joined.shape[1]), self._joined.dtype)
        for tokens, columns in zip(streams, self._columns, strict=True):
            _copy_frames(self._joined[:frames, columns], tokens.view(unsigned(tokens.dtype)))
        return {"tokens": self._joined[:frames]}

    def _mismatch(self, lengths: list[int]) -> Drop | None:
        seconds = [length / rate for length, rate in zip(lengths, self._rates, strict=True)]
        if max(seconds) - min(seconds) <= self._slack_s + 1e-9:
            return None
        counts = ", ".join(f"{stream.name} has {n}" for stream, n in zip(self._streams, lengths, strict=True))
        hint = "; if their rates differ, give each stream its `rate_hz`" if max(seconds) > 1.1 * min(seconds) else ""
        return Drop("length_mismatch", f"the streams' frames differ by more than {self._slack_s:g} s: {counts}{hint}")

    def _to_shortest(self, streams: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        if self._has_one_rate:
            frames = min(map(len, streams))
            return [tokens[:frames] for tokens in streams]
        own, pairs = self._layout.rate_hz, list(zip(streams, self._rates, strict=True))
        frames = min(math.floor(len(tokens) * _ratio(own, rate)) for tokens, rate in pairs)
        return [tokens[: frame_at(frames, own, rate)] for tokens, rate in pairs]


def _copy_frames(target: NDArray[Any], source: NDArray[Any]) -> None:
    """If nothing needs converting, copy each frame as one value. NumPy is slow to loop over a few codebooks."""
    if source.dtype == target.dtype and source.strides[1] == source.itemsize:
        frame = np.dtype((np.void, source.shape[1] * source.itemsize))
        target, source = target.view(frame), source.view(frame)
    target[...] = source


def _bad_value(stream: Stream, tokens: NDArray[Any], index: tuple[int, ...]) -> Drop:
    where = f"{stream.name} has {tokens[index]} at frame {index[0]}, codebook {index[1]}"
    return Drop("bad_value", f"{where}; its `size` setting allows whole numbers from 0 to {stream.size - 1}")


def frame_at(frame: int, rate_hz: float, other_hz: float) -> int:
    """Return the frame nearest in time at another rate. Halves go up, so that equal spans differ by a frame at most."""
    return math.floor(frame * _ratio(other_hz, rate_hz) + Fraction(1, 2))


def most_frames(frames: int, rate_hz: float, other_hz: float) -> int:
    """Return the most that `frame_at` can make of a span."""
    return math.ceil(frames * _ratio(other_hz, rate_hz))


def _ratio(rate_hz: float, other_hz: float) -> Fraction:
    return Fraction(str(rate_hz)) / Fraction(str(other_hz))


@dataclass(frozen=True)
class Orientation:
    """Which way round the arrays of one stream lie in a part."""

    stream: Stream
    time_axis: int
    """The layout's, unless the arrays have one codebook, which shows the axis beyond doubt."""
    width: int | None = None
    """How many codebooks most of the arrays have, whichever axis holds them."""
    is_transposed: bool = False
    """Whether the arrays contradict the layout's `time_axis`. They are then dropped, with that hint."""

    @classmethod
    def of(cls, shapes: Iterable[Shape], stream: Stream, layout: Layout) -> "Orientation":
        flat = [shape for shape in map(drop_batch_axes, shapes) if len(shape) == 2]
        if not flat:
            return cls(stream, layout.time_axis)
        usual = [mode(lengths) for lengths in zip(*flat, strict=True)]
        axis = frame_axis(flat)
        if axis is None:
            axis = _by_size(usual, stream, layout)
        if usual[1 - axis] == 1:
            return cls(stream, axis, 1)
        return cls(stream, layout.time_axis, usual[1 - axis], axis != layout.time_axis)

    @cached_property
    def _usual(self) -> Shape | None:
        """The shape of a frame, if arrays that have it can be taken as they are."""
        if self.time_axis or self.is_transposed or not self.width or self.width < self.stream.codebooks:
            return None
        return (self.width,)

    def frames(self, array: NDArray[Any]) -> NDArray[Any] | Drop:
        """View an array as (frames, the stream's codebooks)."""
        if array.shape[1:] == self._usual and array.dtype.kind in "iuf":
            return array if self.width == self.stream.codebooks else array[:, : self.stream.codebooks]
        name, codebooks = self.stream.name, self.stream.codebooks
        if array.dtype.kind not in "iuf":
            return Drop("bad_type", f"{name} holds {array.dtype}, not integers")
        tokens = array.reshape(drop_batch_axes(array.shape)) if array.ndim > 2 else array
        if tokens.ndim not in (1, 2):
            return Drop("bad_shape", f"{name} has shape {array.shape}; expected (frames, {codebooks})")
        if tokens.ndim == 1:
            tokens = tokens[:, None]
        elif self.time_axis:
            tokens = tokens.T
        frames, width = tokens.shape
        if self.is_transposed and array.ndim > 1:
            cause = f"and the part's arrays look transposed; set layout.time_axis: {1 - self.time_axis}"
            return Drop("bad_shape", f"{name} has shape {array.shape}, {cause}")
        if width != self.width and array.ndim > 1 and (frames == self.width or width > max(MOST_CODEBOOKS, frames)):
            return Drop("bad_shape", f"{name} has shape {array.shape}, the other way round from the part's others")
        if width < codebooks:
            wanted = (codebooks, frames) if self.time_axis else (frames, codebooks)
            return Drop("bad_shape", f"{name} has shape {array.shape}; its `codebooks` setting needs {wanted}")
        return tokens[:, :codebooks]


def _by_size(shape: list[int], stream: Stream, layout: Layout) -> int:
    """Choose the time axis of arrays that are all alike: the longer, unless the settings rule that out."""
    frames, width = shape[layout.time_axis], shape[1 - layout.time_axis]
    could_be_codebooks = width <= MOST_CODEBOOKS and frames != stream.codebooks
    if width <= frames or width == stream.codebooks or (could_be_codebooks and "time_axis" in layout.model_fields_set):
        return layout.time_axis
    return 1 - layout.time_axis

"""Runs a network's layers over a signal of any length in flat memory, with the result that they give for the whole.

A stream is a series of tensors of shape (time, batch, channels). Each step takes it in chunks of a size of its own, so
the result never depends on how the signal arrived. Convolutions are given all the context that they reach, and layers
with a memory carry it from chunk to chunk.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from prep_assets.audio.chunking import Window, windows

_CHUNK_VALUES = 1 << 19
"""A chunk of convolutions holds about this many values in its widest layer, to stay within the processor's cache."""
_LEAST_STEPS = 256
"""With fewer steps in a chunk, reading a layer's weights takes longer than using them."""
_GPU_FACTOR = 8


class LayerStream(NamedTuple):
    chunks: Iterable[Tensor]
    ends: Sequence[int] = ()
    """The length of each signal of a batch. What follows it is padding."""


Step = Callable[[LayerStream], LayerStream]


def run(steps: Iterable[Step], stream: LayerStream) -> Iterable[Tensor]:
    for step in steps:
        stream = step(stream)
    return stream.chunks


class Convolutions:
    """Layers on (batch, channels, time), each of whose outputs depends on a bounded stretch of the input."""

    def __init__(self, layers: Iterable[nn.Module], is_causal: bool = False) -> None:
        self._layers = nn.Sequential(*layers)
        # Lengths count steps of the input: `jump` between two of a layer's values, and `reach` behind an output.
        jump, reach, width = Fraction(1), Fraction(0), Fraction(1)
        for layer in self._layers.modules():
            if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
                taps, stride = (layer.kernel_size[0] - 1) * layer.dilation[0], layer.stride[0]
                reach += taps * jump / (stride if layer.transposed else 1)
                jump = jump / stride if layer.transposed else jump * stride
                width = max(width, layer.out_channels / jump)
        unit, self._jump = math.ceil(jump), jump
        self._before = math.ceil(reach / unit) * unit
        self._after = 0 if is_causal else self._before
        self._size = max(_CHUNK_VALUES // (width * unit), _LEAST_STEPS) * unit
        if not all(weight.is_cpu for weight in self._layers.parameters()):
            self._size *= _GPU_FACTOR

    def __call__(self, stream: LayerStream) -> LayerStream:
        return LayerStream(self._chunks(stream), [end // self._jump for end in stream.ends])

    def _chunks(self, stream: LayerStream) -> Iterator[Tensor]:
        done = 0
        for values, start, stop in windows(stream.chunks, self._size, self._before, self._after, torch.cat):
            result = self._apply(values)
            for item, end in enumerate(stream.ends if self._after else ()):
                # A signal that ends here has seen the batch's padding, and not the layers' own. Do its end again.
                end += start - done  # Now counted from the start of `values`.
                if start < end < len(values):
                    first, kept = max(end - self._after - self._before, 0), max(end - self._after, 0)
                    alone = self._apply(values[first:end, item : item + 1])
                    result[kept // self._jump : end // self._jump, item] = alone[(kept - first) // self._jump :, 0]
            yield result[start // self._jump : stop // self._jump]
            done += stop - start

    def _apply(self, values: Tensor) -> Tensor:
        result: Tensor = self._layers(values.permute(1, 2, 0))
        return result.permute(2, 0, 1)


def stateful(function: Callable[[Tensor, Any], tuple[Tensor, Any]]) -> Step:
    """Return a step that calls `function` with each chunk, and with the state that it last returned, or None."""

    def chunks(given: Iterator[Window]) -> Iterator[Tensor]:
        state = None
        for window in given:
            result, state = function(window.values, state)
            yield result

    return lambda stream: LayerStream(chunks(windows(stream.chunks, _LEAST_STEPS, join=torch.cat)), stream.ends)


def framewise(function: Callable[[Tensor], Tensor]) -> Step:
    """Return a step for a function on (batch, channels, time) that takes each frame by itself."""
    return stateful(lambda chunk, _: (function(chunk.permute(1, 2, 0)).permute(2, 0, 1), None))

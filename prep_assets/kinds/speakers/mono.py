"""Mixes a file down to one channel, which is kept in 16 bits if they hold it exactly. No I/O."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_HALF, _STEP = np.float32(0.5), np.float32(2**-15)
_BLOCK_SAMPLES = 1 << 16


class Mono(NamedTuple):
    samples: NDArray[Any]
    """int16 if 16 bits hold them all exactly, and otherwise float32."""
    length: int
    is_finite: bool
    """If not, `samples` stops short."""


def mix_down(blocks: Iterable[NDArray[np.float32]]) -> Mono:
    """Average the first two channels of blocks of (frames, channels)."""
    held, length, is_finite, is_pcm = bytearray(), 0, True, True
    for block in (piece for each in blocks for piece in _pieces(each)):
        length += len(block)
        is_finite = is_finite and bool(np.isfinite(block[:, :2]).all())
        if not is_finite:
            continue
        mono = block[:, 0] if block.shape[1] == 1 else block[:, 0] * _HALF + block[:, 1] * _HALF
        if is_pcm:
            pcm = _to_pcm(mono)
            if (pcm * _STEP).tobytes() == mono.tobytes():
                held += pcm.data
                continue
            held, is_pcm = bytearray((np.frombuffer(held, np.int16) * _STEP).data), False
        held += mono.tobytes()
    samples: NDArray[Any] = np.frombuffer(held, np.int16 if is_pcm else np.float32)
    # A negative zero keeps its sign among floats, and yet is no reason to store floats.
    if not is_pcm and all(np.array_equal(_to_pcm(piece) * _STEP, piece) for piece in _pieces(samples)):
        samples = np.concatenate([_to_pcm(piece) for piece in _pieces(samples)])
    return Mono(samples, length, is_finite)


def peak_of(samples: NDArray[Any]) -> float:
    """Return the largest magnitude, on a scale where 1 is full."""
    peak = max(abs(float(samples.min())), abs(float(samples.max())))
    return peak / 2**15 if samples.dtype == np.int16 else peak


def _pieces(samples: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (samples[first : first + _BLOCK_SAMPLES] for first in range(0, len(samples), _BLOCK_SAMPLES))


def _to_pcm(samples: NDArray[np.float32]) -> NDArray[np.int16]:
    codes: NDArray[np.int16] = (samples.clip(-1, 1 - 2**-15) * 2**15).astype(np.int16)
    return codes

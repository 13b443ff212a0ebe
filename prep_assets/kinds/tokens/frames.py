"""Checks a track's arrays, one for each stream, and lays them side by side as frames."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.kinds.tokens.options import Layout, Stream
from prep_assets.kinds.uidwise import Drop

LENGTH_TOLERANCE_S = 0.1


def join_streams(arrays: Sequence[NDArray[Any]], layout: Layout) -> NDArray[Any] | Drop:
    """An array of (frames, codebooks), cut to the shortest stream, or why there can be none."""
    columns = []
    for array, stream in zip(arrays, layout.streams, strict=True):
        found = _codebooks(array, stream, layout)
        if isinstance(found, Drop):
            return found
        columns.append(found)
    lengths = [len(each) for each in columns]
    frames = min(lengths)
    if max(lengths) - frames > layout.rate_hz * LENGTH_TOLERANCE_S + 1e-9:
        told = ", ".join(f"{stream.name} has {n}" for stream, n in zip(layout.streams, lengths, strict=True))
        return Drop("length_mismatch", f"the streams' frames differ by more than {LENGTH_TOLERANCE_S} s: {told}")
    joined, first = np.empty((frames, sum(each.shape[1] for each in columns)), layout.dtype), 0
    for tokens, stream in zip(columns, layout.streams, strict=True):
        if bad := _bad_token(tokens[:frames], stream):
            return bad
        _copy(tokens[:frames], joined[:, first : first + stream.codebooks])
        first += stream.codebooks
    return joined


def _codebooks(array: NDArray[Any], stream: Stream, layout: Layout) -> NDArray[Any] | Drop:
    if array.dtype.kind not in "iuf":
        return Drop("bad_type", f"{stream.name} holds {array.dtype}, not integers")
    if array.ndim not in (1, 2):
        return Drop("bad_shape", f"{stream.name} has shape {array.shape}; expected (frames, {stream.codebooks})")
    tokens = array[:, None] if array.ndim == 1 else array.T if layout.time_axis else array
    frames, width = tokens.shape
    if 0 < frames < layout.rate_hz and width > max(frames, stream.codebooks):
        remedy = f"set layout.time_axis: {1 - layout.time_axis}"
        return Drop("bad_shape", f"{stream.name} has shape {array.shape}, which looks transposed; {remedy}")
    if width < stream.codebooks:
        wanted = (stream.codebooks, frames) if layout.time_axis else (frames, stream.codebooks)
        return Drop("bad_shape", f"{stream.name} has shape {array.shape}; its `codebooks` setting needs {wanted}")
    return tokens[:, : stream.codebooks]


def _bad_token(tokens: NDArray[Any], stream: Stream) -> Drop | None:
    if not tokens.size:
        return None
    if tokens.dtype.kind == "i" and stream.size <= 1 << (8 * tokens.itemsize - 1):
        # Seen as unsigned, a negative token is a very large one, so one pass checks both ends.
        if int(tokens.view(_unsigned(tokens.dtype)).max()) < stream.size:
            return None
    elif tokens.dtype.kind == "u" and int(tokens.max()) < stream.size:
        return None
    exact = tokens.astype(np.float64)
    wrong = np.argwhere(~((exact >= 0) & (exact < stream.size) & (exact == np.floor(exact))))
    if not len(wrong):
        return None
    frame, codebook = wrong[0]
    where = f"{stream.name} has {tokens[frame, codebook]} at frame {frame}, codebook {codebook}"
    return Drop("bad_value", f"{where}; its `size` setting allows whole numbers from 0 to {stream.size - 1}")


@cache
def _unsigned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(dtype.str.replace("i", "u"))


def _copy(source: NDArray[Any], target: NDArray[Any]) -> None:
    """NumPy copies a narrow 2-D array row by row. Taking a frame's codebooks as one record is far faster."""
    if source.shape[1] == 1 or not source.size:
        target[:, 0] = source[:, 0]
        return
    if _unsigned(source.dtype) != target.dtype or source.strides[1] != source.itemsize:
        source = source.astype(target.dtype, order="C")
    record = f"V{source.shape[1] * source.itemsize}"
    target.view(record)[:, 0] = source.view(record)[:, 0]

"""Checks an array of tokens: which of its axes are time and codebooks, and that it is within its vocabulary."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from statistics import mode
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.errors import ConfigError

Shape = tuple[int, ...]

MOST_CODEBOOKS = 128
"""More than any codec has, so a longer axis is time."""
_BLOCK_TOKENS = 1 << 14


def drop_batch_axes(shape: Shape, dimensions: int = 2) -> Shape:
    """Remove the leading axes of length 1 that encoders often leave, down to `dimensions` axes."""
    while len(shape) > dimensions and shape[0] == 1:
        shape = shape[1:]
    return shape


def frame_axis(shapes: Iterable[Shape]) -> int | None:
    """Return which axis of a part's 2-D arrays is time, or None if their shapes do not tell.

    All of a codec's arrays have as many codebooks, so time is the axis that varies. A few odd arrays change nothing:
    the other axis must be the same in more than half of them, and in more of them than time is.
    """
    flat = [shape for shape in map(drop_batch_axes, shapes) if len(shape) == 2]
    if len(flat) < 2:
        return None
    commonest = [max(Counter(lengths).values()) for lengths in zip(*flat, strict=True)]
    if commonest[0] == commonest[1] or 2 * max(commonest) <= len(flat):
        return None
    steady = commonest.index(max(commonest))
    return steady if mode(shape[steady] for shape in flat) > MOST_CODEBOOKS else 1 - steady


def first_out_of_range(tokens: NDArray[Any], size: int) -> tuple[int, ...] | None:
    """Return the index of the first token that is not a whole number from 0 to `size` - 1, if there is one."""
    if tokens.dtype.kind in "iu":
        # Seen as unsigned, a negative token is above all that its type can hold, so one pass checks both ends.
        view, most = _unsigned_range(tokens.dtype)
        if np.maximum.reduce(tokens.view(view), None, initial=0) < (size if size < most else most):
            return None
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    blocks: Any = np.nditer(tokens, flags, op_dtypes=["f8"], order="C", casting="unsafe", buffersize=_BLOCK_TOKENS)
    first = 0
    for exact in blocks:
        is_valid = (exact >= 0) & (exact < size) & (exact == np.floor(exact))
        if not is_valid.all():
            return tuple(map(int, np.unravel_index(first + is_valid.argmin(), tokens.shape)))
        first += len(exact)
    return None


def whole_numbers(values: Any, what: str) -> NDArray[np.int64]:
    """Convert a user's list, array or tensor, on any device, to int64. `what` names it in the error."""
    array = np.asarray(values.cpu() if hasattr(values, "cpu") else values)
    if array.size and array.dtype.kind not in "iu":
        raise ConfigError(f"{what} are whole numbers, and these are {array.dtype}.")
    return array.astype(np.int64, copy=False)


def checked_frames(tokens: Any, sizes: Sequence[int]) -> NDArray[np.int64]:
    """Return a user's tokens as (frames, codebooks), if each is within its codebook's size."""
    frames = whole_numbers(tokens, "Tokens")
    if frames.shape[1:] != (len(sizes),):
        raise ConfigError(
            f"Tokens have the shape (frames, {len(sizes)}), not {frames.shape}. `unflatten` makes them of flat ids."
        )
    outside = np.argwhere((frames < 0) | (frames >= sizes))
    if len(outside):
        frame, codebook = outside[0]
        raise ConfigError(
            f"Frame {frame:,} has {frames[frame, codebook]} in codebook {codebook}, whose tokens are from 0 to "
            f"{sizes[codebook] - 1}. Undo any delays, and leave out the end frame and any padding."
        )
    return frames


@cache
def unsigned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(dtype.str.replace("i", "u"))


@cache
def _unsigned_range(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], int]:
    return unsigned(dtype), int(np.iinfo(dtype).max) + 1

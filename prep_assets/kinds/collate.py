"""Padding, the codebook delay pattern and tokenized text. A mask is true where there is data."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, DTypeLike, NDArray

from prep_assets.errors import ConfigError

Tokenizer = Callable[[str], Any]
"""Gives a text's ids: as a sequence, under the key `input_ids`, or as the attribute `ids`."""
Prompt = Callable[[dict[str, Any]], Any]
"""Gives the ids for a row's metadata, in any form that a `Tokenizer` may. None is no prompt."""


def pad(
    arrays: Sequence[NDArray[Any]], value: ArrayLike = 0, *, length: int | None = None, dtype: DTypeLike | None = None
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Stack arrays, each padded on the right. Return them with a mask that is true at data.

    Args:
        arrays: They may differ in their first dimension alone.
        value: What fills the padding: a number, or one for each codebook.
        length: The length to pad or cut to. By default the longest array's.
        dtype: By default the first array's.
    """
    if not len(arrays):
        raise ConfigError("A batch needs at least one row.")
    length = max(map(len, arrays)) if length is None else length
    padded = np.empty((len(arrays), length, *arrays[0].shape[1:]), arrays[0].dtype if dtype is None else dtype)
    for slot, array in zip(padded, arrays, strict=True):
        slot[: len(array)] = array[:length]
        slot[len(array) :] = value
    return padded, length_mask([len(array) for array in arrays], length)


def length_mask(lengths: ArrayLike, width: int) -> NDArray[np.bool_]:
    return _masks(width)[np.minimum(lengths, width)]


@lru_cache(64)
def _masks(width: int) -> NDArray[np.bool_]:
    """Return the mask of every length, as views of one row of ones and zeros."""
    return sliding_window_view(np.arange(2 * width) < width, width)[::-1]


def delay(
    tokens: NDArray[Any], delays: Sequence[int], value: ArrayLike, mask: NDArray[np.bool_] | None = None
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Move each codebook later by its delay. Return the result, which is longer by the largest delay, and a loss mask.

    Args:
        tokens: Of (..., frames, codebooks).
        delays: Frames for each codebook.
        value: What fills the gaps: a number, or one for each codebook.
        mask: Of (..., frames), and true at data. The loss mask is true where those tokens now lie. By default all are.
    """
    check_delays(delays, tokens.shape[-1])
    frames = tokens.shape[-2]
    delayed = np.empty((*tokens.shape[:-2], frames + max(delays), len(delays)), tokens.dtype)
    delayed[...] = value
    loss_mask = np.zeros(delayed.shape, bool)
    for codebook, shift in enumerate(delays):
        delayed[..., shift : shift + frames, codebook] = tokens[..., codebook]
        loss_mask[..., shift : shift + frames, codebook] = True if mask is None else mask
    return delayed, loss_mask


def undelay(delayed: NDArray[Any], delays: Sequence[int]) -> NDArray[Any]:
    """Reverse `delay` exactly.

    Args:
        delayed: Of (..., frames + the largest delay, codebooks).
        delays: The same that `delay` was given.
    """
    check_delays(delays, delayed.shape[-1])
    frames = delayed.shape[-2] - max(delays)
    if frames < 0:
        raise ConfigError(f"{delayed.shape[-2]} frames cannot have been delayed by {max(delays)}.")
    return np.stack([delayed[..., shift : shift + frames, codebook] for codebook, shift in enumerate(delays)], -1)


def check_delays(delays: Sequence[int], codebooks: int) -> None:
    if len(delays) != codebooks or min(delays) < 0:
        raise ConfigError(f"`delays` needs {codebooks} numbers from 0 up, one for each codebook, not {list(delays)}.")


def token_ids(encoded: Any) -> NDArray[np.int64]:
    """Return the ids in what a `Tokenizer` or a `Prompt` gave."""
    ids = encoded["input_ids"] if isinstance(encoded, Mapping) else getattr(encoded, "ids", encoded)
    if isinstance(ids, str | bytes):
        raise ConfigError(f"A `prompt` or `tokenizer` must give token ids, not text such as {ids[:30]!r}. Tokenize it.")
    return np.asarray(() if ids is None else ids, np.int64).reshape(-1)

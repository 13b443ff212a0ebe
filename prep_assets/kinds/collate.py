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
    """Pad arrays on the right to one length, and stack them. It serves arrays of any kind.

    Args:
        arrays: One or more arrays, which may differ only in their first dimension.
        value: What fills the padding: a number, or one for each codebook.
        length: The length to pad to. A longer array is cut. By default, the longest array's length.
        dtype: The type of the result. By default, the first array's.

    Returns:
        The new array, of (arrays, length, ...), and a mask of (arrays, length) that is true at data.

    Example:
        import numpy as np

        from prep_assets.loading import pad

        padded, mask = pad([np.array([1, 2, 3]), np.array([4])], value=9)
        assert padded.tolist() == [[1, 2, 3], [4, 9, 9]]
        assert mask.tolist() == [[True, True, True], [True, False, False]]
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
    """Return a row of `width` for each length, which is true up to that length."""
    return _masks(width)[np.minimum(lengths, width)]


@lru_cache(64)
def _masks(width: int) -> NDArray[np.bool_]:
    """Return the mask of every length, as views of one row of ones and zeros."""
    return sliding_window_view(np.arange(2 * width) < width, width)[::-1]


def delay(
    tokens: NDArray[Any], delays: Sequence[int], value: ArrayLike, mask: NDArray[np.bool_] | None = None
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Move each codebook later in time by its own delay. `undelay` reverses this.

    Args:
        tokens: An array of (..., frames, codebooks).
        delays: How many frames to move each codebook by: one number, 0 or more, for each.
        value: What fills the gaps: a number, or one for each codebook.
        mask: An array of (..., frames) that is true at data. By default, every frame is data.

    Returns:
        The delayed tokens, which are longer by the largest delay, and a loss mask of the same shape that is true where
        the data now lies.

    Example:
        import numpy as np

        from prep_assets.loading import delay

        delayed, loss_mask = delay(np.array([[1, 5], [2, 6]]), delays=[0, 1], value=0)
        assert delayed.tolist() == [[1, 0], [2, 5], [0, 6]]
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
    """Line delayed codebooks up again. It is the exact reverse of `delay`.

    Args:
        delayed: An array of (..., frames + the largest delay, codebooks).
        delays: The delays that were applied, one for each codebook.

    Returns:
        A new array of (..., frames, codebooks).

    Example:
        from prep_assets.loading import open_dataset, undelay

        batch = open_dataset("store", "music", delays=True).batch([0, 1])
        assert (undelay(batch["delayed"], [0, *range(50, 110, 5)]) == batch["tokens"]).all()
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

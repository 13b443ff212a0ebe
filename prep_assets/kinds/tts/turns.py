"""Checks a turn's arrays, and joins an entry's turns into one row. No I/O."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets.kinds.tts.options import TtsOptions


class UnusableError(Exception):
    """An entry must be dropped: raised with the reason and the detail."""


class Named(NamedTuple):
    name: str
    array: NDArray[Any]


def frames_of(semantic: Named, acoustic: Named, codebooks: int | None, options: TtsOptions) -> NDArray[Any]:
    """A turn as (frames, 1 + codebooks), with the semantic token first."""
    first, rest = _unbatched(semantic.array, 1), _unbatched(acoustic.array, 2)
    if first.ndim != 1:
        raise UnusableError("bad_shape", f"{semantic.name} has shape {semantic.array.shape}; expected (frames,)")
    if rest.ndim != 2 or len(rest) != codebooks:
        expected = f"({codebooks or 'codebooks'}, {len(first)}), which is (`codebooks`, frames)"
        raise UnusableError("bad_shape", f"{acoustic.name} has shape {acoustic.array.shape}; expected {expected}")
    if len(first) != rest.shape[1]:
        detail = f"{semantic.name} has {len(first)} frames and {acoustic.name} has {rest.shape[1]}"
        raise UnusableError("length_mismatch", detail)
    if not len(first):
        raise UnusableError("too_short", f"{semantic.name} has no frames")
    _check_codes(semantic.name, first, "n_semantic_codes", options.n_semantic_codes)
    _check_codes(acoustic.name, rest, "n_codes", options.n_codes)
    return np.column_stack([first, rest.T]).astype(options.dtype)


def speaker_of(vector: Named, size: int) -> NDArray[np.float32]:
    array = _unbatched(vector.array, 1)
    if array.dtype.kind not in "iuf":
        raise UnusableError("bad_type", f"{vector.name} holds {array.dtype}, not numbers")
    if array.shape != (size,):
        raise UnusableError("bad_shape", f"{vector.name} has shape {array.shape}; `speaker_size` is {size}")
    if not (np.abs(array.astype(np.float64)) <= np.finfo(np.float32).max).all():
        raise UnusableError("bad_value", f"{vector.name} holds NaN or infinity")
    return array.astype("<f4")


def seconds_of(given: Any) -> float:
    try:
        seconds = math.nan if isinstance(given, bool) else float(given)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise UnusableError("bad_value", f"its duration is {given!r:.60}; expected a number of seconds above 0")
    return seconds


def join(turns: Sequence[NDArray[Any]], markers: Sequence[int]) -> NDArray[Any]:
    """The turns in time, each after one frame of its marker."""
    pieces = [(np.full_like(turn[:1], marker), turn) for turn, marker in zip(turns, markers, strict=False)]
    return np.concatenate([piece for pair in pieces for piece in pair])


def turn_starts(tokens: NDArray[Any], markers: Sequence[int]) -> list[int]:
    """Where each marker of a joined row is. No code equals a marker."""
    return [0, *np.flatnonzero(tokens[:, 0] == markers[1]).tolist()]


def _unbatched(array: NDArray[Any], dimensions: int) -> NDArray[Any]:
    """Encoders often leave a batch axis of one in front."""
    while array.ndim > dimensions and len(array) == 1:
        array = array[0]
    return array


def _check_codes(name: str, codes: NDArray[Any], setting: str, count: int) -> None:
    if codes.dtype.kind not in "iuf":
        raise UnusableError("bad_type", f"{name} holds {codes.dtype}, not integers")
    if codes.dtype.kind != "f" and int(codes.min()) >= 0 and int(codes.max()) < count:
        return
    exact = codes.astype(np.float64)
    wrong = np.argwhere(~((exact >= 0) & (exact < count) & (exact == np.floor(exact))))
    if len(wrong):
        found = f"{name} has {codes[tuple(wrong[0])]} at frame {wrong[0][-1]}"
        raise UnusableError("bad_value", f"{found}; `{setting}` allows whole numbers from 0 to {count - 1}")

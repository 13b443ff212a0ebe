"""Checks a turn's arrays, tells which way round they lie, and joins an entry's turns into one row. No I/O."""

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets.kinds.token_arrays import Shape, drop_batch_axes, first_out_of_range, frame_axis
from prep_assets.kinds.tts.manifest import SPAN_KEYS
from prep_assets.kinds.tts.options import TtsOptions
from prep_assets.records.record import END_SLACK_S, BadStretchError, Record, finite_float

_SAME_RATE = 0.1
"""By what share the streams' lengths may differ before their rates are taken to differ."""


class UnusableError(Exception):
    """An entry must be dropped."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


class NamedArray(NamedTuple):
    name: str
    array: NDArray[Any]


def frames_of(
    semantic: NamedArray, acoustic: NamedArray, codebooks: int | None, time_axis: int, options: TtsOptions
) -> NDArray[Any]:
    """Check and return a turn as (frames, 1 + codebooks), with the semantic token first."""
    first, rest = _unbatched(semantic.array, 1), _unbatched(acoustic.array, 2)
    if first.shape[1:] == (1,):
        first = first[:, 0]
    if first.ndim != 1:
        raise UnusableError("bad_shape", f"{semantic.name} has shape {semantic.array.shape}; expected (frames,)")
    rest = rest if time_axis else rest.T
    if rest.ndim != 2 or len(rest) != codebooks:
        axes = [f"{codebooks or 'any'} `codebooks`", f"{len(first)} frames"]
        expected = ", ".join(axes if time_axis else reversed(axes))
        raise UnusableError("bad_shape", f"{acoustic.name} has shape {acoustic.array.shape}; expected ({expected})")
    if len(first) != rest.shape[1]:
        detail = f"{semantic.name} has {len(first)} frames and {acoustic.name} has {rest.shape[1]}"
        raise UnusableError("length_mismatch", f"{detail}; the `tts` kind needs one rate and length for both")
    if not len(first):
        raise UnusableError("too_short", f"{semantic.name} has no frames")
    _check_codes(semantic.name, first, "n_semantic_codes", options.n_semantic_codes)
    _check_codes(acoustic.name, rest, "n_codes", options.n_codes)
    return np.column_stack([first, rest.T]).astype(options.dtype)


def speaker_of(vector: NamedArray, size: int) -> NDArray[np.float32]:
    array = _unbatched(vector.array, 1)
    if array.dtype.kind not in "iuf":
        raise UnusableError("bad_type", f"{vector.name} holds {array.dtype}, not numbers")
    if array.shape != (size,):
        raise UnusableError("bad_shape", f"{vector.name} has shape {array.shape}; `speaker_size` is {size}")
    if not (np.abs(array.astype(np.float64)) <= np.finfo(np.float32).max).all():
        raise UnusableError("bad_value", f"{vector.name} holds NaN or infinity")
    return array.astype("<f4")


def seconds_of(given: Any) -> float:
    seconds = finite_float(given)
    if seconds is None or seconds <= 0:
        raise UnusableError("bad_value", f"its duration is {given!r:.60}; expected a number of seconds above 0")
    return seconds


def stretch_of(record: Record, frames: int, rate: float, *, is_alone: bool) -> range:
    """Return the frames of a file that a record names. A stretch of nearly all of them is the whole."""
    try:
        covered = record.frames_in(frames, rate, is_alone=is_alone)
    except BadStretchError as error:
        raise UnusableError("bad_value", str(error)) from error
    if not covered:
        raise UnusableError("too_short", f"there is no frame between {record.start:g} and {record.end or 0:g} s")
    is_whole = record.start == 0 and (record.end or 0) >= frames / rate - END_SLACK_S
    return range(frames) if is_whole else covered


def length_warning(fields: dict[str, Any], measured_s: float) -> str | None:
    """Return a warning if a record speaks of much more or less time than its tokens last."""
    spans = ([finite_float(fields.get(key)) for key in pair] for pair in SPAN_KEYS)
    lengths = (stop - start for start, stop in spans if start is not None and stop is not None)
    stated = finite_float(fields.get("duration")) or next(lengths, None)
    if stated is None or abs(measured_s - stated) <= max(1, stated / 4):
        return None
    found = f"its tokens last {measured_s:.1f} s, and its record says {stated:g}"
    return f"{found}. Check `frame_rate`; a stretch of a file needs an `offset` and a `duration`"


def join(turns: Sequence[NDArray[Any]], markers: Sequence[int]) -> NDArray[Any]:
    """Concatenate the turns in time, each after one frame of its marker."""
    pieces = [(np.full_like(turn[:1], marker), turn) for turn, marker in zip(turns, markers, strict=False)]
    return np.concatenate([piece for pair in pieces for piece in pair])


def turn_starts(tokens: NDArray[Any], markers: Sequence[int]) -> list[int]:
    """Return the frame of each marker in a joined row. No code equals a marker."""
    return [0, *np.flatnonzero(tokens[:, 0] == markers[1]).tolist()]


def _unbatched(array: NDArray[Any], dimensions: int) -> NDArray[Any]:
    return array.reshape(drop_batch_axes(array.shape, dimensions))


def _check_codes(name: str, codes: NDArray[Any], setting: str, count: int) -> None:
    if codes.dtype.kind not in "iuf":
        raise UnusableError("bad_type", f"{name} holds {codes.dtype}, not integers")
    if index := first_out_of_range(codes, count):
        found = f"{name} has {codes[index]} at frame {index[-1]}"
        raise UnusableError("bad_value", f"{found}; `{setting}` allows whole numbers from 0 to {count - 1}")


class Sample(NamedTuple):
    """The shapes of one clip, from which a corpus's time axis and number of codebooks are told."""

    frames: int
    """Of the semantic tokens, or 0 if they cannot be read."""
    shape: Shape
    """The two axes of the acoustic tokens."""

    @property
    def time_axis(self) -> int | None:
        """The one axis that is as long as the semantic tokens."""
        return self.shape.index(self.frames) if self.shape.count(self.frames) == 1 else None


def time_axis(samples: Sequence[Sample], default: int = 1) -> int:
    """Return the acoustic axis that is as long as the semantic tokens in most clips, or else the one that varies."""
    votes = Counter(sample.time_axis for sample in samples)
    if votes[0] != votes[1]:
        return int(votes[1] > votes[0])
    varying = frame_axis(shape for _, shape in samples)
    return default if varying is None else varying


def part_time_axis(samples: Sequence[Sample], of_corpus: int) -> int:
    """Return a part's time axis. One clip alone may be the odd one out, so it follows the corpus."""
    return time_axis(samples, of_corpus) if len(samples) > 1 else of_corpus


def _frames_and_codebooks(samples: Sequence[Sample]) -> list[Shape]:
    """Return each acoustic shape with time first."""
    usual = time_axis(samples)
    axes = (usual if sample.time_axis is None else sample.time_axis for sample in samples)
    return [sample.shape[::-1] if axis else sample.shape for sample, axis in zip(samples, axes, strict=True)]


def usual_codebooks(samples: Sequence[Sample]) -> int | None:
    usual = Counter(codebooks for _, codebooks in _frames_and_codebooks(samples)).most_common(1)
    return usual[0][0] if usual else None


def shape_warnings(samples: Sequence[Sample]) -> list[str]:
    pairs = zip(samples, _frames_and_codebooks(samples), strict=True)
    ratio = median([frames / sample.frames for sample, (frames, _) in pairs if sample.frames] or [1])
    if abs(ratio - 1) <= _SAME_RATE:
        return []
    return [
        f"its acoustic tokens have {ratio:.3g} frames for each semantic one, and the `tts` kind needs one rate "
        "for both, so those clips are dropped. The `tokens` kind takes a `rate_hz` for each stream"
    ]

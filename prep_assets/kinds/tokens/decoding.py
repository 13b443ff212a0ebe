"""Turns a release's tokens back into sound, with the codec that its layout names."""

import math
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.codecs.lookup import Playback
from prep_assets.errors import ConfigError
from prep_assets.kinds.reading import RowAccess, SilentError, Sound
from prep_assets.kinds.token_arrays import checked_frames

NO_CODEC = (
    "This release does not name its codec, so its rows cannot be decoded. "
    "Add `codec: {model: ...}` to its bundles and build again, which rebuilds no part."
)


class Decoder:
    def __init__(self, layout: dict[str, Any], playback: Playback) -> None:
        identity = layout.get("codec")
        if not identity:
            raise SilentError(NO_CODEC)
        firsts = accumulate((stream["codebooks"] for stream in layout["streams"]), initial=0)
        self._streams = [
            (stream, slice(first, first + stream["codebooks"]))
            for stream, first in zip(layout["streams"], firsts, strict=False)
            if stream["name"] in identity.get("streams", [stream["name"]])
        ]
        """Those that the codec made, each with its columns among all the codebooks."""
        self._all_sizes = layout["pad_tokens"]
        self._sizes = [size for _, columns in self._streams for size in self._all_sizes[columns]]
        self._codec, self._channels = playback.codec(identity), identity.get("channels", 1)
        spec, rates = self._codec.spec, {stream.get("rate_hz", layout["rate_hz"]) for stream, _ in self._streams}
        is_one_rate = all(math.isclose(rate, spec.rate_hz, rel_tol=0.01) for rate in rates)
        if not is_one_rate or self._sizes != spec.sizes * self._channels:
            raise ConfigError(
                f"{spec.model} has {_shape({spec.rate_hz}, spec.sizes)}, and the release has "
                f"{_shape(rates, self._sizes)}. Correct the bundle's `codec` or `layout`, or name the codec's own "
                "streams in `codec.streams`."
            )

    def row(self, rows: RowAccess, row: int, seconds: float | None) -> Sound:
        """Decode a row as it is stored, which is without padding."""
        arrays = [
            rows.array(row, stream["array"]) if "array" in stream else rows.array(row)[:, columns]
            for stream, columns in self._streams
        ]
        frames = min(map(len, arrays))
        if seconds is not None:
            frames = min(frames, math.ceil(seconds * self._codec.spec.rate_hz))
        return self._decode(np.hstack([each[:frames] for each in arrays]))

    def tokens(self, tokens: Any) -> Sound:
        """Decode frames that have all the release's codebooks, or the codec's own alone."""
        if np.shape(tokens)[1:] == (len(self._sizes),):
            return self._decode(checked_frames(tokens, self._sizes))
        frames = checked_frames(tokens, self._all_sizes)
        return self._decode(np.hstack([frames[:, columns] for _, columns in self._streams]))

    def _decode(self, tokens: NDArray[Any]) -> Sound:
        sides = [self._codec.decode(side) for side in np.hsplit(tokens, self._channels)]
        return Sound(np.stack(sides, axis=1) if self._channels > 1 else sides[0], self._codec.spec.sample_rate)


def _shape(rates: set[float], sizes: list[int]) -> str:
    vocabularies = " and ".join(map(str, dict.fromkeys(sizes)))
    return f"codebooks of {vocabularies} at {' and '.join(f'{rate:g}' for rate in sorted(rates))} Hz"

"""A recording's cached tokens, and the erasing from them of what was taken down.

The codec encodes a whole file, whichever of its stretches become rows. So the frames of a stretch that was taken down
are overwritten with zeros in the cache, and the file need not be encoded again for the sake of its other rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.annotate.channels import Channels, all_of
from prep_assets.annotate.results import PartResults
from prep_assets.annotate.step import Row, SourceFile, Step
from prep_assets.kinds.uidwise import Segment
from prep_assets.store.encodings import Encoding
from prep_assets.store.exclusions import overlap
from prep_assets.store.hashing import array_hash
from prep_assets.store.takedown_format import Times

_Span = tuple[int, int]


@dataclass
class Track:
    """The tokens of some channels. The files of a part that have the same bytes share one, as they share the result."""

    encoding: Encoding
    channels: Channels
    source: SourceFile
    step: Step
    results: PartResults
    is_invalidated: bool = False
    """Whether a row needed erased frames, as after a corrected label. The cached result has then been removed."""
    uses: list[tuple[Sequence[Times], set[_Span]]] = field(default_factory=list)
    """For each of its files, the times that were taken down, and the frames of the rows that stay."""

    @property
    def content(self) -> int:
        """The hash of the tokens as the codec gave them."""
        return self.encoding.fields.get("content") or array_hash([self.encoding.array])

    def tokens_for(self, segments: Sequence[Segment]) -> NDArray[Any]:
        """Return all the tokens. If these segments need erased ones, the next build is made to encode them again."""
        erased = self.encoding.fields.get("erased", ())
        if any(start < each.stop and each.start < stop for start, stop in erased for each in segments):
            self._rewrite(None)
            self.is_invalidated = True
        return self.encoding.array

    def erase(self, rate_hz: float) -> None:
        """Erase what was taken down, except the frames of rows that stay, and times that a copy of the file uses."""
        before, frames = self.encoding.fields, len(self.encoding.array)
        kept, times = {span for _, own in self.uses for span in own}, list[Times]()
        for gone, own in self.uses:
            others = [(start / rate_hz, stop / rate_hz) for start, stop in kept - own] if gone else []
            times += [each for each in gone if not any(overlap(each, other) for other in others)]
        if self.is_invalidated or not times:
            return
        spans = [(int(start * rate_hz), frames if end is None else round(end * rate_hz)) for start, end in times]
        mask = _mask(spans, frames) & ~_mask(kept, frames)
        mask |= _mask(before.get("erased", ()), frames)
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        taken_down = sorted(map(list, {*self.encoding.taken_down, *times}), key=repr)
        fields = {"content": self.content, "erased": edges.reshape(-1, 2).tolist(), "taken_down": taken_down}
        if fields != before:
            tokens = self.encoding.array.copy()
            tokens[mask] = 0
            self._rewrite(Encoding(tokens, fields))

    def _rewrite(self, encoding: Encoding | None) -> None:
        self.results.rewrite(self.source, self.step, Row(all_of(self.channels)), encoding)


Tracks = dict[Channels, Track]
"""All that was encoded of one recording: all of its channels together, and each choice of them that a row needs."""


def _mask(spans: Iterable[Sequence[int]], frames: int) -> NDArray[np.bool_]:
    mask = np.zeros(frames, bool)
    for start, stop in spans:
        mask[start:stop] = True
    return mask

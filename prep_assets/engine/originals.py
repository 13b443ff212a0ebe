"""Tells a build whether a recording is a near copy of one that `takedown --similar` took down."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from prep_assets.kinds.reading import Soundtrack
from prep_assets.similar.keys import Tokens, laid_out
from prep_assets.similar.sketches import SketchIndex
from prep_assets.store import Store
from prep_assets.store.sketches import Sketch, load_sketches
from prep_assets.store.takedown_format import NearCopy


def find_original(
    store: Store, names: tuple[str, ...], soundtrack: Soundtrack, rows: Iterable[tuple[int, Tokens]]
) -> NearCopy | None:
    """Compare a recording with the sketches that have these `names`. Each of its `rows` comes with its first frame."""
    sketches, index = _indexed(store, names, soundtrack.rate_hz)
    placed = list(rows) if sketches else []
    found = index.find(laid_out(placed, soundtrack.markers)) if placed else None
    if not found:
        return None
    original = sketches[found.sketch]
    frames = found.offset + original.start - min(start for start, _ in placed)
    return NearCopy(original.uid, round(frames / soundtrack.rate_hz, 2), round(found.score, 2))


@lru_cache(maxsize=2)
def _indexed(store: Store, names: tuple[str, ...], rate_hz: float) -> tuple[list[Sketch], SketchIndex]:
    """Index the sketches of one frame rate, once for all the parts that a process builds."""
    sketches = sorted({each for name in names for each in load_sketches(store, name) if each.rate_hz == rate_hz})
    return sketches, SketchIndex([np.frombuffer(each.hashes, np.uint8) for each in sketches])

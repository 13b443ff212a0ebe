"""Puts lines in their places in the output, by way of a temporary file when they outgrow memory."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.kinds.text.lines import Lines
from prep_assets.storage.local import LocalLocation, translated

PILE_BYTES = 16 << 20
_BOOKKEEPING_BYTES = 32
"""What a line costs in memory besides its text."""

Placed = tuple[NDArray[Any], Lines]
"""Lines, and before them the place of each."""


def in_place_order(pieces: Iterable[Placed], count: int, about_bytes: int) -> Iterator[Lines]:
    """Each place below `count` must be given once. Memory holds a few times `PILE_BYTES`, however many there are.

    The output is divided into piles of consecutive places. Each batch of the input is written out pile by pile, and
    each pile is then read back from every batch and put in order.
    """
    piles = min(count, 1 + (about_bytes + count * _BOOKKEEPING_BYTES) // PILE_BYTES)
    if piles <= 1:
        yield from [_ordered(_joined(list(pieces)))] if count else ()
        return
    width = -(-count // piles)
    with translated(LocalLocation(tempfile.gettempdir())), tempfile.TemporaryFile() as spill:
        batches = [_write(spill, batch, width, piles) for batch in _batches(pieces)]
        for pile in range(-(-count // width)):
            yield _ordered(_read(spill, [batch[pile].tolist() for batch in batches]))


def _batches(pieces: Iterable[Placed]) -> Iterator[Placed]:
    held: list[Placed] = []
    size = 0
    for places, lines in pieces:
        held.append((places, lines))
        size += lines.data.nbytes + len(lines) * _BOOKKEEPING_BYTES
        if size >= PILE_BYTES:
            batch, held, size = _joined(held), [], 0
            yield batch
    if held:
        yield _joined(held)


def _joined(pieces: list[Placed]) -> Placed:
    return np.concatenate([places for places, _ in pieces], dtype=np.int64), Lines.join([lines for _, lines in pieces])


def _write(spill: IO[bytes], batch: Placed, width: int, piles: int) -> NDArray[np.int64]:
    """For each pile, where its share of this batch starts in the file, its lines, and the bytes of their text."""
    order = batch[0].argsort()
    places, lines = batch[0][order], batch[1].take(order)
    shares = []
    for start, stop in pairwise(places.searchsorted(np.arange(piles + 1) * width).tolist()):
        text = lines.text(start, stop)
        shares.append((spill.tell(), stop - start, len(text)))
        spill.write(np.stack([places[start:stop], np.diff(lines.offsets[start : stop + 1])]).tobytes())
        spill.write(text.data)
    return np.array(shares)


def _read(spill: IO[bytes], shares: list[list[int]]) -> Placed:
    heads, texts = [], []
    for start, count, size in shares:
        spill.seek(start)
        heads.append(np.frombuffer(spill.read(16 * count), np.int64).reshape(2, count))
        texts.append(spill.read(size))
    places, lengths = np.concatenate(heads, axis=1)
    return places, Lines(np.frombuffer(b"".join(texts), np.uint8), np.concatenate([[0], lengths.cumsum()]))


def _ordered(pile: Placed) -> Lines:
    places, lines = pile
    order = np.empty(len(places), np.int64)
    order[places - places.min()] = np.arange(len(places))
    return lines.take(order)

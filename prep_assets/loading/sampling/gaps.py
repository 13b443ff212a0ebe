"""Closes the gaps that a takedown, or a row that is too long for a block, leaves in a plan's steps.

A plan is made of the rows as they were published, so no takedown changes it, and a position in it means the same
before and after any. Rows that were taken down are then struck from each step. What is left never moves past a
position that a state can hold: rows move between the ranks of one step, and steps that cannot give every rank a row
are served together as one.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from prep_assets.loading.sampling.orders import Numbers
from prep_assets.loading.view import Index

Share = list[list[Index]]
"""One rank's rows at one step: its blocks, or its batch as one block."""


class ThinnedStep(NamedTuple):
    shares: list[Share]
    """In the order of the ranks."""
    rows: int
    has_gaps: bool


def thinned(shares: list[Share], renumbered: Callable[[Numbers], Numbers]) -> ThinnedStep:
    """Give a planned step's rows their numbers in the dataset, and strike those that get -1."""
    planned = np.fromiter((index for share in shares for block in share for index in block), np.int64)
    numbers = renumbered(planned)
    following = iter(numbers.tolist())

    def kept(block: list[Index]) -> list[Index]:
        numbered = zip(block, following, strict=False)
        return [type(index)(number, index.epoch) for index, number in numbered if number >= 0]

    rows = int(np.count_nonzero(numbers >= 0))
    return ThinnedStep([list(map(kept, share)) for share in shares], rows, rows < len(planned))


def runs(steps: Iterable[ThinnedStep]) -> Iterator[list[ThinnedStep]]:
    """Group the rest of an epoch's steps into runs that each have a row for every rank. Most runs are one step.

    A short step joins the next or, at the epoch's end, the one before. Steps that are all too short make no run.
    """
    finished: list[ThinnedStep] = []
    begun: list[ThinnedStep] = []
    rows = 0
    for step in steps:
        begun.append(step)
        rows += step.rows
        if rows >= len(step.shares) or not step.has_gaps:
            if finished:
                yield finished
            finished, begun, rows = begun, [], 0
    if finished:
        yield finished + begun


def fill_empty_shares(shares: list[Share]) -> None:
    """Give each rank that has no row the last of the rank that has the most."""
    sizes = [len(list(chain.from_iterable(share))) for share in shares]
    for rank, share in enumerate(shares):
        if not sizes[rank] and max(sizes) > 1:
            donor = sizes.index(max(sizes))
            share[0].append(max(shares[donor], key=len).pop())
            sizes[donor] -= 1
            sizes[rank] += 1

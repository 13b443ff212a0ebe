"""Reads files for their keys alone."""

from array import array
from dataclasses import dataclass, field

import numpy as np

from prep_assets.kinds.text.choose import distinct, rank_in_place
from prep_assets.kinds.text.keys import Keys, read_keyed
from prep_assets.kinds.text.source import Source


@dataclass
class Scan:
    lines: int = 0
    """Those that are UTF-8, and so have a key."""
    size: int = 0
    lone_crs: int = 0
    invalid: "array[int]" = field(default_factory=lambda: array("q"))
    """The other lines, counted from 0."""

    def warnings(self, name: str) -> list[str]:
        told = []
        if self.invalid:
            told.append(f"{name}: lines skipped as not UTF-8: {len(self.invalid):,}, first line {self.invalid[0] + 1}.")
        if self.lone_crs:
            told.append(f"{name}: lines ended by a CR with no LF, which may have split a sentence: {self.lone_crs:,}.")
        return told


def scan(source: Source, skip_invalid: bool, keys: bytearray) -> Scan:
    """Append the file's keys to `keys`, which, unlike an array, grows without being copied."""
    found = Scan()
    with source.location.open(source.entry.version) as file:
        for stretch, some, valid in read_keyed(file, str(source.location), skip_invalid):
            keys += some[valid].data
            found.lines += int(valid.sum())
            found.size += len(stretch.text)
            found.lone_crs += stretch.lone_crs
            found.invalid.extend((np.flatnonzero(~valid) + stretch.first).tolist())
    return found


def parallel_ranks(source: Source | None, skip_invalid: bool, seed: int) -> tuple[Keys, list[str]]:
    """The distinct ranks of a parallel corpus, if there is one, and any warnings."""
    keys = bytearray()
    warnings = scan(source, skip_invalid, keys).warnings(str(source.location)) if source else []
    return distinct(rank_in_place(np.frombuffer(keys, np.uint64), seed)), warnings

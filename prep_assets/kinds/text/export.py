"""The three files of each split, from a release."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.kinds.base import ExportFolder, Rows
from prep_assets.kinds.text.choose import rank_in_place
from prep_assets.kinds.text.lines import Lines, keys_of
from prep_assets.kinds.text.outputs import DuplicateCounts, PlacedLines, shuffling, write_outputs
from prep_assets.store.exclusions import TAKEN_DOWN
from prep_assets.store.format import Contents
from prep_assets.store.tables import to_numpy

_VERSION = 1
"""Raise this when the same rows give other bytes, so that no earlier file is reused."""
_READ_BYTES = 4 << 20


def export(contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
    layout, counts = contents.layout, _counts(contents)
    for split, rows in splits.items():
        name = layout["export_name"] if split == "train" or len(splits) == 1 else f"{split}.{layout['export_name']}"
        lines_in = np.bincount(to_numpy(rows.column("shard"))).tolist()
        sources = [
            {"bundle": shard.bundle, "part": shard.part, "lines": lines}
            for shard, lines in zip(contents.shards, lines_in, strict=False)
            if lines
        ]
        made_from = [_VERSION, name, layout, counts, sources, folder.scan(split).spans_fingerprint()]
        folder.reuse_or_write(made_from, partial(_write_split, name, rows, layout, counts, sources, folder))


def _write_split(
    name: str, rows: Rows, layout: dict[str, Any], counts: DuplicateCounts, sources: list[Any], folder: ExportFolder
) -> None:
    shards, starts, stops = (to_numpy(rows.column(column)) for column in ("shard", "start", "stop"))
    # An index holds one bundle after another. Ranking again shuffles them together, and leaves one alone as it is.
    places = np.empty(len(rows), np.int64)
    places[rank_in_place(keys_of(rows.column("uid")), layout["seed"]).argsort(kind="stable")] = np.arange(len(rows))
    with shuffling(len(rows), int((stops - starts).sum())) as shuffle:
        corpus = shuffle.in_order(shuffle.spill(_fetch(rows, shards, starts, stops, places)))
        write_outputs(folder, name, corpus, layout["sample_size"], counts, rows=len(rows), sources=sources)


def _counts(contents: Contents) -> DuplicateCounts:
    """Count a whole dataset's duplicates, including those that `dedupe` finds. A parallel corpus counts once."""
    bundles, dropped = contents.bundles.values(), Counter[str]()
    for bundle in bundles:
        dropped.update(bundle.uids.dropped)
    corpora = {each.extras["parallel_hash"]: each.extras["parallel_keys"] for each in bundles if each.extras}
    compared = sum(bundle.uids.seen for bundle in bundles) - dropped["unreadable"] - dropped[TAKEN_DOWN]
    in_parallel, repeated = dropped["parallel_duplicate"], dropped["duplicate"]
    return DuplicateCounts(sum(corpora.values()), in_parallel, repeated, compared - in_parallel - repeated)


def _fetch(
    rows: Rows, shards: NDArray[Any], starts: NDArray[Any], stops: NDArray[Any], places: NDArray[Any]
) -> Iterator[PlacedLines]:
    """Yield lines in the order that they are stored, so that each shard is read once, from start to end."""
    order = np.lexsort((starts, shards))
    cuts = np.flatnonzero(np.diff(shards[order]) | np.diff(starts[order] // _READ_BYTES)) + 1
    for group in np.split(order, cuts):
        # Taking the gaps between the wanted lines for lines too, every other line is wanted.
        with_gaps = Lines(rows.whole(int(shards[group[0]])), np.column_stack([starts[group], stops[group]]).ravel())
        yield places[group], with_gaps.take(np.arange(0, len(with_gaps), 2))

"""The three files of each split, from a release."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.format import Contents
from prep_assets.kinds.base import ExportFolder, Rows
from prep_assets.kinds.text.choose import rank_in_place
from prep_assets.kinds.text.lines import Lines
from prep_assets.kinds.text.outputs import Counts, write_outputs
from prep_assets.kinds.text.shuffle import Placed, shuffling
from prep_assets.kinds.text.uids import keys_of
from prep_assets.tables import numbers

_STRETCH_BYTES = 4 << 20


def export(contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
    layout, counts = contents.layout, _counts(contents)
    for split, rows in splits.items():
        name = layout["export_name"] if split == "train" or len(splits) == 1 else f"{split}.{layout['export_name']}"
        shards, starts, stops = (numbers(rows.column(column)) for column in ("shard", "start", "stop"))
        # An index holds one bundle after another. Ranking again shuffles them together, and leaves one alone as it is.
        places = np.empty(len(rows), np.int64)
        places[rank_in_place(keys_of(rows.column("uid")), layout["seed"]).argsort(kind="stable")] = np.arange(len(rows))
        sources = [
            {"bundle": shard.bundle, "part": shard.part, "lines": lines}
            for shard, lines in zip(contents.shards, np.bincount(shards).tolist(), strict=False)
            if lines
        ]
        with shuffling(len(rows), int((stops - starts).sum())) as shuffle:
            corpus = shuffle.in_order(shuffle.spill(_fetch(rows, shards, starts, stops, places)))
            write_outputs(folder, name, corpus, layout["sample_size"], counts, rows=len(rows), sources=sources)


def _counts(contents: Contents) -> Counts:
    """For the whole dataset. Copies that `dedupe` finds across bundles count too, and a parallel corpus counts once."""
    bundles, dropped = contents.bundles.values(), Counter[str]()
    for bundle in bundles:
        dropped.update(bundle.uids.dropped)
    corpora = {each.extras["parallel_hash"]: each.extras["parallel_keys"] for each in bundles if each.extras}
    compared = sum(bundle.uids.seen for bundle in bundles) - dropped["unreadable"] - dropped["taken_down"]
    in_parallel, repeated = dropped["parallel_duplicate"], dropped["duplicate"]
    return Counts(sum(corpora.values()), in_parallel, repeated, compared - in_parallel - repeated)


def _fetch(
    rows: Rows, shards: NDArray[Any], starts: NDArray[Any], stops: NDArray[Any], places: NDArray[Any]
) -> Iterator[Placed]:
    """In the order that they are stored, so that each shard is read once, from start to end."""
    order = np.lexsort((starts, shards))
    cuts = np.flatnonzero(np.diff(shards[order]) | np.diff(starts[order] // _STRETCH_BYTES)) + 1
    for some in np.split(order, cuts):
        # Taking the gaps between the wanted lines for lines too, every other line is wanted.
        with_gaps = Lines(rows.whole(int(shards[some[0]])), np.column_stack([starts[some], stops[some]]).ravel())
        yield places[some], with_gaps.take(np.arange(0, len(with_gaps), 2))

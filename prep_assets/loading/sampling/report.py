"""What a sampler says of an epoch, and the counting behind it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from prep_assets.loading.dataset import Dataset, lacks_context
from prep_assets.loading.sampling.orders import Numbers


@dataclass(frozen=True)
class EpochReport:
    """What one epoch of a sampler holds, over all ranks. A sampler's `report` returns it.

    Attributes:
        steps: How many steps each rank takes.
        rows: How many rows are served. A row that is drawn twice counts twice.
        left_out: How many rows are not served, because they do not fill a last step or are too long for a block.
        padding: The share of the batches that is padding, from 0 to 1.
        repeats: For each source, how many times the epoch draws its average row.
        without_context: How many served rows should get a `context`, and have no related row to draw it from.

    Example:
        from prep_assets.loading import BatchSampler, open_dataset

        ds = open_dataset("store", "music")
        report = BatchSampler(ds, global_batch_size=64).report()
        assert report.rows + report.left_out == len(ds)
    """

    steps: int
    rows: int
    left_out: int
    padding: float
    repeats: dict[str, float]
    without_context: int = field(default=0, kw_only=True)


@dataclass(frozen=True)
class BlockReport(EpochReport):
    """`padding` is the share of the blocks' positions that belong to no row."""

    truncated: int
    """Rows that were cut to fit a block: songs, and the contexts of other rows."""
    too_long: int = field(default=0, kw_only=True)
    """Those of `left_out` that do not fit a block, and are never cut."""


class EpochCounts:
    """Counts the rows of an epoch for its report, but for those that were taken down."""

    def __init__(self, dataset: Dataset, mix_by: str) -> None:
        self._view = dataset.view
        self._names, self._codes = dataset.view.codes(mix_by)
        self._lacks_context = lacks_context(dataset)
        self._by_source = np.zeros(len(self._names), np.int64)
        self.count = self.without_context = 0

    def add(self, planned: Numbers) -> NDArray[np.bool_]:
        """Count some rows of the plan, and mark those of them that are served."""
        rows = self._view.renumbered(planned)
        served, rows = rows >= 0, rows[rows >= 0]
        self._by_source += np.bincount(self._codes[rows], minlength=len(self._names))
        self.count += len(rows)
        self.without_context += int(self._lacks_context[rows].sum())
        return served

    def repeats(self) -> dict[str, float]:
        sources = zip(self._names, self._by_source.tolist(), np.bincount(self._codes).tolist(), strict=False)
        return {name: drawn / size for name, drawn, size in sources if size}

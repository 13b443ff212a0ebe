"""A split of a release, opened for training."""

import os
from collections.abc import Sequence
from typing import Any

from prep_assets.errors import ConfigError, suggest
from prep_assets.kinds import kind_named
from prep_assets.loading.stored import StoredSplit
from prep_assets.storage import Locator
from prep_assets.store import Store


class Dataset:
    def __init__(
        self, store: Store, name: str, split: str | None, release: int | None, options: dict[str, Any]
    ) -> None:
        contents = store.contents(store.release(name, release))
        kind = kind_named(contents.kind)
        split = split or kind.training_split
        if split not in contents.splits:
            raise ConfigError(f"{name!r} has no split {split!r}. {suggest(split, contents.splits)}")
        self._rows, self._reader = StoredSplit(store, contents, split), kind.reader(contents.layout, **options)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> dict[str, Any]:
        return self._reader.item(self._rows, row, 0)

    def meta(self, row: int) -> dict[str, Any]:
        return self._rows.meta(row)

    def batch(self, rows: Sequence[int]) -> dict[str, Any]:
        return self._reader.batch(self._rows, [(row, 0) for row in rows])


def open_dataset(
    store: str | os.PathLike[str], name: str, split: str | None = None, *, release: int | None = None, **options: Any
) -> Dataset:
    """Open a split of a dataset's newest release, or of `release`. Other keywords are the kind's read options."""
    return Dataset(Store(Locator()(store)), name, split, release, options)

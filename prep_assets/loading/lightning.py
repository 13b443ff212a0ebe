"""A Lightning `DataModule` for a dataset of any kind."""

import os
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from prep_assets.errors import ConfigError, needs_extra
from prep_assets.loading.dataset import Dataset, open_dataset
from prep_assets.loading.sampler import BatchSampler
from prep_assets.loading.sampling import SIZES
from prep_assets.loading.torch import Loader

with needs_extra("torch"):
    import torch
    from lightning.pytorch import LightningDataModule

__all__ = ["DataModule"]

_USUAL = {"val_splits": ("val*", "dev*"), "val_batch_size": 32, "num_workers": 0}


class DataModule(LightningDataModule):
    """One training loader that resumes exactly, and a loader for each validation split, in `val_data_keys` order.

    `sampling` is `BatchSampler`'s keywords, less the rank and the world size, which are the trainer's. `read_options`
    go to `open_dataset`, `where` to the training split's `filter`, and `loader_options` to torch's `DataLoader`.
    What is not given comes from the bundle's options, where its kind has any for loading.
    """

    def __init__(
        self,
        store: str | os.PathLike[str],
        name: str,
        *,
        release: int | None = None,
        train_split: str | None = None,
        val_splits: Sequence[str] | None = None,
        val_batch_size: int | None = None,
        num_workers: int | None = None,
        where: Mapping[str, Any] | None = None,
        read_options: Mapping[str, Any] | None = None,
        loader_options: Mapping[str, Any] | None = None,
        **sampling: Any,
    ) -> None:
        super().__init__()
        self.store, self._name, self.release = store, name, release
        self._train_split, self._val_splits = train_split, [val_splits] if isinstance(val_splits, str) else val_splits
        self._given = {"val_batch_size": val_batch_size, "num_workers": num_workers}
        self._where, self._read_options, self._loader_options = where or {}, read_options or {}, loader_options or {}
        self._sampling = sampling
        self.train_data: Dataset
        self.val_data: list[Dataset] = []
        self.val_data_keys: list[str] = []

    def setup(self, stage: str = "fit") -> None:
        """Open every split, all of one release."""
        if self.release is None:  # A release may be published while the ranks start. They all take rank 0's.
            newest = self._open(self._train_split).release
            self.release = self.trainer.strategy.broadcast(newest) if self.trainer else newest
        self.train_data = self._open(self._train_split).filter(**self._where)
        others = [name for name in self.train_data.splits if name != self.train_data.split]
        usual = [name for name in others if any(fnmatchcase(name, each) for each in self._setting("val_splits"))]
        self.val_data_keys = usual if self._val_splits is None else list(self._val_splits)
        self.val_data = [self._open(split) for split in self.val_data_keys]
        if stage in ("validate", "valid") and not self.val_data:
            remedy = f"Name one in `val_splits`: {', '.join(others)}" if others else "Add one in prep.yaml, and build"
            raise ConfigError(f"{self._name!r} has no validation split. {remedy}.")

    def train_dataloader(self) -> Loader:
        rank, ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        usual = self.train_data.layout["loader"]
        names = ("drop_last",) if self._sampling.keys() & SIZES else ("drop_last", *SIZES)
        sampling = {name: usual[name] for name in names if name in usual} | self._sampling
        return Loader(BatchSampler(self.train_data, rank=rank, world_size=ranks, **sampling), **self._loading())

    def val_dataloader(self) -> list["WholeSplit"]:
        return [WholeSplit(dataset, self._setting("val_batch_size"), self._loading()) for dataset in self.val_data]

    def _open(self, split: str | None) -> Dataset:
        return open_dataset(self.store, self._name, split, release=self.release, **self._read_options)

    def _setting(self, name: str) -> Any:
        given = self._given.get(name)
        return self.train_data.layout["loader"].get(name, _USUAL[name]) if given is None else given

    def _loading(self) -> dict[str, Any]:
        pinned = torch.cuda.is_available()
        return {"num_workers": self._setting("num_workers"), "pin_memory": pinned, **self._loader_options}


class WholeSplit:
    """A validation loader: all of a split on every rank, in order, and the same batches every time."""

    def __init__(self, dataset: Dataset, batch_size: int, options: dict[str, Any]) -> None:
        self.name = dataset.split
        self._loader = Loader(BatchSampler(dataset, batch_size, shuffle=False, drop_last=False), **options)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._loader.sampler.seek(0)
        return iter(self._loader)

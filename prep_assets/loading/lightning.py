"""A Lightning `DataModule` for a dataset of any kind."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from prep_assets.errors import ConfigError, needs_extra
from prep_assets.loading.dataset import Dataset, check_sendable, open_dataset, with_view
from prep_assets.loading.sampling.base import Sampler
from prep_assets.loading.sampling.batch_sampler import SIZES, BatchSampler, DividingSampler
from prep_assets.loading.sampling.block_sampler import BlockSampler
from prep_assets.loading.sampling.distributed import open_alike
from prep_assets.loading.torch import Loader
from prep_assets.loading.view import View

with needs_extra("torch"):
    import torch
    from lightning.pytorch import LightningDataModule, Trainer

__all__ = ["DataModule"]

_DEFAULTS = {"val_splits": ("val*", "dev*"), "val_batch_size": 32, "num_workers": 0}


class DataModule(LightningDataModule):
    """Gives Lightning a training loader that resumes exactly, and a loader for each validation split.

    It serves every kind, and has every rank open the same release. Ranks are those of data parallelism, so
    tensor-parallel processes get the same batch. Lightning's checkpoints hold the release and the position. A requeued
    job goes on with its own release although a newer one has appeared, so pin that release while the job lasts.

    Args:
        store: The store's folder, or its `s3://` URL.
        name: The dataset's name in `prep.yaml`.
        release: A release's number. By default, the checkpoint's in a resumed run, and otherwise the newest. FSDP,
            DeepSpeed and tensor parallelism make the optimizers before they restore, so there
            `estimated_stepping_batches` counts the newest release unless you give this.
        train_split: The split to train on. By default, the training split.
        val_splits: The splits to validate on. By default, those whose names start with `val` or `dev`; for `tts`, all
            but the training split. Each has a loader that is whole, and in order, on every rank.
        val_batch_size: The rows in each rank's validation batch. By default the bundle's, or else 32. With `block_size`
            it counts blocks, and is by default a rank's share of `global_batch_size`.
        num_workers: The worker processes of each loader. By default the bundle's, or else 0.
        where: Conditions on the training split, as the keywords of `Dataset.filter`.
        read_options: Keywords for `open_dataset`, such as `delays`, `cache_dir` or `s3`.
        loader_options: Keywords for torch's `DataLoader`. `pin_memory` is on by default where there is a GPU.
        divide_validation: Whether each validation row goes to one rank, in place of all. All ranks get as many batches,
            of nearly equal size; a `val_batch_size` of 1 may give some of 2. For an exact mean, use a TorchMetrics
            metric or log sums, since `self.log` rounds the ranks' mean number of rows down.
        reweight: Whether to resume a checkpoint that has other weights, with each source going on from where it stood.
        allow_taken_down: Whether to give the release as stored, with the rows that were taken down since.
        **sampling: The keywords of `BatchSampler`, less `rank` and `world_size`, which are the trainer's. A bundle of
            `tts` or `stems` supplies a default batch size. With `block_size` they are the keywords of `BlockSampler`,
            and validation is packed too.

    Attributes:
        release: The number of the release. Unless it was given, it is None before `setup`.
        train_data: After `setup`, the training split's `Dataset`, filtered by `where`.
        val_data: After `setup`, each validation split's `Dataset`.
        val_data_keys: After `setup`, the names of the validation splits, in the order of their loaders.

    Example:
        from prep_assets.loading.lightning import DataModule

        data = DataModule("store", "speech", max_seconds=40, num_workers=0)
        data.setup("fit")  # trainer.fit(model, data, ckpt_path="last") does this and the rest
        batch = next(iter(data.train_dataloader()))
        assert data.val_data_keys == ["dev"]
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
        divide_validation: bool = False,
        reweight: bool = False,
        allow_taken_down: bool = False,
        **sampling: Any,
    ) -> None:
        super().__init__()
        self.store, self._name, self.release = store, name, release
        self._train_split, self._val_splits = train_split, [val_splits] if isinstance(val_splits, str) else val_splits
        self._given = {"val_batch_size": val_batch_size, "num_workers": num_workers}
        self._where, self._read_options, self._loader_options = where or {}, read_options or {}, loader_options or {}
        self._read_options = {"allow_taken_down": allow_taken_down, **self._read_options}
        self._sampling, self._divide_validation, self._reweight = sampling, divide_validation, reweight
        self._release_is_given = release is not None
        self._samplers: dict[Trainer | None, Sampler[Any, Any, Any]] = {}
        """The latest training sampler, under the trainer that it was made for."""
        self._restored: Mapping[str, Any] | None = None
        self.train_data: Dataset
        self.val_data: list[Dataset] = []
        self.val_data_keys: list[str] = []

    def setup(self, stage: str = "fit") -> None:
        """Open the training and validation splits, all of one release. Lightning calls this.

        If a takedown lands while the ranks are starting, they open the splits again until they agree.

        Args:
            stage: Lightning's stage. `"validate"` is refused if there is no validation split.
        """
        if self.release is None:  # A release may be published while the ranks start. They all take rank 0's.
            newest = self._open(self._train_split).release
            self.release = self.trainer.strategy.broadcast(newest) if self.trainer else newest
        self.train_data = self._open_alike(self._train_split).filter(**self._where)
        others = [name for name in self.train_data.splits if name != self.train_data.split]
        defaults = [name for name in others if any(fnmatchcase(name, each) for each in self._setting("val_splits"))]
        self.val_data_keys = defaults if self._val_splits is None else list(self._val_splits)
        self.val_data = [self._open_alike(split) for split in self.val_data_keys]
        if stage in ("validate", "valid") and not self.val_data:
            remedy = f"Name one in `val_splits`: {', '.join(others)}" if others else "Add one in prep.yaml, and build"
            raise ConfigError(f"{self._name!r} has no validation split. {remedy}.")

    def train_dataloader(self) -> Loader:
        """Return this rank's training `Loader`, at the checkpoint's position in a resumed run.

        Where a takedown has joined two steps into one, Lightning gets None for the other, and passes over it.
        """
        sampler, state = self._training_sampler(*self._ranks()), self._restored
        earlier = self._samplers.get(self.trainer)
        if state is None and earlier is not None and earlier.is_reweighted:
            state = earlier.state_dict()  # Lightning may ask for a new loader at each epoch.
        if state is not None:
            sampler.load_state_dict(state, reweight=self._reweight)
        self._samplers, self._restored = {self.trainer: sampler}, None
        return _TrainingLoader(sampler, self.trainer, self._reweight, **self._loader_arguments())

    def val_dataloader(self) -> list["_ValidationLoader"]:
        """Return a loader for each of `val_data_keys`. Each gives the same batches every time, and needs no state."""
        rank, ranks = self._ranks() if self._divide_validation else (0, 1)
        size, options = self._setting("val_batch_size"), self._loader_arguments()
        block_size = self._sampling.get("block_size")
        if block_size and self._given["val_batch_size"] is None:
            size = max(1, self._sampling.get("global_batch_size", 1) // self._ranks()[1])
        return [_ValidationLoader(dataset, size, options, rank, ranks, block_size) for dataset in self.val_data]

    def state_dict(self) -> dict[str, Any]:
        # Lightning saves the loader's state too, but does not restore it if the checkpoint ended an epoch, or if the
        # model asked for `estimated_stepping_batches`.
        """Return the release and the training position, which Lightning saves in each checkpoint."""
        sampler = self._samplers.get(self.trainer)
        return {"dataset": self._name, "release": self.release, "sampler": sampler.state_dict() if sampler else None}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go back to a checkpoint's release and position. A run that only evaluates keeps its own.

        Args:
            state_dict: What `state_dict` returned. The state of another dataset is ignored.
        """
        if state_dict.get("dataset") != self._name or (self.trainer and self.trainer.state.fn != "fit"):
            return
        if self.trainer and self._samplers.pop(self.trainer, None) is not None:
            # FSDP, DeepSpeed and tensor parallelism restore after the optimizers are made, which may have asked for a
            # loader. That is of the newest release, and Lightning has no public way to make it ask again.
            self.trainer.fit_loop._combined_loader = None
        if not self._release_is_given and self.release != state_dict["release"]:
            self.release = state_dict["release"]
            self.setup("fit")
        state = state_dict["sampler"]
        # At the start of an epoch `set_epoch` finds the place, and other settings may change.
        if state and (state["step"] or "reweighted" in state or self._reweight):
            self._restored = state
        elif state and _weighting(state["settings"]) != _weighting(self._sampling):
            message = "The checkpoint has other weights, so rows may repeat early"
            warnings.warn(f"{message}. `reweight=True` keeps each source's position.", stacklevel=2)

    def __getstate__(self) -> dict[str, Any]:
        check_sendable(self._read_options)
        return vars(self) | {"_samplers": {}}

    def _training_sampler(self, rank: int, ranks: int) -> Sampler[Any, Any, Any]:
        if "block_size" in self._sampling:
            return BlockSampler(self.train_data, rank=rank, world_size=ranks, **self._sampling)
        defaults = self.train_data.layout["loader"]
        names = ("drop_last",) if self._sampling.keys() & SIZES else ("drop_last", *SIZES)
        sampling = {name: defaults[name] for name in names if name in defaults} | self._sampling
        return BatchSampler(self.train_data, rank=rank, world_size=ranks, **sampling)

    def _ranks(self) -> tuple[int, int]:
        """Return this process's data-parallel rank, and how many there are. Tensor-parallel processes share one."""
        given = self.trainer.distributed_sampler_kwargs if self.trainer else None
        return (given["rank"], given["num_replicas"]) if given else (0, 1)

    def _open(self, split: str | None) -> Dataset:
        return open_dataset(self.store, self._name, split, release=self.release, **self._read_options)

    def _open_alike(self, split: str | None) -> Dataset:
        if not self.trainer:
            return self._open(split)
        strategy = self.trainer.strategy

        def all_agree(dataset: Dataset) -> bool:
            return strategy.reduce_boolean_decision(len(dataset) == strategy.broadcast(len(dataset)), all=True)

        return open_alike(self._open(split), all_agree)

    def _setting(self, name: str) -> Any:
        given = self._given.get(name)
        return self.train_data.layout["loader"].get(name, _DEFAULTS[name]) if given is None else given

    def _loader_arguments(self) -> dict[str, Any]:
        pinned = torch.cuda.is_available()
        return {"num_workers": self._setting("num_workers"), "pin_memory": pinned, **self._loader_options}


def _weighting(settings: Mapping[str, Any]) -> tuple[Any, ...]:
    weights = {str(name): weight for name, weight in (settings.get("weights") or {}).items()}
    return weights, settings.get("weight_by", "rows"), settings.get("temperature")


class _TrainingLoader(Loader):
    """Lightning restores a loader with no keywords, and validates only once it has been given `len` batches.

    So where a takedown has joined steps into one, a trainer gets None for the others, which it passes over.
    """

    def __init__(
        self, sampler: Sampler[Any, Any, Any], trainer: Trainer | None, reweight: bool, **options: Any
    ) -> None:
        super().__init__(sampler, **options)
        self._trainer, self._reweight = trainer, reweight

    def __iter__(self) -> Iterator[Any]:
        for batch in self.sampler.each_step(self._load):
            if batch is not None:
                yield batch
            elif self._trainer:
                # Lightning counts None as processed and not as started, and would then misread its own checkpoints.
                self._trainer.fit_loop.epoch_loop.batch_progress.increment_started()
                yield None

    def load_state_dict(self, state: Mapping[str, Any], *, reweight: bool = False) -> None:
        super().load_state_dict(state, reweight=reweight or self._reweight)


class _ValidationLoader:
    """A validation loader: each row of a split once over `ranks`, in order, and the same batches every time."""

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        options: dict[str, Any],
        rank: int = 0,
        ranks: int = 1,
        block_size: int | None = None,
    ) -> None:
        self.name, self._loader = dataset.split, None
        if dataset.taken_down:
            if not len(dataset):
                return
            # No state refers to these batches, so they are planned from the rows that are left.
            dataset = with_view(dataset, View(dataset.view.stored, dataset.view.selected, dataset.view.steps))
        in_order: dict[str, Any] = {"rank": rank, "world_size": ranks, "shuffle": False, "drop_last": False}
        sampler = (
            BlockSampler(dataset, block_size, batch_size * ranks, **in_order)
            if block_size
            else (DividingSampler if ranks > 1 else BatchSampler)(dataset, batch_size * ranks, **in_order)
        )
        self._loader = Loader(sampler, **options)

    def __len__(self) -> int:
        return len(self._loader or ())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if self._loader is None:
            return iter(())
        self._loader.sampler.seek(0)
        return iter(self._loader)

"""Any kind's rows as tensors, and a loader whose state counts the batches that the trainer has taken."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from prep_assets.errors import ConfigError, needs_extra
from prep_assets.loading.dataset import Dataset
from prep_assets.loading.sampling.base import Sampler

with needs_extra("torch"):
    import torch
    import torch.utils.data

__all__ = ["Loader", "TorchDataset"]


class TorchDataset(torch.utils.data.Dataset[dict[str, Any]]):
    """A dataset of any kind as a torch dataset. To sample and resume as well, use `Loader`.

    A row number gives that row, and a list of row numbers gives their padded batch. Arrays become tensors, and tokens
    become int64.

    Args:
        dataset: What `open_dataset` returned, or a view of it.

    Attributes:
        dataset: As given.

    Example:
        from prep_assets import open_dataset
        from prep_assets.loading.torch import TorchDataset

        rows = TorchDataset(open_dataset("store", "music"))
        one, batch = rows[0], rows[[3, 1, 4]]
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int | Sequence[int]) -> dict[str, Any]:
        return as_tensors(self.dataset.batch(index) if isinstance(index, Sequence) else self.dataset[index])


class _Batches(torch.utils.data.Dataset[dict[str, Any]]):
    """Gives the batch for what a sampler yields."""

    def __init__(self, read: Callable[[Any], dict[str, Any]]) -> None:
        self._read = read

    def __getitem__(self, indices: Any) -> dict[str, Any]:
        return as_tensors(self._read(indices))


def as_tensors(arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: _tensor(value) for name, value in arrays.items()}


def _tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(np.require(value, np.int64 if value.dtype.kind == "u" else None, "W"))


class Loader:
    """Reads a sampler's batches as tensors, in worker processes if asked, and resumes exactly.

    One loop over it is the rest of an epoch, and `len(loader)` counts the steps in a whole one. Tokens become int64.

    Use it in place of a `DataLoader` around the sampler, whose batches Lightning and Accelerate would divide among the
    ranks a second time. Accelerate's `prepare` leaves a `Loader` as it is, so move each batch to the device yourself,
    and give the loader to `register_for_checkpointing`. `skip_first_batches` refuses it.

    Args:
        sampler: A `BatchSampler`, or a `BlockSampler`, whose blocks the workers pack.
        **options: For torch's `DataLoader`: `num_workers`, `pin_memory` and so on. `in_order=False` is refused. Workers
            that start by forkserver or spawn get the dataset by pickle, so its `tokenizer` or `prompt` must be defined
            at the top level of a module.

    Attributes:
        sampler: As given.

    Example:
        from prep_assets.loading import BatchSampler, open_dataset
        from prep_assets.loading.torch import Loader

        loader = Loader(BatchSampler(open_dataset("store", "music"), global_batch_size=8), num_workers=0)
        batch = next(iter(loader))
        assert loader.state_dict()["step"] == 1
    """

    def __init__(self, sampler: Sampler[Any, Any, Any], **options: Any) -> None:
        if not options.get("in_order", True):
            raise ConfigError("A loader cannot resume exactly with `in_order=False`. Leave it out.")
        self.sampler, self._swappable = sampler, _SwappableSampler()
        # A loader draws a seed for its workers. With the global generator, a resume would shift the model's draws.
        options = {"generator": torch.Generator().manual_seed(torch.initial_seed()), **options}
        self._loader = torch.utils.data.DataLoader(
            _Batches(sampler.batch_reader()), batch_size=None, sampler=self._swappable, **options
        )

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.sampler.through(self._load)

    def _load(self, batches: Iterator[Any]) -> Iterable[dict[str, Any]]:
        self._swappable.batches = batches
        return self._loader

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, unless a state from within that epoch has just been loaded.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        self.sampler.set_epoch(epoch)

    @property
    def dataset(self) -> NoReturn:
        """Internal: refuses Accelerate's `skip_first_batches`, whose loader would start again from epoch 0."""
        raise _NotADataLoaderError(
            "A `Loader` is no `DataLoader`, so neither `skip_first_batches` nor the `Trainer` of `transformers` can "
            "resume it within an epoch. Use `prep_assets.loading.huggingface.Trainer`, or save the loader's "
            "`state_dict()` and give it to `load_state_dict`."
        )

    def __getitem__(self, index: Any) -> NoReturn:
        """Internal: refuses a trainer that was given this loader as its dataset."""
        raise ConfigError(
            "A `Loader` yields whole batches, and is no `train_dataset`. Give what `open_dataset` returned to "
            "`prep_assets.loading.huggingface.Trainer`."
        )

    def state_dict(self) -> dict[str, Any]:
        """Return the sampler's state. It counts the batches that were taken, and not those that were made ahead."""
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], *, reweight: bool = False) -> None:
        """Resume at the next step of a saved state, as the sampler's `load_state_dict` does.

        Args:
            state: What `state_dict` returned, on any rank.
            reweight: Whether the sampler's weights may differ from the state's.
        """
        self.sampler.load_state_dict(state, reweight=reweight)


class _NotADataLoaderError(ConfigError, AttributeError):
    """Code that only looks whether a loader has an attribute goes on without it."""


class _SwappableSampler:
    """Yields the current `batches`. A `DataLoader` keeps one sampler for life, and with it its persistent workers."""

    batches: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.batches

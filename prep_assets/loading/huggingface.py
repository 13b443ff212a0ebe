"""Hugging Face's `Trainer`, for datasets of flat ids."""

import json
import math
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from prep_assets.errors import ConfigError, needs_extra
from prep_assets.kinds.tokens.flat import NO_LABEL
from prep_assets.loading.dataset import Dataset
from prep_assets.loading.sampling.base import Sampler, SamplerError
from prep_assets.loading.sampling.batch_sampler import BatchSampler
from prep_assets.loading.sampling.block_sampler import BlockSampler
from prep_assets.loading.sampling.sharding import open_alike

with needs_extra("huggingface"):
    import torch
    import transformers
    from accelerate.data_loader import DataLoaderShard
    from accelerate.utils import gather_object
    from transformers.trainer import TRAINER_STATE_NAME
    from transformers.trainer_utils import sort_checkpoints

from prep_assets.loading.micro_batches import MicroReader, MicroSampler

__all__ = ["Trainer"]

_STATE_FILE = "sampler_state.json"
_START_ANEW = "`ignore_data_skip=True` takes up the model and the optimizer with the data that you gave."
_LEAK = 0.1
"""A row leaks into the next if it moves that row's outputs by this share of what it does as its prefix. A model that
keeps rows apart moves them by rounding at most."""


class Trainer(transformers.Trainer):
    """Sees every row once an epoch, and resumes exactly: on its checkpoint's release, with any number of processes.

    A step has `per_device_train_batch_size` blocks for each process and each of `gradient_accumulation_steps`. A
    resumed run keeps the checkpoint's blocks in a step, and accumulates as often as that takes.

    Args:
        *args, **options: As for `transformers.Trainer`. The datasets come from `open_dataset`, with `audio_offset`.
        block_size: Pack rows into blocks of this many ids. Without it, batch sizes count rows, which are padded.
        sampling: For the training sampler: `weights`, `mix_by`, `weight_by`, `temperature` and `shard_window`.

    Example:
        trainer = Trainer(model, args, train_dataset=ds, eval_dataset=held_out, block_size=2048)
        trainer.train(resume_from_checkpoint=True)
    """

    def __init__(
        self, *args: Any, block_size: int | None = None, sampling: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        self.block_size, self._sampling = block_size, sampling or {}
        self._resumed: dict[str, Any] | None = None
        self._training: MicroSampler | None = None
        self._keeps_rows_apart = False
        self._eval_totals: list[torch.Tensor] = []
        super().__init__(*args, **options)
        if options.get("data_collator") or any(args[2:3]):
            raise ConfigError("The dataset makes whole batches, so no `data_collator` would be called. Leave it out.")
        for dataset in (self.train_dataset, *self._eval_datasets().values()):
            if dataset is not None:
                self._check(dataset)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **options: Any) -> Any:
        """Train. `resume_from_checkpoint=True` takes the last whole checkpoint, or starts anew if there is none."""
        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoint = _last_checkpoint(self.args.output_dir)
        accumulation, is_other_data = self.args.gradient_accumulation_steps, self.args.ignore_data_skip
        self._resumed = _saved_state(Path(checkpoint)) if checkpoint and not is_other_data else None
        # Even on other data, the step decides the position. A later resume could not find it otherwise.
        self.args.ignore_data_skip = False
        try:
            return super().train(str(checkpoint) if checkpoint else None, *args, **options)
        finally:
            self.args.gradient_accumulation_steps, self.args.ignore_data_skip = accumulation, is_other_data

    def get_train_dataloader(self) -> Any:
        args, (rank, ranks) = self.args, self._ranks()
        self._settle_release(self._check(self.train_dataset))
        size = self._train_batch_size * ranks * args.gradient_accumulation_steps
        if self._resumed and (saved := self._resumed["settings"]["global_batch_size"]) != size:
            args.gradient_accumulation_steps = math.ceil(saved / (self._train_batch_size * ranks))
            self._tell(
                f"The run goes on with the checkpoint's total batch size of {saved}, not {size}, by "
                f"`gradient_accumulation_steps={args.gradient_accumulation_steps}`."
            )
            size = saved
        order = {
            "seed": args.seed if args.data_seed is None else args.data_seed,
            "shuffle": args.train_sampling_strategy != "sequential",
            "drop_last": args.dataloader_drop_last,
        }
        sampler = self._sampler(self.train_dataset, size, order | dict(self._sampling))
        if self._resumed:
            try:
                sampler.load_state_dict(self._resumed)
            except SamplerError as error:
                raise SamplerError(f"The checkpoint's data cannot be resumed. {error} {_START_ANEW}") from None
        self._training = MicroSampler(sampler, rank, ranks, args.gradient_accumulation_steps)
        return self._loader(self.train_dataset, self._training, args.dataloader_persistent_workers)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        is_finished = self.state.global_step >= self.state.max_steps  # Theirs would take one more step.
        dataloader.batch_sampler.skip(len(dataloader) if is_finished else num_batches)
        return dataloader

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        is_own = eval_dataset is None or isinstance(eval_dataset, str)
        return self.get_test_dataloader(self._eval_datasets()[eval_dataset] if is_own else eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        dataset, (rank, ranks) = self._check(test_dataset), self._ranks()
        sampler = self._sampler(dataset, self.args.eval_batch_size * ranks, {"shuffle": False, "drop_last": False})
        return self._loader(dataset, MicroSampler(sampler, rank, ranks, 1), is_persistent=False)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        self._expect_rows_apart()
        batches, count = super().get_batch_samples(epoch_iterator, num_batches, device)
        return batches, count.clamp(min=1) if isinstance(count, torch.Tensor) else count  # A step may have no row.

    def prediction_step(self, model: Any, inputs: dict[str, Any], *args: Any, **options: Any) -> Any:
        _, count = self.get_batch_samples(iter([inputs]), 1, self.args.device)
        own = (inputs["labels"] != NO_LABEL).sum().to(self.args.device)
        loss, *outputs = super().prediction_step(model, inputs, *args, **options)
        if loss is not None:
            # Where tokens are averaged across processes, the loss is a share of all their labels.
            is_share = count is not None and self.args.average_tokens_across_devices
            weight = (count.flatten()[0] if is_share else own).float()
            self._eval_totals.append(torch.stack([torch.where(own > 0, loss * weight, 0), weight]))
        # The processes' last batches may differ in size, and only tensors of one size can be gathered.
        pad = partial(self.accelerator.pad_across_processes, pad_index=NO_LABEL)
        return loss, *(None if each is None else pad(each) for each in outputs)

    def evaluation_loop(self, *args: Any, metric_key_prefix: str = "eval", **options: Any) -> Any:
        """Give the mean loss of all labels. The mean of the batches' losses would depend on how rows were packed."""
        self._eval_totals = []
        output = super().evaluation_loop(*args, metric_key_prefix=metric_key_prefix, **options)  # type: ignore[misc]
        if self._eval_totals and output.metrics is not None:
            loss, weight = self.accelerator.reduce(torch.stack(self._eval_totals).sum(0))
            output.metrics[f"{metric_key_prefix}_loss"] = (loss / weight).item()
        return output

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the release and the position beside the model, and so in every checkpoint."""
        if self._training and self.args.should_save:
            folder = Path(output_dir or str(self.args.output_dir))
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _STATE_FILE).write_text(json.dumps(self._training.state_at(self.state.global_step)))
        super().save_model(output_dir, _internal_call)

    def _check(self, dataset: Any) -> Dataset:
        if not isinstance(dataset, Dataset):
            raise ConfigError(f"This Trainer takes what `open_dataset` gives, not a {type(dataset).__name__}.")
        config = self._config()
        size = getattr(config.get_text_config(), "vocab_size", math.inf) if config else math.inf
        if size < dataset.vocab_size:
            raise ConfigError(
                f"The model has {size:,} ids, and {dataset.name!r} needs {dataset.vocab_size:,}. "
                "Call `model.resize_token_embeddings(ds.vocab_size)` first."
            )
        return dataset

    def _settle_release(self, given: Dataset) -> None:
        """Give all processes the same rows: those of the checkpoint's release, or else of the first process's."""
        is_resumed = self._resumed and self._resumed["dataset"] == given.name
        release = self._resumed["release"] if self._resumed and is_resumed else gather_object([given.release])[0]
        if is_resumed and release != given.release:
            self._tell(f"The run goes on with release {release} of {given.name!r}, which its checkpoint is of.")

        def settled(dataset: Dataset) -> Dataset:
            is_companion = (dataset.name, dataset.release) == (given.name, given.release)
            number = release if is_companion else gather_object([dataset.release])[0]
            first = dataset if number == dataset.release else dataset.reopened(number)
            return open_alike(first, lambda each: len(set(gather_object([len(each)]))) == 1)

        held_out = {name: settled(dataset) for name, dataset in self._eval_datasets().items() if dataset is not None}
        self.train_dataset, self.eval_dataset = settled(given), held_out.get(None, held_out or None)

    def _eval_datasets(self) -> dict[str | None, Any]:
        given: Any = self.eval_dataset
        return given if isinstance(given, dict) else {None: given}

    def _sampler(self, dataset: Any, size: int, order: dict[str, Any]) -> Sampler[Any, Any, Any]:
        if self.block_size is None:
            return BatchSampler(dataset, size, world_size=1, **order)
        return BlockSampler(dataset, self.block_size, size, world_size=1, **order)

    def _loader(self, dataset: Any, sampler: MicroSampler, is_persistent: bool) -> Any:
        """Return what `accelerator.prepare` would, had it not to divide the batches a second time."""
        args, attention = self.args, getattr(self._config(), "_attn_implementation", None) or ""
        return DataLoaderShard(
            MicroReader(dataset, self.block_size, joins_blocks="flash" in attention),
            batch_sampler=sampler,
            collate_fn=dict,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory and args.device.type != "cpu",
            persistent_workers=is_persistent,
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=args.dataloader_multiprocessing_context,
        )

    def _ranks(self) -> tuple[int, int]:
        """Return this process's data-parallel rank, and how many there are."""
        sharing = self.get_tp_size() * self.get_cp_size()
        return self.args.process_index // sharing, self.args.world_size // sharing

    def _config(self) -> Any:
        config = getattr(self.model, "config", None)
        return config if isinstance(config, transformers.PreTrainedConfig) else None

    def _expect_rows_apart(self) -> None:
        """Refuse a stock model that takes no notice of `position_ids`, as BLOOM and Mamba do not."""
        if self._keeps_rows_apart or self.block_size is None or not self._config():
            return
        model: Any = self.model
        probed = self.model_wrapped if self.is_fsdp_enabled or self.is_deepspeed_enabled else model.base_model
        model.eval()  # Each training step switches it back.
        with torch.no_grad(), self.accelerator.autocast():
            packed, joined = (_effect_of_first_row(probed, start, self.args.device) for start in (0, 16))
        if packed > _LEAK * joined:
            raise ConfigError(
                f"In this {type(model).__name__}, a packed row would see the rows before it. Leave out `block_size`, "
                "so that each row is a sequence of its own."
            )
        self._keeps_rows_apart = True

    def _tell(self, message: str) -> None:
        if self.is_world_process_zero():
            warnings.warn(f"{message} {_START_ANEW}", stacklevel=2)


def _effect_of_first_row(model: Any, second_start: int, device: torch.device) -> float:
    """Return how far other ids in a first row move the outputs of a second, whose positions start as given."""
    positions = torch.tensor([[*range(16), *range(second_start, second_start + 4)]], device=device)
    inputs = (torch.tensor([[*range(first, first + 16), *range(4, 8)]], device=device) for first in (0, 8))
    one, other = (model(input_ids=ids, position_ids=positions, use_cache=False)[0][0, 16:] for ids in inputs)
    return float((one.float() - other.float()).abs().mean())


def _last_checkpoint(folder: Any) -> str | None:
    """A job that was killed while it saved leaves a checkpoint without the file that is written last."""
    whole = [each for each in sort_checkpoints(folder) if Path(each, TRAINER_STATE_NAME).exists()]
    return whole[-1] if whole else None


def _saved_state(checkpoint: Path) -> dict[str, Any]:
    try:
        state: dict[str, Any] = json.loads((checkpoint / _STATE_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise ConfigError(f"{checkpoint} does not say which rows its run has seen: {error}. {_START_ANEW}") from None
    return state

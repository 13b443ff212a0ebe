"""A `Trainer` whose steps are those of a sampler."""

import math
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate.data_loader import DataLoaderShard
from accelerate.utils import gather_object

from prep_assets.errors import ConfigError, suggest
from prep_assets.loading.dataset import Dataset, reopened
from prep_assets.loading.huggingface.checkpoints import START_ANEW, Position, audio_offset_of, chosen_checkpoint
from prep_assets.loading.huggingface.evaluation import ExactEvaluation
from prep_assets.loading.huggingface.leaks import leaks
from prep_assets.loading.huggingface.micro_batches import MicroReader, MicroSampler
from prep_assets.loading.sampling.base import Sampler
from prep_assets.loading.sampling.batch_sampler import BatchSampler
from prep_assets.loading.sampling.block_sampler import BlockSampler
from prep_assets.loading.sampling.distributed import open_alike

_SAMPLING = ("weights", "mix_by", "weight_by", "temperature", "shard_window")


class Trainer(ExactEvaluation):
    """Hugging Face's `Trainer` for datasets that were opened with `audio_offset`. It packs rows, and resumes exactly.

    It sees every row once an epoch, unless `dataloader_drop_last` is set. The order follows `data_seed`, or else
    `seed`, and is the release's under `train_sampling_strategy="sequential"`. `eval_loss` is the mean over all labels
    of `eval_dataset`. Each checkpoint and saved model has its release and position in `sampler_state.json`.

    It is tested on one GPU and on two CPU processes, and not with FSDP, DeepSpeed, tensor parallelism or the kernels of
    flash attention.

    Args:
        *args: As for `transformers.Trainer`: the model, then its `TrainingArguments`. The model needs at least the
            dataset's `vocab_size` ids.
        block_size: Pack rows into blocks of this many ids, so that batch sizes count blocks. A row that does not fit is
            left out, never cut. By default, batch sizes count rows, which are padded. A model that would let packed
            rows see each other, such as BLOOM or Mamba, is refused. That check is not made under FSDP or DeepSpeed,
            nor of a plain `nn.Module`, and only warns if it cannot take a gradient.
        sampling: Keywords for the training sampler: `weights`, `mix_by`, `weight_by`, `temperature` and
            `shard_window`, as in `{"temperature": 2, "mix_by": "language"}`.
        **options: As for `transformers.Trainer`, except that `data_collator` is refused. `train_dataset` and
            `eval_dataset` are what `open_dataset` returned, or views of it.

    Example:
        from transformers import ByT5Tokenizer, LlamaConfig, LlamaForCausalLM, TrainingArguments

        from prep_assets import open_dataset
        from prep_assets.loading.huggingface import Trainer

        tokenizer = ByT5Tokenizer()
        ds = open_dataset("store", "talks", tokenizer=tokenizer, audio_offset=len(tokenizer))
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
        model = LlamaForCausalLM(LlamaConfig(vocab_size=ds.vocab_size, **sizes))
        args = TrainingArguments("run", per_device_train_batch_size=1, max_steps=2)
        Trainer(model, args, train_dataset=ds, block_size=1024).train(resume_from_checkpoint=True)
    """

    def __init__(
        self, *args: Any, block_size: int | None = None, sampling: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        self.block_size, self._sampling = block_size, sampling or {}
        self._resumed: Position | None = None
        self._training: MicroSampler | None = None
        self._is_checked_for_leaks = False
        super().__init__(*args, **options)
        if options.get("data_collator") or any(args[2:3]):
            raise ConfigError("The dataset makes whole batches, so no `data_collator` would be called. Leave it out.")
        if (strategy := self.args.train_sampling_strategy) not in ("random", "sequential"):
            raise ConfigError(f"This Trainer has no strategy {strategy!r}. To spare padding, give `block_size`.")
        if unknown := self._sampling.keys() - _SAMPLING:
            raise ConfigError(f"`sampling` takes no {min(unknown)!r}. {suggest(min(unknown), _SAMPLING)}")
        for dataset in (self.train_dataset, *self._eval_datasets().values()):
            if dataset is not None:
                self._check(dataset, "each dataset")

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **options: Any) -> Any:
        """Train. A resumed run sees the same rows in the same steps as one that was never stopped.

        If a newer release has appeared, a resumed run reopens the checkpoint's with the same filters, for evaluation
        too, so pin that release while the job lasts. If the number of processes or the batch size has changed, it
        keeps the checkpoint's total batch size, and accumulates gradients as often as that takes. If rows were taken
        down, it leaves them out and moves no other.

        To go on with other data or settings, set `ignore_data_skip=True` in the `TrainingArguments`. The run then takes
        up the model and the optimizer, and enters the new order at its step.

        Args:
            resume_from_checkpoint: A checkpoint's folder, or True for the last whole checkpoint in `output_dir`. True
                starts anew if there is none, as the default always does.
            *args: As for `transformers.Trainer.train`.
            **options: As for `transformers.Trainer.train`.

        Raises:
            PrepError: If the split, filter, seed, weights, `audio_offset`, `block_size` or packed rows' lengths differ
                from the checkpoint's, or if the checkpoint is from after a callback ended an epoch early.
        """
        checkpoint = chosen_checkpoint(resume_from_checkpoint, self.args.output_dir)
        accumulation, is_other_data = self.args.gradient_accumulation_steps, self.args.ignore_data_skip
        self._resumed = Position.load(checkpoint) if checkpoint and not is_other_data else None
        # Even on other data, the step decides the position. A later resume could not find it otherwise.
        self.args.ignore_data_skip = False
        try:
            return super().train(str(checkpoint) if checkpoint else None, *args, **options)
        finally:
            self.args.gradient_accumulation_steps, self.args.ignore_data_skip = accumulation, is_other_data

    def get_train_dataloader(self) -> Any:
        args, (rank, ranks) = self.args, self._ranks()
        self._agree_on_release(self._check(self.train_dataset, "`train_dataset`"))
        size = self._train_batch_size * ranks * args.gradient_accumulation_steps
        if self._resumed and (saved := self._resumed.sampler["settings"]["global_batch_size"]) != size:
            args.gradient_accumulation_steps = math.ceil(saved / (self._train_batch_size * ranks))
            self._warn_on_rank_zero(
                f"The run goes on with the checkpoint's total batch size of {saved}, not {size}, by "
                f"`gradient_accumulation_steps={args.gradient_accumulation_steps}`."
            )
            size = saved
        order = {
            "seed": args.seed if args.data_seed is None else args.data_seed,
            "shuffle": args.train_sampling_strategy == "random",
            "drop_last": args.dataloader_drop_last,
        }
        sampler = self._sampler(self.train_dataset, size, order | dict(self._sampling))
        if self._resumed:
            self._resumed.restore(sampler)
        self._training = MicroSampler(sampler, rank, ranks, args.gradient_accumulation_steps)
        return self._loader(self.train_dataset, self._training, args.dataloader_persistent_workers)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        is_finished = self.state.global_step >= self.state.max_steps  # Theirs would take one more step.
        dataloader.batch_sampler.skip(len(dataloader) if is_finished else num_batches)
        return dataloader

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        is_own = eval_dataset is None or isinstance(eval_dataset, str)
        return self.get_test_dataloader(self._eval_datasets().get(eval_dataset) if is_own else eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        dataset, (rank, ranks) = self._check(test_dataset, "the dataset to evaluate"), self._ranks()
        sampler = self._sampler(dataset, self.args.eval_batch_size * ranks, {"shuffle": False, "drop_last": False})
        return self._loader(dataset, MicroSampler(sampler, rank, ranks, 1), is_persistent=False)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        self._expect_rows_apart()
        batches, count = super().get_batch_samples(epoch_iterator, num_batches, device)
        return batches, count.clamp(min=1) if isinstance(count, torch.Tensor) else count  # A step may have no row.

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the release and the position beside the model, and so in every checkpoint."""
        if self._training and self.args.should_save:
            state, offset = self._training.state_at(self.state.global_step), audio_offset_of(self._training.dataset)
            Position(state, self.state.epoch or 0, offset).save(Path(output_dir or str(self.args.output_dir)))
        super().save_model(output_dir, _internal_call)

    def _check(self, dataset: Any, role: str) -> Dataset:
        if not isinstance(dataset, Dataset):
            raise ConfigError(f"As {role}, give what `open_dataset` returns, not {type(dataset).__name__}.")
        config = self._config()
        size = getattr(config.get_text_config(), "vocab_size", math.inf) if config else math.inf
        if size < dataset.vocab_size:
            raise ConfigError(
                f"The model has {size:,} ids, and {dataset.name!r} needs {dataset.vocab_size:,}. "
                "Call `model.resize_token_embeddings(ds.vocab_size)` first."
            )
        return dataset

    def _agree_on_release(self, given: Dataset) -> None:
        """Give all processes the same rows: those of the checkpoint's release, or else of the first process's."""
        state = self._resumed.sampler if self._resumed else {}
        is_resumed = state.get("dataset") == given.name
        release = gather_object([state["release"] if is_resumed else given.release])[0]
        if is_resumed and release != given.release:
            self._warn_on_rank_zero(
                f"The run goes on with release {release} of {given.name!r}, which its checkpoint is of."
            )

        def agreed(dataset: Dataset) -> Dataset:
            is_companion = (dataset.name, dataset.release) == (given.name, given.release)
            number = gather_object([release if is_companion else dataset.release])[0]
            first = dataset if number == dataset.release else reopened(dataset, number)
            return open_alike(first, lambda each: len(set(gather_object([len(each)]))) == 1)

        held_out = {name: agreed(dataset) for name, dataset in self._eval_datasets().items() if dataset is not None}
        self.train_dataset, self.eval_dataset = agreed(given), held_out.get(None, held_out or None)

    def _eval_datasets(self) -> dict[str | None, Any]:
        given: Any = self.eval_dataset
        return given if isinstance(given, dict) else {None: given}

    def _sampler(self, dataset: Any, size: int, order: dict[str, Any]) -> Sampler[Any, Any, Any]:
        if self.block_size is None:
            return BatchSampler(dataset, size, world_size=1, **order)
        return BlockSampler(dataset, self.block_size, size, world_size=1, **order)

    def _loader(self, dataset: Any, sampler: MicroSampler, is_persistent: bool) -> Any:
        """Make Accelerate's loader directly, since `accelerator.prepare` would divide the batches a second time."""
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
        """Refuse a model in which packed rows see each other. A sharded model cannot be run here to find out."""
        is_sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled or self.is_distributed_loading_by_transformers
        model: Any = self.model
        if self._is_checked_for_leaks or is_sharded or self.block_size is None or not hasattr(model, "base_model"):
            return
        try:
            with self.accelerator.autocast():
                is_leaking = leaks(model.eval())  # Each training step switches it back.
        except RuntimeError as error:  # Such as a layer that has no gradient here, which says nothing of a leak.
            warnings.warn(f"Whether this model keeps packed rows apart could not be checked: {error}", stacklevel=2)
            is_leaking = False
        if is_leaking:
            raise ConfigError(
                f"In this {type(model).__name__}, a packed row would see the rows before it. Leave out `block_size`, "
                "so that each row is a sequence of its own."
            )
        self._is_checked_for_leaks = True

    def _warn_on_rank_zero(self, message: str) -> None:
        if self.is_world_process_zero():
            warnings.warn(f"{message} {START_ANEW}", stacklevel=2)

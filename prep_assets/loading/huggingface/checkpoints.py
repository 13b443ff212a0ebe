"""Finds the checkpoint to resume, and keeps beside it which rows its run has seen."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from accelerate.utils import gather_object
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import sort_checkpoints

from prep_assets.errors import ConfigError
from prep_assets.loading.dataset import Dataset
from prep_assets.loading.sampling.base import Sampler, SamplerError

START_ANEW = "`ignore_data_skip=True` takes up the model and the optimizer with the data that you gave."
_FILE = "sampler_state.json"


class Position(NamedTuple):
    sampler: dict[str, Any]
    """The sampler's state at the trainer's step."""
    epochs: float
    """How many the trainer has counted."""
    audio_offset: int

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _FILE).write_text(json.dumps(self._asdict()))

    @classmethod
    def load(cls, folder: Path) -> "Position":
        try:
            return cls(**json.loads((folder / _FILE).read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise ConfigError(f"{folder} does not say which rows its run has seen: {error}. {START_ANEW}") from None

    def restore(self, sampler: Sampler[Any, Any, Any]) -> None:
        try:
            if (offset := audio_offset_of(sampler.dataset)) != self.audio_offset:
                raise SamplerError(f"It was saved with audio_offset={self.audio_offset}, not {offset}.")
            sampler.load_state_dict(self.sampler)
            if round(self.epochs * len(sampler)) != sampler.step:
                raise SamplerError("A callback ended an epoch early, so its step does not tell its place in the order.")
        except SamplerError as error:
            raise SamplerError(f"The checkpoint's data cannot be resumed. {error} {START_ANEW}") from None


def audio_offset_of(dataset: Dataset) -> int:
    return int(dataset.read_options["audio_offset"])


def chosen_checkpoint(wanted: Any, output_dir: Any) -> Path | None:
    """Return the folder that `resume_from_checkpoint` stands for, which must be of one step on every process."""
    if wanted is True:
        wanted = next(filter(_is_whole, reversed(sort_checkpoints(output_dir))), None)
    elif wanted and not Path(wanted).is_dir():
        raise ConfigError(f"There is no checkpoint at {wanted}.")
    folder = Path(wanted) if wanted else None
    if len(names := set(gather_object([folder.name if folder else "none"]))) > 1:
        raise ConfigError(
            f"The processes find different checkpoints: {', '.join(sorted(names))}. Give them one `output_dir` on a "
            "shared disk, or copy the checkpoint to each node and set `save_on_each_node=True`."
        )
    return folder


def _is_whole(folder: str) -> bool:
    """A job that was killed while it saved leaves a checkpoint without all of the file that is written last."""
    try:
        return bool(json.loads(Path(folder, TRAINER_STATE_NAME).read_bytes()))
    except (FileNotFoundError, ValueError):
        return False

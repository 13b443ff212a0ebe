"""The options of a `tts` bundle, under the names that existing training scripts use."""

import posixpath
import re
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from prep_assets.kinds.arranging import is_training
from prep_assets.kinds.base import Options, Paths

SEMANTIC_FOLDER = "audios-speech-tokenizer/semantic"
ACOUSTIC_FOLDERS = {
    "SPEECHTOKENIZER": "audios-speech-tokenizer/acoustic",
    "ENCODEC": "audios-encodec",
    "DAC": "audios-dac",
}
USUAL_MARKERS = (1025, 1026)
WITHOUT_EFFECT = ("train_bucket_size", "distributed", "world_size", "rank")


def _tidied(paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(path if "://" in path else posixpath.normpath(path) for path in paths))


Manifests = Annotated[Paths, AfterValidator(_tidied)]
Vocoder = Annotated[
    Literal["SPEECHTOKENIZER", "ENCODEC", "DAC", "NATIVE"], BeforeValidator(lambda given: str(given).upper())
]


class TtsOptions(Options):
    metapath: Manifests = ()
    val_metapath: Manifests = ()
    max_dataset_samples: int = -1
    buckets: int = Field(16, ge=1, le=10_000)
    """How many parts the entries are hashed into."""

    vocoder_type: Vocoder = "SPEECHTOKENIZER"
    n_codes: int = Field(1024, ge=1, lt=2**31)
    n_semantic_codes: int = Field(1024, ge=1, lt=2**31)
    codebooks: PositiveInt | None = None
    """By default, as many as most of the first few entries have."""
    markers: tuple[int, int] | None = None
    max_length: int = Field(1600, ge=2)
    frame_rate: PositiveFloat = 50.0

    speaker_vectors: str | None = None
    speaker_embedder: str | None = None
    speaker_size: PositiveInt = 512
    sample_rate: PositiveInt = 16000

    batch_size: PositiveFloat = 200.0
    val_batch_size: PositiveInt | None = None
    nworkers: NonNegativeInt = 16

    train_bucket_size: int | None = None
    distributed: bool | None = None
    world_size: int | None = None
    rank: int | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.manifests:
            raise ValueError("`metapath` is required: the training manifests, relative to `path`")
        if self.speaker_vectors and self.speaker_embedder:
            raise ValueError("give `speaker_vectors` or `speaker_embedder`, not both")
        if self.speaker_embedder and not re.fullmatch(r"\w[\w.]*:[\w.]+", self.speaker_embedder):
            raise ValueError("write `speaker_embedder` as package.module:function")
        first, second = self.turn_markers
        if first == second or not all(self._highest_pad < marker < 2**32 for marker in (first, second)):
            raise ValueError(f"`markers` must be two different numbers above {self._highest_pad}, the pad token")
        return self

    @property
    def _highest_pad(self) -> int:
        return max(self.n_codes, self.n_semantic_codes)

    @property
    def turn_markers(self) -> tuple[int, int]:
        """The frame that opens each turn. The default moves up where codes or padding would collide with it."""
        lowest = max(self._highest_pad + 1, USUAL_MARKERS[0])
        return self.markers or (lowest, lowest + 1)

    @property
    def dtype(self) -> Literal["<u2", "<u4"]:
        return "<u2" if max(self.turn_markers) < 2**16 else "<u4"

    @property
    def has_speakers(self) -> bool:
        return bool(self.speaker_vectors or self.speaker_embedder)

    @property
    def manifests(self) -> list[str]:
        return list(dict.fromkeys((*self.metapath, *self.val_metapath)))

    @property
    def splits(self) -> dict[str, tuple[str, ...]]:
        """Each split's manifests. A validation split is named after its manifest's folder, or else the file."""
        splits = {"train": self.metapath} if self.metapath else {}
        folders = Counter(map(_folder_name, self.val_metapath))
        for manifest in self.val_metapath:
            folder, file = _folder_name(manifest), posixpath.basename(manifest).split(".")[0]
            name = folder if folder and folders[folder] == 1 else f"{folder}_{file}".strip("_")
            if not name or is_training(name):
                name = f"val_{name}".rstrip("_")
            candidates = (name, *(f"{name}_{number + 2}" for number in range(len(splits))))
            splits[next(each for each in candidates if each not in splits)] = (manifest,)
        return splits


def _folder_name(manifest: str) -> str:
    return posixpath.basename(posixpath.dirname(manifest)).strip(".")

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
    """Speech that is tokenized already, as a `.npy` file for each utterance, in the layout that Pheme trains on.

    To train text-to-speech from recordings, use the `audio` kind. The keys here have the names that existing training
    scripts use.
    """

    path: str
    """The folder that holds the manifests. The tokens lie beside each manifest: the semantic ones in
    `audios-speech-tokenizer/semantic/<stem>.npy`, and the acoustic ones where `vocoder_type` says.
    """
    metapath: Manifests = ()
    """The training manifests, relative to `path`, such as `[train.json]`. They are joined in order, as the split
    `train`. It is required unless `val_metapath` is given.
    """
    val_metapath: Manifests = ()
    """The validation manifests, relative to `path`. Each is a split, named after its folder or, where that would not be
    unique, its file.
    """
    max_dataset_samples: int = -1
    """Keep only this many leading entries of each manifest. The rest are dropped as `capped`. Zero or less keeps
    all.
    """
    buckets: int = Field(16, ge=1, le=10_000)
    """Among how many parts the entries are divided, by a hash. Changing it rebuilds them all."""

    vocoder_type: Vocoder = "SPEECHTOKENIZER"
    """Where the acoustic tokens are, beside the manifest: `SPEECHTOKENIZER` reads `audios-speech-tokenizer/acoustic`,
    `ENCODEC` reads `audios-encodec`, and `DAC` reads `audios-dac`. `NATIVE` takes them from each entry's `quantization`
    field.
    """
    n_codes: int = Field(1024, ge=1, lt=2**31)
    """The vocabulary of the acoustic tokens. This number is also their pad token."""
    n_semantic_codes: int = Field(1024, ge=1, lt=2**31)
    """The vocabulary of the semantic tokens. This number is also their pad token."""
    codebooks: PositiveInt | None = None
    """How many acoustic codebooks every clip has.

    Default: as many as most of the first few clips have.
    """
    markers: tuple[int, int] | None = None
    """The token that fills the frame before a clip's first turn, and the one before its second turn. They must differ,
    and lie above both pad tokens.

    Default: `[1025, 1026]`, or higher to clear a larger vocabulary.
    """
    max_length: int = Field(1600, ge=2)
    """The most frames that a row keeps, markers included. A longer clip is cut to this."""
    frame_rate: PositiveFloat = 50.0
    """The frames in a second. It is used to cut a stretch, and to give the length of an entry with no `duration`.
    Unless `vocoder_type` is `SPEECHTOKENIZER`, either of those stops the build until this key is set.
    """

    speaker_vectors: str | None = None
    """A folder with a speaker vector for each clip, as `<stem>.npy`. It is looked for beside the manifest, below
    `path`, and beside `prep.yaml`. It cannot go with `speaker_embedder`.
    """
    speaker_embedder: str | None = None
    """A function that makes the speaker vectors, as `module:function`. The module may lie beside `prep.yaml`. A build
    calls it with the mono samples of `audios/<name>`, peak-scaled to 0.95, and their rate, which needs the `audio`
    extra. A vector is kept by its audio's content, so each clip is embedded once, and again if the module is edited.
    After a change elsewhere, such as to its weights, use `build --force`.
    """
    speaker_size: PositiveInt = 512
    """The length that every speaker vector must have."""
    sample_rate: PositiveInt = 16000
    """The rate that the audio for `speaker_embedder` must have. A clip at another rate is dropped."""

    batch_size: PositiveFloat = 200.0
    """The seconds in a training batch, padding included. It is the default for `max_seconds` of `DataModule`."""
    val_batch_size: PositiveInt | None = None
    """The clips in a validation batch of `DataModule`.

    Default: the number in `batch_size`.
    """
    nworkers: NonNegativeInt = 16
    """The default for `num_workers` of `DataModule`."""

    train_bucket_size: int | None = None
    """Has no effect, since batches are packed by length. It is accepted so that an old config can be pasted."""
    distributed: bool | None = None
    """Has no effect, as `train_bucket_size`."""
    world_size: int | None = None
    """Has no effect, as `train_bucket_size`."""
    rank: int | None = None
    """Has no effect, as `train_bucket_size`."""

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

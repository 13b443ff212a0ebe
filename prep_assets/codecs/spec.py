"""What a codec is: a bundle's `codec` section, what is known of the model without loading it, and a loaded one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from prep_assets.errors import ConfigError
from prep_assets.inputs.settings import Settings, names_object
from prep_assets.models.devices import Device


class CodecOptions(Settings):
    """The neural codec that turns sound into tokens, and back when you listen.

    Mimi, EnCodec and DAC need the `codec` extra. Another model, revision, or number of codebooks or channels has every
    recording encoded again.
    """

    model: str = Field(min_length=1)
    """A name on the Hugging Face hub, such as `kyutai/mimi`; a folder that `save_pretrained` wrote; or a class of your
    own, as `module:Class`. A folder wins over a hub model of the same name. The weights must be in `model.safetensors`.
    An EnCodec that is stereo, normalises or overlaps its chunks, as the 48 kHz one does, is refused.
    """
    codebooks: int | None = Field(None, ge=1)
    """How many of the model's first codebooks to keep. Mimi has 32.

    Default: 8 of Mimi or EnCodec; all of any other.
    """
    revision: str | None = Field(None, min_length=1)
    """A branch, tag or commit on the hub. The commit that is first found is written to `codecs.lock`, beside
    `prep.yaml`, and used from then on. Where that folder is read-only, give the whole commit here, and no lock is
    needed. For a folder or a class, this is the revision that it must have: a hash of the folder, or the class's
    `version`.

    Default: `main`.
    """
    device: Device | None = None
    """Where the model runs: `cpu`, `cuda` for every GPU, `cuda:N` for one, or `mps`.

    Default: `cuda` if there is a GPU; `cpu` for a class.
    """
    channels: int = Field(1, ge=1, le=2)
    """1 encodes the mean of a file's channels. 2 keeps stereo: the sides are encoded apart, which takes twice as long,
    and a frame holds the left side's codebooks and then the right side's. A mono file gives both sides the same, and a
    file of more than two channels gives both their mean. Mono and stereo bundles cannot share a dataset.
    """

    @model_serializer(mode="wrap")
    def _without_mono(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Keep the fingerprints and recorded settings of a bundle that does not set `channels`."""
        return {key: value for key, value in dump(self).items() if key != "channels" or self.channels > 1}

    @property
    def identity(self) -> dict[str, Any]:
        """What decides a recording's tokens besides `CodecSpec.identity`."""
        return self.model_dump(include={"channels"})

    @property
    def names_class(self) -> bool:
        return names_object(self.model)


RESAMPLER = "soxr-hq"
_ROW_S = 240
_LONGEST_ROW = 6016
_ROW_MULTIPLE = 64


class CodecStream(NamedTuple):
    name: str
    codebooks: int
    size: int


@dataclass(frozen=True)
class CodecSpec:
    """What is known of a codec without loading it."""

    model: str
    revision: str
    """A commit on the hub, a hash of a folder's content, or a class's `version`."""
    sample_rate: int
    frame_samples: int
    streams: tuple[CodecStream, ...]
    context_frames: int | None = None
    """How many frames on either side a frame's tokens depend on. None means the whole recording."""

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides a signal's tokens."""
        return {"model": self.model, "revision": self.revision, "codebooks": self.codebooks, "resampler": RESAMPLER}

    @property
    def codebooks(self) -> int:
        return sum(stream.codebooks for stream in self.streams)

    @property
    def sizes(self) -> list[int]:
        """The vocabulary of each codebook."""
        return [stream.size for stream in self.streams for _ in range(stream.codebooks)]

    @property
    def dtype(self) -> str:
        """The type of its tokens, which has room for a pad and an infer token."""
        return "<u2" if max(self.sizes) + 1 < 2**16 else "<u4"

    @property
    def rate_hz(self) -> float:
        return self.sample_rate / self.frame_samples

    @property
    def row_frames(self) -> int:
        """The default length of a row: four minutes, or as many frames as those have at 25 Hz if that is fewer."""
        return min(math.ceil(_ROW_S * self.rate_hz / _ROW_MULTIPLE) * _ROW_MULTIPLE, _LONGEST_ROW)

    @property
    def delays(self) -> list[int]:
        """Each codebook's delay in frames: 0, 1, 1... if the first stream is semantic (Moshi), else 0, 1, 2..."""
        first = self.streams[0]
        if first.name == "semantic":
            return [0] * first.codebooks + [1] * (self.codebooks - first.codebooks)
        return list(range(self.codebooks))

    def in_stereo(self) -> "CodecSpec":
        """Describe frames that hold the left side's codebooks, and then the right side's."""
        streams = (each._replace(name=f"{each.name}_{side}") for side in ("left", "right") for each in self.streams)
        return replace(self, streams=tuple(streams))


def first_codebooks(model: str, streams: Iterable[CodecStream], count: int) -> tuple[CodecStream, ...]:
    """Return the streams that hold a model's first `count` codebooks."""
    kept, left = [], count
    for stream in streams:
        if taken := min(stream.codebooks, left):
            kept.append(stream._replace(codebooks=taken))
            left -= taken
    if left:
        raise ConfigError(f"`codebooks` is {count}, and {model} has {count - left}. Ask for no more than that.")
    return tuple(kept)


Signal = NDArray[np.float32]
"""Mono samples at the codec's rate."""
Tokens = NDArray[np.integer[Any]]
"""Of shape (frames, codebooks)."""


class Codec(ABC):
    """A loaded model, which encodes and decodes on one device."""

    def __init__(self, spec: CodecSpec, device: str) -> None:
        self.spec, self.device = spec, device

    def encode(self, blocks: Iterable[Signal]) -> Tokens:
        """Encode a signal that comes in blocks of any sizes, with zeros up to a whole frame, in flat memory."""
        none = np.empty((0, self.spec.codebooks), self.spec.dtype)
        return np.concatenate([none, *(each.astype(none.dtype) for each in self._encode(self._padded(blocks)))])

    def encode_batch(self, signals: Sequence[Signal]) -> list[Tokens]:
        """Return what `encode` gives for each signal, in order."""
        return [self.encode([signal]) for signal in signals]

    def decode(self, tokens: Tokens) -> Signal:
        """Return the sound of some frames, which hold no pad token."""
        spec = self.spec
        if tokens.ndim != 2 or tokens.shape[1] != spec.codebooks:
            raise ConfigError(f"{spec.model} decodes (frames, {spec.codebooks}) tokens, not {tokens.shape}.")
        if ((tokens < 0) | (tokens >= spec.sizes)).any():
            raise ConfigError(f"Some tokens are outside the vocabulary of {spec.model}. Leave out any padding.")
        return self._decode(tokens) if len(tokens) else np.empty(0, np.float32)

    def _padded(self, blocks: Iterable[Signal]) -> Iterator[Signal]:
        count = 0
        for block in blocks:
            count += len(block)
            yield np.asarray(block, np.float32)
        yield np.zeros(-count % self.spec.frame_samples, np.float32)

    @abstractmethod
    def _encode(self, blocks: Iterator[Signal]) -> Iterator[Tokens]:
        """Yield the tokens of blocks that add up to whole frames."""

    @abstractmethod
    def _decode(self, tokens: Tokens) -> Signal: ...

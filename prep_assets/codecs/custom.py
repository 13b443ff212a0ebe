"""Runs a codec that the user names as `module:Class`, and checks all that it gives."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, PositiveInt

from prep_assets.audio.chunking import Window, windows
from prep_assets.codecs.spec import Codec, CodecOptions, CodecSpec, CodecStream, Signal, Tokens, first_codebooks
from prep_assets.errors import ConfigError, PrepError, UnexpectedError
from prep_assets.inputs.settings import Settings, class_attributes, import_object

_CHUNK_S = 30


class CodecClass(Protocol):
    """The members of a class that a bundle names as `codec: {model: "module:Class"}`. It needs no base class.

    Save it in a module beside `prep.yaml`, or install it. It is made once in each worker. Load weights and import torch
    in `__init__`, since planning reads only the class's attributes. A result of the wrong shape or type, or a token
    outside its vocabulary, fails the build and is never stored.

    Args:
        device: Where to run: the codec's `device`, by default `"cpu"`.

    Attributes:
        version: Any text. Change it whenever the same sound would give other tokens, or the old tokens stay in use.
        sample_rate: The rate of the samples that it takes and gives.
        frame_samples: The samples in one frame of tokens.
        streams: For each stream, its name, its number of codebooks and its vocabulary: `[("acoustic", 8, 1024)]`.
        context_frames: Optional: how many frames on either side a frame depends on. With it, the methods are given 30 s
            at a time, and that much context. Without it, they are given whole recordings.

    Example:
        import numpy as np

        class MuLaw:
            version = "1"
            sample_rate = 8000
            frame_samples = 4
            streams = [("samples", 4, 256)]
            context_frames = 0

            def __init__(self, device):
                pass

            def encode(self, samples):
                levels = np.sign(samples) * np.log1p(255 * np.abs(samples).clip(0, 1)) / np.log(256)
                return np.round((levels + 1) * 127.5).astype(int).reshape(-1, 4)

            def decode(self, tokens):
                levels = tokens.ravel() / 127.5 - 1
                return np.sign(levels) * (256 ** np.abs(levels) - 1) / 255
    """

    def __init__(self, device: str) -> None: ...

    def encode(self, samples: NDArray[np.float32]) -> ArrayLike:
        """Return the tokens of some sound, as integers of shape (frames, the codebooks of all streams).

        Args:
            samples: Mono samples at `sample_rate`, which fill whole frames.
        """

    def decode(self, tokens: NDArray[np.int64]) -> ArrayLike:
        """Return the sound of some tokens, as `frame_samples` floats for each frame. Only listening needs this method.

        Args:
            tokens: Of shape (frames, the codebooks that the bundle keeps).
        """


class _Attributes(Settings):
    """Checks the attributes of a `CodecClass`."""

    version: str
    sample_rate: PositiveInt
    frame_samples: PositiveInt
    streams: list[tuple[str, PositiveInt, Annotated[int, Field(ge=1, le=2**32 - 2)]]] = Field(min_length=1)
    context_frames: int | None = Field(None, ge=0)


def _inspect(name: str, folder: Path) -> tuple[Any, _Attributes]:
    found = import_object(name, folder)
    attributes = class_attributes(_Attributes, found, name)
    if not callable(getattr(found, "encode", None)):
        raise ConfigError(f"{name} has no method `encode(samples)`. Add one.")
    return found, attributes


def describe_class(options: CodecOptions, folder: Path) -> CodecSpec:
    """Describe a codec by its class attributes, without making an instance."""
    _, stated = _inspect(options.model, folder)
    streams = [CodecStream(*stream) for stream in stated.streams]
    kept = first_codebooks(options.model, streams, options.codebooks or sum(each.codebooks for each in streams))
    return CodecSpec(
        options.model, stated.version, stated.sample_rate, stated.frame_samples, kept, stated.context_frames
    )


class CustomCodec(Codec):
    """Gives the class whole recordings, or chunks of them if it says how much context a frame needs."""

    def __init__(self, spec: CodecSpec, device: str, folder: Path) -> None:
        super().__init__(spec, device)
        found, stated = _inspect(spec.model, folder)
        self._all_codebooks = sum(codebooks for _, codebooks, _ in stated.streams)
        self._instance: CodecClass = self._call(found, device)

    def _encode(self, blocks: Iterator[Signal]) -> Iterator[Tokens]:
        spec = self.spec
        for samples, start, stop in self._windows(blocks, spec.frame_samples):
            tokens = np.asarray(self._call(self._instance.encode, samples.copy()))
            shape = (len(samples) // spec.frame_samples, self._all_codebooks)
            if tokens.shape != shape or tokens.dtype.kind not in "iu":
                raise self._wrong("encode", f"{tokens.dtype} of shape {tokens.shape}, not integers of shape {shape}")
            tokens = tokens[start // spec.frame_samples : stop // spec.frame_samples, : spec.codebooks]
            if (outside := (tokens < 0) | (tokens >= spec.sizes)).any():
                raise self._wrong("encode", f"the token {tokens[outside][0]}, which is outside its stream's size")
            yield tokens

    def _decode(self, tokens: Tokens) -> Signal:
        if not hasattr(self._instance, "decode"):
            raise ConfigError(f"{self.spec.model} has no method `decode(tokens)`. Add one to listen to its rows.")
        hop, pieces = self.spec.frame_samples, []
        for frames, start, stop in self._windows(iter([tokens]), 1):
            samples = np.asarray(self._call(self._instance.decode, frames.astype(np.int64)))
            shape = (len(frames) * hop,)
            if samples.shape != shape or samples.dtype.kind != "f":
                raise self._wrong("decode", f"{samples.dtype} of shape {samples.shape}, not floats of shape {shape}")
            if not np.isfinite(samples).all():
                raise self._wrong("decode", "samples that are not finite")
            pieces.append(samples[start * hop : stop * hop].astype(np.float32))
        return np.concatenate(pieces)

    def _windows(self, blocks: Iterator[Any], per_frame: int) -> Iterator[Window]:
        if self.spec.context_frames is None:
            return windows(blocks, sys.maxsize)
        size, context = max(round(_CHUNK_S * self.spec.rate_hz), 1) * per_frame, self.spec.context_frames * per_frame
        return windows(blocks, size, context, context)

    def _call(self, function: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return function(argument)
        except PrepError:
            raise
        except Exception as error:
            raise UnexpectedError(f"{self.spec.model} raised {error!r}. Correct it, and try again.") from error

    def _wrong(self, method: str, what: str) -> UnexpectedError:
        return UnexpectedError(f"`{method}` of {self.spec.model} returned {what}. Correct it, and try again.")

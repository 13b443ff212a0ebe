"""Runs a codec that the user names as `module:Class`, and checks all that it gives."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from prep_assets.audio.chunking import Window, windows
from prep_assets.codecs.spec import Codec, CodecOptions, CodecSpec, CodecStream, Signal, Tokens, first_codebooks
from prep_assets.errors import ConfigError, PrepError, UnexpectedError
from prep_assets.inputs.settings import Origin, Settings, import_object, validate

_CHUNK_S = 30


class _Attributes(Settings):
    """What a codec's class says of itself."""

    version: str
    sample_rate: PositiveInt
    frame_samples: PositiveInt
    streams: list[tuple[str, PositiveInt, Annotated[int, Field(ge=1, le=2**32 - 2)]]] = Field(min_length=1)
    context_frames: int | None = Field(None, ge=0)


def _inspect(name: str, folder: Path) -> tuple[Any, _Attributes]:
    found = import_object(name, folder)
    given = {key: getattr(found, key) for key in _Attributes.model_fields if hasattr(found, key)}
    attributes = validate(_Attributes, given, Origin(f"The class attributes of {name}"))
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
        self._instance = self._call(found, device)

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

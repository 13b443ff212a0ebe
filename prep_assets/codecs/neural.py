"""Runs Mimi, EnCodec or DAC on a device: one signal as a stream, or many in batches."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils import parametrize

from prep_assets.codecs import networks
from prep_assets.codecs.checkpoint import Checkpoint
from prep_assets.codecs.spec import Codec, Signal, Tokens
from prep_assets.codecs.streaming import LayerStream, Step, run
from prep_assets.errors import ConfigError
from prep_assets.models.devices import one_thread
from prep_assets.models.precision import full_precision

_LARGEST_BATCH = 32
_SHORTEST_SHARE = 0.75
"""No signal in a batch is shorter than this share of the longest, which bounds the work spent on padding."""
_BATCH_BLOCK_SAMPLES = 1 << 18


class NeuralCodec(Codec):
    """Each half of the model is loaded when it is first used."""

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        super().__init__(checkpoint.spec, device)
        name, _, index = device.partition(":")
        if int(index or 0) >= getattr(torch, name).device_count():
            raise ConfigError(f"The codec's `device` is {device}, and torch finds none here. Correct it, or remove it.")
        self._checkpoint, self._batch_size = checkpoint, _LARGEST_BATCH

    @cached_property
    def _encoder(self) -> list[Step]:
        return networks.encoder(self._checkpoint, self.device)

    @cached_property
    def _decoder(self) -> list[Step]:
        return networks.decoder(self._checkpoint, self.device)

    def encode_batch(self, signals: Sequence[Signal]) -> list[Tokens]:
        """Encode signals of like length together. When memory runs out, this and all later batches are halved."""
        frames = [-(-len(signal) // self.spec.frame_samples) for signal in signals]
        waiting = sorted(range(len(signals)), key=lambda index: -frames[index])
        found: dict[int, Tokens] = {}
        while waiting:
            longest = frames[waiting[0]]
            batch = [index for index in waiting[: self._batch_size] if frames[index] >= longest * _SHORTEST_SHARE]
            if len(batch) == 1 or not longest:
                found |= {index: self.encode([signals[index]]) for index in batch}
            else:
                try:
                    tokens = self._encode_together([signals[index] for index in batch], [frames[i] for i in batch])
                except torch.OutOfMemoryError:
                    self._batch_size = len(batch) // 2
                    continue
                found |= zip(batch, tokens, strict=True)
            del waiting[: len(batch)]
        return [found[index] for index in range(len(signals))]

    def _encode_together(self, signals: list[Signal], frames: list[int]) -> list[Tokens]:
        ends = [count * self.spec.frame_samples for count in frames]
        with one_thread():
            tokens = np.concatenate(self._run(self._encoder, _side_by_side(signals, max(ends)), ends))
        return [tokens[:count, item].astype(self.spec.dtype) for item, count in enumerate(frames)]

    def _encode(self, blocks: Iterator[Signal]) -> Iterator[Tokens]:
        with self._explain_memory(), one_thread():
            chunks = self._run(self._encoder, (block[:, None, None] for block in blocks))
        return (chunk[:, 0] for chunk in chunks)

    def _decode(self, tokens: Tokens) -> Signal:
        with self._explain_memory():
            samples = np.concatenate(self._run(self._decoder, [tokens[:, None].astype(np.int64)]))[:, 0, 0]
        # A DAC with an odd stride gives a few samples too few.
        return np.pad(samples, (0, len(tokens) * self.spec.frame_samples - len(samples)))

    def _run(self, steps: list[Step], blocks: Iterable[NDArray[Any]], ends: Sequence[int] = ()) -> list[NDArray[Any]]:
        with torch.inference_mode(), parametrize.cached(), full_precision(self.device):
            stream = LayerStream((torch.tensor(block, device=self.device) for block in blocks), ends)
            return [chunk.cpu().numpy().copy() for chunk in run(steps, stream)]

    @contextmanager
    def _explain_memory(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise ConfigError(
                f"{self.device} has too little free memory for {self.spec.model}, even with one recording at a time. "
                "Free some, or give the codec `device: cpu`."
            ) from error


def _side_by_side(signals: list[Signal], length: int) -> Iterator[Signal]:
    """Yield blocks of shape (time, batch, 1), with zeros after each signal's end."""
    for start in range(0, length, _BATCH_BLOCK_SAMPLES):
        block = np.zeros((min(_BATCH_BLOCK_SAMPLES, length - start), len(signals), 1), np.float32)
        for item, signal in enumerate(signals):
            piece = signal[start : start + len(block)]
            block[: len(piece), item, 0] = piece
        yield block

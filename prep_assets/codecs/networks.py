"""The encoders and decoders of Mimi, EnCodec and DAC, as steps of a stream. The layers are those of `transformers`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor, nn

from prep_assets.codecs.checkpoint import Checkpoint
from prep_assets.codecs.streaming import Convolutions, Step, framewise, stateful
from prep_assets.errors import ConfigError
from prep_assets.models.weights import WEIGHTS


def encoder(checkpoint: Checkpoint, device: str) -> list[Step]:
    """Return the steps from samples to tokens. They keep no weight of the decoder."""
    model, count = _load(checkpoint, device, unused="decoder"), checkpoint.spec.codebooks
    quantizer = model.quantizer
    if checkpoint.family == "mimi":
        half, asked = model.encoder, max(count, model.config.num_semantic_quantizers)
        return [
            *_seanet(_time_major(half.encoder_seanet).layers, is_causal=True),
            _transformer(half.encoder_transformer),
            Convolutions([half.downsample], is_causal=True),
            framewise(lambda latents: quantizer.encode(latents, asked)[:count].transpose(0, 1)),
        ]
    if checkpoint.family == "encodec":
        quantizer.layers = quantizer.layers[:count]
        return [*_seanet(model.encoder.layers), framewise(lambda latents: quantizer.encode(latents).transpose(0, 1))]
    half = model.encoder
    layers = [half.conv1, *half.block, half.snake1, half.conv2]
    return [*_seanet(layers), framewise(lambda latents: quantizer(latents, count)[1])]


def decoder(checkpoint: Checkpoint, device: str) -> list[Step]:
    """Return the steps from tokens to samples. They keep no weight of the encoder."""
    model = _load(checkpoint, device, unused="encoder")
    half, quantizer = model.decoder, model.quantizer
    if checkpoint.family == "mimi":
        return [
            framewise(quantizer.decode),
            Convolutions([half.upsample]),
            _transformer(half.decoder_transformer),
            *_seanet(half.decoder_seanet.layers),
        ]
    if checkpoint.family == "encodec":
        return [framewise(lambda codes: quantizer.decode(codes.transpose(0, 1))), *_seanet(half.layers)]
    layers = [half.conv1, *half.block, half.snake1, half.conv2, half.tanh]
    return [framewise(lambda codes: quantizer.from_codes(codes)[0]), *_seanet(layers)]


def _load(checkpoint: Checkpoint, device: str, unused: str) -> Any:
    folder = checkpoint.fetch()
    remedy = "Delete it, so that it is downloaded again." if checkpoint.is_on_hub else "Save the model again."
    with _quiet(), torch.random.fork_rng(devices=[]):  # Making EnCodec's layers draws random numbers.
        model_type = getattr(transformers, f"{checkpoint.family.title()}Model")
        config = model_type.config_class.from_pretrained(folder)
        if checkpoint.family == "mimi":
            setattr(config, f"{unused}_config", None)
            config.num_quantizers = max(checkpoint.spec.codebooks, config.num_semantic_quantizers + 1)
        try:
            model, report = model_type.from_pretrained(
                folder,
                config=config,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                use_kernels=False,  # Those from the hub would make tokens depend on what a machine could download.
            )
        except (OSError, SafetensorError) as error:
            raise ConfigError(f"{folder / WEIGHTS} cannot be read: {error}. {remedy}") from error
    # Left alone, `transformers` would fill these with random numbers.
    if lacking := sorted([*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]):
        raise ConfigError(f"{folder / WEIGHTS} lacks {lacking[0]} in the shape that its config.json gives. {remedy}")
    setattr(model, unused, None)
    return model.to(device)


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep each worker from printing a progress bar, and a table of the weights that it leaves out."""
    logging: Any = transformers.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _seanet(layers: Iterable[Any], is_causal: bool = False) -> Iterator[Step]:
    """Yield a step for each LSTM, and for the convolutions up to each change of rate."""
    group: list[nn.Module] = []
    for layer in layers:
        is_lstm = hasattr(layer, "lstm")
        if not is_lstm:
            group.append(layer)
        if group and (is_lstm or _changes_rate(layer)):
            yield Convolutions(group, is_causal)
            group = []
        if is_lstm:
            yield stateful(_with_skip(layer.lstm))
    yield Convolutions(group, is_causal)


def _changes_rate(layer: nn.Module) -> bool:
    return any(isinstance(each, nn.Conv1d | nn.ConvTranspose1d) and each.stride[0] > 1 for each in layer.modules())


def _with_skip(lstm: nn.LSTM) -> Callable[[Tensor, Any], tuple[Tensor, Any]]:
    def advance(chunk: Tensor, state: Any) -> tuple[Tensor, Any]:
        result, state = lstm(chunk, state)
        return result + chunk, state

    return advance


def _transformer(layers: nn.Module) -> Step:
    """Return the step for Mimi's transformer. Its cache keeps only the sliding window, so it does not grow."""

    def advance(chunk: Tensor, cache: Any) -> tuple[Tensor, Any]:
        output = layers(chunk.transpose(0, 1), cache=cache, use_cache=True)
        return output.last_hidden_state.transpose(0, 1), output.cache

    return stateful(advance)


def _time_major(seanet: Any) -> Any:
    """Replace each of Mimi's padded convolutions by a `_CausalConv`."""
    for name, layer in list(seanet.named_modules()):
        if isinstance(getattr(layer, "conv", None), nn.Conv1d):
            seanet.set_submodule(name, _CausalConv(layer.conv))
    return seanet


class _CausalConv(nn.Module):
    """A convolution with zeros on the left, on values whose channels lie side by side in memory.

    That is the order in which the kernels work, and only `conv2d` takes it. `conv1d` copies to it and back each time.
    """

    def __init__(self, conv: nn.Conv1d) -> None:
        super().__init__()
        self.conv, (self._stride,), (self._dilation,) = conv, conv.stride, conv.dilation
        self._padding = (conv.kernel_size[0] - 1) * self._dilation + 1 - self._stride
        conv.weight.data = conv.weight.data.mT.contiguous().mT

    def forward(self, values: Tensor) -> Tensor:
        if self.conv.in_channels == self._stride == self._dilation == 1:  # `conv2d` sees no order in one channel.
            taps = nn.functional.pad(values[:, 0], (self._padding, 0)).unfold(1, self._padding + 1, 1)
            return nn.functional.linear(taps.contiguous(), self.conv.weight[:, 0], self.conv.bias).mT
        planes, weight = (each.mT.contiguous()[:, None].permute(0, 3, 1, 2) for each in (values, self.conv.weight))
        result = torch.conv2d(
            planes, weight, self.conv.bias, (1, self._stride), (0, self._padding), (1, self._dilation)
        )
        return result[:, :, 0, : values.shape[-1] // self._stride]

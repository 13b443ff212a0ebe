"""Finds a `transformers` codec in a folder or on the hub, and describes it from its `config.json` alone."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prep_assets.codecs.spec import CodecOptions, CodecSpec, CodecStream, first_codebooks
from prep_assets.errors import ConfigError
from prep_assets.models.weights import CONFIG, HUB_NAME, WEIGHTS, download, pinned_commit, saved_digest
from prep_assets.store.hashing import fingerprint

_USUAL_CODEBOOKS = 8
_MIMI_CODEBOOKS, _MIMI_LAYERS, _MIMI_WINDOW = 32, 8, 250
"""The defaults in `transformers`, on which the `config.json` of kyutai/mimi may rely."""
_CONVOLVED_FRAMES = 64
"""Further than the convolutions of any of these codecs reach."""


@dataclass(frozen=True)
class Checkpoint:
    spec: CodecSpec
    family: str
    """`mimi`, `encodec` or `dac`."""
    folder: Path
    is_on_hub: bool

    def fetch(self) -> Path:
        """Return the folder, with the weights in it."""
        if self.is_on_hub:
            download(self.spec.model, WEIGHTS, self.spec.revision)
        return self.folder


def find_checkpoint(options: CodecOptions, project: Path) -> Checkpoint:
    """Find the model that `options` name. A folder, which may be relative to `project`, comes before the hub."""
    model, folder = options.model, project / Path(options.model).expanduser()
    is_on_hub = not folder.is_dir()
    if is_on_hub:
        if not HUB_NAME.fullmatch(model):
            raise ConfigError(
                f"The codec {model!r} is not a folder in {project}, a hub name such as kyutai/mimi, or `module:Class`."
            )
        revision = pinned_commit(model, options.revision, project)
        folder = download(model, CONFIG, revision).parent
    else:
        revision = fingerprint([saved_digest(folder / name) for name in (CONFIG, WEIGHTS)])
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        frame_samples, streams = _shape(model, config)
        sample_rate = int(config["sampling_rate"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(f"{folder / CONFIG} is not a codec's, as `save_pretrained` writes it: {error!r}.") from error
    family, count = config["model_type"], sum(stream.codebooks for stream in streams)
    usual = count if family == "dac" else min(count, _USUAL_CODEBOOKS)
    kept = first_codebooks(model, streams, options.codebooks or usual)
    spec = CodecSpec(model, revision, sample_rate, frame_samples, kept, _context_frames(config))
    return Checkpoint(spec, family, folder, is_on_hub)


def _shape(model: str, config: dict[str, Any]) -> tuple[int, list[CodecStream]]:
    """Return the samples in a frame, and all the streams."""
    family = config.get("model_type")
    if family not in ("mimi", "encodec", "dac"):
        raise ConfigError(f"{model} is a {family!r} model, not Mimi, EnCodec or DAC. Wrap it in a `module:Class`.")
    size = config["codebook_size"]
    if family == "dac":
        return math.prod(config["downsampling_ratios"]), [CodecStream("acoustic", config["n_codebooks"], size)]
    if config["audio_channels"] != 1:
        raise ConfigError(f"{model} encodes stereo, and recordings are encoded in mono. Choose a mono model.")
    hop = math.prod(config["upsampling_ratios"])
    if family == "mimi":
        halves_rate = config.get("frame_rate", config.get("_frame_rate")) in (None, config["sampling_rate"] / hop / 2)
        if not (halves_rate and config["use_causal_conv"] and config["pad_mode"] == "constant"):
            raise ConfigError(f"{model} is a Mimi that cannot be streamed. Wrap it in a `module:Class`.")
        semantic = config["num_semantic_quantizers"]
        acoustic = config.get("num_quantizers", _MIMI_CODEBOOKS) - semantic
        return 2 * hop, [CodecStream("semantic", semantic, size), CodecStream("acoustic", acoustic, size)]
    if config["normalize"] or config.get("chunk_length_s") or config["norm_type"] != "weight_norm":
        raise ConfigError(
            f"{model} normalises or overlaps its chunks, which rows of tokens cannot hold. "
            "Choose an EnCodec that does not, such as facebook/encodec_24khz."
        )
    bits_per_s = math.ceil(config["sampling_rate"] / hop) * math.ceil(math.log2(size))
    return hop, [CodecStream("acoustic", int(1000 * config["target_bandwidths"][-1] // bits_per_s), size)]


def _context_frames(config: dict[str, Any]) -> int | None:
    """Return how many frames to each side can affect a frame's tokens, or None if there is no limit."""
    if config["model_type"] == "encodec":  # Its LSTM may remember anything.
        return None
    if config["model_type"] == "dac":
        return _CONVOLVED_FRAMES
    # Each layer of Mimi looks back one window, which counts two steps for each frame.
    window = config.get("sliding_window", _MIMI_WINDOW)
    return int(config.get("num_hidden_layers", _MIMI_LAYERS) * window // 2 + _CONVOLVED_FRAMES) if window else None

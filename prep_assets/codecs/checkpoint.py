"""Finds a `transformers` model in a folder or on the hub, and describes it from its `config.json` alone.

A model on the hub is held at one commit. A branch moves, and any program on the machine can move the hub cache's copy
of it. So the commit that a project first finds is written beside its `prep.yaml`, and the hub is then asked only for
files that the cache lacks.
"""

import json
import math
import re
import uuid
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from prep_assets.backends.local import LocalLocation
from prep_assets.codecs.spec import CodecOptions, CodecSpec, CodecStream, first_codebooks
from prep_assets.errors import ConfigError, StorageError, needs_extra
from prep_assets.store.hashing import file_digest, fingerprint

CONFIG, WEIGHTS = "config.json", "model.safetensors"
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_USUAL_CODEBOOKS = 8
_MIMI_CODEBOOKS = 32
"""The default in `transformers`, on which the `config.json` of kyutai/mimi relies."""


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
    if is_on_hub := not folder.is_dir():
        if not HUB_NAME.fullmatch(model):
            raise ConfigError(
                f"The codec {model!r} is not a folder in {project}, a hub name such as kyutai/mimi, or `module:Class`."
            )
        revision = pinned_commit(model, options.revision, project, CONFIG)
        folder = download(model, CONFIG, revision).parent
    else:
        revision = fingerprint([_digest(folder / name) for name in (CONFIG, WEIGHTS)])
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        frame_samples, streams = _shape(model, config)
        sample_rate = int(config["sampling_rate"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(f"{folder / CONFIG} is not a codec's, as `save_pretrained` writes it: {error!r}.") from error
    family, count = config["model_type"], sum(stream.codebooks for stream in streams)
    usual = count if family == "dac" else min(count, _USUAL_CODEBOOKS)
    kept = first_codebooks(model, streams, options.codebooks or usual)
    return Checkpoint(CodecSpec(model, revision, sample_rate, frame_samples, kept), family, folder, is_on_hub)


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


def _digest(path: Path) -> str:
    if not path.is_file():
        raise ConfigError(f"{path.parent} has no {path.name}. Write the model there with `save_pretrained`.")
    status = path.stat()
    return _digest_version(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(64)
def _digest_version(path: Path, *version: int) -> str:
    with LocalLocation(str(path.absolute())).open() as file:
        return file_digest(path.name, iter(partial(file.read, 1 << 20), b""))


LOCK_FILE = "codecs.lock"
_COMMIT = re.compile(r"[0-9a-f]{40}")


def pinned_commit(model: str, revision: str | None, project: Path, probe: str) -> str:
    """Return the commit that `revision` stands for in a project. The first time, the file `probe` is downloaded."""
    if revision and _COMMIT.fullmatch(revision):
        return revision
    lock, key = project / LOCK_FILE, f"{model}@{revision or 'main'}"
    if key not in _read(lock):
        commit = download(model, probe, revision).parent.name
        try:
            draft = lock.with_name(f".{LOCK_FILE}.{uuid.uuid4().hex}")
            draft.write_text(json.dumps({key: commit} | _read(lock), indent=2, sort_keys=True) + "\n")
            draft.replace(lock)
        except OSError as error:
            raise ConfigError(
                f"{lock} cannot be written: {error.strerror}. Give the codec {model} `revision: {commit}` instead."
            ) from error
    return _read(lock)[key]


def _read(lock: Path) -> dict[str, str]:
    try:
        pins: dict[str, str] = json.loads(lock.read_bytes()) if lock.exists() else {}
        if all(_COMMIT.fullmatch(commit) for commit in pins.values()):
            return pins
    except (ValueError, TypeError, AttributeError):
        pass
    raise ConfigError(f"{lock} does not map models to commits. Restore it, or delete it to take the hub's newest.")


def download(model: str, name: str, revision: str | None) -> Path:
    """Return a model's file in the hub cache. If it is there and `revision` is a commit, no request is made."""
    with needs_extra("codec"):
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        return Path(hf_hub_download(model, name, revision=revision))
    except LocalEntryNotFoundError as error:
        raise StorageError(
            f"The hub did not give {name} of {model}, and it is not in the cache. "
            "Check the name and the connection, or give `model` a folder."
        ) from error
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ConfigError(
            f"{name} of {model} at {revision or 'main'} cannot be downloaded: {cause}",
            "Check `model` and `revision`, and set HF_TOKEN if the model is private or gated.",
        ) from error

"""Finds the codec that a bundle's settings name, to encode with, or that a release names, to decode its rows.

A name in a store is never a reason to run code.
"""

import re
import sys
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from prep_assets.codecs.checkpoint import Checkpoint, find_checkpoint
from prep_assets.codecs.custom import CustomCodec, describe_class
from prep_assets.codecs.spec import Codec, CodecOptions, CodecSpec
from prep_assets.errors import ConfigError, MissingError, needs_extra
from prep_assets.models.devices import CPU, best_device
from prep_assets.models.weights import CONFIG, HUB_NAME, WEIGHTS, download

DEMO_CODEC = "prep_assets.codecs.demo:DemoCodec"

_FOLDER_REVISION = re.compile(r"[0-9a-f]{32}")
_LOADING = threading.Lock()


def describe_codec(options: CodecOptions, folder: Path) -> CodecSpec:
    """Describe a codec without loading it. `folder` is the project's. Only a project's first call asks the hub."""
    return _find(options, folder)[0]


def load_codec(options: CodecOptions, folder: Path) -> Codec:
    """Return the codec, which stays loaded between calls.

    With a description's `revision` in `options`, this is the codec that was described, or else an error.
    """
    spec, checkpoint = _find(options, folder)
    with _LOADING:
        return _load(spec, checkpoint, codec_device(options), folder)


def codec_device(options: CodecOptions) -> str:
    """Return where a codec runs: on its `device`, or for a `transformers` model on the GPU if there is one."""
    return options.device or (CPU if options.names_class else best_device())


def _find(options: CodecOptions, folder: Path) -> tuple[CodecSpec, Checkpoint | None]:
    checkpoint = None if options.names_class else find_checkpoint(options, folder)
    spec = checkpoint.spec if checkpoint else describe_class(options, folder)
    if options.revision not in (None, spec.revision) and not (checkpoint and checkpoint.is_on_hub):
        raise ConfigError(
            f"The codec {options.model} has revision {spec.revision}, not {options.revision}. "
            "Restore that one, or build again with this one."
        )
    return spec, checkpoint


@lru_cache(2)
def _load(spec: CodecSpec, checkpoint: Checkpoint | None, device: str, folder: Path) -> Codec:
    if checkpoint is None:
        return CustomCodec(spec, device, folder)
    with needs_extra("codec"):
        from prep_assets.codecs.neural import NeuralCodec

        return NeuralCodec(checkpoint, device)


@dataclass(frozen=True)
class Playback:
    """Loads the codecs that releases name, to decode rows. They run on the CPU, and leave a trainer's GPU alone."""

    folder: Path
    """Where a model's relative path starts, and where a class's module may lie."""
    trusted: frozenset[str] = frozenset()
    """The `module:Class` names that the user has given, which may be imported."""
    download: bool = True
    model: str | None = None
    """Where the codec is now, in place of where the release says. It must still be the recorded revision."""
    _loaded: dict[CodecOptions, Codec] = field(default_factory=dict, init=False, repr=False, compare=False)

    def codec(self, identity: dict[str, Any]) -> Codec:
        """Load the codec of a layout's `codec`, at its revision if it has one."""
        stated = {key: identity.get(key) for key in ("codebooks", "revision")}
        options = CodecOptions(model=self.model or identity["model"], device="cpu", **stated)
        if options not in self._loaded:
            self._loaded[options] = load_codec(self._permitted(options), self.folder)
        return self._loaded[options]

    def _permitted(self, options: CodecOptions) -> CodecOptions:
        """Check that a codec may be loaded. One on the hub is given its commit, so that no lock file is written."""
        if options.names_class:
            module, _, attribute = options.model.partition(":")
            is_imported = module in sys.modules and attribute in vars(sys.modules[module])
            if not (is_imported or options.model in (DEMO_CODEC, self.model, *self.trusted)):
                raise ConfigError(
                    f"The release names the codec {options.model}, which is not imported on its word alone. "
                    f"If you trust it, `import {module}` first, or give that name as `codec` (`--codec`)."
                )
            return options
        if (self.folder / Path(options.model).expanduser()).is_dir():
            return options
        if not HUB_NAME.fullmatch(options.model) or _FOLDER_REVISION.fullmatch(options.revision or ""):
            raise MissingError(
                f"The codec {options.model} is not a folder in {self.folder}. Say where it is with `codec` (`--codec`)."
            )
        config = download(options.model, CONFIG, options.revision) if self.download else _cached(options)
        return options.model_copy(update={"revision": config.parent.name})


def _cached(options: CodecOptions) -> Path:
    """Return a model's config in the hub cache, if its weights are there too. No request is made."""
    with needs_extra("codec"):
        from huggingface_hub import try_to_load_from_cache

    config, weights = (
        try_to_load_from_cache(options.model, name, revision=options.revision) for name in (CONFIG, WEIGHTS)
    )
    if not (isinstance(config, str) and isinstance(weights, str)):
        raise MissingError(f"{options.model} is not on this machine. `prep-assets listen` downloads it.")
    return Path(config)

"""Writes the project that `demo` builds: a sample of every kind."""

import os
import tempfile
from pathlib import Path
from typing import Any

from prep_assets.cli.output import warn
from prep_assets.deployment import write_dagster_files
from prep_assets.errors import ConfigError, some
from prep_assets.kinds import NAMES, kind_named
from prep_assets.scaffold import write_config
from prep_assets.storage import LocalLocation
from prep_assets.storage.local import translated

_MARK = ".prep-assets-demo"
_WRITTEN_LATER = ("store", "out")


def write_demo(folder: Path) -> Path:
    """Returns its `prep.yaml`. An earlier demo is left as it is, edits included, and nothing else is replaced."""
    config = folder / "prep.yaml"
    if (folder / _MARK).exists() and config.exists():
        return config
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder. Give another: prep-assets demo DIR.")
    with translated(LocalLocation(str(folder))):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f"{_MARK}-", dir=folder) as aside:
            _write_samples(Path(aside))
            names = sorted(os.listdir(aside), key=lambda name: name == config.name)
            if taken := [name for name in (*names, *_WRITTEN_LATER) if os.path.lexists(folder / name)]:
                raise ConfigError(f"{folder} already holds {some(taken)}. Give another folder: prep-assets demo DIR.")
            (folder / _MARK).touch()
            for name in names:
                Path(aside, name).rename(folder / name)
    write_dagster_files(config)
    return config


def _write_samples(folder: Path) -> None:
    sections: dict[str, dict[str, Any]] = {"bundles": {}, "datasets": {}}
    for name in NAMES:
        try:
            sample = kind_named(name).write_sample(folder)
        except ConfigError as error:
            warn(f"The {name} sample is left out. {error}")
            continue
        for section, entries in sample.items():
            sections[section] |= entries
    write_config(folder / "prep.yaml", **sections)

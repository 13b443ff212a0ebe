"""Writes the project that `demo` builds: a sample of every kind."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prep_assets.backends import LocalLocation
from prep_assets.backends.local import map_os_errors, scratch_folder
from prep_assets.errors import ConfigError, abbreviate
from prep_assets.scaffold.project_files import write_config, write_dagster_files
from prep_assets.scaffold.samples import audio, interviews, speakers, stems, text, tokens, tts

SHOWS = {
    "interviews": "Cut into utterances; voices held out; a score filter; a copy found; Parquet",
    "talks": "Whole recordings with their text, encoded by a codec",
    "music": "Tokens that were made already, cut into windows; faulty tracks dropped",
    "speech": "Tokens of speech that were made already, with text and speaker vectors",
    "separation": "Songs and their stems, cut into chunks for source separation",
    "verification": "Folders of speakers, with a trial list whose speakers never train",
    "mono": "Files of sentences, merged without duplicates and capped",
}
"""What each dataset is there to show."""
_SAMPLES = (interviews, audio, tokens, tts, stems, speakers, text)
_MARK = ".prep-assets-demo"
_WRITTEN_LATER = ("store", "out")


def write_demo(folder: Path, warn: Callable[[str], None]) -> Path:
    """Write the demo and return its `prep.yaml`. An earlier demo is kept, edits included, and nothing is replaced."""
    config = folder / "prep.yaml"
    if (folder / _MARK).exists() and config.exists():
        return config
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder. Give another: prep-assets demo DIR.")
    with map_os_errors(LocalLocation(str(folder))):
        folder.mkdir(parents=True, exist_ok=True)
        with scratch_folder(f"{_MARK}-", folder) as aside:
            missing_extra = _write_samples(Path(aside))
            names = sorted(os.listdir(aside), key=lambda name: name == config.name)
            if taken := [name for name in (*names, *_WRITTEN_LATER) if os.path.lexists(folder / name)]:
                raise ConfigError(
                    f"{folder} already holds {abbreviate(taken)}. Give another folder: prep-assets demo DIR."
                )
            (folder / _MARK).touch()
            for name in names:
                Path(aside, name).rename(folder / name)
    write_dagster_files(config)
    if missing_extra:
        warn(f"The samples with sound are left out, since {missing_extra} Then run `demo` on a new folder.")
    return config


def _write_samples(folder: Path) -> ConfigError | None:
    """Write the samples and their settings. If a missing extra leaves some out, return the error that says so."""
    sections: dict[str, dict[str, Any]] = {"bundles": {}, "datasets": {}}
    missing_extra = None
    for module in _SAMPLES:
        try:
            sample = module.write_sample(folder)
        except ConfigError as error:
            missing_extra = error
            continue
        for section, entries in sample.items():
            sections[section] |= entries
    write_config(folder / "prep.yaml", **sections)
    return missing_extra

"""Starts a project: finds the bundles in a folder, and writes the settings for them."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from prep_assets.deployment import write_dagster_files
from prep_assets.errors import ConfigError, PrepError
from prep_assets.kinds import NAMES, kind_named
from prep_assets.storage import Location, Locator

_NOTHING_FOUND = """\
# No bundle was recognised. Describe yours like this:
#
# bundles:
#   songs:
#     kind: tokens
#     path: bundles/v1/songs
#     manifest: manifests/songs.jsonl
# datasets:
#   music:
#     export: out/music
#     splits:
#       val: [{bundle: songs, parts: "0"}]
#       tr: [{bundle: songs, parts: "1-"}]
"""


@dataclass
class Scaffold:
    written: list[str] = field(default_factory=list)
    bundles: dict[str, str] = field(default_factory=dict)
    """The kind of each."""
    warnings: list[str] = field(default_factory=list)


def scaffold(config: Path, data: str) -> Scaffold:
    if config.exists():
        raise ConfigError(f"{config} exists already. Edit it, or move it away to start again.")
    folder, made = Locator()(data), Scaffold()
    if not folder.remote and not os.path.isdir(str(folder)):
        raise ConfigError(f"{folder} is not a folder. Give the folder that holds the data.")

    def spell(location: Location) -> str:
        relative = os.path.relpath(str(location), config.absolute().parent)
        return str(location) if location.remote or relative.startswith("../../") else relative

    bundles: dict[str, dict[str, Any]] = {}
    for kind in NAMES:
        try:
            for name, options in kind_named(kind).recognise(folder, spell).items():
                bundles[f"{name}_{kind}" if name in bundles else name] = options
        except PrepError as error:
            made.warnings.append(f"Looking for {kind} bundles: {error}")
    made.bundles = {name: options["kind"] for name, options in bundles.items()}
    made.warnings += [
        f"{name}: check `rate_hz`, which the data does not show, and each stream's `size`, which is a guess."
        for name, options in bundles.items()
        if "rate_hz" in options.get("layout", ())
    ]
    if not bundles:
        made.warnings.append(f"No bundle was recognised in {folder}. {config} shows how to describe one.")
    write_config(config, bundles, {name: {"bundles": [name]} for name in bundles})
    made.written = [str(path) for path in (config, *write_dagster_files(config))]
    return made


def write_config(config: Path, bundles: dict[str, Any], datasets: dict[str, Any]) -> None:
    sections = {"bundles": bundles, "datasets": datasets}
    body = yaml.safe_dump(sections, sort_keys=False, allow_unicode=True, default_flow_style=False)
    config.parent.mkdir(parents=True, exist_ok=True)
    head = "store: store  # or s3://bucket/prefix\nseed: 0\n"
    config.write_text(head + (body if bundles else _NOTHING_FOUND), encoding="utf-8")

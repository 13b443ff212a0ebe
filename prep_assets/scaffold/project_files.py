"""Writes a project's files: `prep.yaml`, with each guess as a comment, and those that make it a Dagster deployment."""

import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from prep_assets.backends import LocalLocation
from prep_assets.backends.cores import default_workers
from prep_assets.errors import one_line
from prep_assets.inputs.settings import KeyPath
from prep_assets.inputs.yaml import dump_yaml
from prep_assets.scaffold.detectors.findings import Guess

_WIDTH = 120
_HEAD = "store: store  # or s3://bucket/prefix\nseed: 0\n"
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


def write_config(
    config: Path, bundles: dict[str, Any], datasets: dict[str, Any], guesses: Mapping[str, Sequence[Guess]] = {}
) -> None:
    """Write the settings. `guesses` are by bundle."""
    comments: dict[KeyPath, list[Guess]] = {}
    for name, own in guesses.items():
        for guess in own:
            *above, key = guess.setting.split(".")
            comments.setdefault(("bundles", name, *above, key), []).append(guess)
    body = "".join(_mapping({"bundles": bundles, "datasets": datasets}, (), comments))
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(_HEAD + (body if bundles else _NOTHING_FOUND), encoding="utf-8")


def _mapping(values: dict[str, Any], path: KeyPath, comments: dict[KeyPath, list[Guess]]) -> Iterator[str]:
    indent = "  " * len(path)
    absent = [str(place[-1]) for place in comments if place[:-1] == path and place[-1] not in values]
    for key in (*values, *absent):
        guesses = comments.get((*path, key), [])
        for guess in guesses:
            text = f"{'To do' if guess.needs_action else 'Guess'}: {one_line(guess.text)}"
            lines = textwrap.wrap(text, _WIDTH - len(indent) - 2, break_long_words=False, break_on_hyphens=False)
            yield from (f"{indent}# {line}\n" for line in lines)
        heading = dump_yaml({key: None}).splitlines()  # YAML writes a very long key on a line of its own.
        if key in absent:
            yield f"{indent}# {key}:\n"
        elif isinstance(values[key], dict) and values[key] and len(heading) == 1:
            yield f"{indent}{heading[0].removesuffix(' null')}\n"
            yield from _mapping(values[key], (*path, key), comments)
        else:
            yield textwrap.indent(dump_yaml({key: values[key]}), indent)


WORKSPACE = """\
# The definitions follow $PREP_ASSETS_CONFIG, or else ./prep.yaml, or else ./demo/prep.yaml.
load_from:
  - python_module:
      module_name: prep_assets.defs.location
      location_name: prep_assets
"""

_INSTANCE = """\
concurrency:
  runs:
    max_concurrent_runs: {runs}  # A run keeps one core busy.

# A run whose process died starts again. Storage errors are retried inside a run, and bad data never is.
run_retries:
  enabled: true
  max_retries: 2
  retry_on_asset_or_op_failure: false

# This ends a hung run. The parts that it finished stay built.
run_monitoring:
  enabled: true
  poll_interval_seconds: 15
  max_runtime_seconds: 3600

retention:
  sensor:
    purge_after_days:
      skipped: 2

telemetry:
  enabled: false
nux:
  enabled: false
"""


def instance_settings(runs: int | None = None) -> str:
    """Return the text of `dagster.yaml`, by default for this machine."""
    return _INSTANCE.format(runs=runs or default_workers())


def write_dagster_files(config: Path) -> list[Path]:
    """Write `workspace.yaml` and `dagster.yaml` beside `config`, unless they exist. Returns those written."""
    texts = {config.with_name("workspace.yaml"): WORKSPACE, config.with_name("dagster.yaml"): instance_settings()}
    absent = [path for path in texts if not os.path.lexists(path)]
    for path in absent:
        LocalLocation(str(path.absolute())).write(texts[path].encode())
    return absent

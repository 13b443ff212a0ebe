"""Each split's entries as a manifest that existing trainers read. The tokens stay where they are."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from prep_assets.kinds.base import ExportFolder, Rows
from prep_assets.kinds.tts.manifest import INLINE_CODES
from prep_assets.kinds.tts.turns import turn_starts
from prep_assets.store.exclusions import whole_of

_VERSION = 1
"""Raise this when the same rows give other bytes, so that no earlier file is reused."""


def export_split(name: str, splits: Mapping[str, Rows], layout: dict[str, Any], folder: ExportFolder) -> None:
    made_from = [_VERSION, name, layout, folder.scan(name).fingerprint()]
    folder.reuse_or_write(made_from, lambda: _write_manifests(name, splits[name], layout, folder))


def _write_manifests(name: str, rows: Rows, layout: dict[str, Any], folder: ExportFolder) -> None:
    """Write a split's manifest, or one for each folder that it spans, since trainers look for files beside it."""
    by_folder: dict[str, dict[str, int]] = defaultdict(dict)
    paths, keys, shards, places = (rows.column(column).to_pylist() for column in ("path", "key", "shard", "row"))
    # A manifest's order jumps from shard to shard, so the entries are read in the order that they are stored.
    entries = {row: json.dumps(_entry(rows, row, layout)) for row in np.lexsort((places, shards)).tolist()}
    for row, (path, key) in enumerate(zip(paths, keys, strict=True)):
        by_folder[path.removesuffix(f"audios/{whole_of(key)}").rstrip("/") or "."][key] = row
    for number, (beside, members) in enumerate(by_folder.items(), 1):
        file_name = f"{name}.json" if len(by_folder) == 1 else f"{name}.{number}.json"
        with folder.create(file_name, rows=len(members), beside=beside) as file:
            for place, (key, row) in enumerate(members.items()):
                line = f"{json.dumps(key)}: {entries[row]}"
                file.write((",\n" if place else "{\n").encode() + line.encode())
            file.write(b"\n}\n")
        if stretch := next((key for key in members if key != whole_of(key)), None):
            folder.warn(file_name, f"lists stretches, such as {stretch}. A trainer must cut them by their `offset`.")


def _entry(rows: Rows, row: int, layout: dict[str, Any]) -> dict[str, Any]:
    entry = {key: value for key, value in rows.meta(row).items() if key not in ("id", "dataset", "path")}
    if layout["vocoder_type"] == "NATIVE":
        tokens = rows.array(row)
        turns = np.split(tokens, turn_starts(tokens, layout["markers"])[1:])
        entry |= {field: turn[1:, 1:].T.tolist() for field, turn in zip(INLINE_CODES, turns, strict=False)}
    return entry

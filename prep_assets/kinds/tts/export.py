"""Each split's entries as a manifest that existing trainers read. The tokens stay where they are."""

import json
from collections import defaultdict
from typing import Any

import numpy as np

from prep_assets.kinds.base import ExportFolder, Rows
from prep_assets.kinds.tts.clips import INLINE_CODES
from prep_assets.kinds.tts.turns import turn_starts


def export_split(name: str, rows: Rows, layout: dict[str, Any], folder: ExportFolder) -> None:
    """A manifest is read from beside its files, so a split that spans folders gives one for each."""
    by_folder: dict[str, dict[str, int]] = defaultdict(dict)
    paths, keys, shards, places = (rows.column(column).to_pylist() for column in ("path", "key", "shard", "row"))
    # A manifest's order jumps from shard to shard, so the entries are read in the order that they are stored.
    entries = {row: json.dumps(_entry(rows, row, layout)) for row in np.lexsort((places, shards)).tolist()}
    for row, (path, key) in enumerate(zip(paths, keys, strict=True)):
        by_folder[path.removesuffix(f"audios/{key}").rstrip("/") or "."][key] = row
    for number, (beside, members) in enumerate(by_folder.items(), 1):
        file_name = f"{name}.json" if len(by_folder) == 1 else f"{name}.{number}.json"
        with folder.create(file_name, rows=len(members), beside=beside) as file:
            for place, (key, row) in enumerate(members.items()):
                line = f"{json.dumps(key)}: {entries[row]}"
                file.write((",\n" if place else "{\n").encode() + line.encode())
            file.write(b"\n}\n")


def _entry(rows: Rows, row: int, layout: dict[str, Any]) -> dict[str, Any]:
    entry = {key: value for key, value in rows.meta(row).items() if key not in ("id", "dataset", "path")}
    if layout["vocoder_type"] == "NATIVE":
        tokens = rows.array(row)
        turns = np.split(tokens, turn_starts(tokens, layout["markers"])[1:])
        entry |= {field: turn[1:, 1:].T.tolist() for field, turn in zip(INLINE_CODES, turns, strict=False)}
    return entry

"""Speech-token rows as existing trainers take them: in batches, or as a manifest of each split."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.kinds.base import ExportFolder, Reader, RowAccess, Rows
from prep_assets.kinds.collate import pad
from prep_assets.kinds.tts.manifest import INLINE_CODES
from prep_assets.kinds.tts.turns import turn_starts
from prep_assets.store.exclusions import whole_of


class TtsReader(Reader):
    def item(self, rows: Rows, row: int, epoch: int) -> dict[str, Any]:
        tokens = rows.array(row)
        item = {
            "acoustic": tokens[:, 1:].astype(np.int64),
            "semantic": tokens[None, :, 0].astype(np.int64),
            "path": rows.cell("path", row),
        }
        if self.layout["speaker_size"]:
            item["speaker"] = self._speakers(rows, [row], [tokens])[0]
        return item

    def batch(self, rows: Rows, picks: Sequence[tuple[int, int]]) -> dict[str, Any]:
        numbers = [row for row, _ in picks]
        tokens = [rows.array(row) for row in numbers]
        acoustic, mask = pad([each[:, 1:] for each in tokens], self.layout["n_codes"], dtype=np.int64)
        semantic, _ = pad([each[:, 0] for each in tokens], self.layout["n_semantic_codes"], dtype=np.int64)
        return {
            **({"speaker": self._speakers(rows, numbers, tokens)} if self.layout["speaker_size"] else {}),
            "tts_quantize_input": acoustic,
            "tts_quantize_output": acoustic.copy(),  # Trainers mask the input in place.
            "quantize_mask": ~mask,
            "f_names": [rows.cell("path", row) for row in numbers],
            "semantic_tokens": semantic,
            "quantization_lengths": np.array([len(each) for each in tokens], np.int64),
        }

    def record(self, rows: RowAccess, row: int) -> dict[str, NDArray[Any] | str]:
        names = ("tokens", "speakers") if self.layout["speaker_size"] else ("tokens",)
        return {name: rows.array(row, name) for name in names}

    def _speakers(self, rows: Rows, numbers: list[int], tokens: list[NDArray[Any]]) -> NDArray[np.float32]:
        """Return a speaker vector for each frame, from the one that is stored for each turn."""
        speakers = np.zeros((len(numbers), max(map(len, tokens)), self.layout["speaker_size"]), np.float32)
        for slot, row, frames in zip(speakers, numbers, tokens, strict=True):
            starts = turn_starts(frames, self.layout["markers"])
            for start, vector in zip(starts, rows.array(row, "speakers"), strict=False):
                slot[start : len(frames)] = vector
        return speakers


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

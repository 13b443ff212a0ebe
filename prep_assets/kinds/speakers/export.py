"""The manifests and the label table that existing trainers read."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import starmap
from typing import Any

from prep_assets.inputs.csv import defused, write_table
from prep_assets.kinds.base import ExportFolder, Rows
from prep_assets.kinds.speakers.reader import INDEX_COLUMNS, MANIFEST_COLUMNS, manifest_line
from prep_assets.store.format import Contents

_VERSION = 2
"""Raise this when the same rows give other bytes, so that no earlier file is reused."""
_USUAL_SPLITS = ("train", "dev", "enroll", "test")
_BLOCK_ROWS = 1 << 16


def export(contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
    """Write the manifests and the label table. Trainers open all four manifests, so an absent split gets a header."""
    for name in dict.fromkeys([*_USUAL_SPLITS, *splits]):
        made_from = [_VERSION, name, folder.scan(name).fingerprint() if name in contents.splits else None]
        folder.reuse_or_write(made_from, partial(_write_manifest, name, splits, folder))
    speakers = next(bundle.extras["speakers"] for bundle in contents.bundles.values() if bundle.extras)
    with folder.create("spk_id2label.txt", rows=len(speakers)) as file:
        file.write("".join(f"{defused(speaker)} {label}\n" for label, speaker in enumerate(speakers)).encode())


def _write_manifest(name: str, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
    with folder.create(f"{name}.csv", rows=len(splits.get(name, ()))) as file:
        write_table(file, MANIFEST_COLUMNS, _lines(splits[name]) if name in splits else (), paths=["wav"])


def _lines(rows: Rows) -> Iterator[tuple[Any, ...]]:
    columns = [rows.column(name) for name in INDEX_COLUMNS]
    for first in range(0, len(rows), _BLOCK_ROWS):
        block = (column.slice(first, _BLOCK_ROWS).to_pylist() for column in columns)
        yield from starmap(manifest_line, zip(*block, strict=True))

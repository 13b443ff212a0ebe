"""The three files of each split that existing trainers read."""

import json
from typing import Any

import numpy as np

from prep_assets.kinds.base import ExportFolder, Rows
from prep_assets.kinds.tokens.reader import TokensReader

_BUFFER_BYTES = 4 << 20


def export_split(name: str, rows: Rows, layout: dict[str, Any], folder: ExportFolder) -> None:
    reader = TokensReader(layout)
    shape, dtype = reader.padding.shape, reader.padding.dtype
    buffer = np.empty((max(1, _BUFFER_BYTES // reader.padding.nbytes), *shape), dtype)
    with folder.create(f"data_{name}.bin", dtype=dtype.name, shape=[len(rows), *shape]) as data:
        for first in range(0, len(rows), len(buffer)):
            numbers = range(first, min(first + len(buffer), len(rows)))
            reader.fill(buffer, rows, numbers)
            data.write(buffer[: len(numbers)].data)

    info: dict[str, dict[str, Any]] = {}
    with folder.create(f"metas_{name}.jsonl", rows=len(rows)) as metas:
        for number in range(len(rows)):
            meta = rows.meta(number)
            info.setdefault(meta["dataset"], {"idx_list": [], "task": meta["task"]})["idx_list"].append(number)
            metas.write(json.dumps(meta).encode("ascii") + b"\n")
    with folder.create(f"info_{name}.json") as file:
        file.write(json.dumps(info).encode("ascii"))

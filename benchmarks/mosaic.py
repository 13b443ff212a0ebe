"""MosaicML Streaming's side of `benchmarks.loading`, which runs it in an environment of its own. Prints seconds.

`write` takes the rows of the classic export from memory, without their padding, hashes its shards and fsyncs them, as
a build does. `read` fills the batches that `batches.npy` lists.
"""

import os
import sys
import time
from pathlib import Path
from types import ModuleType

import numpy as np

# Its ready-made datasets are not used here, and import a torchvision that fails beside a CPU build of torch.
for unused in ("vision", "text", "multimodal"):
    sys.modules[f"streaming.{unused}"] = ModuleType(unused)

from streaming import MDSWriter, StreamingDataset  # noqa: E402

PADDING = np.tile(np.array([4000] + [2048] * 12, np.uint16), (6016, 1))


def write() -> float:
    classic, metas = np.memmap("out/data_tr.bin", np.uint16, "r"), Path("out/metas_tr.jsonl").read_text().splitlines()
    padded = zip(classic.reshape(-1, *PADDING.shape), np.load("lengths.npy"), strict=True)
    rows = [np.array(row[:length]) for row, length in padded]
    started = time.perf_counter()
    with MDSWriter(out="mds", columns={"tokens": "ndarray:uint16", "meta": "str"}, hashes=["xxh3_128"]) as writer:
        for row, meta in zip(rows, metas, strict=True):
            writer.write({"tokens": row, "meta": meta})
    for file in Path("mds").iterdir():
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
    return time.perf_counter() - started


def read() -> float:
    dataset, batches = StreamingDataset(local="mds", batch_size=32), np.load("batches.npy").tolist()
    for _ in range(2):  # The first pass opens the shards, as it does for the others.
        started = time.perf_counter()
        for batch in batches:
            tokens = np.empty((len(batch), *PADDING.shape), np.uint16)
            for slot, number in zip(tokens, batch, strict=True):
                row = dataset[number]["tokens"]
                slot[: len(row)], slot[len(row) :] = row, PADDING[len(row) :]
    return time.perf_counter() - started


if __name__ == "__main__":
    print({"write": write, "read": read}[sys.argv[1]]())

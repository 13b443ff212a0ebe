"""Packed blocks: their speed, their padding, and a restart. Part of `benchmarks.loading`, and runs alone too."""

import argparse
import json
import subprocess
import sys
import time
import zlib
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Cost, against, in_turn, remove, run, show, timed, warm
from benchmarks.workload import BENCH, HERE, PREP, Workload
from prep_assets import open_dataset
from prep_assets.loading import BlockSampler

TIMES, BLOCK_SIZE, BLOCKS = 5, 8704, 8


def tokenize(text: str) -> Any:
    """Give a token for each 4 bytes. A real tokenizer is far slower, which would flatter a restart."""
    data = text.encode()
    return np.frombuffer(data, np.uint8)[::4]


def make_prompt(meta: dict[str, Any]) -> Any:
    return tokenize(meta.get("text") or "")


def filling(fill: Callable[[Any], object], lists: list[Any]) -> Cost:
    def one_pass() -> None:
        for each in lists:
            fill(each)

    return timed(one_pass)


def deliver(store: Path) -> None:
    """Both read the same rows with the same delays and text, in batches of about the same number of positions."""
    warm(store)
    dataset = open_dataset(store, "music", delays=True, tokenizer=tokenize)
    tight = open_dataset(store, "music", delays=True, tokenizer=tokenize, pad_to="longest", text_length=None)
    steps = list(islice(BlockSampler(dataset, BLOCK_SIZE, BLOCKS), 300))
    rows = [row for blocks in steps for block in blocks for row in block]
    batches = [rows[start : start + BLOCKS] for start in range(0, len(rows), BLOCKS)]
    real = sum(int(dataset.pack(blocks, BLOCK_SIZE)["loss_mask"].sum()) for blocks in steps)
    if real != sum(int(dataset.batch(batch)["loss_mask"].sum()) for batch in batches):
        raise SystemExit("The blocks and the batches hold different numbers of tokens.")

    packed, padded, longest = in_turn(
        TIMES,
        lambda: filling(lambda blocks: dataset.pack(blocks, BLOCK_SIZE), steps),
        lambda: filling(dataset.batch, batches),
        lambda: filling(tight.batch, batches),
    )
    for name, cost, target in (("ds.batch", padded, 1.5), ("ds.batch, to the longest", longest, None)):
        show(f"{len(rows):,} rows: {name}", cost, f"{real / cost.seconds / 1e6:,.0f}M real tokens a second")
        against(f"ds.pack, {real / packed.seconds / 1e6:,.0f}M a second", packed, cost, target=target)


def deliver_flat(store: Path) -> None:
    """Both pack the same rows with the same text. A real token is a stored one, so neither a prompt's nor an end id."""
    dataset = open_dataset(store, "music", delays=True, tokenizer=tokenize)
    flat = open_dataset(store, "music", tokenizer=tokenize, audio_offset=256)
    size = BLOCK_SIZE * len(flat.layout["pad_tokens"])
    steps = list(islice(BlockSampler(dataset, BLOCK_SIZE, BLOCKS), 300))
    real = sum(int(dataset.pack(blocks, BLOCK_SIZE)["loss_mask"].sum()) for blocks in steps)
    labels = (flat.pack(blocks, size)["labels"] for blocks in steps)
    if real != sum(int(((each != -100) & (each != flat.end_id)).sum()) for each in labels):
        raise SystemExit("The two layouts hold different numbers of tokens.")
    side_by_side, as_ids = in_turn(
        TIMES,
        lambda: filling(lambda blocks: dataset.pack(blocks, BLOCK_SIZE), steps),
        lambda: filling(lambda blocks: flat.pack(blocks, size), steps),
    )
    show("ds.pack, side by side", side_by_side, f"{real / side_by_side.seconds / 1e6:,.0f}M real tokens a second")
    against(f"ds.pack, flat ids, {real / as_ids.seconds / 1e6:,.0f}M a second", as_ids, side_by_side, target=0.5)


def count_padding(store: Path) -> None:
    """Counted in the batches of a whole epoch, on every rank."""
    dataset = open_dataset(store, "music", delays=True, prompt=make_prompt)
    for ranks in (1, 3, 8):
        samplers = [BlockSampler(dataset, BLOCK_SIZE, BLOCKS, rank=rank, world_size=ranks) for rank in range(ranks)]
        fills = [dataset.pack(blocks, BLOCK_SIZE)["segment_ids"].astype(bool).sum(1) for s in samplers for blocks in s]
        padding, left_out = 1 - np.concatenate(fills).mean() / BLOCK_SIZE, samplers[0].report().left_out
        verdict = "met" if padding <= 0.02 else "MISSED"
        print(f"padding at {ranks} ranks: {padding:.2%}, {left_out} of {len(dataset):,} rows left out. {verdict}: 2%")
    with (store.parent / "manifests/songs.jsonl").open(encoding="utf-8") as manifest:
        timed_uids = {record["id"] for record in map(json.loads, manifest) if "text_segments" in record}
    untimed = sorted(set(dataset.to_pandas(meta=False)["uid"]) - timed_uids)
    whole_songs = BlockSampler(dataset.filter(uid=untimed, segment=0), BLOCK_SIZE, BLOCKS).report()
    print(f"padding of whole songs alone, the first row of each track without timed text: {whole_songs.padding:.1%}")


def restart(parts: int) -> None:
    """Each time is a fresh process's, from opening the release. The state is from the middle of the second epoch."""
    folder = BENCH / f"packing-corpus-{parts}"
    if not (folder / "prep.yaml").exists():
        run(sys.executable, HERE / "make_corpus.py", folder, f"--parts={parts}", cwd=HERE)
    run(*PREP, "build", "-j", 2, cwd=folder)
    sampler = BlockSampler(_corpus(folder), BLOCK_SIZE, BLOCKS)
    sampler.seek(len(sampler) * 3 // 2)
    (folder / "state.json").write_text(json.dumps(sampler.state_dict()))
    expected = zlib.crc32(sampler.dataset.pack(next(iter(sampler)), BLOCK_SIZE)["tokens"])

    def fresh(task: str, cached: bool = True) -> Cost:
        if not cached:
            remove(folder / "cache")
        code = f"from benchmarks.packing import *; {task}(Path({str(folder)!r}))"
        printed = subprocess.run([sys.executable, "-c", code], cwd=HERE.parent, check=True, stdout=subprocess.PIPE)
        seconds, *checksum = printed.stdout.split()
        if checksum and int(checksum[0]) != expected:
            raise SystemExit("The restart gave another batch.")
        return Cost(float(seconds))

    every, first = in_turn(3, lambda: fresh("every_prompt"), lambda: fresh("first_batch"))
    show(f"{len(sampler.dataset):,} rows: every prompt", every)
    against("the first batch after a restart", first, every, target=10)
    against("the same, with an empty cache", fresh("first_batch", cached=False), every)


def _corpus(folder: Path) -> Any:
    return open_dataset(folder / "store", "all", prompt=make_prompt, cache_dir=folder / "cache")


def every_prompt(folder: Path) -> None:
    started, dataset = time.perf_counter(), _corpus(folder)
    for row in range(len(dataset)):
        make_prompt(dataset.meta(row))
    print(time.perf_counter() - started)


def first_batch(folder: Path) -> None:
    started, dataset = time.perf_counter(), _corpus(folder)
    sampler = BlockSampler(dataset, BLOCK_SIZE, BLOCKS)
    sampler.load_state_dict(json.loads((folder / "state.json").read_text()))
    batch = dataset.pack(next(iter(sampler)), BLOCK_SIZE)
    print(time.perf_counter() - started, zlib.crc32(batch["tokens"]))


def measure_packing(parts: int = 40, corpus_parts: int = 430) -> None:
    if parts:
        work = Workload("default" if parts == 40 else f"parts-{parts}", f"--parts={parts}")
        work.build()
        deliver(work.folder / "store")
        deliver_flat(work.folder / "store")
        count_padding(work.folder / "store")
        work.clean()
    if corpus_parts:
        restart(corpus_parts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=40, help="of make_bundle.py; 0 skips speed and padding")
    parser.add_argument("--corpus-parts", type=int, default=430, help="of make_corpus.py; 0 skips the restart")
    measure_packing(**vars(parser.parse_args()))

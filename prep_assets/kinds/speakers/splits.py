"""Turns the stored rows, one for each file, into the rows of the four splits. No I/O."""

import os
import random
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets.errors import abbreviate
from prep_assets.kinds.arranging import is_training
from prep_assets.kinds.base import Arrangement, dropping
from prep_assets.kinds.speakers.options import SpeakersOptions
from prep_assets.kinds.speakers.trials import Trials, uid_of
from prep_assets.store.format import Check
from prep_assets.store.tables import among, to_numpy

POOL_SPLITS = ("train", "dev")


def arrange(files: pa.Table, trials: Trials, options: SpeakersOptions, seed: int) -> Arrangement:
    roots = pa.array([os.path.expanduser(root).rstrip("/") for root in options.roots]).take(files["root"])
    files = files.append_column("wav", pc.binary_join_element_wise(roots, files["path"], "/")).sort_by("wav")
    arranged = Arrangement({}, warnings=_mixed_rates(files))

    def keep(rows: pa.Table, kept: NDArray[np.bool_], reason: str, detail: str) -> pa.Table:
        arranged.drops.append(dropping(rows.filter(~kept), reason, detail))
        return rows.filter(kept)

    is_first = to_numpy(pc.index_in(files["uid"], files["uid"].combine_chunks())) == np.arange(len(files))
    files = keep(files, is_first, "duplicate", "a file of another speaker has the same id")
    is_held_out = among(files["spk_id"], trials.speakers)
    pool, held_out = files.filter(~is_held_out), files.filter(is_held_out)
    arranged.extras = {"speakers": sorted(pool["spk_id"].unique().to_pylist()), "held_out": trials.speakers}

    order = list(range(len(pool)))
    random.Random(seed).shuffle(order)
    pool, boundary = pool.take(pa.array(order, pa.int64())), int(options.split_ratio * len(pool))
    shares = {"train": pool[:boundary]}
    if options.split_ratio < 1:
        shares["dev"] = pool[boundary:]
    for split, share in shares.items():
        fills_one = to_numpy(share["samples"]) >= _chunk_samples(share, options.chunk_duration)
        share = keep(share, fills_one, "too_short", f"it is under the `chunk_duration` of {options.chunk_duration:g} s")
        arranged.splits[split] = _chunks(share, options.chunk_duration)

    if trials.paths:
        is_listed = among(held_out["uid"], map(uid_of, trials.paths))
        arranged.withheld = held_out.filter(~is_listed)
        held_out = keep(held_out, is_listed, "unlisted", "its speaker is held out, and no trial names it")
        for split, paths in (("enroll", trials.enroll), ("test", trials.test)):
            if paths:
                rows = held_out.filter(among(held_out["uid"], map(uid_of, paths))).sort_by("path")
                lengths = to_numpy(rows["samples"])
                arranged.splits[split] = _spanning(rows, rows["uid"], np.zeros_like(lengths), lengths)
    return arranged


def label(arranged: Mapping[str, Arrangement]) -> None:
    """Number the speakers of all of a dataset's bundles together. One that any bundle holds out gets no number."""
    held_out = {speaker for each in arranged.values() for speaker in each.extras["held_out"]}
    speakers = sorted({speaker for each in arranged.values() for speaker in each.extras["speakers"]} - held_out)
    for each in arranged.values():
        each.extras = {"speakers": speakers}
        for split, rows in each.splits.items():
            if split in POOL_SPLITS:
                drop_mask = among(rows["spk_id"], held_out)
                detail = "another bundle's trials hold its speaker out"
                each.drops.append(dropping(rows.filter(drop_mask), "unlisted", detail))
                rows = rows.filter(~drop_mask)
            labels = pc.index_in(rows["spk_id"], pa.array(speakers, pa.string())).cast(pa.int64())
            each.splits[split] = rows.append_column("label", labels)


def check_held_out(name: str, splits: Mapping[str, pa.Table], trials: Trials) -> Check:
    """Check that no trial speaker has a labelled row, or any row in a split named for training or development."""
    found = []
    for split, rows in splits.items():
        if len(rows):
            is_pool = is_training(split) or re.fullmatch(r"dev([-_.\d].*)?", split, re.IGNORECASE)
            speakers = rows["spk_id"] if is_pool else rows["spk_id"].filter(rows["label"].is_valid())
            leaked = set(speakers.unique().to_pylist()) & set(trials.speakers)
            found += [f"{speaker} in {split}" for speaker in sorted(leaked)]
    if found:
        message = f"Trial speakers are trained on: {abbreviate(found)}. Correct the dataset's `splits`."
        return Check(name, False, message)
    message = f"the trial list has {trials}; none is in train or dev" if trials.paths else "there is no trial list"
    return Check(name, True, message)


def _mixed_rates(files: pa.Table) -> list[str]:
    rates = Counter(files["sample_rate"].to_pylist())
    if len(rates) < 2:
        return []
    examples = (
        f"{count:,} at {rate} Hz (such as {files['path'][pc.index(files['sample_rate'], rate).as_py()]})"
        for rate, count in rates.most_common()
    )
    return [f"Its files have mixed sample rates: {abbreviate(examples)}. Set `sample_rate` to resample them."]


def _chunk_samples(files: pa.Table, seconds: float) -> NDArray[np.int64]:
    samples: NDArray[np.int64] = np.rint(to_numpy(files["sample_rate"]) * seconds).astype(np.int64).clip(min=1)
    return samples


def _chunks(files: pa.Table, seconds: float) -> pa.Table:
    """Repeat each file's row for every whole chunk in it."""
    sizes = _chunk_samples(files, seconds)
    counts = to_numpy(files["samples"]) // sizes
    owners = np.repeat(np.arange(len(files)), counts)
    places = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    rows, sizes = files.take(owners), sizes[owners]
    times = [f"{round(n * seconds, 6)}_{round((n + 1) * seconds, 6)}" for n in range(counts.max(initial=0))]
    ids = pc.binary_join_element_wise(rows["uid"], pa.array(times, pa.string()).take(places), "_")
    for name, values in (("segment", places.astype(np.int32)), ("duration_s", sizes / to_numpy(rows["sample_rate"]))):
        rows = rows.set_column(rows.column_names.index(name), name, pa.array(values))
    return _spanning(rows, ids, places * sizes, (places + 1) * sizes)


def _spanning(rows: pa.Table, ids: pa.ChunkedArray, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> pa.Table:
    rows = rows.drop_columns(["root", "path"]).append_column("id", ids)
    return rows.append_column("start_sample", pa.array(starts)).append_column("stop_sample", pa.array(stops))

"""Finds token bundles below a folder, and infers their layout from each stream's first archive."""

from collections.abc import Callable, Iterator
from itertools import islice
from statistics import median
from typing import Any

from prep_assets.errors import CorruptError
from prep_assets.inputs.npz import Archive, BadArrayError
from prep_assets.kinds.tokens.options import Layout
from prep_assets.kinds.tokens.source import Numbered, numbered_files
from prep_assets.storage import Location

_DEPTH = 4
_MANIFEST_ENDINGS = (".jsonl", ".jsonl.gz", ".jsonl.zst", ".parquet", ".json")


def recognise(folder: Location, spell: Callable[[Location], str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for bundle, streams in _bundles(folder, _DEPTH):
        files = {name: numbered_files(bundle / name) for name in streams}
        options: dict[str, Any] = {"kind": "tokens", "path": spell(bundle), **_manifests(bundle, spell)}
        if not any(is_listing for numbered in files.values() for _, is_listing in numbered):
            options["metas"] = False
        if layout := _layout(bundle, files):
            options["layout"] = layout
        found[f"{bundle.parent.name}_{bundle.name}" if bundle.name in found else bundle.name] = options
    return found


def _bundles(folder: Location, depth: int) -> Iterator[tuple[Location, list[str]]]:
    children = [name for name in folder.folders() if not name.startswith(".")]
    if streams := [name for name in children if (folder / name).glob("part_[0-9]*.npz")]:
        yield folder, streams
    elif depth:
        for name in children:
            yield from _bundles(folder / name, depth - 1)


def _manifests(bundle: Location, spell: Callable[[Location], str]) -> dict[str, Any]:
    above = bundle
    for _ in range(_DEPTH):
        for folder in (above / "manifests", above):
            for manifest in (folder / (bundle.name + ending) for ending in _MANIFEST_ENDINGS):
                if manifest.stat():
                    quality = folder / f"{bundle.name}_quality.json"
                    return {"manifest": spell(manifest), **({"overlays": [spell(quality)]} if quality.stat() else {})}
        above = above.parent
    return {}


def _layout(bundle: Location, files: dict[str, Numbered]) -> dict[str, Any]:
    """Only what differs from the defaults. The frame rate leaves no trace in the data, so it is never inferred."""
    known = {stream.folder: stream.model_dump() for stream in Layout().streams}
    counts = {name: sum(not is_listing for _, is_listing in numbered) for name, numbered in files.items()}
    streams, transposed = [], False
    for name, numbered in files.items():
        arrays = _sample(bundle / name, numbered)
        shapes = [array.shape for array in arrays if array.ndim == 2]
        transposed |= bool(shapes) and median(rows for rows, _ in shapes) < median(columns for _, columns in shapes)
        highest = max((int(array.max()) for array in arrays), default=1023)
        codebooks = int(median(min(shape) for shape in shapes)) if shapes else 1
        stream = known.get(name) or {"name": name, "folder": name, "codebooks": codebooks}
        stream = {"size": 1 << max(highest, 1).bit_length()} | stream
        streams.append(stream | {"files_per_part": max(1, round(counts[name] / max(1, min(counts.values()))))})
    streams.sort(key=lambda stream: stream["codebooks"])
    streams = [{key: stream[key] for key in known["mert_25_2x4k"]} for stream in streams]
    layout = {} if streams == list(known.values()) else {"rate_hz": 25, "streams": streams}
    return {**layout, "time_axis": 1} if transposed else layout


def _sample(folder: Location, numbered: Numbered) -> list[Any]:
    for key in sorted(key for key in numbered if not key[1]):
        try:
            with (folder / numbered[key].name).open() as file:
                archive = Archive(file, numbered[key].name)
                arrays = [archive[uid] for uid in islice(archive.members, 50)]
        except (CorruptError, BadArrayError):
            continue
        return [array for array in arrays if array.size and array.dtype.kind in "iuf" and array.max() < 2**31]
    return []

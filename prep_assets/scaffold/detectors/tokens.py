"""Finds token bundles, and infers their layout from each stream's first archives."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from statistics import median, mode
from typing import Any

from prep_assets.errors import CorruptError, abbreviate
from prep_assets.inputs.json import objects
from prep_assets.inputs.npz import Archive, BadArrayError
from prep_assets.kinds.token_arrays import Shape, drop_batch_axes, frame_axis
from prep_assets.kinds.tokens.options import Layout
from prep_assets.kinds.tokens.source import numbered_files, uid_of
from prep_assets.records.splits import split_named
from prep_assets.scaffold.detectors import codes
from prep_assets.scaffold.detectors.findings import Bundle, Guess, Skipped
from prep_assets.scaffold.detectors.names import bundle_name
from prep_assets.scaffold.detectors.token_manifests import ManifestFinder
from prep_assets.scaffold.detectors.tree import Tree

_ARCHIVE = re.compile(r"(.*/)?part_[0-9]+\.npz", re.IGNORECASE)
_ARRAYS_READ = 50
_USUAL_STREAMS = {stream.folder: stream for stream in Layout().streams}


@dataclass
class _Sample:
    """A stream's files, and what its first sound archive holds."""

    folder: str
    name: str
    archives: list[str]
    listings: list[str]
    number: int | None = None
    uids: set[str] = field(default_factory=set)
    shapes: dict[str, Shape] = field(default_factory=dict)
    highest: int = 0
    seconds: dict[str, float] = field(default_factory=dict)

    def frames(self, time_axis: int) -> dict[str, int]:
        return {uid: shape[time_axis % len(shape)] for uid, shape in self.shapes.items()}

    def codebooks(self, time_axis: int) -> int:
        return mode([shape[1 - time_axis] if len(shape) == 2 else 1 for shape in self.shapes.values()] or [1])

    def is_beside(self, other: "_Sample") -> bool:
        """Return whether two folders may be streams of the same tracks, and not two splits or sources."""
        if split_named(self.name) != split_named(other.name):
            return False
        return self.number is None or self.number != other.number or bool(self.uids & other.uids)


def detect(tree: Tree) -> Iterator[Bundle | Skipped]:
    groups: dict[str, list[list[_Sample]]] = {}
    for folder in tree.folders:
        if any(map(_ARCHIVE.fullmatch, tree.files_in(folder))):
            try:
                sample = _sample(tree, folder)
            except CorruptError as error:
                yield Skipped(folder, str(error), is_fault=True)
                continue
            beside = groups.setdefault(posixpath.dirname(folder) if folder else "..", [])
            if group := next((group for group in beside if sample.is_beside(group[0])), None):
                group.append(sample)
            else:
                beside.append([sample])
    finder = ManifestFinder(tree)
    for root, beside in groups.items():
        for streams in beside:
            is_own_folder = len(beside) > 1 or split_named(streams[0].name)
            yield from _bundle(tree, root, streams[0].folder if is_own_folder else root, streams, finder)


def _sample(tree: Tree, folder: str) -> _Sample:
    files = {key: posixpath.join(folder, each.name) for key, each in sorted(numbered_files(tree.at(folder)).items())}
    archives = {number: name for (number, is_listing), name in files.items() if not is_listing}
    listings = [name for (_, is_listing), name in files.items() if is_listing]
    sample = _Sample(folder, tree.at(folder).name, list(archives.values()), listings)
    for number, name in archives.items():
        arrays = {}
        with suppress(CorruptError), tree.at(name).open() as file:
            archive = Archive(file, name)
            for uid in islice(archive.members, _ARRAYS_READ):
                with suppress(BadArrayError):
                    array = archive[uid]
                    if codes.is_tokens(array) and len(drop_batch_axes(array.shape)) in (1, 2):
                        arrays[uid] = array
        if arrays:
            sample.number, sample.uids = number, set(archive.members)
            sample.shapes = {uid: drop_batch_axes(array.shape) for uid, array in arrays.items()}
            sample.highest = codes.highest_token(arrays.values())
            sample.seconds = _listed_seconds(tree, files[number, True]) if (number, True) in files else {}
            break
    return sample


def _listed_seconds(tree: Tree, listing: str) -> dict[str, float]:
    with suppress(CorruptError), tree.at(listing).open() as file:
        pairs = ((uid_of(line), codes.duration_of(line)) for _, line in objects(file, listing, lambda _: None))
        return {uid: seconds for uid, seconds in pairs if uid and seconds}
    return {}


def _bundle(
    tree: Tree, root: str, folder: str, streams: list[_Sample], finder: ManifestFinder
) -> Iterator[Bundle | Skipped]:
    """Describe the bundle whose streams lie in `root`. It goes by the name of `folder`."""
    held_out_by = tree.held_out_by("" if folder == ".." else folder)
    manifests = finder.find(folder, set().union(*(stream.uids for stream in streams)), bool(held_out_by))
    yield from manifests.skipped
    options: dict[str, Any] = {"kind": "tokens", "path": tree.spell(root), **manifests.options}
    guesses, used = manifests.guesses, [*manifests.used, *(name for stream in streams for name in stream.archives)]
    if unlisted := [stream.name for stream in streams if not stream.listings]:
        options["metas"] = False
        if len(unlisted) < len(streams):
            guesses.append(Guess("metas", f"No listing is read, since {abbreviate(unlisted)} has none."))
    else:
        used += [name for stream in streams for name in stream.listings]
    seconds = {uid: length for stream in streams for uid, length in stream.seconds.items()} | manifests.seconds
    if layout := _layout(streams, seconds, guesses):
        options["layout"] = layout
    shared = layout | {"streams": [stream | {"folder": None} for stream in layout.get("streams", ())]}
    yield Bundle(folder, bundle_name(tree.at(folder)), options, used, guesses, held_out_by, layout=shared)


def _layout(samples: list[_Sample], seconds: dict[str, float], guesses: list[Guess]) -> dict[str, Any]:
    """Return the layout settings that differ from the defaults."""
    time_axis = _time_axis(samples, guesses)
    samples = sorted(samples, key=lambda sample: sample.codebooks(time_axis))
    fewest = min(len(sample.archives) for sample in samples)
    streams = [_stream(sample, time_axis, fewest, guesses) for sample in samples]
    is_usual = streams == [stream.model_dump(include=set(streams[0])) for stream in _USUAL_STREAMS.values()]
    layout: dict[str, Any] = {"time_axis": 1} if time_axis else {}

    frames = [sample.frames(time_axis) for sample in samples]
    rates = [codes.frame_rate(each, seconds) for each in frames]
    known = [rate for rate in rates if rate]
    if len(known) < len(rates):
        if [(stream["codebooks"], stream["size"]) for stream in streams] == [codes.DAC_SHAPE]:
            layout["rate_hz"] = codes.DAC_RATE_HZ
            guesses.append(Guess("layout.rate_hz", "Nine codebooks of 1,024 are DAC's at 44.1 kHz. This is its rate."))
        elif not all(sample.name in _USUAL_STREAMS for sample in samples):
            guesses.append(_unknown_rate(samples, frames))
    elif not (is_usual and set(known) == {Layout().rate_hz}):
        layout["rate_hz"] = fastest = max(known)
        for stream, rate in zip(streams, known, strict=True):
            if rate < 0.98 * fastest:
                stream["rate_hz"], is_usual = rate, False
        count = len(frames[0].keys() & seconds.keys())
        guesses.append(Guess("layout.rate_hz", f"{fastest:g} fits the frames and durations of {count:,} tracks."))
    return layout if is_usual else {**layout, "streams": streams}


def _time_axis(samples: list[_Sample], guesses: list[Guess]) -> int:
    shapes = [[shape for shape in sample.shapes.values() if len(shape) == 2] for sample in samples]
    told = {axis for axis in map(frame_axis, shapes) if axis is not None}
    if len(told) == 1 or not any(shapes):
        return max(told, default=0)
    rows, columns = max((mode(each) for each in shapes if each), key=min)
    text = f"Shapes such as {(rows, columns)} do not show which axis is time. The longer is taken."
    guesses.append(Guess("layout.time_axis", text))
    return int(rows < columns)


def _stream(sample: _Sample, time_axis: int, fewest: int, guesses: list[Guess]) -> dict[str, Any]:
    files_per_part = round(len(sample.archives) / fewest)
    if files_per_part > 1:
        counts = f"{len(sample.archives):,} archives where another stream has {fewest:,}"
        guesses.append(Guess("layout.streams", f"{sample.name} has {counts}, so `files_per_part` is {files_per_part}."))
    if usual := _USUAL_STREAMS.get(sample.name):
        name, codebooks, size = usual.name, usual.codebooks, usual.size
    else:
        name, codebooks = "codes" if split_named(sample.name) else sample.name, sample.codebooks(time_axis)
        size = codes.vocabulary(sample.highest) if sample.shapes else 1024
        cause = f"the highest token read is {sample.highest}" if sample.shapes else "no array could be read"
        guesses.append(Guess("layout.streams", f"The `size` of {name} is taken to be {size}, since {cause}."))
    return {"name": name, "folder": sample.name, "codebooks": codebooks, "size": size, "files_per_part": files_per_part}


def _unknown_rate(samples: list[_Sample], frames: list[dict[str, int]]) -> Guess:
    text = "No durations show the frame rate. Set it to the codec's frames a second, or the bundle cannot be built."
    for sample, own in zip(samples[1:], frames[1:], strict=True):
        ratio = median([count / frames[0][uid] for uid, count in own.items() if uid in frames[0]] or [1])
        if abs(ratio - 1) > 0.05:
            text += (
                f" {sample.name} has {ratio:.3g} times the frames of {samples[0].name}: give each its own `rate_hz`."
            )
    return Guess("layout.rate_hz", text, needs_action=True)

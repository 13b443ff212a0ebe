"""`merge-mono`, with no store: one pass over the files chooses lines by their keys, and a second fetches them."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.backends import Location, Locator, Sink
from prep_assets.backends.cores import default_workers
from prep_assets.backends.processes import ordered_map
from prep_assets.errors import ConfigError
from prep_assets.kinds.text.choose import CAPPED, IN_PARALLEL, REPEATED, distinct_ranks, place_lines, rank_in_place
from prep_assets.kinds.text.lines import Scan, read_chunks, scan
from prep_assets.kinds.text.options import OutputNames, TextOptions
from prep_assets.kinds.text.outputs import DuplicateCounts, PlacedLines, Shuffle, SpillFile, shuffling, write_outputs
from prep_assets.kinds.text.source import TextFile, check_name, is_same_file, matching, parallel_source


@dataclass
class SourceReport:
    """What became of one file's lines. `lines` is the sum of the next five."""

    file: str
    lines: int
    invalid: int
    parallel_duplicates: int
    duplicates: int
    capped: int
    written: int
    lone_crs: int


@dataclass
class MergeReport:
    files: list[str]
    sources: list[SourceReport]
    statistics: dict[str, Any]


@dataclass
class _Destination:
    location: Location

    def create(self, name: str, **description: Any) -> AbstractContextManager[Sink]:
        return (self.location / name).writer()


def merge(
    options: TextOptions, folder: Location, seed: int, jobs: int | None, warn: Callable[[str], None]
) -> MergeReport:
    """Write into `folder` the files that a bundle with these options would export."""
    outputs = [folder / name for name in OutputNames.of(options.export_name)]
    parallel = parallel_source(Locator(), options.parallel_corpus) if options.parallel_corpus else None
    sources = _sources(options, parallel, outputs, warn)
    with folder.stage():  # A folder that cannot be written fails now, and not after the reading.
        pass

    workers = min(jobs or default_workers(), len(sources) + bool(parallel))
    with ordered_map(
        partial(scan, skip_invalid=options.skip_invalid), [parallel, *sources.values()], workers, [__name__]
    ) as found:
        known = distinct_ranks(_take_keys(next(found), warn), seed)
        scans, keys = [], bytearray()
        for each in found:
            scans.append(each)
            keys += _take_keys(each, warn)
    places = place_lines(rank_in_place(np.frombuffer(keys, np.uint64), seed), known, options.max_sentences)
    del keys

    by_file = np.split(places, np.cumsum([each.lines - len(each.invalid) for each in scans])[:-1])
    reports = list(map(_report, sources, scans, by_file))
    written = sum(each.written for each in reports)
    counts = DuplicateCounts(
        parallel_keys=len(known),
        in_parallel=sum(each.parallel_duplicates for each in reports),
        repeated=sum(each.duplicates for each in reports),
        kept=written + sum(each.capped for each in reports),
    )
    with shuffling(written, sum(each.size for each in scans) * written // max(counts.kept, 1)) as shuffle:
        with ordered_map(
            partial(_spill, shuffle), zip(sources.values(), scans, by_file, strict=True), workers
        ) as spilled:
            corpus = shuffle.in_order([batch for batches in spilled for batch in batches])
        statistics = write_outputs(_Destination(folder), options.export_name, corpus, options.sample_size, counts)
    return MergeReport(list(map(str, outputs)), reports, statistics)


def _take_keys(found: Scan, warn: Callable[[str], None]) -> bytearray:
    """Report a scan's warnings and return its keys, which it then no longer keeps in memory."""
    for warning in found.warnings:
        warn(warning)
    keys, found.keys = found.keys, bytearray()
    return keys


def _sources(
    options: TextOptions, parallel: TextFile | None, outputs: list[Location], warn: Callable[[str], None]
) -> dict[str, TextFile]:
    """Return the files to merge, after checking that the output replaces none of them."""
    corpus, _, statistics = outputs
    if not corpus.remote and os.path.isdir(str(corpus)):
        raise ConfigError(f"{corpus} is a folder. Give --output a file name, such as {corpus / 'mono.zst'}.")
    if parallel and any(is_same_file(parallel.location, output) for output in outputs):
        raise ConfigError(
            f"The output would replace the parallel corpus, {parallel.location}. Choose another --output."
        )
    sources = {}
    for name, source in matching(Locator(), options.path).items():
        if parallel and is_same_file(source.location, parallel.location):
            warn(f"{name} is the parallel corpus, so it is not merged.")
        elif not any(is_same_file(source.location, output) for output in outputs):
            check_name(name)
            sources[name] = source
        elif statistics.stat():
            warn(f"{name} is an earlier output, so it is not merged.")
        else:
            raise ConfigError(f"The output would replace the input {source.location}. Choose another --output.")
    if not sources:
        raise ConfigError(f"{options.path!r} matches only the parallel corpus or earlier outputs. Check the pattern.")
    return sources


def _report(name: str, found: Scan, places: NDArray[Any]) -> SourceReport:
    in_parallel, repeated, capped = (int(np.count_nonzero(places == each)) for each in (IN_PARALLEL, REPEATED, CAPPED))
    invalid, written = len(found.invalid), len(places) - in_parallel - repeated - capped
    return SourceReport(name, found.lines, invalid, in_parallel, repeated, capped, written, found.lone_crs)


def _spill(shuffle: Shuffle, file: tuple[TextFile, Scan, NDArray[Any]]) -> list[SpillFile]:
    source, found, places = file
    if found.invalid:  # They had no place, and must now be counted past.
        places = np.insert(places, np.array(found.invalid) - np.arange(len(found.invalid)), -1)
    return shuffle.spill(_fetch(source, places))


def _fetch(source: TextFile, places: NDArray[Any]) -> Iterator[PlacedLines]:
    with source.location.open(source.entry.version) as file:
        for chunk in read_chunks(file, str(source.location)):
            own = places[chunk.first : chunk.first + len(chunk.lines)]
            chosen = np.flatnonzero(own >= 0)
            if len(chosen):
                yield own[chosen], chunk.lines.take(chosen)

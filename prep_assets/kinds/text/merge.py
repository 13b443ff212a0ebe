"""`merge-mono`, with no store: one pass over the files chooses lines by their keys, and a second fetches them."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.errors import ConfigError, PrepError
from prep_assets.kinds.text.choose import CAPPED, IN_PARALLEL, REPEATED, distinct_ranks, place_lines, rank_in_place
from prep_assets.kinds.text.lines import refuse_archive, stretches
from prep_assets.kinds.text.options import OutputNames, TextOptions
from prep_assets.kinds.text.outputs import Counts, write_outputs
from prep_assets.kinds.text.scan import Scan, scan
from prep_assets.kinds.text.shuffle import Batch, Placed, Shuffle, shuffling
from prep_assets.kinds.text.source import Source, is_same_file, matching, parallel_source
from prep_assets.processes import default_workers, worker_pool
from prep_assets.storage import Location, Locator, Sink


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
class Report:
    files: list[str]
    sources: list[SourceReport]
    statistics: dict[str, Any]


@dataclass
class _Folder:
    location: Location

    def create(self, name: str, **description: Any) -> AbstractContextManager[Sink]:
        return (self.location / name).writer()


def merge(options: TextOptions, folder: Location, seed: int, jobs: int | None, warn: Callable[[str], None]) -> Report:
    """Write into `folder` the files that a bundle with these options would export."""
    outputs = [folder / name for name in OutputNames.of(options.export_name)]
    parallel = parallel_source(Locator(), options.parallel_corpus) if options.parallel_corpus else None
    sources = _sources(options, parallel, outputs, warn)
    with folder.stage():  # A folder that cannot be written fails now, and not after the reading.
        pass

    with _mapping(min(jobs or default_workers(), len(sources) + bool(parallel))) as for_each:
        scans, keys = [], bytearray()
        scanning = for_each(scan, sources.values(), repeat(options.skip_invalid))
        known = distinct_ranks(_taken(scan(parallel, options.skip_invalid), warn), seed)  # While the workers read.
        for found in scanning:
            scans.append(found)
            keys += _taken(found, warn)
        places = place_lines(rank_in_place(np.frombuffer(keys, np.uint64), seed), known, options.max_sentences)
        del keys

        by_file = np.split(places, np.cumsum([found.lines - len(found.invalid) for found in scans])[:-1])
        reports = list(map(_report, sources, scans, by_file))
        written = sum(each.written for each in reports)
        counts = Counts(
            parallel_keys=len(known),
            in_parallel=sum(each.parallel_duplicates for each in reports),
            repeated=sum(each.duplicates for each in reports),
            kept=written + sum(each.capped for each in reports),
        )
        with shuffling(written, sum(found.size for found in scans) * written // max(counts.kept, 1)) as shuffle:
            spilled = for_each(_spill, sources.values(), scans, by_file, repeat(shuffle))
            corpus = shuffle.in_order([batch for batches in spilled for batch in batches])
            statistics = write_outputs(_Folder(folder), options.export_name, corpus, options.sample_size, counts)
    return Report(list(map(str, outputs)), reports, statistics)


@contextmanager
def _mapping(workers: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that uses this many processes."""
    if workers == 1:
        yield map
        return
    pool = worker_pool(workers)
    try:
        yield pool.map
    except BrokenExecutor as error:
        raise PrepError("A worker was killed, perhaps for lack of memory. Try a lower -j.") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _taken(found: Scan, warn: Callable[[str], None]) -> bytearray:
    """A scan's keys, which it then no longer holds in memory."""
    for warning in found.warnings:
        warn(warning)
    keys, found.keys = found.keys, bytearray()
    return keys


def _sources(
    options: TextOptions, parallel: Source | None, outputs: list[Location], warn: Callable[[str], None]
) -> dict[str, Source]:
    """The files to merge, once it is known that writing will cost the user none of them."""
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
            refuse_archive(name)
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


def _spill(source: Source, found: Scan, places: NDArray[Any], shuffle: Shuffle) -> list[Batch]:
    if found.invalid:  # They had no place, and must now be counted past.
        places = np.insert(places, np.array(found.invalid) - np.arange(len(found.invalid)), -1)
    return shuffle.spill(_fetch(source, places))


def _fetch(source: Source, places: NDArray[Any]) -> Iterator[Placed]:
    with source.location.open(source.entry.version) as file:
        for stretch in stretches(file, str(source.location)):
            own = places[stretch.first : stretch.first + len(stretch.lines)]
            if len(chosen := np.flatnonzero(own >= 0)):
                yield own[chosen], stretch.lines.take(chosen)

"""Writes the three files: the corpus, a preview of it, and statistics.

Lines reach their places in the corpus by way of temporary files, so that memory holds only a few piles of them.
"""

import bz2
import codecs
import json
import lzma
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from prep_assets.backends import Sink
from prep_assets.backends.cores import default_workers
from prep_assets.backends.local import LocalLocation, map_os_errors, scratch_folder
from prep_assets.inputs.text import compression_of, zstd
from prep_assets.kinds.exporting import OutputFolder
from prep_assets.kinds.text.lines import Lines
from prep_assets.kinds.text.options import OutputNames

_PIECE_BYTES = 256 << 10
_GZIP_FRAMING = 16 + isal_zlib.MAX_WBITS
PILE_BYTES = 8 << 20
_MOST_PILES = 1024
"""Beyond this, piles grow instead: every batch has a share of every pile, so reads go with the square of it."""
_BOOKKEEPING_BYTES = 32
"""What a line costs in memory besides its text."""

PlacedLines = tuple[NDArray[Any], Lines]
"""Lines, and before them the place of each."""


@dataclass(frozen=True)
class DuplicateCounts:
    parallel_keys: int
    in_parallel: int
    repeated: int
    kept: int


def write_outputs(
    folder: OutputFolder,
    name: str,
    corpus: Iterable[Lines],
    sample_size: int,
    counts: DuplicateCounts,
    **description: Any,
) -> dict[str, Any]:
    """Write the files and return the statistics. The corpus is shuffled, so its head is a fair preview."""
    names = OutputNames.of(name)
    written = codepoints = 0
    with folder.create(names.preview) as preview, folder.create(names.corpus, **description) as file:
        compressor = _Compressor(file, name)
        for lines in corpus:
            if written < sample_size:
                preview.write(b"" if written else codecs.BOM_UTF8)
                preview.write(lines.text(0, min(len(lines), sample_size - written)).data)
            compressor.write(lines.data.data)
            written += len(lines)
            codepoints += int(np.count_nonzero(lines.data.view(np.int8) >= -0x40))  # All but 10xxxxxx start one.
        compressor.finish()
    statistics = _statistics(written, codepoints, counts)
    with folder.create(names.statistics) as file:
        file.write(json.dumps(statistics, indent=2).encode() + b"\n")
    return statistics


class _Compressor:
    """Compresses as a file's name asks, in pieces of one size, so that its bytes depend on nothing but its text."""

    def __init__(self, file: Sink, name: str) -> None:
        self._file, self._pending = file, bytearray()
        self._compressor: Any = None
        compression = compression_of(name)
        if compression == "gzip":
            self._compressor = isal_zlib.compressobj(wbits=_GZIP_FRAMING)
        elif compression == "zstd":
            self._compressor = _zstd_compressor()
        elif compression == "xz":
            self._compressor = lzma.LZMACompressor()
        elif compression == "bzip2":
            self._compressor = bz2.BZ2Compressor()

    def write(self, data: memoryview) -> None:
        if self._compressor is None:
            self._file.write(data)
            return
        while room := min(_PIECE_BYTES - len(self._pending), len(data)):
            self._pending += data[:room]
            data = data[room:]
            if len(self._pending) == _PIECE_BYTES:
                self._file.write(self._compressor.compress(self._pending))
                self._pending.clear()

    def finish(self) -> None:
        if self._compressor is not None:
            self._file.write(self._compressor.compress(self._pending) + self._compressor.flush())


def _zstd_compressor() -> zstd.ZstdCompressor:
    """Make a compressor that has threads of its own. With one or more, the bytes do not depend on how many."""
    parameter = zstd.CompressionParameter
    options: dict[int, int] = {parameter.compression_level: 3, parameter.checksum_flag: True}
    if parameter.nb_workers.bounds()[1]:  # Python 3.14 uses the system's library, which may be built without threads.
        options |= {parameter.nb_workers: min(4, default_workers()), parameter.job_size: 2 << 20}
    return zstd.ZstdCompressor(options=options)


def _statistics(written: int, codepoints: int, counts: DuplicateCounts) -> dict[str, Any]:
    def entry(value: int, description: str) -> dict[str, Any]:
        return {"description": description, "value": value}

    in_parallel, repeated = counts.in_parallel, counts.repeated
    filtered = in_parallel + repeated
    return {
        "final_truncated_monolingual_lines": entry(written, "Lines in the corpus beside this file."),
        "final_truncated_monolingual_codepoints": entry(codepoints, "Code points in that corpus, newlines included."),
        "parallel_corpus_lines": entry(counts.parallel_keys, "Distinct lines in the parallel corpus."),
        "duplicates_of_parallel_corpus": entry(in_parallel, "Lines removed because the parallel corpus has them."),
        "duplicates_of_monolingual_corpus": entry(repeated, "Lines removed because they repeat an earlier line."),
        "deduplicated_size": {
            "description": "Lines removed as duplicates of either sort, lines left, and lines compared.",
            "filtered": filtered,
            "kept": counts.kept,
            "visited": filtered + counts.kept,
        },
        "deduplicated_monolingual_lines": entry(
            counts.kept, "Lines left once duplicates were removed, before any cap, filter or division into splits."
        ),
    }


class SpillFile(NamedTuple):
    path: str
    shares: NDArray[np.int64]
    """For each pile, where its share starts in the file, how many lines it has, and the bytes of their text."""


@dataclass(frozen=True)
class Shuffle:
    """Divides the output into piles of consecutive places. Any number of processes may `spill` at once."""

    folder: str
    piles: int
    pile_lines: int
    pile_bytes: int

    def spill(self, pieces: Iterable[PlacedLines]) -> list[SpillFile]:
        batches, pending, size = [], list[PlacedLines](), 0
        for places, lines in pieces:
            pending.append((places, lines))
            size += len(lines.data) + len(lines) * _BOOKKEEPING_BYTES
            if size >= self.pile_bytes:
                batches.append(self._write(pending))
                pending, size = [], 0
        return [*batches, self._write(pending)] if pending else batches

    def _write(self, pieces: list[PlacedLines]) -> SpillFile:
        places = np.concatenate([places for places, _ in pieces], dtype=np.int64)
        order = places.argsort()
        places, lines = places[order], Lines.join([lines for _, lines in pieces]).take(order)
        shares = []
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            for start, stop in pairwise(places.searchsorted(np.arange(self.piles + 1) * self.pile_lines).tolist()):
                text = lines.text(start, stop)
                shares.append((file.tell(), stop - start, len(text)))
                file.write(np.stack([places[start:stop], np.diff(lines.offsets[start : stop + 1])]).tobytes())
                file.write(text.data)
        return SpillFile(file.name, np.array(shares))

    def in_order(self, batches: Sequence[SpillFile]) -> Iterator[Lines]:
        """Yield the lines in order, a pile at a time. `batches` must hold each place once."""
        for pile in range(self.piles):
            heads, texts = [], []
            for path, shares in batches:
                start, count, size = shares[pile].tolist()
                with open(path, "rb") as file:
                    file.seek(start)
                    heads.append(np.frombuffer(file.read(16 * count), np.int64).reshape(2, count))
                    texts.append(file.read(size))
            places, lengths = np.concatenate(heads, axis=1)
            lines = Lines(np.frombuffer(b"".join(texts), np.uint8), np.concatenate([[0], lengths.cumsum()]))
            yield lines.take(places.argsort())


@contextmanager
def shuffling(lines: int, about_bytes: int) -> Iterator[Shuffle]:
    size = about_bytes + lines * _BOOKKEEPING_BYTES
    pile_bytes = max(PILE_BYTES, size // _MOST_PILES)
    pile_lines = 1 + lines * pile_bytes // max(size, 1)
    with (
        map_os_errors(LocalLocation(tempfile.gettempdir())),
        scratch_folder() as folder,
    ):
        yield Shuffle(folder, -(-lines // pile_lines), pile_lines, pile_bytes)

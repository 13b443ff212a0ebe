"""The three files: the corpus, a preview of it, and statistics."""

import bz2
import codecs
import json
import lzma
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from isal import isal_zlib

from prep_assets.backends import Sink
from prep_assets.backends.processes import default_workers
from prep_assets.inputs.text import compression_of, zstd
from prep_assets.kinds.exporting import OutputFolder
from prep_assets.kinds.text.lines import Lines
from prep_assets.kinds.text.options import OutputNames

_PIECE_BYTES = 256 << 10
_GZIP_FRAMING = 16 + isal_zlib.MAX_WBITS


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
        if compression_of(name) == "gzip":
            self._compressor = isal_zlib.compressobj(wbits=_GZIP_FRAMING)
        elif compression_of(name) == "zstd":
            self._compressor = _zstd_compressor()
        elif compression_of(name) == "xz":
            self._compressor = lzma.LZMACompressor()
        elif compression_of(name) == "bzip2":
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

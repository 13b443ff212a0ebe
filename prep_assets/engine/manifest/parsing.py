"""Turns a manifest, or chosen lines of one, into a summary and the lines of each part's record file."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, islice
from typing import Any, BinaryIO, NamedTuple

import msgspec
import xxhash
from msgspec import Struct
from numpy.typing import NDArray

from prep_assets.backends.processes import ordered_map
from prep_assets.engine.manifest.record_files import SpillBuffer, encode_line
from prep_assets.engine.manifest.routing import Router, hashes_of
from prep_assets.errors import printable
from prep_assets.inputs.json import Complain, Notice, line_object
from prep_assets.inputs.text import decompressed, line_batches, skip_bom
from prep_assets.records.manifest import ManifestFile
from prep_assets.records.read import MOST_LEADING_FAULTS
from prep_assets.records.record import MANIFEST, Record
from prep_assets.records.redact import redacted
from prep_assets.records.schema import Schema
from prep_assets.store.exclusions import Exclusions, whole_of
from prep_assets.store.takedown_format import Times

_MOST_WARNINGS = 20
_RECORDS_AT_ONCE = 512
_HASH_BYTES = 1 << 20
_PARALLEL_BYTES = 4 << 20
"""Less than this is parsed in the time that starting workers would save."""


class Warnings(Struct):
    """The first few of any number of warnings."""

    first: list[str] = []
    count: int = 0

    def add(self, message: str) -> None:
        self.count += 1
        if len(self.first) < _MOST_WARNINGS:
            self.first.append(printable(message))

    def extend(self, later: "Warnings") -> None:
        self.first = (self.first + later.first)[:_MOST_WARNINGS]
        self.count += later.count

    def messages(self) -> list[str]:
        more = self.count - len(self.first)
        return [*self.first, f"the manifest has {more:,} more such problems"] if more else self.first


class Prefix(Struct):
    """The start of a JSON Lines file, as far as it has been parsed for good."""

    size: int = 0
    digest: str = ""
    line: int = 1
    """The number of the line that the next byte belongs to."""


class Summary(Struct):
    """What is stored of a manifest, or of some of its lines, so that it need not be parsed again. It has no fields.

    Each `bytearray` holds unsigned 64-bit numbers, in the records' order.
    """

    version: str = ""
    records: int = 0
    listings: int = 0
    """How many of the records are a manifest's, and not an overlay's."""
    hashes: dict[str, bytearray] = {}
    """By `Record.source`, the uids of the records that name no part."""
    named: dict[str, dict[str, bytearray]] = {}
    """By `Record.source` and part, the uids of the others."""
    spans: dict[str, bytearray] = {}
    """For JSON Lines, the offset and length of the line of each of `hashes`."""
    prefix: Prefix | None = None
    """None for any other format."""
    warnings: Warnings = msgspec.field(default_factory=Warnings)
    """About lines that were used all the same."""
    faults: Warnings = msgspec.field(default_factory=Warnings)
    """About lines that could not be read."""
    unfinished: Warnings = msgspec.field(default_factory=Warnings)
    """About a last line with no line ending and no record. It may be half written, so it is not in `prefix`."""
    replaced: dict[str, list[tuple[str, str]]] = {}
    """By part, the source and uid of each line that a later, different one has replaced."""

    @property
    def names(self) -> set[str]:
        return {*self.hashes, *self.named}

    def complain(self, complaint: str) -> None:
        (self.warnings if isinstance(complaint, Notice) else self.faults).add(str(complaint))

    def extend(self, later: "Summary") -> None:
        self.records += later.records
        self.listings += later.listings
        self.faults.extend(later.faults)
        self.warnings.extend(later.warnings)
        _append(self.hashes, later.hashes)
        _append(self.spans, later.spans)
        for name, by_part in later.named.items():
            _append(self.named.setdefault(name, {}), by_part)


def _append(arrays: dict[str, bytearray], later: dict[str, bytearray]) -> None:
    for key, array in later.items():
        arrays.setdefault(key, bytearray()).extend(array)


class _Batch(NamedTuple):
    first: int
    """The number of the first line."""
    offsets: Sequence[int]
    lines: list[bytes]


class _Parsed(NamedTuple):
    summary: Summary
    by_part: dict[str, list[bytes]]


@dataclass(frozen=True)
class LineEncoder:
    """Encodes the records that `router` finds a part for. A worker is given this once."""

    schema: Schema
    excluded: Exclusions
    router: Router

    def of_records(self, records: list[Record], spans: list[bytes] | None = None) -> _Parsed:
        summary = Summary(records=len(records), listings=sum(record.layer == MANIFEST for record in records))
        by_part = defaultdict(list)
        self.router.look_up(records)
        hashes = hashes_of(record.uid for record in records)
        packed = hashes.tobytes()
        for number, (record, parts) in enumerate(zip(records, self.router.parts_of_each(hashes), strict=True)):
            if record.part is None:
                own = summary.hashes.setdefault(record.source, bytearray())
                if spans:
                    summary.spans.setdefault(record.source, bytearray()).extend(spans[number])
            else:
                own = summary.named.setdefault(record.source, {}).setdefault(record.part, bytearray())
                parts = [record.part]
                if whole_of(record.uid) != record.uid:  # A takedown of the file is one of its stretches too.
                    own.extend(hashes_of([whole_of(record.uid)]).tobytes())
            own.extend(packed[8 * number : 8 * number + 8])
            line = encode_line(self.schema, record, self.excluded) if parts else b""
            for part in parts if line else ():
                gone = self.excluded.redactions.get(part, {}).get(record.uid)
                by_part[part].append(self._redacted_line(record, gone) if gone else line)
        return _Parsed(summary, by_part)

    def _redacted_line(self, record: Record, gone: Sequence[Times]) -> bytes:
        names_a_row = record.layer > MANIFEST and record.is_stretch  # Its start alone may do that.
        where, needs_all = self.excluded.where, self.schema.text_needs_all_of_its_sound and not names_a_row
        fields = redacted(record.fields, record.stretch[:2], gone, where, needs_all_of_its_sound=needs_all)
        return encode_line(self.schema, msgspec.structs.replace(record, fields=fields), self.excluded)

    def of_lines(self, manifest: ManifestFile, batch: _Batch) -> _Parsed:
        records, spans, complaints = [], [], list[str]()
        for number, (offset, line) in enumerate(zip(batch.offsets, batch.lines, strict=True), batch.first):
            for record in _records_in(manifest, number, line, complaints):
                records.append(record)
                spans.append(struct.pack("<QQ", offset, len(line.rstrip(b"\r\n"))))
        parsed = self.of_records(records, spans)
        for complaint in complaints:
            parsed.summary.complain(complaint)
        return parsed


def _records_in(manifest: ManifestFile, number: int, line: bytes, complaints: list[str]) -> Iterable[Record]:
    where = f"{manifest.reader.label}, line {number}"
    value = line_object(line, where, complaints.append)
    return () if value is None else manifest.of_line(where, value, complaints.append)


def starts_with_records(manifest: ManifestFile, file: BinaryIO) -> bool:
    """Tell whether a JSON Lines file has a record near its start. If not, it may well be the wrong file."""
    skip_bom(file)
    lines = chain.from_iterable(lines for _, lines in line_batches(decompressed(file, ""), manifest.reader.label))
    return any(any(_records_in(manifest, 0, line, [])) for line in islice(lines, MOST_LEADING_FAULTS))


@dataclass
class Cursor:
    """A place in a JSON Lines file, with the hash of all before it."""

    offset: int = 0
    line: int = 1
    hasher: xxhash.xxh3_128 = field(default_factory=xxhash.xxh3_128)

    @classmethod
    def at_start(cls, file: BinaryIO) -> "Cursor":
        mark = skip_bom(file)
        return cls(len(mark), 1, xxhash.xxh3_128(mark))

    @classmethod
    def after(cls, prefix: Prefix, file: BinaryIO) -> "Cursor | None":
        """Return the end of `prefix`, or None unless the file starts with the same bytes, as the same lines."""
        cursor, block = cls(0, prefix.line), b""
        file.seek(0)
        while cursor.offset < prefix.size:
            if not (block := file.read(min(_HASH_BYTES, prefix.size - cursor.offset))):
                return None
            cursor.advance(block, 0)
        following = file.read(1)
        if block.endswith(b"\r"):
            same_lines = following != b"\n"
        else:
            same_lines = block.endswith(b"\n") or following in (b"", b"\r", b"\n")
        return cursor if same_lines and cursor.hasher.hexdigest() == prefix.digest else None

    def advance(self, data: bytes, lines: int) -> None:
        self.hasher.update(data)
        self.offset += len(data)
        self.line += lines


@dataclass(frozen=True)
class Parser:
    """Adds the records that it parses to `buffer`."""

    encoder: LineEncoder
    buffer: SpillBuffer
    workers: int | None

    def read_stream(self, read: Callable[[Complain], Iterable[Record]]) -> Summary:
        """Parse a manifest of any format, in this process."""
        summary = Summary()
        records = iter(read(summary.complain))
        while batch := list(islice(records, _RECORDS_AT_ONCE)):
            self._collect([self.encoder.of_records(batch)], summary)
        return summary

    def read_lines(self, manifest: ManifestFile, file: BinaryIO, cursor: Cursor, summary: Summary) -> None:
        """Parse a JSON Lines file from `cursor` on, and extend `summary`, which covers what is before."""
        unterminated: list[bytes] = []

        def batches() -> Iterator[_Batch]:
            file.seek(cursor.offset)
            for first, lines in line_batches(decompressed(file, ""), manifest.reader.label, cursor.line):
                if lines and not lines[-1].endswith((b"\r", b"\n")):
                    unterminated.append(lines.pop())
                offsets = list(accumulate(map(len, lines), initial=cursor.offset))[:-1]
                cursor.advance(b"".join(lines), len(lines))
                yield _Batch(first, offsets, lines)

        self._parse(manifest, batches(), manifest.entry.size - cursor.offset, summary)
        summary.unfinished = Warnings()
        for line in unterminated:
            last = self.encoder.of_lines(manifest, _Batch(cursor.line, [cursor.offset], [line]))
            if last.summary.records:
                self._collect([last], summary)
                cursor.advance(line, 0)
            else:
                summary.unfinished = last.summary.faults
        summary.prefix = Prefix(cursor.offset, cursor.hasher.hexdigest(), cursor.line)

    def read_spans(self, manifest: ManifestFile, file: BinaryIO, spans: NDArray[Any]) -> Summary:
        """Parse only the lines that have these offsets and lengths."""

        def batches() -> Iterator[_Batch]:
            for start in range(0, len(spans), _RECORDS_AT_ONCE):
                offsets, lines = [], []
                for offset, length in spans[start : start + _RECORDS_AT_ONCE].tolist():
                    file.seek(offset)
                    offsets.append(offset)
                    lines.append(file.read(length))
                yield _Batch(0, offsets, lines)

        summary = Summary()
        self._parse(manifest, batches(), int(spans[:, 1].sum()), summary)
        return summary

    def _parse(self, manifest: ManifestFile, batches: Iterable[_Batch], size: int, summary: Summary) -> None:
        workers = self.workers if size >= _PARALLEL_BYTES else 1
        modules = [__name__, type(manifest).__module__]
        with ordered_map(partial(self.encoder.of_lines, manifest), batches, workers, modules) as results:
            self._collect(results, summary)

    def _collect(self, results: Iterable[_Parsed], summary: Summary) -> None:
        for parsed in results:
            summary.extend(parsed.summary)
            self.buffer.add(parsed.by_part)

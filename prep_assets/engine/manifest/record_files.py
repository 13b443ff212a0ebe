"""A part's file of records: a line of JSON for each, in order of source and uid.

Two tabs, which JSON never holds raw, divide a line into the record's identity, what decides how its uid is cut, and the
rest. The part's build key covers the first two, so an edit of the rest builds no part.
"""

import tempfile
from collections import defaultdict
from collections.abc import Collection
from typing import IO, Any

from msgspec import Struct

from prep_assets.backends import LocalLocation
from prep_assets.backends.local import map_os_errors
from prep_assets.errors import ChangedError, CorruptError, MissingError
from prep_assets.inputs.json import dumps, loads
from prep_assets.records.record import MANIFEST, Record
from prep_assets.records.schema import Schema
from prep_assets.store import Store, paths
from prep_assets.store.format import File
from prep_assets.store.hashing import digest

_SPILL_BYTES = 64 << 20
_CUTS_NOTHING = b"\tnull,\t"
_NO_FIELDS = b"\t{},\t{}]\n"
_LISTED_STRETCH = "t"

_Section = dict[str, Any]
"""Some of a record's attributes."""


class PartRecords(Struct, frozen=True):
    file: File
    cutting: str
    """A hash of all in the file that decides how uids are cut."""


def load_records(store: Store, bundle: str, records: PartRecords | None) -> list[Record]:
    if records is None:
        return []
    try:
        lines = store.get(records.file)
    except (MissingError, CorruptError) as error:
        location = store.root / records.file.path
        location.delete()
        (store.root / paths.bundle(bundle).cache("manifest")).delete()
        raise ChangedError(f"{location} was missing or damaged. The next build remakes it.") from error
    return [_decode(*line) for line in loads(b"[%b]" % lines[:-1].replace(b"\n", b","))]


def _decode(source: str, uid: str, layer: int, _: str, cutting: _Section | None, describing: _Section) -> Record:
    cutting = cutting or {}
    fields = cutting.pop("fields", {}) | describing.pop("fields", {})
    attributes = cutting | describing
    if "channels" in attributes or "candidates" in attributes:
        attributes |= {name: tuple(attributes.get(name, ())) for name in ("channels", "candidates")}
    return Record(uid, fields, layer=layer, source=source, **attributes)


def encode_line(schema: Schema, record: Record, excluded: frozenset[str]) -> bytes:
    """Encode a record, without the fields that its kind does not keep. Of one that was taken down, little is left."""
    is_listing = record.layer == MANIFEST
    variant = "" if schema.has_uid_for_each_line else _variant(record)
    if is_listing and schema.has_line_for_each_caption and "caption" in record.fields:
        variant += digest(dumps(record.fields["caption"]))[:16]
    identity = dumps((record.source, record.uid, record.layer, variant))[:-1] + b","
    if record.uid in excluded:
        return identity + _NO_FIELDS if is_listing else b""

    decisive, others = schema.kept(record.fields)
    is_stretch = record.is_stretch
    if is_stretch and not is_listing:  # An overlay's stretch names a row that is cut already.
        decisive, others = {}, decisive | others
    cutting: _Section = {"fields": decisive} if decisive else {}
    describing: _Section = {"fields": others}
    times = {"start": record.start, "end": record.end, "channels": record.channels} if is_stretch else {}
    if not is_listing:
        describing |= times | {"where": record.where}
    elif times or record.path or record.id:
        cutting |= times | {
            "path": record.path,
            "id": record.id,
            "fault": record.fault,
            "candidates": record.candidates,
        }
    return b"%b\t%b,\t%b]\n" % (identity, dumps(cutting if cutting or is_listing else None), dumps(describing))


def _variant(record: Record) -> str:
    """Tell apart the lines of one uid that do not replace each other. It outlasts a takedown, so it holds a hash."""
    path = record.path if record.layer == MANIFEST else ""
    if record.is_stretch:
        mark = _LISTED_STRETCH if record.layer == MANIFEST else ""
        return mark + digest(dumps((record.start, record.end, record.channels, record.fault, path)))[:16]
    # Beside stretches, a line with a duration is one too.
    mark = "d" if "duration" in record.fields and record.layer == MANIFEST else ""
    return mark + (path and digest(dumps(path))[:16])


def cutting_hash(lines: list[bytes]) -> str:
    heads = (line[: line.rindex(b"\t") + 1] for line in lines)
    return digest(b"".join(head for head in heads if not head.endswith(_CUTS_NOTHING)))


def kept_lines(data: bytes, outdated: Collection[str], excluded: frozenset[str]) -> list[bytes]:
    """Return a file's lines, less those of the `outdated` sources, and as `encode_line` leaves `excluded` uids."""
    kept = []
    for line in data.splitlines(keepends=True):
        identity = _identity(line)
        source, uid, layer, _ = loads(identity[:-1] + b"]")
        if source in outdated:
            continue
        if uid not in excluded:
            kept.append(line)
        elif layer == MANIFEST:
            kept.append(identity + _NO_FIELDS)
    return kept


def last_of_each(lines: list[bytes]) -> tuple[list[bytes], list[tuple[str, str]]]:
    """Order the lines of a file. Also returns the source and uid of each that a later, different line has replaced.

    Only a manifest's lines replace each other. An overlay's all stay, for the join to lay one over the other.
    """
    latest, overlays, replaced = dict[bytes, bytes](), list[bytes](), list[tuple[str, str]]()
    for line in lines:
        identity = _identity(line)
        if int(identity.rsplit(b",", 3)[1]) != MANIFEST:
            overlays.append(line)
            continue
        if latest.pop(identity, line) != line:
            source, uid, *_ = loads(identity[:-1] + b"]")
            replaced.append((source, uid))
        latest[identity] = line
    return sorted([*latest.values(), *overlays], key=lambda line: _place(_identity(line))), replaced


def _place(identity: bytes) -> bytes:
    """Order lines by source and uid. Within those, all but a manifest's stretches keep the order of their file."""
    head, variant, _ = identity.rsplit(b",", 2)
    return identity if variant[1:2] == _LISTED_STRETCH.encode() else head


def _identity(line: bytes) -> bytes:
    return line[: line.index(b"\t")]


class SpillBuffer:
    """Lines by part, in a temporary file once they outgrow memory."""

    def __init__(self, spill: IO[bytes]) -> None:
        self._spill, self._held = spill, 0
        self._lines: dict[str, list[bytes]] = defaultdict(list)
        self._spilled: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def add(self, by_part: dict[str, list[bytes]]) -> None:
        for part, lines in by_part.items():
            self._lines[part] += lines
            self._held += sum(map(len, lines)) + 48 * len(lines)
        if self._held > _SPILL_BYTES:
            self._write_out()

    def _write_out(self) -> None:
        with map_os_errors(LocalLocation(tempfile.gettempdir())):  # Or the open manifest would get the blame.
            for part, lines in self._lines.items():
                if lines:
                    self._spilled[part].append((self._spill.tell(), self._spill.write(b"".join(lines))))
                    lines.clear()
        self._held = 0

    def parts(self) -> set[str]:
        return set(self._lines)

    def take(self, part: str) -> list[bytes]:
        lines = []
        for offset, size in self._spilled.pop(part, ()):
            self._spill.seek(offset)
            lines += self._spill.read(size).splitlines(keepends=True)
        return lines + self._lines.pop(part, [])

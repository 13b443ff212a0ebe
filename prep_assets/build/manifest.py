"""Indexes a bundle's manifest: reads it once, as a stream, and gives each part a file of its own records.

That file is named by its content, so its name is all that a build key needs, and an edit changes one part's alone.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any

import msgspec
import numpy as np

from prep_assets.errors import ChangedError, CorruptError, MissingError
from prep_assets.format import File, ManifestIndex, bundle_folder
from prep_assets.hashing import digest, fingerprint, hash64
from prep_assets.inputs.json import dumps, loads, printable
from prep_assets.kinds.base import Kind, Part, Record, Survey
from prep_assets.storage import LocalLocation, concurrently
from prep_assets.storage.local import translated
from prep_assets.store import Store

_SPILL_BYTES = 64 << 20
_RECORDS_AT_ONCE = 512
_MOST_WARNINGS = 20

Claims = dict[str, tuple[str, bytes]]
"""For each part, a fingerprint of its listings, and the 64-bit hashes of the uids in them."""


def manifest_key(kind: Kind[Any], survey: Survey, excluded: frozenset[str]) -> str:
    manifests = [(path, entry.version) for path, entry in survey.manifests.items()]
    listings = {part.key: _listing_versions(part) for part in survey.parts if part.listings}
    return fingerprint([kind.code_version, kind.options.model_dump(), manifests, listings, sorted(excluded)])


def stored_index(store: Store, bundle: str) -> ManifestIndex | None:
    return store.recall(f"{_folder(bundle)}/index.json", ManifestIndex)


def index_manifest(
    store: Store, kind: Kind[Any], survey: Survey, excluded: frozenset[str], *, write: bool = True
) -> ManifestIndex | None:
    """The index of the manifests as they are now, made only if the stored one is stale. None if there are none."""
    if not survey.manifests:
        return None
    key, previous = manifest_key(kind, survey, excluded), stored_index(store, kind.name)
    if previous and previous.key == key:
        return previous
    folder, warnings = _folder(kind.name), _Warnings()
    stored = {entry.name: entry.size for entry in (store.root / folder).files()}

    def put(suffix: str, data: bytes) -> File:
        name = digest(data) + suffix
        if write and stored.get(name) != len(data):
            (store.root / folder / name).write(data)
        return File(f"{folder}/{name}", len(data))

    claims = _gather_claims(store, kind, survey, previous)
    unmatched, total = Counter[str](), 0
    with translated(LocalLocation(tempfile.gettempdir())), tempfile.TemporaryFile() as spill:
        piles = _Piles(spill)
        for record, parts in _route(kind.records(survey, warnings.add), claims):
            total += 1
            if parts:
                line = _line(kind, record, excluded)
                for part in parts:
                    piles.add(part, line)
            else:
                unmatched[record.manifest] += 1
        files: dict[str, File] = {}
        finished = ((part, _last_of_each(piles.take(part), warnings)) for part in piles.parts())
        while batch := dict(islice(finished, 16)):
            files |= dict(zip(batch, concurrently(lambda data: put(".jsonl", data), batch.values()), strict=True))
    claims_file = put(".msgpack", msgspec.msgpack.encode(claims))
    index = ManifestIndex(key, files, total, dict(unmatched), warnings.told(), claims_file)
    if write:
        store.save(f"{folder}/index.json", index)
    return index


def load_records(store: Store, bundle: str, file: File | None) -> list[Record]:
    try:
        lines = store.get(file) if file else b""
    except (MissingError, CorruptError) as error:
        assert file is not None
        (store.root / file.path).delete()
        (store.root / _folder(bundle) / "index.json").delete()
        raise ChangedError(f"{store.root / file.path} was missing or damaged. The next build remakes it.") from error
    return [Record(*line[:3]) for line in loads(b"[%b]" % lines[:-1].replace(b"\n", b","))]


def _folder(bundle: str) -> str:
    return f"{bundle_folder(bundle)}/manifest"


def _listing_versions(part: Part) -> str:
    return fingerprint([(name, part.inputs[name].version) for name in part.listings])


def _gather_claims(store: Store, kind: Kind[Any], survey: Survey, previous: ManifestIndex | None) -> Claims:
    known: Claims = {}
    if previous:
        try:
            known = msgspec.msgpack.decode(store.get(previous.claims), type=Claims)
        except (MissingError, CorruptError):
            (store.root / previous.claims.path).delete()

    def claim(part: Part) -> tuple[str, tuple[str, bytes]]:
        version, hashes = _listing_versions(part), []
        if part.key in known and known[part.key][0] == version:
            return part.key, known[part.key]
        with suppress(CorruptError, MissingError):  # Building the part will fail, alone, and say why.
            hashes = sorted(map(hash64, kind.claims(part)))
        return part.key, (version, np.array(hashes, "<u8").tobytes())

    return dict(sorted(concurrently(claim, [part for part in survey.parts if part.listings], when=kind.root.remote)))


def _route(records: Iterable[Record], claims: Claims) -> Iterator[tuple[Record, list[str]]]:
    """Each record with the parts that want it. A collision of hashes only gives a part a record it will not use."""
    hashes = np.frombuffer(b"".join(claimed for _, claimed in claims.values()), "<u8")
    owners = np.repeat(np.array(list(claims), object), [len(claimed) // 8 for _, claimed in claims.values()])
    order = np.argsort(hashes, kind="stable")
    hashes, owners, stream = hashes[order], owners[order], iter(records)
    while batch := list(islice(stream, _RECORDS_AT_ONCE)):
        wanted = np.array([hash64(record.uid) for record in batch], np.uint64)
        firsts, stops = hashes.searchsorted(wanted).tolist(), hashes.searchsorted(wanted, "right").tolist()
        for record, first, stop in zip(batch, firsts, stops, strict=True):
            yield record, [record.part] if record.part is not None else owners[first:stop].tolist()


def _line(kind: Kind[Any], record: Record, excluded: frozenset[str]) -> bytes:
    """The record's identity, a tab (which JSON never holds raw), the fields in use, and a hash of the others."""
    fields = {} if record.uid in excluded else record.fields
    used = kind.trim(record) if fields else {}
    rest = [(key, fields[key]) for key in sorted(fields) if key not in used] if len(used) < len(fields) else None
    head, unused = dumps(record[:2])[:-1], digest(dumps(rest))[:16].encode() if rest else b""
    return b'%b,\t%b,"%b"]\n' % (head, dumps(dict(sorted(used.items()))), unused)


def _last_of_each(lines: list[bytes], warnings: "_Warnings") -> bytes:
    latest: dict[bytes, bytes] = {}
    for line in lines:
        identity = line[: line.index(b"\t")]
        if identity in latest:
            manifest, uid = loads(identity[:-1] + b"]")
            warnings.add(f"{uid!r} is in {manifest} more than once; the last record wins")
        latest[identity] = line
    return b"".join(latest[identity] for identity in sorted(latest))


class _Piles:
    """Lines by part, in a temporary file once they outgrow memory."""

    def __init__(self, spill: IO[bytes]) -> None:
        self._spill, self._held = spill, 0
        self._lines: dict[str, list[bytes]] = defaultdict(list)
        self._spilled: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def add(self, part: str, line: bytes) -> None:
        self._lines[part].append(line)
        self._held += len(line) + 48
        if self._held > _SPILL_BYTES:
            for each, lines in self._lines.items():
                self._spilled[each].append((self._spill.tell(), self._spill.write(b"".join(lines))))
                lines.clear()
            self._held = 0

    def parts(self) -> list[str]:
        return sorted(self._lines)

    def take(self, part: str) -> list[bytes]:
        lines = []
        for offset, size in self._spilled.pop(part, ()):
            self._spill.seek(offset)
            lines += self._spill.read(size).splitlines(keepends=True)
        return lines + self._lines.pop(part)


class _Warnings:
    def __init__(self) -> None:
        self._first: list[str] = []
        self._count = 0

    def add(self, message: str) -> None:
        self._count += 1
        if len(self._first) < _MOST_WARNINGS:
            self._first.append(printable(message))

    def told(self) -> list[str]:
        more = self._count - len(self._first)
        return [*self._first, f"the manifest has {more:,} more such problems"] if more else self._first

"""Indexes a bundle's manifests. What the last index still has right is reused, and the result is a clean pass's."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import msgspec
import numpy as np

from prep_assets.backends import LocalLocation, concurrently
from prep_assets.backends.base import SMALL_REQUESTS_AT_ONCE
from prep_assets.backends.local import map_os_errors
from prep_assets.engine.manifest.parsing import Cursor, LineEncoder, Parser, Summary, Warnings, starts_with_records
from prep_assets.engine.manifest.record_files import PartRecords, SpillBuffer, cutting_hash, kept_lines, last_of_each
from prep_assets.engine.manifest.routing import (
    Hashes,
    ListedUids,
    Router,
    hashes_of,
    list_uids,
    listing_change_ids,
    listing_versions,
    unpack,
)
from prep_assets.errors import ConfigError, CorruptError, MissingError
from prep_assets.kinds.base import HasManifests, Kind, Survey
from prep_assets.kinds.building import is_importable
from prep_assets.records.manifest import Manifest, ManifestFile
from prep_assets.store import Store, paths
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import Cache, File
from prep_assets.store.hashing import digest, fingerprint

_READER_VERSION = 5
"""Raise this when the same manifest would give other records. Only parts whose records change are rebuilt."""

_Listed = dict[str, ListedUids]
_together = partial(concurrently, threads=SMALL_REQUESTS_AT_ONCE)


class LineCounts(msgspec.Struct, frozen=True):
    """The lines of a bundle's manifests. An invalid one cannot be read, or is replaced by a later, different one."""

    seen: int = 0
    invalid: int = 0
    examples: tuple[str, ...] = ()


class ManifestIndex(Cache):
    """A bundle's manifests, divided among its parts."""

    key: str
    parts: dict[str, PartRecords]
    """A part with no records is absent."""
    records: int
    unmatched: dict[str, int]
    """For each manifest, how many of its records belong to no part."""
    warnings: list[str]
    listed_uids: File
    """The uids of each part, kept so that unchanged listings are not read again."""
    settings: str
    """A fingerprint of the options and code. The next index builds on this one only if they are the same."""
    summaries: list[File]
    excluded: File
    """The hashes of the uids whose fields were left out, for a takedown."""
    archived: dict[str, str]
    """The error of each part whose listings are archived. Restoring changes no version, so they are tried each time."""
    lines: LineCounts = LineCounts()
    redactions: dict[str, str] = {}
    """For each part whose records have lost the words of some rows, a fingerprint of those rows."""
    change_ids: str = ""
    """A fingerprint of the listings' change ids, which tell a replaced file from the one before."""

    @property
    def files(self) -> list[File]:
        return [self.listed_uids, *self.summaries, self.excluded, *(each.file for each in self.parts.values())]


def manifest_key(kind: Kind[Any], survey: Survey, excluded: Exclusions) -> str:
    manifests = [(path, entry.version) for path, entry in survey.manifests.items()]
    listings = {part.key: listing_versions(part) for part in survey.parts if part.listings}
    return fingerprint([*_reading(kind), manifests, listings, excluded.version, excluded.redactions])


def _change_ids(survey: Survey) -> str:
    return fingerprint({part.key: listing_change_ids(part) for part in survey.parts})


def _reading(kind: Kind[Any]) -> list[Any]:
    """Return what decides the records that a manifest gives, besides its bytes."""
    options = kind.options.model_dump(exclude={"fields"})
    return [_READER_VERSION, kind.code_version, options, sorted(kind.options.fields)]


def stored_index(store: Store, bundle: str) -> ManifestIndex | None:
    return store.load_or_none(paths.bundle(bundle).cache("manifest"), ManifestIndex)


def index_manifest(
    store: Store,
    kind: Kind[Any],
    survey: Survey,
    excluded: Exclusions,
    *,
    write: bool = True,
    workers: int | None = 1,
) -> ManifestIndex | None:
    """Index the manifests, unless the stored index is current. A bundle with none has no index.

    One worker means this process, and None one for each core.
    """
    if not survey.manifests:
        return None
    key, previous = manifest_key(kind, survey, excluded), stored_index(store, kind.name)
    if previous and (previous.key, previous.change_ids) == (key, _change_ids(survey)) and not previous.archived:
        return previous
    folder = _Folder(store, kind.name, write)
    indexer = _Indexer(folder, kind, survey, excluded, workers, previous)
    try:
        index = indexer.run(key, indexer.reusable(previous))
    except _StaleError:
        index = indexer.run(key, _Reusable())
    if write:
        store.save(paths.bundle(kind.name).cache("manifest"), index)
    if write and index.redactions.items() - (previous.redactions.items() if previous else ()):
        folder.keep_only(index.files)  # The others may have the words, and a purge may have been run already.
    return index


class _StaleError(Exception):
    """A file of the last index is missing or damaged, or a manifest is not what its summary says."""


class _Folder:
    """The store's files of one bundle's index."""

    def __init__(self, store: Store, bundle: str, write: bool) -> None:
        self._store, self._path, self._write = store, paths.bundle(bundle).manifest, write
        self.is_remote = store.root.remote
        self.present = store.files_in([self._path])

    def put(self, data: bytes, suffix: str = ".jsonl") -> File:
        file = File(f"{self._path}/{digest(data)}{suffix}", len(data))
        if self._write and file not in self.present:
            (self._store.root / file.path).write(data)
        return file

    def keep_only(self, files: list[File]) -> None:
        for file in self.present.difference(files):
            if paths.role_of(file.path) == "data":
                (self._store.root / file.path).delete()

    def pack(self, value: object) -> File:
        return self.put(msgspec.msgpack.encode(value, order="deterministic"), ".msgpack")

    def get(self, file: File) -> bytes:
        try:
            return self._store.get(file)
        except (MissingError, CorruptError) as error:
            self.present.discard(file)
            raise _StaleError from error


@dataclass
class _Reusable:
    """What the last index left. By default nothing, which makes a clean pass."""

    parts: dict[str, PartRecords] = field(default_factory=dict)
    listed: _Listed = field(default_factory=dict)
    summaries: list[Summary] = field(default_factory=list)
    excluded: bytes = b""
    redactions: dict[str, str] = field(default_factory=dict)


@dataclass
class _Update:
    """Brings the summaries of a bundle's manifests up to date, one at a time."""

    parser: Parser
    changed: dict[str, bytes]
    """The uids of the parts that are new, gone, or hold other uids than before."""
    outdated: dict[str, set[str]] = field(default_factory=dict)
    """For each part whose file has lines that no longer hold, the manifests that they came from."""

    def read(self, manifest: Manifest, before: Summary | None) -> Summary:
        """Parse what is needed of a manifest, and return its summary. `before` may be changed in place."""
        if before and before.version == manifest.version and not self._is_wanted(before):
            self._forget(before, set(self.changed))
            return before
        if isinstance(manifest, ManifestFile):
            with manifest.location.open_listed(manifest.entry) as file:
                summary = self._read_lines(manifest, file, before)
                summary = summary or self.parser.read_stream(partial(manifest.records_in, file))
        else:
            summary = self.parser.read_stream(manifest.records)
        if before and summary is not before:
            self._forget(before, {*self.changed, *self._parts_with_records(before)})
        summary.version = manifest.version
        return summary

    def take_down(self, hashes: Hashes, summaries: list[Summary]) -> None:
        """Have the files that hold any of these uids rewritten."""
        routers = [Router(by_part) for summary in summaries for by_part in summary.named.values()]
        for router in (self.parser.encoder.router, *routers):
            for part in router.parts_of_any(hashes):
                self.outdated.setdefault(part, set())

    def _read_lines(self, manifest: ManifestFile, file: BinaryIO, before: Summary | None) -> Summary | None:
        """Return None if the file is not one that can be read by line."""
        if not manifest.is_plain_lines(file):
            return None
        if before and before.prefix and not (before.named and self.changed):
            if before.version == manifest.version:
                self._read_wanted(manifest, file, before)
                return before
            if cursor := Cursor.after(before.prefix, file):
                self._read_wanted(manifest, file, before)
                self.parser.read_lines(manifest, file, cursor, before)
                return before
        if not starts_with_records(manifest, file):
            return None
        summary = Summary()
        self.parser.read_lines(manifest, file, Cursor.at_start(file), summary)
        return summary

    def _is_wanted(self, summary: Summary) -> bool:
        """Tell whether a changed part may need any of a manifest's records."""
        if not self.changed:
            return False
        router = Router(self.changed)
        return bool(summary.named) or any(router.is_listed(unpack(each)).any() for each in summary.hashes.values())

    def _read_wanted(self, manifest: ManifestFile, file: BinaryIO, summary: Summary) -> None:
        """Parse the lines that the changed parts list, for those parts alone."""
        self._forget(summary, set(self.changed))
        router = Router(self.changed)
        parser = replace(self.parser, encoder=replace(self.parser.encoder, router=router))
        for name, packed in summary.hashes.items():
            wanted = router.is_listed(unpack(packed))
            found = parser.read_spans(manifest, file, unpack(summary.spans[name]).reshape(-1, 2)[wanted])
            if not np.array_equal(unpack(found.hashes.get(name, b"")), unpack(packed)[wanted]):
                raise _StaleError

    def _parts_with_records(self, summary: Summary) -> Iterator[str]:
        for packed in summary.hashes.values():
            yield from self.parser.encoder.router.parts_of_any(unpack(packed))
        for by_part in summary.named.values():
            yield from by_part

    def _forget(self, summary: Summary, parts: set[str]) -> None:
        for part in parts:
            self.outdated.setdefault(part, set()).update(summary.names)
            summary.replaced.pop(part, None)


class _Indexer:
    def __init__(
        self,
        folder: _Folder,
        kind: Kind[Any],
        survey: Survey,
        excluded: Exclusions,
        workers: int | None,
        previous: ManifestIndex | None,
    ) -> None:
        if not isinstance(kind, HasManifests):
            raise ConfigError(f"The kind {kind.options.kind} names manifests. Make it a `HasManifests` too.")
        self._folder, self._schema, self._excluded = folder, kind.schema, excluded
        self._workers = workers if is_importable(kind) else 1
        self._manifests = kind.manifests(survey)
        self._excluded_hashes = np.union1d(hashes_of(excluded), np.fromiter(excluded.hashes, np.uint64))
        self._settings = fingerprint([*_reading(kind), list(survey.manifests)])
        self._change_ids = _change_ids(survey)
        self._known: _Listed | None = None
        if previous and previous.settings == self._settings:  # Another path may have listings of equal size and time.
            with suppress(_StaleError):
                self._known = msgspec.msgpack.decode(folder.get(previous.listed_uids), type=_Listed)
        self._archived: dict[str, str] = {}
        self._listed = list_uids(kind, survey, self._known or {}, self._archived, is_remote=kind.root.remote)

    def reusable(self, previous: ManifestIndex | None) -> _Reusable:
        folder = self._folder
        if not previous or self._known is None:
            return _Reusable()
        changed = {*self._known.items()} ^ {*self._listed.items()}
        is_simple = all(each.are_leaves for each in (*self._known.values(), *self._listed.values()))
        if changed and not is_simple:  # Any line may now mean another uid.
            return _Reusable()
        if not folder.present.issuperset(previous.files):
            return _Reusable()
        excluded = msgspec.msgpack.decode(folder.get(previous.excluded), type=bytes)
        if not np.isin(unpack(excluded), self._excluded_hashes).all():  # The fields of some uids are needed again.
            return _Reusable()
        summaries = [msgspec.msgpack.decode(folder.get(file), type=Summary) for file in previous.summaries]
        return _Reusable(previous.parts, self._known, summaries, excluded, previous.redactions)

    def run(self, key: str, before: _Reusable) -> ManifestIndex:
        now = {part: each.hashes for part, each in self._listed.items()}
        then = {part: each.hashes for part, each in before.listed.items()}
        changed = {part: now.get(part, b"") for part in {*now, *then} if now.get(part, b"") != then.get(part, b"")}
        redactions = {part: fingerprint(rows) for part, rows in self._excluded.redactions.items()}
        changed |= {part: now.get(part, b"") for part, _ in redactions.items() ^ before.redactions.items()}
        router = Router(now)
        with map_os_errors(LocalLocation(tempfile.gettempdir())), tempfile.TemporaryFile() as spill:
            parser = Parser(LineEncoder(self._schema, self._excluded, router), SpillBuffer(spill), self._workers)
            update, earlier = _Update(parser, changed), iter(before.summaries)
            summaries = [update.read(manifest, next(earlier, None)) for manifest in self._manifests]
            update.take_down(np.setdiff1d(self._excluded_hashes, unpack(before.excluded)), summaries)
            files = self._write_parts(update, before.parts, summaries)
        invalid = _invalid_lines(summaries)
        seen = sum(each.listings + each.faults.count + each.unfinished.count for each in summaries)
        kept = [self._listed, self._excluded_hashes.tobytes(), *summaries]
        listed_uids, excluded, *packed = concurrently(self._folder.pack, kept, when=self._folder.is_remote)
        return ManifestIndex(
            key,
            files,
            records=sum(summary.records for summary in summaries),
            unmatched=dict(_unmatched(summaries, router)),
            warnings=_warnings(summaries, invalid),
            listed_uids=listed_uids,
            settings=self._settings,
            summaries=packed,
            excluded=excluded,
            archived=self._archived,
            lines=LineCounts(seen, invalid.count, tuple(invalid.first)),
            change_ids=self._change_ids,
            redactions=redactions,
            exclusions=self._excluded.version,
        )

    def _write_parts(
        self, update: _Update, before: dict[str, PartRecords], summaries: list[Summary]
    ) -> dict[str, PartRecords]:
        """Rewrite the files that have new or outdated lines, and return the files of all parts."""
        folder, buffer = self._folder, update.parser.buffer

        def merge(part: str, stored: bytes) -> list[bytes]:
            kept = kept_lines(stored, update.outdated.get(part, ()), self._excluded)
            lines, replaced = last_of_each(kept + buffer.take(part))
            for summary in summaries:
                own = summary.replaced.pop(part, []) + [each for each in replaced if each[0] in summary.names]
                own = [(source, uid) for source, uid in own if uid not in self._excluded]
                if own:
                    summary.replaced[part] = own
            return lines

        due = buffer.parts() | update.outdated.keys()
        files, waiting = {part: file for part, file in before.items() if part not in due}, iter(sorted(due))
        while parts := list(islice(waiting, SMALL_REQUESTS_AT_ONCE)):
            old = [part for part in parts if part in before]
            stored = dict(zip(old, _together(folder.get, [before[part].file for part in old]), strict=True))
            merged = {part: merge(part, stored.get(part, b"")) for part in parts}
            filled = {part: lines for part, lines in merged.items() if lines}
            written = _together(folder.put, map(b"".join, filled.values()))
            for (part, lines), file in zip(filled.items(), written, strict=True):
                files[part] = PartRecords(file, cutting_hash(lines))
        return dict(sorted(files.items()))


def _unmatched(summaries: list[Summary], router: Router) -> Iterator[tuple[str, int]]:
    for summary in summaries:
        for name, packed in sorted(summary.hashes.items()):
            if count := np.count_nonzero(~router.is_listed(np.sort(unpack(packed)))):
                yield name, int(count)


def _invalid_lines(summaries: list[Summary]) -> Warnings:
    invalid = Warnings()
    for summary in summaries:
        invalid.extend(summary.faults)
        invalid.extend(summary.unfinished)
    for summary in summaries:
        for _, replaced in sorted(summary.replaced.items()):
            for source, uid in replaced:
                invalid.add(f"{uid!r} is in {source} more than once: an earlier line differs from the last")
    return invalid


def _warnings(summaries: list[Summary], invalid: Warnings) -> list[str]:
    warnings = Warnings([f"{fault}, so it was skipped and counts as invalid" for fault in invalid.first], invalid.count)
    for summary in summaries:
        warnings.extend(summary.warnings)
    return warnings.messages()

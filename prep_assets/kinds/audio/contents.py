"""Pairs a part's recordings with their records, sidecars and tags, and says which are worth encoding."""

import io
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from prep_assets.annotate.channels import all_of
from prep_assets.annotate.results import hashed
from prep_assets.audio.names import extension, is_audio, uid_of
from prep_assets.backends import Location
from prep_assets.errors import CorruptError, abbreviate
from prep_assets.inputs.json import Complain
from prep_assets.kinds.audio.manifest import UNLISTED
from prep_assets.kinds.audio.rows import REJECTED_DETAIL, is_open_ended
from prep_assets.kinds.audio.source import AudioSource, recordings
from prep_assets.kinds.audio.survey import PartInfo, is_archive
from prep_assets.kinds.base import Job
from prep_assets.kinds.tokens.segments import segment_times
from prep_assets.kinds.uidwise import Drop
from prep_assets.records import files
from prep_assets.records.accounting import UnreadError, first_mention, ignore_setting, leaf_key
from prep_assets.records.columns import Columns, split_of_value
from prep_assets.records.folders import Folders
from prep_assets.records.join import by_uid, combined, listed_pieces, rival_paths
from prep_assets.records.owners import STRUCTURED, Owners
from prep_assets.records.record import MANIFEST, Record, Stretch
from prep_assets.records.sidecars import (
    Sidecar,
    Sidecars,
    read_sidecars,
    sidecar_record,
    sidecars_by_uid,
)
from prep_assets.records.splits import REJECTED, TRAIN, strictest
from prep_assets.store.exclusions import TAKEN_DOWN, TAKEN_DOWN_DETAIL
from prep_assets.store.hashing import short_hash


class PartContents:
    """One pass over a part. Once `wanted` has ended, `drops` is complete, and sidecars can be matched."""

    def __init__(self, root: Location, job: Job, schema: Columns, has_manifest: bool) -> None:
        self._root, self._job, self._schema, self._has_manifest = root, job, schema, has_manifest
        self._info: PartInfo = job.part.info
        self._is_archive = is_archive(job.part.key)
        self.records = by_uid(job.records)
        self.drops: list[Drop] = []
        self.sidecars: dict[str, list[Sidecar]] = {}
        """By uid."""
        self._others: Sidecars = {}
        self._files: dict[str, str] = {}
        """The name of the file that is used for each uid."""
        self._listed = by_uid(record for record in job.records if record.layer == MANIFEST)
        loose = list(filter(is_audio, job.part.inputs))
        self._named = {uid_of(name): name for name in loose if self._is_named(name)}
        """Of files with one uid, the one that its records name is used."""

    def wanted(self, sidecar_extensions: tuple[str, ...]) -> Iterator[AudioSource]:
        """Yield the recordings to encode. Every other recording, and each record of none, goes in `drops`."""
        ignored = self._schema.ignored
        for recording in recordings(self._root, self._job.part, self._others, sidecar_extensions, ignored):
            drop = self._drop(recording)
            if self._named.get(recording.uid, recording.name) == recording.name:
                self._files.setdefault(recording.uid, recording.name)
            if drop:
                self.drops.append(drop)
            else:
                yield recording
        self.drops += [_without_file(own[0]) for uid, own in self._listed.items() if uid not in self._files]

    def match_sidecars(self) -> dict[str, str]:
        """Find each uid's `sidecars`. Returns notes of what in a tar belongs to no recording."""
        owners = Owners(self._files, is_archive=self._is_archive)
        self.sidecars, spare = sidecars_by_uid(self._others, owners)
        if not self._is_archive:
            return {}
        names = set(map(str.lower, self._others))
        spare = [name for name in spare if not (files.is_paperwork(name) or files.is_companion(name, names))]
        self._refuse_unread([name for name in spare if not files.is_opaque(name)], owners)
        spare += sorted(self.records.keys() - self._files.keys() - self._listed.keys())
        unread = f"{len(spare):,} files or records of its tar belong to no audio, and are not read"
        return {"unread_in_tar": f"{unread}: {abbreviate(spare, 3)}"} if spare else {}

    def _refuse_unread(self, members: list[str], owners: Owners) -> None:
        leaves = set(map(leaf_key, self._files)) if members else set()
        for name in members:
            owner, data = owners.of(name), self._others[name]
            if owner or data is None or first_mention(io.BytesIO(data), name, leaves):
                pattern = f"*{owner.suffix}{extension(name)}" if owner else posixpath.basename(name)
                raise UnreadError(
                    f"{name} names a recording of its tar, and is no sidecar. Tables are read once a tar is unpacked. "
                    f"If it is not wanted, give the bundle {ignore_setting(pattern)}."
                )

    def sidecar_fields(self, uid: str, complain: Complain) -> dict[str, Any]:
        """Return the fields that a uid's sidecars give. A bad file raises `CorruptError`."""
        return read_sidecars(self.sidecars.get(uid, []), self._schema, complain)

    def split_of_place(self, uid: str) -> str | None:
        """Return the split that a uid's folders and archive are named for, unless that is training."""
        split = self._surveyed_split(uid)
        if self._is_archive and not self._schema.ignored.has_column("split"):
            split = strictest([split, self._folders.split_of_folder(posixpath.dirname(self._inner(uid)))])
        return None if split == TRAIN else split

    def _surveyed_split(self, uid: str) -> str | None:
        return self._info["splits"].get("" if self._is_archive else uid)

    def speaker_of_folder(self, uid: str) -> str | None:
        return self._info["speakers"].get(posixpath.dirname(uid))

    @cached_property
    def _folders(self) -> Folders:
        return Folders(map(self._inner, self._files))

    def _inner(self, uid: str) -> str:
        return uid.removeprefix(f"{files.archive_folder(self._job.part.key)}/")

    def with_stretches(self, recording: AudioSource) -> AudioSource:
        """Return a recording with the stretches that its records and its timed sidecars list."""
        records = combined(self.records.get(recording.uid, ()))
        structured = [each for each in self.sidecars.get(recording.uid, ()) if extension(each.name) in STRUCTURED]
        try:
            if structured:
                records.append(sidecar_record(recording.uid, read_sidecars(structured, self._schema, lambda _: None)))
        except UnreadError:
            raise
        except CorruptError:  # Building drops the recording, and says why.
            pass
        return replace(recording, stretches=tuple(sorted(set(_stretches(recording.uid, records)), key=repr)))

    def _drop(self, recording: AudioSource) -> Drop | None:
        """Return the reason not to encode a recording, if there is one."""
        uid, lines = recording.uid, self._listed.get(recording.uid, [])
        if uid in self._job.excluded:
            return Drop(TAKEN_DOWN, TAKEN_DOWN_DETAIL, uid, file_hash=self._hash_if_unidentified(recording))
        if uid in self._files or self._named.get(uid, recording.name) != recording.name:
            used = self._files.get(uid) or self._named[uid]
            return Drop("duplicate", f"{recording.name} has the uid of {used}, which was used", uid)
        if recording.is_link:
            return Drop("unreadable", f"{recording.name} is a link; make the tar with -h --hard-dereference", uid)
        if any(line.fault == UNLISTED for line in lines) or (self._has_manifest and not lines):
            return Drop("unlisted", f"the manifest has no record of {recording.name}", uid)
        if rivals := _rival_paths(lines):
            cause = f"the records of {abbreviate(rivals)} may all mean {recording.name}; keep those of one"
            return Drop("bad_value", cause, uid)
        return Drop(REJECTED, REJECTED_DETAIL, uid) if self._is_rejected(uid) else None

    def _is_rejected(self, uid: str) -> bool:
        splits = [split_of_value(line.fields.get("split")) for line in combined(self._listed.get(uid, ()))]
        return self._surveyed_split(uid) == REJECTED or set(splits) == {REJECTED}

    def _hash_if_unidentified(self, recording: AudioSource) -> int | None:
        is_needed = self._job.results and self._job.excluded.is_unidentified(recording.uid)
        return short_hash(hashed(recording).content) if is_needed and recording.size else None

    def _is_named(self, name: str) -> bool:
        """Say whether a record names this very file, with its extension."""
        return any(extension(record.path) == extension(name) for record in self._listed.get(uid_of(name), ()))


def _rival_paths(lines: list[Record]) -> list[str]:
    """Return different paths by which one table names a file. Separate tables may each spell it in their own way."""
    if len(lines) < 2:
        return []
    by_table = defaultdict[str, list[Record]](list)
    for line in lines:
        by_table[line.source].append(line)
    return next(filter(None, (rival_paths([line for line in own if line.path]) for own in by_table.values())), [])


def _stretches(uid: str, records: list[Record]) -> Iterable[Stretch]:
    """Yield the times and channels of all that may become a row, other than windows of all channels."""
    pieces = listed_pieces(uid, records, 0)
    choices = {piece.channels for piece in pieces}
    yield from (all_of(channels) for channels in choices if channels)
    yield from (piece.stretch for piece in pieces if piece.is_stretch and not piece.fault)
    for record in records:
        segments = record.fields.get("text_segments")
        # Those of a sidecar or an overlay take the channels of whichever line they are joined to.
        own = choices & {record.channels} if record.layer == MANIFEST else choices
        for segment in segments if isinstance(segments, list) else ():
            with suppress(KeyError, TypeError, ValueError):
                is_open = is_open_ended(segment)
                start, end = segment_times(segment | {"end_s": 0} if is_open else segment)
                if is_open or start < end:
                    yield from (Stretch(start, None if is_open else end, channels) for channels in own)


def _without_file(record: Record) -> Drop:
    written = record.path or record.uid
    if record.candidates:
        cause = f"the record of {written} may mean {abbreviate(record.candidates, 3)}; give its whole path"
        return Drop("bad_value", cause, record.uid)
    return Drop("missing_file", f"a record names {written}, and the bundle has no such audio file", record.uid)

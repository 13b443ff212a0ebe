"""Pairs a part's recordings with their records and sidecars, and says which are worth encoding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from prep_assets.annotate.channels import all_of
from prep_assets.annotate.results import hashed
from prep_assets.audio.names import extension, is_audio, uid_of
from prep_assets.backends import Location
from prep_assets.errors import CorruptError, abbreviate
from prep_assets.kinds.audio.source import AudioSource, recordings
from prep_assets.kinds.audio.survey import folders_above, is_paperwork, is_tar
from prep_assets.kinds.base import Job
from prep_assets.kinds.tokens.segments import segment_times
from prep_assets.kinds.uidwise import Drop
from prep_assets.records.join import by_uid, listed_pieces, rival_paths
from prep_assets.records.record import MANIFEST, Record, Stretch
from prep_assets.records.schema import Schema
from prep_assets.records.sidecars import Sidecars, described_by, read_sidecars, sidecar_record, sidecars_by_uid
from prep_assets.store.exclusions import TAKEN_DOWN, TAKEN_DOWN_DETAIL
from prep_assets.store.hashing import short_hash


class PartContents:
    """One pass over a part. Once `wanted` has ended, `drops` is complete, and sidecars can be matched."""

    def __init__(self, root: Location, job: Job, schema: Schema, has_manifest: bool) -> None:
        self._root, self._job, self._schema, self._has_manifest = root, job, schema, has_manifest
        self.records = by_uid(job.records)
        self.drops: list[Drop] = []
        self.sidecars: dict[str, Sidecars] = {}
        """By uid."""
        self._others: Sidecars = {}
        self._files: dict[str, str] = {}
        """The name of the file that is used for each uid."""
        self._listed = defaultdict[str, list[Record]](list)
        for record in job.records:
            if record.layer == MANIFEST:
                self._listed[record.uid].append(record)
        loose = list(filter(is_audio, job.part.inputs))
        self._named = {uid_of(name): name for name in loose if self._is_named(name)}
        """Of files with one uid, the one that its records name is used."""
        self._loose_uids = set(map(uid_of, loose))
        self._described = {described_by(name, self._loose_uids) for name in job.part.inputs}

    def wanted(self, sidecar_extensions: tuple[str, ...]) -> Iterator[AudioSource]:
        """Yield the recordings to encode. Every other recording, and each record of none, goes in `drops`."""
        for recording in recordings(self._root, self._job.part, self._others, sidecar_extensions):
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
        is_loose = not is_tar(self._job.part.key)
        self.sidecars, spare = sidecars_by_uid(self._others, self._loose_uids if is_loose else self._files)
        if is_loose:
            return {}
        spare = [name for name in spare if not is_paperwork(name)]
        spare += sorted(self.records.keys() - self._files.keys() - self._listed.keys())
        unread = f"{len(spare):,} files or records of its tar belong to no audio, and are not read"
        return {"unread_in_tar": f"{unread}: {abbreviate(spare, 3)}"} if spare else {}

    def with_stretches(self, recording: AudioSource) -> AudioSource:
        """Return a recording with the stretches that its records and its JSON sidecars list."""
        records = list(self.records.get(recording.uid, ()))
        sidecars = self.sidecars.get(recording.uid, {})
        structured = {name: data for name, data in sidecars.items() if extension(name) == ".json"}
        if structured:
            with suppress(CorruptError):  # Building drops the recording, and says why.
                records.append(sidecar_record(recording.uid, read_sidecars(structured, self._schema, lambda _: None)))
        return replace(recording, stretches=tuple(sorted(set(_stretches(recording.uid, records)), key=repr)))

    def _drop(self, recording: AudioSource) -> Drop | None:
        uid = recording.uid
        if uid in self._job.excluded:
            return Drop(TAKEN_DOWN, TAKEN_DOWN_DETAIL, uid, file_hash=self._hash_if_unidentified(recording))
        if uid in self._files or self._named.get(uid, recording.name) != recording.name:
            used = self._files.get(uid) or self._named[uid]
            return Drop("duplicate", f"{recording.name} has the uid of {used}, which was used", uid)
        if recording.is_link:
            return Drop("unreadable", f"{recording.name} is a link; make the tar with -h --hard-dereference", uid)
        if uid not in self._listed and self._needs_record(uid):
            return Drop("unlisted", f"the manifest has no record of {recording.name}", uid)
        if rivals := rival_paths(self._listed.get(uid, ())):
            cause = f"the records of {abbreviate(rivals)} may all mean {recording.name}; keep those of one"
            return Drop("bad_value", cause, uid)
        return None

    def _hash_if_unidentified(self, recording: AudioSource) -> int | None:
        is_needed = self._job.results and self._job.excluded.is_unidentified(recording.uid)
        return short_hash(hashed(recording).content) if is_needed and recording.size else None

    def _is_named(self, name: str) -> bool:
        return any(extension(record.path) == extension(name) for record in self._listed.get(uid_of(name), ()))

    def _needs_record(self, uid: str) -> bool:
        """Tell whether a manifest stands for this file: any that is given, or one that was found above it."""
        is_covered = any(folder in (self._job.part.info or ()) for folder in folders_above(uid))
        return self._has_manifest or (is_covered and uid not in self._described)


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
                start, end = segment_times(segment)
                if start < end:
                    yield from (Stretch(start, end, channels) for channels in own)


def _without_file(record: Record) -> Drop:
    written = record.path or record.uid
    if record.candidates:
        cause = f"the record of {written} may mean {abbreviate(record.candidates, 3)}; give its whole path"
        return Drop("bad_value", cause, record.uid)
    return Drop("missing_file", f"a record names {written}, and the bundle has no such audio file", record.uid)

"""The `tokens` kind."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property, reduce
from operator import or_
from typing import Any

import numpy as np

from prep_assets.backends import Entry, Location, Locator
from prep_assets.errors import ConfigError, abbreviate
from prep_assets.inputs.npz import BadArrayError
from prep_assets.kinds.base import ExportFolder, HasManifests, Job, Part, Rows, Soundtrack, Survey
from prep_assets.kinds.tokens.export import export_split
from prep_assets.kinds.tokens.frames import Arrays, Joiner, Orientation, frame_at
from prep_assets.kinds.tokens.metadata import Describer
from prep_assets.kinds.tokens.options import Layout, TokensOptions
from prep_assets.kinds.tokens.reader import TokensReader, expect_one_rate
from prep_assets.kinds.tokens.segments import CUTTING_FIELDS, DESCRIBING_FIELDS, Cutter
from prep_assets.kinds.tokens.source import StreamFiles, list_parts, listed_uids, open_stream
from prep_assets.kinds.uidwise import Drop, Item, Piece, Segment, UidwiseKind, covering
from prep_assets.records.join import by_uid, ids_of, rival_paths
from prep_assets.records.manifest import Manifest, ManifestFile
from prep_assets.records.read import RecordReader
from prep_assets.records.record import MANIFEST, Record
from prep_assets.records.schema import LANG_KEYS, SPEAKER_KEYS, Schema
from prep_assets.store.format import Contents


def tokens_schema(extra_fields: Collection[str] = ()) -> Schema:
    aliases = {"lang": LANG_KEYS, **({"speaker": SPEAKER_KEYS} if "speaker" in extra_fields else {})}
    known = [*DESCRIBING_FIELDS, *extra_fields]
    return Schema(known, cutting=CUTTING_FIELDS, aliases=aliases, is_named_by_id=True)


class Tokens(UidwiseKind[TokensOptions, Arrays], HasManifests):
    options_type = TokensOptions
    reader = TokensReader
    code_version = "3"
    arrays_stored: tuple[str, ...] = ("tokens",)
    extra_columns = {"is_stretch": "bool"}
    training_split = "tr"

    def __init__(self, name: str, options: TokensOptions, seed: int, locate: Locator) -> None:
        super().__init__(name, options, seed, locate)
        self.arrays_stored = tuple(dict.fromkeys(["tokens", *options.layout.arrays]))
        self._extra_fields = options.kept_besides(DESCRIBING_FIELDS + CUTTING_FIELDS)
        describer = Describer(options, self._extra_fields, options.layout.rate_hz, name)
        self._cutter = Cutter(options, describer, options.layout.row_frames, seed)

    @cached_property
    def schema(self) -> Schema:
        return tokens_schema(self._extra_fields)

    def survey(self) -> Survey:
        if self.options.layout.assumes_rate:  # Not when the settings load, so that a takedown still works.
            raise ConfigError(
                f"Bundle {self.name!r} has streams of its own and no frame rate, on which every cut depends. So "
                "under its `layout`, write `rate_hz: ` and the codec's frames a second, such as 12.5 for Mimi."
            )
        return Survey(list_parts(self.root, self.options), self.options.manifest_entries(self.locate))

    def recipe(self) -> dict[str, Any]:
        recipe = self.options.model_dump(exclude={"path", "manifest", "overlays", "codec", "keep_fields", "fields"})
        seed = self.seed if self.options.has_random_offsets else None
        given = {
            "has_manifest": bool(self.options.manifest),
            "has_axis": "time_axis" in self.options.layout.model_fields_set,
        }
        return {**recipe, "seed": seed, **given}

    def layout(self) -> dict[str, Any]:
        codec = self.options.codec_identity
        return self.options.layout.describe() | ({"codec": codec} if codec else {})

    @classmethod
    def soundtrack(cls, layout: dict[str, Any]) -> Soundtrack:
        return Soundtrack(layout["rate_hz"])

    def manifests(self, survey: Survey) -> list[Manifest]:
        found: list[Manifest] = []
        if path := self.options.manifest:
            found.append(ManifestFile(RecordReader(path, self.schema), self.locate(path), survey.manifests[path]))
        return [*found, *self.options.overlay_files(survey, self.schema, self.locate)]

    def listed_uids(self, part: Part) -> Iterable[str]:
        return {uid for name in part.listings for uid in listed_uids(self.root, part, name, [])}

    def read_whole(self, part: Part) -> Iterable[tuple[Location, Entry]]:
        return ((self.root / name, entry) for name, entry in part.inputs.items())

    def find_uids(self, job: Job) -> Iterator[Item[Arrays] | Drop]:
        records, layout = by_uid(job.records), self.options.layout
        with ExitStack() as stack:
            streams = [open_stream(self.root, stream, job.part, self.options.metas, stack) for stream in layout.streams]
            tracks = _TrackReader(streams, layout)
            uids = sorted({uid for files in streams for uid in (*files.archives, *files.listed)})
            unmatched, repeats = _unmatched(uids, streams), reduce(or_, (files.repeats for files in streams))
            for uid in uids:
                own = records.get(uid, [])
                is_sought = uid in job.excluded and job.excluded.is_unidentified(uid)  # Even if it is unlisted.
                drop = unmatched.get(uid) or (None if is_sought else self._manifest_drop(uid, own))
                yield drop or tracks.read(uid, own)
                for _ in range(repeats[uid]):
                    yield Drop("duplicate", "a later copy in the same part; the first was used", uid)

    def _manifest_drop(self, uid: str, records: list[Record]) -> Drop | None:
        lines = [record for record in records if record.layer == MANIFEST]
        if self.options.manifest and not lines:
            return Drop("unlisted", "the manifest has no record of it", uid)
        if rivals := rival_paths(lines):
            return Drop("bad_value", f"the records of {abbreviate(rivals)} may all mean it; give each an `id`", uid)
        return None

    def cut(self, item: Item[Arrays]) -> Iterable[Segment | Drop]:
        return self._cutter.cut(item, item.records)

    def arrays(self, item: Item[Arrays], segments: list[Segment]) -> Iterable[Piece]:
        if len(item.data) == 1:
            return covering("tokens", item.data["tokens"], segments)
        return (self._same_seconds(item.data, segment) for segment in segments)

    def _same_seconds(self, arrays: Arrays, segment: Segment) -> Piece:
        """Cut the time of a segment from streams of different rates."""
        layout, cut = self.options.layout, {}
        for name, rate in zip(layout.arrays, layout.rates, strict=True):
            start, stop = (frame_at(end, layout.rate_hz, rate) for end in (segment.start, segment.stop))
            cut[name] = arrays[name][start:stop]
        return Piece(cut, [(segment, 0, segment.stop - segment.start)])

    @classmethod
    def export(cls, contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
        expect_one_rate(contents.layout, "`export`, whose `data_<split>.bin` has the streams side by side,")
        for name in splits:
            export_split(name, contents.layout, folder)


class _TrackReader:
    """Reads the tracks of one part. A track's arrays last until the next is read."""

    def __init__(self, streams: list[StreamFiles], layout: Layout) -> None:
        self._streams = [(files.archives, Orientation.of(files.shapes(), files.stream, layout)) for files in streams]
        self._joiner = Joiner(layout)

    def read(self, uid: str, records: list[Record]) -> Item[Arrays] | Drop:
        found, sources = [], []
        for archives, orientation in self._streams:
            name, archive = archives[uid]
            try:
                tokens = orientation.frames(archive[uid])
            except BadArrayError as error:
                return Drop("unreadable", f"its array in {name} cannot be read: {error}", uid)
            if isinstance(tokens, Drop):
                return Drop(tokens.reason, tokens.detail, uid)
            found.append(tokens)
            sources.append(name)
        arrays = self._joiner.join(found)
        if isinstance(arrays, Drop):
            return Drop(arrays.reason, arrays.detail, uid)
        content = arrays["tokens"] if len(arrays) == 1 else np.concatenate(list(arrays.values()), axis=None)
        facts: dict[str, Any] = {"frames": len(arrays["tokens"]), "sources": sources}
        if names := ids_of(uid, records):
            facts["names"] = names
        return Item(uid, arrays, facts, content, records=records)


def _unmatched(uids: list[str], streams: list[StreamFiles]) -> dict[str, Drop]:
    """Return a drop for each uid that an archive or a listing lacks."""
    whole = set(uids).intersection(*(files.listed & files.archives.keys() for files in streams))
    lacking = {uid: [*filter(None, (files.lacks(uid) for files in streams))] for uid in uids if uid not in whole}
    hint = "; so are most of this part's uids, so check `files_per_part`" if 2 * len(lacking) > len(uids) else ""
    drops = {}
    for uid, found in lacking.items():
        reason = "unreadable" if any(files.may_have_bad_line(uid) for files in streams) else "unmatched"
        drops[uid] = Drop(reason, f"absent from {' and '.join(found)}{hint}", uid)
    return drops

"""Archives of per-track audio tokens, with a manifest, become rows for a music language model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

from numpy.typing import NDArray

from prep_assets.errors import CorruptError, MissingError
from prep_assets.format import Contents
from prep_assets.inputs.json import members, objects
from prep_assets.inputs.npz import BadArrayError
from prep_assets.kinds.base import ExportFolder, Job, Part, Record, Rows, Survey
from prep_assets.kinds.tokens.export import export_split
from prep_assets.kinds.tokens.frames import join_streams
from prep_assets.kinds.tokens.options import TokensOptions
from prep_assets.kinds.tokens.reader import TokensReader
from prep_assets.kinds.tokens.segments import USED_FIELDS, Cutter
from prep_assets.kinds.tokens.source import StreamFiles, list_parts, listed_uids, open_stream, uid_of
from prep_assets.kinds.uidwise import Drop, Item, Piece, Segment, UidwiseKind, covering
from prep_assets.storage import Location as Location


class Track(NamedTuple):
    tokens: NDArray[Any]
    record: dict[str, Any]


class Tokens(UidwiseKind[TokensOptions, Track]):
    options_type = TokensOptions
    reader = TokensReader
    code_version = "1"
    arrays_stored = ("tokens",)
    training_split = "tr"

    def survey(self) -> Survey:
        parts, manifests = list_parts(self.root, self.options), {}
        for path in filter(None, (self.options.manifest, *self.options.overlays)):
            if (entry := self.locate(path).stat()) is None:
                raise MissingError(f"{self.locate(path)} does not exist. Check the `manifest` and `overlays` options.")
            manifests[path] = entry
        return Survey(parts, manifests)

    def recipe(self) -> dict[str, Any]:
        recipe = self.options.model_dump(exclude={"path", "manifest", "overlays"})
        seed = self.seed if self.options.random_offset and self.options.task == "default" else None
        return {**recipe, "seed": seed, "has_manifest": self.options.manifest is not None}

    def layout(self) -> dict[str, Any]:
        layout = self.options.layout
        return {
            "rate_hz": layout.rate_hz,
            "row_frames": layout.row_frames,
            "dtype": layout.dtype,
            "pad_tokens": layout.pad_tokens,
            "streams": [stream.model_dump(include={"name", "codebooks", "size"}) for stream in layout.streams],
        }

    def records(self, survey: Survey, warn: Callable[[str], None]) -> Iterator[Record]:
        if path := self.options.manifest:
            found, complaints = 0, list[str]()
            with self.locate(path).open(survey.manifests[path].version) as file:
                for where, fields in objects(file, path, complaints.append):
                    if uid := uid_of(fields):
                        found += 1
                        yield Record("manifest", uid, fields)
                    else:
                        complaints.append(f"{where} has no usable `id`")
                    if len(complaints) >= 1000 and not found:
                        break
            if not found:
                cause = complaints[0] if complaints else "it is empty"
                raise CorruptError(f"{path} has no usable record: {cause}. Expected JSON objects with an `id`.")
            for complaint in complaints:
                warn(f"{complaint}, so it was skipped")
        for number, path in enumerate(self.options.overlays, 1):
            with self.locate(path).open(survey.manifests[path].version) as file:
                for uid, fields in members(file, path):
                    if isinstance(fields, dict):
                        yield Record(f"overlay {number}", uid, fields)
                    else:
                        warn(f"{path}: the value for {uid!r} is not an object, so it was skipped")

    def claims(self, part: Part) -> Iterable[str]:
        return {uid for name in part.listings for uid in listed_uids(self.root, part, name, [])}

    def trim(self, record: Record) -> dict[str, Any]:
        return {key: record.fields[key] for key in self._kept_fields.intersection(record.fields)}

    @cached_property
    def _kept_fields(self) -> frozenset[str]:
        return USED_FIELDS.union(self.options.keep_fields)

    def find_uids(self, job: Job) -> Iterator[Item[Track] | Drop]:
        records = {(record.manifest, record.uid): record.fields for record in job.records}
        overlays = [f"overlay {number + 1}" for number in range(len(self.options.overlays))]
        with ExitStack() as stack:
            layout, metas = self.options.layout, self.options.metas
            streams = [open_stream(self.root, stream, job.part, metas, stack) for stream in layout.streams]
            uids = sorted({uid for files in streams for uid in (*files.archives, *files.listed)})
            unmatched, repeats = _unmatched(uids, streams), reduce(or_, (files.repeats for files in streams))
            for uid in uids:
                if uid in unmatched:
                    yield unmatched[uid]
                elif self.options.manifest and ("manifest", uid) not in records:
                    yield Drop("unlisted", "the manifest has no record of it", uid)
                else:
                    record: dict[str, Any] = {}
                    for name in ("manifest", *overlays):
                        record |= records.get((name, uid), {})
                    yield self._read(uid, streams, record)
                for _ in range(repeats.get(uid, 0)):
                    yield Drop("duplicate", "a later copy in the same part; the first was used", uid)

    def _read(self, uid: str, streams: list[StreamFiles], record: dict[str, Any]) -> Item[Track] | Drop:
        arrays, sources = [], []
        for files in streams:
            name, archive = files.archives[uid]
            sources.append(name)
            try:
                arrays.append(archive[uid])
            except BadArrayError as error:
                return Drop("unreadable", f"its array in {name} cannot be read: {error}", uid)
        tokens = join_streams(arrays, self.options.layout)
        if isinstance(tokens, Drop):
            return Drop(tokens.reason, tokens.detail, uid)
        return Item(uid, Track(tokens, record), {"frames": len(tokens), "sources": sources}, content=tokens)

    def cut(self, item: Item[Track]) -> Iterable[Segment | Drop]:
        if not len(item.data.tokens):
            return [Drop("too_short", "it has no frames")]
        return Cutter(self.options, self.seed, self.name, item.uid, len(item.data.tokens), item.data.record).cut()

    def arrays(self, item: Item[Track], segments: list[Segment]) -> Iterable[Piece]:
        return covering("tokens", item.data.tokens, segments)

    @classmethod
    def export(cls, contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
        for name, rows in splits.items():
            export_split(name, rows, contents.layout, folder)


def _unmatched(uids: list[str], streams: list[StreamFiles]) -> dict[str, Drop]:
    """The uids that some archive or listing lacks."""
    whole = set(uids).intersection(*(files.listed & files.archives.keys() for files in streams))
    lacking = {uid: [*filter(None, (files.lacks(uid) for files in streams))] for uid in uids if uid not in whole}
    hint = "; so are most of this part's uids, so check `files_per_part`" if 2 * len(lacking) > len(uids) else ""
    return {uid: Drop("unmatched", f"absent from {' and '.join(found)}{hint}", uid) for uid, found in lacking.items()}


KIND = Tokens

"""The `tts` kind."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from prep_assets.annotate.builtin import EmbedSpeaker
from prep_assets.annotate.step import SourceFile, Step
from prep_assets.backends import Entry, Location
from prep_assets.kinds.base import (
    Arrangement,
    ExportFolder,
    HasManifests,
    HasSteps,
    Job,
    OwnSplit,
    Part,
    Rows,
    Soundtrack,
    Survey,
)
from prep_assets.kinds.tts.clips import Clip, ClipReader, Embedded
from prep_assets.kinds.tts.manifest import INLINE_CODES, SCHEMA, ClipManifest, joined_by_file
from prep_assets.kinds.tts.options import USUAL_MARKERS, WITHOUT_EFFECT, TtsOptions
from prep_assets.kinds.tts.reader import TtsReader, export_split
from prep_assets.kinds.tts.source import SpeechCorpus, token_files
from prep_assets.kinds.tts.turns import UnusableError, length_warning
from prep_assets.kinds.uidwise import Drop, Item, Piece, Segment, UidwiseKind
from prep_assets.records.join import by_uid, with_defaults
from prep_assets.records.manifest import Manifest
from prep_assets.records.read import RecordReader
from prep_assets.records.record import Record
from prep_assets.records.schema import SPEAKER_KEYS, filter_columns, first_text
from prep_assets.store.exclusions import FILE_HASH, TAKEN_DOWN, TAKEN_DOWN_DETAIL
from prep_assets.store.format import Contents

if TYPE_CHECKING:
    import pyarrow as pa


class Tts(UidwiseKind[TtsOptions, Clip], HasManifests, HasSteps):
    options_type = TtsOptions
    reader = TtsReader
    code_version = "4"
    arrays_stored = ("tokens", "speakers")
    extra_columns = {"manifest": "string", "key": "string", FILE_HASH: "uint64"}
    schema = SCHEMA

    @property
    def _source(self) -> SpeechCorpus:
        return SpeechCorpus(self.options, self.locate)

    def survey(self) -> Survey:
        options, manifests, warnings = self.options, self._source.manifests(), []
        if unused := [f"`{name}`" for name in WITHOUT_EFFECT if getattr(options, name) is not None]:
            warnings.append(f"ignoring {', '.join(unused)}: rows are packed by length, and the trainer gives the ranks")
        if not options.markers and options.turn_markers != USUAL_MARKERS:
            warnings.append(f"the markers are {options.turn_markers}, clear of the codes. Set `markers` to choose them")
        # The index holds paths as they were written, so it depends on them too.
        index_inputs = {self._source.written(name): entry for name, entry in manifests.items()}
        return Survey(self._source.parts(warnings), manifests, index_inputs, warnings)

    def recipe(self) -> dict[str, Any]:
        return self.layout() | {"steps": [step.identity for step in self.steps()]}

    def layout(self) -> dict[str, Any]:
        options = self.options
        return {
            **options.model_dump(include={"vocoder_type", "n_codes", "n_semantic_codes", "max_length", "frame_rate"}),
            "markers": list(options.turn_markers),
            "speaker_size": options.speaker_size if options.has_speakers else None,
        }

    @classmethod
    def soundtrack(cls, layout: dict[str, Any]) -> Soundtrack:
        return Soundtrack(layout["frame_rate"], tuple(layout["markers"]))

    def loader(self) -> dict[str, Any]:
        return {
            "max_seconds": self.options.batch_size,
            "val_batch_size": self.options.val_batch_size or max(1, int(self.options.batch_size)),
            "num_workers": self.options.nworkers,
            "val_splits": ["*"],
        }

    def manifests(self, survey: Survey) -> list[Manifest]:
        source, found = self._source, list[Manifest]()
        for name, entry in survey.manifests.items():
            reader = RecordReader(str(source.at(name)), SCHEMA, source=name)
            found.append(ClipManifest(reader, source.at(name), entry, token_files(name, survey.parts), source.part_of))
        return found

    def records_by_uid(self, records: list[Record]) -> Mapping[str, Sequence[Record]]:
        return by_uid(joined_by_file(records))

    @property
    def has_steps(self) -> bool:
        return bool(self.options.speaker_embedder)

    def steps(self) -> list[Step]:
        function = self.options.speaker_embedder
        return [EmbedSpeaker(function, self.options.sample_rate, self.locate.base)] if function else []

    def sources(self, job: Job) -> Iterable[SourceFile]:
        return self._clips(job).audio_files()

    def _clips(self, job: Job) -> ClipReader:
        records = [record for record in joined_by_file(job.records) if record.uid not in job.excluded]
        return ClipReader(self._source, self.options, job.part, records)

    def read_whole(self, part: Part) -> Iterable[tuple[Location, Entry]]:
        return ((self._source.at(name), entry) for name, entry in part.inputs.items() if name.endswith(".npy"))

    def find_uids(self, job: Job) -> Iterator[Item[Clip] | Drop]:
        clips = self._clips(job)
        embedded: Embedded = {}
        if job.results:
            files = list(clips.audio_files())
            vectors = (results[EmbedSpeaker.name] for results in job.results.of(files))
            embedded = dict(zip((file.name for file in files), vectors, strict=True))
        for record in joined_by_file(job.records):
            if record.uid in job.excluded:
                file_hash = clips.file_hash(record) if job.excluded.is_unidentified(record.uid) else None
                yield Drop(TAKEN_DOWN, TAKEN_DOWN_DETAIL, record.uid, file_hash=file_hash)
                continue
            try:
                clip = clips.read(record, embedded)
            except UnusableError as error:
                yield Drop(error.reason, error.detail, record.uid)
                continue
            facts = {"frames": len(clip.tokens), "manifest": record.source, "sources": clip.sources}
            facts |= {"seconds": clip.seconds, "key": clip.key}
            if record.id and record.id != record.path:
                facts["names"] = [(record.id, None, None, ())]  # The uid has any times.
            yield Item(record.uid, clip, facts, clip.tokens, clip.notes, [record], clip.file_hash)

    def cut(self, item: Item[Clip]) -> Iterable[Segment]:
        frames, seconds, manifest = item.facts["frames"], item.facts["seconds"], item.facts["manifest"]
        record = next(each for each in item.records if each.source == manifest)
        fields = {name: value for name, value in sorted(record.fields.items()) if name not in INLINE_CODES}
        if speaker := first_text(fields, SPEAKER_KEYS):
            fields.setdefault("speaker", speaker)
        defaults = dict(self.options.fields)
        if fields.get("language"):  # It is this kind's usual name for `lang`.
            defaults.pop("lang", None)
        fields = with_defaults(fields, defaults)
        meta = fields | {"id": item.uid, "dataset": self.name, "duration": seconds}
        if warning := length_warning(fields, frames / self.options.frame_rate):
            item.notes["duration_differs"] = warning
        if frames > self.options.max_length:
            item.notes["cut"] = f"its {frames} frames were cut to the `max_length` of {self.options.max_length}"
            frames = self.options.max_length
            seconds = min(seconds, frames / self.options.frame_rate)
        columns = {"manifest": manifest, "key": item.facts["key"]}
        columns |= filter_columns({"lang": fields.get("language"), "audio_quality": fields.get("quality"), **fields})
        return [Segment(0, frames, seconds, meta, columns)]

    def arrays(self, item: Item[Clip], segments: list[Segment]) -> Iterable[Piece]:
        (segment,) = segments
        arrays = {"tokens": item.data.tokens[: segment.stop]}
        if item.data.speakers:
            arrays["speakers"] = np.stack(item.data.speakers)
        return [Piece(arrays, [(segment, 0, segment.stop)])]

    def arrange(self, rows: pa.Table, survey: Survey) -> Arrangement:
        from prep_assets.kinds.tts.order import arrange

        return arrange(rows, survey, self._source, self.options)

    @classmethod
    def own_split(cls, name: str, options: Mapping[str, Any], seed: int) -> OwnSplit:
        if name == cls.training_split:
            return OwnSplit()
        return OwnSplit(TtsOptions.model_validate(options).splits.get(name))

    @classmethod
    def export(cls, contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
        for name in splits:
            export_split(name, splits, contents.layout, folder)

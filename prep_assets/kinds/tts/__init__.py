"""Manifests and per-utterance token arrays become rows for a text-to-speech model."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from prep_assets.format import Contents
from prep_assets.kinds.base import Arrangement, ExportFolder, Job, Record, Rows, Survey, dropping
from prep_assets.kinds.columns import record_columns
from prep_assets.kinds.tts.clips import INLINE_CODES, Clip, ClipReader
from prep_assets.kinds.tts.embedder import Embedder
from prep_assets.kinds.tts.export import export_split
from prep_assets.kinds.tts.manifest import entries, key_of, uid_of
from prep_assets.kinds.tts.options import USUAL_MARKERS, WITHOUT_EFFECT, TtsOptions
from prep_assets.kinds.tts.reader import TtsReader
from prep_assets.kinds.tts.source import Source
from prep_assets.kinds.tts.turns import UnusableError
from prep_assets.kinds.uidwise import Drop, Item, Piece, Segment, UidwiseKind
from prep_assets.storage import Location as Location

if TYPE_CHECKING:
    import pyarrow as pa


class Tts(UidwiseKind[TtsOptions, Clip]):
    options_type = TtsOptions
    reader = TtsReader
    code_version = "1"
    arrays_stored = ("tokens", "speakers")
    extra_columns = {"manifest": "string", "key": "string"}

    @property
    def _source(self) -> Source:
        return Source(self.options, self.locate)

    def survey(self) -> Survey:
        options, manifests, warnings = self.options, self._source.manifests(), []
        if unused := [f"`{name}`" for name in WITHOUT_EFFECT if getattr(options, name) is not None]:
            warnings.append(f"ignoring {', '.join(unused)}: rows are packed by length, and the trainer gives the ranks")
        if not options.markers and options.turn_markers != USUAL_MARKERS:
            warnings.append(f"the markers are {options.turn_markers}, clear of the codes. Set `markers` to choose them")
        # The index holds paths as they were written, so it depends on them too.
        index_inputs = {self._source.written(name): entry for name, entry in manifests.items()}
        return Survey(self._source.parts(), manifests, index_inputs, warnings)

    def recipe(self) -> dict[str, Any]:
        return self.layout() | self.options.model_dump(include={"speaker_embedder", "sample_rate"})

    def layout(self) -> dict[str, Any]:
        options = self.options
        return {
            **options.model_dump(include={"vocoder_type", "n_codes", "n_semantic_codes", "max_length", "frame_rate"}),
            "markers": list(options.turn_markers),
            "speaker_size": options.speaker_size if options.has_speakers else None,
        }

    def loader(self) -> dict[str, Any]:
        return {
            "max_seconds": self.options.batch_size,
            "val_batch_size": self.options.val_batch_size or max(1, int(self.options.batch_size)),
            "num_workers": self.options.nworkers,
            "val_splits": ["*"],
        }

    def records(self, survey: Survey, warn: Callable[[str], None]) -> Iterator[Record]:
        source = self._source
        for manifest, entry in survey.manifests.items():
            for key, fields in entries(source.at(manifest), entry.version, warn):
                yield Record(manifest, uid_of(manifest, key), fields, source.part_of(key))

    def find_uids(self, job: Job) -> Iterator[Item[Clip] | Drop]:
        options, embedder = self.options, None
        if options.speaker_embedder and job.records:
            embedder = Embedder(options.speaker_embedder, options.sample_rate, self.locate.base)
        clips = ClipReader(self._source, options, job.part, embedder)
        for record in job.records:
            try:
                clip = clips.read(record)
            except UnusableError as error:
                yield Drop(error.args[0], error.args[1], record.uid)
            else:
                facts = {"frames": len(clip.tokens), "manifest": record.manifest, "sources": clip.sources}
                yield Item(record.uid, clip, facts, content=clip.tokens)

    def cut(self, item: Item[Clip]) -> Iterable[Segment]:
        record, frames, seconds = item.data.record, len(item.data.tokens), item.data.seconds
        fields = {name: value for name, value in record.fields.items() if name not in INLINE_CODES}
        meta = fields | {"id": item.uid, "dataset": self.name, "duration": seconds}
        if frames > self.options.max_length:
            item.notes["cut"] = f"its {frames} frames were cut to the `max_length` of {self.options.max_length}"
            frames = self.options.max_length
            seconds = min(seconds, frames / self.options.frame_rate)
        columns = {"manifest": record.manifest, "key": key_of(record.manifest, record.uid)}
        columns |= record_columns({"lang": fields.get("language"), "audio_quality": fields.get("quality"), **fields})
        return [Segment(0, frames, seconds, meta, columns)]

    def arrays(self, item: Item[Clip], segments: list[Segment]) -> Iterable[Piece]:
        (segment,) = segments
        arrays = {"tokens": item.data.tokens[: segment.stop]}
        if item.data.speakers:
            arrays["speakers"] = np.stack(item.data.speakers)
        return [Piece(arrays, [(segment, 0, segment.stop)])]

    def arrange(self, rows: pa.Table, survey: Survey) -> Arrangement:
        """Rows go to the splits of their manifests, in the manifests' order."""
        import pyarrow as pa
        import pyarrow.compute as pc

        source, cap, kept, drops = self._source, self.options.max_dataset_samples, {}, []
        for manifest, entry in survey.manifests.items():
            keys = dict.fromkeys(key for key, _ in entries(source.at(manifest), entry.version, lambda _: None))
            own = rows.filter(pc.equal(rows["manifest"], manifest))
            places = pc.index_in(own["key"], pa.array(list(keys), pa.string()))
            own = own.take(pc.sort_indices(places))
            count = len(places.filter(pc.less(places, cap))) if cap > 0 else len(own)
            drops.append(dropping(own[count:], "capped", f"beyond the first {cap} entries (`max_dataset_samples`)"))
            audios = source.written(posixpath.join(posixpath.dirname(manifest), "audios"))
            paths = pc.binary_join_element_wise(audios, own["key"], "/")
            kept[manifest] = own.append_column("path", paths)[:count]
        splits = {name: pa.concat_tables(map(kept.get, manifests)) for name, manifests in self.options.splits.items()}
        return Arrangement(splits, drops)

    @classmethod
    def export(cls, contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
        for name, rows in splits.items():
            export_split(name, rows, contents.layout, folder)


KIND = Tts

"""The `audio` kind."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from prep_assets.annotate.annotation import Annotation
from prep_assets.annotate.builtin import Encode, Measure
from prep_assets.annotate.channels import channels_to_encode
from prep_assets.annotate.options import names_of
from prep_assets.annotate.planning import audio_steps
from prep_assets.annotate.step import WHOLE, Results, Step
from prep_assets.backends import Locator
from prep_assets.codecs import CodecSpec, describe_codec
from prep_assets.errors import ErasedError, abbreviate
from prep_assets.inputs.json import Complain
from prep_assets.kinds.arranging import HAS_TEXT_BY_STEP, IS_CUT_BY_STEP, OWN_SPLIT, VOICE, OwnSplit
from prep_assets.kinds.audio.contents import PartContents
from prep_assets.kinds.audio.labelled import fields_given, with_labels_of
from prep_assets.kinds.audio.manifest import CorpusRecords
from prep_assets.kinds.audio.options import AudioOptions
from prep_assets.kinds.audio.recording import Recording
from prep_assets.kinds.audio.rows import AudioCutter, cut_from, labelled_stretches
from prep_assets.kinds.audio.source import AudioSource, recordings
from prep_assets.kinds.audio.survey import AudioSurvey, is_archive, survey_folder
from prep_assets.kinds.audio.track import Track, Tracks
from prep_assets.kinds.base import ExportFolder, HasManifests, HasSteps, Job, Part, Rows, Soundtrack, Survey
from prep_assets.kinds.tokens.kind import Tokens
from prep_assets.kinds.tokens.metadata import Describer
from prep_assets.kinds.tokens.options import Layout
from prep_assets.kinds.tokens.segments import CUTTING_FIELDS, DESCRIBING_FIELDS, Times
from prep_assets.kinds.uidwise import Drop, Item, Piece, Segment, UidwiseKind, covering
from prep_assets.records.accounting import Ignored
from prep_assets.records.columns import STANDARD_FIELDS, Columns
from prep_assets.records.manifest import Manifest, ManifestStream
from prep_assets.records.owners import EXTENSIONS, STRUCTURED
from prep_assets.store.exclusions import FILE_HASH, TAKEN_DOWN, TAKEN_DOWN_DETAIL
from prep_assets.store.format import Contents
from prep_assets.store.hashing import fingerprint, short_hash


class Audio(UidwiseKind[AudioOptions, Tracks], HasManifests, HasSteps):
    options_type = AudioOptions
    reader = Tokens.reader
    read_defaults = {"pad_to": "longest"}
    code_version = "3"
    arrays_stored = ("tokens",)
    extra_columns = {**Tokens.extra_columns, "speaker": "string", OWN_SPLIT: "string", FILE_HASH: "uint64"}
    training_split = Tokens.training_split
    has_named_splits = True

    def __init__(self, name: str, options: AudioOptions, seed: int, locate: Locator) -> None:
        super().__init__(name, options, seed, locate)
        if self.annotate:
            self.extra_columns = {**self.extra_columns, IS_CUT_BY_STEP: "bool", HAS_TEXT_BY_STEP: "bool"}
        if "speakers" in self.annotate:
            self.extra_columns = {**self.extra_columns, VOICE: "string"}

    @cached_property
    def spec(self) -> CodecSpec:
        return describe_codec(self.options.codec, self.locate.base)

    @cached_property
    def schema(self) -> Columns:
        named = self.options.kept_besides(())
        return Columns(DESCRIBING_FIELDS, CUTTING_FIELDS, named, self.options.ignored)

    @property
    def _extra_fields(self) -> list[str]:
        return self.options.kept_besides(DESCRIBING_FIELDS + CUTTING_FIELDS + STANDARD_FIELDS)

    def survey(self) -> AudioSurvey:
        return survey_folder(self.root, self.options, self.locate)

    def may_vanish(self, part: str) -> bool:
        return not is_archive(part)

    def recipe(self) -> dict[str, Any]:
        options, annotations = self.options, [step.identity for step in self._annotations]
        return ({"annotate": annotations} if annotations else {}) | {
            **options.model_dump(include={"task", "random_offset", "ignore", "min_seconds"}),
            "is_music": options.is_music,
            "has_one_speaker": "speaker" in options.fields,
            "kept": sorted({*self._extra_fields, *options.keep_fields}),  # Only a build reads the sidecars for them.
            "layout": self.layout(),
            "steps": [Encode.version, Measure.version],
            "seed": self.seed if options.has_random_offsets else None,
            "manifest": True if options.manifest_path else options.model_dump(include={"manifest"}),
        }

    def layout(self) -> dict[str, Any]:
        spec, codec = self.spec, self.options.codec
        layout = self.options.token_layout(spec.in_stereo() if codec.channels == 2 else spec)
        return {**layout.describe(), "codec": spec.identity | codec.identity, "delays": spec.delays * codec.channels}

    @classmethod
    def own_split(cls, name: str, options: Mapping[str, Any], seed: int) -> OwnSplit:
        """With `split` in `ignore`, the rows that a corpus's splits held out before may be trained on."""
        is_ignored = name != cls.training_split and Ignored(options.get("ignore", ())).has_column("split")
        return OwnSplit("ignored" if is_ignored else None)

    @classmethod
    def soundtrack(cls, layout: dict[str, Any]) -> Soundtrack:
        return Tokens.soundtrack(layout)

    def manifests(self, survey: Survey) -> list[Manifest]:
        """Return all the tables and overlays as one stream, since one may use the ids that another gives."""
        assert isinstance(survey, AudioSurvey)
        overlays = self.options.overlay_files(survey, self.schema, self.locate)
        # What a line names depends on which files there are. A file's bytes matter too if it is an archive, whose
        # members may be listed, or if times count its samples.
        counts_samples = self.options.manifest and self.options.manifest.time_unit == "samples"
        opened = [part for part in survey.parts if counts_samples or is_archive(part.key)]
        read = [part.inputs[name].version for part in opened for name in part.listings]
        names = [sorted(part.inputs) for part in survey.parts]
        version = fingerprint([[entry.version for entry in survey.manifests.values()], names, read])
        return [ManifestStream(version, lambda warn: self.corpus_records(survey, warn).read(overlays))]

    def corpus_records(self, survey: AudioSurvey, warn: Complain) -> CorpusRecords:
        return CorpusRecords(self.root, self.options, survey, self.schema, warn)

    @property
    def annotate(self) -> dict[str, str]:
        return dict(zip(names_of(self.options.annotate), (step.use for step in self.options.annotate), strict=True))

    def steps(self) -> list[Step]:
        return self._steps

    @cached_property
    def _steps(self) -> list[Step]:
        return audio_steps(self.options.codec, self.spec, self.options.annotate, self.locate.base)

    @property
    def _annotations(self) -> list[Annotation[Any]]:
        return [step for step in self._steps if isinstance(step, Annotation)]

    def sources(self, job: Job) -> Iterator[AudioSource]:
        """Yield the recordings that building a part uses. None is taken down, unlisted or a second of its uid."""
        part = self.contents(job)
        wanted: Iterable[AudioSource] = part.wanted(EXTENSIONS if self.annotate else STRUCTURED)
        if not is_archive(job.part.key):
            wanted = list(wanted)
            part.match_sidecars()
        elif self.annotate:  # A member's sidecar may come after it, and says whether it is to be cut.
            deque(wanted, 0)  # Reads the archive to its end.
            part.match_sidecars()
            wanted = self.contents(job).wanted(())
        else:
            # The tar is read again only for the members whose sidecars list stretches.
            members = []
            for member in wanted:
                members.append(part.with_stretches(member))
                yield members[-1]
            part.match_sidecars()
            again = {member.name for member in members if part.with_stretches(member) != member}
            wanted = (each for each in self.contents(job).wanted(()) if each.name in again) if again else ()
        for source in wanted:
            yield self._placed(part, source, source.tags() if source.is_member and self.annotate else None)

    def _placed(self, part: PartContents, source: AudioSource, member_tags: dict[str, str] | None) -> AudioSource:
        """Return a recording with all that its steps need to know of its records."""
        cutting = Recording(part, source, self.options, self._cutter, member_tags)
        return replace(part.with_stretches(source), cutting=cutting)

    def possible_sources(self, part: Part) -> Iterator[AudioSource]:
        return recordings(self.root, part, {}, (), self.options.ignored)

    def contents(self, job: Job) -> PartContents:
        if self.options.manifest_path:
            return PartContents(self.root, job, self.schema, has_manifest=True)
        return PartContents(self.root, job, self.schema.with_options(self.options.manifest), has_manifest=False)

    def find_uids(self, job: Job) -> Iterator[Item[Tracks] | Drop]:
        assert job.results
        part = self.contents(job)
        wanted, members_tags = [], {}
        for recording in part.wanted(EXTENSIONS):
            wanted.append(job.results.identified(recording))
            if recording.is_member:  # It cannot be opened later.
                members_tags[recording.uid] = recording.tags()
        notes = part.match_sidecars()
        copies = [recording for recording in wanted if recording.is_taken_down(job.excluded)]
        kept = (recording for recording in wanted if not recording.is_taken_down(job.excluded))
        wanted = [self._placed(part, recording, members_tags.get(recording.uid)) for recording in kept]
        invalidated, by_content = list[str](), defaultdict[str, Tracks](dict)
        last_copies = {recording.content: recording for recording in wanted}
        for recording, results in zip(wanted, job.results.of(wanted), strict=True):
            tracks = by_content[recording.content]
            for (_, _, channels), encoding in results[Encode.name].items():
                tracks.setdefault(channels, Track(encoding, channels, recording, job.results.steps[0], job.results))
            found = self._item(recording, tracks, results)
            if isinstance(found, Item):  # The first carries the notes of the whole part.
                found.notes, notes = found.notes | notes, {}
            yield found
            if any(track.is_invalidated for track in tracks.values()):
                invalidated.append(recording.name)
            if recording is last_copies[recording.content]:
                for track in by_content.pop(recording.content).values():
                    track.erase(self._token_layout.rate_hz)
        if invalidated:
            raise ErasedError(f"A takedown erased tokens of {abbreviate(invalidated)} that rows now need. Build again.")
        yield from (
            Drop(TAKEN_DOWN, TAKEN_DOWN_DETAIL, each.uid, file_hash=short_hash(each.content)) for each in copies
        )
        yield from part.drops

    def _item(self, source: AudioSource, tracks: Tracks, results: Results) -> Item[Tracks] | Drop:
        assert isinstance(source.cutting, Recording)
        item = source.cutting.item(results)
        if isinstance(item, Drop):
            return item
        # Mixes that cancel are all alike, and would pass for copies of each other.
        content = tracks[channels_to_encode(WHOLE, results[Measure.name], self.options.codec.channels)].content
        labelled = {step.credit: fields_given(results.get(step.name, {}).values()) for step in self._annotations}
        return replace(item, data=tracks, content=content, file_hash=short_hash(source.content), labelled=labelled)

    @cached_property
    def _token_layout(self) -> Layout:
        return self.options.token_layout(self.spec)

    @cached_property
    def _cutter(self) -> AudioCutter:
        layout = self._token_layout
        describer = Describer(self.options, [*STANDARD_FIELDS, *self._extra_fields], layout.rate_hz, self.name)
        return AudioCutter(self.options, describer, layout.row_frames, self.seed)

    def cut(self, item: Item[Tracks]) -> Iterator[Segment | Drop]:
        return self._cutter.rows(item)

    def arrays(self, item: Item[Tracks], segments: list[Segment]) -> Iterator[Piece]:
        for channels, track in sorted(item.data.items()):
            own = cut_from(channels, segments)
            yield from covering("tokens", track.tokens_for(own), own)

    def facts_to_store(self, item: Item[Tracks], kept: Collection[Segment]) -> dict[str, Any]:
        return with_labels_of(item.facts, labelled_stretches(kept).__contains__) if self.annotate else item.facts

    def forget(self, item: Item[Tracks], times: Sequence[Times], kept: Sequence[Segment]) -> None:
        for channels, track in item.data.items():
            track.uses.append((times, {(each.start, each.stop) for each in cut_from(channels, kept)}))
        if times and self.annotate:
            whole = item.data[()]
            whole.results.erase(whole.source, times, labelled_stretches(kept))

    @classmethod
    def export(cls, contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
        Tokens.export(contents, splits, folder)

"""The `audio` kind."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from prep_assets.annotate.builtin import HAS_TAGS, Encode, EncodeChannels, Measure
from prep_assets.annotate.channels import IN_PLACE_OF_MIX, Channels, all_of, channels_to_encode, lacking, narrowed
from prep_assets.annotate.step import WHOLE, Results, Step
from prep_assets.codecs import CodecSpec, describe_codec
from prep_assets.errors import CorruptError, ErasedError, abbreviate
from prep_assets.kinds.audio.contents import PartContents
from prep_assets.kinds.audio.manifest import Finder, placed_records
from prep_assets.kinds.audio.options import AudioOptions
from prep_assets.kinds.audio.source import AudioSource, recordings
from prep_assets.kinds.audio.survey import AudioSurvey, is_tar, survey_folder
from prep_assets.kinds.audio.track import Track, Tracks
from prep_assets.kinds.base import ExportFolder, HasManifests, HasSteps, Job, Part, Rows, Soundtrack, Survey
from prep_assets.kinds.tokens.kind import Tokens
from prep_assets.kinds.tokens.metadata import Describer
from prep_assets.kinds.tokens.segments import CUTTING_FIELDS, DESCRIBING_FIELDS, Cutter, Times
from prep_assets.kinds.uidwise import Drop, Item, Piece, Segment, UidwiseKind, covering
from prep_assets.records.join import ids_of
from prep_assets.records.manifest import Manifest, ManifestFile, ManifestStream
from prep_assets.records.names import Target
from prep_assets.records.read import RecordReader
from prep_assets.records.record import Record, Stretch, finite_float
from prep_assets.records.schema import LANG_KEYS, SPEAKER_KEYS, TEXT_KEYS, Schema, first_text
from prep_assets.records.sidecars import Sidecars, read_sidecars, sidecar_record
from prep_assets.store.encodings import Encoding
from prep_assets.store.exclusions import FILE_HASH, TAKEN_DOWN, TAKEN_DOWN_DETAIL
from prep_assets.store.format import Contents
from prep_assets.store.hashing import fingerprint, short_hash

_DURATION_SLACK_S = 0.5
_STANDARD_FIELDS = (*DESCRIBING_FIELDS, "speaker")
_NOT_MEASURED = ("frames", "sources", "sidecar", "stretches", "names")
"""A uid's other facts are the measured fields of its whole recording."""
_TRACK = "track"
"""The key of a segment's `columns` that gives the channels whose tokens it is cut from. It is not stored."""


def audio_schema(extra_fields: Iterable[str] = ()) -> Schema:
    aliases = {"text": TEXT_KEYS, "lang": LANG_KEYS, "speaker": SPEAKER_KEYS}
    return Schema([*_STANDARD_FIELDS, *extra_fields], cutting=CUTTING_FIELDS, aliases=aliases, lhotse="supervisions")


class Audio(UidwiseKind[AudioOptions, Tracks], HasManifests, HasSteps):
    options_type = AudioOptions
    reader = Tokens.reader
    read_defaults = {"pad_to": "longest"}
    code_version = "3"
    arrays_stored = ("tokens",)
    extra_columns = {**Tokens.extra_columns, "speaker": "string", FILE_HASH: "uint64"}
    training_split = Tokens.training_split

    @cached_property
    def spec(self) -> CodecSpec:
        return describe_codec(self.options.codec, self.locate.base)

    @cached_property
    def schema(self) -> Schema:
        return audio_schema(self._extra_fields)

    @property
    def _extra_fields(self) -> list[str]:
        return self.options.kept_besides(_STANDARD_FIELDS + CUTTING_FIELDS)

    def survey(self) -> AudioSurvey:
        return survey_folder(self.root, self.options, self.locate)

    def may_vanish(self, part: str) -> bool:
        return not is_tar(part)

    def recipe(self) -> dict[str, Any]:
        options = self.options
        return {
            **options.model_dump(include={"task", "random_offset"}),
            "kept": sorted(self._extra_fields),  # Only a build reads the sidecars that may have them.
            "layout": self.layout(),
            "steps": [Encode.version, Measure.version],
            "seed": self.seed if options.random_offset and options.task == "default" else None,
            "has_manifest": bool(options.manifest),
        }

    def layout(self) -> dict[str, Any]:
        spec, codec = self.spec, self.options.codec
        layout = self.options.token_layout(spec.in_stereo() if codec.channels == 2 else spec)
        return {**layout.describe(), "codec": spec.identity | codec.identity, "delays": spec.delays * codec.channels}

    @classmethod
    def soundtrack(cls, layout: dict[str, Any]) -> Soundtrack:
        return Tokens.soundtrack(layout)

    def manifests(self, survey: Survey) -> list[Manifest]:
        """List all as one: a line's file depends on which files there are, and an overlay may use a manifest's ids."""
        assert isinstance(survey, AudioSurvey)
        places = {label: self.root / entry.name for label, entry in survey.found_manifests.items()}
        places |= {path: self.locate(path) for path in filter(None, [self.options.manifest])}
        tables = [
            ManifestFile(RecordReader(label, self.schema), at, survey.manifests[label]) for label, at in places.items()
        ]
        overlays = self.options.overlay_files(survey, self.schema, self.locate)
        files = [sorted(part.inputs) for part in survey.parts]
        version = fingerprint([[entry.version for entry in survey.manifests.values()], files])
        finder = Finder(self.root, survey.parts, self.options.parts)
        return [ManifestStream(version, partial(placed_records, finder, tables, overlays))]

    def steps(self) -> list[Step]:
        codec = self.options.codec.model_copy(update={"revision": self.spec.revision})
        folder = self.locate.base
        return [Encode(codec, self.spec, folder), Measure(), EncodeChannels(codec, self.spec, folder)]

    def sources(self, job: Job) -> Iterator[AudioSource]:
        """Yield the recordings that building a part uses. None is taken down, unlisted or a second of its uid."""
        part = self._contents(job)
        wanted: Iterable[AudioSource] = part.wanted((".json",))
        if is_tar(job.part.key):
            # A member's sidecar may come after it. The tar is read again only for those whose sidecars list stretches.
            members = []
            for member in wanted:
                members.append(part.with_stretches(member))
                yield members[-1]
            part.match_sidecars()
            again = {member.name for member in members if part.with_stretches(member) != member}
            wanted = (each for each in self._contents(job).wanted(()) if each.name in again) if again else ()
        else:
            wanted = list(wanted)
            part.match_sidecars()
        yield from map(part.with_stretches, wanted)

    def possible_sources(self, part: Part) -> Iterator[AudioSource]:
        return recordings(self.root, part, {}, ())

    def _contents(self, job: Job) -> PartContents:
        return PartContents(self.root, job, self.schema, bool(self.options.manifest))

    def find_uids(self, job: Job) -> Iterator[Item[Tracks] | Drop]:
        assert job.results
        part = self._contents(job)
        wanted = [job.results.identified(recording) for recording in part.wanted((".json", ".txt"))]
        notes = part.match_sidecars()
        copies = [recording for recording in wanted if recording.is_taken_down(job.excluded)]
        wanted = [part.with_stretches(recording) for recording in wanted if not recording.is_taken_down(job.excluded)]
        spoilt, by_content = list[str](), defaultdict[str, Tracks](dict)
        rate_hz = self.options.token_layout(self.spec).rate_hz
        last_copies = {recording.content: recording for recording in wanted}
        for recording, results in zip(wanted, job.results.of(wanted), strict=True):
            uid, tracks = recording.uid, by_content[recording.content]
            for (_, _, channels), encoding in results[Encode.name].items():
                tracks.setdefault(channels, Track(encoding, channels, recording, job.results.steps[0], job.results))
            found = self._item(recording, tracks, results, part.records.get(uid, []), part.sidecars.get(uid, {}))
            if isinstance(found, Item):  # The first carries the notes of the whole part.
                found.notes, notes = found.notes | notes, {}
            yield found
            spoilt += [recording.name] * any(track.is_spoilt for track in tracks.values())
            if recording is last_copies[recording.content]:
                for track in by_content.pop(recording.content).values():
                    track.erase(rate_hz)
        if spoilt:
            raise ErasedError(f"A takedown erased tokens of {abbreviate(spoilt)} that rows now need. Build again.")
        yield from (
            Drop(TAKEN_DOWN, TAKEN_DOWN_DETAIL, each.uid, file_hash=short_hash(each.content)) for each in copies
        )
        yield from part.drops

    def _item(
        self, recording: AudioSource, tracks: Tracks, results: Results, records: list[Record], sidecars: Sidecars
    ) -> Item[Tracks] | Drop:
        uid, tokens, measured = recording.uid, tracks[()].encoding, results[Measure.name]
        if drop := tokens.drop or measured[WHOLE].drop:
            return Drop(drop[0], f"{recording.name}: {drop[1]}", uid)
        notes: dict[str, str] = {}
        try:
            beside = read_sidecars(sidecars, self.schema, lambda message: notes.update(sidecar=message))
        except CorruptError as error:
            return Drop("unreadable", str(error), uid)
        notes |= _doubts([sidecar_record(uid, beside), *records], measured[WHOLE].fields)
        count, sides = measured[WHOLE].fields["source_channels"], self.options.codec.channels
        stretches = {_key(each, count): _described(each, measured, sides) for each in recording.stretches}
        stretches.pop(_key(WHOLE, count), None)
        for_cutting = {"sidecar": beside, "stretches": stretches, "names": ids_of(uid, records)}
        whole = _described(WHOLE, measured, sides)
        facts = {"frames": len(tokens.array), "sources": [recording.name, *sidecars], **whole}
        facts |= {key: value for key, value in for_cutting.items() if value}
        # Mixes that cancel are all alike, and would pass for copies of each other.
        content = tracks[channels_to_encode(WHOLE, measured, sides)].content
        return Item(uid, tracks, facts, content, notes, records, short_hash(recording.content))

    @cached_property
    def _cutter(self) -> Cutter:
        layout = self.options.token_layout(self.spec)
        describer = Describer(self.options.task, ["speaker", *self._extra_fields], layout.rate_hz, self.name)
        return Cutter(self.options, describer, layout.row_frames, self.seed)

    def cut(self, item: Item[Tracks]) -> Iterator[Segment | Drop]:
        facts, records = item.facts, item.records
        if "sidecar" in facts:
            records = [sidecar_record(item.uid, facts["sidecar"]), *records]
        of_whole = {key: value for key, value in facts.items() if key not in _NOT_MEASURED}
        count, stretches = facts["source_channels"], facts.get("stretches", {})
        unusable: dict[Segment, Drop] = {}

        def finish(row: Segment, piece: Record, times: Times | None) -> None:
            measured = of_whole | stretches.get(_key(all_of(piece.channels), count), {})
            if times:
                measured |= stretches.get(_key(Stretch(*times, piece.channels), count), {})
                row.columns["is_stretch"] = True
            channels = measured.pop("channel", [])
            row.meta |= measured
            if channels:
                row.meta.setdefault("channel", channels)
            row.columns |= {"speaker": first_text(row.meta, ["speaker"]), _TRACK: tuple(channels)}
            if absent := lacking(piece.channels, count):
                cause = f"its record names channel {absent[0]}, and the file has {count}, counted from 0"
                name = str(Target(item.uid, Stretch(*times))) if times else None
                unusable[row] = Drop("bad_value", cause, segment=row, stretch=name)

        for found in self._cutter.cut(item, records, finish):
            yield unusable.get(found, found) if isinstance(found, Segment) else found

    def arrays(self, item: Item[Tracks], segments: list[Segment]) -> Iterator[Piece]:
        for channels, track in sorted(item.data.items()):
            own = _cut_from(channels, segments)
            yield from covering("tokens", track.tokens_for(own), own)

    def forget(self, item: Item[Tracks], times: Sequence[Times], kept: Sequence[Segment]) -> None:
        for channels, track in item.data.items():
            track.uses.append((times, {(each.start, each.stop) for each in _cut_from(channels, kept)}))

    @classmethod
    def export(cls, contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
        Tokens.export(contents, splits, folder)


def _key(stretch: Stretch, count: int) -> str:
    """Name a stretch among the facts of a recording that has `count` channels."""
    return " ".join(map(str, [Target("", stretch), *narrowed(stretch.channels, count)]))


def _described(stretch: Stretch, measured: Mapping[Stretch, Encoding], sides: int) -> dict[str, Any]:
    """Return the measured fields of a stretch's rows, with their `channel` unless they are made of all."""
    fields = {key: value for key, value in measured[stretch].fields.items() if key not in (HAS_TAGS, IN_PLACE_OF_MIX)}
    channels = channels_to_encode(stretch, measured, sides)
    return fields | {"channel": list(channels)} if channels else fields


def _cut_from(channels: Channels, segments: Sequence[Segment]) -> list[Segment]:
    return [segment for segment in segments if segment.columns[_TRACK] == channels]


def _doubts(records: list[Record], measured: dict[str, Any]) -> dict[str, str]:
    """Return notes of where records say otherwise than the file does."""
    notes, seconds = {}, measured["source_seconds"]
    has_stretches = any(record.is_stretch for record in records)
    for record in records:
        duration = None if has_stretches else finite_float(record.fields.get("duration"))
        if duration is not None and abs(duration - seconds) > _DURATION_SLACK_S:
            notes["duration_differs"] = (
                f"its record says {duration:g} s, and all of its {seconds:.2f} s are used. For a stretch, add `offset`"
            )
    return notes

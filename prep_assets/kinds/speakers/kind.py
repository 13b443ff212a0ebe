"""The `speakers` kind.

A shard has one row for each file. Splits, chunks and labels are worked out in `splits`, when the index is made.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.annotate.results import content_hash
from prep_assets.audio.names import extension, is_audio, tidy
from prep_assets.backends import Entry, concurrently
from prep_assets.kinds.base import Arrangement, ExportFolder, Job, OwnSplit, Part, Rows, Survey
from prep_assets.kinds.speakers.export import export
from prep_assets.kinds.speakers.mono import mix_down, peak_of
from prep_assets.kinds.speakers.options import SpeakersOptions
from prep_assets.kinds.speakers.reader import SpeakersReader
from prep_assets.kinds.speakers.source import SpeakersSurvey, files_of, survey_corpus
from prep_assets.kinds.speakers.trials import speaker_of, uid_of
from prep_assets.kinds.uidwise import Drop, Item, Piece, Segment, UidwiseKind
from prep_assets.store.exclusions import FILE_HASH
from prep_assets.store.format import Check, Contents
from prep_assets.store.hashing import short_hash

if TYPE_CHECKING:
    import pyarrow as pa

Utterance = Item[NDArray[Any]]
"""Its data is its mono samples, or none of them if the build stops before the shard."""

_FILES_AT_ONCE, _BYTES_AT_ONCE = 20, 16 << 20
_TOLERANCE_S = 0.1
"""How far a lossy file may fall short of its header's length before it counts as cut off."""
_GROWTH = {".wav": 1, ".aif": 1, ".aiff": 1, ".sph": 1, ".flac": 2}
"""About how many times larger a file is once it is decoded."""
_LOSSY_GROWTH = 8


class Speakers(UidwiseKind[SpeakersOptions, NDArray[Any]]):
    options_type = SpeakersOptions
    reader = SpeakersReader
    code_version = "4"
    arrays_stored = ("pcm16", "floats")
    """A file is in the first if 16 bits hold it exactly, and otherwise in the second."""
    extra_columns = {
        "spk_id": "string",
        "root": "int32",
        "path": "string",
        "samples": "int64",
        "sample_rate": "int32",
        "peak": "float32",
        FILE_HASH: "uint64",
    }
    splits_overlap = True
    check_names = ("trial_speakers_held_out",)
    speaker_column = "spk_id"

    def survey(self) -> Survey:
        return survey_corpus(self.options, self.locate)

    def recipe(self) -> dict[str, Any]:
        return {"sample_rate": self.options.sample_rate}

    def layout(self) -> dict[str, Any]:
        return {"chunk_duration": self.options.chunk_duration, "sample_rate": self.options.sample_rate}

    def estimate_bytes(self, part: Part) -> int:
        return sum(entry.size * _GROWTH.get(extension(name), _LOSSY_GROWTH) for name, entry in part.inputs.items())

    def find_uids(self, job: Job) -> Iterator[Utterance | Drop]:
        used: dict[str, tuple[int, Entry]] = {}
        for root, entry in files_of(job.part):
            first = used.setdefault(uid_of(entry.name), (root, entry))
            if first != (root, entry):
                where = f" in extra path {root}" if root else ""
                yield Drop("duplicate", f"{entry.name}{where} has the same id as {first[1].name}", uid_of(entry.name))
        files, is_remote = list(used.values()), any(self.locate(root).remote for root in self.options.roots)
        for group in _groups(files):
            yield from concurrently(lambda file: self._read(*file, job.through == "shard"), group, when=is_remote)
        for uid, path in {uid_of(path): path for path in job.part.info}.items():
            yield Drop("missing_file", f"the trial list names {path}, and there is no such file", uid)

    def _read(self, root: int, entry: Entry, decode: bool) -> Utterance | Drop:
        from prep_assets.audio.decode import UnreadableError, audio_in

        path, uid = entry.name, uid_of(entry.name)
        location = self.locate(self.options.roots[root]) / path
        try:
            with (location.fetch if decode else location.open)(entry.version) as file:
                file_hash = short_hash(content_hash(file)) if decode else None
                with audio_in(file, location) as audio:
                    rate = self.options.sample_rate or audio.rate
                    mono = mix_down(audio.blocks(rate) if decode else ())
        except UnreadableError as error:
            return Drop("unreadable", f"{path} cannot be read as audio: {error}", uid)
        length = mono.length if decode else audio.frames_at(rate)
        if not length:
            return Drop("unreadable", f"{path} is empty: it has no samples", uid)
        if length < audio.frames_at(rate) - _TOLERANCE_S * rate:
            return Drop("unreadable", f"{path} ends at {length / rate:.3f} s, before its header says it does", uid)
        if not mono.is_finite:
            return Drop("bad_value", f"{path} has samples that are NaN or infinite", uid)
        facts = {"root": root, "path": path, "samples": length, "sample_rate": rate}
        item = Item(uid, mono.samples, facts, file_hash=file_hash)
        item.notes |= audio.notes(path)
        if audio.channels > 2:
            item.notes["channels_ignored"] = f"{path} has {audio.channels} channels; only the first two are used"
        if audio.rate != rate:
            item.notes["resampled"] = f"{path} is at {audio.rate} Hz, and was resampled to {rate}"
        return item

    def cut(self, item: Utterance) -> Iterable[Segment]:
        length, rate, speaker = item.facts["samples"], item.facts["sample_rate"], speaker_of(item.facts["path"])
        meta = {"uid": item.uid, "spk_id": speaker, "duration": length / rate, "sample_rate": rate}
        return [Segment(0, length, length / rate, meta, {"spk_id": speaker, **item.facts})]

    def arrays(self, item: Utterance, segments: list[Segment]) -> Iterable[Piece]:
        segments[0].columns["peak"] = peak_of(item.data)
        if item.data.dtype == np.int16:
            return [Piece({"pcm16": item.data}, [(segments[0], 0, len(item.data))])]
        return [Piece({"pcm16": np.empty(0, np.int16), "floats": item.data}, [(segments[0], 0, 0)])]

    def arrange(self, rows: pa.Table, survey: Survey) -> Arrangement:
        from prep_assets.kinds.speakers.splits import arrange

        assert isinstance(survey, SpeakersSurvey)
        return arrange(rows, survey.trials, self.options, self.seed)

    @classmethod
    def own_split(cls, name: str, options: Mapping[str, Any], seed: int) -> OwnSplit:
        if name in ("enroll", "test"):
            return OwnSplit(options.get("trials"), holds_out_speakers=True)
        if name in ("train", "dev"):
            return OwnSplit([options.get("split_ratio"), seed], is_drawn=True)
        return OwnSplit()

    @classmethod
    def combine(cls, arranged: Mapping[str, Arrangement]) -> None:
        from prep_assets.kinds.speakers.splits import label

        label(arranged)

    def checks(self, splits: Mapping[str, pa.Table], survey: Survey) -> list[Check]:
        from prep_assets.kinds.speakers.splits import check_held_out

        assert isinstance(survey, SpeakersSurvey)
        return [check_held_out(self.check_names[0], splits, survey.trials)]

    @classmethod
    def export(cls, contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
        export(contents, splits, folder)

    @classmethod
    def uid_for(cls, text: str) -> str:
        """Return the uid that an id or a file's path stands for."""
        path = "/".join(tidy(text).split("/")[-3:])
        return uid_of(path) if is_audio(path) and "/" in path else path.replace("/", "-")


def _groups(files: list[tuple[int, Entry]]) -> Iterator[list[tuple[int, Entry]]]:
    """Yield the files in order, as many at a time as may be in memory together."""
    group: list[tuple[int, Entry]] = []
    for file in files:
        size = sum(entry.size for _, entry in (*group, file))
        if group and (len(group) == _FILES_AT_ONCE or size > _BYTES_AT_ONCE):
            yield group
            group = []
        group.append(file)
    if group:
        yield group

"""A VoxCeleb-style corpus and a trial list become train, dev, enroll and test rows for speaker verification.

A shard has one row for each file. Splits, chunks and labels are worked out in `splits`, when the index is made.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.audio.names import extension, is_audio, tidy
from prep_assets.format import Check, Contents
from prep_assets.kinds.base import Arrangement, ExportFolder, Job, Part, Rows, Survey
from prep_assets.kinds.speakers.export import export
from prep_assets.kinds.speakers.options import SpeakersOptions
from prep_assets.kinds.speakers.reader import SpeakersReader
from prep_assets.kinds.speakers.source import SpeakersSurvey, files_of, survey_corpus
from prep_assets.kinds.speakers.trials import speaker_of, uid_of
from prep_assets.kinds.uidwise import Drop, Item, Piece, Segment, UidwiseKind
from prep_assets.storage import Entry, concurrently
from prep_assets.storage import Location as Location

if TYPE_CHECKING:
    import pyarrow as pa

Utterance = Item[NDArray[np.float32]]
"""Its data is its mono samples, or none of them if the build stops before the shard."""

_FILES_AT_ONCE = 20
_TOLERANCE_S = 0.1
"""How far a lossy file may fall short of its header's length before it counts as cut off."""
_HALF = np.float32(0.5)
_GROWTH = {".wav": 1, ".aif": 1, ".aiff": 1, ".sph": 1, ".flac": 2}
_LOSSY_GROWTH = 8


class Speakers(UidwiseKind[SpeakersOptions, NDArray[np.float32]]):
    options_type = SpeakersOptions
    reader = SpeakersReader
    code_version = "1"
    arrays_stored = ("pcm16", "floats")
    """A file is in the first if 16 bits hold it exactly, and otherwise in the second."""
    extra_columns = {
        "spk_id": "string",
        "root": "int32",
        "path": "string",
        "samples": "int64",
        "sample_rate": "int32",
        "peak": "float32",
    }
    splits_overlap = True
    check_names = ("trial_speakers_held_out",)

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
            if (first := used.setdefault(uid_of(entry.name), (root, entry))) != (root, entry):
                where = f" in extra path {root}" * bool(root)
                yield Drop("duplicate", f"{entry.name}{where} has the same id as {first[1].name}", uid_of(entry.name))
        files, is_remote = list(used.values()), any(self.locate(root).remote for root in self.options.roots)
        for start in range(0, len(files), _FILES_AT_ONCE):
            group = files[start : start + _FILES_AT_ONCE]
            yield from concurrently(lambda file: self._read(*file, job.through == "shard"), group, when=is_remote)
        for uid, path in {uid_of(path): path for path in job.part.info}.items():
            yield Drop("missing_file", f"the trial list names {path}, and there is no such file", uid)

    def _read(self, root: int, entry: Entry, decode: bool) -> Utterance | Drop:
        from prep_assets.audio.decode import UnreadableError, open_audio

        path, uid = entry.name, uid_of(entry.name)
        try:
            with open_audio(self.locate(self.options.roots[root]) / path, entry.version, whole=decode) as audio:
                rate = self.options.sample_rate or audio.rate
                samples = audio.read(0, None if decode else 0, rate)
        except UnreadableError as error:
            return Drop("unreadable", f"{path} cannot be read as audio: {error}", uid)
        length = len(samples) if decode else audio.frames_at(rate)
        if not length:
            return Drop("unreadable", f"{path} is empty: it has no samples", uid)
        if length < audio.frames_at(rate) - _TOLERANCE_S * rate:
            return Drop("unreadable", f"{path} ends at {length / rate:.3f} s, before its header says it does", uid)
        if not np.isfinite(samples[:, :2]).all():
            return Drop("bad_value", f"{path} has samples that are NaN or infinite", uid)
        mono = samples[:, 0] if audio.channels == 1 else samples[:, 0] * _HALF + samples[:, 1] * _HALF
        item = Item(uid, mono, {"root": root, "path": path, "samples": length, "sample_rate": rate})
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
        segments[0].columns["peak"] = float(np.abs(item.data).max())
        pcm = (item.data.clip(-1, 1 - 2**-15) * 2**15).astype(np.int16)
        if np.array_equal(pcm * np.float32(2**-15), item.data):
            return [Piece({"pcm16": pcm}, [(segments[0], 0, len(pcm))])]
        return [Piece({"pcm16": pcm[:0], "floats": item.data}, [(segments[0], 0, 0)])]

    def arrange(self, rows: pa.Table, survey: Survey) -> Arrangement:
        from prep_assets.kinds.speakers.splits import arrange

        assert isinstance(survey, SpeakersSurvey)
        return arrange(rows, survey.trials, self.options, self.seed)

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
        """A file's path names it as well as its id does."""
        path = "/".join(tidy(text).split("/")[-3:])
        return uid_of(path) if is_audio(path) and "/" in path else path.replace("/", "-")


KIND = Speakers

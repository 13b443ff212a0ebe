"""Reads the files of a manifest entry: the tokens and the speaker of each turn."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets.annotate.step import WHOLE, SourceFile
from prep_assets.audio.names import EXTENSIONS, is_audio, misnamed_note
from prep_assets.backends import Entry
from prep_assets.errors import ConfigError
from prep_assets.inputs.npz import BadArrayError
from prep_assets.kinds.base import Part, Record
from prep_assets.kinds.token_arrays import drop_batch_axes
from prep_assets.kinds.tts.manifest import INLINE_CODES, key_of
from prep_assets.kinds.tts.options import ACOUSTIC_FOLDERS, SEMANTIC_FOLDER, TtsOptions
from prep_assets.kinds.tts.source import SpeechCorpus
from prep_assets.kinds.tts.turns import (
    NamedArray,
    Sample,
    UnusableError,
    frames_of,
    join,
    part_time_axis,
    seconds_of,
    speaker_of,
    stretch_of,
)
from prep_assets.records.names import stem_of
from prep_assets.records.record import Stretch
from prep_assets.store.encodings import Encoding
from prep_assets.store.exclusions import stretch_uid, whole_of
from prep_assets.store.hashing import array_hash

Embedded = Mapping[str, Mapping[Stretch, Encoding]]
"""What the speaker embedder made of each audio file's stretches, by the file's name."""


class Clip(NamedTuple):
    tokens: NDArray[Any]
    """With markers, and not yet cut to `max_length`."""
    speakers: list[NDArray[np.float32]]
    seconds: float
    sources: list[str]
    key: str
    """What the export lists it under: its file's name and, unless it is the whole file, its times."""
    notes: dict[str, str]
    file_hash: int
    """Of all the tokens of its files, whichever stretch it is."""


class _Turn(NamedTuple):
    frames: NDArray[Any]
    sources: list[str]
    notes: dict[str, str]
    hash: int


class ClipReader:
    def __init__(self, source: SpeechCorpus, options: TtsOptions, part: Part, records: Sequence[Record]) -> None:
        self._source, self._options, self._part, self._records = source, options, part, records
        self._counts = Counter(whole_of(record.uid) for record in records)
        self._last: tuple[tuple[str, str] | None, _Turn] | None = None
        """The turn that was read last, since the stretches of a file come one after another."""

    def read(self, record: Record, embedded: Embedded) -> Clip:
        """Read an entry's turns. Raises `UnusableError` if it must be dropped."""
        options, fields, beside = self._options, record.fields, posixpath.dirname(record.source)
        turns, speakers, sources, notes, stretch, file_hash = [], [], [], dict[str, str](), WHOLE, 0
        for (turn, audio), inline in zip(self._turns_of(record).items(), INLINE_CODES, strict=False):
            frames, names, own_notes, turn_hash = self._turn(beside, turn, fields, inline)
            file_hash = (3 * file_hash + turn_hash) % (1 << 64)
            notes |= own_notes
            covered, stretch = self._covered(record, len(frames))
            turns.append(frames[covered.start : covered.stop])
            sources += names
            if options.speaker_embedder:
                self._entry(audio)
                vector = _embedded_vector(audio, embedded[audio][stretch], notes)
            elif options.speaker_vectors:
                vector = self._array(f"{self._part.info['vectors'][beside]}/{turn}.npy")
            else:
                continue
            speakers.append(speaker_of(vector, options.speaker_size))
            sources.append(vector.name)
        given = fields.get("duration")
        if given in (None, ""):
            self._expect_rate(record, "has no `duration`")
            seconds = sum(map(len, turns)) / options.frame_rate
        else:
            seconds = seconds_of(given)
        file = whole_of(key_of(record))
        key = file if stretch == WHOLE else stretch_uid(file, record.start, record.end)
        return Clip(join(turns, options.turn_markers), speakers, seconds, sources, key, notes, file_hash)

    def file_hash(self, record: Record) -> int | None:
        """Identify the file of an entry that a takedown has left without fields, if its tokens can be read."""
        try:
            return self._turn(posixpath.dirname(record.source), stem_of(whole_of(key_of(record))), {}, "").hash
        except UnusableError:
            return None

    def audio_files(self) -> Iterator[SourceFile]:
        """Yield the audio of each turn that has tokens, with the stretches for the speaker embedder to hear."""
        uids, stretches = defaultdict[str, set[str]](set), defaultdict[str, dict[Stretch, None]](dict)
        for record in self._records:
            beside = posixpath.dirname(record.source)
            with suppress(UnusableError):  # Building drops the entry, and says why.
                for turn, audio in self._turns_of(record).items():
                    self._entry(posixpath.join(beside, SEMANTIC_FOLDER, f"{turn}.npy"))
                    self._entry(audio)
                    stretch = WHOLE
                    if record.is_stretch:
                        frames = self._turn(beside, turn, record.fields, INLINE_CODES[0]).frames
                        _, stretch = self._covered(record, len(frames))
                    stretches[audio][stretch] = None
                    uids[audio].add(record.uid)
        for name, own in stretches.items():
            entry, location = self._entry(name), self._source.at(name)
            fetch = partial(location.fetch, entry.version)
            users = tuple(sorted(uids[name]))
            yield SourceFile(
                name, users, entry.version, entry.size, location, fetch, stretches=tuple(own), change_id=entry.change_id
            )

    def _turns_of(self, record: Record) -> dict[str, str]:
        """Return the stem of each of an entry's turns, with the name of its audio."""
        file = whole_of(key_of(record))
        stem = stem_of(file)
        turns = {stem: f"{stem}_1.wav" if "name_2" in record.fields else file}
        if "text_2" in record.fields:
            if record.is_stretch:
                raise UnusableError("bad_value", "it has an `offset` and two turns, so it is unclear which to cut")
            turns[f"{stem}_2"] = f"{stem}_2.wav"
        folder = posixpath.join(posixpath.dirname(record.source), "audios")
        return {turn: self._with_extension(posixpath.join(folder, name)) for turn, name in turns.items()}

    def _with_extension(self, name: str) -> str:
        if is_audio(name):
            return name
        candidates = (stem_of(name) + extension for extension in EXTENSIONS)
        return next(filter(self._part.inputs.__contains__, candidates), name)

    def _covered(self, record: Record, frames: int) -> tuple[range, Stretch]:
        """Return the frames of a file that a record is about, and their time."""
        if record.is_stretch:
            self._expect_rate(record, "is a stretch of its file")
        rate = self._options.frame_rate
        covered = stretch_of(record, frames, rate, is_alone=self._counts[whole_of(record.uid)] == 1)
        return covered, WHOLE if len(covered) == frames else Stretch(covered.start / rate, covered.stop / rate)

    def _expect_rate(self, record: Record, need: str) -> None:
        """Refuse to guess the frame rate. Only SpeechTokenizer has but one."""
        options = self._options
        if options.vocoder_type != "SPEECHTOKENIZER" and "frame_rate" not in options.model_fields_set:
            raise ConfigError(
                f"{record.source}: {record.uid} {need}, and the frame rate of {options.vocoder_type} tokens is not "
                "known. Give the bundle its codec's frames a second, such as `frame_rate: 50`."
            )

    def _turn(self, beside: str, turn: str, fields: dict[str, Any], inline: str) -> _Turn:
        if not (self._last and self._last[0] == (beside, turn)):
            semantic, acoustic = self._streams(beside, turn, fields, inline)
            codebooks = self._part.info["codebooks"]
            axis = self._time_axis if acoustic.array.shape[-1:] == (codebooks,) else 1
            frames = frames_of(semantic, acoustic, codebooks, axis, self._options)
            notes = {} if axis else {"transposed": f"{acoustic.name} is stored as (frames, codebooks), and was read so"}
            is_file = self._options.vocoder_type in ACOUSTIC_FOLDERS
            read = _Turn(frames, [semantic.name, acoustic.name], notes, array_hash([frames]))
            self._last = (beside, turn) if is_file else None, read
        return self._last[1]

    def _streams(self, beside: str, turn: str, fields: dict[str, Any], inline: str) -> tuple[NamedArray, NamedArray]:
        semantic = self._array(posixpath.join(beside, SEMANTIC_FOLDER, f"{turn}.npy"))
        if folder := ACOUSTIC_FOLDERS.get(self._options.vocoder_type):
            return semantic, self._array(posixpath.join(beside, folder, f"{turn}.npy"))
        return semantic, _inline(fields, inline)

    @cached_property
    def _time_axis(self) -> int:
        """The part's time axis. Finding it reads every clip, so it is asked for only if one may be transposed."""
        samples = {}
        for record in self._records:
            file = posixpath.dirname(record.source), stem_of(whole_of(key_of(record)))
            if file not in samples:
                with suppress(UnusableError):
                    semantic, acoustic = self._streams(*file, record.fields, INLINE_CODES[0])
                    samples[file] = Sample(semantic.array.size, drop_batch_axes(acoustic.array.shape))
        flat = [sample for sample in samples.values() if len(sample.shape) == 2]
        return part_time_axis(flat, self._part.info["time_axis"])

    def _array(self, name: str) -> NamedArray:
        try:
            return NamedArray(name, self._source.array(name, self._entry(name)))
        except BadArrayError as error:
            raise UnusableError("unreadable", f"{name} cannot be read: {error}") from error

    def _entry(self, name: str) -> Entry:
        if name not in self._part.inputs:
            raise UnusableError("missing_file", f"{name} does not exist")
        return self._part.inputs[name]


def _embedded_vector(audio: str, made: Encoding, notes: dict[str, str]) -> NamedArray:
    match made.drop:
        case None:
            notes |= misnamed_note(audio, made.fields["misnamed_format"])
            return NamedArray(f"the speaker vector of {audio}", made.array)
        case ("empty", _):
            raise UnusableError("too_short", f"{audio} has no samples")
        case ("unreadable" | "cut_off" | "not_finite", cause):
            raise UnusableError("unreadable", f"{audio} cannot be decoded: {cause}")
        case (reason, cause):
            raise UnusableError(reason, f"{audio} {cause}")


def _inline(fields: dict[str, Any], field: str) -> NamedArray:
    if fields.get(field) is None:
        raise UnusableError("bad_value", f"it has no `{field}`, which `vocoder_type: NATIVE` reads")
    try:
        return NamedArray(f"`{field}`", np.array(fields[field]))
    except ValueError as error:
        raise UnusableError("bad_shape", f"the codebooks of `{field}` differ in length") from error

"""What the readers see in an `audio` bundle without encoding it: all of its tables, and a sample of the rest."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from prep_assets.audio.names import extension, is_audio, uid_of
from prep_assets.backends import Location
from prep_assets.errors import CorruptError, PrepError
from prep_assets.kinds.audio.kind import Audio
from prep_assets.kinds.audio.manifest import UNLISTED
from prep_assets.kinds.audio.survey import AudioSurvey, is_archive
from prep_assets.kinds.audio.tar import tar_members
from prep_assets.kinds.base import Job
from prep_assets.records.accounting import UnreadError
from prep_assets.records.columns import split_of_value
from prep_assets.records.files import is_parquet
from prep_assets.records.join import by_uid, combined
from prep_assets.records.owners import EXTENSIONS
from prep_assets.records.record import Record
from prep_assets.records.splits import REJECTED, TRAIN, settled
from prep_assets.records.tables import CorpusReader, partners_of
from prep_assets.store.exclusions import Exclusions

_SAMPLED = 40
_SPOKEN = re.compile(r"speech|spoken|podcast|audio ?book|talk|lecture|news", re.IGNORECASE)


class Overview(NamedTuple):
    splits: tuple[str, ...]
    """Those that have rows. It is empty if all are for training, or if only reading every recording would tell."""
    has_words: bool
    is_music: bool
    speaker: str | None
    """One of the folders that name speakers."""
    unread: list[str]
    """The files that are not about the recordings, by their paths from the bundle."""


def overview_of(kind: Audio) -> Overview:
    """Look over a bundle. For a file or a column that is not accounted for, this raises what `build` would."""
    survey = kind.survey()
    corpus, keys, lines = kind.corpus_records(survey, lambda _: None), set[str](), list[Record]()
    for record in corpus.read():
        keys.update(key for key, value in record.fields.items() if value)
        if record.fields or record.fault == UNLISTED:
            lines.append(replace(record, fields={"split": record.fields["split"]} if "split" in record.fields else {}))
    sample = list(islice(_sample(kind, survey), _SAMPLED))
    keys.update(key for beside, _ in sample for key in beside)

    has_words = not keys.isdisjoint(("text", "text_segments", "caption"))
    songs = [tags for _, tags in sample if not _SPOKEN.search(tags.get("genre", ""))]
    is_tagged = any("lyrics" in tags or "genre" in tags or ("artist" in tags and not has_words) for tags in songs)
    is_music = is_tagged or not keys.isdisjoint(("lyrics", "artist"))
    speakers = (speaker for part in survey.parts for speaker in part.info["speakers"].values())
    speaker = min(speakers, default=None) if has_words and "speaker" not in keys else None
    is_by_sidecar = any("split" in beside for beside, _ in sample)
    splits = set() if is_by_sidecar else set(_splits(survey, lines)) - {REJECTED}
    held_out = sorted(splits - {TRAIN})
    named = [kind.training_split, *held_out] if held_out and TRAIN in splits else held_out
    return Overview(tuple(named), has_words, is_music, speaker, [*corpus.unread, *survey.opaque])


def _splits(survey: AudioSurvey, lines: list[Record]) -> Iterator[str]:
    listed, listed_parts = by_uid(lines), {line.part for line in lines}
    by_place = {part.key: part.info["splits"] for part in survey.parts}
    for part in survey.parts:
        if not is_archive(part.key):
            yield from (by_place[part.key].get(uid, TRAIN) for uid in map(uid_of, part.listings) if uid not in listed)
        elif part.key not in listed_parts:
            yield by_place[part.key].get("", TRAIN)
    for uid, own in listed.items():
        if any(line.fault == UNLISTED for line in own):
            continue
        places = by_place.get(str(own[0].part), {})
        for line in combined(own):
            yield settled(split_of_value(line.fields.get("split")), places.get(uid) or places.get("")) or TRAIN


def _sample(kind: Audio, survey: AudioSurvey) -> Iterator[tuple[set[str], dict[str, Any]]]:
    """Yield the keys that some recordings' sidecars give, and their tags."""
    for part in sorted(survey.parts, key=lambda part: (len(part.inputs) == len(part.listings), part.key)):
        contents, tags = kind.contents(Job(part, [], Exclusions())), {}
        with suppress(CorruptError):  # Its part will fail alone.
            for recording in islice(contents.wanted(EXTENSIONS), _SAMPLED):
                tags[recording.uid] = recording.tags()
        contents.match_sidecars()
        for uid, own in tags.items():
            try:
                keys = set(contents.sidecar_fields(uid, lambda _: None))
            except UnreadError:
                raise
            except CorruptError:
                continue
            sidecars = contents.sidecars.get(uid, [])
            keys |= {"lyrics" for each in sidecars if extension(each.name) == ".lrc" or each.suffix == "lyrics"}
            yield keys, own


def holds_recordings(archive: Location) -> bool:
    with suppress(CorruptError), archive.open() as file:
        if is_parquet(archive.name):
            from prep_assets.kinds.audio.parquet import holds_sound

            return holds_sound(file, archive.name)
        return any(is_audio(member.name) for member, _ in islice(tar_members(file, archive.name), _SAMPLED))
    return False


def folder_named_by(kind: Audio) -> str | None:
    """Return the folder on this machine that holds the recordings of a `manifest` which has text and whole paths."""
    assert kind.options.manifest_path
    place, folders, has_text = kind.locate(kind.options.manifest_path), set[str](), False
    partners = {name: (place.parent / name).open for name in partners_of(place.name) if (place.parent / name).stat()}
    with suppress(PrepError), place.open() as file:
        for record in CorpusReader(place.name, kind.schema, partners=partners).read(file, lambda _: None):
            folders.add(os.path.dirname(record.path))
            has_text = has_text or "text" in record.fields
    found = [os.path.abspath(folder) for folder in folders if folder and os.path.isdir(folder)]
    return os.path.commonpath(found) if found and has_text else None

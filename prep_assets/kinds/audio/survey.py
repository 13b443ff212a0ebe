"""Lists an `audio` bundle, tells what each file is by its name, and divides the files among parts."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from prep_assets.audio.names import is_audio, is_hidden, uid_of, without_extension
from prep_assets.backends import Entry, Location, Locator
from prep_assets.errors import CorruptError, MissingError, abbreviate
from prep_assets.inputs.text import plain_name
from prep_assets.kinds.audio.options import AudioOptions
from prep_assets.kinds.base import Part, Survey
from prep_assets.records.sidecars import described_by
from prep_assets.store.hashing import hash64

_LARGE_PART_FILES = 20_000
_LAYOUT, _WRITTEN_BY_US = "layout.json", b'"writer": "prep-assets"'
_TAR = re.compile(r"\.(tar(\.(gz|zst|xz|bz2))?|tgz)$", re.IGNORECASE)
_METADATA = re.compile(r"metadata\.(csv|tsv|jsonl|parquet)", re.IGNORECASE)
_MANIFEST = re.compile(r"(.*[-_.])?(manifest([-_.].*)?\.jsonl?|cuts([-_.].*)?\.jsonl)|data\.jsonl", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class AudioSurvey(Survey):
    found_manifests: dict[str, Entry]
    """Those of `manifests` that were found in the bundle's folder. Each entry's name is relative to it."""


def survey_folder(root: Location, options: AudioOptions, locate: Locator) -> AudioSurvey:
    """List the bundle. A part's `info` is those of its folders in which a found manifest should list every file."""
    listed = source_files(root, locate)
    entries = [entry for entry in listed if entry.name.isprintable()]
    tars = [entry for entry in entries if is_tar(entry.name)]
    uids = {uid_of(entry.name) for entry in entries if is_audio(entry.name)}
    if not uids and not tars:
        held = f"It holds {abbreviate([ascii(each.name) for each in listed], 3)}" if listed else "It is empty or absent"
        raise MissingError(f"{root} has no audio file and no tar. {held}. Check `path`.")

    given = options.manifest_entries(locate)
    named = {str(locate(path)) for path in given}
    inputs, others = defaultdict[str, dict[str, Entry]](dict), []
    for entry in entries:
        if uid := _owner(entry.name, uids):
            inputs[part_of(uid, options.parts)][entry.name] = entry
        elif not (is_tar(entry.name) or is_paperwork(entry.name) or str(root / entry.name) in named):
            others.append(entry)
    tables = [] if options.manifest else _manifests_among(others)
    found = {posixpath.join(options.path, entry.name): entry for entry in tables}

    folders = {posixpath.dirname(entry.name) for entry in tables}
    parts = [_part(key, files, folders) for key, files in inputs.items()]
    warnings = [*_large_parts(parts, options.parts), *_unpacked_tars(root, tars, uids)]
    if unused := sorted(entry.name for entry in set(others).difference(tables)):
        warnings.append(
            f"{len(unused):,} files are neither audio nor the sidecar of any, so they are not read: "
            f"{abbreviate(unused, 3)}. If one lists the recordings, give it as `manifest`."
        )
    if unnamed := [ascii(entry.name) for entry in listed if not entry.name.isprintable()]:
        warnings.append(
            f"{len(unnamed):,} files have names that are not printable UTF-8, so they are left out: "
            f"{abbreviate(unnamed, 3)}. Rename them."
        )
    parts += [Part(tar.name, {tar.name: tar}, (tar.name,), []) for tar in tars]
    return AudioSurvey(parts, found | given, warnings=warnings, found_manifests=found)


def folders_above(name: str) -> Iterator[str]:
    """Yield each folder that holds a file, from the nearest to the bundle's own, which is the empty string."""
    while name:
        name = name.rpartition("/")[0]
        yield name


def _manifests_among(entries: list[Entry]) -> list[Entry]:
    """Return a corpus's own `metadata` tables or, if it has none, the manifests that toolkits make of such tables."""
    manifests = [entry for entry in entries if is_manifest(entry.name)]
    return [entry for entry in manifests if is_metadata(entry.name)] or manifests


def _owner(name: str, uids: Collection[str]) -> str | None:
    """Return the uid of an audio file, or of the one that a sidecar belongs to."""
    return without_extension(name) if is_audio(name) else described_by(name, uids)


def _part(key: str, files: dict[str, Entry], listed_folders: set[str]) -> Part:
    audio = tuple(filter(is_audio, files))
    above = (folder for name in audio for folder in folders_above(name))
    return Part(key, files, audio, sorted(listed_folders.intersection(above)) if listed_folders else [])


def _large_parts(parts: list[Part], count: int) -> Iterator[str]:
    if (most := max((len(part.listings) for part in parts), default=0)) > _LARGE_PART_FILES:
        yield f"a part has {most:,} files, and is cut again when one changes. Raise `parts`, which is {count:,}."


def _unpacked_tars(root: Location, tars: list[Entry], uids: Collection[str]) -> Iterator[str]:
    """Refuse two tars whose members would share uids, and warn of loose files that may."""
    by_folder: dict[str, str] = {}
    for tar in tars:
        if (first := by_folder.setdefault(tar_folder(tar.name), tar.name)) != tar.name:
            raise CorruptError(f"{root} has both {first} and {tar.name}, which give the same uids. Remove one.")
    if by_folder and (both := by_folder.keys() & {folder for uid in uids for folder in folders_above(uid)}):
        yield (
            f"a folder has the name of a tar beside it, and both are used: {abbreviate(sorted(both), 3)}. "
            "If it is that tar unpacked, remove one of them."
        )


def is_tar(name: str) -> bool:
    return _TAR.search(name) is not None


def tar_folder(name: str) -> str:
    """Return the folder that a tar's members count as being in."""
    return _TAR.sub("", name)


def is_metadata(name: str) -> bool:
    """Tell whether a file is named as the table of an audiofolder or of LJSpeech is."""
    return _METADATA.fullmatch(plain_name(posixpath.basename(name))) is not None


def is_manifest(name: str) -> bool:
    """Tell whether a file is named as `is_metadata` wants, or as NeMo's, Lhotse's or audiocraft's manifests are."""
    return is_metadata(name) or _MANIFEST.fullmatch(plain_name(posixpath.basename(name))) is not None


def is_paperwork(name: str) -> bool:
    return posixpath.basename(name).lower().startswith(("readme", "license", "licence", "copying"))


def part_of(uid: str, parts: int) -> str:
    """Return the part of a file outside any tar. It depends on no other file."""
    return str(hash64(uid) % parts)


def source_files(root: Location, locate: Locator) -> list[Entry]:
    """List every file but the hidden ones, the project's own, and those of any export. The store is not entered."""
    reserved = set(_reserved_in(root, locate))
    listed = sorted(entry for entry in _files(root, "", reserved) if not is_hidden(entry.name))
    layouts = [entry.name for entry in listed if entry.name.endswith(f"/{_LAYOUT}")]
    exports = tuple(name.removesuffix(_LAYOUT) for name in layouts if _is_ours(root / name))
    return [entry for entry in listed if not entry.name.startswith(exports)]


def _is_ours(layout: Location) -> bool:
    return _WRITTEN_BY_US in next(layout.chunks(100), b"")


def _reserved_in(root: Location, locate: Locator) -> Iterator[str]:
    """Yield the path below `root` of each reserved place that lies there, by whichever links it is reached."""
    for written in locate.reserved:
        if ("://" in written) == root.remote:
            top, place = str(root).rstrip("/"), str(locate(written)).rstrip("/")
            pairs = [(top, place)]
            if not root.remote:
                folder, name = os.path.split(place)
                real = (os.path.realpath(place), os.path.join(os.path.realpath(folder), name))
                pairs += [(os.path.realpath(top), each) for each in real]
            yield from (path.removeprefix(f"{top}/") for top, path in pairs if path.startswith(f"{top}/"))


def _files(root: Location, folder: str, reserved: Collection[str]) -> list[Entry]:
    place, prefix = (root / folder, f"{folder}/") if folder else (root, "")
    holds_reserved = any(name.startswith(prefix) for name in reserved)
    files = place.files(recursive=not holds_reserved)
    found = [entry._replace(name=prefix + entry.name) for entry in files] if folder else files
    for child in place.folders() if holds_reserved else ():
        if (name := posixpath.join(folder, child)) not in reserved and not is_hidden(name):
            found += _files(root, name, reserved)
    return [entry for entry in found if entry.name not in reserved]

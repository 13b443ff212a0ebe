"""Reads a manifest: one JSON object keyed by audio file name, or records that each name their file."""

import posixpath
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

from prep_assets.errors import CorruptError
from prep_assets.inputs.json import Complain, as_uid, members, objects
from prep_assets.storage import Location

_NAME_FIELDS = ("audio_filepath", "audio_path", "audio", "file", "name", "id")


def entries(location: Location, version: str | None, warn: Complain) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each audio file name with its fields, in order. A manifest with none raises `CorruptError`."""
    found, complaints = False, list[str]()
    with location.open(version) as file:
        for name, fields in _named(file, str(location), complaints.append):
            if key := as_uid(name):
                found = True
                yield key, fields if isinstance(fields, dict) else {"duration": fields}
            else:
                complaints.append(f"{location} has an entry named {name!r}")
    if not found:
        cause = complaints[0] if complaints else "it is empty"
        raise CorruptError(f'{location} has no usable entry: {cause}. Expected {{"x.wav": {{"duration": 4.86}}}}.')
    for complaint in complaints:
        warn(f"{complaint}, so it was skipped")


def uid_of(manifest: str, key: str) -> str:
    """Manifests in different folders may use one name for different clips."""
    return posixpath.join(posixpath.dirname(manifest), key)


def key_of(manifest: str, uid: str) -> str:
    return uid.removeprefix(uid_of(manifest, ""))


def stem_of(key: str) -> str:
    return posixpath.splitext(key)[0]


def _named(file: BinaryIO, name: str, complain: Complain) -> Iterator[tuple[Any, Any]]:
    try:
        is_keyed = _file_name(dict(islice(members(file, name), 64))) is None
    except CorruptError:
        is_keyed = False
    file.seek(0)
    if is_keyed:
        yield from members(file, name)
        return
    for where, record in objects(file, name, complain):
        if (key := _file_name(record)) is not None:
            yield key, record
        elif record and all(isinstance(value, dict) for value in record.values()):
            yield from record.items()
        else:
            complain(f"{where} has no `audio_filepath`")


def _file_name(record: dict[str, Any]) -> str | None:
    """The name below `audios/`, however much of the path the record gives."""
    fields = {key.strip().lower(): value for key, value in record.items()}
    path = next(filter(None, (as_uid(fields.get(field)) for field in _NAME_FIELDS)), None)
    if path is None:
        return None
    path = posixpath.normpath(path.replace("\\", "/"))
    _, inside, below = f"/{path}".rpartition("/audios/")
    return below if inside else posixpath.basename(path) if posixpath.isabs(path) else path

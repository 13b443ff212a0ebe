"""Streams the recordings that a Parquet file holds as bytes, as Hugging Face ships them."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from prep_assets.audio.names import extension, is_audio, tidy, uid_of
from prep_assets.errors import CorruptError, abbreviate, printable
from prep_assets.inputs.json import as_uid
from prep_assets.inputs.parquet import opened_parquet, records_of
from prep_assets.records.accounting import Ignored, UnreadError, ignore_setting
from prep_assets.records.schema import ID_KEYS, PATH_KEYS, name_in
from prep_assets.store.hashing import digest

_ROWS_AT_ONCE = 8
_NAMES_OF_SOUND = ("audio", "speech", "sound", "wav", "flac", "mp3", "ogg", "opus", "bytes")


class Clip(NamedTuple):
    name: str
    """Its file's name, or else its row's id or a hash of its sound. No two clips of a file have the same uid."""
    data: bytes
    fields: dict[str, Any]
    """The row's other columns."""


def clips_in(file: BinaryIO, name: str, ignored: Ignored) -> Iterator[Clip]:
    taken: set[str] = set()
    with opened_parquet(file, name) as table:
        columns = [field for field in table.schema_arrow if not ignored.has_column(field.name)]
        sound = _column_of_sound(columns, name)
        wanted = [field.name for field in columns if field.name == sound or not _holds_bytes(field)]
        for batch in table.iter_batches(_ROWS_AT_ONCE, columns=wanted, use_threads=False):
            others = batch.drop_columns([sound])
            rows = records_of(others) if others.num_columns else [{}] * len(batch)
            for value, fields in zip(batch[sound].to_pylist(), rows, strict=True):
                if fields is None:
                    raise CorruptError(f"{name}, row {len(taken) + 1} is not UTF-8. Write the file again.")
                path, data = (value.get("path"), value["bytes"]) if isinstance(value, dict) else (None, value)
                own = _free_name(as_uid(path), fields, data or b"", taken)
                taken.add(uid_of(own))
                yield Clip(own, data or b"", fields)


def holds_sound(file: BinaryIO, name: str) -> bool:
    with opened_parquet(file, name) as table:
        return any(map(_may_be_sound, table.schema_arrow))


def _free_name(path: str | None, fields: dict[str, Any], data: bytes, taken: set[str]) -> str:
    """Name a clip by its path, id or bytes. Its row's number would pass a takedown to another clip if a row went."""
    written = path or name_in(fields, PATH_KEYS)[1] or name_in(fields, ID_KEYS[1:])[1]
    name = printable(posixpath.basename(tidy(written))).lstrip(".") or digest(data)[:16]
    stem, ending = uid_of(name), extension(name) if is_audio(name) else ""
    if stem in taken:
        stem += f"_{digest(data)[:16]}"
    return f"{stem}_{len(taken)}{ending}" if stem in taken else stem + ending


def _holds_bytes(field: pa.Field) -> bool:
    is_struct = pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0
    return bool(is_struct or pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type))


def _may_be_sound(field: pa.Field) -> bool:
    """Say whether a column may hold audio files. Hugging Face stores pictures in the same way, so names must tell."""
    is_like_sound = pa.types.is_struct(field.type) and not re.search("image|picture|photo|video|pdf", field.name)
    return _holds_bytes(field) and (is_like_sound or field.name in _NAMES_OF_SOUND)


def _column_of_sound(columns: list[pa.Field], name: str) -> str:
    found = list(filter(_may_be_sound, columns))
    if not found:
        raise UnreadError(
            f"{name} has no column with the bytes of audio files, such as `audio`. "
            f"If it is not wanted, give the bundle {ignore_setting(posixpath.basename(name))}."
        )
    if len(found) > 1:
        names = [field.name for field in found]
        raise UnreadError(
            f"{name} has several columns that may hold the sound: {abbreviate(names)}. "
            f"Leave one, as by giving the bundle {ignore_setting(*names[1:])}."
        )
    return str(found[0].name)

"""Reads the `.txt` and `.json` files that lie beside recordings. No I/O."""

import io
from collections import defaultdict
from collections.abc import Collection, Container
from typing import Any

from prep_assets.audio.names import extension, uid_of, without_extension
from prep_assets.errors import CorruptError
from prep_assets.inputs.json import Complain, check_nesting, loads
from prep_assets.inputs.text import read_text
from prep_assets.records.record import SIDECAR, Record, timed
from prep_assets.records.schema import Schema

MAX_SIDECAR_BYTES = 16 << 20

Sidecars = dict[str, bytes | None]
"""Files by name. Only a `.txt` or `.json` of up to `MAX_SIDECAR_BYTES` comes with its bytes."""


def is_sidecar(name: str) -> bool:
    return extension(name) in (".txt", ".json")


def described_by(name: str, uids: Container[str]) -> str | None:
    """Return which of `uids` a file is the sidecar of, as `x.txt`, `x.json` and `x.wav.txt` are of `x`."""
    stem = without_extension(name)
    return next((uid for uid in (stem, uid_of(stem)) if uid in uids), None) if is_sidecar(name) else None


def sidecars_by_uid(sidecars: Sidecars, uids: Collection[str]) -> tuple[dict[str, Sidecars], list[str]]:
    """Return the sidecars of each uid, and the names of those that belong to none.

    One that has no uid's name is shared by all that have its WebDataset key: `x.json` by `x.left` and `x.right`.
    """
    by_key = defaultdict(list)
    for uid in uids:
        folder, slash, name = uid.rpartition("/")
        by_key[folder + slash + name.partition(".")[0]].append(uid)
    owned, spare = defaultdict[str, Sidecars](dict), []
    for name, data in sorted(sidecars.items()):
        owner, key = described_by(name, uids), described_by(name, by_key)
        for uid in [owner] if owner else by_key[key] if key else []:
            owned[uid][name] = data
        if not (owner or key):
            spare.append(name)
    return owned, spare


def read_sidecars(sidecars: Sidecars, schema: Schema, complain: Complain) -> dict[str, Any]:
    """Return the fields that a uid's sidecars give. A `.txt` gives the text. A bad file raises `CorruptError`."""
    fields: dict[str, Any] = {}
    for name, data in sorted(sidecars.items(), key=lambda each: extension(each[0])):
        if data is None:
            raise CorruptError(f"{name} is over {MAX_SIDECAR_BYTES >> 20} MiB, or is a link. Replace or remove it.")
        text = read_text(data, name)
        if extension(name) == ".json":
            fields |= _object_in(text, name, schema, complain)
        elif lines := io.StringIO(text, newline=None).read().strip():
            fields["text"] = lines
    cutting, others = schema.kept(fields)
    return cutting | others


def sidecar_record(uid: str, fields: dict[str, Any]) -> Record:
    record = Record(uid, fields, layer=SIDECAR)
    return record if fields.get("offset") in (None, "") else timed(record, fields["offset"], fields.get("duration"))


def _object_in(text: str, name: str, schema: Schema, complain: Complain) -> dict[str, Any]:
    try:
        value = loads(text)
        check_nesting(value)
    except ValueError as error:
        raise CorruptError(f"{name} is not JSON ({error}). Fix or remove it.") from error
    if not isinstance(value, dict):
        raise CorruptError(f'{name} is not one JSON object. Write it as {{"text": "..."}}.')
    complaints: list[str] = []
    fields = schema.respell(value, name, complaints.append)
    if fields is None:
        raise CorruptError(f"{complaints[-1]}. Remove one.")
    for complaint in complaints:
        complain(complaint)
    return fields

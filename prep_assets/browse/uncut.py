"""Finds the sound of a drop that no shard holds, such as a pause, in the cached tokens of its whole recording."""

import math
from typing import Any

from numpy.typing import NDArray

from prep_assets.annotate.builtin import Encode
from prep_assets.annotate.results import Ledger
from prep_assets.browse.catalog import CUTTING, Catalog
from prep_assets.browse.rows import Json
from prep_assets.errors import MissingError
from prep_assets.store import paths
from prep_assets.store.encodings import load_encoding
from prep_assets.store.exclusions import times_of_row
from prep_assets.store.format import INVALID_REASONS, File, PartRecord
from prep_assets.store.hashing import array_hash, fingerprint, short_hash

_NEVER_ENCODED = frozenset({*INVALID_REASONS, "duplicate", "unlisted"})
"""A uid that is dropped as a duplicate is a second file of that name, and the tokens are the first one's."""


def may_be_cached(catalog: Catalog, drop: Json) -> bool:
    """Say whether a drop of a build names a time in a recording that was encoded. This reads nothing."""
    is_audio = catalog.release.settings["bundles"][drop["bundle"]]["kind"] == "audio"
    is_timed = bool(drop["stretch"]) or drop["stage"] != CUTTING
    return is_audio and is_timed and drop["reason"] not in _NEVER_ENCODED


def cached_tokens(catalog: Catalog, drop: Json, seconds: float) -> NDArray[Any]:
    """Return the frames of the first `seconds` of a drop."""
    file = _tokens_file(catalog, drop) if may_be_cached(catalog, drop) else None
    stored = file and load_encoding(catalog.store, file.path)
    if not (file and stored) or stored.encoding.drop:
        raise MissingError("The store does not hold the sound of this drop. Listen to its source file.")
    tokens, rate_hz = stored.encoding.array, catalog.contents.layout["rate_hz"]
    catalog.withheld.check_recording(drop["bundle"], drop["uid"], (array_hash([tokens]), short_hash(file.hash)))
    start, end = times_of_row(drop["stretch"] or "", {})
    frames = tokens[round(start * rate_hz) : math.ceil(min(end or math.inf, start + seconds) * rate_hz)]
    if not len(frames):
        raise MissingError("This drop has no sound: it is shorter than a frame, or lies past its recording's end.")
    return frames


def _tokens_file(catalog: Catalog, drop: Json) -> File | None:
    """Find the cached tokens of a drop's recording, in the ledger of the build that made the release's part."""
    store, place = catalog.store, paths.bundle(drop["bundle"])
    tables = catalog.contents.bundles[drop["bundle"]].parts[drop["part"]]
    codec = fingerprint(catalog.contents.layout["codec"] | {"version": Encode.version})
    for entry in (store.root / place.parts).files(starting=place.record_prefix(drop["part"])):
        path = f"{place.parts}/{entry.name}"
        record = store.load_or_none(path, PartRecord) if paths.role_of(path) == "part" else None
        if not record or record.tables["uids"] != tables["uids"]:
            continue
        ledger = store.load_or_none(place.ledger(record.part, record.key), Ledger)
        entries = ledger.entries.values() if ledger else ()
        for file in (file for listed in entries if drop["uid"] in listed.all_uids for file in listed.files):
            if file.path == paths.encoding(codec, file.hash):
                return file
    return None

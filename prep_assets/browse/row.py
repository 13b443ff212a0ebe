"""Finds one row, kept or dropped, in the store, and gives its fields, its picture and its sound."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.backends import concurrently
from prep_assets.browse.catalog import CURATION, Catalog
from prep_assets.browse.fields import public_name
from prep_assets.browse.rows import Json, item, usual_fields
from prep_assets.browse.uncut import cached_tokens
from prep_assets.codecs.lookup import Playback
from prep_assets.config.fields import IS_STRETCH
from prep_assets.errors import CorruptError, MissingError
from prep_assets.inputs.json import dumps, loads
from prep_assets.kinds.reading import Picture, Sound
from prep_assets.kinds.tokens.decoding import Decoder
from prep_assets.maintenance.lookup import open_rows
from prep_assets.maintenance.withheld import WithheldError
from prep_assets.records.schema import SPEAKER_KEYS, first_text
from prep_assets.store import paths
from prep_assets.store.exclusions import TAKEN_DOWN
from prep_assets.store.format import Shard
from prep_assets.store.hashing import NPY_HEADER_BYTES
from prep_assets.store.tables import among, open_parquet

_KEY = re.compile(r"([rd])([0-9]{1,15})")
"""How the page names a row, or a drop: by its id in the catalog."""


@dataclass
class OneRow:
    """Gives a kind's reader one stored row, under any number. It reads that row's bytes, and not its whole shard."""

    catalog: Catalog
    shard: Shard
    cells: dict[str, Any]
    fields: dict[str, Any]

    def cell(self, name: str, row: int) -> Any:
        return self.cells.get(name)  # A dropped row lacks those that only the index has.

    def meta(self, row: int) -> dict[str, Any]:
        return self.fields

    def array(self, row: int, name: str | None = None) -> NDArray[Any]:
        store, main = self.catalog.store, self.catalog.kind.arrays_stored[0]
        array, prefix = self.shard.arrays[name or main], "" if name in (None, main) else f"{name}_"
        start, stop = self.cells[f"{prefix}start"], self.cells[f"{prefix}stop"]
        step, location = np.dtype(array.dtype).itemsize * int(np.prod(array.shape[1:])), store.root / array.file.path
        if paths.role_of(array.file.path) != "data":  # An excerpt cannot be checked against the hash in its name.
            raise CorruptError(f"The release names {array.file.path!r}, which is no file of the store.")
        with store.explaining_absence(array.file), location.open() as file:
            file.seek(NPY_HEADER_BYTES + start * step)
            data = file.read((stop - start) * step)
        if len(data) < (stop - start) * step:
            raise CorruptError(f"{location} is cut short. Run `prep-assets verify --repair`.")
        return np.ndarray((stop - start, *array.shape[1:]), array.dtype, data)

    @property
    def text(self) -> str | None:
        return self.catalog.reader.text(self, 0, self.fields)

    def as_item(self, key: str, split: str | None) -> Json:
        row = self.fields | {"uid": self.cells["uid"], "bundle": self.shard.bundle, "split": split, "text": self.text}
        row |= {"duration": self.cells["duration_s"], "speaker": first_text(self.fields, SPEAKER_KEYS)}
        return item(key, row, self.cells.get(IS_STRETCH))


def details(catalog: Catalog, key: str) -> Json:
    """Return all that is known of a row or a drop."""
    found = _find(catalog, key)
    if not isinstance(found, OneRow):
        return {"fields": [], "text": None, "picture": None}
    preview = catalog.kind.preview(catalog.contents.layout, found, 0)
    picture = (
        asdict(preview) | {"png": base64.b64encode(preview.png).decode()} if isinstance(preview, Picture) else None
    )
    shown = {"bundle": found.shard.bundle, "part": found.shard.part, "segment": found.cells["segment"]}
    fields = [*shown.items(), *((name, value) for name, value in found.fields.items() if name != "text")]
    listed, usual = [(name, as_shown(value)) for name, value in fields if value is not None], usual_fields(catalog)
    listed.sort(key=lambda pair: public_name(pair[0]) not in usual)
    return {"fields": listed, "text": found.text, "picture": picture}


def as_shown(value: Any) -> str:
    """Turn a value into text on the server, since a browser would round a long number."""
    return value if isinstance(value, str) else dumps(value).decode()


def sound(catalog: Catalog, key: str, playback: Playback, seconds: float) -> Sound:
    """Decode the first `seconds` of a row or a drop."""
    found = _find(catalog, key)
    if isinstance(found, OneRow):
        return catalog.reader.audio(found, 0, playback, seconds)
    tokens = cached_tokens(catalog, found, seconds)
    return Decoder(catalog.contents.layout, playback).tokens(tokens)


def _find(catalog: Catalog, key: str) -> OneRow | Json:
    """Return the row that a key names, or the drop if it names one that was never stored."""
    named = _KEY.fullmatch(key)
    letter, number = (named[1], int(named[2])) if named else (None, 0)
    if letter == "r":  # The catalog has no row that was taken down.
        rows = catalog.query(f"SELECT {catalog.value('split')} AS split FROM {catalog.rows} WHERE id = {number}")
        if rows:
            split = rows[0]["split"]
            return _kept_row(catalog, split, number - catalog.first_ids[split])
    elif letter == "d":
        drops = catalog.query(f"FROM {catalog.drops} WHERE id = {number}")
        if drops:
            found = dropped_rows(catalog, drops).get(number, drops[0])
            if isinstance(found, WithheldError):
                raise found
            return found
    raise MissingError(f"Release {catalog.release.number} has no such row. It may have been taken down.")


def _kept_row(catalog: Catalog, split: str, number: int) -> OneRow:
    ((_, piece, place),) = open_rows(catalog.store, catalog.contents, split, [number])
    cells = {name: piece.cell(name, place) for name in piece.column_names}
    return OneRow(catalog, catalog.contents.shards[cells["shard"]], cells, piece.meta(place))


def dropped_rows(catalog: Catalog, drops: Iterable[Json]) -> dict[int, OneRow | WithheldError]:
    """Find the stored rows of those drops that have any, by the drop's id, or else why they may not be shown."""
    found, by_shard = dict[int, OneRow | WithheldError](), defaultdict[int, list[Json]](list)
    for drop in drops:
        if drop["reason"] == TAKEN_DOWN:
            found[drop["id"]] = WithheldError()
        elif drop["stage"] == CURATION:
            by_shard[catalog.shard_numbers[drop["bundle"], drop["part"]]].append(drop)

    def search(number: int) -> None:
        shard, stored = catalog.contents.shards[number], {}
        uids = {drop["uid"] for drop in by_shard[number]}
        for batch in open_parquet(catalog.store.get(shard.rows)).iter_batches(use_threads=False):
            for cells in batch.filter(among(batch["uid"], uids)).to_pylist():
                stored[cells["uid"], cells["segment"]] = cells  # Of copies, it is the later that is dropped.
        for drop in by_shard[number]:
            try:
                cells = stored.get((drop["uid"], drop["segment"]))
                if not cells:
                    raise WithheldError  # Only a takedown cuts a row out of its shard.
                meta = loads(cells["meta"] or "{}")
                catalog.withheld.check_dropped_row(drop, cells, meta)
                found[drop["id"]] = OneRow(catalog, shard, cells, meta)
            except WithheldError as error:
                found[drop["id"]] = error

    concurrently(search, by_shard, when=catalog.store.root.remote)
    return found

"""Finds the parts that list a record's uid. Uids are held as hashes: a collision only gives a part a spare record."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prep_assets.backends import concurrently
from prep_assets.backends.base import SMALL_REQUESTS_AT_ONCE
from prep_assets.errors import ArchivedError, CorruptError, MissingError
from prep_assets.kinds.base import HasManifests, Part, Survey
from prep_assets.records.names import Target, leaf_of, spellings, split_stretch, stem_of
from prep_assets.records.record import Record
from prep_assets.store.hashing import fingerprint, hash64

Hashes = NDArray[np.uint64]


class ListedUids(NamedTuple):
    """The uids of one part."""

    version: str
    """A fingerprint of its listings."""
    hashes: bytes
    """Sorted."""
    are_leaves: bool = True
    """Whether each is its own `leaf_of`. Only then does a name's leaf alone tell whether the name is one of theirs."""


def hashes_of(uids: Iterable[str]) -> Hashes:
    return np.fromiter(map(hash64, uids), "<u8")


def unpack(packed: bytes | bytearray) -> Hashes:
    return np.frombuffer(packed, "<u8")


def listing_versions(part: Part) -> str:
    return fingerprint([(name, part.inputs[name].version) for name in part.listings])


def listing_change_ids(part: Part) -> list[int]:
    """Return what tells a replaced listing from the one before. Machines may differ in it, so it is in no key."""
    return [part.inputs[name].change_id for name in part.listings]


def list_uids(
    kind: HasManifests, survey: Survey, known: Mapping[str, ListedUids], archived: dict[str, str], *, is_remote: bool
) -> dict[str, ListedUids]:
    """List each part's uids, and note in `archived` why any has none. Listings in `known` are not read again."""

    def of_part(part: Part) -> ListedUids:
        version, uids = fingerprint([listing_versions(part), listing_change_ids(part)]), []
        if part.key in known and known[part.key].version == version:
            return known[part.key]
        try:
            with suppress(CorruptError, MissingError):  # Building the part will fail, alone, and say why.
                uids = list(kind.listed_uids(part))
        except ArchivedError as error:
            version, archived[part.key] = "", str(error)
        return ListedUids(version, np.sort(hashes_of(uids)).tobytes(), uids == list(map(leaf_of, uids)))

    parts = sorted((part for part in survey.parts if part.listings), key=lambda part: part.key)
    listed = concurrently(of_part, parts, when=is_remote, threads=SMALL_REQUESTS_AT_ONCE)
    return dict(zip((part.key for part in parts), listed, strict=True))


class Router:
    """Finds parts by the hashes of their uids."""

    def __init__(self, listed: Mapping[str, bytes | bytearray]) -> None:
        hashes = unpack(b"".join(listed.values()))
        owners = np.repeat(np.array(list(listed), object), [len(packed) // 8 for packed in listed.values()])
        order = np.argsort(hashes)
        self._hashes, self._owners = hashes[order], owners[order]

    def look_up(self, records: Sequence[Record]) -> None:
        """Give each record the first `spellings` of its name that any part lists. If none does, it gets the last."""
        inexact = [record for record in records if record.part is None and not _has_one_spelling(record.uid)]
        if not inexact:
            return
        candidates = [_targets(record) for record in inexact]
        is_listed = iter(self.is_listed(hashes_of(target.uid for own in candidates for target in own)).tolist())
        for record, own in zip(inexact, candidates, strict=True):
            found = [target for target in own if next(is_listed)]
            name = record.uid
            (found[0] if found else own[-1]).locate(record)
            if record.uid != name:
                record.path = record.path or split_stretch(name).uid

    def parts_of_each(self, hashes: Hashes) -> list[list[str]]:
        firsts, stops = self._hashes.searchsorted(hashes).tolist(), self._hashes.searchsorted(hashes, "right").tolist()
        return [self._owners[first:stop].tolist() for first, stop in zip(firsts, stops, strict=True)]

    def parts_of_any(self, hashes: Hashes) -> set[str]:
        return set(self._owners[_among(self._hashes, np.sort(hashes))].tolist())

    def is_listed(self, hashes: Hashes) -> NDArray[np.bool_]:
        return _among(hashes, self._hashes)


def _has_one_spelling(name: str) -> bool:
    return name.isascii() and leaf_of(name) == name


def _targets(record: Record) -> list[Target]:
    """List what a record's name may mean. An id keeps its folders unless it is plainly a path: `b/001` is not `001`."""
    whole, stretch = split_stretch(record.uid)
    is_path = record.path or stem_of(whole) != whole or whole.startswith("/") or "\\" in whole
    uids = [uid for uid in spellings(whole) if is_path or uid.count("/") == whole.count("/")]
    plainest = leaf_of(whole) if is_path else unicodedata.normalize("NFC", whole)
    return [Target(record.uid), *(Target(uid, stretch) for uid in (*uids, plainest))]


def _among(hashes: Hashes, ordered: Hashes) -> NDArray[np.bool_]:
    return ordered.searchsorted(hashes) < ordered.searchsorted(hashes, "right")

"""Finds the built parts that hold what was taken down, whatever their build keys say.

A build that was under way during a takedown can leave such a part, and so can data that moves to a new bundle. Each
record is searched once for a set of uids.
"""

from collections.abc import Collection, Iterable, Set
from typing import NamedTuple

from prep_assets.backends import concurrently
from prep_assets.errors import CorruptError, MissingError
from prep_assets.store import Store, paths
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import Cache, PartRecord
from prep_assets.store.hashing import fingerprint

Data = Set[tuple[str, int]]
"""Uids, each with the hash of its data."""


class Screening(Cache):
    """The part records of a bundle that need not be searched again, while the same things are looked for."""

    watched: str
    """A fingerprint of the data that was looked for, besides the excluded uids."""
    labels: list[str]


class Finding(NamedTuple):
    is_holder: bool
    """Whether it holds any of what was looked for, and would not if it were built again."""
    moved: Data = frozenset()


_CLEAR = Finding(False)


def screen(
    store: Store, bundle: str, records: Collection[str], excluded: Exclusions, watched: Data, *, write: bool
) -> dict[str, Data]:
    """Find the records, by path, that hold an excluded uid or `watched` data. Each comes with what it has of that."""
    if not (excluded or watched):
        return {}
    known = store.load_or_none(paths.bundle(bundle).cache("screening"), Screening)
    is_current = known and (known.exclusions, known.watched) == (excluded.version, fingerprint(sorted(watched)))
    cleared = set(known.labels) if known and is_current else set()
    unknown = [path for path in records if _label(path) not in cleared]
    uids = {uid for uid, _ in watched}
    found = concurrently(lambda path: _search(store, path, excluded, watched, uids), unknown, when=store.root.remote)
    findings = dict(zip(unknown, found, strict=True))
    if write and _CLEAR in found:
        note_cleared(
            store, bundle, (path for path in records if findings.get(path, _CLEAR) == _CLEAR), excluded, watched
        )
    return {path: finding.moved for path, finding in findings.items() if finding and finding.is_holder}


def note_cleared(store: Store, bundle: str, records: Iterable[str], excluded: Exclusions, watched: Data) -> None:
    screening = Screening(fingerprint(sorted(watched)), sorted(map(_label, records)), exclusions=excluded.version)
    store.save(paths.bundle(bundle).cache("screening"), screening)


def _label(record: str) -> str:
    name = paths.parse_record(record)
    return name.label if name else ""


def _search(store: Store, path: str, excluded: Exclusions, watched: Data, uids: Set[str]) -> Finding | None:
    """Search one record. None means that it is damaged, which is for `BundlePlan.check` and `verify` to report."""
    try:
        record = store.load(path, PartRecord)
        if record.exclusions == excluded.version and not watched:
            return _CLEAR
        from prep_assets.store.tables import among  # Arrow is slow to import, and seldom needed here.

        if watched and record.shard:
            rows = store.table(record.shard.rows, ["uid", "content"])
            pairs = {(row["uid"], row["content"]) for row in rows.filter(among(rows["uid"], uids)).to_pylist()}
            if moved := pairs & watched:
                return Finding(True, moved)
        held = store.table(record.tables["uids"], ["uid"])["uid"]
        return Finding(record.exclusions != excluded.version and bool(among(held, excluded).any()))
    except (MissingError, CorruptError):
        return None

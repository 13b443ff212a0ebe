"""Finds the built parts that hold something which was taken down, whatever their build keys say.

A build that was under way during a takedown can leave such a part. So can a copy of a recording whose name was taken
down before it landed.
"""

from collections.abc import Collection, Iterable

from prep_assets.backends import concurrently
from prep_assets.errors import CorruptError, MissingError
from prep_assets.store import Store, paths
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import Cache, PartRecord


class Screening(Cache):
    """The part records of a bundle that need not be searched again, while the same things are excluded."""

    labels: list[str]


def screen(store: Store, bundle: str, records: Collection[str], excluded: Exclusions, *, write: bool) -> list[str]:
    """Find the records, by path, that hold something excluded, and would not if they were built again."""
    unknown = unscreened(store, bundle, records, excluded)

    def is_holder(path: str) -> bool | None:
        """None means that it is damaged, which is for `BundlePlan.check` and `verify` to report."""
        try:
            record = store.load(path, PartRecord)
            return record.exclusions != excluded.version and _holds(store, record, excluded)
        except (MissingError, CorruptError):
            return None

    found = dict(zip(unknown, concurrently(is_holder, unknown, when=store.root.remote), strict=True))
    if write and False in found.values():
        note_cleared(store, bundle, (path for path in records if found.get(path, False) is False), excluded)
    return [path for path, holds in found.items() if holds]


def unscreened(store: Store, bundle: str, records: Collection[str], excluded: Exclusions) -> list[str]:
    """List those of some records that are not yet known to be clear."""
    if not excluded:
        return []
    known = store.load_or_none(paths.bundle(bundle).cache("screening"), Screening)
    cleared = set(known.labels) if known and known.exclusions == excluded.version else set()
    return [path for path in records if _label(path) not in cleared]


def note_cleared(store: Store, bundle: str, records: Iterable[str], excluded: Exclusions) -> None:
    screening = Screening(sorted(map(_label, records)), exclusions=excluded.version)
    store.save(paths.bundle(bundle).cache("screening"), screening)


def _label(record: str) -> str:
    name = paths.parse_record(record)
    return name.label if name else ""


def _holds(store: Store, record: PartRecord, excluded: Exclusions) -> bool:
    # These import Arrow, which a plan seldom needs.
    from prep_assets.config.fields import fields_of_rows, has_values
    from prep_assets.store.tables import among, open_parquet
    from prep_assets.store.taken_down import covered_rows

    if among(store.table(record.tables["uids"], ["uid"])["uid"], excluded).any():
        return True
    if not record.shard:
        return False
    rows = store.get(record.shard.rows)
    if covered_rows(rows, excluded):
        return True
    return bool(excluded.where) and any(has_values(row, excluded.where) for row in fields_of_rows(open_parquet(rows)))

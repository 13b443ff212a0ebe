"""The views of a store's datasets and releases, and of what differs between two releases."""

import threading
from contextlib import ExitStack
from itertools import islice
from typing import Any, NamedTuple

from prep_assets.backends import concurrently
from prep_assets.browse.row import as_shown
from prep_assets.browse.rows import PAGE_ROWS, Json
from prep_assets.errors import PrepError
from prep_assets.kinds import kind_named
from prep_assets.maintenance.diff import Difference, OpenDatabase, compare
from prep_assets.maintenance.explain import explain
from prep_assets.maintenance.withheld import TAKEN_DOWN_SINCE
from prep_assets.store import Store
from prep_assets.store.format import Release

_MOST_ROWS = 200


def datasets(store: Store) -> list[Json]:
    """Describe the newest release of each dataset."""

    def described(release: Release) -> Json:
        found: Json = {"dataset": release.dataset, "release": release.number, "created": release.created}
        try:
            contents = store.contents(release)
            unit = kind_named(contents.kind).unit
        except PrepError as error:
            return found | {"error": str(error)}
        splits = contents.splits.values()
        amounts = {"rows": sum(each.rows for each in splits), "seconds": sum(each.seconds for each in splits)}
        return found | amounts | {"kind": contents.kind, "unit": unit, "splits": list(contents.splits)}

    newest = {release.dataset: release for release in sorted(store.releases(), key=lambda release: release.number)}
    return concurrently(described, [newest[name] for name in sorted(newest)], when=store.root.remote)


class Comparisons(ExitStack):
    """Keeps the last comparison, so that its pages cost none. It holds names, and nothing of any row."""

    def __init__(self, open_database: OpenDatabase) -> None:
        super().__init__()
        self._open_database, self._lock = open_database, threading.Lock()
        self._last: tuple[list[Release], Difference] | None = None

    def page(self, store: Store, a: Release, b: Release, status: str, number: int) -> Json:
        """Return the sums, the settings that differ, and a page of the uids that have one status."""
        for release in (a, b):
            store.expect_kept(release)
        with self._lock:
            if not self._last or self._last[0] != [a, b]:
                self._last = None
                self.close()
                self._last = [a, b], self.enter_context(compare(store, a, b, open_database=self._open_database))
            found = self._last[1]
            items = list(islice(found.uids[status], (number - 1) * PAGE_ROWS, number * PAGE_ROWS))
        counts = {each: listing.count for each, listing in found.uids.items()}
        settings = [[key, *map(_shown_if_set, values)] for key, values in found.settings.items()]
        return {
            "counts": counts,
            "datasets": found.datasets,
            "settings": settings,
            "items": items,
            "page_rows": PAGE_ROWS,
        }


class _Side(NamedTuple):
    """What one release has of a uid, by the names of its rows."""

    rows: dict[str, dict[str, str]]
    reasons: dict[str, str]
    """Of its drops."""
    taken_down: set[str]

    def reason(self, name: str) -> str | None:
        return self.reasons.get(name) or self.reasons.get("")


def changed_rows(store: Store, a: Release, b: Release, bundle: str, uid: str) -> Json:
    """Compare the rows of one uid, field by field. A row that has been taken down is given on neither side."""
    before, after = (_side(store, release, bundle, uid) for release in (a, b))
    gone = sorted(before.taken_down | after.taken_down)
    changes: list[Json] = [{"name": name, "status": "taken down", "fields": []} for name in gone]
    for name in before.rows | after.rows:
        old, new = before.rows.get(name, {}), after.rows.get(name, {})
        fields = [[key, old.get(key), new.get(key)] for key in old | new if old.get(key) != new.get(key)]
        if not old:
            changes.append({"name": name, "status": "added", "fields": fields, "reason": before.reason(name)})
        elif not new:
            changes.append({"name": name, "status": "removed", "fields": fields, "reason": after.reason(name)})
        elif fields:
            changes.append({"name": name, "status": "changed", "fields": fields, "reason": None})
    return {"rows": changes[:_MOST_ROWS], "count": len(changes)}


def _side(store: Store, release: Release, bundle: str, uid: str) -> _Side:
    if bundle not in release.settings["bundles"]:
        return _Side({}, {}, set())
    found = explain(store.for_release(release), release, uid, bundle)
    values: dict[str, dict[str, set[str]]] = {}  # A row may be in several splits, or serve several tasks.
    for row in found.rows:
        fields = values.setdefault(_row_name(row), {})
        for key, value in (row["meta"] | {"split": row["split"], "text": row.get("text")}).items():
            if value is not None:
                fields.setdefault(key, set()).add(as_shown(value))
    return _Side(
        {name: {key: " · ".join(sorted(own)) for key, own in fields.items()} for name, fields in values.items()},
        {_row_name(drop): drop["reason"] for drop in found.drops},
        {_row_name(drop) for drop in found.drops if drop["detail"] == TAKEN_DOWN_SINCE},
    )


def _row_name(entry: Json) -> str:
    """Name a row among those of its uid, as it is in any release. A drop of the whole uid has no name."""
    if "start_sample" in entry.get("meta", ()):
        return str(entry["meta"]["id"])
    return entry.get("stretch") or ("" if entry["segment"] is None else f"segment {entry['segment']}")


def _shown_if_set(value: Any) -> str | None:
    return None if value is None else as_shown(value)

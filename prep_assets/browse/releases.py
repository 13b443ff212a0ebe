"""The views of a store's datasets and releases, and of what differs between two releases."""

import threading
from contextlib import ExitStack
from itertools import islice
from typing import Any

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


def changed_rows(store: Store, a: Release, b: Release, bundle: str, uid: str) -> Json:
    """Compare the rows of one uid, field by field. A row that has been taken down is given on neither side."""
    sides, gone = [], set[str]()
    for release in (a, b):
        found = (
            explain(store.for_release(release), release, uid, bundle) if bundle in release.settings["bundles"] else None
        )
        rows: dict[str, dict[str, set[str]]] = {}
        for row in found.rows if found else ():
            fields = rows.setdefault(_row_name(row), {})
            for name, value in (row["meta"] | {name: row.get(name) for name in ("split", "text")}).items():
                if value is not None:  # A row may be in several splits, or serve several tasks.
                    fields.setdefault(name, set()).add(as_shown(value))
        drops = found.drops if found else []
        gone.update(_row_name(drop) for drop in drops if drop["detail"] == TAKEN_DOWN_SINCE)
        sides.append((rows, {_row_name(drop): drop["reason"] for drop in drops}))

    (before, dropped_before), (after, dropped_after) = sides
    changes: list[Json] = [{"name": name, "status": "taken down", "fields": []} for name in sorted(gone)]
    for name in dict.fromkeys([*before, *after]):
        old, new = before.get(name, {}), after.get(name, {})
        differing = [
            [key, *(" · ".join(sorted(side[key])) if key in side else None for side in (old, new))]
            for key in dict.fromkeys([*old, *new])
            if old.get(key) != new.get(key)
        ]
        if differing:
            status, dropped = (
                ("changed", {}) if old and new else ("added", dropped_before) if new else ("removed", dropped_after)
            )
            changes.append(
                {"name": name, "status": status, "fields": differing, "reason": dropped.get(name) or dropped.get("")}
            )
    return {"rows": changes[:_MOST_ROWS], "count": len(changes)}


def _row_name(entry: Json) -> str:
    """Name a row among those of its uid, as it is in any release. A drop of the whole uid has no name."""
    if "start_sample" in entry.get("meta", ()):
        return str(entry["meta"]["id"])
    return entry.get("stretch") or ("" if entry["segment"] is None else f"segment {entry['segment']}")


def _shown_if_set(value: Any) -> str | None:
    return None if value is None else as_shown(value)

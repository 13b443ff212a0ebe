"""The view of drops: the funnel from input to kept, and a page of the drops of one reason."""

from prep_assets.backends import concurrently
from prep_assets.browse.catalog import CURATION, CUTTING, UIDS, Catalog
from prep_assets.browse.fields import Sql, all_of
from prep_assets.browse.row import OneRow, dropped_rows
from prep_assets.browse.rows import PAGE_ROWS, Json, item
from prep_assets.browse.uncut import may_be_cached
from prep_assets.records.names import split_stretch
from prep_assets.store.exclusions import TAKEN_DOWN, whole_of


def funnel(catalog: Catalog) -> Json:
    """Count each bundle's drops by stage and reason. Each count is that of the list that it leads to."""
    counted = catalog.query(
        f"SELECT bundle, stage, reason, count(*) AS count FROM {catalog.drops} GROUP BY ALL ORDER BY count DESC, reason"
    )
    query = f"SELECT {catalog.value('bundle')} AS bundle, {catalog.amounts} FROM {catalog.rows} GROUP BY ALL"
    kept = {row["bundle"]: row for row in catalog.query(query)}
    bundles = []
    for name, summary in catalog.contents.bundles.items():
        own = [row for row in counted if row["bundle"] == name]
        reasons = {stage: [row for row in own if row["stage"] == stage] for stage in (UIDS, CUTTING, CURATION)}
        amount = kept.get(name, {"rows": 0, "seconds": 0})
        curated = amount["rows"] + sum(row["count"] for row in reasons[CURATION])
        seen = {UIDS: summary.uids.seen, CUTTING: summary.segments.seen, CURATION: curated}
        stages = [{"stage": stage, "seen": seen[stage], "reasons": reasons[stage]} for stage in reasons]
        dropped_s = summary.segments.dropped_s or {}
        bundles.append(
            {"bundle": name, "stages": stages, "kept": amount, "dropped_s": dropped_s, "failed": summary.failed}
        )
    return {"bundles": bundles, "steps": catalog.contents.steps}


def page(catalog: Catalog, bundle: str, stage: str, reason: str, words: str, number: int) -> Json:
    """Return a page of the drops that match `bundle`, `stage`, `reason` and `words`. An empty one matches all."""
    chosen = {"bundle": bundle, "stage": stage, "reason": reason}
    tests = [Sql(f"{name} = ?", (value,)) for name, value in chosen.items() if value]
    if words:
        # Only a shard has the times of a row that curation dropped, so its name finds all such drops of its uid.
        found = "contains(lower(concat_ws(' ', coalesce(stretch, uid), reason, detail)), lower(?))"
        tests.append(Sql(f"{found} OR (stage = ? AND uid = ?)", (words, CURATION, whole_of(words))))
    test = all_of(tests)
    (count,) = catalog.query(f"SELECT count(*) AS rows FROM {catalog.drops} WHERE {test.text}", test.values)
    items = drops_in_order(catalog, test, PAGE_ROWS, (number - 1) * PAGE_ROWS)
    return {"items": items, "page_rows": PAGE_ROWS, **count}


def drops_in_order(catalog: Catalog, test: Sql, limit: int, offset: int = 0) -> list[Json]:
    query = f"FROM {catalog.drops} WHERE {test.text} ORDER BY id LIMIT {limit} OFFSET {offset}"
    drops = catalog.query(query, test.values)
    rows = dropped_rows(catalog, drops)

    def described(drop: Json) -> Json:
        key, row, why = f"d{drop['id']}", rows.get(drop["id"]), {name: drop[name] for name in ("reason", "detail")}
        if isinstance(row, OneRow):
            return row.as_item(key, drop["split"]) | why | {"is_stored": True}
        if row and drop["reason"] != TAKEN_DOWN:
            why["detail"] = str(row)  # The drop's own detail may quote the withheld row.
        times = split_stretch(drop["stretch"] or drop["uid"]).stretch
        bare = item(key, drop | ({"start_s": times.start, "end_s": times.end} if times else {}), False)
        bare |= {"name": drop["stretch"] or drop["uid"], "duration": bare["end"] and bare["end"] - bare["start"]}
        return bare | why | {"is_stored": not row and may_be_cached(catalog, drop)}

    return concurrently(described, drops, when=catalog.store.root.remote)

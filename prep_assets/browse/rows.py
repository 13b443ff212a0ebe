"""The view of rows: choosing them by text and fields, and a page of those in any order."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from prep_assets.browse.catalog import Catalog
from prep_assets.browse.fields import Sql, all_of
from prep_assets.config.conditions import Condition
from prep_assets.config.fields import IS_STRETCH
from prep_assets.maintenance.rows import searchable
from prep_assets.store.exclusions import ALL_OF_IT, stretch_uid, times_of_row

PAGE_ROWS = 50
_USUAL_COLUMNS, _SHOWN_CHARACTERS = 5, 400

Json = dict[str, Any]


class Selection(Struct):
    """Some of a release's rows."""

    words: str = ""
    where: dict[str, Condition] = {}

    def test(self, catalog: Catalog) -> Sql:
        tests = [catalog.fields.named(name).meeting(condition) for name, condition in self.where.items()]
        if self.words:
            searched = "searched" if "text" in catalog.fields else f"lower({catalog.value('uid')})"
            tests.append(Sql(f"contains({searched}, ?)", (searchable(self.words),)))
        return all_of(tests)


def page(catalog: Catalog, selection: Selection, sort: str | None, descending: bool, number: int) -> Json:
    """Return one page, with a column for each field that chooses or orders its rows, and for the usual ones."""
    test, order = selection.test(catalog), f"id {'DESC' if descending else ''}"
    if sort is not None:
        field = catalog.fields.named(sort)
        value = field.value if catalog.summaries[field.name].low is None else field.number
        order = f"{value} {'DESC' if descending else ''} NULLS LAST, id"
    asked = [catalog.fields.named(name).name for name in (*selection.where, sort) if name is not None]
    columns = [
        name for name in dict.fromkeys([*usual_fields(catalog)[:_USUAL_COLUMNS], *asked]) if name not in ("uid", "text")
    ]
    items = rows_in_order(catalog, test, order, PAGE_ROWS, (number - 1) * PAGE_ROWS, columns)
    (amount,) = catalog.query(f"SELECT {catalog.amounts} FROM {catalog.rows} WHERE {test.text}", test.values)
    return {"columns": columns, "items": items, "page_rows": PAGE_ROWS, **amount}


def usual_fields(catalog: Catalog) -> list[str]:
    """Name the fields that a user looks at first: the common ones, and what models and score tables have judged."""
    bundles = catalog.contents.bundles.values()
    judged = [name for bundle in bundles for names in bundle.labelled.values() for name in names]
    judged += [name for bundle in bundles for table in bundle.scores for name in table.numeric]
    numbers = [name for name in ("quality", *judged) if name in catalog.fields and not name.endswith("_s")]
    numbers = [name for name in dict.fromkeys(numbers) if catalog.summaries[name].low is not None]
    return [name for name in ("split", "duration", catalog.speaker, "language", *numbers) if name in catalog.fields]


def rows_in_order(
    catalog: Catalog, test: Sql, order: str, limit: int, offset: int = 0, columns: Sequence[str] = ()
) -> list[Json]:
    """Describe some rows for a list. Their ids are found first, so that no other row's text is decoded."""
    query = f"SELECT id FROM {catalog.rows} WHERE {test.text} ORDER BY {order} LIMIT {limit} OFFSET {offset}"
    ids = [row["id"] for row in catalog.query(query, test.values)]
    if not ids:
        return []
    selected = {name: catalog.value(name) for name in ("uid", "bundle", "split")}
    selected |= {name: catalog.number(name) for name in ("duration", "start_s", "end_s", "start_sample", "sample_rate")}
    selected |= {"speaker": catalog.value(catalog.speaker), "text": catalog.value("text")}
    selected |= {f"value{number}": catalog.value(name) for number, name in enumerate(columns)}
    listed = ", ".join(f"{expression} AS {name}" for name, expression in selected.items())
    query = f"SELECT id, {IS_STRETCH}, {listed} FROM {catalog.rows} WHERE id IN ({', '.join(map(str, ids))})"
    found = {row["id"]: row for row in catalog.query(query)}
    return [
        item(f"r{row['id']}", row, row[IS_STRETCH])
        | {"values": [shortened(row[f"value{number}"]) for number in range(len(columns))]}
        for row in map(found.__getitem__, ids)
    ]


def item(key: str, row: Json, is_stretch: bool | None) -> Json:
    """Describe a row as every list of the page has it, kept or dropped. `row` has its fields by their public names."""
    start, end = times = times_of_row(row["uid"], row)
    if times == ALL_OF_IT and row.get("start_sample") is not None and row.get("sample_rate") and row.get("duration"):
        start = row["start_sample"] / row["sample_rate"]
    speaker = row.get("speaker")
    return {
        "key": key,
        "name": stretch_uid(row["uid"], start, end) if is_stretch else row["uid"],
        **{name: row.get(name) for name in ("uid", "bundle", "split", "duration")},
        "speaker": ", ".join(map(str, speaker)) if isinstance(speaker, list) else speaker,
        "text": shortened(row.get("text")),
        "start": start,
        "end": end or (start + row["duration"] if row.get("duration") else None),
    }


def shortened(value: Any) -> Any:
    value = ", ".join(value) if isinstance(value, list) else value
    return value[:_SHOWN_CHARACTERS] + "…" if isinstance(value, str) and len(value) > _SHOWN_CHARACTERS else value

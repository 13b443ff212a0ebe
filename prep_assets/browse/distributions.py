"""The view of fields: histograms, the hours under each value, and what a threshold would keep."""

import math
from typing import Any, Literal

from prep_assets.browse.catalog import Catalog
from prep_assets.browse.fields import Field, Sql, all_of, public_name
from prep_assets.browse.rows import Json, Selection, rows_in_order
from prep_assets.config.conditions import Condition
from prep_assets.errors import ConfigError
from prep_assets.inputs.yaml import dump_yaml
from prep_assets.maintenance.charts import round_width

_BINS = 50
_NEAREST_ROWS = 6
_TIGHTER = {"min": max, "max": min}


def histogram(catalog: Catalog, selection: Selection, name: str) -> Json:
    """Count the chosen rows in bins that span all rows, so that a filter moves no axis."""
    field, low, high = _numeric(catalog, name)
    half_span = high / 2 - low / 2 or 0.5  # The whole may be too large for a float.
    width = round_width(half_span, _BINS // 2)
    if low.is_integer() and high.is_integer() and (catalog.summaries[field.name].distinct or 0) <= high - low + 2:
        width = max(width, 1.0)
    first, last = (math.floor(end / width + 1e-9) for end in (low, high))
    test = selection.test(catalog)
    counted = catalog.query(
        f"SELECT floor({field.number} / ? + 1e-9) AS bin, {catalog.amounts} FROM {catalog.rows} "
        f"WHERE {test.text} GROUP BY bin",
        (width, *test.values),
    )
    found = {row.pop("bin"): row for row in counted}
    bins = [found.get(number, {"rows": 0, "seconds": 0}) for number in range(first, last + 1)]
    return {"start": first * width, "width": width, "bins": bins, "missing": found.get(None, {"rows": 0})["rows"]}


def groups(catalog: Catalog, selection: Selection, name: str, limit: int) -> Json:
    """Return the largest groups of the chosen rows by a field's value. Languages go by their codes."""
    field, test = catalog.fields.named(name), selection.test(catalog)
    value = f"unnest(coalesce({field.value}, [NULL]))" if field.is_list else field.value
    values = f"SELECT {value} AS value, {catalog.number('duration')} AS seconds FROM {catalog.rows} WHERE {test.text}"
    label = "split_part(value, '-', 1)" if field.is_language else "value"
    found = catalog.query(
        f"SELECT {label} AS label, count(*) AS rows, coalesce(sum(seconds), 0) AS total, count(*) OVER () AS groups "
        f"FROM ({values}) GROUP BY label ORDER BY round(total, 3) DESC, rows DESC, label LIMIT {limit}",
        test.values,
    )
    bars = [{"value": row["label"], "rows": row["rows"], "seconds": row["total"]} for row in found]
    return {"groups": bars, "count": found[0]["groups"] if found else 0}


def threshold(catalog: Catalog, selection: Selection, name: str, bound: Literal["min", "max"], value: float) -> Json:
    """Say what one more bound would keep of the chosen rows, and which rows lie nearest to it on each side.

    The answer has a line for `prep.yaml` that can replace the dataset's `where`. So that line also has the release's
    own conditions, and the bounds of the selection.
    """
    field = _numeric(catalog, name)[0]
    where = {key: _as_written(each) for key, each in catalog.release.settings["dataset"].get("where", {}).items()}
    for each, condition in selection.where.items():
        if catalog.summaries[catalog.fields.named(each).name].low is not None:
            _tighten(where, each, condition.model_dump(include=set(_TIGHTER), exclude_none=True))
    tests = _tighten(where, name, {bound: value})
    is_possible = tests.get("min", -math.inf) <= tests.get("max", math.inf)

    chosen = selection.test(catalog)
    passing = field.meeting(Condition.model_validate(tests)) if is_possible else Sql("false")
    sides = {"kept": passing, "dropped": Sql(f"NOT ({passing.text})", passing.values)}
    found: Json = {"line": dump_yaml({"where": where}, one_line=True).strip()[1:-1] if is_possible else None}
    by_split = catalog.query(
        f"SELECT {passing.text} AS is_kept, {catalog.value('split')} AS split, {catalog.amounts} "
        f"FROM {catalog.rows} WHERE {chosen.text} GROUP BY 1, 2",
        passing.values + chosen.values,
    )
    splits = {}
    for side, test in sides.items():
        is_upward = (side == "kept") == (bound == "min")
        order, numbered = f"{field.number} {'' if is_upward else 'DESC'}, id", Sql(f"{field.number} IS NOT NULL")
        items = rows_in_order(catalog, all_of([chosen, test, numbered]), order, _NEAREST_ROWS, columns=[field.name])
        own = [each for each in by_split if each["is_kept"] == (side == "kept")]
        found[side] = {name: sum(each[name] for each in own) for name in ("rows", "seconds")} | {"items": items}
        splits[side] = {each["split"] for each in own}
    emptied = sorted(splits["dropped"] - splits["kept"]) if selection == Selection() else []
    return found | {"condition": tests, "emptied": emptied}


def _numeric(catalog: Catalog, name: str) -> tuple[Field, float, float]:
    field = catalog.fields.named(name)
    summary = catalog.summaries[field.name]
    if summary.low is None or summary.high is None:
        raise ConfigError(f"{name!r} is not a number in this release. Choose another field.")
    return field, summary.low, summary.high


def _as_written(stored: dict[str, Any]) -> dict[str, Any]:
    """Leave the defaults out of a condition as a release stores it."""
    tests = {key: _plain(value) for key, value in stored.items() if value is not None and value != "drop"}
    return tests or {"missing": "drop"}


def _tighten(where: dict[str, dict[str, Any]], name: str, bounds: dict[str, float]) -> dict[str, Any]:
    """Add bounds to a field's condition, under whichever name it has there, and return that condition."""
    if not bounds:
        return {}
    tests = where.setdefault(next((key for key in where if public_name(key) == public_name(name)), name), {})
    for bound, value in bounds.items():
        tests[bound] = _plain(_TIGHTER[bound](value, tests.get(bound, value)))
    return tests


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value

"""A release's data card: one HTML file that needs no network and runs no script."""

import base64
import json
from collections import Counter
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pyarrow as pa

from prep_assets.errors import PrepError
from prep_assets.format import Contents, Release, dataset_folder
from prep_assets.inputs.json import printable
from prep_assets.kinds import kind_named
from prep_assets.loading.stored import StoredSplit
from prep_assets.ranges import describe
from prep_assets.storage import Location
from prep_assets.store import Store
from prep_assets.tables import ROWS, numbers, values_of

_MARK = b'<meta name="generator" content="prep-assets">'
_SAMPLES = 6
_MOST_BARS = 20
_BINS = 16
_LONGEST_VALUE = 600


@dataclass
class Bar:
    label: str
    rows: int
    hours: float


def report_path(dataset: str, number: int) -> str:
    return f"{dataset_folder(dataset)}/reports/{number:06d}.html"


def publish_report(store: Store, release: Release) -> Location:
    """Store the release's card, and say where."""
    location = store.root / report_path(release.dataset, release.number)
    location.write(render_report(store, release))
    return location


def write_report(store: Store, release: Release, location: Location) -> Location:
    """Write the release's card to a file of the user's choice, which may replace only another card."""
    if location.stat() and _MARK not in next(location.chunks(1024), b""):
        raise PrepError(f"{location} exists, and is not a data card. Move it, or choose another name.")
    location.write(render_report(store, release))
    return location


def render_report(store: Store, release: Release) -> bytes:
    contents = store.contents(release)
    columns = ["dataset", "lang", "tags", "duration_s"]
    indexes = [store.table(split.index, columns) for split in contents.splits.values()]
    rows = pa.concat_tables(indexes or [ROWS.empty_table()])
    charts = {
        "By split": [Bar(name, split.rows, split.seconds / 3600) for name, split in contents.splits.items()],
        "By dataset": _bars(rows, "dataset"),
        "By language": _bars(rows, "lang"),
        "By tag": _bars(rows, "tags"),
    }
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"count": "{:,}".format, "hours": _hours, "shown": _shown, "parts": describe}
    page = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        release=release,
        contents=contents,
        unit=kind_named(contents.kind).unit,
        charts={title: bars for title, bars in charts.items() if bars},
        durations=_durations(rows),
        samples=_samples(store, contents),
    )
    return printable(page).encode()


def _bars(rows: pa.Table, column: str) -> list[Bar]:
    """The largest groups, then the rest together, then the rows that have no value."""
    counts, hours = Counter[str](), Counter[str]()
    unset = Bar("(none)", 0, 0.0)
    for batch in rows.to_batches():
        lengths = numbers(batch["duration_s"].fill_null(0.0)) / 3600
        values, owners = values_of(batch[column])
        encoded = values.dictionary_encode()
        names, which = encoded.dictionary.to_pylist(), numbers(encoded.indices)
        counts.update(dict(zip(names, np.bincount(which).tolist(), strict=True)))
        hours.update(dict(zip(names, np.bincount(which, lengths[owners]).tolist(), strict=True)))
        without = np.delete(lengths, owners)
        unset.rows, unset.hours = unset.rows + len(without), unset.hours + float(without.sum())
    bars = sorted((Bar(name, counts[name], hours[name]) for name in counts), key=lambda bar: (-bar.hours, -bar.rows))
    if len(rest := bars[_MOST_BARS:]) > 1:
        others = Bar(f"({len(rest):,} others)", sum(bar.rows for bar in rest), sum(bar.hours for bar in rest))
        bars[_MOST_BARS:] = [others]
    return [*bars, unset] if bars and unset.rows else bars


def _durations(rows: pa.Table) -> list[Bar]:
    seconds = numbers(rows["duration_s"].drop_null())
    if not seconds.any():
        return []
    if seconds.min() == seconds.max():
        return [Bar(f"{seconds[0]:g} s", len(seconds), float(seconds.sum()) / 3600)]
    least = seconds.max() / _BINS
    width = min(step for digit in (1, 2, 5, 10) if (step := digit * 10 ** np.floor(np.log10(least))) >= least)
    which = (seconds // width).astype(np.int64)
    counts, hours = np.bincount(which), np.bincount(which, seconds) / 3600
    bins = range(which.min(), len(counts))
    return [Bar(f"{n * width:g} to {(n + 1) * width:g} s", int(counts[n]), float(hours[n])) for n in bins]


def _samples(store: Store, contents: Contents) -> list[dict[str, Any]]:
    """A few rows from each split, evenly spaced."""
    kind, samples = kind_named(contents.kind), []
    for name in contents.splits:
        rows = StoredSplit(store, contents, name)
        count = min(len(rows), max(1, _SAMPLES // len(contents.splits)))
        for row in (len(rows) * n // count for n in range(count)):
            picture = base64.b64encode(kind.preview(contents.layout, rows, row) or b"").decode()
            uid = rows.column("uid")[row].as_py()
            samples.append({"split": name, "row": row, "uid": uid, "meta": rows.meta(row), "picture": picture})
    return samples


def _hours(hours: float) -> str:
    return f"{hours:,.2f}" if hours >= 0.1 or not hours else f"{hours:.4f}"


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"

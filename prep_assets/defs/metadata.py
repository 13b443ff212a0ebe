"""What the UI shows of a manifest, a part and a release. Users' text goes in tables, never in Markdown."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from typing import Any

import dagster as dg
import numpy as np

from prep_assets import tables
from prep_assets.build.plan import BundlePlan
from prep_assets.errors import PrepError
from prep_assets.format import Amount, Contents, PartRecord, Release
from prep_assets.inputs.json import dumps
from prep_assets.kinds import kind_named
from prep_assets.loading.stored import StoredSplit
from prep_assets.store import Store

Metadata = dict[str, Any]

_SAMPLES, _SAMPLE_CHARACTERS = 5, 240
_BINS, _BAR = 10, 30
_MOST_PLOTS = 40


def of_manifest(plan: BundlePlan) -> Metadata:
    facts: Metadata = {"parts": len(plan.parts), "source": str(plan.kind.root)}
    if plan.manifest:
        facts |= {"records": plan.manifest.records, "unmatched records": sum(plan.manifest.unmatched.values())}
    return facts


def of_part(plan: BundlePlan, stage: str, record: PartRecord) -> Metadata:
    files = record.shard.files if stage == "shard" and record.shard else [record.tables[stage]]
    tallies = {"uids": record.uids}
    if stage == "uids":
        facts: Metadata = {"uids in": record.uids.seen, "uids kept": record.uids.kept}
    else:
        tallies["segments"] = record.segments
        facts = _amount(plan.kind.unit, Amount(record.segments.kept, record.seconds))
    facts["bytes"] = sum(file.size for file in files)
    for what, tally in tallies.items():
        facts[f"dropped {what}"] = sum(tally.dropped.values())
        facts |= {f"dropped {what}: {reason}": count for reason, count in tally.dropped.items()}
    return facts | {"path": str(plan.store.root / files[-1].path)}


def of_release(store: Store, release: Release, contents: Contents) -> Metadata:
    unit, datasets = kind_named(contents.kind).unit, _by_dataset(contents)
    facts = {"release": release.number, **_amount(unit, _sum(datasets.values()))}
    facts["change"] = _change(store, release, unit, _sum(datasets.values()))
    facts[f"{unit} per dataset"] = _table(
        {"split": split, "dataset": name, **_amount(unit, amount)}
        for split, stored in contents.splits.items()
        for name, amount in stored.datasets.items()
    )
    for name, amount in list(datasets.items())[:_MOST_PLOTS]:
        facts[f"{unit}: {name}"] = _amount(unit, amount)[unit]
    facts["drops by reason"] = _table(
        {
            "bundle": name,
            "reason": reason,
            "uids": bundle.uids.dropped.get(reason, 0),
            "segments": bundle.segments.dropped.get(reason, 0),
        }
        for name, bundle in contents.bundles.items()
        for reason in sorted(bundle.uids.dropped | bundle.segments.dropped)
    )
    facts["curation"] = _table(
        {"step": step.name, "visited": step.visited, "kept": step.kept, "filtered": step.filtered}
        for step in contents.steps
    )
    if unit == "hours":
        facts["durations"] = _histogram(store, contents)
    return facts | _samples(store, contents)


def _amount(unit: str, amount: Amount) -> Metadata:
    return {unit: round(amount.seconds / 3600, 6) if unit == "hours" else amount.rows, "rows": amount.rows}


def _sum(amounts: Iterable[Amount]) -> Amount:
    listed = list(amounts)
    return Amount(sum(each.rows for each in listed), sum(each.seconds for each in listed))


def _by_dataset(contents: Contents) -> dict[str, Amount]:
    totals: dict[str, Amount] = {}
    for split in contents.splits.values():
        for name, amount in split.datasets.items():
            totals[name] = _sum([totals.get(name, Amount()), amount])
    return totals


def _change(store: Store, release: Release, unit: str, now: Amount) -> str:
    if release.number == 1:
        return "the first release"
    try:
        before = _sum(_by_dataset(store.contents(store.release(release.dataset, release.number - 1))).values())
    except PrepError:
        return f"release {release.number - 1} is no longer there to compare with"
    rows, hours = now.rows - before.rows, (now.seconds - before.seconds) / 3600
    told = (
        f"{hours:+,.{2 if abs(hours) >= 0.1 else 4}f} hours, {rows:+,} rows" if unit == "hours" else f"{rows:+,} {unit}"
    )
    return f"{told} since release {release.number - 1}"


def _histogram(store: Store, contents: Contents) -> Any:
    columns = (store.table(split.index, ["duration_s"])["duration_s"] for split in contents.splits.values())
    seconds = np.concatenate([tables.numbers(column.drop_null()) for column in columns])
    counts, edges = np.histogram(seconds, _BINS, (0, seconds.max(initial=0) or 1))
    return _table(
        {"seconds": f"{low:,.1f} to {high:,.1f}", "rows": int(count), "share": "█" * int(bar)}
        for low, high, count, bar in zip(
            edges, edges[1:], counts, np.ceil(counts * _BAR / counts.max(initial=1)), strict=False
        )
    )


def _samples(store: Store, contents: Contents) -> Metadata:
    """Rows from across the largest split, and a picture of the first if the kind draws one."""
    rows = StoredSplit(store, contents, max(contents.splits, key=lambda name: contents.splits[name].rows))
    picks = np.linspace(0, len(rows) - 1, min(_SAMPLES, len(rows)), dtype=int).tolist()
    metas = {row: dumps(rows.meta(row)).decode() for row in picks}
    facts = {
        "sample rows": _table(
            {
                "uid": rows.column("uid")[row].as_py(),
                "meta": meta[:_SAMPLE_CHARACTERS] + "…" * bool(meta[_SAMPLE_CHARACTERS:]),
            }
            for row, meta in metas.items()
        )
    }
    if picture := kind_named(contents.kind).preview(contents.layout, rows, 0):
        facts["preview"] = dg.MetadataValue.md(f"![The first row](data:image/png;base64,{b64encode(picture).decode()})")
    return facts


def _table(rows: Iterable[Metadata]) -> Any:
    records: Sequence[Metadata] = list(rows)
    if not records:
        return "none"
    types = {int: "int", float: "float"}
    columns = [dg.TableColumn(name, types.get(type(value), "string")) for name, value in records[0].items()]
    return dg.MetadataValue.table([dg.TableRecord(record) for record in records], dg.TableSchema(columns))

"""What the UI shows of a manifest, a part and a release. Users' text goes in tables and text, never in Markdown.

The UI lists entries in the order given, but plots the numeric ones in the order of their names. To keep the plots of
hours and rows first, every other number of a part has a name that sorts after `rows`.
"""

import json
import re
import shlex
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import dagster as dg
import numpy as np
import pyarrow as pa

from prep_assets.annotate.builtin import Measure
from prep_assets.annotate.results import Ledger, folder_of
from prep_assets.engine.plan import BundlePlan, PartPlan
from prep_assets.errors import CorruptError, MissingError, PrepError, printable
from prep_assets.kinds import kind_named
from prep_assets.kinds.building import annotate_of, steps_of
from prep_assets.kinds.reading import Picture
from prep_assets.maintenance.lookup import index_drop_count, index_drops, open_rows
from prep_assets.store import Store, tables
from prep_assets.store.format import ENCODED, MEASURED, Amount, Contents, File, PartRecord, Release
from prep_assets.store.index import read_pieces
from prep_assets.store.paths import owner

Metadata = dict[str, Any]

_SAMPLES, _MAX_DROPS, _MAX_CHARACTERS = 5, 100, 240
_BINS, _BAR = 10, 16
_MAX_PLOTS = 40
_MAX_WARNINGS, _MAX_WARNING = 20, 600
_WORD = 44
"""The most characters that an asset's overview has room for, in a window 1,440 pixels wide."""
_LONG_WORD = re.compile(rf"\S{{{_WORD + 1},}}")
_PIECE = re.compile(rf".{{1,{_WORD}}}$|.{{1,{_WORD - 1}}}[/,]|.{{1,{_WORD}}}(?=\.)|.{{{_WORD}}}")
_COLUMN_TYPES = {bool: "bool", int: "int", float: "float"}

_row_schemas: dict[type, dg.TableSchema] = {}
"""The columns of shards, by kind. All shards of a kind have the same."""


def of_manifest(plan: BundlePlan, folder: str) -> Metadata:
    metadata: Metadata = {"parts": len(plan.parts), "source": fitted(str(plan.kind.root), folder)}
    if plan.manifest:
        metadata |= {"records": plan.manifest.records, "unmatched records": sum(plan.manifest.unmatched.values())}
        metadata["invalid lines"] = plan.manifest.lines.invalid
    return metadata


def of_step(plan: BundlePlan, part: PartPlan, stage: str, record: PartRecord) -> Metadata:
    """Describe a stage before `uids`. Unless the bundle has `annotate`, `encoded` stands for all of its steps."""
    steps, ledger = steps_of(plan.kind), plan.store.load_or_none(part.ledger_paths[0], Ledger)
    name = {ENCODED: steps[0].name if steps else "", MEASURED: Measure.name}.get(stage, stage)
    folders = {folder_of(step) for step in steps if step.name == name or not annotate_of(plan.kind)}
    entries = ledger.entries.values() if ledger else ()
    results = [[file for file in entry.files if owner(file.path) in folders] for entry in entries]
    verb = stage if stage in (ENCODED, MEASURED) else "annotated"
    return {
        "hours": round(record.seconds / 3600, 6),
        f"hours {verb}": round(part.ran.seconds[name] / 3600, 6),
        "files": sum(map(bool, results)),
        f"files {verb}": part.ran.files[name],
        "size in bytes": sum(file.size for file in {file for own in results for file in own}),
    }


def of_part(plan: BundlePlan, stage: str, record: PartRecord, folder: str) -> Metadata:
    """Describe one stage of a part whose record has run at least through `segments`."""
    files = record.shard.files if stage == "shard" and record.shard else [record.tables[stage]]
    metadata = _amount(plan.kind.unit, Amount(record.segments.kept, record.seconds))
    metadata |= {"uids in": record.uids.seen, "uids kept": record.uids.kept}
    tallies = {"uids": record.uids} if stage == "uids" else {"uids": record.uids, "segments": record.segments}
    for what, tally in tallies.items():
        metadata[f"{what} dropped"] = sum(tally.dropped.values())
        metadata |= {f"{what} dropped: {reason}": count for reason, count in tally.dropped.items()}
    if record.uids.dropped:
        metadata["drops"] = _first_dropped_uids(plan.store, record.tables["drops"], folder)
    if metadata["uids dropped"] > _MAX_DROPS or metadata.get("segments dropped"):
        names = [record.bundle, record.part]
        if any(name.startswith("-") for name in names):
            names.insert(0, "--")
        metadata["list all drops"] = _drops_command(*names)
    metadata["size in bytes"] = sum(file.size for file in files)
    place = plan.store.root / files[-1].path
    metadata |= {"folder": fitted(str(place.parent), folder), "file": fitted(place.name, "")}
    if files[-1].member:
        metadata["member"] = files[-1].member
    metadata["dagster/partition_row_count"] = record.uids.kept if stage == "uids" else record.segments.kept
    with suppress(MissingError, CorruptError):  # A damaged shard is for the index and `verify` to report.
        metadata["dagster/column_schema"] = _stage_schema(plan, stage, files[0])
    return metadata


def of_size(contents: Contents) -> Metadata:
    """Give the hours or lines of each dataset in each split, and in all."""
    unit = kind_named(contents.kind).unit
    each = table(
        {"split": split, "dataset": name, **_amount(unit, amount)}
        for split, stored in contents.splits.items()
        for name, amount in stored.datasets.items()
    )
    return {f"{unit} per dataset": each, **_amount(unit, _sum(_by_dataset(contents).values()))}


def of_release(store: Store, release: Release, contents: Contents, folder: str) -> Metadata:
    unit, datasets = kind_named(contents.kind).unit, _by_dataset(contents)
    metadata = of_size(contents) | {"release": release.number, "made by": release.cause}
    metadata["change"] = _change(store, release, unit, _sum(datasets.values()))
    if release.warnings:
        shown = [fitted(_shortened(printable(each), _MAX_WARNING), folder) for each in release.warnings[:_MAX_WARNINGS]]
        if len(release.warnings) > _MAX_WARNINGS:
            shown.append(f"and {len(release.warnings) - _MAX_WARNINGS:,} more, on the data card")
        metadata["warnings"] = table({"warning": warning} for warning in shown)
    for name, amount in list(datasets.items())[:_MAX_PLOTS]:
        metadata[f"{unit}: {name}"] = _amount(unit, amount)[unit]
    metadata["drops by reason"] = table(
        {
            "bundle": name,
            "reason": reason,
            "uids": bundle.uids.dropped.get(reason, 0),
            "segments": bundle.segments.dropped.get(reason, 0),
        }
        for name, bundle in contents.bundles.items()
        for reason in sorted(bundle.uids.dropped | bundle.segments.dropped)
    )
    metadata["curation"] = table(
        {"step": step.name, "visited": step.visited, "kept": step.kept, "filtered": step.filtered}
        for step in contents.steps
    )
    if scores := contents.score_counts():
        metadata["scores"] = table(scores)
    if unit == "hours" and contents.splits:
        metadata["durations"] = _histogram(store, contents)
    metadata |= _samples(store, contents)
    if first := next(index_drops(store, contents), None):
        metadata["drops"] = _drops_table(first, folder)
    if index_drop_count(contents) > _MAX_DROPS:
        metadata["list all drops"] = _drops_command("--dataset", release.dataset, "--release", str(release.number))
    metadata["dagster/row_count"] = metadata["rows"]
    first_pieces = (piece.file for split in contents.splits.values() for piece in split.pieces[:1])
    # Under Dagster's own name for them, the columns would fill the first screen.
    metadata["columns"] = _schema_of(store, first_pieces)
    return metadata


def fitted(text: str, folder: str) -> str:
    """Make text fit the UI, which never breaks a word: make paths relative to `folder`, and break any long word."""
    if folder.rstrip("/"):
        text = re.sub(rf"(?<![^\s'\"(]){re.escape(folder)}/", "", text)
    return _LONG_WORD.sub(lambda word: "\n".join(_PIECE.findall(word[0])), text)


def table(rows: Iterable[Metadata]) -> Any:
    """Make a table of rows that have the same keys, or the text "none" of no rows. A cell may be None."""
    records = list(rows)
    if not records:
        return "none"
    columns = []
    for name in records[0]:
        example = next((record[name] for record in records if record[name] is not None), None)
        columns.append(dg.TableColumn(name, _COLUMN_TYPES.get(type(example), "string")))
    return dg.MetadataValue.table([dg.TableRecord(record) for record in records], dg.TableSchema(columns))


@lru_cache(maxsize=1)  # A part's stages are reported one after the other, and share this file.
def _first_dropped_uids(store: Store, file: File, folder: str) -> Any:
    """Make a table of the first uids that a part dropped whole, or say why its drops cannot be read."""
    try:
        drops = store.table(file)
    except (MissingError, CorruptError) as error:
        return fitted(printable(str(error)), folder)
    return _drops_table(drops.filter(drops["segment"].is_null()).select(["uid", "reason", "detail"]), folder)


def _drops_table(drops: pa.Table, folder: str) -> Any:
    first = drops[:_MAX_DROPS].to_pylist()
    return table(drop | {"detail": fitted(_shortened(drop["detail"] or ""), folder)} for drop in first)


def _drops_command(*arguments: str) -> str:
    return printable(shlex.join(["prep-assets", "drops", *arguments]))


def _stage_schema(plan: BundlePlan, stage: str, file: File) -> dg.TableSchema:
    """Describe the columns of a stage's table. Of a kind's shards, only the first that is asked about is read."""
    if stage != "shard":
        return _table_schema(tables.UIDS if stage == "uids" else tables.SEGMENTS)
    if type(plan.kind) not in _row_schemas:
        _row_schemas[type(plan.kind)] = _schema_of(plan.store, [file])
    return _row_schemas[type(plan.kind)]


def _schema_of(store: Store, files: Iterable[File]) -> dg.TableSchema:
    schemas = (tables.open_parquet(store.get(file)).schema_arrow for file in files)
    return _table_schema({field.name: field for schema in schemas for field in schema}.values())


def _table_schema(fields: Iterable[pa.Field]) -> dg.TableSchema:
    return dg.TableSchema([dg.TableColumn(field.name, str(field.type)) for field in fields])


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
    change = f"{rows:+,} {unit}"
    if unit == "hours":
        decimals = 2 if abs(hours) >= 0.1 else 4
        change = f"{hours:+,.{decimals}f} hours, {rows:+,} rows"
    return f"{change} since release {release.number - 1}"


def _histogram(store: Store, contents: Contents) -> Any:
    pieces = contents.pieces
    batches = [
        np.unique(tables.to_numpy(rows["duration_s"].drop_null()), return_counts=True)
        for rows in read_pieces(store, pieces, ["duration_s"])
    ]
    edges = np.linspace(0, max((seconds.max(initial=0) for seconds, _ in batches), default=0) or 1, _BINS + 1)
    counts = sum((np.histogram(seconds, edges, weights=rows)[0] for seconds, rows in batches), np.zeros(_BINS))
    bars = np.ceil(counts * _BAR / counts.max(initial=1))
    return table(
        {"seconds": f"{low:,.1f} to {high:,.1f}", "rows": int(count), "share": "█" * int(bar)}
        for low, high, count, bar in zip(edges, edges[1:], counts, bars, strict=False)
    )


def _samples(store: Store, contents: Contents) -> Metadata:
    """Show rows from across the largest split, with their text, or a picture of the first, if the kind gives one."""
    if not any(split.rows for split in contents.splits.values()):
        return {}
    kind = kind_named(contents.kind)
    name, split = max(contents.splits.items(), key=lambda each: each[1].rows)
    chosen = np.linspace(0, split.rows - 1, min(_SAMPLES, split.rows), dtype=int).tolist()
    preview, samples = None, []
    for row, piece, place in open_rows(store, contents, name, chosen):
        if row == 0 or isinstance(preview, str):
            preview = kind.preview(contents.layout, piece, place)
        sample = {"uid": piece.cell("uid", place)}
        if isinstance(preview, str):
            sample["text"] = _shortened(preview)
        samples.append(sample | {"meta": fitted(_shortened(_spaced_json(piece.meta(place))), "")})
    metadata = {"sample rows": table(samples)}
    if isinstance(preview, Picture):
        png = b64encode(preview.png).decode()
        metadata["preview"] = dg.MetadataValue.md(f"![The first row](data:image/png;base64,{png})")
        metadata["preview shows"] = (
            f"From the top: {', '.join(preview.panels)}. Across: {' to '.join(preview.x_axis)}. "
            f"Up: {' to '.join(preview.y_axis)}. {preview.caption}"
        )
    return metadata


def _spaced_json(value: object) -> str:
    """Write JSON with spaces, at which a page can break it."""
    return printable(json.dumps(value, ensure_ascii=False, default=str))


def _shortened(text: str, limit: int = _MAX_CHARACTERS) -> str:
    return text if len(text) <= limit else text[:limit] + "…"

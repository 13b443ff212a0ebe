"""The index stage: gathers a dataset's rows, arranges and curates them, and drafts a release's contents."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from prep_assets import tables
from prep_assets.errors import BlockedError, ConfigError, suggest
from prep_assets.format import BundleSummary, Check, Contents, PartRecord, Shard, Split, Step, dataset_folder
from prep_assets.kinds.base import Arrangement, Kind, dropping
from prep_assets.release import accounts
from prep_assets.release.curate import Curation
from prep_assets.release.fields import META_PREFIX, load_rows
from prep_assets.release.identity import item_keys, row_keys
from prep_assets.release.selection import Selection
from prep_assets.store import Store

_NOT_IN_INDEX = ("item", "content", "original_id", "parent_id")
INDEX_DROPS = pa.schema([("bundle", pa.string()), ("part", pa.string()), ("split", pa.string()), *tables.DROPS])


@dataclass
class Draft:
    """A release's contents, before anything of it is stored."""

    kind: Kind[Any]
    shards: list[Shard] = field(default_factory=list)
    splits: dict[str, pa.Table] = field(default_factory=dict)
    drops: list[tuple[str | None, pa.Table]] = field(default_factory=list)
    leaks: list[tuple[str | None, pa.Table]] = field(default_factory=list)
    bundles: dict[str, BundleSummary] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def store(self, store: Store, dataset: str) -> Contents:
        folder, splits = f"{dataset_folder(dataset)}/index", {}
        for name, rows in self.splits.items():
            columns = [
                each for each in rows.column_names if not (each in _NOT_IN_INDEX or each.startswith(META_PREFIX))
            ]
            index = store.put(folder, ".index.parquet", tables.to_parquet(rows.select(columns)))
            amounts = accounts.amounts(rows)
            splits[name] = Split(index, len(rows), round(sum(each.seconds for each in amounts.values()), 6), amounts)
        drops = store.put(folder, ".drops.parquet", tables.to_parquet(self._table(self.drops)))
        leaks = store.put(folder, ".leaks.parquet", tables.to_parquet(self._table(self.leaks))) if self.leaks else None
        kind, layout = self.kind.options.kind, {**self.kind.layout(), "loader": self.kind.loader()}
        return Contents(kind, layout, self.shards, splits, drops, self.bundles, self.steps, self.checks, leaks)

    def _table(self, marked: list[tuple[str | None, pa.Table]]) -> pa.Table:
        places = {
            name: pa.array([getattr(each, name) for each in self.shards], pa.string()) for name in ("bundle", "part")
        }
        pieces = [INDEX_DROPS.empty_table()]
        for split, rows in marked:
            columns = {name: values.take(rows["shard"]) for name, values in places.items()}
            columns |= {name: rows[name] for name in tables.DROPS.names}
            columns["split"] = pa.repeat(pa.scalar(split, pa.string()), len(rows))
            pieces.append(tables.conform(columns, INDEX_DROPS))
        return pa.concat_tables(pieces)


def draft_index(selection: Selection, kind: Kind[Any]) -> Draft:
    """Draft from the parts that are built, whose records must be loaded."""
    config, draft = selection.config, Draft(kind)
    fields = list(dict.fromkeys([*config.family, *(name for name, _ in config.conditions)]))
    records = {name: [p.record for p in plans if p.record] for name, plans in selection.parts.items()}
    arranged: dict[str, Arrangement] = {}
    spans: dict[str, range] = {}
    for name, built in records.items():
        shards, plan = [record.shard for record in built if record.shard], selection.plans[name]
        spans[name] = range(len(draft.shards), len(draft.shards) + len(shards))
        draft.shards += shards
        if shards:
            rows = load_rows(selection.project.store, shards, spans[name].start, fields)
            arranged[name] = plan.kind.arrange(rows, plan.survey)
    kind.combine(arranged)
    for name, arrangement in arranged.items():
        draft.drops += [(None, dropped) for dropped in arrangement.drops if len(dropped)]
        draft.warnings += [f"{name}: {warning}" for warning in arrangement.warnings]
    _check_shapes(draft.shards)
    _compose(selection, draft, arranged, spans)
    draft.steps = accounts.arranging_steps(draft.splits.values(), (rows for _, rows in draft.drops))

    excluded = {name: selection.plans[name].excluded for name in records}
    seed = selection.project.config.seed
    curation = Curation(
        config, seed, draft.shards, draft.splits, excluded, kind.splits_overlap, draft.drops, draft.steps
    )
    try:
        draft.checks.append(curation.run())
    except ConfigError as error:
        raise selection.project.source.error(("datasets", selection.name), str(error)) from error
    draft.splits, draft.leaks = curation.splits, curation.leaks

    for name, built in records.items():
        failed = [plan.part.key for plan in selection.parts[name] if not plan.record]
        failed += [key for bundle, key in selection.absent if bundle == name]
        extras = arranged[name].extras if name in arranged else {}
        draft.bundles[name] = _summary(draft, built, failed, spans[name], extras)
        if name in arranged and kind.check_names:
            own = {split: rows.filter(_in_shards(rows, spans[name])) for split, rows in draft.splits.items()}
            draft.checks += selection.plans[name].kind.checks(own, selection.plans[name].survey)
    return draft


def _compose(selection: Selection, draft: Draft, arranged: dict[str, Arrangement], spans: dict[str, range]) -> None:
    """Fill the dataset's splits from the kind's own, in the order of the entries."""
    pieces: dict[str, list[pa.Table]] = {name: [] for name in selection.config.splits or ()}
    taken: dict[tuple[str, str], dict[str, set[int]]] = {}
    for choice in selection.choices:
        if choice.bundle not in arranged:
            continue
        own_splits = arranged[choice.bundle].splits
        wanted = {n for n in spans[choice.bundle] if choice.parts.covers(draft.shards[n].part)}
        if choice.split is None:
            pairs = [(name, name) for name in own_splits]
        else:
            own = choice.own_split or (choice.split if choice.split in own_splits else draft.kind.training_split)
            if own not in own_splits:
                cause = f"the bundle {choice.bundle!r} has no split {own!r}. {suggest(own, own_splits)}"
                raise selection.project.source.error(("datasets", selection.name, "splits", choice.split), cause)
            pairs = [(choice.split, own)]
        for split, own in pairs:
            already = taken.setdefault((choice.bundle, own), {}).setdefault(split, set())
            pieces.setdefault(split, []).append(own_splits[own].filter(_in_shards(own_splits[own], wanted - already)))
            already |= wanted
    for bundle, arrangement in arranged.items():
        for own, rows in arrangement.splits.items():
            left = rows.filter(~_in_shards(rows, set().union(*taken.get((bundle, own), {}).values())))
            if len(left):
                draft.drops.append((None, dropping(left, "not_selected", f"no split takes the bundle's {own!r} rows")))
    nothing = next((piece[:0] for found in pieces.values() for piece in found), tables.ROWS.empty_table())
    draft.splits = {
        name: pa.concat_tables(found or [nothing], promote_options="default") for name, found in pieces.items()
    }


def _in_shards(rows: pa.Table, shards: range | set[int]) -> Any:
    return np.isin(tables.numbers(rows["shard"]), list(shards))


def _check_shapes(shards: list[Shard]) -> None:
    """Some of a layout shows only in the data, such as how many codebooks a tts corpus has."""
    first: dict[str, Shard] = {}
    for shard in shards:
        for name, array in shard.arrays.items():
            other = first.setdefault(name, shard)
            ours, theirs = ((each.dtype, each.shape[1:]) for each in (array, other.arrays[name]))
            if ours != theirs:
                raise BlockedError(
                    f"The {name} arrays are {theirs} in {other.bundle} part {other.part} and {ours} in {shard.bundle} "
                    f"part {shard.part}. One dataset has one layout: give each a dataset of its own."
                )


def _summary(
    draft: Draft, built: list[PartRecord], failed: list[str], shards: range, extras: dict[str, Any]
) -> BundleSummary:
    kept, drops = [rows for rows in draft.splits.values() if shards], [rows for _, rows in draft.drops]
    uids = accounts.after_index(accounts.total(record.uids for record in built), kept, drops, item_keys, shards)
    segments = accounts.after_index(accounts.total(record.segments for record in built), kept, drops, row_keys, shards)
    parts = {record.part: record.tables for record in built}
    return BundleSummary(parts, failed, uids, segments, accounts.notes_of(built), extras)

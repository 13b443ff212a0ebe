"""Divides a dataset's parts into groups that are indexed one at a time, and routes their rows to the splits.

Each entry of a split is a route: its `parts` and its `where` choose rows, and its `task` renames them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets.config.conditions import Condition, ValuesSeen
from prep_assets.config.fields import (
    QUALITY,
    SPEAKER,
    TIMES,
    as_texts,
    column_for,
    first_texts,
    is_visible,
    load_rows,
    refuse_shadowing,
    with_scores,
)
from prep_assets.engine.selection import Choice, Selection
from prep_assets.errors import suggest
from prep_assets.inputs.json import loads
from prep_assets.kinds.arranging import spans_parts
from prep_assets.kinds.base import Arrangement, Kind, dropping
from prep_assets.kinds.tokens.metadata import LYRICS_ENDINGS
from prep_assets.records.splits import held_out_split
from prep_assets.release.accounts import row_keys
from prep_assets.store.format import File, PartRecord, Shard
from prep_assets.store.hashing import hash64
from prep_assets.store.index import SCORES, read_files
from prep_assets.store.tables import to_numpy

GROUP_PARTS = 32
"""On average. A group ends at a part whose name hashes to 0, so that a new part changes no group but its own."""
GROUP_ROWS = 1 << 17
_ALIKE = {"dev": "val", "val": "dev"}
_SHOWN_CHARACTERS = 60


class Route(NamedTuple):
    """Takes the rows that some shards have in one of the kind's own splits to a split of the dataset."""

    rank: int
    """A split holds the rows of its routes in this order."""
    split: str
    own_split: str
    shards: list[int]
    task: str | None
    conditions: list[tuple[str, Condition]]

    @property
    def target(self) -> tuple[str, str, str | None]:
        """Routes with the same target take each row at most once."""
        return self.split, self.own_split, self.task


class RoutedRows(NamedTuple):
    rows: pa.Table
    """Route after route. A row that two routes take stands twice."""
    routes: NDArray[np.int16]
    """For each row, its place in the group's routes."""
    unplaced: list[pa.Table]
    """The rows that reach no split, marked as drops."""
    refused: list[pa.Table]
    """The rows that entries' conditions keep out of every split, marked as drops, with the `split` that refused."""
    seen: list[ValuesSeen]
    """What each of the dataset's `entry_conditions` met."""

    @property
    def nbytes(self) -> int:
        return sum(table.get_total_buffer_size() for table in (self.rows, *self.unplaced, *self.refused))


class GroupScores(NamedTuple):
    files: list[File]
    """For each table, the `scores` of each `uid`, or of a `segment` of it."""
    origins: dict[str, str]
    """The table of each column."""


@dataclass
class PartGroup:
    """Consecutive parts of one bundle. Within it, shards count from 0."""

    bundle: str
    first_shard: int
    shards: list[Shard]
    arrangement: Arrangement | None = None
    """Held only for a kind that arranges its rows, whose whole bundle is one group."""
    routes: list[Route] = field(default_factory=list)
    scores: GroupScores | None = None

    def routed_rows(self, selection: Selection) -> RoutedRows:
        arrangement = self.arrangement or _arrange(selection, self)
        splits = _scored(selection, self, arrangement.splits) if selection.has_scores else arrangement.splits
        if has_speakers(selection):
            splits = {name: _with_speakers(rows) for name, rows in splits.items()}
        seen = {each: ValuesSeen() for each in selection.config.entry_conditions}
        choosers = defaultdict[tuple[str, str, str | None], _Chooser](_Chooser)
        taken, task = [], _own_task(selection, self.bundle)
        for route in self.routes:
            rows = _of_shards(splits.get(route.own_split, next(iter(splits.values()))[:0]), route.shards)
            rows = choosers[route.target].choose(rows, [(*each, seen[each]) for each in route.conditions])
            taken.append(_with_task(rows, self.bundle, task, route.task))
        refused = [
            _with_task(rows, self.bundle, task, served).append_column("split", pa.repeat(split, len(rows)))
            for (split, _, served), chooser in choosers.items()
            for rows in chooser.refused([each for (*_, its), each in choosers.items() if its == served])
        ]
        unplaced = [rows for rows in arrangement.drops if len(rows)]
        for own, rows in arrangement.splits.items():
            routed = {shard for route in self.routes if route.own_split == own for shard in route.shards}
            left = _of_shards(rows, sorted(set(range(len(self.shards))) - routed))
            if len(left):
                unplaced.append(dropping(left, "not_selected", f"no split takes the bundle's {own!r} rows"))
        routes = np.repeat(np.arange(len(taken), dtype=np.int16), [len(rows) for rows in taken])
        rows = pa.concat_tables(taken, promote_options="default") if taken else pa.table({})
        return RoutedRows(rows, routes, unplaced, refused, list(seen.values()))


def make_groups(selection: Selection, records: Mapping[str, Sequence[PartRecord]]) -> list[PartGroup]:
    """Group each bundle's built parts, in order, and arrange the rows of a kind that does so."""
    groups: list[PartGroup] = []
    first_shard = 0
    for bundle, built in records.items():
        is_whole = spans_parts(selection.plans[bundle].kind)
        for members in _divide(built, is_whole):
            group = PartGroup(bundle, first_shard, [record.shard for record in members if record.shard])
            if is_whole:
                group.arrangement = _arrange(selection, group)
            groups.append(group)
            first_shard += len(members)
    arranged = {group.bundle: group.arrangement for group in groups if group.arrangement}
    if arranged:
        selection.plans[groups[0].bundle].kind.combine(arranged)
    return groups


def add_routes(selection: Selection, groups: Sequence[PartGroup]) -> list[str]:
    """Give each group its routes, from the dataset's entries in order. Returns the names of the splits."""
    _check_tasks(selection)
    splits, rank = dict.fromkeys(selection.config.splits or ()), 0
    for choice in selection.choices:
        members = [group for group in groups if group.bundle == choice.bundle]
        if not members:
            continue
        kind = selection.plans[choice.bundle].kind
        own_splits = _own_splits(kind, members)
        is_by_hand = kind.has_named_splits and "split" in selection.config.where
        pairs = [(kind.training_split if is_by_hand else name, name) for name in own_splits]
        if choice.split is not None:
            pairs = [(choice.split, own) for own in _sources(choice, kind, own_splits)]
            if choice.own_split and choice.own_split not in own_splits:
                cause = f"the bundle {choice.bundle!r} has no split {choice.own_split!r}."
                where = ("datasets", selection.name, "splits", choice.split)
                raise selection.project.origin.error(where, f"{cause} {suggest(choice.own_split, own_splits)}")
        for split, own in pairs:
            splits[split], rank = None, rank + 1
            entry = Route(rank, split, own, [], _task_of(selection, choice), choice.conditions)
            for group in members:
                earlier = (route for route in group.routes if route.target == entry.target and not route.conditions)
                taken = {shard for route in earlier for shard in route.shards}
                wanted = {number for number, shard in enumerate(group.shards) if choice.parts.covers(shard.part)}
                if wanted - taken:
                    group.routes.append(entry._replace(shards=sorted(wanted - taken)))
    return list(splits)


def _own_splits(kind: Kind[Any], groups: Sequence[PartGroup]) -> list[str]:
    """List the splits that a bundle's kind has put its rows in, the training split first."""
    if groups[0].arrangement:
        return list(groups[0].arrangement.splits)
    named = {name for group in groups for shard in group.shards if shard.arrays for name in shard.splits or [""]}
    return [name or kind.training_split for name in sorted(named or [""])]


def _sources(choice: Choice, kind: Kind[Any], own_splits: list[str]) -> list[str]:
    """Name the kind's own splits that an entry of a dataset's split takes its rows from."""
    assert choice.split
    if choice.own_split or (choice.split in own_splits and not kind.has_named_splits):
        return [choice.own_split or choice.split]
    if not kind.has_named_splits:
        return [kind.training_split]
    if any(name == "split" for name, _ in choice.conditions):
        return own_splits
    meant = held_out_split(choice.split)
    if meant is None:
        return [kind.training_split]
    if not choice.parts.is_all:
        return own_splits
    alike = [name for name in (meant, _ALIKE.get(meant, meant)) if name in own_splits]
    return alike[:1] or ([kind.training_split] if kind.training_split in own_splits else own_splits)


def _divide(records: Sequence[PartRecord], is_whole: bool) -> Iterator[list[PartRecord]]:
    members, rows = list[PartRecord](), 0
    for record in records:
        members.append(record)
        rows += record.segments.kept
        if not is_whole and (rows >= GROUP_ROWS or hash64(record.part) % GROUP_PARTS == 0):
            yield members
            members, rows = [], 0
    if members:
        yield members


def _arrange(selection: Selection, group: PartGroup) -> Arrangement:
    plan, config = selection.plans[group.bundle], selection.config
    may_name_speakers = names_speakers(plan.kind) or SPEAKER in getattr(plan.kind.options, "keep_fields", ())
    fields = config.fields
    if may_name_speakers and SPEAKER not in fields and has_speakers(selection):
        fields.append(SPEAKER)
    rows = load_rows(plan.store, group.shards, fields, TIMES if selection.compares_rows else ())
    return plan.kind.arrange(rows, plan.survey)


def has_speakers(selection: Selection) -> bool:
    """Say whether a dataset's index has the column `speaker`. If one bundle's kind has it, every piece does."""
    return any(names_speakers(selection.plans[name].kind) for name in selection.parts)


def names_speakers(kind: Kind[Any]) -> bool:
    """Say whether `speaker` is a standard field of a kind."""
    return SPEAKER in getattr(kind, "extra_columns", ())


def _with_speakers(rows: pa.Table) -> pa.Table:
    """Put last the column `speaker`, with what the scores, the shards' own column or their metadata have."""
    speakers = first_texts(column_for(rows, SPEAKER))
    return rows.select([name for name in rows.column_names if name != SPEAKER]).append_column(SPEAKER, speakers)


def _scored(selection: Selection, group: PartGroup, splits: dict[str, pa.Table]) -> dict[str, pa.Table]:
    """Add each row's scores, and those that curation looks at as fields. A bundle without tables gets nulls."""
    store, known = selection.project.store, []
    if group.scores:
        known, own = [store.table(file, ["uid", "segment", "scores"]) for file in group.scores.files], set[str]()
        for batch in read_files(store, (shard.rows for shard in group.shards), ["meta"]):
            for meta in pc.unique(batch["meta"]).drop_null().to_pylist():
                own.update(loads(meta))
        columns = {name for rows in splits.values() for name in rows.column_names if is_visible(name)}
        if QUALITY in columns and all(rows[QUALITY].null_count == len(rows) for rows in splits.values()):
            columns.discard(QUALITY)
        refuse_shadowing(group.scores.origins, own | columns)

    speaker = [SPEAKER] if has_speakers(selection) else []

    def scored(rows: pa.Table) -> pa.Table:
        rows = rows.append_column(SCORES, scores_of(rows, known))
        return with_scores(rows, list(dict.fromkeys([*selection.config.fields, *speaker])))

    return {name: scored(rows) for name, rows in splits.items()}


def scores_of(rows: pa.Table, known: list[pa.Table]) -> pa.ChunkedArray:
    """Return each row's scores in all tables as one JSON object, or null if it has none."""
    members = pa.chunked_array([pa.repeat("", len(rows))])
    for table in known:
        wholes = table.filter(table["segment"].is_null())
        found = wholes["scores"].take(pc.index_in(rows["uid"], wholes["uid"]))
        if len(wholes) < len(table):
            ours, theirs = (_segment_names(each) for each in (rows, table))
            found = pc.coalesce(table["scores"].take(pc.index_in(ours, theirs)), found)
        inner = pc.utf8_slice_codeunits(found.fill_null("{}"), 1, -1)
        members = pc.utf8_trim(pc.binary_join_element_wise(members, inner, ","), ",")
    return pc.if_else(pc.equal(members, ""), None, pc.binary_join_element_wise("{", members, "}", ""))


def _segment_names(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["uid"], rows["segment"].cast(pa.string()), " ")


def _of_shards(rows: pa.Table, shards: list[int]) -> pa.Table:
    chosen = np.isin(to_numpy(rows["shard"]), shards)
    return rows if chosen.all() else rows.filter(chosen)


def _own_task(selection: Selection, bundle: str) -> str | None:
    """Return the task that a bundle's shards hold, or None if its kind has no tasks."""
    return getattr(selection.plans[bundle].kind.options, "task", None)


def _task_of(selection: Selection, choice: Choice) -> str | None:
    """Return the task of an entry's rows. It is None, and the index has no such column, unless an entry names one."""
    return (choice.task or _own_task(selection, choice.bundle)) if selection.config.names_tasks else None


def _check_tasks(selection: Selection) -> None:
    """Refuse a task for a kind that has none, and entries that would give one `dataset` name to two tasks."""
    tasks: dict[tuple[str | None, str], str | None] = {}
    for choice in selection.choices if selection.config.names_tasks else ():
        own, task = _own_task(selection, choice.bundle), _task_of(selection, choice)
        place = ("datasets", selection.name, "splits", choice.split or "")
        if own is None:
            kind = selection.plans[choice.bundle].kind.options.kind
            cause = f"the rows of {choice.bundle!r}, of the kind {kind}, have no task. Remove `task` from the entries."
            raise selection.project.origin.error(place, cause)
        endings = [f"_{task}"] if task != own else ["", *LYRICS_ENDINGS] if own in ("default", "music") else [""]
        for name in (choice.bundle + ending for ending in endings):
            other = tasks.setdefault((choice.split, name), task)
            if other != task:
                cause = f"rows of the tasks {other!r} and {task!r} would both be called {name!r}. Rename a task."
                raise selection.project.origin.error(place, cause)


def _with_task(rows: pa.Table, bundle: str, own: str | None, task: str | None) -> pa.Table:
    """Add the column `task`. Rows that serve another than their `own` become the dataset `<bundle>_<task>`."""
    if task is None:
        return rows
    if task != own:
        rows = rows.set_column(rows.column_names.index("dataset"), "dataset", pa.repeat(f"{bundle}_{task}", len(rows)))
    return rows.append_column("task", pa.repeat(task, len(rows)))


class _Chooser:
    """Applies the `where` of entries that serve one task in one split.

    A row goes to the first entry that it passes. It is a drop of this split only if no split takes it for the task.
    """

    def __init__(self) -> None:
        self._taken = np.empty(0, np.int64)
        self._refused: list[pa.Table] = []

    def choose(self, rows: pa.Table, tests: Sequence[tuple[str, Condition, ValuesSeen]]) -> pa.Table:
        if len(self._taken):
            rows = rows.filter(~np.isin(row_keys(rows, "row"), self._taken))
        passed = np.ones(len(rows), bool)
        for name, condition, seen in tests:
            fails = passed & ~condition.passes(name, column_for(rows, name), seen)
            details = failures(rows, fails, name, condition)
            self._refused.append(dropping(rows.filter(fails), "filtered", details))
            passed &= ~fails
        rows = rows if passed.all() else rows.filter(passed)
        self._taken = np.append(self._taken, row_keys(rows, "row"))
        return rows

    def refused(self, of_task: Iterable["_Chooser"]) -> list[pa.Table]:
        """Return the rows that none of the task's choosers took, this one included, marked as drops."""
        found, settled = [], np.concatenate([each._taken for each in of_task])
        for rows in self._refused:
            keys = row_keys(rows, "row")
            found.append(rows.filter(~np.isin(keys, settled)))
            settled = np.append(settled, keys)
        return [rows for rows in found if len(rows)]


def failures(rows: pa.Table, chosen: NDArray[np.bool_], name: str, condition: Condition) -> pa.ChunkedArray:
    """Say of each chosen row what its field is, and what the condition wanted."""
    values = pc.binary_join(as_texts(column_for(rows, name).filter(chosen)), ", ")
    values = pc.utf8_slice_codeunits(values, 0, _SHOWN_CHARACTERS)
    shown = pc.if_else(pc.equal(values.fill_null(""), ""), "missing", values)
    return pc.binary_join_element_wise(f"{name} is ", shown, f"; wanted {condition}", "")

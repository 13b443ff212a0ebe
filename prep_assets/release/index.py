"""The index stage: curates a dataset's rows a group of parts at a time, and drafts a release's contents.

Only the comparison of runs of rows with each other takes in the whole dataset. What comes before and after it is
kept for each group, so a new part costs its own group, and any other whose decisions it changes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa
from msgspec import Struct

from prep_assets.backends.base import map_ahead
from prep_assets.config.conditions import ValuesSeen
from prep_assets.config.fields import require
from prep_assets.engine.selection import INDEX_VERSION, Selection, common_layout
from prep_assets.errors import BlockedError, ConfigError, CorruptError, MissingError
from prep_assets.kinds.base import Kind
from prep_assets.release import accounts
from prep_assets.release.curate import Curation
from prep_assets.release.groups import PartGroup, RoutedRows, add_routes, has_speakers, make_groups
from prep_assets.release.held_out import HeldOut
from prep_assets.release.leakage import leaking_rows
from prep_assets.release.matches import match_dataset
from prep_assets.release.memory import Memory
from prep_assets.release.pieces import CuratedGroup, GroupOutput
from prep_assets.release.placements import SplitSettings
from prep_assets.release.row_runs import GroupSummary, summarize
from prep_assets.release.rules import LINEAGE, Rules
from prep_assets.release.scores import JoinedScores, Scores, join_scores
from prep_assets.release.taken_down import mark_runs, rows_with_values
from prep_assets.store import Store, paths, sql, tables
from prep_assets.store.format import BundleSummary, Cache, Check, Contents, File, Shard, Split, SplitMemory
from prep_assets.store.hashing import fingerprint
from prep_assets.store.takedown_format import Where

_CURATION_SETTINGS = {
    "fractions",
    "split_by",
    "voice_likeness",
    "where",
    "dedupe",
    "leakage",
    "family",
    "held_out",
    "max_hours",
    "max_rows",
}
_LEAKS_SHOWN = 100
_GROUPS_AT_ONCE, _KEPT_BYTES = 3, 32 << 20

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Draft:
    """A release's contents, whose pieces are stored. The gates have yet to pass them."""

    store: Store
    contents: Contents
    warnings: list[str]
    split_memory: SplitMemory | None
    """What the dataset will remember, once these contents are published."""
    moves: str | None
    """Describes the rows that join a held-out split from another."""
    scores: Scores

    @property
    def checks(self) -> list[Check]:
        return self.contents.checks

    def first_leaks(self) -> list[dict[str, Any]]:
        return stored_leaks(self.store, self.contents)


def stored_leaks(store: Store, contents: Contents) -> list[dict[str, Any]]:
    """List the first training rows that leak, whether they were kept or dropped."""
    leaks: list[dict[str, Any]] = []
    for found in leaking_rows(store, contents):
        leaks += found[: _LEAKS_SHOWN - len(leaks)].to_pylist()
        if len(leaks) == _LEAKS_SHOWN:
            break
    return leaks


def draft_index(selection: Selection, kind: Kind[Any], *, afresh: bool = False) -> Draft:
    """Draft from the parts that are built. `afresh` reuses nothing, and so replaces any file that is damaged."""
    records = {name: [plan.record for plan in plans if plan.record] for name, plans in selection.parts.items()}
    groups = make_groups(selection, records)
    shards = [shard for group in groups for shard in group.shards]
    _check_shapes(shards)
    routed_splits = add_routes(selection, groups)
    memory = Memory(selection.project.store, selection.name, type(kind), afresh=afresh)
    try:
        rules = Rules(selection.config, selection.project.config.seed, routed_splits, kind.speaker_column)
        rules.remembers |= kind.has_named_splits and memory.stored is not None  # Its corpus may once have had splits.
        parts = {name: selection.plans[name].parts for name in records}
        split_settings = SplitSettings(rules, type(kind), selection.settings()["bundles"], parts)
        indexer = _GroupIndexer(selection, groups, rules, afresh)
        matches = match_dataset(selection, afresh=afresh) if selection.config.similar_setting else None
        with sql.database() as db:
            curation = Curation(db, rules, groups, kind.splits_overlap, matches)
            curation.load(indexer.runs())
            _check_fields(rules, indexer.summaries, indexer.scores)
            held_out = HeldOut(db, rules, split_settings, memory)
            steps, leakage = curation.run(held_out)
            split_memory, moves = held_out.remember(), curation.moves()
            outputs = indexer.outputs(curation)
    except ConfigError as error:
        raise selection.project.origin.error(("datasets", selection.name), str(error)) from error

    bundles = {}
    for name, built in records.items():
        own = [output for group, output in zip(groups, outputs, strict=True) if group.bundle == name]
        failed = [plan.part.key for plan in selection.parts[name] if not plan.record]
        failed += [key for bundle, key in selection.absent if bundle == name]
        arrangement = next((group.arrangement for group in groups if group.bundle == name), None)
        bundles[name] = BundleSummary(
            parts={record.part: record.tables for record in built},
            failed=failed,
            uids=accounts.carried_through((record.uids for record in built), (output.uids for output in own)),
            segments=accounts.carried_through((record.segments for record in built), (each.segments for each in own)),
            notes=accounts.notes_of(built),
            extras=arrangement.extras if arrangement else {},
            scores=indexer.scores.counts(name),
            labelled=accounts.labelled_in(built),
        )
    contents = Contents(
        kind=kind.options.kind,
        layout={**common_layout(selection.project, selection.name), "loader": kind.loader()},
        shards=shards,
        splits={name: _join_pieces(name, groups, outputs) for name in rules.splits},
        drops=[file for output in outputs for file in output.drops],
        bundles=bundles,
        steps=[*accounts.arranging_steps(steps[0].visited, (each.unplaced for each in indexer.summaries)), *steps],
        checks=[leakage, *indexer.checks],
        leaks=[file for output in outputs for file in output.leaks],
    )
    warnings = [f"{g.bundle}: {warning}" for g in groups if g.arrangement for warning in g.arrangement.warnings]
    warnings += [*indexer.scores.warnings, *memory.warnings]
    return Draft(selection.project.store, contents, warnings, split_memory, moves, indexer.scores)


class IndexedGroup(Struct):
    runs: File
    summary: GroupSummary
    decisions: str
    """A fingerprint of what curation decided for these parts, of which `output` is the result."""
    output: GroupOutput


class IndexCache(Cache):
    """What the last indexing of a dataset made of each group of parts, by a key that covers their rows and settings."""

    groups: dict[str, IndexedGroup]
    scores: dict[str, JoinedScores] = {}


@dataclass
class _Summarized:
    summary: GroupSummary
    file: File | None
    """Of its runs, unless it is never cached."""
    routed: RoutedRows | None
    runs: pa.Table | None = None
    """This and `routed` are kept for after curation while there is room, and otherwise read again."""


class _GroupIndexer:
    """Takes each group through the steps before and after curation, unless the cache has their result."""

    def __init__(self, selection: Selection, groups: list[PartGroup], rules: Rules, afresh: bool) -> None:
        self._selection, self._groups, self._rules = selection, groups, rules
        self._store, self._paths = selection.project.store, paths.dataset(selection.name)
        self._cache = None if afresh else self._store.load_or_none(self._paths.index_cache, IndexCache)
        self.scores = join_scores(selection, groups, self._cache.scores if self._cache else {}, afresh)
        settings = [
            [INDEX_VERSION, rules.seed, rules.splits, rules.compares_rows, rules.remembers],
            [rules.config.model_dump_json(include=_CURATION_SETTINGS), repr(rules.config.entry_conditions)],
            [selection.has_scores, has_speakers(selection)],
        ]
        self._keys = [
            _group_key(fingerprint(settings), group, selection.plans[group.bundle].excluded.where) for group in groups
        ]
        self._summarized: list[_Summarized] = []
        self.checks: list[Check] = []

    @property
    def summaries(self) -> list[GroupSummary]:
        return [each.summary for each in self._summarized]

    def _cached(self, number: int) -> IndexedGroup | None:
        return self._cache.groups.get(self._keys[number]) if self._cache else None

    def _each(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Work on groups in order. On S3 that is mostly waiting, so a few are under way at once.

        A kind that arranges its rows has code of its own run, on a whole bundle, so it gets no threads.
        """
        overlaps = self._store.root.remote and not any(group.arrangement for group in self._groups)
        return map_ahead(work, items, _GROUPS_AT_ONCE) if overlaps else map(work, items)

    def runs(self) -> Iterator[pa.Table]:
        """Yield each group's runs, with those marked that were taken down."""
        room = _KEPT_BYTES
        summarized = self._each(self._summarize, range(len(self._groups)))
        for group, (runs, done) in zip(self._groups, summarized, strict=True):
            needed = runs.select(["rows", "split"])
            room -= needed.nbytes + (done.routed.nbytes if done.routed else 0)
            if room >= 0 or not done.file:
                done.runs = needed
            if room < 0:
                done.routed = None
            self._summarized.append(done)
            yield mark_runs(runs, self._selection.plans[group.bundle].excluded)

    def _summarize(self, number: int) -> tuple[pa.Table, _Summarized]:
        group, cached = self._groups[number], self._cached(number)
        if cached:
            with suppress(MissingError, CorruptError):
                return self._store.table(cached.runs), _Summarized(cached.summary, cached.runs, None)
        routed = group.routed_rows(self._selection)
        taken_down = rows_with_values(self._selection.plans[group.bundle], group, routed.rows)
        runs, summary = summarize(group, routed, self._rules, taken_down)
        if group.arrangement:  # It depends on more than its rows, so it is never cached.
            return runs, _Summarized(summary, None, routed)
        file = self._store.put(self._paths.cached, ".runs.parquet", tables.to_parquet(runs))
        return runs, _Summarized(summary, file, routed)

    def _are_sound(self, files: list[File], present: set[File]) -> bool:
        """Check pieces before a release shares them. S3 guards its own bytes, and a request for each would be slow."""
        return present.issuperset(files) and (self._store.root.remote or all(map(self._store.is_intact, files)))

    def outputs(self, curation: Curation) -> list[GroupOutput]:
        digests = curation.decision_digests()
        present = self._store.files_in([self._paths.index] if self._cache else [])
        outputs = {}
        for number in range(len(self._groups)):
            cached = self._cached(number)
            if cached and cached.decisions == digests.get(number, "") and self._are_sound(cached.output.files, present):
                outputs[number] = cached.output
        due = [number for number in range(len(self._groups)) if number not in outputs]
        decided = ((number, curation.decisions(number)) for number in due)
        outputs.update(zip(due, self._each(self._apply, decided), strict=True))

        cache = IndexCache({}, self.scores.joined)
        for number, (key, done) in enumerate(zip(self._keys, self._summarized, strict=True)):
            if done.file:
                cache.groups[key] = IndexedGroup(done.file, done.summary, digests.get(number, ""), outputs[number])
        if (cache.groups or cache.scores) and cache != self._cache:
            self._store.save(self._paths.index_cache, cache)
        return [outputs[number] for number in sorted(outputs)]

    def _apply(self, decided: tuple[int, pa.Table]) -> GroupOutput:
        number, decisions = decided
        group, done = self._groups[number], self._summarized[number]
        plan = self._selection.plans[group.bundle]
        runs = self._store.table(done.file, ["rows", "split"]) if done.file and done.runs is None else done.runs
        routed = done.routed or group.routed_rows(self._selection)
        curated = CuratedGroup(plan, group, routed, runs, decisions, self._rules)
        if plan.kind.check_names:
            self.checks += plan.kind.checks({name: curated.split(name) for name in self._rules.splits}, plan.survey)
        return curated.store(self._store, self._paths.index)


def _group_key(settings: str, group: PartGroup, taken_down: Sequence[Where]) -> str:
    routes: list[object] = [(route.split, route.own_split, route.shards) for route in group.routes]
    if any(route.task or route.conditions for route in group.routes):
        routes += [(route.task, repr(route.conditions)) for route in group.routes]
    shards = [(shard.part, shard.rows.path) for shard in group.shards]
    scores = [group.scores] if group.scores else []
    return fingerprint([settings, group.bundle, routes, shards, group.arrangement is None, *scores, *taken_down])


def _join_pieces(split: str, groups: list[PartGroup], outputs: list[GroupOutput]) -> Split:
    """Put a split's pieces in order: by route, and then by group."""
    found = [
        (group.routes[routed.route].rank, group.first_shard, routed)
        for group, output in zip(groups, outputs, strict=True)
        for routed in output.pieces
        if routed.split == split
    ]
    found.sort(key=lambda each: each[:2])
    pieces = [routed.piece.shifted(first_shard) for _, first_shard, routed in found]
    return accounts.make_split(pieces, (routed.datasets for *_, routed in found))


def _check_fields(rules: Rules, summaries: list[GroupSummary], scores: Scores) -> None:
    """Refuse settings that name a field which no row has, or that compare text with numbers."""
    present = {field for summary in summaries for field in summary.fields}
    columns = dict.fromkeys(name for summary in summaries for name in summary.columns)
    for number, (name, condition) in enumerate(rules.config.conditions + rules.config.entry_conditions):
        if condition.missing == "drop":
            if name not in present and name in scores.columns:
                raise ConfigError(f"`where`: no row has the score {name!r}. {' '.join(scores.warnings)}")
            require("where", name, present, columns and [*columns, *scores.columns])
        seen = [summary.values_seen[number] for summary in summaries if summary.values_seen]
        example = next((text for _, text in seen if text is not None), None)
        ValuesSeen(any(has_number for has_number, _ in seen), example).check(name)
    for name in rules.config.family:
        if name not in LINEAGE:
            require("family", name, present, columns)


def _check_shapes(shards: list[Shard]) -> None:
    """Refuse shards whose arrays differ. Some of a layout shows only in the data, such as a count of codebooks."""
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

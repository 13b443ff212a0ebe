"""The one planner: which parts a bundle or dataset has, which are built, and whether a release is up to date."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, NamedTuple

from prep_assets.config.conditions import Condition
from prep_assets.config.models import DatasetConfig
from prep_assets.config.project import Project
from prep_assets.config.ranges import PartRange, describe
from prep_assets.engine.plan import BundlePlan, PartPlan, plan_bundle
from prep_assets.engine.takedowns import Takedowns
from prep_assets.errors import ConfigError, CorruptError, PrepError
from prep_assets.kinds.base import Kind
from prep_assets.kinds.reading import LayoutConflictError
from prep_assets.store import Store, paths
from prep_assets.store.format import Release
from prep_assets.store.hashing import fingerprint

INDEX_VERSION = "4"
"""Raise this when the same parts and settings would give another index."""


class Choice(NamedTuple):
    """One entry of a dataset, for one bundle."""

    split: str | None
    """None puts each of the kind's own splits under its own name."""
    own_split: str | None
    bundle: str
    parts: PartRange
    task: str | None
    conditions: list[tuple[str, Condition]]


@dataclass
class Selection:
    project: Project
    name: str
    plans: Mapping[str, BundlePlan]
    """Must hold the dataset's bundles, and may hold others."""
    workers: int | None = 1
    """For what indexing does to each part. One means this process, and None one for each core."""

    @property
    def config(self) -> DatasetConfig:
        return self.project.dataset(self.name)

    @cached_property
    def choices(self) -> list[Choice]:
        try:
            return [
                Choice(
                    split,
                    entry.split,
                    bundle,
                    PartRange(entry.parts, self.plans[bundle].parts),
                    entry.task,
                    entry.conditions,
                )
                for split, entry in self.config.entries
                for bundle in self.project.matching(entry.bundle)
            ]
        except ConfigError as error:
            raise self.project.origin.error(("datasets", self.name, "splits"), str(error)) from error

    @cached_property
    def parts(self) -> dict[str, list[PartPlan]]:
        """List each bundle's chosen parts, in order."""
        chosen: dict[str, set[str]] = {}
        for choice in self.choices:
            chosen.setdefault(choice.bundle, set()).update(choice.parts.present)
        return {name: [p for key, p in self.plans[name].parts.items() if key in keys] for name, keys in chosen.items()}

    @property
    def all_parts(self) -> list[PartPlan]:
        return [plan for plans in self.parts.values() for plan in plans]

    @property
    def has_scores(self) -> bool:
        return any(self.plans[name].scores for name in self.parts)

    @cached_property
    def compares_rows(self) -> bool:
        """Whether rows are compared for copies or between splits, which may be their corpus's own."""
        shards = (plan.record.shard for plan in self.all_parts if plan.record)
        return self.config.compares_rows or any(shard and shard.splits for shard in shards)

    @property
    def stale_parts(self) -> list[PartPlan]:
        return [plan for plan in self.all_parts if plan.state == "stale"]

    @property
    def unfinished(self) -> list[str]:
        """Describe, for each bundle, the parts that have yet to land or be built, and any missing score table."""
        described = []
        for name, plans in self.parts.items():
            keys = [plan.part.key for plan in plans if plan.state in ("stale", "incomplete")]
            keys += [key for bundle, key in self.absent if bundle == name]
            if keys:
                described.append(f"{name} part {describe(keys)}")
            described += [f"{name}'s score table {each.written}" for each in self.plans[name].scores if not each.entry]
        return described

    @cached_property
    def absent(self) -> list[tuple[str, str]]:
        """List each (bundle, part) that a closed range names and the source lacks."""
        return list(dict.fromkeys((choice.bundle, key) for choice in self.choices for key in choice.parts.absent))

    @property
    def warnings(self) -> list[str]:
        """Describe the parts that a range seems to mean but does not cover, and that no other entry takes."""
        taken = {(plan.bundle, plan.part.key) for plan in self.all_parts}
        warnings = []
        for choice in self.choices:
            for why, keys in choice.parts.passed_over.items():
                if left := [key for key in keys if (choice.bundle, key) not in taken]:
                    cause = f"{choice.bundle}: part {describe(left)} is in no split, since {why}."
                    warnings.append(f"{cause} Name it in `parts` to use it.")
        return warnings

    def inputs(self) -> str:
        """Fingerprint everything that the index depends on, from listings alone."""
        bundles = [
            [
                name,
                self.plans[name].kind.options.model_dump(),
                {path: entry.version for path, entry in self.plans[name].survey.index_inputs.items()},
                [(plan.part.key, plan.version, plan.description, plan.is_described) for plan in plans],
                *sorted(self.plans[name].takedowns),
                *((table.written, table.version) for table in self.plans[name].scores),
                *self._invalid_lines(name),
            ]
            for name, plans in self.parts.items()
        ]
        settings = self.config.model_dump_json(exclude={"export"})
        return fingerprint([INDEX_VERSION, self.project.config.seed, settings, bundles])

    def _invalid_lines(self, bundle: str) -> list[int]:
        """Return what the gate on invalid records sees of a bundle's manifests, if any of their lines is invalid."""
        manifest = self.plans[bundle].manifest
        return [manifest.lines.invalid, manifest.lines.seen] if manifest and manifest.lines.invalid else []

    def sources(self) -> str:
        """Fingerprint the `inputs` that a takedown leaves alone: the source files, and which parts are built."""
        bundles = []
        for name, plans in self.parts.items():
            survey = self.plans[name].survey
            files = [entry.version for entry in (*survey.manifests.values(), *survey.index_inputs.values())]
            parts = [(plan.part.key, plan.key_inputs["inputs"], plan.state) for plan in plans]
            bundles.append([name, files, parts, [table.version for table in self.plans[name].scores]])
        return fingerprint(bundles)

    def is_up_to_date(self, newest: Release | None) -> bool:
        """Say whether the newest release is known to be what today's inputs would give."""
        if newest is None or not all(plan.is_described for plan in self.all_parts):
            return False
        own = newest.inputs if newest.rollback_to is None else ""  # Formats 1 and 2 gave a rollback what it set aside.
        return self.inputs() in (own, self.project.store.noted(newest).inputs)

    def settings(self) -> dict[str, Any]:
        scores = {name: list(self.project.scores[name]) for name in self.parts if self.project.scores.get(name)}
        return {
            "seed": self.project.config.seed,
            "dataset": self.config.model_dump(mode="json", exclude={"export"}),
            "bundles": {name: self.plans[name].kind.options.model_dump(mode="json") for name in self.parts},
            "discovered": [name for name in self.parts if name in self.project.discovered],
            **({"scores": scores} if scores else {}),
        }

    def asks_for(self, bundle: str, part: str) -> bool:
        """Say whether the settings would choose a part, if it were there."""
        return any(choice.parts.covers(part) for choice in self.choices if choice.bundle == bundle)


def common_kind(project: Project, dataset: str) -> Kind[Any] | None:
    """Return the first of a dataset's bundles, after checking that the others may share a dataset with it."""
    names = project.bundles_of(dataset)
    if len(names) > 1:
        common_layout(project, dataset)
    if setting := project.dataset(dataset).similar_setting:
        for kind in (project.bundles[name] for name in names):
            if not kind.soundtrack(kind.layout()):
                cause = f"`similar` compares tokens of sound, and {kind.name!r} is of the kind {kind.options.kind}"
                remedy = "Remove it: it works for `audio`, `tokens` and `tts`."
                raise project.origin.error(("datasets", dataset, setting), f"{cause}. {remedy}")
    return project.bundles[names[0]] if names else None


def common_layout(project: Project, dataset: str) -> dict[str, Any]:
    """Return the layout of a dataset's bundles together, or raise an error that names two that conflict."""
    distinct: dict[str, tuple[Kind[Any], dict[str, Any]]] = {}
    for name in project.bundles_of(dataset):
        kind = project.bundles[name]
        layout = kind.layout()
        for other, theirs in distinct.values():
            try:
                may_mix = other.reader is kind.reader and kind.reader.mixes_kinds
                if other.options.kind != kind.options.kind and not may_mix:
                    raise LayoutConflictError("kind", other.options.kind, kind.options.kind)
                kind.reader.join_layouts(theirs, layout)
            except LayoutConflictError as conflict:
                cause = f"the bundles {other.name!r} and {name!r} {conflict}"
                raise project.origin.error(("datasets", dataset), cause) from None
        distinct.setdefault(repr(layout), (kind, layout))
    kinds, layouts = zip(*distinct.values(), strict=True)
    joined: dict[str, Any] = reduce(kinds[0].reader.join_layouts, layouts)
    return joined


def newest_release(store: Store, dataset: str) -> Release | None:
    """Load the newest release. It is None if absent, or damaged so that a build should publish over it."""
    numbers = store.release_numbers(dataset)
    try:
        return store.release(dataset, numbers[-1]) if numbers else None
    except CorruptError:
        return None


@dataclass
class Plan:
    bundles: dict[str, BundlePlan] = field(default_factory=dict)
    datasets: dict[str, Selection] = field(default_factory=dict)
    parts: list[PartPlan] = field(default_factory=list)
    """Every part that is asked for, once."""
    errors: dict[str, PrepError] = field(default_factory=dict)
    """The bundles that could not be planned. A dataset that uses one is not in `datasets`."""

    @property
    def absent(self) -> set[tuple[str, str]]:
        return {place for selection in self.datasets.values() for place in selection.absent}


class Planner:
    """Plans each bundle once, when it is first asked for. `write=False` leaves the store as it is.

    `workers` parse a large manifest, and make keys for `similar`. One means this process, and None one for each core.
    """

    def __init__(
        self, project: Project, *, write: bool = True, workers: int | None = 1, takedowns: Takedowns | None = None
    ) -> None:
        self.project, self._write, self._workers = project, write, workers
        self._takedowns = takedowns
        self.bundles: dict[str, BundlePlan] = {}
        self.errors: dict[str, PrepError] = {}

    def bundle(self, name: str, check: Collection[str] | None = None) -> BundlePlan:
        """Plan a bundle, and check the stored files of the parts in `check`: by default, of all."""
        if name in self.errors:
            raise self.errors[name]
        try:
            if name not in self.bundles:
                self.bundles[name] = plan_bundle(
                    self.project, name, write=self._write, workers=self._workers, takedowns=self._takedowns
                )
            self.bundles[name].check(check)
        except PrepError as error:
            self.bundles.pop(name, None)
            self.errors[name] = error
            raise
        return self.bundles[name]

    def dataset(self, name: str) -> Selection:
        common_kind(self.project, name)
        plans = {each: self.bundle(each) for each in self.project.bundles_of(name)}
        return Selection(self.project, name, plans, self._workers)

    def bundle_or_none(self, name: str) -> BundlePlan | None:
        """Plan a bundle, for work that must go on without its source. `errors` says why there is no plan."""
        try:
            return self.bundle(name)
        except PrepError:
            return None

    def dataset_or_none(self, name: str) -> Selection | None:
        try:
            selection = self.dataset(name)
            return selection if selection.parts else None
        except PrepError:
            return None

    def keyed_caches(self) -> set[str]:
        """List the paths of the caches that serve a single setting, for the settings that the project has today."""
        datasets = self.project.config.datasets
        found = {paths.dataset(name).match_cache for name, dataset in datasets.items() if dataset.similar_setting}
        for name in self.project.bundles:
            if plan := self.bundle_or_none(name):
                found.update(table.copy_path for table in plan.scores)
        return found

    def plan(self, datasets: Sequence[str]) -> Plan:
        """Plan the parts that `datasets` ask for or, in a project that has no dataset yet, all parts."""
        project, plan = self.project, Plan(self.bundles, errors=self.errors)
        for name in datasets:
            common_kind(project, name)
        wanted = [bundle for name in datasets for bundle in project.bundles_of(name)] if datasets else project.bundles
        for name in wanted:
            if not self.bundle_or_none(name) and isinstance(self.errors[name], ConfigError):
                raise self.errors[name]
        for name in datasets:
            if self.errors.keys().isdisjoint(project.bundles_of(name)):
                plan.datasets[name] = self.dataset(name)
        if datasets:
            parts = [part for selection in plan.datasets.values() for part in selection.all_parts]
        else:
            parts = [part for bundle in self.bundles.values() for part in bundle.parts.values()]
        plan.parts = list({part.key: part for part in parts}.values())
        return plan

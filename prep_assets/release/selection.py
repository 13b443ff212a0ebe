"""Which parts a dataset asks for, and whether its newest release already answers them."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

from prep_assets.build.plan import BundlePlan, PartPlan
from prep_assets.config import DatasetConfig
from prep_assets.errors import ConfigError, CorruptError
from prep_assets.format import Contents, Release, Settled, dataset_folder
from prep_assets.hashing import fingerprint
from prep_assets.kinds.base import Kind
from prep_assets.project import Project
from prep_assets.ranges import PartRange
from prep_assets.store import Store

INDEX_VERSION = "1"
"""Raise this when the same parts and settings would give another index."""


class Choice(NamedTuple):
    """One entry of a dataset, for one bundle."""

    split: str | None
    """None puts each of the kind's own splits under its own name."""
    own_split: str | None
    bundle: str
    parts: PartRange


@dataclass
class Selection:
    project: Project
    name: str
    plans: Mapping[str, BundlePlan]
    """Must hold the dataset's bundles, and may hold others."""

    @property
    def config(self) -> DatasetConfig:
        return self.project.dataset(self.name)

    @cached_property
    def choices(self) -> list[Choice]:
        try:
            return [
                Choice(split, entry.split, bundle, PartRange(entry.parts, self.plans[bundle].parts))
                for split, entry in self.config.entries
                for bundle in self.project.matching(entry.bundle)
            ]
        except ConfigError as error:
            raise self.project.source.error(("datasets", self.name, "splits"), str(error)) from error

    @cached_property
    def parts(self) -> dict[str, list[PartPlan]]:
        """For each bundle, its chosen parts in order."""
        chosen: dict[str, set[str]] = {}
        for choice in self.choices:
            chosen.setdefault(choice.bundle, set()).update(choice.parts.present)
        return {name: [p for key, p in self.plans[name].parts.items() if key in keys] for name, keys in chosen.items()}

    @cached_property
    def absent(self) -> list[tuple[str, str]]:
        """Each (bundle, part) that a closed range names and the source lacks."""
        return list(dict.fromkeys((choice.bundle, key) for choice in self.choices for key in choice.parts.absent))

    def inputs(self) -> str:
        """A fingerprint of everything that the index depends on, from listings alone."""
        bundles = [
            [
                name,
                self.plans[name].kind.options.model_dump(),
                {path: entry.version for path, entry in self.plans[name].survey.index_inputs.items()},
                [(plan.part.key, plan.stored if plan.state == "built" else None) for plan in plans],
            ]
            for name, plans in self.parts.items()
        ]
        settings = self.config.model_dump_json(exclude={"export"})
        return fingerprint([INDEX_VERSION, self.project.config.seed, settings, bundles])

    def is_settled(self, newest: Release | None) -> bool:
        """Whether the newest release answers today's inputs. A rollback does, until they change."""
        if newest is None:
            return False
        inputs = self.inputs()
        if newest.inputs == inputs:
            return True
        return self.project.store.recall(settled_path(self.name), Settled) == Settled(inputs, newest.number)

    def settings(self) -> dict[str, Any]:
        return {
            "seed": self.project.config.seed,
            "dataset": self.config.model_dump(mode="json", exclude={"export"}),
            "bundles": {name: self.plans[name].kind.options.model_dump(mode="json") for name in self.parts},
            "discovered": [name for name in self.parts if name in self.project.discovered],
        }

    def vanished(self, last: Release, contents: Contents) -> dict[str, list[str]]:
        """The parts of an earlier release that the settings still ask for and the source no longer has."""
        gone = {}
        for name, summary in contents.bundles.items():
            if name in self.parts:
                wanted = [choice.parts.covers for choice in self.choices if choice.bundle == name]
                lost = [key for key in summary.parts if key not in self.plans[name].parts]
                gone[name] = [key for key in lost if any(covers(key) for covers in wanted)]
            elif name in last.settings["discovered"] and self.project.config.discover:
                wanted_still = any(name == e.bundle or fnmatchcase(name, e.bundle) for _, e in self.config.entries)
                gone[name] = list(summary.parts) if wanted_still else []
        return {name: keys for name, keys in gone.items() if keys}


def common_kind(project: Project, dataset: str) -> Kind[Any] | None:
    """The first of a dataset's bundles, once it is known that the others are of its kind and layout."""
    kinds = [project.bundles[name] for name in project.bundles_of(dataset)]
    for other in kinds[1:]:
        ours, theirs = ({"kind": kind.options.kind, **kind.layout()} for kind in (kinds[0], other))
        if key := next((key for key in ours | theirs if ours.get(key) != theirs.get(key)), None):
            cause = (
                f"the bundles {kinds[0].name!r} and {other.name!r} differ in {'layout: ' * (key != 'kind')}{key} "
                f"({ours.get(key)} and {theirs.get(key)}). Give each a dataset of its own."
            )
            raise project.source.error(("datasets", dataset), cause)
    return kinds[0] if kinds else None


def newest_release(store: Store, dataset: str) -> Release | None:
    """None if there is none, or if its file is damaged and a build should publish over it."""
    numbers = store.release_numbers(dataset)
    try:
        return store.release(dataset, numbers[-1]) if numbers else None
    except CorruptError:
        return None


def settled_path(dataset: str) -> str:
    return f"{dataset_folder(dataset)}/settled.json"

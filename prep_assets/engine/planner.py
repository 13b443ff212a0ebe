"""The one planner: says for any bundle or dataset which parts it has, and which of them are built."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from prep_assets.config.project import Project
from prep_assets.engine.plan import BundlePlan, PartPlan, plan_bundle
from prep_assets.engine.selection import Selection, common_kind
from prep_assets.engine.takedowns import Takedowns
from prep_assets.errors import ConfigError, PrepError
from prep_assets.store import paths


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

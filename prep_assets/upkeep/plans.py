"""The sources' side of upkeep. A store must be kept up even when its sources are gone, so here they are optional."""

from collections.abc import Iterable, Mapping

from prep_assets.build.part import Task, settle
from prep_assets.build.plan import BundlePlan, PartPlan, plan_bundle
from prep_assets.build.workers import run_tasks
from prep_assets.errors import ConfigError, PrepError
from prep_assets.project import Project
from prep_assets.release.selection import Selection


class Plans:
    """Plans each bundle when it is first asked for. One that cannot be planned is None, and `errors` says why."""

    def __init__(self, project: Project, *, write: bool) -> None:
        self._project, self._write = project, write
        self.planned: dict[str, BundlePlan] = {}
        self.errors: dict[str, PrepError] = {}

    def bundle(self, name: str) -> BundlePlan | None:
        if name in self._project.bundles and name not in self.planned and name not in self.errors:
            try:
                plan = plan_bundle(self._project.store, self._project.bundles[name], write=self._write)
                plan.load()
                plan.check_files()
                self.planned[name] = plan
            except PrepError as error:
                self.errors[name] = error
        return self.planned.get(name)

    def dataset(self, name: str) -> Selection | None:
        if name not in self._project.config.datasets or not all(map(self.bundle, self._project.bundles_of(name))):
            return None
        selection = Selection(self._project, name, self.planned)
        try:
            return selection if selection.parts else None
        except ConfigError:
            return None


def stale_parts(selection: Selection) -> list[PartPlan]:
    return [part for parts in selection.parts.values() for part in parts if part.state == "stale"]


def rebuild(plans: Mapping[str, BundlePlan], parts: Iterable[PartPlan], workers: int | None) -> list[PartPlan]:
    """Build these parts and no others, replacing any damaged file of theirs. Each part's plan says how that went."""
    tasks = [Task.of(plans[part.bundle], part.part.key, force=True) for part in parts]
    for task, outcome in run_tasks(tasks, workers):
        settle(task.plan, outcome)
    return [task.plan for task in tasks]


def name_of(part: PartPlan) -> str:
    return f"{part.bundle} part {part.part.key}"

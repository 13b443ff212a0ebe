"""The whole pipeline without Dagster: plan, build, publish, export. Dagster's assets call the same steps."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING

from prep_assets.annotate.progress import Progress as StepProgress
from prep_assets.cli.app import ready_workers
from prep_assets.cli.output import warn_with_list
from prep_assets.config.project import Project
from prep_assets.engine.build import build_parts
from prep_assets.engine.manifest import ManifestIndex
from prep_assets.engine.plan import PartPlan
from prep_assets.engine.selection import Plan, Planner
from prep_assets.errors import ChangedError, PrepError
from prep_assets.export.writer import export_release
from prep_assets.kinds.building import annotate_of, steps_of
from prep_assets.publish import Published, publish
from prep_assets.store.leases import LeaseHandle, lease

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_LOG_EVERY_S = 10


class _ProgressBar:
    """Bars on a terminal. Elsewhere, a line on stderr now and then."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._encoding: TaskID | None = None
        self._done = self._total = 0
        self._shown = time.monotonic()

    def start(self, parts: int) -> None:
        self._done, self._total = 0, parts
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
            label = progress.TextColumn("{task.description}")
            self._bar = progress.Progress(label, *columns, console=Console(stderr=True), auto_refresh=False)
            self._task, self._encoding = self._bar.add_task("Building parts", total=parts), None
            self._bar.start()

    def show_encoding(self, progress: StepProgress) -> None:
        if self._bar:
            if self._encoding is None:
                self._encoding = self._bar.add_task("", total=100)
            label = f"Encoding files ({progress.files:,}){progress.time_left}, percent"
            self._bar.update(self._encoding, description=label, completed=100 * progress.share, refresh=True)
        elif progress.share == 1 or time.monotonic() - self._shown > _LOG_EVERY_S:
            self._shown = time.monotonic()
            print(progress, file=sys.stderr)

    def advance(self) -> None:
        self._done += 1
        if self._bar:
            self._bar.update(self._task, completed=self._done, refresh=True)
        elif self._done == self._total or time.monotonic() - self._shown > _LOG_EVERY_S:
            self._shown = time.monotonic()
            print(f"Building parts: {self._done:,}/{self._total:,}", file=sys.stderr)
        if self._done == self._total:
            self.close()

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


_FOR_PUBLISHING = ("prep_assets.release.gates", "pandas")
_ROUNDS = 3
"""How often a build lists its sources again, when inputs are replaced under it."""


@dataclass
class BuildResult:
    datasets: list[str]
    """Those that were asked for."""
    plan: Plan = field(default_factory=Plan)
    built: set[tuple[str, str]] = field(default_factory=set)
    encoded: int = 0
    """How many files were encoded."""
    annotated: Counter[str] = field(default_factory=Counter)
    """For each `use` in an `annotate`, how many files it ran on."""
    published: dict[str, Published] = field(default_factory=dict)
    exported: list[str] = field(default_factory=list)
    errors: list[PrepError] = field(default_factory=list)
    export_warnings: list[str] = field(default_factory=list)
    warned: set[str] = field(default_factory=set)
    """The warnings that have been printed. A release repeats those of its bundles."""

    def warn_once(self, message: str) -> None:
        if message not in self.warned:
            self.warned.add(message)
            warn_with_list(message)

    def count_work(self, part: PartPlan) -> None:
        kind, files = self.plan.bundles[part.bundle].kind, part.ran.files
        self.encoded += files[steps_of(kind)[0].name] if files else 0
        for name, use in annotate_of(kind).items():
            self.annotated[use] += files[name]

    @property
    def manifests(self) -> dict[str, ManifestIndex]:
        return {name: bundle.manifest for name, bundle in self.plan.bundles.items() if bundle.manifest}

    @property
    def counts(self) -> dict[str, int]:
        done = [(plan.bundle, plan.part.key) in self.built for plan in self.plan.parts if plan.state == "built"]
        failed = len(self.plan.parts) - len(done) + len(self.plan.absent)
        return {"built": sum(done), "reused": len(done) - sum(done), "failed": failed}


def build(
    project: Project,
    datasets: Sequence[str] | None = None,
    *,
    workers: int | None = 1,
    force: bool = False,
    allow_removed: bool = False,
) -> BuildResult:
    """Bring datasets, by default all, up to date. What fails is in the result, and holds up nothing else."""
    names = list(project.config.datasets if datasets is None else datasets)
    ready_workers(workers, type(project.store.root).__module__)
    with lease(project.store, "build") as lease_handle, closing(_ProgressBar()) as progress:
        result = _build_due_parts(project, names, lease_handle, workers, force, progress)
        for name, failure in result.plan.errors.items():
            result.errors.append(PrepError(*f"Bundle {name!r}: {failure}".split("\n")))
        for name, selection in result.plan.datasets.items():
            try:
                result.published[name] = publish(selection, lease_handle, allow_removed=allow_removed, force=force)
                target = project.locate(selection.config.export) if selection.config.export else None
                if target and export_release(
                    project.store,
                    name,
                    target,
                    format=selection.config.export_format,
                    workers=workers,
                    warn=result.export_warnings.append,
                ):
                    result.exported.append(name)
            except PrepError as error:
                result.errors.append(error)
    return result


def _build_due_parts(
    project: Project,
    datasets: list[str],
    lease_handle: LeaseHandle,
    workers: int | None,
    force: bool,
    progress: _ProgressBar,
) -> BuildResult:
    result = BuildResult(datasets)
    tried: dict[str, str | None] = {}  # By build key, each with its error.
    for _ in range(_ROUNDS):
        plan = result.plan = Planner(project, workers=workers).plan(datasets)
        for bundle in plan.bundles.values():
            result.annotated.update(dict.fromkeys(annotate_of(bundle.kind).values(), 0))
            for warning in bundle.warnings:
                result.warn_once(warning)
        for part in plan.parts:
            if error := tried.get(part.key):
                part.state, part.record, part.error = "failed", None, error
        due = [part for part in plan.parts if part.state in ("stale", "failed") or (force and part.state == "built")]
        due = [part for part in due if part.key not in tried or (part.state == "stale" and part.redo)]
        plan_again = any(isinstance(error, ChangedError) for error in plan.errors.values())
        if due:
            progress.start(len(due))
            for part, outcome in build_parts(
                plan.bundles, due, workers, lease_handle=lease_handle, force=force, on_encoding=progress.show_encoding
            ):
                result.count_work(part)
                if isinstance(outcome, ChangedError):
                    plan_again = True
                else:
                    tried[part.key] = part.error
                    result.built.add((part.bundle, part.part.key))
                progress.advance()
                for module in _FOR_PUBLISHING:  # Now, while this process only waits for its workers.
                    import_module(module)
        if not plan_again:
            break
    return result
